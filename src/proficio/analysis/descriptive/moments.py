"""Weighted moments of many PVs at once, with their perturbations."""

import numpy as np

from proficio.numerics.arrays import Floats
from proficio.survey.weighting import DomainWeights, PerturbedEstimate

_MAX_BATCH_CELLS = 4_000_000
_MIN_BATCH_COLUMNS = 40  # each batch reads all replicate weights, so narrow batches are slow


def split_batches(count: int, columns_each: int, row_count: int) -> list[slice]:
    """Split `count` PVs or estimates into batches whose working arrays have a bounded size."""
    column_count = max(_MAX_BATCH_CELLS // row_count, _MIN_BATCH_COLUMNS)
    batch_size = max(column_count // columns_each, 1)
    return [slice(start, start + batch_size) for start in range(0, count, batch_size)]


def estimate_weighted_sd(values: Floats, weights: DomainWeights) -> PerturbedEstimate:
    """Return the SD of each row of `values`, shape (variable_count, row_count)."""
    # Subtracting the first value makes the SD of a constant exactly 0.
    centered = values - values[:, :1]
    centered -= (centered @ weights.full_weights / weights.total)[:, None]
    moments = weights.estimate_means(np.vstack([centered, centered**2]).T)
    return weights.apply_function(_compute_sd_from_moments, moments.reshape(2, len(values)))


def compute_weighted_sd(values: Floats, weights: DomainWeights) -> Floats:
    """Return the value of `estimate_weighted_sd` alone, with one row in memory at a time."""
    variances = []
    for row in values:
        centered = row - row[0]
        centered -= centered @ weights.full_weights / weights.total
        variances.append(np.square(centered, out=centered) @ weights.full_weights / weights.total)
    return np.sqrt(variances)


def _compute_sd_from_moments(moments: Floats) -> Floats:
    """Map the first two moments, shape (..., 2, variable_count), to SDs. They may be complex."""
    variance = moments[..., 1, :] - moments[..., 0, :] ** 2
    # Clip at 0, but keep NaN.
    return np.sqrt(np.where(variance.real > 0, variance, 0 * variance.real))
