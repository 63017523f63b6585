"""Calibrations of public data against mirt, TAM, lme4 and direct computation."""

import json

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    count_parameters,
)
from numpy.testing import assert_allclose

import proficio as pf

LOGIT_PRIOR = pf.Priors(a=("lognormal", 0, 0.5), c=("logitnormal", -1.4, 0.5))
CALIBRATIONS = {
    "lsat7_2pl": {},
    "lsat7_rasch": {"model": "rasch"},
    "sat12_3pl_beta_prior": {"model": "3pl"},
    "sat12_3pl_logit_prior": {"model": "3pl", "priors": LOGIT_PRIOR},
    "science_grm": {"model": "grm"},
    "verbagg_pcm": {"model": "rasch"},
    "timss11_aut_2pl_gpcm": {},
    "timss11_aut_2pl_gpcm_weighted": {"variance": "model"},  # as the reference has them
    "timss11_aus_twn_two_group": {"group": "country"},
    "pisa09_math_2pl_regression": {},
}


def read_case(reference, name):
    case = json.loads((reference / "irt/expected" / f"{name}.json").read_text())
    return case, case["expected"], pd.read_csv(reference / "irt" / case["data"])


def assert_rows(table, key, expected, estimate="estimate", se="se"):
    rows = table.set_index(key).loc[
        [row["name"].replace("intercept", "Intercept") for row in expected]
    ]
    assert_allclose(rows[estimate], [row["estimate"] for row in expected], atol=0.002, rtol=0)
    assert_allclose(rows[se], [row["se"] for row in expected], rtol=0.01)


def assert_scores(calibration, scores):
    posterior = calibration.population.posterior().iloc[:20]
    assert_allclose(posterior["theta_mean"], scores["eap"], atol=0.002, rtol=0)
    assert_allclose(posterior["theta_sd"], scores["eap_sd"], atol=0.002, rtol=0)


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_calibration(reference, name):
    case, expected, data = read_case(reference, name)
    names = [item["item"] for item in expected["items"]]
    study = pf.Study(data, items=names, design=pf.Design(weight=case["weight"]))
    formula = "theta ~ " + (" + ".join(case["covariates"]) or "1")
    calibration = pf.calibrate(formula, study, **CALIBRATIONS[name])

    assert calibration.converged
    assert calibration.loglik == pytest.approx(expected["loglik"], abs=0.01)
    assert count_parameters(calibration) == case["n_parameters"]
    for item, actual in zip(expected["items"], calibration.items.to_dict("records"), strict=True):
        steps = (
            ["b"] if len(item["b"]) == 1 else [f"b{index + 1}" for index in range(len(item["b"]))]
        )
        assert actual["model"] == item["model"]
        # The difficulty of an item whose slope is near zero is compared through their product.
        actual_factor, expected_factor = (
            (actual["a"], item["a"]) if abs(item["a"]) < 0.1 else (1, 1)
        )
        assert_allclose(
            actual_factor * np.array([actual[name] for name in steps]),
            expected_factor * np.array(item["b"]),
            atol=0.002,
            rtol=0,
        )
        assert_allclose([actual[f"se_{name}"] for name in steps], item["se_b"], rtol=0.01)
        for parameter in ("a", "c"):
            if f"se_{parameter}" in item:
                assert actual[parameter] == pytest.approx(item[parameter], abs=0.002)
                assert actual[f"se_{parameter}"] == pytest.approx(item[f"se_{parameter}"], rel=0.01)
    groups = expected.get("groups", [expected["population"]] if "population" in expected else [])
    for group, actual in zip(groups, calibration.groups.to_dict("records"), strict=False):
        for moment in ("mean", "sd"):
            assert actual[moment] == pytest.approx(group[moment], abs=0.002)
            assert actual[f"se_{moment}"] == pytest.approx(
                group.get(f"se_{moment}") or np.nan, rel=0.01, nan_ok=True
            )
    if "regression" in expected:
        assert_rows(calibration.population.table(), "term", expected["regression"]["coefficients"])
    assert_scores(calibration, expected["scores"])

    for density, fit in expected.get("item_fit", {}).items():
        actual = calibration.item_fit(density.removesuffix("_density")).set_index(["item", "group"])
        for item in fit["items"]:
            for statistic in ("rmsd", "md"):
                for group, value in item[statistic].items():
                    assert actual.loc[(item["item"], group), statistic] == pytest.approx(
                        value, abs=0.001
                    )


@pytest.mark.parametrize(
    "name",
    [
        "verbagg_person_predictors",
        "verbagg_lltm",
        "verbagg_dif",
        "pisa09_math_three_level",
        "pisa09_math_three_level_null",
    ],
)
def test_explanatory_and_three_level(reference, name):
    case, expected, data = read_case(reference, name)
    predictors = expected.get("person_predictors", []) + expected.get("school_predictors", [])
    options = {"cluster": case.get("cluster")}
    if case["item_data"]:
        items = pd.read_csv(reference / "irt" / case["item_data"])
        options["difficulty"] = "do + self + scold + shout"
    else:
        items = [row["name"] for row in expected["item_difficulties"]]
    if "dif" in expected:
        options |= {"dif": "male", "dif_items": [row["name"] for row in expected["dif"]]}
        options["dif_variance"] = "common"  # as the reference's mixed model assumes
    formula = "theta ~ " + (" + ".join(row["name"] for row in predictors) or "1")
    calibration = pf.calibrate(formula, pf.Study(data, items=items), model="rasch", **options)

    assert calibration.loglik == pytest.approx(expected["loglik"], abs=0.01)
    assert count_parameters(calibration) == case["n_parameters"]
    assert_rows(calibration.population.table(), "term", predictors)
    assert_rows(
        calibration.items.drop_duplicates("item"),
        "item",
        expected.get("item_difficulties", []),
        "b",
        "se_b",
    )
    if "item_predictors" in expected:
        assert_rows(calibration.item_predictors, "term", expected["item_predictors"])
    if "dif" in expected:
        assert_rows(calibration.dif, "item", expected["dif"])
    sds = calibration.population.components().query("parameter == 'sd'")
    levels = {"student": "person_sd", "cluster": "school_sd"}
    assert_rows(
        sds,
        "level",
        [expected[key] | {"name": level} for level, key in levels.items() if key in expected],
    )
    assert_scores(calibration, expected["scores"])
    if "school_effects" in expected:
        effects = expected["school_effects"]
        actual = calibration.population.clusters.set_index("school").loc[effects["school"]]
        assert_allclose(actual["estimate"], effects["posterior_mean"], atol=0.002, rtol=0)
        assert_allclose(actual["se"], effects["posterior_sd"], atol=0.002, rtol=0)


@pytest.mark.parametrize("name", ["verbagg_2d_between", "verbagg_2d_within"])
def test_two_dimensions(reference, name):
    case, expected, data = read_case(reference, name)
    scales = case["dimensions"]
    rows = [
        (item["item"], scale)
        for item in expected["items"]
        for scale, load in zip(scales, item["loadings"], strict=True)
        if load
    ]
    study = pf.Study(data, items=pd.DataFrame(rows, columns=["item", "scale"]))
    calibration = pf.calibrate(" + ".join(scales) + " ~ 1", study, model="rasch")

    items = calibration.items.drop_duplicates("item")
    assert_allclose(items["b"], [item["b"] for item in expected["items"]], atol=0.01, rtol=0)
    assert_allclose(items["se_b"], [item["se_b"] for item in expected["items"]], rtol=0.02)
    actual = calibration.population.components().query("parameter in ['variance', 'covariance']")
    lower_triangle = ([0, 1, 0], [0, 1, 1])
    assert_allclose(
        actual["estimate"], np.array(expected["covariance"])[lower_triangle], atol=0.01, rtol=0
    )
    assert_allclose(actual["se"], np.array(expected["se_covariance"])[lower_triangle], rtol=0.02)
    assert calibration.population.residual_correlation.iloc[0, 1] == pytest.approx(
        expected["correlation"], abs=0.01
    )
    posterior, scores = calibration.population.posterior().iloc[:20], expected["scores"]
    assert_allclose(
        posterior[[f"{name}_mean" for name in scales]], scores["eap"], atol=0.01, rtol=0
    )
    assert_allclose(
        posterior[[f"{name}_sd" for name in scales]], scores["eap_sd"], atol=0.01, rtol=0
    )
