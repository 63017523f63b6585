"""Weighted least squares."""

from collections.abc import Iterator
from functools import cached_property
from typing import override

import numpy as np

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.m_estimator import EncodedOutcome, MEstimator, RegressionFit
from proficio.analysis.regression.predictors import GroupModelMatrix
from proficio.formulas.matrix import INTERCEPT
from proficio.numerics.arrays import Floats
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.weighting import DomainWeights, PerturbedEstimate, ReplicatedWeights
lazy from proficio.analysis.regression.cross_products import iterate_cross_products


class LinearEstimator(MEstimator):
    """The loss is half the squared residual."""

    title = "Linear regression"
    aliases = ("linear",)
    r_squared_name = "R-squared"
    has_outcome_unit = True
    has_refit_limit = False

    def compute_residuals(self, outcome: Floats, parameters: Floats) -> Floats:
        """Return the residuals of one PV, or of each row of `outcome` and `parameters`."""
        return outcome - parameters @ self._basis_rows

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        return self.compute_residuals(outcome, parameters) ** 2 / 2

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        mean = self.shares @ outcome if INTERCEPT in self.matrix.names else 0.0
        return (outcome - mean) ** 2 / 2

    @override
    def compute_scores(self, outcome: Floats, parameters: Floats) -> Floats:
        return (self._basis_rows * self.compute_residuals(outcome, parameters)).T

    @override
    def compute_hessian(self, outcome: Floats, parameters: Floats) -> Floats:
        return self._gram

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        return np.linalg.solve(self._gram, self._weighted_basis_rows @ outcome)

    @override
    def estimate_coefficients(
        self, outcomes: Floats, perturbed_count: int
    ) -> Iterator[RegressionFit]:
        if (
            isinstance(self.weights, ReplicatedWeights)
            and perturbed_count
            and not self.exceeds_refit_limit
        ):
            yield from self.refit_outcomes(outcomes[:perturbed_count], self.weights)
            outcomes, perturbed_count = outcomes[perturbed_count:], 0
        yield from super().estimate_coefficients(outcomes, perturbed_count)

    @cached_property
    def _basis_rows(self) -> Floats:
        """The transposed basis, contiguous so that products with a row vector are fast."""
        return np.ascontiguousarray(self.matrix.basis.T)

    @cached_property
    def _weighted_basis_rows(self) -> Floats:
        return self._basis_rows * self.shares

    @cached_property
    def _gram(self) -> Floats:
        return self._weighted_basis_rows @ self._basis_rows.T

    def refit_outcomes(
        self, outcomes: Floats, weights: ReplicatedWeights
    ) -> Iterator[RegressionFit]:
        """Fit all PVs in all replicates exactly, from one pass over the replicate weights."""
        basis_rows, gram, transform = self._basis_rows, self._gram, self.matrix.transform
        parameters = np.linalg.solve(gram, self._weighted_basis_rows @ outcomes.T).T
        columns = np.vstack([basis_rows, outcomes])
        residuals = columns[len(basis_rows) :]
        residuals -= parameters @ basis_rows
        # `constant` gives a fit of 1 in every row, so `centered` gives the fit minus its mean.
        constant: Floats = np.zeros(len(gram))
        if INTERCEPT in self.matrix.names:
            constant = np.linalg.solve(gram, self._weighted_basis_rows.sum(axis=1))
        centered = parameters - np.outer(outcomes @ self.shares, constant)
        residual_squares = np.array([(row * row) @ self.shares for row in residuals])
        total_squares = residual_squares + np.vecdot(centered @ gram, centered)

        # The changes have the shape (pv_count, replicate_count, ...).
        coefficient_changes, loss_changes, masks = [], [], []
        for sample in iterate_cross_products(self.matrix, columns, weights):
            scores = sample.score_changes
            steps = (sample.gram_inverses @ scores[..., None])[..., 0]
            coefficient_changes.append(steps @ (transform @ sample.row_space).T)
            masks.append(sample.is_undetermined)

            sample_constant, fits = constant @ sample.row_space, centered @ sample.row_space
            fit_scores = (sample.gram_changes @ fits.T).transpose(2, 0, 1)
            weight_totals = 1 + sample.gram_changes @ sample_constant @ sample_constant
            total_changes = sample.square_changes + np.vecdot(
                2 * scores + fit_scores, fits[:, None]
            )
            total_changes -= ((scores + fit_scores) @ sample_constant) ** 2 / weight_totals
            residual_changes = sample.square_changes - np.vecdot(steps, scores)
            loss_changes.append(np.stack([residual_changes, total_changes], axis=-1))

        losses = np.column_stack([residual_squares, total_squares])
        pv_changes = zip(np.hstack(coefficient_changes), np.hstack(loss_changes), strict=True)
        for index, (coefficient_change, loss_change) in enumerate(pv_changes):
            yield RegressionFit(
                PerturbedEstimate(transform @ parameters[index], coefficient_change),
                self.estimate_r_squared(PerturbedEstimate(losses[index], loss_change)),
                np.vstack(masks),
            )


def create_linear_estimator(
    matrix: GroupModelMatrix, weights: DomainWeights, outcome: AnalysisVariable
) -> LinearEstimator:
    """Return the estimator of one equation of a larger model."""
    shares = weights.full_weights / weights.total
    return LinearEstimator(
        matrix, weights, shares, EncodedOutcome(outcome), SurveyRegressionOptions()
    )
