"""The layout, labels and missing values in an SPSS syntax file that reads fixed-width text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import batched

from proficio.codebook import Code, Variable
from proficio.errors import ProficioError
from proficio.io.fixed_width import FixedWidthField

_TOKEN = re.compile(
    r"""
      "(?:[^"\n]|"")*" | '(?:[^'\n]|'')*'       # string; a doubled quote is literal
    | /\*[^\n]*?(?:\*/|$)                       # comment
    | \.(?=[ \t\r]*$)                           # command terminator
    | -?(?:\d+(?:\.\d+)?|\.\d+)                 # number
    | [A-Za-z_$@\#](?:[\w$@\#]|\.(?=\w))*       # name
    | \S
    """,
    re.VERBOSE | re.MULTILINE | re.ASCII,
)
# SPSS accepts abbreviated command names.
_COMMAND = re.compile(
    r"^[ \t]*(DATA\s+LIST|GET\s+DATA|VAR\w*\s+LAB\w*|(?:ADD\s+)?VAL\w*\s+LAB\w*|MIS\w*\s+VAL\w*)\b",
    re.IGNORECASE | re.MULTILINE,
)
_DATA_LIST_ENTRY = re.compile(
    r"(?P<names>(?:[A-Za-z_$@#]\S* )+)(?P<first>\d+)(?: - ?(?P<last>\d+))?"
    r"(?: \( (?P<format>[^()]*) \))?(?: |$)",
    re.ASCII,
)
_GET_DATA_ENTRY = re.compile(r"([A-Za-z_]\S*) (\d+) - ?(\d+) ([A-Za-z])")
_MAX_LINE_WIDTH = 100_000
_MAX_DECIMALS = 20
_MAX_MISSING_RANGE = 1_000


def parse_spss_syntax(text: str, filename: str) -> list[FixedWidthField]:
    """Return the fields of the first DATA LIST or GET DATA, with labels and missing values."""
    fields: dict[str, FixedWidthField] = {}
    for command, tokens in _iterate_commands(text):
        try:
            if not command.startswith(("DATA", "GET")):
                _apply_dictionary_command(fields, command, tokens)
            elif not fields:
                parse = _parse_data_list if command.startswith("DATA") else _parse_get_data
                fields = {field.name.upper(): field for field in parse(tokens)}
        except (ValueError, IndexError, OverflowError) as error:
            raise ProficioError(
                f"Cannot read the {command} command of {filename} ({error}). The file may be "
                "truncated."
            ) from error
    if not fields:
        raise ProficioError(
            f"{filename} has no DATA LIST command with columns. Pass the SPSS syntax."
        )
    for field in fields.values():
        has_valid_range = 0 <= field.start < field.end <= _MAX_LINE_WIDTH
        if not has_valid_range or not 0 <= field.decimals <= _MAX_DECIMALS:
            raise ProficioError(
                f"{filename} gives {field.name} impossible columns or decimals: "
                f"{field.start + 1}-{field.end}, with {field.decimals} decimals."
            )
    return list(fields.values())


def _iterate_commands(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each supported command, with its tokens up to its terminator or the next one."""
    commands = list(_COMMAND.finditer(text))
    ends = [command.start() for command in commands[1:]] + [len(text)]
    for command, end in zip(commands, ends, strict=False):
        tokens = []
        for match in _TOKEN.finditer(text, command.end(), end):
            if match[0] == ".":
                break
            if not match[0].startswith("/*"):
                tokens.append(match[0])
        yield " ".join(command[1].upper().split()), tokens


def _is_name(token: str) -> bool:
    return token[0].isalpha() or token[0] in "_$@#"


def _is_string(token: str) -> bool:
    return len(token) > 1 and token[0] in "'\""


def _parse_string(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote + quote, quote).strip()


def _parse_data_list(tokens: list[str]) -> Iterator[FixedWidthField]:
    """Parse `NAME 1-3 (A)`, `NAME 4-9 (F,2)`, or several names that share a range equally."""
    body = " ".join(token for token in tokens[tokens.index("/") + 1 :] if not _is_string(token))
    body = body.removeprefix("1 ")  # the optional record number
    position = 0
    while position < len(body):
        if not (entry := _DATA_LIST_ENTRY.match(body, position)):
            raise ValueError(f"at {body[position : position + 30]!r}")
        position = entry.end()
        names = _expand_name_range(entry["names"].split())
        start = int(entry["first"]) - 1
        width = (int(entry["last"] or entry["first"]) - start) // len(names)
        field_format = entry["format"] or ""
        decimals = re.search(r"(?:^|[,.] ?)(\d+)$", field_format)
        for index, name in enumerate(names):
            yield FixedWidthField(
                name=name,
                start=start + index * width,
                width=width,
                decimals=int(decimals[1]) if decimals else 0,
                is_text=field_format.upper().startswith("A"),
            )


def _expand_name_range(names: list[str]) -> list[str]:
    """Expand `W1 TO W80` to its 80 names, and return any other list unchanged."""
    if len(names) != 3 or names[1].upper() != "TO":
        return names
    first, last = (re.fullmatch(r"(?P<stem>.*?)(?P<number>\d{1,4})", name) for name in names[::2])
    if not first or not last or int(first["number"]) > int(last["number"]):
        raise ValueError(f"at {' '.join(names)!r}")
    numbers = range(int(first["number"]), int(last["number"]) + 1)
    return [first["stem"] + str(number).zfill(len(first["number"])) for number in numbers]


def _parse_get_data(tokens: list[str]) -> Iterator[FixedWidthField]:
    """Parse `NAME 0-2 A3`. Columns count from 0, and decimals are never implied."""
    body = " ".join(tokens[[token.upper() for token in tokens].index("VARIABLES") :])
    for name, first, last, field_type in _GET_DATA_ENTRY.findall(body):
        yield FixedWidthField(
            name=name,
            start=int(first),
            width=int(last) - int(first) + 1,
            is_text=field_type.upper() == "A",
        )


def _apply_dictionary_command(
    fields: dict[str, FixedWidthField], command: str, tokens: list[str]
) -> None:
    """Apply VARIABLE LABELS, VALUE LABELS or MISSING VALUES to `fields`, in place."""
    is_missing_values = command.startswith("MIS")
    for names, values in _iterate_value_lists(
        tokens, list(fields), parenthesized=is_missing_values
    ):
        for name in names:
            field = fields[name]
            if is_missing_values:
                variable = replace(field.variable, missing=_parse_missing_values(field, values))
            elif command.startswith("VAR"):
                variable = replace(field.variable, label=_parse_string(values[0]))
            else:
                variable = _add_value_labels(field, values)
            fields[name] = replace(field, variable=variable)


def _iterate_value_lists(
    tokens: list[str], field_names: list[str], *, parenthesized: bool
) -> Iterator[tuple[list[str], list[str]]]:
    """Yield each run of names that are in `field_names`, with the values that follow it.

    If `parenthesized`, a keyword such as THRU is a value when it is inside parentheses.
    """
    field_indices = {name: index for index, name in enumerate(field_names)}
    names: list[str] = []
    values: list[str] = []
    is_in_parentheses, previous_word = False, ""
    for token in [*tokens, "END"]:  # The sentinel name flushes the last list.
        word = token.upper()
        if parenthesized and token in ("(", ")"):
            is_in_parentheses = token == "("
        elif is_in_parentheses or not _is_name(token):
            if previous_word == "+" and values and _is_string(token) and _is_string(values[-1]):
                values[-1] = '"' + values[-1][1:-1] + token[1:]  # concatenation
            elif token not in ("/", ",", "+"):
                values.append(token)
        else:
            if values:
                yield names, values
                names, values = [], []
            if word in field_indices and previous_word == "TO" and names:
                names += field_names[field_indices[names[-1]] + 1 : field_indices[word] + 1]
            elif word in field_indices:
                names.append(word)
            elif word == "ALL":
                names += field_names
        previous_word = word


def _parse_code(field: FixedWidthField, token: str) -> Code | None:
    """Return `token` as a value of the field's type, or None if it cannot be one."""
    text = _parse_string(token) if _is_string(token) else token
    if field.is_text:
        return text
    return float(text) if re.fullmatch(r"-?\d*\.?\d+", text) else None


def _add_value_labels(field: FixedWidthField, values: list[str]) -> Variable:
    labels = dict(field.variable.values)
    for pair in batched(values, 2, strict=False):
        if len(pair) == 2 and (code := _parse_code(field, pair[0])) is not None:
            labels[code] = _parse_string(pair[1])
    return replace(field.variable, values=labels)


def _parse_missing_values(field: FixedWidthField, values: list[str]) -> tuple[Code, ...]:
    """Return the listed codes, and the integers in a range `low THRU high`."""
    codes = [_parse_code(field, token) for token in values if not _is_name(token)]
    words = [token.upper() for token in values]
    if "THRU" in words:
        index = words.index("THRU")
        low, high = (
            None if _is_name(word) else _parse_code(field, word)
            for word in words[index - 1 : index + 2 : 2]
        )
        if isinstance(low, float) and isinstance(high, float) and high - low <= _MAX_MISSING_RANGE:
            codes += map(float, range(int(low) + 1, int(high)))
        elif not field.is_text:
            raise ValueError(f"the range of {field.name} is open or too wide; list its codes")
    return tuple(dict.fromkeys(code for code in codes if code is not None))
