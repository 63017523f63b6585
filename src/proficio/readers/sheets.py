"""The cells of workbooks whose tables are located by their headings, and not by position."""

import csv
import re
from typing import Any

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.io.atomic import PathLike
from proficio.io.options import get_options
from proficio.io.paths import (
    WORKBOOK_EXTENSIONS,
    decompress_file,
    get_extension,
    resolve_input_path,
    split_sheet_name,
    wrap_read_errors,
)
from proficio.readers.arguments import is_path
lazy from proficio.io.workbook import read_sheets

# The rows of cells of each sheet, by its name. A cell is text with single spaces.
type Sheets = dict[str, list[list[str]]]

_GRADE_PATTERNS = frozendict({4: r"g4|grade.?4|fourth", 8: r"g8|grade.?8|eighth"})


def load_sheets(source: object, description: str) -> Sheets:
    """Read a workbook, or a CSV file or a frame as one unnamed sheet. Other sources have none."""
    if isinstance(source, pd.DataFrame):
        sheets = {"": [list(source.columns), *source.astype(object).fillna("").to_numpy().tolist()]}
    elif is_path(source) and get_extension(split_sheet_name(source)[0]) in (
        *WORKBOOK_EXTENSIONS,
        ".csv",
    ):
        sheets = _read_cells(source, description)
    else:
        return {}
    return {
        name: [[" ".join(str(cell).split()) for cell in row] for row in rows]
        for name, rows in sheets.items()
    }


def _read_cells(source: PathLike, description: str) -> dict[str, list[list[Any]]]:
    path, sheet = resolve_input_path(source, description), split_sheet_name(source)[1]
    with decompress_file(path) as file:
        if get_extension(file) not in WORKBOOK_EXTENSIONS:
            options = get_options(source)
            # Headings, names and numbers are ASCII, and the other cells are not used.
            with (
                wrap_read_errors(path, "a table"),
                file.open(encoding=options.encoding or "utf-8-sig", errors="replace") as text,
            ):
                return {"": list(csv.reader(text, delimiter=options.separator or ","))}
        sheets = read_sheets(file)
    if sheet is None:
        return sheets
    selected = {name: rows for name, rows in sheets.items() if name.lower() == sheet.lower()}
    if not selected:
        raise ProficioError(f"{path.name} has no sheet {sheet!r}; it has {format_values(sheets)}.")
    return selected


def find_grades(text: str) -> list[int]:
    """Return the grades that `text` mentions."""
    return [grade for grade, regex in _GRADE_PATTERNS.items() if re.search(regex, text.lower())]


def parse_number(cell: str) -> float:
    """Return the finite number in `cell`, or NaN."""
    try:
        number = float(cell.replace("\N{MINUS SIGN}", "-").replace("\N{EN DASH}", "-"))
    except ValueError:
        return np.nan
    return number if np.isfinite(number) else np.nan
