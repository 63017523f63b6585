"""Calibration with a free distribution in each group."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    list_free_parameters,
    remove_parameters,
    set_parameters,
)
from numpy.testing import assert_allclose
from oracles import (
    compute_information,
    compute_log_likelihoods,
    differentiate_numerically,
)
from scipy import stats
from scipy.special import softmax

import proficio as pf
from proficio.estimation.population.histogram import SMOOTHING


@pytest.fixture(scope="module")
def nonnormal_study():
    """A normal, a bimodal and a skewed group."""
    generator, group_size = np.random.default_rng(1), 1500
    bimodal = generator.choice([-1.1, 1.1], group_size) + generator.normal(0, 0.45, group_size)
    theta = np.r_[
        stats.zscore(generator.normal(size=group_size)),
        bimodal,
        generator.gamma(2, 0.6, group_size) - 1,
    ]
    students = pd.DataFrame({"g": np.repeat(list("abc"), group_size), "t": theta})
    return pf.simulate(items=24, covariates=students, effects={"t": 1}, sd=0, seed=3)


@pytest.fixture(scope="module")
def histogram(nonnormal_study):
    return pf.calibrate("theta ~ 1", nonnormal_study, group="g", distribution="histogram")


def test_a_histogram_has_the_likelihood_and_moments_that_it_reports(nonnormal_study, histogram):
    shares = histogram.population.histogram.pivot(index="group", columns="score", values="share")
    theta, data = shares.columns.to_numpy(), nonnormal_study.data
    curves = np.exp(compute_log_likelihoods(histogram.study.items.to_dict("records"), data, theta))
    expected = np.log((curves * shares.loc[data["g"]].to_numpy()).sum(axis=1)).sum()
    assert histogram.converged and histogram.loglik == pytest.approx(expected, abs=0.01)
    groups, true_values = histogram.groups, data.groupby("g")["t"].agg(["mean", "std"]).to_numpy()
    assert_allclose(groups["mean"], shares @ theta, atol=1e-6)
    assert_allclose(groups.loc[0, ["mean", "sd"]].astype(float), [0, 1], atol=1e-9)
    assert (
        abs(groups[["mean", "sd"]] - true_values).values < 3 * groups.filter(like="se_").values
    )[1:].all()


@pytest.mark.parametrize("items", ["free", "fixed"])
def test_draws_from_a_histogram_recover_its_shape(nonnormal_study, histogram, items):
    def compute_ks_distances(fit):
        drawn = fit.draw(5, seed=1).values("theta").reshape(3, -1)
        true_values = nonnormal_study.data["t"].to_numpy().reshape(3, -1)
        return np.array(
            [stats.ks_2samp(*pair).statistic for pair in zip(drawn, true_values, strict=True)]
        )

    fit = histogram.population
    if items == "fixed":
        fit = pf.latent_regression(
            "theta ~ 1", nonnormal_study, group="g", distribution="histogram"
        )
    normal = compute_ks_distances(pf.latent_regression("theta ~ 1", nonnormal_study, group="g"))
    assert compute_ks_distances(fit).max() < 0.04 and (compute_ks_distances(fit) < normal)[1:].all()


def test_comparison_of_nested_models(nonnormal_study, histogram):
    rasch, free = (
        pf.calibrate("theta ~ 1", remove_parameters(nonnormal_study), group="g", model=model)
        for model in ("rasch", "2pl")
    )
    table = pf.compare(free, histogram, rasch).table()
    assert list(table["parameters"][:2]) == [24 + 2 + 3, 48 + 2 + 2]
    assert table["chi2"][1] == pytest.approx(2 * (free.loglik - rasch.loglik))
    assert table["bic"][1] == pytest.approx(52 * np.log(4500) - 2 * free.loglik)
    assert table["aic"].idxmin() == 2
    with pytest.raises(pf.ProficioError, match="same answers"):
        pf.compare(free, pf.calibrate("theta ~ 1", nonnormal_study.subset("g == 'a'")))


def test_histogram_errors_are_the_inverse_information():
    study = pf.simulate(600, items=4, model=["2pl", "gpcm"], effects={}, seed=1)
    calibration = pf.calibrate(
        "theta ~ 1", study, distribution="histogram", fixed=["item1", "item2"], grid=(-4, 4, 13)
    )
    cells, estimate, se = list_free_parameters(calibration)
    rows, histogram, item_parameter_count = (
        calibration.items.to_dict("records"),
        calibration.population.histogram,
        len(cells),
    )
    theta, log_shares = histogram["score"].to_numpy(), np.log(histogram["share"].to_numpy())
    patterns = study.data[list(study.items["item"])].value_counts().reset_index()

    def compute_shares(parameters):
        return softmax(np.insert(parameters[item_parameter_count:], 6, 0))

    def compute_objective(parameters):
        curves = np.exp(
            compute_log_likelihoods(set_parameters(rows, cells, parameters), patterns, theta)
        )
        roughness = (np.diff(np.log(compute_shares(parameters)), 3) ** 2).sum() / (
            theta[1] - theta[0]
        ) ** 5
        return (
            patterns["count"].to_numpy() @ np.log(curves @ compute_shares(parameters))
            - SMOOTHING * roughness
        )

    point = np.r_[estimate, np.delete(log_shares - log_shares[6], 6)]
    covariance = np.linalg.inv(compute_information(compute_objective, point))
    mean_gradient = differentiate_numerically(
        lambda parameters: compute_shares(parameters) @ theta, point
    )
    assert_allclose(se, np.sqrt(np.diag(covariance))[:item_parameter_count], rtol=0.01)
    assert_allclose(
        calibration.groups["se_mean"],
        np.sqrt(mean_gradient @ covariance @ mean_gradient),
        rtol=0.01,
    )
