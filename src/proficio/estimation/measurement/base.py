"""The interface between a model of the observations given theta and the marginal likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats, Ints
lazy from proficio.numerics.lbfgs import ObjectiveEvaluation


@dataclass(frozen=True)
class MetricDirections:
    """How the measurement parameters follow a change in the origin or unit of each scale.

    Attributes:
        location: Their change when theta is shifted by 1, shape (parameter_count, scale_count).
        unit: Their rate of change when theta is rescaled, shape (parameter_count, scale_count).
        compute_prior_information: Returns the priors' information along a direction.
    """

    location: Floats
    unit: Floats
    compute_prior_information: Callable[[Floats], float]


@dataclass(frozen=True)
class MeasurementInformation:
    """The measurement model's terms of the observed information, by Louis's (1982) identity.

    The cross-information with a population model is minus the posterior covariance of the two
    models' scores, which the population model derives from one of the two covariances here.

    Attributes:
        information: Shape (parameter_count, parameter_count).
        normal_score_covariance: The covariance of the scores with those of a normal population's
            coefficients and variances, shape (parameter_count, column_count + group_count).
        sum_node_covariances: Given student indices, returns the covariance of their scores with the
            indicator of each node, shape (parameter_count, node_count).
    """

    information: Floats
    normal_score_covariance: Floats
    sum_node_covariances: Callable[[Ints], Floats]


@dataclass(frozen=True)
class MergedPersons:
    """Fewer persons with the same marginal likelihood: one for each class of the original ones.

    Attributes:
        responses: The mean responses of each class.
        sample: Its covariates, with the total weight of its persons.
        class_of_person: Shape (student_count,).
    """

    responses: ResponsesByPerson
    sample: ModelSample
    class_of_person: Ints


@dataclass(frozen=True, kw_only=True)
class PosteriorMoments:
    """The posteriors' first two moments, of shape (scale_count, student_count) unless stated.

    Attributes:
        predicted: The prior means, without cluster effects.
        mean: The posterior means.
        variance: The posterior variances.
        curvature: The negative Hessian of the log-likelihood in the prior mean given any cluster
            effects, shape (scale_count, scale_count, student_count).
        residual_covariance: The prior's, shape (group_count, scale_count, scale_count).
        effect_covariance: The posterior covariance of each cluster's effects, if there are any.
    """

    predicted: Floats
    mean: Floats
    variance: Floats
    curvature: Floats
    residual_covariance: Floats
    effect_covariance: Floats | None


@dataclass(frozen=True, kw_only=True)
class MeasurementModel(ABC):
    """The likelihood of each student's observations as a function of theta and free parameters.

    A model without free parameters implements the two abstract methods. A model with free
    parameters also sets `needs_posterior_weights` and implements `evaluate_objective` and
    `sum_scores`. The remaining methods are optional.

    Attributes:
        responses: The item responses.
        initial_items: The items at `initial_parameters`, which locate the first grid.
        initial_parameters: The starting values, shape (parameter_count,).
        identification: The population constraints that the model needs, or None for none.
    """

    responses: ResponsesByPerson
    initial_items: ItemParameters
    initial_parameters: Floats = field(default_factory=lambda: np.empty(0))
    identification: Identification | None = None

    needs_posterior_weights: ClassVar[bool] = False

    @property
    def parameter_count(self) -> int:
        return len(self.initial_parameters)

    @property
    def site_count(self) -> int:
        return self.responses.site_count

    @property
    def has_analytic_information(self) -> bool:
        """Whether `compute_information` applies. Otherwise the gradient is differenced."""
        return self.parameter_count == 0

    @property
    def auxiliary_parameter_count(self) -> int:
        """How many of the last parameters describe observations other than the item responses."""
        return 0

    @property
    def auxiliary_sds(self) -> Mapping[int, float]:
        """For each scale that such observations measure, a starting SD. Its mean starts at 0."""
        return {}

    @abstractmethod
    def compute_items(self, parameters: Floats) -> ItemParameters:
        """Return the items at `parameters`. Their slopes limit the step of the grid."""

    @abstractmethod
    def tabulate_likelihood(
        self, parameters: Floats, grid: Grid, buffer: LikelihoodTable | None = None
    ) -> LikelihoodTable:
        """Return each student's likelihood on `grid`. The memory of `buffer` may be reused."""

    def evaluate_objective(
        self, parameters: Floats, posterior_weights: PosteriorWeights
    ) -> ObjectiveEvaluation:
        """Return the log prior, and the whole objective's gradient in `parameters`."""
        raise NotImplementedError

    def merge_persons(self, sample: ModelSample) -> MergedPersons | None:
        """Return fewer persons to maximise the likelihood on, or None to use all of `sample`."""
        return None

    def compute_metric_directions(self, parameters: Floats) -> MetricDirections:
        """Return how `parameters` follow a change of metric. Zeros only slow convergence."""
        zeros = np.zeros((self.parameter_count, self.site_count))
        return MetricDirections(zeros, zeros, lambda direction: 0.0)

    def compute_information(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        *,
        sample: ModelSample,
        prior_means: Floats,
        prior_variances: Floats,
    ) -> MeasurementInformation:
        """Return the observed information, given each student's mean and each group's variance."""
        raise NotImplementedError

    def compute_information_block(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        *,
        sample: ModelSample,
        moments: PosteriorMoments,
        site_covariances: Iterable[tuple[int, PosteriorWeights]],
    ) -> Floats | None:
        """Return the information among some last `parameters`, under any population, or None.

        `site_covariances` is `iterate_site_covariances`, which computes nothing until it is read.
        """
        return None

    def sum_scores(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        unit_index: Ints,
        unit_count: int,
    ) -> Floats:
        """Return the weighted scores summed by unit, shape (unit_count, parameter_count)."""
        raise NotImplementedError

    def compute_prior_root(self, parameters: Floats) -> Floats:
        """Return rows whose cross-product is the priors' information. By default there are none."""
        return np.empty((0, self.parameter_count))

    def shift_origin_to_intercept(
        self, parameters: Floats, population: PopulationParameters, grid: Grid
    ) -> tuple[Floats, PopulationParameters, Grid]:
        """Return the equivalent fit that constrains the intercept instead of the sample mean."""
        return parameters, population, grid
