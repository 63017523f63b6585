"""The metric of a calibration: the numeric range of theta, and the name that results carry."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from proficio.irt.item_columns import get_parameter, is_excluded, list_step_columns
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.models.calibration.settings import CalibrationSettings, FixedTerms
from proficio.models.model_data import ModelData
from proficio.numerics.arrays import Floats
lazy from proficio.irt.item_metric import estimate_item_metric
lazy from proficio.irt.metrics import get_item_metrics, make_calibration_metric
lazy from proficio.models.calibration.table_columns import (
    FIXED_PARAMETERS,
    is_anchor,
    is_parameter_fixed,
    select_anchor_rows,
)

# Limits on the standard metric. An item that separates students perfectly has no finite slope D a,
# and one whose proportion correct never exceeds guessing has no finite difficulty b.
_MAX_SLOPE = 10.0
_MAX_DIFFICULTY = 10.0


@dataclass(frozen=True)
class ThetaMetric:
    """The approximate center and unit of theta: 0 and 1, unless fixed items are far from that."""

    center: float = 0.0
    unit: float = 1.0
    max_slope: float = _MAX_SLOPE

    @property
    def max_difficulty(self) -> float:
        return self.center + _MAX_DIFFICULTY * self.unit


def infer_metric(table: ItemTable, scaling_constant: float = 1.0) -> ThetaMetric:
    """Return the metric of the anchors or, without any, that of the single fixed parameters.

    `scaling_constant` is the D of rows that state none.
    """
    has_anchors = (is_anchor(table) & ~is_excluded(table)).any()
    if not has_anchors and FIXED_PARAMETERS not in table:
        return ThetaMetric()
    table = table.with_columns({"D": get_parameter(table, "D", scaling_constant)})
    if has_anchors:
        return _infer_from_rows(select_anchor_rows(table))
    return _infer_from_single_parameters(table.select_rows(~is_excluded(table)))


def _infer_from_single_parameters(table: ItemTable) -> ThetaMetric:
    """Return the unit of the fixed slopes, and the center of the fixed thresholds."""
    names = ["b", *list_step_columns(table)]
    thresholds = np.concatenate(
        [get_parameter(table, name)[is_parameter_fixed(table, name)] for name in names]
    )
    center = float(np.median(thresholds)) if len(thresholds) else 0.0
    has_fixed_slope = is_parameter_fixed(table, "a")
    if has_fixed_slope.any():
        columns = {name: get_parameter(table, name)[has_fixed_slope] for name in "Da"}
        return _infer_from_rows(ItemTable(columns | {"b": np.full(has_fixed_slope.sum(), center)}))
    # Thresholds that lie far apart imply a flat slope.
    spread = float(thresholds.std()) if len(thresholds) else 0.0
    return _infer_from_rows(
        ItemTable({"a": np.array([1 / max(spread, 1)]), "b": np.array([center])})
    )


def _infer_from_rows(fixed_rows: ItemTable) -> ThetaMetric:
    items = ItemParameters.from_table(fixed_rows)
    center, unit = estimate_item_metric(items)
    max_slope = max(_MAX_SLOPE / unit, 2 * float(np.abs(items.slope).max()))
    return ThetaMetric(center, unit, max_slope)


def choose_metric_names(
    table: ItemTable, model_data: ModelData, totals: Floats, settings: CalibrationSettings
) -> dict[str, str]:
    """Return each scale's metric: that of its anchors, if they name one, or without any a new one.

    A new metric is named by a hash of the responses, weights and model, so the same calibration
    always gives the same name, in any row order and unit of the weights. `totals` has the sum
    of each item's scores.
    """
    responses, weights = model_data.item_responses, model_data.sample.weights
    specification = model_data.specification
    # Items whose scores do not vary are left out of the calibration, and so of its name.
    is_varying = np.less(*responses.score_ranges.T)
    pairs = zip(np.diff(responses.indptr).tolist(), totals.tolist(), strict=True)
    score_totals = [(count, f"{total:.1f}") for count, total in compress(pairs, is_varying)]
    hash_inputs: list[object] = [
        sorted(score_totals),
        f"{weights @ weights:.5g}",
        (model_data.encoding.terms.text, specification.group, specification.cluster),
        (settings.model, settings.D, settings.difficulty, settings.dif),
        sorted(get_parameter(table, "a", 1.0)[is_parameter_fixed(table, "a")].tolist()),
    ]
    if settings.fixed_terms != FixedTerms():
        hash_inputs.append(settings.fixed_terms)
    if settings.steps or settings.ties or settings.testlet:
        hash_inputs.append(
            (settings.steps, settings.ties, settings.testlet, settings.testlet_model)
        )
    for name in ("b", *list_step_columns(table)):
        hash_inputs += sorted(
            get_parameter(table, name)[is_parameter_fixed(table, name) & ~is_anchor(table)].tolist()
        )
    metrics = {scale: make_calibration_metric([scale, *hash_inputs]) for scale in model_data.scales}
    if is_anchor(table).any():
        anchors = table.select_rows(is_anchor(table))
        anchored_scales = set(anchors["scale"].tolist())
        metrics = {scale: name for scale, name in metrics.items() if scale not in anchored_scales}
        metrics |= get_item_metrics(anchors)
    return metrics
