"""Functions of symmetric matrices. Leading axes index a stack of matrices."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from proficio.numerics.arrays import Floats, Ints

_MIN_SD = 1e-150  # avoids division by zero, and its square is still a normal number
_MIN_RELATIVE_EIGENVALUE = 1e-4
_MIN_EIGENVALUE = 1e-9


@cache
def get_tril_indices(size: int) -> tuple[Ints, Ints]:
    """Return the row and column indices of the lower triangle, in the order of `vech`."""
    rows, columns = np.tril_indices(size)
    return rows, columns


@cache
def _get_vech_indices(size: int) -> Ints:
    """Return the index in `vech` of each element of a symmetric matrix."""
    indices, (rows, columns) = np.empty((size, size), np.intp), get_tril_indices(size)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(rows))
    return indices


def vech(matrices: Floats) -> Floats:
    """Return the lower triangles row by row, shape (..., size * (size + 1) / 2)."""
    return matrices[..., *get_tril_indices(matrices.shape[-1])]


def unvech(elements: Floats, size: int) -> Floats:
    """Return the symmetric matrices (..., size, size) whose `vech` is `elements`."""
    return elements.take(_get_vech_indices(size), axis=-1)


@cache
def get_vech_multiplicity(size: int) -> Floats:
    """Return how often each element of `vech` occurs in the matrix: 1 on the diagonal, else 2."""
    rows, columns = get_tril_indices(size)
    return np.where(rows == columns, 1.0, 2.0)


@cache
def get_vech_basis(size: int) -> Floats:
    """Return the derivative of a symmetric matrix in each element of its `vech`."""
    return unvech(np.eye(size * (size + 1) // 2), size)


def contract_vech_products(products: Floats, size: int) -> Floats:
    """Return trace(E A F B) for all E and F of `get_vech_basis`, given vech(A) vech(B)'.

    Both have shape (..., element_count, element_count). The map is linear, so `products` may be a
    sum over many symmetric A and B.
    """
    (rows, columns), index = get_tril_indices(size), _get_vech_indices(size)
    symmetric, factor = products + products.mT, get_vech_multiplicity(size) / 2
    total = symmetric[..., index[rows[:, None], rows], index[columns[:, None], columns]]
    total += symmetric[..., index[rows[:, None], columns], index[columns[:, None], rows]]
    return total * np.outer(factor, factor)


def map_eigenvalues(matrices: Floats, function: Callable[[Floats], Floats]) -> Floats:
    """Return the matrices with the same eigenvectors, and `function` of their eigenvalues."""
    if matrices.shape[-1] == 1:
        return function(matrices[..., 0])[..., None]
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    return (eigenvectors * function(eigenvalues)[..., None, :]) @ eigenvectors.mT


def join_diagonal_blocks(blocks: Iterable[Floats]) -> Floats:
    """Return the block-diagonal matrix of some square `blocks`."""
    blocks = list(blocks)
    size, start = sum(map(len, blocks)), 0
    matrix = np.zeros((size, size))
    for block in blocks:
        matrix[start : start + len(block), start : start + len(block)] = block
        start += len(block)
    return matrix


def join_symmetric_blocks(first: Floats, cross: Floats, second: Floats) -> Floats:
    """Return `np.block([[first, cross], [cross.T, second]])`, in less time."""
    matrix, size = join_diagonal_blocks([first, second]), len(first)
    matrix[:size, size:], matrix[size:, :size] = cross, cross.T
    return matrix


def invert_matrices(matrices: Floats) -> Floats:
    """Return `np.linalg.inv(matrices)`, without its overhead if they have one element."""
    return 1 / matrices if matrices.shape[-1] == 1 else np.linalg.inv(matrices)


def compute_symmetric_root(matrices: Floats, min_eigenvalue: float = 0.0) -> Floats:
    """Return the symmetric square roots, after clipping the eigenvalues at `min_eigenvalue`."""
    return map_eigenvalues(matrices, lambda values: np.sqrt(np.maximum(values, min_eigenvalue)))


def compute_scaled_root(covariance: Floats) -> Floats:
    """Return R with R'R = `covariance`, with the same relative precision for every variance."""
    sd = np.sqrt(np.diag(covariance)) + _MIN_SD
    return compute_symmetric_root(covariance / np.outer(sd, sd)) * sd


def make_positive_definite(matrices: Floats) -> Floats:
    """Replace the eigenvalues by their absolute values, bounded away from zero."""

    def clip_eigenvalues(eigenvalues: Floats) -> Floats:
        magnitudes = np.abs(eigenvalues)
        largest = magnitudes.max(axis=-1, keepdims=True)
        return np.maximum(magnitudes, _MIN_RELATIVE_EIGENVALUE * largest + _MIN_EIGENVALUE)

    return map_eigenvalues(matrices, clip_eigenvalues)


def compute_correlation_matrix(covariance: Floats) -> Floats:
    """Return the correlations, which are NaN for a variable whose variance is zero."""
    sd = np.sqrt(np.diagonal(covariance, axis1=-2, axis2=-1))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.clip(covariance / sd[..., :, None] / sd[..., None, :], -1, 1)
