"""Estimability: a sample determines a prediction if its row lies in the span of the fitted rows."""

import numpy as np

from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Mask

# A direction is null when the rows keep less than this share of its weighted mean square.
_NULL_SHARE = 1e-9
# A row has a component in a null direction above this many of the direction's SDs.
_MIN_COMPONENT = 1e-3
_RELATIVE_ROUNDING_ERROR = 1e-11
_CHUNK_ROW_COUNT = 4096


def find_null_space(sample: ModelSample, shrunken_column_count: int, is_omitted: Mask) -> Floats:
    """Return the coefficient changes that move only the predictions of `is_omitted` students.

    The last `shrunken_column_count` basis columns are determined by their prior, and so are
    excluded. The result has shape (column_count, direction_count).
    """
    shares = sample.weights / sample.weights.sum()
    transform = sample.basis_transform[:, : sample.basis_count - shrunken_column_count]
    row_indices = np.flatnonzero(is_omitted & (shares > 0))
    gram = np.zeros((transform.shape[1],) * 2)
    for start in range(0, len(row_indices), _CHUNK_ROW_COUNT):
        chunk = row_indices[start : start + _CHUNK_ROW_COUNT]
        basis = sample.model_matrix[chunk] @ transform * np.sqrt(shares[chunk, None])
        gram += basis.T @ basis
    # The Gram matrix of all rows is the identity, so a null direction has eigenvalue 1 here.
    if np.trace(gram) < 0.5:
        return transform[:, :0]
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    return transform @ eigenvectors[:, eigenvalues > 1 - _NULL_SHARE]


def has_null_component(model_matrix: Floats, null_space: Floats) -> Mask:
    """Return which rows of `model_matrix` move along the directions from `find_null_space`."""
    return np.asarray((np.abs(model_matrix @ null_space) > _MIN_COMPONENT).any(axis=1))


def find_undetermined_rows(
    model_matrix: Floats,
    sample: ModelSample,
    *,
    dropped_columns: list[int],
    shrunken_column_count: int,
    is_measured: Mask,
) -> Mask:
    """Find the predictions that a fit to `sample` does not determine.

    Args:
        model_matrix: Rows of fitted students or of others, shape (row_count, column_count).
        sample: The students of the fit.
        dropped_columns: The indices of columns that are collinear among the fitted students.
        shrunken_column_count: How many of the last basis columns have a prior.
        is_measured: Shape (scale_count, student_count): who answered an item of the scale.

    Returns:
        Shape (scale_count, row_count).
    """
    is_undetermined = np.stack(
        [
            has_null_component(model_matrix, find_null_space(sample, shrunken_column_count, ~row))
            for row in is_measured
        ]
    )
    if dropped_columns:
        is_undetermined |= _find_rows_breaking_collinearity(model_matrix, sample, dropped_columns)
    return is_undetermined


def _find_rows_breaking_collinearity(
    model_matrix: Floats, sample: ModelSample, columns: list[int]
) -> Mask:
    """Return which rows violate a linear relation that holds among the fitted students."""
    values, transform = sample.model_matrix[:, columns], sample.basis_transform
    shares = sample.weights / sample.weights.sum()
    relations = -transform @ (transform.T @ ((sample.model_matrix.T * shares) @ values))
    relations[columns, np.arange(len(columns))] += 1
    # A column that is only nearly collinear leaves residuals among the fitted students too.
    max_residual = np.abs(sample.model_matrix @ relations)[sample.weights > 0].max(axis=0)
    sd = np.sqrt(shares @ (values - shares @ values) ** 2)
    rounding_error = _RELATIVE_ROUNDING_ERROR * (np.abs(model_matrix) @ np.abs(relations))
    tolerance = 10 * max_residual + _MIN_COMPONENT * sd + rounding_error
    return np.asarray((np.abs(model_matrix @ relations) > tolerance).any(axis=1))
