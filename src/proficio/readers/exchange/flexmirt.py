"""flexMIRT's parameter file, `-prm.txt`.

An item's line has 1, its label, its group, the number of dimensions, its model and its number of
categories, and then the parameters. A group's line starts with 0.
"""

import re
from collections.abc import Iterator

import numpy as np
lazy from scipy.special import expit

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.readers.exchange.logits import LogitItem

_THREE_PL, _GRADED, _NOMINAL = 1, 2, 3
_TREND, _IDENTITY, _USER_DEFINED = 0, 1, 2
_FIRST_LINE = re.compile(r"\s*[01][ \t]+\S+([ \t]+\d+){4}[ \t]+-?[\d.]+")
_ENGINE_TITLE = re.compile(r"\s*flexMIRT")


def is_flexmirt_text(text: str) -> bool:
    """Return whether `text` starts as one of flexMIRT's files does."""
    return bool(_FIRST_LINE.match(text) or _ENGINE_TITLE.match(text))


def parse_flexmirt_text(text: str, filename: str) -> list[LogitItem]:
    """Return the items of every group."""
    if _ENGINE_TITLE.match(text):
        raise ProficioError(
            f"{filename} is flexMIRT's printed output, which is rounded. Pass the file -prm.txt, "
            "which SavePRM = Yes writes."
        )
    items = []
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.split()
        if fields[:1] in ([], ["0"]):
            continue
        try:
            values = iter(map(float, fields[2:]))
            items.append(_parse_item(fields[1], values))
            if fields[0] != "1" or next(values, None) is not None:
                raise ValueError("unexpected fields")
        except (ValueError, IndexError, OverflowError) as error:
            raise ProficioError(
                f"Line {number} of {filename} is not a flexMIRT item of the 3PL, graded or "
                f"nominal model: {line[:40]!r}."
            ) from error
    return items


def _read_values(values: Iterator[float], count: int) -> Floats:
    taken = np.array([value for _, value in zip(range(count), values, strict=False)])
    if count < 1 or len(taken) < count:
        raise ValueError("too few fields")
    return taken


def _parse_item(name: str, values: Iterator[float]) -> LogitItem:
    _, dimension_count, model, category_count = map(int, _read_values(values, 4))
    if model == _THREE_PL:
        guessing_logit, intercept, *slopes = _read_values(values, 2 + dimension_count).tolist()
        return LogitItem(name, tuple(slopes), (intercept,), guessing=expit(guessing_logit))
    if model == _GRADED:
        intercepts = tuple(_read_values(values, category_count - 1))
        return LogitItem(
            name, tuple(_read_values(values, dimension_count)), intercepts, is_graded=True
        )
    if model != _NOMINAL:
        raise ValueError("unknown model")
    scores = _expand_contrasts(values, category_count, is_scoring=True)
    slopes = _read_values(values, dimension_count).tolist()
    intercepts = _expand_contrasts(values, category_count, is_scoring=False)
    return LogitItem(name, tuple(slopes), intercepts, scores=scores)


def _expand_contrasts(
    values: Iterator[float], category_count: int, *, is_scoring: bool
) -> tuple[float, ...]:
    """Read a basis and its contrasts, and return the values of the categories after the first.

    The bases are those of Thissen, Cai and Bock (2010).
    """
    kind, step_count = _read_values(values, 1)[0], category_count - 1
    if kind == _USER_DEFINED:
        basis = _read_values(values, category_count * step_count).reshape(
            category_count, step_count
        )
    contrasts = _read_values(values, step_count)
    categories = np.arange(category_count)
    if kind == _TREND:
        basis = np.sin(np.pi * np.outer(categories, np.arange(step_count)) / step_count)
        basis[:, 0] = categories
    elif kind == _IDENTITY and is_scoring:
        basis = np.eye(category_count, step_count)
        basis[0, 0], basis[-1, 0] = 0, step_count
    elif kind == _IDENTITY:
        basis = np.eye(category_count, step_count, -1)
    elif kind != _USER_DEFINED:
        raise ValueError("unknown basis")
    expanded = basis @ contrasts
    return tuple((expanded[1:] - expanded[0]).tolist())
