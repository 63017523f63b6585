"""Regression of any registered family, with plausible values on either side of the formula."""

from collections.abc import Iterable, Sequence

import numpy as np

from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import AnalysisRequest, StatisticTask
from proficio.analysis.engine.variables import (
    VariableNames,
    find_domain_rows,
    resolve_grouping,
    resolve_variable,
    validate_study,
)
from proficio.analysis.reconditioning.api import recondition_study
from proficio.analysis.reconditioning.structure import AnalysisStructure, list_texts
from proficio.analysis.regression.absorbed_factors import AbsorbedFactor, resolve_absorbed_factors
from proficio.analysis.regression.families import REGRESSION_FAMILIES, parse_family_name
from proficio.analysis.regression.model import RegressionModel
from proficio.analysis.regression.outcomes import label_tasks, split_outcomes
from proficio.analysis.regression.predictors import Predictors
from proficio.analysis.regression.result import RegressionResult, build_regression_result
from proficio.analysis.runner import run_analysis
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.expressions import quote_name
from proficio.formulas.terms import split_formula, split_offset
from proficio.options.analysis import (
    AnalysisOptions,
    DesignVariance,
    DofRule,
    RegressionFamilyName,
    SurveyRegressionOptions,
)
lazy from proficio.analysis.regression.absorption import AbsorbedPredictors, ProjectedFactors
lazy from proficio.analysis.regression.within_estimators import WITHIN_FAMILIES

_MAX_CONDITIONED_LEVELS = 20  # an absorbed variable with more is a cluster in the PVs' model


@record_analysis
def regress(
    formula: str,
    study: Study,
    family: RegressionFamilyName = SurveyRegressionOptions.family,
    *,
    by: VariableNames | None = None,
    absorb: VariableNames | None = None,
    quantile: float | None = None,
    order: Sequence[str | float] | None = None,
    reference: str | float | None = None,
    standardize: bool = False,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> RegressionResult:
    """Fit a weighted regression for each plausible value, and pool the coefficients.

    Args:
        formula: The model, such as `"math ~ sex + books"` or `"math >= 475 ~ science"`. Scales
            that are joined by `+` on the left each get a model, which adds the key `outcome`.
            The Poisson family takes a term such as `offset(log(days))`, whose coefficient is 1.
        study: The data, design and plausible values.
        family: `gaussian`, `logit`, `probit`, `poisson`, `ordinal` (proportional odds),
            `multinomial` or `quantile`.
        by: The variables or expressions that define the groups. Each group has its own fit.
        absorb: The variables that have a fixed effect for each level, such as `"school"`.
        quantile: For the quantile family, a value between 0 and 1; by default the median.
        order: For the ordinal family, the outcome's categories from low to high. By default they
            are in the order of their numbers or codes.
        reference: For the multinomial family, the category that the others are compared with; by
            default the first.
        standardize: Estimate standardised coefficients, with their own standard errors. Each is
            multiplied by the SD of its column, and divided by the outcome's SD unless that is
            binary. Otherwise their values alone are in the column `standardized`.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The coefficients, with the key `term`, and R-squared. The multinomial family also has the
        key `category`.

    Raises:
        ProficioError: If the formula or an option is invalid, the outcome does not suit the
            family, or no group has a finite fit.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"hours": [1, 2, 3, 4, 5], "score": [2, 1, 4, 3, 5]})
        >>> pf.regress("score ~ hours", study).table()[["term", "estimate"]].round(2)
                term  estimate
        0  Intercept       0.6
        1      hours       0.8
    """
    family = parse_family_name(family)
    validate_study(study)
    if isinstance(order, str) or not isinstance(order, Iterable | None):
        raise ProficioError(f"order must be a list of the outcome's categories; got {order!r}.")
    options = SurveyRegressionOptions(
        family=family,
        quantile=quantile,
        order=None if order is None else tuple(order),
        reference=reference,
        absorb=list_texts(absorb, study),
        standardize=standardize,
    )
    estimator_class = REGRESSION_FAMILIES[family]
    estimator_class.validate_options(options)
    left, right = split_formula(formula)
    by = list_texts(by, study)
    factors = resolve_absorbed_factors(options.absorb, study)
    outcomes = split_outcomes(left, study)
    terms, offset = split_offset(right) if estimator_class.has_rate_ratios else (right, None)
    conditioned = f"{terms} + I({offset})" if offset else terms
    structure = _describe_structure(outcomes, conditioned, by, options, factors)
    study, redraw_notes = recondition_study(study, structure, recondition=recondition)
    models = {each: _build_model(each, terms, offset, study, options) for each in outcomes}
    tasks, key_names = label_tasks(
        {
            name: StatisticTask(
                model.fit_group, [model.outcome.variable, *model.predictors.required]
            )
            for name, model in models.items()
        },
        estimator_class.key_names,
    )

    absorbed = tuple(factor.name for factor in factors)
    notes = [*redraw_notes, *(note for model in models.values() for note in model.outcome.notes)]
    if absorbed:
        notes.append(f"Fixed effects: {format_values(absorbed)}.")
    title = estimator_class.format_title(options)
    if standardize:
        title += ", standardised"
    request = AnalysisRequest(
        study=study,
        tasks=tasks,
        key_names=key_names,
        by=resolve_grouping(by, study),
        variance=variance,
        dof=dof,
    )
    estimates = run_analysis(
        request, statistic=title, subject=f": {left} ~ {right}", has_tests=True, notes=notes
    )
    return build_regression_result(estimates, models, f"{left} ~ {right}", absorbed)


def _describe_structure(
    outcomes: tuple[str, ...],
    right: str,
    by: tuple[str, ...],
    options: SurveyRegressionOptions,
    factors: Sequence[AbsorbedFactor],
) -> AnalysisStructure:
    """Return what the PVs' model needs. It takes the largest set of fixed effects as random."""
    variables = [variable for factor in factors for variable in factor.variables]
    counts = {each.canonical_name: len(each.categories.values) for each in variables}
    stored = [each.canonical_name for each in variables if each.variables == (each.canonical_name,)]
    cluster = max(stored, key=counts.__getitem__, default=None)
    if cluster and counts[cluster] <= _MAX_CONDITIONED_LEVELS:
        cluster = None
    factor_terms = [
        f"C({quote_name(name) if name in stored else name})"
        for name, count in counts.items()
        if count <= _MAX_CONDITIONED_LEVELS
    ]
    return AnalysisStructure(
        outcomes=outcomes,
        terms=" + ".join([right, *factor_terms]),
        by=by,
        cluster=cluster,
        is_distributional=options.standardize or options.family == "quantile",
        depends_on_shape=options.family == "quantile",
    )


def _build_model(
    left: str, terms: str, offset: str | None, study: Study, options: SurveyRegressionOptions
) -> RegressionModel:
    variable, predictors = resolve_variable(left, study), Predictors.from_formula(terms, study)
    if offset:
        predictors = predictors.with_offset(resolve_variable(offset, study))
    if options.absorb:
        projected: ProjectedFactors = "largest" if options.family in WITHIN_FAMILIES else "none"
        predictors = AbsorbedPredictors.from_predictors(
            predictors,
            resolve_absorbed_factors(options.absorb, study),
            "all" if options.family == "gaussian" else projected,
        )
    is_missing = np.any([each.find_missing_rows() for each in (variable, *predictors.required)], 0)
    outcome = REGRESSION_FAMILIES[options.family].encode_outcome(
        variable, options, find_domain_rows(study) & ~is_missing
    )
    return RegressionModel(outcome, predictors, options)
