"""Fixed and tied parameters, as linear constraints on the parameters of a `ParameterLayout`."""

from collections.abc import Iterable

import numpy as np

from proficio.errors import ProficioError, format_values
from proficio.irt.families import GUESSING, INTERCEPTS, SLOPE
from proficio.irt.item_columns import TESTLET_SLOPE, TESTLET_VARIANCE, get_parameter
from proficio.models.calibration.linear_constraints import (
    CONSTANT,
    ConstraintSolver,
    LinearForm,
    Substitution,
    combine_forms,
)
from proficio.models.calibration.parameter_layout import ParameterLayout
from proficio.models.calibration.table_columns import list_fixed_parameters
from proficio.models.calibration.ties import (
    ParameterCell,
    TiedSet,
    list_equal_cells,
    list_row_parameters,
)
from proficio.numerics.arrays import Mask
from proficio.numerics.sparse_matrices import Matrix, convert_matrix

# A layout has no parameter for these when they are fixed, so they need no constraint.
_OMITTED_WHEN_FIXED = ("a", "c", TESTLET_VARIANCE, TESTLET_SLOPE)
# Stands for the logit of a guessing parameter of 0.
_MIN_GUESSING_LOGIT = -700.0


class ItemConstraints:
    """The single parameters that the item table marks as fixed, and the tied ones.

    Attributes:
        fixed_cells: The fixed parameters of the owners, other than `_OMITTED_WHEN_FIXED`.
        equal_cells: Lists of equal parameters.
    """

    def __init__(self, layout: ParameterLayout, tied_sets: list[TiedSet]) -> None:
        self._layout, self._tied_sets, table = layout, tied_sets, layout.table
        self.fixed_cells: list[ParameterCell] = [
            (version, name)
            for version, names in enumerate(list_fixed_parameters(table))
            for name in names
            if layout.owner[version] == version and name not in _OMITTED_WHEN_FIXED
        ]
        row_parameters = list_row_parameters(table) if tied_sets else []
        self.equal_cells = [
            cells for each in tied_sets for cells in list_equal_cells(table, each, row_parameters)
        ]
        if tied_sets and not self.equal_cells:
            raise ProficioError("tie ties nothing: no two of its items have the named parameter.")

    def find_structured_versions(self, is_structured: Mask) -> Mask:
        """Add the versions whose constraints are linear only in thresholds to `is_structured`.

        Whole items are tied by their intercepts where possible, which also suits a flat item.
        """
        layout, is_structured = self._layout, is_structured.copy()
        cells = self.fixed_cells + [
            cell
            for each in self._tied_sets
            for cell in zip(each.rows, map(str, each.parameters), strict=True)
        ]
        is_structured[[version for version, name in cells if name.startswith("b")]] = True
        is_structured |= ~layout.is_free
        item_sets = [list(each.rows) for each in self._tied_sets if each.ties_all_parameters]
        while mixed := [rows for rows in item_sets if len(set(is_structured[rows])) > 1]:
            is_structured[np.concatenate(mixed)] = True
        return (is_structured & layout.is_free & ~layout.is_nominal)[layout.owner]

    def eliminate_parameters(
        self,
        direct_matrix: Matrix,
        difficulty_matrix: Matrix,
        coefficients: Iterable[tuple[str, float]],
    ) -> Substitution:
        """Solve the constraints, given the layout's matrices and the fixed `coefficients`."""
        solver, table = ConstraintSolver(), self._layout.table

        def build_form(cell: ParameterCell) -> LinearForm:
            return _build_form(self._layout, direct_matrix, difficulty_matrix, *cell)

        def describe_cell(cell: ParameterCell) -> str:
            return f"{cell[1]} of {table['item'][cell[0]]}"

        for term, coefficient in coefficients:
            solver.add_constraint(
                _build_coefficient_form(self._layout, term) | {CONSTANT: -coefficient}
            )
        for cell in self.fixed_cells:
            value = table[cell[1]][cell[0]]
            if not solver.add_constraint(
                combine_forms((1, build_form(cell)), (-value, {CONSTANT: 1}))
            ):
                raise ProficioError(
                    f"Fixing {describe_cell(cell)} at {value:g} contradicts the other fixed "
                    "parameters, given steps= and difficulty=. Remove one of them."
                )
        for first, *others in self.equal_cells:
            for other in others:
                difference = combine_forms((1, build_form(first)), (-1, build_form(other)))
                if not solver.add_constraint(difference):
                    raise ProficioError(
                        f"tie makes {describe_cell(first)} equal to {describe_cell(other)}, but "
                        "they are fixed at different values. Remove the tie or a fixed value."
                    )
        return solver.build_substitution(direct_matrix.shape[1])


def _build_coefficient_form(layout: ParameterLayout, term: str) -> LinearForm:
    """Return the coefficient of a term of `difficulty=` as a linear form."""
    predictors = layout.predictors
    assert predictors is not None
    column_of_term = {
        predictors.encoding.columns[index]: index for index in predictors.basis.kept_columns
    }
    if term not in column_of_term:
        raise ProficioError(
            f"fixed gives the coefficient {term!r}, but difficulty= has the terms "
            f"{format_values(column_of_term)}."
        )
    row = predictors.basis.transform[column_of_term[term]]
    return dict(zip(predictors.indices.tolist(), row.tolist(), strict=True))


def _build_form(
    layout: ParameterLayout,
    direct_matrix: Matrix,
    difficulty_matrix: Matrix,
    version: int,
    name: str,
) -> LinearForm:
    """Return a parameter of the item table as a linear form.

    The form is the logit of c, the root of a testlet variance, and the intercept for the threshold
    of a free version that is not structured.
    """
    items = layout.items

    def sum_cells(
        columns: Iterable[int], factor: float = 1, *, is_difficulty: bool = False
    ) -> LinearForm:
        matrix = difficulty_matrix if is_difficulty else direct_matrix
        offsets = layout.difficulty_offset if is_difficulty else layout.fixed_values
        terms = []
        for column in columns:
            cell = version * layout.column_count + column
            row = convert_matrix(matrix[cell : cell + 1], is_dense=True)[0]
            form = dict(zip(row.nonzero()[0].tolist(), row[row != 0].tolist(), strict=True))
            terms.append((factor, form | {CONSTANT: offsets[version, column]}))
        return combine_forms(*terms)

    if name in ("a", TESTLET_SLOPE):
        column = SLOPE if name == "a" else layout.column_count - 1
        return sum_cells([column], 1 / get_parameter(layout.table, "D", 1.0)[version])
    if name == "c":
        has_guessing = np.isfinite(layout.fixed_values[version, GUESSING])
        return sum_cells([GUESSING]) if has_guessing else {CONSTANT: _MIN_GUESSING_LOGIT}
    if name == TESTLET_VARIANCE:
        return sum_cells([layout.column_count - 1], -1, is_difficulty=True)
    if name == "b":
        step_count = items.step_counts[version]
        return sum_cells(
            range(INTERCEPTS, INTERCEPTS + step_count), 1 / step_count, is_difficulty=True
        )
    letter, number = name[0], int(name[1:])
    if letter != "b":
        start = items.step_slope_columns.start if letter == "a" else INTERCEPTS
        return sum_cells(range(start, start + number))
    if not layout.is_free[version]:
        return {CONSTANT: layout.thresholds[version, number - 1]}
    return sum_cells([INTERCEPTS + number - 1], is_difficulty=layout.is_structured[version])
