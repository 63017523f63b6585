"""Gaussian sites, exp(constant + shift * theta - precision * theta^2 / 2), and their algebra.

The compiled functions process one block, so `mean` has shape (site_count, LANE_COUNT) and
`covariance` (site_count, site_count, LANE_COUNT).
"""

from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.numerics.arrays import Floats, Ints, allocate_aligned_zeros
from proficio.runtime.jit import compile_inline
from proficio.runtime.simd import LANE_COUNT, Vector, load, store

# The first axis of a `sites` array. The last two are those of the site's true log-likelihood.
_SITE_FIELD_COUNT = 5
PRECISION, SHIFT, CONSTANT, THIRD_DERIVATIVE, FOURTH_DERIVATIVE = range(_SITE_FIELD_COUNT)


def create_flat_sites(table: LikelihoodTable) -> Floats:
    """Return sites that equal 1 everywhere, shape (field_count, site_count, padded_count)."""
    return allocate_aligned_zeros((_SITE_FIELD_COUNT, *table.observed.shape))


@compile_inline
def load_prior_covariance(
    covariance: Floats, prior_covariances: Floats, covariance_index: Ints, offset: int
) -> None:
    """Fill `covariance` for the block of persons that starts at person `offset`."""
    for a in range(len(covariance)):
        for b in range(len(covariance)):
            if len(prior_covariances) == 1:
                store(prior_covariances[0, a, b], covariance, a, b)
            else:
                for lane in range(LANE_COUNT):
                    covariance[a, b, lane] = prior_covariances[
                        covariance_index[offset + lane], a, b
                    ]


@compile_inline
def multiply_by_site(
    mean: Floats, covariance: Floats, column: Floats, site: int, precision: Vector, shift: Vector
) -> tuple[Vector, Vector]:
    """Multiply N(mean, covariance) by a site in place, as a rank-one update.

    `column` is workspace in the shape of `mean`. Returns `exponent` and `determinant`, such that
    the product integrates to exp(exponent) / sqrt(determinant).
    """
    site_mean, site_variance = load(mean, site), load(covariance, site, site)
    determinant = 1.0 + precision * site_variance
    inverse = 1.0 / determinant
    slope = shift - precision * site_mean
    for a in range(len(covariance)):
        store(load(covariance, site, a), column, a)
    for a in range(len(covariance)):
        gain = load(column, a) * inverse
        store(load(mean, a) + gain * slope, mean, a)
        gain *= precision
        for b in range(len(covariance)):
            store(load(covariance, a, b) - gain * load(column, b), covariance, a, b)
    exponent = 0.5 * (site_mean * (shift + slope) + slope * slope * site_variance * inverse)
    return exponent, determinant
