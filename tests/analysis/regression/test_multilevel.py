"""Two-level models, against the full likelihood and closed forms."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import simulate_study
from numpy.testing import assert_allclose
from scipy import optimize

import proficio as pf
from proficio.runtime.progress import use_progress_listener


@pytest.fixture(scope="module")
def slope_study():
    """Schools that differ in their slope too."""
    study = simulate_study(zones=15, size=10, countries=["A"]).assign(x="age - 14")
    slope = np.random.default_rng(5).normal(0, 0.4, 30)[study.data["school"]]
    return study.assign(y=lambda frame: (frame["m1"] - 500) / 60 + slope * frame["x"])


def compute_logliks(parameters, data):
    """Each school's weighted log-likelihood, from its full covariance matrix."""
    beta, between, residual = (
        parameters[:2],
        np.array([parameters[2:4], parameters[3:5]]),
        parameters[5],
    )
    logliks = []
    for x, y, within, weight in data:
        covariance = x @ between @ x.T + np.diag(residual / within)
        e = y - x @ beta
        value = np.linalg.slogdet(2 * np.pi * covariance)[1] + e @ np.linalg.solve(covariance, e)
        value += ((within - 1) * np.log(2 * np.pi * residual) + np.log(within)).sum()
        logliks.append(-weight * value / 2)
    return np.array(logliks)


def test_random_slopes_against_the_full_likelihood(slope_study):
    fit = pf.multilevel(
        "y ~ x + (1 + x | school)", slope_study, cluster_weight="school_w", scaling="none"
    )
    data = [
        (
            np.c_[np.ones(10), frame.x],
            frame.y.to_numpy(),
            (frame.w / frame.school_w).to_numpy(),
            frame.school_w.mean(),
        )
        for _, frame in slope_study.data.groupby("school")
    ]
    parameters, steps = fit.table()["estimate"].to_numpy(), 1e-4 * np.eye(6)

    def compute_scores(parameters):
        return (
            np.array(
                [
                    compute_logliks(parameters + h, data) - compute_logliks(parameters - h, data)
                    for h in steps
                ]
            ).T
            / 2e-4
        )

    hessian = optimize.approx_fprime(
        parameters, lambda parameters: compute_scores(parameters).sum(axis=0), 1e-5
    )
    assert_allclose(fit.loglik, compute_logliks(parameters, data).sum())
    assert np.abs(np.linalg.solve(hessian, compute_scores(parameters).sum(axis=0))).max() < 1e-6
    assert np.linalg.eigvalsh(hessian).max() < 0
    full_influence = np.linalg.solve(hessian, compute_scores(parameters).T)
    fixed_influence = np.linalg.solve(hessian[:2, :2], compute_scores(parameters)[:, :2].T)
    expected = np.sqrt((np.r_[fixed_influence, full_influence[2:]] ** 2).sum(axis=1) * 30 / 29)
    assert_allclose(fit.table()["se"], expected, rtol=1e-3)


def test_pvs_are_pooled_and_school_ids_repeat_across_countries(study):
    steps = []
    with use_progress_listener(lambda *step: steps.append(step)):
        fit = pf.multilevel("math ~ sex", study, cluster="school", cluster_weight="school_w")
    assert ("Two-level model", 2, 3) in steps
    tables = [
        pf.multilevel(f"m{m} ~ sex + (1 | school)", study, cluster_weight="school_w").table()
        for m in (1, 2, 3)
    ]
    estimates, errors = (np.array([t[name] for t in tables]) for name in ("estimate", "se"))
    table = fit.table()
    assert_allclose(table["estimate"], estimates.mean(axis=0))
    assert_allclose(table["se"] ** 2, (errors**2).mean(axis=0) + 4 / 3 * estimates.var(0, ddof=1))
    assert table["clusters"][0] == 72
    assert fit.components["term"].tolist() == ["var(Intercept)", "var(Residual)", "ICC"]
    assert fit.test().df == 1


def test_a_balanced_unweighted_model_has_the_anova_solution(country_study):
    scores = country_study.data.groupby("school")["m1"]
    within = scores.var().mean()
    between = scores.mean().var(ddof=0) - within / 14
    table = pf.multilevel("m1 ~ (1 | school)", country_study.replace(design=None)).table()
    expected = [country_study.data["m1"].mean(), between, within, between / (between + within)]
    assert_allclose(table["estimate"], expected)
    assert (table["ci_low"] > 0).all()
    assert_allclose(table["se"][0], scores.mean().sem())


def test_weights_can_be_conditional_or_scaled(country_study):
    def fit_model(study, **options):
        result = pf.multilevel(
            "math ~ age + (1 | school)", study, cluster_weight="school_w", **options
        )
        return result.table()[["estimate", "se"]]

    conditional = fit_model(
        country_study.assign(w="w / school_w"), conditional=True, scaling="none"
    )
    assert_allclose(conditional, fit_model(country_study, scaling="none"), rtol=1e-6)
    for scaling in ("size", "effective"):
        scaled = country_study.assign(w="w * (1 + school)")
        assert_allclose(
            fit_model(scaled, scaling=scaling), fit_model(country_study, scaling=scaling), rtol=1e-6
        )


def test_groups_equal_their_subsets_and_taylor_uses_the_strata(study):
    def fit_model(study, **options):
        return pf.multilevel("math ~ (1 | school)", study, cluster_weight=1, **options).table()

    for variance in ("cluster", "taylor"):
        group = fit_model(study, by="country", variance=variance).query("country == 'B'")
        separate = fit_model(study.subset("country == 'B'"), variance=variance)
        assert_allclose(group[["estimate", "se", "dof"]], separate[["estimate", "se", "dof"]])
    unweighted = study.subset("country == 'B'").assign(w=1.0)
    assert_allclose(
        fit_model(unweighted, variance="taylor")["se"][0],
        pf.mean("math", unweighted, variance="taylor").table()["se"],
    )


def test_no_variance_between_schools_is_reported_as_zero(country_study):
    centered = country_study.assign(
        y=lambda frame: frame["m1"] - frame.groupby("school")["m1"].transform("mean")
    )
    fit = pf.multilevel("y ~ age + (1 | school)", centered.replace(design=None))
    row = fit.components.iloc[0]
    assert row.estimate < 1e-6
    assert np.isnan(row.se)
    assert "a variance is 0" in repr(fit)


def test_a_weighted_study_needs_the_school_weight(country_study):
    with pytest.raises(pf.ProficioError, match=r"Level 2 \(school\) lacks a weight"):
        pf.multilevel("math ~ sex", country_study, cluster="school")
    with pytest.raises(pf.ProficioError, match="cluster_weight='schwgt'"):
        pf.multilevel("math ~ sex", country_study.assign(schwgt="school_w"), cluster="school")
    with pytest.raises(pf.ProficioError, match="varies within cluster"):
        pf.multilevel("math ~ sex", country_study, cluster="school", cluster_weight="w")


def test_multilevel_scales_weights_by_default():
    """Five students a school with a weight of 20 each must not count as 100 students."""
    generator = np.random.default_rng(4)
    school = np.arange(400).repeat(5)
    y = 0.5 * generator.normal(size=400)[school] + np.sqrt(0.75) * generator.normal(size=2000)
    study = pf.Study(
        pd.DataFrame({"y": y, "school": school, "w": 20.0}), design=pf.Design(weight="w")
    )
    icc = pf.multilevel("y ~ (1 | school)", study, cluster_weight=1).table().iloc[-1]
    assert icc.ci_low < 0.25 < icc.ci_high < 0.33
