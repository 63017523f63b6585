"""The marginal likelihood of a measurement model and a population model, and its maximum.

The parameter vector has the measurement model's parameters, followed by the population model's.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.integration.expectation_propagation import estimate_loglik_noise
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.population.base import PopulationModel, PopulationState
from proficio.numerics.arrays import Floats
from proficio.options.models import EstimationOptions
lazy from proficio.estimation.integration.adaptive_grid import refine_grid
lazy from proficio.estimation.integration.gaussian_sites import create_flat_sites
lazy from proficio.estimation.integration.posterior import integrate_likelihood
lazy from proficio.estimation.measurement.preconditioning import PreconditionerCache
lazy from proficio.numerics.lbfgs import (
    DeferredPreconditioner,
    ObjectiveEvaluation,
    Preconditioner,
    maximize_lbfgs,
)

# Tolerances on the Newton decrement, the squared distance to the maximum in standard errors. The
# first is for exact integrals in double precision. The others grow with the sample beyond the
# reference size, so that a large sample is fitted to the same number of digits. The last is for
# problems that converge slowly, where the decrement understates the distance.
_EXACT_TOLERANCE, _TOLERANCE, _SLOW_CONVERGENCE_TOLERANCE = 1e-10, 1e-5, 1e-6
_REFERENCE_STUDENT_COUNT = 2000
# Scoring steps improve the start until the Newton decrement is this small. None is taken that
# changes a parameter by more than this, which would need a line search.
_MAX_SCORING_STEP_COUNT, _SCORING_DECREMENT, _MAX_SCORING_CHANGE = 4, 20.0, 1.5


@dataclass(frozen=True)
class EstimationProblem:
    """The two models and the grid. With `is_grid_fixed`, a grid that is too coarse is kept."""

    measurement_model: MeasurementModel
    population_model: PopulationModel
    grid: Grid
    is_grid_fixed: bool = False

    @cached_property
    def needs_posterior_weights(self) -> bool:
        return (
            self.measurement_model.needs_posterior_weights
            or self.population_model.needs_posterior_weights
        )

    def split_parameters(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Split the last axis into the measurement model's part and the population model's."""
        count = self.measurement_model.parameter_count
        return parameters[..., :count], parameters[..., count:]

    def update_table(self, parameters: Floats, previous: LikelihoodTable | None) -> LikelihoodTable:
        """Return the table at `parameters`. It may be `previous`, or overwrite its memory."""
        model = self.measurement_model
        if previous is not None and not model.parameter_count and previous.grid == self.grid:
            return previous
        return model.tabulate_likelihood(parameters[: model.parameter_count], self.grid, previous)

    def allocate_posterior_weights(self, table: LikelihoodTable) -> PosteriorWeights | None:
        """Return zeros for an integral to add the posteriors to, if either model needs them."""
        if not (self.needs_posterior_weights or table.exact_sites):
            return None
        return PosteriorWeights.allocate(table, has_values=self.needs_posterior_weights)


@dataclass(frozen=True)
class OptimizationResult:
    """The estimates, the problem with its final grid and penalties, and any last table."""

    problem: EstimationProblem
    parameters: Floats
    converged: bool
    iteration_count: int
    last_table: LikelihoodTable | None

    @cached_property
    def likelihood_table(self) -> LikelihoodTable:
        """The table at the estimates."""
        return self.problem.update_table(self.parameters, self.last_table)


class MarginalLikelihood:
    """The objective of a problem. Each evaluation starts from the previous one's sites.

    Args:
        problem: The problem, which `maximize_objective` replaces as the grid and penalties adapt.
        likelihood_table: A table of the same measurement model, to use if it has no parameters.
    """

    def __init__(
        self, problem: EstimationProblem, likelihood_table: LikelihoodTable | None = None
    ) -> None:
        self.problem = problem
        self._table = None if problem.measurement_model.parameter_count else likelihood_table
        self._sites: Floats | None = None
        response_count = len(problem.measurement_model.responses.category_rows)
        self._preconditioners = PreconditionerCache(response_count)
        self._last_parameters: Floats
        self._last_valid: tuple[LikelihoodTable, PopulationState]

    def evaluate_objective(self, parameters: Floats, sweep_count: int = 1) -> ObjectiveEvaluation:
        """Evaluate the penalised log-likelihood after `sweep_count` updates of the sites."""
        problem = self.problem
        measurement_model, population_model = problem.measurement_model, problem.population_model
        measurement_parameters, population_parameters = problem.split_parameters(parameters)
        table = self._table = problem.update_table(parameters, self._table)
        if self._sites is None:
            self._sites = create_flat_sites(table)
            sweep_count += 1
        sample, weights = population_model.sample, problem.allocate_posterior_weights(table)
        with np.errstate(all="ignore"):
            population = population_model.compute_population(population_parameters)
            integral = integrate_likelihood(
                table,
                sample,
                population,
                self._sites,
                sweeps=sweep_count,
                posterior_weights=weights,
            )
        if not math.isfinite(integral.loglik):
            self._sites = None
            return ObjectiveEvaluation(-np.inf, np.zeros_like(parameters), np.copy)
        state = PopulationState(sample, population_parameters, population, integral, weights)
        # The last state and the preconditioner must not keep the large weights alive.
        kept = state
        if weights is not None:
            kept = PopulationState(sample, population_parameters, population, integral, None)
        self._last_parameters, self._last_valid = parameters, (table, kept)
        population_part = population_model.evaluate_objective(state)
        if not measurement_model.parameter_count:
            return population_part
        measurement_part = measurement_model.evaluate_objective(
            measurement_parameters, state.posterior_weights
        )
        preconditioner = DeferredPreconditioner(
            _join_preconditioners,
            problem,
            measurement_parameters,
            kept,
            measurement_part,
            population_part,
        )
        return ObjectiveEvaluation(
            population_part.value + measurement_part.value,
            np.concatenate([measurement_part.gradient, population_part.gradient]),
            self._preconditioners.select_preconditioner(parameters, preconditioner),
        )

    def maximize_objective(
        self,
        start: Floats,
        *,
        max_iterations: int = EstimationOptions.max_iterations,
        preconditioner: Preconditioner | None = None,
        tolerance: float | None = None,
    ) -> OptimizationResult:
        """Maximise from `start`.

        A refit passes the first fit's inverse information as `preconditioner`, which also keeps
        the grid and penalties as they are. `tolerance` replaces the default Newton decrement.
        """
        problem = self.problem
        site_count = problem.measurement_model.site_count
        # Free items change the table too, so the sites need a second sweep.
        sweep_count = 2 if problem.needs_posterior_weights and site_count > 1 else 1

        first_evaluation, has_fixed_table = None, not problem.measurement_model.parameter_count
        if preconditioner is None and has_fixed_table:
            start, first_evaluation = self._improve_start(start)

        def evaluate_at(parameters: Floats) -> ObjectiveEvaluation:
            nonlocal first_evaluation
            evaluation, first_evaluation = first_evaluation, None
            evaluation = evaluation or self.evaluate_objective(parameters, sweep_count)
            if preconditioner is None:
                return evaluation
            return replace(evaluation, precondition=preconditioner)

        default_tolerance, noise = self._choose_tolerance()
        result = maximize_lbfgs(
            evaluate_at,
            start,
            tolerance=tolerance or default_tolerance,
            noise=noise,
            adapt=lambda parameters: preconditioner is None and self._adapt_problem(parameters),
            update_prior=lambda: None if preconditioner else self._update_prior(),
            iterations=max_iterations,
            skips_last_evaluation=True,  # the final posterior is computed afresh
        )
        return OptimizationResult(
            problem=self.problem,
            parameters=result.parameters,
            converged=result.converged,
            iteration_count=result.iterations,
            last_table=self._table,
        )

    def _choose_tolerance(self) -> tuple[float, float]:
        """Return the Newton decrement at which to stop, and the noise in the objective."""
        problem, sample = self.problem, self.problem.population_model.sample
        # A merged person stands for as many students as its weight.
        student_count = max(sample.student_count, round(sample.weights.sum()))
        site_count = problem.measurement_model.site_count
        population_noise = problem.population_model.estimate_loglik_noise()
        noise = max(estimate_loglik_noise(student_count, site_count), population_noise)
        # That is so for fixed items and independent, normal students.
        converges_fast = not (
            problem.measurement_model.parameter_count
            or problem.needs_posterior_weights
            or sample.clusters is not None
            or population_noise
        )
        if converges_fast and site_count == 1:
            return _EXACT_TOLERANCE, noise
        size_ratio = max(1, student_count / _REFERENCE_STUDENT_COUNT)
        return (_TOLERANCE if converges_fast else _SLOW_CONVERGENCE_TOLERANCE) * size_ratio, noise

    def _improve_start(self, start: Floats) -> tuple[Floats, ObjectiveEvaluation | None]:
        """Take the population model's scoring steps. Return the result, with any evaluation."""
        current = self.evaluate_objective(start)
        for _ in range(_MAX_SCORING_STEP_COUNT):
            if not np.isfinite(current.value):
                break
            current = self._update_prior() or current
            step = current.precondition(current.gradient)
            if np.abs(step).max() > _MAX_SCORING_CHANGE:
                break
            improved = self.problem.population_model.improve_start(self._last_valid[1], step)
            if improved is None:
                break
            if step @ current.gradient < _SCORING_DECREMENT:
                # Adapting before this last step saves an evaluation on the old grid.
                self._adapt_problem(start)
                return improved, None
            trial = self.evaluate_objective(improved)
            if not trial.value > current.value:
                return start, None
            start, current = improved, trial
        return start, current

    def _update_prior(self) -> ObjectiveEvaluation | None:
        """Estimate any prior anew. If it changed, return the last evaluation under it."""
        state = self._last_valid[1]
        model = self.problem.population_model.update_prior(state)
        if model is None:
            return None
        self.problem = replace(self.problem, population_model=model)
        if self.problem.measurement_model.parameter_count:
            return self.evaluate_objective(self._last_parameters)
        return model.evaluate_objective(state)  # the prior does not affect the integral

    def _adapt_problem(self, parameters: Floats) -> bool:
        """Update the grid or else the penalties, and return whether either changed."""
        if self._sites is None:
            return False
        problem, (table, state) = self.problem, self._last_valid
        measurement_parameters, population_parameters = problem.split_parameters(parameters)
        if not problem.is_grid_fixed:
            items = problem.measurement_model.compute_items(measurement_parameters)
            if grid := refine_grid(table, self._sites, state.integral, items):
                self.problem = replace(problem, grid=grid)
                return True
        # After a failed line search, the last evaluation was near `parameters` and not at them.
        state = replace(state, parameters=population_parameters)
        if model := problem.population_model.adapt_penalties(state):
            self.problem = replace(problem, population_model=model)
            return True
        return False


def _join_preconditioners(
    problem: EstimationProblem,
    measurement_parameters: Floats,
    state: PopulationState,
    measurement_part: ObjectiveEvaluation,
    population_part: ObjectiveEvaluation,
) -> Preconditioner:
    """Apply each model's preconditioner to its parameters, and add the metric directions."""
    count = len(measurement_parameters)
    metric = problem.measurement_model.compute_metric_directions(measurement_parameters)
    directions = np.array(problem.population_model.list_metric_directions(state, metric))
    directions = directions.reshape(-1, count + len(state.parameters))

    def precondition_vector(vector: Floats) -> Floats:
        measurement_step = measurement_part.precondition(vector[:count])
        step = np.concatenate([measurement_step, population_part.precondition(vector[count:])])
        return step + directions.dot(vector).dot(directions)

    return precondition_vector
