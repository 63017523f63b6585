"""Arguments reach a kernel as Python passes them."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from proficio.runtime.jit import compile_kernel
from proficio.runtime.simd import load


class Operands(NamedTuple):
    values: np.ndarray
    mask: np.ndarray


@compile_kernel
def scale_values(operands, factor, offset, is_negated, output):
    count = 0
    for row in range(len(output)):
        for column in range(output.shape[1]):
            if operands.mask[row]:
                value = operands.values[row, column] * factor + offset
                output[row, column] = -value if is_negated else value
                count += 1
    return count


VALUES = np.arange(24.0).reshape(4, 6)
STRIDED_VALUES = VALUES[:, 0]
MASK = np.array([True, False, True, True])


@pytest.mark.parametrize(
    "values", [VALUES, VALUES.astype(np.int32), VALUES[::-1, ::2], np.asfortranarray(VALUES)]
)
@pytest.mark.parametrize("scalars", [(0.5, -3, True), (np.float32(2), np.uint8(200), np.False_)])
def test_arrays_of_any_type_and_layout_and_any_scalars(values, scalars):
    (factor, offset, is_negated), output = scalars, np.zeros(values.shape)
    count = scale_values(
        Operands(values, MASK), factor, output=output, is_negated=is_negated, offset=offset
    )
    expected = (values * float(factor) + int(offset)) * (-1 if is_negated else 1)
    assert count == 3 * values.shape[1]
    assert_array_equal(output, expected * MASK[:, None])


@pytest.mark.parametrize(
    ("arguments", "keywords"),
    [
        ((1.0, 0, False), {}),
        ((1.0, 0, False), {"result": VALUES}),
        ((1.0, 0, False, VALUES), {"factor": 2.0}),
        (([1.0], 0, False, VALUES), {}),
    ],
)
def test_wrong_arguments_raise(arguments, keywords):
    with pytest.raises(TypeError):
        scale_values(Operands(VALUES, MASK), *arguments, **keywords)


def test_a_kernel_that_needs_the_runtime_of_numba_is_refused():
    @compile_kernel
    def count_zeros(length):
        return len(np.zeros(length))

    with pytest.raises(TypeError, match="count_zeros needs NRT_"):
        count_zeros(3)


def test_a_kernel_that_holds_an_address_of_this_process_is_refused():
    @compile_kernel
    def read_element(index):
        return int(STRIDED_VALUES[index])

    with pytest.raises(TypeError, match=r"read_element needs numba\.dynamic"):
        read_element(1)


def test_an_exception_in_a_kernel_is_not_lost():
    @compile_kernel
    def count_steps(step):
        return len(range(0, 10, step))

    assert count_steps(3) == 4
    with pytest.raises(RuntimeError, match="count_steps"):
        count_steps(0)


def test_an_intrinsic_cannot_be_called_from_python():
    with pytest.raises(TypeError, match="only inside a kernel"):
        load(VALUES, 0)
