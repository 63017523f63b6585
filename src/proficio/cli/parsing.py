"""Conventions that all commands share: list values, flags, and options as keyword arguments."""

from collections.abc import Iterable, Sequence
from inspect import Parameter as SignatureParameter
from typing import Annotated, Any

from cyclopts import Parameter, Token

from proficio.errors import ProficioError


def _format_default(value: object) -> str | None:
    """Return the default to show in `--help`, or None if it only means "not set"."""
    if value is None or value is False or value is SignatureParameter.empty:
        return None
    if isinstance(value, tuple):
        return " ".join(map(str, value)) or None
    return str(value)


# A list option consumes the values up to the next option, and a flag has no --no- form.
DEFAULT_PARAMETER = Parameter(consume_multiple=True, negative=(), show_default=_format_default)


def split_values(texts: Iterable[str]) -> tuple[str, ...]:
    """Split list values at commas, so that `a,b` is equivalent to `a b`."""
    return tuple(part.strip() for text in texts for part in text.split(",") if part.strip())


def split_assignment(text: str, option: str, syntax: str) -> tuple[str, str]:
    """Split a `NAME=VALUE` argument of `option`. `syntax` describes it in the error message."""
    name, _, value = text.partition("=")
    if not name or not value:
        raise ProficioError(f"Write {option} as {syntax}; got {text!r}.")
    return name, value


def to_arguments(*option_groups: object) -> dict[str, Any]:
    """Return the fields of options dataclasses as keyword arguments, with lists of names split."""
    arguments = {name: value for group in option_groups for name, value in vars(group).items()}
    for name, value in arguments.items():
        if isinstance(value, tuple) and all(isinstance(element, str) for element in value):
            arguments[name] = split_values(value)
    return arguments


def _parse_numbers(_annotation: object, tokens: Sequence[Token]) -> tuple[float, ...]:
    return tuple(map(float, split_values(token.value for token in tokens)))


NUMBER_LIST = Parameter(converter=_parse_numbers)
JsonFlag = Annotated[bool, Parameter(help="Print the table as a JSON list of records.")]
