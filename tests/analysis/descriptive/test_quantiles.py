"""Percentiles, against NumPy and a direct implementation of the interpolation."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import assert_estimates_match, pool_brute_force
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import proficio as pf


def test_percentiles_over_countries(study):
    at = np.array([1, 25, 50, 90])

    def compute_expected(frame, weights):
        return np.percentile(frame.math, at, weights=weights, method="inverted_cdf")

    assert_estimates_match(
        pf.percentiles("math", study, at), pool_brute_force(compute_expected, study)
    )


@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 4)), min_size=1, max_size=30),
    st.integers(0, 100),
    st.sampled_from([1, 0.1, 1e6]),
)
def test_a_percentile_is_the_lowest_value_that_reaches_the_share(rows, at, unit):
    data = pd.DataFrame(rows, columns=["x", "w"])
    repeated = np.sort(np.repeat(data["x"], data["w"]))
    study = pf.Study(data.assign(w=data["w"] * unit), design=pf.Design(weight="w"))
    actual = pf.percentiles("x", study, at).table()["estimate"][0]
    assert actual == repeated[max(-(-at * len(repeated) // 100) - 1, 0)]


@pytest.mark.parametrize("method", ["symmetric", "unbiased"])
def test_interpolated_percentiles_with_ties(country_study, method):
    def compute_expected(frame, weights):
        rows = (
            pd.DataFrame({"x": frame.math.round(-1), "w": weights}).query("w > 0").sort_values("x")
        )
        weights, n = rows.groupby("x")["w"].transform("mean").to_numpy(), len(rows)
        r = (n - 1) / (weights.sum() - 1) * (np.cumsum(weights) - weights + (weights - 1) / 2)
        positions = (r + 0.5) / n if method == "symmetric" else (r + 1 - 1 / 3) / (n + 1 / 3)
        return np.interp([0.03, 0.3, 0.5, 0.97], positions, rows["x"])

    actual = pf.percentiles("round(math, -1)", country_study, [3, 30, 50, 97], method=method)
    assert_estimates_match(actual, pool_brute_force(compute_expected, country_study))


def test_quantiles_over_many_countries_take_their_taylor_errors(study, disable_refits):
    disable_refits()
    for analyze in (
        lambda **k: pf.regress("math ~ age", study, "quantile", **k),
        lambda **k: pf.percentiles("math", study, [25, 50], method="symmetric", **k),
    ):
        approximate = analyze()
        assert_allclose(
            approximate.table()["se"], analyze(variance="taylor").table()["se"], rtol=0.05
        )
        assert "linearised" in repr(approximate)


@pytest.mark.parametrize("method", ["step", "symmetric", "unbiased"])
def test_percentiles_0_and_100_are_the_extremes(country_study, method):
    table = pf.percentiles("age", country_study, [0, 100], method=method).table()
    assert table["estimate"].tolist() == [
        country_study.data["age"].min(),
        country_study.data["age"].max(),
    ]
    assert table["se"].isna().all()
