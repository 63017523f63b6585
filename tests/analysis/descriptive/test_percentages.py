"""Shares and achievement levels."""

import numpy as np
import pandas as pd
from analysis_helpers import NUMERIC_COLUMNS, assert_estimates_match, pool_brute_force
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf
from proficio.analysis.descriptive import moments


def test_a_score_on_a_cut_is_at_the_higher_level():
    study = pf.Study(pd.DataFrame({"x": [1.0, 2, 2, 3, 5]}))
    table = pf.levels("x", study, [5, 2]).table()
    assert table["level"].tolist() == ["Below 2", "2", "5"]
    assert_allclose(table["estimate"], [20, 60, 20])
    assert_allclose(pf.levels("x", study, [2, 5], cumulative=True).table()["estimate"], [80, 20])


def test_batches_of_levels_give_the_same_table(country_study, monkeypatch):
    cuts = [400, 450, 500, 550]
    expected = pf.levels("math", country_study, cuts).table()
    monkeypatch.setattr(moments, "_MAX_BATCH_CELLS", 1)
    monkeypatch.setattr(moments, "_MIN_BATCH_COLUMNS", 1)
    pd.testing.assert_frame_equal(pf.levels("math", country_study, cuts).table(), expected)


def test_groups_and_shares_may_depend_on_a_scale(country_study):
    def compute_ages(frame, weights):
        return np.array(
            [np.average(frame.age, weights=weights * ((frame.math >= 500) == k)) for k in (0, 1)]
        )

    def compute_joint_shares(frame, weights):
        cells = [
            (frame.sex == s) & ((frame.math >= 500) == k) for s in ("girl", "boy") for k in (0, 1)
        ]
        return 100 * np.array(cells) @ weights / weights.sum()

    assert_estimates_match(
        pf.mean("age", country_study, by="math >= 500"),
        pool_brute_force(compute_ages, country_study),
    )
    assert_estimates_match(
        pf.shares(["sex", "math >= 500"], country_study),
        pool_brute_force(compute_joint_shares, country_study),
    )


def test_a_group_of_one_row_has_a_percentage_and_no_error(country_study):
    study = country_study.assign(
        group=lambda frame: np.where(np.arange(len(frame)) == 5, "alone", "rest")
    )
    table = pf.levels("math", study, by="group").table().set_index("group")
    assert_allclose(table.loc["alone", "estimate"].sum(), 100)
    assert table.loc["alone", "se"].isna().all()
    assert set(table.loc["alone", "note"]) == {"the group has one row"}
    others = pf.levels("math", study.subset("group == 'rest'")).table()
    assert_allclose(table.loc["rest", NUMERIC_COLUMNS], others[NUMERIC_COLUMNS])


def test_interval_of_a_percentage_is_wilsons():
    study = pf.Study(pd.DataFrame({"y": np.arange(400.0)}))
    table = pf.levels("y", study, [-1, 392], cumulative=True).table()
    expected = stats.binomtest(8, 400).proportion_ci(method="wilson")
    assert_allclose(
        table.loc[1, ["ci_low", "ci_high"]].tolist(), 100 * np.array(expected), rtol=5e-3
    )
    assert np.isnan(table["ci_low"][0])
    assert table["note"][0] == "0 or 100 percent has no interval"
