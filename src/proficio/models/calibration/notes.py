"""Notes on a calibration's estimates, and the items that stopped at a limit."""

import numpy as np

from proficio.errors import format_values
from proficio.irt.item_columns import TESTLET, TESTLET_VARIANCE, format_items
from proficio.irt.item_rows import ItemTable
from proficio.irt.priors import DEFAULT_3PL_PRIORS, Priors
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.metric import ThetaMetric
from proficio.models.calibration.table_columns import (
    has_free_slope,
    has_zero_guessing,
    has_zero_variance,
    is_anchor,
    is_parameter_fixed,
)
from proficio.numerics.arrays import Mask

# A slope above this fraction of its limit, or a difficulty within this many units, is at the limit.
_SLOPE_LIMIT_FRACTION = 0.99
_DIFFICULTY_LIMIT_MARGIN = 0.1
_MAX_LISTED_COUNT = 4


def find_versions_at_limit(
    version_table: ItemTable, items: ItemParameters, metric: ThetaMetric
) -> Mask:
    """Return the versions whose likelihood has no finite maximum, and so no standard errors."""
    is_steep = _is_at_slope_limit(version_table, items, metric)
    return is_steep | _is_at_difficulty_limit(version_table, items, metric)


def list_item_notes(
    version_table: ItemTable, items: ItemParameters, design: ItemDesign, priors: Priors | None
) -> list[str]:
    """Return notes on degenerate estimates, then on the constraints and priors in effect."""
    metric, is_free, names = design.metric, ~is_anchor(version_table), version_table["item"]
    notes = []

    def add_note(template: str, mask: Mask) -> None:
        if mask.any():
            notes.append(template.format(format_items(version_table, mask)))

    add_note("The slope of {} is negative. Check its key.", is_free & (items.slope < 0))
    add_note(
        "The slope of {} is very steep, and stops at a limit. The item may have too few responses "
        "or duplicate another; a prior on a, or model='rasch', gives a usable value.",
        _is_at_slope_limit(version_table, items, metric),
    )
    add_note(
        "Correct responses to {} hardly rise above guessing, so b stops at a limit. Check its key.",
        _is_at_difficulty_limit(version_table, items, metric),
    )
    add_note(
        "The guessing parameter of {} is 0, its lower bound, so it has no standard error.",
        has_zero_guessing(items, version_table),
    )
    if design.predictors is not None:
        basis, columns = design.predictors.basis, design.predictors.encoding.columns
        for name, reason in basis.describe_dropped_columns(columns).items():
            notes.append(f"Item predictor {name} is left out: {reason}.")
    shares_slope = design.slope_owner != design.owner
    if shares_slope.any():
        pairs = zip(names[shares_slope], names[design.slope_owner[shares_slope]], strict=True)
        equations = dict.fromkeys(f"{name} = {owner_name}" for name, owner_name in pairs)
        notes.append(f"Shared slopes: {format_values(equations)}.")
    if design.equal_cells:
        equalities = [
            " = ".join(f"{names[row]}.{name}" for row, name in cells)
            for cells in design.equal_cells
        ]
        notes.append(f"Tied: {format_values(equalities, _MAX_LISTED_COUNT)}.")
    if design.fixed_cells:
        cells = [f"{names[row]}.{name}" for row, name in design.fixed_cells]
        notes.append(f"Fixed, with the rest of each item estimated: {format_values(cells)}.")
    is_zero = has_zero_variance(items, version_table) & ~is_parameter_fixed(
        version_table, TESTLET_VARIANCE
    )
    if is_zero.any():
        labels = format_values(dict.fromkeys(version_table[TESTLET][is_zero]))
        notes.append(
            f"The variance of testlet {labels} is "
            "0: its items are independent given proficiency. It has no standard error."
        )
    add_note("Anchors set the scale: {}.", ~is_free)
    if priors is None and (is_free & items.families.has_guessing).any():
        unit = "" if metric.unit == 1 else f", with a in units of 1 / {metric.unit:.3g}"
        notes.append(f"Priors for 3PL items: {DEFAULT_3PL_PRIORS}{unit}.")
    elif priors is not None and priors != Priors():
        notes.append(f"Priors: {priors}.")
    return notes


def _is_at_slope_limit(
    version_table: ItemTable, items: ItemParameters, metric: ThetaMetric
) -> Mask:
    is_steep = np.abs(items.slope) > _SLOPE_LIMIT_FRACTION * metric.max_slope
    step_slopes = np.abs(items.values[:, items.step_slope_columns]).max(axis=1, initial=0)
    is_steep = np.where(
        items.families.has_step_slopes,
        step_slopes > _SLOPE_LIMIT_FRACTION * metric.max_slope,
        is_steep,
    )
    if is_steep.any():
        is_steep &= has_free_slope(version_table)
    if items.testlets is not None:
        limit = _SLOPE_LIMIT_FRACTION * metric.max_slope * metric.unit
        is_steep |= np.abs(items.values[:, EFFECT_SLOPE]) > limit
    return is_steep


def _is_at_difficulty_limit(
    version_table: ItemTable, items: ItemParameters, metric: ThetaMetric
) -> Mask:
    if not (has_guessing := items.families.has_guessing).any():
        return has_guessing
    cutoff = metric.max_difficulty - _DIFFICULTY_LIMIT_MARGIN * metric.unit
    is_hard = (items.compute_thresholds()[:, 0] > cutoff) & (items.slope > 0)
    return ~is_anchor(version_table) & has_guessing & is_hard
