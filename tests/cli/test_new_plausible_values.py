"""`proficio condition --join --out`: from a study and a CSV file to new PVs with a script."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import proficio as pf

EFFECT = 0.5


@pytest.fixture(scope="module")
def study():
    """Eight items a student, and published PVs from a model without `minutes`."""
    rng = np.random.default_rng(1)
    covariates = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["minutes", "ses"])
    truth = pf.simulate(covariates=covariates, effects={"minutes": EFFECT}, items=8, seed=1)
    data = pf.latent_regression("theta ~ ses", truth).draw(5, seed=1).data
    data = data.rename(columns=lambda name: name.replace("theta_pv", "published"))
    return pf.Study(
        data[[*truth.items["item"], "minutes", "ses", *data.filter(like="published")]].assign(
            student=np.arange(len(data)) * 3
        ),
        items=truth.items,
        plausible={"theta": list(data.filter(like="published"))},
        id="student",
    )


@pytest.fixture(autouse=True)
def write_inputs(study, run_command):
    study.replace(data=study.data.drop(columns="minutes")).write("download.sav")
    study.data[["student", "minutes"]][:0:-1].to_csv("minutes.csv", index=False)


@pytest.mark.parametrize(("extension", "script"), [("sav", "sps"), ("dta", "do"), ("rds", "R")])
def test_new_pvs_carry_the_joined_variable(run_command, extension, script):
    line = f"condition download.sav --join minutes.csv --seed 1 --out new.{extension}"
    status, stdout, stderr = run_command(line)
    assert status == 0, stderr
    assert "1 of 4,000 rows are unmatched" in stdout and f"Wrote new.{script}," in stdout
    assert "theta_pv10" in Path(f"new.{script}").read_text()
    data = pf.read(f"new.{extension}").data.dropna(subset="minutes")
    slopes = [
        np.polyfit(data["minutes"], data.filter(like=stem).mean(axis=1), 1)[0]
        for stem in ("published", "theta_pv")
    ]
    assert slopes[0] < 0.8 * EFFECT
    assert slopes[1] == pytest.approx(EFFECT, abs=0.05)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--direct ses", "Direct: ses, minutes."), ("--direct ses --variables min*", "Direct: ses.")],
)
def test_joined_variables_are_direct_unless_an_option_names_them(run_command, options, expected):
    assert expected in run_command(f"condition download.sav --join minutes.csv {options}")[1]


def test_no_input_is_overwritten(run_command):
    Path("new.R").write_text("my_analysis()\n")
    assert "Wrote new_2.R" in run_command("condition download.sav --out new.rds")[1]
    assert Path("new.R").read_text() == "my_analysis()\n"
    for output in ("download.sav", "minutes.csv"):
        status, _, stderr = run_command(f"condition download.sav --join minutes.csv --out {output}")
        assert (status, "is an input" in stderr) == (1, True)
