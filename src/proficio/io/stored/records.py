"""What a data file records about its table, so that the reader can undo the format's losses."""

import base64
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

import numpy as np

from proficio.errors import ProficioError
from proficio.io.stored.values import Json
from proficio.numerics.arrays import Ints, Mask

type Storage = Literal["number", "text", "native"]

MAX_METADATA_BYTES = 1_000_000_000
LINE_PREFIX = "proficio:"
_END_LINE = f"{LINE_PREFIX} end of study metadata"
# The optional keys of a column's record, and the value that each has if it is omitted.
_COLUMN_DEFAULTS: Mapping[str, Json] = frozendict(
    storage="number",
    levels=None,
    ordered=False,
    substitutions=[],
    blanked=[],
    blanked_cells="",
    declarations=0,
)


@dataclass(frozen=True)
class ColumnRecord:
    """How one column is stored. Values are in the form of `encode_value`.

    Attributes:
        name: The column's name in the study.
        stored_name: Its name in the file.
        dtype: Its pandas dtype, or that of its levels if it is categorical.
        storage: The type of the file's cells; "native" is the format's own for `dtype`.
        levels: The categories in their order, if it is categorical.
        ordered: Whether those categories are ordered.
        substitutions: Pairs of a cell in the file and the value that it stands for.
        blanked: The values that are written as empty cells.
        blanked_cells: Which of them each empty cell stands for; see `pack_blanked_cells`.
        declarations: A checksum of the value labels and missing codes that the file declares.
    """

    name: str
    stored_name: str
    dtype: str
    storage: Storage = "number"
    levels: list[Json] | None = None
    ordered: bool = False
    substitutions: list[Json] = field(default_factory=list)
    blanked: list[Json] = field(default_factory=list)
    blanked_cells: str = ""
    declarations: int = 0


@dataclass(frozen=True)
class TableRecord:
    """How a table is stored.

    Attributes:
        columns: One record for each column.
        row_count: The number of rows written.
        trailing_empty_rows: How many of the last rows are empty. A worksheet omits those.
        subset_description: The parts of the study's description that change if rows are deleted.
    """

    columns: list[ColumnRecord]
    row_count: int
    trailing_empty_rows: int = 0
    subset_description: Mapping[str, Json] = field(default_factory=dict)


def encode_table_record(record: TableRecord) -> dict[str, Json]:
    """Convert `record` to JSON values."""
    return {
        "columns": list(map(_encode_column_record, record.columns)),
        "row_count": record.row_count,
        "trailing_empty_rows": record.trailing_empty_rows,
        "subset_description": record.subset_description,
    }


def decode_table_record(document: Mapping[str, Json]) -> TableRecord:
    """Invert `encode_table_record`."""
    return TableRecord(
        columns=list(map(_decode_column_record, document["columns"])),
        row_count=document["row_count"],
        trailing_empty_rows=document["trailing_empty_rows"],
        subset_description=document["subset_description"],
    )


def _encode_column_record(record: ColumnRecord) -> dict[str, Json]:
    document = {
        "name": record.name,
        "stored_name": record.stored_name,
        "dtype": record.dtype,
        "storage": record.storage,
        "levels": record.levels,
        "ordered": record.ordered,
        "substitutions": record.substitutions,
        "blanked": record.blanked,
        "blanked_cells": record.blanked_cells,
        "declarations": record.declarations,
    }
    return {
        key: value
        for key, value in document.items()
        if key not in _COLUMN_DEFAULTS or value != _COLUMN_DEFAULTS[key]
    }


def _decode_column_record(entry: Mapping[str, Json]) -> ColumnRecord:
    document = {**_COLUMN_DEFAULTS, **entry}
    return ColumnRecord(
        name=document["name"],
        stored_name=document["stored_name"],
        dtype=document["dtype"],
        storage=document["storage"],
        levels=document["levels"],
        ordered=document["ordered"],
        substitutions=list(document["substitutions"]),
        blanked=list(document["blanked"]),
        blanked_cells=document["blanked_cells"],
        declarations=document["declarations"],
    )


def pack_blanked_cells(is_empty: Mask, value_numbers: Ints, value_count: int) -> str:
    """Compress the value number of each empty cell: 0 for no value, k for the kth blanked value.

    The result starts with a checksum of `is_empty`, which changes if rows are deleted or sorted.
    """
    numbers = value_numbers[is_empty].astype(_get_number_dtype(value_count))
    return base64.b64encode(_hash_mask(is_empty) + zlib.compress(numbers.tobytes(), 1)).decode()


def unpack_blanked_cells(packed: str, is_empty: Mask, value_count: int) -> Ints | None:
    """The value number of each row, or None if the empty cells are not those that were written."""
    content, checksum = base64.b64decode(packed), _hash_mask(is_empty)
    if not content.startswith(checksum):
        return None
    dtype = _get_number_dtype(value_count)
    numbers = np.zeros(len(is_empty), dtype)
    cells = zlib.decompressobj().decompress(content[len(checksum) :], numbers.nbytes)
    numbers[is_empty] = np.frombuffer(cells, dtype)
    return numbers


def _get_number_dtype(value_count: int) -> np.dtype:
    return np.dtype("u1" if value_count < 256 else "<u4")


def _hash_mask(mask: Mask) -> bytes:
    return zlib.crc32(np.packbits(mask).tobytes(), len(mask)).to_bytes(4)


def pack_lines(text: str, line_width: int) -> Iterator[str]:
    """Compress `text` into ASCII lines, for the notes of a file or the cells of a worksheet."""
    packed = base64.b64encode(zlib.compress(text.encode())).decode()
    step = line_width - len(LINE_PREFIX)
    yield from (LINE_PREFIX + packed[start : start + step] for start in range(0, len(packed), step))
    yield _END_LINE


def unpack_lines(lines: Iterable[str]) -> str | None:
    """Invert `pack_lines`, skipping the user's own notes. None if there is no metadata."""
    stripped = (line.strip() for line in lines)
    packed = "".join(
        line.removeprefix(LINE_PREFIX)
        for line in takewhile(_END_LINE.__ne__, stripped)
        if line.startswith(LINE_PREFIX) and " " not in line
    )
    if not packed:
        return None
    decompressor = zlib.decompressobj()
    content = decompressor.decompress(base64.b64decode(packed), MAX_METADATA_BYTES)
    if decompressor.unconsumed_tail:
        raise ProficioError(f"Study metadata is over the limit of {MAX_METADATA_BYTES:,} bytes.")
    return content.decode()
