"""Streaming the cells of a large SPSS file through polars-readstat.

It is five times as fast as pyreadstat, but it converts dates differently, so
`select_streamed_columns` leaves some columns to pyreadstat. It also empties the cells that hold a
declared missing code. Its option to report those codes in indicator columns takes much memory, so
for many such columns it gets a copy of the file without the declarations instead.
"""

import struct
from collections.abc import Sequence
from mmap import ACCESS_COPY, mmap
from pathlib import Path
from typing import Any

import numpy as np
lazy import polars as pl
lazy from polars_readstat import PyPolarsReadstat

from proficio.numerics.arrays import Ints
from proficio.runtime.progress import report_progress

# For fewer cells, importing polars takes longer than the read saves.
MIN_STREAMED_CELLS = 1_500_000
# In a smaller file, parsing the dictionary a second time takes longer than the read saves.
_MIN_CELL_SHARE_OF_FILE = 0.1
# The time that is saved in passing over this many bytes is that of one selected cell.
_BYTES_PER_CELL = 40
# Indicators take 24 bytes a cell, and the file without declarations is in memory twice.
_FILE_BYTES_PER_INDICATOR = 12
_INDICATOR_SUFFIX = " missing"  # SPSS names have no spaces.
# pyreadstat skips rows quickly, so it is faster for a small share of them.
_MIN_ROW_SHARE = 0.2
_BATCH_ROWS = 4_096
_NUMBER_FORMATS = ("F", "N", "COMMA")
_ENCODINGS = ("UTF-8", "WINDOWS-1252")

_LAYOUT_CODE_OFFSET, _HEADER_BYTES = 64, 176
_VARIABLE_RECORD, _VARIABLE_RECORD_BYTES = 2, 32
_CODE_BYTES = 8


def select_streamed_columns(
    path: Path, header: Any, names: Sequence[str], row_count: int, file_count: int
) -> list[str]:
    """Return those of `names` that `stream_columns` reads faster than pyreadstat, and as it does.

    Args:
        path: The SPSS file.
        header: Its metadata from pyreadstat.
        names: The selected columns.
        row_count: The number of selected rows.
        file_count: The number of files that share the cost of importing the library.
    """
    cell_count = row_count * len(names) + path.stat().st_size // _BYTES_PER_CELL
    share = max(1 / file_count, _MIN_CELL_SHARE_OF_FILE)
    if (
        cell_count < share * MIN_STREAMED_CELLS
        or row_count < _MIN_ROW_SHARE * header.number_rows
        or header.file_encoding not in _ENCODINGS
    ):
        return []

    def is_supported(name: str) -> bool:
        if header.readstat_variable_types[name] == "string":
            # The missing codes of longer text are not in its variable record.
            is_short = header.variable_storage_width[name] <= _CODE_BYTES
            return is_short or name not in header.missing_ranges
        return header.original_variable_types[name].rstrip("0123456789.") in _NUMBER_FORMATS

    return list(filter(is_supported, names))


def stream_columns(path: Path, header: Any, names: list[str], rows: Ints) -> dict[str, np.ndarray]:
    """Return the cells in `rows`, which increase: floats with NaN, or text with None.

    The library silently ends a text at an undecodable byte. A column in which that may have
    happened is absent from the result.
    """
    reader = _open_reader(path, header, names, int(rows[-1]) + 1)
    columns = _allocate_columns(names, header, len(rows))
    batch_start = start = 0
    while (batch := reader.next()) is not None:
        report_progress(f"Reading {path.name}", start, len(rows))
        end = int(np.searchsorted(rows, batch_start + batch.height))
        selected = batch if end - start == batch.height else batch[rows[start:end] - batch_start]
        series = selected.to_dict()
        for name, column in columns.items():
            cells = series[name]
            if (codes := series.get(name + _INDICATOR_SUFFIX)) is not None:
                cells = cells.fill_null(codes.cast(cells.dtype))
            columns[name] = _store_cells(cells, column, slice(start, end))
        batch_start, start = batch_start + batch.height, end
    if start < len(rows):
        raise EOFError(f"it has {batch_start:,} of its {header.number_rows:,} rows")
    return {n: cells for n, cells in columns.items() if not _may_be_truncated(n, cells, header)}


def _open_reader(path: Path, header: Any, names: list[str], row_count: int) -> PyPolarsReadstat:
    """`scan_readstat` would parse the dictionary, and copy `data`, once more than this reader."""
    declared = [name for name in names if name in header.missing_ranges]
    options: dict[str, Any] = {}
    if len(declared) * row_count * _FILE_BYTES_PER_INDICATOR > path.stat().st_size:
        options["data"] = _read_without_missing_codes(path)
    elif declared:
        options["informative_nulls"] = {
            "columns": declared,
            "mode": "separate_column",
            "suffix": _INDICATOR_SUFFIX,
            "use_value_labels": False,
        }
    reader = PyPolarsReadstat(
        str(path),
        size_hint=_BATCH_ROWS,
        n_rows=row_count,
        threads=1,
        missing_string_as_null=True,
        preserve_order=True,
        **options,
    )
    reader.set_with_columns(names)
    return reader


def _allocate_columns(names: list[str], header: Any, row_count: int) -> dict[str, np.ndarray]:
    """Allocate the columns of each type as one array, which the system backs with large pages."""
    names_by_dtype: dict[type, list[str]] = {}
    for name in names:
        names_by_dtype.setdefault(_choose_dtype(name, header), []).append(name)
    columns: dict[str, np.ndarray] = {}
    for dtype, group in names_by_dtype.items():
        columns.update(zip(group, np.empty((len(group), row_count), dtype), strict=True))
    return columns


def _choose_dtype(name: str, header: Any) -> type:
    """Labelled codes are most of an agency's cells, and nearly all are exact in half the memory."""
    if header.readstat_variable_types[name] == "string":
        return object
    return np.float32 if name in header.variable_value_labels else float


def _store_cells(cells: pl.Series, column: np.ndarray, rows: slice) -> np.ndarray:
    """Set `column[rows]`, and return `column` or, if it would round `cells`, a wider copy."""
    values = _convert_text(cells) if column.dtype == object else cells.to_numpy()
    with np.errstate(over="ignore", invalid="ignore"):
        column[rows] = values
        if column.dtype == np.float32 and (np.abs(column[rows] - values) > 0).any():
            column = column.astype(float)
            column[rows] = values
    return column


def _may_be_truncated(name: str, column: np.ndarray, header: Any) -> bool:
    """Return False for numbers, and for text that is always a labelled code or of full width."""
    if column.dtype != object:
        return False
    width = int(header.original_variable_types[name].lstrip("AHEX"))
    labels = header.variable_value_labels.get(name, {})
    return not all(
        text in labels or len(text.encode()) == width if text else labels for text in set(column)
    )


def _convert_text(cells: pl.Series) -> np.ndarray:
    """Return an array of objects. Equal texts share one, which saves most of their memory."""
    encoded = cells.to_arrow().dictionary_encode()
    texts = np.array([*encoded.dictionary.to_pylist(), None], dtype=object)
    return texts[encoded.indices.fill_null(-1).to_numpy()]


def _read_without_missing_codes(path: Path) -> bytes:
    """Return the file's bytes, with NaN, which no cell equals, for each declared missing code."""
    with path.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_COPY) as content:
        layout = "<4i" if content[_LAYOUT_CODE_OFFSET] else ">4i"
        offset = _HEADER_BYTES
        while (fields := struct.unpack_from(layout, content, offset))[0] == _VARIABLE_RECORD:
            *_, has_label, code_count = fields
            offset += _VARIABLE_RECORD_BYTES
            if has_label:
                label_bytes = struct.unpack_from(layout, content, offset)[0]
                offset += 4 + (label_bytes + 3) // 4 * 4
            size = abs(code_count) * _CODE_BYTES  # a negative count marks a range
            content[offset : offset + size] = b"\xff" * size
            offset += size
        return content[:]
