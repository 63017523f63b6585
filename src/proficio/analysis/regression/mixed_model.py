"""The linear model of two or three levels by weighted pseudo maximum likelihood.

The model is y = x b + z u + e, with Var(e) = sigma^2 and one term z u for each level. A cluster's
likelihood is the integral over its u of the product of its members' likelihoods, each raised to
the member's conditional weight. Each integral is Gaussian: it eliminates the level's columns z
from the weighted cross-products. Given each level's variance ratio T = Var(u) / sigma^2, b and
sigma^2 have closed forms, so only the Cholesky factors of the ratios are optimised.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from proficio.analysis.regression.nested_models import (
    BOUNDARY_EIGENVALUE,
    MixedModelFit,
    NestedWeights,
    RandomEffectsFit,
    find_free_parameters,
    solve_influence,
    split_triangles,
    unpack_factors,
)
from proficio.numerics.arrays import Floats
from proficio.numerics.grouped import sum_by_group
from proficio.numerics.lbfgs import ObjectiveEvaluation, maximize_lbfgs
from proficio.numerics.matrices import get_vech_multiplicity, unvech, vech
from proficio.runtime.progress import use_progress_listener
from proficio.survey.weighting import InestimableError

_INITIAL_RATIO = 0.2
_MIN_RESIDUAL_SHARE = 1e-20  # of the outcome's sum of squares
_RELATIVE_DIFFERENCE_STEP = 1e-5
_DECREMENT_TOLERANCE = 1e-22
_OBJECTIVE_NOISE = 1e-10
_MAX_FINAL_GRADIENT = 1e-5  # with respect to a relative change in the parameters


class _CrossProducts(NamedTuple):
    """The weighted cross-products of the columns: each level's z, then x, then a residual e.

    Attributes:
        levels: For each level, its clusters' products of its z with its z and all later columns,
            shape (cluster_count, random_count, column_count).
        total: The products of x and e over all rows.
    """

    levels: Sequence[Floats]
    total: Floats


class _EliminatedLevel(NamedTuple):
    """One level's cross-products, after those of the level below were eliminated.

    Attributes:
        zz: Each cluster's z'z.
        later: Its products of z with the later columns.
        regression: The map from those columns' coefficients to its predicted effects,
            (I + T z'z)^-1 T `later`.
        shrinkage: (I + T z'z)^-1 T, which is the posterior covariance of u over sigma^2.
        log_determinants: log |I + T z'z|.
    """

    zz: Floats
    later: Floats
    regression: Floats
    shrinkage: Floats
    log_determinants: Floats


class MixedModel:
    """A model's columns and weights, with the cross-products that all outcomes share.

    Args:
        x: The fixed columns, shape (row_count, fixed_count).
        z: Each level's random columns, shape (row_count, random_count), with mean squares near 1.
        weights: The clusters and the weights at every level.
    """

    def __init__(self, x: Floats, z: Sequence[Floats], weights: NestedWeights) -> None:
        self._x, self._z, self._weights = x, z, weights
        self._sizes = [columns.shape[1] for columns in z]
        self._total_weight = float(weights.overall[0].sum())
        # Each row's weight given its cluster at each level.
        self._row_weights = [
            weights.overall[0] / overall[index]
            for overall, index in zip(weights.overall[1:], weights.row_clusters, strict=True)
        ]
        self._shared = [
            self._sum_products(level, z[level], np.hstack([*z[level:], x]))
            for level in range(len(z))
        ]
        self._xx = x.T @ (x * weights.overall[0][:, None])
        # The information on a ratio is proportional to its number of clusters.
        totals = np.array([overall.sum() for overall in weights.overall[1:]])
        self._objective_scale = float(totals[0])
        counts = [size * (size + 1) // 2 for size in self._sizes]
        self._parameter_scales = np.repeat(np.sqrt(totals[0] / totals), counts)

    def fit(self, y: Floats) -> MixedModelFit:
        """Maximise the pseudo-likelihood for the outcome `y`, shape (row_count,).

        Raises:
            InestimableError: If the likelihood has no maximum.
        """
        overall = self._weights.overall[0]
        least_squares = np.linalg.solve(self._xx, self._x.T @ (overall * y))
        residuals = y - self._x @ least_squares
        if not overall @ residuals**2 > _MIN_RESIDUAL_SHARE * (overall @ y**2):
            raise InestimableError("the predictors leave no variance in the outcome")
        products = self._build_products(residuals)

        start = np.concatenate([vech(np.eye(size)) for size in self._sizes])
        start *= np.sqrt(_INITIAL_RATIO) / self._parameter_scales
        parameters, objective = _minimize_objective(
            partial(self._evaluate_objective, products=products), start
        )
        factors = unpack_factors(parameters * self._parameter_scales, self._sizes)
        ratios = [factor @ factor.T for factor in factors]
        shift, variance = self._solve_profile(self._eliminate_levels(ratios, products)[1])
        are_on_boundary = [
            bool(np.linalg.eigvalsh(each)[0] < BOUNDARY_EIGENVALUE) for each in ratios
        ]
        coefficient_influence, ratio_influence, variance_influence = self._compute_influence(
            residuals - self._x @ shift, ratios, variance, are_on_boundary
        )
        triangles = split_triangles(ratio_influence, self._sizes)
        levels = [
            RandomEffectsFit(
                covariance=ratio * variance,
                influence=unvech(triangle, len(ratio)) * variance
                + ratio * variance_influence[:, None, None],
                is_on_boundary=is_on_boundary,
            )
            for ratio, triangle, is_on_boundary in zip(
                ratios, triangles, are_on_boundary, strict=True
            )
        ]
        return MixedModelFit(
            coefficients=least_squares + shift,
            coefficient_influence=coefficient_influence,
            levels=levels,
            residual_variance=variance,
            variance_influence=variance_influence,
            loglik=-objective * self._objective_scale,
        )

    def _sum_products(self, level: int, left: Floats, right: Floats) -> Floats:
        """Return each cluster's weighted cross-products, shape (cluster_count, left, right)."""
        index, count = self._weights.row_clusters[level], self._weights.cluster_counts[level]
        weighted = left.T * self._row_weights[level]
        return np.stack([sum_by_group(index, right * row[:, None], count) for row in weighted], 1)

    def _build_products(self, residuals: Floats) -> _CrossProducts:
        levels = [
            np.concatenate([shared, self._sum_products(level, residuals[:, None], z).mT], axis=2)
            for level, (shared, z) in enumerate(zip(self._shared, self._z, strict=True))
        ]
        weighted = residuals * self._weights.overall[0]
        xe = weighted @ self._x
        return _CrossProducts(
            levels, np.block([[self._xx, xe[:, None]], [xe, weighted @ residuals]])
        )

    def _eliminate_levels(
        self, ratios: Sequence[Floats], products: _CrossProducts
    ) -> tuple[list[_EliminatedLevel], Floats]:
        """Integrate out each level. Also return the generalised cross-products of x and e."""
        weights, total = self._weights, products.total
        levels: list[_EliminatedLevel] = []
        for index, (ratio, sums) in enumerate(zip(ratios, products.levels, strict=True)):
            size = len(ratio)
            if levels:
                explained = _multiply_stacks(levels[-1].later[..., :size].mT, levels[-1].regression)
                sums = sums - self._sum_by_parent(explained)
            zz, later = sums[..., :size], sums[..., size:]
            shrinkage, log_determinants = _compute_shrinkage(ratio, zz)
            level = _EliminatedLevel(
                zz, later, _multiply_stacks(shrinkage, later), shrinkage, log_determinants
            )
            levels.append(level)
            width = len(total)
            weighted = later[..., -width:] * weights.overall[index + 1][:, None, None]
            total = total - weighted.reshape(-1, width).T @ level.regression[..., -width:].reshape(
                -1, width
            )
        return levels, total

    def _sum_by_parent(self, values: Floats) -> Floats:
        """Return the weighted sums of the inner clusters' `values` in each outer cluster."""
        weights = self._weights
        weighted = (values.T * weights.conditional[1]).T
        return sum_by_group(weights.parents[1], weighted, weights.cluster_counts[1])

    def _solve_profile(self, total: Floats) -> tuple[Floats, float]:
        """Return the optimal shift from the least squares coefficients, and residual variance."""
        shift = np.linalg.solve(total[:-1, :-1], total[:-1, -1])
        return shift, float((total[-1, -1] - shift @ total[:-1, -1]) / self._total_weight)

    def _evaluate_objective(
        self, parameters: Floats, products: _CrossProducts
    ) -> tuple[float, Floats]:
        """Return the negative profile log-likelihood per unit of cluster weight, with gradient."""
        factors = unpack_factors(parameters * self._parameter_scales, self._sizes)
        levels, total = self._eliminate_levels([each @ each.T for each in factors], products)
        shift, variance = self._solve_profile(total)
        deviance = self._total_weight * (np.log(2 * np.pi * variance) + 1)
        all_scores, gradients = self._compute_ratio_scores(levels, shift, variance), []
        for level, weights, scores, factor in zip(
            levels, self._weights.overall[1:], all_scores, factors, strict=True
        ):
            deviance += weights @ level.log_determinants
            gradients.append(vech(-2 * np.tensordot(weights, scores, 1) @ factor))
        gradient = np.concatenate(gradients) * self._parameter_scales
        return float(deviance) / 2 / self._objective_scale, gradient / self._objective_scale

    def _compute_ratio_scores(
        self, levels: Sequence[_EliminatedLevel], shift: Floats, variance: float
    ) -> list[Floats]:
        """Return each cluster's contribution to the derivative in the elements of its level's T."""
        coefficients = np.r_[-shift, 1]  # of x and e, in the residual
        scores: list[Floats] = []
        for level in reversed(levels):
            projection = np.eye(level.zz.shape[1]) - _multiply_stacks(level.zz, level.shrinkage)
            ze = level.later[..., -len(coefficients) :] @ coefficients
            outer_term: Floats | float = 0.0
            if level is not levels[-1]:
                # Take the expectation over the posterior of the outer cluster's effects.
                outer, parent = levels[-1], self._weights.parents[1]
                cross = level.later[..., : -len(coefficients)]
                ze -= np.matvec(cross, (outer.regression @ coefficients)[parent])
                loadings = _multiply_stacks(projection, cross)
                outer_term = _multiply_stacks(
                    _multiply_stacks(loadings, outer.shrinkage[parent]), loadings.mT
                )
            projected = _multiply_stacks(projection, ze[..., None])
            squares = projected * projected.mT / variance + outer_term
            scores.insert(0, (squares - _multiply_stacks(projection, level.zz)) / 2)
        return scores

    def _compute_scores(
        self, parameters: Floats, products: _CrossProducts, top_sums: Floats, variance: float
    ) -> Floats:
        """Return each top cluster's weighted scores of b and of `parameters`.

        `parameters` are the distinct elements of each T, and sigma^2 as a multiple of `variance`.
        `top_sums` are the top clusters' sums of 1, and then of e times x and e.
        """
        triangles = split_triangles(parameters[:-1], self._sizes)
        ratios = list(map(unvech, triangles, self._sizes, strict=True))
        levels, total = self._eliminate_levels(ratios, products)
        multiple, width = parameters[-1], len(total)
        ratio_scores = self._compute_ratio_scores(levels, np.zeros(width - 1), multiple * variance)
        sizes, sums, columns = top_sums[:, 0], top_sums[:, 1:].copy(), []
        for level, scores in zip(levels, ratio_scores, strict=True):
            explained = np.einsum(
                "ja,jap->jp", level.regression[..., -1], level.later[..., -width:]
            )
            scores = vech(scores) * get_vech_multiplicity(scores.shape[1])
            if level is not levels[-1]:
                explained, scores = self._sum_by_parent(explained), self._sum_by_parent(scores)
            sums -= explained
            columns.append(scores)
        sums /= multiple * variance
        stacked = np.column_stack([sums[:, :-1], *columns, (sums[:, -1] - sizes) / (2 * multiple)])
        return stacked * self._weights.overall[-1][:, None]

    def _compute_influence(
        self,
        residuals: Floats,
        ratios: Sequence[Floats],
        variance: float,
        are_on_boundary: Sequence[bool],
    ) -> tuple[Floats, Floats, Floats]:
        """Return each top cluster's influence on b, on the elements of each T, and on sigma^2.

        As in WeMix, the influence on b holds the variances fixed.
        """
        products, top = self._build_products(residuals), len(ratios) - 1
        top_sums = np.column_stack(
            [
                np.bincount(self._weights.row_clusters[top], self._row_weights[top]),
                self._sum_products(top, residuals[:, None], self._x)[:, 0],
                np.bincount(self._weights.row_clusters[top], self._row_weights[top] * residuals**2),
            ]
        )

        def compute_scores(parameters: Floats) -> Floats:
            return self._compute_scores(parameters, products, top_sums, variance)

        parameters = np.concatenate([*map(vech, ratios), [1.0]])
        scores, fixed_count = compute_scores(parameters), self._x.shape[1]
        fixed_block = self._eliminate_levels(ratios, products)[1][:-1, :-1] / variance
        coefficient_influence = np.linalg.solve(fixed_block, scores[:, :fixed_count].T).T

        # The information's columns for the variances are central differences of the total score.
        scales = [
            np.full(vech(ratio).shape, count / weights.sum() + np.diag(ratio).min())
            for ratio, count, weights in zip(
                ratios, self._weights.cluster_counts, self._row_weights, strict=True
            )
        ]
        steps = _RELATIVE_DIFFERENCE_STEP * np.concatenate([*scales, [1.0]])
        differences = [
            (compute_scores(parameters - step) - compute_scores(parameters + step)).sum(axis=0)
            for step in np.diag(steps)
        ]
        cross_block, variance_block = np.split(np.array(differences).T / (2 * steps), [fixed_count])
        information = np.block([[fixed_block, cross_block], [cross_block.T, variance_block]])
        free = find_free_parameters(fixed_count, [*self._sizes, 1], [*are_on_boundary, False])
        influence = solve_influence(information, scores, free)
        return coefficient_influence, influence[:, fixed_count:-1], influence[:, -1] * variance


def _multiply_stacks(left: Floats, right: Floats) -> Floats:
    """Return `left @ right`. Broadcasting is much faster than many products over one column."""
    return left * right if left.shape[-1] == 1 else left @ right


def _compute_shrinkage(ratio: Floats, zz: Floats) -> tuple[Floats, Floats]:
    """Return each cluster's map from z'e to its predicted effects, and log |I + T z'z|."""
    inflation = np.eye(len(ratio)) + _multiply_stacks(ratio, zz)
    if len(ratio) == 1:  # much faster than many 1 x 1 factorisations
        return ratio / inflation, np.log(inflation[:, 0, 0])
    return np.linalg.inv(inflation) @ ratio, np.linalg.slogdet(inflation)[1]


def _minimize_objective(
    objective: Callable[[Floats], tuple[float, Floats]], start: Floats
) -> tuple[Floats, float]:
    """Return the minimiser and the minimum of an objective that also gives its gradient."""

    # The search is in the inverse hyperbolic sines, in which a large ratio is still few steps away.
    def evaluate_point(point: Floats) -> ObjectiveEvaluation:
        value, gradient = objective(np.sinh(point))
        return ObjectiveEvaluation(-value, -gradient * np.cosh(point), lambda vector: vector / 2)

    with use_progress_listener(None):
        search = maximize_lbfgs(
            evaluate_point,
            np.arcsinh(start),
            tolerance=_DECREMENT_TOLERANCE,
            noise=_OBJECTIVE_NOISE,
        )
    parameters = np.sinh(search.parameters)
    value, gradient = objective(parameters)
    if not np.abs(gradient).max() * (1 + np.abs(parameters).max()) < _MAX_FINAL_GRADIENT:
        raise InestimableError(
            "the variances did not converge; does the outcome vary within clusters?"
        )
    return parameters, value
