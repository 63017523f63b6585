"""The operators, functions and methods that an expression may call."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.formulas import comparisons, recoding
from proficio.formulas.values import (
    Categories,
    Numbers,
    Times,
    Value,
    convert_column,
    convert_to_condition,
    convert_to_literal,
    convert_to_numbers,
    describe_value,
    find_missing,
)
from proficio.numerics.arrays import Floats, Mask


@dataclass(frozen=True)
class CallContext:
    """What one call in an expression knows beside its arguments.

    `state` is empty at the first evaluation, and is passed again for new data.
    """

    get_weights: Callable[[], Floats | None]
    state: dict[str, Any]


@dataclass(frozen=True)
class Function:
    """`apply` takes the arguments, preceded by a `CallContext` if `needs_context` is set."""

    apply: Callable[..., Any]
    needs_context: bool = False


def _apply_ufunc(ufunc: np.ufunc, keeps_integers: bool, *operands: Value) -> Numbers:
    if len(operands) != ufunc.nin:
        raise ProficioError(f"{ufunc.__name__} takes {ufunc.nin} argument(s); got {len(operands)}.")
    numbers = [convert_to_numbers(operand) for operand in operands]
    values = np.asarray(ufunc(*(each.values for each in numbers)))
    if not values.ndim and np.isinf(values):
        raise ProficioError("A constant is infinite. Write its value as a number.")
    is_integer = keeps_integers and all(each.kind != "f" for each in numbers)
    return Numbers(values, "i" if is_integer and np.isfinite(values).all() else "f")


def _apply_operator(
    time_operator: Callable[[Any, Any], Any], ufunc: np.ufunc, left: Value, right: Value
) -> Value:
    if isinstance(left, Times) or isinstance(right, Times):
        operands = (
            side.column if isinstance(side, Times) else convert_to_numbers(side).values
            for side in (left, right)
        )
        return convert_column(time_operator(*operands))
    if ufunc is np.add and _is_text(left) and _is_text(right):
        return _concatenate_text(_convert_to_categories(left), _convert_to_categories(right))
    return _apply_ufunc(ufunc, ufunc is not np.divide, left, right)


def _is_text(value: Value) -> bool:
    if isinstance(value, Categories):
        return value.is_text or value.codes is None
    return isinstance(value, str)


def _concatenate_text(left: Categories, right: Categories) -> Categories:
    left_text, right_text = (
        np.append(np.asarray(side.levels, dtype=np.dtypes.StringDType()), "")[side.indices]
        for side in (left, right)
    )
    indices, levels = pd.factorize(np.ravel(left_text + right_text).astype(object), sort=True)
    missing = find_missing(left) | find_missing(right)
    indices = np.where(missing, -1, indices.reshape(missing.shape))
    return Categories(indices, pd.Index(levels, dtype="str"), True)


def _compute_power(base: Value, exponent: Value, /) -> Numbers:
    result = _apply_ufunc(np.power, True, base, exponent)
    # IEEE 754 defines NaN ** 0 and 1 ** NaN as 1.
    values = np.where(find_missing(base) | find_missing(exponent), np.nan, result.values)
    is_integer = result.kind == "i" and (values % 1 == 0).all()
    return Numbers(values, "i" if is_integer else "f")


def _round_values(value: Value, /, decimals: Value = 0) -> Numbers:
    numbers, digit_count = convert_to_numbers(value), convert_to_literal(decimals)
    if not isinstance(digit_count, int):
        raise ProficioError(f"decimals must be an integer; got {describe_value(digit_count)}.")
    kind = "f" if numbers.kind == "f" else "i"
    return Numbers(np.asarray(np.round(numbers.values, digit_count)), kind)


def _clip_values(value: Value, /, lower: Value = None, upper: Value = None) -> Value:
    for ufunc, bound in ((np.maximum, lower), (np.minimum, upper)):
        if bound is not None:
            value = _apply_ufunc(ufunc, True, value, bound)
    return value


def _select_values(condition: Value, if_true: Value, if_false: Value, /) -> Value:
    """`where`: the result is missing where the condition or the selected branch is missing."""
    truth = convert_to_condition(condition)
    branches = convert_to_literal(if_true), convert_to_literal(if_false)
    if isinstance(if_true, Times) and isinstance(if_false, Times):
        return Times(if_true.column.where(truth == 1, if_false.column).mask(np.isnan(truth)))
    if (categories := _select_categories(truth, *branches)) is not None:
        return categories
    first, second = (convert_to_numbers(branch) for branch in branches)
    values = np.where(truth == 1, first.values, np.where(truth == 0, second.values, np.nan))
    return Numbers(values, max(first.kind, second.kind, key="bif".index))


def _select_categories(truth: Floats, if_true: Value, if_false: Value) -> Categories | None:
    """Return the result of `where` if it is text or labelled, and None if it is numeric."""
    branches = [branch for branch in (if_true, if_false) if branch is not None]
    if not branches or not all(isinstance(branch, str | Categories) for branch in branches):
        return None
    first, second = _convert_to_categories(if_true), _convert_to_categories(if_false)
    labelled = [side for side in (first, second) if not side.is_text]
    if len(labelled) == 2 and not _has_same_codes(first, second):
        if first.declared_codes is not None and second.declared_codes is not None:
            return None
        labelled = []
    if labelled and all(side.levels.isin(labelled[0].levels).all() for side in (first, second)):
        result = replace(labelled[0], column=None)
    else:
        first, second = (replace(s, levels=s.levels.astype("str")) for s in (first, second))
        result = Categories(first.indices, first.levels.union(second.levels, sort=True), True)
    first_indices, second_indices = (
        np.append(result.levels.get_indexer(side.levels), -1)[side.indices]
        for side in (first, second)
    )
    indices = np.where(truth == 1, first_indices, np.where(truth == 0, second_indices, -1))
    return replace(result, indices=indices)


def _has_same_codes(first: Categories, second: Categories) -> bool:
    if first.codes is None or second.codes is None:
        return first.levels.equals(second.levels)
    return first.levels.equals(second.levels) and np.array_equal(first.codes, second.codes)


def _convert_to_categories(value: Value) -> Categories:
    if isinstance(value, Categories):
        return value
    levels = pd.Index([] if value is None else [value], dtype="str")
    return Categories(np.array(len(levels) - 1), levels, True)


def _fill_missing(variable: Value, /, value: Value) -> Value:
    return _select_values(_flag_missing(variable), value, variable)


def _flag_missing(value: Value, /) -> Numbers:
    return Numbers(np.asarray(find_missing(value), dtype=float), "b")


def _flag_present(value: Value, /) -> Numbers:
    return comparisons.evaluate_not(_flag_missing(value))


def _select_sample(context: CallContext, value: Value) -> tuple[Floats, Floats]:
    """Return the finite values that have a positive weight, and their weights, which sum to 1."""
    values, weights = convert_to_numbers(value).values, context.get_weights()
    weights = np.ones(values.shape) if weights is None else weights
    used: Mask = np.isfinite(values) & (weights > 0)
    return np.broadcast_to(values, used.shape)[used], weights[used] / weights[used].sum()


def _compute_mean(sample: Floats, weights: Floats) -> float:
    """Return the weighted mean, which is exact for a constant sample."""
    return float(sample[0] + weights @ (sample - sample[0])) if len(sample) else np.nan


def _compute_sd(deviations: Floats, weights: Floats, ddof: Value) -> float:
    """The variance has the factor n / (n - ddof), so that equal weights give R's `sd`."""
    correction = len(weights) / max(len(weights) - _get_scalar("ddof", ddof), 1)
    return float(np.sqrt(weights @ deviations**2 * correction)) if len(weights) else np.nan


def _summarize_mean(context: CallContext, value: Value, /) -> Numbers:
    return Numbers(np.array(_compute_mean(*_select_sample(context, value))))


def _summarize_sd(context: CallContext, value: Value, /, ddof: Value = 1) -> Numbers:
    sample, weights = _select_sample(context, value)
    return Numbers(np.array(_compute_sd(sample - _compute_mean(sample, weights), weights, ddof)))


def _summarize_median(context: CallContext, value: Value, /) -> Numbers:
    """Return the weighted median; where the weight splits evenly, the midpoint of two values."""
    sample, weights = _select_sample(context, value)
    if not len(sample):
        return Numbers(np.array(np.nan))
    levels = 0.5 + np.array([-1e-10, 1e-10])
    return Numbers(
        np.array(np.quantile(sample, levels, weights=weights, method="inverted_cdf").mean())
    )


def _summarize_extreme(ufunc: np.ufunc, value: Value, /) -> Numbers:
    return Numbers(np.array(ufunc.reduce(convert_to_numbers(value).values, axis=None)))


def _scale_values(
    context: CallContext,
    value: Value,
    /,
    center: Value = True,
    scale: Value = True,
    ddof: Value = 1,
) -> Numbers:
    """Subtract the weighted mean and divide by the weighted SD, or by the numbers given."""
    values, state = convert_to_numbers(value).values, context.state
    if not state:
        sample, weights = _select_sample(context, value)
        mean = _compute_mean(sample, weights)
        state["center"] = mean if center is True else _get_scalar("center", center or 0)
        # A constant becomes a zero column, which models drop and report.
        sd = _compute_sd(sample - state["center"], weights, ddof) or 1.0
        state["scale"] = sd if scale is True else _get_scalar("scale", scale or 1)
    return Numbers(np.asarray((values - state["center"]) / state["scale"]))


def _center_values(context: CallContext, value: Value, /) -> Numbers:
    return _scale_values(context, value, scale=False)


def _standardize_values(
    context: CallContext,
    value: Value,
    /,
    center: Value = True,
    rescale: Value = True,
    ddof: Value = 0,
) -> Numbers:
    return _scale_values(context, value, center, rescale, ddof)


def _get_scalar(parameter: str, value: Value) -> float:
    if isinstance(number := convert_to_literal(value), int | float):
        return number
    raise ProficioError(f"{parameter} must be a constant number; got {describe_value(value)}.")


_REAL_UFUNCS = ("cos", "exp", "exp2", "log", "log10", "log1p", "log2", "sin", "sqrt", "tanh")
_INTEGER_UFUNCS = ("abs", "ceil", "floor", "maximum", "minimum", "sign", "square")
SUMMARY_METHODS = (".max", ".mean", ".median", ".min", ".std")
_ROW_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "+": partial(_apply_operator, operator.add, np.add),
    "-": partial(_apply_operator, operator.sub, np.subtract),
    "*": partial(_apply_operator, operator.mul, np.multiply),
    "/": partial(_apply_operator, operator.truediv, np.divide),
    "//": partial(_apply_operator, operator.floordiv, np.floor_divide),
    "%": partial(_apply_operator, operator.mod, np.mod),
    "**": _compute_power,
    "unary -": partial(_apply_ufunc, np.negative, True),
    "unary +": partial(_apply_ufunc, np.positive, True),
    "and": comparisons.evaluate_and,
    "or": comparisons.evaluate_or,
    "not": comparisons.evaluate_not,
    "comparison chain": comparisons.compare_chain,
    "list": lambda *elements: list(elements),
    "mapping": recoding.build_mapping,
    **{name: partial(_apply_ufunc, getattr(np, name), False) for name in _REAL_UFUNCS},
    **{name: partial(_apply_ufunc, getattr(np, name), True) for name in _INTEGER_UFUNCS},
    "I": lambda value: value,
    "clip": _clip_values,
    "codes": convert_to_numbers,
    "isnan": _flag_missing,
    "power": _compute_power,
    "recode": recoding.recode_values,
    "cut": recoding.cut_values,
    "round": _round_values,
    "where": _select_values,
    ".abs": partial(_apply_ufunc, np.abs, True),
    ".between": comparisons.compare_range,
    ".clip": _clip_values,
    ".fillna": _fill_missing,
    ".isin": comparisons.compare_members,
    ".isna": _flag_missing,
    ".map": partial(recoding.recode_values, default=None),
    ".notna": _flag_present,
    ".round": _round_values,
    ".max": partial(_summarize_extreme, np.fmax),
    ".min": partial(_summarize_extreme, np.fmin),
}
_WEIGHTED_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "center": _center_values,
    "scale": _scale_values,
    "standardize": _standardize_values,
    ".mean": _summarize_mean,
    ".median": _summarize_median,
    ".std": _summarize_sd,
}
FUNCTIONS = frozendict(
    {name: Function(apply) for name, apply in _ROW_FUNCTIONS.items()}
    | {name: Function(apply, needs_context=True) for name, apply in _WEIGHTED_FUNCTIONS.items()}
)
