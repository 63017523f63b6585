"""Logit and probit regression, against iteratively reweighted least squares."""

import numpy as np
import pytest
from analysis_helpers import (
    assert_estimates_match,
    build_matrix,
    pool_brute_force,
    simulate_study,
    solve_least_squares,
)
from numpy.testing import assert_allclose
from scipy import special, stats

import proficio as pf


@pytest.mark.parametrize("family", ["logit", "probit"])
@pytest.mark.parametrize("x", ["science", "unit"])
def test_binary_regression(country_study, study, family, x):
    link = stats.logistic if family == "logit" else stats.norm

    def compute_expected(frame, weights):
        matrix, y, beta = build_matrix(frame, x), (frame.math >= 500).to_numpy(), np.zeros(2)
        for _ in range(14):
            eta = matrix @ beta
            p, slope = link._cdf(eta), link._pdf(eta)
            beta = solve_least_squares(
                matrix, eta + (y - p) / slope, weights * slope**2 / (p * (1 - p))
            )
        return beta

    assert_estimates_match(
        pf.regress(f"math >= 500 ~ {x}", country_study, family),
        pool_brute_force(compute_expected, country_study),
        1e-7,
    )
    assert_estimates_match(
        pf.regress(f"math >= 500 ~ {x}", study, family),
        pool_brute_force(compute_expected, study),
        1e-7,
    )


def test_a_logit_too_large_for_exact_refits_keeps_its_errors(monkeypatch):
    """The countries that a replicate leaves alone then enter by a quadratic."""
    study = simulate_study(zones=40, size=30)
    exact = pf.regress("math >= 500 ~ science + country", study, "logit").table()
    monkeypatch.setattr("proficio.survey.weighting.MAX_REFIT_CELLS", 0)
    approximate = pf.regress("math >= 500 ~ science + country", study, "logit").table()
    assert_allclose(approximate["se"], exact["se"], rtol=3e-4)
    assert not approximate.equals(exact)


def test_odds_ratios_of_a_two_by_two_table(country_study):
    fit = pf.regress("sex ~ unit", country_study, "logit")
    cells = country_study.data.pivot_table("w", "sex", "unit", "sum").to_numpy()
    ratio = cells[0, 0] * cells[1, 1] / (cells[0, 1] * cells[1, 0])
    row = fit.odds_ratios().table().iloc[1]
    assert_allclose([row.estimate, fit.table()["odds_ratio"][1]], ratio)
    assert_allclose(np.log(row.ci_high), fit.table()["ci_high"][1])
    assert "Models sex boy against girl." in fit.format_footnotes()
    assert_allclose(special.expit(fit.table()["estimate"][0]), cells[1, 0] / cells[:, 0].sum())


def test_separation_names_the_term(country_study):
    with pytest.raises(pf.ProficioError, match="top predicts the outcome perfectly"):
        pf.regress("age > 14 ~ sex + top", country_study.assign(top="age > 15"), "logit")
