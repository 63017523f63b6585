"""The steps from an agency's raw table to a `Study` that every reader shares."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.data.raw_answers import RawAnswers, encode_answers, format_labeled_option
from proficio.data.scoring_rules import (
    NONRESPONSE_COUNT_COLUMNS,
    CodeScorer,
    ScoringRule,
    UnknownAnswerError,
    iterate_score_columns,
    map_outcomes,
)
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.io.parsing.type_inference import cast_integer_values
from proficio.io.raw_table import RawTable
from proficio.irt.cuts import CutScores
from proficio.irt.item_columns import AGENCY_MODEL, get_thresholds, has_parameters
from proficio.irt.item_rows import ItemTable
from proficio.irt.item_table import build_item_table
from proficio.irt.metrics import AgencyMetrics
from proficio.irt.scales import COMPOSITE
from proficio.numerics.arrays import Floats
from proficio.readers.arguments import as_list
from proficio.readers.conventions import Conventions
from proficio.readers.drawn import find_drawn_columns
from proficio.readers.request import ReadRequest
from proficio.readers.time_variables import assign_time_variables
from proficio.survey.design import Design
lazy from proficio.readers.combine import merge_tables

_COUNT_LABELS = frozendict(
    zip(NONRESPONSE_COUNT_COLUMNS, ("Items omitted", "Items not reached"), strict=True)
)


def require_column(table: RawTable, names: str | Sequence[str], title: str) -> str:
    """Return the table's spelling of the first of `names` that it has.

    Raises:
        ProficioError: If it has none. `title` names the kind of file in the message.
    """
    candidates = as_list(names)
    name = table.find_column(*candidates)
    if name is None:
        raise ProficioError(
            f"This is not a whole {title} student file: it has no {' or '.join(candidates)}."
        )
    return name


def add_column(table: RawTable, name: str, values: np.ndarray, label: str) -> None:
    """Add a variable to `table` in place, unless it has one of that name."""
    if table.find_column(name) is None:
        table.columns[name] = values
        table.codebook[name] = Variable(label)


def add_country_column(table: RawTable, code: str) -> None:
    """Add the variable `country` to `table` in place, with the code from the file's name."""
    add_column(table, "country", np.full(len(table), code, dtype=object), "Country")


@dataclass
class StudyBuilder:
    """The mutable state of a reader, from which `build_study` makes the `Study`.

    Attributes:
        table: One row per student, as codes.
        title: The study's name in messages, such as "TIMSS".
        notes: What the reader has done or left out.
        identifier_columns: Identifiers other than the study's id. They keep their codes.
        items: The item table of the scored items.
        scales: The reporting constants.
        unconditioned_columns: The process data that the published PVs were drawn without.
        answers: The options that students chose on each multiple-choice item.
        time_columns: The variables with the time spent on each screen.
    """

    table: RawTable
    title: str
    notes: list[str] = field(default_factory=list)
    identifier_columns: list[str] = field(default_factory=list)
    items: pd.DataFrame | None = None
    scales: pd.DataFrame | None = None
    unconditioned_columns: list[str] = field(default_factory=list)
    answers: dict[str, pd.Categorical] = field(default_factory=dict)
    time_columns: list[str] = field(default_factory=list)

    def require_column(self, names: str | Sequence[str]) -> str:
        """Return the file's spelling of a column that every file of the study has."""
        return require_column(self.table, names, self.title)

    def join_table(self, table: RawTable, keys: Sequence[str], description: str) -> None:
        """Left-join `table`, and note any unmatched rows."""
        self.table, notes = merge_tables(self.table, table, keys, description)
        self.notes += notes

    def mark_identifiers(self, names: Sequence[str]) -> None:
        """Record those of `names` that the table has as identifier columns."""
        self.identifier_columns += filter(None, map(self.table.find_column, names))

    def find_sampling_units(self, conventions: Conventions) -> dict[str, Any]:
        """Return the `strata` and `psu` arguments of `Design`, if every row has both."""
        units = {
            "strata": self.table.find_column(conventions["strata"]),
            "psu": self.table.find_column(*as_list(conventions["psu"])),
        }
        for name in units.values():
            if name is None or pd.isna(self.table.get_valid_values(name)).any():
                return {}
        return units

    def find_numbered_columns(self, pattern: str) -> list[str]:
        """Return the columns that match `pattern`, sorted by the number in its first group."""
        numbered_columns = [
            (int(match[1]), name)
            for name in self.table.columns
            if (match := re.fullmatch(pattern, name.upper()))
        ]
        return [name for _, name in sorted(numbered_columns)]

    def find_pv_columns(self, conventions: Conventions) -> dict[str, list[str]]:
        """Return the PV columns of each scale in draw order, without scales that have no values."""
        columns_by_draw: dict[str, dict[int, str]] = {}
        for name in self.table.columns:
            if match := re.fullmatch(conventions["pvs"], name.upper()):
                scale = conventions["scales"].get(match["scale"], match["scale"].lower())
                columns_by_draw.setdefault(scale, {})[int(match["draw"])] = name
        plausible, empty_scales = {}, []
        for scale, columns in columns_by_draw.items():
            names = [columns[draw] for draw in sorted(columns)]
            if pd.isna(self.table.get_valid_values(names[0])).all():
                empty_scales.append(scale)
            else:
                plausible[scale] = names
        if empty_scales:
            self.notes.append(f"The plausible values of {format_values(empty_scales)} are empty.")
        return plausible

    def mark_process_data(self, conventions: Conventions) -> None:
        """Record the times, counts and totals, unless the cycle conditioned its PVs on them."""
        if conventions["conditions_on_process"]:
            return
        totals = conventions["totals"]
        pattern = re.compile("|".join([conventions["process"], *totals.values()]))
        self.unconditioned_columns = [
            name for name in self.table.columns if name in totals or pattern.fullmatch(name.upper())
        ]

    def add_totals(self, totals: Mapping[str, str], ticks_per_second: float) -> None:
        """Add process totals, each the sum over the screens for which a student has a value.

        Args:
            totals: The pattern of the summands, by a name of the form `<subject>_<unit>`.
            ticks_per_second: The divisor of totals whose unit is `seconds`.
        """
        spellings = {name.upper(): name for name in self.table.columns}
        for total_name, pattern in totals.items():
            keys = dict.fromkeys(filter(re.compile(pattern).fullmatch, spellings))
            total = np.zeros(len(self.table))
            is_observed = np.zeros(len(self.table), dtype=bool)
            for key in keys:
                # Where an item has both, the suffix TT is its total time and T its last visit's.
                if f"{key}T" in keys:
                    continue
                values = self.table.get_valid_values(spellings[key])
                if values.dtype.kind in "iuf":
                    total += np.fmax(values, 0)
                    is_observed |= ~np.isnan(values)
                    if total_name.endswith("_seconds"):
                        self.time_columns.append(spellings[key])
            if is_observed.any():
                subject, unit = total_name.rsplit("_", 1)
                if unit == "seconds":
                    total /= ticks_per_second
                total[~is_observed] = np.nan
                add_column(self.table, total_name, total, f"Total {unit} on {subject} screens")

    def compute_outcomes(
        self, scorers: Mapping[str, CodeScorer], *, strict: bool
    ) -> dict[str, Floats]:
        """Return each item's outcomes, shape (student_count,).

        An item with a code that its scorer does not know is an error if `strict`, and is otherwise
        left out with a note.
        """
        outcomes, unscored_items = {}, []
        for item, scorer in scorers.items():
            try:
                outcomes[item] = map_outcomes(self.table.columns[item], scorer, item)
            except UnknownAnswerError:
                if strict:
                    raise
                unscored_items.append(item)
        if unscored_items:
            self.notes.append(
                f"Left unscored, for codes of unknown meaning: {format_values(unscored_items, 4)}."
            )
        return outcomes

    def score_items(
        self,
        items: pd.DataFrame,
        outcomes: Mapping[str, Floats],
        rule: ScoringRule,
        guessing_probabilities: Mapping[str, float] = frozendict(),
    ) -> None:
        """Replace the answers by scores, add the nonresponse counts, and set `self.items`.

        Args:
            items: The item table. Items that are not in `outcomes` are dropped.
            outcomes: Each item's outcomes, shape (student_count,).
            rule: The scores of omitted and not-reached items.
            guessing_probabilities: The fractional credit of each multiple-choice item.
        """
        if not outcomes:
            return
        items = items[items["item"].isin(list(outcomes))].dropna(axis=1, how="all")
        items = self._drop_unusable_items(build_item_table(items), outcomes)
        if items.empty:
            return
        outcomes = {item: outcomes[item] for item in items["item"]}
        for name in outcomes.keys() & guessing_probabilities.keys():
            format_answer = partial(format_labeled_option, self.table.get_variable(name))
            codes = self.table.columns[name]
            self.answers[name] = encode_answers(codes, outcomes[name], format_answer)
        for name, scores in iterate_score_columns(outcomes, rule, guessing_probabilities):
            if name in outcomes:
                self.table.columns[name] = scores
                self.table.codebook[name] = Variable(self.table.get_variable(name).label)
            else:
                add_column(self.table, name, scores, _COUNT_LABELS[name])
        self.items = items
        self.notes.append(f"Scored {len(outcomes)} items: {rule.describe()}.")
        calibrated_scales = items["scale"][has_parameters(items)].unique()
        reported_scales = self.list_reported_scales()
        if theta_scales := [scale for scale in calibrated_scales if scale not in reported_scales]:
            self.notes.append(
                f"Without scale constants, models of {format_values(theta_scales)} take them from "
                "the published PVs, or else stay on theta."
            )

    def record_agency_models(
        self, conventions: Conventions, multiple_choice: Iterable[str]
    ) -> None:
        """Name the agency's family of each scored item that has no parameters.

        Args:
            conventions: Supplies the family names, which stand for their polytomous variants too.
            multiple_choice: The names of the multiple-choice items.
        """
        if self.items is None or has_parameters(self.items).any():
            return
        models = conventions["models"]
        is_multiple_choice = self.items["item"].isin(list(multiple_choice))
        names = np.where(is_multiple_choice, models["multiple_choice"], models["other"])
        self.items = self.items.assign(**{AGENCY_MODEL: names})

    def _drop_unusable_items(
        self, items: pd.DataFrame, outcomes: Mapping[str, Floats]
    ) -> pd.DataFrame:
        step_counts = (~np.isnan(get_thresholds(items))).sum(axis=1)
        max_scores = np.where(has_parameters(items), step_counts, np.inf)
        highest = {item: np.fmax.reduce(each, initial=np.nan) for item, each in outcomes.items()}
        out_of_range = [
            item
            for item, max_score in zip(items["item"], max_scores, strict=True)
            if highest[item] > max_score
        ]
        unanswered = [item for item, outcome in highest.items() if np.isnan(outcome)]
        for names, reason in (
            (unanswered, "no student has an answer"),
            (out_of_range, "their scores go higher than their parameters allow"),
        ):
            if names:
                self.notes.append(
                    f"Left out {len(names)} items ({format_values(names, 3)}): {reason}."
                )
        return items[~items["item"].isin(unanswered + out_of_range)].reset_index(drop=True)

    def list_reported_scales(self) -> list[str]:
        """List the scales that have reporting constants."""
        return [] if self.scales is None else list(self.scales["scale"])

    def build_study(
        self,
        request: ReadRequest,
        *,
        name: str,
        design: Design,
        plausible: Mapping[str, list[str]],
        id_columns: list[str],
        cuts: Mapping[str, Mapping[str, float]],
        metrics: AgencyMetrics,
        labels: bool,
    ) -> Study:
        """Decode the table and return the study.

        Args:
            request: The request whose columns are checked against the finished table.
            name: The study's name.
            design: The sample design.
            plausible: The columns of the published PVs, by scale.
            id_columns: The columns that identify a row.
            cuts: The lower bound of each level, by scale.
            metrics: The names of the metrics of the PVs, parameters and constants.
            labels: Whether labelled variables become categorical.
        """
        self.items = assign_time_variables(self.items, self.time_columns)
        item_scales = [] if self.items is None else list(self.items["scale"].unique())
        drawn = find_drawn_columns(self.table.columns, [*plausible, *item_scales])
        if drawn:
            self.notes.append(
                f"The PVs of {format_values(drawn)} are those that proficio drew, such as "
                f"{next(iter(drawn.values()))[0]}. The published ones are ordinary columns."
            )
        published_scales = [scale for scale in plausible if scale not in drawn]
        plausible = {**plausible, **drawn}
        request.check_columns([*self.table.columns, *plausible, *item_scales, COMPOSITE])

        identifiers = [*self.identifier_columns, *id_columns]
        for column in self.table.columns.keys() & {*identifiers, design.strata, design.psu}:
            self.table.columns[column] = cast_integer_values(self.table.get_valid_values(column))
        pv_columns = [column for columns in plausible.values() for column in columns]
        data, codebook = self.table.decode_columns(
            [*identifiers, *design.columns, *pv_columns], () if labels else self.table.columns
        )
        study = Study(
            data,
            scales=None if self.scales is None else metrics.label_constants(self.scales),
            metrics={scale: metrics.get_reporting_metric(scale) for scale in published_scales},
            design=design,
            plausible=plausible,
            id=id_columns[0] if len(id_columns) == 1 else id_columns,
            codebook=codebook,
            name=name,
            notes=self.notes,
        )
        cut_metrics = frozendict({scale: metrics.get_reporting_metric(scale) for scale in cuts})
        # The items are set in a second step: `replace` accepts parameters that are on another
        # metric than the constants, and makes those constants inactive.
        return study.replace(
            items=None
            if self.items is None
            else ItemTable.from_frame(metrics.label_items(self.items)),
            cuts=CutScores(frozendict(cuts), cut_metrics),
            unconditioned=frozenset(self.unconditioned_columns),
            answers=RawAnswers(frozendict(self.answers), data.index),
        )
