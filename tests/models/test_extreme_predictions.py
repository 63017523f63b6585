"""Predictions far outside the range of the items."""

import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import logsumexp

import proficio as pf

NOTE = "no finite coefficient"


def simulate_outlier(x, model="2pl"):
    """Return a study whose first student has covariate `x` and responses at that extreme."""
    study = pf.simulate(1000, items=12, model=model, seed=3)
    data = study.data
    data.loc[0, ["x", *study.items["item"]]] = [x, *[float(x > 0)] * 12]
    return study.replace(data=data)


def maximize_by_brute_force(study, predictor):
    """Return the intercept and slope, by integration over each student's residual."""
    theta = np.linspace(-16, 45, 611)
    log_likelihoods = oracles.compute_scale_log_likelihoods(study, "theta", theta)
    x = study.data[predictor].to_numpy(float)[:, None]

    def compute_deviance(parameters):
        intercept, slope, log_sd = parameters
        # Beyond these limits a likelihood is constant, and the nodes still cover the prior.
        z = (theta - np.clip(intercept + slope * x, -10, 35)) / np.exp(log_sd)
        return -logsumexp(log_likelihoods - z**2 / 2 - log_sd, axis=1).sum()

    return minimize(compute_deviance, [0, 0.2, 0], method="L-BFGS-B", tol=1e-12).x[:2]


@pytest.mark.parametrize(("x", "model"), [(99, "2pl"), (999, "2pl"), (-99, "3pl")])
def test_an_extreme_covariate_does_not_move_the_maximum(x, model):
    study = simulate_outlier(x, model)
    fit = pf.latent_regression("theta ~ x", study)
    assert fit.converged and NOTE not in repr(fit)
    assert_allclose(fit.table()["estimate"], maximize_by_brute_force(study, "x"), atol=1e-4)


def test_a_student_with_a_flat_likelihood_changes_no_estimate_or_error():
    study = simulate_outlier(99)
    others = study.subset("id > 1")
    for fit_model in (
        lambda s: pf.latent_regression("theta ~ x", s),
        lambda s: pf.calibrate("theta ~ x", s).population,
    ):
        actual, expected = (fit_model(s).table()[["estimate", "se"]] for s in (study, others))
        assert_allclose(actual, expected, atol=5e-4)


def test_conditioning_does_not_move_the_maximum():
    study = simulate_outlier(99)
    drawn = pf.condition("theta", study, variables=["female"], direct=["x"], n=40, seed=1).study
    slope = np.polyfit(study.data["x"][1:], drawn.values("theta")[1:].mean(axis=1), 1)[0]
    assert_allclose(slope, maximize_by_brute_force(study, "x")[1], atol=0.01)


def test_a_level_beyond_the_bounds_keeps_its_finite_maximum():
    items = pf.simulate(1, items=20, seed=4).items.assign(b=np.r_[np.linspace(-3, 1, 14), 4:10])
    covariates = {"gifted": (np.arange(300) < 2).astype(int)}
    study = pf.simulate(300, items=items, covariates=covariates, effects={"gifted": 7}, seed=4)
    fit = pf.latent_regression("theta ~ gifted", study)
    assert NOTE not in repr(fit)
    assert_allclose(fit.table()["estimate"], maximize_by_brute_force(study, "gifted"), atol=1e-3)


@pytest.mark.parametrize(("size", "score"), [(1, 1), (3, 0), (60, 1)])
def test_a_level_of_extreme_responses_stays_finite_beside_an_outlier(size, score):
    study = simulate_outlier(99)
    data = study.data.assign(rare=lambda frame: frame.index >= 1000 - size)
    data.loc[data["rare"], study.items["item"]] = score
    study = study.replace(data=data)
    fit = pf.latent_regression("theta ~ x + rare", study)
    assert fit.converged and f"(n = {size})" in repr(fit) and NOTE in repr(fit)
    expected = pf.latent_regression("theta ~ x", study.subset(~data["rare"])).table()["estimate"]
    assert_allclose(fit.table()["estimate"][:2], expected, atol=2e-3)
    assert 3 < abs(fit.table()["estimate"][2]) < 12


def test_a_fixed_grid_that_a_prediction_leaves_is_noted():
    fit = pf.latent_regression("theta ~ x", simulate_outlier(99), grid=(-4, 4, 34))
    assert "1 students lie outside grid=" in repr(fit)
