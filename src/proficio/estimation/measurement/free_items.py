"""The measurement model of calibration: items with free parameters."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import iadd
from typing import ClassVar, NamedTuple, override

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.base import (
    MeasurementInformation,
    MeasurementModel,
    MergedPersons,
    MetricDirections,
    PosteriorMoments,
)
from proficio.estimation.measurement.item_parameterization import (
    ItemParameterization,
    compute_fisher_information,
)
from proficio.estimation.measurement.item_scores import (
    ScoreTable,
    compute_node_covariances,
    sum_item_scores,
)
from proficio.estimation.measurement.likelihood_table import (
    LikelihoodTable,
)
from proficio.estimation.measurement.missing_information import (
    add_cross_site_information,
    compute_missing_information,
)
from proficio.estimation.measurement.person_classes import merge_equivalent_persons
from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
)
from proficio.estimation.measurement.preconditioning import (
    LatestResult,
    merge_nodes,
)
from proficio.estimation.measurement.response_patterns import (
    ResponsePatterns,
    find_response_patterns,
)
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.parameters import Identification, PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.irt.families import SLOPE
from proficio.irt.probabilities import ConditionalItems, ItemParameters
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.lbfgs import ObjectiveEvaluation
from proficio.numerics.sparse_matrices import Matrix, transform_blocks

# The limit on students x free item values in one array of scores.
_MAX_SCORE_CELLS = 4_000_000


class _ItemCurves(NamedTuple):
    conditional: ConditionalItems
    theta: Floats
    probabilities: Floats


class ScoreChunk(NamedTuple):
    """Some persons, with the scores of their responses given theta.

    Attributes:
        persons: Selects them among all persons.
        responses: Their responses, whose rows are those of `table`.
        posterior_weights: Their posteriors.
        table: The scores.
        covariance: The information that is missing given theta, between the free values.
    """

    persons: Ints | slice
    responses: ResponsesByPerson
    posterior_weights: PosteriorWeights
    table: ScoreTable
    covariance: Floats | float = 0.0


@dataclass(frozen=True, kw_only=True)
class FreeItemModel(MeasurementModel):
    """Items that are a function of free parameters.

    Attributes:
        parameterization: The map from the parameters to item values, with the priors.
        origin_shift: Shape (scale_count, scale_count). Fixing the mean of scale k at 0 shifts all
            scales by the multiples `origin_shift[:, k]`.
    """

    parameterization: ItemParameterization
    identification: Identification = field()
    origin_shift: Floats

    needs_posterior_weights: ClassVar[bool] = True

    @property
    @override
    def has_analytic_information(self) -> bool:
        return self.site_count == 1

    @override
    def compute_items(self, parameters: Floats) -> ItemParameters:
        return self.parameterization.compute_items(parameters)

    @override
    def tabulate_likelihood(
        self, parameters: Floats, grid: Grid, buffer: LikelihoodTable | None = None
    ) -> LikelihoodTable:
        probabilities = self._get_item_curves(parameters, grid).probabilities
        return self._patterns.tabulate_likelihood(np.log(probabilities), grid, buffer)

    @override
    def evaluate_objective(
        self, parameters: Floats, posterior_weights: PosteriorWeights
    ) -> ObjectiveEvaluation:
        counts = self.compute_counts(parameters, posterior_weights)
        conditional, theta, probabilities = self._get_item_curves(
            parameters, posterior_weights.grid
        )

        def compute_information(jacobian: Matrix) -> Matrix:
            merged_theta, merged_counts = merge_nodes(theta, counts)
            derivatives = conditional.compute_derivatives(merged_theta)
            blocks = compute_fisher_information(conditional, *derivatives, merged_counts)
            return transform_blocks(blocks, jacobian)

        return self.parameterization.evaluate_gradient(
            parameters,
            conditional.sum_derivatives(theta, probabilities, counts),
            compute_information,
        )

    @override
    def merge_persons(self, sample: ModelSample) -> MergedPersons | None:
        items, is_free = self.initial_items, self.parameterization.free_value_mask
        # Given theta, such an item's log-likelihood is score x slope x theta, plus terms that
        # depend on only one of the two.
        has_sufficient_score = items.families.has_sufficient_score & ~is_free[:, SLOPE]
        has_sufficient_score &= items.testlets is None
        return merge_equivalent_persons(self.responses, sample, items, has_sufficient_score)

    @override
    def compute_metric_directions(self, parameters: Floats) -> MetricDirections:
        parameterization = self.parameterization
        return MetricDirections(
            location=parameterization.compute_location_directions(parameters),
            unit=parameterization.unit_rates * parameters[:, None],
            compute_prior_information=partial(
                parameterization.compute_prior_information, parameters
            ),
        )

    @override
    def compute_information(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        *,
        sample: ModelSample,
        prior_means: Floats,
        prior_variances: Floats,
    ) -> MeasurementInformation:
        jacobian = self._compute_free_value_jacobian(parameters)
        information = self.parameterization.compute_complete_data_information(
            parameters,
            self.compute_counts(parameters, posterior_weights),
            posterior_weights.grid.points,
        )
        normal_score_covariance = np.zeros(())
        for chunk in self.iterate_score_chunks(
            parameters, posterior_weights, needs_covariance=True
        ):
            missing = compute_missing_information(
                chunk.responses,
                chunk.table,
                chunk.posterior_weights,
                model_matrix=sample.model_matrix[chunk.persons],
                group_index=sample.group_index[chunk.persons],
                prior_mean=prior_means[chunk.persons],
                prior_variance=prior_variances,
            )
            information -= jacobian.T @ (missing.items + chunk.covariance) @ jacobian
            chunk_covariance = np.hstack([missing.coefficients, missing.variances])
            normal_score_covariance = normal_score_covariance + jacobian.T @ chunk_covariance

        def sum_node_covariances(students: Ints) -> Floats:
            total = np.zeros((jacobian.shape[0], posterior_weights.grid.nodes))
            for chunk in self._iterate_small_chunks(parameters, posterior_weights, students):
                person_weights = sample.weights[chunk.persons]
                total += compute_node_covariances(
                    chunk.responses, chunk.table, chunk.posterior_weights, person_weights
                )
            return jacobian.T @ total

        return MeasurementInformation(information, normal_score_covariance, sum_node_covariances)

    @override
    def compute_information_block(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        *,
        sample: ModelSample,
        moments: PosteriorMoments,
        site_covariances: Iterable[tuple[int, PosteriorWeights]],
    ) -> Floats | None:
        if sample.clusters is not None:
            return None
        within_sites = self.compute_information(
            parameters,
            posterior_weights,
            sample=sample,
            prior_means=moments.predicted[0],
            prior_variances=np.ones(sample.group_count),  # only the cross-information uses these
        ).information
        jacobian, persons = (
            self._compute_free_value_jacobian(parameters),
            np.arange(sample.student_count),
        )
        half = np.zeros((jacobian.shape[0], jacobian.shape[0]))
        for site, covariances in site_covariances:
            for chunk in self._iterate_small_chunks(parameters, covariances, persons):
                person_weights = sample.weights[chunk.persons]
                add_cross_site_information(
                    chunk.responses,
                    chunk.table,
                    chunk.posterior_weights,
                    person_weights,
                    site,
                    half,
                )
        return within_sites - jacobian.T @ (half + half.T) @ jacobian

    @override
    def sum_scores(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        unit_index: Ints,
        unit_count: int,
    ) -> Floats:
        value_scores = reduce(
            iadd,
            (
                sum_item_scores(
                    chunk.responses,
                    chunk.table,
                    chunk.posterior_weights,
                    unit_index[chunk.persons],
                    unit_count,
                )
                for chunk in self.iterate_score_chunks(parameters, posterior_weights)
            ),
        )
        return value_scores @ self._compute_free_value_jacobian(parameters)

    @override
    def compute_prior_root(self, parameters: Floats) -> Floats:
        return self.parameterization.compute_prior_root(parameters)

    @override
    def shift_origin_to_intercept(
        self, parameters: Floats, population: PopulationParameters, grid: Grid
    ) -> tuple[Floats, PopulationParameters, Grid]:
        intercept = population.coefficients[0]
        shift = self.origin_shift @ intercept
        coefficients = population.coefficients.copy()
        coefficients[0] = np.where(self.identification.is_mean_fixed, 0, intercept - shift)
        return (
            parameters - self.parameterization.compute_location_directions(parameters) @ intercept,
            replace(population, coefficients=coefficients),
            Grid(grid.low - shift.max(), grid.high - shift.min(), grid.nodes),
        )

    def compute_counts(self, parameters: Floats, posterior_weights: PosteriorWeights) -> Floats:
        """Return the expected count of each row of `ConditionalItems` at each node."""
        return self._patterns.compute_expected_counts(posterior_weights)

    def iterate_score_chunks(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        persons: Ints | None = None,
        *,
        needs_covariance: bool = False,
    ) -> Iterator[ScoreChunk]:
        """Yield the scores of `persons`, by default all. `covariance` is set only on request."""
        table = ScoreTable.from_items(
            self.compute_items(parameters),
            self.parameterization.free_value_mask,
            posterior_weights.grid.points,
        )
        if persons is None:
            yield ScoreChunk(slice(None), self.responses, posterior_weights, table)
        else:
            responses = self.responses.select_persons(persons)
            yield ScoreChunk(persons, responses, posterior_weights.select_persons(persons), table)

    def _iterate_small_chunks(
        self, parameters: Floats, posterior_weights: PosteriorWeights, persons: Ints
    ) -> Iterator[ScoreChunk]:
        """As `iterate_score_chunks`, with few enough persons to store the scores of each."""
        value_count = np.count_nonzero(self.parameterization.free_value_mask)
        for chunk in np.array_split(persons, 1 + len(persons) * value_count // _MAX_SCORE_CELLS):
            yield from self.iterate_score_chunks(parameters, posterior_weights, chunk)

    @property
    def _category_count(self) -> int:
        return int(self.parameterization.fixed_items.category_indptr[-1])

    @cached_property
    def _patterns(self) -> ResponsePatterns:
        return find_response_patterns(self.responses, self._category_count)

    @cached_property
    def _latest_item_curves(self) -> LatestResult[_ItemCurves]:
        return LatestResult()

    def _get_item_curves(self, parameters: Floats, grid: Grid) -> _ItemCurves:
        def compute_curves() -> _ItemCurves:
            conditional = ConditionalItems.from_items(self.compute_items(parameters))
            theta = grid.points
            return _ItemCurves(conditional, theta, conditional.compute_probabilities(theta))

        return self._latest_item_curves.get_or_compute((parameters.tobytes(), grid), compute_curves)

    def _compute_free_value_jacobian(self, parameters: Floats) -> Matrix:
        """Return the derivatives of the free item values, shape (value_count, parameter_count)."""
        is_free = self.parameterization.free_value_mask.ravel()
        return self.parameterization.compute_jacobian(parameters)[np.flatnonzero(is_free)]
