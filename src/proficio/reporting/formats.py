"""Result tables for people to read: CSV, Excel, Markdown and LaTeX. Text always stays text."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
lazy from openpyxl import Workbook
lazy from openpyxl.cell.cell import Cell
lazy from openpyxl.styles import Font

from proficio.io.stored.excel import MAX_EXCEL_INTEGER
lazy from proficio.io.escaping import DECIMAL_NUMBER, FORMULA_START, escape_formula

_MAX_COLUMN_WIDTH, _COLUMN_PADDING = 50, 6
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]|&~$]|<(?![\d =])|(?<![^\W_])_|_(?![^\W_])|^(?:[#>]|[-+] )"
)
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "`": r"\textasciigrave{}",
        "\N{DOUBLE DAGGER}": r"$\ddagger$",
        "\N{SUPERSCRIPT TWO}": "$^2$",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
        "\N{MINUS SIGN}": "$-$",
        "\N{GREATER-THAN OR EQUAL TO}": r"$\geq$",
        "\N{LESS-THAN OR EQUAL TO}": r"$\leq$",
        "\N{RIGHTWARDS ARROW}": r"$\rightarrow$",
    }
)


@dataclass(frozen=True)
class PrintedTable:
    """A table of formatted cells. `is_numeric` marks the columns that are aligned on the right."""

    cells: pd.DataFrame
    is_numeric: Sequence[bool]
    heading: str
    notes: Sequence[str]

    def escape_rows(self, escape: Callable[[object], str]) -> list[list[str]]:
        """Return the header and then each row, with `escape` applied to every cell."""
        rows = (self.cells.columns, *self.cells.itertuples(index=False))
        return [list(map(escape, row)) for row in rows]


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write all digits. Text that a spreadsheet would run as a formula gets an apostrophe."""

    def escape_cell(cell: object) -> object:
        return escape_formula(cell) if isinstance(cell, str) else cell

    cells = table.astype(object).to_numpy()
    # dtype=object keeps integers from becoming floats beside an empty cell.
    text = pd.DataFrame(np.frompyfunc(escape_cell, 1, 1)(cells), dtype=object)
    text.columns = pd.Index(map(escape_cell, table.columns))
    text.to_csv(path, index=False, encoding="utf-8-sig")  # Excel needs the BOM to detect UTF-8


def write_excel(table: pd.DataFrame, note_lines: Sequence[str], path: Path) -> None:
    """Write the table with all digits on one sheet, and `note_lines` on a second."""
    workbook = Workbook()
    sheet, notes_sheet = workbook.worksheets[0], workbook.create_sheet("Notes")
    sheet.title, sheet.freeze_panes = "Table", "A2"
    for column, (name, values) in enumerate(table.items(), 1):
        cells = [name, *values.tolist()]
        for row, value in enumerate(cells, 1):
            _set_cell(sheet.cell(row, column), value)
        text_width = max((len(cell) for cell in cells if isinstance(cell, str)), default=0)
        dimension = sheet.column_dimensions[sheet.cell(1, column).column_letter]
        dimension.width = min(text_width + _COLUMN_PADDING, _MAX_COLUMN_WIDTH)
    for row, line in enumerate(note_lines, 1):
        _set_cell(notes_sheet.cell(row, 1), line)
    workbook.save(path)


def _set_cell(cell: Cell, value: object) -> None:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return
    is_long = isinstance(value, int | np.integer) and abs(int(value)) > MAX_EXCEL_INTEGER
    if isinstance(value, int | float | np.number | np.bool_) and not is_long and np.isfinite(value):
        cell.value = value
        cell.number_format = "0.000" if float(value) % 1 else "General"
    else:
        set_text_cell(cell, str(value))
    if cell.row == 1:
        cell.font = Font(bold=True)


def set_text_cell(cell: Cell, text: str) -> None:
    """Store `text` so that Excel never evaluates it, even after the cell is edited."""
    cell.value = remove_control_characters(text)
    cell.data_type = "s"
    cell.quotePrefix = bool(FORMULA_START.match(cell.value))


def remove_control_characters(text: str) -> str:
    """Replace the characters that XML and TeX cannot hold by spaces."""
    return _CONTROL_CHARACTER.sub(" ", text)


def format_markdown(table: PrintedTable) -> str:
    """Return a pipe table between its heading and notes."""
    header, *body = table.escape_rows(escape_markdown)
    alignment = ["--:" if is_numeric else ":--" for is_numeric in table.is_numeric]
    lines = [f"| {' | '.join(row)} |" for row in (header, alignment, *body)]
    heading, notes = escape_markdown(table.heading), map(escape_markdown, table.notes)
    return "\n\n".join([f"**{heading}**", "\n".join(lines), *notes]) + "\n"


def format_latex(table: PrintedTable) -> str:
    """Return a table environment for the booktabs package."""
    header, *body = (" & ".join(row) + r" \\" for row in table.escape_rows(escape_latex))
    alignment = "".join("r" if is_numeric else "l" for is_numeric in table.is_numeric)
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{escape_latex(table.heading)}}}"]
    lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    lines += [rf"\par{{\footnotesize {escape_latex(note)}}}" for note in table.notes]
    return "\n".join([*lines, r"\end{table}", ""])


def escape_markdown(cell: object) -> str:
    """Return text that Markdown renders literally, on one line."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(str(cell).split()))


def escape_latex(cell: object) -> str:
    """Return text that LaTeX typesets literally, on one line."""
    text = " ".join(remove_control_characters(str(cell)).split())
    if text.startswith("-") and DECIMAL_NUMBER.fullmatch(text):
        return f"$-${text[1:]}"
    return text.translate(_LATEX_ESCAPES)
