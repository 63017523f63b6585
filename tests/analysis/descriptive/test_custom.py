"""User-defined statistics."""

import numpy as np
import pytest
from analysis_helpers import assert_estimates_match, pool_brute_force
from numpy.testing import assert_allclose

import proficio as pf


def test_estimate_takes_any_function(study):
    def compute_statistics(data, weights):
        return {"top": weights @ (data["math"] > 600), "ratio": weights @ data.math / weights.sum()}

    actual = pf.estimate(compute_statistics, study)
    assert actual.table()["statistic"].tolist() == ["top", "ratio"]
    assert_estimates_match(
        actual,
        pool_brute_force(
            lambda frame, weights: np.array(list(compute_statistics(frame, weights).values())),
            study,
        ),
    )


def test_estimate_leaves_out_rows_without_the_scale_that_it_reads(country_study):
    study = country_study.assign(s1=lambda frame: frame["s1"].mask(frame["age"] > 15))
    actual = pf.estimate(
        lambda frame, weights: (frame["Science"] * weights).sum() / frame.W.notna().dot(weights),
        study,
    )
    expected = pf.mean("science", study)
    assert_allclose(actual.table()[["estimate", "se"]], expected.table()[["estimate", "se"]])
    assert actual.dropped == expected.dropped != {}


@pytest.mark.parametrize("design", [pf.Design(), pf.Design(weight="w", psu="school")])
def test_estimate_without_replicates_uses_a_jackknife(study, design):
    study = study.replace(design=design)
    actual = pf.estimate(
        lambda frame, weights: weights @ frame["age"].to_numpy() / weights.sum(),
        study,
        variables=["age"],
    )
    assert "jackknife" in actual.format_footnotes()[0]
    # 1,008 rows are merged into 400 random groups, which leaves a few percent of noise.
    tolerance = 0.02 if design.psu else 0.08
    assert_allclose(actual.table()["se"], pf.mean("age", study).table()["se"], rtol=tolerance)


def test_estimate_over_many_countries_shares_their_replicates(study, disable_refits):
    def compute_mean(data, weights):
        return np.average(data["math"], weights=weights)

    disable_refits()
    shared = study.replace(design=pf.Design.jackknife(zone="zone", unit="unit", weight="w"))
    for by, equivalent in (("sex", shared), ("country", study)):
        actual, expected = (
            pf.estimate(compute_mean, study, by=by),
            pf.mean("math", equivalent, by=by),
        )
        assert ("share each replicate" in repr(actual)) == (equivalent is shared)
        assert_allclose(actual.covariance(), expected.covariance(), atol=1e-9)
        assert_allclose(*(r.compare(against="total").table()["se"] for r in (actual, expected)))
