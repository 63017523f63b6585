"""The command that compares cycles."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

import proficio as pf
from proficio.cli.analysis_steps import (
    AnalysisArguments,
    AnalysisTarget,
    analyze_file,
    parse_labels,
    parse_target,
    report_estimates,
)
from proficio.cli.outputs import check_outputs
from proficio.cli.parsing import NUMBER_LIST, split_assignment
from proficio.cli.study_options import StudyArguments, open_study
from proficio.errors import ProficioError, suppress_warnings
from proficio.options.analysis import TrendOptions
lazy from proficio.analysis.cross_study.alignment import get_study, list_variables, replace_names
lazy from proficio.analysis.cross_study.cycles import (
    find_cycle,
    find_renamed_variables,
    list_other_names,
)
lazy from proficio.analysis.cross_study.questions import find_moved_variables, is_same_question

type Statistic = Literal["mean", "sd", "percentiles", "levels", "shares", "regress"]

# The statistic that each option belongs to.
_STATISTIC_OPTIONS = frozendict(at="percentiles", cuts="levels", cumulative="levels")


@Parameter(name="*", group=Group("Analysis"))
@dataclass(frozen=True, kw_only=True)
class CycleAnalysisArguments(AnalysisArguments):
    """The options of every analysis, without those of --since."""

    since: Annotated[Path | None, Parameter(parse=False)] = None
    link_error: Annotated[float | None, Parameter(parse=False)] = None
    relabel: tuple[str, ...] = ()
    """Labels of the earlier cycles that are not matched by themselves, as OLD=NEW."""


@Parameter(name="*", group=Group("Trend"))
@dataclass(frozen=True, kw_only=True)
class TrendArguments(TrendOptions):
    """What to compute in each cycle, and how to compare the cycles."""

    statistic: Statistic = "mean"
    """What to compute in each cycle."""
    at: Annotated[tuple[float, ...] | None, NUMBER_LIST] = None
    """The percentiles, from 0 to 100."""
    cuts: Annotated[tuple[float, ...] | None, NUMBER_LIST] = None
    """The levels' lower bounds, instead of the study's."""
    cumulative: bool = False
    """Report the percent at or above each level."""
    link_error: tuple[str, ...] = ()
    """The link error instead of the published one, as 2.6, or as 2009-2012=2.6 for one pair."""
    rename: tuple[str, ...] = ()
    """A question's name in the cycles where it has another than in the last, as OLD=NEW."""
    table: tuple[Path, ...] = ()
    """Also write each cycle's estimates beside the changes, as .docx, .tex, .html, .xlsx or .md."""


def trend(
    files: list[Path],
    x: str,
    /,
    *,
    options: TrendArguments = TrendArguments(),
    analysis: CycleAnalysisArguments = CycleAnalysisArguments(),
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio trend`.

    Args:
        files: Each cycle's file or directory, earliest first.
        x: A scale, a variable, an expression or a formula, with the names of the last cycle.
    """
    if len(files) < 2:
        raise ProficioError(
            "Pass at least two cycles and then a scale, as in: proficio trend 2018/ 2022/ math"
        )
    check_outputs(
        [files, vars(study)], tables=[analysis.out, *options.table], figures=[analysis.plot]
    )
    link_error = _parse_link_errors(options.link_error)
    labels = dict(split_assignment(text, "--relabel", "OLD=NEW") for text in analysis.relabel)
    renamed = [split_assignment(text, "--rename", "OLD=NEW") for text in options.rename]
    function, arguments = getattr(pf, options.statistic), _get_statistic_arguments(options)
    target = x if options.statistic == "regress" else parse_target([x])
    last = analyze_file(function, target, files[-1], study, analysis, **arguments)

    names = re.findall(r"\w+", " ".join([x, *analysis.by]))
    other_names = [other for name in names for other in list_other_names(name)]
    arguments["other_names"] = other_names + [old for old, _ in renamed]
    results = []
    for path in files[:-1]:
        # The names tell an IEA reader whose teachers to join.
        read_all = partial(open_study, path, study, ["*", *names], needs_responses=False)
        earlier = partial(_analyze_earlier_cycle, function, last, renamed, read_all)
        results.append(analyze_file(earlier, target, path, study, analysis, **arguments))
    with suppress_warnings():
        results = _relabel_results(results, labels)
        change = pf.trend(
            *results, last, link_error=link_error, pairs=options.pairs, rename=dict(renamed)
        )
    for path in options.table:
        pf.tabulate_trend(
            change, title=analysis.figure.title, labels=parse_labels(analysis.labels)
        ).write(path)
    report_estimates(change, analysis)


def _analyze_earlier_cycle(
    function: Any,
    last: pf.Estimates,
    renamed: Sequence[tuple[str, str]],
    read_all: Callable[[], pf.Study],
    target: AnalysisTarget,
    study: pf.Study,
    *,
    by: list[str],
    other_names: list[str],  # makes `analyze_file` read these columns
    **arguments: object,
) -> pf.Estimates:
    """Run an analysis that has the names of `last` on a study that has others.

    `renamed` holds the user's pairs of an old and a new name. If a variable is absent or is
    another question, `read_all` supplies every variable, to find the one with its description.
    """
    last_study = get_study(last)
    names = find_renamed_variables(find_cycle(study), find_cycle(last_study))
    unmatched = [
        name
        for name in list_variables(last)
        if name.upper() not in names and not is_same_question(study, last_study, name)
    ]
    for old, new in renamed:
        if old in study.variables and new.upper() in map(str.upper, unmatched):
            names[new.upper()] = old
    if unmatched := [name for name in unmatched if name.upper() not in names]:
        study = read_all()
        names |= find_moved_variables(study, study.codebook, last_study, unmatched)
    if isinstance(target, str):
        target = replace_names(target, names)
    else:
        target = [replace_names(text, names) for text in target]
    by = [replace_names(text, names) for text in by]
    return function(target, study, by=by, **arguments)


def _relabel_results(results: list[pf.Estimates], labels: Mapping[str, str]) -> list[pf.Estimates]:
    """Apply to each result those of the new `labels` that it has a use for."""
    relabelled, unused = [], set(labels)
    for result in results:
        values = result.rows[result.keys].astype(str).to_numpy().ravel().tolist()
        known = {text.casefold().removesuffix(".0") for text in (*result.keys, *values)}
        changes = {old: new for old, new in labels.items() if old.casefold() in known}
        relabelled.append(result.relabel(changes) if changes else result)
        unused -= changes.keys()
    if unused:
        raise ProficioError(f"--relabel names {min(unused)!r}, which no earlier cycle has.")
    return relabelled


def _get_statistic_arguments(options: TrendArguments) -> dict[str, Any]:
    arguments = {name: value for name in _STATISTIC_OPTIONS if (value := getattr(options, name))}
    for name in arguments:
        if (statistic := _STATISTIC_OPTIONS[name]) != options.statistic:
            raise ProficioError(f"--{name} needs --statistic {statistic}; got {options.statistic}.")
    return arguments


def _parse_link_errors(texts: Sequence[str]) -> Any:
    """Return None, one number, or the number of each pair of cycles."""
    try:
        if len(texts) == 1 and "=" not in texts[0]:
            return float(texts[0])
        pairs = (text.split("=") for text in texts)
        return {tuple(pair.split("-")): float(error) for pair, error in pairs} or None
    except ValueError as error:
        raise ProficioError(
            f"--link-error takes one number, or pairs such as 2009-2012=2.6; got {' '.join(texts)}."
        ) from error
