import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

import proficio as pf

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    uses_reference = "reference" in getattr(item, "fixturenames", ())
    if report.skipped and uses_reference and os.environ.get("PROFICIO_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def reference():
    """The directory of public data with other programs' results."""
    directory = os.environ.get("PROFICIO_REFERENCE")
    if not directory:
        pytest.skip("PROFICIO_REFERENCE is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def primer(reference):
    """The NAEP Primer as EdSurvey scores it, with the reference levels of the expected values."""
    directory = reference / "naep-primer"
    data = pd.read_parquet(directory / "students.parquet")
    talk_levels = ["Never or hardly ever", "Once every few weeks", "About once a week"]
    talk_levels += ["2 or 3 times a week", "Every day", "Omitted", "Multiple"]
    data["dsex"] = pd.Categorical(data["dsex"], ["Male", "Female"])
    data["b017451"] = pd.Categorical(data["b017451"], talk_levels)
    subscales = ["num_oper", "measurement", "geometry", "data_anal_prob", "algebra"]
    stems = {"composite": "mrpcm"} | {s: f"mrps{k}" for k, s in enumerate(subscales, 1)}
    return pf.Study(
        data,
        items=directory / "items.csv",
        scales=directory / "scales.csv",
        design=pf.Design(
            weight="origwt",
            strata="repgrp1",
            psu="jkunit",
            replicates=[f"srwt{r:02}" for r in range(1, 63)],
        ),
        plausible={scale: [f"{stem}{m}" for m in range(1, 6)] for scale, stem in stems.items()},
        missing=["Omitted", "Multiple"],
        id="id",
    )
