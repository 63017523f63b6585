"""Plausible values from models with clusters, against the simulated truth."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import replace_design
from numpy.testing import assert_allclose

import proficio as pf


def estimate_covariances(values, size):
    """Return the ANOVA covariances within and between schools of `size` consecutive rows."""
    by_school = values.reshape(-1, size, values.shape[1])
    centred = (by_school - by_school.mean(axis=1, keepdims=True)).reshape(values.shape)
    within = centred.T @ centred / (len(values) - len(by_school))
    return np.array([within, np.cov(by_school.mean(axis=1).T) - within / size])


def estimate_pv_covariances(drawn, scales, size):
    values = np.stack([drawn.values(scale).T for scale in scales], axis=2)
    return np.mean([estimate_covariances(draw, size) for draw in values], axis=0)


def compute_icc(covariances):
    return (covariances[1] / covariances.sum(axis=0)).diagonal()


def test_two_level_analysis_recovers_the_intraclass_correlation():
    study = replace_design(
        pf.simulate(20_000, items=10, schools=1000, icc=0.25, effects={}, seed=1)
    )
    truth = compute_icc(estimate_covariances(study.data[["true_theta"]].to_numpy(), 20)).item()
    drawn = pf.latent_regression("theta ~ 1", study, cluster="school").draw(5, seed=1)
    assert compute_icc(estimate_pv_covariances(drawn, ["theta"], 20)).item() == pytest.approx(
        truth, abs=0.01
    )
    single_level_draws = pf.latent_regression("theta ~ 1", study).draw(5, seed=1)
    assert (
        compute_icc(estimate_pv_covariances(single_level_draws, ["theta"], 20)).item()
        < truth - 0.08
    )


def test_several_scales_keep_both_covariance_matrices():
    study = replace_design(
        pf.simulate(8000, scales=3, items=15, blocks=3, schools=400, icc=0.3, seed=2)
    )
    scales = list(study.items["scale"].unique())
    truth = estimate_covariances(study.data[[f"true_{scale}" for scale in scales]].to_numpy(), 20)
    fit = pf.latent_regression(" + ".join(scales) + " ~ x + female", study, cluster="school")
    assert_allclose(estimate_pv_covariances(fit.draw(5, seed=1), scales, 20), truth, atol=0.05)
    theta = study.data[[f"true_{scale}" for scale in scales]].to_numpy()
    x = np.column_stack([np.ones(len(theta)), study.data[["x", "female"]].to_numpy(float)])
    between = estimate_covariances(theta - x @ np.linalg.lstsq(x, theta)[0], 20)[1]
    sd = np.sqrt(between.diagonal())
    assert_allclose(fit.cluster_correlation, between / np.outer(sd, sd), atol=0.03)


@pytest.mark.parametrize("scales", [1, 2])
def test_draws_follow_the_posteriors(scales):
    study = replace_design(pf.simulate(200, scales=scales, items=8, schools=20, icc=0.4, seed=3))
    names = list(study.items["scale"].unique())
    fit = pf.latent_regression(" + ".join(names) + " ~ x", study, cluster="school")
    values = fit.draw(100, seed=1, fixed_coefficients=True).values(names[0])
    posterior = fit.posterior()
    mean, sd = (posterior[[f"{names[0]}_{moment}"]].to_numpy() for moment in ("mean", "sd"))
    z = (values - mean) / sd
    assert z.mean() == pytest.approx(0, abs=0.03)
    assert z.std() == pytest.approx(1, abs=0.02)
    assert (100 * z.mean(axis=1) ** 2).mean() == pytest.approx(1, abs=0.3)


def test_new_students_and_groups():
    def simulate_country(name, sd, seed):
        study = pf.simulate(
            4000, items=items, schools=200, icc=0.25 / sd**2, sd=sd, effects={}, seed=seed
        )
        return study.data.assign(country=name)

    items = pf.simulate(2, items=15, seed=1).items
    old, new = (
        pf.Study(
            pd.concat(
                [simulate_country("A", 1.0, k), simulate_country("B", 1.4, k + 1)],
                ignore_index=True,
            ),
            items=items,
        )
        for k in (1, 3)
    )
    fit = pf.latent_regression("theta ~ 1", old, cluster="school", group="country")
    drawn = fit.draw(5, seed=1, study=new)
    for name in "AB":
        part = drawn.subset(f"country == '{name}'")
        truth = estimate_covariances(part.data[["true_theta"]].to_numpy(), 20)
        assert_allclose(estimate_pv_covariances(part, ["theta"], 20), truth, atol=0.03, rtol=0.03)
    assert np.isfinite(fit.draw(1, seed=1, study=new.data[:1]).values("theta")).all()


@pytest.mark.parametrize("fit_model", [pf.latent_regression, pf.calibrate])
def test_save_and_load(fit_model, tmp_path):
    study = pf.simulate(300, scales=2, items=6, schools=30, icc=0.3, weighted=True, seed=1)
    study = study.assign(
        size="school % 4", upper="1 + school % 3", name=[f"s{k}" for k in study.data["school"]]
    )
    options = {"cluster": "name", "cluster_predictors": ["size"], "cluster_weight": "upper"}
    result = fit_model("scale1 + scale2 ~ x", study, scaling="effective", **options)
    result.save(tmp_path / "model.zip")
    loaded = pf.load(tmp_path / "model.zip")
    assert str(loaded) == str(result)
    first, second = (
        (model if isinstance(model, pf.Fit) else model.population) for model in (result, loaded)
    )
    pd.testing.assert_frame_equal(first.components(), second.components())
    pd.testing.assert_frame_equal(first.clusters, second.clusters)
    assert_allclose(*(fit.draw(2, seed=1).values("scale1") for fit in (first, second)), atol=1e-4)
