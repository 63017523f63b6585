import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import proficio as pf

KEYS = st.tuples(st.integers(0, 3), st.integers(0, 3))


@given(st.lists(KEYS, min_size=1), st.lists(KEYS, min_size=1, unique=True))
def test_join_agrees_with_merge_and_counts_unmatched_rows(left_keys, right_keys):
    assume(set(left_keys) & set(right_keys))
    data = pd.DataFrame(left_keys, columns=["a", "b"], index=range(len(left_keys), 0, -1))
    outside = pd.DataFrame(right_keys, columns=["a", "b"]).assign(x=range(len(right_keys)))
    padded = outside.assign(b=outside["b"].map("{:03}".format)).rename(columns={"a": "A"})
    before = padded.copy()
    study = pf.Study(data).join(padded, on=["a", "b"])
    expected = data.merge(outside, how="left")["x"]
    np.testing.assert_array_equal(study.data["x"], expected)
    assert study.joined == {"x"}
    assert f"{expected.isna().sum()} of {len(left_keys)} rows are unmatched" in study.notes[-1]
    assert f"and {len(set(right_keys) - set(left_keys))} of the table's" in study.notes[-1]
    pd.testing.assert_frame_equal(padded, before)


def test_keys():
    data = pd.DataFrame({"id": [1, 2], "sex": pd.Categorical(["F", None]), "school": [np.nan, 1]})
    study = pf.Study(data, id="id", codebook={"sex": pf.Variable("Sex", {2.0: "F"})})
    by_index = pd.DataFrame({"x": [5]}, index=pd.Index([2], name="ID"))
    for frame, on, expected in [
        (by_index, None, [np.nan, 5]),
        (pd.DataFrame({"code": [2], "x": [5]}), {"sex": "code"}, [5, np.nan]),
        (pd.DataFrame({"school": [np.nan, 1], "x": [4, 5]}), "school", [np.nan, 5]),
    ]:
        np.testing.assert_array_equal(study.join(frame, on=on).data["x"], expected)


@pytest.mark.parametrize(
    ("outside", "message"),
    [
        ({"id": [1, 1], "x": 0}, "more than one row for 1"),
        ({"id": [7], "x": 0}, "No row matches on id"),
        ({"id": [1], "Y": 0}, "two variables called Y"),
        ({"ids": [1], "x": 0}, "Unknown joined variable 'id'"),
    ],
)
def test_mistakes_are_named(outside, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.Study(pd.DataFrame({"id": [1, 2], "y": 0})).join(pd.DataFrame(outside), on="id")


def test_search_looks_in_names_labels_and_values():
    data = pd.DataFrame({"q1": pd.Categorical(["Books", "Omitted"]), "q2": [3, 9], "book": "x"})
    codebook = {
        "q1": pf.Variable("Pastime", {1: "Books", 9: "Omitted"}, ("Omitted",)),
        "q2": pf.Variable("Books at home", {}, (9,)),
    }
    study = pf.Study(data, codebook=codebook)
    assert study.search("BOOK")["variable"].tolist() == ["q2", "book", "q1"]
    assert study.search("home books").iloc[0].tolist() == ["q2", "Books at home", 1, "3 to 3", "9"]
    assert study.search("(").empty


def test_a_key_under_another_name():
    study = pf.Study({"id": [11, 12, 13, 14], "y": 0}, id="id")
    outside = pd.DataFrame({"x": [1, 2, 3], "Student number": [13, 11, 12]})
    with pytest.raises(pf.ProficioError, match="pass on='id=Student number'"):
        study.join(outside)
    for on in ("id=Student number", ["Student number = ID"], {"Student number": "id"}):
        np.testing.assert_array_equal(study.join(outside, on=on).data["x"], [2, 3, 1, np.nan])
