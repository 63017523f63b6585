import numpy as np
import pytest

import proficio as pf
from proficio.io.fixed_width import read_fixed_width
from proficio.io.raw_table import SELECT_ALL
from proficio.io.spss_syntax import parse_spss_syntax

SYNTAX = """DATA LIST FILE='a.txt' /1 CNT 1-3 (A) A08 TO A10 4 - 9 (F,1) B 10-13 (2).
VARIABLE LABELS CNT 'Country' + ' code' /* a comment */ /B 'It''s'.
VALUE LABELS A08 TO A10 1 'One' 9.9 'Missing'.
MISSING VALUES A08 (7 THRU 9, 0) / CNT ('X').
"""


def list_positions(fields):
    return [
        (field.name, field.start, field.width, field.decimals, field.is_text) for field in fields
    ]


def test_data_list_with_labels_and_missing_values():
    fields = parse_spss_syntax(SYNTAX, "a.sps")
    assert list_positions(fields) == [
        ("CNT", 0, 3, 0, True),
        ("A08", 3, 2, 1, False),
        ("A09", 5, 2, 1, False),
        ("A10", 7, 2, 1, False),
        ("B", 9, 4, 2, False),
    ]
    variables = {field.name: field.variable for field in fields}
    assert (variables["CNT"].label, variables["B"].label) == ("Country code", "It's")
    assert variables["A09"].values == {1: "One", 9.9: "Missing"}
    assert (set(variables["A08"].missing), variables["CNT"].missing) == ({0, 7, 8, 9}, ("X",))


def test_get_data_counts_columns_from_zero():
    text = "GET DATA /TYPE=TXT /FILE='a'\n /VARIABLES=\n /1 CNT 0-2 A3\n X 3-8 F6.2."
    fields = parse_spss_syntax(text, "a.sps")
    assert list_positions(fields) == [("CNT", 0, 3, 0, True), ("X", 3, 6, 0, False)]


def test_an_open_range_of_missing_values_is_rejected():
    with pytest.raises(pf.ProficioError, match="range of A08 is open"):
        parse_spss_syntax(SYNTAX.replace("7 THRU 9", "7 THRU HI"), "a.sps")


def test_decimals_are_implied_only_without_a_point(tmp_path):
    (tmp_path / "a.txt").write_text("AAA1099 1-1.5\nBBB     2 150\n")
    table = read_fixed_width(tmp_path / "a.txt", parse_spss_syntax(SYNTAX, "a.sps"), SELECT_ALL)
    assert table.columns["CNT"].tolist() == ["AAA", "BBB"]
    np.testing.assert_array_equal(table.columns["A09"], [9.9, np.nan])
    np.testing.assert_array_equal(table.columns["B"], [-1.5, 1.5])
