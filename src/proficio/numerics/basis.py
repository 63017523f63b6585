"""An orthonormal basis for the columns of a model matrix, with detection of collinear columns."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.linalg import lapack

from proficio.numerics.arrays import Floats, Ints

# A column is collinear when earlier ones leave less than this share of its variance unexplained.
COLLINEARITY_TOLERANCE = 1e-9
# A column is constant when its SD is at most this fraction of its mean.
_CONSTANT_TOLERANCE = 1e-13
# Earlier columns are named as the cause of collinearity above this standardised coefficient.
_MIN_REPORTED_COEFFICIENT = 1e-4
_MAX_REPORTED_COLUMNS = 6
_ROWS_PER_CHUNK = 4096
# Above this many columns, LAPACK is faster than the loop over columns.
_MAX_LOOP_COLUMNS = 64
# Known variances have single precision. They are used if the transform amplifies their errors by
# less than this factor.
_MAX_AMPLIFICATION = 3000


@dataclass(frozen=True)
class OrthonormalBasis:
    """The columns of `x @ transform` have weighted mean squares of 1 and cross-products of 0.

    Attributes:
        transform: Shape (column_count, kept_count), with zero rows for the dropped columns.
        kept_columns: The indices of the columns that are not collinear with earlier ones.
        explained_by: For each dropped column, the earlier columns that reproduce it.
    """

    transform: Floats
    kept_columns: Ints
    explained_by: dict[int, list[int]]

    def describe_dropped_columns(self, names: tuple[str, ...]) -> dict[str, str]:
        """Map the name of each dropped column to the reason for dropping it."""
        reasons = {}
        for column, earlier_columns in self.explained_by.items():
            causes = ", ".join(names[index] for index in earlier_columns[:_MAX_REPORTED_COLUMNS])
            reasons[names[column]] = f"collinear with {causes}" if causes else "zero in every row"
        return reasons


def build_orthonormal_basis(
    x: Floats, weights: Floats, component_variances: Floats | None = None
) -> OrthonormalBasis:
    """Orthonormalise the columns of `x` in order, dropping those collinear with earlier ones.

    If the last columns are principal components under `weights`, their `component_variances`
    save the computation of their cross-products.
    """
    shares = weights / weights.sum()
    if component_variances is not None and len(component_variances):
        basis = _build_component_basis(x, shares, component_variances)
        largest = np.abs(basis.transform[-len(component_variances) :]).max()
        if not basis.explained_by and largest**2 * component_variances.max() < _MAX_AMPLIFICATION:
            return basis
    offsets = _compute_offsets(x, shares)
    gram = np.zeros((x.shape[1], x.shape[1]))
    for start in range(0, len(x), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        weighted = x[rows] + offsets
        weighted *= np.sqrt(shares[rows, None])
        gram += weighted.T @ weighted
    return _orthonormalize_columns(gram, offsets)


def _compute_offsets(x: Floats, shares: Floats) -> Floats:
    """Return what centres the columns after an intercept, or zeros without one.

    Centring keeps a column such as a year or a timestamp from looking constant.
    """
    offsets = np.zeros(x.shape[1])
    if x.shape[1] and (x[:, 0] == 1).all():
        offsets[1:] = -(shares @ x)[1:]
    return offsets


def _build_component_basis(x: Floats, shares: Floats, variances: Floats) -> OrthonormalBasis:
    """Return the basis if the last columns have mean 0, no correlations, and these `variances`."""
    count = x.shape[1] - len(variances)
    leading = x[:, :count].copy()
    offsets = _compute_offsets(leading, shares)
    leading += offsets
    weighted = leading.T * shares
    cross = weighted @ x[:, count:]
    gram = np.block([[weighted @ leading, cross], [cross.T, np.diag(variances)]])
    return _orthonormalize_columns(gram, np.pad(offsets, (0, len(variances))))


def _orthonormalize_columns(gram: Floats, offsets: Floats) -> OrthonormalBasis:
    """Return the basis of `x`, given the weighted mean products of the columns of `x + offsets`."""
    column_count, norms = len(gram), np.sqrt(np.diag(gram))
    is_constant = norms <= _CONSTANT_TOLERANCE * np.abs(offsets)
    norms[is_constant] = np.inf
    gram /= np.outer(norms, norms)
    inverse_cholesky = np.zeros((column_count, column_count))  # one row for each kept column
    first = _invert_leading_block(gram, inverse_cholesky) if column_count > _MAX_LOOP_COLUMNS else 0
    kept_columns = list(range(first))
    explained_by = {}
    for column in range(first, column_count):
        earlier_basis = inverse_cholesky[: len(kept_columns), :column]
        projection = earlier_basis @ gram[:column, column]
        coefficients = projection @ earlier_basis
        residual_variance = gram[column, column] - projection @ projection
        if residual_variance > COLLINEARITY_TOLERANCE:
            new_row = np.r_[-coefficients, 1.0] / np.sqrt(residual_variance)
            inverse_cholesky[len(kept_columns), : column + 1] = new_row
            kept_columns.append(column)
        elif is_constant[column]:
            explained_by[column] = [0] if offsets[column] else []
        else:
            is_cause = np.abs(coefficients) > _MIN_REPORTED_COEFFICIENT
            explained_by[column] = np.flatnonzero(is_cause).tolist()
    transform = np.ascontiguousarray((inverse_cholesky[: len(kept_columns)] / norms).T)
    transform[:1] += offsets @ transform
    return OrthonormalBasis(transform, np.array(kept_columns, dtype=np.intp), explained_by)


def _invert_leading_block(gram: Floats, inverse_cholesky: Floats) -> int:
    """Fill `inverse_cholesky` up to the first collinear column, and return that column's index."""
    factor, failed_order = lapack.dpotrf(gram, lower=True)
    if failed_order:  # the factor is then incomplete
        leading = slice(failed_order - 1)
        return failed_order - 1 and _invert_leading_block(gram[leading, leading], inverse_cholesky)
    count = int(np.argmin(np.r_[factor.diagonal() ** 2 > COLLINEARITY_TOLERANCE, False]))
    inverse_cholesky[:count, :count] = lapack.dtrtri(factor[:count, :count], lower=True)[0]
    return count
