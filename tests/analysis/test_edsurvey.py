"""The NAEP Primer's published PVs against EdSurvey 4.0.7, and TIMSS against WeMix 4.0.3."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import proficio as pf

CUTS = {"Basic": 262, "Proficient": 299, "Advanced": 333}
FORMULA = "composite ~ dsex + b017451"


@pytest.fixture
def load_cases(reference, primer):
    """Each case of a file, with the study and the options that it was run with."""

    def iterate_cases(name):
        path = reference / "naep-primer" / "expected" / f"pv_{name}.json"
        for case in json.loads(path.read_text())["cases"]:
            design = replace(primer.design, sampling_pvs=case["pvs_in_sampling_variance"])
            variance = {"jackknife": "replicate", "Taylor": "taylor"}[case["variance"]]
            yield case, primer.replace(design=design), {"variance": variance}

    return lambda name: list(iterate_cases(name))


def assert_close(actual, expected, rtol=1e-6):
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=1e-12)


def assert_columns_close(table, records, rtol=1e-6, **names):
    for actual, expected in names.items():
        assert_close(table[actual], [record[expected] for record in records], rtol)


def test_tables(load_cases):
    for case, study, options in load_cases("table"):
        expected = case["result"]["table"]
        by = ["dsex", "b017451"] if len(expected) > 1 else None
        means = pf.mean("composite", study, by=by, **options).table()
        assert_columns_close(
            means, expected, estimate="MEAN", se="SE(MEAN)", n="N", weighted_n="WTD_N"
        )
        if by:
            shares = pf.shares("b017451", study, by="dsex", **options).table()
            assert_columns_close(shares, expected, estimate="PCT", se="SE(PCT)", count="N")


def test_levels(load_cases):
    names = {"estimate": "Percent", "se": "StandardError", "count": "N", "weighted_count": "wtdN"}
    for (case, study, _), by in zip(load_cases("achievement_levels"), [None, "dsex"], strict=True):
        table = pf.levels("composite", study, CUTS, by=by).table()
        assert_columns_close(table, case["result"]["discrete"], **names)
        above = [r for r in case["result"]["cumulative"] if r["composite_Level"] != "Below Basic"]
        assert_columns_close(
            pf.levels("composite", study, CUTS, True, by=by).table(), above, **names
        )


def test_percentiles(load_cases):
    methods = ["symmetric", "symmetric", "unbiased"]
    for (case, study, _), method in zip(load_cases("percentile"), methods, strict=True):
        expected = case["result"]["table"]
        at = [row["percentile"] for row in expected]
        table = pf.percentiles("composite", study, at, method=method).table()
        assert_columns_close(table, expected, estimate="estimate")
        if method == "symmetric":
            assert_columns_close(table, expected, se="se", dof="df")
        else:  # EdSurvey's rule for these errors is not known exactly
            assert_columns_close(table, expected, 6e-4, se="se")


def test_correlations_and_sd(load_cases):
    *pairs, (sd_case, study, _) = load_cases("correlation_sd")
    for case, study, _ in pairs:
        row = pf.correlate(case["result"]["correlates"], study).table().iloc[0]
        assert_close([row.estimate, row.se], [case["result"]["correlation"], case["result"]["se"]])
        assert_close([row.ci_low, row.ci_high], case["result"]["confidenceInterval"])
    row = pf.sd("composite", study, ddof=1).table().iloc[0]
    assert_close(row.estimate, sd_case["result"]["std"])
    assert_close(row.se, sd_case["result"]["stdSE"], 6e-3)  # EdSurvey's rule is not known


def test_gaps(load_cases):
    statistics = [
        lambda study: pf.mean("composite", study, by="dsex"),
        lambda study: pf.percentiles("composite", study, 50, by="dsex", method="unbiased"),
        lambda study: pf.levels("composite", study, [299], cumulative=True, by="dsex"),
    ]
    names = {"se": "diffABse", "covariance": "covAB", "dof": "dofAB", "p": "diffABpValue"}
    for (case, study, _), statistic in zip(load_cases("gap"), statistics, strict=True):
        gap = statistic(study).compare("Male", "Female").table()
        assert_columns_close(gap, case["result"]["results"], estimate="diffAB")
        assert_columns_close(gap, case["result"]["results"], **names)
        shares = pf.shares("dsex", study).compare("Male", "Female").table()
        assert_columns_close(shares, case["result"]["percentage"], estimate="diffAB", **names)


def assert_regression_close(fit, result, rtol=1e-6):
    table = fit.table()
    assert_columns_close(table, result["coef"], rtol, estimate="coef", se="se", dof="dof", t="t")
    assert_close(table["sampling_var"], result["var_sampling"], rtol)
    assert_close(table["imputation_var"], result["var_imputation"], rtol)
    scale = np.outer(table["se"], table["se"])
    np.testing.assert_allclose(fit.covariance() / scale, result["vcov"] / scale, atol=rtol)
    assert fit.n == result["n"]


def test_linear_regression(load_cases):
    for case, study, options in load_cases("lm"):
        fit = pf.regress(FORMULA, study, **options)
        assert_regression_close(fit, case["result"])
        assert_close(fit.r_squared, case["result"]["r_squared"])
        assert fit.dropped == {"missing b017451": 584}


def test_logistic_regression(load_cases):
    for case, study, options in load_cases("logit"):
        fit = pf.regress("I(composite >= 299) ~ dsex + b017451", study, "logit", **options)
        if corrected := case.get("independent_check"):
            assert_columns_close(fit.table(), case["result"]["coef"], estimate="coef")
            assert_close(fit.table()[["se", "dof"]].T, [corrected["se"], corrected["dof"]])
        else:
            assert_regression_close(fit, case["result"])


def test_quantile_regression(load_cases):
    ((case, study, _),) = load_cases("quantile_regression")
    assert_regression_close(pf.regress(FORMULA, study, "quantile", quantile=0.8), case["result"])


def test_wald_tests(load_cases):
    for case, study, options in load_cases("wald"):
        test = pf.regress(FORMULA, study, **options).test("b017451")
        assert_close(
            [test.chi2, test.F], [case["result"]["chi2"]["chi2"], case["result"]["Ftest"]["Fstat"]]
        )
        assert (test.df, test.df2) == (4, 59)


def test_two_level_model(reference):
    case = json.loads((reference / "irt/expected/timss11_aut_two_level_linear.json").read_text())
    data = pd.read_csv(reference / "irt" / case["data"], usecols=range(14))
    study = pf.Study(data, design=pf.Design(weight="totwgt"))
    fit = pf.multilevel(
        "pv1 ~ female", study, cluster="school", cluster_weight="schwgt", scaling="none"
    )
    expected, table = case["expected"], fit.table()
    assert_columns_close(table[:2], expected["coefficients"], estimate="estimate", se="se")
    assert_close(
        table["estimate"][2:4], [expected["school_variance"], expected["residual_variance"]]
    )
    assert_close(table["se"][2:4], case["check"]["sandwich_se_all_parameters"][2:])
    assert_close(fit.loglik, expected["loglik"], 1e-10)
    assert table["clusters"][0] == case["n_schools"]
