"""SPSS, Stata and SAS files, with their labels and missing codes."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from proficio.codebook import Variable
from proficio.errors import ProficioError
from proficio.io.options import ParseOptions
from proficio.io.paths import get_extension, wrap_read_errors
from proficio.io.raw_table import RawTable, TableSelection, get_tag_code, list_codes_in_range
from proficio.io.spss_stream import select_streamed_columns, stream_columns
from proficio.io.transport_tags import restore_missing_tags
from proficio.numerics.arrays import Ints
from proficio.runtime.progress import report_progress

_SPSS = ("an SPSS file", partial(pyreadstat.read_sav, user_missing=True))
_READERS: dict[str, tuple[str, Callable[..., Any]]] = {
    ".sav": _SPSS,
    ".zsav": _SPSS,
    ".dta": ("a Stata file", pyreadstat.read_dta),
    ".sas7bdat": ("a SAS file", pyreadstat.read_sas7bdat),
    ".xpt": ("a SAS transport file", pyreadstat.read_xport),
}
# The formats whose special missing values the library reports.
_TAGGED_EXTENSIONS = (".dta", ".sas7bdat")
# The library holds several copies of what it reads, so large files are read in chunks.
_CHUNK_CELLS = 10_000_000
_MAX_UNCHUNKED_BYTES = 2_000_000
_TARGET_CHUNK_COUNT = 16


def read_readstat_file(path: Path, selection: TableSelection) -> RawTable:
    """Read the selected rows and columns, in memory that does not grow with the others."""
    with wrap_read_errors(path, _READERS[get_extension(path)][0]):
        file = _ReadstatFile(path, selection)
        selects_all = not (selection.column_filter or selection.row_filter)
        if selects_all and path.stat().st_size * selection.file_count < _MAX_UNCHUNKED_BYTES:
            return file.read_part()
        all_names = file.header.column_names
        names = selection.select_columns(all_names) or all_names[:1]
        key = selection.find_key_column(all_names)
        if not (key and selection.row_filter):
            return file.read_columns(names)
        keys = file.read_columns([key])
        rows = np.flatnonzero(selection.row_filter(keys.columns[key], keys.get_variable(key)))
        if not len(rows):
            return file.read_part(usecols=names, row_limit=1).select_rows(rows)
        return file.read_columns(names, rows)


def read_readstat_names(path: Path, encoding: str | None) -> list[str]:
    """Return the names of the columns, without reading any cell."""
    with wrap_read_errors(path, _READERS[get_extension(path)][0]):
        selection = TableSelection(options=ParseOptions(encoding=encoding))
        return _ReadstatFile(path, selection).header.column_names


@dataclass(frozen=True)
class _ReadstatFile:
    path: Path
    selection: TableSelection

    @property
    def encoding(self) -> str | None:
        return self.selection.options.encoding

    @property
    def is_transport(self) -> bool:
        """Whether this is SAS's transport format, which is never read from an offset."""
        return get_extension(self.path) == ".xpt"

    @cached_property
    def header(self) -> Any:
        # The format "dict" builds no empty frame.
        return _call_reader(self.path, self.encoding, metadataonly=True, output_format="dict")[1]

    def read_part(self, **options: object) -> RawTable:
        """Read with pyreadstat, in one call."""
        if self.selection.keeps_missing_tags and get_extension(self.path) in _TAGGED_EXTENSIONS:
            return _build_tagged_table(
                *_call_reader(self.path, self.encoding, user_missing=True, **options)
            )
        table = _build_raw_table(*_call_reader(self.path, self.encoding, **options))
        if self.selection.keeps_missing_tags and self.is_transport:
            restore_missing_tags(table, self.path, self.header.variable_storage_width)
        return table

    def read_columns(self, names: list[str], rows: Ints | None = None) -> RawTable:
        """Read `rows`, which increase, or all. Each column gets the faster library."""
        if not self.header.number_rows or self.is_transport:
            table = self.read_part(usecols=names)
            return table if rows is None else table.select_rows(rows)
        rows = np.arange(self.header.number_rows) if rows is None else rows
        columns: dict[str, np.ndarray] = {}
        if _READERS[get_extension(self.path)] is _SPSS and self.encoding is None:
            file_count = self.selection.file_count
            streamed = select_streamed_columns(self.path, self.header, names, len(rows), file_count)
            columns = stream_columns(self.path, self.header, streamed, rows) if streamed else {}
        codebook = {name: _build_variable(name, columns[name], self.header) for name in columns}
        if remaining := [name for name in names if name not in columns]:
            table = self._read_chunks(remaining, rows)
            columns, codebook = columns | table.columns, codebook | table.codebook
        return RawTable({name: columns[name] for name in names}, {n: codebook[n] for n in names})

    def _read_chunks(self, names: list[str], rows: Ints) -> RawTable:
        parts = []
        for chunk in _split_rows(rows, len(names)):
            done_count = int(np.searchsorted(rows, chunk[0]))
            report_progress(f"Reading {self.path.name}", done_count, len(rows))
            offset, count = int(chunk[0]), int(chunk[-1] - chunk[0] + 1)
            part = self.read_part(usecols=names, row_offset=offset, row_limit=count)
            keeps_all = len(chunk) == len(part) == count
            parts.append(part if keeps_all else part.select_rows(chunk - offset))
        return parts[0] if len(parts) == 1 else _concatenate_parts(parts, names)


def _call_reader(path: Path, encoding: str | None, **options: object) -> tuple[pd.DataFrame, Any]:
    description, reader = _READERS[get_extension(path)]
    # ReadStat converts with iconv, which knows the codecs' standard names but not their aliases.
    iconv_name = encoding and codecs.lookup(encoding).name.replace("iso8859", "iso-8859")
    try:
        return reader(str(path), encoding=iconv_name and iconv_name.replace("_", "-"), **options)
    except pyreadstat.ReadstatError as error:
        # ReadStat has one exception type for undecodable text and for a corrupt file.
        raise ProficioError(
            f"{path.name} has text in another encoding than {encoding or 'it declares'}, or is "
            f"truncated, damaged or not {description} ({error}). Pass "
            "encoding= (--encoding), such as 'latin-1', or download it again."
        ) from error


def _split_rows(rows: Ints, column_count: int) -> Iterator[Ints]:
    """Split increasing row indices into chunks. Each costs a pass to its start, so they are few."""
    chunk_length = max(_CHUNK_CELLS // column_count, len(rows) // _TARGET_CHUNK_COUNT, 1)
    while len(rows):
        end = int(np.searchsorted(rows, rows[0] + chunk_length))
        yield rows[:end]
        rows = rows[end:]


def _concatenate_parts(parts: list[RawTable], names: list[str]) -> RawTable:
    """Concatenate rows, removing each column from `parts` to release its memory."""
    table = RawTable({}, {})
    for name in names:
        table.columns[name] = np.concatenate([part.columns.pop(name) for part in parts])
        # A missing range stands for the codes that occur, which differ between the parts.
        entries = [part.get_variable(name) for part in parts]
        missing = dict.fromkeys(code for entry in entries for code in entry.missing)
        table.codebook[name] = replace(entries[0], missing=tuple(missing))
    return table


def _build_raw_table(frame: pd.DataFrame, header: Any) -> RawTable:
    columns = {
        name: _convert_to_array(cells, header.readstat_variable_types[name] == "string")
        for name, cells in frame.items()
    }
    return RawTable(columns, {n: _build_variable(n, columns[n], header) for n in columns})


def _build_tagged_table(frame: pd.DataFrame, header: Any) -> RawTable:
    """Like `_build_raw_table`, for numeric columns in which pyreadstat has put tags as letters."""
    tag_codes = {
        name: {tag: get_tag_code(tag) for tag in tags}
        for name, tags in header.missing_user_values.items()
    }
    for name, codes in tag_codes.items():
        indices, cells = pd.factorize(frame[name])
        frame[name] = np.array([*(codes.get(cell, cell) for cell in cells), np.nan], float)[indices]
    table = _build_raw_table(frame, header)
    for name, codes in tag_codes.items():
        table.codebook[name] = replace(table.codebook[name], missing=tuple(codes.values()))
    return table


def _build_variable(name: str, column: np.ndarray, header: Any) -> Variable:
    labels = header.variable_value_labels.get(name, {})
    if column.dtype.kind == "f":
        labels = {float(k): label for k, label in labels.items() if not isinstance(k, str)}
    missing = [
        code
        for span in header.missing_ranges.get(name, ())
        for code in list_codes_in_range(span["lo"], span["hi"], column, labels)
    ]
    return Variable(header.column_names_to_labels[name] or "", labels, tuple(missing))


def _convert_to_array(cells: pd.Series, is_text: bool) -> np.ndarray:
    if is_text:
        text = cells.to_numpy(object, na_value="")
        return np.where(text == "", np.array(None), text)
    values = np.asarray(cells.values)
    try:
        return values if values.dtype.kind in "mM" else values.astype(float, copy=False)
    except TypeError, ValueError:  # dates and times
        return cells.to_numpy(object, na_value=None)
