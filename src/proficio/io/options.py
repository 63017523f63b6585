"""Parse options of a table file, and the roles that decide how its columns are typed."""

import codecs
import os
from collections.abc import Collection
from dataclasses import dataclass, fields
from typing import Literal

from proficio.errors import ProficioError
from proficio.io.atomic import PathLike
from proficio.options.study import FormatSettings

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}


# What a table is read as. It names the table in errors, and selects a workbook's sheet.
type TableKind = Literal[
    "data", "responses", "joined table", "covariates",  # a row for each person or response
    "items", "keys", "scales", "parameters", "fixed", "new items",  # a row for each item or scale
]  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class ParseOptions(FormatSettings):
    """Validated options for parsing a table file. An option that is None is taken from the file."""

    def __post_init__(self) -> None:
        validate_encoding(self.encoding)
        if self.separator is not None:
            separator = _SEPARATOR_NAMES.get(str(self.separator).lower(), str(self.separator))
            if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
                raise ProficioError(
                    f"separator must be one ASCII character, or 'tab'; got {self.separator!r}."
                )
            object.__setattr__(self, "separator", separator)
        if self.decimal not in (None, ".", ","):
            raise ProficioError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        for name, number in (("header_row", self.header_row), ("last_row", self.last_row)):
            if number is not None and (type(number) is not int or not 0 < number < 2**31):
                raise ProficioError(f"{name} must be a line number, from 1; got {number!r}.")
        if self.last_row is not None and self.last_row <= (self.header_row or 1):
            raise ProficioError(f"last_row must be below the header; got {self.last_row}.")


PARSE_OPTIONS = tuple(field.name for field in fields(ParseOptions))


@dataclass(frozen=True)
class TableFile(ParseOptions):
    """A path with parse options, accepted wherever a table's path is.

    Args:
        path: The file.
        encoding: The character encoding, such as `cp1252`. By default UTF-8, or the one that an
            SPSS, Stata or SAS file declares.
        separator: The character between cells, or `tab`.
        decimal: The decimal mark, `.` or `,`. The other character then separates thousands.
        header_row: The line or sheet row with the column names, from 1.
        last_row: The last line or sheet row of the table.
        multiline: Whether a quoted cell may span lines that look like rows.
        pad_rows: Whether a row with too few cells only omits its last, empty ones.

    Raises:
        ProficioError: If an option is invalid.

    Examples:
        >>> from pathlib import Path
        >>> import proficio as pf
        >>> _ = Path("scores.csv").write_text("id;score\\n1;1.250\\n2;980,5\\n")
        >>> pf.read(pf.readers.TableFile("scores.csv", decimal=",")).data["score"].tolist()
        [1250.0, 980.5]
    """

    path: PathLike

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self)


@dataclass(frozen=True)
class ColumnRoles:
    """Columns of a text file or workbook that are typed by their role. Names match in any case.

    `text` columns are never numbers. `identifiers` are numbers only if they are plain integers.
    `answers` keep marks such as `-`, to which a scoring rule may give a meaning.
    """

    text: Collection[str] = ()
    identifiers: Collection[str] = ()
    answers: Collection[str] = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            names = frozenset(str(name).casefold() for name in getattr(self, field.name))
            object.__setattr__(self, field.name, names)

    def is_identifier(self, name: str) -> bool:
        """Whether different spellings in the column are different values."""
        return name.casefold() in self.identifiers or name.casefold() in self.text


def get_options(source: object) -> ParseOptions:
    """Return the parse options that a source carries, or the defaults."""
    return source if isinstance(source, TableFile) else ParseOptions()


def attach_options[Source](source: Source, **options: object) -> Source | TableFile:
    """Return a path with `options`, except those that it already states. A frame is unchanged."""
    options = {name: value for name, value in options.items() if value is not None}
    if not options or not isinstance(source, str | os.PathLike):
        return source
    stated = {name: value for name, value in vars(get_options(source)).items() if value}
    return TableFile(**({"path": source} | options | stated))  # type: ignore[arg-type]


def validate_encoding(encoding: str | None) -> None:
    """Refuse a name that is not that of a text encoding."""
    try:
        if encoding is not None:
            "a".encode(codecs.lookup(encoding).name)
    except (LookupError, TypeError, ValueError) as error:
        raise ProficioError(
            f"Unknown encoding={encoding!r}. Usual ones are 'utf-8', 'cp1252', 'latin-1', 'utf-16'."
        ) from error
