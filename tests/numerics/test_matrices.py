import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from proficio.numerics.grouped import sum_by_group
from proficio.numerics.matrices import (
    compute_correlation_matrix,
    compute_scaled_root,
    get_vech_multiplicity,
    make_positive_definite,
    unvech,
    vech,
)

MATRIX = np.array([[4.0, 1, 2], [1, 9, 3], [2, 3, 16]])


def test_vech_lists_the_lower_triangle_by_row():
    assert_array_equal(vech(MATRIX), [4, 1, 9, 2, 3, 16])
    assert_array_equal(unvech(vech(MATRIX[None]), 3), MATRIX[None])
    assert vech(MATRIX) @ get_vech_multiplicity(3) == MATRIX.sum()


def test_scaled_root_is_precise_for_very_unequal_variances():
    sd = np.array([1e-9, 1, 1e9])
    covariance = MATRIX * np.outer(sd, sd)
    root = compute_scaled_root(covariance)
    assert_allclose(root.T @ root, covariance, rtol=1e-13)


def test_make_positive_definite_reflects_and_bounds_eigenvalues():
    assert_allclose(make_positive_definite(MATRIX), MATRIX, rtol=1e-13)
    assert_allclose(make_positive_definite(np.diag([-2.0, 0])), np.diag([2, 2e-4]), atol=1e-8)


def test_correlation_is_nan_for_a_constant():
    correlation = compute_correlation_matrix(np.array([[4.0, 3, 0], [3, 9, 0], [0, 0, 0]]))
    assert correlation[0, 1] == pytest.approx(0.5)
    assert np.isnan(correlation[2]).all()


def test_sum_by_group_keeps_trailing_axes_and_empty_groups():
    values = np.arange(12.0).reshape(3, 2, 2)
    expected = [values[1], 0 * values[0], values[0] + values[2], 0 * values[0]]
    assert_array_equal(sum_by_group(np.array([2, 0, 2]), values, 4), expected)
