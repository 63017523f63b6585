"""`proficio convert`, and reading part of a stored study."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import proficio as pf
from proficio.cli import main
from proficio.io.stored import parquet

COUNTRIES = {"ALB": "Albania", "BRA": "Brazil", "CHL": "Chile"}


@pytest.fixture
def source(tmp_path):
    generator, row_count = np.random.default_rng(1), 90
    data = {
        "CNT": np.repeat(list(COUNTRIES), row_count // 3),
        "CNTSTUID": np.arange(row_count),
        "BOOKS": generator.choice([1, 2, 9, np.nan], row_count),
        "W_FSTUWT": 1.0,
        **{f"W_FSTURWT{k}": generator.choice([0.5, 1.5], row_count) for k in range(1, 81)},
        **{f"PV{k}MATH": generator.normal(500, 90, row_count) for k in (1, 2)},
        **{f"PV{k}GLCM": np.where(np.arange(row_count) < 30, 400.0 + k, np.nan) for k in (1, 2)},
    }
    path = tmp_path / "CY07_MSU_STU_QQQ.sav"
    pyreadstat.write_sav(
        pd.DataFrame(data),
        str(path),
        variable_value_labels={"CNT": COUNTRIES, "BOOKS": {1: "Few", 2: "Many", 9: "No Response"}},
        missing_ranges={"BOOKS": [9]},
    )
    return path


def assert_same_studies(actual, expected):
    pd.testing.assert_frame_equal(actual.data, expected.data)
    for part in ("design", "plausible", "id", "name", "is_subset"):
        assert getattr(actual, part) == getattr(expected, part)
    assert actual.codebook["BOOKS"] == expected.codebook["BOOKS"]
    tables = [pf.levels("math", study, by="BOOKS").table() for study in (actual, expected)]
    pd.testing.assert_frame_equal(*tables)


def test_copy_opens_as_the_same_study(source, tmp_path):
    main(["convert", str(source), "--out", str(tmp_path / "copy.parquet")])
    assert_same_studies(pf.read(tmp_path / "copy.parquet"), pf.read(source))
    assert {path.name for path in tmp_path.iterdir()} == {source.name, "copy.parquet"}


@pytest.mark.parametrize("name", ["converted.parquet", "written.parquet", "written.sav"])
@pytest.mark.parametrize("countries", ["BRA", ["albania", "CHL"]])
@pytest.mark.filterwarnings("error::proficio.ProficioWarning")
def test_stored_study_opens_by_column_and_country(source, tmp_path, monkeypatch, name, countries):
    monkeypatch.setattr(parquet, "_ROW_GROUP_SIZE", 20)
    pf.read(source).write(tmp_path / name, keep_missing=name.startswith("converted"))
    selection = {"countries": countries, "columns": ["BOOKS"]}
    assert_same_studies(pf.read(tmp_path / name, **selection), pf.read(source, **selection))


def test_unknown_country_lists_the_stored_ones(source, tmp_path):
    pf.read(source).write(tmp_path / "copy.parquet")
    with pytest.raises(pf.ProficioError, match=r"no country TUR.*ALB, BRA"):
        pf.read(tmp_path / "copy.parquet", countries="TUR")


def test_convert_refuses_another_format(source, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["convert", str(source), "--out", str(tmp_path / "copy.csv")])
    assert "must end in .parquet" in capsys.readouterr().err


def test_a_partial_read_keeps_the_columns_that_are_found_by_name(run_command, study):
    study.data.to_parquet("students.parquet")
    command = "tabulate-models students.{} 'true_theta ~ x'"
    _, expected, _ = run_command(command.format("csv"))
    assert "Schools" in expected and run_command(command.format("parquet"))[1] == expected
