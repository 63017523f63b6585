"""Case-insensitive lookup of names, with suggestions for a name that is unknown."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from proficio.errors import ProficioError, format_values


class CaseInsensitiveIndex:
    """A set of names of one kind, such as variables or scales."""

    def __init__(self, names: Iterable[str], kind: str) -> None:
        self._kind = kind
        self._spellings: dict[str, list[str]] = {}
        for name in names:
            self._spellings.setdefault(name.casefold(), []).append(name)

    def __contains__(self, name: object) -> bool:
        return str(name).casefold() in self._spellings

    def find(self, name: str) -> str:
        """Return the stored spelling of `name`. An exact match wins over one in another case."""
        spellings = self._spellings.get(str(name).casefold())
        if not spellings:
            raise ProficioError(f"Unknown {self._kind} {name!r}. {self._suggest_names(str(name))}")
        if name in spellings:
            return name
        if len(spellings) > 1:
            raise ProficioError(f"{name!r} could be {' or '.join(spellings)}. Type its exact case.")
        return spellings[0]

    def _suggest_names(self, name: str) -> str:
        matches = get_close_matches(name.casefold(), self._spellings, n=3)
        if matches:
            return f"Did you mean {' or '.join(self._spellings[key][0] for key in matches)}?"
        known = [spellings[0] for spellings in self._spellings.values()]
        return f"Known: {format_values(known, 12)}." if known else "There is none."


def as_tuple(values: object) -> tuple[Any, ...]:
    """One value or several as a tuple. Text is one value."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return tuple(values)
    return (values,)


def as_names(value: object) -> tuple[str, ...]:
    """No name, one name or several, as a tuple."""
    return () if value is None else tuple(map(str, as_tuple(value)))
