import hashlib
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from conditioning_fixtures import replace_text

import proficio as pf


@pytest.fixture(scope="module")
def example_run(example_directory, tmp_path_factory):
    return pf.run(example_directory / "study.toml", out=tmp_path_factory.mktemp("shipped"))


def test_the_example_finds_its_misfit_and_its_countries(example_run):
    assert example_run.table()["status"].tolist() == ["ok"] * 4
    assert example_run.calibration.decisions[["item", "group"]].to_numpy().tolist() == [
        ["item05", "South"]
    ]
    means = (
        pf.mean("reading", example_run.study, by="country").table().set_index("country")["estimate"]
    )
    assert means.mean() == pytest.approx(500, abs=3)
    assert (means.idxmax(), means.idxmin()) == ("North", "West")


def test_the_database_opens_with_its_design_and_the_record_describes_it(
    example_run, example_directory
):
    opened = pf.read(example_run.output_directory / "database.toml")
    tables = [pf.mean("math", study, by="sex").table() for study in (opened, example_run.study)]
    pd.testing.assert_frame_equal(*tables)
    record = json.loads((example_run.output_directory / "record.json").read_text())
    assert record["seed"] == 2027 and record["versions"]["proficio"] == pf.__version__
    assert record["settings"]["calibrate"]["senate"] is True
    assert record["settings"]["condition"]["explained"] == 0.8
    hashes = {entry["sha256"] for entry in record["inputs"] + record["outputs"]}
    inputs = [example_directory / name for name in ("study.toml", "items.csv", "students.csv.gz")]
    for path in (*inputs, example_run.database):
        assert hashlib.sha256(path.read_bytes()).hexdigest() in hashes


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_run_resumes_with_the_same_values(example_study_file):
    command = [sys.executable, "-m", "proficio", "run", example_study_file, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any("groups: 1 of 4" in line for line in process.stderr)
        process.kill()
    directory = example_study_file.parent / "output"
    assert not (directory / "record.json").exists() and not (directory / "database.csv").exists()
    (directory / ".proficio-leftover").mkdir()
    resumed, uninterrupted = (
        pf.run(example_study_file),
        pf.run(example_study_file, out=example_study_file.parent / "whole"),
    )
    assert resumed.record["resumed"]["scales"] == ["reading", "math"]
    assert 1 <= len(resumed.record["resumed"]["groups"]) < 4
    assert resumed.database.read_bytes() == uninterrupted.database.read_bytes()
    assert not list(directory.rglob(".proficio-*"))


def test_a_step_is_redone_only_if_its_inputs_changed(example_study_file):
    replace_text(example_study_file, "seed = 2027", "")
    first, source = pf.run(example_study_file), example_study_file.parent / "students.csv.gz"
    data = pd.read_csv(source)
    data.loc[data["country"] == "East", "q01"] = "Agree"
    data.to_csv(source, index=False)
    second = pf.run(example_study_file)
    assert second.record["seed"] == first.record["seed"]
    assert second.record["resumed"] == {
        "scales": ["reading", "math"],
        "groups": ["North", "South", "West"],
    }
    data.loc[:20, "item30"] = "A"
    data.to_csv(source, index=False)
    assert pf.run(example_study_file).record["resumed"] == {"scales": ["reading"], "groups": []}
    assert len(list((first.output_directory / "steps").iterdir())) == 7


def test_a_run_leaves_other_files_of_the_same_name_alone(example_study_file, tmp_path):
    (tmp_path / "groups.csv").write_text("mine")
    with pytest.raises(pf.ProficioError, match="not from a run"):
        pf.run(example_study_file, out=tmp_path)
    assert (tmp_path / "groups.csv").read_text() == "mine"


@pytest.mark.parametrize("database", ["pvs.csv", "pvs.parquet"])
def test_an_opened_database_keeps_its_provenance(tmp_path, database):
    study = pf.simulate(300, items=6, seed=1)
    study.write(tmp_path / "students.csv")
    study.items.to_csv(tmp_path / "input_items.csv", index=False)
    path = tmp_path / "study.toml"
    path.write_text(
        'data = "students.csv"\nitems = "input_items.csv"\n[derive]\nhigh = "x > 0"\n'
        '[condition]\ndirect = "high"\nvariables = []\n'
        f'[output]\nreport = false\ndatabase = "{database}"\n'
    )
    opened = pf.read(pf.run(path).output_directory / "database.toml")
    assert "Reconditioned" in str(pf.mean("theta", opened, by="female"))
    assert "Reconditioned" not in str(pf.mean("theta", opened))


def test_a_workbook_named_with_its_sheet_is_recorded_and_not_overwritten(tmp_path):
    study = pf.simulate(200, items=6, seed=1)
    study.write(tmp_path / "book.xlsx")
    study.items.to_csv(tmp_path / "input_items.csv", index=False)
    path = tmp_path / "study.toml"
    tables = '[condition]\ndirect = "x"\n[output]\nreport = false\n'
    path.write_text(f'data = "book.xlsx#data"\nitems = "input_items.csv"\n{tables}')
    inputs = pf.run(path, out=tmp_path).record["inputs"]
    assert str(tmp_path / "book.xlsx") in [entry["path"] for entry in inputs]
    replace_text(path, "report = false", 'database = "book.xlsx"')
    with pytest.raises(pf.ProficioError, match="would overwrite its input"):
        pf.run(path, out=tmp_path)


def test_the_pipeline_runs_on_the_timss_bridge(reference, tmp_path):
    shutil.copytree(reference / "timss" / "workbooks", tmp_path / "workbooks")
    path = tmp_path / "timss.toml"
    path.write_text(
        f"data = '{reference / 'timss' / '2019_g8_tur'}'\nsample = 'bridge'\n"
        "parameters = 'workbooks'\ninformation = 'workbooks'\n"
        "constants = {math = [486.63, 111.44]}\n"
        "[condition]\nvariables = 'BSB*'\nseed = 1\n[output]\nreport = false"
    )
    mean = pf.mean("math", pf.run(path).study).table().iloc[0]
    assert mean["estimate"] == pytest.approx(486.9, abs=mean["se"])


def test_the_pipeline_calibrates_the_piaac_items(reference, tmp_path):
    path = tmp_path / "piaac.toml"
    path.write_text(
        f"data = '{reference / 'piaac' / 'prgbelp1_labels.csv.gz'}'\nscoring = 'calibration'\n"
        "columns = ['G_Q*', 'H_Q*', 'EDCAT6', 'GENDER_R']\n[link]\npublished = true\n"
        "[condition]\nvariables = ['?_Q*']\ndirect = ['EDCAT6', 'GENDER_R']\nseed = 1\n"
        "routed = 'problem_solving'\n[output]\nreport = false"
    )
    study = pf.run(path).study
    published = study.data.filter(regex=r"^PVNUM\d").mean(axis=1)
    assert published.corr(pd.Series(study.values("numeracy").mean(axis=1), published.index)) > 0.93
    assert (
        np.isnan(study.values("problem_solving")).mean() > np.isnan(study.values("numeracy")).mean()
    )
