"""Every kind of column is read back from every format as it was written."""

import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

import proficio as pf

FORMATS = ["csv", "tsv", "xlsx", "sav", "dta", "rds", "parquet"]
LONG_LABEL = "é" * 70
LONG_IDS = [123456789012345678, 123456789012345679, 2**63 - 1, -(2**62) - 1]
COLUMNS = {
    "long_id": pd.Series(LONG_IDS),
    "nullable_long_id": pd.Series([*LONG_IDS[:3], None], dtype="Int64"),
    "long_id_levels": pd.Categorical(LONG_IDS),
    "text_id": pd.Series(["0101", "101", "1.10", "1.1"]),
    "formulas": pd.Series(["=1+1", "'=1+1", "-low", "@x"]),
    "empty_marks": pd.Series(["#N/A", "NA", "", None]),
    "whitespace": pd.Series(["a", "a ", " ", " a"]),
    "control": pd.Series(["a\r\nb", 'q"\t,;', "_x0041_\x01", "a\0b"]),
    "long_text": pd.Series(["x" * 40_000 + "a", "x" * 40_000 + "b", "数", None]),
    "long_labels": pd.Categorical([LONG_LABEL + end for end in "abca"]),
    "ordered": pd.Categorical(["lo", "hi", None, "lo"], ["lo", "unused", "hi"], ordered=True),
    "odd_levels": pd.Categorical(["", "01", "1", "=x"], ["=x", "1", "01", ""]),
    "number_levels": pd.Categorical([0.5, 3.0, None, 99.0], [3.0, 99.0, 0.5]),
    "boolean_levels": pd.Categorical([True, False, True, None]),
    "intervals": pd.cut([1, 5, 9, np.nan], [0, 3, 10]),
    "floats": pd.Series([0.1 + 0.2, 5e-324, -1.7e308, np.inf]),
    "narrow_floats": pd.Series([0.1, 99, np.nan, 3], dtype="float32"),
    "narrow_integers": pd.Series([-128, 0, 99, 127], dtype="int8"),
    "nullable_integers": pd.Series([1, None, 99, 4], dtype="Int16"),
    "booleans": pd.Series([True, False, True, True]),
    "nullable_booleans": pd.Series([True, None, False, True], dtype="boolean"),
    "mixed": pd.Series([1, "1", 2.5, np.nan], dtype=object),
    "numbers_and_omitted": pd.Series([1, "Omitted", 2.5, 99], dtype=object),
    "empty_numbers": pd.Series([np.nan] * 4),
    "empty_text": pd.Series([None] * 4, dtype="str"),
    "timestamps": pd.to_datetime(
        pd.Series(["2020-01-02 03:04:05", None, *["2021-01-01 0:0:0"] * 2])
    ),
    "zoned": pd.Series(pd.date_range("2020-01-01", periods=4, tz="Europe/Paris")),
    "durations": pd.to_timedelta(pd.Series([1, 2, None, 4000]), unit="s"),
    "dates": pd.Series([dt.date(2020, 1, day) for day in (1, 2, 3, 4)]),
}
NAMES = [
    *("a b", "a_b", "1st", "=x", "with", "if", "größe", "end.", "n" * 70 + "1", "n" * 70 + "2"),
    *("Case", "case", "", "数" * 40, "x²"),
]


@pytest.mark.parametrize("extension", FORMATS)
def test_values_and_dtypes_are_restored(tmp_path, extension):
    study = pf.Study(pd.DataFrame(COLUMNS), missing=[99, "Omitted"], id="long_id")
    study.write(tmp_path / f"a.{extension}")
    restored = pf.read(tmp_path / f"a.{extension}")
    pd.testing.assert_frame_equal(restored.data, study.data, check_exact=True)


@pytest.mark.parametrize("extension", FORMATS)
def test_column_names_are_restored(tmp_path, extension):
    data = pd.DataFrame({name: [float(index), 0.5] for index, name in enumerate(NAMES)})
    pf.Study(data, design=pf.Design(weight="1st")).write(tmp_path / f"a.{extension}")
    restored = pf.read(tmp_path / f"a.{extension}")
    pd.testing.assert_frame_equal(restored.data, data)
    assert restored.design.weight == "1st"


def read_with_other_library(path):
    match path.suffix:
        case ".sav":
            return pyreadstat.read_sav(str(path), apply_value_formats=True)[0]
        case ".dta":
            return pd.read_stata(path)
        case ".rds":
            return rdata.read_rds(path)
        case ".xlsx":
            return pd.read_excel(path, dtype=object, engine="openpyxl")
        case ".parquet":
            return pd.read_parquet(path)
    return pd.read_csv(path, sep="\t" if path.suffix == ".tsv" else ",")


@pytest.mark.parametrize("extension", FORMATS)
def test_missing_code_is_missing_for_every_reader(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    pf.Study({"y": [1, 2, 99]}, missing=[99]).write(path)
    assert read_with_other_library(path)["y"].mean() == 1.5
    for restored in (pf.read(path), pf.Study(path)):
        assert pf.mean("y", restored).table()["estimate"][0] == 1.5
        assert restored.column("y", keep_missing=True).tolist() == [1, 2, 99]
    assert pf.read(path, missing=[2]).column("y").mean() == 50


@pytest.mark.parametrize("extension", FORMATS)
def test_other_readers_see_distinct_ids_and_labels_and_no_missing_levels(tmp_path, extension):
    data = pd.DataFrame({name: COLUMNS[name] for name in ("long_id", "long_labels")})
    data["school"] = [99, 99, 1, 1]
    data["answer"] = pd.Categorical(["Yes", "Omitted", "No", "Yes"])
    data["scattered"] = [-1, 5, 7, 99]
    design = pf.Design(psu="school")
    codebook = {"scattered": pf.Variable(missing=(-9, -1, 7, 98))}
    study = pf.Study(data, missing=[99, "Omitted"], design=design, codebook=codebook)
    study.write(tmp_path / f"a.{extension}")
    other = read_with_other_library(tmp_path / f"a.{extension}")
    assert list(map(int, other["long_id"])) == LONG_IDS
    assert other["long_labels"].nunique() == 3
    assert other["school"].tolist() == [99, 99, 1, 1]
    assert other["answer"].dropna().tolist() == ["Yes", "No", "Yes"]
    assert other["scattered"].dropna().tolist() == [5]
    pd.testing.assert_frame_equal(pf.read(tmp_path / f"a.{extension}").data, data)


def test_spreadsheets_see_text_and_no_formula(tmp_path):
    study = pf.Study({"=name": ["=1+1", "#N/A", "-5"]})
    study.write(tmp_path / "a.csv")
    study.write(tmp_path / "a.xlsx")
    assert (tmp_path / "a.csv").read_text().split() == ['"\'=name"', '"\'=1+1"', '"#N/A"', '"-5"']
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A"]
    assert [cell.value for cell in cells] == ["=name", "=1+1", "#N/A", "-5"]
    assert {cell.data_type for cell in cells} == {"s"}


@pytest.mark.parametrize("extension", FORMATS)
def test_attrs_are_not_copied_for_each_column(tmp_path, extension):
    class CopyCounter:
        count = 0

        def __deepcopy__(self, memo):
            CopyCounter.count += 1
            return self

    data = pd.DataFrame(np.ones((2, 200))).add_prefix("v")
    data.attrs["large"] = CopyCounter()
    study = pf.Study(data, codebook={name: pf.Variable(name) for name in data})
    CopyCounter.count = 0
    study.write(tmp_path / f"a.{extension}")
    assert CopyCounter.count < 10
    assert pf.read(tmp_path / f"a.{extension}").data.attrs == {}


def test_stata_missing_codes_follow_many_empty_cells(tmp_path):
    study = pf.Study({"y": [*[np.nan] * 200, 1, 2, 99]}, missing=[99])
    study.write(tmp_path / "a.dta")
    cells = pyreadstat.read_dta(str(tmp_path / "a.dta"), user_missing=True)[0]["y"]
    assert cells.tolist()[-3:] == [1, 2, "a"]
    pd.testing.assert_frame_equal(pf.read(tmp_path / "a.dta").data, study.data)
