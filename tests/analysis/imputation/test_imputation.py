"""Imputing covariates, declaring imputations, and pooling over them."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import (
    assert_estimates_match,
    pool_brute_force,
    simulate_study,
    solve_least_squares,
)
from numpy.testing import assert_allclose
from scipy.special import softmax

import proficio as pf
from proficio.analysis.imputation.conditional_draws import MultinomialRegression


def remove_values(study, *names):
    """Return `study` without a quarter of each variable, mostly among low scores."""
    generator, data = np.random.default_rng(1), study.data
    probability = np.where(data["m1"] < data["m1"].median(), 0.4, 0.1)
    masked = {name: data[name].mask(generator.random(len(data)) < probability) for name in names}
    return study.replace(data=data.assign(**masked))


@pytest.fixture(scope="module")
def incomplete():
    return remove_values(simulate_study(zones=6, countries=("A", "B")), "age", "sex", "books")


@pytest.fixture(scope="module")
def imputed(incomplete):
    return pf.impute_covariates(["age", "SEX", "books"], incomplete, seed=1)


def get_imputation(frame, name):
    """Return the imputation that goes with the PV in the frame of `pool_brute_force`."""
    return frame[f"{name}_imp{next(k for k in (1, 2, 3) if frame['math'].equals(frame[f'm{k}']))}"]


def test_observed_values_and_types_are_kept(incomplete, imputed):
    assert not incomplete.imputed and "age_imp1" not in incomplete.data
    for name, columns in imputed.imputed.items():
        original = incomplete.column(name)
        assert len(columns) == 3 and imputed.column(name).equals(original)
        for column in map(imputed.column, columns):
            assert column.dtype == original.dtype and column.notna().all()
            assert (column == original)[original.notna()].all()
        assert not imputed.column(columns[0]).equals(imputed.column(columns[1]))


def test_seed_determines_the_imputations(incomplete, imputed):
    assert pf.impute_covariates(["age", "sex", "books"], imputed, seed=1).data.equals(imputed.data)
    first, second = (pf.impute_covariates("age", incomplete, seed=seed).data for seed in (1, 2))
    assert not first.equals(second)


def test_regression_pairs_each_imputation_with_its_pv(imputed):
    def fit_model(frame, weights):
        columns = [
            np.ones(len(frame)),
            get_imputation(frame, "sex") == "boy",
            get_imputation(frame, "age") ** 2,
        ]
        return solve_least_squares(np.column_stack(columns), frame["math"], weights)

    expected = pool_brute_force(fit_model, imputed)
    assert_estimates_match(pf.regress("math ~ sex + I(age ** 2)", imputed), expected, rtol=1e-6)
    assigned = imputed.assign(square="age ** 2")
    assert_estimates_match(pf.regress("math ~ sex + square", assigned), expected, rtol=1e-6)


def test_groups_and_subsets_follow_each_imputation(imputed):
    def compute_mean(frame, weights):
        return np.average(frame["math"], weights=weights * (get_imputation(frame, "sex") == "boy"))

    estimate, variance = pool_brute_force(compute_mean, imputed)
    for table in (
        pf.mean("math", imputed, by="sex").table()[1:],
        pf.mean("math", imputed.subset("sex == 'boy'")).table(),
    ):
        assert_allclose(table[["estimate", "se"]], [[estimate.item(), np.sqrt(variance.item())]])


def test_every_statistic_uses_all_rows(analyze, imputed):
    assert (analyze(imputed).table()["n"] == len(imputed)).all()


@pytest.mark.parametrize("extension", ["parquet", "csv", "sav"])
def test_imputations_survive_write_and_read(imputed, tmp_path, extension):
    path = tmp_path / f"study.{extension}"
    imputed.write(path)
    formula = "math ~ age + sex"
    expected = pf.regress(formula, imputed).table()[["estimate", "se"]]
    for study in (pf.read(path), pf.read(path, columns=["age", "sex"])):
        assert_allclose(pf.regress(formula, study).table()[["estimate", "se"]], expected)


def test_declared_imputations_follow_rubins_rules():
    data = pd.DataFrame({"a": [1.0, 2, 3, 4], "b": [1.0, 2, 3, 8], "c": [1.0, 2, 3, 6]})
    study = pf.Study(data, imputed={"x": ["a", "b", "c"]})
    assert study.column("x").isna().tolist() == [False, False, False, True]
    variance = (data.var() / 4).mean() + 4 / 3 * data.mean().var()
    assert_allclose(pf.mean("x", study).table()[["estimate", "se"]], [[3, np.sqrt(variance)]])
    with pytest.raises(pf.ProficioError, match="at least 2 distinct columns"):
        pf.Study(data, imputed={"x": ["a"]})


def test_unlisted_and_jointly_missing_variables_do_not_bias_the_slopes():
    """`z` must be in the model, and `proxy` is of no use, since it is missing where `x` is."""
    generator = np.random.default_rng(2)
    z, noise, error, proxy_error = generator.standard_normal((4, 20_000))
    x = 0.6 * z + 0.8 * noise
    y = 0.5 * x - 0.5 * z + error
    is_missing = generator.random(len(x)) < np.where(y < 0, 0.45, 0.05)
    data = pd.DataFrame({"x": x, "proxy": x + 0.2 * proxy_error})
    data.loc[is_missing] = np.nan
    study = pf.Study(data.assign(z=z, pv1=y, pv2=y), plausible={"y": ["pv1", "pv2"]})
    table = pf.regress("y ~ x + z", pf.impute_covariates("x", study, seed=1)).table()
    assert_allclose(table["estimate"], [0, 0.5, -0.5], atol=0.025)


def test_school_variable_stays_constant_and_absent_country_stays_missing():
    study = simulate_study(countries=("A", "B"))
    data = study.data
    size = data["school_w"].mask((data["school"] % 5 == 0) | (data["country"] == "B"))
    study = study.replace(data=data.drop(columns="school_w").assign(size=size))
    with pytest.warns(pf.ProficioWarning, match="336 values of size stay missing"):
        data = pf.impute_covariates("size", study, seed=1).data
    counts = data.groupby(["country", "school"])["size_imp2"].nunique()
    assert (counts["A"] == 1).all() and (counts["B"] == 0).all()


@pytest.fixture(scope="module")
def measured():
    """A study with responses and no PVs, in which half of x is missing."""
    study = pf.simulate(4000, items=6, effects={"x": 0.7}, seed=3)
    data = study.data.drop(columns="true_theta")
    return study, study.replace(data=data.assign(x=data["x"].where(data["id"] % 2 == 0)))


def test_latent_regression_pools_and_reloads(measured, tmp_path):
    complete, study = measured
    imputed = pf.impute_covariates("x", study, n=4, seed=1)
    fit = pf.latent_regression("theta ~ x", imputed)
    singles = [
        pf.latent_regression("theta ~ x", study.assign(x=imputed.column(name).to_numpy())).table()
        for name in imputed.imputed["x"]
    ]
    estimates, errors = (np.array([each[key] for each in singles]) for key in ("estimate", "se"))
    variance = (errors**2).mean(axis=0) + 1.25 * estimates.var(axis=0, ddof=1)
    assert_allclose(fit.table()["estimate"], estimates.mean(axis=0), atol=1e-4)
    assert_allclose(fit.table()["se"], np.sqrt(variance), rtol=1e-2)
    expected = pf.latent_regression("theta ~ x", complete).table()["estimate"][1]
    assert fit.table()["estimate"][1] == pytest.approx(expected, abs=0.05)
    fit.save(tmp_path / "fit.zip")
    loaded = pf.load(tmp_path / "fit.zip")
    assert_allclose(loaded.table()["se"], fit.table()["se"])
    assert_allclose(loaded.predict(imputed), fit.predict())


def test_reconditioning_redraws_each_pv_conditional_on_its_imputation(measured):
    complete, study = measured
    drawn = pf.latent_regression("theta ~ 1", study).draw(4, seed=1)
    imputed = pf.impute_covariates("x", drawn, seed=1)
    assert np.array_equal(imputed.values("theta"), drawn.values("theta"))
    expected = pf.latent_regression("theta ~ x", complete).table()["estimate"][1]
    assert pf.regress("theta ~ x", imputed).table()["estimate"][1] == pytest.approx(
        expected, abs=0.05
    )


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ("math", {}, "is a scale"),
        ("aeg", {}, "Did you mean age"),
        ("w", {}, "column of the sample design"),
        ("log(age)", {}, "Only stored variables"),
        ("age", {"n": 4}, "at most 3"),
        ("age", {"predictors": "age * 2"}, "reads a scale or a variable that is imputed"),
        ([], {}, "variables is empty"),
    ],
)
def test_invalid_arguments_are_refused(incomplete, variables, options, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.impute_covariates(variables, incomplete, **options)


def simulate_incomplete_columns(**design):
    """Return the complete data, and a study that lacks 30% of `x` and `band` at random."""
    generator = np.random.default_rng(4)
    x, error, noise = generator.standard_normal((3, 4000))
    data = pd.DataFrame({"x": x, "band": np.digitize(x + noise, [-1, 1]), "z": noise})
    data = data.assign(pv1=x + error, pv2=x + error, stratum=1, psu=np.arange(4000) % 80)
    incomplete = data.copy()
    for name in ("x", "band"):
        incomplete[name] = data[name].mask(generator.random(4000) < 0.3)
    return data, pf.Study(incomplete, plausible={"y": ["pv1", "pv2"]}, design=pf.Design(**design))


def test_a_single_stratum_does_not_reveal_the_observed_values():
    """The mean of a stratum's other rows determines a row's own value."""
    data, study = simulate_incomplete_columns(strata="stratum", psu="psu")
    imputed = pf.impute_covariates(["x", "band"], study, seed=1, predictors=[]).data
    for name in ("x", "band"):
        is_missing = imputed[name].isna()
        draws, expected = imputed[f"{name}_imp1"][is_missing], data[name][is_missing]
        assert draws.std() == pytest.approx(expected.std(), rel=0.07)
        assert draws.corr(data["pv1"]) == pytest.approx(expected.corr(data["pv1"]), abs=0.06)


def test_a_formula_names_the_variables_and_the_predictors():
    _, study = simulate_incomplete_columns()
    imputed = pf.impute_covariates("y ~ I(x ** 2) + C(band) * z", study, seed=1, predictors=[])
    assert list(imputed.imputed) == ["x", "band"]
    assert imputed.notes[-1].endswith("the design, z.")
    with pytest.raises(pf.ProficioError, match="No variable of 'y ~ z' has a missing value"):
        pf.impute_covariates("y ~ z", study)


def test_labelled_codes_are_categories_and_routing_variables_are_no_predictors():
    data, study = simulate_incomplete_columns()
    job = (data["psu"] % 9 * 10).mask(data["z"] > 1)
    study = study.assign(job=job, route=np.where(job.isna(), "skipped", "asked"))
    labels = {code: f"Job {code}" for code in range(0, 90, 10)}
    study = study.replace(codebook={"job": pf.Variable("Job", labels)})
    imputed = pf.impute_covariates("job", study, seed=1, recondition=False)
    assert set(imputed.data["job_imp1"]) == set(labels)
    assert "route" not in imputed.notes[-1]


def test_multinomial_draws_follow_the_true_probabilities():
    generator = np.random.default_rng(5)
    matrix = np.column_stack([np.ones(40_000), generator.standard_normal((40_000, 2))])
    matrix[20_000:, 1:] = [1, -1]
    logits = matrix @ np.array([[0, -1, -3], [0, 1, 2], [0, 0.5, -1]])
    values = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)[:20_000]
    model = MultinomialRegression(matrix.astype(np.float32), values, np.ones(20_000), 15_000)
    draws = model.draw_values(np.ones(3, bool), generator)
    assert_allclose(np.bincount(draws) / 20_000, softmax(logits[-1]), atol=0.02)
