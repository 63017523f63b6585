"""The one schema for a study's metadata on disk, in data files and in saved models."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import pandas as pd

from proficio.codebook import Variable
from proficio.errors import ProficioError
from proficio.io.stored.values import Json, decode_table, decode_value, encode_table, encode_value
lazy from proficio.names import as_tuple

# Version 1 has no "version" key, and has the keys of `description` at the top level.
SCHEMA_VERSION = 2


@dataclass(frozen=True)
class StudyMetadata:
    """Every part of a study except its rows.

    `description` is the result of `Study.description`, and is stored as it is. It is empty for a
    table that is not a study, such as an item table.
    """

    description: Mapping[str, Json] = field(default_factory=dict)
    name: str = ""
    notes: tuple[str, ...] = ()
    codebook: Mapping[str, Variable] = field(default_factory=dict)
    items: pd.DataFrame | None = None
    scales: pd.DataFrame | None = None

    def get_missing_values(self) -> tuple[Json, ...]:
        """The values that the study declares missing in all its variables."""
        return tuple(self.description.get("missing", ()))

    def get_structural_columns(self) -> frozenset[str]:
        """The identifier, replicate weight and PV columns, which `missing` does not apply to."""
        design = self.description.get("design", {})
        names = {*as_tuple(self.description.get("id") or ()), *iterate_design_columns(design)}
        names.discard(design.get("weight"))
        return frozenset(names.union(*self.description.get("plausible", {}).values()))


def iterate_design_columns(design: Mapping[str, Json]) -> Iterator[str]:
    """Yield the columns that a design, in the form of `Design.to_dict`, reads."""
    yield from (design[key] for key in ("weight", "sample", "strata", "psu") if design.get(key))
    yield from design.get("replicates") or ()
    for group_design in (design.get("groups") or {}).values():
        yield from iterate_design_columns(group_design)


def encode_metadata(metadata: StudyMetadata) -> dict[str, Json]:
    """Convert `metadata` to JSON values in the current schema."""
    return {
        "version": SCHEMA_VERSION,
        "name": metadata.name,
        "notes": list(metadata.notes),
        "description": _convert_missing(metadata.description, encode_value),
        "codebook": {name: _encode_variable(entry) for name, entry in metadata.codebook.items()},
        "items": encode_table(metadata.items),
        "scales": encode_table(metadata.scales),
    }


def decode_metadata(document: Mapping[str, Json], source: object) -> StudyMetadata:
    """Read a document of any schema version. `source` names its file in errors."""
    if "version" not in document:
        document = _migrate_version_1(document)
    if document["version"] > SCHEMA_VERSION:
        raise ProficioError(
            f"{source} has study metadata of version {document['version']}, and this proficio "
            f"reads up to version {SCHEMA_VERSION}. Upgrade proficio."
        )
    return StudyMetadata(
        description=_convert_missing(document["description"], decode_value),
        name=document["name"],
        notes=tuple(document["notes"]),
        codebook={name: _decode_variable(entry) for name, entry in document["codebook"].items()},
        items=decode_table(document["items"]),
        scales=decode_table(document["scales"]),
    )


def _convert_missing(
    description: Mapping[str, Json], convert: Callable[[Json], Json]
) -> dict[str, Json]:
    """`missing` holds cell values, such as dates, and is the only part that may not be JSON."""
    return {k: list(map(convert, v)) if k == "missing" else v for k, v in description.items()}


def _migrate_version_1(document: Mapping[str, Json]) -> dict[str, Json]:
    defaults: dict[str, Json] = {"name": "", "notes": (), "codebook": {}}
    parts = {key: document.get(key, default) for key, default in defaults.items()}
    description = {key: value for key, value in document.items() if key not in defaults}
    return parts | {"version": 2, "description": description, "items": None, "scales": None}


def _encode_variable(variable: Variable) -> dict[str, Json]:
    return {
        "label": variable.label,
        # Pairs, because a JSON key cannot be a number.
        "values": [[encode_value(code), label] for code, label in variable.values.items()],
        "missing": list(map(encode_value, variable.missing)),
    }


def _decode_variable(entry: Mapping[str, Json]) -> Variable:
    values = {decode_value(code): label for code, label in entry["values"]}
    return Variable(entry["label"], values, tuple(map(decode_value, entry["missing"])))
