"""Operations on matrices that are sparse if they are large, and dense if they are small.

On a small matrix, SciPy spends far more time on checks and conversions than on arithmetic.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
lazy from scipy.sparse.linalg import splu

from proficio.numerics.arrays import Floats, Ints

type Matrix = Floats | sparse.csr_array

# Up to this many elements, dense products with a matrix are faster than sparse ones.
MAX_DENSE_SIZE = 30_000


def build_matrix(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> Matrix:
    """Return the matrix with these entries, of which duplicates are summed."""
    size = shape[0] * shape[1]
    if size > MAX_DENSE_SIZE:
        return sparse.csr_array((values, (rows, columns)), shape=shape, dtype=float)
    sums = np.bincount(rows * shape[1] + columns, values, size)
    return sums.astype(float, copy=False).reshape(shape)  # an empty sum has an integer type


def convert_matrix(matrix: Matrix, *, is_dense: bool) -> Matrix:
    """Return `matrix` in the requested format, without a copy if it has that format."""
    if isinstance(matrix, np.ndarray):
        return matrix if is_dense else sparse.csr_array(matrix)
    return matrix.toarray() if is_dense else matrix


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Return `np.vstack` of one or more matrices of the same format."""
    if len(matrices) == 1:
        return matrices[0]
    if isinstance(matrices[0], np.ndarray):
        return np.concatenate(matrices)
    return sparse.vstack(matrices, "csr")


def multiply_transposed(matrix: Matrix, vector: Floats) -> Floats:
    """Return `vector @ matrix`, for which SciPy would first construct the transposed array."""
    if isinstance(matrix, np.ndarray):
        return vector.dot(matrix)
    products = matrix.data * vector.repeat(matrix.indptr[1:] - matrix.indptr[:-1])
    return np.bincount(matrix.indices, products, matrix.shape[1])


def scale_rows(matrix: Matrix, factors: Floats) -> Matrix:
    """Return `matrix` with each row multiplied by its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors[:, None]
    matrix = matrix.tocsr()  # a product with a transposed matrix is in CSC format
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def scale_columns(matrix: Matrix, factors: Floats) -> Matrix:
    """Return `matrix` with each column multiplied by its factor."""
    if isinstance(matrix, np.ndarray):
        return matrix * factors
    data = matrix.data * factors[matrix.indices]
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def build_diagonal_matrix(values: Floats) -> sparse.csc_array:
    """Return what `sparse.diags_array` does, without its conversions between formats."""
    indptr = np.arange(len(values) + 1)
    return sparse.csc_array((values, indptr[:-1], indptr), shape=(len(values), len(values)))


def build_block_diagonal(blocks: Floats) -> sparse.csr_array:
    """Return the matrix with `blocks` (block_count, size, size) on its diagonal."""
    block_count, size, _ = blocks.shape
    columns = np.repeat(np.arange(block_count * size).reshape(block_count, size), size, axis=0)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), np.arange(0, blocks.size + 1, size)))


def transform_blocks(blocks: Floats, matrix: Matrix) -> Matrix:
    """Return `matrix.T @ build_block_diagonal(blocks) @ matrix`."""
    if isinstance(matrix, np.ndarray):
        products = blocks @ matrix.reshape(*blocks.shape[:2], matrix.shape[1])
        return matrix.T.dot(products.reshape(matrix.shape))
    return matrix.T @ build_block_diagonal(blocks) @ matrix


def factorize_symmetric(matrix: Matrix, diagonal: Floats) -> Callable[[Floats], Floats]:
    """Return the solver of `matrix + diag(diagonal)`, for a vector or the columns of a matrix."""
    if not isinstance(matrix, np.ndarray):
        return splu(sparse.csc_array(matrix) + build_diagonal_matrix(diagonal)).solve
    if not len(matrix):
        return np.copy  # LAPACK rejects an empty matrix
    matrix = matrix.copy()
    matrix.flat[:: len(matrix) + 1] += diagonal
    triangles, pivots, _ = lapack.dgetrf(matrix.T, overwrite_a=True)
    return lambda vector: lapack.dgetrs(triangles, pivots, vector)[0]
