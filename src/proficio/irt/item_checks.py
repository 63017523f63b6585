"""Validation of an item table's cells. Each check raises `ProficioError` with the items' names."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import (
    FALSE_VALUES,
    TESTLET,
    TESTLET_PARAMETERS,
    TESTLET_SLOPE,
    TESTLET_VARIANCE,
    TRUE_VALUES,
    count_steps,
    get_families,
    get_parameter,
    get_step_parameters,
    get_thresholds,
    has_testlet_effect,
    is_excluded,
    is_group_specific,
    list_parameter_columns,
    list_step_columns,
)
from proficio.irt.item_rows import ItemRows, ItemTable, as_frame
from proficio.numerics.arrays import Mask
lazy from proficio.limits import check_limit

# Published tables round parameters to two or three decimals.
ROUNDING_TOLERANCE = 0.011
_EQUAL_SLOPE_TOLERANCE = 1e-9
# A D between this value and 1 is more likely an upper asymptote than a scaling constant.
_MIN_UPPER_ASYMPTOTE = 0.6


def reject_rows(
    table: ItemRows,
    row_mask: Mask | pd.Series,
    problem: str,
    *,
    columns: Sequence[str] = (),
    remedy: str = "",
) -> None:
    """Raise "Item <names> <problem>; got <values>. <remedy>." if `row_mask` has any row.

    The values are those of `columns` in the first such row.
    """
    if not row_mask.any():
        return
    rows = as_frame(table)[np.asarray(row_mask)]
    message = f"Item {format_values(rows['item'].unique())} {problem}"
    cells = rows.iloc[0].reindex(columns).dropna()
    if len(cells):
        values = [f"{name}={format_values([value])}" for name, value in cells.items()]
        message += f"; got {format_values(values)}"
        if len(rows) > 1:
            message += f" for {rows['item'].iloc[0]}"
    raise ProficioError(f"{message}. {remedy}." if remedy else f"{message}.")


def check_keys(table: ItemTable) -> None:
    """Require one row for each item, scale and group."""
    keys = ["item", "scale"]
    if "group_by" in table:
        if "group" not in table:
            raise ProficioError("An item table with 'group_by' needs the column 'group' too.")
        lacks_group = is_group_specific(table) & pd.isna(table["group"])
        reject_rows(table, lacks_group, "has group_by but no group", columns=["group_by"])
        keys += ["group_by", "group"]
    names = [name.casefold() for name in table["item"].tolist()]
    if len(set(names)) < len(names):
        is_duplicate = table.frame[keys].assign(item=names).duplicated()
        reject_rows(table, is_duplicate, "is listed twice for one scale", remedy="Keep one row")


def check_parameter_ranges(table: ItemTable) -> None:
    """Require finite parameters that satisfy the constraints of their row's family."""
    families, thresholds = get_families(table), get_thresholds(table)
    slope, guessing = get_parameter(table, "a", 1), get_parameter(table, "c", 0)
    scaling_constant = get_parameter(table, "D")
    step_columns, has_step = list_step_columns(table), ~np.isnan(thresholds)
    reject_rows(
        table,
        np.isinf(thresholds).any(axis=1) | np.isinf(slope) | np.isinf(scaling_constant),
        "has an infinite parameter",
        columns=["D", "a", "b", *step_columns],
        remedy="Give a finite number or remove the row",
    )
    reject_rows(
        table,
        scaling_constant <= 0,
        "has D of 0 or less",
        columns=["D"],
        remedy="The scaling constant is usually 1 or 1.7",
    )
    lacks_constant = np.isnan(scaling_constant)
    if (scaling_constant[~lacks_constant] != 1).any():
        reject_rows(
            table,
            lacks_constant & has_step[:, 0],
            "has no D, though other items do",
            remedy="Give D in every row",
        )
    reject_rows(
        table,
        (guessing < 0) | (guessing >= 1),
        "has c outside [0, 1)",
        columns=["c"],
        remedy="The guessing parameter is a probability",
    )
    reject_rows(
        table,
        (guessing > 0) & ~families.has_guessing,
        "has a guessing parameter c, which requires model='3pl'",
        columns=["c", "model"],
    )
    reject_rows(
        table,
        families.is_dichotomous_only & (has_step.sum(axis=1) > 1),
        "has several steps, but its model is for scores 0 and 1",
        columns=["model", *step_columns],
    )
    reject_rows(
        table,
        (has_step[:, 1:] > has_step[:, :-1]).any(axis=1),
        "has a gap in its steps b1..bk",
        columns=step_columns,
    )
    is_disordered = (np.diff(thresholds, axis=1) * slope[:, None] <= 0).any(axis=1)
    reject_rows(
        table,
        is_disordered & families.has_ordered_steps,
        "has a model whose cut points b1..bk must increase",
        columns=["model", *step_columns],
    )


def check_nominal_rows(table: ItemTable) -> None:
    """Require a1..ak and c1..ck as the only item parameters of nominal rows, and of no others."""
    is_nominal = get_families(table).has_step_slopes
    if not is_nominal.any():
        return
    category_columns = [*list_step_columns(table, "a"), *list_step_columns(table, "c")]
    other_columns = [
        name
        for name in list_parameter_columns(table)
        if name not in (*category_columns, *TESTLET_PARAMETERS)
    ]
    reject_rows(
        table,
        is_nominal & table.frame[other_columns].notna().any(axis=1),
        "is nominal, but has parameters of another model",
        columns=other_columns,
        remedy="Give the slopes a1..ak and the intercepts c1..ck of the scores 1..k",
    )
    slopes, intercepts = (
        get_step_parameters(table, letter, len(category_columns) + 1) for letter in "ac"
    )
    has_value = ~np.isnan(slopes) | ~np.isnan(intercepts)
    reject_rows(
        table,
        ~is_nominal & has_value.any(axis=1),
        "has slopes or intercepts for its categories, which require model='nominal'",
        columns=["model", *category_columns],
    )
    has_gap = (has_value[:, 1:] > has_value[:, :-1]).any(axis=1)
    reject_rows(
        table,
        has_gap | (has_value & ~np.isfinite(slopes + intercepts)).any(axis=1),
        "needs a finite slope and intercept for each score from 1 to its highest",
        columns=category_columns,
    )


def check_testlets(items: ItemRows) -> None:
    """Require that each testlet with an effect is on one site, and has at most one variance."""
    has_effect = has_testlet_effect(items)
    if not has_effect.any():
        return
    table = as_frame(items)
    variance, slope = get_parameter(table, TESTLET_VARIANCE), get_parameter(table, TESTLET_SLOPE)
    labels = table.get(TESTLET, pd.Series(None, table.index, "str"))
    columns = [TESTLET, *TESTLET_PARAMETERS]
    variance_counts = pd.Series(variance, table.index).groupby(labels).transform("nunique")
    problems = {
        f"has a testlet parameter, but no label in the column {TESTLET!r}": labels.isna(),
        f"has both {TESTLET_VARIANCE} and {TESTLET_SLOPE}": ~np.isnan(variance + slope),
        f"has a negative {TESTLET_VARIANCE}": variance < 0,
        "has an infinite testlet parameter": np.isinf(variance) | np.isinf(slope),
        f"is in a testlet whose rows differ in {TESTLET_VARIANCE}": variance_counts > 1,
    }
    for problem, row_mask in problems.items():
        reject_rows(table, has_effect & row_mask, problem, columns=columns)

    rows = table[["item", "scale", TESTLET]].assign(loading=get_parameter(table, "loading", 1))
    rows = rows[has_effect].drop_duplicates()
    item_counts = rows.groupby(TESTLET)["item"].transform("nunique")
    check_limit("items in a testlet", int(item_counts.max()), "Split the testlet.")
    is_split = rows.groupby([TESTLET, "scale", "loading"])["item"].transform("size") < item_counts
    if is_split.any():
        label = rows[TESTLET][is_split].iloc[0]
        raise ProficioError(
            f"The items of testlet {label!r} differ in their scales or loadings; got the scales "
            f"{format_values(rows['scale'][rows[TESTLET] == label].unique())}. A testlet's effect "
            "is integrated within one scale, so give its part on each scale a label of its own."
        )


def check_model_is_determined(table: ItemTable, is_unstated: Mask, has_step_model: Mask) -> None:
    """Reject rows that state no model and whose parameters fit more than one.

    Args:
        table: The item table.
        is_unstated: The rows whose model was inferred.
        has_step_model: The rows whose kind of steps is known from elsewhere.
    """
    has_slope, step_counts = ~np.isnan(get_parameter(table, "a")), count_steps(table)
    if not has_slope.any():
        return
    reject_rows(
        table,
        is_unstated & (step_counts > 0) & ~has_slope & ~is_excluded(table),
        "has no slope a, though other items do",
        remedy="Give a, or give the column 'model' with 'rasch' or 'pcm' for that item",
    )
    reject_rows(
        table,
        is_unstated & (step_counts > 1) & has_slope & ~has_step_model,
        "has a slope and several steps, which fits both model='gpcm' (generalised partial "
        "credit) and model='grm' (graded response)",
        remedy="State one in the column 'model'",
    )


def check_cells_take_effect(table: ItemTable) -> None:
    """Reject cells that the row's family would ignore, or would read with another meaning."""
    location, slope = get_parameter(table, "b"), get_parameter(table, "a")
    scaling_constant, guessing = get_parameter(table, "D"), get_parameter(table, "c")
    thresholds = get_thresholds(table)
    mean_step = np.nansum(thresholds, axis=1) / np.maximum((~np.isnan(thresholds)).sum(axis=1), 1)
    reject_rows(
        table,
        ~np.isnan(get_parameter(table, "b1")) & (np.abs(location - mean_step) > ROUNDING_TOLERANCE),
        "has b beside b1..bk, and b is not their mean",
        columns=["b", *list_step_columns(table)],
        remedy="Leave b empty if they are absolute steps; for offsets, give d1..dk, which mean "
        "b - dk",
    )
    reject_rows(
        table,
        (scaling_constant > _MIN_UPPER_ASYMPTOTE) & (scaling_constant < 1),
        "has D just below 1, like an upper asymptote, which is not supported",
        columns=["D"],
        remedy="D is the scaling constant, usually 1 or 1.7",
    )
    is_intercept = (guessing > 0) & (np.abs(guessing + slope * location) < ROUNDING_TOLERANCE)
    if len(table) > 1 and is_intercept.all():
        reject_rows(
            table,
            is_intercept,
            "has c = -a * b, an intercept",
            columns=["a", "b", "c"],
            remedy="c is the guessing parameter, so remove the column",
        )
    reject_rows(table, np.isinf(get_parameter(table, "loading")), "has an infinite loading")
    _check_shared_slopes(table, get_families(table).has_unit_slope & ~np.isnan(thresholds[:, 0]))


def _check_shared_slopes(table: ItemTable, has_unit_slope: Mask) -> None:
    """Require one slope for each scale and group among the families that estimate none."""
    slope = get_parameter(table, "a", 1.0)
    if (slope[has_unit_slope] == 1).all():
        return
    shared_slope = pd.Series(np.where(has_unit_slope, slope, np.nan))
    keys = [table["scale"], get_parameter(table, "D", 1.0)]
    if "group_by" in table:
        keys.append(table.frame["group"].astype("str").where(is_group_specific(table), ""))
    by_scale = shared_slope.groupby(keys)
    slope_range = (by_scale.transform("max") - by_scale.transform("min")).to_numpy()
    reject_rows(
        table,
        (slope_range > _EQUAL_SLOPE_TOLERANCE) & has_unit_slope & (slope != 1),
        "is rasch or pcm, but has a slope a that the scale's other such items do not share",
        columns=["a"],
        remedy="Leave a empty, or use model='2pl' or 'gpcm'",
    )


def check_group_rows(items: ItemTable) -> None:
    """Require that the columns `group_by`, `group` and `excluded` are consistent."""
    if "excluded" not in items and "group_by" not in items:
        return
    table, is_specific = items.frame, is_group_specific(items)
    if "excluded" in table:
        text = table["excluded"].astype("str").str.strip().str.lower().fillna("")
        reject_rows(
            table,
            ~text.isin(TRUE_VALUES + FALSE_VALUES),
            "needs true or false in the column 'excluded'",
            columns=["excluded"],
        )
        reject_rows(
            table,
            text.isin(TRUE_VALUES) & ~is_specific,
            "is excluded, but has no group_by and group",
            remedy="To exclude it for all students, remove its row",
        )
    if "group_by" not in table:
        return
    has_group = table["group"].astype("str").str.strip().fillna("").ne("").to_numpy()
    # If every common row has a `group`, the column doubles as an item property.
    is_property = has_group[~is_specific].all() and is_specific.any()
    has_duplicates = table[~is_specific].duplicated(["item", "scale"]).any()
    if has_duplicates or not is_property:
        reject_rows(
            table,
            has_group & ~is_specific,
            "has a group but no group_by",
            columns=["group"],
            remedy="Name the grouping variable in group_by",
        )
    if is_specific.any():
        _check_version_loadings(table, is_specific)


def _check_version_loadings(table: pd.DataFrame, is_specific: Mask) -> None:
    """Require the same scales and loadings in all versions of an item."""
    group = table["group"].astype("str").where(is_specific, "")
    rows = table[["item", "scale"]].assign(
        version=table["group_by"].fillna("") + "\n" + group,
        loading=get_parameter(table, "loading", 1),
    )
    by_scale = rows.groupby(["item", "scale"])
    version_count = rows.groupby("item")["version"].transform("nunique")
    lacks_version = by_scale["version"].transform("size") != version_count
    reject_rows(
        table,
        lacks_version | (by_scale["loading"].transform("nunique") > 1),
        "has other scales or loadings in a group's rows than in its other rows",
        remedy="Give every group the same scales and loadings",
    )
