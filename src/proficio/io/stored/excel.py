"""Excel workbooks, with the metadata on a hidden sheet."""

import re
import sys
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
lazy from openpyxl import Workbook
lazy from openpyxl.cell import WriteOnlyCell
lazy from python_calamine import CalamineWorkbook

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.io.stored.formats import FileFormat, FileTable
from proficio.io.stored.records import TableRecord, pack_lines, unpack_lines
lazy from proficio.io.escaping import FORMULA_START

MAX_EXCEL_INTEGER = 10**15 - 1  # Excel keeps 15 digits
_DATA_SHEET, _METADATA_SHEET = "data", "proficio"
_MAX_SHAPE = (1_048_575, 16_384)
_MAX_CELL_CHARACTERS = 32_000
# What XML cannot hold or would trim, and an underscore that looks like the _xHHHH_ escape itself.
_NEEDS_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)|^\s(?=\s*\Z)")


def _write_table(table: FileTable, metadata_text: str, path: Path) -> None:
    data = table.data
    if np.greater(data.shape, _MAX_SHAPE).any():
        raise ProficioError(f"A sheet cannot hold {len(data):,} x {data.shape[1]:,}. Write CSV.")
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet(_DATA_SHEET)

    def build_cell(value: object) -> object:
        if isinstance(value, str):
            # The explicit type keeps "=1+1" from being a formula and "#N/A" from being an error.
            cell = WriteOnlyCell(sheet, _NEEDS_ESCAPE.sub(_escape_character, value))
            cell.data_type = "s"
            if FORMULA_START.match(value) or value.startswith("#"):
                cell.quotePrefix = True
            return cell
        if isinstance(value, float) and float(f"{value:.16g}") != value:
            cell = WriteOnlyCell(sheet, repr(value))  # openpyxl would round to 16 digits
            cell.data_type = "n"
            return cell
        return value

    sheet.append(list(map(build_cell, data.columns)))
    for row in data.astype(object).to_numpy(object, na_value=None):
        sheet.append(list(map(build_cell, row)))
    metadata_sheet = workbook.create_sheet(_METADATA_SHEET)
    metadata_sheet.sheet_state = "hidden"
    for line in pack_lines(metadata_text, _MAX_CELL_CHARACTERS):
        metadata_sheet.append([line])
    workbook.save(path)


def _escape_character(match: re.Match[str]) -> str:
    return f"_x{ord(match[0]):04X}_"


def _convert_text(text: str, suffix: str) -> str:
    return text[: _MAX_CELL_CHARACTERS - len(suffix)] + suffix


def _read_rows(workbook: CalamineWorkbook, sheet_name: str) -> list[list]:
    return workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python()


def _read_metadata(path: Path) -> str | None:
    with CalamineWorkbook.from_path(path) as workbook:
        if _METADATA_SHEET not in workbook.sheet_names:
            return None
        return unpack_lines(str(row[0]) for row in _read_rows(workbook, _METADATA_SHEET))


def _read_table(path: Path, record: TableRecord, skipped: Collection[str]) -> FileTable:
    with CalamineWorkbook.from_path(path) as workbook:
        sheet_names = [name for name in workbook.sheet_names if name != _METADATA_SHEET]
        header, *rows = _read_rows(
            workbook, _DATA_SHEET if _DATA_SHEET in sheet_names else sheet_names[0]
        )
    if len(rows) + record.trailing_empty_rows == record.row_count:
        rows += [[""] * len(header)] * record.trailing_empty_rows
    cells = np.array(rows, dtype=object).reshape(len(rows), len(header))
    cells[cells == ""] = np.nan
    data = pd.DataFrame(cells, columns=list(map(format_code, header))).infer_objects()
    data = data.loc[:, (data.columns != "") | data.notna().any().to_numpy()]
    if data.columns.has_duplicates:
        repeated = format_values(map(repr, data.columns[data.columns.duplicated()].unique()))
        raise ProficioError(
            f"The first row of {path.name} repeats the column name {repeated}. That row must "
            "give each column its own name."
        )
    for column in record.columns:
        if column.storage == "number" and column.levels is None and column.stored_name in data:
            _validate_numbers(data[column.stored_name], path)
    return FileTable(data)


def _validate_numbers(cells: pd.Series, path: Path) -> None:
    """Refuse text that was typed among numbers, such as the label of a row of means."""
    if cells.dtype == object and (is_text := cells.map(type).eq(str)).any():
        index = int(is_text.argmax())
        raise ProficioError(
            f"Row {index + 2} of {path.name} has the text {cells.iloc[index]!r} in the numeric "
            f"column {cells.name!r}. Correct the cell, or delete the row."
        )


EXCEL = FileFormat(
    description="an Excel workbook",
    write=_write_table,
    read_metadata=_read_metadata,
    read_table=_read_table,
    convert_text=_convert_text,
    max_integer=MAX_EXCEL_INTEGER,
    max_float=sys.float_info.max,
)
