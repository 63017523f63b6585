"""The means and SDs that recovery makes equal: those of the PVs, and of a fitted population."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from proficio.estimation.fitting import maximize_likelihood
from proficio.estimation.measurement.fixed_items import FixedItemModel
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.sample import ModelSample
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats, Mask


class Moments(NamedTuple):
    mean: float
    sd: float


def compute_value_moments(values: Floats, weights: Floats) -> Moments:
    """Return the weighted moments of PVs (person_count, draw_count), or NaN if there are none.

    As in an analysis, the SD is taken around each draw's own mean.
    """
    cell_weights = weights[:, None] * ~np.isnan(values)
    totals = cell_weights.sum(axis=0)
    if not totals.any():
        return Moments(np.nan, np.nan)
    values = np.nan_to_num(values)
    sums = (values * cell_weights).sum(axis=0)
    deviations = values - sums / np.where(totals > 0, totals, 1)
    variance = np.average(deviations**2, weights=cell_weights)
    return Moments(float(sums.sum() / totals.sum()), float(np.sqrt(variance)))


def fit_population_moments(
    responses: ResponsesByPerson,
    items: ItemParameters,
    weights: Floats,
    *,
    loadings: Floats,
    has_values: Mask,
) -> list[Moments]:
    """Return each scale's moments on theta, from a joint latent regression on an intercept.

    The moments are those of the posteriors of the persons in `has_values`, which has shape
    (person_count, scale_count). An agency may report a scale for only part of the population, as
    PIAAC does for problem solving.
    """
    fitting_weights = weights * responses.find_observed_sites().any(axis=1)
    sample = ModelSample(
        model_matrix=np.ones((len(weights), 1)),
        basis_transform=np.eye(1),
        weights=fitting_weights / fitting_weights[fitting_weights > 0].mean(),
        group_index=np.zeros(len(weights), np.intp),
        group_count=1,
        loadings=loadings,
    )
    model = FixedItemModel(responses=responses, initial_items=items)
    integral = maximize_likelihood(model, sample).posterior.integral
    moments = []
    for means, variances, mask in zip(integral.mean, integral.variance, has_values.T, strict=True):
        mean = float(np.average(means, weights=weights * mask))
        variance = np.average((means - mean) ** 2 + variances, weights=weights * mask)
        moments.append(Moments(mean, float(np.sqrt(variance))))
    return moments


def find_persons_with_values(values: Sequence[Floats]) -> Mask:
    """Return who has a PV in each array of `values`, shape (person_count, scale_count)."""
    return np.column_stack([~np.isnan(draws).all(axis=1) for draws in values])
