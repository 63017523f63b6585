"""The right-hand side of a formula, and its model matrix in one group for each PV."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from proficio.analysis.engine.request import Subpopulation
from proficio.analysis.engine.variables import AnalysisVariable, count_common_pvs, resolve_variable
from proficio.codebook import format_code
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.evaluation import find_excluded_rows
from proficio.formulas.expressions import quote_name
from proficio.formulas.matrix import (
    INTERCEPT,
    ModelMatrixSpec,
    build_model_matrix,
    describe_empty_levels,
    get_default_reference,
)
from proficio.formulas.terms import Terms, parse_terms
from proficio.formulas.values import convert_column
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.basis import build_orthonormal_basis
from proficio.survey.weighting import InestimableError

_MAX_OFFSET = 100


@dataclass(frozen=True, kw_only=True)
class GroupModelMatrix:
    """The model columns that one group's rows determine.

    Attributes:
        names: The columns' names.
        labels: The names, marked where the group has a reference level of its own.
        columns: The model matrix, shape (row_count, column_count).
        basis: `columns @ transform`, whose weighted mean cross-products are the identity.
        transform: Maps coefficients of `basis` to coefficients of `columns`.
        dropped_columns: The reason why each other column or level was left out.
        notes: The reference levels that differ from those of other groups.
        spec: Encodes other values of the variables, including the columns that were left out.
        absorbed_count: How many of the first columns are fixed effects, which are not reported.
        exposure: The exponential of each row's offset, which multiplies its expected count.
    """

    names: tuple[str, ...]
    labels: tuple[str, ...]
    columns: Floats
    basis: Floats
    transform: Floats
    dropped_columns: dict[str, str]
    notes: list[str]
    spec: ModelMatrixSpec
    absorbed_count: int = 0
    exposure: Floats | float = 1.0


@dataclass(frozen=True)
class Predictors:
    """The right-hand side of a formula, evaluated in a study.

    Attributes:
        terms: The parsed terms.
        inputs: The variables of `terms`, by name.
        required: What a row must have. A variable that only expressions read counts as missing
            only where it makes a term missing.
        offset: A term whose coefficient is 1.
    """

    terms: Terms
    inputs: dict[str, AnalysisVariable]
    required: list[AnalysisVariable]
    offset: AnalysisVariable | None = None
    # Caches the reference level over all groups' rows, by factor and PV.
    _overall_references: dict[tuple[str, int], object] = field(default_factory=dict)

    @classmethod
    def from_formula(cls, text: str, study: Study) -> Self:
        """Parse the right-hand side `text`, and evaluate its variables."""
        terms = parse_terms(text)
        inputs = {name: resolve_variable(quote_name(name), study) for name in terms.variables}
        expression_inputs = {name: inputs[name] for name in terms.expression_variables}
        templates = {
            name: convert_column(variable.columns[0], variable.codebook_entry)
            for name, variable in expression_inputs.items()
        }
        terms = replace(terms, templates=templates)
        excluded: dict[str, Mask] = {}
        for pv_index in range(count_common_pvs(expression_inputs.values())):
            columns = {name: each.get_column(pv_index) for name, each in expression_inputs.items()}
            for name, rows in find_excluded_rows(terms, pd.DataFrame(columns, copy=False)).items():
                excluded[name] = rows | excluded.get(name, False)
        required = dict(inputs)
        for name, rows in excluded.items():
            # `name` is a variable, or an expression that is undefined for some complete rows.
            variable = inputs.get(name, AnalysisVariable(name, [pd.Series()]))
            required[name] = replace(variable, missing_rows=rows)
        return cls(terms, inputs, list(required.values()))

    def with_offset(self, offset: AnalysisVariable) -> Self:
        """Return the predictors with `offset`, which is on the scale of the log count."""
        if any((np.abs(values) > _MAX_OFFSET).any() for values in offset.to_floats()):
            raise ProficioError(
                f"offset({offset.name}) is beyond {_MAX_OFFSET} in size, but must be the "
                f"logarithm of the exposure. Write offset(log({offset.name}))."
            )
        return replace(self, offset=offset, required=[*self.required, offset])

    @property
    def varies_by_pv(self) -> bool:
        return any(variable.varies_by_pv for variable in self.required)

    def build_matrix(self, group: Subpopulation, pv_index: int) -> GroupModelMatrix:
        """Encode the group's rows for one PV, without collinear columns and empty levels."""
        rows, weights, pattern_index = self._find_distinct_rows(group)
        frame = self.build_frame(rows, pv_index)
        columns, spec = build_model_matrix(self.terms, frame, weights)
        orthonormal = build_orthonormal_basis(columns, weights)
        kept = orthonormal.kept_columns
        if not len(kept):
            raise InestimableError("every term is zero")
        basis: Floats = columns @ orthonormal.transform
        if len(kept) < columns.shape[1]:
            columns = np.ascontiguousarray(columns[:, kept])
        if pattern_index is not None:
            columns, basis = (each.T.take(pattern_index, axis=1).T for each in (columns, basis))
        names = tuple(spec.columns[index] for index in kept)
        references = self._find_changed_references(group, pv_index, spec)
        notes = [f"The reference level of {name} is {each}" for name, each in references.items()]
        for name, merges in self._find_merges(rows).items():
            notes += [
                f"{name}: {old} counts as {new}, since some plausible values put no row in it"
                for old, new in merges.items()
            ]
        collinear_columns = orthonormal.describe_dropped_columns(spec.columns)
        return GroupModelMatrix(
            names=names,
            labels=_mark_changed_references(names, references),
            columns=columns,
            basis=basis,
            transform=orthonormal.transform[kept],
            dropped_columns=_describe_unused_levels(frame, spec) | collinear_columns,
            notes=notes,
            spec=spec,
            exposure=self._compute_exposure(group, pv_index),
        )

    def rebuild_matrix(
        self, first_matrix: GroupModelMatrix, group: Subpopulation, pv_index: int
    ) -> GroupModelMatrix:
        """Return the matrix of another PV, which must have the columns of `first_matrix`."""
        if not self.varies_by_pv:
            return first_matrix
        matrix = self._replace_columns(first_matrix, group, pv_index)
        matrix = matrix or self.build_matrix(group, pv_index)
        if matrix.names != first_matrix.names:
            terms = format_values(sorted(set(matrix.names) ^ set(first_matrix.names)))
            raise InestimableError(f"{terms} is determined for some plausible values only")
        return matrix

    def _replace_columns(
        self, matrix: GroupModelMatrix, group: Subpopulation, pv_index: int
    ) -> GroupModelMatrix | None:
        """Skip the encoding if only plain numeric columns vary by PV. Otherwise return None."""
        spec = matrix.spec
        indices = {name: index for index, name in spec.copied_columns.items()}
        varying = [name for name, variable in self.inputs.items() if variable.varies_by_pv]
        is_plain = all(
            name in indices and name not in self.terms.expression_variables for name in varying
        )
        if not is_plain or matrix.names != spec.columns:
            return None
        columns = matrix.columns.copy()
        for name in varying:
            columns[:, indices[name]] = self.inputs[name].select_values(group.rows, [pv_index])[0]
        orthonormal = build_orthonormal_basis(columns, group.weights.full_weights)
        if orthonormal.explained_by:
            return None
        transform = orthonormal.transform
        return replace(
            matrix,
            columns=columns,
            basis=columns @ transform,
            transform=transform,
            exposure=self._compute_exposure(group, pv_index),
        )

    def _compute_exposure(self, group: Subpopulation, pv_index: int) -> Floats | float:
        if self.offset is None:
            return 1.0
        return np.exp(self.offset.select_values(group.rows, [pv_index])[0])

    def iterate_matrices(
        self, group: Subpopulation, first_matrix: GroupModelMatrix, outcomes: Floats
    ) -> Iterator[tuple[GroupModelMatrix, Floats, int]]:
        """Pair each distinct model matrix with its outcomes.

        Args:
            group: The rows and PVs.
            first_matrix: The matrix of the group's first PV.
            outcomes: Shape (pv_count, row_count), or (1, row_count) for all PVs.

        Yields:
            A matrix, its rows of `outcomes`, and how many of those need perturbations.
        """
        if not self.varies_by_pv:
            yield first_matrix, outcomes, min(group.perturbed_count, len(outcomes))
            return
        for position, pv_index in enumerate(group.pv_indices):
            matrix = (
                self.rebuild_matrix(first_matrix, group, pv_index) if position else first_matrix
            )
            outcome = outcomes[position] if len(outcomes) > 1 else outcomes[0]
            yield matrix, outcome[None], int(position < group.perturbed_count)

    def _find_distinct_rows(self, group: Subpopulation) -> tuple[Ints, Floats, Ints | None]:
        """Return the rows to encode, their weights, and each row's index among them.

        Plain categorical terms need only one row for each combination of their levels. Otherwise
        all rows are encoded, and the index is None.
        """
        weights = group.weights.full_weights
        has_expressions = "(" in self.terms.text or "{" in self.terms.text
        if has_expressions or any(
            each.is_numeric or each.varies_by_pv for each in self.inputs.values()
        ):
            return group.rows, weights, None
        pattern_index = np.zeros(len(group.rows), dtype=np.intp)
        for variable in self.inputs.values():
            (codes,), values = variable.categories
            pattern_index = pd.factorize(pattern_index * len(values) + codes[group.rows])[0]
        rows = np.empty(pattern_index.max() + 1, dtype=np.intp)
        rows[pattern_index] = group.rows
        return rows, np.bincount(pattern_index, weights).astype(float), pattern_index

    def build_frame(self, rows: Ints, pv_index: int) -> pd.DataFrame:
        """Return one PV's values of `inputs` in `rows`."""
        columns = {
            name: variable.get_column(pv_index).array.take(rows)
            for name, variable in self.inputs.items()
        }
        for name, merges in self._find_merges(rows).items():
            for old, new in merges.items():
                columns[name][columns[name] == old] = new
        return pd.DataFrame(columns, index=range(len(rows)), copy=False)

    def _find_merges(self, rows: Ints) -> dict[str, dict[object, object]]:
        """Return, by factor, the nearest other level for each that only some PVs have in `rows`.

        An extreme proficiency level is often that rare, and has no coefficient to pool.
        """
        merges = {}
        for name, variable in self.inputs.items():
            is_factor = any(
                each == name or each.startswith(f"C({name}") for each in self.terms.factors
            )
            if not (is_factor and variable.scales and variable.columns[0].dtype == "category"):
                continue
            codes, values = variable.categories
            counts = np.array(
                [np.bincount(each[rows] + 1, minlength=len(values) + 1)[1:] for each in codes]
            )
            common = np.flatnonzero(counts.all(axis=0))
            rare = np.flatnonzero(counts.any(axis=0) & ~counts.all(axis=0))
            if len(rare) and len(common) > 1:
                merges[name] = {
                    values[k]: values[common[np.abs(common - k).argmin()]] for k in rare
                }
        return merges

    def _find_changed_references(
        self, group: Subpopulation, pv_index: int, spec: ModelMatrixSpec
    ) -> dict[str, str]:
        """Return the group's reference level of each factor whose first level it lacks."""
        if len(group.rows) == len(group.analyzed_rows):
            return {}
        references = {}
        for factor, levels in spec.levels.items():
            if (variable := self.inputs.get(factor)) and not variable.scales:
                codes = variable.get_codes(pv_index)
                first_code = codes[group.rows].min()
                if first_code > 0 and first_code > codes[group.analyzed_rows].min():
                    references[factor] = format_code(variable.categories.values[first_code])
            elif self._get_overall_reference(factor, group, pv_index) not in (None, levels[0]):
                name = self.terms.get_variables(factor)[0]
                references[name if factor == f"C({name})" else factor] = format_code(levels[0])
        return references

    def _get_overall_reference(self, factor: str, group: Subpopulation, pv_index: int) -> object:
        key = factor, pv_index if self.varies_by_pv else 0
        if key not in self._overall_references:
            frame = self.build_frame(group.analyzed_rows, pv_index)
            self._overall_references[key] = (
                frame[factor].sort_values().iloc[0]
                if factor in self.inputs
                else get_default_reference(self.terms, factor, frame)
            )
        return self._overall_references[key]


def _describe_unused_levels(frame: pd.DataFrame, spec: ModelMatrixSpec) -> dict[str, str]:
    names = [
        name
        for name in spec.categorical_variables
        if isinstance(dtype := frame[name].dtype, pd.CategoricalDtype)
        and len(dtype.categories) > len(spec.levels.get(name, ()))
    ]
    return describe_empty_levels({name: frame[name] for name in names})


def _mark_changed_references(names: tuple[str, ...], references: dict[str, str]) -> tuple[str, ...]:
    """Mark the terms whose meaning `references` change, so that no other group's match them."""
    labels = list(names)
    for factor, level in references.items():
        has_interaction = any(":" in name and factor in name for name in names)
        for index, name in enumerate(names):
            if has_interaction or factor in name or name == INTERCEPT:
                labels[index] += f" ({factor} from {level})"
    return tuple(labels)
