"""The variables behind a model's terms: their reference levels and their sample sizes."""

from dataclasses import dataclass, field, replace

import numpy as np

from proficio.analysis.engine.variables import AnalysisVariable, resolve_variable
from proficio.analysis.tables.minimums import CellKey, SampleCounter, SampleSize, format_cell_key
from proficio.analysis.tables.model_summaries import ModelSummary
from proficio.errors import ProficioError
from proficio.reporting.labels import TermFactor

_UNKNOWN_SIZE = SampleSize(np.nan, np.nan)


@dataclass(frozen=True)
class TermCounter:
    """Counts the rows of a model's groups, and of the categories that its terms contrast."""

    summary: ModelSummary
    counter: SampleCounter
    _variables: dict[str, AnalysisVariable | None] = field(default_factory=dict)
    _levels: dict[str, CellKey] = field(default_factory=dict)
    _cells: dict[tuple[str, ...], dict[CellKey, SampleSize]] = field(default_factory=dict)

    def list_levels(self, expression: str) -> CellKey:
        """Return all the levels of a categorical factor, in order."""
        if expression not in self._levels:
            variable = self._resolve_factor(expression)
            self._levels[expression] = format_cell_key(
                variable.categories.values if variable else ()
            )
        return self._levels[expression]

    def find_reference(self, group: CellKey, expression: str, levels: set[str]) -> str | None:
        """Return the level that the group has, and that is not among the estimated `levels`."""
        cells = self._count_cells((expression,))
        unused = [
            level
            for level in self.list_levels(expression)
            if level not in levels and (not cells or cells.get((*group, level), (0,))[0] > 0)
        ]
        # A collinear level has no estimate either, and comes after the default reference.
        return unused[0] if unused else None

    def count_group(self, group: CellKey) -> SampleSize:
        """Return the size of a group's whole fit."""
        return self._count_cells(()).get(group, _UNKNOWN_SIZE)

    def count_term(
        self, group: CellKey, factors: tuple[TermFactor, ...], reference: str | None
    ) -> SampleSize:
        """Return the size of the term's category, or of its `reference` if that is smaller.

        A numeric factor with the values 0 and 1 counts as a category. Any other has all rows.
        """
        levels = {
            expression: level or self._get_indicator_levels(expression)[1]
            for expression, level, _ in factors
            if self._resolve_factor(expression)
            and (level or self._get_indicator_levels(expression)[1])
        }
        if not levels:
            return self.count_group(group)
        keys = [(*group, *format_cell_key(list(levels.values())))]
        if len(factors) == 1:
            keys.append((*group, reference or self._get_indicator_levels(factors[0].expression)[0]))
        cells = self._count_cells(tuple(levels))
        sizes = [cells[key] for key in keys if key in cells] or [self.count_group(group)]
        return SampleSize(*np.min(sizes, axis=0).tolist())

    def _get_indicator_levels(self, expression: str) -> tuple[str, str]:
        """Return the spellings of 0 and 1, or empty texts if the variable has other values."""
        variable = self._resolve_factor(expression)
        if variable is None or not variable.is_numeric:
            return "", ""
        values = variable.categories.values
        if len(values) > 2 or not np.isin(values.to_numpy(float), (0, 1)).all():
            return "", ""
        low, high = ["", "", *self.list_levels(expression)][-2:]
        return low, high

    def _count_cells(self, expressions: tuple[str, ...]) -> dict[CellKey, SampleSize]:
        if expressions not in self._cells:
            variables = [each for text in expressions if (each := self._resolve_factor(text))]
            is_used, cells = self.summary.is_used, {}
            if is_used is not None and len(variables) == len(expressions):
                # Distinct names keep a predictor apart from the same variable in `by`.
                keys = [*self.summary.by, *variables]
                keys = [
                    replace(each, name=f"{each.name} {index}") for index, each in enumerate(keys)
                ]
                cells = self.counter.count_cells(is_used, keys)
            self._cells[expressions] = cells
        return self._cells[expressions]

    def _resolve_factor(self, expression: str) -> AnalysisVariable | None:
        if expression not in self._variables:
            try:
                self._variables[expression] = resolve_variable(expression, self.summary.study)
            except ProficioError:  # the intercept, or a basis such as poly(x, 2)
                self._variables[expression] = None
        return self._variables[expression]
