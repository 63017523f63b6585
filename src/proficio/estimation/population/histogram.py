"""The histogram population: a free distribution on the grid for each group, without predictors."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, override

import numpy as np
from scipy.linalg import block_diag

from proficio.estimation.grid import Grid
from proficio.estimation.integration.site_updates import MIN_CAVITY_SD_IN_STEPS
from proficio.estimation.measurement.base import MeasurementInformation
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.base import (
    NormalFit,
    PopulationModel,
    PopulationState,
    SecondStage,
)
from proficio.estimation.residuals import HistogramResiduals
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.lbfgs import ObjectiveEvaluation
lazy from proficio.estimation.population.free_weights import FreeWeights, PosteriorSums

SMOOTHING = 0.002  # of `FreeWeights`


@dataclass(frozen=True)
class HistogramPopulationModel(PopulationModel):
    """The parameters are those of `FreeWeights` on a fixed `grid`."""

    grid: Grid

    needs_posterior_weights: ClassVar[bool] = True
    supports_predictors: ClassVar[bool] = False
    supports_several_scales: ClassVar[bool] = False

    @classmethod
    @override
    def from_normal_fit(cls, fit: NormalFit) -> SecondStage:
        # This model constrains the first group's mean, and not the sample's.
        measurement_start, population, grid = fit.measurement_model.shift_origin_to_intercept(
            fit.measurement_parameters, fit.population, fit.grid
        )
        model = cls(fit.population_model.sample, fit.population_model.identification, grid)
        start = model._free_weights.compute_normal_start(
            means=model._group_rows @ population.coefficients,
            variances=np.maximum(population.covariance[:, 0], 2 * grid.step**2),
        )
        return SecondStage(model, np.r_[measurement_start, start], grid, is_grid_fixed=True)

    @override
    def compute_population(self, parameters: Floats) -> PopulationParameters:
        histogram, points = self._free_weights.compute_weights(parameters), self.grid.points
        means = histogram @ points
        variances = histogram @ points**2 - means**2
        return PopulationParameters(
            coefficients=self._means_to_coefficients @ means[:, None],
            covariance=variances[:, None, None],
            residuals=HistogramResiduals(histogram),
        )

    @override
    def evaluate_objective(self, state: PopulationState) -> ObjectiveEvaluation:
        if state.population.covariance.min() < (MIN_CAVITY_SD_IN_STEPS * self.grid.step) ** 2:
            # The integral is invalid for a histogram that has collapsed onto one node.
            return ObjectiveEvaluation(-np.inf, np.zeros_like(state.parameters), np.copy)
        histogram = self._free_weights.compute_weights(state.parameters)
        penalized = self._free_weights.evaluate_objective(
            state.parameters, histogram, self._sum_posteriors(state)
        )
        value = state.integral.loglik + penalized.value
        return ObjectiveEvaluation(value, penalized.gradient, penalized.precondition)

    @override
    def sum_scores(self, state: PopulationState, unit_index: Ints, unit_count: int) -> Floats:
        sample, histogram = self.sample, self._free_weights.compute_weights(state.parameters)
        students = np.flatnonzero(unit_index >= 0)
        group_index = sample.group_index[students]
        posteriors = state.posterior_weights.extract_site(0, students)
        scores = posteriors - sample.weights[students, None] * histogram[group_index]
        return self._free_weights.sum_scores(
            histogram, scores, group_index, unit_index[students], unit_count
        )

    @property
    @override
    def has_analytic_information(self) -> bool:
        return True

    @override
    def compute_information(self, state: PopulationState) -> Floats:
        histogram = self._free_weights.compute_weights(state.parameters)
        return block_diag(
            *self._free_weights.compute_information(histogram, self._sum_posteriors(state))
        )

    @override
    def compute_cross_information(
        self, state: PopulationState, measurement: MeasurementInformation
    ) -> Floats:
        free_weights = self._free_weights
        jacobian = free_weights.compute_jacobian(free_weights.compute_weights(state.parameters))
        covariances = [measurement.sum_node_covariances(members) for members in self._group_members]
        return -np.hstack(list(np.array(covariances) @ jacobian))

    @override
    def compute_gauge_information(self, parameters: Floats) -> Floats:
        return self._free_weights.compute_gauge_information()

    @override
    def map_perturbations(self, parameters: Floats, perturbations: Floats) -> Floats:
        histogram, points = self._free_weights.compute_weights(parameters), self.grid.points
        by_group = perturbations.reshape(len(perturbations), *histogram.shape).swapaxes(0, 1)
        jacobian = self._free_weights.compute_jacobian(histogram)
        weight_changes = by_group @ jacobian.mT * histogram[:, None]
        mean_changes = (weight_changes @ points).T
        variance_changes = (weight_changes @ points**2).T - 2 * (histogram @ points) * mean_changes
        return np.hstack([mean_changes @ self._means_to_coefficients.T, variance_changes])

    @override
    def count_effective_parameters(self, state: PopulationState) -> int:
        histogram = self._free_weights.compute_weights(state.parameters)
        return self._free_weights.count_effective_parameters(histogram, self._sum_posteriors(state))

    def _sum_posteriors(self, state: PopulationState) -> PosteriorSums:
        counts, outer_products = [], []
        for members in self._group_members:
            rows = state.posterior_weights.extract_site(0, members).astype(float)
            counts.append(rows.sum(axis=0))
            rows /= np.sqrt(self.sample.weights[members, None])
            outer_products.append(rows.T @ rows)
        return PosteriorSums(np.array(counts), np.array(outer_products))

    @cached_property
    def _free_weights(self) -> FreeWeights:
        """Only the first group can have a fixed mean or variance."""
        points, identification = self.grid.points, self.identification
        functions = np.column_stack([np.ones_like(points), points, points**2 - 1])
        is_fixed = [True, identification.is_mean_fixed[0], identification.is_variance_fixed[0]]
        constraints = (functions[:, is_fixed], *[functions[:, :1]] * (self.sample.group_count - 1))
        return FreeWeights(points, constraints, SMOOTHING)

    @cached_property
    def _group_members(self) -> list[Ints]:
        return self.sample.list_group_members()

    @cached_property
    def _group_rows(self) -> Floats:
        """Each group's row of the model matrix."""
        return self.sample.model_matrix[np.unique(self.sample.group_index, return_index=True)[1]]

    @cached_property
    def _means_to_coefficients(self) -> Floats:
        return np.linalg.pinv(self._group_rows)
