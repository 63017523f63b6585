"""The families whose fixed effects are eliminated from the normal equations, in every replicate."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, override

import numpy as np

from proficio.analysis.regression.binary import LogitEstimator, ProbitEstimator
from proficio.analysis.regression.cross_products import invert_gram_matrices
from proficio.analysis.regression.fixed_effects import WithinModelMatrix
from proficio.analysis.regression.glm import GeneralizedLinearEstimator
from proficio.analysis.regression.linear import LinearEstimator
from proficio.analysis.regression.m_estimator import (
    CoefficientChanges,
    CoefficientLayout,
    MEstimator,
    RegressionFit,
)
from proficio.analysis.regression.poisson import PoissonEstimator
from proficio.analysis.regression.replicate_refits import split_rows, sum_outer_products
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.grouped import sum_by_group
from proficio.numerics.matrices import unvech
from proficio.options.analysis import RegressionFamilyName
from proficio.survey.weighting import InestimableError, PerturbedEstimate, ReplicatedWeights

_TINY = np.finfo(float).tiny
_MAX_ITERATIONS = 40
_MAX_STEP = 1.0  # in the linear predictor
_STEP_TOLERANCE = 1e-5  # Newton's method leaves an error of about the square of its last step
_LIMIT_EFFECT = 100.0  # stands for the infinite effect of a level whose outcomes are all 0 or all 1


class WithinEstimator(LinearEstimator):
    """Least squares with a `WithinModelMatrix`. R-squared includes the fixed effects."""

    has_refit_limit = True
    matrix: WithinModelMatrix

    @property
    @override
    def parameter_count(self) -> int:
        return len(self.matrix.names) + self.matrix.fixed_effects.parameter_count

    @override
    def compute_residuals(self, outcome: Floats, parameters: Floats) -> Floats:
        residuals = np.atleast_2d(super().compute_residuals(outcome, parameters))
        within = self.matrix.fixed_effects.subtract_effects(residuals.T, self.shares)
        return within.T.reshape(outcome.shape)

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        return (outcome - self.shares @ outcome) ** 2 / 2

    @override
    def refit_outcomes(
        self, outcomes: Floats, weights: ReplicatedWeights
    ) -> Iterator[RegressionFit]:
        basis, transform = self.matrix.basis, self.matrix.transform
        size, fixed_effects = basis.shape[1], self.matrix.fixed_effects
        centered = outcomes - (outcomes @ self.shares)[:, None]
        parameters = np.array([self.fit_parameters(row, row) for row in centered])
        residuals = self.compute_residuals(centered, parameters)
        values, moments = np.hstack([basis, residuals.T]), np.vstack([centered, centered**2]).T
        all_products, all_moments = [], []
        for batch in weights.iterate_replicate_batches():
            shares = batch / batch.sum(axis=1, keepdims=True).clip(min=np.finfo(float).tiny)
            all_products += [fixed_effects.compute_within_products(values, row) for row in shares]
            all_moments.append(shares @ moments)

        products = np.array(all_products)
        inverses, is_undetermined = invert_gram_matrices(
            products[:, :size, :size], transform, np.eye(size)
        )
        scores = products[:, :size, size:]
        steps = inverses @ scores  # (replicate_count, size, pv_count)
        squares = products.diagonal(axis1=1, axis2=2)[:, size:] - (steps * scores).sum(axis=1)
        means, mean_squares = np.split(np.vstack(all_moments), 2, axis=1)
        replicate_r_squared = 1 - squares / (mean_squares - means**2)
        r_squared = 1 - (residuals**2 @ self.shares) / (centered**2 @ self.shares)
        for index, value in enumerate(r_squared[:, None]):
            yield RegressionFit(
                PerturbedEstimate(transform @ parameters[index], steps[..., index] @ transform.T),
                PerturbedEstimate(value, replicate_r_squared[:, [index]] - value),
                is_undetermined,
            )


class _ProfileFit(NamedTuple):
    """Fits under several weights, each with the slopes' parameters and then the levels' effects."""

    parameters: Floats
    last_steps: Floats
    is_undetermined: Mask


class WithinGeneralizedEstimator(GeneralizedLinearEstimator):
    """A generalised linear model with one absorbed factor, whose effects follow the parameters.

    A level whose outcomes are all at a bound has an infinite effect, and predicts its rows
    perfectly. It then has no weight in the fit of the slopes.
    """

    has_refit_limit = True
    matrix: WithinModelMatrix

    @cached_property
    @override
    def layout(self) -> CoefficientLayout:
        matrix = self.matrix
        transform = np.pad(matrix.transform, [(0, 0), (0, matrix.fixed_effects.parameter_count)])
        return CoefficientLayout(matrix.labels, range(len(matrix.labels)), transform)

    @property
    @override
    def parameter_count(self) -> int:
        return len(self.matrix.names) + self.matrix.fixed_effects.parameter_count

    @override
    def compute_predictor(self, parameters: Floats) -> Floats:
        """Also accept one column of `parameters` for each replicate."""
        slopes, effects = np.split(parameters, [len(self.matrix.names)])
        return self.matrix.basis @ slopes + effects[self.matrix.fixed_effects.main_index]

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        shares, size = self.shares[:, None], len(self.matrix.names)
        if self._find_limits(outcome, shares).all():
            raise InestimableError("the outcome does not vary within the absorbed levels")
        effects = self.compute_link(self._average_levels(outcome, shares)[:, 0])
        fit = self._run_newton(
            outcome, shares, np.r_[np.zeros(size), np.nan_to_num(effects, posinf=0, neginf=0)]
        )
        if fit.is_undetermined.any():
            raise self.build_separation_error(np.pad(fit.last_steps[0], (0, len(effects))))
        return fit.parameters[0]

    @override
    def linearize_coefficients(self, outcome: Floats, parameters: Floats) -> Floats:
        basis = self.matrix.basis
        slope, information = self.differentiate_rows(outcome, self.compute_predictor(parameters))
        within = self.matrix.fixed_effects.subtract_effects(basis, information)
        scores = self.weights.perturb_totals(within * slope[:, None]) / self.weights.total
        hessian = within.T @ (within * information[:, None])
        return scores @ np.linalg.solve(hessian, self.matrix.transform.T)

    @override
    def refit_replicates(
        self, outcome: Floats, parameters: Floats, weights: ReplicatedWeights
    ) -> CoefficientChanges:
        start, blocks = np.where(np.abs(parameters) < _LIMIT_EFFECT, parameters, 0), []
        for batch in weights.iterate_replicate_batches():
            fit = self._run_newton(outcome, np.divide(batch.T, weights.total, order="C"), start)
            changes = (fit.parameters - parameters) @ self.layout.transform.T
            blocks.append(CoefficientChanges(changes, fit.is_undetermined))
        return CoefficientChanges.concatenate(blocks)

    def differentiate_rows(self, outcome: Floats, predictor: Floats) -> tuple[Floats, Floats]:
        """Return each row's score and weighted expected information, in its linear predictor."""
        is_finite = self._find_limits(outcome, self.shares[:, None])[:, 0] == 0
        is_used = is_finite[self.matrix.fixed_effects.main_index]
        predictor, exposure = predictor * is_used, self.matrix.exposure * is_used
        scores, _ = self.differentiate_loglik(predictor, exposure, outcome * is_used)
        shares = self.shares * exposure
        means = self.compute_mean(predictor)
        return scores, self.differentiate_loglik(predictor, shares, shares * means)[1]

    def solve_effects(self, outcome: Floats, weights: Floats, predictor: Floats) -> Floats:
        """Return each row's effect, given the other terms' `predictor` (rows x fits)."""
        index, limits = self.matrix.fixed_effects.main_index, self._find_limits(outcome, weights)
        level_means = self.sum_levels(predictor) / np.bincount(index)[:, None]
        start = self.compute_link(self._average_levels(outcome, weights))
        effects = np.where(limits == 0, start, 0) - level_means
        weights = weights * (limits == 0)[index]
        weighted_outcome, weights = weights * outcome[:, None], self._apply_exposure(weights)
        for _ in range(_MAX_ITERATIONS):
            slope, curvature = self.differentiate_loglik(
                predictor + effects[index], weights, weighted_outcome
            )
            steps = self.sum_levels(slope) / np.maximum(self.sum_levels(curvature), _TINY)
            effects += steps.clip(-_MAX_STEP, _MAX_STEP)
            if np.abs(steps).max() < _STEP_TOLERANCE:
                break
        return (effects + limits * _LIMIT_EFFECT)[index]

    def sum_levels(self, values: Floats) -> Floats:
        """Return the sums of `values` (row_count, ...) in each absorbed level."""
        effects = self.matrix.fixed_effects
        return sum_by_group(effects.main_index, values, effects.parameter_count)

    def _average_levels(self, outcome: Floats, shares: Floats) -> Floats:
        totals = self.sum_levels(self._apply_exposure(shares))
        return self.sum_levels(shares * outcome[:, None]) / totals

    def _apply_exposure(self, shares: Floats) -> Floats:
        return shares * np.reshape(self.matrix.exposure, (-1, 1))

    def _find_limits(self, outcome: Floats, shares: Floats) -> Floats:
        """Return the sign of each level's infinite effect or 0, for each column of `shares`."""
        has_lower, has_upper = (
            self.sum_levels(shares * (outcome != bound)[:, None]) > 0
            for bound in (self.max_mean, 0)
        )
        return np.where(has_upper, 1.0 - has_lower, -1.0)

    def _run_newton(self, outcome: Floats, shares: Floats, start: Floats) -> _ProfileFit:
        """Fit each column of `shares`. The effects' block of the Hessian is diagonal."""
        basis, transform = self.matrix.basis, self.matrix.transform
        size, limits = basis.shape[1], self._find_limits(outcome, shares)
        shares = shares * (limits == 0)[self.matrix.fixed_effects.main_index]
        weighted_outcome, shares = shares * outcome[:, None], self._apply_exposure(shares)
        parameters = np.repeat(start[:, None], shares.shape[1], axis=1)
        is_undetermined = np.zeros((shares.shape[1], size), dtype=bool)
        for _ in range(_MAX_ITERATIONS):
            slope, curvature = self.differentiate_loglik(
                self.compute_predictor(parameters), shares, weighted_outcome
            )
            # Shapes are (replicate_count, level_count) and (replicate_count, size, level_count).
            totals = np.maximum(self.sum_levels(curvature).T, _TINY)
            level_steps = self.sum_levels(slope).T / totals
            cross = np.stack(
                [self.sum_levels(curvature * column[:, None]).T for column in basis.T], 1
            )
            products = sum(
                sum_outer_products(basis[rows], curvature[rows])
                for rows in split_rows(len(basis), size)
            )
            hessians = unvech(np.asarray(products), size) - (cross / totals[:, None]) @ cross.mT
            inverses, is_singular = invert_gram_matrices(hessians, transform, np.eye(size))
            is_undetermined |= is_singular
            steps = np.matvec(inverses, slope.T @ basis - np.matvec(cross, level_steps))
            level_steps -= np.vecmat(steps, cross) / totals
            sizes = np.abs(steps).max(axis=1, keepdims=True)
            scale = _MAX_STEP / np.maximum(sizes, _MAX_STEP)
            parameters += np.hstack(
                [steps * scale, (level_steps * scale).clip(-_MAX_STEP, _MAX_STEP)]
            ).T
            if (
                max(sizes.max(), np.abs(level_steps).max()) < _STEP_TOLERANCE
                or is_undetermined.all()
            ):
                break
        max_step = _STEP_TOLERANCE * np.linalg.norm(transform, axis=1, ord=1)
        is_undetermined |= ~(np.abs(steps @ transform.T) <= max_step)
        parameters[size:] = np.where(limits == 0, parameters[size:], limits * _LIMIT_EFFECT)
        # A direction that became singular has diverged, and no longer takes steps.
        directions = np.where(is_singular.any(axis=1, keepdims=True), parameters[:size].T, steps)
        return _ProfileFit(parameters.T, directions, is_undetermined)


class WithinLogitEstimator(WithinGeneralizedEstimator, LogitEstimator):
    """The logistic link, with absorbed effects."""


class WithinProbitEstimator(WithinGeneralizedEstimator, ProbitEstimator):
    """The normal link, with absorbed effects."""


class WithinPoissonEstimator(WithinGeneralizedEstimator, PoissonEstimator):
    """The log link, with absorbed effects."""


WITHIN_FAMILIES: frozendict[RegressionFamilyName, type[MEstimator]] = frozendict(
    {
        "gaussian": WithinEstimator,
        "logit": WithinLogitEstimator,
        "probit": WithinProbitEstimator,
        "poisson": WithinPoissonEstimator,
    }
)
