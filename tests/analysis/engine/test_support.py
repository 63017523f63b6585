"""Intervals for rare levels and for groups in few PSUs have their coverage, or are withheld."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import proficio as pf

SCHOOL_COUNT, SCHOOL_SIZE = 60, 10
SCHOOL = np.arange(SCHOOL_COUNT).repeat(SCHOOL_SIZE)
REPLICATES = [f"r{k}" for k in range(32)]
DESIGNS = {
    "jackknife": pf.Design.jackknife(zone="zone", unit="unit", weight="w"),
    "replicates only": pf.Design.fay(REPLICATES, weight="w"),
    "taylor": pf.Design(weight="w", strata="zone", psu="unit"),
    "cluster": pf.Design(weight="w", psu="school"),
    "none": pf.Design(),
}


def build_study(design="jackknife", seed=0, **columns):
    generator = np.random.default_rng(seed)
    weight = generator.uniform(1, 2, SCHOOL_COUNT)[SCHOOL]
    signs = linalg.hadamard(32)[:, 1 + SCHOOL // 2] * (2 * (SCHOOL % 2) - 1)
    data = {"school": SCHOOL, "zone": SCHOOL // 2, "unit": SCHOOL % 2, "w": weight}
    data |= dict(zip(REPLICATES, weight * (1 + signs / 2), strict=True))
    data |= {name: generator.normal(size=len(SCHOOL)) for name in ("x", "y")}
    return pf.Study(pd.DataFrame(data | columns), design=DESIGNS[design])


def mark_students(count):
    """Return an indicator of `count` students, each in a zone of their own."""
    return 1.0 * np.isin(np.arange(len(SCHOOL)), 2 * SCHOOL_SIZE * np.arange(count))


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("count", [1, 2])
def test_level_with_one_or_two_students_has_no_error(design, count):
    result = pf.regress("y ~ x + rare", build_study(design, rare=mark_students(count)))
    assert result.table()["se"].isna().tolist() == [False, False, True]
    assert "No standard error for rare" in repr(result)
    with pytest.raises(pf.ProficioError, match="no standard error"):
        result.test("rare")


@pytest.mark.parametrize("design", ["taylor", "none"])
def test_level_with_five_students_has_nominal_false_positive_rate(design):
    study = build_study(design, rare=mark_students(5))
    row = pf.regress("y ~ rare", study).table().iloc[1]
    # The least squares estimate and its sandwich variance, for 4,000 null outcomes at once.
    weight, rare = study.design.get_weights(study.data), mark_students(5) == 1
    y = np.random.default_rng(1).normal(size=(len(SCHOOL), 4000))
    y[:, 0] = study.data["y"]
    influence, estimate = np.empty_like(y), 0
    for sign, rows in ((1, rare), (-1, ~rare)):
        share = weight[rows] / weight[rows].sum()
        influence[rows] = sign * share[:, None] * (y[rows] - share @ y[rows])
        estimate += sign * share @ y[rows]
    if design != "none":
        totals = influence.reshape(-1, 2, SCHOOL_SIZE, y.shape[1]).sum(axis=2)
        influence = totals[:, 0] - totals[:, 1]
    se = np.linalg.norm(influence, axis=0)
    assert row.se == pytest.approx(se[0], rel=1e-3)
    rejected = np.abs(estimate / se) > stats.t.isf(0.025, row.dof)
    assert 0.03 < rejected.mean() < 0.07


@pytest.mark.parametrize("design", ["jackknife", "replicates only", "taylor", "cluster"])
@pytest.mark.parametrize("family", ["gaussian", "logit", "probit", "quantile"])
def test_dummy_for_one_school_has_no_error(design, family):
    outcome = "y > 0" if family in ("logit", "probit") else "y"
    study = build_study(design, one=1.0 * (SCHOOL == 4))
    table = pf.regress(f"{outcome} ~ x + one", study, family).table()
    assert table["se"].isna().tolist() == [False, False, True]


def test_multilevel_dummy_for_one_school_has_no_error():
    study = build_study("none", one=1.0 * (SCHOOL == 4)).assign(y="y + sin(school)")
    table = pf.multilevel("y ~ x + one + (1 | school)", study).table()
    assert table["se"][:3].isna().tolist() == [False, False, True]


@pytest.mark.parametrize("design", ["jackknife", "replicates only", "taylor", "cluster"])
def test_groups_of_five_schools_have_nominal_coverage(design):
    generator = np.random.default_rng(2)
    shape = SCHOOL_COUNT, SCHOOL_SIZE, 40
    values = generator.normal(size=shape) + 0.5 * generator.normal(size=(SCHOOL_COUNT, 1, 40))
    outcomes = {f"y{k}": column for k, column in enumerate(values.reshape(-1, 40).T)}
    study = build_study(design, group=SCHOOL % 12, **outcomes)
    table = pf.mean(list(outcomes), study, by="group").table().dropna(subset="se")
    assert len(table) >= 400
    assert table["dof"].max() <= 4
    assert 0.93 <= ((table["ci_low"] < 0) & (table["ci_high"] > 0)).mean() <= 0.97


def test_small_groups_without_design_keep_students_t():
    y = np.array([1.0, 4, 2, 8, 5, 7, 3])
    study = pf.Study(pd.DataFrame({"y": y, "group": [0, 0, 1, 1, 1, 1, 1]}))
    table = pf.mean("y", study, by="group").table()
    for row, values in zip(table.itertuples(), (y[:2], y[2:]), strict=True):
        assert_allclose(
            [row.ci_low, row.ci_high], stats.ttest_1samp(values, 0).confidence_interval()
        )


def test_wald_test_of_one_thin_term_equals_its_t_test():
    result = pf.regress("y ~ x + rare", build_study("taylor", rare=mark_students(6)))
    assert result.test("rare").p == pytest.approx(result.table()["p"][2])
    assert result.test("x").df2 == 30


@pytest.mark.parametrize("has_psus", [True, False])
def test_two_private_schools_in_pisa_bound_the_dof(reference, has_psus):
    study = pf.read(reference / "pisa/2012_tur", columns=["SC01Q01"])
    if not has_psus:
        study = study.replace(design=replace(study.design, strata=None, psu=None))
    public, private = pf.mean("reading", study, by="SC01Q01").table().itertuples()
    assert (private.n, public.dof > 60, private.dof <= 1) == (59, True, True)
