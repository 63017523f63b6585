"""Linear and binary models of two or three levels, with weights at every level."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from proficio.analysis.engine.estimates import convert_estimates
from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import AnalysisRequest, StatisticTask
from proficio.analysis.engine.variables import (
    VariableNames,
    resolve_grouping,
    resolve_variable,
    validate_study,
)
from proficio.analysis.reconditioning.api import recondition_study
from proficio.analysis.reconditioning.structure import AnalysisStructure, list_texts
from proficio.analysis.regression.binary import BinaryEstimator
from proficio.analysis.regression.cluster_levels import (
    ClusterLevel,
    ensure_id_column,
    parse_cluster_levels,
)
from proficio.analysis.regression.families import REGRESSION_FAMILIES, parse_family_name
from proficio.analysis.regression.level_weights import ClusterWeightNames, LevelWeights
from proficio.analysis.regression.multilevel_model import MultilevelModel
from proficio.analysis.regression.multilevel_result import MultilevelResult
from proficio.analysis.regression.outcomes import label_tasks, split_outcomes
from proficio.analysis.regression.predictors import Predictors
from proficio.analysis.runner import run_analysis
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.expressions import quote_name
from proficio.formulas.terms import parse_terms, split_formula
from proficio.options.analysis import (
    AnalysisOptions,
    DofRule,
    MultilevelFamilyName,
    MultilevelOptions,
    MultilevelVariance,
    SurveyRegressionOptions,
)
from proficio.options.choices import parse_choice
from proficio.options.models import WeightScaling
from proficio.survey.clusters import number_clusters, select_cluster_keys
from proficio.survey.estimators import (
    IndependentVariance,
    VarianceEstimator,
    create_variance_estimator,
)

_MAX_CONDITIONED_CLUSTERS = 50  # outer clusters that each get terms in the PVs' model


@record_analysis
def multilevel(
    formula: str,
    study: Study,
    family: MultilevelFamilyName = MultilevelOptions.family,
    *,
    cluster: str | Sequence[str] | None = None,
    random: str | None = None,
    cluster_weight: ClusterWeightNames | None = None,
    conditional: bool = False,
    scaling: WeightScaling = MultilevelOptions.scaling,
    by: VariableNames | None = None,
    variance: MultilevelVariance = MultilevelOptions.variance,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> MultilevelResult:
    """Fit a model of two or three levels by weighted pseudo maximum likelihood, as WeMix does.

    Args:
        formula: The fixed part, as in `regress`. It may end in `+ (1 + x | school)`, in place of
            `random` and `cluster`, or for three levels in `+ (1 | school) + (1 | country)` or
            `+ (1 | country/school)`.
        study: The data, design and plausible values.
        family: `gaussian`, or `logit` or `probit` for an outcome with two values.
        cluster: The column of school ids, or a list with the column of the outer clusters too.
            Ids may repeat across the design's independent samples.
        random: The terms that vary over clusters; by default the intercept.
        cluster_weight: The column of school weights, or 1 if all schools were equally likely.
            A weighted study needs it. With three levels it may be a mapping from each level to
            its column, or a list in the order of the levels. Levels without one have equal weights.
        conditional: Whether the study's weight is already the weight within a school. By default
            it is the overall weight, and is divided by the school's.
        scaling: The weights within a school sum to its `size` or to its `effective` size. With
            `none` they are unscaled, as in WeMix, which biases the variances in small schools.
        by: The variables or expressions that define the groups. Each group has its own fit.
        variance: `cluster` for a sandwich over the top level's clusters, or `taylor` for one over
            the design's PSUs.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The coefficients and variance components, with the key `term`.

    Raises:
        ProficioError: If the formula or an option is invalid, the cluster weight is missing or
            varies within a cluster, or no group has a fit.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [1, 3, 5, 7, 9, 11], "school": [1, 1, 2, 2, 3, 3]})
        >>> pf.multilevel("score ~ (1 | school)", study).table()[["term", "estimate"]].round(2)
                     term  estimate
        0       Intercept      6.00
        1  var(Intercept)      9.67
        2   var(Residual)      2.00
        3             ICC      0.83
    """
    validate_study(study)
    variance = parse_choice("variance", variance, MultilevelVariance)
    family = parse_choice("family", parse_family_name(family), MultilevelFamilyName)
    left, right = split_formula(formula)
    fixed, levels = parse_cluster_levels(right, study, random=random, cluster=cluster)
    level_weights = LevelWeights.from_study(
        study,
        levels,
        cluster_weight=cluster_weight,
        conditional=conditional,
        scaling=parse_choice("scaling", scaling, WeightScaling),
    )
    by = list_texts(by, study)
    study, inner_column = ensure_id_column(levels[0], study)
    study, top_column = ensure_id_column(levels[-1], study)
    outcomes = split_outcomes(left, study)
    structure = _describe_structure(outcomes, fixed, by, levels, inner_column, study)
    study, redraw_notes = recondition_study(study, structure, recondition=recondition)
    models = {
        name: _build_model(name, fixed, levels, level_weights, family, study) for name in outcomes
    }
    tasks, key_names = label_tasks(
        {name: StatisticTask(model.fit_group, model.required) for name, model in models.items()},
        ("term",),
    )
    spans_samples = any(level.name == study.design.sample for level in levels)
    request = AnalysisRequest(
        study=study,
        tasks=tasks,
        key_names=key_names,
        by=resolve_grouping(by, study),
        dof=dof,
        create_estimator=partial(
            _create_estimator, cluster=top_column, method=variance, spans_samples=spans_samples
        ),
    )
    parts = " + ".join(f"({level.terms} | {level.name})" for level in levels)
    estimates = run_analysis(
        request,
        statistic=models[outcomes[0]].title,
        subject=f": {left} ~ {fixed} + {parts}",
        has_tests=True,
        notes=[*redraw_notes, *models[outcomes[0]].outcome.notes, level_weights.description],
    )
    return convert_estimates(
        estimates,
        MultilevelResult,
        family=family,
        formula=f"{left} ~ {fixed} + {parts}",
        levels=tuple(level.name for level in levels),
    )


def _describe_structure(
    outcomes: tuple[str, ...],
    fixed: str,
    by: tuple[str, ...],
    levels: Sequence[ClusterLevel],
    inner_column: str,
    study: Study,
) -> AnalysisStructure:
    """Return what the PVs' model needs. It has one random level, so outer clusters are fixed."""
    inner, outer = levels[0], levels[-1]
    if outer is not inner and outer.name != study.design.sample:
        slopes = list(map(quote_name, parse_terms(outer.terms).variables))
        if study.column(outer.name).nunique() <= _MAX_CONDITIONED_CLUSTERS:
            factor = f"C({quote_name(outer.name)})"
            slopes += [factor, *(f"{factor}:{name}" for name in slopes)]
        fixed = " + ".join([fixed, *slopes])
    return AnalysisStructure(
        outcomes=outcomes, terms=fixed, by=by, cluster=inner_column, random_terms=inner.terms
    )


def _build_model(
    left: str,
    fixed: str,
    levels: Sequence[ClusterLevel],
    level_weights: LevelWeights,
    family: MultilevelFamilyName,
    study: Study,
) -> MultilevelModel:
    estimator_class, variable = REGRESSION_FAMILIES[family], resolve_variable(left, study)
    link = estimator_class if issubclass(estimator_class, BinaryEstimator) else None
    options = SurveyRegressionOptions(family=family)
    outcome = estimator_class.encode_outcome(variable, options, ~variable.find_missing_rows())
    if link and any(((values > 0) & (values < 1)).any() for values in outcome.variable.to_floats()):
        raise ProficioError(
            f"family={family!r} needs an outcome with two values, but {left!r} has fractions. "
            f"Write a comparison, as in '{left} >= 0.5 ~ ...'."
        )
    kind = f" {family}" if link else ""
    return MultilevelModel(
        title=f"{'Two' if len(levels) == 1 else 'Three'}-level{kind} model",
        outcome=outcome,
        fixed=Predictors.from_formula(fixed, study),
        random=[Predictors.from_formula(level.terms, study) for level in levels],
        level_weights=level_weights,
        link=link,
    )


def _create_estimator(
    study: Study,
    _: object,
    *,
    cluster: str,
    method: MultilevelVariance,
    spans_samples: bool,
) -> VarianceEstimator:
    design, data = study.design, study.data
    if spans_samples:
        # The countries are then a sample of clusters, and not strata.
        design = replace(design, sample=None, zones=None, sampled_psus=None)
    if method == "cluster":
        return IndependentVariance(design, data, cluster)
    if design.psu is None:
        raise ProficioError("variance='taylor' needs a design with PSUs. Use variance='cluster'.")
    cluster_index = number_clusters(select_cluster_keys(design, data, cluster))[0]
    unit_columns = [name for name in (design.strata, design.psu) if name]
    is_complete = data[[cluster, *unit_columns]].notna().all(axis=1).to_numpy()
    unit_counts = data.loc[is_complete, unit_columns].groupby(cluster_index[is_complete]).nunique()
    if (unit_counts > 1).any(axis=None):
        raise ProficioError(f"A {cluster} lies in more than one PSU. Use variance='cluster'.")
    return create_variance_estimator(design, data, "taylor")
