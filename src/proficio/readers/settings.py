"""Resolving the settings of `read` and of a study file to one typed record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, cast

import pandas as pd

from proficio.codebook import Code
from proficio.data.column_patterns import has_wildcard
from proficio.errors import ProficioError
from proficio.io.options import PARSE_OPTIONS, attach_options
from proficio.io.read import TableSource, read_table
from proficio.irt.item_table import DEFAULT_SCALE, build_item_table, restore_item_table
from proficio.names import CaseInsensitiveIndex
from proficio.options.study import StudySettings, TableFormats
from proficio.options.toml import validate_table
from proficio.readers.arguments import ColumnPatterns, as_list
from proficio.survey.design import Design
lazy from proficio.data.answer_keys import build_key_table
lazy from proficio.formulas.expressions import list_expression_variables
lazy from proficio.readers.request import OptionalColumns

_DESIGN_COLUMN_KEYS = ("weight", "strata", "psu", "sample", "zone", "unit", "replicates")


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings:
    """The settings of one call of `read`. Paths carry their parse options.

    A field that is not described below holds the setting of the same name.

    Attributes:
        sources: The data: paths, or one table in memory.
        items: The validated item table, or the names and patterns of the item columns.
        scoring: The arguments of `score_responses`, with `keys`; None unless scoring is by keys.
        design: Designs and changes to the design, in the order in which they apply.
        agency_options: The keyword arguments for an agency's reader.
    """

    sources: list[Any]
    agency_options: Mapping[str, Any]
    design: list[Design | Mapping[str, Any]]
    join: list[Mapping[str, Any]]
    items: pd.DataFrame | list[str] | None = None
    scoring: Mapping[str, Any] | None = None
    study: str | None = None
    name: str | None = None
    columns: ColumnPatterns | None = None
    id: str | list[str] | None = None
    scales: TableSource | None = None
    responses: Mapping[str, Any] | None = None
    missing: Code | list[Code] | None = None
    drawn: Mapping[str, Mapping[str, Any]] | None = None
    metrics: Mapping[str, str] | None = None
    subset: str | None = None
    plausible: Mapping[str, ColumnPatterns] = field(default_factory=dict)
    imputed: Mapping[str, ColumnPatterns] = field(default_factory=dict)
    cuts: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    derive: Mapping[str, str] = field(default_factory=dict)
    categories: Mapping[str, Code | list[Code]] = field(default_factory=dict)

    def get_keys(self, items: pd.DataFrame | list[str] | None) -> Any:
        """Return the answer keys in `scoring`, or else `items`, whose table may have keys."""
        keys = (self.scoring or {}).get("keys", items)
        if keys is None:
            raise ProficioError("Scoring needs keys, or an item table with the column key.")
        return keys

    def list_design_columns(self) -> list[str]:
        """List every column, or pattern, that `design` names."""
        names: list[str] = []
        for design in self.design:
            if isinstance(design, Design):
                names += design.columns
            else:
                names += [name for key in _DESIGN_COLUMN_KEYS for name in as_list(design.get(key))]
        return names

    def list_identifier_columns(self) -> list[str]:
        """List the id, stratum and PSU columns, whose values are labels and not quantities."""
        names = as_list(self.id)
        for design in self.design:
            if isinstance(design, Design):
                names += as_list(design.strata) + as_list(design.psu)
            else:
                names += as_list(design.get("strata")) + as_list(design.get("psu"))
        return names

    def list_item_columns(self) -> list[str]:
        """List the items, or their patterns."""
        if isinstance(self.items, pd.DataFrame):
            return self.items["item"].tolist()
        return self.items or []

    def list_item_group_columns(self) -> list[str]:
        """List the variables that the item table's `group_by` names."""
        has_groups = isinstance(self.items, pd.DataFrame) and "group_by" in self.items
        return cast(pd.DataFrame, self.items)["group_by"].dropna().tolist() if has_groups else []

    def list_required_columns(self) -> list[str] | None:
        """List the columns to read from the data, or return None for all.

        They are `columns` and those that other settings use, except any that settings create.
        """
        if self.columns is None or self.scoring is not None:
            return None
        required = [*as_list(self.columns), *as_list(self.id), *self.categories]
        for names in (*self.plausible.values(), *self.imputed.values()):
            required += as_list(names)
        required += self.list_design_columns() + self.list_item_group_columns()
        for expression in (*self.derive.values(), *as_list(self.subset)):
            if isinstance(expression, str):
                required += list_expression_variables(expression)

        created = [*self.derive, *self.plausible, *self.imputed]
        if self.items is not None:
            created += (
                [DEFAULT_SCALE] if isinstance(self.items, list) else self.items["scale"].tolist()
            )
        for join in self.join:
            on = join.get("on")
            keys = list(on) if isinstance(on, Mapping) else as_list(on)
            key_index = CaseInsensitiveIndex(keys, "key")
            joined_table, _ = read_table(join["file"], "joined table")
            required += keys
            created += [str(name) for name in joined_table.columns if name not in key_index]

        created_index = CaseInsensitiveIndex(created, "variable")
        required = [name for name in required if name not in created_index]
        return OptionalColumns(required) if isinstance(self.columns, OptionalColumns) else required


def normalize_setting_names(arguments: Mapping[str, object]) -> dict[str, Any]:
    """Return the `arguments` that are not None, by the canonical names of their settings."""
    names = CaseInsensitiveIndex([setting.name for setting in fields(StudySettings)], "setting")
    return {names.find(key): value for key, value in arguments.items() if value is not None}


def merge_settings(
    file_settings: Mapping[str, Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """Override a study file's settings. Design changes, subsets and optional columns accumulate."""
    settings = dict(file_settings)
    for key, value in arguments.items():
        if key == "design" and isinstance(value, Mapping):
            settings[key] = [*as_list(settings.get(key)), value]
        elif key == "subset" and key in settings:
            settings[key] = f"({settings[key]}) and ({value})"
        elif key == "columns" and isinstance(value, OptionalColumns):
            settings[key] = OptionalColumns([*as_list(settings.get(key)), *value])
        else:
            settings[key] = value
    return settings


def resolve_settings(sources: list[Any], settings: Mapping[str, Any]) -> ResolvedSettings:
    """Read the item and key tables that `settings` name, and separate the agency's options."""
    values = dict(settings)
    values["design"], values["join"] = as_list(values.get("design")), as_list(values.get("join"))
    if any("file" not in join for join in values["join"]):
        raise ProficioError("Each join needs a file.")
    if isinstance(items := values.get("items"), str) and has_wildcard(items):
        values["items"] = [items]
    sources = _attach_parse_options(sources, values)
    _merge_keys_into_scoring(values)
    if "items" in values and not isinstance(values["items"], list):
        # The item table that a run wrote beside its PVs is restored, not interpreted again.
        read_items = restore_item_table if "drawn" in values else build_item_table
        values["items"] = read_items(values["items"])

    field_names = {setting.name for setting in fields(ResolvedSettings)}
    if not isinstance(values.get("scoring"), Mapping):
        field_names.remove("scoring")  # Any other value names one of the agency's rules.
    return ResolvedSettings(
        sources=sources,
        agency_options={key: value for key, value in values.items() if key not in field_names},
        **{key: value for key, value in values.items() if key in field_names},
    )


def _attach_parse_options(sources: list[Any], values: dict[str, Any]) -> list[Any]:
    """Move the parse options in `values` onto its paths in place, and return `sources` with theirs.

    Top-level options apply to the data, and `encoding` also to every other table. `formats` holds
    the options of each other table, by its setting.
    """
    data_options = {key: values.pop(key) for key in PARSE_OPTIONS if key in values}
    formats = values.pop("formats", {})
    if not isinstance(formats, dict):
        raise ProficioError(f"formats must be a table of options by setting; got {formats!r}.")
    formats = validate_table(formats, TableFormats, "formats")

    def attach_to_path(source: Any, setting: str) -> Any:
        # Without data, the long responses are the study's main table.
        is_data = setting == "responses" and not sources
        inherited = data_options if is_data else {"encoding": data_options.get("encoding")}
        return attach_options(source, **(inherited | formats.get(setting, {})))

    def attach_to_entry(table: Any, key: str, setting: str) -> Any:
        if isinstance(table, Mapping) and key in table:
            return {**table, key: attach_to_path(table[key], setting)}
        return table

    for setting in values.keys() & {"items", "keys", "scales"}:
        values[setting] = attach_to_path(values[setting], setting)
    if "scoring" in values:
        values["scoring"] = attach_to_entry(values["scoring"], "keys", "keys")
    if "responses" in values:
        values["responses"] = attach_to_entry(values["responses"], "file", "responses")
    values["join"] = [attach_to_entry(join, "file", "join") for join in values["join"]]
    return [attach_options(source, **data_options) for source in sources]


def _merge_keys_into_scoring(values: dict[str, Any]) -> None:
    """Fold the top-level shortcuts `keys` and `blank` into `values["scoring"]`, in place."""
    if "keys" in values:
        key_table = build_key_table(values.pop("keys"))
        if key_table["key"].isna().all():
            raise ProficioError("The table of keys needs a column 'key' with the correct answers.")
        scoring = values.get("scoring", {})
        if not isinstance(scoring, Mapping):
            raise ProficioError(f"Score by keys or by the agency's rule {scoring!r}, not by both.")
        values["scoring"] = {**scoring, "keys": key_table}
        values.setdefault("items", list(key_table["item"]))
    if "blank" in values:
        if not isinstance(values.get("scoring"), Mapping):
            raise ProficioError("blank= applies to answers that are scored by keys. Pass keys=.")
        values["scoring"] = {**values["scoring"], "blank": values.pop("blank")}
