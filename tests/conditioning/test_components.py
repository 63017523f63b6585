import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import lapack

import proficio as pf
from proficio.conditioning.components import compute_principal_components
from proficio.conditioning.contrasts import build_contrasts
from proficio.conditioning.encoding import encode_variable


def encode_columns(data):
    study = pf.Study(data)
    return build_contrasts(
        [encode_variable(study, name) for name in study.data], np.ones(len(data), bool)
    )


@given(st.integers(0, 1000), st.floats(0.2, 0.95))
def test_components_match_a_weighted_singular_value_decomposition(seed, share):
    generator = np.random.default_rng(seed)
    answers = np.digitize(
        generator.normal(size=(600, 1)) + generator.normal(size=(600, 5)), [-0.6, 0.6]
    )
    weights = generator.uniform(0.5, 2, 600) * (generator.random(600) > 0.1)
    result = compute_principal_components(
        encode_columns(pd.DataFrame(answers)), weights, share, 100
    )

    x, shares = (
        pd.get_dummies(pd.DataFrame(answers).astype(str)).to_numpy(float),
        weights / weights.sum(),
    )
    x -= shares @ x
    x /= np.sqrt(shares @ x**2)
    _, singular_values, axes = np.linalg.svd(x * np.sqrt(shares)[:, None], full_matrices=False)
    cumulative_shares = np.cumsum(singular_values**2) / x.shape[1]
    count = int((cumulative_shares < share).sum()) + 1
    assert result.count == count
    assert result.explained_share == pytest.approx(cumulative_shares[count - 1], abs=1e-5)
    np.testing.assert_allclose(np.abs(result.scores.T), np.abs(axes[:count] @ x.T), atol=0.01)


def test_all_the_variance_takes_no_component_beyond_the_rank():
    answers = pd.DataFrame(np.random.default_rng(1).integers(3, size=(500, 4)))
    matrix = encode_columns(answers.assign(copy=answers[0]))
    assert compute_principal_components(matrix, np.ones(500), 1.0, 100).count == 8
    capped = compute_principal_components(matrix, np.ones(500), 1.0, 3)
    assert capped.count == 3 and capped.is_capped


def test_components_do_not_depend_on_the_signs_that_lapack_chooses(monkeypatch):
    matrix = encode_columns(pd.DataFrame(np.random.default_rng(1).integers(2, size=(500, 6))))
    expected, sstevd = compute_principal_components(matrix, np.ones(500), 0.9, 100), lapack.sstevd

    def compute_flipped_vectors(*arguments):
        values, vectors, error_code = sstevd(*arguments)
        vectors[:, ::2] *= -1
        return values, vectors, error_code

    monkeypatch.setattr(lapack, "sstevd", compute_flipped_vectors)
    result = compute_principal_components(matrix, np.ones(500), 0.9, 100)
    np.testing.assert_array_equal(result.scores, expected.scores)


@pytest.mark.parametrize("row_count", [301, 8300])
def test_mixed_variables_match_the_dense_eigendecomposition(row_count):
    generator = np.random.default_rng(1)
    latent = generator.normal(size=(row_count, 1)) + generator.normal(size=(row_count, 24))
    data = pd.DataFrame(np.digitize(latent[:, :20], [-1, 0, 1]).astype(float)).add_prefix("q")
    data.loc[:1, "q0"] = 7  # too rare for a column
    data["wide"] = generator.integers(60, size=row_count).astype(str)
    data["complete"] = latent[:, 20]
    data["mostly_answered"] = np.where(latent[:, 21] > 1, np.nan, latent[:, 22])
    data["mostly_empty"] = np.where(latent[:, 21] < 1, np.nan, latent[:, 23])
    weights = generator.uniform(0.5, 2, row_count) * (generator.random(row_count) > 0.1)
    study = pf.Study(data)
    variables = [encode_variable(study, name) for name in data]
    contrasts = build_contrasts(variables, weights > 0, min_level_size=3)
    result = compute_principal_components(contrasts, weights, 0.99, 8)

    x, shares = contrasts.to_dense(), weights / weights.sum()
    np.testing.assert_allclose(contrasts.sum_columns(latent.T), x.T @ latent, atol=0.01)
    x -= shares @ x
    floor = contrasts.is_indicator * 25 / np.count_nonzero(weights)
    standardized = x / np.sqrt(np.maximum(shares @ x**2, floor))
    variances, axes = np.linalg.eigh((standardized.T * shares) @ standardized)
    np.testing.assert_allclose(result.variances, variances[:-9:-1], rtol=1e-5)
    assert result.explained_share == pytest.approx(variances[-8:].sum() / variances.sum(), rel=1e-5)
    expected = standardized @ axes[:, :-9:-1]
    np.testing.assert_allclose(np.abs(result.scores), np.abs(expected), atol=0.01)
    np.testing.assert_allclose(result.covariances, (x.T * shares) @ result.scores, atol=1e-5)
