"""Accessors for the columns of an item table in the standard layout. Any column may be absent."""

import re
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from proficio.errors import format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.irt.families import FamilyArray
from proficio.irt.item_rows import ItemRows, ItemTable, as_frame, convert_to_text, read_families
from proficio.numerics.arrays import Floats, Ints, Mask

# The label of an item's testlet, which has an effect only beside one of the testlet parameters.
TESTLET = "testlet"
TESTLET_VARIANCE, TESTLET_SLOPE = TESTLET_PARAMETERS = ("testlet_variance", "testlet_slope")
NO_TESTLET = -1
_NO_LABELS = pd.Index([], dtype="str")
TEXT_COLUMNS = ("item", "scale", "model", "metric", "group_by", "group", TESTLET)
NAMED_COLUMNS = frozenset(
    {*TEXT_COLUMNS, *TESTLET_PARAMETERS, "a", "b", "c", "loading", "excluded"}
)
# The family in which the agency scaled an item. Unlike `model`, it does not constrain `calibrate`.
AGENCY_MODEL = "agency_model"
# The column in which readers name the variable with the time spent on each item's screen.
TIME_VARIABLE = "time_variable"
# The number in the name of a step column, as in b1 or d12.
STEP_NUMBER = r"[1-9]\d?"
_STEP_NUMBER_PATTERN = re.compile(STEP_NUMBER)
NUMERIC_COLUMN_PATTERN = re.compile(
    rf"D|a|b|c|loading|[bd]{STEP_NUMBER}|{TESTLET_VARIANCE}|{TESTLET_SLOPE}"
)
# The slopes and intercepts of a nominal item's categories.
CATEGORY_COLUMN_PATTERN = re.compile(f"[ac]{STEP_NUMBER}")
TRUE_VALUES = ("true", "t", "yes", "y", "1", "1.0")
FALSE_VALUES = ("false", "f", "no", "n", "0", "0.0", "")
# The key in `DataFrame.attrs` that `restore_item_table` sets.
RESTORED_ATTRIBUTE = "proficio_restored"


def is_restored(table: ItemRows) -> bool:
    """Whether `restore_item_table` has exempted the table from the checks for ambiguity."""
    return bool(table.attrs.get(RESTORED_ATTRIBUTE))


def format_items(table: ItemRows, row_mask: Mask) -> str:
    """List the distinct items of the rows in `row_mask`, for a message."""
    return format_values(dict.fromkeys(table["item"][row_mask].tolist()))


def get_stripped_text(column: np.ndarray | pd.Series) -> list[str | None]:
    """Return each cell as text without surrounding spaces, or None if that is empty."""
    cells = convert_to_text(column).tolist()
    return [cell.strip() or None if isinstance(cell, str) else None for cell in cells]


def read_numbers(table: ItemTable, name: str) -> Floats:
    """Return a column as floats. Text that is not a number is an error."""
    if table[name].dtype != object:
        return table[name].astype(float)
    return convert_to_floats(table.get_series(name), f"Column {name!r} of the item table")


def has_item(table: ItemTable, names: Iterable[str]) -> Mask:
    """Return which rows are for one of the items `names`."""
    name_set = set(names)
    return np.array([name in name_set for name in table["item"].tolist()], bool)


def is_on_scales(table: ItemRows, scales: Collection[str]) -> Mask:
    """Return which rows belong to one of `scales`."""
    return np.array([scale in scales for scale in table["scale"].tolist()], bool)


def list_step_columns(table: ItemRows, letter: str = "b") -> list[str]:
    """Return the names b1..bk, or another letter's, up to the table's highest k."""
    numbers = [
        int(name[1:])
        for name in table.columns.tolist()
        if name[:1] == letter and _STEP_NUMBER_PATTERN.fullmatch(name, 1)
    ]
    return [f"{letter}{number}" for number in range(1, max(numbers, default=0) + 1)]


def get_parameter(table: ItemRows, name: str, default: float = np.nan) -> Floats:
    """Return a numeric column, with `default` where the cell or the column is absent."""
    if name not in table:
        return np.full(len(table), default, dtype=float)
    values = np.asarray(table[name], float)
    return np.where(np.isnan(values), default, values)


def list_parameter_columns(table: ItemRows) -> list[str]:
    """Return the table's columns of item parameters, other than D and loadings."""
    letters = "abc" if get_families(table).has_step_slopes.any() else "b"
    step_columns = [name for letter in letters for name in list_step_columns(table, letter)]
    return [name for name in ("a", "b", "c", *step_columns, *TESTLET_PARAMETERS) if name in table]


def get_step_parameters(table: ItemRows, letter: str, step_count: int) -> Floats:
    """Return the columns `<letter>1` and on, shape (row_count, step_count), NaN if absent."""
    return np.column_stack([get_parameter(table, f"{letter}{k + 1}") for k in range(step_count)])


def get_thresholds(table: ItemRows) -> Floats:
    """Return b or b1..bk, with shape (row_count, max_step_count) and padded with NaN.

    The thresholds of a nominal item are where adjacent categories are equally likely, or 0 where
    two have the same slope.
    """
    step_count = max(len(list_step_columns(table)), 1)
    is_nominal = get_families(table).has_step_slopes if "c1" in table else np.zeros(0, bool)
    if is_nominal.any():
        step_count = max(step_count, len(list_step_columns(table, "c")))
    thresholds = get_step_parameters(table, "b", step_count)
    first = thresholds[:, 0]
    thresholds[:, 0] = np.where(np.isnan(first), get_parameter(table, "b"), first)
    if is_nominal.any():
        slopes, intercepts = (
            np.diff(get_step_parameters(table, letter, step_count), prepend=0) for letter in "ac"
        )
        slopes *= get_parameter(table, "D", 1.0)[:, None]
        thresholds[is_nominal] = (-intercepts / np.where(slopes == 0, np.inf, slopes))[is_nominal]
    return thresholds


def has_testlet_effect(table: ItemRows) -> Mask:
    """Return which rows give a testlet variance or a testlet slope."""
    variance, slope = (get_parameter(table, name) for name in TESTLET_PARAMETERS)
    return ~np.isnan(variance) | ~np.isnan(slope)


def index_testlets(table: ItemRows) -> tuple[Ints, pd.Index]:
    """Return each row's testlet, which is `NO_TESTLET` without an effect, and their labels."""
    if TESTLET not in table:
        return np.full(len(table), NO_TESTLET), _NO_LABELS
    return pd.factorize(as_frame(table)[TESTLET].where(has_testlet_effect(table)))


def count_steps(table: ItemRows) -> Ints:
    """Return the number of thresholds that each row gives."""
    return np.count_nonzero(~np.isnan(get_thresholds(table)), axis=1)


def get_families(table: ItemRows) -> FamilyArray:
    """Return the item family of each row."""
    return table.families if isinstance(table, ItemTable) else read_families(table)


def get_model_names(table: ItemRows) -> np.ndarray:
    """Return the column `model`, with `UNSTATED` in empty cells."""
    return get_families(table).names


def has_parameters(table: ItemRows) -> Mask:
    """Return which rows give every parameter that their family needs."""
    families = get_families(table)
    has_slope = ~np.isnan(get_parameter(table, "a")) | families.has_unit_slope
    has_slope |= families.has_step_slopes
    has_guessing = ~np.isnan(get_parameter(table, "c")) | ~families.has_guessing
    return ~np.isnan(get_thresholds(table)[:, 0]) & has_slope & has_guessing


def is_group_specific(table: ItemRows) -> Mask:
    """Return which rows apply to one group only."""
    if "group_by" not in table:
        return np.zeros(len(table), bool)
    return ~pd.isna(np.asarray(table["group_by"]))


def is_excluded(table: ItemRows) -> Mask:
    """Return which rows exclude their item in their group."""
    if "excluded" not in table:
        return np.zeros(len(table), bool)
    is_true = [str(cell).strip().lower() in TRUE_VALUES for cell in table["excluded"].tolist()]
    return np.array(is_true, bool) & is_group_specific(table)
