"""The leading error term of expectation propagation. See docs/derivation.md.

A Gaussian site omits the third and fourth derivatives, l and q, of its log-likelihood. With C the
Gaussian posterior covariance, each pair of sites s < t adds

    l_s l_t C_st^3 / 6 + q_s q_t C_st^4 / 24

to the marginal log-likelihood. Without this term, high correlations are up to 0.01 too low.

These functions process one block, so every array has a last axis of LANE_COUNT persons.
`derivatives` (2, site_count, LANE_COUNT) holds l at index `THIRD` and q at index `FOURTH`.
"""

from proficio.numerics.arrays import Floats
from proficio.runtime.jit import compile_inline
from proficio.runtime.simd import Vector, broadcast, load, sqrt, store
from proficio.runtime.simd_math import clip_above, clip_below

THIRD, FOURTH = range(2)
TINY_TOTAL = 1e-300  # starts each sum over nodes, so that its reciprocal is finite
# The series overshoots for posteriors far from normal, so skewness and excess kurtosis saturate.
_MAX_SKEWNESS = _MAX_KURTOSIS = 1.5
# Bounds on the factor by which the correction multiplies a posterior weight.
_MIN_FACTOR, _MAX_FACTOR = 0.2, 1.8
# The matrices in the workspace of `correct_moments`: M, C M and C M C.
_M, _CM, _CMC = range(3)
WORKSPACE_MATRIX_COUNT = 3


@compile_inline
def damp_derivatives(third: Vector, fourth: Vector, variance: Vector) -> tuple[Vector, Vector]:
    """Shrink l and q so that skewness and kurtosis stay bounded at this posterior `variance`."""
    skewness_squared = third * third * variance * variance * variance
    kurtosis = fourth * variance * variance
    return (
        third / sqrt(1.0 + skewness_squared * (1 / (_MAX_SKEWNESS * _MAX_SKEWNESS))),
        fourth / sqrt(1.0 + kurtosis * kurtosis * (1 / (_MAX_KURTOSIS * _MAX_KURTOSIS))),
    )


@compile_inline
def compute_correction_gradient(
    covariance: Floats, derivatives: Floats, site: int
) -> tuple[Vector, Vector]:
    """Return the derivatives of the correction with respect to the l and the q of `site`."""
    third_gradient = fourth_gradient = broadcast(0.0)
    for other in range(len(covariance)):
        if other != site:
            c = load(covariance, site, other)
            cube = c * c * c
            third_gradient += load(derivatives, THIRD, other) * cube
            fourth_gradient += load(derivatives, FOURTH, other) * cube * c
    return third_gradient * (1 / 6), fourth_gradient * (1 / 24)


@compile_inline
def correct_marginal(
    tilted: Floats,
    low: float,
    step: float,
    mean: Vector,
    variance: Vector,
    correction_gradient: tuple[Vector, Vector],
) -> Vector:
    """Correct one site's posterior `tilted` (node_count, LANE_COUNT) in place; return its sum.

    The factor is a series in the third and fourth Hermite polynomials of the standardised theta.
    """
    inverse_sd, total = 1.0 / sqrt(variance), broadcast(TINY_TOTAL)
    third = correction_gradient[THIRD] * inverse_sd / variance
    fourth = correction_gradient[FOURTH] / (variance * variance)
    for node in range(len(tilted)):
        z = ((low + step * node) - mean) * inverse_sd
        square = z * z
        factor = 1.0 + third * z * (square - 3.0) + fourth * (square * (square - 6.0) + 3.0)
        weight = load(tilted, node) * clip_above(clip_below(factor, _MIN_FACTOR), _MAX_FACTOR)
        store(weight, tilted, node)
        total += weight
    return total


@compile_inline
def _multiply_by_transpose(covariance: Floats, workspace: Floats, source: int, target: int) -> None:
    """Set `workspace[target] = covariance @ workspace[source].T`."""
    site_count = len(covariance)
    for a in range(site_count):
        for b in range(site_count):
            total = broadcast(0.0)
            for k in range(site_count):
                total += load(covariance, a, k) * load(workspace, source, b, k)
            store(total, workspace, target, a, b)


@compile_inline
def correct_moments(
    mean: Floats,
    covariance: Floats,
    precision: Floats,
    derivatives: Floats,
    gradient: Floats,
    curvature: Floats,
    workspace: Floats,
) -> Vector:
    """Correct `mean`, the diagonal of `covariance`, `gradient` and `curvature` in place.

    `precision` holds the diagonal T of the site precisions, and `workspace` has shape
    (WORKSPACE_MATRIX_COUNT, site_count, site_count, LANE_COUNT). Returns the correction of the
    log-likelihood.
    """
    site_count, correction = len(covariance), broadcast(0.0)
    for s in range(site_count):
        third, fourth = load(derivatives, THIRD, s), load(derivatives, FOURTH, s)
        third_gradient, fourth_gradient = compute_correction_gradient(covariance, derivatives, s)
        correction += 0.5 * (third * third_gradient + fourth * fourth_gradient)
        # The derivative of l in the posterior mean is q, which acts as an extra shift of site s.
        shift = fourth * third_gradient
        store(load(gradient, s) + shift, gradient, s)
        for t in range(site_count):
            c = load(covariance, s, t)
            store(load(mean, t) + shift * c, mean, t)
            store(load(gradient, t) - shift * c * load(precision, t), gradient, t)
            # M_st is the derivative of the correction in C_st.
            pair = load(derivatives, THIRD, s) * load(derivatives, THIRD, t)
            pair += load(derivatives, FOURTH, s) * load(derivatives, FOURTH, t) * c * (1 / 3)
            store(pair * c * c * (0.0 if s == t else 0.5), workspace, _M, s, t)

    # The curvature decreases by (I - C T)' M (I - C T), and the covariance increases by C M C.
    for source in (_M, _CM):
        _multiply_by_transpose(covariance, workspace, source, source + 1)
    for a in range(site_count):
        for b in range(site_count):
            decrease = load(workspace, _M, a, b) - load(workspace, _CM, b, a) * load(precision, b)
            decrease += load(precision, a) * (
                load(workspace, _CMC, a, b) * load(precision, b) - load(workspace, _CM, a, b)
            )
            store(load(curvature, a, b) - decrease, curvature, a, b)
    for a in range(site_count):
        store(load(covariance, a, a) + load(workspace, _CMC, a, a), covariance, a, a)
    return correction
