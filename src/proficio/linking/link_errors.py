"""The error of a link that is due to the choice of common items, by the jackknife."""

from dataclasses import replace

import numpy as np

from proficio.errors import ProficioError
from proficio.linking.linking_constants import CommonItems, estimate_constants
from proficio.numerics.arrays import Floats, Ints
from proficio.options.scoring import LinkMethod

MIN_UNIT_COUNT = 3


def compute_jackknife_errors(
    items: CommonItems, method: LinkMethod, fixed_slope: float | None, unit_index: Ints
) -> Floats:
    """Return the standard errors of the slope, the intercept and the linked population mean.

    Args:
        items: One scale's common items, and the population on the target's theta.
        method: The linking method.
        fixed_slope: The slope, if it is not estimated.
        unit_index: Each item's unit, from 0. One unit at a time is left out.
    """
    unit_count = int(unit_index.max()) + 1
    if unit_count < MIN_UNIT_COUNT:
        raise ProficioError(
            f"The link error of {items.scale} needs at least {MIN_UNIT_COUNT} common items or "
            f"units; got {unit_count}."
        )
    slope, intercept = start = estimate_constants(items, method, fixed_slope)
    source_mean = (items.mean - intercept) / slope
    replicates = []
    for unit in range(unit_count):
        kept = np.flatnonzero(unit_index != unit).tolist()
        subset = replace(
            items, source=items.source.select_items(kept), target=items.target.select_items(kept)
        )
        slope, intercept = estimate_constants(subset, method, fixed_slope, start)
        replicates.append((slope, intercept, slope * source_mean + intercept))
    return np.sqrt((unit_count - 1) * np.var(replicates, axis=0))
