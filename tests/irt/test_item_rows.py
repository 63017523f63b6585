import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.irt.item_rows import ItemTable


@pytest.fixture
def frame():
    return pd.DataFrame(
        {
            "item": ["q1", "q2", "q3"],
            "scale": "math",
            "b": [0.5, np.nan, -1.0],
            "text": ["x", None, "y"],
            "objects": pd.Series(["x", None, "y"], dtype=object),
            "level": pd.Categorical(["low", None, "high"], ["low", "mid", "high"], ordered=True),
            "count": pd.array([1, None, 3], "Int64"),
            "flag": pd.array([True, None, False], "boolean"),
            "narrow": np.array([1, 2, 3], np.int8),
            "date": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
            "time": pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True),
            "arrow": pd.array([1.5, None, 2.5], "double[pyarrow]"),
        }
    )


@pytest.mark.parametrize("rows", [[0, 1, 2], [2, 1, 1], [1], []])
def test_selected_rows_keep_every_dtype(frame, rows):
    table = ItemTable.from_frame(frame).select_rows(np.array(rows, np.intp))
    expected = frame.take(rows).reset_index(drop=True)
    pd.testing.assert_frame_equal(table.frame, expected)
    for name in frame:
        pd.testing.assert_series_equal(table.get_series(name), expected[name])


def test_a_replaced_column_has_the_new_dtype(frame):
    table = ItemTable.from_frame(frame).with_columns(
        {"level": np.ones(3), "new": np.array(list("abc"), object)}, ["text"], leading=["new"]
    )
    expected = frame.drop(columns="text").assign(level=1.0)
    expected.insert(0, "new", list("abc"))
    pd.testing.assert_frame_equal(table.frame, expected)


def test_a_study_shares_no_cells_with_its_input_or_its_frames(frame):
    study = pf.Study({"q1": [0, 1]}, items=frame)
    expected = study.items.copy()
    for table in (frame, study.items):
        table.loc[0, ["b", "narrow", "objects"]] = [9.0, 9, "changed"]
    pd.testing.assert_frame_equal(study.items, expected)
    assert study.item_table["narrow"][0] == 1


def test_stacked_tables_match_pandas(frame):
    other = pd.DataFrame({"item": ["q4"], "b": [1], "narrow": ["text"], "is_new": [True]})
    table = ItemTable.from_tables([ItemTable.from_frame(frame), ItemTable.from_frame(other)])
    pd.testing.assert_frame_equal(table.frame, pd.concat([frame, other], ignore_index=True))


def test_joined_tables_match_pandas(frame):
    other = pd.DataFrame({"item": ["q3", "q1", "q9", "q3"], "b": [1.0, 2.0, 3.0, 4.0]})
    table = ItemTable.from_frame(frame).join_on_item(ItemTable.from_frame(other))
    pd.testing.assert_frame_equal(table.frame, frame.drop(columns="b").merge(other, on="item"))
