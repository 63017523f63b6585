"""Formula terms in fitted models: rows, weights, new data and saved files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.codebook import Variable

SAVED_DIRECTORY = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def study():
    study = pf.simulate(400, items=8, schools=20, icc=0.2, seed=1)
    data = study.data
    labels = {2: "low", 5: "middle", 9: "high"}
    code = np.random.default_rng(2).choice(list(labels), len(data))
    data = data.assign(
        weight=np.exp(data["x"]),
        partial=data["x"].where(data.index % 7 > 0) ** 2,
        code=code,
        books=pd.Categorical([labels[each] for each in code], list(labels.values())),
    )
    codebook = {"books": Variable(values=labels)}
    return study.replace(data=data, design=pf.Design(weight="weight"), codebook=codebook)


def fit_latent_regression(terms, study):
    return pf.latent_regression(f"theta ~ {terms}", study)


def fit_calibration(terms, study):
    return pf.calibrate(f"theta ~ {terms}", study).population


def fit_regression(terms, study):
    return pf.regress(f"true_theta ~ {terms}", study)


def fit_multilevel(terms, study):
    return pf.multilevel(f"true_theta ~ {terms} + (1 | school)", study, cluster_weight=1)


@pytest.mark.parametrize(
    "fit_model", [fit_latent_regression, fit_calibration, fit_regression, fit_multilevel]
)
def test_terms_equal_columns_computed_with_numpy(study, fit_model):
    data = study.data
    centred = data["x"] - np.average(data["x"], weights=data["weight"])
    variance = np.average(centred**2, weights=data["weight"]) * len(data) / (len(data) - 1)
    computed = study.assign(
        a=centred / np.sqrt(variance),
        b=data["partial"].fillna(0),
        c=data["partial"].isna().astype(float),
        d=((data["code"] == 5) | (data["female"] == 1)).astype(float),
        e=data["code"] ** 2,
    )
    model = fit_model(
        "scale(x) + where(isnan(partial), 0, partial) + isnan(partial) "
        "+ I(books == 5 | female == 1) + I(books ** 2)",
        study,
    )
    expected = fit_model("a + b + c + d + e", computed).table()
    assert dict(model.dropped) == {}
    assert_allclose(model.table()[["estimate", "se"]], expected[["estimate", "se"]], atol=1e-6)


def test_a_variable_excludes_only_the_rows_whose_term_is_missing(study):
    data = study.data
    expected = int((data["partial"].isna() & (data["female"] == 1)).sum())
    fit = fit_latent_regression("where(female == 1, partial, 0)", study)
    assert dict(fit.dropped) == {"missing partial": expected}
    assert fit.predict()["theta"].isna().sum() == expected


def test_new_data_keeps_the_centre_and_the_codes(study, tmp_path):
    fit = fit_latent_regression("center(x) + I(books >= 5) + partial.fillna(1)", study)
    fit.save(tmp_path / "fit.zip")
    mean = np.average(study.data["x"], weights=study.data["weight"])
    new = pd.DataFrame({"x": [mean, mean + 1], "books": ["low", "high"], "partial": [0, np.nan]})
    coefficients = fit.table()["estimate"].to_numpy()[:4]
    for model in (fit, pf.load(tmp_path / "fit.zip")):
        assert_allclose(model.predict(new)["theta"], [coefficients[0], coefficients.sum()])
    with pytest.raises(pf.ProficioError, match="has the level many"):
        fit.predict(new.assign(books="many"))


def test_a_model_saved_with_formula_version_1_keeps_its_predictions(tmp_path):
    """Its formula has each construct whose meaning differs between the versions."""
    expected = pd.read_csv(SAVED_DIRECTORY / "version-1.csv")
    loaded = pf.load(SAVED_DIRECTORY / "version-1.zip")
    loaded.save(tmp_path / "fit.zip")
    for fit in (loaded, pf.load(tmp_path / "fit.zip")):
        assert_allclose(fit.predict()["theta"], expected["prediction"], atol=1e-8)
        assert_allclose(fit.posterior()["theta_mean"], expected["posterior_mean"], atol=1e-6)
        errors = fit.draw(100, seed=1).values("theta").mean(axis=1) - expected["posterior_mean"]
        assert np.nanstd(errors / fit.posterior()["theta_sd"]) == pytest.approx(0.1, abs=0.03)


def test_simulated_effects_use_codes_and_refuse_missing_values():
    covariates = pd.DataFrame({"g": pd.Categorical([10, 30, 30]), "x": [1, np.nan, 2]})
    effects = {"g": 0.1, "(g == 30) + (g > 0)": 1}
    study = pf.simulate(covariates=covariates, effects=effects, sd=0, seed=1)
    assert_allclose(study.data["true_theta"], [2, 5, 5])
    with pytest.raises(pf.ProficioError, match="missing or infinite in 1 rows"):
        pf.simulate(covariates=covariates, effects={"x > 0": 1})
