"""Adapting a study's metadata to a file whose rows or columns have changed since it was written."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.stored.metadata import StudyMetadata, iterate_design_columns
from proficio.io.stored.records import TableRecord
lazy from proficio.names import as_tuple


@dataclass(frozen=True)
class FileEdits:
    """How a file differs from its `record`. `is_modified` marks a sidecar's digest that differs."""

    file_name: str
    record: TableRecord
    row_count: int
    deleted_columns: list[str]
    unrestored_columns: list[str]  # whose missing codes stay empty cells
    is_modified: bool


def adapt_metadata(
    metadata: StudyMetadata, columns: Collection[str], edits: FileEdits, *, has_design: bool
) -> StudyMetadata:
    """Remove what refers to absent columns, and treat deleted rows as a subset.

    Edits are reported in a warning and in `notes`. A design that lacks a column is an error,
    unless the caller supplies another (`has_design`).
    """
    if not metadata.description:
        return metadata
    description, changes = dict(metadata.description), []
    written_row_count = edits.record.row_count
    if written_row_count and edits.row_count != written_row_count:
        changes.append(f"it has {edits.row_count:,} rows, not {written_row_count:,}")
        if edits.row_count < written_row_count:
            description |= edits.record.subset_description
    if edits.deleted_columns:
        changes.append(f"it lacks the columns {format_values(edits.deleted_columns)}")
    if edits.unrestored_columns:
        listed = format_values(edits.unrestored_columns)
        changes.append(f"the missing codes of {listed} are read as empty cells")

    design_columns = dict.fromkeys(iterate_design_columns(description["design"]))
    if absent := [name for name in design_columns if name not in columns]:
        if not has_design:
            raise ProficioError(
                f"{edits.file_name} lacks {format_values(absent)}, which the design that was "
                "written with it needs. Restore these columns, or give design=."
            )
        description["design"] = {}
        changes.append("its stored design is not used")
    if any(name not in columns for name in as_tuple(description["id"] or ())):
        description["id"] = None
        changes.append("the study has no id")

    plausible = {}
    for scale, names in description["plausible"].items():
        if present := [name for name in names if name in columns]:
            plausible[scale] = present
        if len(present) < len(names):
            changes.append(f"{scale} has {len(present)} of its {len(names)} PVs")
    lost_scales = description["plausible"].keys() - plausible.keys()
    description["plausible"] = plausible
    for key in description.keys() & {"conditioning", "metrics"}:
        description[key] = {s: v for s, v in description[key].items() if s not in lost_scales}
    description["joined"] = [name for name in description["joined"] if name in columns]
    description["derived"] = {n: v for n, v in description["derived"].items() if n in columns}

    if edits.is_modified and not changes:
        changes.append("its sidecar's design, PVs and labels are applied to the new content")
    notes = metadata.notes
    if changes:
        note = f"{edits.file_name} has changed since it was written: {'; '.join(changes)}."
        warn_user(note)
        notes = (*notes, note)
    return replace(metadata, description=description, notes=notes)
