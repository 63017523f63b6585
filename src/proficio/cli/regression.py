"""Commands that fit models to plausible values."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.analysis_steps import AnalysisArguments, run_analysis_command, split_expressions
from proficio.cli.parsing import split_values, to_arguments
from proficio.cli.study_options import StudyArguments
from proficio.errors import ProficioError
from proficio.options.analysis import (
    DecompositionOptions,
    MultilevelOptions,
    MultilevelVariance,
    PathModelOptions,
    SurveyRegressionOptions,
)

_FLATTENED = Parameter(name="*")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RegressionArguments(SurveyRegressionOptions):
    # A category is matched by its label or its code, so text serves for both.
    order: tuple[str, ...] | None = None
    reference: str | None = None


@Parameter(name="*", group=Group("Other tables"))
@dataclass(frozen=True, kw_only=True)
class RegressionTables:
    """The tables that replace the coefficients."""

    marginal_effects: bool = False
    """Report each predictor's average marginal effect."""
    predict: tuple[str, ...] = ()
    """Report average predictions at these values of predictors, as sex escs=-1,0,1."""
    ratios: bool = False
    """Report odds ratios, or a Poisson model's rate ratios."""
    r_squared: bool = False
    """Report R-squared with its standard error."""


@Parameter(name="*", group=Group("Analysis"))
@dataclass(frozen=True, kw_only=True)
class MultilevelAnalysisArguments(AnalysisArguments):
    variance: MultilevelVariance = MultilevelOptions.variance  # type: ignore[assignment]
    """Treat the clusters, or the design's PSUs within strata, as the independent units."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class MultilevelArguments(MultilevelOptions):
    variance: Annotated[MultilevelVariance, Parameter(parse=False)] = MultilevelOptions.variance
    cluster_weight: tuple[str, ...] = ()
    """The column of weights of each level's clusters, or 1 if all were equally likely."""


def regress(
    file: Path,
    formula: str,
    /,
    *,
    options: RegressionArguments = RegressionArguments(),
    tables: RegressionTables = RegressionTables(),
    study: StudyArguments = StudyArguments(),
    analysis: AnalysisArguments = AnalysisArguments(),
) -> None:
    """Run `proficio regress`.

    Args:
        file: An agency file, a study file or a plain table.
        formula: Such as "math ~ sex + books", "math >= 475 ~ sex" for logit, or
            "math + science ~ sex" for one model for each scale.
    """
    if sum(map(bool, vars(tables).values())) > 1:
        raise ProficioError("Give one of --marginal-effects, --predict, --ratios and --r-squared.")
    if tables.ratios and (
        analysis.compare or analysis.against or analysis.since or analysis.adjust or analysis.plot
    ):
        raise ProficioError("--ratios takes no --compare, --against, --since, --adjust or --plot.")
    arguments = to_arguments(options) | {"absorb": split_expressions(options.absorb)}
    if options.order is not None:
        arguments["order"] = (
            options.order if len(options.order) > 1 else split_values(options.order)
        )
    run_analysis_command(
        partial(_fit_regression, tables), formula, file, study, analysis, **arguments
    )


def multilevel(
    file: Path,
    formula: str,
    /,
    *,
    options: MultilevelArguments = MultilevelArguments(),
    study: StudyArguments = StudyArguments(),
    analysis: MultilevelAnalysisArguments = MultilevelAnalysisArguments(),
) -> None:
    """Run `proficio multilevel`.

    Args:
        file: An agency file, a study file or a plain table.
        formula: Such as "math ~ escs + (1 | school)", or "math ~ escs + (1 | country/school)".
    """
    arguments = to_arguments(options)
    weights = [1 if name == "1" else name for name in arguments["cluster_weight"]]
    arguments["cluster_weight"] = weights[0] if len(weights) == 1 else weights or None
    run_analysis_command(pf.multilevel, formula, file, study, analysis, **arguments)


def decompose_gap(
    file: Path,
    formula: str,
    /,
    *,
    group: str,
    options: Annotated[DecompositionOptions, _FLATTENED] = DecompositionOptions(),
    study: StudyArguments = StudyArguments(),
    analysis: AnalysisArguments = AnalysisArguments(),
) -> None:
    """Run `proficio decompose-gap`.

    Args:
        file: An agency file, a study file or a plain table.
        formula: Such as "math ~ escs + books".
        group: A variable or an expression with two values. The gap is the second minus the first.
    """
    arguments = to_arguments(options) | {"group": group}
    run_analysis_command(pf.decompose_gap, formula, file, study, analysis, **arguments)


def fit_path_model(
    file: Path,
    formulas: list[str],
    /,
    *,
    options: Annotated[PathModelOptions, _FLATTENED] = PathModelOptions(),
    study: StudyArguments = StudyArguments(),
    analysis: AnalysisArguments = AnalysisArguments(),
) -> None:
    """Run `proficio fit-path-model`.

    Args:
        file: An agency file, a study file or a plain table.
        formulas: One formula for each outcome, such as "hours ~ escs" "math ~ hours + escs".
    """
    equations = [part for text in formulas for part in text.split(";") if part.strip()]
    run_analysis_command(
        pf.fit_path_model, equations, file, study, analysis, **to_arguments(options)
    )


def _fit_regression(
    tables: RegressionTables, formula: str, study: pf.Study, **arguments: Any
) -> Any:
    """Return the result of `pf.regress`, or the table that `tables` selects."""
    result = pf.regress(formula, study, **arguments)
    if tables.marginal_effects:
        return result.compute_marginal_effects()
    if tables.predict:
        return result.predict(dict(map(_parse_prediction_values, tables.predict)))
    if tables.ratios:
        return result.rate_ratios() if result.family == "poisson" else result.odds_ratios()
    return result.explained if tables.r_squared else result


def _parse_prediction_values(text: str) -> tuple[str, list[float | str] | None]:
    """Split `name=a,b`. A name alone stands for all the predictor's values."""

    def parse_value(value: str) -> float | str:
        try:
            return float(value)
        except ValueError:
            return value

    name, _, values = text.partition("=")
    return name, list(map(parse_value, split_values([values]))) or None
