"""Fitting an extended model to one group of students, and drawing their PVs from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from proficio.analysis.reconditioning.extension import ModelExtension
from proficio.analysis.reconditioning.population import PopulationRecipe
from proficio.conditioning.component_model import (
    add_predictors,
    build_measured_arrays,
    find_measured_students,
    fit_for_draws,
)
from proficio.conditioning.components import PrincipalComponents, compute_principal_components
from proficio.conditioning.contrasts import MIN_LEVEL_SIZE, build_contrasts
from proficio.conditioning.direct import DirectColumn, merge_small_cells, select_supported_columns
from proficio.conditioning.encoding import encode_variable
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.estimation.parameters import PopulationParameters
from proficio.models.fitted_model import FittedModel, fit_latent_regression
from proficio.models.model_arrays import ModelArrays
from proficio.models.normality import check_normality
from proficio.models.response_times import list_time_variables
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.basis import build_orthonormal_basis
from proficio.numerics.matrices import map_eigenvalues, unvech, vech
from proficio.runtime.parallel import limit_blas_threads

type ComponentSource = Callable[[Study, Floats], PrincipalComponents]

_SEED = 1
_MIN_EIGENVALUE = 1e-4  # of a drawn covariance on theta
_RANK_TOLERANCE = 1e-8


@dataclass(frozen=True)
class GroupScores:
    """Each reported scale's PVs, (row_count, draw_count), and whether the residuals were free."""

    values: dict[str, Floats]
    has_free_residuals: bool


@limit_blas_threads()
def redraw_scores(
    study: Study,
    scales: Sequence[str],
    extension: ModelExtension,
    *,
    recipe: PopulationRecipe,
    columns: Floats,
    shape_scale: str | None,
    draw_count: int,
    stream: int,
    get_components: ComponentSource,
) -> GroupScores:
    """Fit the extended model, and draw from it.

    Args:
        study: The group's students, with item parameters.
        scales: The scales that are fitted jointly.
        extension: What the analysis adds to the model.
        recipe: The original model.
        columns: Its unshrunken columns.
        shape_scale: The analysis's only scale, if it depends on that scale's shape. Where its
            residuals are clearly not normal, it is drawn alone, under a free distribution.
        draw_count: The number of PVs.
        stream: Selects the random numbers; see `AnalysisStructure`.
        get_components: Returns `compute_components` of the students and their weights.

    Raises:
        ProficioError: If the model cannot be fitted.
    """
    build_arrays = partial(
        _build_arrays,
        study,
        extension=extension,
        recipe=recipe,
        columns=columns,
        get_components=get_components,
    )
    arrays = build_arrays(scales)
    if recipe.response_times and list_time_variables(study, recipe.response_times):
        arrays = arrays.with_response_times(recipe.response_times)
    model = normal_model = _fit_normal_model(arrays)
    free_scale = _select_free_scale(normal_model, recipe, shape_scale)
    if free_scale is not None:
        alone = model if len(arrays.scales) == 1 else _fit_normal_model(build_arrays([free_scale]))
        free_model = fit_latent_regression(
            alone.model_data,
            variance="robust",
            distribution="histogram",
            warm_start=alone.estimator,
        )
        if free_model.summary.converged:
            model, normal_model = free_model, alone
    seed = _derive_seed(model.model_data, stream)
    if extension.draws_covariances or model is not normal_model:
        scores = _draw_with_covariances(model, normal_model, draw_count, seed)
    else:
        scores = model.draw_scores(draw_count, seed)
    _remove_simulation_error(scores, model, np.c_[np.ones(len(study)), extension.columns])
    return GroupScores(scores, has_free_residuals=model is not normal_model)


def _build_arrays(
    study: Study,
    scales: Sequence[str],
    *,
    extension: ModelExtension,
    recipe: PopulationRecipe,
    columns: Floats,
    get_components: ComponentSource,
) -> ModelArrays:
    """Return the extended model of those `scales` that have responses."""
    arrays = build_measured_arrays(study, scales, recipe.min_responses)
    components = get_components(study, arrays.sample.weights)
    is_measured = find_measured_students(arrays)
    if (clusters := extension.clusters) is not None:
        ids = np.where(clusters >= 0, clusters, -1 - np.arange(len(study)))
        arrays = arrays.with_clusters(
            pd.Series(ids, study.data.index, name="cluster"),
            extension.slopes if extension.slopes.size else None,
        )
    arrays = arrays.with_groups(merge_small_cells(extension.groups, is_measured))
    candidates = np.hstack([extension.columns, columns, extension.contextual_columns])
    return add_predictors(arrays, _select_columns(candidates, is_measured), components)


def compute_components(
    study: Study, recipe: PopulationRecipe, weights: Floats
) -> PrincipalComponents:
    """Return the principal components of the recipe's background."""
    variables = [encode_variable(study, name) for name in recipe.background]
    variables += [encode_variable(study, name, as_quintiles=True) for name in recipe.process]
    contrasts = build_contrasts(variables, weights > 0, min_level_size=MIN_LEVEL_SIZE)
    max_count = int(recipe.cap * np.count_nonzero(weights))
    return compute_principal_components(contrasts, weights, recipe.explained, max_count)


def _fit_normal_model(arrays: ModelArrays) -> FittedModel[ModelArrays]:
    model = fit_for_draws(arrays)
    if not model.summary.converged:
        raise ProficioError("The extended model did not converge.")
    return model


def _select_free_scale(
    model: FittedModel[ModelArrays], recipe: PopulationRecipe, shape_scale: str | None
) -> str | None:
    """Return the scale that needs a free distribution and can be fitted alone, if there is one."""
    data = model.model_data
    if recipe.distribution != "normal" and len(data.scales) == 1:
        return data.scales[0]
    scales = CaseInsensitiveIndex(data.item_scales, "scale")
    if shape_scale is None or shape_scale not in scales or data.sample.has_combined_sites:
        return None
    scale = scales.find(shape_scale)
    return scale if check_normality(model.posteriors, scale).fails_clearly else None


def _select_columns(candidates: Floats, is_measured: Mask) -> list[DirectColumn]:
    """Return the columns that the responses to every scale determine, in order of precedence."""
    columns = [
        DirectColumn("", values if np.isin(values, (0, 1)).all() else values / values.std())
        for values in candidates.T
        if np.ptp(values) > 0
    ]
    return select_supported_columns(columns, is_measured)


def _derive_seed(arrays: ModelArrays, stream: int) -> np.random.SeedSequence:
    """Return a fixed seed for these responses, so that other samples get independent draws."""
    return np.random.SeedSequence([_SEED + stream, arrays.item_responses.compute_checksum()])


def _draw_with_covariances(
    model: FittedModel[ModelArrays],
    normal_model: FittedModel[ModelArrays],
    draw_count: int,
    seed: np.random.SeedSequence,
) -> dict[str, Floats]:
    """As `model.draw_scores`, but draw the covariances and any free distribution too.

    With fixed covariances, the variance between PVs understates the error of SDs and correlations.
    Their errors are those of `normal_model`, which are robust and cost far less.
    """
    generator, posteriors = np.random.default_rng(seed), model.posteriors
    deviations = normal_model.uncertainty.covariance_factor.deviations
    # These axes move the covariances, and the coefficients by their regression on the covariances.
    covariance_deviations = deviations[:, posteriors.population.coefficients.size :]
    axes, lengths, _ = np.linalg.svd(covariance_deviations, full_matrices=False)
    root = axes[:, lengths > _RANK_TOLERANCE * lengths[0]].T @ deviations
    noise = generator.standard_normal((draw_count, len(root)))
    changes = (noise - noise.mean(axis=0)) @ root
    conditional_errors = posteriors.draw_coefficient_errors(draw_count, generator)
    shapes, draws = posteriors.draw_residuals(draw_count, generator), []
    for change, errors, shape in zip(changes, conditional_errors, shapes, strict=True):
        population = replace(_perturb_population(posteriors.population, change), residuals=shape)
        students = replace(posteriors, population=population, estimator=None)
        draws.append(students.draw_scores(errors[None], generator, is_exact=True))
    return {scale: np.hstack([each[scale] for each in draws]) for scale in draws[0]}


def _perturb_population(population: PopulationParameters, change: Floats) -> PopulationParameters:
    """Add `change` to `population.to_vector()`, and keep the covariances positive definite."""
    coefficients, group_count = population.coefficients, len(population.covariance)
    matrices, start = [], coefficients.size
    for matrix in population.list_covariances():
        stop = start + len(vech(matrix))
        perturbed = matrix + unvech(change[start:stop], len(matrix))
        matrices.append(map_eigenvalues(perturbed, partial(np.maximum, _MIN_EIGENVALUE)))
        start = stop
    return replace(
        population,
        coefficients=coefficients + change[: coefficients.size].reshape(coefficients.shape),
        covariance=np.array(matrices[:group_count]),
        cluster_covariance=matrices[-1] if len(matrices) > group_count else None,
    )


def _remove_simulation_error(
    scores: dict[str, Floats], model: FittedModel[ModelArrays], columns: Floats
) -> None:
    """Shift `scores` in place, so that their mean regresses on `columns` as the posterior means do.

    Linear statistics are then those of infinitely many PVs. All of a student's PVs get the same
    shift, so the variance between PVs is unchanged.
    """
    study = model.model_data.study
    moments = model.posteriors.compute_moments()
    weights = np.nan_to_num(study.design.get_weights(study.data))
    for scale, draws in scores.items():
        errors = draws.mean(axis=1) - moments[f"{scale}_mean"]
        scale_weights = np.where(np.isnan(errors), 0, weights)
        if scale_weights.any():
            basis = columns @ build_orthonormal_basis(columns, scale_weights).transform
            coefficients = (scale_weights * np.nan_to_num(errors)) @ basis / scale_weights.sum()
            draws -= (basis @ coefficients)[:, None]
