"""Expansion of the wildcards `*` and `?` in lists of column names."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from proficio.errors import ProficioError, format_values
from proficio.names import as_names

_DIGITS = re.compile(r"\d+")
_SORT_KEY_WIDTH = 20


def has_wildcard(pattern: str) -> bool:
    """Return whether `pattern` contains `*` or `?`."""
    return "*" in pattern or "?" in pattern


def is_pattern_list(value: object) -> bool:
    """Return whether `value` is a text, or a list or tuple of texts, with a wildcard."""
    texts = value if isinstance(value, list | tuple) else [value]
    return all(isinstance(x, str) for x in texts) and any(has_wildcard(str(x)) for x in texts)


def expand_column_patterns(patterns: str | Iterable[str] | None, names: Iterable[str]) -> list[str]:
    """Replace each pattern that has a wildcard by the `names` that match it, in numeric order.

    Matching ignores letter case. A pattern without a wildcard is returned unchecked.

    Raises:
        ProficioError: If a pattern with a wildcard matches no name.
    """
    columns = list(names)
    expanded = []
    for pattern in as_names(patterns):
        if pattern in columns or not has_wildcard(pattern):
            expanded.append(pattern)
            continue
        matches = [name for name in columns if fnmatchcase(name.upper(), pattern.upper())]
        if not matches:
            raise ProficioError(f"No column matches {pattern!r}.")
        expanded += sorted(matches, key=_pad_numbers)
    return expanded


def expand_numbered_patterns(
    patterns: str | Iterable[str] | None, names: Iterable[str]
) -> list[str]:
    """Expand each pattern to one series of numbered columns, so that `pv*` excludes `pv_mean`."""
    if not any(map(has_wildcard, patterns := as_names(patterns))):
        return list(patterns)
    columns = list(names)
    expanded = []
    for pattern in patterns:
        matches = expand_column_patterns(pattern, columns)
        expanded += matches if matches == [pattern] else _select_series(pattern, matches)
    return expanded


def _pad_numbers(name: str) -> str:
    """Return a sort key under which `pv2` precedes `pv10`."""
    return _DIGITS.sub(lambda match: match[0].zfill(_SORT_KEY_WIDTH), name)


def _select_series(pattern: str, matches: list[str]) -> list[str]:
    """Return the matches that differ only in one number, preferring wildcards that are digits."""
    series: dict[str, list[str]] = {}
    for name in matches:
        if _DIGITS.search(name):
            series.setdefault(_DIGITS.sub("#", name.upper()), []).append(name)
    candidates = [names for names in series.values() if len(names) > 1] or list(series.values())
    digit_pattern = re.escape(pattern.upper()).replace(r"\*", r"\d*").replace(r"\?", r"\d")
    preferred = [names for names in candidates if re.fullmatch(digit_pattern, names[0].upper())]
    candidates = preferred or candidates
    if len(candidates) == 1:
        numbers_by_position = zip(*map(_DIGITS.findall, candidates[0]), strict=True)
        if sum(len(set(numbers)) > 1 for numbers in numbers_by_position) <= 1:
            return candidates[0]
    raise ProficioError(
        f"The pattern {pattern!r} must match one series of numbered columns, but matches "
        f"{format_values(matches)}. Narrow the pattern, or list the columns."
    )
