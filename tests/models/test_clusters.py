"""Students in schools, compared with nested quadrature on even grids."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import replace_design, select_sd_rows, stack_estimates
from numpy.testing import assert_allclose
from oracles import (
    compute_newton_step,
    compute_tuple_log_likelihoods,
    integrate_nested,
    list_item_tuples,
)
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import proficio as pf
from proficio.estimation.population.normal import NormalPopulationModel

THETA = np.linspace(-12, 12, 81)


def simulate_schools(n=200, count=25, icc=0.3, **options):
    options = {"items": 8, "model": ["2pl", "gpcm", "grm"], "seed": 2} | options
    return replace_design(pf.simulate(n, schools=count, icc=icc, **options))


def build_nested_integral(study, theta=THETA, **options):
    """Return `integrate_nested` as a function of the intercept, the slope of x and the two SDs."""
    data = study.data
    log_likelihoods = compute_tuple_log_likelihoods(data, list_item_tuples(study.items), theta)
    x, school = data["x"].to_numpy(), pd.factorize(data["school"], sort=True)[0]
    return lambda parameters: integrate_nested(
        log_likelihoods,
        theta,
        parameters[0] + parameters[1] * x,
        parameters[2],
        parameters[3],
        school,
        **options,
    )


def simulate_uneven_schools():
    """Return forty singletons and one school of 200."""
    return simulate_schools(41 * 200, 41, 0.6, seed=3).subset("id % 200 == 0 or school == 1")


@pytest.mark.parametrize(
    ("build_study", "nodes"),
    [
        (lambda: simulate_schools(blocks=3, items=12), 41),
        (lambda: simulate_schools(200, 100, 0.8, items=3, sd=2.5), 41),
        (lambda: simulate_schools(240, 12, 0.8, items=4, sd=2, model=["2pl", "gpcm"]), 81),
        (simulate_uneven_schools, 161),
    ],
    ids=["booklets", "pairs on three items", "schools at the floor", "uneven sizes"],
)
def test_one_scale_is_exact(build_study, nodes):
    study = build_study()
    fit = pf.latent_regression("theta ~ x", study, cluster="school")
    model = build_nested_integral(study, nodes=nodes)
    estimate, se = stack_estimates(fit.table(), select_sd_rows(fit))
    step, expected_se = compute_newton_step(lambda parameters: model(parameters)[0].sum(), estimate)
    loglik, posterior, effect = model(estimate)

    assert fit.loglik == pytest.approx(loglik.sum(), abs=1e-3)
    assert_allclose(step, 0, atol=1e-3)
    assert_allclose(se, expected_se, rtol=0.02)
    mean = posterior @ effect
    assert_allclose(fit.clusters["estimate"], mean, atol=1e-3)
    assert_allclose(fit.clusters["se"], np.sqrt(posterior @ effect**2 - mean**2), atol=1e-3)


def test_students_posteriors():
    study = simulate_schools(60, 10)
    data, fit = study.data, pf.latent_regression("theta ~ x", study, cluster="school")
    parameters = stack_estimates(fit.table(), select_sd_rows(fit))[0]
    _, school_posterior, effect = build_nested_integral(study)(parameters)
    predicted = parameters[0] + parameters[1] * data["x"].to_numpy()
    prior = -0.5 * ((THETA - predicted[:, None, None] - effect[:, None]) / parameters[2]) ** 2
    conditional_posterior = softmax(
        prior + compute_tuple_log_likelihoods(data, list_item_tuples(study.items), THETA)[:, None],
        axis=2,
    )
    posterior = np.einsum("nu,nut->nt", school_posterior[data["school"] - 1], conditional_posterior)
    mean = posterior @ THETA
    assert_allclose(fit.posterior()["theta_mean"], mean, atol=1e-4)
    assert_allclose(fit.posterior()["theta_sd"] ** 2, posterior @ THETA**2 - mean**2, atol=1e-4)
    assert_allclose(fit.posterior(adjusted=True)["theta_mean"], mean - predicted, atol=1e-4)


def test_free_polytomous_items_with_free_slopes():
    study = simulate_schools(240, 24, items=4, model=["gpcm", "2pl", "2pl", "grm"], seed=5)
    data, theta = study.data, np.linspace(-7, 7, 36)
    cal = pf.calibrate("theta ~ x", study, cluster="school")
    items, fit = list_item_tuples(cal.items), cal.population
    split_indices = np.cumsum([1 + len(steps) for *_, steps in items])

    def compute_loglik(parameters):
        *parts, (slope, between) = np.split(parameters, split_indices)
        perturbed_items = [
            (*item[:2], part[0], part[1:]) for item, part in zip(items, parts, strict=True)
        ]
        mean, school = slope * data["x"].to_numpy(), data["school"].to_numpy() - 1
        log_likelihoods = compute_tuple_log_likelihoods(data, perturbed_items, theta)
        return integrate_nested(log_likelihoods, theta, mean, 1, between, school, nodes=31)[0].sum()

    item_values = cal.items[["a", "b", "b1", "b2", "se_a", "se_b", "se_b1", "se_b2"]].to_numpy()
    item_values = [part[~np.isnan(part)] for part in (item_values[:, :4], item_values[:, 4:])]
    estimate, se = np.hstack(
        [item_values, stack_estimates(fit.table()[1:], select_sd_rows(fit)[1:])]
    )
    step, expected_se = compute_newton_step(compute_loglik, estimate)
    assert cal.loglik == pytest.approx(compute_loglik(estimate), abs=1e-3)
    assert_allclose(step, 0, atol=2e-3)
    assert_allclose(se, expected_se, rtol=0.02)


def test_two_scales_are_close_to_exact():
    study = simulate_schools(400, 40, scales=2, correlation=0.5, model=["2pl", "gpcm"], items=6)
    data, fit = study.data, pf.latent_regression("scale1 + scale2 ~ 1", study, cluster="school")
    points = np.linspace(-5.6, 5.6, 29)
    first, second = (
        compute_tuple_log_likelihoods(data, list_item_tuples(rows), points)
        for _, rows in study.items.groupby("scale")
    )
    likelihoods = np.exp(first[:, :, None] + second[:, None]).reshape(len(data), -1)
    theta = np.stack(np.meshgrid(points, points, indexing="ij"), axis=-1).reshape(-1, 2)
    standard_effects = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 19)] * 2), axis=-1).reshape(
        -1, 2
    )

    def compute_loglik(parameters):
        within, between = (np.array([[a, c], [c, b]]) for a, b, c in parameters[2:].reshape(2, 3))
        inverse, means = (
            np.linalg.inv(within),
            parameters[:2] + standard_effects @ np.linalg.cholesky(between).T,
        )
        density = np.exp(theta @ inverse @ means.T - 0.5 * (means @ inverse * means).sum(axis=1))
        density *= 0.4**2 * multivariate_normal(cov=within).pdf(theta)[:, None]
        by_school = np.log(likelihoods @ density).reshape(40, 10, -1).sum(axis=1)
        return logsumexp(
            by_school + np.log(softmax(-0.5 * (standard_effects**2).sum(axis=1))), axis=1
        ).sum()

    matrices = fit.components().query("parameter in ['variance', 'covariance']")
    estimate, se = stack_estimates(fit.table(), matrices)
    step, expected_se = compute_newton_step(compute_loglik, estimate)
    assert_allclose(step, 0, atol=1e-3)
    assert_allclose(se, expected_se, rtol=0.02)
    assert fit.loglik == pytest.approx(compute_loglik(estimate), abs=0.01)


@pytest.mark.parametrize("scales", [1, 2])
@pytest.mark.parametrize("fit_model", [pf.latent_regression, pf.calibrate])
def test_no_variance_between_schools(fit_model, scales):
    two_schools = simulate_schools(60, 2, icc=0, scales=scales, model="rasch", items=10)
    study = replace_design(
        two_schools,
        pd.concat([two_schools.data.assign(school=k) for k in range(8)], ignore_index=True),
    )
    formula = " + ".join(study.items["scale"].unique()) + " ~ x"
    results = fit_model(formula, study, cluster="school"), fit_model(formula, study)
    fit, single_level = (
        (result if isinstance(result, pf.Fit) else result.population) for result in results
    )

    assert fit.converged
    assert_allclose(fit.cluster_sd, 0, atol=1e-3)
    assert fit.loglik == pytest.approx(single_level.loglik, abs=1e-3)
    assert_allclose(stack_estimates(fit.table()), stack_estimates(single_level.table()), atol=1e-3)
    components = fit.components()
    is_on_boundary = components["level"] == "cluster"
    assert components["se"][is_on_boundary].isna().all()
    assert_allclose(
        stack_estimates(components[~is_on_boundary]),
        stack_estimates(single_level.components()),
        atol=2e-3,
    )
    assert_allclose(fit.clusters[["estimate", "se"]], 0, atol=1e-3)
    assert np.isfinite(fit.draw(2, seed=1).values(fit.scales[0])).all()
    assert "nan" not in " ".join(fit.format_footnotes())


def test_analytic_information_of_three_scales_matches_differences(monkeypatch):
    study = pf.simulate(900, scales=3, items=10, schools=45, icc=0.25, weighted=True, seed=0)
    formula = " + ".join(study.items["scale"].unique()) + " ~ x"

    def compute_standard_errors():
        fit = pf.latent_regression(formula, study, cluster="school")
        return fit.table()["se"], fit.components()["se"]

    coefficients, components = compute_standard_errors()
    monkeypatch.setattr(NormalPopulationModel, "has_analytic_information", False)
    expected_coefficients, expected_components = compute_standard_errors()
    assert_allclose(coefficients, expected_coefficients, rtol=0.003)
    assert_allclose(components, expected_components, rtol=0.02)
    assert not coefficients.equals(expected_coefficients)


def test_no_variance_within_schools():
    study = simulate_schools(300, 30, 0.9999, items=10, seed=3)
    data, fit = study.data, pf.latent_regression("theta ~ x + female", study, cluster="school")
    parameters = stack_estimates(fit.table(), select_sd_rows(fit))[0]
    standard_effects = np.linspace(-6, 6, 121)
    residuals, weights = np.polynomial.hermite_e.hermegauss(7)
    mean = parameters[0] + data[["x", "female"]].to_numpy() @ parameters[1:3]
    nodes = (parameters[4] * standard_effects[:, None] + parameters[3] * residuals).ravel()
    log_likelihoods = [
        compute_tuple_log_likelihoods(data[k : k + 1], list_item_tuples(study.items), m + nodes)
        for k, m in enumerate(mean)
    ]
    students = np.log(
        np.exp(log_likelihoods).reshape(30, 10, len(standard_effects), -1) @ weights / weights.sum()
    ).sum(axis=1)
    assert fit.converged and fit.residual_sd.item() < 0.15
    loglik = logsumexp(students + np.log(softmax(-0.5 * standard_effects**2)), axis=1).sum()
    assert fit.loglik == pytest.approx(loglik, abs=0.01)
    assert fit.table()["se"].notna().all()
    assert np.isfinite(fit.draw(2, seed=1).values("theta")).all()


def test_ids_may_be_text_unsorted_and_repeated():
    study = simulate_schools(240, 24)
    data = study.data.assign(country=np.repeat(["AUT", "TWN"], 120))
    shuffled = data.assign(school=[f"s{k % 12}" for k in data["school"]]).sample(
        frac=1, random_state=1
    )
    formula = "theta ~ x + country"
    expected = pf.latent_regression(formula, replace_design(study, data), cluster="school")
    for fit in (
        pf.latent_regression(
            formula, replace_design(study, shuffled), cluster=["country", "school"]
        ),
        pf.latent_regression(
            formula, replace_design(study, shuffled, sample="country"), cluster="SCHOOL"
        ),
    ):
        assert fit.loglik == pytest.approx(expected.loglik, abs=1e-4)
        assert_allclose(
            np.sort(fit.clusters["mean"]), np.sort(expected.clusters["mean"]), atol=1e-3
        )
    grouped = pf.latent_regression(
        "theta ~ x", replace_design(study, shuffled), cluster="school", group="country"
    )
    assert len(grouped.clusters) == 24


def test_groups_inside_schools_share_their_effect():
    study = replace_design(simulate_schools(), psu="school")
    data = study.data
    fit = pf.latent_regression("theta ~ 1", study, cluster="school", group="female")
    parameters, female = (
        stack_estimates(fit.table(), select_sd_rows(fit))[0],
        data["female"].to_numpy(),
    )
    log_likelihoods = compute_tuple_log_likelihoods(data, list_item_tuples(study.items), THETA)
    school = data["school"].to_numpy() - 1
    loglik = integrate_nested(
        log_likelihoods,
        THETA,
        parameters[0] + parameters[1] * female,
        parameters[2 + female],
        parameters[4],
        school,
    )[0]
    assert len(fit.clusters) == 25
    assert fit.loglik == pytest.approx(loglik.sum(), abs=1e-3)


def test_rows_without_a_school_or_responses():
    study = simulate_schools()
    data = study.data.astype({"school": float})
    data.loc[:2, "school"] = np.nan
    data.loc[data["school"] == 5, study.items["item"]] = np.nan
    fit = pf.latent_regression("theta ~ x", replace_design(study, data), cluster="school")
    assert sorted(fit.dropped.values()) == [3, 8]
    empty_school = fit.clusters.set_index("school").loc[5]
    assert (empty_school["estimate"], empty_school["se"]) == pytest.approx(
        (0, fit.cluster_sd.item()), abs=1e-6
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster": "school", "cluster_predictors": ["x"]}, "'x' varies within cluster"),
        ({"cluster": "school", "cluster_weight": "id"}, "'id' varies within cluster"),
        ({"cluster": "id"}, "id differs for every student"),
        ({"cluster": "one"}, "one has one value"),
        ({"cluster": "school", "cluster_weight": "some"}, "'some' is empty or 0 in cluster"),
        ({"cluster": "schol"}, "school"),
        ({"cluster_predictors": ["x"]}, "need cluster="),
        ({"cluster": "school", "scaling": "root"}, "effective"),
    ],
)
def test_errors_name_the_cause(options, message):
    study = simulate_schools().assign(one="x * 0", some="school % 5")
    with pytest.raises(pf.ProficioError, match=message):
        pf.latent_regression("theta ~ 1", study, **options)
