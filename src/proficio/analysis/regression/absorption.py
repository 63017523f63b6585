"""Absorbed fixed effects: an intercept for each level of a variable, which is not reported."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, override

import numpy as np

from proficio.analysis.engine.request import Subpopulation
from proficio.analysis.regression.absorbed_factors import AbsorbedFactor, is_nested
from proficio.analysis.regression.fixed_effects import FixedEffects, WithinModelMatrix
from proficio.analysis.regression.predictors import GroupModelMatrix, Predictors
from proficio.errors import ProficioError
from proficio.formulas.matrix import INTERCEPT
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.basis import COLLINEARITY_TOLERANCE, build_orthonormal_basis
from proficio.survey.weighting import InestimableError

MAX_DUMMY_LEVELS = 500

type ProjectedFactors = Literal["all", "largest", "none"]


@dataclass(frozen=True, kw_only=True)
class AbsorbedPredictors(Predictors):
    """A formula's terms with fixed effects.

    Attributes:
        factors: The variables of each set of fixed effects.
        projected: The factors that are projected out of the columns, as in the theorem of Frisch,
            Waugh and Lovell. The others get a dummy column for each level.
    """

    factors: Sequence[AbsorbedFactor]
    projected: ProjectedFactors

    @classmethod
    def from_predictors(
        cls, predictors: Predictors, factors: Sequence[AbsorbedFactor], projected: ProjectedFactors
    ) -> Self:
        values = _get_fields(predictors, Predictors)
        values["required"] = [
            *predictors.required,
            *(v for each in factors for v in each.variables),
        ]
        return cls(**values, factors=factors, projected=projected)

    @override
    def build_matrix(self, group: Subpopulation, pv_index: int) -> GroupModelMatrix:
        matrix = super().build_matrix(group, pv_index)
        if matrix.names[0] != INTERCEPT:
            raise ProficioError("absorb replaces the intercept. Remove 0 or -1 from the formula.")
        weights = group.weights.full_weights
        indices = [factor.index_levels(group.rows, pv_index) for factor in self.factors]
        within = self._project_terms(matrix, FixedEffects(indices), weights)
        if self.projected == "all":
            return within
        largest = (
            FixedEffects([within.fixed_effects.main_index]) if self.projected == "largest" else None
        )
        others = [
            (factor, index)
            for factor, index in zip(self.factors, indices, strict=True)
            if not (largest and is_nested(largest.main_index, index))
        ]
        names, dummies = _build_dummies(others, group.rows, pv_index)
        columns = np.hstack([dummies, within.columns])
        values = _get_fields(within, GroupModelMatrix)
        values |= {
            "names": (*names, *within.names),
            "labels": (*names, *within.labels),
            "columns": columns,
        }
        spanning = _subtract_effects(columns, largest, weights)[0] if largest else columns
        values = _orthonormalize_columns(values, spanning, weights)
        values["dropped_columns"] = within.dropped_columns  # collinear dummies are not terms
        values["absorbed_count"] = len(values["names"]) - len(within.names)
        return (
            WithinModelMatrix(**values, fixed_effects=largest)
            if largest
            else GroupModelMatrix(**values)
        )

    @override
    def _replace_columns(
        self, matrix: GroupModelMatrix, group: Subpopulation, pv_index: int
    ) -> None:
        """The new columns need the projection too."""

    def _project_terms(
        self, matrix: GroupModelMatrix, fixed_effects: FixedEffects, weights: Floats
    ) -> WithinModelMatrix:
        """Return the columns that vary within the levels, without the intercept."""
        residuals, is_absorbed = _subtract_effects(matrix.columns, fixed_effects, weights)
        absorbed = " and ".join(factor.name for factor in self.factors)
        if is_absorbed.all():
            raise InestimableError(f"no term varies within {absorbed}")
        values = _orthonormalize_columns(_get_fields(matrix, GroupModelMatrix), residuals, weights)
        for index in np.flatnonzero(is_absorbed):
            values["dropped_columns"][matrix.names[index]] = f"absorbed by {absorbed}"
        del values["dropped_columns"][INTERCEPT]
        return WithinModelMatrix(**values, fixed_effects=fixed_effects)


def _get_fields(record: object, cls: type) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(cls)}


def _subtract_effects(
    columns: Floats, fixed_effects: FixedEffects, weights: Floats
) -> tuple[Floats, Mask]:
    """Return the columns' residuals, and which of them are 0 but for rounding."""
    centered = columns - columns[0]
    centered -= weights @ centered / weights.sum()
    residuals = fixed_effects.subtract_effects(centered, weights)
    is_absorbed = weights @ residuals**2 <= COLLINEARITY_TOLERANCE * (weights @ centered**2)
    residuals[:, is_absorbed] = 0
    return residuals, is_absorbed


def _orthonormalize_columns(
    values: dict[str, Any], spanning: Floats, weights: Floats
) -> dict[str, Any]:
    """Return a model matrix's fields for the columns whose `spanning` ones are independent."""
    orthonormal = build_orthonormal_basis(spanning, weights)
    kept = orthonormal.kept_columns
    return values | {
        "names": tuple(values["names"][index] for index in kept),
        "labels": tuple(values["labels"][index] for index in kept),
        "columns": values["columns"][:, kept],
        "basis": spanning @ orthonormal.transform,
        "transform": orthonormal.transform[kept],
        "dropped_columns": values["dropped_columns"]
        | orthonormal.describe_dropped_columns(values["names"]),
    }


def _build_dummies(
    factors: Sequence[tuple[AbsorbedFactor, Ints]], rows: Ints, pv_index: int
) -> tuple[list[str], Floats]:
    """Return an intercept and a column for each later level, given each factor's level indices."""
    level_count = sum(int(index.max()) + 1 for _, index in factors)
    if level_count > MAX_DUMMY_LEVELS:
        raise ProficioError(
            f"absorb needs {level_count:,} dummy columns here, which is over the limit of "
            f"{MAX_DUMMY_LEVELS}. Use family='gaussian', or pf.multilevel."
        )
    check_limit("cells in a model matrix", level_count * len(rows), "Absorb fewer levels.")
    names, blocks = [INTERCEPT], [np.ones((len(rows), 1))]
    for factor, index in factors:
        level_rows = rows[np.unique(index, return_index=True)[1]]
        names += factor.format_levels(level_rows, pv_index)[1:]
        blocks.append(index[:, None] == np.arange(1.0, len(level_rows)))
    return names, np.hstack(blocks)
