"""Formula version 1, under which the coefficients of some saved models were estimated.

Its operators are pandas' own, on the stored dtypes, and `center` and `scale` are unweighted.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy from formulaic.transforms import TRANSFORMS

from proficio.formulas.comparisons import COMPARISON_OPERATORS
from proficio.formulas.factors import (
    BASIS_FUNCTIONS,
    CONTRAST_NAMES,
    CategoricalFactor,
    check_degree,
    create_contrasts,
)
from proficio.formulas.functions import FUNCTIONS, CallContext, Function


def _apply_operator(apply: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Bound the work on constants: `9 ** 9 ** 9` and `'a' * 10 ** 9` must fail quickly."""
    if isinstance(left, str | list) or isinstance(right, str | list):
        raise TypeError("expected numbers; got text or a list")
    if isinstance(left, int) and isinstance(right, int):
        apply(float(left), float(right))  # raises OverflowError
    return apply(left, right)


def _call_method(name: str, receiver: Any, *arguments: Any, **options: Any) -> Any:
    return getattr(receiver, name)(*arguments, **options)


def _apply_transform(
    name: str, context: CallContext, value: Any, *arguments: Any, **options: Any
) -> Any:
    if name in BASIS_FUNCTIONS:
        check_degree(name, list(arguments), options)
    return TRANSFORMS[name](value, *arguments, _state=context.state, **options)


_ROW_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in FUNCTIONS if hasattr(np, name)},
    **{name: partial(_call_method, name[1:]) for name in FUNCTIONS if name.startswith(".")},
    **{"+": operator.add, "-": operator.sub, "/": operator.truediv, "//": operator.floordiv},
    **{"unary -": operator.neg, "unary +": operator.pos, "not": operator.invert},
    **{"and": operator.and_, "or": operator.or_, "C": CategoricalFactor},
    **{name: partial(create_contrasts, name) for name in CONTRAST_NAMES},
    "*": partial(_apply_operator, operator.mul),
    "%": partial(_apply_operator, operator.mod),
    "**": partial(_apply_operator, operator.pow),
    "comparison chain": lambda left, symbol, right: COMPARISON_OPERATORS[symbol](left, right),
}
LEGACY_FUNCTIONS = frozendict(
    FUNCTIONS,
    **{name: Function(apply) for name, apply in _ROW_FUNCTIONS.items()},
    **{
        name: Function(partial(_apply_transform, name), needs_context=True)
        for name in ("center", "scale", "standardize", *BASIS_FUNCTIONS)
    },
)
