import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf
from proficio.survey.inference import (
    adjust_p_values,
    compute_t_statistics,
    compute_wald_test,
    compute_wilson_interval,
    parse_hypothesis,
)

NAMES = ["Intercept", "x", "sex[T.girl]"]


def test_a_wald_test_of_one_restriction_is_a_t_test():
    t_test = compute_t_statistics(np.array([1.2]), np.array([0.5]), np.array([9.0]))
    assert_allclose(t_test["p"], 2 * stats.t.sf(2.4, 9))
    assert_allclose(compute_wald_test(np.array([1.2]), np.array([[0.25]]), 9)["p"], t_test["p"])


def test_a_redundant_restriction_is_not_counted():
    restrictions = np.array([[1.0, 0], [0, 1], [1, 1]])
    result = compute_wald_test(restrictions @ [1, 2], restrictions @ restrictions.T, np.inf)
    assert result["df"] == 2
    assert_allclose([result["chi2"], result["p"]], [5, stats.chi2.sf(5, 2)])


def test_wilson_interval_of_a_simple_random_sample():
    half_width = 100 * stats.norm.ppf(0.975) * np.sqrt(0.1 * 0.9 / 40)
    low, high = compute_wilson_interval(np.array([10.0]), np.array([half_width]))
    assert_allclose(np.r_[low, high] / 100, stats.binomtest(4, 40).proportion_ci(method="wilson"))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("bonferroni", [0.12, np.nan, 0.03, 0.09]),
        ("holm", [0.06, np.nan, 0.03, 0.06]),
        ("fdr", [0.04, np.nan, 0.03, 0.04]),
    ],
)
def test_adjusted_p_values_skip_missing_ones(method, expected):
    assert_allclose(adjust_p_values(np.array([0.04, np.nan, 0.01, 0.03]), method), expected)


@pytest.mark.parametrize(
    ("hypothesis", "matrix", "target"),
    [
        ("SEX", [[0, 0, 1]], [0]),
        ("x == 2 * sex[T.girl] + 1", [[0, 1, -2]], [1]),
        (["x", "Intercept = 5"], [[0, 1, 0], [1, 0, 0]], [0, 5]),
        (([[0, 1, 1]], [3]), [[0, 1, 1]], [3]),
    ],
)
def test_forms_of_a_hypothesis(hypothesis, matrix, target):
    actual_matrix, actual_target = parse_hypothesis(hypothesis, NAMES)
    assert (actual_matrix.tolist(), actual_target.tolist()) == (matrix, target)


@pytest.mark.parametrize(("hypothesis", "message"), [("age", "Cannot read"), ([1, 0], "3 columns")])
def test_an_invalid_hypothesis_is_refused(hypothesis, message):
    with pytest.raises(pf.ProficioError, match=message):
        parse_hypothesis(hypothesis, NAMES)
