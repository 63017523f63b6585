"""Which population means and variances to fix, because the items do not determine them."""

import numpy as np
lazy from scipy.linalg import qr

from proficio.estimation.parameters import Identification
from proficio.irt.families import SLOPE
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.sparse_matrices import Matrix, factorize_symmetric

_NULL_EIGENVALUE = 1e-10
# Breaks ties between pivots in favor of the first coordinate, rather than by rounding error.
_PIVOT_TIE_BREAK = 1e-6
_RIDGE = 1e-12
_GENERIC_SPREAD = 0.4


def choose_generic_point(parameters: Floats) -> Floats:
    """Return a point near `parameters` at which a Jacobian has its highest rank."""
    return parameters * np.exp(_GENERIC_SPREAD * build_generic_values(len(parameters)))


def build_generic_values(count: int) -> Floats:
    """Return numbers from -1 to 1 that satisfy no simple equation, as random numbers would."""
    return np.sin(np.arange(1.0, count + 1) ** 2)


def find_unidentified_coordinates(matrix: Floats) -> tuple[Mask, Floats]:
    """Choose the coordinates to fix so that `matrix` has no null space.

    Returns:
        A mask of the fixed coordinates, and a square matrix whose column k is the null vector that
        changes fixed coordinate k by 1 and no other fixed coordinate. Its other columns are zero.
    """
    size = matrix.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh(matrix.T @ matrix)
    null_basis = eigenvectors[:, eigenvalues < _NULL_EIGENVALUE]
    is_fixed, null_vectors = np.zeros(size, bool), np.zeros((size, size))
    if null_basis.shape[1] == size:
        return ~is_fixed, np.eye(size)
    if null_basis.size:
        pivots = qr(null_basis.T * (1 - _PIVOT_TIE_BREAK * np.arange(size)), pivoting=True)[-1]
        fixed = np.sort(pivots[: null_basis.shape[1]])
        is_fixed[fixed] = True
        null_vectors[:, fixed] = null_basis @ np.linalg.inv(null_basis[fixed])
    # Rounding makes the shift of a single scale exact.
    return is_fixed, null_vectors.round(12)


def identify_metric(
    items: ItemParameters, jacobian: Matrix, loadings: Floats
) -> tuple[Identification, Floats]:
    """Fix each origin and unit whose change the free item parameters can absorb.

    Args:
        items: The versions at a generic point.
        jacobian: The derivatives of their flattened values by the free parameters, at that point.
        loadings: Shape (version_count, scale_count).

    Returns:
        The constraints, and `ItemDesign.origin_shift`.
    """
    scale_count, is_loaded = loadings.shape[1], loadings != 0
    shifts, rescalings = np.zeros((2, *items.values.shape, scale_count))
    step_slopes = items.values[:, SLOPE, None] * items.step_slopes
    shifts[:, items.intercept_columns] = step_slopes[..., None] * loadings[:, None]
    first_scales = np.eye(scale_count)[is_loaded.argmax(axis=1)]
    is_nominal = items.families.has_step_slopes
    rescalings[:, SLOPE] = (items.values[:, SLOPE] * ~is_nominal)[:, None] * first_scales
    columns = items.step_slope_columns
    rescalings[:, columns] = items.values[:, columns, None] * first_scales[:, None]

    # A fixed testlet variance is a restriction on the model, and does not set the unit.
    is_used = np.ones(items.values.shape, bool)
    is_used[:, EFFECT_SLOPE] = items.testlets is None
    changes = np.hstack([_normalize_changes(each[is_used]) for each in (shifts, rescalings)])
    residuals = remove_projection(changes, jacobian if is_used.all() else jacobian[is_used.ravel()])
    shift_residuals, unit_residuals = residuals[:, :scale_count], residuals[:, scale_count:]
    is_mean_fixed, origin_shift = find_unidentified_coordinates(shift_residuals)

    # A rescaling may move the origins too. The scales of one item have one unit.
    if (free_shifts := shift_residuals[:, ~is_mean_fixed]).size:
        unit_residuals -= free_shifts @ np.linalg.lstsq(free_shifts, unit_residuals)[0]
    versions, scales = np.nonzero(is_loaded & (first_scales == 0))
    unit_differences = np.eye(scale_count)[scales] - first_scales[versions]
    is_variance_fixed, _ = find_unidentified_coordinates(
        np.vstack([unit_residuals, unit_differences])
    )
    return Identification(is_mean_fixed, is_variance_fixed), origin_shift


def remove_projection(values: Floats, matrix: Matrix) -> Floats:
    """Return the residuals of the least-squares regression of `values` on `matrix`."""
    transposed = matrix.T
    gram = transposed @ matrix
    if not (squares := gram.diagonal()).any():
        return values
    solve = factorize_symmetric(gram, np.where(squares > 0, _RIDGE * squares, 1))
    for _ in range(2):  # the second pass removes the error of the normal equations
        values = values - matrix @ solve(transposed @ values)
    return values


def _normalize_changes(changes: Floats) -> Floats:
    """Divide by a typical entry, so that the tolerance does not depend on the items' metric."""
    magnitudes = np.abs(changes[changes != 0])
    return changes / np.sort(magnitudes)[len(magnitudes) // 2] if len(magnitudes) else changes
