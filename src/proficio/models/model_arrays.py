"""A study's responses and weights with a model matrix, as the arrays that a model is fitted to."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.responses import ResponsesByPerson, sort_responses_by_person
from proficio.estimation.sample import ModelSample
from proficio.formulas.matrix import INTERCEPT
from proficio.irt.item_index import (
    ItemIndex,
)
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.irt.responses import ResponsesByItem, validate_scores
from proficio.limits import check_limit
from proficio.models.model_inputs import (
    build_basis,
    compute_fitting_weights,
    index_items,
    read_item_data,
)
from proficio.models.response_times import ResponseTimeData, read_time_data
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.basis import OrthonormalBasis
from proficio.options.models import RegressionOptions
from proficio.reporting.results import Dropped
from proficio.runtime.parallel import limit_blas_threads
from proficio.survey.variance import SamplingUnits, build_sampling_units
lazy from proficio.estimation.estimability import find_undetermined_rows
lazy from proficio.estimation.measurement.fixed_items import FixedItemModel
lazy from proficio.models.clusters import build_clusters, index_clusters_by_sample
lazy from proficio.models.response_time_checks import check_times_identified

SINGLE_GROUP_LABEL = "all"


@dataclass(frozen=True, kw_only=True)
class ModelArrays:
    """The students of a model: the rows of a study that have every covariate.

    Attributes:
        study: The whole study.
        scales: The names of the model's scales, with any speed scales last.
        row_mask: Which rows of `study` are the students.
        item_responses: The students' responses, by item.
        item_index: Each item's versions and sites.
        sample: The model matrix, weights, groups and clusters.
        column_names: The names of the model matrix's columns.
        basis: The orthonormal basis of the model matrix, with the collinear columns.
        shrunken_column_count: How many of the last basis columns have shrunken coefficients.
        group_labels: The label of each group of `sample`.
        cluster_ids: The identifying columns of each cluster; empty without clusters.
        dropped: The rows and columns that were left out, by reason.
        random_term_names: The terms that vary over the clusters, if there are any clusters.
        times: The response times, for a model with speed scales.
        training_data: For new students, the data that the model was fitted to.
        known_responses: `responses`, if they are already computed.
    """

    study: Study
    scales: tuple[str, ...]
    row_mask: Mask
    item_responses: ResponsesByItem
    item_index: ItemIndex
    sample: ModelSample
    column_names: tuple[str, ...]
    basis: OrthonormalBasis
    shrunken_column_count: int
    group_labels: pd.Index
    cluster_ids: pd.DataFrame
    dropped: Dropped
    random_term_names: tuple[str, ...] = (INTERCEPT,)
    times: ResponseTimeData | None = None
    training_data: ModelArrays | None = None
    known_responses: ResponsesByPerson | None = field(default=None, repr=False)

    @property
    def item_table(self) -> ItemTable:
        """The items of `scales`, spelled as the data's columns."""
        return self.item_index.table

    @property
    def fitted_count(self) -> int:
        return int(np.count_nonzero(self.sample.weights))

    @property
    def item_scales(self) -> tuple[str, ...]:
        """`scales` without the speed scales."""
        return self.scales if self.times is None else self.scales[: self.times.log_times.sites[0]]

    @property
    def has_sampling_weights(self) -> bool:
        """Whether weights were requested, so that the inverse information is not the variance."""
        return bool(self.study.design.weight)

    @cached_property
    def items(self) -> ItemParameters:
        """The parameters in `item_table`, which must be complete."""
        return self.item_index.build_parameters()

    @cached_property
    def responses(self) -> ResponsesByPerson:
        """`item_responses`, validated against the items and sorted by student."""
        if self.known_responses is not None:
            return self.known_responses
        self.item_index.check_coverage(self.item_responses)
        validate_scores(self.item_responses, self.item_index.compute_max_scores(self.items))
        return sort_responses_by_person(
            self.item_responses, self.item_index, self.items.category_indptr
        )

    @property
    def item_model(self) -> FixedItemModel:
        return FixedItemModel(responses=self.responses, initial_items=self.items)

    @property
    def measurement_model(self) -> MeasurementModel:
        """The items and any times, with all their parameters fixed."""
        model = self.item_model
        return model if self.times is None else self.times.build_fixed_model(model)

    @cached_property
    def sampling_units(self) -> SamplingUnits:
        """The design's PSUs, including those without a student of the model."""
        units = build_sampling_units(self.study.design, self.study.shared_data)
        return replace(units, psu=units.psu[self.row_mask])

    @cached_property
    def is_measured(self) -> Mask:
        """Shape (scale_count, student_count): whether a student has a response or time there."""
        is_observed = self.responses.find_observed_sites()
        if self.times is not None:
            is_observed[:, self.times.log_times.sites] = self.times.log_times.time_counts.T > 0
        return np.asarray((is_observed @ (self.item_index.loadings != 0)).T)

    @cached_property
    def is_undetermined(self) -> Mask:
        """Shape (scale_count, student_count): the predictions that the fit does not determine."""
        mask = self.find_undetermined(self.sample.model_matrix)
        if not mask.any():
            return mask
        # Responses under an arbitrary prior mean would distort the student's other scales too.
        return mask | (mask & self.is_measured).any(axis=0)

    @property
    def prediction_sample(self) -> ModelSample:
        """The sample for posteriors, in which each student counts once in the cluster."""
        clusters = self.sample.clusters
        if clusters is None:
            return self.sample
        within_weights = (~self.is_undetermined.all(axis=0)).astype(float)
        return replace(self.sample, clusters=replace(clusters, within_weights=within_weights))

    def find_undetermined(self, model_matrix: Floats) -> Mask:
        """Return the predictions that the fit leaves open, shape (scale_count, row_count)."""
        fitted = self.training_data or self
        return find_undetermined_rows(
            model_matrix,
            fitted.sample,
            dropped_columns=list(fitted.basis.explained_by),
            shrunken_column_count=fitted.shrunken_column_count,
            is_measured=fitted.is_measured,
        )

    def with_groups(self, group_index: Ints) -> Self:
        """Return the data with a residual covariance for each value of `group_index`, from 0."""
        count = int(group_index.max()) + 1
        return self._replace_population(
            sample=replace(self.sample, group_index=group_index, group_count=count),
            group_labels=pd.RangeIndex(count),
        )

    def with_clusters(self, ids: pd.Series, slopes: Floats | None = None) -> Self:
        """Return the data with a random effect.

        Args:
            ids: Each student's cluster. The series' name appears in errors.
            slopes: Finite columns whose coefficients vary over the clusters too.
        """
        index, cluster_ids = index_clusters_by_sample(self.study, self.row_mask, ids.to_frame())
        clusters, weights = build_clusters(index, self.sample.weights, name=str(ids.name))
        if slopes is not None:
            clusters = replace(clusters, design=np.column_stack([np.ones(len(index)), slopes]))
        sample = replace(self.sample, weights=weights, clusters=clusters)
        return self._replace_population(sample=sample, cluster_ids=cluster_ids)

    def with_columns(
        self,
        model_matrix: Floats,
        column_names: Sequence[str],
        shrunken_columns: Collection[int] = (),
        component_variances: Floats | None = None,
    ) -> Self:
        """Return the data of an intercept model with `model_matrix` in place of the intercept.

        Args:
            model_matrix: Finite values, (student_count, column_count), with any intercept first.
            column_names: The columns' names, for `dropped`.
            shrunken_columns: The indices of the columns whose coefficients are shrunk toward zero.
            component_variances: If those are principal components under the sample's weights,
                their variances.
        """
        check_limit("columns in a model matrix", model_matrix.shape[1], "Use fewer predictors.")
        model_matrix = np.ascontiguousarray(model_matrix, dtype=float)
        is_shrunken = np.isin(np.arange(model_matrix.shape[1]), list(shrunken_columns))
        with limit_blas_threads():
            basis = build_basis(model_matrix, self.sample.weights, is_shrunken, component_variances)
        dropped_columns = basis.describe_dropped_columns(tuple(column_names))
        return self._replace_population(
            sample=replace(self.sample, model_matrix=model_matrix, basis_transform=basis.transform),
            column_names=tuple(column_names),
            basis=basis,
            shrunken_column_count=int(is_shrunken[basis.kept_columns].sum()),
            dropped=Dropped(self.dropped, self.dropped.columns | dropped_columns),
        )

    def with_items(self, item_table: ItemTable, responses: ResponsesByPerson | None = None) -> Self:
        """Return the data under another table of the same items.

        Pass the existing `responses` if the items' versions and categories are unchanged.
        """
        if self.item_index.has_same_keys(item_table):
            item_index = replace(self.item_index, table=item_table)
        else:
            item_index = index_items(
                item_table, self.study, self.scales, self.row_mask, is_subset=self.study.is_subset
            )
        sample = self.sample
        if item_index.loadings.tolist() != sample.loadings.tolist():
            sample = replace(sample, loadings=item_index.loadings)
        return replace(self, item_index=item_index, sample=sample, known_responses=responses)

    def with_response_times(self, column: str | None, is_fixed_row: Mask | None = None) -> Self:
        """Return the data with the times that the item table's `column` names, if it is given.

        Each scale that has times gets a speed scale. `read_time_data` defines `is_fixed_row`.
        """
        if column is None:
            return self
        times, dropped_variables = read_time_data(
            self.study,
            column,
            item_table=self.item_table.frame,
            scales=self.scales,
            row_mask=self.row_mask,
            weights=self.sample.weights,
            responses=self.item_responses,
            is_fixed_row=is_fixed_row,
        )
        assert self.study.item_table is not None
        if taken := sorted(set(times.speed_scales) & set(self.study.item_table["scale"])):
            raise ProficioError(
                f"response_times= adds the scale {format_values(taken)}, which already has items. "
                "Rename that scale in the item table."
            )
        scales = (*self.scales, *times.speed_scales)
        check_limit("scales in one model", len(scales), "Fit fewer at once.")
        check_times_identified(times, self.sample)
        item_index = self.item_index.append_scales(len(times.speed_scales))
        return replace(
            self,
            scales=scales,
            item_index=item_index,
            sample=replace(self.sample, loadings=item_index.loadings),
            dropped=Dropped(self.dropped, self.dropped.columns | dropped_variables),
            times=times,
            known_responses=None,
        )

    def build_free_model(self, item_model: MeasurementModel) -> MeasurementModel:
        """Return the model to fit: `item_model` of these responses, together with any times."""
        if self.times is None:
            return item_model
        return self.times.build_free_model(item_model, self.sample)

    def with_auxiliary_estimates(self, parameters: Floats) -> Self:
        """Return the data with the time parameters of a fit of `build_free_model`."""
        if self.times is None:
            return self
        times = self.times.with_estimates(parameters)
        return replace(self, times=times, known_responses=self.responses)

    def _replace_population(self, **changes: Any) -> Self:
        """Apply `changes` to the population model, keeping what is cached about the responses."""
        result = replace(self, **changes)
        cached = vars(self).keys() & {"items", "responses", "is_measured"}
        vars(result).update({name: vars(self)[name] for name in cached})
        return result


def build_intercept_arrays(
    study: Study, scales: Sequence[str], min_responses: int = RegressionOptions.min_responses
) -> ModelArrays:
    """Build the data of a model with only an intercept, which the `with_` methods extend.

    Args:
        study: The students, with item parameters and a design.
        scales: Scale names, spelled as in the item table.
        min_responses: Students with fewer responses are not fitted.
    """
    scales, row_mask = tuple(scales), np.ones(len(study), bool)
    check_limit("scales in one model", len(scales), "Fit fewer at once.")
    items = read_item_data(study, scales, row_mask)
    weights, dropped_rows = compute_fitting_weights(study, row_mask, items.responses, min_responses)
    basis = OrthonormalBasis(np.ones((1, 1)), np.zeros(1, np.intp), {})
    sample = ModelSample(
        model_matrix=np.ones((len(study), 1)),
        basis_transform=basis.transform,
        weights=weights,
        group_index=np.zeros(len(study), np.intp),
        group_count=1,
        loadings=items.item_index.loadings,
    )
    return ModelArrays(
        study=study,
        scales=scales,
        row_mask=row_mask,
        item_responses=items.responses,
        item_index=items.item_index,
        sample=sample,
        column_names=(INTERCEPT,),
        basis=basis,
        shrunken_column_count=0,
        group_labels=pd.Index([SINGLE_GROUP_LABEL]),
        cluster_ids=pd.DataFrame(),
        dropped=Dropped(dropped_rows, items.dropped_items),
    )
