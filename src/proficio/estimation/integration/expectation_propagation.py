"""Expectation propagation for tabulated likelihoods under a normal prior. See docs/derivation.md.

Each likelihood is approximated by a Gaussian *site*. An update divides the posterior by one site,
which leaves the *cavity*; multiplies the cavity by the true likelihood on the grid, which gives the
*tilted* distribution; and chooses the site that reproduces the tilted mean and variance. With one
site the cavity is the prior and the result is exact. With more, `cumulant_correction` removes the
leading error. The prior covariance is never inverted, so it may be singular.
"""

import math
from dataclasses import dataclass

import numpy as np

from proficio.estimation.measurement.likelihood_table import (
    LikelihoodTable,
    get_blocks_per_chunk,
    pad_to_blocks,
)
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.numerics.arrays import Floats, Ints, allocate_aligned
from proficio.runtime.parallel import map_chunks
from proficio.runtime.simd import LANE_COUNT
lazy from proficio.estimation.integration import site_updates
lazy from proficio.estimation.integration.gaussian_sites import (
    CONSTANT,
    FOURTH_DERIVATIVE,
    PRECISION,
    SHIFT,
    THIRD_DERIVATIVE,
)

_NO_INDEX, _NO_WEIGHTS = np.empty(0, np.intp), np.empty(0)
_NO_POSTERIORS = np.empty((0, 0, 0, LANE_COUNT), np.float32)


@dataclass(frozen=True)
class SitePosterior:
    """Each person's posterior. Arrays have shape (site_count, person_count) unless stated.

    Attributes:
        loglik: The marginal log-likelihood, shape (person_count,).
        gradient: The gradient of `loglik` in the prior mean.
        curvature: The negative Hessian of `loglik` in the prior mean, shape (site_count,
            site_count, person_count). The gradient in the prior covariance is
            (gradient gradient' - curvature) / 2.
        cavity_mean: The posterior mean given the responses on all other sites.
        cavity_variance: The corresponding variance.
        low_edge_mass: The posterior probability of the first node.
        high_edge_mass: The posterior probability of the last node.
        third_derivative: Of the site's log-likelihood, estimated as the third cumulant of the
            tilted distribution divided by its variance cubed.
        fourth_derivative: Likewise, the fourth cumulant divided by the variance to the fourth.
        residual_scores: What a distribution other than the normal needs for its gradient, shape
            (score_count, person_count).
    """

    loglik: Floats
    gradient: Floats
    curvature: Floats
    mean: Floats
    variance: Floats
    cavity_mean: Floats
    cavity_variance: Floats
    low_edge_mass: Floats
    high_edge_mass: Floats
    third_derivative: Floats
    fourth_derivative: Floats
    residual_scores: Floats


def estimate_loglik_noise(person_count: int, site_count: int) -> float:
    """Return how far a change in the summed log-likelihood may differ from its gradient's.

    For one site that is rounding error. For several, value and gradient are separate expansions.
    """
    if site_count == 1:
        return 1e-6 + 1e-8 * person_count
    return 0.1 + 0.01 * math.sqrt(person_count)


def update_sites(
    table: LikelihoodTable,
    sites: Floats,
    prior_mean: Floats,
    prior_covariances: Floats,
    covariance_index: Ints,
    *,
    sweeps: int = 1,
    posterior_weights: PosteriorWeights | None = None,
    person_weights: Floats | None = None,
) -> SitePosterior:
    """Update `sites` in place, and return the posterior that they imply.

    Args:
        table: The likelihoods.
        sites: From `create_flat_sites`, or from an earlier call.
        prior_mean: Shape (site_count, person_count).
        prior_covariances: Shape (matrix_count, site_count, site_count).
        covariance_index: Each person's matrix. It is ignored if there is only one.
        sweeps: The number of updates of each site. With 0, cavities and edges are undefined.
        posterior_weights: If given, each posterior times its person's weight is added to it.
        person_weights: Required with `posterior_weights`.
    """
    site_count, padded_count = table.observed.shape
    # The kernel keeps the stored values of a site without responses, so these stay exact.
    for site, values in table.exact_sites.items():
        sites[[PRECISION, SHIFT, CONSTANT], site] = values
    outputs = allocate_aligned((site_updates.MOMENT_COUNT + site_count, site_count, padded_count))
    loglik, moments, curvature = (
        np.empty(padded_count),
        outputs[:-site_count],
        outputs[-site_count:],
    )
    prior_mean = pad_to_blocks(prior_mean)
    covariance_index = pad_to_blocks(covariance_index) if len(prior_covariances) > 1 else _NO_INDEX
    prior_covariances = np.ascontiguousarray(prior_covariances)
    if posterior_weights is None:
        weight_values, person_weights = _NO_POSTERIORS, _NO_WEIGHTS
    else:
        assert person_weights is not None
        weight_values, person_weights = posterior_weights.values, pad_to_blocks(person_weights)

    def update_chunk(start: int, stop: int) -> None:
        site_updates.update_blocks(
            start,
            stop,
            likelihoods=table.values,
            log_scale=table.log_scale,
            observed=table.observed,
            low=table.grid.low,
            step=table.grid.step,
            prior_mean=prior_mean,
            prior_covariances=prior_covariances,
            covariance_index=covariance_index,
            sites=sites,
            sweeps=sweeps,
            person_weights=person_weights,
            posterior_weights=weight_values,
            loglik=loglik,
            curvatures=curvature,
            moments=moments,
        )

    map_chunks(update_chunk, len(table.values), get_blocks_per_chunk(site_count))
    persons = slice(table.person_count)
    return SitePosterior(
        loglik=loglik[persons],
        gradient=moments[site_updates.GRADIENT, :, persons],
        curvature=curvature[..., persons],
        mean=moments[site_updates.MEAN, :, persons],
        variance=moments[site_updates.VARIANCE, :, persons],
        cavity_mean=moments[site_updates.CAVITY_MEAN, :, persons],
        cavity_variance=moments[site_updates.CAVITY_VARIANCE, :, persons],
        low_edge_mass=moments[site_updates.LOW_EDGE, :, persons],
        high_edge_mass=moments[site_updates.HIGH_EDGE, :, persons],
        third_derivative=sites[THIRD_DERIVATIVE, :, persons],
        fourth_derivative=sites[FOURTH_DERIVATIVE, :, persons],
        residual_scores=np.empty((0, table.person_count)),
    )
