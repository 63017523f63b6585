"""Linear regression, against least squares in each replicate."""

import numpy as np
import pytest
from analysis_helpers import (
    assert_estimates_match,
    build_matrix,
    compute_sd,
    pool_brute_force,
    solve_least_squares,
)
from numpy.testing import assert_allclose

import proficio as pf


def test_regression_with_a_scale_on_both_sides(study):
    def compute_expected(frame, weights):
        x = build_matrix(frame, "science", "age")
        beta = solve_least_squares(x, frame.math, weights)
        standard = (
            beta[1:]
            * [compute_sd(frame.science, weights), compute_sd(frame.age, weights)]
            / compute_sd(frame.math, weights)
        )
        return np.r_[
            beta,
            standard,
            1 - (compute_sd(frame.math - x @ beta, weights) / compute_sd(frame.math, weights)) ** 2,
        ]

    estimate, covariance = pool_brute_force(compute_expected, study)
    fit = pf.regress("math ~ science + age", study)
    assert_estimates_match(fit, (estimate[:3], covariance[:3, :3]))
    assert_estimates_match(fit.explained, (estimate[5:], covariance[5:, 5:]))
    assert_allclose(fit.table()["standardized"][1:], estimate[3:5])
    standard = pf.regress("math ~ science + age", study, standardize=True)
    assert_estimates_match(standard, (estimate[3:5], covariance[3:5, 3:5]))


def test_regression_with_an_effect_for_each_country(study):
    def compute_expected(frame, weights):
        x = build_matrix(
            frame.assign(b=frame.country == "B", c=frame.country == "C"), "b", "c", "age"
        )
        beta = solve_least_squares(x, frame.math, weights)
        return np.r_[
            beta,
            1 - (compute_sd(frame.math - x @ beta, weights) / compute_sd(frame.math, weights)) ** 2,
        ]

    estimate, covariance = pool_brute_force(compute_expected, study)
    fit = pf.regress("math ~ country + age", study)
    assert_estimates_match(fit, (estimate[:4], covariance[:4, :4]))
    assert_estimates_match(fit.explained, (estimate[4:], covariance[4:, 4:]))


def test_drawn_pvs_reproduce_the_direct_estimates():
    study = pf.simulate(1500, items=12, schools=60, icc=0.1, weighted=True, seed=4)
    fit = pf.latent_regression("theta ~ x + female", study)
    direct, actual = fit.table(), pf.regress("theta ~ x + female", fit.draw(200, seed=1))
    table = actual.table()
    noise = np.sqrt(table["imputation_var"] / 200)
    assert (np.abs(table["estimate"] - direct["estimate"]) < 4 * noise).all()
    assert_allclose(table["se"], direct["se"], rtol=0.15)
    assert "biased" not in repr(actual)


def test_a_comparison_of_models_names_the_terms_that_one_lacks(country_study):
    small, large = (pf.regress(f"math ~ {terms}", country_study) for terms in ("age", "age + sex"))
    assert "only one model has them: sex[T.boy]." in large.compare(small).notes[-1]
    with pytest.raises(pf.ProficioError, match=r"write pf\.combine"):
        pf.mean("math", country_study).compare(pf.mean("science", country_study))
