import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import proficio as pf

NAN = np.nan


def test_keys_and_credit_for_omissions():
    data = pd.DataFrame(
        {"q1": ["b", " B", "A", "9", None], "q2": [21, 11, 70, 9, 8], "x": range(5)}
    )
    before = data.copy()
    items = pd.DataFrame({"Item": ["Q1", "q2"], "Key": ["B", "21=2|11=1"], "options": [4, NAN]})
    scored = pf.score_responses(data, items, omitted=9, not_reached=8, omitted_as="fractional")
    np.testing.assert_array_equal(scored["q1"], [1, 1, 0, 0.25, NAN])
    np.testing.assert_array_equal(scored["q2"], [2, 1, 0, 0, NAN])
    pd.testing.assert_frame_equal(data, before)
    assert list(scored) == list(data)


@given(st.lists(st.sampled_from([0.0, 1.0, 9.0, NAN]), min_size=1, max_size=7), st.booleans())
def test_not_reached_by_position_against_a_loop(row, first_skip_omitted):
    names = [f"q{index}" for index in range(len(row))]
    items = pd.DataFrame({"item": names, "block": "A", "position": range(len(row))})[::-1]
    scored = pf.score_responses(
        pd.DataFrame([row], columns=names),
        items,
        omitted=[9],
        first_skip_omitted=first_skip_omitted,
    )
    last = max((index for index, answer in enumerate(row) if answer in (0, 1)), default=-1)
    reached = [
        index <= last + first_skip_omitted and not np.isnan(row).all() for index in range(len(row))
    ]
    expected = [
        float(answer == 1) if is_reached else NAN
        for answer, is_reached in zip(row, reached, strict=True)
    ]
    np.testing.assert_array_equal(scored.iloc[0], expected)


def test_a_rapid_skip_is_left_out_of_a_study():
    data = pd.DataFrame({"q": ["Omitted"] * 3 + ["0"], "t": [4.9, 5, 1, 1], "n": [2, 0, 3, 0]})
    items = pd.DataFrame({"item": ["q"], "time": "t", "actions": "n"})
    study = pf.score_responses(pf.Study(data), items, counts=True)
    np.testing.assert_array_equal(study.data["q"], [NAN, 0, 0, 0])
    assert study.data["n_omitted"].tolist() == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ({"q": 2}, {}, "key of item q is 2, but its answers are a, b"),
        (["q"], {}, "Item q has the answer A, B"),
        ({"q": "A=x"}, {}, "Cannot read the key"),
        ({"r": "A"}, {}, "Unknown column 'r'"),
        ({"q": "A"}, {"omitted_as": "fractional"}, "options"),
        ({"q": "A"}, {"omitted_as": "half"}, "must be one of"),
    ],
)
def test_errors_name_their_cause(items, options, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.score_responses(pd.DataFrame({"q": ["A", "B"]}), items, **options)
