"""`ItemTable`: an item table as NumPy columns.

A pandas operation costs as much as a hundred NumPy operations on a table of this size, and a small
fit takes few of either. So a study and a model hold this record, and build a frame on request.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.internals import create_dataframe_from_blocks

from proficio.irt.families import UNSTATED, FamilyArray
from proficio.numerics.arrays import Ints, Mask

# What the accessors in `item_columns` read.
type ItemRows = ItemTable | pd.DataFrame

_TEXT_DTYPE = pd.api.types.pandas_dtype("str")


@dataclass(frozen=True, eq=False)
class ItemTable:
    """An immutable table. `len`, `in`, `columns` and `table[name]` act as on a frame.

    Attributes:
        arrays: Each column, as numbers, Booleans or objects, which callers must not modify.
            Missing text is NaN, and so is a missing cell of a nullable dtype.
        dtypes: The pandas dtype of columns of objects. The default is text.
        attrs: As `DataFrame.attrs`.
    """

    arrays: Mapping[str, np.ndarray]
    dtypes: Mapping[str, Any] = frozendict()
    attrs: Mapping[Any, Any] = frozendict()

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> Self:
        """Copy a frame, without its index."""
        arrays, dtypes = {}, {}
        for name, column in frame.items():
            dtype = column.dtype
            if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
                arrays[name] = column.to_numpy(copy=True)
                continue
            arrays[name] = np.array(column.array, object)
            if dtype != _TEXT_DTYPE:
                dtypes[name] = dtype
            if getattr(dtype, "na_value", None) is pd.NA:
                arrays[name][column.isna()] = np.nan
        return cls(arrays, dtypes, dict(frame.attrs))

    @classmethod
    def from_tables(cls, tables: Sequence[ItemTable]) -> Self:
        """Return the rows of all `tables`, with empty cells where a table lacks a column."""
        arrays, dtypes = {}, {}
        for name in dict.fromkeys(name for table in tables for name in table.arrays):
            parts = [each[name] if name in each else np.full(len(each), np.nan) for each in tables]
            is_numeric = {part.dtype.kind for part in parts} <= set("iuf")
            is_uniform = is_numeric or len({part.dtype for part in parts}) == 1
            arrays[name] = np.concatenate(parts, dtype=None if is_uniform else object)
            if arrays[name].dtype.hasobject:
                dtype, *others = [each._get_dtype(name) for each in tables if name in each]
                is_kept = dtype != np.dtype(bool) and all(other == dtype for other in others)
                dtypes[name] = dtype if is_kept else np.dtype(object)
        return cls(arrays, dtypes, tables[0].attrs)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @cached_property
    def columns(self) -> np.ndarray:
        """The names of the columns."""
        return np.fromiter(self.arrays, object)

    @cached_property
    def families(self) -> FamilyArray:
        """The item family of each row."""
        return read_families(self)

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The table as a frame, which callers must not modify."""
        # `pd.DataFrame` would spend most of its time on inferring dtypes that are known here.
        is_float = np.array([array.dtype == float for array in self.arrays.values()])
        blocks = [
            (self._build_block(self.columns[index]), np.array([index]))
            for index in (~is_float).nonzero()[0]
        ]
        if is_float.any():
            floats = np.array([self.arrays[name] for name in self.columns[is_float]])
            blocks.append((floats, is_float.nonzero()[0]))
        names = pd.Index(self.columns, _TEXT_DTYPE)
        frame = create_dataframe_from_blocks(blocks, pd.RangeIndex(len(self)), names)
        frame.attrs = self.attrs
        return frame

    def get_series(self, name: str) -> pd.Series:
        """Return one column of `frame`."""
        return pd.Series(self.arrays[name], dtype=self._get_dtype(name), name=name)

    def select_rows(self, rows: Mask | Ints) -> ItemTable:
        """Return the rows in a mask, or at indices."""
        if rows.dtype == bool and rows.all():
            return self
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return ItemTable(arrays, self.dtypes, self.attrs)

    def with_columns(
        self,
        columns: Mapping[str, np.ndarray] = frozendict(),
        removed: Collection[str] = (),
        leading: Collection[str] = (),
    ) -> ItemTable:
        """Return the table without `removed`, then with `columns`, and with `leading` in front.

        Objects in `columns` are text.
        """
        if not (columns or leading) and self.arrays.keys().isdisjoint(removed):
            return self
        kept = {name: array for name, array in self.arrays.items() if name not in removed}
        arrays = kept | dict(columns)
        dtypes = {
            name: self.dtypes[name] for name in self.dtypes.keys() & kept.keys() - columns.keys()
        }
        return ItemTable({name: arrays[name] for name in leading} | arrays, dtypes, self.attrs)

    def join_on_item(self, other: ItemTable) -> ItemTable:
        """Return each pair of rows with the same item. Columns of `other` replace these ones."""
        other_rows = defaultdict(list)
        for row, name in enumerate(other["item"].tolist()):
            other_rows[name].append(row)
        pairs = [(row, each) for row, name in enumerate(self["item"]) for each in other_rows[name]]
        left_rows, right_rows = np.array(pairs, np.intp).reshape(-1, 2).T
        left = self.with_columns(removed=other.arrays.keys() - {"item"}).select_rows(left_rows)
        right = other.select_rows(right_rows)
        return ItemTable(
            {**left.arrays, **right.arrays}, {**left.dtypes, **right.dtypes}, self.attrs
        )

    def drop_duplicates(self, names: Iterable[str]) -> ItemTable:
        """Return the first row with each combination of those of `names` that are columns."""
        columns = [map(str, self[name].tolist()) for name in names if name in self]
        first_rows: dict[tuple[str, ...], int] = {}
        for row, key in enumerate(zip(*columns, strict=True)):
            first_rows.setdefault(key, row)
        return self.select_rows(np.fromiter(first_rows.values(), np.intp))

    def rename_columns(self, names: Mapping[str, str]) -> ItemTable:
        """Return the table with each key of `names` renamed to its value."""
        arrays = {names.get(name, name): array for name, array in self.arrays.items()}
        dtypes = {names.get(name, name): dtype for name, dtype in self.dtypes.items()}
        return ItemTable(arrays, dtypes, self.attrs)

    def _get_dtype(self, name: str) -> Any:
        dtype = self.arrays[name].dtype
        return self.dtypes.get(name, _TEXT_DTYPE if dtype.hasobject else dtype)

    def _build_block(self, name: str) -> Any:
        """Return a copy of a column, as an extension array or with shape (1, row_count)."""
        dtype = self._get_dtype(name)
        values = pd.array(self.arrays[name], dtype)
        return np.asarray(values)[None] if isinstance(dtype, np.dtype) else values


def as_frame(table: ItemRows) -> pd.DataFrame:
    """Return `table` as a frame, which callers must not modify."""
    return table.frame if isinstance(table, ItemTable) else table


def build_text_column(cells: Iterable[object]) -> np.ndarray:
    """Return a column of an `ItemTable` with the text in `cells`. Any other cell is missing."""
    return np.array([cell if isinstance(cell, str) else np.nan for cell in cells], object)


def convert_to_text(column: np.ndarray | pd.Series) -> np.ndarray:
    """Return a column of an `ItemTable` with each cell of `column` that is not missing as text."""
    cells = column.tolist()
    if not all(isinstance(cell, str) or cell is np.nan for cell in cells):
        cells = pd.Series(column).astype("str").tolist()
    return build_text_column(cells)


def read_families(table: ItemRows) -> FamilyArray:
    """Return the families in the column `model`, with `UNSTATED` where it is empty or absent."""
    names = table["model"].tolist() if "model" in table else [UNSTATED] * len(table)
    return FamilyArray(name if isinstance(name, str) else UNSTATED for name in names)
