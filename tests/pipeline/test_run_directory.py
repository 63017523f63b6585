"""A run never loses a user's file, never leaves half of its outputs, and runs alone."""

import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import proficio as pf
from proficio.pipeline.record import OutputManifest, write_record
from proficio.pipeline.run_directory import RunDirectory
from proficio.runtime.progress import use_progress_listener

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and links")


@pytest.fixture
def study_file(tmp_path):
    """A study file for 120 simulated students, with the `output` that release 0.1.0 wrote."""
    shutil.unpack_archive(Path(__file__).parent / "saved" / "run-0.1.0.zip", tmp_path)
    return tmp_path / "study.toml"


@pytest.fixture
def output(study_file):
    return study_file.parent / "output"


def read_files(directory):
    """The contents of the directory's entries, except for the checkpoints and the lock."""
    return {
        path.name: path.is_file() and path.read_bytes()
        for path in directory.iterdir()
        if path.name not in ("steps", ".proficio.lock")
    }


def assert_matches_record(directory):
    record = json.loads((directory / "record.json").read_text("utf-8"))
    expected = {
        Path(entry["path"]).name: entry["sha256"]
        for entry in record["outputs"] + record["earlier_outputs"]
    }
    files = read_files(directory)
    del files["record.json"]
    assert {name: hashlib.sha256(data).hexdigest() for name, data in files.items()} == expected


def test_a_released_run_opens_and_is_rerun_with_its_seed(study_file, output):
    mean = pf.mean("theta", pf.read(output / "database.toml")).table().iloc[0]
    assert (mean["estimate"], mean["se"]) == pytest.approx((499.350089, 11.023787))
    result = pf.run(study_file)
    assert result.record["seed"] == 307268523
    assert_matches_record(output)
    assert len(list((output / "steps").iterdir())) == 3


def test_a_second_run_is_refused_while_the_first_holds_the_directory(study_file, output):
    errors = []

    def start_second_run(task, completed, total):
        if task == "Writing the database":
            with ThreadPoolExecutor(1) as pool:
                errors.append(pool.submit(pf.run, study_file, seed=2).exception())
            command = [sys.executable, "-m", "proficio", "run", study_file]
            process = subprocess.run(command, capture_output=True, text=True)
            errors.append(process.returncode == 1 and process.stderr)

    with use_progress_listener(start_second_run):
        pf.run(study_file, seed=1)
    assert ["Another run is using" in str(error) for error in errors] == [True, True]
    assert_matches_record(output)
    assert pf.run(study_file, seed=2).record["seed"] == 2


@pytest.mark.parametrize("name", ["record.json", "items.csv", "report.html", "database.parquet"])
def test_a_users_file_with_an_output_name_is_refused_beside_steps(study_file, tmp_path, name):
    directory = tmp_path / "project"
    (directory / "steps").mkdir(parents=True)
    (directory / name).write_text('{"outputs": []}')
    with pytest.raises(pf.ProficioError, match=f"{name} is not from a run"):
        pf.run(study_file, out=directory)
    assert sorted(path.name for path in directory.rglob("*")) == sorted([name, "steps"])
    assert (directory / name).read_text() == '{"outputs": []}'


@pytest.mark.parametrize(
    ("name", "message"), [("items.csv", "was changed after"), ("report.html", "is not from a run")]
)
@pytest.mark.parametrize("during_run", [False, True])
def test_a_file_edited_or_added_since_the_last_run_is_kept(
    study_file, output, name, message, during_run
):
    expected = read_files(output) | {name: b"edited"}

    def update_file(*progress):
        (output / name).write_bytes(b"edited")

    if not during_run:
        update_file()
    with (
        use_progress_listener(
            lambda task, *counts: task == "Writing the database" and update_file()
        ),
        pytest.raises(pf.ProficioError, match=message),
    ):
        pf.run(study_file)
    assert read_files(output) == expected


def test_a_users_files_in_steps_are_kept(study_file, tmp_path):
    steps = tmp_path / "project" / "steps"
    (steps / ".proficio-notes").mkdir(parents=True)
    (steps / ".proficio-notes" / "notes.txt").write_text("notes")
    for name in ("seed.npz", "a" * 32 + ".npz"):
        np.savez(steps / name, values=np.arange(3))
    with (steps / ("b" * 32 + ".npz")).open("wb") as file:
        np.save(file, np.arange(3))
    expected = {path: path.read_bytes() for path in steps.rglob("*") if path.is_file()}
    with pytest.raises(pf.ProficioError, match=r"seed\.npz is not from a run"):
        pf.run(study_file, out=steps.parent)
    pf.run(study_file, out=steps.parent, seed=1)
    assert {path: path.read_bytes() for path in expected} == expected


def test_a_failed_database_write_keeps_the_earlier_run(study_file, output, monkeypatch):
    def write_partially(study, path):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = read_files(output)
    monkeypatch.setattr(pf.Study, "write", write_partially)
    with pytest.raises(pf.ProficioError, match="No space left"):
        pf.run(study_file, seed=1)
    assert read_files(output) == expected


def test_the_database_format_can_change_and_change_back(study_file, output):
    text = study_file.read_text()
    for name in ("pvs.csv", "database.parquet", "pvs.csv"):
        study_file.write_text(f'{text}database = "{name}"\n')
        result = pf.run(study_file)
        assert_matches_record(output)
        opened = pf.read(output / "database.toml")
        np.testing.assert_allclose(opened.values("theta"), result.study.values("theta"))


@posix_only
def test_a_rerun_keeps_modes_and_symbolic_links(study_file, output, tmp_path):
    target = (output / "database.parquet").rename(tmp_path / "archive.parquet")
    (output / "database.parquet").symlink_to(target)
    private_files = [target, output / "record.json", output / "items.csv"]
    for path in private_files:
        path.chmod(0o600)
    pf.run(study_file, seed=1)
    assert (output / "database.parquet").is_symlink()
    assert [path.stat().st_mode & 0o777 for path in private_files] == [0o600] * 3
    assert_matches_record(output)


def write_outputs(directory, contents):
    with directory.acquire_lock(), directory.open_staging_directory() as staging:
        for name, text in contents.items():
            (staging / name).write_text(text)
        manifest = OutputManifest(versions={"proficio": "0"})
        manifest.outputs, manifest.earlier_outputs = directory.describe_outputs()
        write_record(manifest, staging)


@pytest.mark.parametrize("is_first_run", [False, True])
@pytest.mark.parametrize("failing_name", ["added", "changed", "unchanged", "record.json"])
def test_an_interrupted_commit_is_rolled_back(tmp_path, monkeypatch, is_first_run, failing_name):
    names = ("record.json", "added", "changed", "removed", "unchanged")
    failed, killed = (RunDirectory(tmp_path / name, names) for name in ("failed", "killed"))
    failed.path.mkdir()
    if not is_first_run:
        write_outputs(failed, {"changed": "1", "removed": "1", "unchanged": "1"})
    expected, replace = read_files(failed.path), os.replace

    def replace_or_fail(source, target):
        if Path(target).name == failing_name:
            shutil.copytree(failed.path, killed.path)  # what a process killed here would leave
            raise OSError(errno.EIO, "Input/output error")
        replace(source, target)

    contents = {"added": "2", "changed": "2", "unchanged": "1"}
    with monkeypatch.context() as patch, pytest.raises(pf.ProficioError, match="Input/output"):
        patch.setattr(os, "replace", replace_or_fail)
        write_outputs(failed, contents)
    assert read_files(failed.path) == expected

    assert not (killed.path / "record.json").exists()
    with killed.acquire_lock():
        pass
    assert read_files(killed.path) == expected
    write_outputs(killed, contents)
    assert sorted(read_files(killed.path)) == ["added", "changed", "record.json", "unchanged"]
    assert_matches_record(killed.path)


@pytest.mark.parametrize("extension", ["parquet", "csv", "sav", "dta", "xlsx"])
@pytest.mark.parametrize("columns", ["", 'columns = "female"'])
def test_the_database_opens_as_the_runs_study(study_file, output, extension, columns):
    study_file.write_text(f'{study_file.read_text()}database = "pvs.{extension}"\n{columns}')
    expected = pf.run(study_file).study
    opened = pf.read(output / "database.toml")
    assert (opened.metrics, opened.conditioning) == (expected.metrics, expected.conditioning)
    tables = [pf.mean("theta", study, by="female").table() for study in (opened, expected)]
    np.testing.assert_allclose(*(table[["estimate", "se", "dof"]] for table in tables))


@posix_only
def test_a_linked_csv_database_never_gets_an_outdated_sidecar(study_file, output, tmp_path):
    study_file.write_text(f'{study_file.read_text()}database = "pvs.csv"\n')
    pf.run(study_file)
    table, sidecar = (file.rename(tmp_path / file.name) for file in sorted(output.glob("pvs.*")))
    (output / table.name).symlink_to(table)
    with pytest.raises(pf.ProficioError, match="sidecar"):
        pf.run(study_file, seed=1)
    (output / sidecar.name).symlink_to(sidecar)
    expected = pf.run(study_file, seed=1).study.values("theta")
    np.testing.assert_allclose(pf.read(table).values("theta"), expected)
    assert_matches_record(output)


def test_a_record_keeps_the_released_keys(study_file, output):
    released = json.loads((output / "record.json").read_text("utf-8"))
    record = pf.run(study_file).record
    assert record == json.loads((output / "record.json").read_text("utf-8"))
    assert released.keys() <= record.keys()
    assert released["outputs"][0].keys() == record["outputs"][0].keys()
    for table, settings in released["settings"].items():
        assert settings.keys() <= record["settings"][table].keys()
