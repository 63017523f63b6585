"""The origin and unit on theta that a set of items suggests."""

import numpy as np

from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats

# These items count as standard.
_STANDARD_SLOPE_RANGE = (0.25, 8)
_MAX_STANDARD_CENTER = 2
_TYPICAL_SLOPE = 1.5


def estimate_item_metric(items: ItemParameters) -> tuple[float, float]:
    """Return the items' center and unit on theta: 0 and 1 unless they are far from standard."""
    unit, thresholds = estimate_item_unit(items), items.compute_thresholds()
    thresholds = thresholds[np.isfinite(thresholds)]
    center = _compute_median(thresholds) if len(thresholds) else 0.0
    return (center if abs(center) > _MAX_STANDARD_CENTER * unit else 0.0), unit


def estimate_item_unit(items: ItemParameters) -> float:
    """Return the unit of `estimate_item_metric`."""
    slope, (min_slope, max_slope) = _compute_median(np.abs(items.slope)), _STANDARD_SLOPE_RANGE
    return 1.0 if min_slope <= slope <= max_slope or slope == 0 else _TYPICAL_SLOPE / slope


def _compute_median(values: Floats) -> float:
    ordered = np.sort(values)  # a tenth of the cost of np.median on a short array
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2
