"""Latent regression against Dire's results on the simulated data of generate.R."""

import json
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

DIRECTORY = Path(__file__).parent
EXPECTED = json.loads((DIRECTORY / "expected.json").read_text(encoding="utf-8"))
# The differences that docs/validation.md states: score points, and relative for standard errors.
ESTIMATE_TOLERANCE = 3e-6
SE_TOLERANCE = 1e-6


@pytest.fixture(scope="module")
def study():
    return pf.Study(
        pd.read_csv(DIRECTORY / "students.csv"),
        items=DIRECTORY / "items.csv",
        scales=DIRECTORY / "scales.csv",
        design=pf.Design(weight="weight", strata="stratum", psu="psu"),
    )


@pytest.fixture(scope="module")
def pairwise_fit(study):
    grid = tuple(EXPECTED["usual_grid"]["composite"]["grid"])
    return pf.latent_regression("composite ~ x + female", study, method="pairwise", grid=grid)


def assert_scale_matches(fit, scale, expected):
    """Compare the coefficients followed by the residual SD, as Dire lists them."""
    sd = fit.components().query("parameter == 'sd' and scale == @scale")
    table = pd.concat([fit.table().query("scale == @scale"), sd])
    assert_allclose(table["estimate"], expected["estimate"], atol=ESTIMATE_TOLERANCE, rtol=0)
    assert_allclose(table["se"], expected["se"], rtol=SE_TOLERANCE)
    assert_allclose(table["dof"], expected["dof"], rtol=SE_TOLERANCE)


def test_one_scale_on_the_automatic_grid_matches_dire_on_201_nodes(study):
    fit, expected = (
        pf.latent_regression("algebra ~ x + female", study),
        EXPECTED["fine_grid"]["algebra"],
    )
    assert_scale_matches(fit, "algebra", expected)
    # Dire does not scale the weights to a mean of 1.
    assert fit.loglik * study.data["weight"].mean() == pytest.approx(expected["loglik"], abs=1e-4)


@pytest.mark.parametrize("scale", ["algebra", "geometry", "number"])
def test_pairwise_subscale_matches_dire(pairwise_fit, scale):
    assert_scale_matches(pairwise_fit, scale, EXPECTED["usual_grid"][scale])


def test_pairwise_composite_matches_dire(pairwise_fit):
    """The composite's SD and degrees of freedom differ by design; see docs/translation.md."""
    table = pairwise_fit.table().query("scale == 'composite'")
    expected = EXPECTED["usual_grid"]["composite"]
    assert_allclose(table["estimate"], expected["estimate"][:-1], atol=ESTIMATE_TOLERANCE, rtol=0)
    assert_allclose(table["se"], expected["se"][:-1], rtol=SE_TOLERANCE)
