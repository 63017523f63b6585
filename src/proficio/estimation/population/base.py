"""The interface between a model of the distribution of theta and the marginal likelihood."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.integration.integral import Integral
from proficio.estimation.measurement.base import (
    MeasurementInformation,
    MeasurementModel,
    MetricDirections,
    PosteriorMoments,
)
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.estimation.population.coefficient_information import (
    compute_coefficient_information,
)
lazy from proficio.numerics.lbfgs import ObjectiveEvaluation


@dataclass(frozen=True)
class PopulationState:
    """A population model's parameters, with the students' posteriors under them.

    Attributes:
        sample: The model's students.
        parameters: The free parameters, shape (parameter_count,).
        population: The distribution that `parameters` describe.
        integral: The marginal likelihood and its derivatives.
        optional_posterior_weights: `posterior_weights`, or None if neither model needs them.
    """

    sample: ModelSample
    parameters: Floats
    population: PopulationParameters
    integral: Integral
    optional_posterior_weights: PosteriorWeights | None

    @property
    def posterior_weights(self) -> PosteriorWeights:
        """The weighted posteriors. `adapt_penalties` and `list_metric_directions` get none."""
        assert self.optional_posterior_weights is not None, "needs_posterior_weights is False"
        return self.optional_posterior_weights

    @property
    def posterior_moments(self) -> PosteriorMoments:
        integral, effects = self.integral, self.integral.cluster_effects
        return PosteriorMoments(
            predicted=integral.predicted,
            mean=integral.mean,
            variance=integral.variance,
            curvature=integral.curvature if effects is None else effects.person_curvature,
            residual_covariance=self.population.covariance,
            effect_covariance=None if effects is None else effects.covariance,
        )

    @cached_property
    def coefficient_gradient(self) -> Floats:
        """The log-likelihood's gradient in the basis coefficients, (basis_count, scale_count)."""
        return self.sample.project_onto_basis(self.integral.gradient)

    @cached_property
    def coefficient_information(self) -> Floats:
        return compute_coefficient_information(self.sample, self.population, self.integral)


@dataclass(frozen=True, kw_only=True)
class NormalFit:
    """The models and estimates under a normal population, which every fit starts with."""

    measurement_model: MeasurementModel
    population_model: PopulationModel
    measurement_parameters: Floats
    population_parameters: Floats
    population: PopulationParameters
    grid: Grid
    is_grid_fixed: bool


@dataclass(frozen=True)
class SecondStage:
    """The model that follows a `NormalFit`. `start` has both models' parameters."""

    population_model: PopulationModel
    start: Floats
    grid: Grid
    is_grid_fixed: bool


@dataclass(frozen=True)
class PopulationModel(ABC):
    """A family of distributions of theta, as a function of an unconstrained parameter vector.

    The abstract methods give the estimates and their standard errors; the others have defaults.
    `POPULATION_MODELS` maps the `distribution` option to subclasses.
    """

    sample: ModelSample
    identification: Identification

    needs_posterior_weights: ClassVar[bool] = False
    # Whether the model takes predictors and clusters in addition to groups.
    supports_predictors: ClassVar[bool] = True
    supports_several_scales: ClassVar[bool] = True

    @classmethod
    @abstractmethod
    def from_normal_fit(cls, fit: NormalFit) -> SecondStage | None:
        """Return this model with starting values near `fit`, or None if that fit is final."""

    @abstractmethod
    def compute_population(self, parameters: Floats) -> PopulationParameters:
        """Return the distribution that `parameters` describe."""

    @abstractmethod
    def evaluate_objective(self, state: PopulationState) -> ObjectiveEvaluation:
        """Return the log-likelihood minus any penalty, with its gradient and a preconditioner."""

    @abstractmethod
    def sum_scores(self, state: PopulationState, unit_index: Ints, unit_count: int) -> Floats:
        """Return the weighted scores summed by unit, shape (unit_count, parameter_count).

        A student whose `unit_index` is -1 is in no unit.
        """

    @abstractmethod
    def map_perturbations(self, parameters: Floats, perturbations: Floats) -> Floats:
        """Map rows of small changes in `parameters` to changes in the population's `to_vector`."""

    @abstractmethod
    def count_effective_parameters(self, state: PopulationState) -> int:
        """Return the number of parameters for AIC, BIC and likelihood-ratio tests."""

    @property
    def has_analytic_information(self) -> bool:
        """Whether the next two methods apply. Otherwise the gradient is differenced."""
        return False

    def compute_information(self, state: PopulationState) -> Floats:
        """Return the observed information, shape (parameter_count, parameter_count)."""
        raise NotImplementedError

    def compute_cross_information(
        self, state: PopulationState, measurement: MeasurementInformation
    ) -> Floats:
        """Return the information between the measurement parameters (rows) and this model's."""
        raise NotImplementedError

    def compute_information_block(self, state: PopulationState) -> tuple[int, Floats]:
        """Return the first index and the information of parameters that need no differencing."""
        return 0, np.empty((0, 0))

    def compute_gauge_information(self, parameters: Floats) -> Floats:
        """Return artificial information for directions that do not change the distribution.

        The matrix covers as many of the last parameters as it has rows.
        """
        return np.empty((0, 0))

    def list_metric_directions(
        self, state: PopulationState, measurement: MetricDirections
    ) -> list[Floats]:
        """Return vectors in all parameters, whose outer products improve the preconditioner.

        Each item's parameters look well determined, but shifting or rescaling all items together
        changes the likelihood only through the population. Without these vectors, a long test
        takes many more iterations.
        """
        return []

    def estimate_loglik_noise(self) -> float:
        """Return how far a change in the objective may differ from its gradient's, due to this."""
        return 0.0

    def update_prior(self, state: PopulationState) -> PopulationModel | None:
        """Return the model with its empirical Bayes prior estimated anew, or None if unchanged."""
        return None

    def adapt_penalties(self, state: PopulationState) -> PopulationModel | None:
        """Return the model with its penalties re-estimated, or None if they can stay."""
        return None

    def compute_refit_start(self, parameters: Floats) -> Floats:
        """Return starting values near the estimates `parameters`, for a similar problem."""
        return parameters

    def improve_start(self, state: PopulationState, step: Floats) -> Floats | None:
        """Return parameters that should beat the preconditioned `step` far from the maximum."""
        return None

    def can_warm_start(self, identification: Identification) -> bool:
        """Return whether this model's estimates can start a normal fit under `identification`."""
        return False

    def find_informative_students(self, state: PopulationState) -> Mask | None:
        """Return which students influence the coefficients, or None if that is unknown."""
        return None

    def list_notes(self, state: PopulationState) -> list[str]:
        """Return what a user should know about the estimates."""
        return []
