"""Three-level and binary models, against their likelihoods on fixed grids or in dense form."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import proficio as pf

REGION_COUNT, SCHOOLS_PER_REGION, SCHOOL_SIZE = 12, 4, 8
SHAPE = REGION_COUNT, SCHOOLS_PER_REGION, SCHOOL_SIZE
WEIGHTS = {"school": "school_w", "region": "region_w"}
COLUMNS = ["estimate", "se"]


@pytest.fixture(scope="module")
def nested_study():
    """Balanced, with conditional weights. School ids repeat across regions, and `site` does not."""
    generator = np.random.default_rng(3)
    region, school, _ = np.indices(SHAPE).reshape(3, -1)
    site, x = region * SCHOOLS_PER_REGION + school, generator.normal(size=len(region))
    site_effects, region_effects = generator.normal(size=(2, 2, site.max() + 1))
    y = (
        0.7 * site_effects[0, site]
        + 0.7 * region_effects[0, region]
        + generator.normal(size=len(x))
    )
    y += (0.5 + 0.6 * site_effects[1, site] + 0.5 * region_effects[1, region]) * x
    data = pd.DataFrame({"region": region, "school": school, "site": site, "x": x, "y1": y})
    data["y2"] = y + generator.normal(0, 0.3, len(y))
    data["w"] = generator.uniform(0.7, 1.3, len(y))
    data["school_w"] = generator.uniform(0.7, 1.3, site.max() + 1)[site]
    data["region_w"] = generator.uniform(1, 2, REGION_COUNT)[region]
    return pf.Study(data, design=pf.Design(weight="w"), plausible={"y": ["y1", "y2"]})


def fit_unscaled(formula, study, family, cluster_weight=WEIGHTS):
    return pf.multilevel(
        formula, study, family, cluster_weight=cluster_weight, conditional=True, scaling="none"
    )


def build_grid(covariance, count):
    """Return nodes and log weights of a normal distribution, without any adaptation."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    indices = np.array(list(product(range(count), repeat=len(covariance))))
    log_weights = np.log(weights / weights.sum())[indices].sum(axis=1)
    return nodes[indices] @ np.linalg.cholesky(covariance).T, log_weights


def compute_sandwich(compute_logliks, parameters):
    """Return the Newton step, Hessian and clusters' scores at `parameters`, by differences."""
    steps = 1e-3 * np.eye(len(parameters))
    center = compute_logliks(parameters).sum()
    upper, lower = (np.array([compute_logliks(parameters + s * h) for h in steps]) for s in (1, -1))
    scores, sums = (upper - lower).T / 2e-3, (upper + lower).sum(axis=1) - 2 * center
    hessian = np.diag(sums)
    for i, j in zip(*np.tril_indices(len(steps), -1), strict=True):
        both = sum(compute_logliks(parameters + s * (steps[i] + steps[j])).sum() for s in (1, -1))
        hessian[i, j] = hessian[j, i] = (both - 2 * center - sums[i] - sums[j]) / 2
    return np.linalg.solve(hessian / 1e-6, scores.sum(axis=0)), hessian / 1e-6, scores


def compute_errors(hessian, scores):
    influence = np.linalg.solve(hessian, scores.T)
    return np.sqrt((influence**2).sum(axis=1) * len(scores) / (len(scores) - 1))


def get_arrays(study):
    return (
        study.data[name].to_numpy().reshape(SHAPE) for name in ("x", "y1", "w", *WEIGHTS.values())
    )


@pytest.mark.parametrize("family", ["gaussian", "logit"])
def test_three_levels_maximise_the_nested_likelihood(nested_study, family):
    x, y, w, school_w, region_w = get_arrays(nested_study)

    def compute_logliks(parameters):
        (u, log_u), (v, log_v) = (build_grid([[each]], 40) for each in parameters[2:4])
        predictor = (parameters[0] + parameters[1] * x)[..., None, None] + v + u.T
        if family == "logit":
            rows = -np.log(1 + np.exp(np.where(y > 0, -1, 1)[..., None, None] * predictor))
        else:
            squares = (y[..., None, None] - predictor) ** 2 / parameters[4]
            rows = -(squares + np.log(2 * np.pi * parameters[4])) / 2
        schools = special.logsumexp(np.einsum("kji,kjivu->kjvu", w, rows) + log_u, axis=-1)
        regions = special.logsumexp(
            np.einsum("kj,kjv->kv", school_w[..., 0], schools) + log_v, axis=-1
        )
        return region_w[:, 0, 0] * regions

    outcome = "y1 > 0" if family == "logit" else "y1"
    fit = fit_unscaled(f"{outcome} ~ x + (1 | region/school)", nested_study, family)
    table = fit.table()[:-2]
    step, hessian, scores = compute_sandwich(compute_logliks, table["estimate"].to_numpy())
    assert np.abs(step).max() < 5e-4
    expected = compute_errors(hessian, scores)
    if family == "gaussian":
        expected[:2] = compute_errors(hessian[:2, :2], scores[:, :2])
    assert_allclose(table["se"], expected, rtol=5e-3)
    assert fit.components["term"].tolist()[-2:] == ["ICC(school)", "ICC(region)"]
    variances = np.r_[table["estimate"][2:], [np.pi**2 / 3] * (family == "logit")]
    assert_allclose(fit.table()["estimate"][-2:], variances[:2] / variances.sum())


def test_splitting_rows_into_clusters_of_unequal_size_keeps_the_fit(nested_study):
    data = nested_study.data
    copies = np.where(data["site"] == 3, 20, 1 + (data["x"] > 0.5) * (data["site"] % 3))
    split = data.assign(w=data["w"] / copies).loc[data.index.repeat(copies)].reset_index(drop=True)
    expected, actual = (
        fit_unscaled("y1 > 0 ~ x + (1 | region/school)", study, "probit").table()
        for study in (nested_study, pf.Study(split, design=nested_study.design))
    )
    assert_allclose(actual["se"], expected["se"], rtol=1e-3)
    assert_allclose(actual["estimate"], expected["estimate"], atol=2e-5)


def test_a_binary_random_slope_maximises_the_likelihood(nested_study):
    x, y, w, school_w, _ = (each.reshape(-1, SCHOOL_SIZE) for each in get_arrays(nested_study))

    def compute_logliks(parameters):
        u, log_u = build_grid([parameters[2:4], parameters[3:5]], 45)
        predictor = parameters[0] + u[:, 0] + x[..., None] * (parameters[1] + u[:, 1])
        rows = -np.log(1 + np.exp(np.where(y > 0, -1, 1)[..., None] * predictor))
        return school_w[:, 0] * special.logsumexp(np.einsum("ji,jiu->ju", w, rows) + log_u, axis=-1)

    fit = fit_unscaled("y1 > 0 ~ x + (1 + x | site)", nested_study, "logit", "school_w")
    step, hessian, scores = compute_sandwich(compute_logliks, fit.table()["estimate"].to_numpy())
    assert np.abs(step).max() < 2e-3
    assert_allclose(fit.table()["se"], compute_errors(hessian, scores), rtol=5e-3)
    assert fit.odds_ratios().table()["term"].tolist() == ["Intercept", "x"]


@pytest.mark.parametrize("outcome", ["{}", "{} > 0"])
def test_pvs_are_pooled_by_rubins_rules(nested_study, outcome):
    family = "logit" if ">" in outcome else "gaussian"
    pooled, *tables = (
        fit_unscaled(
            f"{outcome.format(name)} ~ x + (1 | region/school)", nested_study, family
        ).table()
        for name in ("y", "y1", "y2")
    )
    estimates, errors = (np.array([table[name] for table in tables]) for name in COLUMNS)
    assert_allclose(pooled["estimate"], estimates.mean(axis=0), rtol=1e-5)
    variance = (errors**2).mean(axis=0) + 1.5 * estimates.var(axis=0, ddof=1)
    assert_allclose(pooled["se"] ** 2, variance, rtol=1e-4)
    assert pooled[["clusters", "outer_clusters"]].iloc[0].tolist() == [48, 12]


@pytest.mark.parametrize(
    ("random", "options"),
    [
        (" + (1 | site) + (1 | region)", {}),
        (" + (1 | region) + (1 | site)", {}),
        (" + (1 | region) + (1 | school:region)", {}),
        ("", {"cluster": ["region", "site"]}),
        ("", {"cluster": "region/school"}),
    ],
)
def test_every_spelling_of_the_nesting_gives_one_model(nested_study, random, options):
    expected = fit_unscaled("y1 ~ x + (1 | region/school)", nested_study, "gaussian")
    overall = nested_study.assign(school_w="school_w * region_w").assign(w="w * school_w")
    weights = ["school_w", "region_w"]
    fit = pf.multilevel(
        f"y1 ~ x{random}", overall, cluster_weight=weights, scaling="none", **options
    )
    assert_allclose(fit.table()[COLUMNS], expected.table()[COLUMNS], rtol=1e-6)


def test_countries_as_the_top_level_are_a_sample_of_clusters(nested_study):
    options = {"cluster_weight": "school_w"}
    expected = pf.multilevel("y ~ x + (1 | region/school)", nested_study, **options)
    # Scaling removes any factor of a country's weights.
    study = nested_study.assign(school_w="school_w * (1 + region)")
    study = study.replace(design=pf.Design(weight="w", sample="region"))
    fit = pf.multilevel("y ~ x + (1 | school) + (1 | region)", study, **options)
    assert_allclose(fit.table()[COLUMNS], expected.table()[COLUMNS], rtol=1e-6)
    assert fit.levels == ("school", "region")
    smaller = pf.multilevel("y ~ (1 | school) + (1 | region)", study, **options)
    change = fit.compare(smaller).table().set_index("term")
    assert 0 < change.loc["Intercept", "se"] < fit.table()["se"][0] / 2


@pytest.mark.parametrize("family", ["gaussian", "logit"])
def test_an_outer_variance_of_zero_gives_the_two_level_fit(nested_study, family):
    first = nested_study.data.query("region < 3").drop(columns="y2")
    study = pf.Study(pd.concat([first.assign(copy=index) for index in range(5)], ignore_index=True))
    table = pf.multilevel("y1 > 0 ~ x + (1 | copy/site)", study, family).table().set_index("term")
    expected = pf.multilevel("y1 > 0 ~ x + (1 | copy:site)", study, family).table()
    assert_allclose(table["estimate"][:3], expected["estimate"][:3], rtol=1e-5)
    assert table.loc["var(Intercept | copy)", "note"] == "a variance is 0 or a correlation 1"


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ (1 | school) + (1 | region)", "gaussian", "write .1 . outer/inner"),
        ("y ~ (1 | site) + (x | site)", "gaussian", "one random part for each"),
        ("y ~ (1 | site)", "poisson", "family must be one of"),
        ("y ~ (1 | site)", "logit", "must have two values"),
        ("w / 2 ~ (1 | site)", "logit", "has fractions"),
        ("x > 1 ~ I(x > 0) + (1 | site)", "logit", "predicts the outcome perfectly"),
        ("school > 1 ~ (1 | site)", "logit", "vary within clusters"),
    ],
)
def test_invalid_models_are_refused(nested_study, formula, family, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.multilevel(formula, nested_study, family, cluster_weight=1)


def test_each_scale_on_the_left_gets_a_model(country_study):
    both, alone = (
        pf.multilevel(f"{left} ~ age + (1 | school)", country_study, cluster_weight=1).table()
        for left in ("math + science", "science")
    )
    assert_allclose(both.query("outcome == 'science'")[COLUMNS], alone[COLUMNS])
