"""Models side by side."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from proficio.analysis.cross_study.variable_matching import find_reworded_levels
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.tables.formatting import (
    choose_decimals,
    create_marked_cell,
    format_star_legend,
    format_stars,
    merge_notes,
    parse_error_position,
    parse_star_levels,
    validate_decimals,
)
from proficio.analysis.tables.minimums import (
    CellKey,
    MinimumOption,
    SampleCounter,
    format_cell_key,
    resolve_minimum,
)
from proficio.analysis.tables.model_layout import (
    REFERENCE_TEXT,
    ModelColumn,
    RowCatalog,
    build_model_panel,
)
from proficio.analysis.tables.model_summaries import ModelSummary, summarize_model
from proficio.analysis.tables.model_terms import TermCounter
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.names import as_names
from proficio.options.publishing import ErrorPosition, ModelTableOptions
from proficio.reporting.labels import Labeler, LabelOverrides
from proficio.reporting.publication_table import PublicationTable
from proficio.reporting.results import Result
from proficio.reporting.tables.layout import Cell, TableLayout

_VALUE_COLUMNS = ["term", "label", "estimate", "se", "p", "ci_low", "ci_high", "stars"]
_SIZE_COLUMNS = ["n", "schools", "is_below_minimum"]
_MIN_DECIMALS = 2


def tabulate_models(
    models: Mapping[str, Result] | Sequence[Result] | Result,
    *,
    title: str | None = None,
    labels: LabelOverrides | None = None,
    omit: str | Sequence[str] | None = None,
    stars: Sequence[float] | float | None = ModelTableOptions.stars,
    decimals: int | None = None,
    errors: ErrorPosition | None = None,
    odds_ratios: bool = ModelTableOptions.odds_ratios,
    difference: bool = ModelTableOptions.difference,
    minimum: MinimumOption = None,
    school: str | None = None,
    suppress: bool = ModelTableOptions.suppress,
    notes: str | Sequence[str] | None = None,
) -> PublicationTable:
    """Put models side by side, with standard errors, stars, reference rows, n and R-squared.

    Args:
        models: Results with terms, by column header: of `regress`, `multilevel`,
            `latent_regression`, or their odds ratios or marginal effects. A list is numbered.
            Each group, scale or outcome category of a model gets a column.
        title: The caption.
        labels: Text by variable, term or value, in place of the codebook's labels. One
            variable's values are given as `{"sex": {1: "Male"}}`.
        omit: Variables or terms whose rows are left out, such as controls. A note names them.
        stars: A coefficient gets one star for each of these levels that its p-value is below.
        decimals: The number of decimals. By default the standard errors get two digits.
        errors: Standard errors `below` their estimates, which is the default, or `beside` them.
        odds_ratios: Report the models that have odds ratios as such.
        difference: Add to each model with `by` groups the differences from its first group.
        minimum: The smallest category that is not marked: a study such as `naep`, a number of
            students, or `(students, schools)`. By default that of the study's agency.
        school: The variable whose values count as schools; by default the school id or the PSU.
        suppress: Show only the mark in place of an estimate under the minimum.
        notes: Paragraphs that replace those on how the models were fitted.

    Returns:
        The table, which writes `.docx`, `.tex`, `.html`, `.xlsx` and `.md`. Its tidy frame has the
        keys `model` and `term`, with `label, estimate, se, p, ci_low, ci_high, stars`, the
        counts `n` and `schools` of the term's category, and `is_below_minimum`.

    Raises:
        ProficioError: If there is no model, a result has no terms, or an option is invalid.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [2, 1, 4, 3, 6, 7], "sex": ["boy"] * 3 + ["girl"] * 3})
        >>> table = pf.tabulate_models({"Gap": pf.regress("score ~ sex", study)}, minimum=0)
        >>> table.table()[["model", "label", "estimate"]].round(2)
          model      label  estimate
        0   Gap  Intercept      2.33
        1   Gap  sex: girl      3.00
    """
    validate_decimals(decimals)
    summaries = {
        name: summarize_model(name, result, odds_ratios=odds_ratios)
        for name, result in _collect_models(models).items()
    }
    differences = _summarize_differences(models, odds_ratios=odds_ratios) if difference else {}
    builder = _ColumnBuilder(
        labels=labels,
        omitted=dict.fromkeys(as_names(omit), ""),
        star_levels=parse_star_levels(stars),
        decimals=decimals,
        minimum=minimum,
        school=school,
        suppress=suppress,
        catalog=RowCatalog(),
        last_study=list(summaries.values())[-1].study,
    )
    built = [
        pair
        for name, summary in summaries.items()
        for each in filter(None, [summary, differences.get(name)])
        for pair in builder.build_columns(name, each)
    ]
    columns, frames = zip(*built, strict=True)
    if len(summaries) == 1 and len(columns) > 1 and not isinstance(models, Mapping):
        columns = tuple(replace(column, header=column.header[1:]) for column in columns)
    frame = pd.concat(frames, ignore_index=True)
    frame = frame[
        [*frame.columns.drop(_VALUE_COLUMNS + _SIZE_COLUMNS), *_VALUE_COLUMNS, *_SIZE_COLUMNS]
    ]
    method_notes = merge_notes({name: each.notes for name, each in summaries.items()})
    layout = TableLayout(
        title=_format_title(summaries, labels) if title is None else str(title),
        panels=(build_model_panel(columns, builder.catalog),),
        notes=(
            *builder.list_notes(summaries, frame),
            *(method_notes if notes is None else as_names(notes)),
        ),
        errors=parse_error_position(errors, "below"),
    )
    return PublicationTable(frame, layout)


def _collect_models(models: Mapping[str, Result] | Sequence[Result] | Result) -> dict[str, Result]:
    if isinstance(models, Mapping):
        named = {str(name): result for name, result in models.items()}
    else:
        results = models if isinstance(models, Sequence) else [models]
        named = {f"({number})": result for number, result in enumerate(results, 1)}
    if not named:
        raise ProficioError("models is empty. Give {name: result} with at least one model.")
    return named


def _summarize_differences(
    models: Mapping[str, Result] | Sequence[Result] | Result, *, odds_ratios: bool
) -> dict[str, ModelSummary]:
    """Return each model's differences from the first group of its last `by` variable."""
    differences = {
        name: result.compare(on=result.by[-1], against=result.rows[result.by[-1]].iloc[0])
        for name, result in _collect_models(models).items()
        if isinstance(result, Estimates) and result.by
    }
    if odds_ratios or not differences:
        raise ProficioError(
            "difference=True (--difference) subtracts the coefficients of groups, so it needs a "
            "model with by= (--by), and takes no odds ratios."
        )
    return {
        name: summarize_model(name, result, odds_ratios=False)
        for name, result in differences.items()
    }


def _format_title(summaries: dict[str, ModelSummary], labels: LabelOverrides | None) -> str:
    outcomes = {
        Labeler(each.study, labels).format_variable(each.outcome) for each in summaries.values()
    }
    titles = {each.title for each in summaries.values()}
    title = titles.pop() if len(titles) == 1 else "Models"
    return f"{title}: {outcomes.pop()}" if len(outcomes) == 1 and all(outcomes) else title


@dataclass(frozen=True, kw_only=True)
class _ColumnBuilder:
    """Formats each model under the options of `tabulate_models`, and fills `catalog`."""

    labels: LabelOverrides | None
    omitted: dict[str, str]  # the label of each name in `omit`, once a term has matched it
    star_levels: tuple[float, ...]
    decimals: int | None
    minimum: MinimumOption
    school: str | None
    suppress: bool
    catalog: RowCatalog
    last_study: Study  # its labels name the rows that the models of several cycles share

    def build_columns(
        self, name: str, summary: ModelSummary
    ) -> Iterator[tuple[ModelColumn, pd.DataFrame]]:
        """Yield a column and its tidy rows for each combination of the model's keys."""
        labeler, keys = Labeler(summary.study, self.labels), list(summary.keys)
        counts_psus = resolve_minimum(self.minimum, summary.study).schools > 0
        counter = TermCounter(summary, SampleCounter(summary.study, self.school, counts_psus))
        table = summary.table
        table = table[[not self._is_omitted(term, labeler) for term in table["term"]]]
        if table.empty:
            raise ProficioError(f"omit leaves no term of model {name!r}.")
        groups = table.groupby(keys, sort=False, dropna=False) if keys else [((), table)]
        for values, rows in groups:
            cell_key = format_cell_key(values)
            group = cell_key[: len(summary.by)]
            column = ModelColumn(
                header=(name, *map(labeler.format_key, keys, values, strict=True)),
                statistics=self._collect_statistics(cell_key, group, counter),
                absorbed=list(map(labeler.format_variable, summary.absorbed)),
            )
            rows = self._fill_column(column, rows, group, counter, labeler)
            rows = rows.rename(columns={"model": "by_model"}).assign(model=name)
            key_columns = ["by_model" if key == "model" else key for key in keys]
            yield column, rows[["model", *key_columns, *_VALUE_COLUMNS, *_SIZE_COLUMNS]]

    def list_notes(self, summaries: dict[str, ModelSummary], frame: pd.DataFrame) -> list[str]:
        """Return the paragraphs that explain the table's symbols."""
        if unknown := [name for name, label in self.omitted.items() if not label]:
            raise ProficioError(f"omit names {', '.join(unknown)}, which is in no model.")
        sentences = ["Standard errors in parentheses.", format_star_legend(self.star_levels)]
        if self.catalog.level_labels:
            sentences.append(f"{REFERENCE_TEXT} is the reference category.")
        if self.omitted:
            sentences.append(f"Estimated but not shown: {'; '.join(self.omitted.values())}.")
        notes = [" ".join(filter(None, sentences))]
        notes += merge_notes(
            {
                name: [f"Estimates are {each.ratio_name}."] * bool(each.ratio_name)
                for name, each in summaries.items()
            }
        )
        for name, rows in frame[frame["is_below_minimum"]].groupby("model", sort=False):
            minimum = resolve_minimum(self.minimum, summaries[name].study)
            notes.append(minimum.format_note(has_schools=rows["schools"].notna().any()))
        return list(dict.fromkeys(notes))

    def _is_omitted(self, term: str, labeler: Labeler) -> bool:
        names = {term.casefold(), *(f.expression.casefold() for f in labeler.parse_term(term)[0])}
        matches = [name for name in self.omitted if name.casefold() in names]
        self.omitted.update({name: labeler.format_term(name) for name in matches})
        return bool(matches)

    def _collect_statistics(
        self, cell_key: CellKey, group: CellKey, counter: TermCounter
    ) -> dict[str, float]:
        statistics = counter.summary.statistics[cell_key]
        if not counter.counter.school_variable:
            return statistics
        school_count = counter.count_group(group).schools
        # The clusters of a multilevel model are usually the schools, and then need no second row.
        return {"n": np.nan, "Schools": school_count} | {
            label: value
            for label, value in statistics.items()
            if not (label.startswith("Clusters") and value == school_count)
        }

    def _fill_column(
        self,
        column: ModelColumn,
        rows: pd.DataFrame,
        group: CellKey,
        counter: TermCounter,
        labeler: Labeler,
    ) -> pd.DataFrame:
        """Add the cells of `rows` to `column`, and return `rows` with their labels and counts."""
        minimum = resolve_minimum(self.minimum, counter.summary.study)
        references = _find_references(rows["term"], group, counter, labeler)
        decimals = choose_decimals(rows["se"][rows["section"] == "coefficient"], 2, _MIN_DECIMALS)
        records = []
        find_aliases = cache(partial(find_reworded_levels, counter.summary.study, self.last_study))
        for row in rows.itertuples():
            factors = labeler.parse_term(row.term).factors if row.section == "coefficient" else ()
            expression = factors[0].expression if len(factors) == 1 and factors[0].level else ""
            reference = references.get(expression)
            levels = counter.list_levels(expression) if reference else ()
            aliases = find_aliases(expression)
            key = self.catalog.add_term(row.term, row.section, labeler, levels, aliases)
            size = counter.count_term(group, factors, reference)
            is_small = minimum.is_violated(size)
            has_test = row.section != "threshold" and hasattr(row, "p")
            stars = format_stars(row.p, self.star_levels) if has_test else ""
            column.cells[key] = create_marked_cell(
                row.estimate,
                row.se,
                self._choose_cell_decimals(row.se, decimals),
                stars=stars,
                is_small=is_small,
                suppress=self.suppress,
            )
            if reference:
                column.cells[key._replace(level=aliases.get(reference, reference))] = Cell(
                    REFERENCE_TEXT
                )
            label = labeler.format_term(row.term) if factors else self.catalog.block_labels[key[:2]]
            records.append((label, stars, *size, is_small))
        added = pd.DataFrame(records, rows.index, ["label", "stars", *_SIZE_COLUMNS])
        return rows.assign(**added, p=rows.get("p", np.nan))

    def _choose_cell_decimals(self, se: float, column_decimals: int) -> int:
        """Add decimals where those of the column would leave a standard error no digit."""
        if self.decimals is not None:
            return self.decimals
        if se < 10.0**-column_decimals:
            return choose_decimals([se], 2, column_decimals)
        return column_decimals


def _find_references(
    terms: pd.Series, group: CellKey, counter: TermCounter, labeler: Labeler
) -> dict[str, str | None]:
    """Return the reference level of each factor that has a main effect in treatment coding."""
    estimated: dict[str, set[str]] = {}
    for term in terms:
        factors = labeler.parse_term(term).factors
        if len(factors) == 1 and factors[0].has_reference:
            estimated.setdefault(factors[0].expression, set()).update(
                format_cell_key([factors[0].level])
            )
    return {name: counter.find_reference(group, name, each) for name, each in estimated.items()}
