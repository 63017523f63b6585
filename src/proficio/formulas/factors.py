"""The functions that only a formula may call: `C` with its contrasts, polynomials and splines."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pandas as pd
lazy from formulaic.transforms import TRANSFORMS

from proficio.errors import ProficioError, format_values
from proficio.formulas.comparisons import get_label_code, match_levels
from proficio.formulas.functions import FUNCTIONS, SUMMARY_METHODS, Function
from proficio.formulas.syntax import Expression
from proficio.formulas.values import (
    Categories,
    Numbers,
    Value,
    convert_to_literal,
    convert_to_numbers,
    describe_value,
)

MAX_DEGREE = 100
BASIS_FUNCTIONS = ("poly", "bs", "cr", "cs", "cc")
CONTRAST_NAMES = (
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
    *(f"contr.{name}" for name in ("treatment", "sum", "helmert", "diff", "poly", "SAS")),
)


@dataclass(frozen=True, eq=False)
class CategoricalFactor:
    """The arguments of `C`, with `levels` and the reference level spelled as in `value`."""

    value: Any  # a Value during evaluation, then a pandas Series
    contrasts: Any = None
    levels: list[Any] | None = None
    spans_intercept: bool = True


@dataclass(frozen=True, eq=False)
class BasisFactor:
    """A polynomial or spline basis, which is built once the model's rows are known."""

    value: Numbers
    function: str
    arguments: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)

    def build_columns(self, state: dict[str, Any]) -> Any:
        transform = TRANSFORMS[self.function]
        return transform(self.value.values, *self.arguments, _state=state, **self.options)


def check_factor(expression: Expression) -> None:
    """Refuse a factor that could not be evaluated in the same way for new data."""
    for name in expression.functions:
        if name in SUMMARY_METHODS:
            raise ProficioError(
                f"{name}() in {expression.text!r} would change with the rows. Use center(x) or "
                "scale(x), or compute it first with study.assign."
            )


def check_degree(function: str, arguments: list[Any], options: dict[str, Any]) -> None:
    """Refuse a basis with more than `MAX_DEGREE` columns."""
    sizes = [*arguments[:1], options.get("df"), options.get("degree")]
    sizes += arguments[2:3] if function == "bs" else []
    for size in sizes:
        if size is not None and size not in range(MAX_DEGREE + 1):
            raise ProficioError(f"{function} needs a degree or df from 1 to {MAX_DEGREE}.")


def check_levels(
    name: str, column: pd.Series, levels: list[Any], reason: str = "the model has not seen"
) -> None:
    """Refuse a value of `column` that is not among `levels`."""
    unknown = column[~column.isin(levels) & column.notna()]
    if len(unknown):
        raise ProficioError(
            f"{name!r} has the level {format_values(unknown.unique())}, which {reason}. "
            f"Its levels are {format_values(levels)}."
        )


def create_contrasts(name: str, /, *arguments: Any, **options: Any) -> Any:
    """Return formulaic's coding for one of `CONTRAST_NAMES`."""
    namespace, _, attribute = name.partition(".")
    coding = getattr(TRANSFORMS[namespace], attribute) if attribute else TRANSFORMS[name]
    return coding(*arguments, **options)


def _define_categorical(
    value: Value, contrasts: Any = None, *, levels: Value = None, spans_intercept: bool = True
) -> CategoricalFactor:
    if isinstance(getattr(contrasts, "base", None), str | int | float):
        contrasts.base = _resolve_level(value, contrasts.base)
    if levels is not None and not isinstance(levels, list):
        raise ProficioError(f"levels must be a list; got {describe_value(levels)}.")
    resolved = levels and [_resolve_level(value, _convert_option(level)) for level in levels]
    contrasts = _convert_option(contrasts) if isinstance(contrasts, list) else contrasts
    return CategoricalFactor(value, contrasts, resolved, spans_intercept)


def _resolve_level(value: Value, constant: Any) -> Any:
    """Return the level of `value` that has `constant` as its label or code."""
    if isinstance(value, Categories):
        return value.levels[match_levels(value, constant)][0]
    if isinstance(value, Numbers) and isinstance(constant, str):
        return get_label_code(value, constant)
    return constant


def _define_basis(function: str, value: Value, *arguments: Value, **options: Value) -> BasisFactor:
    constants = [_convert_option(argument) for argument in arguments]
    named_constants = {name: _convert_option(option) for name, option in options.items()}
    check_degree(function, constants, named_constants)
    return BasisFactor(convert_to_numbers(value), function, constants, named_constants)


def _define_contrasts(name: str, *arguments: Value, **options: Value) -> Any:
    named_constants = {keyword: _convert_option(option) for keyword, option in options.items()}
    return create_contrasts(name, *map(_convert_option, arguments), **named_constants)


def _convert_option(value: Value) -> Any:
    if isinstance(value, list):
        return [_convert_option(element) for element in value]
    if isinstance(constant := convert_to_literal(value), str | int | float | None):
        return constant
    raise ProficioError(f"An option must be a constant; got {describe_value(value)}.")


FACTOR_FUNCTIONS = frozendict(
    FUNCTIONS,
    C=Function(_define_categorical),
    **{name: Function(partial(_define_basis, name)) for name in BASIS_FUNCTIONS},
    **{name: Function(partial(_define_contrasts, name)) for name in CONTRAST_NAMES},
)
