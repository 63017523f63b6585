"""Run-time validation of options whose type is a `Literal`."""

from typing import TypeAliasType, TypeForm, get_args

from proficio.errors import validate_choice

_SEPARATORS = str.maketrans("_ ", "--")


def get_choices[T](choice_type: TypeForm[T]) -> tuple[T, ...]:
    """Return the values of a `Literal` type, or of an alias of one."""
    if isinstance(choice_type, TypeAliasType):
        return get_args(choice_type.__value__)
    return get_args(choice_type)


def parse_choice[T: str](option: str, value: object, choice_type: TypeForm[T]) -> T:
    """Return the member of `choice_type` that `value` spells.

    Letter case is ignored, and hyphens, underscores and spaces are equivalent.

    Raises:
        ProficioError: If no member matches. The message names `option` and lists the choices.
    """
    choices = {_normalize_spelling(choice): choice for choice in get_choices(choice_type)}
    return validate_choice(option, choices.get(_normalize_spelling(value), value), choices.values())


def _normalize_spelling(value: object) -> str:
    return str(value).strip().lower().translate(_SEPARATORS)
