"""Latent regression on imputed variables, and on scales that have plausible values (PVs)."""

from proficio.data.imputed_variables import ImputedColumns
from proficio.data.study import Study
from proficio.data.subsetting import check_fixed_rows
from proficio.errors import ProficioError, format_values
from proficio.models.imputation.completion import find_imputed_columns
from proficio.models.imputation.covariate_scales import (
    check_scales_distinct,
    find_covariate_scales,
    list_predictors,
    list_scale_items,
)
from proficio.models.model_data import build_model_data
from proficio.models.recovery.api import describe_recovery
from proficio.models.regression.result import Fit
from proficio.models.specification import ModelSpecification
from proficio.runtime.parallel import limit_blas_threads
lazy from proficio.models.imputation.pooling import ModelFitter, fit_pooled_model
lazy from proficio.models.imputation.reconditioning import (
    CovariateModel,
    build_covariate_model,
    list_omitted_conditions,
    redraw_covariate_scales,
)
lazy from proficio.models.regression.pooled_result import PooledFit

_STORED_VALUES_REMEDY = "To use the stored values, with biased results, pass recondition=False."


def fit_specification(
    specification: ModelSpecification, study: Study, fit_model: ModelFitter, *, recondition: bool
) -> Fit:
    """Fit once or, if the predictors include scales or imputed variables, once for each value."""
    scales = find_covariate_scales(specification, study)
    imputed: ImputedColumns = {}
    if isinstance(study, Study):
        check_fixed_rows(study, "fit a latent regression")
        names = [*list_predictors(specification), *specification.group_variables]
        imputed = find_imputed_columns(names, study)
    if not scales and not imputed:
        with limit_blas_threads():
            return Fit(fit_model(build_model_data(specification, study)))

    notes: list[str] = []
    sources = [f"imputations of {format_values(imputed)}"] if imputed else []
    if scales:
        model = build_covariate_model(specification, study, scales)
        for scale in model.scales:
            check_scales_distinct(model.outcomes, scale, study)
        study, notes = _recondition_scales(model, specification, study, recondition=recondition)
        sources.insert(0, f"plausible values of {format_values(model.scales)}")
    columns = {name: study.plausible[scale] for name, scale in scales.items()} | dict(imputed)
    count = min(map(len, columns.values()))
    if count > 1:
        notes.append(f"Pooled by Rubin's rules over the {count} {' and '.join(sources)}.")
    else:
        single = format_values(model.scales)
        notes.append(f"With one plausible value of {single}, errors omit the imputation variance.")
    return PooledFit(fit_pooled_model(specification, study, columns, fit_model, notes))


def _recondition_scales(
    model: CovariateModel, specification: ModelSpecification, study: Study, *, recondition: bool
) -> tuple[Study, list[str]]:
    """Return the study with PVs that suit the model, and notes on what was done."""
    omitted = list_omitted_conditions(model, study, study.external_variables)
    if not omitted:
        return study, []
    names = format_values(model.scales)
    cause = f"The plausible values of {names} were not conditioned on {format_values(omitted)}"
    if not recondition:
        return study, [f"{cause}, so the coefficients are biased."]
    if unmeasured := [scale for scale in model.scales if not list_scale_items(study, (scale,))]:
        # An assigned array may be a recode of the agency's own variables.
        if not list_omitted_conditions(model, study, study.external_variables - study.assigned):
            return study, []
        raise ProficioError(
            f"{cause}, and redrawing them needs the responses on {format_values(unmeasured)}. "
            f"Read the file with those too, or give items=. {_STORED_VALUES_REMEDY}"
        )
    try:
        study = redraw_covariate_scales(model, specification, study)
    except ProficioError as error:
        raise ProficioError(
            f"{cause}, and redrawing them failed: {error} {_STORED_VALUES_REMEDY}"
        ) from error
    return study, [*describe_recovery(study, model.scales), f"{cause}, so they were redrawn."]
