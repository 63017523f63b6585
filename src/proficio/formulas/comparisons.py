"""Comparisons of numbers, labelled variables and text. A missing operand gives a missing result."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from proficio import codebook
from proficio.codebook import Variable, format_code
from proficio.errors import ProficioError, format_values
from proficio.formulas.values import (
    Categories,
    Numbers,
    Times,
    Value,
    convert_to_condition,
    convert_to_literal,
    convert_to_numbers,
    convert_to_series,
    describe_value,
    find_missing,
)
from proficio.numerics.arrays import Floats, Mask

COMPARISON_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{"==": operator.eq, "!=": operator.ne, "<": operator.lt},
    **{"<=": operator.le, ">": operator.gt, ">=": operator.ge},
}
_REFLECTED_OPERATORS = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_INCLUSIVE_OPERATORS = {
    "both": (">=", "<="),
    "left": (">=", "<"),
    "right": (">", "<="),
    "neither": (">", "<"),
}


def evaluate_and(*operands: Value) -> Numbers:
    """Three-valued conjunction: false if any operand is false, else missing if any is missing."""

    def combine_pair(left: Floats, right: Floats) -> Floats:
        return np.where((left == 0) | (right == 0), 0.0, left * right)

    return Numbers(reduce(combine_pair, map(convert_to_condition, operands)), "b")


def evaluate_not(operand: Value) -> Numbers:
    return Numbers(np.asarray(1 - convert_to_condition(operand)), "b")


def evaluate_or(*operands: Value) -> Numbers:
    return evaluate_not(evaluate_and(*map(evaluate_not, operands)))


def compare_chain(*parts: Value) -> Numbers:
    """Evaluate `a, "<", b, "<=", c` as `a < b and b <= c`."""
    links = zip(parts[::2], parts[1::2], parts[2::2], strict=False)
    return evaluate_and(*(compare_values(str(symbol), a, b) for a, symbol, b in links))


def compare_range(value: Value, /, left: Value, right: Value, inclusive: str = "both") -> Numbers:
    if inclusive not in _INCLUSIVE_OPERATORS:
        raise ProficioError(
            f"inclusive must be one of {format_values(_INCLUSIVE_OPERATORS)}; got {inclusive!r}."
        )
    lower, upper = _INCLUSIVE_OPERATORS[inclusive]
    return evaluate_and(compare_values(lower, value, left), compare_values(upper, value, right))


def compare_members(value: Value, /, values: Value, *, negate: bool = False) -> Numbers:
    """Evaluate `value in values`, or `value not in values` if `negate` is set."""
    if not isinstance(values, list):
        raise ProficioError(f"in and isin take a list, as in [1, 2]; got {describe_value(values)}.")
    missing = find_missing(value)
    if isinstance(value, Categories) and not any(
        isinstance(convert_to_literal(each), Numbers | Categories | Times) for each in values
    ):
        selected = np.zeros(len(value.levels), dtype=bool)
        for each in values:
            selected |= match_levels(value, convert_to_literal(each), allow_missing_code=negate)
        return Numbers(value.broadcast_levels(selected != negate), "b")
    symbol, combine = ("!=", evaluate_and) if negate else ("==", evaluate_or)
    result = _build_condition(negate, missing)
    for each in values:
        result = combine(result, compare_values(symbol, value, each))
    return result


def compare_values(symbol: str, left: Value, right: Value) -> Numbers:
    if symbol in ("in", "not in"):
        return compare_members(left, right, negate=symbol == "not in")
    left, right = convert_to_literal(left), convert_to_literal(right)
    if left is None or right is None:
        raise ProficioError("A comparison with a missing constant is never true. Use isnan(x).")
    compare = COMPARISON_OPERATORS[symbol]
    missing = find_missing(left) | find_missing(right)
    match left, right:
        case (Times(), _) | (_, Times()):
            index = (left if isinstance(left, Times) else right).column.index  # type: ignore[union-attr]
            operands = (
                side if isinstance(side, str) else convert_to_series(side, index)
                for side in (left, right)
            )
            return _build_condition(compare(*operands).to_numpy(bool, na_value=False), missing)
        case Categories(), Categories():
            return _build_condition(compare(*_rank_together(symbol, left, right)), missing)
        case Categories(), str() | int() | float():
            return Numbers(left.broadcast_levels(_compare_levels(symbol, left, right)), "b")
        case (str() | int() | float(), Categories()) | (str(), Numbers()):
            return compare_values(_REFLECTED_OPERATORS[symbol], right, left)
        case Numbers(), str():
            if symbol == "!=" and _is_missing_code(right, left.entry):
                return _build_condition(True, missing)
            return compare_values(symbol, left, get_label_code(left, right))
    integers = _get_integers(left), _get_integers(right)
    if integers[0] is not None and integers[1] is not None:
        return _build_condition(compare(*integers), missing)
    numbers = [convert_to_numbers(side).values for side in (left, right)]
    return _build_condition(compare(*numbers), missing)


def match_levels(variable: Categories, constant: Value, allow_missing_code: bool = False) -> Mask:
    """Return which levels have `constant` as their label or code. No match is an error."""
    matches = np.zeros(len(variable.levels), dtype=bool)
    if isinstance(constant, str):
        matches = np.asarray(variable.levels.astype("str") == constant)
    elif isinstance(constant, int | float) and variable.declared_codes is not None:
        matches = variable.declared_codes == constant
    elif isinstance(constant, int | float) and variable.levels.dtype == object:
        matches = np.asarray(variable.levels == constant)
    if matches.any():
        return matches
    name = describe_value(variable)
    if _is_missing_code(constant, variable.entry):
        if allow_missing_code:
            return matches
        problem = f"{constant!r} counts as missing in {name}; select such rows with isnan()"
    elif variable.declared_codes is None and not isinstance(constant, str):
        problem = f"{name} is text, so compare it with text in quotes; got {constant!r}"
    else:
        problem = f"{name} has no level {constant!r}"
    raise ProficioError(f"{problem}. {variable.describe_levels()}")


def get_label_code(variable: Numbers, label: str) -> float:
    """Return the code that `label` has in the codebook entry of a numeric column."""
    entry = variable.entry
    codes = {
        text: code
        for code, text in entry.values.items()
        if not isinstance(code, str) and not _is_missing_code(code, entry)
    }
    if label in codes:
        return float(codes[label])
    levels = format_values((f"{format_code(code)} = {text!r}" for text, code in codes.items()), 20)
    raise ProficioError(
        f"{describe_value(variable)} holds numbers and has no label {label!r}. "
        + (f"Its levels are {levels}." if codes else "Compare it with a number, without quotes.")
    )


def _is_missing_code(constant: Value, entry: Variable) -> bool:
    return bool(codebook.find_missing(pd.Series([constant]), entry)[0])


def _compare_levels(symbol: str, variable: Categories, constant: str | float) -> Mask:
    """Return the result of the comparison with `constant` for each level."""
    compare = COMPARISON_OPERATORS[symbol]
    if symbol in ("==", "!="):
        return compare(match_levels(variable, constant, allow_missing_code=symbol == "!="), True)
    if isinstance(constant, str):
        if variable.is_text:
            _check_text_order(variable)
            return np.asarray(compare(variable.levels, constant))
        ranks = _get_ranks(variable)
        return compare(ranks, ranks[match_levels(variable, constant)][0])
    if variable.declared_codes is None and variable.codes is not None:
        match_levels(variable, constant)  # raises: a category's position is not a code
    every_level = replace(variable, indices=np.arange(len(variable.levels)))
    return compare(convert_to_numbers(every_level).values, constant)


def _check_text_order(variable: Categories) -> None:
    """Refuse alphabetical order for numbers stored as text, where '10' < '9'."""
    numbers = pd.to_numeric(variable.levels, errors="coerce").dropna()
    if not numbers.is_monotonic_increasing:
        raise ProficioError(
            f"{describe_value(variable)} is text, whose alphabetical order differs from the order "
            f"of its numbers. Compare it with a number. {variable.describe_levels()}"
        )


def _get_ranks(variable: Categories) -> Floats:
    return np.arange(float(len(variable.levels))) if variable.codes is None else variable.codes


def _rank_together(symbol: str, left: Categories, right: Categories) -> tuple[Floats, Floats]:
    """Return numbers that compare as the rows of two labelled or text variables do."""
    is_equality = symbol in ("==", "!=")
    compares_spelling = is_equality and left.is_text and right.is_text
    if (
        not compares_spelling
        and left.declared_codes is not None
        and right.declared_codes is not None
    ):
        shared = right.levels.get_indexer(left.levels)
        if (left.declared_codes[shared >= 0] == right.declared_codes[shared[shared >= 0]]).all():
            return convert_to_numbers(left).values, convert_to_numbers(right).values
    if is_equality or (left.is_text and right.is_text):
        levels = left.levels.astype("str").union(right.levels.astype("str"), sort=True)
        ranks = [levels.get_indexer(side.levels.astype("str")) for side in (left, right)]
        if not is_equality:
            _check_text_order(Categories(left.indices, levels, True, left.column))
        return left.broadcast_levels(ranks[0]), right.broadcast_levels(ranks[1])
    if left.levels.equals(right.levels) and np.array_equal(_get_ranks(left), _get_ranks(right)):
        return left.broadcast_levels(_get_ranks(left)), right.broadcast_levels(_get_ranks(left))
    raise ProficioError(
        f"{describe_value(left)} and {describe_value(right)} have different levels or codes, so "
        f"{symbol} cannot order them. Compare codes(a) {symbol} codes(b), or recode one of them."
    )


def _get_integers(value: Value) -> int | np.ndarray | None:
    """Return an integer operand unconverted, since float64 merges identifiers above 2**53."""
    if isinstance(value, Numbers) and value.kind == "i" and value.column is not None:
        return np.asarray(value.column.fillna(0))
    return value if isinstance(value, int) else None


def _build_condition(result: Mask | bool, missing: Mask) -> Numbers:
    return Numbers(np.where(missing, np.nan, result), "b")
