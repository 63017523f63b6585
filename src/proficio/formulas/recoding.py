"""Recoding a variable by a mapping from its labels or codes to new values, or into intervals."""

from itertools import pairwise
from types import EllipsisType

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.formulas.comparisons import compare_values
from proficio.formulas.values import (
    Categories,
    Numbers,
    Value,
    ValueMapping,
    convert_to_literal,
    convert_to_numbers,
    describe_value,
    find_missing,
)
from proficio.numerics.arrays import Ints, Mask
lazy from proficio.formulas.syntax import Literal

# The first, inner and last intervals, if they are closed on the left and if on the right.
_INTERVAL_NAMES = (
    ("Under {}", "{} to under {}", "{} or more"),
    ("Up to {}", "Over {} to {}", "Over {}"),
)


def build_mapping(*parts: Value) -> ValueMapping:
    """Pair the alternating keys and values of a literal."""
    return ValueMapping(tuple(zip(parts[::2], parts[1::2], strict=True)))


def recode_values(
    value: Value, mapping: Value, /, default: Value | EllipsisType = ...
) -> Numbers | Categories:
    """Return each row's new value: numbers, or a factor whose levels are in the mapping's order.

    A key is a label, a code, None for the missing rows, or a list of those. Other values become
    `default`. Without one they are kept, which requires new values of the variable's own type.
    """
    if not isinstance(mapping, ValueMapping) or not mapping.pairs:
        raise ProficioError(
            "recode needs a mapping, as in recode(x, {1: 'low', (2, 3): 'high'}); got "
            f"{describe_value(mapping)}."
        )
    if not isinstance(value, Numbers | Categories) or not find_missing(value).ndim:
        raise ProficioError(f"recode needs a variable; got {describe_value(value)}.")
    new_values = [_get_constant(new) for _, new in mapping.pairs]
    pair_index = _match_rows(value, mapping)
    is_unlisted = (pair_index < 0) & ~find_missing(value)
    if default is not ...:
        pair_index[is_unlisted] = len(new_values)
        return _build_column([*new_values, _get_constant(default)], pair_index)
    if not is_unlisted.any():
        return _build_column(new_values, pair_index)
    return _keep_unlisted(value, new_values, pair_index, is_unlisted)


def cut_values(
    value: Value, bounds: Value, /, labels: Value = None, right: Value = False
) -> Numbers | Categories:
    """Return each row's interval between `bounds`, with one below and one above them all.

    A value on a bound belongs to the higher interval, or with `right` to the lower one.
    """
    edges = list(map(_get_constant, bounds if isinstance(bounds, list) else [bounds]))
    numbers = [edge for edge in edges if isinstance(edge, int | float)]
    if not isinstance(bounds, list) or not edges or edges != sorted(set(numbers)):
        raise ProficioError(
            f"cut needs a list of increasing numbers, as in cut(x, [5, 10]); got {edges}. For "
            "groups of equal size, use ntile."
        )
    is_right_closed = bool(_get_constant(right))
    names: list[Literal] = [*_name_intervals(list(map(format_code, numbers)), is_right_closed)]
    if labels is not None:
        if not isinstance(labels, list) or len(labels) != len(names):
            raise ProficioError(f"cut needs {len(names)} labels, one more than it has bounds.")
        names = list(map(_get_constant, labels))
    values = convert_to_numbers(value).values
    indices = np.searchsorted(numbers, values, "left" if is_right_closed else "right")
    return _build_column(names, np.where(np.isnan(values), -1, indices))


def _name_intervals(bounds: list[str], is_right_closed: bool) -> list[str]:
    first, middle, last = _INTERVAL_NAMES[is_right_closed]
    inner = (middle.format(*pair) for pair in pairwise(bounds))
    return [first.format(bounds[0]), *inner, last.format(bounds[-1])]


def _get_constant(value: Value) -> Literal:
    if isinstance(constant := convert_to_literal(value), str | int | float | None):
        return constant
    raise ProficioError(f"A mapping holds constants; got {describe_value(value)}.")


def _match_rows(value: Numbers | Categories, mapping: ValueMapping) -> Ints:
    """Return the index of the pair that each row matches, or -1."""
    pair_index = np.full(find_missing(value).shape, -1)
    for index, (keys, _) in enumerate(mapping.pairs):
        for key in map(_get_constant, keys if isinstance(keys, list) else [keys]):
            is_match = (
                find_missing(value) if key is None else compare_values("==", value, key).values == 1
            )
            if (is_match & (pair_index >= 0) & (pair_index != index)).any():
                raise ProficioError(f"The mapping has more than one new value for {key!r}.")
            pair_index[is_match] = index
    return pair_index


def _keep_unlisted(
    value: Numbers | Categories, new_values: list[Literal], pair_index: Ints, is_unlisted: Mask
) -> Numbers | Categories:
    """Return the recoded column, in which the rows in `is_unlisted` keep their values."""
    has_text = any(isinstance(each, str) for each in new_values)
    has_numbers = any(isinstance(each, int | float) for each in new_values)
    if isinstance(value, Numbers) and not has_text:
        recoded = convert_to_numbers(_build_column(new_values, pair_index))
        kind = max(value.kind, recoded.kind, key="bif".index)
        return Numbers(np.where(is_unlisted, value.values, recoded.values), kind)
    if isinstance(value, Categories):
        kept, kept_index = np.unique(value.indices[is_unlisted], return_inverse=True)
        old_values = value.levels[kept].tolist()
    else:
        kept, kept_index = np.unique(value.values[is_unlisted], return_inverse=True)
        old_values = kept.tolist()
    if isinstance(value, Numbers) or has_numbers:
        raise ProficioError(
            f"The mapping of {describe_value(value)} lacks {format_values(old_values)}. List "
            "every value, or give the others one with default=, which may be None."
        )
    pair_index[is_unlisted] = len(new_values) + kept_index
    new_values = [*new_values, *map(format_code, old_values)]
    # A partial mapping merges or renames levels, which keep the order of the old ones.
    first_levels = pd.Series(value.indices).groupby(pair_index).min()
    ranks = first_levels.reindex(range(len(new_values)), fill_value=len(value.levels))
    order = np.argsort(ranks.to_numpy(), kind="stable")
    pair_index = np.append(np.argsort(order), -1)[pair_index]
    return _build_column([new_values[index] for index in order], pair_index)


def _build_column(new_values: list[Literal], indices: Ints) -> Numbers | Categories:
    """Return `new_values[indices]`. An index of -1 and a value of None are missing."""
    constants = [each for each in new_values if each is not None]
    if not any(isinstance(each, str) for each in constants):
        numbers = [convert_to_numbers(each) for each in (*new_values, None)]
        kind = max((each.kind for each in numbers), key="bif".index)
        return Numbers(np.array([each.values for each in numbers])[indices], kind)
    if not all(isinstance(each, str) for each in constants):
        raise ProficioError(
            f"The new values must be all text or all numbers; got {format_values(constants)}."
        )
    levels = pd.Index(dict.fromkeys(constants), dtype="str")
    return Categories(levels.get_indexer([*new_values, None])[indices], levels, False)
