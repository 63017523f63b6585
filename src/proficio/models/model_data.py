"""From a study and a formula to the arrays of a model, counting everything that is left out."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.sample import Clusters, ModelSample
from proficio.formulas.matrix import (
    INTERCEPT,
    ModelMatrixSpec,
    build_model_matrix,
    describe_empty_levels,
    find_complete_rows,
)
from proficio.formulas.terms import Terms
from proficio.models.model_arrays import SINGLE_GROUP_LABEL, ModelArrays
from proficio.models.model_inputs import build_basis, compute_fitting_weights, read_item_data
from proficio.models.response_times import extend_time_data
from proficio.models.specification import ModelSpecification
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.reporting.results import Dropped
lazy from proficio.models.clusters import index_clusters, split_cluster_weights
lazy from proficio.models.random_terms import check_random_terms
lazy from proficio.survey.clusters import number_clusters

_SINGLE_GROUP_LABELS = pd.Index([SINGLE_GROUP_LABEL])


@dataclass(frozen=True, kw_only=True)
class ModelData(ModelArrays):
    """The arrays of a model with a formula.

    Attributes:
        specification: The formula and options.
        encoding: Gives the same columns for other rows.
        random_encoding: Likewise for the random terms, if they include slopes.
        omitted_levels: The levels of `specification.factors` that have no fitted student, if any.
            Their rows are outside `row_mask`.
    """

    specification: ModelSpecification
    encoding: ModelMatrixSpec
    random_encoding: ModelMatrixSpec | None = None
    omitted_levels: pd.DataFrame | None = None

    @property
    @override
    def has_sampling_weights(self) -> bool:
        specification = self.specification
        return bool(
            self.study.design.weight or specification.cluster_weight or specification.senate
        )


def build_model_data(specification: ModelSpecification, study: Study) -> ModelData:
    """Return the data for fitting `specification` to `study`."""
    if not isinstance(study, Study):
        raise ProficioError(
            f"A model needs a Study; got {type(study).__name__}. Wrap the data: "
            "pf.Study(data, items=...)."
        )
    scales, terms = specification.resolve_scales(study), specification.resolve_terms(study)
    model_data = _build_from_terms(specification, study, scales, terms, omitted_levels=None)
    return model_data.with_response_times(specification.response_times)


def _build_from_terms(
    specification: ModelSpecification,
    study: Study,
    scales: tuple[str, ...],
    terms: Terms,
    omitted_levels: pd.DataFrame | None,
) -> ModelData:
    random_terms = specification.resolve_random_terms(study)
    frame, row_mask, dropped_rows = _select_complete_rows(
        specification, study, terms, random_terms, omitted_levels
    )
    items = read_item_data(study, scales, row_mask)
    group_index, group_labels = _label_groups(frame, specification.group_variables)
    cluster_index, cluster_ids = index_clusters(specification, study, row_mask)
    weights, dropped_rows = compute_fitting_weights(
        study, row_mask, items.responses, specification.min_responses, dropped_rows
    )
    if (empty_levels := _find_empty_levels(specification, study, row_mask, weights)) is not None:
        return _build_from_terms(specification, study, scales, terms, empty_levels)
    if specification.senate:
        weights = _compute_senate_weights(weights, frame[specification.group])
    # center() and scale() describe the population, so they use the weights before cluster scaling.
    model_matrix, encoding = build_model_matrix(terms, frame, weights)
    design = random_encoding = clusters = None
    if random_terms is not None:
        design, random_encoding = build_model_matrix(random_terms, frame, weights)
    if cluster_index is not None:
        clusters, weights = split_cluster_weights(
            specification, study, row_mask, index=cluster_index, ids=cluster_ids, weights=weights
        )
        clusters = replace(clusters, design=design)
    is_empty = np.bincount(group_index, weights, len(group_labels)) == 0
    if is_empty.any():
        raise ProficioError(
            f"Group {format_values(group_labels[is_empty])} has no student with responses and a "
            "weight. Leave it out with study.subset."
        )
    shrunken_names = {name.casefold() for name in specification.shrink}
    is_shrunken = np.array(
        [
            not shrunken_names.isdisjoint(map(str.casefold, variables))
            for variables in encoding.column_variables
        ]
    )
    basis = build_basis(model_matrix, weights, is_shrunken)
    sample = ModelSample(
        model_matrix=model_matrix,
        basis_transform=basis.transform,
        weights=weights,
        group_index=group_index,
        group_count=len(group_labels),
        loadings=items.item_index.loadings,
        clusters=clusters,
    )
    random_term_names = (INTERCEPT,) if random_encoding is None else random_encoding.columns
    check_random_terms(sample, random_term_names, " + ".join(specification.cluster))
    dropped_columns = (
        items.dropped_items
        | describe_empty_levels({name: frame[name] for name in encoding.categorical_variables})
        | encoding.describe_constant_factors()
        | basis.describe_dropped_columns(encoding.columns)
    )
    return ModelData(
        study=study,
        scales=scales,
        row_mask=row_mask,
        item_responses=items.responses,
        item_index=items.item_index,
        sample=sample,
        column_names=encoding.columns,
        basis=basis,
        shrunken_column_count=int(is_shrunken[basis.kept_columns].sum()),
        group_labels=group_labels,
        cluster_ids=cluster_ids,
        dropped=Dropped(dropped_rows, dropped_columns),
        specification=specification,
        encoding=encoding,
        random_encoding=random_encoding,
        random_term_names=random_term_names,
        omitted_levels=omitted_levels,
    )


def extend_model_data(fitted: ModelData, study: Study) -> ModelData:
    """Return the students of `study`, under its items, in the columns and groups of `fitted`."""
    specification, encoding = fitted.specification, fitted.encoding
    scales = specification.resolve_scales(study)
    frame, row_mask, dropped_rows = _select_complete_rows(
        specification, study, encoding, fitted.random_encoding, fitted.omitted_levels
    )
    items = read_item_data(study, scales, row_mask, are_new_students=True)
    group_index, labels = _label_groups(frame, specification.group_variables)
    fitted_groups = fitted.group_labels.get_indexer(labels)
    if (fitted_groups < 0).any():
        raise ProficioError(
            f"The model has no group {format_values(labels[fitted_groups < 0])}; it has "
            f"{format_values(fitted.group_labels)}."
        )
    cluster_index, cluster_ids = index_clusters(specification, study, row_mask)
    weights, clusters = np.ones(len(frame)), None
    if cluster_index is not None:
        design = None
        if (random_encoding := fitted.random_encoding) is not None:
            design = random_encoding.build_matrix(frame[list(random_encoding.terms.variables)])
        clusters = Clusters(cluster_index, np.ones(len(cluster_ids)), weights, design)
    item_index, times = items.item_index, fitted.times
    if times is not None:
        item_index = item_index.append_scales(len(times.speed_scales))
        times = extend_time_data(times, study, row_mask)
    sample = replace(
        fitted.sample,
        model_matrix=encoding.build_matrix(frame[list(encoding.terms.variables)]),
        weights=weights,
        group_index=fitted_groups[group_index],
        clusters=clusters,
    )
    return replace(
        fitted,
        study=study,
        row_mask=row_mask,
        item_responses=items.responses,
        item_index=item_index,
        times=times,
        sample=sample,
        cluster_ids=cluster_ids,
        dropped=Dropped(dropped_rows, items.dropped_items),
        training_data=fitted.training_data or fitted,
        known_responses=None,
    )


def _select_complete_rows(
    specification: ModelSpecification,
    study: Study,
    predictors: Terms | ModelMatrixSpec,
    random_predictors: Terms | ModelMatrixSpec | None,
    omitted_levels: pd.DataFrame | None,
) -> tuple[pd.DataFrame, Mask, dict[str, int]]:
    """Return the model's variables in complete rows, the mask of those, and counts of the rest."""
    parts = [each for each in (predictors, random_predictors) if each is not None]
    terms = [each if isinstance(each, Terms) else each.terms for each in parts]
    nesting_variables = [*specification.cluster, *specification.group_variables]
    variables = [*(name for each in terms for name in each.variables), *nesting_variables]
    frame = study.select_columns(dict.fromkeys(variables))
    row_mask, dropped_rows = find_complete_rows(frame, predictors, required=nesting_variables)
    if random_predictors is not None and row_mask.any():
        is_complete, counts = find_complete_rows(frame[row_mask], random_predictors)
        row_mask = row_mask.copy()
        row_mask[np.flatnonzero(row_mask)] = is_complete
        dropped_rows = dict(Counter(dropped_rows) + Counter(counts))
    if omitted_levels is not None:
        levels = pd.MultiIndex.from_frame(study.select_columns(omitted_levels.columns))
        is_omitted = row_mask & levels.isin(pd.MultiIndex.from_frame(omitted_levels))
        if is_omitted.any():
            labels = format_values("/".join(map(str, row)) for row in omitted_levels.to_numpy())
            reason = f"no student with responses in level {labels} of {'/'.join(omitted_levels)}"
            dropped_rows[reason], row_mask = int(is_omitted.sum()), row_mask & ~is_omitted
    if not row_mask.any():
        raise ProficioError(f"No row has all the variables: {format_values(dropped_rows)}.")
    return frame if row_mask.all() else frame[row_mask], row_mask, dropped_rows


def _find_empty_levels(
    specification: ModelSpecification, study: Study, row_mask: Mask, weights: Floats
) -> pd.DataFrame | None:
    """Return the levels of `factors` without a fitted student, or None if there is none.

    Levels that have their own variances are crossed with `group`. An empty group is not included,
    because it is an error.
    """
    if not specification.factors or weights.all():
        return None
    variables = specification.variance_factors and specification.group_variables
    frame = study.select_columns(dict.fromkeys([*variables, *specification.factors]))[row_mask]
    level_index, levels = number_clusters(frame)
    is_empty = np.bincount(level_index, weights) == 0
    if (group := specification.group) in frame and group not in specification.factors:
        is_empty &= levels[group].isin(frame[group][weights > 0]).to_numpy()
    return levels[is_empty] if is_empty.any() else None


def _label_groups(frame: pd.DataFrame, variables: list[str]) -> tuple[Ints, pd.Index]:
    """Return each row's index among the crossed levels of `variables`, and their labels."""
    if not variables:
        return np.zeros(len(frame), dtype=np.intp), _SINGLE_GROUP_LABELS
    if len(variables) == 1:
        index, labels = pd.factorize(frame[variables[0]], sort=True)
        return index, pd.Index(list(labels))
    index, levels = number_clusters(frame[variables])
    return index, pd.Index([", ".join(map(str, row)) for row in levels.itertuples(index=False)])


def _compute_senate_weights(weights: Floats, groups: pd.Series) -> Floats:
    """Return `weights` scaled to the same total in each group, and to a mean of 1."""
    group_index = pd.factorize(groups)[0]
    weights = weights / np.maximum(np.bincount(group_index, weights), 1e-300)[group_index]
    return weights / weights[weights > 0].mean()
