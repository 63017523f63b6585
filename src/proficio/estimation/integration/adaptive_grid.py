"""Chooses a grid that is wide and fine enough for every posterior."""

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.integration.gaussian_sites import PRECISION
from proficio.estimation.integration.integral import Integral
from proficio.estimation.integration.posterior import (
    ConvergedPosterior,
    run_expectation_propagation,
)
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.irt.item_metric import estimate_item_metric, estimate_item_unit
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats

# Lengths on theta are in the unit of `estimate_item_metric`.
_INITIAL_HALF_WIDTH = 6

# The relative error of an even grid is about exp(-2 pi^2 (SD / step)^2) for a normal density,
# which is 1e-7 at this ratio, and exp(-2 pi^2 / (slope x step)) for a logistic function.
_MAX_STEP_PER_SD = 1.1
_MAX_STEP_TIMES_SLOPE = 1.6
# The step is not reduced for a narrower prior or a steeper item than these.
_MIN_PRIOR_SD = 0.12
_MAX_SLOPE = 16
_SLOPE_EPSILON = 1e-9
# A new step is this share of the largest adequate one, within bounds relative to the old step.
_STEP_SAFETY_FACTOR = 0.92
_MIN_STEP_RATIO, _MAX_STEP_RATIO = 0.25, 1.3

# Bounds on the posterior probability of an end node: its mean over persons, and its maximum.
_MAX_MEAN_EDGE_MASS, _MAX_EDGE_MASS = 3e-7, 3e-4
# An end moves by the small share of the width, or the large one if a bound is exceeded this often.
_SMALL_EXTENSION, _LARGE_EXTENSION = 0.125, 0.3
_LARGE_EDGE_EXCESS = 1000
# A wider grid is following an extreme covariate, and doubles so that it takes few iterations.
_DOUBLING_WIDTH = 30

# Keeps a grid that a fit has just accepted from being rejected because of rounding.
_RECHECK_MARGIN = 1.05


def choose_initial_grid(responses: ResponsesByPerson, items: ItemParameters) -> Grid:
    """Return a grid from the items alone, for `refine_grid` to check."""
    center, unit = estimate_item_metric(items)
    # An item's information peaks near slope^2 / 4 per step, and a test's near half of their sum.
    information = (items.slope**2 * items.step_counts / 8)[items.item_of_category]
    max_information = responses.sum_category_values(information).sum(axis=1).max()
    precision = max_information / responses.site_count**0.25 + unit**-2
    half_width = _INITIAL_HALF_WIDTH * unit
    return Grid.from_step(
        center - half_width, center + half_width, _MAX_STEP_PER_SD / np.sqrt(precision)
    )


def refine_grid(
    table: LikelihoodTable,
    sites: Floats,
    integral: Integral,
    items: ItemParameters,
    margin: float = 1.0,
) -> Grid | None:
    """Return a wider or finer grid, or None if no bound is exceeded by a factor over `margin`."""
    grid, posterior = table.grid, integral.site_posterior
    unit = estimate_item_unit(items)
    precision = sites[PRECISION, :, : table.person_count]
    # A site without responses needs no nodes.
    needs_nodes = (precision != 0) & table.observed[:, : table.person_count]
    min_variance = np.where(needs_nodes, posterior.variance, np.inf).min()
    if min_variance < (_MIN_PRIOR_SD * unit) ** 2:
        floor = 1 / (np.maximum(precision, 0) + (_MIN_PRIOR_SD * unit) ** -2)
        min_variance = np.where(needs_nodes, np.maximum(posterior.variance, floor), np.inf).min()
    max_slope = (
        min(float(np.abs(items.compute_marginal_slopes()).max()), _MAX_SLOPE / unit)
        + _SLOPE_EPSILON
    )
    max_step = min(_MAX_STEP_PER_SD * np.sqrt(min_variance), _MAX_STEP_TIMES_SLOPE / max_slope)

    def compute_extension(edge_mass: Floats) -> float:
        mean_mass = edge_mass.sum() / edge_mass.size
        excess = max(mean_mass / _MAX_MEAN_EDGE_MASS, edge_mass.max() / _MAX_EDGE_MASS)
        width = grid.high - grid.low
        if excess <= margin:
            return 0.0
        if width > _DOUBLING_WIDTH * unit:
            return width
        return width * (_SMALL_EXTENSION if excess < _LARGE_EDGE_EXCESS else _LARGE_EXTENSION)

    low = grid.low - compute_extension(posterior.low_edge_mass)
    high = grid.high + compute_extension(posterior.high_edge_mass)
    if (low, high) == (grid.low, grid.high) and grid.step <= max_step * margin:
        return None
    step = min(_STEP_SAFETY_FACTOR * max_step, _MAX_STEP_RATIO * grid.step)
    return Grid.from_step(low, high, max(step, _MIN_STEP_RATIO * grid.step))


def run_on_adaptive_grid(
    model: MeasurementModel,
    sample: ModelSample,
    population: PopulationParameters,
    grid: Grid,
    posterior: ConvergedPosterior | None = None,
) -> ConvergedPosterior:
    """Run expectation propagation on `grid`, refining it until it is adequate for these persons.

    `posterior` is the result on `grid`, if already computed. `model` is at its initial parameters.
    """
    items = model.initial_items
    while True:
        if posterior is None:
            table = model.tabulate_likelihood(model.initial_parameters, grid)
            posterior = run_expectation_propagation(table, sample, population)
        refined_grid = refine_grid(
            posterior.likelihood_table, posterior.sites, posterior.integral, items, _RECHECK_MARGIN
        )
        if refined_grid is None or population.residuals.fixes_grid:
            return posterior
        grid, posterior = refined_grid, None
