import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.conditioning.checks import check_plausible_values
from proficio.models.regression.result import get_fitted_model


def test_direct_variables_alone_give_the_latent_regression(survey, run_condition):
    result = run_condition(survey, "math", variables=(), by=None)
    fit = pf.latent_regression("math ~ girl", survey)
    data, (intercept, slope) = survey.data, fit.table()["estimate"]
    girls = np.average(data["girl"], weights=data["weight"])
    explained = slope**2 * girls * (1 - girls)
    check = result.checks.iloc[0]
    assert check["model_mean"] == pytest.approx(intercept + slope * girls, abs=1e-5)
    assert check["model_sd"] ** 2 == pytest.approx(explained + fit.residual_sd.iloc[0] ** 2, 1e-4)
    assert check["r_squared"] == pytest.approx(explained / check["model_sd"] ** 2, 1e-4)


def test_checks_agree_with_the_analysis_and_with_the_truth(survey, conditioning_result):
    checks = conditioning_result.checks.query("scale == 'math'")
    for function, name in ((pf.mean, "mean"), (pf.sd, "sd")):
        expected = function("math", conditioning_result.study, by="country").table()["estimate"]
        np.testing.assert_allclose(checks[name], expected, atol=1e-3)
    mean = pd.Series(conditioning_result.study.values("math").mean(axis=1))
    squared = mean.groupby(survey.data["country"]).corr(survey.data["true_math"]) ** 2
    np.testing.assert_allclose(checks["reliability"], squared, atol=0.06)
    assert conditioning_result.table()["status"].tolist() == ["ok"] * 3
    assert conditioning_result.correlations["passed"].tolist() == [True] * 3


def test_checks_fail_for_values_from_another_model(survey):
    fit = pf.latent_regression("reading + math ~ girl", survey)
    drawn = fit.draw(5, seed=1)
    values = {"reading": drawn.values("reading"), "math": 0.9 * drawn.values("math")[::-1]}
    scale_checks, correlation_checks = check_plausible_values(get_fitted_model(fit), values)
    assert [check.passed for check in scale_checks + correlation_checks] == [True, False, False]
