"""Eliminates linear equality constraints, by sparse Gaussian elimination."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.sparse_matrices import Matrix, build_matrix

_ZERO_COEFFICIENT = 1e-10
# Tables print parameters to a few decimals, so constants this close count as equal.
_CONSISTENCY_TOLERANCE = 1e-6
# The key of a linear form's constant term.
CONSTANT = -1

# The coefficient of each parameter, and of `CONSTANT`.
type LinearForm = dict[int, float]


@dataclass(frozen=True)
class Substitution:
    """All parameters as `matrix @ parameters + offset`, with one column for each of `kept`."""

    kept: Ints
    matrix: Matrix
    offset: Floats


def combine_forms(*terms: tuple[float, LinearForm]) -> LinearForm:
    """Return the sum of each factor times its form."""
    total: LinearForm = defaultdict(float)
    for factor, form in terms:
        for key, coefficient in form.items():
            total[key] += factor * coefficient
    return {key: value for key, value in total.items() if abs(value) > _ZERO_COEFFICIENT}


class ConstraintSolver:
    """Expresses one parameter of each constraint by the remaining ones."""

    def __init__(self) -> None:
        self._solutions: dict[int, LinearForm] = {}
        # The eliminated parameters whose solutions may contain each parameter.
        self._dependents: dict[int, set[int]] = defaultdict(set)

    def add_constraint(self, form: LinearForm) -> bool:
        """Require `form` to be 0. Return False if that contradicts the earlier constraints."""
        form = self._substitute_solutions(form)
        parameters = form.keys() - {CONSTANT}
        if not parameters:
            return abs(form.get(CONSTANT, 0.0)) < _CONSISTENCY_TOLERANCE
        pivot = max(parameters, key=lambda key: (round(abs(form[key]), 9), key))
        pivot_coefficient = form.pop(pivot)
        self._solutions[pivot] = combine_forms((-1 / pivot_coefficient, form))
        changed = {pivot, *self._dependents.pop(pivot, ())}
        for parameter in changed:
            self._solutions[parameter] = self._substitute_solutions(self._solutions[parameter])
        for parameter in parameters - {pivot}:
            self._dependents[parameter] |= changed
        return True

    def build_substitution(self, parameter_count: int) -> Substitution:
        kept = np.array(
            [each for each in range(parameter_count) if each not in self._solutions], np.intp
        )
        entries = [(parameter, parameter, 1.0) for parameter in kept.tolist()]
        offset = np.zeros(parameter_count)
        for parameter, form in self._solutions.items():
            offset[parameter] = form.get(CONSTANT, 0.0)
            entries += [(parameter, key, value) for key, value in form.items() if key != CONSTANT]
        rows, columns, values = np.reshape(entries, (-1, 3)).T
        shape = parameter_count, len(kept)
        matrix = build_matrix(
            rows.astype(np.intp), np.searchsorted(kept, columns.astype(np.intp)), values, shape
        )
        return Substitution(kept, matrix, offset)

    def _substitute_solutions(self, form: LinearForm) -> LinearForm:
        return combine_forms(
            *((value, self._solutions.get(key, {key: 1.0})) for key, value in form.items())
        )
