"""Products of sparse indicator columns with a dense single-precision matrix.

A questionnaire's indicators are mostly 0, so adding rows of the dense matrix takes under a fifth of
the operations of a dense product. SciPy's sparse product is slower than both.

The indicators are given as `indices`, of shape (variable_count, row_count): the one column of each
variable that is 1 in a row, or -1 for none.
"""

import numpy as np
from numpy.typing import NDArray

from proficio.numerics.arrays import CACHE_LINE_BYTES, Floats32, allocate_aligned_zeros
from proficio.runtime.jit import compile_kernel

type Indices = NDArray[np.int32]

# Rows of the dense operand that fit in the CPU cache together.
TILE_SIZE = 64
_ROW_ALIGNMENT = CACHE_LINE_BYTES // np.dtype(np.float32).itemsize
VECTOR_LOOP_WIDTH = 64  # the columns in one iteration of the vectorised loop
_UNROLLED_ROWS = 4
_INTERLEAVED_VARIABLES = 8  # so that consecutive updates go to different counters


def allocate_padded_rows(
    row_count: int, column_count: int, multiple: int = _ROW_ALIGNMENT
) -> Floats32:
    """Return zeros in rows aligned to cache lines, with `column_count` rounded up."""
    return allocate_aligned_zeros((row_count, column_count + -column_count % multiple), np.float32)


def add_indicator_product(
    indices: Indices,
    rows: slice,
    dense: Floats32,
    result: Floats32,
    *,
    is_transposed: bool = False,
    diagonal_offset: int | None = None,
) -> None:
    """Add the product of `rows` of the indicators, or of their transpose, and `dense` to `result`.

    Both matrices are from `allocate_padded_rows`. With `diagonal_offset`, row i of `result` is
    valid only up to column `i + diagonal_offset`, which halves the work for a symmetric matrix.
    """
    start, stop, _ = rows.indices(indices.shape[1])
    capacity = stop - start if is_transposed else len(indices)
    # The first list collects the index -1.
    sources = np.empty((len(result) + 1, capacity + _UNROLLED_ROWS), np.uint32)
    counts = np.zeros(len(sources), np.uint32)
    offset = result.shape[1] if diagonal_offset is None else diagonal_offset
    _add_rows(indices, start, stop, is_transposed, offset, sources, counts, dense, result)


@compile_kernel
def _add_rows(
    indices: Indices,
    start: int,
    stop: int,
    is_transposed: bool,
    diagonal_offset: int,
    sources: NDArray[np.uint32],
    counts: NDArray[np.uint32],
    dense: Floats32,
    result: Floats32,
) -> None:
    # List the rows of `dense` that each row of `result` receives, without unpredictable branches.
    for first in range(0, len(indices), _INTERLEAVED_VARIABLES):
        block = indices[first : first + _INTERLEAVED_VARIABLES]
        for row in range(stop - start):
            for variable in range(len(block)):
                column = block[variable, np.uint64(start + row)]
                list_index = np.uint64(column + 1 if is_transposed else row + 1)
                length = counts[list_index]
                sources[list_index, length] = row if is_transposed else column
                counts[list_index] = length + (column >= 0)
    for target in range(len(result)):
        total, listed, count = result[target], sources[target + 1], np.int64(counts[target + 1])
        width = (target + diagonal_offset) // VECTOR_LOOP_WIDTH + 1
        width = min(width * VECTOR_LOOP_WIDTH, len(total))
        for k in range(0, count - count % _UNROLLED_ROWS, _UNROLLED_ROWS):
            row0, row1 = dense[listed[k]], dense[listed[k + 1]]
            row2, row3 = dense[listed[k + 2]], dense[listed[k + 3]]
            for column in range(width):
                total[column] += (row0[column] + row1[column]) + (row2[column] + row3[column])
        for k in range(count - count % _UNROLLED_ROWS, count):
            row0 = dense[listed[k]]
            for column in range(width):
                total[column] += row0[column]
