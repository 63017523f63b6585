"""Plausible values against exact posteriors and simulated truth."""

import json
import zipfile

import numpy as np
import oracles
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import proficio as pf
from proficio.models.regression.result import get_fitted_model


@pytest.fixture(scope="module")
def fit():
    study = pf.simulate(
        3000, scales=["a", "b"], items=6, model="3pl", D=1.7, schools=50, weighted=True, seed=1
    )
    data = study.data.assign(
        sex=lambda frame: pd.Categorical.from_codes(frame["female"], ["m", "f"])
    )
    data.loc[:9, "x"] = np.nan
    data.loc[10:19, list(study.items["item"])] = np.nan
    scales = pd.DataFrame({"scale": ["a", "b"], "location": 250, "multiplier": 50, "weight": 0.5})
    return pf.latent_regression("composite ~ x + sex", study.replace(data=data, scales=scales))


def run_rank_uniformity_test(values, truth):
    ranks = (values < truth[:, None]).sum(axis=1)
    return stats.chisquare(np.bincount(ranks, minlength=values.shape[1] + 1))


@pytest.mark.parametrize("scales", [1, 3])
def test_the_truth_ranks_uniformly(scales):
    study = pf.simulate(
        40_000, scales=scales, items=6, model="3pl", D=1.7, correlation=0.85, seed=2
    )
    names = list(study.items["scale"].unique())
    fit = pf.latent_regression(" + ".join(names) + " ~ x + female", study)
    drawn = fit.draw(19, seed=1)
    for name in names:
        assert (
            run_rank_uniformity_test(
                drawn.values(name), study.data[f"true_{name}"].to_numpy()
            ).pvalue
            > 0.001
        )


def test_draws_follow_the_exact_posterior_and_the_normal_option_does_not():
    items = pd.DataFrame(
        {"item": list("pqrstu"), "scale": list("aaabbb"), "D": 1.7, "a": 1.8, "b": 1.0, "c": 0.25}
    )
    study = pf.simulate(2000, items=items, seed=3)
    fit = pf.latent_regression("a + b ~ 1", study)
    guessers = study.data.assign(p=1.0, q=1.0, r=1.0, s=1.0, t=0.0, u=1.0).head(20)
    theta = np.linspace(-6, 6, 601)
    first_student = pf.Study(guessers.head(1), items=study.items)
    log_likelihoods = [
        oracles.compute_scale_log_likelihoods(first_student, scale, theta) for scale in "ab"
    ]
    population = get_fitted_model(fit).population
    weights = oracles.compute_joint_weights(
        log_likelihoods, population.coefficients, population.covariance[0], theta
    )
    density = weights[0].sum(axis=1) / weights.sum()

    def compute_ks_distance(**options):
        drawn = fit.draw(5000, seed=1, study=guessers, fixed_coefficients=True, **options)
        cumulative = density.cumsum() - density / 2
        return stats.kstest(
            drawn.values("a").ravel(), lambda t: np.interp(t, theta, cumulative)
        ).statistic

    assert compute_ks_distance() < 0.006
    assert compute_ks_distance(posterior="normal") > 0.03


def test_every_row_is_kept_with_its_posterior(fit):
    drawn = fit.draw(400, seed=1)
    values = drawn.values("composite")
    assert dict(fit.dropped) == {"missing x": 10, "no responses": 10}
    assert np.isnan(values[:10]).all() and np.isfinite(values[10:]).all()
    assert_allclose(values, (drawn.values("a") + drawn.values("b")) / 2)
    posterior = fit.posterior()
    assert_allclose(posterior["composite_mean"][10:20], fit.predict()["composite"][10:20])
    assert_allclose(posterior["composite_sd"][10:20], fit.residual_sd["composite"])
    z = (values.mean(axis=1) - posterior["composite_mean"]) / posterior["composite_sd"] * 20
    assert z.std() == pytest.approx(1, abs=0.08)
    assert (values.std(axis=1) / posterior["composite_sd"]).mean() == pytest.approx(1, abs=0.01)


def test_one_draw_has_the_layout_of_many(fit):
    drawn = fit.draw(3, seed=1)
    redrawn = pf.latent_regression("composite ~ x", drawn).draw(1, seed=1)
    assert redrawn.values("a").shape == (3000, 1)
    assert [name for name in redrawn.data if name.startswith("a_pv")] == ["a_pv1"]


def test_one_seed_gives_the_same_values_on_any_threads(monkeypatch):
    study = pf.simulate(12_000, scales=3, items=6, schools=100, weighted=True, seed=4)
    drawn = []
    for threads in "13":
        monkeypatch.setenv("PROFICIO_THREADS", threads)
        fit = pf.latent_regression("scale1 + scale2 + scale3 ~ x", study)
        drawn.append(fit.draw(5, seed=9).values("scale2"))
    assert_array_equal(*drawn)
    assert not np.isin(fit.draw(5, seed=10).values("scale2"), drawn[0]).any()


def test_a_saved_fit_is_the_same_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.zip")
    loaded = pf.load(tmp_path / "fit.zip")
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.components(), fit.components())
    pd.testing.assert_frame_equal(
        loaded.draw(3, seed=1).data, fit.draw(3, seed=1).data, check_exact=True
    )
    assert [path.name for path in tmp_path.iterdir()] == ["fit.zip"]


def test_files_that_cannot_be_loaded(fit, tmp_path):
    fit.save(tmp_path / "fit.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "fit.zip").read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "later.zip", "w") as archive:
        archive.writestr("proficio.json", json.dumps({"format": 99, "written_by": "9.0"}))
    for name, message in {
        "cut": "damaged",
        "later": "Upgrade proficio",
        "absent": "Cannot read",
    }.items():
        with pytest.raises(pf.ProficioError, match=message):
            pf.load(tmp_path / f"{name}.zip")
