"""Simulated data against R's survey with mitools, quantreg and WeMix, from tests/peers/analysis."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import assert_estimates_match
from numpy.testing import assert_allclose

import proficio as pf

PEER_DIRECTORY = Path(__file__).parents[1] / "peers" / "analysis"
EXPECTED = json.loads((PEER_DIRECTORY / "expected.json").read_text())
ANALYSES = {
    "mean": (pf.mean, "theta", {"by": "female"}),
    "gaussian": (pf.regress, "theta ~ x + female", {}),
    "logit": (pf.regress, "theta >= 0 ~ x + female", {"family": "logit"}),
    "probit": (pf.regress, "theta >= 0 ~ x + female", {"family": "probit"}),
    "quantile": (pf.regress, "theta ~ x + female", {"family": "quantile", "quantile": 0.75}),
}
POOLED_CASES = [
    (variance, name) for variance, cases in EXPECTED["pooled"].items() for name in cases
]


@pytest.fixture(scope="module")
def peer_study():
    return pf.Study(
        pd.read_csv(PEER_DIRECTORY / "students.csv"),
        design=pf.Design.jackknife(zone="zone", unit="unit", weight="weight"),
        plausible={"theta": ["pv1", "pv2", "pv3"]},
    )


@pytest.mark.parametrize(("variance", "name"), POOLED_CASES)
def test_pooled_estimates_and_covariance_match(peer_study, variance, name):
    function, subject, options = ANALYSES[name]
    expected = EXPECTED["pooled"][variance][name]
    result = function(subject, peer_study, variance=variance, **options)
    assert_estimates_match(result, (expected["estimate"], np.array(expected["covariance"])))


@pytest.mark.parametrize(("name", "random"), [("intercept", "1"), ("slope", "1 + x")])
def test_two_level_model_matches_wemix(peer_study, name, random):
    expected = EXPECTED["two_level"][name]
    formula = f"pv1 ~ x + female + ({random} | school)"
    result = pf.multilevel(formula, peer_study, cluster_weight="school_weight", scaling="none")
    table = result.table()
    assert_allclose(table["estimate"][:3], expected["estimate"], rtol=1e-6)
    assert_allclose(table["se"][:3], expected["se"], rtol=1e-6)
    variances = table.loc[table["term"].str.startswith("var("), "estimate"]
    assert_allclose(variances, expected["variances"], rtol=1e-6)
    assert_allclose(result.loglik, expected["loglik"], rtol=1e-10)
