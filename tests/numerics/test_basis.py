import numpy as np
import pytest
from numpy.testing import assert_allclose

from proficio.numerics.basis import build_orthonormal_basis


def test_basis_is_orthonormal_and_names_the_dropped_columns():
    generator = np.random.default_rng(0)
    a, b = generator.normal(size=(2, 5000))
    weights, ones = generator.uniform(0.5, 2, 5000), np.ones(5000)
    columns = {
        "one": ones,
        "a": a,
        "year": 2020 + b,
        "sum": a + b,
        "seven": 7 * ones,
        "zero": 0 * a,
    }
    x = np.column_stack(list(columns.values()))
    basis = build_orthonormal_basis(x, weights)
    orthonormal = x @ basis.transform
    assert_allclose(orthonormal.T * weights @ orthonormal / weights.sum(), np.eye(3), atol=1e-11)
    assert basis.kept_columns.tolist() == [0, 1, 2]
    assert basis.describe_dropped_columns(tuple(columns)) == {
        "sum": "collinear with a, year",
        "seven": "collinear with one",
        "zero": "zero in every row",
    }


@pytest.mark.parametrize("is_spanned", [False, True])
def test_known_component_variances_give_the_same_basis(is_spanned):
    generator = np.random.default_rng(1)
    weights, raw = generator.uniform(0.5, 2, 400), generator.normal(size=(400, 80))
    shares = weights / weights.sum()
    raw -= shares @ raw
    variances, axes = np.linalg.eigh((raw.T * shares) @ raw)
    direct = raw[:, 0] + (0 if is_spanned else generator.normal(size=400))
    x = np.column_stack([np.ones(400), 2000 + direct, raw @ axes])
    basis = build_orthonormal_basis(x, weights, variances.astype(np.float32).astype(float))

    columns = x @ basis.transform
    assert list(basis.explained_by) == ([81] if is_spanned else [])
    np.testing.assert_allclose((columns.T * shares) @ columns, np.eye(82 - is_spanned), atol=1e-5)
    np.testing.assert_allclose(
        basis.transform, build_orthonormal_basis(x, weights).transform, atol=0.01
    )
