"""Stored replicates beside a main weight that they were not derived from.

A replicate weight is its base weight times a factor. Beside another main weight, such as a senate
weight, each replicate must be multiplied by `main weight / base weight`. Otherwise its deviation
also measures the difference between the two weights.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.replicates import StoredReplicates

_PROBE_ROWS = 512
# Bounds on the median, 90th percentile and maximum of the relative difference between a base
# weight and the center of its replicates, which nonresponse adjustments and calibration cause.
_QUANTILES = (0.5, 0.9, 1.0)
_TOLERANCES = np.array([0.005, 0.025, 0.12])
_MIN_RELATIVE_SD = 0.03  # of a row's replicate weights, for the row to be informative
_MIN_REPLICATES_FOR_TEST = 8
# Bounds on the median and the 98th percentile of the z scores of the replicates' means.
_MAX_MEDIAN_Z = 2.5
_MAX_EXTREME_Z = 6


def align_replicates(
    scheme: StoredReplicates, rows: Ints, data: pd.DataFrame, weight_name: str
) -> StoredReplicates:
    """Return `scheme`, the replicates of the sample in `rows`, as replicates of its full weights.

    Raises:
        ProficioError: If they belong to another weight, and the ratio to it is unknown.
    """
    rows = rows[scheme.full_weights[rows] > 0]
    rows = rows[:: max(len(rows) // _PROBE_ROWS, 1)]
    replicates = scheme.get_weights(rows)
    # A row with one value in all replicates, as in a Hadamard matrix's constant column, or with
    # an empty one, says nothing about its base weight.
    is_informative = replicates.std(axis=0) > _MIN_RELATIVE_SD * replicates.mean(axis=0)
    if not is_informative.any():
        return scheme
    rows, replicates = rows[is_informative], replicates[:, is_informative]
    weights, centers = scheme.full_weights[rows], _compute_centers(replicates)
    if _compute_misfit(weights, centers) <= 1:
        return scheme

    if base_name := _find_base_column(data, rows, centers):
        base = data[base_name].to_numpy(float, na_value=np.nan)
        ratio = scheme.full_weights / np.where(base > 0, base, np.nan)
        return replace(
            scheme, sparse_differences=None, ratio=ratio, ratio_name=f"{weight_name} / {base_name}"
        )

    # No column is the base weight, so it can only be proportional to the main weight.
    scales = np.median(weights / centers, axis=1)
    misfits = [
        _compute_misfit(weights / scale, center[None])
        for scale, center in zip(scales, centers, strict=True)
    ]
    scale = scales[np.argmin(np.round(misfits, 2))]
    if min(misfits) > 1:
        # Bootstrap and unbalanced replicates scatter about their base weight.
        if len(replicates) < _MIN_REPLICATES_FOR_TEST or _is_within_noise(weights, replicates):
            return scheme
        scale = weights.sum() / replicates.mean(axis=0).sum()
        if not _is_within_noise(weights / scale, replicates):
            raise ProficioError(
                f"The replicate weights {scheme.names[0]}..{scheme.names[-1]} were not derived "
                f"from the weight {weight_name!r}, and the data has no column that they were "
                "derived from. Keep the original weight in the data beside the new one, name "
                "replicates that belong to the new one, or use variance='taylor'."
            )
    ratio = np.broadcast_to(scale, len(scheme.full_weights))
    return replace(
        scheme, sparse_differences=None, ratio=ratio, ratio_name=f"the scale of {weight_name}"
    )


def _compute_centers(replicates: Floats) -> Floats:
    """Return estimates of the base weights of shape (3, row_count); one is exact for each scheme.

    They are the mean (delete-one jackknife, BRR), the median (paired jackknife) and the midrange
    (half-samples that are not balanced).
    """
    sorted_weights, count = np.sort(replicates, axis=0), len(replicates)
    median = (sorted_weights[(count - 1) // 2] + sorted_weights[count // 2]) / 2
    centers = np.array(
        [replicates.mean(axis=0), median, (sorted_weights[0] + sorted_weights[-1]) / 2]
    )
    return np.maximum(centers, 1e-6 * centers[0])


def _compute_misfit(weights: Floats, centers: Floats) -> float:
    """Return the distance of `weights` from the nearest row of `centers`; 1 is the tolerance."""
    quantiles = np.quantile(np.abs(weights / centers - 1), _QUANTILES, axis=1)
    return float((quantiles / _TOLERANCES[:, None]).max(axis=0).min())


def _find_base_column(data: pd.DataFrame, rows: Ints, centers: Floats) -> str | None:
    """Return the column of `data` that agrees best with `centers` in `rows`, if any agrees."""
    numeric = data.iloc[rows].select_dtypes("number")
    values = numeric.to_numpy(float, na_value=np.nan)
    first_row_error = np.abs(values[0] / centers[:, :1] - 1).min(axis=0)
    misfits = {
        str(numeric.columns[index]): _compute_misfit(values[:, index], centers)
        for index in np.flatnonzero(first_row_error <= _TOLERANCES[-1])
    }
    matches = [name for name, misfit in misfits.items() if misfit <= 1]
    return min(matches, key=misfits.__getitem__, default=None)


def _is_within_noise(weights: Floats, replicates: Floats) -> bool:
    """Return whether the replicates' means differ from `weights` only by sampling error."""
    standard_errors = replicates.std(axis=0, ddof=1) / np.sqrt(len(replicates))
    z = np.abs(replicates.mean(axis=0) - weights) / standard_errors
    return bool(np.median(z) < _MAX_MEDIAN_Z and np.quantile(z, 0.98) < _MAX_EXTREME_Z)
