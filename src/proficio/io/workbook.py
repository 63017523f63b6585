"""Workbooks: which sheet holds a table, and the table's cells."""

import re
import zipfile
from collections.abc import Sequence
from datetime import date, time, timedelta
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from python_calamine import CalamineWorkbook

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.options import TableKind
from proficio.io.parsing import layout
from proficio.io.parsing.layout import Origin
from proficio.io.parsing.numerals import MISSING_MARKERS
from proficio.io.parsing.type_inference import Column, TypeRules, build_frame, convert_columns
from proficio.io.paths import wrap_read_errors
from proficio.io.raw_table import TableSelection
from proficio.names import CaseInsensitiveIndex

type Cell = int | float | str | time | date | timedelta
type Rows = list[list[Cell]]

# Calamine allocates the whole rectangle around a sheet's values. A sheet whose rectangle has more
# than MAX_SPARSE_CELLS is refused unless 1 cell in MAX_CELLS_PER_VALUE holds a value.
MAX_SPARSE_CELLS = 2_000_000
MAX_CELLS_PER_VALUE = 100
_CHUNK_BYTES = 1 << 22
_OVERLAP_BYTES = 1 << 12  # holds a sheet's dimension tag, or a cell tag that a chunk cuts
_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_CELL_WITH_VALUE = re.compile(rb' r="([A-Z]{1,3})(\d{1,7})"[^<>/]*><(?!/)')
# A text cell "#N/A" is text, since an error cell is read as empty.
_MISSING_MARKERS = frozenset(MISSING_MARKERS) - {"#N/A"}


def read_sheets(path: Path, sheet: str | None = None, *, from_a1: bool = False) -> dict[str, Rows]:
    """Read every sheet, or only `sheet`, as rows of cells. Empty cells are empty text.

    Without `from_a1`, the empty rows above and columns left of a sheet's values are left out.
    """
    with wrap_read_errors(path, "an Excel workbook"):
        _reject_sparse_sheets(path)
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet:
                names = [CaseInsensitiveIndex(names, "sheet").find(sheet)]
            return {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(not from_a1)
                for name in names
            }


def read_workbook(
    path: Path, sheet: str | None, kind: TableKind, selection: TableSelection
) -> pd.DataFrame:
    """Read the table on `sheet`, or else on the sheet whose header suits `kind`."""
    options = selection.options
    sheets = {
        name: _remove_margin(rows) for name, rows in read_sheets(path, sheet, from_a1=True).items()
    }
    sheet = _choose_sheet(sheets, path, kind, options.header_row)
    rows, name = sheets[sheet][: options.last_row], f"{path.name}#{sheet}"
    header, names = _read_header(rows, name, options.header_row)
    origin = Origin(name, "row", lambda index: header + 2 + index)
    body = rows[header + 1 :]
    if not body:
        return pd.DataFrame(columns=[name for name in names if name])
    if options.last_row is None and _has_text_in_last_row(body):
        columns = [_format_cells(cells) for cells in zip(*body, strict=True)]
        count = layout.count_data_rows(columns, origin, has_person_rows=selection.has_person_rows)
        body = body[:count]
    rules = TypeRules(origin, selection.roles, options.decimal, expects_comma=True)
    return build_frame(_convert_cells(list(zip(*body, strict=True)), names, rules), names)


def _has_text_in_last_row(rows: Rows) -> bool:
    """Whether the table could end in a footer: its last row has text first or below numbers."""
    last = next((row for row in reversed(rows) if any(cell != "" for cell in row)), rows[0])
    return isinstance(last[0], str) or any(
        isinstance(cell, str) and cell and not isinstance(top, str)
        for top, cell in zip(rows[0], last, strict=True)
    )


def _format_cells(cells: Sequence[object], *, numbers: bool = True) -> pa.Array:
    """Format a column as text. Without `numbers`, numeric cells are empty."""
    texts = (format_code(c) if numbers or type(c) not in (int, float) else "" for c in cells)
    return pa.array([None if text in _MISSING_MARKERS else text for text in texts], pa.string())


def _convert_cells(
    columns: Sequence[Sequence[object]], names: Sequence[str], rules: TypeRules
) -> list[Column]:
    """Type each column. Only text cells are parsed, so no decimal mark affects a numeric cell."""
    parsed = convert_columns([_format_cells(c, numbers=False) for c in columns], names, rules)
    for k, (cells, name) in enumerate(zip(columns, names, strict=True)):
        types = {type(cell) for cell in cells if cell != ""}
        if types and types.isdisjoint((str, bool, int, float)):  # Dates and times.
            parsed[k] = pd.Series([None if cell == "" else cell for cell in cells]).array
        elif not types.isdisjoint((int, float)):
            numbers = np.array([c if type(c) in (int, float) else np.nan for c in cells], float)
            text = pd.Series(parsed[k])
            if text.dtype.kind in "if" and not rules.roles.is_identifier(name):
                parsed[k] = np.where(np.isnan(numbers), text, numbers)
            else:
                parsed[k] = convert_columns([_format_cells(cells)], [name], rules)[0]
    return parsed


def _remove_margin(rows: Rows) -> Rows:
    """Remove the empty columns to the left of a sheet's values."""
    width = len(rows[0]) if rows else 0
    start = next((k for k in range(width) if any(row[k] != "" for row in rows)), 0)
    return [row[start:] for row in rows] if start else rows


def _read_header(rows: Rows, name: str, header_row: int | None) -> tuple[int, list[str]]:
    if header_row is None:
        start = next((k for k, row in enumerate(rows) if any(cell != "" for cell in row)), 0)
        sample = [list(map(format_code, row)) for row in rows[start:][: layout.SAMPLE_ROW_COUNT]]
        header = start + layout.find_header(sample, Origin(name, "row", lambda k: start + k + 1))
    elif (header := header_row - 1) >= len(rows) or all(cell == "" for cell in rows[header]):
        raise ProficioError(f"header_row={header_row} is an empty row of {name}.")
    return header, [format_code(cell).strip() for cell in rows[header]]


def _choose_sheet(
    sheets: dict[str, Rows], path: Path, kind: TableKind, header_row: int | None
) -> str:
    # A cover sheet of notes is one column wide.
    tables = [name for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1]
    if len(tables) < 2:
        return next(iter(tables or sheets))
    headers = {name: _collect_names(sheets[name], header_row) for name in tables}
    expected = kind if kind in ("items", "keys", "scales") else None
    matches = [name for name in tables if expected in _get_table_kinds(headers[name])]
    first, *others = matches or tables
    # With one sheet for each booklet or school, the first alone would be part of the sample.
    similar = [n for n in others if 2 * len(headers[n] & headers[first]) > len(headers[first])]
    advice = f"as in '{path.name}#{first}'"
    if similar:
        raise ProficioError(
            f"The sheets {format_values([first, *similar])} of {path.name} have similar columns. "
            f"Put all their rows on one sheet, or name the one to read, {advice}."
        )
    if others:
        warn_user(
            f"Read the {kind} from the sheet {first} of {path.name}, and not from "
            f"{format_values(others)}. To choose, name the sheet, {advice}."
        )
    return first


def _collect_names(rows: Rows, header_row: int | None) -> set[str]:
    """Return a sheet's column names in lower case, or its first cells if its header is unclear."""
    try:
        names = _read_header(rows, "", header_row)[1]
    except ProficioError:
        names = [format_code(cell).strip() for row in rows[:3] for cell in row]
    return {name.casefold() for name in names} - {""}


def _get_table_kinds(header: set[str]) -> tuple[TableKind | None, ...]:
    """Return what a sheet can be read as. None is any table of rows, such as students."""
    if "item" in header and not header & {"response", "answer"}:
        return ("items", "keys") if "key" in header else ("items",)
    return ("scales",) if "multiplier" in header else (None,)


def _reject_sparse_sheets(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            with archive.open(member) as stream:
                column, row, value_count = _measure_sheet(stream)
            cell_count = _count_cells(column, row)
            if cell_count > max(MAX_SPARSE_CELLS, MAX_CELLS_PER_VALUE * value_count):
                raise ProficioError(
                    f"A sheet of {path.name} ({Path(member).stem}) extends to cell "
                    f"{column.decode()}{row}, but has only {value_count:,} values. That is over "
                    f"the limit of {MAX_SPARSE_CELLS:,} cells in a nearly empty sheet. Delete the "
                    "stray cells, rows and columns outside the table."
                )


def _measure_sheet(stream: IO[bytes]) -> tuple[bytes, int, int]:
    """Return the last column and row with a value, and a large sheet's count of values."""
    chunk = stream.read(_OVERLAP_BYTES)
    stated = _DIMENSION.search(chunk)
    if stated and _count_cells(stated[1], int(stated[2])) <= MAX_SPARSE_CELLS:
        return stated[1], int(stated[2]), 0
    column, row, value_count = b"A", 1, 0
    while chunk:
        following = stream.read(_CHUNK_BYTES)
        end = max(chunk.rfind(b' r="'), 0) if following else len(chunk)
        if cells := _CELL_WITH_VALUE.findall(chunk, 0, end):
            letters, numbers = zip(*cells, strict=True)
            column = max({column, *letters}, key=lambda name: (len(name), name))
            row, value_count = max(row, *map(int, set(numbers))), value_count + len(cells)
        chunk = following and chunk[end:][-_OVERLAP_BYTES:] + following
    return column, row, value_count


def _count_cells(column: bytes, row: int) -> int:
    """Return the number of cells from A1 to the cell in `column` and `row`."""
    return row * sum((letter - ord("A") + 1) * 26**k for k, letter in enumerate(reversed(column)))
