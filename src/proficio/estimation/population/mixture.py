"""A linear predictor and cluster effects, with a free residual distribution in each group."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, override

import numpy as np
from scipy.linalg import block_diag

from proficio.estimation.grid import Grid
from proficio.estimation.integration.integral import Integral
from proficio.estimation.integration.mixture_integrator import (
    COMPONENT_PROBABILITIES,
    VARIANCE_SCORE_EXCESS,
)
from proficio.estimation.measurement.base import MetricDirections
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.population.base import NormalFit, PopulationState, SecondStage
from proficio.estimation.population.covariance_levels import CovarianceStatistics
from proficio.estimation.population.normal import NormalPopulationModel
from proficio.estimation.residuals import (
    COMPONENT_MEANS,
    COMPONENT_SD,
    MixtureResiduals,
    ResidualDistribution,
)
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.lbfgs import ObjectiveEvaluation
lazy from proficio.estimation.population.free_weights import FreeWeights, PosteriorSums
lazy from proficio.numerics.grouped import sum_by_group

SMOOTHING = 0.005  # of `FreeWeights`
# The variance of the components' means, for a total variance of 1.
_LATTICE_VARIANCE = 1 - COMPONENT_SD**2
# The step of the grid is at most this share of a component's SD, but at least this share of the
# normal fit's step.
_MAX_STEP_PER_SD, _MIN_STEP_RATIO = 1.0, 0.3
# The components are about one step wide, and cluster nodes are placed for normal residuals.
_NOISE_PER_STUDENT = 1e-5
# The largest relative change of a weight in `draw_residuals`, which keeps it positive.
_MAX_WEIGHT_CHANGE = 0.95


@dataclass(frozen=True)
class MixturePopulationModel(NormalPopulationModel):
    """The parameters are the normal model's, and then those of `FreeWeights`.

    The weights describe the standardised residual, so the covariances keep their meaning.
    """

    supports_several_scales: ClassVar[bool] = False

    @classmethod
    @override
    def from_normal_fit(cls, fit: NormalFit) -> SecondStage:
        normal_model, grid = fit.population_model, fit.grid
        model = cls(**{each.name: getattr(normal_model, each.name) for each in fields(cls)})
        zeros = np.zeros((model.sample.group_count, 1))
        start = np.r_[
            fit.measurement_parameters,
            normal_model.compute_refit_start(fit.population_parameters),
            model._free_weights.compute_normal_start(zeros, zeros + _LATTICE_VARIANCE),
        ]
        max_step = _MAX_STEP_PER_SD * COMPONENT_SD * np.sqrt(fit.population.covariance.min())
        if grid.step > max_step and not fit.is_grid_fixed:
            grid = Grid.from_step(grid.low, grid.high, max(max_step, _MIN_STEP_RATIO * grid.step))
        return SecondStage(model, start, grid, fit.is_grid_fixed)

    @override
    def compute_refit_start(self, parameters: Floats) -> Floats:
        return np.r_[super().compute_refit_start(parameters), parameters[self._shape_columns]]

    @override
    def improve_start(self, state: PopulationState, step: Floats) -> Floats | None:
        return None

    @override
    def can_warm_start(self, identification: Identification) -> bool:
        return False

    @override
    def compute_population(self, parameters: Floats) -> PopulationParameters:
        weights = self._free_weights.compute_weights(parameters[self._shape_columns])
        return replace(super().compute_population(parameters), residuals=MixtureResiduals(weights))

    @override
    def evaluate_objective(self, state: PopulationState) -> ObjectiveEvaluation:
        normal, columns = super().evaluate_objective(state), self._shape_columns
        shape = self._free_weights.evaluate_objective(
            state.parameters[columns], _get_weights(state), self._sum_posteriors(state)
        )
        return ObjectiveEvaluation(
            normal.value + shape.value,
            np.r_[normal.gradient, shape.gradient],
            lambda vector: np.r_[normal.precondition(vector), shape.precondition(vector[columns])],
        )

    @override
    def list_metric_directions(
        self, state: PopulationState, measurement: MetricDirections
    ) -> list[Floats]:
        padding = 0, self._free_weights.parameter_count
        directions = super().list_metric_directions(state, measurement)
        return [np.pad(direction, padding) for direction in directions]

    @override
    def estimate_loglik_noise(self) -> float:
        return max(super().estimate_loglik_noise(), _NOISE_PER_STUDENT * self.sample.student_count)

    @override
    def sum_scores(self, state: PopulationState, unit_index: Ints, unit_count: int) -> Floats:
        sample, weights, students = self.sample, _get_weights(state), unit_index >= 0
        group_index = sample.group_index[students]
        probabilities = state.integral.site_posterior.residual_scores[COMPONENT_PROBABILITIES]
        scores = (probabilities.T[students] - weights[group_index]) * sample.weights[students, None]
        shape_scores = self._free_weights.sum_scores(
            weights, scores, group_index, unit_index[students], unit_count
        )
        return np.hstack([super().sum_scores(state, unit_index, unit_count), shape_scores])

    @property
    @override
    def has_analytic_information(self) -> bool:
        return False

    @override
    def compute_information_block(self, state: PopulationState) -> tuple[int, Floats]:
        weight_count = self._free_weights.parameter_count
        if self.sample.clusters is not None or weight_count < self.sample.basis_count:
            return super().compute_information_block(state)
        sums = self._sum_posteriors(state)
        blocks = self._free_weights.compute_information(_get_weights(state), sums)
        return len(state.parameters) - weight_count, block_diag(*blocks)

    @override
    def compute_gauge_information(self, parameters: Floats) -> Floats:
        return block_diag(
            super().compute_gauge_information(parameters),
            self._free_weights.compute_gauge_information(),
        )

    @override
    def count_effective_parameters(self, state: PopulationState) -> int:
        sums = self._sum_posteriors(state)
        shape_count = self._free_weights.count_effective_parameters(_get_weights(state), sums)
        return super().count_effective_parameters(state) + shape_count

    @override
    def _sum_covariance_statistics(self, integral: Integral) -> list[CovarianceStatistics]:
        students, *clusters = super()._sum_covariance_statistics(integral)
        excess = integral.site_posterior.residual_scores[VARIANCE_SCORE_EXCESS]
        gradient = students.gradient + self.sample.sum_by_group(excess[None, None])
        return [replace(students, gradient=gradient), *clusters]

    @override
    def _sum_covariance_scores(
        self, integral: Integral, unit_index: Ints, unit_count: int
    ) -> list[Floats]:
        totals, *clusters = super()._sum_covariance_scores(integral, unit_index, unit_count)
        sample, students = self.sample, unit_index >= 0
        excess = integral.site_posterior.residual_scores[VARIANCE_SCORE_EXCESS] * sample.weights
        cell_index = unit_index * sample.group_count + sample.group_index
        excess_totals = sum_by_group(cell_index[students], excess[students], totals.size)
        return [totals + excess_totals.reshape(totals.shape), *clusters]

    def _sum_posteriors(self, state: PopulationState) -> PosteriorSums:
        return _sum_posteriors(self.sample, state.integral)

    @property
    def _shape_columns(self) -> slice:
        return slice(-self._free_weights.parameter_count, None)

    @cached_property
    def _free_weights(self) -> FreeWeights:
        return _build_free_weights(self.sample.group_count)


def draw_residuals(
    sample: ModelSample,
    residuals: ResidualDistribution,
    integral: Integral,
    draw_count: int,
    generator: np.random.Generator,
) -> list[ResidualDistribution]:
    """Draw a mixture's weights from their approximate sampling error, in antithetic pairs.

    `sample` and `integral` are the fit's. Any other distribution is returned as it is.
    """
    if not isinstance(residuals, MixtureResiduals):
        return [residuals] * draw_count
    free_weights, weights = _build_free_weights(sample.group_count), residuals.weights
    covariance = free_weights.compute_covariances(weights, _sum_posteriors(sample, integral))[1]
    root = free_weights.compute_jacobian(weights) @ np.linalg.cholesky(covariance)
    noise = generator.standard_normal(((draw_count + 1) // 2, *weights.shape, 1))
    # The changes are linear in the weights: on the log scale they would inflate empty tails.
    changes = np.clip((root @ noise)[..., 0], -_MAX_WEIGHT_CHANGE, _MAX_WEIGHT_CHANGE)
    return [
        MixtureResiduals(free_weights.apply_constraints(weights * (1 + change)))
        for change in np.concatenate([changes, -changes])[:draw_count]
    ]


def _build_free_weights(group_count: int) -> FreeWeights:
    points = COMPONENT_MEANS
    constraints = np.column_stack([np.ones_like(points), points, points**2 - _LATTICE_VARIANCE])
    return FreeWeights(points, (constraints,) * group_count, SMOOTHING)


def _sum_posteriors(sample: ModelSample, integral: Integral) -> PosteriorSums:
    probabilities = integral.site_posterior.residual_scores[COMPONENT_PROBABILITIES]
    counts, outer_products = [], []
    for members in sample.list_group_members():
        columns = probabilities[:, members]
        weighted = columns * sample.weights[members]
        counts.append(weighted.sum(axis=1))
        outer_products.append(weighted @ columns.T)
    return PosteriorSums(np.array(counts), np.array(outer_products))


def _get_weights(state: PopulationState) -> Floats:
    residuals = state.population.residuals
    assert isinstance(residuals, MixtureResiduals)
    return residuals.weights
