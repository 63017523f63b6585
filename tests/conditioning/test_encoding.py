import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import proficio as pf
from proficio.conditioning.contrasts import build_contrasts
from proficio.conditioning.encoding import encode_variable


def encode_columns(columns, is_fitted=None, missing=(), **options):
    study = pf.Study(pd.DataFrame(columns), missing=missing)
    is_fitted = np.ones(len(study), bool) if is_fitted is None else is_fitted
    return build_contrasts(
        [encode_variable(study, name) for name in study.data], is_fitted, **options
    )


@given(st.lists(st.sampled_from(["a", "b", "Omitted", "Routed", None]), min_size=2, max_size=40))
def test_every_answer_and_non_answer_has_a_separate_column(answers):
    result = encode_columns({"q": answers}, missing=["Omitted", "Routed"]).to_dense()
    expected = pd.get_dummies(pd.Series(answers).fillna("empty")).to_numpy(float)
    columns = sorted(map(tuple, expected.T)) if expected.shape[1] > 1 else []
    assert sorted(map(tuple, result.T)) == columns


def test_a_continuous_variable_has_one_column_and_one_for_each_nonresponse():
    age = [*map(str, range(20, 40)), "Omitted", None]
    matrix = encode_columns({"age": age}, missing=["Omitted"]).to_dense()
    assert matrix.shape == (22, 3)
    np.testing.assert_allclose(matrix[:, 2], [*(np.arange(20) - 9.5) / np.arange(20).std(), 0, 0])
    assert matrix[:, :2].sum() == 2 and matrix[20:, :2].sum(axis=0).tolist() == [1, 1]


def test_process_variables_become_quintiles_whatever_their_skew():
    study = pf.Study(pd.DataFrame({"seconds": [*np.exp(np.arange(100) / 5), np.nan]}))
    assert np.bincount(encode_variable(study, "seconds", as_quintiles=True).codes).tolist() == [
        1,
        *[20] * 5,
    ]


def test_a_level_of_unfitted_students_alone_gets_no_column():
    is_fitted = np.arange(9) < 6
    assert encode_columns({"q": list("aaabbbccc")}, is_fitted).column_count == 2
    assert encode_columns({"q": list("aaaaaaccc")}, is_fitted).unused_variables == ("q",)


def test_an_infinite_value_is_rejected():
    with pytest.raises(pf.ProficioError, match="'x' has an infinite"):
        encode_columns({"x": [*range(20), np.inf]})


def test_a_missing_code_that_is_declared_as_text_is_not_a_value():
    matrix = encode_columns({"age": [*range(20, 40), 999]}, missing=["999"]).to_dense()
    np.testing.assert_allclose(matrix[:20, 1], (np.arange(20) - 9.5) / np.arange(20).std())
    assert matrix[20].tolist() == [1, 0]
