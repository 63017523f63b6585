"""The parts of a .dta file (formats 118 and 119) that pyreadstat omits, or writes slowly.

pyreadstat cannot write notes, and calls `pandas.isna` on every cell of a column that has a missing
value. It therefore writes a template with zeros in the numeric columns, which `fill_template`
completes.
"""

import shutil
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from proficio.numerics.arrays import Floats

MISSING_LETTER_COUNT = 26  # .a to .z
# In a value label, the missing value "." is this integer, and .a to .z are the following ones.
MISSING_INTEGER = 2_147_483_621
_MISSING_DOUBLE = 2.0**1023
_MISSING_DOUBLE_STEP = 2.0**1011

_MAX_HEADER_BYTES = 1024
_MAP = struct.Struct("<14Q")  # the offset of each section
_TYPES_SECTION, _CHARACTERISTICS_SECTION, _DATA_SECTION = 2, 8, 9
# The bytes in a cell of type strL, double, float, long, int and byte. Type n <= 2045 has n bytes.
_TYPE_BYTES = frozendict({32768: 8, 65526: 8, 65527: 4, 65528: 4, 65529: 2, 65530: 1})
_NAME_BYTES = 129
_CHUNK_BYTES = 1 << 24


def encode_doubles(numbers: Floats, missing_codes: Sequence[float]) -> Floats:
    """Replace NaN by Stata's ".", and `missing_codes` by .a, .b and so on."""
    doubles = np.where(np.isnan(numbers), _MISSING_DOUBLE, numbers)
    for letter_number, code in enumerate(missing_codes, 1):
        doubles[numbers == code] = _MISSING_DOUBLE + letter_number * _MISSING_DOUBLE_STEP
    return doubles


def fill_template(
    template: Path,
    destination: Path,
    *,
    column_count: int,
    doubles: Mapping[int, Floats],
    notes: Sequence[str],
) -> None:
    """Copy a .dta file, replacing the columns in `doubles` (by index) and adding dataset notes."""
    # Notes are the characteristics `_dta[note1]`, `_dta[note2]`, ..., with their count in `note0`.
    characteristics = b"".join(
        _build_characteristic(f"note{number}", text)
        for number, text in enumerate([str(len(notes)), *notes])
    )
    with template.open("rb") as reader, destination.open("wb") as writer:
        map_start = reader.read(_MAX_HEADER_BYTES).index(b"<map>") + len(b"<map>")
        reader.seek(map_start)
        offsets = _MAP.unpack(reader.read(_MAP.size))
        reader.seek(offsets[_TYPES_SECTION] + len(b"<variable_types>"))
        types = np.frombuffer(reader.read(2 * column_count), "<u2").tolist()
        notes_start = offsets[_CHARACTERISTICS_SECTION] + len(b"<characteristics>")
        data_start = offsets[_DATA_SECTION] + len(b"<data>")

        reader.seek(0)
        writer.write(reader.read(notes_start) + characteristics)
        writer.write(reader.read(data_start - notes_start))
        _copy_rows(reader, writer, [_TYPE_BYTES.get(code, code) for code in types], doubles)
        shutil.copyfileobj(reader, writer)

        writer.seek(map_start)
        shifted = (n + len(characteristics) if n > notes_start else n for n in offsets)
        writer.write(_MAP.pack(*shifted))


def _copy_rows(
    reader: BinaryIO, writer: BinaryIO, cell_bytes: Sequence[int], doubles: Mapping[int, Floats]
) -> None:
    """Copy the fixed-width rows at the reader's position, replacing the columns in `doubles`."""
    row_bytes, cell_offsets = sum(cell_bytes), np.cumsum([0, *cell_bytes])
    row_count = max(map(len, doubles.values()), default=0)
    chunk_rows = max(_CHUNK_BYTES // row_bytes, 1)
    for start in range(0, row_count, chunk_rows):
        count = min(chunk_rows, row_count - start)
        chunk = bytearray(reader.read(count * row_bytes))
        for index, values in doubles.items():
            cells = np.ndarray(count, "<f8", chunk, cell_offsets[index], strides=(row_bytes,))
            cells[:] = values[start : start + count]
        writer.write(chunk)


def _build_characteristic(name: str, text: str) -> bytes:
    names = (part.encode().ljust(_NAME_BYTES, b"\0") for part in ("_dta", name))
    content = b"".join(names) + text.encode() + b"\0"
    return b"<ch>" + struct.pack("<I", len(content)) + content + b"</ch>"
