"""Pearson's and Spearman's correlations."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import assert_estimates_match, pool_brute_force, simulate_study
from numpy.testing import assert_allclose

import proficio as pf


@pytest.mark.parametrize("method", ["pearson", "spearman"])
def test_correlations_are_pooled_on_fishers_z(study, method):
    def compute_ranks(x, weights):
        totals = pd.Series(weights).groupby(x.to_numpy()).sum()
        return x.map(totals.cumsum() - totals / 2) if method == "spearman" else x

    def compute_fisher_z(frame, weights):
        c = np.cov(
            compute_ranks(frame.math, weights),
            compute_ranks(frame.science.round(-1), weights),
            aweights=weights,
        )
        return np.arctanh(c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]))

    estimate, variance = pool_brute_force(compute_fisher_z, study)
    r = np.tanh(estimate)
    actual = pf.correlate(["math", "round(science, -1)"], study, method=method)
    assert_estimates_match(actual, (r, variance * (1 - r**2) ** 2))


def test_spearman_over_many_countries_is_linearised(disable_refits):
    study = simulate_study(zones=40, size=10)
    exact = pf.correlate(["math", "science"], study, method="spearman")
    disable_refits()
    approximate = pf.correlate(["math", "science"], study, method="spearman")
    assert_allclose(approximate.table()["estimate"], exact.table()["estimate"])
    assert_allclose(approximate.table()["se"], exact.table()["se"], rtol=5e-3)
    assert "linearised" in repr(approximate)
    assert "linearised" not in repr(exact)


def test_labels_without_codes_count_in_their_order(country_study):
    data = country_study.data
    study = country_study.assign(
        ordered=pd.Categorical(data["books"], ["few", "some", "many"]),
        rank=data["books"].map({"few": 0, "some": 1, "many": 2}),
        text=np.where(data["unit"] == 1, "yes", "no"),
    )
    result = pf.correlate(["math", "ordered", "text"], study)
    expected = pf.correlate(["math", "rank", "unit"], study)
    assert_allclose(result.table()[["estimate", "se"]], expected.table()[["estimate", "se"]])
    assert "text counts as 1, 2, ... in the order no, yes." in result.notes
    with pytest.raises(pf.ProficioError, match="must hold numbers"):
        pf.correlate(["math", "books"], study)
