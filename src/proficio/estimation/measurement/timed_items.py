"""The measurement model of items together with their response times."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import override

import numpy as np
from scipy import sparse

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.base import (
    MeasurementModel,
    MetricDirections,
    PosteriorMoments,
)
from proficio.estimation.measurement.likelihood_table import LikelihoodTable, pad_to_blocks
from proficio.estimation.measurement.log_times import LOG_SD, LogTimes
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.measurement.time_information import (
    compute_item_time_information,
    compute_time_information,
)
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.lbfgs import ObjectiveEvaluation

_RIDGE = 1e-2  # limits the step of a variable whose students have no weight in a replicate


@dataclass(frozen=True, kw_only=True)
class TimedItemModel(MeasurementModel):
    """The parameters are those of `item_model`, the free intensities, and the free log SDs.

    Attributes:
        item_model: The model of the responses. It has none on the sites of the speed scales.
        times: The same persons' times.
        values: The time variables' fixed or starting values, as in `log_times`.
        is_free: Which time variables have free parameters.
        speed_sds: A starting SD of each speed scale.
    """

    item_model: MeasurementModel
    times: LogTimes
    values: Floats
    is_free: Mask
    speed_sds: Floats

    @property
    @override
    def needs_posterior_weights(self) -> bool:  # type: ignore[override]  # it depends on the items
        return self.item_model.needs_posterior_weights

    @property
    @override
    def auxiliary_parameter_count(self) -> int:
        return self.parameter_count - self.item_model.parameter_count

    @property
    @override
    def auxiliary_sds(self) -> Mapping[int, float]:
        return dict(zip(self.times.sites, self.speed_sds, strict=True))

    @override
    def compute_items(self, parameters: Floats) -> ItemParameters:
        return self.item_model.compute_items(self._split_parameters(parameters)[0])

    @override
    def tabulate_likelihood(
        self, parameters: Floats, grid: Grid, buffer: LikelihoodTable | None = None
    ) -> LikelihoodTable:
        item_parameters, values = self._split_parameters(parameters)
        if buffer is not None and buffer.grid == grid and not len(item_parameters):
            table = buffer
        else:
            table = self.item_model.tabulate_likelihood(item_parameters, grid, buffer)
        terms = self.times.compute_sites(values).reshape(3, -1, table.person_count).swapaxes(0, 1)
        exact_sites = dict(zip(self.times.sites, pad_to_blocks(terms), strict=True))
        return replace(table, exact_sites=exact_sites)

    @override
    def evaluate_objective(
        self, parameters: Floats, posterior_weights: PosteriorWeights
    ) -> ObjectiveEvaluation:
        """The preconditioner inverts the information of the times given speed."""
        item_parameters, values = self._split_parameters(parameters)
        items = ObjectiveEvaluation(0.0, item_parameters, np.copy)
        if item_count := len(item_parameters):
            items = self.item_model.evaluate_objective(item_parameters, posterior_weights)
        sums = self.times.sum_noise_moments(values, self._stack_moments(posterior_weights))
        total, first, second = sums[:, self.is_free]
        precision = np.exp(-2 * values[LOG_SD, self.is_free])
        information = np.r_[total * precision, total + second * precision] + _RIDGE
        return ObjectiveEvaluation(
            items.value,
            np.r_[items.gradient, first * precision, second * precision - total],
            lambda vector: np.r_[
                items.precondition(vector[:item_count]), vector[item_count:] / information
            ],
        )

    @override
    def compute_metric_directions(self, parameters: Floats) -> MetricDirections:
        item_parameters, _ = self._split_parameters(parameters)
        items = self.item_model.compute_metric_directions(item_parameters)
        sites = np.array(self.times.sites)[self.times.speed_of_variable[self.is_free]]
        location = np.zeros((self.auxiliary_parameter_count, items.location.shape[1]))
        location[np.arange(len(sites)), sites] = 1
        return MetricDirections(
            location=np.vstack([items.location, location]),
            unit=np.vstack([items.unit, np.zeros_like(location)]),
            compute_prior_information=lambda direction: items.compute_prior_information(
                direction[: len(item_parameters)]
            ),
        )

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
        item_parameters, values = self._split_parameters(parameters)
        is_free = np.tile(self.is_free, 2)
        time_block = compute_time_information(self.times, values, sample, moments)
        time_block = time_block[np.ix_(is_free, is_free)]
        # The items' information is analytic only for one scale, with independent persons.
        if not len(item_parameters) or self.site_count > 2 or sample.clusters is not None:
            return time_block
        item_model = replace(self.item_model, responses=self.responses.select_sites([0]))
        if not item_model.has_analytic_information:
            return time_block
        item_block, cross = compute_item_time_information(
            item_model,
            item_parameters,
            posterior_weights,
            times=self.times,
            values=values,
            sample=sample,
            moments=moments,
        )
        return np.block([[item_block, cross[:, is_free]], [cross[:, is_free].T, time_block]])

    @override
    def sum_scores(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        unit_index: Ints,
        unit_count: int,
    ) -> Floats:
        item_parameters, values = self._split_parameters(parameters)
        times, blocks = self.times, []
        if len(item_parameters):
            blocks.append(
                self.item_model.sum_scores(
                    item_parameters, posterior_weights, unit_index, unit_count
                )
            )
        weights, means, variances = self._stack_moments(posterior_weights)
        unit_of_cell = np.tile(unit_index, len(times.sites))
        cells = np.flatnonzero(unit_of_cell >= 0)
        membership = sparse.csc_array(
            (weights[cells], (unit_of_cell[cells], cells)), shape=(unit_count, times.cell_count)
        )
        noise = times.compute_mean_noise(values, means)
        precision = np.exp(-2 * values[LOG_SD])[times.variables]
        for scores in (noise * precision, (noise**2 + variances[times.cells]) * precision - 1):
            blocks.append((membership @ times.build_matrix(scores)).toarray()[:, self.is_free])
        return np.hstack(blocks)

    @override
    def compute_prior_root(self, parameters: Floats) -> Floats:
        root = self.item_model.compute_prior_root(self._split_parameters(parameters)[0])
        return np.pad(root, ((0, 0), (0, self.auxiliary_parameter_count)))

    @override
    def shift_origin_to_intercept(
        self, parameters: Floats, population: PopulationParameters, grid: Grid
    ) -> tuple[Floats, PopulationParameters, Grid]:
        """`parameters` are the items' alone: speed keeps its mean of 0."""
        return self.item_model.shift_origin_to_intercept(parameters, population, grid)

    def _split_parameters(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the items' parameters, and the values of all time variables."""
        item_count, values = self.item_model.parameter_count, self.values.copy()
        values[:, self.is_free] = parameters[item_count:].reshape(2, -1)
        return parameters[:item_count], values

    def _stack_moments(self, posterior_weights: PosteriorWeights) -> Floats:
        """Return each cell's weight, and the mean and variance of its speed."""
        return np.hstack([posterior_weights.moments[site] for site in self.times.sites])
