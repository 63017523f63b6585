"""The kernel of `expectation_propagation`. Its functions process one block of persons at a time.

`offset` is the index of the block's first person.
"""

import math

import numpy as np

from proficio.estimation.integration.cumulant_correction import (
    FOURTH,
    THIRD,
    TINY_TOTAL,
    WORKSPACE_MATRIX_COUNT,
    compute_correction_gradient,
    correct_marginal,
    correct_moments,
    damp_derivatives,
)
from proficio.estimation.integration.gaussian_sites import (
    CONSTANT,
    FOURTH_DERIVATIVE,
    PRECISION,
    SHIFT,
    THIRD_DERIVATIVE,
    load_prior_covariance,
    multiply_by_site,
)
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.simd import (
    LANE_COUNT,
    Vector,
    any_lane,
    broadcast,
    load,
    prefetch,
    sqrt,
    store,
    where,
)
from proficio.runtime.simd_math import clip_above, clip_below, exp, log

# A narrower cavity could fall between two nodes, so it is widened to this SD.
MIN_CAVITY_SD_IN_STEPS = 0.9
_MIN_TILTED_VARIANCE_IN_STEPS = 0.04
# Bounds that keep a normal proper: on site precision x variance when a stored site is applied, and
# on cavity precision / posterior precision when a site is removed.
_MIN_RELATIVE_PRECISION = -0.95
_MIN_CAVITY_PRECISION_SHARE = 1e-9

# The cavity density follows a recurrence over the nodes. To prevent underflow, the recurrence is
# restarted at this interval, and this offset is added to the log density.
_RECURRENCE_LENGTH = 32
_LOG_DENSITY_OFFSET = 600.0
_UNDERFLOW_TOTAL = 1e-290

# The first axis of `moments`.
MOMENT_COUNT = 7
GRADIENT, MEAN, VARIANCE, CAVITY_MEAN, CAVITY_VARIANCE, LOW_EDGE, HIGH_EDGE = range(MOMENT_COUNT)


@compile_inline
def _prefetch_site(array: Floats, site: int, offset: int) -> None:
    """A block uses one cache line in each of more rows than the processor's prefetcher tracks."""
    for field in range(len(array)):
        prefetch(array, field, site, offset)


@compile_inline
def _apply_stored_sites(
    mean: Floats, covariance: Floats, column: Floats, sites: Floats, offset: int
) -> tuple[Vector, Vector]:
    """Multiply the prior by all sites, and return the integral as `multiply_by_site` does."""
    exponent, determinant = broadcast(0.0), broadcast(1.0)
    for site in range(len(covariance)):
        precision, shift = load(sites, PRECISION, site, offset), load(sites, SHIFT, site, offset)
        # A negative precision that was fitted under a narrower prior can make this one improper.
        is_proper = precision * load(covariance, site, site) > _MIN_RELATIVE_PRECISION
        precision, shift = where(is_proper, precision, 0.0), where(is_proper, shift, 0.0)
        store(precision, sites, PRECISION, site, offset)
        store(shift, sites, SHIFT, site, offset)
        term, factor = multiply_by_site(mean, covariance, column, site, precision, shift)
        exponent += term
        determinant *= factor
    return exponent, determinant


@compile_inline
def _compute_tilted(
    likelihoods: Floats32,
    block: int,
    site: int,
    low: float,
    step: float,
    cavity_mean: Vector,
    cavity_precision: Vector,
    tilted: Floats,
) -> tuple[Vector, Vector, Vector, Vector, Vector]:
    """Store likelihood x unnormalised cavity in `tilted`; return its sum and cumulants 1 to 4."""
    node_count = len(tilted)
    total = broadcast(TINY_TOTAL)
    first = second = third = fourth = broadcast(0.0)
    # Moments are summed about a nearby origin, which limits their cancellation.
    origin = clip_above(clip_below(cavity_mean, low), low + step * (node_count - 1))
    theta = low - origin
    # On an even grid, the ratio of consecutive normal densities changes by a constant factor.
    ratio_factor = exp(cavity_precision * -(step * step))
    for first_node in range(0, node_count, _RECURRENCE_LENGTH):
        distance = (low + step * first_node) - cavity_mean
        density = exp(_LOG_DENSITY_OFFSET - 0.5 * cavity_precision * distance * distance)
        ratio = exp(cavity_precision * (distance + 0.5 * step) * -step)
        for node in range(first_node, min(first_node + _RECURRENCE_LENGTH, node_count)):
            weight = load(likelihoods, block, site, node) * density
            store(weight, tilted, node)
            prefetch(likelihoods, block + 1, site, node)
            square = theta * theta
            weighted_square = weight * square
            total += weight
            first += weight * theta
            second += weighted_square
            third += weighted_square * theta
            fourth += weighted_square * square
            density *= ratio
            ratio *= ratio_factor
            theta += step
    inverse = 1.0 / total
    first, second, third, fourth = (
        first * inverse,
        second * inverse,
        third * inverse,
        fourth * inverse,
    )
    square = first * first
    variance = second - square
    third -= first * (3.0 * variance + square)
    fourth -= 4.0 * first * third + square * (6.0 * variance + square)
    variance = clip_below(variance, _MIN_TILTED_VARIANCE_IN_STEPS * step * step)
    return total, first + origin, variance, third, fourth - 3.0 * variance * variance


@compile_inline
def _load_damped_derivatives(
    derivatives: Floats, sites: Floats, covariance: Floats, offset: int
) -> None:
    for site in range(len(covariance)):
        third, fourth = damp_derivatives(
            load(sites, THIRD_DERIVATIVE, site, offset),
            load(sites, FOURTH_DERIVATIVE, site, offset),
            load(covariance, site, site),
        )
        store(third, derivatives, THIRD, site)
        store(fourth, derivatives, FOURTH, site)


@compile_inline
def _differentiate_loglik(
    mean: Floats,
    covariance: Floats,
    sites: Floats,
    offset: int,
    gradient: Floats,
    curvature: Floats,
) -> None:
    """With site precisions T, set `gradient` to shift - T mean, and `curvature` to T - T C T."""
    for a in range(len(covariance)):
        precision = load(sites, PRECISION, a, offset)
        store(load(sites, SHIFT, a, offset) - precision * load(mean, a), gradient, a)
        for b in range(len(covariance)):
            identity = 1.0 if a == b else 0.0
            factor = identity - load(covariance, a, b) * load(sites, PRECISION, b, offset)
            store(precision * factor, curvature, a, b)


@compile_kernel
def update_blocks(
    start: int,
    stop: int,
    likelihoods: Floats32,
    log_scale: Floats,
    observed: Mask,
    low: float,
    step: float,
    prior_mean: Floats,
    prior_covariances: Floats,
    covariance_index: Ints,
    sites: Floats,
    sweeps: int,
    person_weights: Floats,
    posterior_weights: Floats32,
    loglik: Floats,
    curvatures: Floats,
    moments: Floats,
) -> None:
    """Update `sites`, add to `posterior_weights` unless it is empty, and fill the last three."""
    _, site_count, node_count, _ = likelihoods.shape
    vectors = allocate(np.float64, 4, site_count, LANE_COUNT)
    mean, gradient, column, precisions = vectors[0], vectors[1], vectors[2], vectors[3]
    covariance = allocate(np.float64, site_count, site_count, LANE_COUNT)
    curvature = allocate(np.float64, site_count, site_count, LANE_COUNT)
    tilted = allocate(np.float64, node_count, LANE_COUNT)
    derivatives = allocate(np.float64, 2, site_count, LANE_COUNT)
    workspace = allocate(np.float64, WORKSPACE_MATRIX_COUNT, site_count, site_count, LANE_COUNT)
    min_cavity_sd = MIN_CAVITY_SD_IN_STEPS * step
    log_normalizer = math.log(step / math.sqrt(2 * math.pi)) - _LOG_DENSITY_OFFSET
    for block in range(start, stop):
        offset = block * LANE_COUNT
        load_prior_covariance(covariance, prior_covariances, covariance_index, offset)
        for site in range(site_count):
            store(load(prior_mean, site, offset), mean, site)
        exponent, determinant = _apply_stored_sites(mean, covariance, column, sites, offset)

        for update in range(sweeps * site_count):
            site = update % site_count
            if update < site_count:
                _prefetch_site(sites, site, offset + LANE_COUNT)
                _prefetch_site(moments, site, offset + LANE_COUNT)
                _prefetch_site(curvatures, site, offset + LANE_COUNT)
            precision = load(sites, PRECISION, site, offset)
            shift = load(sites, SHIFT, site, offset)

            # Remove the site. A lane is inactive without responses, or if its cavity is improper.
            variance = load(covariance, site, site)
            cavity_share = 1.0 - precision * variance
            is_active = load(observed, site, offset) & (cavity_share > _MIN_CAVITY_PRECISION_SHARE)
            inflation = 1.0 / where(is_active, cavity_share, 1.0)
            cavity_mean = (load(mean, site) - variance * shift) * inflation
            cavity_variance = clip_below(variance * inflation, min_cavity_sd * min_cavity_sd)
            store(cavity_mean, moments, CAVITY_MEAN, site, offset)
            store(cavity_variance, moments, CAVITY_VARIANCE, site, offset)
            if not any_lane(is_active):
                store(0.0, moments, LOW_EDGE, site, offset)
                store(0.0, moments, HIGH_EDGE, site, offset)
                continue

            # Match the moments of the tilted distribution, and apply the change in the site.
            cavity_precision = 1.0 / cavity_variance
            total, tilted_mean, tilted_variance, third, fourth = _compute_tilted(
                likelihoods, block, site, low, step, cavity_mean, cavity_precision, tilted
            )
            tilted_precision = 1.0 / tilted_variance
            new_precision = where(is_active, tilted_precision - cavity_precision, precision)
            new_shift = tilted_mean * tilted_precision - cavity_mean * cavity_precision
            new_shift = where(is_active, new_shift, shift)
            store(new_precision, sites, PRECISION, site, offset)
            store(new_shift, sites, SHIFT, site, offset)
            term, factor = multiply_by_site(
                mean, covariance, column, site, new_precision - precision, new_shift - shift
            )
            exponent += term
            determinant *= factor
            cube = where(is_active, tilted_precision * tilted_precision * tilted_precision, 0.0)
            store(third * cube, sites, THIRD_DERIVATIVE, site, offset)
            store(fourth * cube * tilted_precision, sites, FOURTH_DERIVATIVE, site, offset)
            if update < (sweeps - 1) * site_count:  # the rest is needed only from the last sweep
                continue

            # The constant gives cavity x site the same integral as cavity x likelihood.
            constant = log(total * sqrt(tilted_precision)) + log_normalizer
            constant += load(log_scale, site, offset) + 0.5 * (
                cavity_mean * cavity_mean * cavity_precision
                - tilted_mean * tilted_mean * tilted_precision
            )
            constant = where(is_active, constant, load(sites, CONSTANT, site, offset))
            store(constant, sites, CONSTANT, site, offset)

            # If the cavity is so far off the grid that every node underflows, its edge has mass 1.
            inverse_total = where(is_active, 1.0 / total, 0.0)
            is_off_grid = is_active & (total < _UNDERFLOW_TOTAL)
            low_mass = load(tilted, 0) * inverse_total
            high_mass = load(tilted, node_count - 1) * inverse_total
            low_mass = where(is_off_grid & (cavity_mean < tilted_mean), 1.0, low_mass)
            high_mass = where(is_off_grid & (cavity_mean > tilted_mean), 1.0, high_mass)
            store(low_mass, moments, LOW_EDGE, site, offset)
            store(high_mass, moments, HIGH_EDGE, site, offset)

            if len(posterior_weights):
                if site_count > 1:
                    _load_damped_derivatives(derivatives, sites, covariance, offset)
                    slopes = compute_correction_gradient(covariance, derivatives, site)
                    total = correct_marginal(
                        tilted, low, step, tilted_mean, tilted_variance, slopes
                    )
                    inverse_total = where(is_active, 1.0 / total, 0.0)
                for node in range(node_count):
                    weight = load(tilted, node) * inverse_total * load(person_weights, offset)
                    weight = load(posterior_weights, block, site, node) + weight
                    store(weight, posterior_weights, block, site, node)

        block_loglik = exponent - 0.5 * log(determinant)
        for site in range(site_count):
            block_loglik += load(sites, CONSTANT, site, offset)
            store(load(sites, PRECISION, site, offset), precisions, site)
        _differentiate_loglik(mean, covariance, sites, offset, gradient, curvature)
        if site_count > 1:
            _load_damped_derivatives(derivatives, sites, covariance, offset)
            block_loglik += correct_moments(
                mean, covariance, precisions, derivatives, gradient, curvature, workspace
            )
        store(block_loglik, loglik, offset)
        for a in range(site_count):
            store(load(gradient, a), moments, GRADIENT, a, offset)
            store(load(mean, a), moments, MEAN, a, offset)
            store(load(covariance, a, a), moments, VARIANCE, a, offset)
            for b in range(site_count):
                store(load(curvature, a, b), curvatures, a, b, offset)
