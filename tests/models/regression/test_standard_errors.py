"""Estimates and standard errors, compared with quadrature and finite differences."""

from functools import partial

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import logsumexp

import proficio as pf
from proficio.models import uncertainty
from proficio.models.regression.result import get_fitted_model

THETA = np.linspace(-8, 8, 121)


def compute_student_logliks(x, log_likelihoods, point):
    """Return each student's log-likelihood at `point`: the intercept, the slope of x and the SD."""
    mean = point[0] + point[1] * x[:, None]
    log_prior = stats.norm.logpdf(THETA, mean, point[2]) + np.log(THETA[1] - THETA[0])
    return logsumexp(log_likelihoods + log_prior, axis=1)


def tabulate_estimates(fit):
    return pd.concat([fit.table(), fit.components().query("parameter == 'sd'")])


def test_estimates_and_every_variance_match_brute_force(study):
    data = study.data
    weights = (data["weight"] / data["weight"].mean()).to_numpy()
    fit = pf.latent_regression("theta ~ x", study)
    point = tabulate_estimates(fit)["estimate"].to_numpy()

    compute_logliks = partial(
        compute_student_logliks,
        data["x"].to_numpy(),
        oracles.compute_scale_log_likelihoods(study, "theta", THETA),
    )

    def compute_loglik(parameters):
        return weights @ compute_logliks(parameters)

    assert_allclose(
        point,
        optimize.minimize(lambda parameters: -compute_loglik(parameters), point + 0.05).x,
        atol=2e-5,
    )
    assert fit.loglik == pytest.approx(compute_loglik(point), abs=1e-4)
    bread = np.linalg.inv(-oracles.compute_hessian(compute_loglik, point))
    scores = oracles.differentiate_numerically(compute_logliks, point, step=1e-5)
    influence = pd.DataFrame(scores * weights[:, None] @ bread)
    schools = influence.groupby([data["stratum"], data["school"]]).sum()
    variances = {
        "model": np.diag(bread),
        "robust": 600 * influence.var(),
        "cluster": 30 * schools.var(),
        "taylor": (2 * schools.groupby("stratum").var()).sum(),
    }
    for method, variance in variances.items():
        actual = tabulate_estimates(pf.latent_regression("theta ~ x", study, variance=method))
        assert_allclose(actual["se"], np.sqrt(variance), rtol=1e-4, err_msg=method)
    assert get_fitted_model(fit).summary.variance_method == "taylor"


def test_robust_errors_in_chunks_equal_those_in_one_array(study, monkeypatch):
    expected = pf.latent_regression("theta ~ x", study, variance="robust").table()
    monkeypatch.setattr(uncertainty, "_MAX_INFLUENCE_CELLS", 500)
    pd.testing.assert_frame_equal(
        pf.latent_regression("theta ~ x", study, variance="robust").table(), expected
    )


@pytest.mark.parametrize("rule", ["drop", "center", "average"])
def test_taylor_errors_in_chunks_keep_the_rule_for_single_psus(study, monkeypatch, rule):
    strata = np.minimum(np.arange(len(study)), 200)  # the first 200 rows are a stratum each
    design = pf.Design(weight="weight", strata="zone", single_psu=rule)
    stratified = study.assign(zone=strata).replace(design=design)
    expected = pf.latent_regression("theta ~ x", stratified).table()["se"]
    monkeypatch.setattr(uncertainty, "_MAX_INFLUENCE_CELLS", 500)
    assert_allclose(
        pf.latent_regression("theta ~ x", stratified).table()["se"], expected, rtol=1e-8
    )


def test_replicates_equal_refits(study):
    data = study.data
    names = [f"r{k}" for k in range(1, 6)]
    replicate_weights = {
        name: data["weight"] * (data["school"] % 5 != k) for k, name in enumerate(names)
    }
    replicated = study.assign(**replicate_weights).replace(
        design=pf.Design(weight="weight", replicates=names, factor=0.8)
    )
    fit = pf.latent_regression("theta ~ x", replicated)
    refits = [
        pf.latent_regression(
            "theta ~ x", replicated.replace(design=pf.Design(weight=name))
        ).table()["estimate"]
        for name in names
    ]
    squares = sum((refit - fit.table()["estimate"]) ** 2 for refit in refits)
    assert_allclose(fit.table()["se"], np.sqrt(0.8 * squares), rtol=1e-4)


def test_two_scales_are_close_to_the_exact_integral(two_scale_study):
    small_study, theta = two_scale_study.subset("id <= 400"), np.linspace(-6, 6, 61)
    fit = pf.latent_regression("a + b ~ 1", small_study, variance="model")
    parts = fit.components().query("parameter in ['sd', 'correlation']")
    actual = pd.concat([fit.table(), parts])

    log_likelihoods = [
        oracles.compute_scale_log_likelihoods(small_study, scale, theta) for scale in "ab"
    ]

    def compute_joint_weights(parameters):
        covariance = np.outer(parameters[2:4], parameters[2:4]) * np.array(
            [[1, parameters[4]], [parameters[4], 1]]
        )
        return oracles.compute_joint_weights(
            log_likelihoods, parameters[None, :2], covariance, theta
        )

    def compute_loglik(parameters):
        return np.log(compute_joint_weights(parameters).sum(axis=(1, 2))).sum()

    point = actual["estimate"].to_numpy()
    covariance = np.linalg.inv(-oracles.compute_hessian(compute_loglik, point))
    se = np.sqrt(np.diag(covariance))
    gradient = optimize.approx_fprime(point, compute_loglik, 1e-6)
    assert np.abs(covariance @ gradient / se).max() < 0.02
    assert_allclose(actual["se"], se, rtol=0.03)
    marginal = compute_joint_weights(point).sum(axis=2)
    assert_allclose(fit.posterior()["a_mean"], marginal @ theta / marginal.sum(axis=1), atol=0.005)


def test_a_coefficient_that_no_response_determines_has_no_error(two_scale_study):
    data = two_scale_study.data.assign(route=lambda frame: frame.index < 200)
    data.loc[data["route"], two_scale_study.items.query("scale == 'b'")["item"]] = np.nan
    table = pf.latent_regression("a + b ~ route", two_scale_study.replace(data=data)).table()
    assert table["se"].isna().tolist() == [False, False, False, True]
