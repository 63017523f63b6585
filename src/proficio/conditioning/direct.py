"""The unshrunk columns of a group's model: direct variables, formula terms and variance groups."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.conditioning.contrasts import build_contrasts
from proficio.conditioning.encoding import EncodedVariable
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.matrix import build_model_matrix, find_complete_rows
from proficio.formulas.terms import parse_terms
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints, Mask

# On every scale, an optional indicator must separate this many students from the earlier columns.
_MIN_SUPPORT = 4
# The corresponding floor on a standardized column's residual variance.
_MIN_RESIDUAL_VARIANCE = 1e-8
# A cell of `group` with fewer students on some scale has no covariance of its own.
_MIN_VARIANCE_CELL_SIZE = 30


@dataclass(frozen=True)
class DirectColumn:
    """One unshrunk column, of shape (row_count,), and the variable or term that it encodes.

    An optional column is omitted if the responses hardly determine its coefficient, so that its
    students keep their PVs.
    """

    source: str
    values: Floats
    is_optional: bool = True


def build_variable_columns(
    variables: Sequence[EncodedVariable], is_fitted: Mask, *, are_optional: bool
) -> list[DirectColumn]:
    """Return the columns of `variables`. Those for non-response are always optional."""
    columns: list[DirectColumn] = []
    for variable in variables:
        contrasts = build_contrasts([variable], is_fitted, drop_reference=True)
        if not are_optional:
            _check_column_count(len(columns) + contrasts.column_count, variables, is_fitted)
        for values in contrasts.to_dense().T:
            is_nonresponse = not variable.is_answered[values != 0].any()
            columns.append(DirectColumn(variable.name, values, are_optional or is_nonresponse))
    return columns


def build_term_columns(study: Study, text: str, weights: Floats) -> list[DirectColumn]:
    """Return the columns of formula terms: 0 in incomplete rows, which get an indicator."""
    terms = parse_terms(text).bind_source(study)
    frame = study.select_columns(terms.variables)
    is_complete, _ = find_complete_rows(frame, terms)
    if not weights[is_complete].any():
        return []
    matrix, _ = build_model_matrix(terms, frame[is_complete], weights[is_complete])
    columns = [DirectColumn(text, (~is_complete).astype(float))]
    for observed in matrix.T:
        if np.ptp(observed) > 0:
            values = np.zeros(len(study))
            is_indicator = _is_indicator(observed)
            values[is_complete] = (
                observed if is_indicator else (observed - observed.mean()) / observed.std()
            )
            columns.append(DirectColumn(text, values))
    return columns


def index_cells(study: Study, expressions: Sequence[str]) -> Ints:
    """Number the crossed levels of variables or row expressions. Missing is a level."""
    keys = {}
    for position, text in enumerate(expressions):
        source = study if text in study.variables else study.assign(**{text: text})
        keys[position] = pd.factorize(source.column(text))[0]
    return np.asarray(pd.DataFrame(keys).groupby(list(keys)).ngroup().to_numpy(np.intp))


def build_cell_columns(cell_index: Ints, is_fitted: Mask, source: str) -> list[DirectColumn]:
    """Return an indicator for each cell with enough fitted students."""
    cells = np.flatnonzero(np.bincount(cell_index, is_fitted) >= _MIN_SUPPORT)
    check_limit("columns in a model matrix", len(cells), f"group={source} has too many levels.")
    return [DirectColumn(source, (cell_index == cell).astype(float)) for cell in cells]


def merge_small_cells(cell_index: Ints, is_measured: Mask) -> Ints:
    """Renumber the cells, with those too small for a covariance merged into the largest."""
    sizes = np.min([np.bincount(cell_index, row) for row in is_measured], axis=0)
    targets = np.where(sizes >= _MIN_VARIANCE_CELL_SIZE, np.arange(len(sizes)), sizes.argmax())
    return np.unique(targets[cell_index], return_inverse=True)[1]


def select_supported_columns(
    columns: Sequence[DirectColumn], is_measured: Mask
) -> list[DirectColumn]:
    """Return the required columns, and then each optional one that every scale determines.

    Args:
        columns: The candidates. An earlier optional column takes precedence over a later one.
        is_measured: Shape (scale_count, row_count): the fitted students who responded to a scale.
    """
    ordered = sorted(columns, key=lambda column: column.is_optional)
    if not ordered or not ordered[-1].is_optional:
        return ordered
    matrix = np.array([column.values for column in ordered])
    matrix -= matrix.mean(axis=1, keepdims=True)
    sizes = is_measured.sum(axis=1)
    # Gaussian elimination leaves each column's residual sum of squares on the diagonal.
    grams = np.stack(
        [_compute_centered_gram(matrix.compress(rows, axis=1)) for rows in is_measured]
    )
    selected: list[DirectColumn] = []
    for index, column in enumerate(ordered):
        residuals = grams[:, index, index].copy()
        is_independent = residuals > _MIN_RESIDUAL_VARIANCE * sizes
        if column.is_optional:
            if not is_independent.all() or len(selected) >= sizes.min() / _MIN_SUPPORT:
                continue
            if _is_indicator(column.values) and residuals.min() < _MIN_SUPPORT:
                continue
        selected.append(column)
        pivot_rows = grams[:, index, index:]
        factors = pivot_rows / np.where(is_independent, residuals, np.inf)[:, None]
        grams[:, index:, index:] -= factors[:, :, None] * pivot_rows[:, None, :]
    return selected


def _compute_centered_gram(matrix: Floats) -> Floats:
    """Return the centered cross-products of the rows of `matrix`."""
    totals = matrix.sum(axis=1)
    return np.asarray(matrix @ matrix.T - np.outer(totals, totals) / max(matrix.shape[1], 1))


def _is_indicator(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _check_column_count(count: int, variables: Sequence[EncodedVariable], is_fitted: Mask) -> None:
    widest = max(variables, key=lambda variable: variable.level_count)
    remedy = f"The widest is {widest.name}; move it from direct to variables or cluster."
    check_limit("columns in a model matrix", count, remedy)
    if count > is_fitted.sum() / 2:
        raise ProficioError(
            f"The direct variables need {count:,} columns for {is_fitted.sum():,} students. "
            f"{remedy}"
        )
