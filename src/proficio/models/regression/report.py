"""The text above and below a fitted population model's table."""

from itertools import compress

import numpy as np
import pandas as pd

from proficio.errors import format_values
from proficio.formulas.matrix import INTERCEPT
from proficio.irt.metrics import list_reported_scales
from proficio.models.fitted_model import FittedModel
from proficio.models.recovery.api import describe_recovery
from proficio.models.regression.time_tables import describe_response_times
from proficio.models.variance_methods import describe_variance
from proficio.numerics.matrices import compute_correlation_matrix
from proficio.survey.support import TOO_FEW_UNITS
lazy from proficio.models.regression.components import compute_icc

_MAX_FORMULA_LENGTH = 120
_MAX_LISTED_GROUPS = 8
_ELLIPSIS = " ..."


def format_heading(model: FittedModel, title: str) -> str:
    """Return one line with `title`, the formula, the method and the number of students."""
    prefix = "" if model.summary.converged else "NOT CONVERGED. "
    formula = model.model_data.specification.full_formula
    if len(formula) > _MAX_FORMULA_LENGTH:
        formula = formula[: _MAX_FORMULA_LENGTH - len(_ELLIPSIS)] + _ELLIPSIS
    student_count = model.model_data.fitted_count
    return f"{prefix}{title}: {formula} ({model.summary.method}, n = {student_count:,})"


def list_footnotes(model: FittedModel, include_group_sds: bool = True) -> list[str]:
    """Return the lines below the table. `include_group_sds` applies to several groups."""
    data, coefficients = model.model_data, model.coefficients
    lines = _describe_covariances(model, include_group_sds)
    reported_scales = list_reported_scales(data.study.scales)
    if theta_scales := [scale for scale in data.item_scales if scale not in reported_scales]:
        lines.append(f"On theta, for lack of a reporting scale: {', '.join(theta_scales)}.")
    lines += describe_recovery(data.study, data.item_scales)
    lines += describe_response_times(model)
    lines += _describe_distribution(model)
    lines.append(f"Log-likelihood {model.summary.loglik:,.2f}.")
    lines.append(describe_variance(data, model.summary.variance_method))
    if coefficients.uncertainty.find_undetermined().any():
        lines.append("The responses do not determine the coefficients without a standard error.")
    support = coefficients.uncertainty.support
    if support is not None and support.is_withheld.any():
        terms = format_values(dict.fromkeys(compress(coefficients.terms, support.is_withheld)))
        lines.append(f"No standard error for {terms}: {TOO_FEW_UNITS}.")
    return [*lines, *model.summary.notes, *data.dropped.format_lines()]


def _describe_covariances(model: FittedModel, include_group_sds: bool) -> list[str]:
    data, population, lines = model.model_data, model.population, []
    if len(data.group_labels) == 1:
        sd = model.compute_reported_sd(population.covariance[0])
        lines.append(f"Residual SD: {_format_by_scale(sd)}.")
    elif include_group_sds:
        for group, label in enumerate(data.group_labels[:_MAX_LISTED_GROUPS]):
            sd = model.compute_reported_sd(population.covariance[group])
            lines.append(f"Residual SD in {label}: {_format_by_scale(sd)}.")
    if population.cluster_covariance is not None:
        clusters = f"{len(data.cluster_ids):,} clusters ({' + '.join(data.cluster_ids.columns)})"
        if model.intercept_covariance is not None:
            cluster_sd = model.compute_reported_sd(model.intercept_covariance)
            icc = compute_icc(model, cluster_sd)
            lines.append(f"SD between {clusters}: {_format_by_scale(cluster_sd)}.")
            lines.append(f"Intraclass correlation: {_format_by_scale(icc)}.")
        for index, term in enumerate(data.random_term_names):
            if term != INTERCEPT:
                effects = slice(index * len(data.scales), (index + 1) * len(data.scales))
                sd = model.compute_reported_sd(population.cluster_covariance[effects, effects])
                lines.append(f"SD of the clusters' slopes of {term}: {_format_by_scale(sd)}.")
    correlation_matrix = compute_correlation_matrix(population.covariance[0])
    correlations = correlation_matrix[np.tril_indices(len(data.scales), -1)]
    if len(correlations) == 1:
        lines.append(f"Residual correlation: {correlations[0]:.3f}.")
    elif len(correlations) > 1:
        lines.append(
            f"Residual correlations: {correlations.min():.3f} to {correlations.max():.3f}."
        )
    return lines


def _describe_distribution(model: FittedModel) -> list[str]:
    """Name a free distribution, or the scales whose residuals are clearly not normal."""
    if not model.population.residuals.is_normal:
        return ["The residuals have a free distribution, which is in .histogram."]
    return [
        f"The residuals of {check.scale} are not normal (skewness {check.skewness:.2f}, excess "
        f"kurtosis {check.kurtosis:.2f}). For its percentiles, fit distribution='histogram'."
        for check in (model.normality_checks if model.summary.converged else [])
        if check.fails_clearly
    ]


def _format_by_scale(values: pd.Series) -> str:
    return ", ".join(f"{scale} {value:.4g}" for scale, value in values.items())
