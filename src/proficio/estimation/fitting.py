"""The fitting driver of latent regression, calibration and conditioning. It takes arrays only."""

from dataclasses import replace

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.integration.adaptive_grid import (
    choose_initial_grid,
    run_on_adaptive_grid,
)
from proficio.estimation.likelihood import EstimationProblem, MarginalLikelihood, OptimizationResult
from proficio.estimation.measurement.base import MeasurementModel, MergedPersons
from proficio.estimation.measurement.fixed_items import FixedItemModel
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.population.barrier import PredictionBarrier
from proficio.estimation.population.base import NormalFit
from proficio.estimation.population.normal import NormalPopulationModel
from proficio.estimation.population.registry import select_population_model
from proficio.estimation.sample import ModelSample
from proficio.irt.item_metric import estimate_item_metric
from proficio.numerics.arrays import Floats
from proficio.options.models import Distribution, EstimationOptions, PopulationOptions
lazy from proficio.estimation.inference.pairwise import PairwiseEstimator

# The barrier acts on predictions beyond this distance from the items' center, in their unit.
_BARRIER_HALF_WIDTH = 4
# Free items nearly always end on this many nodes, so starting with fewer wastes an evaluation.
_MIN_FREE_NODE_COUNT = 32
# High correlations give the narrowest posteriors, so a grid for this one suits every pair.
_PAIRWISE_GRID_CORRELATION, _PAIRWISE_GRID_UNIQUENESS = 0.98, 0.02


def maximize_likelihood(
    measurement_model: MeasurementModel,
    sample: ModelSample,
    *,
    distribution: Distribution = PopulationOptions.distribution,
    shrunken_column_count: int = 0,
    grid: Grid | None = None,
    max_iterations: int = EstimationOptions.max_iterations,
    use_outer_product: bool = False,
    warm_start: JointEstimator | None = None,
    tolerance: float | None = None,
) -> JointEstimator:
    """Estimate a measurement model and a population model together.

    A normal population is fitted first, on an adaptive grid. Another `distribution` starts from
    that fit.

    Args:
        measurement_model: The responses and items, with starting values for free parameters.
        sample: The same students' covariates, weights, groups and clusters.
        distribution: The key of the population model in `POPULATION_MODELS`.
        shrunken_column_count: How many of the last basis columns have shrunken coefficients.
        grid: A fixed grid, or None for an adaptive one.
        max_iterations: The iteration limit of each stage.
        use_outer_product: Whether standard errors use the outer product of scores as information.
        warm_start: A fit to the same students, possibly with other columns, whose population and
            grid are a start if compatible.
        tolerance: The Newton decrement at which the normal fit stops, if not the default.
    """
    items = measurement_model.initial_items
    identification = measurement_model.identification or Identification.from_fixed_items(
        sample.scale_count
    )
    center, unit = estimate_item_metric(items)
    if identification.is_mean_fixed.all():
        center = 0.0
    centers, units = np.full(sample.scale_count, center), np.full(sample.scale_count, unit)
    is_auxiliary = np.zeros(sample.scale_count, bool)
    for scale, sd in measurement_model.auxiliary_sds.items():
        is_auxiliary[scale], centers[scale], units[scale] = True, 0, sd
    half_widths = np.where(is_auxiliary, np.inf, _BARRIER_HALF_WIDTH * unit)[:, None]
    normal_model = NormalPopulationModel(
        sample=sample,
        identification=identification,
        barrier=PredictionBarrier(low=center - half_widths, high=center + half_widths),
        shrunken_column_count=shrunken_column_count,
    )
    merged, table = measurement_model.merge_persons(sample), None
    if warm_start is not None and warm_start.population_model.can_warm_start(identification):
        initial_grid, table = warm_start.grid, _get_reusable_table(warm_start, measurement_model)
        population_start = normal_model.compute_refit_start(_convert_basis(warm_start, sample))
    else:
        initial_grid = grid or _choose_grid(measurement_model, merged)
        population_start = normal_model.compute_start(centers, units, is_auxiliary.astype(int))
    problem = EstimationProblem(
        measurement_model, normal_model, initial_grid, is_grid_fixed=grid is not None
    )
    start = np.concatenate([measurement_model.initial_parameters, population_start])
    optimum, merged_optimum = _maximize_normal_likelihood(
        problem, merged, start, table, max_iterations=max_iterations, tolerance=tolerance
    )
    normal_fit = JointEstimator(optimum, use_outer_product, merged_optimum)

    stage = select_population_model(distribution, sample).from_normal_fit(
        NormalFit(
            measurement_model=measurement_model,
            population_model=normal_fit.population_model,
            measurement_parameters=optimum.problem.split_parameters(optimum.parameters)[0],
            population_parameters=normal_fit.population_parameters,
            population=normal_fit.population,
            grid=normal_fit.grid,
            is_grid_fixed=grid is not None,
        )
    )
    if stage is None:
        return normal_fit
    problem = EstimationProblem(
        measurement_model, stage.population_model, stage.grid, stage.is_grid_fixed
    )
    optimum = MarginalLikelihood(problem, optimum.last_table).maximize_objective(
        stage.start, max_iterations=max_iterations
    )
    return JointEstimator(optimum, use_outer_product)


def _choose_grid(model: MeasurementModel, merged: MergedPersons | None) -> Grid:
    grid = choose_initial_grid((merged or model).responses, model.initial_items)
    if model.parameter_count and grid.nodes < _MIN_FREE_NODE_COUNT:
        return replace(grid, nodes=_MIN_FREE_NODE_COUNT)
    return grid


def _maximize_normal_likelihood(
    problem: EstimationProblem,
    merged: MergedPersons | None,
    start: Floats,
    table: LikelihoodTable | None,
    *,
    max_iterations: int,
    tolerance: float | None,
) -> tuple[OptimizationResult, OptimizationResult | None]:
    """Return the maximum for all persons, and for the merged ones if it was found on those."""
    measurement_model, population_model = problem.measurement_model, problem.population_model
    fitted_problem = problem
    if merged is not None:
        fitted_problem = replace(
            problem,
            measurement_model=replace(measurement_model, responses=merged.responses),
            population_model=replace(population_model, sample=merged.sample),
        )
    optimum = MarginalLikelihood(
        fitted_problem, table if merged is None else None
    ).maximize_objective(start, max_iterations=max_iterations, tolerance=tolerance)
    if merged is None:
        return optimum, None
    adapted_model, grid = optimum.problem.population_model, optimum.problem.grid
    assert isinstance(adapted_model, NormalPopulationModel)
    barrier = adapted_model.barrier
    if barrier.is_exempt is not None:
        is_exempt = barrier.is_exempt[:, merged.class_of_person]
        barrier = replace(barrier, is_exempt=is_exempt, was_exempt=is_exempt)
    population_model = replace(adapted_model, sample=population_model.sample, barrier=barrier)
    problem = replace(problem, population_model=population_model, grid=grid)
    return replace(optimum, problem=problem, last_table=None), optimum


def _get_reusable_table(fit: JointEstimator, model: MeasurementModel) -> LikelihoodTable | None:
    """Return the table of `fit` if `model` has the very same responses and fixed items."""
    previous = fit.measurement_model
    is_same = (
        previous.responses is model.responses and previous.initial_items is model.initial_items
    )
    is_fixed = type(previous) is type(model) is FixedItemModel
    return fit.optimum.likelihood_table if is_same and is_fixed else None


def _convert_basis(fit: JointEstimator, sample: ModelSample) -> Floats:
    """Return the population parameters of `fit`, with its predictions in the basis of `sample`."""
    parameters, old_sample = fit.population_parameters, fit.sample
    if old_sample.basis_count == sample.basis_count:
        return parameters
    predicted = old_sample.predict_means(fit.population.coefficients)
    coefficients = sample.project_onto_basis(predicted) / sample.weights.sum()
    return np.r_[coefficients.ravel(), parameters[old_sample.basis_count * sample.scale_count :]]


def maximize_pairwise(
    measurement_model: FixedItemModel,
    sample: ModelSample,
    *,
    grid: Grid | None = None,
    max_iterations: int = EstimationOptions.max_iterations,
    use_outer_product: bool = False,
) -> PairwiseEstimator:
    """Fit each scale alone, and then each correlation alone, as Dire and AM do.

    `sample` must have one group, no clusters, and no items on several scales. The arguments are
    those of `maximize_likelihood`.
    """
    responses, items = measurement_model.responses, measurement_model.initial_items
    univariate_estimators = tuple(
        maximize_likelihood(
            replace(measurement_model, responses=responses.select_sites([scale])),
            replace(sample, loadings=np.eye(1)),
            grid=grid,
            max_iterations=max_iterations,
            use_outer_product=use_outer_product,
        )
        for scale in range(sample.scale_count)
    )
    if grid is not None:
        table = measurement_model.tabulate_likelihood(measurement_model.initial_parameters, grid)
        return PairwiseEstimator(univariate_estimators, sample, table)
    populations = [estimator.population for estimator in univariate_estimators]
    sd = np.sqrt([population.covariance.item() for population in populations])
    correlation = _PAIRWISE_GRID_CORRELATION + _PAIRWISE_GRID_UNIQUENESS * np.eye(len(sd))
    correlated = PopulationParameters(
        coefficients=np.hstack([population.coefficients for population in populations]),
        covariance=(np.outer(sd, sd) * correlation)[None],
    )
    initial_grid = choose_initial_grid(responses, items)
    posterior = run_on_adaptive_grid(measurement_model, sample, correlated, initial_grid)
    return PairwiseEstimator(univariate_estimators, sample, posterior.likelihood_table)
