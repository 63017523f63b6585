"""The maximum of the joint marginal likelihood, with its information, scores and refits."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np

from proficio.errors import ProficioError
from proficio.estimation.grid import Grid
from proficio.estimation.inference.base import LikelihoodEstimator
from proficio.estimation.likelihood import MarginalLikelihood, OptimizationResult
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.base import PopulationModel, PopulationState
from proficio.estimation.sample import ModelSample
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.matrices import join_symmetric_blocks
from proficio.runtime.progress import report_progress, use_progress_listener
lazy from proficio.estimation.inference.information import InverseInformation, invert_information
lazy from proficio.estimation.inference.site_covariances import iterate_site_covariances
lazy from proficio.estimation.integration.posterior import (
    ConvergedPosterior,
    run_expectation_propagation,
)
lazy from proficio.estimation.integration.site_updates import MIN_CAVITY_SD_IN_STEPS

# Finite-difference steps. One that changes the likelihood table must exceed its rounding error.
_MEASUREMENT_STEP, _POPULATION_STEP = 3e-4, 1e-4
# Sweeps of expectation propagation before differencing, and at each point with several sites.
_INITIAL_SWEEP_COUNT, _SWEEP_COUNT = 8, 3
# The limit on students x parameters in one array of scores.
_MAX_SCORE_CELLS = 10**7


@dataclass(frozen=True)
class JointEstimator(LikelihoodEstimator):
    """With `use_outer_product`, the information is the outer product of the scores, as in AM."""

    optimum: OptimizationResult
    use_outer_product: bool = False
    # The same maximum for fewer, merged persons, which has the same observed information.
    merged_optimum: OptimizationResult | None = None

    @property
    def measurement_model(self) -> MeasurementModel:
        return self.optimum.problem.measurement_model

    @property
    def population_model(self) -> PopulationModel:
        return self.optimum.problem.population_model

    @property
    def measurement_parameters(self) -> Floats:
        """The items' parameters, which are all but the `auxiliary_parameters`."""
        return self._measurement_vector[: self._item_parameter_count]

    @property
    def auxiliary_parameters(self) -> Floats:
        return self._measurement_vector[self._item_parameter_count :]

    @property
    def population_parameters(self) -> Floats:
        return self.optimum.problem.split_parameters(self.optimum.parameters)[1]

    @property
    def sample(self) -> ModelSample:
        return self.population_model.sample

    @property
    def grid(self) -> Grid:
        return self.optimum.problem.grid

    @property
    def converged(self) -> bool:
        return self.optimum.converged

    @property
    def merged(self) -> JointEstimator:
        """The fit of the fewest persons that has this log-likelihood and observed information."""
        return self._merged_estimator or self

    @cached_property
    def population(self) -> PopulationParameters:
        return self.population_model.compute_population(self.population_parameters)

    @property
    def posterior(self) -> ConvergedPosterior:
        return self._posterior_and_state[0]

    @property
    def state(self) -> PopulationState:
        return self._posterior_and_state[1]

    @property
    def posterior_weights(self) -> PosteriorWeights:
        """The weighted posteriors on the grid. They exist only if either model needs them."""
        return self.state.posterior_weights

    def shift_origin_to_intercept(self) -> tuple[Floats, PopulationParameters, Grid]:
        """Apply `MeasurementModel.shift_origin_to_intercept` to the estimates."""
        return self.measurement_model.shift_origin_to_intercept(
            self.measurement_parameters, self.population, self.grid
        )

    @override
    def get_estimates(self) -> Floats:
        estimates = self.population.to_vector()
        return np.concatenate([self.measurement_parameters, estimates, self.auxiliary_parameters])

    @override
    def compute_influence(self, unit_index: Ints, unit_count: int) -> Floats:
        scores = self._sum_scores(unit_index, unit_count)
        if unit_count > scores.shape[1]:
            return scores @ self._influence_map
        return self._map_perturbations(self._inverse_information.multiply_rows(scores))

    @override
    def compute_model_deviations(self) -> Floats:
        return self._map_perturbations(self._inverse_information.root)

    @override
    def compute_prior_deviations(self) -> Floats:
        root = self.measurement_model.compute_prior_root(self._measurement_vector)
        if not len(root):
            return super().compute_prior_deviations()
        root = np.pad(root, ((0, 0), (0, len(self.population_parameters))))
        return self._map_perturbations(self._inverse_information.multiply_rows(root))

    @override
    def compute_null_space(self) -> Floats:
        return self._map_perturbations(self._inverse_information.null_space)

    @override
    def find_informative_students(self) -> Mask | None:
        return self.population_model.find_informative_students(self.state)

    @override
    def refit_with_weights(self, ratio: Floats) -> Floats:
        model = replace(self.population_model, sample=self.sample.multiply_weights(ratio))
        problem = replace(self.optimum.problem, population_model=model)
        likelihood = MarginalLikelihood(problem, self.optimum.likelihood_table)
        start = np.r_[
            self._measurement_vector,
            self.population_model.compute_refit_start(self.population_parameters),
        ]
        with use_progress_listener(None):
            optimum = likelihood.maximize_objective(
                start, preconditioner=self._inverse_information.multiply_rows
            )
            if not optimum.converged:
                optimum = likelihood.maximize_objective(start)
        if not optimum.converged:
            raise ProficioError(
                "The fit did not converge under one of the replicate weights. Merge very small "
                "levels, or use variance='taylor'."
            )
        return JointEstimator(optimum).get_estimates()

    @property
    def _measurement_vector(self) -> Floats:
        return self.optimum.problem.split_parameters(self.optimum.parameters)[0]

    @property
    def _item_parameter_count(self) -> int:
        model = self.measurement_model
        return model.parameter_count - model.auxiliary_parameter_count

    @cached_property
    def _merged_estimator(self) -> JointEstimator | None:
        return None if self.merged_optimum is None else JointEstimator(self.merged_optimum)

    @cached_property
    def _posterior_and_state(self) -> tuple[ConvergedPosterior, PopulationState]:
        table = self.optimum.likelihood_table
        weights = self.optimum.problem.allocate_posterior_weights(table)
        posterior = run_expectation_propagation(table, self.sample, self.population, weights)
        return posterior, PopulationState(
            self.sample, self.population_parameters, self.population, posterior.integral, weights
        )

    @cached_property
    def _inverse_information(self) -> InverseInformation:
        if self.merged_optimum is not None and not self.use_outer_product:
            return self.merged._inverse_information
        parameter_count = len(self.optimum.parameters)
        check_limit("parameters with standard errors", parameter_count, "Fit fewer at once.")
        if self.use_outer_product:
            information = self._compute_outer_product_information()
        elif (
            self.measurement_model.has_analytic_information
            and self.population_model.has_analytic_information
        ):
            information = self._compute_analytic_information()
        else:
            information = self._differentiate_gradient()
        gauge = self.population_model.compute_gauge_information(self.population_parameters)
        gauge_start = parameter_count - len(gauge)
        information[gauge_start:, gauge_start:] += gauge
        return invert_information(information)

    @cached_property
    def _influence_map(self) -> Floats:
        """The change in the estimates for a unit score in each parameter."""
        root = self._inverse_information.root
        return self._map_perturbations(root.T @ root)

    def _map_perturbations(self, perturbations: Floats) -> Floats:
        """Map rows of small changes in the parameters to changes in the estimates."""
        measurement_rows, population_rows = self.optimum.problem.split_parameters(perturbations)
        population_rows = self.population_model.map_perturbations(
            self.population_parameters, population_rows
        )
        count = self._item_parameter_count
        parts = measurement_rows[:, :count], population_rows, measurement_rows[:, count:]
        return np.concatenate(parts, axis=1)

    def _sum_scores(self, unit_index: Ints, unit_count: int) -> Floats:
        population_scores = self.population_model.sum_scores(self.state, unit_index, unit_count)
        if not self.measurement_model.parameter_count:
            return population_scores
        measurement_scores = self.measurement_model.sum_scores(
            self._measurement_vector, self.posterior_weights, unit_index, unit_count
        )
        return np.hstack([measurement_scores, population_scores])

    def _compute_outer_product_information(self) -> Floats:
        weights, parameter_count = self.sample.weights, len(self.optimum.parameters)
        information = np.zeros((parameter_count, parameter_count))
        chunk_count = 1 + len(weights) * parameter_count // _MAX_SCORE_CELLS
        for students in np.array_split(np.flatnonzero(weights), chunk_count):
            unit_index = np.full(len(weights), -1)
            unit_index[students] = np.arange(len(students))
            scores = self._sum_scores(unit_index, len(students)) / np.sqrt(weights[students, None])
            information += scores.T @ scores
        return information

    def _compute_analytic_information(self) -> Floats:
        population_block = self.population_model.compute_information(self.state)
        if not self.measurement_model.parameter_count:
            return population_block
        # The scores must be those of the prior behind the posterior weights, whose variance the
        # integral raises to this minimum.
        min_variance = (MIN_CAVITY_SD_IN_STEPS * self.grid.step) ** 2
        measurement = self.measurement_model.compute_information(
            self.measurement_parameters,
            self.posterior_weights,
            sample=self.sample,
            prior_means=self.state.integral.predicted[0],
            prior_variances=np.maximum(self.population.covariance[:, 0, 0], min_variance),
        )
        cross = self.population_model.compute_cross_information(self.state, measurement)
        return join_symmetric_blocks(measurement.information, cross, population_block)

    def _compute_known_block(self) -> tuple[int, Floats]:
        """Return the first index of the information's largest analytic block, and that block."""
        model, state = self.measurement_model, self.state
        start, population_block = self.population_model.compute_information_block(state)
        if model.parameter_count > len(population_block):
            block = model.compute_information_block(
                self._measurement_vector,
                self.posterior_weights,
                sample=self.sample,
                moments=state.posterior_moments,
                site_covariances=iterate_site_covariances(self.posterior, state),
            )
            if block is not None and len(block) > len(population_block):
                return model.parameter_count - len(block), block
        return model.parameter_count + start, population_block

    def _differentiate_gradient(self) -> Floats:
        """Return the information by forward differences, except for the known block."""
        parameters, problem = self.optimum.parameters, self.optimum.problem
        if (clusters := self.sample.clusters) and (effects := self.state.integral.cluster_effects):
            # A change of the quadrature rule between two points would look like curvature.
            sample = replace(self.sample, clusters=replace(clusters, rule_level=effects.rule_level))
            problem = replace(
                problem, population_model=replace(self.population_model, sample=sample)
            )
        likelihood = MarginalLikelihood(problem, self.optimum.likelihood_table)
        sweep_count = 1 if self.measurement_model.site_count == 1 else _SWEEP_COUNT
        likelihood.evaluate_objective(parameters, _INITIAL_SWEEP_COUNT)
        base_gradient = likelihood.evaluate_objective(parameters, sweep_count).gradient
        first_index, known_block = self._compute_known_block()
        analytic = first_index + np.arange(len(known_block))
        differenced = np.setdiff1d(np.arange(len(parameters)), analytic)
        information = np.zeros((len(parameters), len(parameters)))
        measurement_count = self.measurement_model.parameter_count
        for completed_count, index in enumerate(differenced):
            report_progress("Standard errors", completed_count, len(differenced))
            perturbed = parameters.copy()
            step = _MEASUREMENT_STEP if index < measurement_count else _POPULATION_STEP
            perturbed[index] += step
            gradient = likelihood.evaluate_objective(perturbed, sweep_count).gradient
            information[index] = (base_gradient - gradient) / step
        information[analytic] = information[:, analytic].T
        information[np.ix_(analytic, analytic)] = known_block
        return (information + information.T) / 2
