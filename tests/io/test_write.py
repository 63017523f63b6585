import os
import stat

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import proficio as pf
from proficio.io.write import write_data
from proficio.reporting.results import TableResult


@pytest.fixture
def study():
    sex = pd.Categorical(["F", "M", "Omitted", None], ["M", "F", "Omitted"])
    data = pd.DataFrame({"sex": sex, "age": [10, 99, 11.5, 12], "note": ["=1+1", "é", None, "a,b"]})
    codebook = {
        "sex": pf.Variable("Sex", {1.0: "M", 2.0: "F", 9.0: "Omitted"}, ("Omitted",)),
        "age": pf.Variable("Age", {99.0: "Blank"}, (99.0,)),
    }
    data["pv1"] = [0.1, 1 / 3, -2e-9, np.nan]
    return pf.Study(data, codebook=codebook, plausible={"math": ["pv1"]})


@pytest.mark.parametrize(
    "kind", ["csv", "tsv", "csv.gz", "xlsx", "parquet", "sav", "sav.gz", "dta"]
)
def test_round_trip(study, tmp_path, kind):
    study.write(tmp_path / f"a.{kind}")
    back = pf.Study(
        tmp_path / f"a.{kind}", missing=["Omitted"] if "sv" in kind or kind == "xlsx" else []
    )
    assert back.column("sex").dropna().tolist() == ["F", "M"]
    np.testing.assert_array_equal(back.column("age"), [10, np.nan, 11.5, 12])
    np.testing.assert_allclose(back.data["pv1"], study.data["pv1"], rtol=1e-15)
    pd.testing.assert_series_equal(back.data["note"], study.data["note"])
    if kind in ("parquet", "sav", "dta"):
        assert list(back.column("sex").cat.categories) == ["M", "F"]
        assert back.codebook["pv1"].label == "Plausible value 1 of math"


def test_other_programs_find_codes_and_text(study, tmp_path):
    for kind in ("sav", "xlsx"):
        study.write(tmp_path / f"a.{kind}")
    data, meta = pyreadstat.read_sav(str(tmp_path / "a.sav"), user_missing=True)
    assert data["sex"].tolist()[:3] == [2, 1, 9]
    assert meta.missing_ranges["sex"] == [{"lo": 9, "hi": 9}]
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").active["C2"].data_type == "s"


def test_a_failed_write_leaves_the_old_file(study, tmp_path):
    (tmp_path / "a.sav").write_text("old")
    with pytest.raises(pf.ProficioError, match=r"Cannot write a\.sav"):
        study.assign(nested=lambda data: [[1], [2], [3], [4]]).write(tmp_path / "a.sav")
    with pytest.raises(pf.ProficioError, match="Cannot tell the format"):
        study.write(tmp_path / "a.docx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def write_output(study, path):
    if path.stem == "study":
        study.write(path)
    else:
        pf.mean("age", study).write(path)


OUTPUT_NAMES = [
    *(f"study.{extension}" for extension in ("csv", "xlsx", "sav", "dta", "parquet")),
    *(f"result.{extension}" for extension in ("csv", "xlsx", "md")),
]


def get_modes(directory):
    return {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_overwriting_keeps_the_mode_and_the_symbolic_link(study, tmp_path, name):
    target, link = tmp_path / "private" / f"target-{name}", tmp_path / name
    target.parent.mkdir()
    target.touch(0o600)
    link.symlink_to(target.relative_to(tmp_path))
    write_output(study, link)
    assert link.is_symlink()
    assert target.stat().st_size > 0
    assert get_modes(target.parent) == {0o600}  # of a sidecar too
    if link.stem == "study":
        assert pf.read(link).plausible == pf.read(target).plausible == study.plausible


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_a_new_file_follows_the_umask(study, tmp_path, name):
    previous_umask = os.umask(0o027)
    try:
        write_output(study, tmp_path / name)
    finally:
        os.umask(previous_umask)
    assert get_modes(tmp_path) == {0o640}


def test_a_link_to_a_special_file_is_refused(study, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "a.csv").symlink_to("pipe")
    with pytest.raises(pf.ProficioError, match="not a regular file"):
        study.write(tmp_path / "a.csv")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize("groups", [["01", "02"], ["-low", "=high"], ["1.1", "1.10"]])
def test_an_item_table_keeps_the_text_of_its_groups(tmp_path, extension, groups):
    items = pd.DataFrame({"item": "q", "b": [0.0, 0.5, -0.5], "group": [None, *groups]})
    items["group_by"] = [None, "g", "g"]
    TableResult("Items", items).write(tmp_path / f"result.{extension}")
    write_data(items, tmp_path / f"data.{extension}", {})
    assert len(list(tmp_path.iterdir())) == 2
    for path in tmp_path.iterdir():
        assert pf.Study({"q": [0, 1]}, items=path).items["group"].tolist()[1:] == groups


def test_stata_missing_values_beside_text_in_several_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("proficio.io.stored.stata_file._CHUNK_BYTES", 64)
    data = pd.DataFrame(
        {
            "name": ["a", "bcd", "e", "f", "g"],
            "essay": ["x" * 3000, "y", "z", "z", "y"],
            "score": [1.5, np.nan, 98, 99, -2],
        }
    )
    codebook = {"score": pf.Variable(values={99: "Omitted"}, missing=(98, 99))}
    pf.Study(data, codebook=codebook).write(tmp_path / "study.dta")
    table, header = pyreadstat.read_dta(tmp_path / "study.dta", user_missing=True)
    assert table["score"].fillna(".").tolist() == [1.5, ".", "a", "b", -2]
    assert header.variable_value_labels["score"] == {"b": "Omitted"}
    assert table[["name", "essay"]].to_dict("list") == data[["name", "essay"]].to_dict("list")
