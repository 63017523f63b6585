"""Commands that write tables for publication."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.analysis_steps import (
    open_study_for_analysis,
    parse_labels,
    parse_target,
    split_expressions,
)
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import (
    NUMBER_LIST,
    JsonFlag,
    split_values,
    to_arguments,
)
from proficio.cli.study_options import StudyArguments, open_study
from proficio.errors import ProficioError, suppress_warnings
from proficio.options.analysis import AnalysisOptions, SurveyRegressionOptions
from proficio.options.publishing import GroupTableOptions, ModelTableOptions, TableOptions
lazy from proficio.data.column_patterns import has_wildcard
lazy from proficio.formulas.terms import split_formula, split_random_parts


@Parameter(name="*", group=Group("Table"))
@dataclass(frozen=True, kw_only=True)
class TableArguments(TableOptions, AnalysisOptions):
    """The options of both commands."""

    recondition: Annotated[bool, Parameter(negative="--no-recondition")] = (
        AnalysisOptions.recondition
    )
    labels: tuple[str, ...] = ()
    """Text for variables or values, as ESCS=Status 'sex[1]=Boys'."""
    minimum: tuple[str, ...] = ()
    """The smallest cell without a mark: STUDENTS, STUDENTS SCHOOLS, or a study such as naep."""
    notes: tuple[str, ...] | None = None
    """Paragraphs that replace the notes on the method."""
    out: tuple[Path, ...] = ()
    """Also write the table to these files, as .docx, .tex, .html, .xlsx, .md or .csv."""
    json: JsonFlag = False


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ModelTableArguments(ModelTableOptions):
    stars: Annotated[tuple[float, ...], NUMBER_LIST] = ModelTableOptions.stars


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class GroupTableArguments(GroupTableOptions):
    suppress: Annotated[bool, Parameter(negative="--no-suppress")] = GroupTableOptions.suppress


def tabulate_groups(
    file: Path,
    /,
    *x: str,
    within: tuple[str, ...] | None = None,
    options: GroupTableArguments = GroupTableArguments(),
    table: TableArguments = TableArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio tabulate-groups`.

    Args:
        file: An agency file, a study file or a plain table.
        x: Scales, variables or expressions, whose means are shown for each question in --by.
        within: Variables whose groups get their own percentages; by default the country.
    """
    check_outputs([file, vars(study)], tables=table.out)
    if not x or not table.by:
        raise ProficioError("Name a scale after the file, and the questions with --by.")
    by, groups = split_expressions(table.by), within and split_expressions(within)
    texts = [*split_expressions(x), *by, *(groups or ()), *filter(None, [table.school])]
    if any(map(has_wildcard, by)):  # a pattern is matched against all the columns
        loaded_study = open_study(file, study)
    else:
        loaded_study = open_study_for_analysis(file, study, texts, recondition=table.recondition)
    result = pf.tabulate_groups(
        parse_target(x),
        loaded_study,
        by=by,
        within=groups,
        variance=table.variance,
        dof=table.dof,
        recondition=table.recondition,
        **vars(options),
        **_collect_format_arguments(table),
    )
    _report_table(result, table)


def tabulate_models(
    file: Path,
    /,
    *formulas: str,
    names: tuple[str, ...] = (),
    omit: tuple[str, ...] = (),
    cluster_weight: str | None = None,
    model: Annotated[SurveyRegressionOptions, Parameter(name="*")] = SurveyRegressionOptions(),
    options: ModelTableArguments = ModelTableArguments(),
    table: TableArguments = TableArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio tabulate-models`.

    Args:
        file: An agency file, a study file or a plain table.
        formulas: One for each model. One with a part such as (1 | school) is multilevel.
        names: The models' column headers; by default their numbers.
        omit: Variables whose rows are left out, such as controls.
        cluster_weight: For a multilevel model, the column of school weights, or 1.
    """
    check_outputs([file, vars(study)], tables=table.out)
    if not formulas:
        raise ProficioError("Give one formula for each model after the file.")
    if names and len(set(names)) != len(formulas):
        raise ProficioError(f"--names needs {len(formulas)} distinct names; got {' '.join(names)}.")
    by, arguments = split_expressions(table.by), to_arguments(model)
    columns = [*arguments.get("absorb", ()), *filter(None, [table.school, cluster_weight])]
    loaded_study = open_study_for_analysis(
        file, study, [*formulas, *by, *columns], recondition=table.recondition
    )
    common: dict[str, Any] = {"by": by, "dof": table.dof, "recondition": table.recondition}

    def fit_model(formula: str) -> pf.Estimates:
        if not split_random_parts(split_formula(formula)[1])[1]:
            return pf.regress(formula, loaded_study, variance=table.variance, **common, **arguments)
        weight: Any = 1 if cluster_weight == "1" else cluster_weight
        return pf.multilevel(
            formula, loaded_study, family=arguments["family"], cluster_weight=weight, **common
        )

    with suppress_warnings():  # the table's notes repeat them
        results = list(map(fit_model, formulas))
    result = pf.tabulate_models(
        dict(zip(names, results, strict=True)) if names else results,
        omit=split_expressions(omit),
        **vars(options),
        **_collect_format_arguments(table),
    )
    _report_table(result, table)


def _collect_format_arguments(table: TableArguments) -> dict[str, Any]:
    values = split_values(table.minimum)
    minimum = tuple(map(int, values)) if all(map(str.isdecimal, values)) else " ".join(values)
    return {name: getattr(table, name) for name in vars(TableOptions())} | {
        "labels": parse_labels(table.labels),
        "minimum": minimum or None,
        "notes": table.notes,
    }


def _report_table(result: pf.Result, table: TableArguments) -> None:
    for path in table.out:
        result.write(path)
    print_result(result, as_json=table.json)
