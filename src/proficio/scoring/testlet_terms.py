"""The terms of the estimating equation of `point_estimators`, for patterns of testlet responses.

The log-likelihood is integrated directly. The expected information would be a sum over every
possible pattern, so it is that of the best weighted sum of the items' own score functions, given
their covariance through the effect. It is exact for a testlet without variance.
"""

import numpy as np

from proficio.estimation.measurement.testlet_patterns import PatternIndex, integrate_patterns
from proficio.irt.probabilities import ConditionalItems, compute_theta_derivatives
from proficio.numerics.arrays import Floats

# The terms are computed at every so many nodes, and interpolated by polynomials through this many.
_LIKELIHOOD_STRIDE, _INFORMATION_STRIDE, _STENCIL_SIZE = 5, 9, 8
_MIN_INFORMATION = 1e-200
_RIDGE = 1e-9


def tabulate_pattern_terms(
    patterns: PatternIndex, conditional: ConditionalItems, nodes: Floats, step: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """Return l', I, J and l, each (pattern_count, node_count). `step` is for finite differences."""
    likelihood_nodes, coarse_nodes = (
        np.r_[nodes[:-stride:stride], nodes[-1]]
        for stride in (_LIKELIHOOD_STRIDE, _INFORMATION_STRIDE)
    )
    logliks = integrate_patterns(patterns, conditional, likelihood_nodes).compute_log_likelihoods()
    items, members = conditional.items, patterns.members
    versions = np.split(items.item_of_category[members.category_rows], members.indptr[1:-1])
    item_sets: dict[frozenset[int], int] = {}
    set_of_pattern = [
        item_sets.setdefault(frozenset(each.tolist()), len(item_sets)) for each in versions
    ]
    information, warm_numerator = _compute_set_information(
        conditional, list(map(sorted, item_sets)), coarse_nodes, step
    )
    weights = _build_interpolation_matrix(coarse_nodes, nodes, 0)
    ratio, information = (
        warm_numerator / information @ weights,
        np.exp(np.log(information) @ weights),
    )
    lower, upper = (
        _build_interpolation_matrix(likelihood_nodes, nodes, shift) for shift in (-step, step)
    )
    return (
        logliks @ ((upper - lower) / (2 * step)),
        information[set_of_pattern],
        (ratio * information)[set_of_pattern],
        logliks @ ((lower + upper) / 2),
    )


def _build_interpolation_matrix(known: Floats, nodes: Floats, shift: float) -> Floats:
    """Return Lagrange's weights of the `known` nodes nearest each node, at `nodes + shift`."""
    starts = np.searchsorted(known, nodes) - _STENCIL_SIZE // 2
    rows = starts.clip(0, len(known) - _STENCIL_SIZE) + np.arange(_STENCIL_SIZE)[:, None]
    is_other = ~np.eye(_STENCIL_SIZE, dtype=bool)[..., None]
    stencils, matrix = known[rows], np.zeros((len(known), len(nodes)))
    ratios = (nodes + shift - stencils) / np.where(is_other, stencils[:, None] - stencils, 1)
    matrix[rows, np.arange(len(nodes))] = ratios.prod(axis=1, where=is_other)
    return matrix


def _compute_set_information(
    conditional: ConditionalItems, item_sets: list[list[int]], nodes: Floats, step: float
) -> tuple[Floats, Floats]:
    """Return I and J of each set of one testlet's items, shape (set_count, node_count)."""
    items, expanded, quadrature = conditional.items, conditional.expanded, conditional.quadrature
    probabilities, scores = compute_theta_derivatives(items, nodes)
    second_derivative = (compute_theta_derivatives(items, nodes + step)[1] - scores) / step
    information = np.maximum(items.sum_by_item(probabilities * scores**2), _MIN_INFORMATION)
    numerator = items.sum_by_item(probabilities * scores * (scores**2 + second_derivative))
    # The mean of each item's standardized score at each effect, times the root of its probability.
    categories = items.category_indptr[quadrature.item_of_node[expanded.item_of_category]]
    row_scores = scores[categories + expanded.score_of_category]
    factors = expanded.sum_by_item(conditional.compute_probabilities(nodes) * row_scores)
    roots = np.sqrt(information)
    factors *= np.sqrt(quadrature.weights)[:, None] / roots[quadrature.item_of_node]
    item_factors = np.split(factors, quadrature.node_indptr[1:-1])

    results = np.empty((2, len(item_sets), len(nodes)))
    for index, versions in enumerate(item_sets):
        factor = np.transpose([item_factors[version] for version in versions], (2, 0, 1))
        correlation = factor @ factor.mT
        correlation[:, *np.diag_indices(len(versions))] = 1 + _RIDGE
        weights = np.linalg.solve(correlation, roots[versions].T[..., None])[..., 0].T
        results[0, index] = (weights * roots[versions]).sum(axis=0)
        results[1, index] = (weights * numerator[versions] / roots[versions]).sum(axis=0)
    return np.maximum(results[0], _MIN_INFORMATION), results[1]
