"""A latent regression follows the same rules of design variance as a regression of PVs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proficio as pf

DESIGNS = {
    "taylor": pf.Design(weight="weight", strata="zone", psu="unit"),
    "replicate": pf.Design.jackknife(zone="zone", unit="unit", weight="weight", full=True),
    "cluster": pf.Design(weight="weight", psu="school"),
    "robust": pf.Design(weight="weight"),
}


@pytest.fixture(scope="module")
def study():
    simulated = pf.simulate(720, items=10, schools=24, weighted=True, seed=1)
    school = simulated.data.groupby("school").ngroup().to_numpy()
    first_of_school = np.unique(school, return_index=True)[1]
    counts = {"single": 1, "pair": 2, "ten": 10}
    levels = {
        n: np.isin(np.arange(720), first_of_school[: 2 * k : 2]) * 1.0 for n, k in counts.items()
    }
    return simulated.assign(zone=school // 2, unit=school % 2, one=1.0 * (school == 3), **levels)


def fit_model(predictors, study, variance):
    study = study.replace(design=DESIGNS[variance])
    return pf.latent_regression(f"theta ~ {predictors}", study, variance=variance)


def test_full_jackknife_has_one_degree_of_freedom_for_each_zone(study):
    fit = fit_model("x", study, "replicate")
    expected = pf.regress("female ~ x", fit.study).test("x").df2
    assert fit.test("x").df2 == expected == 12


@pytest.mark.parametrize("variance", ["taylor", "cluster", "robust"])
@pytest.mark.parametrize("level", ["single", "pair"])
def test_level_with_one_or_two_students_has_no_error(study, variance, level):
    fit = fit_model(f"x + {level}", study, variance)
    assert fit.table()["se"].isna().tolist() == [False, False, True]
    assert f"No standard error for {level}" in repr(fit)


@pytest.mark.parametrize("variance", ["taylor", "cluster"])
def test_dummy_for_one_school_has_no_error(study, variance):
    fit = fit_model("x + one", study, variance)
    assert fit.table()["se"].isna().tolist() == [False, False, True]
    with pytest.raises(pf.ProficioError, match="no standard error"):
        fit.test("one")


def test_rare_level_has_the_dof_of_regress_and_keeps_them_when_saved(study, tmp_path):
    fit = fit_model("x + ten", study, "cluster")
    expected = pf.regress("female ~ x + ten", fit.study).table()["dof"][2]
    assert expected < 9
    assert fit.table()["dof"][2] == pytest.approx(expected)
    fit.save(tmp_path / "fit.zip")
    assert_allclose(pf.load(tmp_path / "fit.zip").table()["p"], fit.table()["p"])


def test_perfect_scorer_with_extreme_predictor_has_no_leverage(study):
    data = study.data
    data.loc[0, ["x", *study.items["item"]]] = [99.0, *[1] * len(study.items)]
    errors = [
        fit_model("x", study.replace(data=rows), "robust").table()["se"]
        for rows in (data, data[1:])
    ]
    assert_allclose(*errors, rtol=0.01)
