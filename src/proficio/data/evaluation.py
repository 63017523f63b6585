"""Evaluating names and expressions in a study, for one PV and one vector of weights.

A name is a scale, an imputed variable, a definition, a stored variable, or the text of a call such
as `ntile(x, 4)`. PV m of a scale goes with imputation m of a variable.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.data.definitions import Definitions
from proficio.data.provenance import SubsetCondition
from proficio.errors import ProficioError
from proficio.formulas.syntax import Reference, StudyCall, parse_study_call
from proficio.formulas.values import (
    Column,
    Numbers,
    Value,
    VariableSource,
    convert_column,
    convert_to_condition,
    convert_to_series,
    get_entry,
    read_variable,
)
from proficio.io.numeric_columns import convert_to_floats
from proficio.irt.cuts import Bounds
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.survey.design import Design
lazy from proficio.data.study_functions import (
    WeightedFunction,
    assign_levels,
    bind_arguments,
    build_weighted_function,
    convert_cuts,
    parse_cuts,
)
lazy from proficio.formulas.expressions import compile_expression, evaluate_expression, quote_name
lazy from proficio.survey.columns import factorize_column

# A condition that is true in the rows which all of `Definitions.conditions` select.
SUBSET_NAME = "(subset)"


class EvaluationSource(VariableSource, Protocol):
    """The part of `Study` that an evaluator reads."""

    @property
    def data(self) -> pd.DataFrame: ...

    @property
    def design(self) -> Design: ...

    @property
    def variables(self) -> CaseInsensitiveIndex: ...

    @property
    def plausible(self) -> Mapping[str, tuple[str, ...]]: ...

    @property
    def imputed(self) -> Mapping[str, tuple[str, ...]]: ...

    @property
    def definitions(self) -> Definitions: ...

    @property
    def subsets(self) -> tuple[SubsetCondition, ...]: ...

    @property
    def external_variables(self) -> frozenset[str]: ...

    def get_source_variables(self, names: Iterable[str]) -> frozenset[str]: ...

    def find_scale(self, name: str) -> str | None: ...

    def find_variable(self, name: str) -> str: ...

    def get_cuts(self, scale: str) -> Bounds: ...

    def restore_rows(self) -> Self: ...


class WeightedCall(NamedTuple):
    """A call of `ntile` or `group_mean`, and the number of conditions that select its rows."""

    text: str
    scope: int


@dataclass(frozen=True)
class ExpressionInputs:
    """What an expression reads, directly or through definitions, in the study's spelling.

    Attributes:
        scales: The scales.
        variables: The stored variables, including those in `imputed`.
        imputed: The variables that have imputations.
        calls: The weighted calls.
        pv_count: The smallest number of values of a scale or an imputed variable, or 0 without any.
    """

    scales: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    imputed: tuple[str, ...] = ()
    calls: tuple[WeightedCall, ...] = ()
    pv_count: int = 0

    @classmethod
    def from_union(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(
            tuple(dict.fromkeys(each for part in parts for each in part.scales)),
            tuple(dict.fromkeys(each for part in parts for each in part.variables)),
            tuple(dict.fromkeys(each for part in parts for each in part.imputed)),
            tuple(dict.fromkeys(each for part in parts for each in part.calls)),
            min((part.pv_count for part in parts if part.pv_count), default=0),
        )


@dataclass(frozen=True, eq=False)
class StudyEvaluator:
    """Evaluates expressions in all rows of a study, and caches the values.

    The argument `scope` of its methods is the number of the study's `Definitions.conditions` that
    select the rows to rank or average, by default all. A `pv_index` of None reads an imputed
    variable as it is stored, with its missing values.

    Attributes:
        study: The rows.
        weights: The weights of `ntile` and `group_mean`; by default the full-sample weights.
        offsets: Added to a call's parameters, by the call and its PV; see `WeightedFunction`.
    """

    study: EvaluationSource
    weights: Floats | None = None
    offsets: Mapping[tuple[WeightedCall, int], Floats] = frozendict()
    # Values that depend on no weighted call are shared with the result of `with_weights`.
    _shared_cache: dict[Hashable, Any] = field(default_factory=dict)
    _weighted_cache: dict[Hashable, Any] = field(default_factory=dict)

    def with_weights(
        self,
        weights: Floats | None = None,
        offsets: Mapping[tuple[WeightedCall, int], Floats] = frozendict(),
    ) -> Self:
        """Return an evaluator of the same study with other `weights` or `offsets`."""
        return replace(self, weights=weights, offsets=offsets, _weighted_cache={})

    def trace_inputs(self, text: str, scope: int | None = None) -> ExpressionInputs:
        """Return what an expression reads. An unknown name is an error."""
        scope = self._resolve_scope(scope)
        names = compile_expression(text).variables
        return ExpressionInputs.from_union(self._trace_name(name, scope) for name in names)

    def trace_name(self, name: str) -> ExpressionInputs:
        """As `trace_inputs`, for one name without quotes."""
        return self._trace_name(name, self._resolve_scope(None))

    def trace_conditions(self, scope: int | None = None) -> ExpressionInputs:
        """Return what the first `scope` conditions read."""
        conditions = enumerate(self.study.definitions.conditions[:scope])
        return ExpressionInputs.from_union(
            self.trace_inputs(text, index) for index, text in conditions if isinstance(text, str)
        )

    def trace_call(self, call: WeightedCall) -> ExpressionInputs:
        """Return what a weighted call reads. The last of its `calls` is the call itself."""
        return self._trace_name(*call)

    def evaluate_column(
        self, text: str, pv_index: int | None = None, scope: int | None = None
    ) -> tuple[pd.Series, Variable]:
        """Return the column of an expression, and its codebook entry."""
        value = self._evaluate_text(text, pv_index, self._resolve_scope(scope))
        return convert_to_series(value, self._index), getattr(value, "entry", Variable())

    def select_rows(self, pv_index: int | None, scope: int | None = None) -> Mask:
        """Return the rows that satisfy the first `scope` conditions."""
        is_selected = np.ones(len(self._index), dtype=bool)
        if self.study.definitions.all_rows is not None:
            return is_selected
        for index, condition in enumerate(self.study.definitions.conditions[:scope]):
            if isinstance(condition, str):
                value = self._evaluate_text(condition, pv_index, index)
                is_selected &= convert_to_condition(value) == 1
            else:
                is_selected &= self._get_cached(index, partial(self._index.isin, condition))
        return is_selected

    def get_call_weights(self, call: WeightedCall, pv_index: int | None) -> Floats:
        """Return the weights that `call` uses, which are 0 outside its rows."""
        weights = self._full_weights if self.weights is None else self.weights
        return weights * self.select_rows(pv_index, call.scope) if call.scope else weights

    def prepare_call(self, call: WeightedCall, pv_index: int | None) -> WeightedFunction:
        """Return the call with its arguments evaluated."""
        parsed, inputs = parse_study_call(call.text), self.trace_call(call)
        assert parsed is not None

        def build_function() -> WeightedFunction:
            arguments = self._evaluate_arguments(parsed, pv_index, call.scope)
            return build_weighted_function(parsed.function, arguments, self._sample_index)

        key = "function", call, pv_index if inputs.pv_count else 0
        return self._get_cached(key, build_function, is_shared=len(inputs.calls) == 1)

    @property
    def country(self) -> str | None:
        """The column within which the weighted calls work by default."""
        return self.study.design.sample or self.study.definitions.country

    @cached_property
    def _index(self) -> pd.Index:
        return self._get_cached("index", lambda: self.study.data.index)

    @property
    def _full_weights(self) -> Floats:
        study = self.study
        return self._get_cached(
            "weights", lambda: np.nan_to_num(study.design.get_weights(study.data))
        )

    @property
    def _sample_index(self) -> Ints:
        return self._get_cached(
            "samples", lambda: factorize_column(self.study.data, self.country)[0].astype(np.intp)
        )

    def _get_cached[T](self, key: Hashable, compute: Callable[[], T], is_shared: bool = True) -> T:
        cache = self._shared_cache if is_shared else self._weighted_cache
        if key not in cache:
            cache[key] = compute()
        value: T = cache[key]
        return value

    def _resolve_scope(self, scope: int | None) -> int:
        return len(self.study.definitions.conditions) if scope is None else scope

    def _parse_call(self, name: str) -> StudyCall | None:
        """A stored column wins over a call of the same text."""
        return None if name in self.study.variables else parse_study_call(name)

    def _trace_name(self, name: str, scope: int) -> ExpressionInputs:
        return self._get_cached(("inputs", name, scope), partial(self._find_inputs, name, scope))

    def _find_inputs(self, name: str, scope: int) -> ExpressionInputs:
        study = self.study
        if scale := study.find_scale(name):
            return ExpressionInputs(scales=(scale,), pv_count=len(study.plausible[scale]))
        if name == SUBSET_NAME:
            selected = sorted({each for subset in study.subsets for each in subset.variables})
            stored = tuple(each for each in selected if each in study.variables)
            return ExpressionInputs.from_union(
                [self.trace_conditions(), ExpressionInputs(variables=stored)]
            )
        if call := self._parse_call(name):
            parts = [self.trace_inputs(text, scope) for text in bind_arguments(call).values()]
            if call.function != "level":
                this_call = ExpressionInputs(calls=(WeightedCall(name, scope),))
                parts += [self.trace_conditions(scope), this_call]
            return ExpressionInputs.from_union(parts)
        name = study.find_variable(name)
        if definition := study.definitions.variables.get(name):
            return self.trace_inputs(definition.text, definition.scope)
        if columns := study.imputed.get(name):
            return ExpressionInputs(variables=(name,), imputed=(name,), pv_count=len(columns))
        return ExpressionInputs(variables=(name,))

    def _evaluate_text(self, text: str, pv_index: int | None, scope: int) -> Value:
        def get_weights() -> Floats:
            return self._full_weights * self.select_rows(pv_index, scope)

        read_name = partial(self._read_name, pv_index=pv_index, scope=scope)
        return evaluate_expression(compile_expression(text), read_name, get_weights)

    def _evaluate_arguments(
        self, call: StudyCall, pv_index: int | None, scope: int
    ) -> dict[str, Value]:
        texts = bind_arguments(call)
        return {key: self._evaluate_text(text, pv_index, scope) for key, text in texts.items()}

    def _read_name(self, name: str, pv_index: int | None, scope: int) -> Column:
        inputs = self._trace_name(name, scope)
        if not inputs.pv_count:
            pv_index = 0
        compute = partial(self._compute_name, name, pv_index, scope)
        return self._get_cached((name, pv_index, scope), compute, is_shared=not inputs.calls)

    def _compute_name(self, name: str, pv_index: int | None, scope: int) -> Column:
        study = self.study
        if scale := study.find_scale(name):
            if pv_index is None and name in study.variables:
                return read_variable(
                    study, name
                )  # one PV, in a study that a pooled model completed
            if pv_index is None:
                raise ProficioError(
                    f"{name!r} is a scale with plausible values, not one column. Use it in a "
                    "statistic or in pf.regress, which repeat the analysis for each value."
                )
            return convert_column(read_plausible_value(study, scale, pv_index))
        if name == SUBSET_NAME:
            return Numbers(self.select_rows(pv_index).astype(float), "b")
        if call := self._parse_call(name):
            if call.function == "level":
                return self._compute_levels(call, pv_index, scope)
            weighted = WeightedCall(name, scope)
            return self.prepare_call(weighted, pv_index).evaluate(
                self.get_call_weights(weighted, pv_index),
                self.offsets.get((weighted, pv_index or 0), 0.0),
            )
        name = study.find_variable(name)
        if definition := study.definitions.variables.get(name):
            if study.definitions.all_rows is None:
                column, entry = self.evaluate_column(definition.text, pv_index, definition.scope)
            else:
                restored = self._get_cached(
                    "restored", lambda: StudyEvaluator(study.restore_rows())
                )
                column, entry = restored.evaluate_column(quote_name(name), pv_index)
                column = column.loc[self._index]
            return convert_column(column.rename(name), entry)
        if name in study.imputed and pv_index is not None:
            column = study.column(study.imputed[name][pv_index])
            return convert_column(column.rename(name), get_entry(study, column.name))
        return read_variable(study, name)

    def _compute_levels(self, call: StudyCall, pv_index: int | None, scope: int) -> Column:
        arguments = self._evaluate_arguments(call, pv_index, scope)
        if (cuts := arguments.get("cuts")) is not None:
            return assign_levels(arguments["scale"], parse_cuts(convert_cuts(cuts)))
        text = bind_arguments(call)["scale"]
        match compile_expression(text).instructions:
            case (Reference(name),):
                text = name
        return assign_levels(arguments["scale"], parse_cuts(self.study.get_cuts(text)))


def read_plausible_value(study: EvaluationSource, scale: str, pv_index: int) -> pd.Series:
    """Return one PV of a scale as float64."""
    column = study.column(study.plausible[scale][pv_index])
    if column.dtype == np.float64:
        return column
    return pd.Series(convert_to_floats(column, f"PV {column.name!r}"), column.index)
