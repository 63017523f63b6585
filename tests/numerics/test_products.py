import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from proficio.numerics.products import compute_linear_predictor, compute_weighted_cross_product


@given(st.integers(1, 700), st.integers(1, 2500), st.integers(1, 18))
def test_products_match_numpy(row_count, column_count, scale_count):
    generator = np.random.default_rng(row_count)
    x, weights = generator.normal(size=(row_count, column_count)), generator.random(row_count)
    coefficients = generator.normal(size=(column_count, scale_count))
    values = generator.normal(size=(scale_count, row_count))
    assert_allclose(compute_linear_predictor(x, coefficients), (x @ coefficients).T, atol=1e-10)
    expected = x.T @ (values * weights).T
    assert_allclose(compute_weighted_cross_product(x, values, weights), expected, atol=1e-10)
