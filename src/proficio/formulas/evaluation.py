"""The values of a formula's factors on the rows of a frame, and the rows that lack one."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.formulas.syntax import Constant
from proficio.formulas.terms import Terms
from proficio.formulas.values import (
    Categories,
    Column,
    convert_column,
    convert_to_series,
    find_missing,
)
from proficio.numerics.arrays import Floats, Mask
lazy from proficio.formulas.expressions import ExpressionState, evaluate_expression
lazy from proficio.formulas.factors import (
    FACTOR_FUNCTIONS,
    BasisFactor,
    CategoricalFactor,
    check_levels,
)
lazy from proficio.formulas.legacy import LEGACY_FUNCTIONS

type FormulaState = dict[str, ExpressionState]  # by factor

_BASIS_STATE = -1


def evaluate_factor(
    terms: Terms, factor: str, frame: pd.DataFrame, weights: Floats | None, state: FormulaState
) -> Any:
    """Return a numeric column, a `CategoricalFactor` of a column, or the columns of a basis."""
    value: Any = _evaluate_unconverted(terms, factor, frame, weights, state)
    if isinstance(value, BasisFactor):
        if find_missing(value.value).any() or np.isinf(value.value.values).any():
            return value.value.values  # reported as undefined with the other columns
        return value.build_columns(state[factor].setdefault(_BASIS_STATE, {}))
    is_categorical = isinstance(value, CategoricalFactor)
    column = value.value if is_categorical else value
    if terms.version > 1:
        column = convert_to_series(column, frame.index)
    elif isinstance(column, pd.Series | np.ndarray) and column.ndim == 1:
        column = pd.Series(column, frame.index)
    return replace(value, value=column) if is_categorical else column


def find_missing_inputs(
    terms: Terms, frame: pd.DataFrame, state: FormulaState | None = None
) -> Iterator[tuple[str, Mask]]:
    """Yield a name and the rows in which it makes a factor missing.

    The names are the variables that expressions read, and the factors that contain `None`. A
    factor that is NaN for another reason, as `log(-1)` is, is an error in `build_model_matrix`.
    """
    if terms.version == 1:
        yield from ((name, frame[name].isna().to_numpy()) for name in terms.expression_variables)
        return
    for factor, expression in terms.expressions.items():
        value = _evaluate_unconverted(terms, factor, frame, None, {} if state is None else state)
        column = value.value if isinstance(value, CategoricalFactor | BasisFactor) else value
        missing = np.broadcast_to(find_missing(column), len(frame))
        for name in expression.variables:
            yield name, missing & frame[name].isna().to_numpy()
        if Constant(None) in expression.instructions:
            yield factor, missing


def find_excluded_rows(
    terms: Terms, frame: pd.DataFrame, state: FormulaState | None = None
) -> dict[str, Mask]:
    """Return the rows that each name excludes, for the names that `find_missing_inputs` yields."""
    excluded: dict[str, Mask] = {}
    for name, rows in find_missing_inputs(terms, frame, state):
        excluded[name] = rows | excluded.get(name, False)
    for name in excluded.keys() & set(terms.factors) - terms.expressions.keys():
        excluded[name] = frame[name].isna().to_numpy()
    return excluded


def convert_nullable(column: pd.Series) -> pd.Series:
    """Return a nullable numeric column with NumPy's dtype, or as float64 if a value is missing."""
    if pd.api.types.is_numeric_dtype(column.dtype) and hasattr(column.dtype, "numpy_dtype"):
        return column.astype(float if column.hasnans else column.dtype.numpy_dtype)
    return column


def _evaluate_unconverted(
    terms: Terms, factor: str, frame: pd.DataFrame, weights: Floats | None, state: FormulaState
) -> Any:
    def get_variable(name: str) -> Column | pd.Series:
        if terms.version == 1:
            return convert_nullable(frame[name])
        return _align_with_template(frame[name], terms.templates.get(name))

    functions = LEGACY_FUNCTIONS if terms.version == 1 else FACTOR_FUNCTIONS
    factor_state = state.setdefault(factor, {})
    expression = terms.expressions[factor]
    return evaluate_expression(expression, get_variable, lambda: weights, factor_state, functions)


def _align_with_template(column: pd.Series, template: Column | None) -> Column:
    """Return `column` with the levels and codes of `template`, whichever rows it has."""
    if not isinstance(template, Categories):
        value = convert_column(column, getattr(template, "entry", None))
        if template is not None and isinstance(value, Categories) and value.declared_codes is None:
            raise ProficioError(
                f"{column.name!r} held numbers when the model was fitted, but is text or "
                f"labelled. {value.describe_levels()}"
            )
        return value
    if isinstance(column.dtype, pd.CategoricalDtype):
        indices = np.append(template.levels.get_indexer(column.dtype.categories), -1)
        indices = indices[column.array.codes]
    else:
        indices = template.levels.get_indexer(column)
    if ((indices < 0) & column.notna()).any():
        check_levels(str(column.name), column, template.levels.tolist())
    labels = pd.Series(pd.Categorical.from_codes(indices, template.levels), column.index)
    return replace(template, indices=indices, column=labels.rename(column.name))
