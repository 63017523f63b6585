"""Draws theta from each person's exact joint posterior. See docs/derivation.md.

Each draw is the last state of its own independence Metropolis chain. The proposal is a mixture of
the prior and the Gaussian posterior with tempered sites. No tabulated likelihood exceeds 1, so the
prior's share bounds the importance weights, and the chain reaches the long tails due to guessing.
Proposals come in antithetic pairs, which halves the random numbers and cancels skewness.

The compiled functions process one block, so every array has a last axis of LANE_COUNT persons.
"""

import numpy as np

from proficio.estimation.integration.gaussian_sites import (
    FOURTH_DERIVATIVE,
    PRECISION,
    SHIFT,
    THIRD_DERIVATIVE,
    load_prior_covariance,
    multiply_by_site,
)
from proficio.estimation.measurement.likelihood_table import LikelihoodTable, pad_to_blocks
from proficio.numerics.arrays import Floats, Floats32, Ints, UInts64, allocate_aligned
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    load,
    prefetch,
    reinterpret,
    rint,
    sqrt,
    store,
    where,
)
from proficio.runtime.simd_math import (
    LANE_INDICES,
    RANDOM_STATE_SIZE,
    approximate_exp,
    clip_above,
    clip_below,
    draw_normal_pair,
    draw_uniform,
    log,
)

_SITE_TEMPERING = 0.85  # the proposal's site precisions are this share of the converged ones
_PRIOR_SHARE = 0.12  # the probability that a proposal comes from the prior
# A chain has this many pairs of proposals, and one more for every few sites. It has more, up to a
# limit, in proportion to the divergence from normality of the block's least normal posterior.
_BASE_PAIR_COUNT, _SITES_PER_EXTRA_PAIR = 3, 8
_PAIRS_PER_DIVERGENCE, _MAX_EXTRA_PAIR_COUNT = 15, 7
# A Cholesky pivot is treated as zero below this share of its diagonal element.
_MIN_RELATIVE_PIVOT = 1e-12
_MIN_PIVOT = 1e-300

# A table lookup is slow in SIMD, so one 64-bit word holds the log-likelihood at three consecutive
# nodes. Each fixed-point field covers -128 to 128, with a resolution of 1.2e-4.
_FIELD_BITS, _FIELD_SCALE = 21, 2.0**13
_FIELD_MASK = 2**_FIELD_BITS - 1
# Adding this to a number rounds it, and leaves it in the low bits with a positive offset.
_FIELD_ORIGIN = 2.0**52 + 2 ** (_FIELD_BITS - 1)
_BITS_OF_TWO_TO_52 = int(np.float64(2**52).view(np.int64))


def choose_pair_counts(sites: Floats, variance: Floats) -> Ints:
    """Return each block's chain length, from the posterior `variance` on each site."""
    variance = pad_to_blocks(variance)
    third, fourth = sites[THIRD_DERIVATIVE] * variance, sites[FOURTH_DERIVATIVE] * variance
    # The chi-square divergence is about skewness^2 / 6 + kurtosis^2 / 24.
    divergence = variance * (third * third / 6 + fourth * fourth * variance / 24)
    divergence = divergence.max(axis=0).reshape(-1, LANE_COUNT).max(axis=1)
    extra_counts = np.fmin(_PAIRS_PER_DIVERGENCE * np.abs(divergence), _MAX_EXTRA_PAIR_COUNT)
    return _BASE_PAIR_COUNT + len(variance) // _SITES_PER_EXTRA_PAIR + extra_counts.astype(np.intp)


def sample_posterior(
    table: LikelihoodTable,
    sites: Floats,
    blocks: range,
    *,
    prior_means: Floats,
    prior_covariances: Floats,
    covariance_index: Ints,
    random_states: UInts64,
    pair_counts: Ints,
) -> Floats:
    """Draw theta on every site for the persons in `blocks`, in the shape of `prior_means`.

    Args:
        table: The likelihoods of all persons.
        sites: Their converged sites.
        blocks: The blocks to draw for.
        prior_means: Shape (draw_count, site_count, len(blocks) * LANE_COUNT).
        prior_covariances: Shape (matrix_count, site_count, site_count).
        covariance_index: The matrix of every person in `table`, padded to complete blocks.
        random_states: A generator state for every person in `table`, with shape
            (block_count, RANDOM_STATE_SIZE, LANE_COUNT). It is not modified.
        pair_counts: The length of the chains in every block of `table`, in pairs of proposals.
            With 0, draws come from the Gaussian posterior.
    """
    draws = allocate_aligned(prior_means.shape)
    _sample_blocks(
        blocks.start,
        blocks.stop,
        likelihoods=table.values,
        low=table.grid.low,
        step=table.grid.step,
        sites=sites,
        prior_means=np.ascontiguousarray(prior_means),
        prior_covariances=np.ascontiguousarray(prior_covariances),
        covariance_index=covariance_index,
        random_states=random_states,
        pair_counts=pair_counts,
        draws=draws,
    )
    return draws


@compile_inline
def _factorize_covariance(covariance: Floats, root: Floats) -> None:
    """Store the lower Cholesky factor in `root`. A singular matrix gives zero columns."""
    for b in range(len(covariance)):
        inverse_pivot = broadcast(0.0)
        for a in range(b, len(covariance)):
            residual = load(covariance, a, b)
            for k in range(b):
                residual -= load(root, a, k) * load(root, b, k)
            if a == b:
                min_pivot = _MIN_RELATIVE_PIVOT * load(covariance, b, b) + _MIN_PIVOT
                inverse_pivot = where(residual > min_pivot, 1.0 / sqrt(residual), 0.0)
            store(residual * inverse_pivot, root, a, b)


@compile_inline
def _multiply_by_sites(
    mean: Floats, covariance: Floats, column: Floats, precision: Floats, shift: Floats
) -> Vector:
    """Multiply N(mean, covariance) by every site in place; return det(I + covariance T)."""
    determinant = broadcast(1.0)
    for site in range(len(covariance)):
        _, factor = multiply_by_site(
            mean, covariance, column, site, load(precision, site), load(shift, site)
        )
        determinant *= factor
    return determinant


@compile_inline
def _locate_proposal(
    prior_mean: Floats,
    covariance: Floats,
    precision: Floats,
    shift: Floats,
    log_determinant: Vector,
    slope: Floats,
    mean: Floats,
) -> Vector:
    """Store the mean of prior x sites in `mean`, and return the log of that product's integral.

    `covariance` is that of the product, and `slope` is workspace.
    """
    log_integral = -0.5 * log_determinant
    for a in range(len(mean)):
        store(load(shift, a) - load(precision, a) * load(prior_mean, a), slope, a)
        log_integral += 0.5 * load(prior_mean, a) * (load(shift, a) + load(slope, a))
    for a in range(len(mean)):
        change = broadcast(0.0)
        for b in range(len(mean)):
            change += load(covariance, a, b) * load(slope, b)
        store(load(prior_mean, a) + change, mean, a)
        log_integral += 0.5 * change * load(slope, a)
    return log_integral


@compile_inline
def _pack_log_likelihoods(likelihoods: Floats32, block: int, packed_table: UInts64) -> None:
    """Store in each node's word the log-likelihood at that node and at the two before it."""
    _, site_count, node_count, _ = likelihoods.shape
    word = reinterpret(broadcast(0.0))
    for site in range(site_count):
        for node in range(node_count):
            prefetch(likelihoods, block + 1, site, node)
            field = log(load(likelihoods, block, site, node)) * _FIELD_SCALE + _FIELD_ORIGIN
            word = (word << _FIELD_BITS) | (reinterpret(field) & _FIELD_MASK)
            store(word, packed_table, (site * node_count + node) * LANE_COUNT)


@compile_inline
def _draw_proposals(
    state: UInts64,
    pair_count: int,
    mean: Floats,
    root: Floats,
    prior_mean: Floats,
    prior_root: Floats,
    noise: Floats,
    proposals: Floats,
) -> None:
    """Fill `proposals` with pairs that are symmetric about the mean of their mixture component.

    The first pair, which starts the chain, is always from the Gaussian posterior.
    """
    site_count = len(mean)
    for row in range(0, pair_count * site_count, 2):
        first, second = draw_normal_pair(state)
        store(first, noise, row)
        store(second, noise, row + 1)
    for pair in range(pair_count):
        is_from_prior = draw_uniform(state) < (_PRIOR_SHARE if pair else 0.0)
        for a in range(site_count):
            deviation = prior_deviation = broadcast(0.0)
            for b in range(a + 1):
                variate = load(noise, pair * site_count + b)
                deviation += load(root, a, b) * variate
                prior_deviation += load(prior_root, a, b) * variate
            deviation = where(is_from_prior, prior_deviation, deviation)
            center = where(is_from_prior, load(prior_mean, a), load(mean, a))
            store(center + deviation, proposals, 2 * pair, a)
            store(center - deviation, proposals, 2 * pair + 1, a)


@compile_inline
def _locate_node(theta: Vector, low: float, step: float, node_count: int) -> tuple[Vector, Vector]:
    """Return the nearest inner node, and the distance from it in steps."""
    position = (theta - low) * (1.0 / step)
    node = clip_above(clip_below(rint(position), 1.0), node_count - 2.0)
    return node, position - node


@compile_inline
def _interpolate_log_likelihood(word: Vector, distance: Vector) -> Vector:
    """Evaluate the parabola through the three nodes of `word`; beyond them, a straight line."""
    left = reinterpret(((word >> 2 * _FIELD_BITS) & _FIELD_MASK) | _BITS_OF_TWO_TO_52)
    middle = reinterpret(((word >> _FIELD_BITS) & _FIELD_MASK) | _BITS_OF_TWO_TO_52)
    right = reinterpret((word & _FIELD_MASK) | _BITS_OF_TWO_TO_52)
    clipped = clip_above(clip_below(distance, -1.0), 1.0)
    slope = (right - left) + clipped * ((right - middle) + (left - middle))
    return ((middle - _FIELD_ORIGIN) + 0.5 * distance * slope) * (1 / _FIELD_SCALE)


@compile_inline
def _compute_weights(
    proposal_count: int,
    proposals: Floats,
    packed_table: UInts64,
    low: float,
    step: float,
    precision: Floats,
    shift: Floats,
    log_integral: Vector,
    words: UInts64,
    weights: Floats,
) -> None:
    """Store each proposal's importance weight, posterior / proposal, in which the prior cancels.

    Separate loops keep the chains of dependent instructions short. `words` is workspace.
    """
    site_count = len(shift)
    node_count = len(packed_table) // (site_count * LANE_COUNT)
    for proposal in range(proposal_count):
        for site in range(site_count):
            node, _ = _locate_node(load(proposals, proposal, site), low, step, node_count)
            index = (node + (site * node_count + 1.0)) * LANE_COUNT + load(LANE_INDICES, 0)
            index = reinterpret(index + 2.0**52) - _BITS_OF_TWO_TO_52
            store(index, words, (proposal * site_count + site) * LANE_COUNT)
    for element in range(proposal_count * site_count * LANE_COUNT):
        words[element] = packed_table[words[element]]
    for proposal in range(proposal_count):
        # `log_sites` becomes the log ratio of the Gaussian component's density to the prior's.
        log_likelihood, log_sites = broadcast(0.0), 0.0 - log_integral
        for site in range(site_count):
            theta = load(proposals, proposal, site)
            word = load(words, (proposal * site_count + site) * LANE_COUNT)
            _, distance = _locate_node(theta, low, step, node_count)
            log_likelihood += _interpolate_log_likelihood(word, distance)
            log_sites += theta * (load(shift, site) - 0.5 * load(precision, site) * theta)
        density = _PRIOR_SHARE + (1.0 - _PRIOR_SHARE) * approximate_exp(log_sites)
        store(approximate_exp(log_likelihood) / density, weights, proposal)


@compile_inline
def _run_chain(state: UInts64, proposal_count: int, weights: Floats) -> Vector:
    """Accept pairs by their total weight. Return the index of one member of the last accepted."""
    index, first_weight, current_weight = broadcast(0.0), broadcast(0.0), broadcast(-1.0)
    for first in range(0, proposal_count, 2):
        weight = load(weights, first) + load(weights, first + 1)
        is_accepted = draw_uniform(state) * current_weight < weight
        index = where(is_accepted, first, index)
        first_weight = where(is_accepted, load(weights, first), first_weight)
        current_weight = where(is_accepted, weight, current_weight)
    return where(draw_uniform(state) * current_weight > first_weight, index + 1.0, index)


@compile_kernel
def _sample_blocks(
    start: int,
    stop: int,
    likelihoods: Floats32,
    low: float,
    step: float,
    sites: Floats,
    prior_means: Floats,
    prior_covariances: Floats,
    covariance_index: Ints,
    random_states: UInts64,
    pair_counts: Ints,
    draws: Floats,
) -> None:
    _, site_count, node_count, _ = likelihoods.shape
    max_pair_count = 1
    for block in range(start, stop):
        max_pair_count = max(max_pair_count, pair_counts[block])
    state = allocate(np.uint64, RANDOM_STATE_SIZE, LANE_COUNT)
    packed_table = allocate(np.uint64, site_count * node_count * LANE_COUNT)
    words = allocate(np.uint64, 2 * max_pair_count * site_count * LANE_COUNT)
    noise = allocate(np.float64, max_pair_count * site_count + 1, LANE_COUNT)
    proposals = allocate(np.float64, 2 * max_pair_count, site_count, LANE_COUNT)
    weights = allocate(np.float64, 2 * max_pair_count, LANE_COUNT)
    vectors = allocate(np.float64, 5, site_count, LANE_COUNT)
    mean, prior_mean, workspace = vectors[0], vectors[1], vectors[2]
    precision, shift = vectors[3], vectors[4]
    matrices = allocate(np.float64, 3, site_count, site_count, LANE_COUNT)
    covariance, root, prior_root = matrices[0], matrices[1], matrices[2]
    for block in range(start, stop):
        offset, chunk_offset = block * LANE_COUNT, (block - start) * LANE_COUNT
        pair_count = pair_counts[block]
        tempering = _SITE_TEMPERING if pair_count else 1.0
        for word in range(RANDOM_STATE_SIZE):
            store(load(random_states, block, word), state, word)
        for site in range(site_count):
            store(load(sites, PRECISION, site, offset), precision, site)
            store(load(sites, SHIFT, site, offset), shift, site)
            store(load(prior_means, 0, site, chunk_offset), mean, site)
        _pack_log_likelihoods(likelihoods, block, packed_table)

        # Find the posterior mean, and temper the sites in a way that preserves it.
        load_prior_covariance(covariance, prior_covariances, covariance_index, offset)
        _factorize_covariance(covariance, prior_root)
        _multiply_by_sites(mean, covariance, workspace, precision, shift)
        for site in range(site_count):
            removed_precision = load(precision, site) * (1.0 - tempering)
            store(load(precision, site) - removed_precision, precision, site)
            store(load(shift, site) - removed_precision * load(mean, site), shift, site)
        # All draws share the proposal's covariance; `_locate_proposal` gives each its own mean.
        load_prior_covariance(covariance, prior_covariances, covariance_index, offset)
        log_determinant = log(_multiply_by_sites(mean, covariance, workspace, precision, shift))
        _factorize_covariance(covariance, root)

        for draw in range(len(draws)):
            for site in range(site_count):
                store(load(prior_means, draw, site, chunk_offset), prior_mean, site)
            log_integral = _locate_proposal(
                prior_mean, covariance, precision, shift, log_determinant, workspace, mean
            )
            _draw_proposals(
                state, max(pair_count, 1), mean, root, prior_mean, prior_root, noise, proposals
            )
            selected = broadcast(0.0)
            if pair_count:
                _compute_weights(
                    2 * pair_count,
                    proposals,
                    packed_table,
                    low,
                    step,
                    precision,
                    shift,
                    log_integral,
                    words,
                    weights,
                )
                selected = _run_chain(state, 2 * pair_count, weights)
            for site in range(site_count):
                theta = load(proposals, 0, site)
                for proposal in range(1, 2 * pair_count):
                    theta = where(selected < proposal, theta, load(proposals, proposal, site))
                store(theta, draws, draw, site, chunk_offset)
