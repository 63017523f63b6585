"""Quantile regression, against linear programming and group quantiles."""

import numpy as np
import pandas as pd
from analysis_helpers import assert_estimates_match, build_matrix, pool_brute_force
from numpy.testing import assert_allclose
from scipy import optimize

import proficio as pf


def test_quantile_regression_against_linear_programming(country_study):
    def compute_expected(frame, weights):
        x = build_matrix(frame, "age", "unit")
        bounds = np.c_[0 * weights, weights]
        dual = optimize.linprog(-frame.math, A_eq=x.T, b_eq=0.25 * x.T @ weights, bounds=bounds)
        return -dual.eqlin.marginals

    fit = pf.regress("math ~ age + unit", country_study, "quantile", quantile=0.75)
    assert_estimates_match(fit, pool_brute_force(compute_expected, country_study), 1e-6)


def test_quantile_regression_on_many_rows_is_each_groups_quantile():
    """The rare group is absent from the few rows that give the start."""
    rng = np.random.default_rng(1)
    group = np.r_[np.full(3, "rare"), rng.choice(["a", "b"], 25_000)]
    data = pd.DataFrame({"group": group, "w": rng.uniform(1, 5, len(group))})
    data["y"] = rng.exponential(size=len(group)) + 40 * (group == "rare")
    study = pf.Study(data, design=pf.Design(weight="w"))
    fit = pf.regress("y ~ 0 + group", study, "quantile", quantile=0.9)
    expected = [
        np.quantile(rows["y"], 0.9, weights=rows["w"], method="inverted_cdf")
        for _, rows in data.groupby("group")
    ]
    assert_allclose(fit.table()["estimate"], expected, rtol=1e-6)
