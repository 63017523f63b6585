"""Fixtures and helpers for the tests of conditioning, the pipeline and their commands."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import proficio as pf


@pytest.fixture(scope="session")
def survey():
    """Three countries, two scales, and eight questions that measure a predictor of both."""
    generator, row_count = np.random.default_rng(1), 2400
    home = generator.normal(size=row_count)
    answers = np.digitize(home[:, None] + generator.normal(size=(row_count, 8)), [-0.5, 0.5])
    covariates = pd.DataFrame(np.array(["No", "Some", "Yes"])[answers]).add_prefix("q")
    covariates = covariates.mask(generator.random(covariates.shape) < 0.02, "Omitted")
    covariates = covariates.assign(home=home, country=np.repeat(["A", "B", "C"], row_count // 3))
    covariates["girl"] = generator.integers(2, size=row_count)
    study = pf.simulate(
        scales=["reading", "math"],
        items=10,
        covariates=covariates,
        effects={"home": 0.5, "girl": [0.4, -0.3], "country == 'B'": 0.5},
        sd=0.8,
        schools=120,
        icc=0.1,
        weighted=True,
        seed=2,
    )
    return study.replace(missing=["Omitted"])


@pytest.fixture(scope="session")
def run_condition(survey):
    """`pf.condition` with default arguments for `survey`."""

    def condition_survey(study=survey, scales="reading + math", **changes):
        defaults = {"variables": "q*", "direct": "girl", "by": "country", "seed": 1}
        return pf.condition(scales, study, **defaults | changes)

    return condition_survey


@pytest.fixture(scope="session")
def conditioning_result(run_condition):
    return run_condition(executor=1)


@pytest.fixture(scope="session")
def example_directory():
    return Path(__file__).parents[1] / "examples" / "survey"


@pytest.fixture
def example_study_file(example_directory, tmp_path):
    """A copy of the example study file and its data, without the cluster effect and the report."""
    shutil.copytree(example_directory, tmp_path / "survey", ignore=shutil.ignore_patterns("output"))
    path = tmp_path / "survey" / "study.toml"
    path.write_text(path.read_text().replace('cluster = "school"', "") + "report = false\n")
    return path


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def write_study_file(directory, study, tables, items=None):
    """Write `study`, its items or `items`, and a study file that also contains `tables`."""
    study.write(directory / "students.csv")
    (study.items if items is None else items).to_csv(directory / "input_items.csv", index=False)
    reader_settings = 'data = "students.csv"\nitems = "input_items.csv"\nmissing = "Omitted"\n'
    run_tables = '\n[condition]\nvariables = "q*"\nby = "country"\n[output]\nreport = false\n'
    path = directory / "study.toml"
    path.write_text(reader_settings + tables + run_tables)
    return path
