"""Restoring a study's column from a file's cells, which may have been edited."""

from contextlib import suppress

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.io.stored.records import ColumnRecord, unpack_blanked_cells
from proficio.io.stored.values import build_text_dtype, cast_column, decode_value
from proficio.numerics.arrays import Ints


def find_blanked_cells(cells: pd.Series, record: ColumnRecord) -> Ints | None:
    """The number of the blanked value in each row. None if none, or if the rows have changed."""
    if not record.blanked:
        return None
    return unpack_blanked_cells(record.blanked_cells, pd.isna(cells.array), len(record.blanked))


def decode_column(
    cells: pd.Series, record: ColumnRecord, value_numbers: Ints | None
) -> pd.Series | pd.Categorical:
    """Undo the conversions in `record`. A value that was never written is kept as it is."""
    if record.levels is None and record.storage != "text" and value_numbers is None:
        return cast_column(cells, record.dtype)

    index, distinct = _factorize_cells(cells)
    values = _decode_values(distinct, record)
    if value_numbers is not None:
        index = np.where(value_numbers > 0, value_numbers + np.intp(len(values) - 1), index)
        values += map(decode_value, record.blanked)
    if record.levels is not None:
        return _build_categorical(index, values, record)
    array = cast_column(pd.Series(values, dtype=object), record.dtype).array
    return pd.Series(array.take(index, allow_fill=True), dtype=_get_object_dtype(record))


def _factorize_cells(cells: pd.Series) -> tuple[Ints, list[object]]:
    """Return each cell's index into the distinct values (-1 if empty), and those values."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return cells.array.codes, cells.array.categories.tolist()
    # Factorizing the array avoids building an Index, but would turn timestamps into integers.
    index, distinct = pd.factorize(cells if cells.dtype.kind in "mM" else cells.values)
    return index, distinct.tolist()


def _get_object_dtype(record: ColumnRecord) -> str | None:
    """pandas infers `str` from an array of objects unless it is told their dtype."""
    return "object" if record.dtype == "object" else None


def _decode_values(cells: list[object], record: ColumnRecord) -> list[object]:
    if record.storage == "text":
        cells = list(map(format_code, cells))
    if record.substitutions:
        substitutions = {cell: decode_value(value) for cell, value in record.substitutions}
        return [substitutions.get(cell, cell) for cell in cells]
    if record.storage == "text" and record.dtype.lower().startswith(("int", "uint")):
        with suppress(ValueError):
            return [int(str(cell)) for cell in cells]
    return cells


def _build_categorical(index: Ints, values: list[object], record: ColumnRecord) -> pd.Categorical:
    levels = list(map(decode_value, record.levels or ()))
    written_levels = set(levels)
    if record.dtype == "str":
        values = list(map(format_code, values))
    levels += [value for value in dict.fromkeys(values) if value not in written_levels]
    level_index = {level: position for position, level in enumerate(levels)}
    code_dtype = np.min_scalar_type(-len(levels) - 1)
    codes = np.array([*(level_index[value] for value in values), -1], code_dtype).take(index)
    if record.dtype == "str":
        dtype = build_text_dtype(tuple(levels), record.ordered)
    else:
        converted = cast_column(pd.Series(levels, dtype=object), record.dtype)
        dtype = pd.CategoricalDtype(pd.Index(converted, dtype=converted.dtype), record.ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
