"""Reopening a study that `Study.write` wrote, in preference to recognizing an agency's file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial, wraps
from itertools import chain
from typing import cast

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.data.deferred import MIN_DEFERRED_BYTES, defer_responses
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.io.paths import wrap_read_errors
from proficio.io.stored.metadata import StudyMetadata
from proficio.io.stored.read import StoredFile, open_stored_file
from proficio.numerics.arrays import Mask
from proficio.readers.arguments import Countries, as_list, flatten_sources, is_path
from proficio.readers.discovery import is_directory
lazy from proficio.formulas.expressions import list_expression_variables
lazy from proficio.readers.request import ReadRequest

# The options of an agency's reader that also select from a stored study.
STORED_STUDY_OPTIONS = frozenset({"columns", "countries"})
_COUNTRY_COLUMN = "country"


def find_stored_study(sources: list[object]) -> StoredFile | None:
    """Open the metadata of `sources`, if that is one file that `Study.write` wrote."""
    if len(sources) != 1 or not is_path(sources[0]) or is_directory(sources[0]):
        return None
    stored_file = open_stored_file(sources[0])
    return stored_file if stored_file and stored_file.metadata.description else None


def read_stored_study(
    stored_file: StoredFile,
    columns: Collection[str] | None = None,
    *,
    countries: Countries | None = None,
    has_design: bool = False,
) -> Study | None:
    """Read the study, or None if the file's sidecar describes another table.

    `columns` limits the variables that are read beside the id, design, PVs and items.
    `has_design` states that the caller sets a design, so that the stored one may be incomplete.
    """
    metadata = stored_file.metadata
    is_selected = None if countries is None else _find_country_rows(stored_file, countries)
    read_rows = partial(_read_rows, is_selected=is_selected, has_design=has_design)
    select = partial(_select_columns, metadata, columns)
    if not _defers_responses(stored_file):
        return read_rows(stored_file, select)
    item_names = set(cast(pd.DataFrame, metadata.items)["item"])
    preview = read_rows(
        replace(stored_file, metadata=replace(metadata, items=None)),
        lambda names: [name for name in select(names) if name not in item_names],
    )
    read_complete = cast(Callable[[], Study], partial(read_rows, stored_file, select))
    return preview and defer_responses(preview, read_complete, [stored_file.path])


def _defers_responses(stored_file: StoredFile) -> bool:
    """Only Parquet skips columns at no cost. Our own PVs need the responses for most analyses."""
    metadata = stored_file.metadata
    return (
        stored_file.file_format.read_rows is not None
        and metadata.items is not None
        and bool(metadata.description["plausible"])
        and not metadata.description["conditioning"]
        and stored_file.path.stat().st_size >= MIN_DEFERRED_BYTES
    )


def _read_rows(
    stored_file: StoredFile,
    select: Callable[[list[str]], Collection[str]],
    *,
    is_selected: Mask | None,
    has_design: bool,
) -> Study | None:
    rows = None if is_selected is None else np.flatnonzero(is_selected)
    table = stored_file.read_table(select, rows)
    if table is None:
        return None
    if is_selected is not None:  # Other countries' rows are not rows that were deleted.
        table = replace(table, edits=replace(table.edits, row_count=len(is_selected)))
    metadata = table.build_study_metadata(has_design=has_design)
    with wrap_read_errors(stored_file.path, "a study that proficio wrote"):
        study = Study.from_metadata(table.data, metadata, rows)
    return study if is_selected is None else _drop_empty_parts(study)


def _find_country_rows(stored_file: StoredFile, countries: Countries) -> Mask:
    """Mark the rows whose independent sample, or `country`, has one of these codes or labels."""
    candidates = (stored_file.metadata.description["design"].get("sample"), _COUNTRY_COLUMN)
    table = stored_file.read_table(lambda names: [name for name in names if name in candidates])
    if table is None or table.data.columns.intersection(candidates).empty:
        raise ProficioError(
            f"The study in {stored_file.path.name} has no countries. Select rows with subset=."
        )
    request = ReadRequest(columns=None, countries=countries)
    is_selected = np.zeros(len(table.data), dtype=bool)
    for name in table.data.columns.intersection(candidates):
        labels = table.metadata.codebook.get(name, Variable()).values
        codes = {label: code for code, label in labels.items()}
        indices, values = pd.factorize(table.data[name])
        selected_codes = [codes.get(value, value) for value in values.tolist()]
        matches = [request.match_country(format_code(c), labels.get(c)) for c in selected_codes]
        is_selected |= np.array([*matches, False])[indices]
    request.check_countries()
    return is_selected


def _drop_empty_parts(study: Study) -> Study:
    """Remove the scales and items that the selected countries did not take, as readers do."""
    notes = list(study.notes)
    if empty := [s for s, names in study.plausible.items() if not study.column(names[0]).count()]:
        notes.append(f"The plausible values of {format_values(empty)} are empty.")
        plausible = {s: names for s, names in study.plausible.items() if s not in empty}
        study = study.replace(plausible=plausible)
    if (items := study.items) is not None:
        names = [name for name in items["item"].unique() if name in study.variables]
        if empty := [name for name in names if not study.column(name).count()]:
            listed = format_values(empty, 3)
            notes.append(f"Left out {len(empty)} items ({listed}): no student has an answer.")
            answered = items[~items["item"].isin(empty)].reset_index(drop=True)
            study = (
                study.with_checked_items(answered) if len(answered) else study.replace(items=None)
            )
    return study.replace(notes=notes)


def restore_stored_study[**P](reader: Callable[P, Study]) -> Callable[P, Study]:
    """Decorate an agency's reader, so that it never undoes a written study's PVs or scoring."""

    @wraps(reader)
    def read_or_restore(*arguments: P.args, **options: P.kwargs) -> Study:
        stored_file = find_stored_study(flatten_sources(*arguments))
        if stored_file is not None and _has_scores_or_draws(stored_file.metadata):
            specified = [key for key, value in options.items() if value is not None]
            if specified := [key for key in specified if key not in STORED_STUDY_OPTIONS]:
                raise ProficioError(
                    f"{stored_file.path.name} is a study that proficio wrote, with scored items "
                    f"or new PVs, so {format_values(specified)} does not apply. Open it with "
                    "pf.read, and select rows with subset=."
                )
            columns = options.get("columns")
            study = read_stored_study(
                stored_file,
                None if columns is None else as_list(columns),
                countries=cast("Countries | None", options.get("countries")),
            )
            if study is not None:
                return study
        return reader(*arguments, **options)

    return read_or_restore


def _has_scores_or_draws(metadata: StudyMetadata) -> bool:
    return bool(metadata.description["conditioning"]) or metadata.items is not None


def _select_columns(
    metadata: StudyMetadata, columns: Collection[str] | None, names: list[str]
) -> list[str]:
    if columns is None:
        return names
    required = [*metadata.get_structural_columns(), metadata.description["design"].get("weight")]
    if metadata.items is not None:
        required += [*metadata.items["item"], *metadata.items.get("group_by", ())]
    required += chain(*metadata.description.get("imputed", {}).values())
    for text in metadata.description.get("definitions", {}).values():
        required += list_expression_variables(text)
    keys = {str(name).casefold() for name in required}
    requested = ReadRequest(columns=columns).build_selection([]).select_columns(names)
    return [*requested, *(name for name in names if name.casefold() in keys)]
