"""The fitting driver takes new measurement and population models as classes."""

from dataclasses import dataclass, replace

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

import proficio as pf
from proficio.estimation import fitting
from proficio.estimation.measurement.fixed_items import FixedItemModel
from proficio.estimation.measurement.likelihood_table import pack_blocks
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population import registry
from proficio.estimation.population.base import PopulationModel, SecondStage
from proficio.estimation.sample import sum_basis_by_unit
from proficio.models.model_arrays import build_intercept_arrays
from proficio.numerics.lbfgs import ObjectiveEvaluation

THETA = oracles.THETA


@dataclass(frozen=True, kw_only=True)
class IndicatorModel(FixedItemModel):
    """Fixed items and a continuous `indicator` ~ N(theta + offset, 1), with a free offset."""

    indicator: np.ndarray
    needs_posterior_weights = True

    def tabulate_likelihood(self, parameters, grid, buffer=None):
        table = super().tabulate_likelihood(parameters, grid)
        density = stats.norm.pdf(self.indicator[:, None, None] - parameters[0] - grid.points)
        return replace(table, values=np.maximum(table.values * pack_blocks(density), 1e-37))

    def evaluate_objective(self, parameters, posterior_weights):
        count = len(self.indicator)
        [gradient] = self.sum_scores(parameters, posterior_weights, np.zeros(count, int), 1)
        return ObjectiveEvaluation(0.0, gradient, lambda vector: vector / count)

    def sum_scores(self, parameters, posterior_weights, unit_index, unit_count):
        residuals = self.indicator[:, None] - parameters[0] - posterior_weights.grid.points
        scores = (posterior_weights.to_array()[:, 0] * residuals).sum(axis=1)
        return np.bincount(unit_index + 1, scores, unit_count + 1)[1:, None]


class UnitVarianceModel(PopulationModel):
    """A normal population of one scale with residual variance 1."""

    @classmethod
    def from_normal_fit(cls, fit):
        model = cls(fit.population_model.sample, fit.population_model.identification)
        return SecondStage(model, np.zeros(model.sample.basis_count), fit.grid, is_grid_fixed=True)

    def compute_population(self, parameters):
        coefficients = self.sample.basis_transform @ parameters[:, None]
        return PopulationParameters(coefficients, np.ones((1, 1, 1)))

    def evaluate_objective(self, state):
        gradient = self.sample.project_onto_basis(state.integral.gradient)[:, 0]
        count = self.sample.student_count
        return ObjectiveEvaluation(state.integral.loglik, gradient, lambda vector: vector / count)

    def sum_scores(self, state, unit_index, unit_count):
        scores = state.integral.gradient * self.sample.weights
        return sum_basis_by_unit(self.sample, scores, unit_index, unit_count)[..., 0]

    def map_perturbations(self, parameters, perturbations):
        return np.pad(perturbations @ self.sample.basis_transform.T, ((0, 0), (0, 1)))

    def count_effective_parameters(self, state):
        return len(state.parameters)


@pytest.fixture(scope="module")
def study():
    return pf.simulate(400, items=8, seed=1)


@pytest.fixture(scope="module")
def arrays(study):
    model_matrix = np.column_stack([np.ones(len(study)), study.data["x"]])
    return build_intercept_arrays(study, ["theta"]).with_columns(model_matrix, ["Intercept", "x"])


def compute_logliks(study, log_likelihoods, intercept, slope, variance):
    means = intercept + slope * study.data[["x"]].to_numpy()
    return logsumexp(log_likelihoods + stats.norm.logpdf(THETA, means, np.sqrt(variance)), axis=1)


def assert_matches_quadrature(estimator, compute_student_logliks, estimate_count):
    estimates = estimator.get_estimates()[:estimate_count]
    step, covariance = oracles.compute_newton_step(
        lambda point: compute_student_logliks(point).sum(), estimates, covariance=True
    )
    scores = oracles.differentiate_numerically(compute_student_logliks, estimates)
    deviations = estimator.compute_model_deviations()[:, :estimate_count]
    influence = estimator.compute_influence(np.arange(len(scores)), len(scores))

    assert estimator.converged
    assert_allclose(step, 0, atol=2e-4)
    assert_allclose((deviations**2).sum(axis=0), covariance.diagonal(), rtol=0.005)
    assert_allclose(influence[:, :estimate_count], scores @ covariance, atol=1e-4)


def test_new_measurement_model_matches_quadrature(study, arrays):
    noise = np.random.default_rng(2).normal(size=len(study))
    indicator = study.data["true_theta"].to_numpy() + 0.5 + noise
    model = IndicatorModel(
        responses=arrays.responses,
        initial_items=arrays.items,
        initial_parameters=np.zeros(1),
        indicator=indicator,
    )
    item_part = oracles.compute_scale_log_likelihoods(study, "theta", THETA)

    def compute_student_logliks(point):
        indicator_part = stats.norm.logpdf(indicator[:, None] - point[0] - THETA)
        return compute_logliks(study, item_part + indicator_part, *point[1:])

    estimator = fitting.maximize_likelihood(model, arrays.sample)
    assert_matches_quadrature(estimator, compute_student_logliks, estimate_count=4)


def test_new_population_model_matches_quadrature(study, arrays, monkeypatch):
    monkeypatch.setattr(registry, "POPULATION_MODELS", {"unit": (UnitVarianceModel,)})
    items = FixedItemModel(responses=arrays.responses, initial_items=arrays.items)
    estimator = fitting.maximize_likelihood(items, arrays.sample, distribution="unit")
    log_likelihoods = oracles.compute_scale_log_likelihoods(study, "theta", THETA)
    assert_matches_quadrature(
        estimator,
        lambda point: compute_logliks(study, log_likelihoods, *point, variance=1),
        estimate_count=2,
    )


def test_warm_start_reaches_the_same_maximum_in_fewer_iterations(arrays):
    items = FixedItemModel(responses=arrays.responses, initial_items=arrays.items)
    first = fitting.maximize_likelihood(items, arrays.sample)
    second = fitting.maximize_likelihood(items, arrays.sample, warm_start=first)
    assert_allclose(second.get_estimates(), first.get_estimates(), atol=1e-6)
    assert second.optimum.iteration_count < first.optimum.iteration_count
