"""What all analysis commands share: their options, reading the study, and reporting the result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import JsonFlag, split_assignment, split_values
from proficio.cli.study_options import StudyArguments, open_study
from proficio.errors import ProficioError, suppress_warnings
from proficio.options.analysis import AdjustmentMethod, AnalysisOptions
from proficio.options.publishing import FigureKind, FigureOptions
lazy from proficio.analysis.reconditioning.api import may_need_reconditioning
lazy from proficio.formulas.expressions import list_expression_variables, quote_name
lazy from proficio.formulas.terms import parse_terms, split_random_parts
lazy from proficio.reporting.figures.style import save_figure

type AnalysisFunction = Callable[..., pf.Estimates]
type AnalysisTarget = str | Sequence[str]

# A value with one of these characters is an expression, whose commas separate nothing.
_EXPRESSION_CHARACTERS = frozenset("([`'\"")


@Parameter(name="*", group=Group("Figure"))
@dataclass(frozen=True, kw_only=True)
class FigureArguments(FigureOptions):
    kind: Annotated[FigureKind | None, Parameter(name="--plot-kind")] = FigureOptions.kind


@Parameter(name="*", group=Group("Analysis"))
@dataclass(frozen=True, kw_only=True)
class AnalysisArguments(AnalysisOptions):
    """The options of every analysis, the comparisons to compute, and the output files."""

    recondition: Annotated[bool, Parameter(negative="--no-recondition")] = (
        AnalysisOptions.recondition
    )
    compare: bool = False
    """Report the differences between the levels of the last --by variable."""
    against: str | None = None
    """Compare every group with this one, or with the "total" or the "average"."""
    since: Path | None = None
    """Report the change since this earlier study, which is read with the same options."""
    link_error: float | None = None
    """The link error between the two studies of --since, instead of the published one."""
    relabel: tuple[str, ...] = ()
    """Labels of the earlier study that have changed, as GIRL=Female BOY=Male."""
    adjust: AdjustmentMethod | None = None
    """Correct the p-values for multiple comparisons."""
    out: Path | None = None
    """Also write the table, as .csv, .xlsx, .md, .tex, .docx or .html."""
    plot: Path | None = None
    """Also plot the result, as .png, .svg or .pdf."""
    figure: FigureArguments = FigureArguments()
    labels: tuple[str, ...] = ()
    """The figure's text for variables or values, as ESCS=Status 'sex[1]=Boys'."""
    json: JsonFlag = False


def run_analysis_command(
    function: AnalysisFunction,
    target: AnalysisTarget,
    file: Path,
    study_options: StudyArguments,
    options: AnalysisArguments,
    **arguments: object,
) -> None:
    """Call `function(target, study, **arguments)`, then compare, write and print its result."""
    inputs = [file, options.since, vars(study_options)]
    check_outputs(inputs, tables=[options.out], figures=[options.plot])
    if not options.since and (options.relabel or options.link_error is not None):
        raise ProficioError("--link-error and --relabel need the earlier study of --since.")
    labels = dict(split_assignment(text, "--relabel", "OLD=NEW") for text in options.relabel)
    result = analyze_file(function, target, file, study_options, options, **arguments)
    if options.since:
        earlier = analyze_file(function, target, options.since, study_options, options, **arguments)
        with suppress_warnings():
            earlier = earlier.relabel(labels) if labels else earlier
            result = pf.trend(earlier, result, link_error=options.link_error)
    report_estimates(result, options)


def analyze_file(
    function: AnalysisFunction,
    target: AnalysisTarget,
    path: Path,
    study_options: StudyArguments,
    options: AnalysisOptions,
    **arguments: object,
) -> pf.Estimates:
    """Open `path`, and return `function(target, study, **arguments)` under `options`."""
    by = split_expressions(options.by)
    # A text argument may name a column, as `cluster` does. The reader ignores one that does not.
    texts = [*_list_texts(target), *by, *_list_texts(list(arguments.values()))]
    study = open_study_for_analysis(path, study_options, texts, recondition=options.recondition)
    settings = {"variance": options.variance, "dof": options.dof}
    arguments |= {name: value for name, value in settings.items() if value is not None}
    # The result's footnotes repeat the warnings.
    with suppress_warnings():
        return function(target, study, by=by, recondition=options.recondition, **arguments)


def open_study_for_analysis(
    path: Path, study_options: StudyArguments, texts: Iterable[str], *, recondition: bool
) -> pf.Study:
    """Read the variables in `texts`, which are expressions or formulas, or all for a redraw."""
    columns = _find_variables(texts)
    # A redraw needs the responses and the questionnaire, which a partial read omits.
    reads_all = recondition and bool(study_options.join)
    study = open_study(path, study_options, None if reads_all else columns, needs_responses=False)
    if recondition and not reads_all and columns and _may_redraw(study, columns):
        return open_study(path, study_options)
    return study


def report_estimates(result: pf.Estimates, options: AnalysisArguments) -> None:
    """Compare and adjust `result` as `options` request, then write, plot and print it."""
    if options.compare or options.against is not None:
        with suppress_warnings():
            result = result.compare(against=options.against)
    if options.adjust:
        result = result.adjust(options.adjust)
    if options.out:
        result.write(options.out)
    if options.plot:
        figure = result.plot(**vars(options.figure), labels=parse_labels(options.labels))
        save_figure(figure, options.plot)
    print_result(result, as_json=options.json)


def split_expressions(texts: Iterable[str]) -> list[str]:
    """Split `a,b` into two values, unless the comma is part of an expression."""
    values: list[str] = []
    for text in texts:
        values += split_values([text]) if _EXPRESSION_CHARACTERS.isdisjoint(text) else [text]
    return values


def parse_target(texts: Iterable[str]) -> AnalysisTarget:
    """Return one expression as text, and several as a list, which adds the key `variable`."""
    values = split_expressions(texts)
    return values[0] if len(values) == 1 else values


def parse_labels(texts: Iterable[str]) -> dict[str, str]:
    """Return the values of --labels by name."""
    return dict(split_assignment(text, "--labels", "NAME=TEXT") for text in texts)


def _list_texts(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for element in value for text in _list_texts(element)]
    return [value] if isinstance(value, str) else []


def _may_redraw(study: pf.Study, names: Iterable[str]) -> bool:
    """Return whether an analysis of the scales and variables in `names` can need a redraw."""
    if not may_need_reconditioning(study):
        return False
    selected = (condition.variables for condition in study.subsets)
    variables = [name for name in names if name in study.variables]
    sources = study.get_source_variables(variables).union(*selected)
    return bool(study.conditioning or sources & study.external_variables)


def _find_variables(texts: Iterable[str]) -> list[str] | None:
    """Return the names in expressions and formulas, or None if one cannot be parsed."""
    expressions: list[str] = []
    try:
        for text in texts:
            left_side, tilde, right_side = text.partition("~")
            expressions.append(left_side)
            if tilde:
                fixed, random_parts = split_random_parts(right_side)
                for terms in (fixed, *(part for each in random_parts for part in each)):
                    expressions += map(quote_name, parse_terms(terms).variables)
        names = [name for text in expressions for name in list_expression_variables(text)]
    except ProficioError:
        return None  # It may be a column name that is not a valid expression.
    return list(dict.fromkeys(names))
