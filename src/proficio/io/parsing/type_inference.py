"""Column types of text files and workbooks. A column is numeric only if that loses nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from proficio.errors import ProficioError
from proficio.io.options import ColumnRoles
from proficio.io.parsing.layout import Origin
from proficio.io.parsing.numerals import MISSING_NUMBERS, NUMBER_PATTERNS
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.io.escaping import unescape_formula

type Column = np.ndarray | pd.api.extensions.ExtensionArray

_MISSING_NUMBERS = pa.array(sorted(MISSING_NUMBERS))
_NA = pa.scalar("NA")
_NULL = pa.scalar(None, pa.bool_())
_TEXT_DTYPE = pd.StringDtype(na_value=np.nan)
_BOOLEANS = pa.array(["false", "true"])
# Zero-padded, too long for float64, or a class name such as 3E2.
_INTEGER_IDENTIFIER = r"^(0\d+|-?\d{16,}|\d+[eE]\d+)$"
_SECTION_NUMBER = r"^\d+(\.[1-9]\d*)?$"
# Failing casts and regular expressions are slow, so each is tried on this many cells first.
_PROBE_SIZE = 64
_MAX_EXACT_DIGITS = 15  # of an integer in a float64
_FLOAT_BYTES = b"0123456789.+-eEinfatyINFATY"  # with infinity and nan
_ZERO, _POINT = ord("0"), ord(".")


@dataclass(frozen=True)
class _Numerals:
    """A column's numbers under each decimal mark that fits all of its cells."""

    cells: pa.Array
    values: Mapping[str, Floats]
    has_parentheses: bool = False


@dataclass(frozen=True)
class TypeRules:
    """What decides the types of a table's columns.

    `decimal` is the stated decimal mark. `expects_comma` is true for a semicolon-separated file,
    in which 1.234 may be a thousand. `na_is_resolved` is true if the parser has already emptied
    every NA that is a missing value.
    """

    origin: Origin
    roles: ColumnRoles
    decimal: str | None = None
    expects_comma: bool = False
    na_is_resolved: bool = False
    unescapes: bool = False


def convert_columns(
    columns: Sequence[pa.Array], names: Sequence[str], rules: TypeRules
) -> list[Column]:
    """Convert columns of text to numbers, booleans or trimmed text."""
    parsed = [_parse_column(cells, name, rules) for cells, name in zip(columns, names, strict=True)]
    numerals = {k: column for k, column in enumerate(parsed) if isinstance(column, _Numerals)}
    marks = _choose_decimal_marks(numerals, names, rules)
    # A column that is all in parentheses holds standard errors, unless others have such negatives.
    enclosed = [k for k, c in numerals.items() if c.has_parentheses]
    if all(_matches_all(numerals[k].cells, r"^\(") for k in enclosed):
        marks |= dict.fromkeys(enclosed)
    for k, column in numerals.items():
        mark = marks[k]
        if mark is None or _is_identifier(column.cells, column.values[mark], names[k], rules):
            parsed[k] = _convert_text(column.cells, rules)
        else:
            parsed[k] = column.values[mark]
    return [column for column in parsed if not isinstance(column, _Numerals)]


def build_frame(columns: Sequence[Column], names: Sequence[str]) -> pd.DataFrame:
    """Build the table without its empty rows and its unnamed empty columns."""
    kept = [k for k, name in enumerate(names) if name or not pd.isna(columns[k]).all()]
    arrays = [columns[k] for k in kept]
    is_empty = np.ones(len(columns[0]), dtype=bool)
    for array in arrays:
        is_empty &= pd.isna(array)
        if not is_empty.any():
            break
    else:
        arrays = [array[~is_empty] for array in arrays]
    table = pd.DataFrame(dict(enumerate(map(_cast_narrowest, arrays))), copy=False)
    table.columns = pd.Index([names[k] or f"column_{k + 1}" for k in kept])
    return table


def _cast_narrowest(column: Column) -> Column:
    """Convert integer-valued floats to integers, and booleans to 1 and 0 if a cell is empty."""
    if isinstance(column, pd.arrays.BooleanArray):
        has_empty = column.isna().any()
        return column.to_numpy(float, na_value=np.nan) if has_empty else column.to_numpy(bool)
    return cast_integer_values(column) if isinstance(column, np.ndarray) else column


def cast_integer_values(values: np.ndarray) -> np.ndarray:
    """Convert floats to integers, if none is empty or has a fraction."""
    parts = (values[:_PROBE_SIZE], values)
    if values.dtype.kind != "f" or not all((part == np.trunc(part)).all() for part in parts):
        return values
    return values.astype(np.int64) if (np.abs(values) < 2**53).all() else values


def _parse_column(cells: pa.Array, name: str, rules: TypeRules) -> _Numerals | Column:
    is_text = name.casefold() in rules.roles.text
    if cells.null_count == len(cells):
        return np.full(len(cells), np.nan)
    if not is_text and rules.decimal != ",":
        if (values := _parse_bare_digits(cells)) is not None:
            return values
        has_na = b"NA" in _get_buffers(cells)[1].tobytes()
        numbers = _set_null(cells, pc.equal(cells, _NA)) if has_na else cells
        if numbers.null_count < len(cells) and (values := _cast_to_float(numbers)) is not None:
            return _Numerals(numbers, {".": values})
    cells = _strip_cells(cells)
    is_na = pc.equal(cells, _NA)
    is_marker = (
        is_na
        if name.casefold() in rules.roles.answers
        else pc.is_in(pc.ascii_lower(cells), _MISSING_NUMBERS)
    )
    unmarked = _set_null(cells, is_marker)
    if unmarked.null_count == len(cells):
        is_literal = is_text and (cells.null_count or not pc.all(is_na).as_py())
        if is_literal or rules.na_is_resolved or _set_null(cells, is_na).null_count < len(cells):
            return _convert_text(cells, rules)
        return np.full(len(cells), np.nan)
    if readings := _parse_numbers(unmarked, rules.decimal):
        if is_text:
            return _convert_text(unmarked, rules)
        return _Numerals(unmarked, readings, _contains_text(unmarked, "("))
    if not is_text and (booleans := _parse_booleans(unmarked)) is not None:
        return booleans
    if not rules.na_is_resolved and not rules.roles.is_identifier(name):
        # Among two-letter codes, NA is Namibia or North America.
        cells = cells if _matches_all(cells, "^[A-Z]{2}$") else _set_null(cells, is_na)
    return _convert_text(cells, rules)


def _choose_decimal_marks(
    columns: Mapping[int, _Numerals], names: Sequence[str], rules: TypeRules
) -> dict[int, str | None]:
    """Return each column's decimal mark, or None for a column that stays text."""
    marks: dict[int, str | None] = {k: next(iter(c.values)) for k, c in columns.items()}
    with_comma = [k for k, c in columns.items() if "," in c.values and _contains_text(c.cells, ",")]
    if rules.decimal or not with_comma:
        return marks
    comma_only = [k for k in with_comma if "." not in columns[k].values]
    with_point = [
        k
        for k, column in columns.items()
        if k not in comma_only and _contains_text(column.cells, ".")
    ]
    # Columns such as 512.345, in which the point could also separate thousands.
    either = [k for k in with_point if _matches_all(columns[k].cells, NUMBER_PATTERNS[","])]

    def build_error(k: int, mark: str) -> ProficioError:
        cells = columns[k].cells
        row = pc.index(pc.match_substring(cells, mark), True).as_py()
        return ProficioError(
            f"{rules.origin.describe_row(row)}: column {names[k]!r} has {cells[row].as_py()}, "
            f"where the {'comma' if mark == ',' else 'point'} could mark decimals or thousands. "
            "Pass decimal=',' or decimal='.' (--decimal)."
        )

    if (
        comma_only
        and either
        and (rules.expects_comma or any(_contains_text(columns[k].cells, ".") for k in comma_only))
    ):
        raise build_error(either[0], ".")
    has_point = len(with_point) > len(either)
    for k in with_comma:
        if k in comma_only:
            # Beside decimal points, 1,2 is a list of codes.
            marks[k] = None if with_point and not rules.expects_comma else ","
        elif comma_only and not with_point:
            marks[k] = ","
        elif comma_only or not has_point:
            raise build_error(k, ",")
    return marks


def _is_identifier(cells: pa.Array, values: Floats, name: str, rules: TypeRules) -> bool:
    """Whether conversion to `values` would lose a spelling that tells rows or groups apart."""
    offsets, content = _get_buffers(cells)
    if len(content) == len(cells) - cells.null_count:
        return False
    if not any((part > np.floor(part)).any() for part in (values[:_PROBE_SIZE], values)):
        # The regular expression is slow, so it runs only where the bytes allow a match.
        if np.count_nonzero(content == _POINT) == len(cells) - cells.null_count:
            return False  # every cell is like 2.0
        lengths = np.diff(offsets)
        starts = offsets[:-1][lengths > 1]
        is_padded = ((content[starts] == _ZERO) & (content[starts + 1] >= _ZERO)).any()
        may_match = (
            is_padded or lengths.max() > _MAX_EXACT_DIGITS or content.max(initial=0) > _ZERO + 9
        )
        return bool(may_match) and _matches_any(cells, _INTEGER_IDENTIFIER)
    if rules.roles.is_identifier(name):
        return True
    # Classes 1.1 and 1.10.
    if (values[:_PROBE_SIZE] < 0).any() or not _matches_all(cells, _SECTION_NUMBER):
        return False
    return pc.count_distinct(cells).as_py() > len(np.unique(values[~np.isnan(values)]))


def _get_buffers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells' offsets into their concatenated UTF-8 bytes, and those bytes."""
    _, offset_buffer, byte_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, len(cells) + 1, 4 * cells.offset)
    content = np.frombuffer(byte_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    return offsets - offsets[0] if offsets[0] else offsets, content


def _parse_numbers(cells: pa.Array, decimal: str | None) -> dict[str, Floats]:
    """Return the column's numbers under each decimal mark that fits every cell."""
    if decimal != "," and (values := _cast_to_float(cells)) is not None:
        return {".": values}
    # The Unicode pattern below takes a millisecond to compile, so first test one cell for letters.
    first_cell = next(filter(None, cells[:_PROBE_SIZE].to_pylist()), "")
    if any(character.isalpha() and character not in "eE" for character in first_cell):
        return {}
    if not _matches_all(cells, r"^[^\pL]*\p{Nd}[^\pL]*([eE][-+]?\d+)?$"):
        return {}
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\u2212", "-")
    # Accountants' negatives. Without decimals they may be grades.
    if _matches_any(cells, r"[.,]\d+[-)]$") and not _matches_any(cells, "^-"):
        cells = pc.replace_substring_regex(cells, r"^(.+)-$", r"-\1")
        cells = pc.replace_substring_regex(cells, r"^\((.+)\)$", r"-\1")
    readings: dict[str, Floats] = {}
    for mark in decimal or NUMBER_PATTERNS:
        if _matches_all(cells, NUMBER_PATTERNS[mark]):
            digits = pc.replace_substring_regex(cells, rf"[^-+\deE{mark}]", "")
            values = _cast_to_float(pc.replace_substring(digits, mark, "."))
            readings |= {} if values is None else {mark: values}
    return readings


def _parse_booleans(cells: pa.Array) -> Column | None:
    for part in (cells[:_PROBE_SIZE], cells):
        index = pc.index_in(pc.ascii_lower(part), _BOOLEANS)
        if index.null_count > part.null_count:
            return None
    return pd.array(index.to_numpy(zero_copy_only=False), dtype="boolean")


def _cast_to_float(cells: pa.Array) -> Floats | None:
    """Return plainly written numbers as floats, or None if any cell is not one."""
    if (values := _parse_decimal_digits(cells)) is not None:
        return values
    probe = _get_buffers(cells)[1][: 16 * _PROBE_SIZE].tobytes()
    if probe.translate(None, _FLOAT_BYTES):
        return None
    try:
        if probe.strip(b"0123456789.-"):
            cells[:_PROBE_SIZE].cast(pa.float64())
        return cells.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    except pa.ArrowInvalid:
        return None


def _parse_bare_digits(cells: pa.Array) -> Floats | None:
    """Convert cells that are each one digit, NA or empty, as item scores are; else return None.

    This is several times as fast as a general parser, and no other rule applies to such a column.
    """
    offsets, content = _get_buffers(cells)
    if len(content) > 2 * len(cells):
        return None
    lengths = np.diff(offsets)
    rows = np.flatnonzero(lengths == 1)
    digits = content
    if len(rows) < len(content):
        starts = offsets[np.flatnonzero(lengths == 2)]
        is_na = (content[starts] == ord("N")) & (content[starts + 1] == ord("A"))
        if len(rows) + 2 * np.count_nonzero(is_na) < len(content):
            return None
        digits = content[offsets[rows]]
    return _expand_digits(digits, rows, len(cells))


def _parse_decimal_digits(cells: pa.Array) -> Floats | None:
    """Convert cells that are all like `2.0` or empty, as pandas writes scores; else return None."""
    offsets, content = _get_buffers(cells)
    filled_count = len(cells) - cells.null_count
    if len(content) != 3 * filled_count:
        return None
    if not ((content[1::3] == _POINT).all() and (content[2::3] == _ZERO).all()):
        return None
    rows = np.flatnonzero(np.diff(offsets) == 3)
    return _expand_digits(content[::3], rows, len(cells)) if len(rows) == filled_count else None


def _expand_digits(characters: np.ndarray, rows: Ints, row_count: int) -> Floats | None:
    """Return a column with the ASCII digits in `rows` and NaN elsewhere, or None if any is not."""
    digits = characters - np.uint8(_ZERO)  # a character below "0" wraps around
    if not len(digits) or digits.max() > 9:
        return None
    values = np.full(row_count, np.nan)
    values[rows] = digits
    return values


def _strip_cells(cells: pa.Array) -> pa.Array:
    """Remove outer whitespace and NULs, compose accents, and empty the cells left blank."""
    if not pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFC"), "\u00a0", " ")
    cells = pc.utf8_trim_whitespace(pc.ascii_trim(cells, "\0 "))
    return _set_null(cells, pc.equal(cells, ""))


def _convert_text(cells: pa.Array, rules: TypeRules) -> pd.api.extensions.ExtensionArray:
    text = _TEXT_DTYPE.__from_arrow__(cells)
    if rules.unescapes and pc.any(pc.starts_with(cells, "'")).as_py():
        return pd.Series(text).map(unescape_formula, na_action="ignore").astype("str").array
    return text


def mask_markers(cells: pa.Array, markers: pa.Array, first_bytes: Mask) -> pa.Array:
    """Empty the cells that are among `markers`. `first_bytes` marks the bytes that start those."""
    offsets, content = _get_buffers(cells)
    if not len(content) or not first_bytes.take(content.take(offsets[:-1], mode="clip")).any():
        return cells
    return _set_null(cells, pc.is_in(cells, markers))


def _set_null(cells: pa.Array, mask: pa.Array) -> pa.Array:
    """Empty the masked cells. Unlike `if_else`, `filter` also removes their bytes."""
    if not mask.true_count:
        return cells
    return cells.filter(pc.or_kleene(pc.invert(mask), _NULL), null_selection_behavior="emit_null")


def _contains_text(cells: pa.Array, text: str) -> bool:
    return bool(pc.any(pc.match_substring(cells, text)).as_py())


def _matches_any(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _matches_all(cells: pa.Array, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (cells[:_PROBE_SIZE], cells)
    )
