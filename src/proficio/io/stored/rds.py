"""R's .rds files: a plain data frame, with the metadata in one of its attributes."""

import datetime as dt
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
lazy from isal import igzip
lazy from rdata.conversion.to_r import build_r_list, build_r_object
lazy from rdata.missing import R_FLOAT_NA, R_INT_NA
lazy from rdata.parser import RData, RExtraInfo, RObject, RObjectType, RVersions, parse_file
lazy from rdata.unparser import unparse_fileobj

from proficio.codebook import format_code
from proficio.io.stored.formats import FileFormat, FileTable
from proficio.io.stored.records import (
    LINE_PREFIX,
    TableRecord,
    pack_lines,
    unpack_lines,
)
lazy from proficio.io.rdata import UTF8_FLAG, RObjectDecoder

_METADATA_ATTRIBUTE = "proficio"
_LINE_WIDTH = 1_000_000
_ASCII_FLAG = 1 << 6
_FORMAT_VERSION, _R_VERSION = 3, 0x030500  # the format of R 3.5.0 and later
_GZIP_MAGIC = b"\x1f\x8b"
_BLOCK_BYTES = 1 << 22
_MAX_INTEGER = 2**31 - 1
_EPOCH = dt.datetime(1970, 1, 1)


def _convert_text(text: str, suffix: str) -> str:
    """An R string cannot hold NUL, and a column's name cannot be empty."""
    return text.replace("\0", " ") + suffix or "_"


def _build_string(text: str | None) -> RObject:
    if text is None:
        return build_r_object(RObjectType.CHAR)
    flag = _ASCII_FLAG if text.isascii() else UTF8_FLAG
    return build_r_object(RObjectType.CHAR, value=text.encode(), gp=flag)


def _build_vector(r_type: RObjectType, value: object, attributes: dict[str, RObject]) -> RObject:
    pairs = [
        (build_r_object(RObjectType.SYM, value=_build_string(name)), attribute)
        for name, attribute in attributes.items()
    ]
    return build_r_object(
        r_type,
        value=value,
        is_object="class" in attributes,
        attributes=build_r_list(pairs) if pairs else None,
    )


def _build_strings(texts: Iterable[str]) -> RObject:
    return _build_vector(RObjectType.STR, list(map(_build_string, texts)), {})


def _build_column(cells: pd.Series, label: str) -> RObject:
    attributes = {"label": _build_strings([_convert_text(label, "")])} if label else {}
    if isinstance(cells.dtype, pd.CategoricalDtype):
        classes = ["ordered", "factor"] if cells.array.ordered else ["factor"]
        attributes["levels"] = _build_strings(map(format_code, cells.array.categories.tolist()))
        attributes["class"] = _build_strings(classes)
        codes = cells.array.codes.astype(np.int32)
        return _build_vector(RObjectType.INT, np.where(codes < 0, R_INT_NA, codes + 1), attributes)
    if cells.dtype == "str":
        index, texts = pd.factorize(cells)
        strings = list(map(_build_string, [*texts.tolist(), None]))
        return _build_vector(RObjectType.STR, [strings[k] for k in index], attributes)
    if cells.dtype.kind in "MO":
        cells, time_attributes = _encode_times(cells)
        attributes |= {name: _build_strings(texts) for name, texts in time_attributes.items()}
    numbers = cells.to_numpy(float, na_value=np.nan)
    is_empty = np.isnan(numbers)
    if cells.dtype.kind in "biu" and not (np.abs(numbers) > _MAX_INTEGER).any():
        r_type = RObjectType.LGL if cells.dtype.kind == "b" else RObjectType.INT
        integers = np.where(is_empty, R_INT_NA, numbers).astype(np.int32)
        return _build_vector(r_type, integers, attributes)
    return _build_vector(RObjectType.REAL, np.where(is_empty, R_FLOAT_NA, numbers), attributes)


def _encode_times(cells: pd.Series) -> tuple[pd.Series, dict[str, list[str]]]:
    """Return timestamps, dates or times of day as R's numbers, with their attributes."""
    if pd.api.types.infer_dtype(cells) == "time":
        timestamps = cells.map(lambda time: dt.datetime.combine(_EPOCH, time), na_action="ignore")
        attributes = {"class": ["hms", "difftime"], "units": ["secs"]}
        return (pd.to_datetime(timestamps) - _EPOCH).dt.total_seconds(), attributes
    seconds = (pd.to_datetime(cells) - _EPOCH).dt.total_seconds()
    if cells.dtype.kind == "M":
        return seconds, {"class": ["POSIXct", "POSIXt"], "tzone": ["UTC"]}
    return seconds / 86_400, {"class": ["Date"]}


def _write_table(table: FileTable, metadata_text: str, path: Path) -> None:
    columns = [
        _build_column(cells, table.declarations[name].label) for name, cells in table.data.items()
    ]
    automatic_row_names = np.array([R_INT_NA, -len(table.data)], np.int32)
    attributes = {
        "names": _build_strings(table.data.columns),
        "class": _build_strings(["data.frame"]),
        "row.names": _build_vector(RObjectType.INT, automatic_row_names, {}),
        _METADATA_ATTRIBUTE: _build_strings(pack_lines(metadata_text, _LINE_WIDTH)),
    }
    content = RData(
        RVersions(_FORMAT_VERSION, _R_VERSION, _R_VERSION),
        RExtraInfo("UTF-8"),
        _build_vector(RObjectType.VEC, columns, attributes),
    )
    # mtime=0 makes the bytes depend on the content only.
    with path.open("wb") as file, igzip.GzipFile("", "wb", 1, file, mtime=0) as compressed:
        unparse_fileobj(compressed, content)


def _probe_metadata(path: Path) -> bool:
    """False if a gzipped file lacks the metadata's prefix. A search is faster than parsing."""
    with path.open("rb") as file:
        if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
            return True
    prefix, tail = LINE_PREFIX.encode(), b""
    with igzip.open(path) as file:
        while block := file.read(_BLOCK_BYTES):
            if prefix in tail + block:
                return True
            tail = block[-len(prefix) :]
    return False


def _read_metadata(path: Path) -> str | None:
    if not _probe_metadata(path):
        return None
    frame = parse_file(path).object
    return unpack_lines(RObjectDecoder("utf-8").get_attribute(frame, _METADATA_ATTRIBUTE))


def _read_table(path: Path, record: TableRecord, skipped: Collection[str]) -> FileTable:
    decoder, frame = RObjectDecoder("utf-8"), parse_file(path).object
    written_names = {column.stored_name for column in record.columns}
    columns, declarations = {}, {}
    for name, vector in zip(decoder.get_attribute(frame, "names"), frame.value, strict=True):
        if name in skipped:
            continue
        cells, variable = decoder.read_column(vector)
        if name in written_names:
            columns[name] = _decode_times(cells, decoder.get_attribute(vector, "class"))
        else:
            columns[name], declarations[name] = cells, variable
    return FileTable(pd.DataFrame(columns, copy=False), declarations)


def _decode_times(cells: np.ndarray, classes: list[str]) -> pd.Series | np.ndarray:
    """Invert `_encode_times`. A column of other `classes` is returned unchanged."""
    if not {"POSIXct", "Date", "hms"}.intersection(classes):
        return cells
    microseconds = np.round(cells * (86_400e6 if "Date" in classes else 1e6))
    timestamps = pd.to_datetime(pd.Series(microseconds).astype("Int64"), unit="us")
    if "POSIXct" in classes:
        return timestamps
    return timestamps.dt.date if "Date" in classes else timestamps.dt.time


RDS = FileFormat(
    description="an R data file",
    write=_write_table,
    read_metadata=_read_metadata,
    read_table=_read_table,
    convert_name=_convert_text,
    convert_text=_convert_text,
)
