"""The likelihood of binary rows in nested clusters, by adaptive Gauss-Hermite quadrature.

The parameters are the coefficients, and then the lower triangle of each level's factor L. The
element (a, b) of L multiplies the level's column a times its standard normal effect b. Each
cluster's nodes are centred on the mode of its effects, and scaled by the curvature there. With
three levels, the inner clusters are integrated again at each of the outer cluster's nodes.

A cluster's rows are stored in tiles of one width, padded with rows of weight 0. Every sum over rows
or nodes is then a stacked matrix product.
"""

from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from proficio.analysis.regression.binary import BinaryEstimator
from proficio.analysis.regression.nested_models import NestedWeights, unpack_factors
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.matrices import get_tril_indices, map_eigenvalues
from proficio.survey.columns import split_indices

MAX_RANDOM_TERMS = 3  # for each level; the nodes are a product over the terms
# The inner nodes for each term, by the number of terms: successively finer rules.
INNER_NODE_COUNTS = frozendict({1: (9, 15, 25, 41, 71), 2: (5, 7, 11, 15, 21), 3: (5, 7, 9, 11)})
# An outer posterior sums over inner clusters, and is close to normal if there are enough of them.
_OUTER_NODE_COUNTS = frozendict({1: (7, 5), 2: (5, 5), 3: (5, 4)})
_MIN_LARGE_CLUSTER = 10  # inner clusters in an outer one, on average, for the second count
_BLOCK_CELLS = 60_000  # rows x nodes
_MAX_TILE_WIDTH = 64
_TILE_OVERHEAD = 16  # the fixed cost of a tile, in rows
_MAX_MODE_ITERATIONS = 50
_MAX_MODE_STEP = 1.5  # in the linear predictor; longer Newton steps can oscillate
_MODE_TOLERANCE = 0.05  # of the last step, in posterior SDs; the error left is about its square


class LikelihoodTerms(NamedTuple):
    """The weighted log-likelihood, each top cluster's weighted score, and the negative Hessian."""

    loglik: float
    scores: Floats
    information: Floats


class _Nodes(NamedTuple):
    """Each cluster's nodes, as 1 and the effects (cluster_count, node_count, 1 + effect_count)."""

    features: Floats
    log_weights: Floats


class _InnerPosterior(NamedTuple):
    """The inner clusters' integrals, given the outer effects.

    Attributes:
        logliks: Shape (cluster_count,).
        scores: Shape (cluster_count, parameter_count). For the outer factor, these are the
            derivatives in the coefficients of its columns.
        deviations: Each node's score minus `scores`, times the root of its posterior probability,
            shape (cluster_count, node_count, parameter_count).
        curvatures: For each pair in the `vech` of (1, effects), the posterior mean of its product
            times each row's curvature, shape (tile_count, pair_count, width).
    """

    logliks: Floats
    scores: Floats
    deviations: Floats
    curvatures: Floats


class _SignedTiles(NamedTuple):
    """The rows times the sign of their outcome, so that every row is a success.

    Attributes:
        terms: The fixed part of the predictor, and then the loadings of each level's effects,
            shape (tile_count, 1 + effect_count, width).
        columns: Each parameter's column times the row's weight, shape (tile_count, width,
            parameter_count).
    """

    terms: Floats
    columns: Floats


class ClusterBlock:
    """Some top clusters, whose rows are sorted by cluster. It keeps the modes between calls."""

    def __init__(
        self,
        rows: Ints,
        x: Floats,
        z: Sequence[Floats],
        weights: NestedWeights,
        link: type[BinaryEstimator],
    ) -> None:
        row_index, clusters = _number_runs(weights.parents[0][rows])
        self._index, positions, is_padding = _build_tiles(np.bincount(row_index))
        self._rows, self._link = rows[positions], link
        self._within = np.where(is_padding, 0, weights.conditional[0][self._rows])
        self._cluster_weights = weights.conditional[1][clusters]
        tile_count = len(self._index)
        self._membership = csc_array((np.ones(tile_count), self._index, np.arange(tile_count + 1)))
        self._modes = [np.zeros((len(clusters), z[0].shape[1]))]
        if len(z) > 1:
            self._parent, outer_clusters = _number_runs(weights.parents[1][clusters])
            self._outer_weights = weights.conditional[2][outer_clusters]
            is_large = weights.cluster_counts[0] >= _MIN_LARGE_CLUSTER * weights.cluster_counts[1]
            self._outer_node_count = _OUTER_NODE_COUNTS[z[1].shape[1]][is_large]
            self._outer_starts = np.searchsorted(self._parent, range(len(outer_clusters)))
            self._modes.append(np.zeros((len(outer_clusters), z[1].shape[1])))

        # Each parameter's column, and the effect that multiplies it at each level, 0 being none.
        columns, effects = [x[self._rows]], np.zeros((2, x.shape[1]), dtype=np.intp)
        for level, level_columns in enumerate(z):
            column_index, effect_index = get_tril_indices(level_columns.shape[1])
            columns.append(level_columns[self._rows][..., column_index])
            effects = np.hstack([effects, np.outer(np.arange(2) == level, effect_index + 1)])
        self._columns = np.concatenate(columns, axis=2)
        self._inner_effect, self._outer_effect = effects
        # The index of each parameter's effect in (1, inner effects, outer effects).
        self._effect = effects.sum(axis=0) + z[0].shape[1] * (self._outer_effect > 0)

    def integrate_likelihood(self, y: Floats, parameters: Floats, count: int) -> LikelihoodTerms:
        """Return the block's terms for the outcome `y` of all rows, with `count` inner nodes."""
        signs = 2 * y[self._rows] - 1
        loadings = parameters * (self._effect == np.arange(self._effect.max() + 1)[:, None])
        tiles = _SignedTiles(
            terms=(loadings @ self._columns.mT) * signs[:, None],
            columns=self._columns * (signs * self._within)[..., None],
        )
        if len(self._modes) > 1:
            (factor,) = unpack_factors(parameters[self._outer_effect > 0], self._modes[1].shape[1:])
            return self._integrate_outer(tiles, factor, count)
        posterior, weights = self._integrate_inner(tiles, count), self._cluster_weights
        return LikelihoodTerms(
            float(weights @ posterior.logliks),
            posterior.scores * weights[:, None],
            self._sum_information([posterior], weights[:, None], np.ones((len(weights), 1, 1))),
        )

    def _sum_tiles(self, values: Floats) -> Floats:
        """Return each cluster's sum of `values`, shape (tile_count, ...)."""
        return (self._membership @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def _adapt_inner_nodes(self, terms: Floats) -> Floats:
        """Update the inner modes, and return the curvature there."""
        modes, offset, loadings = self._modes[0], terms[:, 0], terms[:, 1:]
        weighted = loadings * self._within[:, None]
        scale = _compute_scale(loadings)
        for _ in range(_MAX_MODE_ITERATIONS):
            predictor = offset + np.einsum("te,ter->tr", modes[self._index], loadings)
            _, slope, curvature = self._link.evaluate_success(predictor)
            gradient = self._sum_tiles(np.vecdot(weighted, slope[:, None])) - modes
            sums = self._sum_tiles((weighted * curvature[:, None]) @ loadings.mT)
            precision = np.eye(modes.shape[1]) + sums
            if _step_toward_modes(modes, gradient, precision, scale):
                break
        return precision

    def _integrate_inner(self, tiles: _SignedTiles, count: int) -> _InnerPosterior:
        nodes = _build_nodes(self._modes[0], self._adapt_inner_nodes(tiles.terms), count)
        # These have the shape (tile_count, node_count, width).
        log_probability, slope, curvature = self._link.evaluate_success(
            nodes.features[self._index] @ tiles.terms
        )
        node_logliks = self._sum_tiles(np.matvec(log_probability, self._within))
        logliks, posterior = _normalize_logs(node_logliks + nodes.log_weights)
        node_scores = self._sum_tiles(slope @ tiles.columns)
        node_scores *= nodes.features.take(self._inner_effect, axis=2)
        scores = np.vecmat(posterior, node_scores)
        node_scores -= scores[:, None]
        node_scores *= np.sqrt(posterior)[..., None]
        features, (left, right) = nodes.features.mT, get_tril_indices(tiles.terms.shape[1])
        moments = features[:, left] * features[:, right] * posterior[:, None]
        return _InnerPosterior(logliks, scores, node_scores, moments[self._index] @ curvature)

    def _integrate_at_effects(
        self, tiles: _SignedTiles, effects: Floats, count: int
    ) -> _InnerPosterior:
        """Integrate the inner clusters, given each outer cluster's `effects`."""
        terms, loadings = np.split(tiles.terms, [-effects.shape[1]], axis=1)
        terms = terms.copy()
        terms[:, 0] += np.einsum("te,ter->tr", effects[self._parent[self._index]], loadings)
        return self._integrate_inner(tiles._replace(terms=terms), count)

    def _sum_information(
        self, posteriors: Sequence[_InnerPosterior], weights: Floats, outer_features: Floats
    ) -> Floats:
        """Return the inner clusters' negative Hessians, summed over the outer nodes.

        Args:
            posteriors: The inner integrals at each outer node.
            weights: Shape (cluster_count, outer_node_count).
            outer_features: 1 and the outer effects, shape (*weights.shape, 1 + effect_count).
        """
        size = len(self._effect)
        information = np.zeros((size, size))
        scales = outer_features[..., self._outer_effect] * np.sqrt(weights)[..., None]
        for node, posterior in enumerate(posteriors):
            deviations = (posterior.deviations * scales[:, node, None]).reshape(-1, size)
            information -= deviations.T @ deviations
        curvatures = np.stack([each.curvatures for each in posteriors], axis=2)
        columns = self._columns.reshape(-1, size)
        groups = [(each, columns[:, each]) for each in split_indices(self._effect)]
        for (left, left_columns), (right, right_columns) in combinations_with_replacement(
            groups, 2
        ):
            pair = [left[0], right[0]]
            low, high = sorted(self._inner_effect[pair])
            node_weights = weights * outer_features[..., self._outer_effect[pair]].prod(axis=2)
            row_weights = self._within * np.einsum(
                "to,tor->tr", node_weights[self._index], curvatures[:, high * (high + 1) // 2 + low]
            )
            block = (left_columns.T * row_weights.ravel()) @ right_columns
            information[left[:, None], right] += block
            if left is not right:
                information[right[:, None], left] += block.T
        return information

    def _sum_by_parent(self, values: Floats) -> Floats:
        """Return the weighted sums of the inner clusters' `values` in each outer cluster."""
        return np.add.reduceat((values.T * self._cluster_weights).T, self._outer_starts)

    def _adapt_outer_nodes(self, tiles: _SignedTiles, factor: Floats, count: int) -> Floats:
        """Update the outer modes, with the inner effects integrated out. Return the curvature."""
        modes, loadings = self._modes[1], tiles.terms[:, -len(factor) :]
        has_column = self._outer_effect == 1  # one parameter for each of the outer columns
        for _ in range(_MAX_MODE_ITERATIONS):
            posterior = self._integrate_at_effects(tiles, modes, count)
            gradient = self._sum_by_parent(posterior.scores[:, has_column] @ factor) - modes
            deviations = posterior.deviations[..., has_column] @ factor
            weighted = loadings * (posterior.curvatures[:, 0] * self._within)[:, None]
            sums = self._sum_tiles(weighted @ loadings.mT) - deviations.mT @ deviations
            # The likelihood is log-concave, so a negative curvature is quadrature error.
            precision = np.eye(len(factor)) + map_eigenvalues(self._sum_by_parent(sums), np.abs)
            if _step_toward_modes(modes, gradient, precision, _compute_scale(loadings)):
                break
        return precision

    def _integrate_outer(self, tiles: _SignedTiles, factor: Floats, count: int) -> LikelihoodTerms:
        precision, weights = self._adapt_outer_nodes(tiles, factor, count), self._outer_weights
        nodes = _build_nodes(self._modes[1], precision, self._outer_node_count)
        inner = [
            self._integrate_at_effects(tiles, features[:, 1:], count)
            for features in nodes.features.swapaxes(0, 1)
        ]
        node_logliks = self._sum_by_parent(np.column_stack([each.logliks for each in inner]))
        logliks, posterior = _normalize_logs(node_logliks + nodes.log_weights)
        node_scores = self._sum_by_parent(np.stack([each.scores for each in inner], axis=1))
        node_scores *= nodes.features[..., self._outer_effect]
        scores = np.vecmat(posterior, node_scores)
        node_weights = posterior * weights[:, None]
        deviations = (node_scores - scores[:, None]) * np.sqrt(node_weights)[..., None]
        information = self._sum_information(
            inner,
            self._cluster_weights[:, None] * node_weights[self._parent],
            nodes.features[self._parent],
        )
        information -= np.tensordot(deviations, deviations, ((0, 1), (0, 1)))
        return LikelihoodTerms(float(weights @ logliks), scores * weights[:, None], information)


def build_blocks(
    x: Floats, z: Sequence[Floats], weights: NestedWeights, link: type[BinaryEstimator]
) -> list[ClusterBlock]:
    """Split the top clusters, in order, into blocks whose node values fit in the CPU cache."""
    size = z[0].shape[1]
    order = np.lexsort(weights.row_clusters)
    starts = np.searchsorted(weights.row_clusters[-1][order], range(weights.cluster_counts[-1]))
    block_rows = max(_BLOCK_CELLS // INNER_NODE_COUNTS[size][0] ** size, 1)
    bounds = starts[np.unique(starts // block_rows, return_index=True)[1]]
    return [
        ClusterBlock(order[start:stop], x, z, weights, link)
        for start, stop in pairwise([*bounds, len(order)])
    ]


def _number_runs(values: Ints) -> tuple[Ints, Ints]:
    """Return the index of each element's run of equal values, and each run's value."""
    is_first = np.r_[True, values[1:] != values[:-1]]
    return np.cumsum(is_first) - 1, values[is_first]


def _build_tiles(sizes: Ints) -> tuple[Ints, Ints, Mask]:
    """Split consecutive clusters of `sizes` rows into tiles of the cheapest width.

    Returns:
        Each tile's cluster, and then its rows and which of them are padding, both of shape
        (tile_count, width).
    """
    widths = np.arange(1, _MAX_TILE_WIDTH + 1)
    all_counts = -(-sizes // widths[:, None])
    best = np.argmin(all_counts.sum(axis=1) * (widths + _TILE_OVERHEAD))
    width, counts = widths[best], all_counts[best]
    cluster = np.repeat(np.arange(len(sizes)), counts)
    ranks = np.arange(len(cluster)) - (np.cumsum(counts) - counts)[cluster]
    offsets = ranks[:, None] * width + np.arange(width)
    is_padding = offsets >= sizes[cluster, None]
    return cluster, (np.cumsum(sizes) - sizes)[cluster, None] + offsets * ~is_padding, is_padding


def _compute_scale(loadings: Floats) -> Floats:
    """Return the root mean square of each effect's loadings, which are in tiles."""
    return np.sqrt(np.vecdot(loadings, loadings).mean(axis=0) / loadings.shape[2])


def _step_toward_modes(modes: Floats, gradient: Floats, precision: Floats, scale: Floats) -> bool:
    """Add a Newton step to `modes`, and return whether they have converged.

    `scale` is the change in the linear predictor for a unit of each effect.
    """
    step: Floats
    if modes.shape[1] == 1:  # much faster than many 1 x 1 factorisations
        step = gradient / precision[:, 0]
    else:
        step = np.linalg.solve(precision, gradient[..., None])[..., 0]
    modes += step / np.maximum(np.abs(step) @ scale / _MAX_MODE_STEP, 1)[:, None]
    return bool((step * gradient).sum(axis=1).max() < _MODE_TOLERANCE**2)


@cache
def _get_product_rule(count: int, size: int) -> tuple[Floats, Floats]:
    """Return Gauss-Hermite nodes in `size` dimensions, and log weights over the normal density."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    indices = np.array(list(product(range(count), repeat=size)))
    return nodes[indices], (np.log(weights / weights.sum()) + nodes**2 / 2)[indices].sum(axis=1)


def _build_nodes(modes: Floats, precision: Floats, count: int) -> _Nodes:
    """Return nodes and weights that integrate against the standard normal prior."""
    standard, log_weights = _get_product_rule(count, modes.shape[1])
    if modes.shape[1] == 1:
        roots = precision**-0.5
        values = modes[:, None] + standard * roots
    else:
        roots = np.linalg.cholesky(np.linalg.inv(precision))
        values = modes[:, None] + standard @ roots.mT
    log_determinants = np.log(roots.diagonal(axis1=1, axis2=2)).sum(axis=1, keepdims=True)
    features = np.concatenate([np.ones((*values.shape[:2], 1)), values], axis=2)
    squares = np.einsum("cne,cne->cn", values, values)
    return _Nodes(features, log_weights + log_determinants - squares / 2)


def _normalize_logs(values: Floats) -> tuple[Floats, Floats]:
    """Return each row's log sum of exponentials, and the exponentials' shares of that sum."""
    largest = values.max(axis=1, keepdims=True)
    terms = np.exp(values - largest)
    totals = terms.sum(axis=1, keepdims=True)
    return (largest + np.log(totals))[:, 0], terms / totals
