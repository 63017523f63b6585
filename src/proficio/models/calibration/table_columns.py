"""The columns that a calibration reads from and writes to the item table."""

import numpy as np
import pandas as pd

from proficio.irt.families import GUESSING, INTERCEPTS, SLOPE
from proficio.irt.item_columns import (
    TESTLET_PARAMETERS,
    TESTLET_SLOPE,
    TESTLET_VARIANCE,
    get_families,
    get_parameter,
    is_excluded,
    is_group_specific,
    list_parameter_columns,
)
from proficio.irt.item_index import NO_VERSION, find_version_indices
from proficio.irt.item_rows import ItemRows, ItemTable
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.numerics.arrays import Floats, Mask
lazy from proficio.models.model_data import ModelData

# True where all the row's parameters are fixed.
ANCHOR = "anchor"
# The fixed parameters of another row, such as "a b2", and the fixed testlet parameter of any row.
FIXED_PARAMETERS = "fixed_parameters"
# True in a group's row that is the common row plus a DIF shift. Results omit this column.
DIF_SHIFT = "dif_shift"
# Group-specific rows of one item with the same number here share their parameters.
PARAMETER_SET = "parameter_set"
# A testlet whose effect moves no logit by this much for one SD has a variance of 0.
_MIN_EFFECT_SLOPE = 5e-3
_MIN_GUESSING_LOGIT = -9.0  # a guessing parameter below 0.0001 is 0


def is_anchor(table: ItemRows) -> Mask:
    """Return which rows have all their parameters fixed."""
    return _get_flags(table, ANCHOR)


def is_shifted(table: ItemRows) -> Mask:
    """Return which rows carry a DIF shift."""
    return _get_flags(table, DIF_SHIFT)


def list_fixed_parameters(table: ItemRows) -> list[list[str]]:
    """Return the names in each row's `fixed_parameters`."""
    if FIXED_PARAMETERS not in table:
        return [[] for _ in range(len(table))]
    return [text.split() if isinstance(text, str) else [] for text in table[FIXED_PARAMETERS]]


def is_parameter_fixed(table: ItemRows, name: str) -> Mask:
    """Return which rows keep their given value of the parameter in column `name`."""
    is_fixed = is_anchor(table) & (name not in TESTLET_PARAMETERS)
    if FIXED_PARAMETERS not in table:
        return is_fixed
    return is_fixed | np.array([name in names for names in list_fixed_parameters(table)], bool)


def is_partly_fixed(table: ItemRows) -> Mask:
    """Return the rows with `fixed_parameters` that are not anchors."""
    return np.array(list(map(bool, list_fixed_parameters(table))), bool) & ~is_anchor(table)


def has_free_slope(table: ItemRows) -> Mask:
    """Return which rows have their slope estimated."""
    return ~is_parameter_fixed(table, "a") & ~get_families(table).has_unit_slope


def select_anchor_rows(table: ItemTable) -> ItemTable:
    """Return the anchors that have parameters."""
    return table.select_rows(is_anchor(table) & ~is_excluded(table))


def select_explained_rows(table: ItemTable) -> ItemTable:
    """Return the rows whose difficulty a `difficulty=` formula predicts."""
    return table.select_rows(~is_anchor(table) & ~is_group_specific(table))


def list_estimated_columns(table: ItemRows) -> list[str]:
    """Return the table's columns of parameters and standard errors."""
    parameter_names = {"a", "b", "c", *list_parameter_columns(table)}
    return [name for name in table.columns.tolist() if name.removeprefix("se_") in parameter_names]


def has_zero_variance(items: ItemParameters, version_table: ItemRows) -> Mask:
    """Return the versions whose testlet's variance is at the boundary of 0."""
    if items.testlets is None:
        return np.zeros(len(version_table), bool)
    largest = (
        pd.Series(np.abs(items.values[:, EFFECT_SLOPE])).groupby(items.testlets).transform("max")
    )
    has_variance = ~np.isnan(get_parameter(version_table, TESTLET_VARIANCE))
    return has_variance & (largest.to_numpy() < _MIN_EFFECT_SLOPE)


def has_zero_guessing(items: ItemParameters, version_table: ItemRows) -> Mask:
    """Return the versions whose estimated guessing parameter is at the boundary of 0."""
    is_zero = items.families.has_guessing & (items.values[:, GUESSING] < _MIN_GUESSING_LOGIT)
    return is_zero & ~is_parameter_fixed(version_table, "c")


def compute_reported_values(items: ItemParameters, version_table: ItemRows) -> Floats:
    """Convert `items.values` to the parameters of the item table, in the same columns."""
    values, scaling_constants = items.values.copy(), get_parameter(version_table, "D", 1.0)
    values[:, SLOPE] /= scaling_constants
    with np.errstate(over="ignore"):
        values[:, GUESSING] = 1 / (1 + np.exp(-values[:, GUESSING]))
    is_nominal, intercept_columns = items.families.has_step_slopes, items.intercept_columns
    values[~is_nominal, intercept_columns] = items.compute_thresholds()[~is_nominal]
    for columns in (intercept_columns, items.step_slope_columns):
        values[is_nominal, columns] = values[is_nominal, columns].cumsum(axis=1)
    if items.testlets is not None:
        has_variance = ~np.isnan(get_parameter(version_table, TESTLET_VARIANCE))
        slopes = items.values[:, SLOPE]
        values[:, EFFECT_SLOPE] /= np.where(has_variance & (slopes != 0), slopes, scaling_constants)
        # The items of a testlet get exactly the same variance, which rounding could prevent.
        variances = pd.Series(values[:, EFFECT_SLOPE] ** 2).where(has_variance)
        variances = variances.groupby(items.testlets).transform("max")
        values[has_variance, EFFECT_SLOPE] = variances[has_variance]
        values[has_zero_variance(items, version_table), EFFECT_SLOPE] = 0
    return values


def label_parameter_columns(
    values: Floats, items: ItemParameters, version_table: ItemRows
) -> dict[str, Floats]:
    """Split an array into the item table's columns.

    Args:
        values: The result of `compute_reported_values`, or its standard errors.
        items: The versions.
        version_table: The item table's row for each version.

    Returns:
        Each column, with NaN where the version has no such parameter.
    """
    families, step_counts = items.families, items.step_counts
    is_nominal = families.has_step_slopes
    has_steps = families.is_polytomous & (step_counts > 1) & ~is_nominal
    columns = {
        "a": np.where(is_nominal, np.nan, values[:, SLOPE]),
        "b": np.where(has_steps | is_nominal, np.nan, values[:, INTERCEPTS]),
        "c": np.where(families.has_guessing, values[:, GUESSING], np.nan),
    }
    for letter, row_mask, start in (
        ("b", has_steps, INTERCEPTS),
        ("a", is_nominal, items.step_slope_columns.start),
        ("c", is_nominal, INTERCEPTS),
    ):
        for step in range(step_counts[row_mask].max(initial=0)):
            is_used = row_mask & (step < step_counts)
            columns[f"{letter}{step + 1}"] = np.where(is_used, values[:, start + step], np.nan)
    for name in (TESTLET_VARIANCE, TESTLET_SLOPE):
        if (is_used := ~np.isnan(get_parameter(version_table, name))).any():
            columns[name] = np.where(is_used, values[:, EFFECT_SLOPE], np.nan)
    return columns


def insert_item_estimates(model_data: ModelData, items: ItemParameters) -> ItemTable:
    """Return the item table with the values of `items`. Fixed parameters are copied exactly."""
    table, version_table = model_data.item_table, model_data.item_index.version_table
    values = compute_reported_values(items, version_table)
    version_of_row, has_shift = find_version_indices(table, version_table), is_shifted(table)
    columns = {}
    for name, column in label_parameter_columns(values, items, version_table).items():
        estimates = column[version_of_row]
        keeps_value = is_parameter_fixed(table, name) & ~(has_shift & name.startswith("b"))
        if name == "b":
            # A fixed mean of several steps stays beside them, except in a shifted row.
            keeps_value |= np.isnan(estimates) & ~has_shift
        keeps_value |= version_of_row == NO_VERSION
        columns[name] = np.where(keeps_value, get_parameter(table, name), estimates)
    return table.with_columns(columns)


def _get_flags(table: ItemRows, name: str) -> Mask:
    """Return a Boolean column, with False where the cell or the column is absent."""
    if name not in table:
        return np.zeros(len(table), bool)
    column = np.asarray(table[name])
    return np.where(pd.isna(column), False, column) == 1
