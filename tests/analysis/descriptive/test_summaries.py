"""Means and standard deviations, against independent computations."""

import numpy as np
from analysis_helpers import (
    assert_estimates_match,
    build_matrix,
    compute_sd,
    pool_brute_force,
)
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf


def test_means_and_sds_over_countries(study):
    def compute_means(frame, weights):
        values = np.c_[frame.math, frame.age, frame.math - frame.science]
        return np.average(values, axis=0, weights=weights)

    def compute_math_sd(frame, weights):
        return compute_sd(frame.math, weights)

    means = pf.mean(["math", "age", "math - science"], study)
    assert_estimates_match(means, pool_brute_force(compute_means, study))
    assert_estimates_match(pf.sd("math", study), pool_brute_force(compute_math_sd, study))


def test_unweighted_statistics_are_the_textbook_ones(country_study):
    data = country_study.data.assign(age=country_study.data["age"].round())
    study = pf.Study(data)
    table = pf.mean("m1", study, by="sex").table()
    assert_allclose(table["se"], data.groupby("sex")["m1"].sem())
    gap = pf.mean("m1", study, by="sex").compare().table().iloc[0]
    welch = stats.ttest_ind(*(rows for _, rows in data.groupby("sex")["m1"]), equal_var=False)
    assert_allclose([gap.p, gap.dof], [welch.pvalue, welch.df])
    rho = pf.correlate(["m1", "age"], study, method="spearman").table()["estimate"]
    assert_allclose(rho, stats.spearmanr(data["m1"], data["age"]).statistic)
    x = build_matrix(data, "age")
    bread = np.linalg.inv(x.T @ x)
    scores = x * (data["m1"].to_numpy() - x @ bread @ x.T @ data["m1"])[:, None]
    robust = bread @ scores.T @ scores @ bread * len(x) / (len(x) - 1)
    assert_allclose(pf.regress("m1 ~ age", study).covariance(), robust)
