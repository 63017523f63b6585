"""Matches the `group` of an item table's rows with the levels of a study's variable."""

from collections import Counter
from collections.abc import Iterable, Mapping
from decimal import Decimal, InvalidOperation
from itertools import compress

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import is_group_specific, is_restored
from proficio.irt.item_index import format_level
from proficio.irt.item_rows import ItemTable, build_text_column, convert_to_text
from proficio.names import CaseInsensitiveIndex

# A table with one of these columns came from a calibration, so its groups are not mistyped.
_CALIBRATION_COLUMNS = ("parameter_set", "se_a", "se_b", "se_b1")


def match_groups(
    table: ItemTable,
    data: pd.DataFrame,
    codebook: Mapping[str, Variable],
    *,
    is_subset: bool,
) -> ItemTable:
    """Return the item table with `group_by` and `group` spelled as in `data`.

    A group that matches no level is an error if it could be a misspelling of a level that has no
    rows. If `is_subset`, or if the data has one level, such a group is taken to be absent.
    """
    is_specific = is_group_specific(table)
    if not is_specific.any():
        return table
    names = CaseInsensitiveIndex(data.columns.tolist(), "variable")
    variables = np.full(len(table), None, dtype=object)
    variables[is_specific] = [names.find(name) for name in table["group_by"][is_specific]]
    groups = table["group"].astype(object)
    for variable in dict.fromkeys(variables[is_specific]):
        rows = variables == variable
        groups[rows] = _match_levels(
            groups[rows],
            data[variable],
            codebook.get(variable, Variable()),
            allow_absent=is_subset or is_restored(table),
            is_calibrated=any(name in table for name in _CALIBRATION_COLUMNS),
        )
    table = table.with_columns(
        {"group_by": build_text_column(variables), "group": convert_to_text(groups)}
    )
    columns = table["item"], table["scale"], variables, groups
    counts = Counter(compress(zip(*columns, strict=True), is_specific))
    if duplicates := [key for key, count in counts.items() if count > 1]:
        items, _, _, levels = map(dict.fromkeys, zip(*duplicates, strict=True))
        raise ProficioError(
            f"Item {format_values(items)} has two rows for the group {format_values(levels)}. "
            "Keep one."
        )
    return table


def _match_levels(
    groups: np.ndarray,
    column: pd.Series,
    codebook_entry: Variable,
    *,
    allow_absent: bool,
    is_calibrated: bool,
) -> list[str]:
    """Return the level of `column` that each of `groups` spells, or the group if it is absent."""
    values = column.unique()
    values = values[~pd.isna(values)]
    observed = set(map(format_level, values)) - set(map(format_level, codebook_entry.missing))
    keys = [format_level(group) for group in groups]
    if observed.issuperset(keys):
        return keys
    categories = column.cat.categories if column.dtype == "category" else ()
    spellings = _list_spellings(observed | set(map(format_level, categories)), codebook_entry)
    # As text, 1.1 and 1.10 are different groups. If either side is numeric, they are equal.
    is_numeric = any(
        pd.api.types.is_numeric_dtype(pd.Index(list(side)).dtype) for side in (groups, values)
    )
    levels = {
        key: _find_level(key, spellings, str(column.name), is_numeric)
        for key in dict.fromkeys(keys)
    }
    unmatched = [key for key, level in levels.items() if level is None]
    if unmatched and len(observed) > 1 and not allow_absent:
        levels_without_rows = observed - set(levels.values())
        if len(unmatched) == len(levels) or (levels_without_rows and not is_calibrated):
            raise ProficioError(
                f"The item table has rows for the group {format_values(map(repr, unmatched))} of "
                f"{column.name!r}, whose levels are {format_values(map(repr, sorted(observed)))}. "
                "Spell the group as in the data, or remove its rows."
            )
    return [levels[key] or key for key in keys]


def _list_spellings(levels: Iterable[str], codebook_entry: Variable) -> list[dict[str, str]]:
    """Return maps from spellings to levels, by priority: the levels, then codes and labels."""
    exact = {level: level for level in levels}
    aliases: dict[str, str] = {}
    for code, label in codebook_entry.values.items():
        code_text, label_text = format_level(code), format_level(label)
        is_stored_as_code = code_text in exact and label_text not in exact
        aliases[code_text] = aliases[label_text] = code_text if is_stored_as_code else label_text
    return [exact, aliases]


def _find_level(
    key: str, spellings: list[dict[str, str]], variable: str, is_numeric: bool
) -> str | None:
    """Return the exact match, or else the only match as a number or in another letter case."""
    for levels in spellings:
        if key in levels:
            return levels[key]
    normalized_key = _normalize_key(key, is_numeric)
    for levels in spellings:
        matches = {
            level
            for spelling, level in levels.items()
            if _normalize_key(spelling, is_numeric) == normalized_key
        }
        if len(matches) > 1:
            raise ProficioError(
                f"The item table's group {key!r} could be "
                f"{format_values(map(repr, sorted(matches)))} of {variable!r}. Spell it as in the "
                "data."
            )
        if matches:
            return matches.pop()
    return None


def _normalize_key(key: str, is_numeric: bool) -> str | Decimal:
    # A leading apostrophe keeps a spreadsheet from reading text such as -low as a formula.
    text = key.removeprefix("'").casefold()
    try:
        number = Decimal({"false": "0", "true": "1"}.get(text, text))
    except InvalidOperation:
        return text
    return number if is_numeric and number.is_finite() else text
