"""The inputs of an analysis: scales, variables and expressions, with one column for each PV."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.data.deferred import DeferredStudy
from proficio.data.evaluation import (
    SUBSET_NAME,
    ExpressionInputs,
    StudyEvaluator,
    WeightedCall,
    read_plausible_value,
)
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.expressions import list_expression_variables, quote_name
from proficio.formulas.values import (
    convert_column,
    convert_to_numbers,
    get_entry,
)
from proficio.io.numeric_columns import convert_to_floats
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.survey.columns import take_from_columns
lazy from proficio.analysis.engine.variants import get_active_variant

_MAX_DISCRETE_LABELS = 12

type VariableNames = str | Sequence[str]


class CategoryIndex(NamedTuple):
    """A variable's sorted distinct `values`, and for each PV the rows' indices in them (or -1)."""

    codes: list[Ints]
    values: pd.Index


@dataclass(frozen=True, eq=False)
class AnalysisVariable:
    """A scale, a variable or an expression, evaluated in all rows of a study.

    Attributes:
        name: The name or expression as the user wrote it.
        columns: One column for each PV, or a single column without scales or imputations.
        scales: The scales that it reads.
        variables: The study's variables that it reads.
        codebook_entry: The numeric codes of a labelled column.
        missing_rows: If given, the rows to treat as missing, in place of the NaNs in `columns`.
        imputed: Those of `variables` that have imputations.
        calls: The calls of `ntile` and `group_mean` that it reads.
        evaluate_columns: If there are `calls`, gives `columns` under other weights. Within
            `use_variant`, the methods read those columns.
        original: For such other columns, the full-sample variable, whose categories they keep.
    """

    name: str
    columns: Sequence[pd.Series]
    scales: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    codebook_entry: Variable | None = None
    missing_rows: Mask | None = None
    imputed: tuple[str, ...] = ()
    calls: tuple[WeightedCall, ...] = ()
    evaluate_columns: Callable[[StudyEvaluator], list[pd.Series]] | None = None
    original: AnalysisVariable | None = None

    @property
    def canonical_name(self) -> str:
        """The study's spelling of a scale or variable, or the text of an expression."""
        sources = (*self.scales, *self.variables)
        if sources and sources[0].casefold() == self.name.casefold():
            return sources[0]
        return self.name

    @property
    def varies_by_pv(self) -> bool:
        return len(self.columns) > 1

    @property
    def is_numeric(self) -> bool:
        return pd.api.types.is_numeric_dtype(self.columns[0].dtype)

    @property
    def is_discrete(self) -> bool:
        """Whether it is labelled or text with few values, or a number with two."""
        return len(self.categories.values) <= (2 if self.is_numeric else _MAX_DISCRETE_LABELS)

    @property
    def categories(self) -> CategoryIndex:
        return self._select_active()._categories

    def get_column(self, pv_index: int) -> pd.Series:
        """Return the column of one PV, or the only column."""
        return self._select_active().columns[pv_index if self.varies_by_pv else 0]

    def get_codes(self, pv_index: int) -> Ints:
        """Return each row's index in `categories.values` for one PV, or -1 if it is missing."""
        return self.categories.codes[pv_index if self.varies_by_pv else 0]

    def to_floats(self) -> list[Floats]:
        """Return `columns` as numbers. A labelled column gives its codes.

        Raises:
            ProficioError: If a value is infinite or is not a number.
        """
        return self._select_active()._floats

    def select_values(self, rows: Ints, pv_indices: Sequence[int]) -> Floats:
        """Return numbers of shape (pv_count, row_count), or (1, row_count) without PVs."""
        floats, indices = self.to_floats(), pv_indices if self.varies_by_pv else [0]
        return take_from_columns([floats[index] for index in indices], rows)

    def find_missing_rows(self) -> Mask:
        """Return the rows that lack the value, or any of its PVs."""
        if self.missing_rows is not None:
            return self.missing_rows
        return self._select_active()._is_missing

    def with_codes(self, codes: Iterable[Ints]) -> Self:
        """Return the variable with category indices as its values. An index of -1 is missing."""
        values = [np.where(pv_codes < 0, np.nan, pv_codes) for pv_codes in codes]
        evaluate_columns = None
        if self.calls:
            new_codes = np.full(len(self.categories.values) + 1, np.nan)
            new_codes[np.concatenate(self.categories.codes)] = np.concatenate(values)
            evaluate_columns = partial(_recode_columns, self, new_codes)
        return replace(
            self, columns=list(map(pd.Series, values)), evaluate_columns=evaluate_columns
        )

    def _select_active(self) -> AnalysisVariable:
        """Return the variable under the weights of the active variant, or else itself."""
        if self.evaluate_columns is None or (variant := get_active_variant()) is None:
            return self
        if self not in variant.variables:
            columns = self.evaluate_columns(variant.evaluator)
            variant.variables[self] = replace(
                self, columns=columns, evaluate_columns=None, original=self
            )
        active: AnalysisVariable = variant.variables[self]
        return active

    @cached_property
    def _categories(self) -> CategoryIndex:
        if self.original is not None:
            values = self.original._categories.values
            return CategoryIndex(
                [_locate_values(column, values) for column in self.columns], values
            )
        stacked = pd.concat(self.columns) if self.varies_by_pv else self.columns[0]
        codes, values = pd.factorize(stacked, sort=True)
        return CategoryIndex(np.split(codes, len(self.columns)), pd.Index(values))

    @cached_property
    def _is_missing(self) -> Mask:
        return reduce(np.logical_or, (np.asarray(pd.isna(each.array)) for each in self.columns))

    @cached_property
    def _floats(self) -> list[Floats]:
        floats = [self._convert_column(column) for column in self.columns]
        if infinite_count := max(np.count_nonzero(np.isinf(column)) for column in floats):
            raise ProficioError(
                f"{self.name!r} is infinite in {infinite_count:,} rows. Correct the values, or "
                "exclude the rows with study.subset."
            )
        return floats

    def _convert_column(self, column: pd.Series) -> Floats:
        if isinstance(column.dtype, pd.CategoricalDtype):
            labelled = convert_column(column.rename(self.name), self.codebook_entry)
            return convert_to_numbers(labelled).values
        return convert_to_floats(column, repr(self.name))


def validate_study(study: object) -> None:
    """Raise a `ProficioError` unless `study` is a `Study`."""
    if not isinstance(study, Study):
        raise ProficioError(
            f"The second argument must be a study, not {type(study).__name__}. Wrap a table "
            "as pf.Study(table, design=..., plausible=...)."
        )


def resolve_variable(text: str, study: Study) -> AnalysisVariable:
    """Evaluate a name or an expression. Several scales are paired by PV number."""
    validate_study(study)
    if not isinstance(text, str):
        raise ProficioError(f"Name a scale, a variable or an expression as text; got {text!r}.")
    if isinstance(study, DeferredStudy):
        with suppress(ProficioError):  # only a variable of the response files needs them read
            return resolve_variable(text, study.preview)
    text = text.strip()
    is_name = bool(study.find_scale(text)) or text in study.variables or text.isidentifier()
    if not is_name and not list_expression_variables(text):
        raise ProficioError(f"{text!r} names no scale or variable.")
    evaluator = StudyEvaluator(study)
    inputs = evaluator.trace_name(text) if is_name else evaluator.trace_inputs(text)
    pv_count = inputs.pv_count or 1
    expression = quote_name(text) if is_name else text
    if scale := study.find_scale(text):
        columns = [read_plausible_value(study, scale, index) for index in range(pv_count)]
        entry = get_entry(study, columns[0].name)
    elif is_name and inputs == ExpressionInputs(variables=(study.find_variable(text),)):
        columns = [study.column(text)]
        entry = get_entry(study, columns[0].name)
    else:
        results = [evaluator.evaluate_column(expression, k) for k in range(pv_count)]
        columns, entry = [column for column, _ in results], results[0][1]
    # Without the rows that a subset removed, a weighted call keeps its full-sample values.
    calls = inputs.calls if study.definitions.all_rows is None else ()
    return AnalysisVariable(
        text,
        columns,
        inputs.scales,
        inputs.variables,
        entry,
        imputed=inputs.imputed,
        calls=calls,
        evaluate_columns=partial(_evaluate_columns, expression, pv_count) if calls else None,
    )


def resolve_domain(study: Study) -> AnalysisVariable | None:
    """Return the condition that selects the rows of a subset, if `study` has other rows too."""
    if study.definitions.all_rows is not None or not study.definitions.conditions:
        return None
    return resolve_variable(quote_name(SUBSET_NAME), study)


def find_domain_rows(study: Study) -> Mask:
    """Return the rows that satisfy the condition of `resolve_domain` for at least one PV."""
    if (domain := resolve_domain(study)) is None:
        return np.ones(len(study), dtype=bool)
    return np.logical_or.reduce([column == 1 for column in domain.to_floats()])


def resolve_variables(texts: VariableNames, study: Study, parameter: str) -> list[AnalysisVariable]:
    """Evaluate at least one name or expression. `parameter` names the argument in errors."""
    variables = _resolve_distinct(texts, study, parameter)
    if not variables:
        raise ProficioError(f"{parameter} is empty. Name a scale or a variable.")
    return variables


def resolve_grouping(by: VariableNames | None, study: Study) -> list[AnalysisVariable]:
    """Evaluate the argument `by`, which may be empty."""
    return [] if by is None else _resolve_distinct(by, study, "by")


def count_common_pvs(variables: Iterable[AnalysisVariable]) -> int:
    """Return the smallest number of PVs among the variables that have several, or else 1."""
    return min((len(each.columns) for each in variables if each.varies_by_pv), default=1)


def _resolve_distinct(texts: VariableNames, study: Study, parameter: str) -> list[AnalysisVariable]:
    # `resolve_variable` reports a column or a frame that is passed in place of its name.
    if isinstance(texts, str | pd.Series | pd.DataFrame) or not isinstance(texts, Iterable):
        return [resolve_variable(texts, study)]
    variables = [resolve_variable(text, study) for text in texts]
    names = [variable.canonical_name for variable in variables]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise ProficioError(f"{parameter} names {format_values(duplicates)} more than once.")
    return variables


def _evaluate_columns(text: str, pv_count: int, evaluator: StudyEvaluator) -> list[pd.Series]:
    return [evaluator.evaluate_column(text, index)[0] for index in range(pv_count)]


def _recode_columns(
    variable: AnalysisVariable, new_codes: Floats, _: StudyEvaluator
) -> list[pd.Series]:
    return [pd.Series(new_codes[codes]) for codes in variable.categories.codes]


def _locate_values(column: pd.Series, values: pd.Index) -> Ints:
    """Return each row's index in `values`, or -1."""
    categorical = pd.Categorical(column)
    codes, distinct = categorical.codes, categorical.categories
    positions = {value: position for position, value in enumerate(values.tolist())}
    return np.array([*(positions.get(value, -1) for value in distinct.tolist()), -1])[codes]
