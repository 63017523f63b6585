"""Differences, totals, averages and Wald tests of a result's estimates."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import assert_estimates_match, compute_domain_mean, pool_brute_force
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf
from proficio.survey.inference import adjust_p_values


def test_thousands_of_groups_against_the_total():
    group_count, size = 600, 32
    y = np.random.default_rng(3).normal(size=(group_count, size))
    study = pf.Study(pd.DataFrame({"y": y.ravel(), "group": np.arange(group_count).repeat(size)}))
    result = pf.mean("y", study, by="group").compare(against="total")
    assert result.pooled.sampling.nnz <= y.size
    expected = []
    for index in range(3):
        influence = -(y - y.mean()) / np.sqrt(y.size * (y.size - 1))
        influence[index] += (y[index] - y[index].mean()) / np.sqrt(size * (size - 1))
        expected.append(influence.ravel())
    covariance = np.array(expected) @ np.array(expected).T
    assert_allclose(result.table()["se"][:3] ** 2, covariance.diagonal())
    assert_allclose(result.pooled.select_estimates(np.arange(3)).compute_covariance(), covariance)


def test_differences_of_differences(country_study):
    def compute_expected(frame, weights):
        boys, girls = (
            [
                compute_domain_mean(frame, weights, (frame.sex == sex) & (frame.books == books))
                for books in ("many", "few")
            ]
            for sex in ("boy", "girl")
        )
        return (boys[0] - girls[0]) - (boys[1] - girls[1])

    gaps = pf.mean("math", country_study, by=["books", "sex"]).compare()
    assert_estimates_match(
        gaps.compare("many", "few"), pool_brute_force(compute_expected, country_study)
    )
    assert gaps.compare().table()["books"].tolist() == ["many - few", "some - few", "some - many"]
    interaction = pf.regress("math ~ books * sex", country_study).table().iloc[4]
    assert_allclose(gaps.compare().table()["se"][0], interaction.se)


@pytest.mark.parametrize("column", ["sex", "country"])
def test_groups_against_the_total(study, column):
    def compute_expected(frame, weights):
        values = frame[column].sort_values().unique()
        return np.array(
            [compute_domain_mean(frame, weights, frame[column] == v) for v in values]
        ) - compute_domain_mean(frame, weights, 1)

    assert_estimates_match(
        pf.mean("math", study, by=column).compare(against="total"),
        pool_brute_force(compute_expected, study),
    )


def test_a_regression_against_the_total_without_a_design(country_study):
    study = country_study.replace(design=None)
    slopes = pf.regress("math ~ 1", study, by="sex").compare(against="total").table()
    means = pf.mean("math", study, by="sex").compare(against="total").table()
    assert_allclose(slopes[["estimate", "se"]], means[["estimate", "se"]])


def test_groups_made_by_a_scale_against_the_total(country_study):
    def compute_expected(frame, weights):
        ages = [np.average(frame.age, weights=weights * ((frame.math > 500) == k)) for k in (0, 1)]
        return ages - np.average(frame.age, weights=weights)

    assert_estimates_match(
        pf.mean("age", country_study, by="math > 500").compare(against="total"),
        pool_brute_force(compute_expected, country_study),
    )


def test_the_range_between_two_percentiles(country_study):
    def compute_expected(frame, weights):
        return np.diff(np.percentile(frame.math, [25, 75], weights=weights, method="inverted_cdf"))

    assert_estimates_match(
        pf.percentiles("math", country_study).compare(75, 25),
        pool_brute_force(compute_expected, country_study),
    )


def test_a_country_against_the_average(study):
    means = pf.mean("math", study, by="country")
    variance = means.table()["se"].to_numpy() ** 2
    actual = means.compare(against="average").table()
    assert_allclose(actual["se"] ** 2, variance * (1 - 2 / 3) + variance.sum() / 9)


def test_wald_tests(country_study):
    means, fit = (
        pf.mean("math", country_study, by="books"),
        pf.regress("math ~ books", country_study),
    )
    beta, covariance = fit.table()["estimate"][1:], fit.covariance().iloc[1:, 1:]
    chi2 = beta @ np.linalg.solve(covariance, beta)
    tests = [means.test(), means.test("few = many, many = some"), fit.test(), fit.test("books")]
    tests.append(means.test([[1, -1, 0], [1, 0, -1]]))
    assert_allclose([test.chi2 for test in tests], chi2)
    assert_allclose(means.test().p, stats.f.sf(chi2 / 2 * 11 / 12, 2, 11))


def test_a_regression_is_tested_within_and_across_groups(study):
    fit = pf.regress("math ~ age", study, by="country")
    slopes = fit.table().query("term == 'age'")
    assert_allclose(fit.test("age").table()["chi2"], slopes["t"] ** 2)
    precision = slopes["se"] ** -2
    q = precision @ (slopes["estimate"] - np.average(slopes["estimate"], weights=precision)) ** 2
    assert_allclose(fit.test("country").table()["chi2"][1], q)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_adjusted_p_values(values):
    p = np.array(values)
    actual = {m: adjust_p_values(np.r_[p, np.nan], m)[:-1] for m in ("fdr", "holm", "bonferroni")}
    holm = [min(max(q * (p >= q).sum() for q in p[p <= value]), 1) for value in p]
    assert_allclose(actual["fdr"], stats.false_discovery_control(p), atol=1e-300)
    assert_allclose(actual["holm"], holm)
    assert_allclose(actual["bonferroni"], np.minimum(p * len(p), 1))


def test_comparisons_can_be_adjusted(study):
    table = pf.mean("math", study, by="country").compare(adjust="bonferroni").table()
    assert_allclose(table["p_adjusted"], np.minimum(3 * table["p"], 1))
