import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.io import readstat

STUDENT_SYNTAX = """SET DECIMAL=DOT.
* Reads the student file.
DATA LIST FILE = "C:\\PISA/INT_STU12_DEC03.txt" /
  CNT 1 - 3 (A)
  SCHOOLID 4 - 6 (A)   StIDStd 7-9 (A)
  ST04Q01 10 - 10 (F,0)
  ESCS 11 - 17 (F,2)
  PV1MATH PV2MATH 18 - 27 (2)
  W_FSTUWT 28 - 31 (F,1)
  W_FSTR1 TO W_FSTR80 32 - 351 (F,1)
.
VARIABLE LABELS
  CNT "Country code" /ESCS 'Parents'' status. An index'.
VALUE LABELS
  CNT "AAA" "Aland" "BBB" "Bland"
  /ST04Q01
    1 "Female"
    2 "Male"
    9 "Blank"
.
MISSING VALUES ST04Q01 (7 THRU 9).
MISSING VALUES ESCS (9997, 9998, 9999).
EXECUTE.
"""
ITEM_SYNTAX = """DATA LIST FILE='x.txt' / CNT 1-3 (A) SCHOOLID 4-6 (A) STIDSTD 7-9 (A)
 PM001Q01 10 (A) PR002Q01 11 (A).
VALUE LABELS PM001Q01 TO PR002Q01 '0' 'Score 0' '1' 'Score 1' '7' 'N/A' '8' 'Not reached'.
"""


@pytest.fixture
def text_files(tmp_path):
    students, items = [], []
    for row in range(8):
        key = f"{'AAA' if row % 2 else 'BBB'}{row // 4:03}{row:03}"
        status = "9999.00" if row == 3 else f"{row / 4 - 1:7.2f}"
        weights = "".join(f"{15 if (row // 4 + replicate) % 2 else 5:4}" for replicate in range(80))
        students.append(
            f"{key}{'1291'[row % 4]}{status}{45000 + row}{46000 + row}  10{weights}\r\n"
        )
        items.insert(0, f"{key}{'0178'[row // 2]}1\r\n")
    (tmp_path / "INT_STU12_DEC03.txt").write_text("".join(students))
    (tmp_path / "student layout.sps").write_text(STUDENT_SYNTAX)
    (tmp_path / "INT_COG12_S_DEC03.txt").write_text("".join(items))
    (tmp_path / "PISA2012_SPSS_scored_cognitive_item.txt").write_text(ITEM_SYNTAX)
    return tmp_path


def test_fixed_width_files_with_their_syntax(text_files):
    study = pf.read(text_files, countries="Aland")
    assert study.name == "PISA 2012"
    assert study.data["StIDStd"].tolist() == ["001", "003", "005", "007"]
    np.testing.assert_array_equal(study.data["ESCS"], [-0.75, np.nan, 0.25, 0.75])
    np.testing.assert_array_equal(study.values("math")[0], [450.01, 460.01])
    np.testing.assert_array_equal(study.data["PM001Q01"], [0, 1, np.nan, 0])
    assert study.codebook["ESCS"].label == "Parents' status. An index"
    assert study.design.factor == 0.05
    assert pf.read_pisa(text_files).column("st04q01").isna().sum() == 2
    assert np.isnan(pf.read_pisa(text_files, scoring="calibration").data["PM001Q01"].iloc[-1])


def test_errors_name_their_cause(text_files, reference):
    data = text_files / "INT_STU12_DEC03.txt"
    cases = [
        (r"no country CCC.*BBB, AAA", [data], {"countries": "CCC"}),
        ("no student weights", [text_files / "INT_COG12_S_DEC03.txt"], {}),
        (
            "another file",
            [data],
            {"syntax": text_files / "PISA2012_SPSS_scored_cognitive_item.txt"},
        ),
        ("one PISA cycle", [reference / "pisa"], {}),
        ("PIAAC file", [reference / "piaac/prgusap1.csv.gz"], {}),
        ("None of the items", [data], {"parameters": pd.DataFrame({"item": ["x"], "b": [0]})}),
    ]
    for message, files, options in cases:
        with pytest.raises(pf.ProficioError, match=message):
            pf.read_pisa(*files, **options)
    data.write_bytes(data.read_bytes()[:-100])
    with pytest.raises(pf.ProficioError, match="truncated"):
        pf.read_pisa(data)
    (text_files / "student layout.sps").unlink()
    with pytest.raises(pf.ProficioError, match="Cannot find the SPSS syntax"):
        pf.read_pisa(data)


def test_scattered_rows_of_a_large_file_are_read_in_parts(text_files, monkeypatch):
    complete = pf.read_pisa(text_files / "INT_STU12_DEC03.txt", labels=False)
    complete.write(text_files / "renamed.sav")
    monkeypatch.setattr(readstat, "_CHUNK_CELLS", 300)
    selected = pf.read(text_files / "renamed.sav", countries=["bbb"], columns=["escs"])
    assert "ST04Q01" not in selected.data
    np.testing.assert_array_equal(selected.values("math"), complete.values("math")[::2])
    np.testing.assert_array_equal(
        pf.read_pisa(text_files / "renamed.sav").data["ESCS"], complete.column("ESCS")
    )


def test_2015_items_times_and_ten_values(reference):
    directory = reference / "pisa/2015_tur"
    columns = ["DM155Q02C", "math_seconds", "SC002Q01TA"]
    raw = pf.read_pisa(directory, columns=columns, labels=False)
    study = pf.read_pisa(directory, columns=[], scoring="calibration")
    assert study.plausible["math"] == tuple(f"PV{draw}MATH" for draw in range(1, 11))
    np.testing.assert_array_equal(study.data["DM155Q02C"], raw.column("DM155Q02C") // 10)
    times = raw.data.filter(regex=r"^CM.*T$").sum(axis=1, min_count=1) / 1000
    np.testing.assert_allclose(raw.data["math_seconds"], times)
    assert raw.data.groupby("CNTSCHID")["SC002Q01TA"].nunique().max() == 1


def test_the_parts_of_an_item_are_not_scored_beside_it(reference):
    study = pf.read(reference / "pisa/2015_tur", columns=["reading"])
    items = {name for name in study.items["item"] if name.startswith("DR219Q01")}
    assert items == {"DR219Q01C", "DR219Q01EC"}
    assert any("4 parts of scored items (DR219Q01AC" in note for note in study.notes)
