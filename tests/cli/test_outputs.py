import os

import pytest

import proficio as pf

FIT = "fit students.csv 'theta ~ x + female' --items items.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out ./students.csv", "is an input"),
        ("--table items.csv", "is an input"),
        ("--save link.csv", "is an input"),
        ("--out a.csv --table a.csv", "two outputs"),
        ("--out nowhere/a.csv", "Cannot write nowhere"),
        ("--out a.doc", "format of a.doc"),
        ("--plot a.gif", "Cannot save a figure"),
        ("--plot pie=a.png", "must be one of"),
        ("--save .", "is a directory"),
        ("--pvs 5", "--pvs needs a file"),
        ("--pvs 0 --out a.csv", "1 or more"),
        ("--show groups clusters --json", "one table"),
    ],
)
def test_bad_outputs_are_refused_before_the_fit(
    run_command, tmp_path, monkeypatch, arguments, message
):
    (tmp_path / "link.csv").symlink_to("students.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(pf, "latent_regression", lambda *_, **__: pytest.fail("it was fitted"))
    status, stdout, stderr = run_command(f"{FIT} {arguments}")
    assert (status, stdout, stderr.count("\n")) == (1, "", 1) and message in stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_files_of_a_study_file_are_inputs_too(run_command, tmp_path):
    (tmp_path / "study.toml").write_text('data = "students.csv"\nitems = "items.csv"\n')
    assert "is an input" in run_command("calibrate study.toml --out items.csv")[2]


@pytest.mark.parametrize(
    "arguments",
    [
        "students.csv --items items.csv --out items.csv",
        "study.toml --out students.csv",
        "packed.csv --items items.csv --out packed.csv.gz",
        "'book.xlsx#data' --items items.csv --out book.xlsx",
    ],
)
def test_conditioning_never_overwrites_an_input(run_command, study, tmp_path, arguments):
    (tmp_path / "study.toml").write_text('data = "students.csv"\nitems = "items.csv"\n')
    study.write("packed.csv.gz")
    study.write("book.xlsx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "is an input" in run_command(f"condition {arguments} --direct x")[2]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_tilde_that_names_no_user_is_part_of_the_file_name(run_command, study, tmp_path):
    assert run_command("score students.csv --items items.csv --out ~scores.csv")[0] == 0
    assert len(pf.read("~scores.csv")) == len(study)
    assert (tmp_path / "~scores.csv").is_file()


def test_a_read_only_directory_is_rejected(run_command, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # Root ignores a file's mode.
    status, _, stderr = run_command(f"{FIT} --save m.fit")
    assert status == 1 and "is not writable" in stderr
