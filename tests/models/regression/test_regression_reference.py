"""Latent regression on the NAEP Primer, against Dire, AM and importance sampling.

The tolerances are the differences that docs/validation.md states.
"""

import json

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.models.regression.result import get_fitted_model

PREDICTORS = "dsex + b017451"


@pytest.fixture(scope="module")
def expected(reference):
    return lambda name: json.loads((reference / f"naep-primer/expected/{name}.json").read_text())


@pytest.fixture(scope="module")
def composite(primer):
    return pf.latent_regression(f"composite ~ {PREDICTORS}", primer)


def tabulate_with_sd(fit, scale):
    """Return the coefficients, then the residual SD, as Dire and AM list them."""
    sd = fit.components().query("parameter == 'sd' and scale == @scale")
    return pd.concat([fit.table().query("scale == @scale"), sd])


@pytest.mark.parametrize("name", ["dsex_b017451_fine_grid", "intercept_fine_grid"])
def test_one_scale_matches_dire(primer, expected, name):
    case = expected(f"mml_algebra_{name}")
    fit = pf.latent_regression(case["formula"], primer)
    table, taylor = tabulate_with_sd(fit, "algebra"), case["variance"]["taylor"]
    assert fit.n == case["n"]
    assert sum(fit.dropped.values()) == len(primer) - case["n"]
    assert_allclose(table["estimate"], case["coef_reporting"], atol=1e-6, rtol=0)
    assert_allclose(table["se"], taylor["se"], rtol=1e-6)
    assert_allclose(table["dof"], taylor["dof"], rtol=1e-3)
    assert fit.loglik == pytest.approx(
        case["loglik"] * case["n"] / case["sum_of_weights"], abs=0.01
    )


def test_dire_grid_and_replicates(primer, expected):
    case = expected("mml_algebra_dsex_b017451_default_grid")
    fit = pf.latent_regression(case["formula"], primer, grid=(-4, 4, 34), variance="replicate")
    assert_allclose(
        tabulate_with_sd(fit, "algebra")["estimate"], case["coef_reporting"], atol=1e-4, rtol=0
    )
    jackknife = case["independent_check"]["jackknife"]["se"]
    assert_allclose(fit.table()["se"], jackknife[:-1], rtol=1e-5)
    # The reference replicates the SD and proficio the variance: a second-order difference.
    assert tabulate_with_sd(fit, "algebra")["se"].iloc[-1] == pytest.approx(jackknife[-1], rel=1e-3)


def test_posterior_moments_match_brute_force(primer):
    fit, theta = pf.latent_regression(f"algebra ~ {PREDICTORS}", primer), np.linspace(-7, 7, 201)
    score = 281.79 + 35.64 * theta
    prior = (score - fit.predict().head(25).to_numpy()) / fit.residual_sd["algebra"]
    weights = np.exp(
        oracles.compute_scale_log_likelihoods(primer.subset("id <= 25"), "algebra", theta)
        - prior**2 / 2
    )
    mean, square = (weights @ score**power / weights.sum(axis=1) for power in (1, 2))
    assert_allclose(fit.posterior()["algebra_mean"][:25], mean, atol=1e-3, rtol=0)
    assert_allclose(
        fit.posterior()["algebra_sd"][:25], np.sqrt(square - mean**2), atol=1e-3, rtol=0
    )


def test_am_on_the_primer(reference, expected):
    directory, cases = reference / "naep-primer/am", expected("am_program")["primer13"]["cases"]
    data = pd.read_parquet(directory / "primer13_students.parquet")
    races = [term.removeprefix("sdracem") for term in cases[2]["terms"][2:-1]]
    data["dsex"] = pd.Categorical(data["dsex"], ["Male", "Female"])
    data["sdracem"] = pd.Categorical(data["sdracem"], ["White", *races])
    design = pf.Design(weight="origwt", strata="repgrp1", psu="jkunit")
    tables = {name: directory / f"primer13_{name}.csv" for name in ("items", "scales")}
    study = pf.Study(data, design=design, **tables)
    for case in cases:
        grid, scale = case["grid"], case["formula"].split()[0]
        options = {"grid": (grid["min"], grid["max"], grid["nodes"]), "information": "gradient"}
        fit = pf.latent_regression(case["formula"], study, method="pairwise", **options)
        table = tabulate_with_sd(fit, scale)
        assert_allclose(table["estimate"][:-1], case["estimate"][:-1], atol=0.001, rtol=0)
        if scale != "composite":
            assert table["estimate"].iloc[-1] == pytest.approx(case["estimate"][-1], abs=0.001)
            assert_allclose(table["se"], case["se"], rtol=1e-4)
            if "adjusted_wald_all_slopes" in case:
                test, expected_values = (
                    fit.test(["dsex", "sdracem"]),
                    case["adjusted_wald_all_slopes"],
                )
                assert (test.df, test.df2) == (expected_values["df1"], expected_values["df2"])
                assert pytest.approx(expected_values["F"], rel=1e-4) == test.F


def test_am_on_simulated_data(reference, expected):
    directory, block = reference / "naep-primer/am", expected("am_program")["simulated"]
    scales = pd.DataFrame(
        {"scale": ["sim"], **{key: block[key] for key in ("location", "multiplier")}}
    )
    for case in block["cases"]:
        data = pd.read_parquet(directory / "sim_students.parquet")
        if "set_null" in case:
            data.loc[:999, "i01"] = np.nan
        design = pf.Design(weight=case.get("weight"), strata="repgrp1", psu="jkunit")
        study = pf.Study(data, items=directory / "sim_items.csv", scales=scales, design=design)
        variance = "taylor" if case["variance"].startswith("Taylor") else "model"
        fit = pf.latent_regression(
            case["formula"], study, grid=(-4, 4, 34), information="gradient", variance=variance
        )
        assert_allclose(
            tabulate_with_sd(fit, "sim")["estimate"], case["estimate"], atol=0.001, rtol=0
        )
        # AM's model-based errors carry a factor sqrt(n / (n - 1)), here 1.00025.
        assert_allclose(tabulate_with_sd(fit, "sim")["se"], case["se"], rtol=3e-4)


def test_joint_composite(composite, expected):
    case = expected("mml_composite_joint")
    terms = case["terms"]
    table = composite.table().set_index(["scale", "term"])
    assert composite.n == case["n"]
    assert_allclose(
        table.loc["composite"].loc[terms, "estimate"],
        case["composite"]["estimate"],
        atol=0.023,
        rtol=0,
    )
    assert_allclose(
        table.loc["composite"].loc[terms, "se"], case["composite"]["taylor_se"], rtol=0.0031
    )
    assert_allclose(
        composite.residual_correlation, case["residual_correlation"], atol=0.0003, rtol=0
    )
    assert composite.residual_sd["composite"] == pytest.approx(
        case["composite"]["residual_sd"], abs=0.0032
    )
    for scale, theta in zip(
        composite.study.scales.itertuples(), np.transpose(case["coef_theta"]), strict=True
    ):
        reported = scale.multiplier * theta + scale.location * (np.array(terms) == "Intercept")
        assert_allclose(table.loc[scale.scale].loc[terms, "estimate"], reported, atol=0.04, rtol=0)


def test_pairwise_composite(primer, expected):
    case = expected("mml_composite_dsex_b017451")
    fit = pf.latent_regression(case["formula"], primer, method="pairwise", grid=(-4, 4, 34))
    for scale, expected_values in case["subscales"].items():
        assert_allclose(
            tabulate_with_sd(fit, scale)["estimate"],
            expected_values["coef_reporting"],
            atol=1e-6,
            rtol=0,
        )
        assert_allclose(
            tabulate_with_sd(fit, scale)["se"], expected_values["taylor_se_reporting"], rtol=2e-6
        )
    table = fit.table().query("scale == 'composite'")
    assert_allclose(table["estimate"], case["composite"]["estimate"][:-1], atol=1e-6, rtol=0)
    assert_allclose(table["se"], case["composite"]["taylor_se"][:-1], rtol=1e-6)

    fit = pf.latent_regression(case["formula"], primer, method="pairwise")
    exact = case["independent_check"]["fine_grid"]["residual_correlation"]
    assert_allclose(fit.residual_correlation, exact, atol=0.0007, rtol=0)
    assert "not positive definite" in repr(fit)
    assert np.isfinite(fit.draw(2, seed=1).values("composite")).sum() == 2 * 16_331


def test_composite_values_reproduce_their_model(composite):
    drawn, predicted = composite.draw(20, seed=1), composite.predict()
    rows = predicted["composite"].notna()
    weights = drawn.data["origwt"][rows]
    x = get_fitted_model(composite).model_data.sample.model_matrix
    residuals = np.stack([drawn.values(scale)[rows] for scale in predicted], axis=2)
    projection = np.linalg.solve((x.T * weights.to_numpy()) @ x, x.T * weights.to_numpy())
    covariance = np.mean(
        [np.cov((r - x @ (projection @ r)).T, aweights=weights) for r in residuals.swapaxes(0, 1)],
        axis=0,
    )
    sd = np.sqrt(np.diag(covariance))
    assert_allclose(sd, composite.residual_sd, atol=0.09, rtol=0)
    assert_allclose(
        (covariance / np.outer(sd, sd))[:5, :5], composite.residual_correlation, atol=0.0005, rtol=0
    )
    assert np.isnan(drawn.values("composite")[~rows]).all()
    assert "584 rows have no plausible values" in repr(drawn)
