"""Reads an item table, with one row for each item and scale, into the standard layout."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.io.read import TableSource, read_frame
from proficio.irt.families import (
    DEFAULT_STEP_FAMILY,
    UNSTATED,
    FamilyArray,
    infer_families,
    list_family_names,
)
from proficio.irt.item_checks import (
    ROUNDING_TOLERANCE,
    check_cells_take_effect,
    check_group_rows,
    check_keys,
    check_model_is_determined,
    check_nominal_rows,
    check_parameter_ranges,
    check_testlets,
    reject_rows,
)
from proficio.irt.item_columns import (
    CATEGORY_COLUMN_PATTERN,
    NAMED_COLUMNS,
    NUMERIC_COLUMN_PATTERN,
    RESTORED_ATTRIBUTE,
    STEP_NUMBER,
    TESTLET,
    TESTLET_PARAMETERS,
    TEXT_COLUMNS,
    count_steps,
    get_families,
    get_model_names,
    get_parameter,
    get_stripped_text,
    is_group_specific,
    is_restored,
    list_parameter_columns,
    list_step_columns,
    read_numbers,
)
from proficio.irt.item_rows import ItemTable, build_text_column
from proficio.irt.parameter_names import GUESSING_KIND, SLOPE_KIND, find_parameter_kind
from proficio.numerics.arrays import Floats, Mask

# A table in any form, or only the names of the items.
type ItemSource = TableSource | Sequence[str] | pd.Index | pd.Series | np.ndarray

DEFAULT_SCALE = "theta"
# The scaling constant of the normal metric is published as 1.7 or 1.702.
_NORMAL_METRIC_CONSTANT, _NORMAL_METRIC_TOLERANCE = 1.7, 0.003


def build_item_table(source: ItemSource, *, step_model: str | None = None) -> pd.DataFrame:
    """Return the result of `read_item_table` as a frame."""
    return read_item_table(source, step_model=step_model).frame


def read_item_table(source: ItemSource | ItemTable, *, step_model: str | None = None) -> ItemTable:
    """Validate an item table and return it in the standard layout.

    The agencies' `b, d1..dk` becomes the absolute steps `bk = b - dk`. Parameters may be absent,
    as before a calibration. A row with `group_by` and `group` applies to that group only.

    Args:
        source: A frame, a mapping of columns, a path, or a list of item names.
        step_model: The model of rows that give `a, b1, b2, ...` and state none. If None, such
            rows are an error.

    Raises:
        ProficioError: A cell is invalid, or the table could mean more than one model.
    """
    table = read_item_columns(source)
    check_model_names(table)
    if get_families(table).has_step_slopes.any():
        table = convert_category_columns(table)
    is_strict = not is_restored(table)
    if is_strict:
        table = table.with_columns(removed=_find_duplicate_columns(table))
        _check_other_columns(table)
        table = _normalize_scale_names(table)
    table = _resolve_scaling_constant(table)
    if not any(map(_is_parameter_column, table.columns.tolist())):
        check_keys(table)
        if is_strict:
            check_group_rows(table)
        return table
    table, has_offsets = _convert_to_absolute_steps(table, is_strict)
    is_unstated = ~get_families(table).is_stated
    default_name = DEFAULT_STEP_FAMILY.name
    table = _assign_models(table, np.where(has_offsets, default_name, step_model or default_name))
    check_keys(table)
    check_nominal_rows(table)
    check_parameter_ranges(table)
    check_testlets(table)
    if is_strict:
        check_model_is_determined(table, is_unstated, has_offsets | (step_model is not None))
        check_cells_take_effect(table)
        check_group_rows(table)
    return table


def restore_item_table(source: ItemSource) -> pd.DataFrame:
    """Return an item table that proficio saved, with the meaning that it had when it was saved.

    If the checks for ambiguity would reject or reinterpret the table, it is marked as exempt from
    them, and so are tables derived from it.
    """
    table = read_item_columns(source)
    try:
        validated = read_item_table(table)
        if (validated["scale"] == table["scale"]).all() and not is_group_specific(validated).any():
            return validated.frame
    except ProficioError:
        pass
    return read_item_table(replace(table, attrs={**table.attrs, RESTORED_ATTRIBUTE: True})).frame


def mask_trailing_zeros(offsets: Floats) -> Floats:
    """Replace the zeros after each row's last step by NaN. Shape (row_count, max_step_count)."""
    is_nonzero = np.nan_to_num(offsets) != 0
    is_step = np.logical_or.accumulate(is_nonzero[:, ::-1], axis=1)[:, ::-1]
    return np.where(is_step, offsets, np.nan)


def read_item_columns(source: ItemSource | ItemTable) -> ItemTable:
    """Return a table with standard column names, and numbers in its parameter columns."""
    if isinstance(source, list | tuple | pd.Index | pd.Series | np.ndarray):
        table = ItemTable({"item": np.fromiter(source, object)})
    elif isinstance(source, ItemTable):
        table = source.rename_columns(_standardize_names(source.columns.tolist()))
    else:
        frame = read_frame(source, "items", text=TEXT_COLUMNS)
        names = _standardize_names(frame.columns.tolist())
        table = ItemTable.from_frame(frame).rename_columns(names)
    if None in get_stripped_text(table["item"]):
        is_blank = np.all([pd.isna(column) for column in table.arrays.values()], axis=0)
        table = table.select_rows(~is_blank)
    has_testlets = any(name in table for name in TESTLET_PARAMETERS)
    text_names, columns = ["item", "scale", "model", "group_by", *[TESTLET] * has_testlets], {}
    for name in table.arrays:
        if NUMERIC_COLUMN_PATTERN.fullmatch(name):
            columns[name] = read_numbers(table, name)
        elif name in text_names:
            columns[name] = _read_text(table, name)
    if "scale" in table:
        return table.with_columns(columns)
    columns["scale"] = np.full(len(table), DEFAULT_SCALE, object)
    return table.with_columns(columns, leading=[table.columns[0], "scale"])


def _standardize_names(column_names: list[str]) -> dict[str, str]:
    """Return the standard spelling of each column name."""
    names = list(map(_standardize_name, column_names))
    _check_unique_names(names)
    if "item" not in names:
        raise ProficioError(f"The item table needs a column 'item'; it has {format_values(names)}.")
    return dict(zip(column_names, names, strict=True))


def _check_unique_names(names: Iterable[str]) -> None:
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise ProficioError(f"The item table has more than one column {format_values(duplicates)}.")


def _read_text(table: ItemTable, name: str) -> np.ndarray:
    """Return the text of the column `name`, without surrounding spaces."""
    cells = get_stripped_text(table[name])
    if name in ("item", "scale") and None in cells:
        row_numbers = format_values(row + 1 for row, cell in enumerate(cells) if cell is None)
        raise ProficioError(f"The item table has no {name} in row {row_numbers}.")
    return build_text_column(
        [cell and cell.lower() for cell in cells] if name == "model" else cells
    )


def convert_category_columns(table: ItemTable) -> ItemTable:
    """Return `table` with numbers in the columns a1..ak and c1..ck of nominal items."""
    names = {
        name: name.lower()
        for name in table.arrays
        if CATEGORY_COLUMN_PATTERN.fullmatch(name.lower())
    }
    _check_unique_names(names.values())
    table = table.rename_columns(names)
    return table.with_columns({name: read_numbers(table, name) for name in names.values()})


def _is_parameter_column(name: str) -> bool:
    return name == "model" or bool(NUMERIC_COLUMN_PATTERN.fullmatch(name))


def _standardize_name(column: object) -> str:
    """Put a standard column's name in lower case. `D` and `d` stay distinct."""
    name = str(column).strip()
    if name.lower() in NAMED_COLUMNS or re.fullmatch(f"[bd]{STEP_NUMBER}", name.lower()):
        return name.lower()
    return name


def _normalize_scale_names(table: ItemTable) -> ItemTable:
    """Give scales that differ only in letter case their first spelling."""
    scales = dict.fromkeys(table["scale"].tolist())
    first_spelling = {scale.casefold(): scale for scale in reversed(scales)}
    if len(first_spelling) == len(scales):
        return table
    spellings = build_text_column(first_spelling[scale.casefold()] for scale in table["scale"])
    return table.with_columns({"scale": spellings})


def _coerce_numbers(column: pd.Series) -> Floats:
    """Return a column as numbers, with NaN for any other text."""
    text = column.astype("str").str.strip().str.replace(",", ".")
    return pd.to_numeric(text, errors="coerce").to_numpy(float, na_value=np.nan)


def _find_duplicate_columns(table: ItemTable) -> list[str]:
    """Return the columns that repeat a standard one under another name, as `slope` may `a`."""
    duplicates = []
    for name in table.columns.tolist():
        kind = None if NUMERIC_COLUMN_PATTERN.fullmatch(name) else find_parameter_kind(name)
        if kind is None or kind.column is None or kind.column not in table:
            continue
        values = _coerce_numbers(table.get_series(name))
        is_equal = np.array_equal(values, get_parameter(table, kind.column), equal_nan=True)
        if is_equal and np.nan_to_num(values).any():
            duplicates.append(name)
    return duplicates


def _check_other_columns(table: ItemTable) -> None:
    """Reject a numeric column that is named like a parameter but would be ignored."""
    parameter_columns = list_parameter_columns(table)
    for name in table.columns.tolist():
        is_standard = name in NAMED_COLUMNS or NUMERIC_COLUMN_PATTERN.fullmatch(name)
        if is_standard or name in parameter_columns or (name == "d" and "D" not in table):
            continue
        if (kind := find_parameter_kind(name)) is None:
            continue
        values = _coerce_numbers(table.get_series(name))
        values = values[~np.isnan(values)]
        has_stem = re.search(kind.stems, name.casefold())
        lacks_slope = np.isnan(get_parameter(table, "a")) & (count_steps(table) > 0)
        if kind is SLOPE_KIND and (has_stem or lacks_slope.any()):
            is_harmless = (values == 1).all()
        elif kind is GUESSING_KIND and has_stem:
            is_harmless = np.isin(values, (0, 1)).all()
        else:
            # Counts, ratings and indicators are item properties, whatever their name.
            is_harmless = ((values >= 0) & (values == values.round())).all()
        if not is_harmless:
            raise ProficioError(
                f"Column {name!r} of the item table looks like {kind.description}, but is not a "
                f"standard column, so it would have no effect. {kind.remedy}. If it is an item "
                f"property, rename it to {'property_' + name!r}."
            )


def _resolve_scaling_constant(table: ItemTable) -> ItemTable:
    """Rename `d` to `D` if it holds a scaling constant, and reject it otherwise.

    `d` is the scaling constant in a table with lower-case names, but an intercept in mirt's.
    """
    if "d" not in table or "D" in table:
        return table
    constant = read_numbers(table, "d")
    values = constant[~np.isnan(constant)]
    is_normal_metric = np.abs(values - _NORMAL_METRIC_CONSTANT) < _NORMAL_METRIC_TOLERANCE
    if not ((values == 1) | is_normal_metric).all():
        raise ProficioError(
            f"Column 'd' of the item table is ambiguous; got {format_values(values, 3)}. Rename "
            "it to 'D' if it is the scaling constant. If it is an intercept, give the difficulty "
            "b = -d / a instead. An upper asymptote other than 1 is not supported."
        )
    return table.with_columns({"d": constant}).rename_columns({"d": "D"})


def check_model_names(table: ItemTable) -> None:
    """Reject a `model` that is not a registered family."""
    names, family_names = get_model_names(table), list_family_names()
    is_unknown = np.array([name != UNSTATED and name not in family_names for name in names], bool)
    if is_unknown.any():
        unknown_names = format_values(map(repr, dict.fromkeys(names[is_unknown])))
        remedy = f"Use one of {', '.join(family_names)}"
        reject_rows(table, is_unknown, f"has the model {unknown_names}", remedy=remedy)


def _convert_to_absolute_steps(table: ItemTable, is_strict: bool) -> tuple[ItemTable, Mask]:
    """Return the table with b1..bk in place of `b, d1..dk`, and which rows had those offsets."""
    offset_columns = list_step_columns(table, "d")
    if not offset_columns:
        return table, np.zeros(len(table), bool)
    location = get_parameter(table, "b")
    offsets = np.column_stack([get_parameter(table, name) for name in offset_columns])
    is_all_zero = (offsets == 0).all(axis=1) & ~get_families(table).is_polytomous
    if len(offset_columns) > 1 and is_all_zero.any() and not np.isnan(offsets).any():
        # The table pads with zeros, rather than empty cells, after an item's last step.
        offsets = mask_trailing_zeros(offsets)
    has_offsets = ~np.isnan(offsets).all(axis=1)
    has_gap = has_offsets & np.isnan(offsets[:, 0])
    reject_rows(table, has_gap, "has a gap in its steps d1..dk", columns=offset_columns)
    reject_rows(
        table, has_offsets & np.isnan(location), "has d1 but no b", remedy="Give its location b"
    )
    columns = {}
    for number, offset in enumerate(offsets.T, 1):
        stated_step, implied_step = get_parameter(table, f"b{number}"), location - offset
        if is_strict:
            reject_rows(
                table,
                np.abs(stated_step - implied_step) > ROUNDING_TOLERANCE,
                f"has b{number} unequal to b - d{number}",
                columns=[f"b{number}", "b", f"d{number}"],
                remedy="Keep one of the two forms",
            )
        columns[f"b{number}"] = np.where(np.isnan(stated_step), implied_step, stated_step)
    columns["b"] = np.where(has_offsets, np.nan, location)
    return table.with_columns(columns, removed=offset_columns), has_offsets


def _assign_models(table: ItemTable, step_family_names: np.ndarray) -> ItemTable:
    """Fill in the model of each row that has parameters but states none.

    A dichotomous model that is stated for several steps becomes its polytomous variant.
    """
    stated, step_counts = get_families(table), count_steps(table)
    inferred = infer_families(
        step_counts,
        has_slope=~np.isnan(get_parameter(table, "a")),
        has_guessing=get_parameter(table, "c", 0) > 0,
        step_family_names=step_family_names,
    )
    families = FamilyArray(np.where(stated.is_stated, stated.names, inferred.names))
    is_convertible = (step_counts > 1) & ~families.is_dichotomous_only
    families = families.replace_with_variant("polytomous_variant", is_convertible)
    if (families.names == stated.names).all():
        return table
    return table.with_columns({"model": build_text_column(name or None for name in families.names)})
