"""Fixed-width text files, in which each variable occupies a range of character positions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proficio.codebook import Variable
from proficio.errors import ProficioError
from proficio.io.paths import iterate_blocks, wrap_read_errors
from proficio.io.raw_table import RawTable, TableSelection
from proficio.numerics.arrays import Floats

type _Characters = NDArray[np.uint8]

_SPACE, _ZERO = ord(" "), ord("0")
# 0x1A is the end-of-file marker of DOS.
_LINE_TERMINATORS = b"\r\n\x1a"
# Every integer of this many digits is exact in float64.
_MAX_EXACT_DIGITS = 15
# Fields of up to this width, such as answer codes, are stored in half the memory.
_MAX_FLOAT32_DIGITS = 2
_FILE_DESCRIPTION = "a fixed-width text file"


@dataclass(frozen=True, kw_only=True)
class FixedWidthField:
    """One variable of a fixed-width file.

    Attributes:
        name: The variable's name.
        start: The position of its first character, from 0.
        width: Its number of characters.
        decimals: The number of implied decimals in a value that has no decimal point.
        is_text: None if the layout does not say. The field is then text unless it is all numbers.
        variable: Its codebook entry.
    """

    name: str
    start: int
    width: int
    decimals: int = 0
    is_text: bool | None = None
    variable: Variable = Variable()  # noqa: RUF009

    @property
    def end(self) -> int:
        """The position after the field's last character."""
        return self.start + self.width


def read_fixed_width(
    path: Path, fields: Sequence[FixedWidthField], selection: TableSelection
) -> RawTable:
    """Read the selected rows and columns. At most one batch of the rest is held in memory."""
    fields_by_name = {field.name: field for field in fields}
    selected = [fields_by_name[name] for name in selection.select_columns(fields_by_name)]
    key_field = fields_by_name.get(selection.find_key_column(fields_by_name) or "")
    positions = np.array(
        [index for field in selected for index in range(field.start, field.end)], int
    )
    encoding = selection.options.encoding or "latin-1"
    batches = []
    with wrap_read_errors(path, _FILE_DESCRIPTION):
        for lines in _iterate_batches(path, max(field.end for field in fields)):
            if key_field and selection.row_filter:
                key_characters = lines[:, key_field.start : key_field.end].T
                keys = _parse_field(key_characters, key_field, path, encoding)
                lines = lines[selection.row_filter(keys, key_field.variable)]
            batches.append(lines.T[positions])
    if not batches:
        raise ProficioError(f"{path.name} is empty.")
    columns, start = {}, 0
    for field in selected:
        characters = np.concatenate([batch[start : start + field.width] for batch in batches], 1)
        columns[field.name] = _parse_field(characters, field, path, encoding)
        start += field.width
    return RawTable(columns, {field.name: field.variable for field in selected})


def _iterate_batches(path: Path, line_width: int) -> Iterator[_Characters]:
    """Yield batches of lines padded with zero bytes, shape (line_count, line_width).

    Lines may lack their trailing spaces. A short last line means a truncated file if it has no
    terminator, or if every earlier line has the full width.
    """
    line_count = short_count = max_length = last_length = 0
    remainder = unterminated = b""
    for block in chain(iterate_blocks(path), [b"\n"]):
        unterminated = remainder
        raw_lines = BytesIO(remainder + block).readlines()  # faster than `split`
        remainder = b"" if block.endswith(b"\n") else raw_lines.pop()
        if len(remainder.rstrip(_LINE_TERMINATORS + b" \t")) > line_width:
            raw_lines.append(remainder)  # It fails the check below, before it grows further.
        if not (lines := [text for line in raw_lines if (text := line.rstrip(_LINE_TERMINATORS))]):
            continue
        lengths = np.fromiter(map(len, lines), int)
        line_count, last_length = line_count + len(lines), len(lines[-1])
        short_count += int(np.count_nonzero(lengths < line_width))
        max_length = max(max_length, int(lengths.max()))
        if 2 * max_length < line_width or len(lines[lengths.argmax()].rstrip()) > line_width:
            raise ProficioError(
                f"The lines of {path.name} have {max_length} characters, but its layout "
                f"describes {line_width}. The layout is truncated, or belongs to another file."
            )
        yield np.array(lines, dtype=f"S{line_width}").view(np.uint8).reshape(len(lines), -1)
    is_terminated = unterminated[-1:] in _LINE_TERMINATORS
    if 0 < last_length < line_width and (short_count == 1 or not is_terminated):
        raise ProficioError(
            f"{path.name} is truncated: line {line_count:,} stops at character {last_length} of "
            f"{line_width}. Download or copy it again."
        )


def _parse_field(
    characters: _Characters, field: FixedWidthField, path: Path, encoding: str
) -> np.ndarray:
    """Parse one field's `characters`, shape (width, line_count), as floats or as text."""
    if not field.is_text and (numbers := _parse_digits(characters, field.decimals)) is not None:
        return numbers
    padded = np.maximum(characters.T, _SPACE, order="C")
    cells = np.strings.strip(padded.view(f"S{field.width}").ravel())
    if not field.is_text:
        try:
            numbers = np.where(np.isin(cells, [b"", b"."]), b"nan", cells).astype(float)
        except ValueError as error:
            if field.is_text is False or field.decimals:
                raise ProficioError(
                    f"{field.name} in {path.name} must hold numbers ({error}). The file is "
                    "damaged, or the layout belongs to another file."
                ) from error
        else:
            has_point = np.strings.find(cells, b".") >= 0
            return np.where(has_point, numbers, numbers / 10.0**field.decimals)
    indices, unique_cells = pd.factorize(cells.astype(object))
    with wrap_read_errors(path, _FILE_DESCRIPTION):
        texts = [cell.decode(encoding) or None for cell in unique_cells]
    return np.array(texts, dtype=object)[indices]


def _parse_digits(characters: _Characters, decimals: int) -> Floats | None:
    """Parse right-aligned digits by Horner's rule, or return None if there is anything else."""
    width = len(characters)
    if width > _MAX_EXACT_DIGITS:
        return None
    digits = characters - np.uint8(_ZERO)  # Characters below "0" wrap around to large values.
    is_digit, is_space = digits < 10, characters <= _SPACE
    if not (is_digit | is_space).all() or (is_digit[:-1] & is_space[1:]).any():
        return None
    digits *= is_digit
    integers = digits[0].astype(np.min_scalar_type(10**width))
    for row in digits[1:]:
        integers *= 10
        integers += row
    # A blank field has no last digit, and 0 / 0 makes it NaN without a branch for each cell.
    dtype = np.float64 if decimals or width > _MAX_FLOAT32_DIGITS else np.float32
    with np.errstate(invalid="ignore"):
        numbers = np.divide(integers, is_digit[-1], dtype=dtype)
    return np.divide(numbers, 10.0**decimals, out=numbers) if decimals else numbers
