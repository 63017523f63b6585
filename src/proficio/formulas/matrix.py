"""From parsed terms and a frame to a model matrix. formulaic encodes the evaluated factors."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
lazy from formulaic import ModelSpec, SimpleFormula
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser.types import Term
lazy from formulaic.transforms import C

from proficio.errors import ProficioError, format_values
from proficio.formulas.evaluation import (
    FormulaState,
    convert_nullable,
    evaluate_factor,
    find_excluded_rows,
)
from proficio.formulas.syntax import abbreviate_text
from proficio.formulas.terms import Terms, get_factors
from proficio.io.numeric_columns import convert_to_floats
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Mask
lazy from proficio.formulas.factors import CategoricalFactor, check_levels

INTERCEPT = "Intercept"
_INTERCEPT_TERM = "1"  # a term equals its text
MAX_TERM_COLUMNS = 2_000

# Text with more distinct values than this may be a quantity that has a faulty cell.
_MAX_OBVIOUS_CATEGORIES = 20
_TRANSPOSE_ROWS = 2048  # a block of this many rows stays in the CPU cache
# Beyond these, cross-products of the columns could overflow.
_MAX_VALUE = 1e120
_MAX_SUM_OF_SQUARES = 1e250

type _Encoding = ModelSpec  # an alias keeps the dataclass from importing formulaic


@dataclass(frozen=True)
class ModelMatrixSpec:
    """How rows become model columns, kept so that new data gets the same columns.

    Attributes:
        terms: The parsed formula.
        columns: The names of the columns.
        levels: The levels of each categorical factor, such as `g` or `C(z)`.
        spec: formulaic's encoding of the other terms than those of `copied_columns` and
            `indicator_columns`, or None if that leaves at most the intercept.
        copied_columns: The numeric variables that are columns unchanged, by column index.
        indicator_columns: The columns that mark one of a factor's `levels`, by column index.
        column_variables: The variables that each column depends on.
        state: What stateful transforms such as `center` computed from the original rows.
    """

    terms: Terms
    columns: tuple[str, ...]
    levels: dict[str, list[Any]]
    spec: _Encoding | None
    copied_columns: dict[int, str]
    indicator_columns: dict[int, tuple[str, int]]
    column_variables: tuple[tuple[str, ...], ...]
    state: FormulaState

    @property
    def categorical_variables(self) -> list[str]:
        """The variables that the categorical factors read."""
        names = (name for factor in self.levels for name in self.terms.get_variables(factor))
        return list(dict.fromkeys(names))

    def describe_constant_factors(self) -> dict[str, str]:
        """Return the factors that gave no column, each with the reason for a result's `dropped`."""
        used = {name for names in self.column_variables for name in names}
        return {name: "it has one level" for name in self.terms.variables if name not in used}

    def build_matrix(
        self, frame: pd.DataFrame, overrides: Mapping[str, pd.Series] = frozendict()
    ) -> Floats:
        """Return the matrix of other complete rows. An unseen level is an error.

        `overrides` replaces the values of expressions, by their factor names.
        """
        with _wrap_formula_errors(self.terms.text):
            values = _evaluate_factors(self.terms, frame, None, self.state)
            for name, override in overrides.items():
                is_factor = isinstance(values[name], CategoricalFactor)
                values[name] = replace(values[name], value=override) if is_factor else override
            for name, value in values.items():
                if name in self.levels:
                    factor = _convert_to_factor(value)
                    check_levels(name, factor.value, self.levels[name])
                    column = pd.Categorical(factor.value.astype(object), self.levels[name])
                    values[name] = replace(factor, value=pd.Series(column))
            encoded = np.ones((len(frame), 1))
            if self.spec is not None:
                encoded = _encode_terms(self.spec, self.terms, values, len(frame))
        return _assemble_matrix(encoded, values, self)


def build_model_matrix(
    terms: Terms, frame: pd.DataFrame, weights: Floats | None = None
) -> tuple[Floats, ModelMatrixSpec]:
    """Return the model matrix of complete rows, shape (row_count, column_count), and its spec.

    Text is categorical, and levels without rows get no column.

    `weights` has one element for each row, and determines `center`, `scale` and `standardize`.
    """
    state: FormulaState = {}
    with _wrap_formula_errors(terms.text):
        values, levels = _evaluate_factors(terms, frame, weights, state), {}
        for name, value in values.items():
            if (factor := _define_levels(name, value)) is not None:
                values[name], levels[name] = factor, factor.value.dtype.categories.tolist()
        _check_size(terms, len(frame), levels)
        plain_terms = _find_plain_terms(terms, values)
        others = [term for term in terms.parsed if term not in plain_terms]
        encoded, spec = np.ones((len(frame), 1)), None
        names = dict.fromkeys(others, (INTERCEPT,))
        if any(term != _INTERCEPT_TERM for term in others):
            formula = SimpleFormula(others, _ordering="none")
            options = {"output": "numpy", "na_action": "ignore"}
            encoded = _encode_terms(formula, terms, values, len(frame), **options)
            spec = encoded.model_spec
            names = {part.term: part.columns for part in spec.structure}

    columns: list[str] = []
    column_variables: list[tuple[str, ...]] = []
    copied_columns, indicator_columns = {}, {}
    for term in terms.parsed:
        if term not in plain_terms:
            columns += names.get(term, ())
        elif (name := plain_terms[term]) in levels:
            for index, level in enumerate(levels[name][1:], 1):
                indicator_columns[len(columns)] = name, index
                columns.append(f"{name}[T.{level}]")
        else:
            copied_columns[len(columns)] = name
            columns.append(name)
        variables = dict.fromkeys(v for f in get_factors(term) for v in terms.get_variables(f))
        column_variables += [tuple(variables)] * (len(columns) - len(column_variables))
    matrix_spec = ModelMatrixSpec(
        terms=terms,
        columns=tuple(columns),
        levels=levels,
        spec=spec,
        copied_columns=copied_columns,
        indicator_columns=indicator_columns,
        column_variables=tuple(column_variables),
        state=state,
    )
    return _assemble_matrix(encoded, values, matrix_spec), matrix_spec


def _find_plain_terms(terms: Terms, values: Mapping[str, Any]) -> dict[Term, str]:
    """Return the main effects that are a number or treatment dummies, and enter no other term.

    formulaic spends milliseconds and several copies on each term, and these need neither.
    """
    uses = Counter(name for term in terms.parsed for name in get_factors(term))
    has_intercept = _INTERCEPT_TERM in list(terms.parsed)[:1]

    def is_plain(name: str) -> bool:
        if isinstance(value := values[name], CategoricalFactor):
            return has_intercept and value.contrasts is None and value.spans_intercept
        return name not in terms.expressions

    return {
        term: name
        for term in terms.parsed
        if len(term.factors) == 1 and uses[name := term.factors[0].expr] == 1 and is_plain(name)
    }


def get_default_reference(terms: Terms, factor: str, frame: pd.DataFrame) -> object:
    """Return the first level of a categorical expression, or None if it names its reference."""
    value = _define_levels(factor, evaluate_factor(terms, factor, frame, None, {}))
    if value is None or isinstance(getattr(value.contrasts, "base", None), str | Real):
        return None
    return value.value.cat.categories[0]


def describe_empty_levels(columns: Mapping[str, pd.Series]) -> dict[str, str]:
    """Return the categories that no row has, each with the reason for a result's `dropped`."""
    return {
        f"{name}[{level}]": "no rows have this level"
        for name, series in columns.items()
        if isinstance(column := series.array, pd.Categorical)
        for level in column.categories[~_find_used_levels(column)]
    }


def find_complete_rows(
    frame: pd.DataFrame, model: Terms | ModelMatrixSpec | None = None, required: Iterable[str] = ()
) -> tuple[Mask, dict[str, int]]:
    """Return the rows that can be used, and how many each variable excludes, in column order.

    A variable that only the expressions of `model` read excludes a row if that makes a factor
    missing. Any other column of `frame`, and any in `required`, excludes its missing rows.
    """
    excluded: dict[str, Mask] = {}
    if isinstance(model, ModelMatrixSpec):
        excluded = find_excluded_rows(model.terms, frame, model.state)
    elif model is not None:
        excluded = find_excluded_rows(model, frame)
    excluded = {name: rows for name, rows in excluded.items() if name not in set(required)}
    absent = frame.isna().to_numpy()
    incomplete = {frame.columns[k]: absent[:, k] for k in np.flatnonzero(absent.any(axis=0))}
    is_complete, excluded_counts = np.ones(len(frame), dtype=bool), {}
    for name, rows in (incomplete | excluded).items():
        if rows.any():
            excluded_counts[f"missing {name}"] = int((is_complete & rows).sum())
            is_complete &= ~rows
    return is_complete, excluded_counts


def _evaluate_factors(
    terms: Terms, frame: pd.DataFrame, weights: Floats | None, state: FormulaState
) -> dict[str, Any]:
    return {
        name: evaluate_factor(terms, name, frame, weights, state)
        if name in terms.expressions
        else frame[name]
        for name in terms.factors
    }


def _find_used_levels(column: pd.Categorical) -> Mask:
    return np.bincount(column.codes + 1, minlength=len(column.categories) + 1)[1:] > 0


def _convert_to_factor(value: Any) -> CategoricalFactor:
    return value if isinstance(value, CategoricalFactor) else CategoricalFactor(value)


def _define_levels(name: str, value: Any) -> CategoricalFactor | None:
    """Return a factor whose value is a pandas Categorical, or None if `value` is numeric."""
    factor = _convert_to_factor(value)
    column = factor.value
    if not isinstance(column, pd.Series):
        return None
    if column.dtype.kind in "mM":
        raise ProficioError(f"{name!r} is a date or time. Turn it into a number first.")
    if factor is not value:
        if pd.api.types.is_numeric_dtype(column.dtype):
            return None
        if column.dtype != "category":
            _reject_malformed_numbers(column)
    if undefined_count := np.count_nonzero(pd.isna(column.array)):
        raise ProficioError(
            f"{name} is undefined in {undefined_count:,} rows. Change the transform or leave "
            "those rows out."
        )
    column = convert_nullable(column)
    if factor.levels is None:
        categorical = pd.Categorical(column)
        if not (is_used := _find_used_levels(categorical)).all():
            codes = (np.cumsum(is_used) - 1)[categorical.codes]
            categories, is_ordered = categorical.categories[is_used], categorical.ordered
            categorical = pd.Categorical.from_codes(codes, categories, is_ordered)
        return replace(factor, value=pd.Series(categorical, name=column.name, copy=False))
    check_levels(name, column, factor.levels, "levels= does not list")
    return replace(factor, value=pd.Series(pd.Categorical(column.astype(object), factor.levels)))


def _encode_terms(
    encoder: SimpleFormula | ModelSpec,
    terms: Terms,
    values: Mapping[str, Any],
    row_count: int,
    **options: str,
) -> Any:
    """Return formulaic's matrix of the terms of `encoder`, given the factors' `values`."""
    formula = encoder if isinstance(encoder, SimpleFormula) else encoder.formula
    context = {name: values[name] for term in formula for name in get_factors(term)}
    for name, value in context.items():
        if isinstance(value, CategoricalFactor):
            context[name] = C(value.value, value.contrasts, spans_intercept=value.spans_intercept)
        elif isinstance(value, pd.Series) and terms.version == 1:
            context[name] = convert_nullable(value).to_numpy()
        elif isinstance(value, pd.Series):
            # The product in `a:b` would overflow in a narrow integer dtype.
            context[name] = convert_to_floats(value, f"Variable {name!r}")
    return encoder.get_model_matrix(pd.DataFrame(index=range(row_count)), context, **options)


def find_equal_numerals(column: pd.Series) -> list[str]:
    """Return the texts that spell one decimal number, such as '1.5' and '1.50', among numerals."""
    if not pd.api.types.is_string_dtype(column.dtype):
        return []
    texts = column.dropna().drop_duplicates()
    if len(texts) <= _MAX_OBVIOUS_CATEGORIES:
        return []
    numbers = pd.to_numeric(texts, errors="coerce")
    if numbers.isna().any() or not (numbers % 1).any():
        return []
    return texts[numbers.duplicated(keep=False)].tolist()


def _reject_malformed_numbers(column: pd.Series) -> None:
    """Reject numbers with a few cells such as #DIV/0!, which would make them categorical."""
    if len(column.unique()) <= _MAX_OBVIOUS_CATEGORIES:
        return
    values = column.drop_duplicates()
    invalid = values[pd.to_numeric(values, errors="coerce").isna()]
    if equal_numerals := find_equal_numerals(values):
        spellings = format_values(map(repr, equal_numerals), 4)
        raise ProficioError(
            f"{column.name!r} spells one number in several ways ({spellings}), so it is text. "
            f"Write I(1 * {column.name}) for a quantity, or C({column.name}) for categories."
        )
    if len(invalid) and len(values) > 5 * len(invalid):
        raise ProficioError(
            f"{column.name!r} holds numbers, but also {format_values(map(repr, invalid), 5)}. "
            f"Correct those cells, name them in missing=, or write C({column.name}) for categories."
        )


def _assemble_matrix(encoded: Any, values: Mapping[str, Any], spec: ModelMatrixSpec) -> Floats:
    """Merge the `encoded` columns with those of the plain terms, in the formula's order."""
    if not (spec.copied_columns or spec.indicator_columns):
        return _validate_finite(np.ascontiguousarray(encoded, dtype=float), spec.columns)
    row_count, others = len(encoded), iter(np.asarray(encoded, dtype=float).T)
    codes = {name: values[name].value.array.codes for name in spec.levels}

    def get_column(index: int) -> Floats | Mask:
        if name := spec.copied_columns.get(index):
            return convert_to_floats(values[name], f"Variable {name!r}")
        if index in spec.indicator_columns:
            name, level = spec.indicator_columns[index]
            return codes[name] == level
        return next(others)

    columns = list(map(get_column, range(len(spec.columns))))
    matrix = np.empty((row_count, len(columns)))
    for start in range(0, row_count, _TRANSPOSE_ROWS):
        rows = slice(start, start + _TRANSPOSE_ROWS)
        matrix[rows] = np.array([column[rows] for column in columns], dtype=float).T
    return _validate_finite(matrix, spec.columns)


def _check_size(terms: Terms, row_count: int, levels: Mapping[str, list[Any]]) -> None:
    widths = {
        str(term): math.prod(len(levels.get(name, [0])) for name in get_factors(term))
        for term in terms.parsed
    }
    if not widths:
        raise ProficioError(f"{terms.text!r} has no terms. Write 1 for the intercept alone.")
    widest = max(widths, key=widths.__getitem__)
    remedy = f"The widest term is {widest}; is it an id, or text?"
    check_limit("columns in a model matrix", sum(widths.values()), remedy)
    check_limit("cells in a model matrix", sum(widths.values()) * row_count, remedy)
    if widths[widest] > MAX_TERM_COLUMNS and terms.version > 1:
        raise ProficioError(
            f"{widths[widest]:,} columns for one term is over the limit of {MAX_TERM_COLUMNS:,}. "
            f"{remedy} For schools, use a two-level model."
        )


def _validate_finite(values: Floats, columns: tuple[str, ...]) -> Floats:
    with np.errstate(all="ignore"):
        invalid = np.flatnonzero(~(np.einsum("nk,nk->k", values, values) < _MAX_SUM_OF_SQUARES))
    if len(invalid):
        names = format_values(columns[k] for k in invalid)
        row_count = int((~(np.abs(values[:, invalid]) < _MAX_VALUE)).any(axis=1).sum())
        raise ProficioError(
            f"{names} is infinite or undefined in {row_count:,} rows. "
            "Change the transform or leave those rows out."
        )
    return values


@contextmanager
def _wrap_formula_errors(text: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except ProficioError:
        raise
    except (FormulaicError, ValueError, TypeError, LookupError, RuntimeError) as error:
        reason = str(error).split("\n")[0]
        raise ProficioError(
            f"Cannot use the formula terms {abbreviate_text(text)}: {reason}"
        ) from error
