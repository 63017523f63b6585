"""Workbooks with several sheets, and cells as people type them."""

import json

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main
from proficio.errors import ProficioWarning
from proficio.io.read import read_frame

ANSWERS = pd.DataFrame({"id": ["007", "07", "100"], "q1": ["A", "B", None], "q2": ["C", "C", "D"]})
KEYS = pd.DataFrame({"Item": ["q1", "q2"], "Key": ["A", "D"], "Block": "one"})
SCALES = pd.DataFrame({"scale": ["theta"], "location": 500, "multiplier": 100})


def write_workbook(directory, **sheets):
    with pd.ExcelWriter(directory / "exam.xlsx") as book:
        for name, table in sheets.items():
            table.to_excel(book, sheet_name=name, index=False, startrow=2)
            book.sheets[name]["A1"] = "Spring examination"
    return directory / "exam.xlsx"


def read_column(directory, cells):
    path = directory / "typed.csv"
    pd.DataFrame({"row": range(len(cells)), "x": cells}).to_csv(path, index=False)
    return read_frame(path, "data")["x"].tolist()


def run_failing_command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    assert stop.value.code == 1
    return capsys.readouterr().err


def test_each_table_comes_from_its_own_sheet(tmp_path):
    path = write_workbook(tmp_path, Key=KEYS, Scale=SCALES, Answers=ANSWERS)
    study = pf.read(path, keys=path, scales=path, id="id")
    assert study.data.to_dict("list") == {
        "id": ["007", "07", "100"],
        "q1": [1, 0, 0],
        "q2": [0, 0, 1],
    }
    assert list(study.items["item"]) == ["q1", "q2"]
    assert list(study.scales["location"]) == [500]


def test_a_study_file_finds_a_sheet_beside_it(tmp_path):
    write_workbook(tmp_path, Answers=ANSWERS, Old=KEYS.assign(Key="B"), New=KEYS)
    (tmp_path / "study.toml").write_text('data = "exam.xlsx"\nkeys = "exam.xlsx#new"')
    assert list(pf.read(tmp_path / "study.toml").data["q2"]) == [0, 0, 1]


def test_no_sheet_of_students_is_lost_silently(tmp_path):
    path = write_workbook(tmp_path, One=ANSWERS, Two=ANSWERS[:2])
    with pytest.raises(pf.ProficioError, match=r"One, Two .* similar columns"):
        pf.read(path)
    assert len(pf.read(f"{path}#Two")) == 2
    with pytest.raises(pf.ProficioError, match="Unknown sheet 'Three'"):
        pf.read(f"{path}#Three")
    with pytest.warns(ProficioWarning, match="not from Other"):
        pf.read(write_workbook(tmp_path, One=ANSWERS, Other=pd.DataFrame({"a": [1], "b": [2]})))


def test_unscored_answers_and_missing_keys_are_explained(tmp_path):
    with pytest.raises(pf.ProficioError, match="keys="):
        pf.calibrate("theta ~ 1", pf.read(ANSWERS, items="q*"))
    with pytest.raises(pf.ProficioError, match="column 'key'"):
        pf.read(ANSWERS, keys=KEYS[["Item"]])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["(0.5)", "1.25", "2-"], [-0.5, 1.25, -2]),
        (["\uff11\uff0e\uff15", "2"], [1.5, 2]),
        (["1-", "2", "3"], ["1-", "2", "3"]),
        (["0042", "42", "0007"], ["0042", "42", "0007"]),
        (["01", "02", "01"], ["01", "02", "01"]),
        (["aB1", "Ab1", "c22"], ["aB1", "Ab1", "c22"]),
        (["\u00e9cole", "e\u0301cole", "x"], ["\u00e9cole", "\u00e9cole", "x"]),
    ],
)
def test_cells(tmp_path, cells, expected):
    assert read_column(tmp_path, cells) == expected


def test_a_label_takes_its_commonest_spelling(tmp_path):
    with pytest.warns(ProficioWarning, match="'MALE' as 'Male'"):
        labels = read_column(tmp_path, ["MALE", "Male", "Male", "Male.", "Female"])
    assert labels == ["Male"] * 4 + ["Female"]


def test_a_dict_is_a_table():
    study = pf.Study({"a": [0, 1], "b": [1, 0]}, items={"item": ["a", "b"]})
    assert study.data.shape == (2, 2)
    with pytest.raises(pf.ProficioError, match="one length"):
        pf.Study({"a": [0, 1], "b": [1]})


def test_parquet_keeps_what_an_analysis_needs(tmp_path):
    study = pf.simulate(300, items=6, schools=20, weighted=True, seed=1)
    study = study.assign(z=np.arange(300) % 3).replace(missing=[2], cuts={"theta": {"High": -9}})
    study = study.replace(scales=SCALES)
    drawn = pf.latent_regression("theta ~ 1", study).draw(3, seed=1).subset("school > 3")
    drawn.write(tmp_path / "pvs.parquet")
    again = pf.read(tmp_path / "pvs.parquet")
    for verb in (pf.mean, pf.levels):
        # A redraw would differ, since the file lacks the rows outside the subset.
        options = {"by": "z", "recondition": False}
        assert str(verb("theta", again, **options)) == str(verb("theta", drawn, **options))
    pd.read_parquet(tmp_path / "pvs.parquet")[["z"]].to_parquet(tmp_path / "part.parquet")
    assert not pf.read(tmp_path / "part.parquet").plausible


def test_analysis_commands_spare_inputs_and_explain_options(tmp_path, capsys):
    path = write_workbook(tmp_path, Answers=ANSWERS, Key=KEYS)
    mean = ["mean", f"{path}#Answers", "q1", "--keys", path]
    assert "is an input" in run_failing_command(capsys, *mean, "--out", path)
    assert "Cannot write" in run_failing_command(capsys, *mean, "--out", "~no-such-user/means.csv")
    assert "weight is empty" in run_failing_command(capsys, *mean, "--weight", "")
    assert "--since" in run_failing_command(capsys, *mean, "--link-error", 1)


def test_a_trend_on_the_command_line(tmp_path, capsys):
    old, new = tmp_path / "old.csv", tmp_path / "new.csv"
    old.write_text("sex,x\nGIRL,1\nGIRL,3\n")
    new.write_text("sex,x\nFemale,5\nFemale,9\n")
    options = ["--by", "sex", "--relabel", "GIRL=Female", "--link-error", "2", "--json"]
    main(["mean", str(new), "x", "--since", str(old), *options])
    (row,) = json.loads(capsys.readouterr().out)
    assert (row["sex"], row["estimate"], row["se"]) == ("Female", 5, pytest.approx(3))
