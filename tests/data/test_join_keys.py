"""A join without `on` matches on the id columns that both tables have."""

import pandas as pd
import pytest

import proficio as pf
from proficio.data.join_keys import infer_join_keys

DATA = pd.DataFrame(
    {
        "CNT": ["A", "A", "B", "B"],
        "IDSCHOOL": [1, 2, 1, 2],
        "IDSTUD": [11, 21, 11, 22],
        "valid": [1, 1, 0, 1],
    }
)
ID_NAMES = ("CNT", "IDSTUD")


@pytest.mark.parametrize(
    ("row_count", "table_names", "expected"),
    [
        (4, ["cnt", "idstud", "minutes"], ["CNT", "IDSTUD"]),
        (4, ["CNT", "IDSCHOOL", "IDSTUD", "valid"], ["CNT", "IDSTUD", "IDSCHOOL"]),
        (4, ["CNT", "IDSCHOOL", "budget"], ["CNT", "IDSCHOOL"]),
        (2, ["IDSTUD", "minutes"], ["IDSTUD"]),
        (2, ["IDSCHOOL", "budget"], ["IDSCHOOL"]),
    ],
)
def test_shared_id_columns_are_the_keys(row_count, table_names, expected):
    assert infer_join_keys(DATA[:row_count], ID_NAMES, "CNT", table_names) == expected


@pytest.mark.parametrize("key", ["IDSTUD", "IDSCHOOL"])
def test_a_key_that_repeats_across_countries_is_refused(key):
    with pytest.raises(pf.ProficioError, match=f"{key} repeat across CNT"):
        infer_join_keys(DATA, ID_NAMES, "CNT", [key, "minutes"])


def test_a_table_without_an_id_is_refused():
    with pytest.raises(pf.ProficioError, match="pupil, minutes, and none is in the study's id"):
        infer_join_keys(DATA, ID_NAMES, "CNT", ["pupil", "minutes"])
