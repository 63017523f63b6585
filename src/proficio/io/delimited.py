"""CSV and its relatives. Arrow parses the cells as text, and `type_inference` converts them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from proficio.errors import ProficioError
from proficio.io.escaping import unescape_formula
from proficio.io.options import ParseOptions
from proficio.io.parsing import layout
from proficio.io.parsing.layout import Origin
from proficio.io.parsing.numerals import MISSING_MARKERS
from proficio.io.parsing.type_inference import TypeRules, build_frame, convert_columns, mask_markers
from proficio.io.paths import decode_text, wrap_read_errors
from proficio.io.raw_table import TableSelection

MAX_LINE_COUNT = 50_000_000
_SEPARATORS = ("\t", ";", "|", ",")
_BLOCK_SIZE = 1 << 22
_FOOTER_SIZE = 1 << 14
_SCAN_SIZE = 1 << 17  # bytes whose masks stay in the CPU cache
_LINE_FEED, _RETURN = ord("\n"), ord("\r")
# A record, with the number of the line on which it starts.
type Record = tuple[int, list[str]]


def read_delimited(path: Path, selection: TableSelection) -> pd.DataFrame:
    """Read the columns that `selection` picks, with its parse options and column roles."""
    options = selection.options
    with wrap_read_errors(path, "a text file"):
        content = _read_utf8(path, options)
    try:
        separator, first_line = _find_separator(content, path, options)
        content = _remove_spaces_before_quotes(content, separator)
        if options.last_row is None:
            content = _remove_footnotes(content, separator, path.name)
        return _TextTable(content, separator, first_line, path.name, options).read(selection)
    except (csv.Error, pa.ArrowInvalid) as error:
        raise ProficioError(
            f"{path.name} is not a regular table ({str(error).strip()[:200]}). Check its quotes, "
            "or pass separator= (--separator)."
        ) from error


class _TextTable:
    """UTF-8 content whose header and width are known."""

    def __init__(
        self, content: bytes, separator: str, first_line: int, name: str, options: ParseOptions
    ) -> None:
        self._content, self._separator, self._name = content, separator, name
        self._options, self._has_quotes = options, b'"' in content
        records = _iterate_records(content, separator, options.header_row or first_line)
        sample = list(islice(records, layout.SAMPLE_ROW_COUNT))
        rows = [cells for _, cells in sample]
        if options.header_row is None:
            header = layout.find_header(rows, Origin(name, "line", lambda k: sample[k][0]))
        elif rows and not _is_blank(rows[0]):
            header = 0
        else:
            raise ProficioError(f"header_row={options.header_row} is an empty line of {name}.")
        self._names = [unescape_formula(cell.strip()) for cell in rows[header]]
        self._body_line = sample[header + 1][0] if header + 1 < len(sample) else None
        self._body_sample = [row for row in rows[header + 1 :] if not _is_blank(row)]
        # R and Study.write quote all text, so that a bare NA is missing and a quoted one is not.
        header_line = next(islice(_iterate_lines(content), sample[header][0] - 1, None))
        self._quotes_text = header_line.startswith('"') or (self._has_quotes and b'"NA"' in content)
        # The header, or else every row, may end with separators that delimit nothing.
        width = layout.get_modal_width(self._body_sample or [self._names])
        if not any(self._names[width:]) and all(
            len(row) == width and _is_blank(row[len(self._names) :]) for row in self._body_sample
        ):
            self._names = (self._names + [""] * width)[:width]

    def read(self, selection: TableSelection) -> pd.DataFrame:
        selected = set(selection.select_columns(self._names))
        indices = [k for k, name in enumerate(self._names) if name in selected]
        names = [self._names[k] for k in indices]
        if not indices or self._body_line is None:
            return pd.DataFrame(columns=[name for name in names if name])
        columns = self._parse_cells(indices)
        origin = Origin(self._name, "line", self._get_line_number)
        if not self._options.multiline and self._has_quotes:
            self._reject_stray_quotes(columns, origin)
        if selection.missing_markers is not None:
            columns = self._mask_markers(columns, names, selection.missing_markers)
        if self._options.last_row is None and selection.column_filter is None:
            count = layout.count_data_rows(
                columns, origin, has_person_rows=selection.has_person_rows
            )
            columns = [column[:count] for column in columns] if count < len(columns[0]) else columns
        rules = TypeRules(
            origin,
            selection.roles,
            self._options.decimal,
            expects_comma=self._separator == ";",
            na_is_resolved=self._quotes_text,
            unescapes=True,
        )
        return build_frame(convert_columns(columns, names, rules), names)

    def _parse_cells(self, indices: Sequence[int]) -> list[pa.Array]:
        def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
            return "error" if row.text.strip(f" \t{self._separator}") else "skip"

        keys = [str(k) for k in range(len(self._names))]
        offset = _find_line_offset(self._content, self._body_line or 1)
        try:
            columns = arrow_csv.read_csv(
                pa.py_buffer(self._content).slice(offset),
                arrow_csv.ReadOptions(column_names=keys, use_threads=False, block_size=_BLOCK_SIZE),
                arrow_csv.ParseOptions(
                    delimiter=self._separator,
                    newlines_in_values=self._has_quotes,  # costs a second pass over the content
                    pad_short_rows=self._options.pad_rows,
                    invalid_row_handler=handle_invalid_row,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    default_column_type=pa.string(),
                    include_columns=[keys[k] for k in indices],
                    null_values=[*MISSING_MARKERS, *(["NA"] if self._quotes_text else [])],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            ).columns
        except pa.ArrowInvalid:
            self._reject_irregular_row()
            raise
        # One at a time, so that each column reuses the memory of the chunks before it.
        for k in range(len(columns)):
            columns[k] = columns[k].combine_chunks()
        return columns

    def _mask_markers(
        self,
        columns: list[pa.Array],
        names: Sequence[str],
        get_markers: Callable[[str], tuple[str, ...]],
    ) -> list[pa.Array]:
        """Empty the default markers if the first rows have any, except in columns with others."""
        default_markers = get_markers("")
        if all(set(default_markers).isdisjoint(row) for row in self._body_sample):
            return columns
        markers = pa.array(default_markers)
        first_bytes = np.isin(range(256), [marker.encode()[0] for marker in default_markers])
        return [
            mask_markers(column, markers, first_bytes)
            if get_markers(name) == default_markers
            else column
            for column, name in zip(columns, names, strict=True)
        ]

    def _iterate_body(self) -> Iterator[Record]:
        return _iterate_records(self._content, self._separator, self._body_line or 1)

    def _is_row(self, cells: Sequence[str]) -> bool:
        width = len(self._names)
        return len(cells) == width or (self._options.pad_rows and 0 < len(cells) < width)

    def _get_line_number(self, row_index: int) -> int:
        lines = (line for line, cells in self._iterate_body() if self._is_row(cells))
        return next(islice(lines, row_index, None), 0)

    def _reject_irregular_row(self) -> None:
        width = len(self._names)
        for line, cells in self._iterate_body():
            if not self._is_row(cells) and not _is_blank(cells):
                cause = "Quote cells that contain the separator, and name every column"
                if any("\n" in cell or "\r" in cell for cell in cells):
                    cause = "A quote opens in this line and does not close in it: correct it"
                elif len(cells) == width + 1:
                    cause = f"That is one cell more than its header. {cause}"
                elif len(cells) < width:
                    cause = (
                        "It is truncated or lacks a separator. If short rows only omit their last, "
                        "empty cells, pass pad_rows=True (--pad-rows). Otherwise correct it"
                    )
                raise ProficioError(
                    f"{self._name} is not a regular table: line {line} has {len(cells)} cells, "
                    f"not {width}. {cause}, or pass separator= (read as "
                    f"{self._separator!r}), header_row= or last_row= (--separator, --header-row, "
                    "--last-row)."
                )

    def _reject_stray_quotes(self, columns: Sequence[pa.Array], origin: Origin) -> None:
        """Refuse a quoted cell that holds a whole row's separators for each of its line breaks."""
        line_count = _count_line_breaks(self._content) + (self._content[-1] not in b"\r\n")
        if line_count - (self._body_line or 1) < len(columns[0]):  # Each row has one line.
            return
        for column in columns:
            if not pc.any(pc.match_substring_regex(column, "[\r\n]")).as_py():
                continue
            breaks = pc.count_substring_regex(pc.utf8_rtrim_whitespace(column), "[\r\n]+")
            separators = pc.count_substring(column, self._separator)
            holds_rows = pc.greater_equal(separators, pc.multiply(breaks, len(self._names) - 1))
            row = pc.index(pc.and_(pc.greater(breaks, 0), holds_rows), True).as_py()
            if row >= 0:
                raise ProficioError(
                    f"{origin.describe_row(row)}: a quote opens a cell that takes in the following "
                    "rows. Remove the stray quote, or pass multiline=True (--multiline) if the "
                    "cell does span lines."
                )


def _read_utf8(path: Path, options: ParseOptions) -> bytes:
    """Return the file's content to `last_row`, as UTF-8 without a byte-order mark."""
    content = path.read_bytes()
    if options.encoding or not content.isascii():
        content = decode_text(content, options.encoding or "utf-8", path.name).encode()
    if b"\0" in content[:2]:
        raise ProficioError(
            f"{path.name} is not {options.encoding or 'UTF-8'} text: line 1 has NUL bytes. Pass "
            "encoding= (--encoding), such as 'utf-16-le', or give it its real format's extension."
        )
    if not content or content.isspace():
        raise ProficioError(f"{path.name} is empty.")
    if len(content) > MAX_LINE_COUNT and (count := _count_line_breaks(content)) > MAX_LINE_COUNT:
        raise ProficioError(
            f"{path.name} has {count:,} lines, which is over the limit of {MAX_LINE_COUNT:,}. "
            "Split it, or save it as Parquet."
        )
    if options.last_row is not None:
        return content[: _find_line_offset(content, options.last_row + 1)]
    return content


def _count_line_breaks(content: bytes) -> int:
    """Count LF, CR and CRLF. NumPy is faster than `bytes.count`."""
    codes = np.frombuffer(content, np.uint8)
    has_returns, count = b"\r" in content, 0
    for start in range(0, len(codes), _SCAN_SIZE):
        chunk = codes[start : start + _SCAN_SIZE]
        count += int(np.count_nonzero(chunk == _LINE_FEED))
        if has_returns:
            is_return, following = chunk == _RETURN, codes[start + 1 : start + 1 + _SCAN_SIZE]
            is_return[: len(following)] &= following != _LINE_FEED
            count += int(np.count_nonzero(is_return))
    return count


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def _find_line_offset(content: bytes, line_number: int) -> int:
    return sum(len(line.encode()) for line in islice(_iterate_lines(content), line_number - 1))


def _iterate_records(content: bytes, separator: str, first_line: int) -> Iterator[Record]:
    reader = csv.reader(islice(_iterate_lines(content), first_line - 1, None), delimiter=separator)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise csv.Error(f"line {line}: {error}") from error


def _is_blank(cells: Sequence[str]) -> bool:
    return not any(map(str.strip, cells))


def _find_separator(content: bytes, path: Path, options: ParseOptions) -> tuple[str, int]:
    """Return the separator, and the number of the first line after any `sep=` declaration.

    It is the one that splits the most lines evenly. A tie is an error.
    """
    start = (options.header_row or 1) - 1
    if declared := re.match(rb'"?sep=([^\r\n"\x00\x80-\xff])"?\s*?[\r\n]', content, re.IGNORECASE):
        return options.separator or declared[1].decode(), 2
    if options.separator:
        return options.separator, 1
    lines = list(islice(_iterate_lines(content), start, start + layout.SAMPLE_ROW_COUNT))
    text = "".join(lines)
    line_counts = {}
    for separator in (separator for separator in _SEPARATORS if separator in text):
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) for row in rows if len(row) > 1)
        line_counts[separator] = widths.total() + max(widths.values(), default=0)
    highest = max(line_counts.values(), default=0)
    best = [separator for separator, count in line_counts.items() if count == highest > 0]
    if len(best) > 1 and best[0] != "\t":
        raise ProficioError(
            f"{path.name}, line {start + 1}: the separator could be {best[0]!r} or {best[1]!r}. "
            "Pass separator= (--separator)."
        )
    return best[0] if best else ",", 1


def _remove_spaces_before_quotes(content: bytes, separator: str) -> bytes:
    """Rewrite `1, "a, b"` as `1,"a, b"`, since Arrow opens a quote only at the start of a cell."""
    if b'"' not in content or b' "' not in content or separator == " ":
        return content
    pattern = rb'("[^"]*")|(?<=%s) +(?=")' % re.escape(separator.encode())
    return re.sub(pattern, rb"\1", content)


def _remove_footnotes(content: bytes, separator: str, name: str) -> bytes:
    """Remove the last lines if they are notes without a separator, which cannot be rows."""
    end = len(content)
    notes: list[str] = []
    for line in reversed(content[-_FOOTER_SIZE:].splitlines(keepends=True)[1:]):
        text = line.decode().strip()
        if separator.encode() in line:
            layout.warn_about_footer(notes, name)
            return content[:end] if notes else content
        if text and (text.count('"') % 2 or not layout.is_note(text)):
            break
        end -= len(line)
        notes += [text] if text else []
    return content
