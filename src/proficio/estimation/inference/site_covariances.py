"""The posterior dependence between sites, which the marginal posteriors on the grid do not show.

Multiplying one site's likelihood by 1 + step * p(theta), where p has posterior mean 0, changes
every posterior mean by step times its covariance with p. One integral does this for all persons.
Item scores are smooth in theta, so a few orthonormal polynomials p give their covariances.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from proficio.estimation.integration.posterior import ConvergedPosterior, integrate_likelihood
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.population.base import PopulationState
from proficio.numerics.arrays import Floats, Floats32

_MAX_DEGREE = 3
# The exact change is linear in the step, which only has to keep the likelihood positive.
_STEP, _MAX_CHANGE = 0.005, 0.5
_SWEEP_COUNT = 2


def iterate_site_covariances(
    posterior: ConvergedPosterior, state: PopulationState
) -> Iterator[tuple[int, PosteriorWeights]]:
    """Yield each site but the last, once for each of its polynomials.

    With it comes the polynomial's covariance with the indicator of each node of each site, times
    the person's weight. Persons must be independent.
    """
    table = posterior.likelihood_table

    def integrate_table(values: Floats32) -> PosteriorWeights:
        weights = PosteriorWeights.allocate(table)
        integrate_likelihood(
            replace(table, values=values),
            state.sample,
            state.population,
            posterior.sites.copy(),
            sweeps=_SWEEP_COUNT,
            posterior_weights=weights,
        )
        return weights

    if table.site_count == 1:
        return
    base = integrate_table(table.values)
    for site in range(table.site_count - 1):
        for polynomial in _iterate_polynomials(base.values[:, site], table.grid.points[:, None]):
            values = table.values.copy()
            values[:, site] *= 1 + np.clip(_STEP * polynomial, -_MAX_CHANGE, _MAX_CHANGE)
            changes = (integrate_table(values).values - base.values) / np.float32(_STEP)
            yield site, replace(base, values=changes)


def _iterate_polynomials(weights: Floats32, theta: Floats) -> Iterator[Floats]:
    """Yield the orthonormal polynomials from degree 1, by Stieltjes's three-term recurrence.

    They have the shape of `weights`, (block_count, node_count, LANE_COUNT).
    """
    shares = weights / (weights.sum(axis=1, keepdims=True, dtype=float) + 1e-300)

    def compute_inner_product(left: Floats, right: Floats) -> Floats:
        return np.asarray(np.einsum("bql,bql,bql->bl", shares, left, right)[:, None])

    previous, current, norm = np.zeros(()), np.ones(shares.shape), np.zeros(())
    for _ in range(_MAX_DEGREE):
        following = theta * current - norm * previous
        following -= compute_inner_product(following, current) * current
        norm = np.sqrt(compute_inner_product(following, following))
        previous, current = current, following / np.where(norm > 0, norm, np.inf)
        yield current
