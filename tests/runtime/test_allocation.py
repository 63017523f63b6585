import resource

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_kernel


@compile_kernel
def describe_allocation(row_count, layout):
    """Write the shape, the strides and the alignment, and return the number of nonzero elements."""
    array, nonzero_count = allocate(np.float64, row_count, 3, 8), 0
    for axis in range(3):
        layout[axis], layout[3 + axis] = array.shape[axis], array.strides[axis]
    layout[6] = array.ctypes.data % 64
    for value in array.flat:
        nonzero_count += value != 0
    return nonzero_count


@compile_kernel
def fill_temporary_arrays(array_count, length):
    total = 0
    for index in range(array_count):
        row = allocate(np.int64, 2, length)[1]  # the view outlives the array's own reference
        for element in range(length):
            row[element] = index + element
        total += row[index]
    return total


@pytest.mark.parametrize("row_count", [0, 1, 5])
def test_an_array_is_zero_contiguous_and_aligned(row_count):
    layout = np.empty(7, int)
    assert describe_allocation(row_count, layout) == 0
    assert_array_equal(layout, [row_count, 3, 8, 192, 64, 8, 0])


def test_arrays_are_freed():
    # Without freeing, the arrays would add 2 GB.
    fill_temporary_arrays(1, 1)
    peak_before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert fill_temporary_arrays(500, 500_000) == 499 * 500
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * peak_before


def test_a_failed_allocation_raises():
    with pytest.raises(MemoryError, match="fill_temporary_arrays"):
        fill_temporary_arrays(1, 2**55)
