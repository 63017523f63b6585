"""The normal population: a linear predictor, a covariance for each group, and cluster effects.

A cluster's effects are an intercept, or the coefficients of any random terms, on each scale.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import override

import numpy as np

from proficio.estimation.integration.expectation_propagation import estimate_loglik_noise
from proficio.estimation.integration.integral import Integral
from proficio.estimation.measurement.base import MeasurementInformation, MetricDirections
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.population.barrier import PredictionBarrier
from proficio.estimation.population.base import (
    NormalFit,
    PopulationModel,
    PopulationState,
    SecondStage,
)
from proficio.estimation.population.covariance_levels import (
    CovarianceStatistics,
    sum_level_statistics,
)
from proficio.estimation.population.normal_layout import NormalLayout
from proficio.estimation.population.normal_preconditioner import (
    NormalPreconditioner,
    sum_mean_information,
)
from proficio.estimation.population.shrinkage import ShrinkagePrior, estimate_shrinkage
from proficio.estimation.population.starting_values import (
    build_initial_covariances,
    rescore_covariances,
)
from proficio.estimation.sample import sum_basis_by_unit
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.lbfgs import DeferredPreconditioner, ObjectiveEvaluation
from proficio.numerics.matrices import join_diagonal_blocks, join_symmetric_blocks
lazy from proficio.estimation.population.cluster_information import compute_cluster_information
lazy from proficio.estimation.population.covariance_information import (
    compute_covariance_information,
)
lazy from proficio.estimation.population.covariance_scores import sum_covariance_scores
lazy from proficio.notes import Note

SHRINKAGE_NOTE = "shrinkage"  # the kind of the note that counts the shrunken columns
# Rescaling is nonlinear in the parameters. Its step is damped by adding this share of the
# information in the groups whose variance is free.
_RESCALING_DAMPING = 0.1
# Below this share of the median curvature, a student does not influence the coefficients.
_MIN_INFORMATIVE_CURVATURE = 1e-3
# With random slopes, the coefficients' information is approximate. Up to this many coefficients,
# standard errors use differences of the gradient instead.
_MAX_DIFFERENCED_COEFFICIENT_COUNT = 16
# So is the covariances' with random intercepts, which needs large clusters and saves time only with
# several scales.
_MAX_DIFFERENCED_SCALE_COUNT, _MIN_ANALYTIC_CLUSTER_SIZE = 2, 10


@dataclass(frozen=True)
class NormalPopulationModel(PopulationModel):
    """Its parameters are those of `NormalLayout`.

    Attributes:
        barrier: The penalty on predictions that diverge.
        shrunken_column_count: How many of the last basis columns have shrunken coefficients.
        shrinkage: The current prior of those, once estimated.
    """

    barrier: PredictionBarrier = field(default_factory=PredictionBarrier)
    shrunken_column_count: int = 0
    shrinkage: ShrinkagePrior | None = field(default=None, repr=False)

    @classmethod
    @override
    def from_normal_fit(cls, fit: NormalFit) -> SecondStage | None:
        return None

    def compute_start(self, centers: Floats, units: Floats, scale_kinds: Ints) -> Floats:
        """Return parameters with means `centers` and residual SDs `units`, both (scale_count,).

        Only scales with equal `scale_kinds` start correlated.
        """
        sample = self.sample
        covariances = build_initial_covariances(sample, units, scale_kinds)
        means = np.repeat(centers[:, None], sample.student_count, axis=1)
        coefficients = sample.project_onto_basis(means) / sample.weights.sum()
        return self._layout.pack_start(coefficients[self._layout.is_free], covariances)

    @override
    def compute_refit_start(self, parameters: Floats) -> Floats:
        # The gradient vanishes at a singular covariance, so the roots are moved off the boundary.
        covariances = [level.compute_basis_covariances(parameters) for level in self._layout.levels]
        return self._layout.pack_start(parameters[: self._layout.coefficient_count], covariances)

    @override
    def improve_start(self, state: PopulationState, step: Floats) -> Floats | None:
        sample, count = self.sample, self._layout.coefficient_count
        if sample.clusters is not None:
            return None
        adjustments = 0.0 if self.shrinkage is None else self._split_adjustment(self.shrinkage)
        mean_change = sample.predict_means(
            sample.basis_transform @ self._layout.unpack_coefficients(step)
        )
        covariances = rescore_covariances(
            sample, state.integral, state.population.covariance, mean_change, adjustments
        )
        return self._layout.pack_start(state.parameters[:count] + step[:count], [covariances])

    @override
    def can_warm_start(self, identification: Identification) -> bool:
        return np.array_equal(self.identification.is_mean_fixed, identification.is_mean_fixed)

    @override
    def compute_population(self, parameters: Floats) -> PopulationParameters:
        if not self._layout.effective_count:
            return self._fixed_population
        students, *clusters = self._layout.levels
        return PopulationParameters(
            coefficients=self.sample.basis_transform.dot(
                self._layout.unpack_coefficients(parameters)
            ),
            covariance=students.compute_basis_covariances(parameters),  # that basis is the identity
            cluster_covariance=clusters[0].compute_covariances(parameters)[0] if clusters else None,
            shrinkage=None if self.shrinkage is None else self.shrinkage.precision,
        )

    @override
    def evaluate_objective(self, state: PopulationState) -> ObjectiveEvaluation:
        """The preconditioner inverts the Fisher information of an average student."""
        integral, parameters, layout = state.integral, state.parameters, self._layout
        if not layout.effective_count:  # as in most calibrations with free slopes
            return ObjectiveEvaluation(integral.loglik, np.zeros(len(parameters)), np.copy)
        penalty, penalty_gradient = self.barrier.evaluate_penalty(self.sample, integral.predicted)
        value = integral.loglik - penalty
        coefficient_gradient = state.coefficient_gradient
        if isinstance(penalty_gradient, np.ndarray):
            coefficient_gradient = self.sample.project_onto_basis(
                integral.gradient - penalty_gradient
            )
        statistics = self._sum_covariance_statistics(integral)
        if self.shrinkage is not None:
            coefficients = layout.unpack_coefficients(parameters)
            prior_gradient = (self.shrinkage.precision @ coefficients[..., None])[..., 0]
            adjustments = self._split_adjustment(self.shrinkage)
            value += np.sum(adjustments * state.population.covariance)
            value -= 0.5 * np.sum(prior_gradient * coefficients)
            coefficient_gradient = coefficient_gradient - prior_gradient
        gradients = [coefficient_gradient[layout.is_free]]
        for level, level_statistics in zip(layout.levels, statistics, strict=True):
            gradients.append(level.compute_gradient(parameters, level_statistics))
        preconditioner = DeferredPreconditioner(
            self._preconditioner.invert_information,
            parameters,
            statistics,
            # After `update_prior`, `state.population` still has the previous prior.
            None if self.shrinkage is None else self.shrinkage.precision,
        )
        return ObjectiveEvaluation(value, np.concatenate(gradients), preconditioner)

    @override
    def list_metric_directions(
        self, state: PopulationState, measurement: MetricDirections
    ) -> list[Floats]:
        sample, integral, directions = self.sample, state.integral, []
        outermost = self._sum_covariance_statistics(integral)[-1]
        location_information = sum_mean_information(outermost, sample.scale_count)
        for scale in range(sample.scale_count):
            if self.identification.is_mean_fixed[scale]:
                zeros = np.zeros(self._layout.parameter_count)
                direction = np.concatenate([measurement.location[:, scale], zeros])
                directions.append(direction / np.sqrt(location_information[scale, scale]))
            if self.identification.is_variance_fixed[scale] and not sample.has_combined_sites:
                item_direction = measurement.unit[:, scale]
                weights = sample.weights * np.where(sample.group_index == 0, 1, _RESCALING_DAMPING)
                information = 2 * weights @ integral.curvature[scale, scale] ** 2 + 1
                information += measurement.compute_prior_information(item_direction)
                unit_direction = self._layout.compute_unit_direction(state.parameters, scale)
                direction = np.concatenate([item_direction, unit_direction])
                directions.append(direction / np.sqrt(information))
        return directions

    @override
    def estimate_loglik_noise(self) -> float:
        # The product rules of random slopes have low orders, which change with the parameters.
        clusters = self.sample.clusters
        if clusters is None or clusters.design is None:
            return 0.0
        return estimate_loglik_noise(self.sample.student_count, clusters.term_count)

    @override
    def adapt_penalties(self, state: PopulationState) -> NormalPopulationModel | None:
        barrier = self.barrier.update_exemptions(
            self.sample, state.integral, self.shrunken_column_count
        )
        return None if barrier is None else replace(self, barrier=barrier)

    @override
    def update_prior(self, state: PopulationState) -> NormalPopulationModel | None:
        if not self.shrunken_column_count:
            return None
        sample, integral = self.sample, state.integral
        students = self._sum_covariance_statistics(integral)[0]
        mean_curvature = np.average(students.mean_curvature, axis=0, weights=students.total_weights)
        shrinkage = estimate_shrinkage(
            self._layout.unpack_coefficients(state.parameters),
            gradient=state.coefficient_gradient,
            mean_curvature=mean_curvature,
            weights=sample.weights,
            shrunken_column_count=self.shrunken_column_count,
        )
        if self.shrinkage is not None and not shrinkage.is_different_from(self.shrinkage):
            return None
        return replace(self, shrinkage=shrinkage)

    @override
    def sum_scores(self, state: PopulationState, unit_index: Ints, unit_count: int) -> Floats:
        sample, integral = self.sample, state.integral
        coefficient_scores = sum_basis_by_unit(
            sample, integral.gradient * sample.weights, unit_index, unit_count
        )
        covariance_scores = self._sum_covariance_scores(integral, unit_index, unit_count)
        root_scores = [
            matrix_scores
            for level, scores in zip(self._layout.levels, covariance_scores, strict=True)
            for matrix_scores in scores.swapaxes(0, 1) @ level.compute_jacobian(state.parameters).mT
        ]
        return np.hstack([coefficient_scores[:, self._layout.is_free], *root_scores])

    @property
    @override
    def has_analytic_information(self) -> bool:
        sample, clusters = self.sample, self.sample.clusters
        if clusters is None:
            return True
        return (
            sample.scale_count > _MAX_DIFFERENCED_SCALE_COUNT
            and sample.student_count >= _MIN_ANALYTIC_CLUSTER_SIZE * clusters.count
            and sample.group_count == 1
            and clusters.design is None
        )

    @override
    def compute_information(self, state: PopulationState) -> Floats:
        integral, levels, parameters = state.integral, self._layout.levels, state.parameters
        if not self._layout.effective_count:
            return np.zeros((len(parameters), len(parameters)))
        jacobian = np.concatenate([level.compute_jacobian(parameters) for level in levels])
        if self.sample.clusters is None:
            cross, blocks = compute_covariance_information(self.sample, state.population, integral)
        else:
            cross, blocks = (each[None] for each in compute_cluster_information(state))
            jacobian = join_diagonal_blocks(jacobian)[None]
        second_order = [
            level.parameterization.compute_second_order_information(
                level.get_roots(parameters), statistics.gradient
            )
            for level, statistics in zip(
                levels, self._sum_covariance_statistics(integral), strict=True
            )
        ]
        root_block = join_diagonal_blocks(jacobian @ blocks @ jacobian.mT)
        root_block += join_diagonal_blocks(chain(*second_order))
        cross = np.concatenate(cross[:, self._layout.is_free.ravel()] @ jacobian.mT, axis=1)
        coefficient_block = self._layout.select_free_coefficients(
            self.barrier.add_information(
                state.coefficient_information, self.sample, integral.predicted
            )
        )
        return join_symmetric_blocks(coefficient_block, cross, root_block)

    @override
    def compute_cross_information(
        self, state: PopulationState, measurement: MeasurementInformation
    ) -> Floats:
        jacobian = self.map_perturbations(state.parameters, np.eye(len(state.parameters)))
        return -measurement.normal_score_covariance @ jacobian.T

    @override
    def compute_information_block(self, state: PopulationState) -> tuple[int, Floats]:
        has_slopes = self.sample.clusters is not None and self.sample.clusters.design is not None
        if has_slopes and self._layout.coefficient_count <= _MAX_DIFFERENCED_COEFFICIENT_COUNT:
            return super().compute_information_block(state)
        return 0, self._layout.select_free_coefficients(state.coefficient_information)

    @override
    def compute_gauge_information(self, parameters: Floats) -> Floats:
        blocks: list[Floats] = []
        for level in self._layout.levels:
            roots = level.get_roots(parameters)
            total_weights = np.full(len(roots), self.sample.weights.sum())
            blocks.extend(level.parameterization.compute_gauge_information(roots, total_weights))
        return join_diagonal_blocks(blocks)

    @override
    def map_perturbations(self, parameters: Floats, perturbations: Floats) -> Floats:
        return self._layout.map_perturbations(parameters, perturbations)

    @override
    def count_effective_parameters(self, state: PopulationState) -> int:
        return self._layout.effective_count

    @override
    def find_informative_students(self, state: PopulationState) -> Mask | None:
        """A perfect scorer with extreme predictors has high leverage, but a flat likelihood."""
        if self.sample.clusters is not None:
            return None
        curvature = np.abs(np.einsum("ssn->n", state.integral.curvature))
        median = np.median(curvature[self.sample.weights > 0])
        return curvature > _MIN_INFORMATIVE_CURVATURE * median

    @override
    def list_notes(self, state: PopulationState) -> list[str]:
        notes: list[str] = []
        column_count = self.shrunken_column_count
        if column_count:
            message = f"The coefficients of {column_count} columns are shrunk toward zero."
            notes.append(Note(message, SHRINKAGE_NOTE))
        if count := self.barrier.count_divergent_students(
            self.sample, state.integral, column_count
        ):
            notes.append(
                "A level whose responses are all at one extreme has no finite coefficient, so its "
                f"estimate stops at the end of the scale (n = {count:,}). Merge such levels."
            )
        return notes

    @cached_property
    def _layout(self) -> NormalLayout:
        return NormalLayout(self.sample, self.identification)

    @cached_property
    def _fixed_population(self) -> PopulationParameters:
        """The standard normal distribution, which is the only one without effective parameters."""
        coefficients = np.zeros((len(self.sample.basis_transform), 1))
        return PopulationParameters(coefficients, covariance=np.ones((1, 1, 1)))

    @cached_property
    def _preconditioner(self) -> NormalPreconditioner:
        uses_clusters = self.sample.clusters is not None and not self.shrunken_column_count
        return NormalPreconditioner(self.sample, self._layout, uses_clusters)

    def _split_adjustment(self, shrinkage: ShrinkagePrior) -> Floats:
        """Divide the covariance adjustment among the groups' matrices by their weights."""
        weights = self.sample.group_weights
        return (weights / weights.sum())[:, None, None] * shrinkage.covariance_adjustment

    def _sum_covariance_statistics(self, integral: Integral) -> list[CovarianceStatistics]:
        """Return the statistics of each of `_levels`."""
        students, *clusters = sum_level_statistics(self.sample, integral, self._layout.levels)
        if self.shrinkage is not None:
            gradient = students.gradient + self._split_adjustment(self.shrinkage)
            students = replace(students, gradient=gradient)
        return [students, *clusters]

    def _sum_covariance_scores(
        self, integral: Integral, unit_index: Ints, unit_count: int
    ) -> list[Floats]:
        return sum_covariance_scores(self.sample, integral, unit_index, unit_count)
