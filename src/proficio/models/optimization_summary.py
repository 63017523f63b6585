"""How a fit ended, and what a user should know about it."""

from dataclasses import dataclass

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.parameters import clip_negative_eigenvalues
from proficio.options.models import FitMethod, ModelVariance
lazy from proficio.estimation.inference.pairwise import PairwiseEstimator
lazy from proficio.estimation.integration.posterior import run_expectation_propagation

# A covariance is singular if the ratio of its extreme eigenvalues is below this.
_MIN_EIGENVALUE_RATIO = 1e-6


@dataclass(frozen=True)
class OptimizationSummary:
    """`loglik` is for weights that sum to the fitted count, and includes no prior or penalty."""

    method: FitMethod
    variance_method: ModelVariance
    loglik: float
    parameter_count: int
    converged: bool
    iteration_count: int
    grid: Grid
    notes: tuple[str, ...] = ()


def summarize_optimization(
    estimator: JointEstimator, *, method: FitMethod, variance: ModelVariance
) -> OptimizationSummary:
    """Summarise a joint fit. `method` and `variance` are only recorded."""
    optimum, population_model, notes = estimator.optimum, estimator.population_model, []
    if not optimum.converged:
        notes.append(f"The fit stopped after {optimum.iteration_count} iterations; do not use it.")
    # Merged students show whether there are notes, but a note may count the original ones.
    merged = estimator.merged
    if merged.population_model.list_notes(merged.state):
        notes += population_model.list_notes(estimator.state)
    eigenvalues = np.linalg.eigvalsh(estimator.population.covariance)
    if eigenvalues.min() < _MIN_EIGENVALUE_RATIO * eigenvalues.max():
        notes.append("The residual covariance is singular. Estimates and draws remain valid.")
    if optimum.problem.is_grid_fixed and (outside_count := _count_outside_grid(estimator)):
        notes.append(
            f"The predictions of {outside_count:,} students lie outside grid=, which distorts the "
            "estimates. Omit grid=, so that it adapts."
        )
    population_count = merged.population_model.count_effective_parameters(merged.state)
    return OptimizationSummary(
        method=method,
        variance_method=variance,
        loglik=merged.state.integral.loglik,
        parameter_count=estimator.measurement_model.parameter_count + population_count,
        converged=optimum.converged,
        iteration_count=optimum.iteration_count,
        grid=estimator.grid,
        notes=tuple(notes),
    )


def summarize_pairwise(
    estimator: PairwiseEstimator, *, variance: ModelVariance
) -> OptimizationSummary:
    """Summarise a pairwise fit, with the joint log-likelihood at its estimates."""
    summaries = [
        summarize_optimization(univariate, method="pairwise", variance=variance)
        for univariate in estimator.univariate_estimators
    ]
    notes = [note for summary in summaries for note in summary.notes]
    population = clip_negative_eigenvalues(estimator.population)
    if population is not estimator.population:
        notes.append(
            "The pairwise correlations are not positive definite. Posteriors, plausible values "
            "and the log-likelihood use the matrix with its negative eigenvalues raised to zero."
        )
    table, scale_count = estimator.likelihood_table, len(summaries)
    correlation_count = scale_count * (scale_count - 1) // 2
    return OptimizationSummary(
        method="pairwise",
        variance_method=variance,
        loglik=run_expectation_propagation(table, estimator.sample, population).integral.loglik,
        parameter_count=sum(summary.parameter_count for summary in summaries) + correlation_count,
        converged=all(summary.converged for summary in summaries),
        iteration_count=max(summary.iteration_count for summary in summaries),
        grid=table.grid,
        notes=tuple(dict.fromkeys(notes)),
    )


def _count_outside_grid(estimator: JointEstimator) -> int:
    """Return how many fitted students have a prediction beyond the ends of the grid."""
    grid, predicted = estimator.grid, estimator.state.integral.predicted
    is_outside = ((predicted < grid.low) | (predicted > grid.high)).any(axis=0)
    return int(np.count_nonzero(is_outside & (estimator.sample.weights > 0)))
