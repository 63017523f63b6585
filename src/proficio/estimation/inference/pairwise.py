"""The two-stage estimator of Dire and AM: each scale alone, then each correlation alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import override

import numpy as np

from proficio.errors import ProficioError
from proficio.estimation.inference.base import LikelihoodEstimator
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.integration.expectation_propagation import estimate_loglik_noise
from proficio.estimation.integration.gaussian_sites import create_flat_sites
from proficio.estimation.integration.integral import integrate_persons
from proficio.estimation.integration.posterior import run_expectation_propagation
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.covariance_information import compute_covariance_information
from proficio.estimation.population.covariance_scores import sum_covariance_scores
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.lbfgs import ObjectiveEvaluation, maximize_lbfgs

NO_MODEL_COVARIANCE = (
    "Pairwise estimates of several scales have no model-based covariance. Use variance='robust', "
    "or method='joint'."
)
# The positions of the covariance and of the two variances in the vech of a 2 x 2 matrix.
_COVARIANCE, _VARIANCES = 1, slice(None, None, 2)
_INITIAL_ANGLE = 1.0  # a correlation of 0.84
_TOLERANCE = 1e-8


@dataclass(frozen=True)
class PairwiseEstimator(LikelihoodEstimator):
    """One fit for each scale, and a table of all scales on one grid for the pairs.

    A univariate estimate vector has the coefficients, followed by the variance.
    """

    univariate_estimators: tuple[JointEstimator, ...]
    sample: ModelSample
    likelihood_table: LikelihoodTable

    @cached_property
    def population(self) -> PopulationParameters:
        """The estimates, whose covariance need not be positive semidefinite."""
        estimates = [estimator.get_estimates() for estimator in self.univariate_estimators]
        return self._fit_covariances(np.stack(estimates, axis=1), self.sample)

    @override
    def get_estimates(self) -> Floats:
        return self.population.to_vector()

    @override
    def compute_influence(self, unit_index: Ints, unit_count: int) -> Floats:
        """A covariance's influence includes its dependence on the univariate estimates."""
        univariate = np.stack(
            [
                estimator.compute_influence(unit_index, unit_count)
                for estimator in self.univariate_estimators
            ],
            axis=2,
        )
        influence = self._assemble_rows(univariate)
        sample = replace(self.sample, loadings=np.eye(2))
        # The information is in the basis, and the univariate influence in the model's columns.
        columns_to_basis = np.linalg.pinv(sample.basis_transform)
        for pair in map(list, combinations(range(self.sample.scale_count), 2)):
            population = self.population.select_scales(pair)
            table = self.likelihood_table.select_sites(pair)
            integral = run_expectation_propagation(table, sample, population).integral
            [cross], [information] = compute_covariance_information(sample, population, integral)
            [scores] = sum_covariance_scores(sample, integral, unit_index, unit_count)
            coefficient_influence = columns_to_basis @ univariate[:, :-1, pair]
            score = scores[:, 0, _COVARIANCE]
            score -= coefficient_influence.reshape(unit_count, -1) @ cross[:, _COVARIANCE]
            score -= univariate[:, -1, pair] @ information[_COVARIANCE, _VARIANCES]
            influence[:, self._locate_element(*pair)] = (
                score / information[_COVARIANCE, _COVARIANCE]
            )
        return influence

    @override
    def compute_model_deviations(self) -> Floats:
        raise ProficioError(NO_MODEL_COVARIANCE)

    @override
    def compute_null_space(self) -> Floats:
        indicators = np.eye(self.sample.scale_count)
        rows = [
            estimator.compute_null_space()[..., None] * indicator
            for estimator, indicator in zip(self.univariate_estimators, indicators, strict=True)
        ]
        return self._assemble_rows(np.concatenate(rows))

    @override
    def refit_with_weights(self, ratio: Floats) -> Floats:
        refits = [estimator.refit_with_weights(ratio) for estimator in self.univariate_estimators]
        sample = self.sample.multiply_weights(ratio)
        return self._fit_covariances(np.stack(refits, axis=1), sample).to_vector()

    @property
    def _element_count(self) -> int:
        return self.sample.scale_count * (self.sample.scale_count + 1) // 2

    def _locate_element(self, first: int, second: int) -> int:
        """Return the negative index among the estimates of the element with first <= second."""
        return second * (second + 1) // 2 + first - self._element_count

    def _assemble_rows(self, univariate: Floats) -> Floats:
        """Arrange (row_count, column_count + 1, scale_count) as estimates with covariances 0."""
        row_count, estimate_count, scale_count = univariate.shape
        coefficients = univariate[:, :-1].reshape(row_count, (estimate_count - 1) * scale_count)
        rows = np.hstack([coefficients, np.zeros((row_count, self._element_count))])
        variance_indices = [self._locate_element(scale, scale) for scale in range(scale_count)]
        rows[:, variance_indices] = univariate[:, -1]
        return rows

    def _fit_covariances(self, univariate: Floats, sample: ModelSample) -> PopulationParameters:
        """Complete the `univariate` estimates, shape (column_count + 1, scale_count)."""
        population = PopulationParameters(univariate[:-1], np.diag(univariate[-1])[None])
        pair_sample = replace(sample, loadings=np.eye(2))
        for first, second in combinations(range(sample.scale_count), 2):
            pair = [first, second]
            covariance = _fit_covariance(
                self.likelihood_table.select_sites(pair),
                pair_sample,
                population.select_scales(pair),
            )
            population.covariance[0, pair, pair[::-1]] = covariance
        return population


def _fit_covariance(
    table: LikelihoodTable, sample: ModelSample, marginals: PopulationParameters
) -> float:
    """Return the covariance of two scales, given the coefficients and variances in `marginals`.

    The parameter is the arcsine of the correlation, so a correlation of 1 is an interior point.
    """
    variances, weights = np.diag(marginals.covariance[0]), sample.weights
    sd_product = float(np.sqrt(variances.prod()))
    sites = create_flat_sites(table)

    def evaluate_angle(angle: Floats) -> ObjectiveEvaluation:
        covariance = np.diag(variances) + sd_product * np.sin(angle) * (1 - np.eye(2))
        population = replace(marginals, covariance=covariance[None])
        integral = integrate_persons(table, sample, population, sites, sweeps=2)
        scores = sd_product * (integral.gradient.prod(axis=0) - integral.curvature[0, 1])
        information = weights @ scores**2 * np.cos(angle) ** 2 + abs(weights @ scores) + 1e-9
        return ObjectiveEvaluation(
            integral.loglik, weights @ scores * np.cos(angle), lambda vector: vector / information
        )

    result = maximize_lbfgs(
        evaluate_angle,
        np.array([_INITIAL_ANGLE]),
        tolerance=_TOLERANCE,
        noise=estimate_loglik_noise(table.person_count, 2),
    )
    if not result.converged:
        raise ProficioError("A pairwise correlation did not converge. Use method='joint'.")
    return sd_product * float(np.sin(result.parameters[0]))
