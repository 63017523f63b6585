"""Models against R's survey with mitools, nnet, WeMix and lme4, from tests/peers/regression."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

PEER_DIRECTORY = Path(__file__).parents[2] / "peers" / "regression"
EXPECTED = json.loads((PEER_DIRECTORY / "expected.json").read_text())
BAND = "((theta > -0.5) + (theta > 0.7))"
POOLED_MODELS = {
    "absorbed": ("theta ~ x + female", {"absorb": "school"}),
    "offset": (f"{BAND} ~ x + offset(log(region)) + female", {"family": "poisson"}),
}
MULTILEVEL_MODELS = {
    "three_level": ("pv1 ~ x + female + (1 | school) + (1 | region)", "gaussian"),
    "three_level_slopes": ("pv1 ~ x + female + (1 + x | region/school)", "gaussian"),
    "logit": ("pv1 > 0 ~ x + female + (1 | school)", "logit"),
    "probit": ("pv1 > 0 ~ x + female + (1 | school)", "probit"),
}


@pytest.fixture(scope="module")
def peer_study():
    data = pd.read_csv(PEER_DIRECTORY / "students.csv")
    replicates = {
        f"r{sign}_{zone}": data["weight"]
        * (1 + (data["zone"] == zone) * sign * (data["unit"] - 0.5))
        for sign in (1, -1)
        for zone in data["zone"].unique()
    }
    design = pf.Design(
        weight="weight", replicates=list(replicates), factor=2, strata="zone", psu="school"
    )
    return pf.Study(data.assign(**replicates), design=design, plausible={"theta": ["pv1", "pv2"]})


@pytest.mark.parametrize(
    ("variance", "name"),
    [(key, name) for key, cases in EXPECTED["pooled"].items() for name in cases],
)
def test_pooled_estimates_and_errors_match(peer_study, variance, name):
    expected = EXPECTED["pooled"][variance][name]
    formula, options = POOLED_MODELS.get(name, (f"{BAND} ~ x + female", {"family": name}))
    table = pf.regress(formula, peer_study, variance=variance, **options).table()
    assert_allclose(table["estimate"], expected["estimate"], rtol=0, atol=1e-6)
    assert_allclose(table["se"], np.sqrt(np.diag(expected["covariance"])), rtol=1e-4)


def assert_fit_matches(fit, expected):
    """The peers' optimisers stop at about three digits of a variance."""
    table = fit.table()
    assert_allclose(table["estimate"][:3], expected["estimate"], rtol=1e-3)
    variances = table.loc[table["term"].str.startswith("var("), "estimate"]
    assert_allclose(variances, expected["variances"], rtol=2e-3)
    assert_allclose(fit.loglik, expected["loglik"], rtol=1e-7)


@pytest.mark.parametrize("name", EXPECTED["wemix"])
def test_weighted_multilevel_models_match_wemix(peer_study, name):
    formula, family = MULTILEVEL_MODELS[name]
    weights = ["school_weight", "region_weight"] if "region" in formula else "school_weight"
    fit = pf.multilevel(formula, peer_study, family, cluster_weight=weights, scaling="none")
    assert_fit_matches(fit, EXPECTED["wemix"][name])
    assert_allclose(fit.table()["se"][:3], EXPECTED["wemix"][name]["se"], rtol=1e-3)


@pytest.mark.parametrize("name", EXPECTED["lme4"])
def test_unweighted_multilevel_models_match_lme4(peer_study, name):
    formula, family = MULTILEVEL_MODELS[name]
    fit = pf.multilevel(formula, peer_study.replace(design=None), family)
    assert_fit_matches(fit, EXPECTED["lme4"][name])
