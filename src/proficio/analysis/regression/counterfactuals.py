"""A group's model matrix with some predictors changed, for marginal effects and predictions."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from proficio.analysis.regression.predictors import GroupModelMatrix
from proficio.codebook import format_code
from proficio.formulas.evaluation import evaluate_factor
from proficio.formulas.factors import CategoricalFactor
from proficio.io.numeric_columns import convert_to_floats
from proficio.numerics.arrays import Floats, Mask

DIFFERENCE_STEP = 1e-4  # in the linear predictor, for derivatives in the coefficients
_RELATIVE_STEP = 1e-5  # of a variable's SD, for central differences
_MIN_STEP_SCALE = 1e-3  # of the SD; steps shrink near 0, where log and sqrt end
_MAX_CACHED_CELLS = 10_000_000


class Scenario(NamedTuple):
    """Rows of the model matrix, whose quantity is (prediction(high) - prediction(low)) / step.

    Attributes:
        high: Shape (row_count, column_count).
        low: The same shape, or None for the prediction at `high` itself.
        step: 1 for a difference between levels, or each row's step for a derivative. It is
            divided by the row's exposure, which multiplies its predictions.
        is_changed: The columns that differ from `low`, or else from the observed ones.
    """

    high: Floats
    low: Floats | None
    step: Floats | float
    is_changed: Mask

    def compute_loadings(self) -> Floats:
        """Return each row's loadings on the coefficients, if predictions are linear in those."""
        if self.low is None:
            return self.high
        return (self.high - self.low) / np.reshape(self.step, (-1, 1))


class EffectTarget(NamedTuple):
    """A marginal effect: the derivative in `name`, or its change from `levels[0]` to `levels[1]`.

    `name` is a variable, or an expression that is changed without the variables that it reads.
    """

    term: str
    name: str
    levels: tuple[object, object] | None = None


@dataclass(frozen=True, eq=False)
class CounterfactualBuilder:
    """Re-encodes a group's rows for one PV. `frame` holds the formula's variables in those rows."""

    matrix: GroupModelMatrix
    frame: pd.DataFrame
    _level_columns: dict[tuple[str, object], Floats] = field(default_factory=dict)  # a cache

    def list_targets(self, names: Collection[str] | None) -> list[EffectTarget]:
        """Return the effects that the kept columns determine, of all variables or of `names`."""
        terms = self.matrix.spec.terms
        return [
            target
            for name in dict.fromkeys(self._iterate_target_names())
            if names is None or not {name, *terms.get_variables(name)}.isdisjoint(names)
            for target in self._list_variable_targets(name)
            if self.build_effect(target).is_changed.any()
        ]

    def build_effect(self, target: EffectTarget) -> Scenario:
        """Return the two sides of a marginal effect."""
        step: Floats | float = 1.0
        if target.levels is None:
            values = convert_to_floats(self._get_column(target.name), repr(target.name))
            sd = values.std() or 1.0
            step = 2 * _RELATIVE_STEP * np.abs(values).clip(_MIN_STEP_SCALE * sd, sd)
            low, high = (self._build_shifted(target.name, values + k * step) for k in (-0.5, 0.5))
        else:
            low, high = (self._build_at_level(target.name, level) for level in target.levels)
        return Scenario(high, low, step / self.matrix.exposure, (high != low).any(axis=0))

    def build_prediction(self, values: Mapping[str, object]) -> Scenario:
        """Return the rows with each variable in `values` set to its value."""
        columns = self._encode_rows(
            {name: self._fill_column(name, each) for name, each in values.items()}
        )
        is_changed = ~np.isclose(columns, self.matrix.columns, rtol=1e-12, atol=0).all(axis=0)
        return Scenario(columns, None, 1 / self.matrix.exposure, is_changed)

    @cached_property
    def _factor_values(self) -> dict[str, Any]:
        """The observed value of each expression in the formula."""
        spec = self.matrix.spec
        values = {
            name: evaluate_factor(spec.terms, name, self.frame, None, spec.state)
            for name in spec.terms.expressions
        }
        return {
            name: value.value if isinstance(value, CategoricalFactor) else value
            for name, value in values.items()
        }

    def _get_column(self, name: str) -> pd.Series:
        return self._factor_values[name] if name in self._factor_values else self.frame[name]

    def _is_discrete(self, name: str) -> bool:
        """Return whether a factor is categorical, or takes just the values 0 and 1."""
        if name in self.matrix.spec.levels:
            return True
        column = self._get_column(name)
        return (
            isinstance(column, pd.Series)
            and set(column.iloc[:20]) <= {0, 1}
            and set(column.unique()) <= {0, 1}
        )

    def _iterate_target_names(self) -> Iterator[str]:
        """Yield the variables with an effect, and expressions that no such variable moves."""
        terms = self.matrix.spec.terms
        for factor in terms.factors:
            variables = terms.get_variables(factor)
            numeric = [
                name for name in variables if pd.api.types.is_numeric_dtype(self.frame[name])
            ]
            if factor not in terms.expressions:
                yield factor
            elif all(name in terms.factors and self._is_discrete(name) for name in variables):
                continue
            elif self._is_discrete(factor) or not numeric:
                yield factor
            else:
                yield from numeric

    def _list_variable_targets(self, name: str) -> list[EffectTarget]:
        if name not in self.matrix.spec.levels:
            return [EffectTarget(name, name, (0, 1) if self._is_discrete(name) else None)]
        levels = self.matrix.spec.levels[name]
        labels = {level: self._format_level(name, level) for level in levels}
        columns = self.matrix.spec.columns
        has_column = [any(labels[level] in column for column in columns) for level in levels]
        base = levels[has_column.index(False) if has_column.count(False) == 1 else 0]
        marks = dict(zip(self.matrix.names, self.matrix.labels, strict=True))
        return [
            EffectTarget(marks.get(labels[level], labels[level]), name, (base, level))
            for level in levels
            if level != base
        ]

    def _format_level(self, name: str, level: object) -> str:
        """Return the term of a level as its coefficient spells it."""
        term = f"{name}[T.{level}]"
        is_spelled = any(term in column for column in self.matrix.spec.columns)
        return term if is_spelled else f"{name}[T.{format_code(level)}]"

    def _fill_column(self, name: str, value: object) -> pd.Series:
        dtype = self._get_column(name).dtype
        is_number = pd.api.types.is_numeric_dtype(dtype) and name not in self.matrix.spec.levels
        if is_number:
            return pd.Series(np.full(len(self.frame), value, dtype=float))
        return pd.Series([value], dtype=dtype).repeat(len(self.frame)).reset_index(drop=True)

    def _build_at_level(self, name: str, level: object) -> Floats:
        if (name, level) not in self._level_columns:
            if len(self._level_columns) * self.matrix.columns.size > _MAX_CACHED_CELLS:
                self._level_columns.clear()
            self._level_columns[name, level] = self._encode_level(name, level)
        return self._level_columns[name, level]

    def _encode_level(self, name: str, level: object) -> Floats:
        spec = self.matrix.spec
        sources = dict(zip(spec.columns, spec.column_variables, strict=True))
        is_affected = [name in sources.get(column, ()) for column in self.matrix.names]
        has_interaction = any(name in each and len(each) > 1 for each in sources.values())
        if name in spec.terms.expressions or has_interaction:
            return self._encode_rows({name: self._fill_column(name, level)})
        # Columns that read only this variable are those of any row that has the level.
        columns = self.matrix.columns.copy()
        row = np.argmax(np.asarray(self.frame[name] == level))
        columns[:, is_affected] = columns[row, is_affected]
        return columns

    def _build_shifted(self, name: str, values: Floats) -> Floats:
        """Return the columns at `values`. Step functions keep their observed values."""
        steps = {key: each for key, each in self._factor_values.items() if self._is_discrete(key)}
        return self._encode_rows({name: pd.Series(values)}, steps)

    def _encode_rows(
        self, changes: Mapping[str, pd.Series], fixed_values: Mapping[str, pd.Series] = frozendict()
    ) -> Floats:
        """Return the kept columns, with `changes` and with expressions at `fixed_values`."""
        spec, columns = self.matrix.spec, self.matrix.columns.copy()
        positions = {name: index for index, name in enumerate(self.matrix.names)}
        if all(self._is_plain_column(name) for name in changes):
            for name in changes.keys() & positions.keys():
                columns[:, positions[name]] = changes[name]
            return columns
        overrides = {name: each for name, each in changes.items() if name in spec.terms.expressions}
        variables = {name: each for name, each in changes.items() if name not in overrides}
        encoded = spec.build_matrix(self.frame.assign(**variables), {**fixed_values, **overrides})
        for index, name in enumerate(spec.columns):
            if name in positions:
                columns[:, positions[name]] = encoded[:, index]
        return columns

    def _is_plain_column(self, name: str) -> bool:
        """Return whether a variable is one column, and enters no other."""
        spec = self.matrix.spec
        return name in spec.copied_columns.values() and name not in spec.terms.expression_variables
