"""The rows of a table of models: terms in blocks, reference rows, and statistics."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from proficio.formulas.matrix import INTERCEPT
from proficio.reporting.labels import TIMES, Labeler
from proficio.reporting.tables.layout import (
    Cell,
    Panel,
    Row,
    create_number_cell,
    pad_headers,
)

REFERENCE_TEXT = "ref."
_SECTION_HEADINGS = frozendict(threshold="Thresholds", component="Variance components")
_COMPONENT = re.compile(r"(var|cov|ICC)(?:\((.*?)(?: \| (.*))?\))?(, .*)?")
_STATISTIC_DECIMALS = 3


class RowKey(NamedTuple):
    """Identifies a row across models. A `block` has a heading if its rows have a `level`."""

    section: str
    block: str
    level: str | None = None


@dataclass(frozen=True)
class ModelColumn:
    """One column: its header, its cells by row, and its statistics by label."""

    header: tuple[str, ...]
    cells: dict[RowKey, Cell] = field(default_factory=dict)
    statistics: dict[str, float] = field(default_factory=dict)
    absorbed: Sequence[str] = ()


@dataclass(frozen=True)
class RowCatalog:
    """The labels of the rows of all models, and the order of each block's levels."""

    block_labels: dict[tuple[str, str], str] = field(default_factory=dict)  # by section and block
    level_labels: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)

    def add_term(
        self,
        term: str,
        section: str,
        labeler: Labeler,
        levels: Sequence[str],
        aliases: Mapping[str, str],
    ) -> RowKey:
        """Register a term and return its row.

        `levels` are those of a single categorical factor, and `aliases` their names in the table.
        """
        factors, remark = labeler.parse_term(term)
        if section == "coefficient" and len(factors) == 1 and factors[0].level is not None:
            expression, level = factors[0].expression, factors[0].level.removesuffix(".0")
            level = aliases.get(level, level)
            key = RowKey(section, expression.casefold(), level)
            self.block_labels.setdefault(key[:2], labeler.format_variable(expression))
            labels = self.level_labels.setdefault(key[:2], {})
            for each in (*(aliases.get(each, each) for each in levels), level):
                if each not in labels:
                    labels[each] = labeler.format_value(expression, each)
            labels[level] = labeler.get_override(term) or labels[level]
            return key
        if section == "coefficient":
            parts = sorted(f"{each.expression.casefold()}[{each.level}]" for each in factors)
            key = RowKey(section, TIMES.join(parts) + remark)
            label = labeler.format_term(term)
        else:
            key = RowKey(section, term)
            label = labeler.get_override(term) or _format_parameter(term, section, labeler)
        self.block_labels.setdefault(key[:2], label)
        return key


def build_model_panel(columns: Sequence[ModelColumn], catalog: RowCatalog) -> Panel:
    """Return the panel: coefficients with the intercept last, other parameters, and statistics."""
    rows: list[Row] = []
    for section in ("coefficient", *_SECTION_HEADINGS):
        blocks = [key for key in catalog.block_labels if key[0] == section]
        blocks.sort(key=lambda key: key[1].startswith(f"{INTERCEPT.casefold()}[None]"))
        heading = _SECTION_HEADINGS.get(section)
        if heading and blocks:
            rows.append(Row(heading, kind="heading"))
        for block in blocks:
            rows += _iterate_block_rows(block, columns, catalog, is_indented=bool(heading))
    statistic_rows = enumerate(_iterate_statistic_rows(columns))
    rows += [replace(row, has_top_rule=index == 0) for index, row in statistic_rows]
    headers = pad_headers([column.header for column in columns])
    return Panel(headers, tuple(rows), estimate_header="Estimate")


def _iterate_block_rows(
    block: tuple[str, str], columns: Sequence[ModelColumn], catalog: RowCatalog, is_indented: bool
) -> Iterator[Row]:
    def get_cells(level: str | None) -> tuple[Cell, ...]:
        return tuple(column.cells.get(RowKey(*block, level), Cell()) for column in columns)

    if block not in catalog.level_labels:
        yield Row(catalog.block_labels[block], get_cells(None), is_indented=is_indented)
        return
    yield Row(catalog.block_labels[block], kind="heading")
    for level, label in catalog.level_labels[block].items():
        if any(cell.text for cell in get_cells(level)):
            yield Row(label, get_cells(level), is_indented=True)


def _iterate_statistic_rows(columns: Sequence[ModelColumn]) -> Iterator[Row]:
    for name in dict.fromkeys(name for column in columns for name in column.absorbed):
        cells = (Cell("Yes" if name in column.absorbed else "No") for column in columns)
        yield Row(f"Fixed effects: {name}", tuple(cells))
    labels = list(dict.fromkeys(label for column in columns for label in column.statistics))
    for label in sorted(labels, key=lambda label: not _is_count(label)):
        values = [column.statistics.get(label, np.nan) for column in columns]
        if not np.isnan(values).all():
            decimals = 0 if _is_count(label) else _STATISTIC_DECIMALS
            cells = (Cell() if np.isnan(v) else create_number_cell(v, decimals) for v in values)
            yield Row(label, tuple(cells))


def _is_count(label: str) -> bool:
    return label in ("n", "Schools") or label.startswith("Clusters")


def _format_parameter(term: str, section: str, labeler: Labeler) -> str:
    """Return the label of a threshold such as `low|mid`, or of a term such as `var(x | school)`."""
    match = _COMPONENT.fullmatch(term)
    if section == "threshold" or not match:
        return " | ".join(labeler.get_override(part) or part for part in term.split("|"))
    function, subject, cluster, group = match.groups()
    if function == "ICC":
        label, cluster = "Intraclass correlation", subject
    elif function == "cov":
        label = f"Covariance of {' and '.join(map(labeler.format_term, subject.split(', ', 1)))}"
    elif subject in (INTERCEPT, "Residual"):
        label = f"{subject} variance"
    else:
        label = f"Slope variance of {labeler.format_term(subject)}"
    level = f", {labeler.format_variable(cluster)}" if cluster else ""
    return label + level + (group or "")
