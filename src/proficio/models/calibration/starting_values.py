"""The family and the starting values of each free item."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.families import FamilyArray, get_family
from proficio.irt.item_columns import (
    AGENCY_MODEL,
    get_families,
    get_parameter,
    get_step_parameters,
    list_parameter_columns,
)
from proficio.irt.item_rows import ItemTable
from proficio.irt.metrics import METRIC, build_metric_column
from proficio.models.calibration.fixed_values import (
    check_fixed_parameters,
    move_to_fixed_thresholds,
)
from proficio.models.calibration.metric import ThetaMetric, infer_metric
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.table_columns import (
    is_anchor,
    is_parameter_fixed,
    is_partly_fixed,
    list_estimated_columns,
)
from proficio.numerics.arrays import Floats, Ints

# Averaging a logistic curve over a normal population divides its logit by approximately
# sqrt(1 + _ATTENUATION * (slope * sd)^2).
_ATTENUATION = 0.35


def set_starting_values(
    table: ItemTable,
    category_counts: Mapping[str, Floats],
    settings: CalibrationSettings,
    metric_names: Mapping[str, str],
) -> ItemTable:
    """Give every free item a family, and parameters that approximate its category proportions.

    Args:
        table: The item table, with its fixed rows marked.
        category_counts: The weighted count of each score, by item name.
        settings: Supplies `model` and `D` for the rows that state none.
        metric_names: The metric of each scale's parameters, which replaces the table's.
    """
    counts_by_row = [category_counts[name] for name in table["item"].tolist()]
    step_counts = np.array([len(counts) - 1 for counts in counts_by_row])
    families = _choose_families(table, step_counts, settings.model)
    check_fixed_parameters(table, families, step_counts)
    scaling_constants = get_parameter(table, "D", settings.D)
    metric = infer_metric(table, settings.D)
    slopes = _choose_slopes(table, families, scaling_constants, metric)

    is_free = ~is_anchor(table)
    logits = np.full((len(table), step_counts.max()), np.nan)
    for row in np.flatnonzero(is_free).tolist():
        logits[row, : step_counts[row]] = families[row].compute_initial_logits(counts_by_row[row])
    free_slopes = np.where(is_free, slopes, 1)[:, None]
    theta_per_logit = np.sqrt(free_slopes**-2 + _ATTENUATION * metric.unit**2)
    thresholds = metric.center - logits * theta_per_logit * np.sign(free_slopes)
    is_nominal = families.has_step_slopes
    if (is_partial := is_partly_fixed(table) & ~is_nominal).any():
        fixed_steps, locations = (
            get_step_parameters(table, "b", step_counts.max()),
            get_parameter(table, "b"),
        )
        for row in np.flatnonzero(is_partial).tolist():
            steps = row, slice(step_counts[row])
            thresholds[steps] = move_to_fixed_thresholds(
                thresholds[steps], fixed_steps[steps], locations[row]
            )
    starts = {
        "a": np.where(is_nominal, np.nan, slopes / scaling_constants),
        "b": np.where(step_counts == 1, thresholds[:, 0], np.nan),
        "c": families.initial_guessing,
    }
    for step in range(step_counts.max()):
        starts[f"b{step + 1}"] = np.where(
            (step_counts > 1) & ~is_nominal, thresholds[:, step], np.nan
        )
    if is_nominal.any():
        # A nominal item starts as a generalised partial credit item.
        intercepts = np.where(is_nominal[:, None], -slopes[:, None] * thresholds, np.nan).cumsum(
            axis=1
        )
        for number, intercept in enumerate(intercepts.T, 1):
            starts[f"a{number}"] = np.where(
                np.isnan(intercept), np.nan, number * slopes / scaling_constants
            )
        starts |= {f"c{number}": intercept for number, intercept in enumerate(intercepts.T, 1)}

    columns = {"model": families.names, "D": scaling_constants}
    for name in dict.fromkeys([*starts, *list_parameter_columns(table)]):
        table_values = get_parameter(table, name)
        values = np.where(is_parameter_fixed(table, name), table_values, starts.get(name, np.nan))
        if name in ("a", "b", "c") or not np.isnan(values).all():
            columns[name] = values
    leading = ["item", "scale", *columns]
    removed = [*list_estimated_columns(table), METRIC]
    return table.with_columns(columns | build_metric_column(table, metric_names), removed, leading)


def _choose_families(table: ItemTable, step_counts: Ints, model: str) -> FamilyArray:
    """Return each row's own family or `model`, adapted to the observed steps of free items."""
    is_free, stated = ~is_anchor(table), get_families(table)
    is_invalid = is_free & stated.is_dichotomous_only & (step_counts > 1)
    if is_invalid.any():
        raise ProficioError(
            f"Item {format_values(table['item'][is_invalid])} is {stated.names[is_invalid][0]} but "
            "has scores above 1. Correct its scores, or its model in the item table."
        )
    requested = FamilyArray(
        np.where(stated.is_stated, stated.names, _restrict_guessing(table, model))
    )
    if get_family(model).has_shared_steps:
        # The rating scale model is a partial credit model with shared steps.
        is_partial_credit = requested.has_unit_slope & (
            requested.step_definitions == get_family(model).step_definition
        )
        requested = FamilyArray(np.where(is_free & is_partial_credit, model, requested.names))
    adapted = requested.adapt_to_step_counts(step_counts)
    return FamilyArray(np.where(is_free, adapted.names, requested.names))


def _restrict_guessing(table: ItemTable, model: str) -> np.ndarray:
    """Return `model` for each row, but no guessing for an agency's constructed responses."""
    names = np.full(len(table), model, dtype=object)
    if AGENCY_MODEL not in table or not get_family(model).has_guessing:
        return names
    # An agency that uses the 3PL uses it for exactly the multiple-choice items.
    agency_names = np.where(pd.isna(table[AGENCY_MODEL]), names, table[AGENCY_MODEL])
    return agency_names if (table[AGENCY_MODEL] == model).any() else names


def _choose_slopes(
    table: ItemTable, families: FamilyArray, scaling_constants: Floats, metric: ThetaMetric
) -> Floats:
    """Return the fixed or starting value of each row's D * a."""
    is_fixed, has_unit_slope = is_parameter_fixed(table, "a"), families.has_unit_slope
    slopes = np.where(has_unit_slope, scaling_constants, families.initial_slopes / metric.unit)
    slopes = np.where(is_fixed, scaling_constants * get_parameter(table, "a", 1.0), slopes)

    # Rasch items of one scale share one slope, so the free ones take that of the fixed ones.
    scales, is_source = table["scale"], has_unit_slope & is_fixed
    for scale in set(scales[is_source]):
        is_on_scale = scales == scale
        slopes[is_on_scale & has_unit_slope & ~is_fixed] = slopes[is_on_scale & is_source][0]

    is_flat = ~is_anchor(table) & (slopes == 0)
    if is_flat.any():
        raise ProficioError(
            f"Item {format_values(table['item'][is_flat])} has a fixed at 0, so its difficulty is "
            "undefined. Remove the item, or leave its a blank."
        )
    return slopes
