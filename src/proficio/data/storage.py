"""Converting a study's parts to and from the metadata that files store, and opening its file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable
from proficio.data.column_patterns import expand_column_patterns, is_pattern_list
from proficio.data.definitions import Definitions
from proficio.data.parts import (
    StudyChanges,
    StudyParts,
    create_parts,
    update_parts,
)
from proficio.data.provenance import PlausibleValueProvenance, SubsetCondition
from proficio.data.raw_answers import pack_answers, unpack_answers
from proficio.io.atomic import PathLike
from proficio.io.options import get_options
from proficio.io.paths import get_extension, resolve_input_path
from proficio.io.read import read_column_names, read_table
from proficio.io.stored.metadata import StudyMetadata
from proficio.irt.cuts import CutScores
from proficio.irt.item_rows import ItemTable
from proficio.irt.item_table import read_item_table, restore_item_table
from proficio.names import as_names, as_tuple
from proficio.numerics.arrays import Ints
from proficio.survey.design import Design
lazy from proficio.io.stored.read import read_stored_table
lazy from proficio.io.stored.write import write_study


class ProvenanceRecord(TypedDict):
    formula: str
    variables: list[str]
    options: NotRequired[dict[str, Any]]
    subset_count: NotRequired[int]
    overwritten: NotRequired[list[str]]


class SubsetRecord(TypedDict):
    text: str
    variables: list[str]


class StudyDescription(TypedDict):
    """The stored schema of `StudyMetadata.description`. Version 1 lacks the optional keys."""

    design: dict[str, Any]
    plausible: dict[str, tuple[str, ...]]
    id: str | tuple[str, ...] | None
    missing: list[Code]
    metrics: NotRequired[dict[str, str]]
    cuts: dict[str, dict[str, float]]
    cut_metrics: NotRequired[dict[str, str]]
    all_scales: NotRequired[list[dict[str, Any]] | None]  # only if some rows are inapplicable
    conditioning: dict[str, ProvenanceRecord]
    is_subset: NotRequired[bool]
    joined: list[str]
    derived: dict[str, list[str]]
    assigned: NotRequired[list[str]]
    unconditioned: NotRequired[list[str]]
    subsets: NotRequired[list[SubsetRecord]]
    imputed: NotRequired[dict[str, tuple[str, ...]]]
    definitions: NotRequired[dict[str, str]]
    answers: NotRequired[dict[str, Any]]  # the result of `pack_answers`


def build_metadata(parts: StudyParts) -> StudyMetadata:
    """Return every stored part of a study except its rows."""
    scaling, all_scales = parts.scaling, None
    if scaling.constants is not None and scaling.constants is not scaling.applicable_constants:
        all_scales = json.loads(scaling.constants.to_json(orient="records", double_precision=15))
    description = StudyDescription(
        design=parts.design.to_dict(),
        plausible=dict(parts.plausible),
        id=parts.id,
        missing=[v.item() if isinstance(v, np.generic) else v for v in parts.missing],
        metrics=dict(parts.metrics),
        cuts={
            scale: {level: float(cut) for level, cut in bounds.items()}
            for scale, bounds in parts.cut_scores.bounds.items()
        },
        cut_metrics=dict(parts.cut_scores.metrics),
        all_scales=all_scales,
        conditioning={
            scale: ProvenanceRecord(
                formula=model.formula,
                variables=sorted(model.variables),
                options=dict(model.options),
                subset_count=model.subset_count,
                overwritten=sorted(model.overwritten),
            )
            for scale, model in parts.conditioning.items()
        },
        is_subset=parts.is_subset,
        joined=sorted(parts.joined),
        derived={name: sorted(sources) for name, sources in parts.derived.items()},
        assigned=sorted(parts.assigned),
        unconditioned=sorted(parts.unconditioned),
        subsets=[
            SubsetRecord(text=each.text, variables=sorted(each.variables)) for each in parts.subsets
        ],
        imputed=dict(parts.imputed),
        definitions=parts.definitions.list_storable(),
    )
    return StudyMetadata(
        description=description,
        name=parts.name,
        notes=parts.notes,
        codebook=parts.codebook,
        items=None if scaling.items is None else scaling.items.frame,
        scales=scaling.applicable_constants,
    )


def restore_parts(
    data: pd.DataFrame, metadata: StudyMetadata, rows: Ints | None = None
) -> StudyParts:
    """Rebuild a study's parts from the result of `build_metadata`, and all its rows or `rows`."""
    description = cast(StudyDescription, metadata.description)
    all_scales = description.get("all_scales")
    parts = create_parts(
        data,
        {
            "scales": pd.DataFrame(all_scales) if all_scales else metadata.scales,
            "design": Design.from_dict(description["design"]),
            "plausible": description["plausible"],
            "imputed": description.get("imputed", {}),
            "definitions": Definitions.from_texts(description.get("definitions", {})),
            "metrics": description.get("metrics", {}),
            "id": description["id"],
            "missing": description["missing"],
            "codebook": metadata.codebook,
            "name": metadata.name,
            "notes": metadata.notes,
            "conditioning": {
                scale: PlausibleValueProvenance(
                    formula=record["formula"],
                    variables=frozenset(record["variables"]),
                    options=frozendict(record.get("options", {})),
                    subset_count=record.get("subset_count", 0),
                    overwritten=frozenset(record.get("overwritten", ())),
                )
                for scale, record in description["conditioning"].items()
            },
            "is_subset": description.get("is_subset", False),
            "joined": frozenset(description["joined"]),
            "derived": {name: frozenset(names) for name, names in description["derived"].items()},
            "assigned": frozenset(description.get("assigned", ())),
            "unconditioned": frozenset(description.get("unconditioned", ())),
            "subsets": tuple(
                SubsetCondition(record["text"], frozenset(record["variables"]))
                for record in description.get("subsets", ())
            ),
        },
    )
    if metadata.items is not None:
        parts = update_parts(
            parts, {"items": ItemTable.from_frame(restore_item_table(metadata.items))}
        )
        if packed := description.get("answers"):
            parts = replace(parts, answers=unpack_answers(packed, parts.data, rows))
    cut_metrics = frozendict(description.get("cut_metrics", {}))
    return replace(parts, cut_scores=CutScores(frozendict(description["cuts"]), cut_metrics))


def write_parts(parts: StudyParts, path: PathLike, *, keep_missing: bool = False) -> None:
    """Write the rows with their metadata, in the format that the extension of `path` names."""
    codebook = dict(parts.codebook)
    for scale, columns in parts.plausible.items():
        for number, name in enumerate(columns, 1):
            codebook.setdefault(name, Variable(f"Plausible value {number} of {scale}"))
    # If another program deletes rows, the file reopens as a subset of the sample.
    subset = {"design": parts.design.record_full_sample(parts.data).to_dict(), "is_subset": True}
    metadata = build_metadata(replace(parts, codebook=codebook))
    # Other formats keep their metadata when a user sorts the rows, or have no room for these.
    if get_extension(path) == ".parquet" and (answers := pack_answers(parts.answers, parts.data)):
        metadata = replace(metadata, description={**metadata.description, "answers": answers})
    write_study(parts.data, path, metadata, subset, keep_missing=keep_missing)


def read_parts(path: PathLike, changes: StudyChanges) -> StudyParts:
    """Open a data file. If `write_parts` wrote it, it supplies the parts that `changes` lacks."""
    stored = read_stored_table(path)
    if stored is None or not stored.metadata.description:
        return _read_plain_file(path, changes)
    metadata = stored.build_study_metadata(has_design="design" in changes)
    parts = restore_parts(stored.data, metadata)
    changes = changes.copy()
    changes["notes"] = (*parts.notes, *as_tuple(changes.get("notes", ())))
    changes["codebook"] = {**parts.codebook, **changes.get("codebook", {})}
    if isinstance(cuts := changes.get("cuts"), Mapping):
        changes["cuts"] = {**parts.cuts, **cuts}
    if imputed := changes.get("imputed"):
        changes["imputed"] = {**parts.imputed, **imputed}
    if plausible := changes.get("plausible"):
        changes["plausible"] = {**parts.plausible, **plausible}
        changes["conditioning"] = {
            scale: model for scale, model in parts.conditioning.items() if scale not in plausible
        }
    return update_parts(parts, changes)


def _read_plain_file(path: PathLike, changes: StudyChanges) -> StudyParts:
    changes = changes.copy()
    id_names = as_names(changes.get("id"))
    # These columns keep their numbers even where the file labels them.
    plain_names = [*id_names]
    plain_names += [n for names in changes.get("plausible", {}).values() for n in as_names(names)]
    identifiers = [*id_names]
    if (items := changes.get("items")) is not None:
        if is_pattern_list(items):
            names = read_column_names(resolve_input_path(path, "data"), get_options(path).encoding)
            items = expand_column_patterns(cast(Sequence[str], items), names)
        changes["items"] = table = read_item_table(items)
        plain_names += table["item"].tolist()
    if isinstance(design := changes.get("design"), Design):
        plain_names += design.columns
        identifiers += filter(None, (design.strata, design.psu))
    codebook = changes.get("codebook", {})
    data, file_codebook = read_table(
        path, "data", plain_names, identifiers=identifiers, codebook=codebook
    )
    changes["codebook"] = {**codebook, **file_codebook}
    return create_parts(data, changes)
