import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import proficio as pf


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from("abc")), min_size=1, unique=True))
def test_widen_agrees_with_pivot(cells):
    long = pd.DataFrame(cells, columns=["ID", "item"]).assign(response=range(len(cells)))
    wide = pf.widen(long.assign(school=long["ID"] // 2)).set_index("ID")
    expected = long.pivot(index="ID", columns="item", values="response")
    np.testing.assert_array_equal(wide.loc[expected.index, expected.columns], expected)
    assert wide["school"].tolist() == list(wide.index // 2)


def test_widen_pivots_varying_columns_and_rejects_duplicates():
    long = pd.DataFrame({"id": 1, "item": ["a", "b"], "response": [0, 1], "time": [3, 4]})
    assert pf.widen(long).iloc[0].to_dict() == {"id": 1, "a": 0, "b": 1, "a_time": 3, "b_time": 4}
    with pytest.raises(pf.ProficioError, match="more than one response to an item: 1/a"):
        pf.widen(long.assign(item="a"))
