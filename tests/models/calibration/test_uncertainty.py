"""Standard errors of calibrations with weights, strata, PSUs or replicates."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    list_free_parameters,
    set_parameters,
)
from numpy.testing import assert_allclose
from oracles import (
    compute_information,
    compute_marginal_logliks,
    differentiate_numerically,
)
from scipy import stats
from scipy.special import expit, logit

import proficio as pf

ZONE_COUNT, ITEM_COUNT = 30, 4


@pytest.fixture(scope="module")
def stratified_study():
    """3PL items, with two PSUs in each stratum and the jackknife weights of those pairs."""
    simulated = pf.simulate(1200, items=ITEM_COUNT, model="3pl", effects={}, seed=1)
    psu = np.arange(1200) % (2 * ZONE_COUNT)
    replicates = {
        f"replicate{zone}": np.where(psu // 2 == zone, 2.0 * (psu % 2), 1.0)
        for zone in range(ZONE_COUNT)
    }
    data = simulated.data.assign(weight=1.0, stratum=psu // 2, psu=psu, **replicates)
    design = pf.Design(
        weight="weight", strata="stratum", psu="psu", replicates=list(replicates), factor=1.0
    )
    return pf.Study(data, items=simulated.items, design=design)


@pytest.mark.parametrize("variance", ["taylor", "cluster", "robust", "replicate"])
def test_design_variance_includes_the_priors(stratified_study, variance):
    items = pf.calibrate("theta ~ 1", stratified_study, variance=variance).items
    data, names = stratified_study.data, list(items["item"])
    unique, pattern = np.unique(data[names].to_numpy(), axis=0, return_inverse=True)
    patterns, rows = pd.DataFrame(unique, columns=names), items.to_dict("records")

    def compute_logliks(parameters):
        values = zip(rows, *parameters.reshape(3, -1), strict=True)
        table = [row | {"a": a, "b": b, "c": expit(c)} for row, a, b, c in values]
        return compute_marginal_logliks(table, patterns)[pattern]

    def compute_log_prior(parameters):
        a, _, c = parameters.reshape(3, -1)
        return (stats.lognorm.logpdf(a, 0.5) + stats.beta.logpdf(expit(c), 5, 17)).sum()

    mode = np.r_[items["a"], items["b"], logit(items["c"])]
    prior_information = np.diag(np.diag(compute_information(compute_log_prior, mode)))
    inverse = np.linalg.inv(
        compute_information(lambda x: compute_logliks(x).sum(), mode) + prior_information
    )
    scores = differentiate_numerically(compute_logliks, mode)
    totals = (
        scores if variance == "robust" else pd.DataFrame(scores).groupby(data["psu"]).sum().values
    )
    if variance in ("taylor", "replicate"):
        differences = totals[::2] - totals[1::2]
        score_covariance = differences.T @ differences
    else:
        score_covariance = len(totals) * np.cov(totals.T)
    expected = np.sqrt(np.diag(inverse @ (score_covariance + prior_information) @ inverse))
    expected[-ITEM_COUNT:] *= items["c"] * (1 - items["c"])
    actual = items[["se_a", "se_b", "se_c"]].to_numpy().T.ravel()
    # Refits are nonlinear in the weights, so they agree with linearisation to first order only.
    assert_allclose(actual, expected, rtol=0.1 if variance == "replicate" else 0.01)


@pytest.mark.parametrize("source", ["weight", "senate"])
def test_weights_increase_standard_errors_by_the_design_effect(source):
    simulated = pf.simulate(4000, items=8, effects={}, seed=1)
    is_small_group = np.arange(4000) < 800
    weights = pd.Series(np.where(is_small_group, 4.0, 1.0))
    data = simulated.data.assign(weight=weights, land=np.where(is_small_group, "B", "A"))
    design = pf.Design(weight="weight" if source == "weight" else None)
    study = pf.Study(data, items=simulated.items, design=design)
    options = {"group": "land", "senate": True} if source == "senate" else {}
    actual, robust = (
        pf.calibrate("theta ~ 1", study, variance=method, **options).items["se_b"]
        for method in (None, "robust")
    )
    assert_allclose(actual, robust)
    if source == "weight":
        model_based = pf.calibrate("theta ~ 1", study, variance="model").items["se_b"]
        design_effect = (weights**2).mean() / weights.mean() ** 2
        assert (actual / model_based).mean() == pytest.approx(np.sqrt(design_effect), rel=0.03)


@pytest.fixture(scope="module")
def survey():
    study = pf.simulate(800, items=5, schools=16, icc=0.2, weighted=True, effects={}, seed=3)
    return study.assign(unit=study.data["school"] % 2)


def test_taylor_errors_are_the_sandwich(survey):
    calibration, data = pf.calibrate("theta ~ 1", survey), survey.data
    cells, estimate, se = list_free_parameters(calibration)
    rows = calibration.items.to_dict("records")

    def compute_weighted_logliks(parameters):
        return data["weight"].to_numpy() * compute_marginal_logliks(
            set_parameters(rows, cells, parameters), data
        )

    scores = (
        pd.DataFrame(differentiate_numerically(compute_weighted_logliks, estimate))
        .groupby(data["school"])
        .sum()
        .to_numpy()
    )
    inverse_information = np.linalg.inv(
        compute_information(lambda parameters: compute_weighted_logliks(parameters).sum(), estimate)
    )
    assert_allclose(
        se, np.linalg.norm((scores[::2] - scores[1::2]) @ inverse_information, axis=0), rtol=0.01
    )


@pytest.mark.parametrize("distribution", ["normal", "histogram"])
def test_replicate_errors_are_those_of_refits(survey, distribution):
    data, names = survey.data, list(survey.items["item"])
    replicates = {
        f"r{zone}": data["weight"] * np.where(data["stratum"] == zone, 0.5 + data["unit"], 1)
        for zone in range(1, 5)
    }

    def calibrate_with_design(**design):
        study = pf.Study(data.assign(**replicates), items=names, design=pf.Design(**design))
        options = {"group": "female", "distribution": distribution, "grid": (-6, 6, 32)}
        return pf.calibrate("theta ~ 1", study, **options)

    calibration = calibrate_with_design(weight="weight", replicates=list(replicates), factor=4)
    full, squares = calibration.study.items, 0
    for name in replicates:
        refit = calibrate_with_design(weight=name).study.items
        squares += np.column_stack([refit["a"] - full["a"], refit["b"] - full["b"]]) ** 2
    assert_allclose(calibration.items[["se_a", "se_b"]], np.sqrt(4 * squares), rtol=0.01)
