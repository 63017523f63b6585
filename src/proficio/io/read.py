"""Reading a plain table from a frame or a file."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd
from numpy.typing import ArrayLike

from proficio.codebook import Variable
from proficio.errors import ProficioError
from proficio.io.atomic import PathLike
from proficio.io.options import ColumnRoles, ParseOptions, TableKind, get_options
from proficio.io.paths import (
    WORKBOOK_EXTENSIONS,
    decompress_file,
    get_extension,
    resolve_input_path,
    split_sheet_name,
    wrap_read_errors,
)
from proficio.io.raw_table import SELECT_ALL, RawTable, TableSelection
lazy from proficio.io.delimited import read_delimited
lazy from proficio.io.parsing.label_normalization import merge_label_variants
lazy from proficio.io.rdata import read_r_file
lazy from proficio.io.readstat import read_readstat_file, read_readstat_names
lazy from proficio.io.stored.parquet import read_parquet
lazy from proficio.io.stored.read import read_stored_table
lazy from proficio.io.workbook import read_workbook

READSTAT_EXTENSIONS = (".sav", ".zsav", ".dta", ".sas7bdat", ".xpt")
R_EXTENSIONS = (".rdata", ".rda", ".rds")
PARQUET_EXTENSIONS = (".parquet", ".pq")
_PARAMETER_TABLES: tuple[TableKind, ...] = (
    "items",
    "keys",
    "scales",
    "parameters",
    "fixed",
    "new items",
)


class SupportsToPandas(Protocol):
    """A frame of another library, such as polars."""

    def to_pandas(self) -> pd.DataFrame: ...


type TableSource = pd.DataFrame | SupportsToPandas | Mapping[str, ArrayLike] | PathLike


def read_frame(source: TableSource, kind: TableKind, *, text: Collection[str] = ()) -> pd.DataFrame:
    """Return the frame of `read_table`, without the codebook."""
    return read_table(source, kind, text=text)[0]


def read_table(
    source: TableSource,
    kind: TableKind,
    plain: Collection[str] = (),
    raw: Collection[str] = (),
    *,
    identifiers: Collection[str] = (),
    text: Collection[str] = (),
    codebook: Mapping[str, Variable] | None = None,
    column_filter: Callable[[list[str]], list[str]] | None = None,
) -> tuple[pd.DataFrame, dict[str, Variable]]:
    """Return a table, and the codebook that its file holds.

    Args:
        source: A frame, a dict of columns or a path.
        kind: What the table is read as.
        plain: Columns that keep their codes instead of labels, with missing codes emptied.
        raw: Columns that keep every code, such as unscored answers.
        identifiers: Columns that are numbers only if they are plain integers.
        text: Columns that are never numbers.
        codebook: Entries that replace those of the file before its codes are decoded.
        column_filter: Selects the columns to read from a file with typed columns. A text file
            or workbook is read whole, because every cell counts in finding its last row.
    """
    if not isinstance(source, str | os.PathLike):
        return _convert_to_frame(source, kind), {}
    path = resolve_input_path(source, kind)
    if (stored := read_stored_table(source)) is not None:
        return stored.data, stored.build_codebook()
    is_typed = get_extension(path) in READSTAT_EXTENSIONS + R_EXTENSIONS + PARQUET_EXTENSIONS
    selection = TableSelection(
        column_filter=column_filter if is_typed else None,
        options=get_options(source),
        roles=ColumnRoles(text=text, identifiers=identifiers, answers=raw),
        has_person_rows=kind not in _PARAMETER_TABLES,
    )
    if get_extension(path) in READSTAT_EXTENSIONS + R_EXTENSIONS:
        table = read_raw_table(path, selection)
        for name, entry in (codebook or {}).items():
            if name in table.columns:
                table.codebook[name] = entry
        return table.decode_columns([*plain, *identifiers], raw, agency_labels=False)
    with decompress_file(path) as file:
        frame = _read_unlabelled_file(file, selection, split_sheet_name(source)[1], kind)
    if get_extension(path) in PARQUET_EXTENSIONS:
        return frame, {}
    # A scale's name is text, but it is repeated in each row like a label, so its variants merge.
    roles = ColumnRoles(text=set(text) - {"scale"}, identifiers=identifiers)
    return merge_label_variants(frame, roles), {}


def read_raw_table(path: Path, selection: TableSelection = SELECT_ALL) -> RawTable:
    """Return the selected rows and columns of a file in any format, without decoding them."""
    extension = get_extension(path)
    with decompress_file(path) as file:
        if extension in READSTAT_EXTENSIONS:
            return read_readstat_file(file, selection)
        if extension in R_EXTENSIONS:
            return read_r_file(file, selection.options.encoding).apply_selection(selection)
        table = RawTable.from_frame(_read_unlabelled_file(file, selection))
    if extension not in WORKBOOK_EXTENSIONS:
        selection = replace(selection, column_filter=None)  # the other readers have applied it
    return table.apply_selection(selection)


def read_column_names(path: Path, encoding: str | None = None) -> list[str]:
    """Return the names of a file's columns, from its header or by reading its first column."""
    if get_extension(path) in READSTAT_EXTENSIONS:
        with decompress_file(path) as file:
            return read_readstat_names(file, encoding)
    column_names: list[str] = []

    def record_names(names: list[str]) -> list[str]:
        column_names[:] = names
        return names[:1]

    options = ParseOptions(encoding=encoding)
    read_raw_table(path, TableSelection(column_filter=record_names, options=options))
    return column_names


def _convert_to_frame(source: object, kind: TableKind) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source.copy(deep=False)
    if hasattr(source, "to_pandas"):
        return source.to_pandas()
    if not isinstance(source, Mapping):
        raise ProficioError(
            f"{kind} must be a data frame, a dict or a path, not {type(source).__name__}."
        )
    try:
        return pd.DataFrame(dict(source))
    except (ValueError, TypeError) as error:
        raise ProficioError(
            f"A dict of {kind} must hold columns of one length, by name ({error})."
        ) from error


def _read_unlabelled_file(
    path: Path, selection: TableSelection, sheet: str | None = None, kind: TableKind = "data"
) -> pd.DataFrame:
    """Read a format without value labels: Parquet, a workbook, or else delimited text."""
    extension = get_extension(path)
    if extension in PARQUET_EXTENSIONS:
        with wrap_read_errors(path, "a Parquet file"):
            return read_parquet(path, selection.select_columns)
    if extension in WORKBOOK_EXTENSIONS:
        return read_workbook(path, sheet, kind, selection)
    if extension == ".zip":
        raise ProficioError(f"{path.name} is an archive. Unzip it, and give its folder or file.")
    return read_delimited(path, selection)
