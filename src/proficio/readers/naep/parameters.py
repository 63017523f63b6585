"""NCES's published item parameters and scale constants, selected for one assessment."""

import csv
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from isal import igzip

from proficio.errors import format_values
from proficio.irt.scales import COMPOSITE
from proficio.numerics.arrays import Floats
from proficio.readers.conventions import DATA_DIRECTORY
from proficio.readers.naep.assessment import NaepAssessment

type _Row = dict[str, str]

STEP_COLUMNS = ["d1", "d2", "d3", "d4", "d5"]
# A row with a multiplier near 1 links a state scale to the national theta, not to reported scores.
_MIN_REPORTING_MULTIPLIER = 5
_WEIGHT_SUM_TOLERANCE = 0.005


@dataclass(frozen=True)
class PublishedParameters:
    """What NCES published for one assessment, under its subtest names.

    Attributes:
        items: The item table, without D.
        scales: The scale table.
        collapsed_scores: For each item with collapsed categories, the new score of each old one.
        notes: What was left out.
    """

    items: pd.DataFrame
    scales: pd.DataFrame
    collapsed_scores: dict[str, list[int]]
    notes: list[str]


def load_published_parameters(assessment: NaepAssessment) -> PublishedParameters:
    """Return the parameters of `assessment`. The tables are empty if none were published."""
    adjustments = _select_rows(_load_rows("adjustments", assessment), assessment)
    deleted_items = {row["NAEPid"].upper() for row in adjustments if row["adjustment"] == "Deleted"}
    rows: dict[tuple[str, str], _Row] = {}
    for row in _select_rows(_load_rows("parameters", assessment), assessment):
        if row["NAEPid"].upper() not in deleted_items and row["subtest"] != "ltt_bridge":
            rows.setdefault((row["NAEPid"].upper(), row["subtest"]), row)
    notes = []
    if invalid := [key for key, row in rows.items() if _is_invalid(row)]:
        names = format_values(item for item, _ in invalid)
        notes.append(f"Left out {names}: the published a or c is below 0.")
        rows = {key: row for key, row in rows.items() if key not in invalid}
    columns = _parse_numbers(rows.values(), ["a", "b", "c", *STEP_COLUMNS])
    columns["c"][columns["c"] == 0] = np.nan
    # NCES leaves d1 empty where it is 0, as for P042140 in 2006.
    columns["d1"][np.isnan(columns["d1"]) & ~np.isnan(columns["d2"])] = 0.0

    # An overall scale that was calibrated as one scale is the composite, and needs no weights.
    subtests = {subtest for _, subtest in rows}
    overall_scale = min(subtests) if len(subtests) == 1 else "univariate"
    scale_names, constants = _load_constants(assessment)
    has_weights = np.isclose(np.nansum(constants["weight"]), 1, atol=_WEIGHT_SUM_TOLERANCE)
    if overall_scale in subtests or not has_weights:
        del constants["weight"]

    def build_scale_column(names: Iterable[str]) -> pd.Series:
        return pd.Series([COMPOSITE if x == overall_scale else x for x in names], dtype="str")

    item_names = pd.Series([item for item, _ in rows], dtype="str")
    item_scales = build_scale_column(subtest for _, subtest in rows)
    return PublishedParameters(
        items=pd.DataFrame({"item": item_names, "scale": item_scales, **columns}),
        scales=pd.DataFrame({"scale": build_scale_column(scale_names), **constants}),
        collapsed_scores={
            row["NAEPid"].upper(): [int(score) for score in row["to"].split(",")]
            for row in adjustments
            if row["adjustment"] == "Collapsed"
        },
        notes=notes,
    )


def _is_invalid(row: _Row) -> bool:
    return float(row["a"] or "nan") <= 0 or float(row["c"] or "nan") < 0


def _parse_numbers(rows: Collection[_Row], names: list[str]) -> dict[str, Floats]:
    return {name: np.array([float(row[name] or "nan") for row in rows]) for name in names}


def _load_constants(assessment: NaepAssessment) -> tuple[list[str], dict[str, Floats]]:
    """Return the subtests, and their `location`, `multiplier` and `weight`."""
    candidates = [
        row
        for row in _load_rows("transformations", assessment)
        if float(row["scale"] or 0) > _MIN_REPORTING_MULTIPLIER and row["subtest"] != COMPOSITE
    ]
    rows: dict[str, _Row] = {}
    for row in _select_rows(candidates, assessment, within="subtest"):
        rows.setdefault(row["subtest"], row)
    columns = _parse_numbers(rows.values(), ["location", "scale", "subtestWeight"])
    return list(rows), dict(
        zip(["location", "multiplier", "weight"], columns.values(), strict=True)
    )


def _select_rows(rows: list[_Row], assessment: NaepAssessment, within: str = "year") -> list[_Row]:
    """Drop the other versions where there is one for the assessment's sample or accommodations.

    That is decided for each value of the column `within`.
    """
    version = {
        "assessmentCode": assessment.sample,
        "accommodations": "accom" if assessment.accommodations else "no-accom",
    }
    for column, value in version.items():
        matched = {row[within] for row in rows if row.get(column) == value}
        rows = [x for x in rows if x.get(column, "") in (value, "") or x[within] not in matched]
    return rows


def _load_rows(name: str, assessment: NaepAssessment) -> list[_Row]:
    """Return a table's rows for the assessment's subject, year and level, as text."""
    content = igzip.decompress((DATA_DIRECTORY / f"naep_{name}.csv.gz").read_bytes())
    # Only one line in a hundred is parsed: all three tables have the year after the subject.
    fields = f'"{assessment.subject}",{assessment.year},'.encode()
    lines = [
        content[content.rfind(b"\n", 0, match.start()) + 1 : match.end()].decode()
        for match in re.finditer(re.escape(fields) + b".*", content)
    ]
    rows = csv.DictReader([content[: content.index(b"\n")].decode(), *lines])
    return [row for row in rows if row["level"] == str(assessment.level)]
