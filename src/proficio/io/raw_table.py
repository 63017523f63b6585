"""A table as its file holds it: columns of codes, with a codebook."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable, decode_codes, mask_missing_codes
from proficio.io.options import ColumnRoles, ParseOptions
from proficio.numerics.arrays import Ints, Mask


@dataclass(frozen=True)
class TableSelection:
    """What to read from a file.

    Attributes:
        column_filter: Selects columns from the file's names; None for all.
        key_column: The column that `row_filter` reads. A file without it keeps all its rows.
        row_filter: Returns the rows to keep, from the key column and its codebook entry.
        missing_markers: Returns the texts that stand for an empty cell in a text file's column.
            The name "" gives the default; a column with other markers stays text.
        options: How to parse the file.
        roles: The columns whose type depends on their role.
        has_person_rows: False for a table of items or scales, in which "total" can be a name.
        keeps_missing_tags: Whether the special missing values of SAS and Stata, such as `.A`,
            become the missing codes of `get_tag_code`. A plain `.` is empty either way.
        file_count: The number of such files in the read, which share a library's start-up cost.
    """

    column_filter: Callable[[list[str]], list[str]] | None = None
    key_column: str = ""
    row_filter: Callable[[np.ndarray, Variable], Mask] | None = None
    missing_markers: Callable[[str], tuple[str, ...]] | None = None
    options: ParseOptions = field(default_factory=ParseOptions)
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    has_person_rows: bool = True
    keeps_missing_tags: bool = False
    file_count: int = 1

    def select_columns(self, names: Iterable[str]) -> list[str]:
        return list(names) if self.column_filter is None else self.column_filter(list(names))

    def find_key_column(self, names: Iterable[str]) -> str | None:
        """Return the file's spelling of `key_column`, or None if no rows are filtered."""
        matches = (name for name in names if name.upper() == self.key_column.upper())
        return next(matches, None) if self.row_filter else None


def get_tag_code(tag: str) -> float:
    """Return the code of the special missing value with the letter `tag`, in either case."""
    return float(_TAG_CODE_OFFSET - ord(tag.upper()))


def list_codes_in_range(low: Any, high: Any, column: np.ndarray, labels: Any) -> list[Code]:
    """Return the codes in a declared missing range: those labelled, and those in use."""
    if low == high or column.dtype.kind not in "iuf" or isinstance(low, str):
        return [low]
    observed = np.unique(column[(column >= low) & (column <= high)]).tolist()
    return sorted({*observed, *(code for code in labels if low <= code <= high)})


SELECT_ALL = TableSelection()
# Far from any agency's codes.
_TAG_CODE_OFFSET = -1_000_000
_EMPTY_VARIABLE = Variable()
# One block makes operations on a wide frame faster, but needs a second copy of every number.
_MAX_CONSOLIDATED_ROWS = 20_000


@dataclass(frozen=True)
class RawTable:
    """Columns of numbers (NaN if empty) or text (None if empty). `missing` entries are codes.

    A column may be float32 if that is exact. `get_valid_values` and `decode_columns` widen it.
    """

    columns: dict[str, np.ndarray]
    codebook: dict[str, Variable] = field(default_factory=dict)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> RawTable:
        return cls({str(name): _convert_to_array(column) for name, column in frame.items()})

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def get_variable(self, name: str) -> Variable:
        return self.codebook.get(name, _EMPTY_VARIABLE)

    def find_column(self, *names: str) -> str | None:
        """Return this table's spelling of the first of `names` that it has, in any letter case."""
        if names and names[0] in self.columns:
            return names[0]
        spellings = dict(zip(map(str.upper, self.columns), self.columns, strict=True))
        return next((spellings[name.upper()] for name in names if name.upper() in spellings), None)

    def get_valid_values(self, name: str) -> np.ndarray:
        """Return a column with its missing codes emptied."""
        return _widen_floats(mask_missing_codes(self.columns[name], self.get_variable(name)))

    def select_rows(self, rows: Ints | Mask) -> RawTable:
        return RawTable(
            {name: column[rows] for name, column in self.columns.items()}, self.codebook
        )

    def keep_rows(self, is_kept: Mask) -> None:
        """Drop the other rows in place, so that each column reuses the memory of the one before."""
        rows = np.flatnonzero(is_kept)
        for name in self.columns:
            self.columns[name] = self.columns[name].take(rows)

    def apply_selection(self, selection: TableSelection) -> RawTable:
        key = selection.find_key_column(self.columns)
        names = selection.select_columns(self.columns)
        table = RawTable({name: self.columns[name] for name in names}, self.codebook)
        if key is None or selection.row_filter is None:
            return table
        return table.select_rows(selection.row_filter(self.columns[key], self.get_variable(key)))

    def decode_columns(
        self, plain: Collection[str] = (), raw: Collection[str] = (), *, agency_labels: bool = True
    ) -> tuple[pd.DataFrame, dict[str, Variable]]:
        """Return the frame that a study holds, and its codebook.

        Columns in `plain`, such as ids, weights and scores, keep their codes in place of labels
        and never hold a missing code. Those in `raw` keep every code. `agency_labels` is as in
        `codebook.decode_codes`.
        """
        plain, raw = {name.upper() for name in plain}, {name.upper() for name in raw}
        columns, codebook = {}, {}
        for name, codes in self.columns.items():
            entry = self.get_variable(name)
            if name.upper() in plain:
                columns[name] = mask_missing_codes(codes, entry, agency_labels=agency_labels)
                entry = Variable(entry.label, entry.values)
            else:
                columns[name], entry = decode_codes(
                    codes, entry, labels=name.upper() not in raw, agency_labels=agency_labels
                )
            if name in self.codebook:
                codebook[name] = entry
        columns = {name: _widen_floats(values) for name, values in columns.items()}
        return pd.DataFrame(columns, copy=len(self) <= _MAX_CONSOLIDATED_ROWS), codebook


def _widen_floats[Column: (np.ndarray, pd.Categorical)](column: Column) -> Column:
    return column.astype(float) if column.dtype == np.float32 else column


def _convert_to_array(column: pd.Series) -> np.ndarray:
    if isinstance(values := column.values, np.ndarray) and values.dtype.kind != "O":
        return values
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(float, na_value=np.nan)
    index, uniques = pd.factorize(values)
    return np.array([*uniques.tolist(), None], dtype=object)[index]
