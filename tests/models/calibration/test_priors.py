"""Priors, and the limits on items whose likelihood has no finite maximum."""

import numpy as np
import pytest
from model_helpers import (
    remove_parameters,
)
from numpy.testing import assert_allclose
from oracles import compute_marginal_logliks
from scipy.special import expit

import proficio as pf

STUDENT_COUNT = 600
ROW_INDEX = np.arange(STUDENT_COUNT)


@pytest.fixture(scope="module")
def study():
    return pf.simulate(STUDENT_COUNT, items=10, effects={}, seed=2)


def calibrate_with_items(study, model="2pl", **columns):
    return pf.calibrate("theta ~ 1", remove_parameters(study, **columns), model=model)


def test_perfect_separation_stops_at_a_limit(study):
    calibration = calibrate_with_items(
        study, separating=study.data[list(study.items["item"])].sum(axis=1) > 5
    )
    separating = calibration.items.iloc[-1]
    assert calibration.converged and separating["a"] == pytest.approx(10, abs=0.1)
    assert np.isnan(separating["se_a"]) and calibration.items["se_a"][:-1].notna().all()
    assert "slope of separating is very steep" in str(calibration)


def test_a_wrong_key_is_named(study):
    wrong = np.random.default_rng(0).random(STUDENT_COUNT) < expit(-1.2 * study.data["true_theta"])
    calibration = calibrate_with_items(study, wrong=wrong)
    assert calibration.items["a"].iloc[-1] == pytest.approx(
        -1.2, abs=3 * calibration.items["se_a"].iloc[-1]
    )
    assert "slope of wrong is negative" in str(calibration)
    with_guessing = calibrate_with_items(study, "3pl", wrong=wrong)
    assert with_guessing.converged and with_guessing.items["b"].iloc[-1] < 10.1
    assert "wrong hardly rise above guessing" in str(with_guessing)


@pytest.mark.parametrize("model", ["rasch", "2pl", "3pl"])
def test_extreme_items_do_not_change_the_others(study, model):
    rare = np.where(ROW_INDEX < 3, ROW_INDEX > 0, np.nan)
    calibration = calibrate_with_items(
        study, model, easy=ROW_INDEX != 7, hard=ROW_INDEX == 8, below=ROW_INDEX % 20 == 0, rare=rare
    )
    assert calibration.converged and np.isfinite(calibration.items[["a", "b"]]).all(axis=None)
    baseline = calibrate_with_items(study, model).items
    assert ((calibration.items["b"][:10] - baseline["b"]).abs() < 0.5 * baseline["se_b"]).all()


@pytest.mark.parametrize("model", ["rasch", "2pl", "3pl"])
def test_tiny_samples_converge_to_finite_values(model):
    for seed in range(5):
        calibration = pf.calibrate("theta ~ 1", pf.simulate(15, items=5, model=model, seed=seed))
        assert calibration.converged and calibration.items["a"].abs().max() < 10.1


def test_priors_can_be_set_and_removed():
    study = pf.simulate(2000, items=10, model="3pl", effects={}, seed=4)
    narrow_priors = {"a": ("normal", 1.2, 0.001), "c": ("beta", 25_000, 75_000)}
    default, unconstrained, constrained = (
        pf.calibrate("theta ~ 1", study, priors=priors)
        for priors in ("default", None, narrow_priors)
    )
    assert unconstrained.converged and unconstrained.loglik > default.loglik > constrained.loglik
    assert_allclose(constrained.items[["a", "c"]], [[1.2, 0.25]] * 10, atol=0.002)
    assert "beta(5, 17)" in str(default) and "Priors" not in str(unconstrained)


def test_guessing_without_priors_reaches_a_maximum_at_zero():
    study = remove_parameters(pf.simulate(600, items=6, effects={}, seed=5))
    calibration = pf.calibrate("theta ~ 1", study, model="3pl", priors=None)
    items, data = calibration.items, study.data
    assert calibration.converged
    assert (items["c"] < 1e-4).any()
    assert (items["se_c"].isna() == (items["c"] < 1e-4)).all()
    assert "is 0, its lower bound" in str(calibration)
    assert items[["se_a", "se_b"]].notna().all(axis=None)

    def compute_loglik(values):
        rows = items.assign(a=values[:, 0], b=values[:, 1], c=values[:, 2]).to_dict("records")
        return compute_marginal_logliks(rows, data).sum()

    estimates = items[["a", "b", "c"]].to_numpy()
    assert compute_loglik(estimates) == pytest.approx(calibration.loglik, abs=1e-3)
    for step in 0.005 * np.eye(estimates.size).reshape(-1, *estimates.shape):
        for moved in (estimates + step, estimates - step):
            if (moved[:, 2] >= 0).all():
                assert compute_loglik(moved) < compute_loglik(estimates) + 1e-5
