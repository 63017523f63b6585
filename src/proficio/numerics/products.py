"""Products of a tall model matrix with a few columns, one for each scale.

BLAS copies the large operand before it multiplies, which here costs more than the product. These
kernels read it once, four rows at a time, with one scale in each SIMD lane. For a narrow matrix,
BLAS is faster and needs no compilation.
"""

import numpy as np

from proficio.numerics.arrays import Floats
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_tuned_kernel
from proficio.runtime.parallel import map_chunks, sum_chunks
from proficio.runtime.simd import LANE_COUNT, broadcast, load, round_up_to_lanes, store

_MAX_BLAS_COLUMNS = 16
_UNROLLED_ROWS = 4
_ELEMENTS_PER_CHUNK = 500_000
_MIN_ROWS_PER_CHUNK = 256


def compute_linear_predictor(x: Floats, coefficients: Floats) -> Floats:
    """Return `(x @ coefficients).T`, shape (scale_count, row_count)."""
    column_count, scale_count = coefficients.shape
    if column_count <= _MAX_BLAS_COLUMNS:
        return coefficients.T @ x.T
    padded = np.zeros((column_count, round_up_to_lanes(scale_count)))
    padded[:, :scale_count] = coefficients
    result = np.empty((scale_count, len(x)))

    def multiply_chunk(start: int, stop: int) -> None:
        _multiply_rows(start, stop, x, padded, result)

    map_chunks(multiply_chunk, len(x), _get_rows_per_chunk(x))
    return result


def compute_weighted_cross_product(x: Floats, values: Floats, weights: Floats) -> Floats:
    """Return `x.T @ (values * weights).T`, for `values` of shape (scale_count, row_count)."""
    if x.shape[1] <= _MAX_BLAS_COLUMNS:
        return ((values * weights) @ x).T
    values, scale_count = np.ascontiguousarray(values), len(values)

    def multiply_chunk(start: int, stop: int) -> Floats:
        result = np.zeros((x.shape[1], round_up_to_lanes(scale_count)))
        _accumulate_cross_product(start, stop, x, values, weights, result)
        return result

    return sum_chunks(multiply_chunk, len(x), _get_rows_per_chunk(x))[:, :scale_count]


def _get_rows_per_chunk(x: Floats) -> int:
    return max(_MIN_ROWS_PER_CHUNK, _ELEMENTS_PER_CHUNK // x.shape[1])


@compile_inline
def _get_next_rows(row: int, stop: int) -> tuple[int, int, int]:
    """Return the three rows after `row`, repeating the last row of the chunk at its end."""
    return min(row + 1, stop - 1), min(row + 2, stop - 1), min(row + 3, stop - 1)


@compile_tuned_kernel
def _multiply_rows(start: int, stop: int, x: Floats, coefficients: Floats, result: Floats) -> None:
    scale_count, sums = len(result), allocate(np.float64, _UNROLLED_ROWS, LANE_COUNT)
    for row in range(start, stop, _UNROLLED_ROWS):
        row1, row2, row3 = _get_next_rows(row, stop)
        for first_scale in range(0, scale_count, LANE_COUNT):
            sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
            for column in range(x.shape[1]):
                coefficient = load(coefficients, column, first_scale)
                sum0 += coefficient * x[row, column]
                sum1 += coefficient * x[row1, column]
                sum2 += coefficient * x[row2, column]
                sum3 += coefficient * x[row3, column]
            store(sum0, sums, 0)
            store(sum1, sums, 1)
            store(sum2, sums, 2)
            store(sum3, sums, 3)
            for scale in range(first_scale, min(first_scale + LANE_COUNT, scale_count)):
                for k in range(min(_UNROLLED_ROWS, stop - row)):
                    result[scale, row + k] = sums[k, scale - first_scale]


@compile_tuned_kernel
def _accumulate_cross_product(
    start: int, stop: int, x: Floats, values: Floats, weights: Floats, result: Floats
) -> None:
    scale_count, weighted = len(values), allocate(np.float64, _UNROLLED_ROWS, result.shape[1])
    for row in range(start, stop, _UNROLLED_ROWS):
        row1, row2, row3 = _get_next_rows(row, stop)
        for k in range(_UNROLLED_ROWS):
            for scale in range(scale_count):
                is_inside = row + k < stop
                weighted[k, scale] = values[scale, row + k] * weights[row + k] if is_inside else 0.0
        for first_scale in range(0, scale_count, LANE_COUNT):
            value0, value1 = load(weighted, 0, first_scale), load(weighted, 1, first_scale)
            value2, value3 = load(weighted, 2, first_scale), load(weighted, 3, first_scale)
            for column in range(x.shape[1]):
                total = load(result, column, first_scale)
                total += value0 * x[row, column]
                total += value1 * x[row1, column]
                total += value2 * x[row2, column]
                total += value3 * x[row3, column]
                store(total, result, column, first_scale)
