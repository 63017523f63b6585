"""The agencies' standard exhibit: the percentage in each category, and its mean score."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from proficio.analysis.descriptive.percentages import shares
from proficio.analysis.descriptive.summaries import mean
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.variables import VariableNames, validate_study
from proficio.analysis.reconditioning.structure import list_texts
from proficio.analysis.tables.formatting import (
    describe_dropped,
    parse_error_position,
    shorten_notes,
    validate_decimals,
)
from proficio.analysis.tables.group_layout import GroupTableFormatter
from proficio.analysis.tables.minimums import (
    MinimumOption,
    ReportingMinimum,
    SampleCounter,
    SampleSize,
    find_used_rows,
    format_cell_key,
    resolve_minimum,
)
from proficio.data.column_patterns import expand_column_patterns
from proficio.data.study import Study
from proficio.errors import ProficioError, suppress_warnings
from proficio.names import as_names
from proficio.numerics.arrays import Mask
from proficio.options.analysis import AnalysisOptions, DesignVariance, DofRule
from proficio.options.choices import parse_choice
from proficio.options.publishing import ErrorPosition, GroupLayout, GroupTableOptions
from proficio.reporting.labels import Labeler, LabelOverrides
from proficio.reporting.publication_table import PublicationTable
from proficio.reporting.results import Dropped
from proficio.reporting.tables.layout import TableLayout

AVERAGE = "Average"
_PATTERN = re.compile(r"[\w.*?]*[*?][\w.*?]*")
_COUNTRY = "country"
_EMPTY_CELL = SampleSize(0, 0)


def tabulate_groups(
    x: VariableNames,
    study: Study,
    *,
    by: VariableNames,
    within: VariableNames | None = None,
    layout: GroupLayout | None = None,
    average: bool = GroupTableOptions.average,
    difference: bool = GroupTableOptions.difference,
    title: str | None = None,
    labels: LabelOverrides | None = None,
    decimals: int | None = None,
    errors: ErrorPosition | None = None,
    minimum: MinimumOption = None,
    school: str | None = None,
    suppress: bool = GroupTableOptions.suppress,
    notes: str | Sequence[str] | None = None,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> PublicationTable:
    """Tabulate the percentage of students in each category, and their mean of `x`.

    Args:
        x: A scale, a variable or an expression; or a list of them, for one mean each.
        study: The data, design and plausible values.
        by: The questions, each of which is tabulated on its own: variables, expressions, or
            patterns such as `"ST034*"`. The study's country among them counts as `within`.
        within: The variables whose groups each get their own percentages. By default the
            country, if the study has several; `[]` pools them.
        layout: `wide` has the categories in columns, and `long` in rows. The default is `wide`,
            unless there is no `within` and the questions have different or many categories.
        average: Add the unweighted average over the groups of the first `within` variable. It
            leaves out the cells under the minimum.
        difference: Add the mean of each question's last category minus that of its first.
        title: The caption.
        labels: Text by variable or value, in place of the codebook's labels; see
            `tabulate_models`.
        decimals: The number of decimals. By default 1, or more for a mean with a small error.
        errors: Standard errors `beside` their estimates or `below` them. By default beside, where
            the page is wide enough.
        minimum: The smallest cell that is reported: a study such as `naep`, a number of students,
            or `(students, schools)`. By default that of the study's agency.
        school: The variable whose values count as schools; by default the school id or the PSU.
        suppress: Show only a mark in place of an estimate under the minimum, not both.
        notes: Paragraphs that replace those on how the estimates were computed.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The table, which writes `.docx`, `.tex`, `.html`, `.xlsx` and `.md`. Its tidy frame has the
        keys of `within`, `variable` and `category`, with `percent, se_percent, mean, se_mean`,
        the mean's counts `n` and `schools`, and `is_below_minimum`. Several `x` add the key
        `outcome`, and `difference` adds rows whose `p` tests it.

    Raises:
        ProficioError: If a name is unknown, a question is continuous, or an option is invalid.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [1, 2, 3, 6], "books": ["few", "few", "few", "many"]})
        >>> table = pf.tabulate_groups("score", study, by="books")
        >>> table.table()[["category", "percent", "mean", "is_below_minimum"]]
          category  percent  mean  is_below_minimum
        0      few     75.0   2.0              True
        1     many     25.0   6.0              True
    """
    validate_study(study)
    validate_decimals(decimals)
    outcomes = list_texts(x, study)
    questions, groups = _split_grouping(by, within, study)
    if not outcomes:
        raise ProficioError("x is empty. Name a scale or a variable.")
    if average and not groups:
        raise ProficioError("average=True needs groups to average over. Name them in within=.")
    reporting_minimum = resolve_minimum(minimum, study)
    estimator = _QuestionEstimator(
        study=study,
        within=groups,
        options={"variance": variance, "dof": dof, "recondition": recondition},
        counter=SampleCounter(study, school, counts_psus=reporting_minimum.schools > 0),
        minimum=reporting_minimum,
        average=average,
        difference=difference,
    )
    results = [estimator.estimate_question(question, outcomes) for question in questions]
    frame = pd.concat([rows for rows, _ in results], ignore_index=True)
    formatter = GroupTableFormatter(
        frame=frame,
        within=groups,
        labeler=Labeler(study, labels),
        minimum=reporting_minimum,
        decimals=decimals,
        suppress=suppress,
    )
    method_notes = _describe_method([means for _, means in results])
    table_layout = TableLayout(
        title=formatter.format_title() if title is None else str(title),
        panels=formatter.build_panels(layout and parse_choice("layout", layout, GroupLayout)),
        notes=(*formatter.list_notes(), *(method_notes if notes is None else as_names(notes))),
        errors=parse_error_position(errors, "beside"),
        may_move_errors=errors is None,
    )
    return PublicationTable(_select_tidy_columns(frame, groups, len(outcomes) > 1), table_layout)


def _split_grouping(
    by: VariableNames, within: VariableNames | None, study: Study
) -> tuple[list[str], list[str]]:
    """Return the questions, and the variables whose groups are tabulated separately."""
    questions = []
    for text in list_texts(by, study):
        is_pattern = _PATTERN.fullmatch(text) and (
            not text.rstrip("*").count("*")
            or any(fnmatchcase(name.upper(), text.upper()) for name in study.data)
        )
        questions += expand_column_patterns(text, study.data) if is_pattern else [text.strip()]
    questions = list(dict.fromkeys(questions))
    if not questions:
        raise ProficioError("by is empty. Name the questions to tabulate.")
    if within is not None:
        return questions, [text.strip() for text in list_texts(within, study)]
    aliases = _list_country_variables(study)
    named = [text for text in questions if text.casefold() in map(str.casefold, aliases)]
    if not named:
        return questions, aliases[:1] if aliases and study.data[aliases[0]].nunique() > 1 else []
    others = [text for text in questions if text not in named]
    return (others, named[:1]) if others else (named, [])


def _list_country_variables(study: Study) -> list[str]:
    """Return the design's sample column, after a column `country` that names its values."""
    sample = study.design.sample
    if sample is None or _COUNTRY not in study.data or sample == _COUNTRY:
        return [sample] if sample else []
    pairs = study.data[[_COUNTRY, sample]].drop_duplicates()
    return [_COUNTRY, sample] if (pairs.nunique() == len(pairs)).all() else [sample]


def _describe_method(means_by_question: Sequence[Sequence[Estimates]]) -> list[str]:
    """Return one paragraph of all the results' notes, and one on the rows that were left out."""
    results = [result for means in means_by_question for result in means]
    dropped_counts: dict[str, int] = {}
    for result in results:
        for reason, count in result.dropped.items():
            dropped_counts[reason] = max(count, dropped_counts.get(reason, 0))
    notes = shorten_notes(note for result in results for note in result.notes)
    return [" ".join(notes), *describe_dropped(Dropped(dropped_counts))]


def _select_tidy_columns(
    frame: pd.DataFrame, within: Sequence[str], has_outcomes: bool
) -> pd.DataFrame:
    unused = ["is_base_below_minimum", "is_difference", *["outcome"] * (not has_outcomes)]
    names = {
        f"group{index}": f"by_{name}" if name in frame else name
        for index, name in enumerate(within)
    }
    return frame.drop(columns=unused).rename(columns=names)


@dataclass(frozen=True, kw_only=True)
class _QuestionEstimator:
    """Estimates the rows of one question. The keys of `within` are `group0`, `group1`, ..."""

    study: Study
    within: list[str]
    options: dict[str, Any]
    counter: SampleCounter
    minimum: ReportingMinimum
    average: bool
    difference: bool

    @property
    def keys(self) -> list[str]:
        return [*(f"group{index}" for index in range(len(self.within))), "category"]

    def estimate_question(
        self, question: str, outcomes: Sequence[str]
    ) -> tuple[pd.DataFrame, list[Estimates]]:
        """Return the question's rows, and the result for each outcome."""
        with suppress_warnings():  # the table shows an empty cell, and the notes repeat them
            percents = shares(question, self.study, by=self.within, **self.options)
            means = [
                mean(outcome, self.study, by=[*self.within, question], **self.options)
                for outcome in outcomes
            ]
        request = percents.sources[0].request
        base_sizes = self.counter.count_cells(find_used_rows(request), request.by)
        percents = self._rename_keys(percents)
        cells = percents.table().rename(columns={"estimate": "percent", "se": "se_percent"})
        cells = cells[[*self.keys, "percent", "se_percent"]]
        cells["is_base_below_minimum"] = [
            self.minimum.is_violated(base_sizes.get(key[:-1], _EMPTY_CELL))
            for key in self._list_cell_keys(cells)
        ]
        parts = [
            self._add_means(cells, percents, result).assign(outcome=outcome)
            for outcome, result in zip(outcomes, means, strict=True)
        ]
        rows = pd.concat(parts, ignore_index=True)
        rows.insert(len(self.within), "variable", question)
        rows.insert(len(self.keys) + 1, "outcome", rows.pop("outcome"))
        return rows, means

    def _add_means(
        self, cells: pd.DataFrame, percents: Estimates, means: Estimates
    ) -> pd.DataFrame:
        """Return `cells` with one outcome's means, then the differences and the averages."""
        request = means.sources[0].request
        sizes = self.counter.count_cells(find_used_rows(request), request.by)
        means = self._rename_keys(means)
        cell_keys = self._list_cell_keys(cells)
        values = dict(
            zip(self._list_cell_keys(means.rows), means.table().itertuples(), strict=True)
        )
        rows = cells.astype(dict.fromkeys(self.keys, object))
        for name, column in (("mean", "estimate"), ("se_mean", "se")):
            rows[name] = [getattr(values.get(key), column, np.nan) for key in cell_keys]
        cell_sizes = [sizes.get(key, _EMPTY_CELL) for key in cell_keys]
        rows[["n", "schools"]] = np.round(cell_sizes)
        flags = list(map(self.minimum.is_violated, cell_sizes, rows["percent"], strict=True))
        rows["is_below_minimum"] = flags

        is_small = dict(zip(cell_keys, flags, strict=True))
        parts = [rows.assign(is_difference=False)]
        first, last = rows["category"].dropna().iloc[[0, -1]]
        differences = None
        if self.difference and first != last:
            differences = means.compare(last, first, on="category")
            ends = [format_cell_key([value]) for value in (first, last)]
            keys = self._list_cell_keys(differences.rows)
            flags = [any(is_small.get(key[:-1] + end, True) for end in ends) for key in keys]
            parts.append(self._tabulate_differences(differences).assign(is_below_minimum=flags))
        if self.average:
            reported = _mask_estimates(percents, ~cells["is_base_below_minimum"].to_numpy())
            averages = self._tabulate_averages(reported, "percent")
            flags = [not is_small.get(key, True) for key in self._list_cell_keys(means.rows)]
            mean_averages = self._tabulate_averages(_mask_estimates(means, np.array(flags)), "mean")
            parts.append(averages.merge(mean_averages, "left", self.keys))
            if differences is not None:
                reported = _mask_estimates(differences, ~parts[1]["is_below_minimum"].to_numpy())
                averaged = reported.compute_average(self.keys[0])
                parts.append(self._tabulate_differences(averaged).assign(group0=AVERAGE))
        rows = pd.concat(parts, ignore_index=True)
        for name in ("is_below_minimum", "is_base_below_minimum", "is_difference"):
            rows[name] = rows[name].eq(True)
        return rows

    def _tabulate_averages(self, result: Estimates, name: str) -> pd.DataFrame:
        table = result.compute_average(self.keys[0]).table()[[*self.keys[1:], "estimate", "se"]]
        table = table.astype(dict.fromkeys(self.keys[1:], object)).assign(group0=AVERAGE)
        return table.rename(columns={"estimate": name, "se": f"se_{name}"})

    def _tabulate_differences(self, differences: Estimates) -> pd.DataFrame:
        table = differences.table()[[*differences.keys, "estimate", "se", "p"]]
        table = table.astype(dict.fromkeys(differences.keys, object)).assign(is_difference=True)
        return table.rename(columns={"estimate": "mean", "se": "se_mean"})

    def _rename_keys(self, result: Estimates) -> Estimates:
        """Name the keys by position, so that no variable's name collides with a column's."""
        rows = result.rows.rename(columns=dict(zip(result.keys, self.keys, strict=True)))
        return replace(result, rows=rows, by=tuple(self.keys), statistic_keys=())

    def _list_cell_keys(self, rows: pd.DataFrame) -> list[tuple[str, ...]]:
        return list(map(format_cell_key, rows[self.keys].itertuples(index=False)))


def _mask_estimates(result: Estimates, is_kept: Mask) -> Estimates:
    """Return `result` with NaN as the other estimates, which an average then leaves out."""
    estimate = np.where(is_kept, result.pooled.estimate, np.nan)
    return replace(result, pooled=replace(result.pooled, estimate=estimate))
