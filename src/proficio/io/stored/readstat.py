"""SPSS and Stata files, with the metadata in the file's notes."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
lazy import pyreadstat

from proficio.codebook import Variable
from proficio.io.stored.formats import FileFormat, FileTable, Labelling, truncate_bytes
from proficio.io.stored.records import TableRecord, pack_lines, unpack_lines
from proficio.numerics.arrays import Floats
lazy from proficio.io.stored.stata_file import (
    MISSING_INTEGER,
    MISSING_LETTER_COUNT,
    encode_doubles,
    fill_template,
)

_FILE_LABEL = "Written by proficio"
_MARKER = b"proficio"  # in the file label, and in the notes should the user change that

_SPSS_RESERVED = re.compile(r"ALL|AND|BY|EQ|GE|GT|LE|LT|NE|NOT|OR|TO|WITH", re.IGNORECASE)
_SPSS_MAX_MISSING_CODES = 3
_SPSS_NOTE_WIDTH = 80
_SPSS_MAX_LABEL_BYTES = 255
_SPSS_MAX_NAME_BYTES = 64

_STATA_RESERVED = re.compile(
    r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip|weight)|byte|double|float|if|in|int|long|str\d+|strL"
    r"|using|with"
)
_STATA_MAX_COLUMNS = 32_767  # in the format of Stata 14
_STATA_NOTE_WIDTH = 60_000
_STATA_MAX_LABEL_LENGTH = 80
_STATA_MAX_NAME_LENGTH = 32


def _convert_text(text: str, suffix: str, max_bytes: int) -> str:
    """Both formats end text at NUL, and pad it with spaces that readers strip."""
    converted = truncate_bytes(text.replace("\0", " "), suffix, max_bytes).rstrip()
    return converted or "_"


def _convert_spss_name(name: str, suffix: str) -> str:
    name = re.sub(r"[^\w.@#$]", "_", name)
    if not name[:1].isalpha() or _SPSS_RESERVED.fullmatch(name):
        name = f"v_{name}"
    return re.sub(r"\.$", "_", truncate_bytes(name, suffix, _SPSS_MAX_NAME_BYTES))


def _convert_stata_name(name: str, suffix: str) -> str:
    name = re.sub(r"\W", "_", name)
    if not (name[:1].isalpha() or name[:1] == "_") or _STATA_RESERVED.fullmatch(name):
        name = f"v_{name}"
    return name[: _STATA_MAX_NAME_LENGTH - len(suffix)] + suffix


def _can_declare_spss_missing(codes: Collection[float], numbers: Floats) -> bool:
    """SPSS declares up to three codes, or one range."""
    if len(codes) <= _SPSS_MAX_MISSING_CODES:
        return True
    in_range = numbers[(numbers >= min(codes)) & (numbers <= max(codes))]
    return bool(np.isin(in_range, list(codes)).all())


def _write_spss(table: FileTable, metadata_text: str, path: Path) -> None:
    declarations = table.declarations.items()
    missing_ranges: dict[str, list] = {
        name: list(codes)
        if len(codes) <= _SPSS_MAX_MISSING_CODES
        else [{"lo": codes[0], "hi": codes[-1]}]
        for name, entry in declarations
        if (codes := entry.missing)
    }
    pyreadstat.write_sav(
        table.data,
        str(path),
        file_label=_FILE_LABEL,
        note=list(pack_lines(metadata_text, _SPSS_NOTE_WIDTH)),
        column_labels={
            name: truncate_bytes(entry.label, "", _SPSS_MAX_LABEL_BYTES)
            for name, entry in declarations
        },
        variable_value_labels={name: dict(e.values) for name, e in declarations if e.values},
        missing_ranges=missing_ranges,
        row_compress=True,
    )


def _write_stata(table: FileTable, metadata_text: str, path: Path) -> None:
    columns, doubles = {}, {}
    labels: dict[str, dict[float, str]] = {}
    zeros = np.zeros(len(table.data))
    for index, (name, cells) in enumerate(table.data.items()):
        entry = table.declarations[name]
        if entry.values:
            letters = {code: MISSING_INTEGER + k for k, code in enumerate(entry.missing, 1)}
            labels[name] = {letters.get(c) or int(c): label for c, label in entry.values.items()}
        if cells.dtype == np.float64:
            columns[name] = zeros
            doubles[index] = encode_doubles(cells.to_numpy(), list(map(float, entry.missing)))
        elif cells.dtype == "str":
            columns[name] = cells.fillna("")  # pyreadstat fails on NaN in a strL column
        else:
            columns[name] = cells
    with TemporaryDirectory(dir=path.parent) as directory:
        template = Path(directory) / "table.dta"
        pyreadstat.write_dta(
            pd.DataFrame(columns, copy=False),
            str(template),
            file_label=_FILE_LABEL,
            version=14 if len(columns) <= _STATA_MAX_COLUMNS else 15,
            column_labels={
                name: entry.label[:_STATA_MAX_LABEL_LENGTH]
                for name, entry in table.declarations.items()
            },
            variable_value_labels=labels,
        )
        notes = list(pack_lines(metadata_text, _STATA_NOTE_WIDTH))
        fill_template(template, path, column_count=len(columns), doubles=doubles, notes=notes)


def _read_file(reader_name: str, path: Path, **options: object) -> tuple:
    # With user_missing, SPSS gives its codes, but Stata would give letters among the numbers.
    reader = getattr(pyreadstat, reader_name)
    return reader(str(path), user_missing=reader_name == "read_sav", **options)


def _read_header(reader_name: str, path: Path) -> tuple[Iterable[str], list[str]]:
    header = _read_file(reader_name, path, metadataonly=True, output_format="dict")[1]
    return header.notes, header.column_names


def _read_metadata(reader_name: str, path: Path) -> str | None:
    return unpack_lines(_read_header(reader_name, path)[0])


def _read_table(
    reader_name: str, path: Path, record: TableRecord, skipped: Collection[str]
) -> FileTable:
    names = None
    if skipped:
        names = [name for name in _read_header(reader_name, path)[1] if name not in skipped]
    data, header = _read_file(reader_name, path, usecols=names)
    text_columns, declarations = {}, {}
    for name, cells in data.items():
        is_text = header.readstat_variable_types[name] == "string"
        if is_text:
            text_columns[name] = cells.mask(cells == "")
        labels = header.variable_value_labels.get(name, {})
        missing = [
            code
            for span in header.missing_ranges.get(name, ())
            for code in _list_codes(span["lo"], span["hi"], cells, labels)
        ]
        labels = {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
        label = header.column_names_to_labels[name] or ""
        declarations[name] = Variable(label, labels, tuple(missing))
    for name, cells in text_columns.items():
        data[name] = cells
    return FileTable(data, declarations)


def _list_codes(low: float, high: float, cells: pd.Series, labels: Iterable[float]) -> list[float]:
    if low == high:
        return [low]
    return sorted(code for code in {*cells.unique().tolist(), *labels} if low <= code <= high)


SPSS = FileFormat(
    description="an SPSS file",
    write=_write_spss,
    read_metadata=partial(_read_metadata, "read_sav"),
    read_table=partial(_read_table, "read_sav"),
    convert_name=_convert_spss_name,
    convert_text=partial(_convert_text, max_bytes=32_767),
    case_sensitive=False,
    marker=_MARKER,
    labelling=Labelling(
        convert_label=partial(_convert_text, max_bytes=120),
        accepts_code=np.isfinite,
        accepts_missing=_can_declare_spss_missing,
        keeps_missing_codes=True,
    ),
)
STATA = FileFormat(
    description="a Stata file",
    write=_write_stata,
    read_metadata=partial(_read_metadata, "read_dta"),
    read_table=partial(_read_table, "read_dta"),
    convert_name=_convert_stata_name,
    convert_text=partial(_convert_text, max_bytes=2_000_000_000),
    max_float=8.9e307,
    marker=_MARKER,
    labelling=Labelling(
        convert_label=partial(_convert_text, max_bytes=32_000),
        accepts_code=lambda code: abs(code) < MISSING_INTEGER and code % 1 == 0,
        accepts_missing=lambda codes, numbers: len(codes) <= MISSING_LETTER_COUNT,
        keeps_missing_codes=False,
    ),
)
