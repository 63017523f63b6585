"""One group's conditioning model, from its rows to its plausible values. This runs in a worker."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.conditioning.checks import check_plausible_values
from proficio.conditioning.component_model import (
    add_predictors,
    build_measured_arrays,
    find_measured_students,
    fit_for_draws,
)
from proficio.conditioning.components import PrincipalComponents, compute_principal_components
from proficio.conditioning.config import ConditioningConfig
from proficio.conditioning.contrasts import MIN_LEVEL_SIZE, ContrastMatrix, build_contrasts
from proficio.conditioning.diagnostics import GroupDiagnostics
from proficio.conditioning.direct import (
    DirectColumn,
    build_cell_columns,
    build_term_columns,
    build_variable_columns,
    index_cells,
    merge_small_cells,
    select_supported_columns,
)
from proficio.conditioning.encoding import (
    EncodedVariable,
    encode_variable,
)
from proficio.conditioning.promotion import find_missed_contrasts
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.population.normal import SHRINKAGE_NOTE
from proficio.models.fitted_model import FittedModel
from proficio.models.model_arrays import ModelArrays
from proficio.notes import get_note_kind
from proficio.numerics.arrays import Floats, Mask
from proficio.runtime.parallel import limit_blas_threads
from proficio.runtime.progress import use_progress_listener

_MIN_FITTED_COUNT = 10
_MIN_CLUSTER_COUNT = 5
# The expected number of false promotions in each round of score tests. One costs only a coefficient
# on each scale, but a round costs a refit, so the last promotes only clear failures.
_FALSE_PROMOTION_COUNTS = (10, 0.05)
# Unshrunk columns up to this share of the fitted students inflate no SD measurably.
_MAX_PROMOTED_SHARE = 0.01


@dataclass(frozen=True)
class GroupTask:
    """A worker's input. `study` has only the group's rows and the columns that its model reads."""

    name: str
    study: Study
    config: ConditioningConfig


@dataclass(frozen=True)
class GroupResult:
    """A worker's output. `values` has the PVs by scale, each of shape (row_count, draw_count)."""

    diagnostics: GroupDiagnostics
    values: dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class _ModelInputs:
    """What the fits of one group share, for the rows that get PVs.

    Attributes:
        arrays: The model without predictors.
        unfitted_level: A column for the rows in a direct variable's level without fitted students,
            if there are any. Their predictions are then not estimable, and they get no PVs.
            Otherwise they would be treated as the reference level.
    """

    arrays: ModelArrays
    contrasts: ContrastMatrix
    components: PrincipalComponents
    unfitted_level: list[DirectColumn]


@limit_blas_threads()
@use_progress_listener(None)
def condition_group(task: GroupTask) -> GroupResult:
    """Encode the variables, reduce them to components, fit the model, and draw and check PVs."""
    study, config = task.study, task.config
    direct = [encode_variable(study, name) for name in config.direct_variables]
    background = [encode_variable(study, name) for name in config.variables]
    is_eligible = _find_eligible_rows(direct + background, config, len(study))
    if not is_eligible.all():
        study = study.replace(data=study.data[is_eligible])
        direct = [variable.select_rows(is_eligible) for variable in direct]
        background = [variable.select_rows(is_eligible) for variable in background]
    background += [encode_variable(study, name, as_quintiles=True) for name in config.process]
    arrays, notes = _build_null_model(study, config)
    arrays, columns = _build_direct_columns(arrays, config, direct)
    direct_column_count, direct_sources = len(columns), {column.source for column in columns}
    weights = arrays.sample.weights
    contrasts = build_contrasts(background, weights > 0, min_level_size=MIN_LEVEL_SIZE)
    del background
    components = compute_principal_components(
        contrasts, weights, config.explained, max_count=int(config.cap * arrays.fitted_count)
    )
    inputs = _ModelInputs(
        arrays=arrays,
        contrasts=contrasts,
        components=components,
        unfitted_level=[]
        if "direct" in config.defaulted
        else _mark_unfitted_levels(direct, weights),
    )
    model = _fit_model(inputs, config, columns)
    if not model.summary.converged:
        raise ProficioError(
            f"The model did not converge with {direct_column_count} direct columns and "
            f"{components.count} components for {arrays.fitted_count:,} students. Use fewer "
            "direct variables, or a lower cap."
        )
    if config.promote and components.count:
        model, columns = _promote_contrasts(model, inputs, config, columns)
    promoted = dict.fromkeys(column.source for column in columns[direct_column_count:])

    scores = model.draw_scores(config.n, _derive_seed_sequence(config.seed, task.name))
    values = {}
    for scale, draws in scores.items():
        values[scale] = np.full((len(task.study), config.n), np.nan)
        values[scale][is_eligible] = draws

    notes += _list_model_notes(model, direct_sources)
    if absent_scales := [scale for scale in config.scales if scale not in arrays.scales]:
        notes.append(
            f"No student answered an item of {format_values(absent_scales)}: it has no PVs."
        )
    scale_checks, correlation_checks = check_plausible_values(model, scores)
    arrays = model.model_data
    diagnostics = GroupDiagnostics(
        fitted_count=arrays.fitted_count,
        no_background_count=int((~is_eligible).sum()),
        undetermined_count=int(arrays.is_undetermined.any(axis=0).sum()),
        unfitted_counts=dict(arrays.dropped),
        unused_variables=[
            *(name for name in config.direct if name not in direct_sources),
            *contrasts.unused_variables,
        ],
        direct_column_count=direct_column_count,
        promoted_variables=list(promoted),
        nonnormal_scales=model.nonnormal_scales,
        contrast_count=contrasts.column_count,
        component_count=components.count,
        explained_share=components.explained_share,
        is_capped=components.is_capped,
        notes=notes,
        scale_checks=scale_checks,
        correlation_checks=correlation_checks,
    )
    return GroupResult(diagnostics, values)


def _find_eligible_rows(
    variables: Sequence[EncodedVariable], config: ConditioningConfig, row_count: int
) -> Mask:
    """Return the rows with enough background answers to get PVs."""
    answer_counts = sum((variable.is_answered for variable in variables), np.zeros(row_count, int))
    is_eligible = answer_counts >= config.effective_min_background
    if not is_eligible.any():
        raise ProficioError(
            f"No student has {config.min_background} background answers. Lower min_background."
        )
    return is_eligible


def _build_null_model(study: Study, config: ConditioningConfig) -> tuple[ModelArrays, list[str]]:
    """Return the model without predictors, and a note if the default does not nest the students."""
    arrays = build_measured_arrays(study, config.scales, config.min_responses)
    if arrays.fitted_count < _MIN_FITTED_COUNT:
        raise ProficioError(
            f"A model needs {_MIN_FITTED_COUNT} students with a weight and {config.min_responses} "
            f"responses, and has {arrays.fitted_count}. Merge groups, or lower min_responses."
        )
    if not config.cluster:
        return arrays, []
    ids = _assign_cluster_ids(study, config.cluster)
    sizes = ids[arrays.sample.weights > 0].value_counts()
    if "cluster" in config.defaulted and (sizes > 1).sum() < _MIN_CLUSTER_COUNT:
        names = " + ".join(config.cluster)
        return arrays, [f"No random effect: {names} has under {_MIN_CLUSTER_COUNT} clusters."]
    return arrays.with_clusters(ids), []


def _build_direct_columns(
    arrays: ModelArrays, config: ConditioningConfig, direct: Sequence[EncodedVariable]
) -> tuple[ModelArrays, list[DirectColumn]]:
    """Return `arrays` with the covariances of `group`, and the columns that the data support."""
    study, weights = arrays.study, arrays.sample.weights
    is_measured = find_measured_students(arrays)
    columns = build_variable_columns(direct, weights > 0, are_optional="direct" in config.defaulted)
    for text in config.terms:
        columns += build_term_columns(study, text, weights)
    if config.group:
        cell_index = index_cells(study, config.group)
        columns += build_cell_columns(cell_index, weights > 0, " + ".join(config.group))
        arrays = arrays.with_groups(merge_small_cells(cell_index, is_measured))
    return arrays, select_supported_columns(columns, is_measured)


def _mark_unfitted_levels(direct: Sequence[EncodedVariable], weights: Floats) -> list[DirectColumn]:
    """Return the indicator of answers that no fitted student gave, or no column if it is 0."""
    has_unfitted_level = np.zeros(len(weights), bool)
    for variable in direct:
        is_unfitted = np.bincount(variable.codes, weights) == 0
        has_unfitted_level |= is_unfitted[variable.codes] & variable.is_answered
    column = DirectColumn("unfitted level", has_unfitted_level.astype(float))
    return [column] if has_unfitted_level.any() else []


def _fit_model(
    inputs: _ModelInputs,
    config: ConditioningConfig,
    direct: Sequence[DirectColumn],
    previous: FittedModel[ModelArrays] | None = None,
) -> FittedModel[ModelArrays]:
    """Fit an intercept, the `direct` columns and the components, starting from `previous`."""
    columns = [*direct, *inputs.unfitted_level]
    arrays = add_predictors(inputs.arrays, columns, inputs.components, shrink=config.shrink)
    return fit_for_draws(arrays, previous)


def _promote_contrasts(
    model: FittedModel[ModelArrays],
    inputs: _ModelInputs,
    config: ConditioningConfig,
    direct: list[DirectColumn],
) -> tuple[FittedModel[ModelArrays], list[DirectColumn]]:
    """Refit with the contrasts that fail the score test. Return the fit and its direct columns."""
    max_column_count = len(direct) + int(_MAX_PROMOTED_SHARE * model.model_data.fitted_count) + 1
    for false_count in _FALSE_PROMOTION_COUNTS:
        missed = find_missed_contrasts(
            inputs.contrasts,
            inputs.components,
            model,
            max_count=max_column_count - len(direct),
            false_count=false_count,
        )
        required = [replace(column, is_optional=False) for column in direct]
        is_measured = find_measured_students(inputs.arrays)
        extended = select_supported_columns(required + missed, is_measured)
        if len(extended) == len(direct):
            break
        refit = _fit_model(inputs, config, extended, model)
        if not refit.summary.converged:
            break
        model, direct = refit, extended
    return model, direct


def _assign_cluster_ids(study: Study, variables: Sequence[str]) -> pd.Series:
    """Number the clusters. A student with a missing id is a cluster alone, and so gets PVs."""
    ids = study.select_columns(variables).groupby(list(variables), observed=True).ngroup()
    singleton_ids = pd.Series(-1.0 - np.arange(len(ids)), ids.index)
    return ids.where(ids >= 0, singleton_ids).rename(f"The cluster of {' + '.join(variables)}")


def _derive_seed_sequence(seed: int, group_name: str) -> np.random.SeedSequence:
    """Derive a random stream from the group's name, so that it is independent of other groups."""
    spawn_key = np.frombuffer(hashlib.sha256(group_name.encode()).digest(), "<u4").tolist()
    return np.random.SeedSequence(seed, spawn_key=spawn_key)


def _list_model_notes(model: FittedModel[ModelArrays], direct: Collection[str]) -> list[str]:
    """Return the fit's notes, and one for each direct variable that lost a column."""
    # The result reports the shrinkage once for all groups.
    notes = [str(note) for note in model.summary.notes if get_note_kind(note) != SHRINKAGE_NOTE]
    for name, reason in model.model_data.dropped.columns.items():
        if name in direct:
            notes.append(f"A column of {name} is {reason}, and is left out.")
    return notes
