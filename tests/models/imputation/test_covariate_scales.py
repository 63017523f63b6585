"""Scales as covariates, against fits pooled by hand and simulated truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proficio as pf
from proficio.cli import main

PV_COUNT = 5
FORMULA = "enjoyment ~ science + female"


def simulate_scales(student_count, effects, seed=1, **design):
    """True enjoyment depends on true science by `effects`. Its graded items start with `q_`."""
    science = pf.simulate(student_count, scales="science", items=8, seed=[seed, 0], **design)
    enjoyment = pf.simulate(
        scales="enjoyment",
        items=6,
        model="grm",
        covariates=science.data[["true_science", "female"]],
        effects=effects,
        sd=0.8,
        seed=[seed, 1],
    )
    items = enjoyment.items.assign(item="q_" + enjoyment.items["item"])
    responses = enjoyment.data[enjoyment.items["item"]].add_prefix("q_")
    return science.replace(
        data=pd.concat([science.data, responses], axis=1),
        items=pd.concat([science.items, items], ignore_index=True),
    )


def draw_values(formula, study):
    return pf.latent_regression(formula, study).draw(PV_COUNT, seed=2)


def fit_each_value(formula, study, **options):
    return [
        pf.latent_regression(formula, study.replace(plausible={}).assign(science=values), **options)
        for values in study.values("science").T
    ]


def get_estimates(fit):
    return fit.table().set_index("term")["estimate"]


@pytest.fixture(scope="module")
def published():
    """PVs from a model with both scales, without their provenance."""
    study = simulate_scales(900, {"true_science": 0.5}, schools=30, icc=0.2, weighted=True)
    drawn = draw_values("science + enjoyment ~ female", study)
    return drawn.replace(plausible={"science": drawn.plausible["science"]}, conditioning={})


@pytest.fixture(scope="module")
def fit(published):
    return pf.latent_regression(FORMULA, published)


@pytest.fixture(scope="module")
def separate_fits(published):
    return fit_each_value(FORMULA, published)


@pytest.fixture(scope="module")
def unconditioned():
    study = simulate_scales(12_000, {"true_science": 0.5, "female": -0.2})
    return draw_values("science ~ female", study)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        (FORMULA, {"variance": "robust", "group": "female"}),
        (FORMULA, {"cluster": "school"}),
        ("enjoyment ~ scale(science) * female + I(science > 0)", {}),
    ],
)
def test_pooled_table_and_covariance_follow_rubins_rules(published, formula, options):
    pooled = pf.latent_regression(formula, published, **options)
    fits = fit_each_value(formula, published, **options)
    estimates = np.array([get_estimates(each) for each in fits])
    covariance = np.mean([each.covariance() for each in fits], axis=0)
    covariance += (1 + 1 / PV_COUNT) * np.cov(estimates.T)
    assert_allclose(get_estimates(pooled), estimates.mean(axis=0), atol=1e-4)
    assert_allclose(pooled.covariance(), covariance, atol=1e-2 * covariance.diagonal().min())
    assert_allclose(pooled.table()["se"], np.sqrt(covariance.diagonal()), rtol=5e-3)


def test_degrees_of_freedom_include_the_imputation_variance(published):
    pooled = pf.latent_regression(FORMULA, published, variance="model")
    rows = pd.concat(
        each.table().query("term == 'science'")
        for each in fit_each_value(FORMULA, published, variance="model")
    )
    within, between = (rows["se"] ** 2).mean(), (1 + 1 / PV_COUNT) * rows["estimate"].var()
    sampling_dof = rows["dof"].mean()
    expected = (within + between) ** 2 / (within**2 / sampling_dof + between**2 / (PV_COUNT - 1))
    row, test = pooled.table().iloc[1], pooled.test("science").table().iloc[0]
    assert expected < sampling_dof / 2
    assert_allclose([row["dof"], test["df2"]], expected, rtol=1e-3)
    assert_allclose(test["chi2"], row["t"] ** 2)


def test_components_are_pooled(fit, separate_fits):
    rows = pd.DataFrame([each.components().iloc[1] for each in separate_fits])
    variance = (rows["se"] ** 2).mean() + (1 + 1 / PV_COUNT) * rows["estimate"].var()
    row = fit.components().iloc[1]
    assert row["parameter"] == "variance"
    assert_allclose([row["estimate"], row["se"] ** 2], [rows["estimate"].mean(), variance], 1e-4)


def test_predictions_and_posteriors_average_over_the_values(fit, separate_fits):
    assert_allclose(fit.predict(), np.mean([f.predict() for f in separate_fits], axis=0), atol=1e-5)
    means, sds = (
        np.array([each.posterior()[name] for each in separate_fits])
        for name in ("enjoyment_mean", "enjoyment_sd")
    )
    posterior = fit.posterior()
    assert_allclose(posterior["enjoyment_mean"], means.mean(axis=0), atol=1e-4)
    assert_allclose(posterior["enjoyment_sd"] ** 2, (sds**2).mean(0) + means.var(0), atol=1e-4)
    girls = fit.study.subset("female == 1")
    assert_allclose(fit.posterior(girls), posterior.loc[girls.data.index], atol=1e-4)


def test_predict_takes_the_scale_as_one_column(fit):
    predicted = fit.predict(pd.DataFrame({"science": [0, 2], "female": 0}))["enjoyment"]
    assert_allclose(
        predicted, get_estimates(fit)["Intercept"] + [0, 2 * get_estimates(fit).science]
    )
    with pytest.raises(pf.ProficioError, match="lack the covariate 'science'"):
        fit.predict(pd.DataFrame({"female": [0]}))


def test_each_new_value_is_paired_with_its_covariate_value(unconditioned):
    fit = pf.latent_regression(FORMULA, unconditioned)
    drawn = fit.draw(2 * PV_COUNT, seed=1)
    assert "science" not in drawn.variables
    assert_array_equal(drawn.values("science"), fit.study.values("science"))
    correlations = np.corrcoef(drawn.values("enjoyment").T, drawn.values("science").T)
    assert_array_equal(correlations[:10, 10:].argmax(axis=1), np.arange(10) % PV_COUNT)
    regression = pf.regress(FORMULA, drawn)
    assert_allclose(get_estimates(regression), get_estimates(fit), atol=0.015)


def test_saved_fit_gives_the_same_results(fit, tmp_path):
    fit.save(tmp_path / "fit.zip")
    for loaded in (pf.load(tmp_path / "fit.zip"), pickle.loads(pickle.dumps(fit))):
        assert str(loaded) == str(fit)
        assert loaded.table().equals(fit.table())
        assert_allclose(*(each.draw(3, seed=1).values("enjoyment") for each in (loaded, fit)))
    assert "Pooled by Rubin's rules over the 5 plausible values of science." in str(fit)


def test_row_without_one_value_is_left_out_of_every_fit(published):
    data = published.data
    data.loc[:9, published.plausible["science"][2]] = np.nan
    fit = pf.latent_regression(FORMULA, published.replace(data=data))
    assert dict(fit.dropped) == {"missing science": 10}
    assert np.isnan(fit.draw(3, seed=1).values("enjoyment")).sum(axis=0).tolist() == [10] * 3


def test_unconditioned_values_are_redrawn(unconditioned):
    stored = pf.latent_regression(FORMULA, unconditioned, recondition=False)
    assert get_estimates(stored)["science"] < 0.4
    assert "coefficients are biased" in str(stored)
    fit = pf.latent_regression(FORMULA, unconditioned)
    expected = pf.latent_regression("enjoyment ~ true_science + female", unconditioned)
    assert_allclose(get_estimates(fit), get_estimates(expected), atol=0.025)
    assert "not conditioned on the responses on enjoyment, so they were redrawn" in str(fit)
    assert fit.table().equals(pf.latent_regression(FORMULA, unconditioned).table())
    assert "redrawn" not in str(pf.latent_regression(FORMULA, fit.study))


def test_nonlinear_terms_are_recovered():
    effects = {"true_science": 0.5, "true_science * female": 0.3, "true_science ** 2": 0.15}
    study = draw_values("science ~ female", simulate_scales(8000, effects))
    estimates = get_estimates(
        pf.latent_regression("enjoyment ~ science * female + I(science ** 2)", study)
    )
    assert_allclose(estimates[["science", "science:female"]], [0.5, 0.3], atol=0.06)
    assert_allclose(estimates["I(science ** 2)"], 0.15, atol=0.025)


def test_redraw_takes_a_spline_and_keeps_the_values_of_incomplete_rows():
    study = simulate_scales(500, {"true_science": 0.5}).assign(z=lambda data: data.x[10:])
    study = pf.latent_regression("science ~ 1", study).draw(2, seed=1)
    fit = pf.latent_regression("enjoyment ~ bs(science, df=3) + z", study)
    is_unchanged = (fit.study.values("science") == study.values("science")).all(axis=1)
    assert np.flatnonzero(is_unchanged).tolist() == list(range(10))
    predicted = fit.predict(pd.DataFrame({"science": [-1, 1], "z": 0}))["enjoyment"]
    assert_allclose(np.diff(predicted), 2 * 0.5, atol=0.3)


def test_published_values_are_redrawn_for_joined_items(unconditioned):
    names = unconditioned.items.query("scale == 'enjoyment'")["item"].tolist()
    items = unconditioned.items
    # The agency's item parameters are unknown, so they are recovered.
    items.loc[items["scale"] == "science", ["a", "b"]] = np.nan
    study = pf.Study(unconditioned.data.drop(columns=names), plausible=unconditioned.plausible)
    study = study.join(unconditioned.data[["id", *names]], on="id").replace(items=items)
    fit = pf.latent_regression(FORMULA, study)
    assert_allclose(get_estimates(fit)["science"], 0.5, atol=0.04)
    assert "of science were recovered" in str(fit)
    without_responses = study.replace(items=items.query("scale == 'enjoyment'"))
    with pytest.raises(pf.ProficioError, match=r"responses on science.*recondition=False"):
        pf.latent_regression(FORMULA, without_responses)


def test_invalid_uses_are_rejected(published, fit):
    with pytest.raises(pf.ProficioError, match="science is on both sides"):
        pf.latent_regression("enjoyment + science ~ I(Science ** 2)", published)
    with pytest.raises(pf.ProficioError, match="'enjoyment' is a scale without plausible values"):
        pf.latent_regression("science ~ enjoyment", published)
    with pytest.raises(pf.ProficioError, match="determined for only some values of science"):
        cut = np.sort(published.values("science").max(axis=0))[-2:].mean()
        pf.latent_regression(f"enjoyment ~ I(science > {cut})", published)
    with pytest.raises(pf.ProficioError, match=r"no single likelihood.*fit\.test"):
        pf.compare(fit, pf.latent_regression("enjoyment ~ female", published))
    with pytest.raises(pf.ProficioError, match="calibrate takes no scale as a covariate"):
        pf.calibrate(FORMULA, published)
    with pytest.raises(pf.ProficioError, match="student figure needs one value of science"):
        fit.plot("student")
    with pytest.raises(pf.ProficioError, match="must be 1 or more"):
        fit.draw(0)


def test_composite_and_its_subscale_are_rejected(primer):
    for formula in ("algebra ~ composite", "composite ~ algebra"):
        with pytest.raises(pf.ProficioError, match=r"algebra is .*on both sides"):
            pf.latent_regression(formula, primer)


def test_fit_command_pools_and_draws(published, fit, tmp_path, capsys):
    published.write(path := tmp_path / "study.parquet")
    main(["fit", str(path), FORMULA, "--out", str(tmp_path / "new.parquet"), "--seed", "1"])
    assert str(fit) in capsys.readouterr().out
    drawn = pf.read(tmp_path / "new.parquet")
    assert_allclose(drawn.values("enjoyment"), fit.draw(seed=1).values("enjoyment"))


def test_pisa_questionnaire_scale_matches_separate_fits(reference):
    names = [f"ST094Q0{number}NA" for number in range(1, 6)]
    study = pf.read(reference / "pisa" / "2015_tur", columns=[*names, "ST004D01T"])
    study = study.assign(**{f"enjoy{k}": study.codes(name) - 1 for k, name in enumerate(names)})
    items = pd.DataFrame({"item": [f"enjoy{k}" for k in range(5)], "scale": "enjoyment"})
    study = pf.calibrate("enjoyment ~ 1", study.replace(items=items), model="grm").study
    formula = "enjoyment ~ science + ST004D01T"
    pooled = pf.latent_regression(formula, study, variance="robust")
    fits = fit_each_value(formula, study, variance="robust")
    assert len(fits) == 10
    assert_allclose(get_estimates(pooled), np.mean([get_estimates(f) for f in fits], axis=0), 1e-4)
    assert pooled.test("science").p < 0.001
