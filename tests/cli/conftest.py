import json
import shlex

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main


@pytest.fixture(scope="module")
def study():
    return pf.simulate(600, items=8, schools=30, icc=0.2, weighted=True, seed=1)


@pytest.fixture
def run_command(study, tmp_path, monkeypatch, capsys):
    """Run a command in a directory with the study's files, and return its status and output."""
    monkeypatch.chdir(tmp_path)
    study.data.to_csv("students.csv", index=False)
    study.items.assign(late=np.arange(8) // 4).to_csv("items.csv", index=False)

    def run_line(line):
        try:
            main(shlex.split(line))
        except SystemExit as error:
            return error.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return run_line


@pytest.fixture
def read_records(run_command):
    """Run a command with --json, and return its table."""

    def read_table(line):
        status, stdout, stderr = run_command(f"{line} --json")
        assert status == 0, stderr
        return pd.DataFrame(json.loads(stdout))

    return read_table
