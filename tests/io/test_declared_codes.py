"""Codes, labels and missing values of SPSS and R files."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

import proficio as pf
from proficio.codebook import Variable, find_missing


def pack_integers(*values):
    return struct.pack(f">{len(values)}i", *values)


def pack_string(text):
    return pack_integers(0x40009, len(text)) + text.encode()


def pack_vector(values, **attributes):
    """Serialise an R vector of numbers, strings or serialised vectors."""
    if isinstance(values[0], bytes):
        kind, body = 19, b"".join(values)
    elif isinstance(values[0], str):
        kind, body = 16, b"".join(map(pack_string, values))
    else:
        kind, body = 14, struct.pack(f">{len(values)}d", *values)
    pairs = [
        pack_integers(0x402, 1) + pack_string(k) + pack_vector(v) for k, v in attributes.items()
    ]
    flags = kind | (0x200 if pairs else 0) | (0x100 if "class" in attributes else 0)
    ending = b"".join(pairs) + pack_integers(254) if pairs else b""
    return pack_integers(flags, len(values)) + body + ending


def write_r_column(path, vector):
    frame = pack_vector([vector], **{"names": ["x"], "class": ["data.frame"]})
    path.write_bytes(b"X\n" + pack_integers(2, 0x40000, 0x20300) + frame)
    return path


@pytest.mark.parametrize("declared", [9, "9", "Skipped"])
@pytest.mark.parametrize(
    "column", [pd.Series([1.0, 9.0]), pd.Series(["Yes", "Skipped"], dtype="category")]
)
def test_missing_value_is_found_by_code_or_label(column, declared):
    variable = Variable(values={1.0: "Yes", 9.0: "Skipped"})
    assert find_missing(column, variable, [declared]).tolist() == [False, True]


def test_declared_codes_win_over_label_wording(tmp_path):
    labels = {1: "Valid", 2: "Invalid", 3: "Multiple", 9: "Blank"}
    pyreadstat.write_sav(
        pd.DataFrame({"declared": [1, 2, 3, 9], "undeclared": [1, 2, 3, 9]}),
        str(tmp_path / "a.sav"),
        variable_value_labels={"declared": labels, "undeclared": labels},
        missing_ranges={"declared": [9]},
    )
    study = pf.read(tmp_path / "a.sav")
    np.testing.assert_array_equal(study.codes("declared"), [1, 2, 3, np.nan])
    np.testing.assert_array_equal(study.codes("undeclared"), [1, np.nan, 3, 9])
    scores = pf.read(tmp_path / "a.sav", items=["declared"]).data["declared"]
    np.testing.assert_array_equal(scores, [1, 2, 3, np.nan])


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_undecodable_label_names_the_encoding_option(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    write = getattr(pyreadstat, f"write_{suffix}")
    write(pd.DataFrame({"x": [1.0]}), str(path), column_labels=["Ecole fran?aise"])
    path.write_bytes(path.read_bytes().replace(b"fran?aise", b"fran\xe7aise"))
    with pytest.raises(pf.ProficioError, match="encoding="):
        pf.read(path)
    for encoding in ("latin-1", "cp1252"):
        assert pf.read(path, encoding=encoding).codebook["x"].label == "Ecole française"


def test_missings_attribute_declares_codes(tmp_path):
    path = write_r_column(tmp_path / "a.rds", pack_vector([-1, 0.5, 2, 999], missings=[997, 999]))
    assert pf.mean("x", pf.read(path)).table()["estimate"][0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"levels": ["2", "0", "9"], "missings": ["9"]}, [2, 0, np.nan]),
        ({"levels": ["Low", "High", "Omitted"], "llevels": [0, 3, 9]}, [0, 3, np.nan]),
    ],
)
def test_factor_position_is_not_a_code(tmp_path, attributes, expected):
    path = write_r_column(tmp_path / "a.rds", pack_vector([1, 2, 3], **attributes))
    np.testing.assert_array_equal(pf.read(path, items=["x"]).data["x"], expected)


def test_factor_keeps_its_order_and_drops_the_empty_level(tmp_path):
    factor = pd.Categorical(["low", "", "high"], categories=["", "low", "high"])
    frame = pd.DataFrame({"x": [1.0, 2.0, 3.0], "f": factor})
    rdata.write_rda(tmp_path / "a.rda", {"test": {"data": frame, "note": "pilot"}})
    study = pf.read(tmp_path / "a.rda")
    assert study.data["f"].cat.categories.tolist() == ["low", "high"]
    assert study.data["f"].isna().tolist() == [False, True, False]
    with pytest.raises(pf.ProficioError, match="No row matches"):
        study.join(pd.DataFrame({"f": [1, 2], "y": [5, 6]}), on="f")


def test_pisa_factor_items_are_scored_by_label(tmp_path):
    columns = {"CNT": pd.Categorical(["AAA"] * 4), "W_FSTUWT": 1.0, "SCHOOLID": 1.0}
    columns |= {f"W_FSTR{k}": 1.0 for k in range(1, 81)} | {"PV1MATH": 500.0}
    levels = ["Score 0", "Score 1", "N/A", "Unreached"]
    columns |= {"STIDSTD": np.arange(4.0), "M101Q01": pd.Categorical(levels, levels)}
    rdata.write_rds(tmp_path / "pupils.rds", pd.DataFrame(columns))
    study = pf.read_pisa(tmp_path / "pupils.rds", year=2012, not_reached="wrong")
    np.testing.assert_array_equal(study.data["M101Q01"], [0, 1, np.nan, 0])
