"""Which rows of a text file or sheet are the header and the data."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from proficio.codebook import is_non_numeric_label
from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.parsing.numerals import MISSING_NUMBERS, is_number

SAMPLE_ROW_COUNT = 60
FOOTER_ROW_COUNT = 20
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(mean|average|median|std\.? ?dev\w*):?", re.IGNORECASE)
# Below numbers, these too are statistics. Below text they may be a state or a student.
_STATISTIC = re.compile(rf"{_SUMMARY.pattern}|(s\.?[de]\.?|min|max|count):?", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """Where a table's rows stand in its file, for messages.

    `unit` is "line" or "row". `get_row_number` maps the index of a data row to its number.
    """

    name: str
    unit: str
    get_row_number: Callable[[int], int]

    def describe_row(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.get_row_number(index)}"


def find_header(rows: Sequence[Sequence[str]], origin: Origin) -> int:
    """Return the index of the header among the first rows of a table, below any title.

    A title fills at most half of the table's width, or is narrower than the table and is a
    `# comment` or stands above an empty row. `origin` numbers `rows`.
    """
    filled = [list(filter(str.strip, row)) for row in rows]
    used = [k for k, cells in enumerate(filled) if cells]
    if not used:
        raise ProficioError(f"{origin.name} is empty.")
    modal_width = get_modal_width(rows)
    width = max(len(filled[k]) for k in used if len(rows[k]) == modal_width)

    def is_title(k: int) -> bool:
        count = len(filled[k])
        if not rows[k][0].strip():
            # pandas and R leave the name of an index column empty.
            return 2 * count <= width and count + 1 < width
        is_comment = rows[k][0].startswith("# ") and (count < width or len(rows[k]) > width)
        is_set_apart = k + 1 < len(rows) and not filled[k + 1] and count < width
        return 2 * count <= width or is_comment or is_set_apart

    header = next((k for k in used if not is_title(k)), used[0])
    body = [k for k in used if k > header]
    other = None
    if header != used[0] and _has_data(rows[header], [rows[k] for k in used if k < header]):
        other = used[0]
    elif body and _has_names(rows[header], [rows[k] for k in body]):
        other = body[0]
    if other is not None:
        first, second = sorted(map(origin.get_row_number, (header, other)))
        raise ProficioError(
            f"{origin.name}: the column names could be in {origin.unit} {first} or {origin.unit} "
            f"{second}. Pass header_row= (--header-row) with the right number, and delete any "
            f"{origin.unit} between it and the data."
        )
    return header


def get_modal_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the most frequent number of cells in the non-empty rows that have several."""
    widths = [len(row) for row in rows if len(row) > 1 and any(map(str.strip, row))]
    return max(set(widths), key=lambda width: (widths.count(width), width), default=1)


def is_note(text: str) -> bool:
    """Whether the only cell of a row is a remark, not a student's name or number."""
    return text.startswith(("# ", "```")) or ": " in text or len(text.split()) > 3


def count_data_rows(columns: Sequence[pa.Array], origin: Origin, *, has_person_rows: bool) -> int:
    """Return the number of rows above the footer, and refuse a footer that could be data.

    A footer is a note below an empty row, or a row of totals that equal the columns' sums.
    """
    row_count = len(columns[0])
    if not row_count or not any(
        _can_label_footer(c, is_first=not k) for k, c in enumerate(columns)
    ):
        return row_count
    start = max(row_count - FOOTER_ROW_COUNT, 0)
    tail = zip(*(column[start:].to_pylist() for column in columns), strict=True)
    rows = [{k: c.strip() for k, c in enumerate(row) if c and not c.isspace()} for row in tail]
    skipped = []
    while len(rows) > 1:
        row, index = rows[-1], start + len(rows) - 1
        label = next(iter(row.values()), "")
        notes_start = next((r for r in reversed(rows) if len(r) != 1 or not _is_note_row(r)), None)
        is_footnote = len(columns) > 1 and _is_note_row(row) and notes_start == {}
        is_total = _TOTAL.fullmatch(label) and _matches_column_sums(row, columns, index)
        if row and not is_footnote and not is_total:
            break
        skipped += [label] if row else []
        rows.pop()
    for position, column_index in enumerate(rows[-1] if has_person_rows else ()):
        if not position or _can_label_footer(columns[column_index], is_first=False):
            _reject_summary_rows(rows, start, columns, column_index, origin)
    warn_about_footer(skipped, origin.name)
    return start + len(rows) if skipped else row_count


def warn_about_footer(labels: Sequence[str], name: str) -> None:
    if labels:
        message = f"Left out {format_values(map(repr, labels))} below the table in {name}."
        warn_user(message)


def _has_data(row: Sequence[str], titles: Sequence[Sequence[str]]) -> bool:
    """Whether a row below titles could be data. Items may be named 1, 2, ... beside an id."""
    cells = [cell for cell in row if cell.strip()]
    if all(sum(bool(cell.strip()) for cell in title) == 1 for title in titles):
        return is_number(cells[0]) or any(is_number(c) and not c.strip().isdigit() for c in cells)
    return any(map(is_number, cells))


def _has_names(header: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    """Whether the first row of `body` could be a second header, or the real one."""
    first = [cell.strip() for cell in body[0]]
    if len(first) < 2 or any(map(is_number, first)):
        return False
    for k, cell in enumerate(first):
        below = [row[k] for row in body[1:] if k < len(row) and row[k].strip()]
        if below and _is_word(cell) and all(map(is_number, below)):
            return True
    names_count = sum(bool(name.strip()) for name in header[1:])
    return len(first) == len(header) and sum(map(bool, first[1:])) > names_count


def _is_word(cell: str) -> bool:
    """Whether `cell` is neither a number, an identifier such as A17, nor a missing value."""
    is_missing = not cell or cell.lower() in MISSING_NUMBERS or is_non_numeric_label(cell)
    return not is_missing and not any(map(str.isdigit, cell))


def _can_label_footer(column: pa.Array, *, is_first: bool) -> bool:
    """Whether the last cell is not a number in the first column, or a statistic below numbers."""
    last = column[-1].as_py() or ""
    if is_first:
        return not is_number(last)
    return bool(_STATISTIC.fullmatch(last.strip())) and is_number(column[0].as_py() or "")


def _is_note_row(row: dict[int, str]) -> bool:
    return len(row) == 1 and is_note(*row.values())


def _matches_column_sums(row: dict[int, str], columns: Sequence[pa.Array], index: int) -> bool:
    """Whether every number in `row` is the sum of its column's first `index` cells."""

    def parse_numbers(cells: Sequence[str | None]) -> pd.Series:
        return pd.to_numeric(pd.Series(cells, dtype="str").str.replace(",", "."), errors="coerce")

    totals = list(row.items())[1:]
    stated = parse_numbers([cell for _, cell in totals])
    sums = [parse_numbers(columns[k][:index].to_pylist()).sum() for k, _ in totals]
    return index > 1 and bool(totals) and bool(np.isclose(stated, sums, rtol=1e-3).all())


def _reject_summary_rows(
    rows: Sequence[dict[int, str]],
    start: int,
    columns: Sequence[pa.Array],
    column_index: int,
    origin: Origin,
) -> None:
    """Refuse a last row such as `Mean,20`: a word below numeric ids, or a statistic's name."""
    column = columns[column_index]
    labels = [row.get(column_index, "") for row in rows]
    first = max((k + 1 for k, label in enumerate(labels) if is_number(label)), default=0)
    above = column[: start + first].drop_null()
    follows_ids = (
        len(columns) > 1
        and 0 < first < len(rows)
        and pc.count_distinct(above).as_py() == len(above)
        and pc.all(pc.match_substring_regex(above, r"^\s*\d*\s*$")).as_py()
    )
    for k in range(max(first, 1 - start), len(rows)):
        label = labels[k]
        pattern = _STATISTIC if first else _SUMMARY
        is_statistic = pattern.fullmatch(label) and pc.sum(pc.equal(column, label)).as_py() == 1
        is_remark = len(columns) > 1 and _is_note_row(rows[k]) and (follows_ids or ": " in label)
        if is_statistic or is_remark or (follows_ids and _is_word(label)):
            number = origin.get_row_number(start + k)
            raise ProficioError(
                f"{origin.describe_row(start + k)}: {label!r} looks like a summary or a note, not "
                f"a student. Delete it, or pass the table's last {origin.unit} as last_row= "
                f"(--last-row): {number - 1} leaves it out, and a larger number keeps it."
            )
