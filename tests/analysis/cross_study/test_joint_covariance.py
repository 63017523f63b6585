"""Results from one sample are combined with their covariance."""

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import pool_brute_force, simulate_study
from numpy.testing import assert_allclose

import proficio as pf
from proficio.analysis import combine

DESIGNS = {
    "jackknife": pf.Design.jackknife(zone="zone", unit="unit", weight="w", sample="country"),
    "taylor": pf.Design(weight="w", strata="zone", psu="unit", sample="country"),
    "cluster": pf.Design(weight="w", psu="school", sample="country"),
    "none": pf.Design(weight="w"),
}


def get_difference(first, second):
    return combine([first, second]).compare().table()


def test_two_models_on_the_same_rows(country_study):
    def compute_difference(data, weights):
        root = np.sqrt(weights)
        x = np.c_[np.ones(len(data)), data.age, data.science] * root[:, None]
        short, long = (np.linalg.lstsq(x[:, :k], data.math * root)[0][1] for k in (2, 3))
        return long - short

    estimate, covariance = pool_brute_force(compute_difference, country_study)
    row = get_difference(
        *(pf.regress(f, country_study) for f in ("math ~ age", "math ~ age + science"))
    ).iloc[1]
    assert_allclose([row.estimate, row.se**2], [estimate[0], covariance[0, 0]])


@pytest.mark.parametrize("design", DESIGNS)
def test_two_means_equal_the_mean_of_the_difference(study, design):
    study = study.replace(design=DESIGNS[design])
    copy = study.replace(data=study.data.copy()).assign(extra="age + 1")
    for other in ("science", "age"):  # with and without PVs
        table = get_difference(pf.mean(other, study), pf.mean("math", copy))
        expected = pf.mean(f"math - {other}", study).table()
        assert_allclose(table[["estimate", "se"]], expected[["estimate", "se"]])


def test_derived_results_without_design_keep_their_covariance(country_study):
    study = country_study.replace(design=None)
    math, science = (
        pf.percentiles(scale, study, [25, 75]).compare() for scale in ("math", "science")
    )
    expected = pf.percentiles(["math", "science"], study, [25, 75]).compare(on="percentile")
    assert_allclose(combine([math, science]).covariance(), expected.covariance())


@pytest.mark.parametrize("design", ["jackknife", "taylor", "cluster"])
def test_subsets_equal_groups(country_study, design):
    """The subset lacks a whole stratum and one PSU of another."""
    study = country_study.replace(design=DESIGNS[design]).assign(
        part="(zone > 1) & (school != 7) & (age > 14)"
    )
    inside, outside = (pf.mean("math", study.subset(e)) for e in ("part", "not part"))
    groups = pf.mean("math", study, by="part")
    assert_allclose(get_difference(outside, inside)["se"], groups.compare().table()["se"])
    overlapping = pf.trend(pf.mean("math", study), inside).table()
    assert_allclose(overlapping["se"][0], groups.compare(against="total").table()["se"][1])


def test_independent_result_between_dependent_ones(country_study):
    results = [
        pf.mean("math", study)
        for study in (country_study, simulate_study(1, countries=["A"]), country_study)
    ]
    a, b = (result.table()["se"][0] ** 2 for result in results[:2])
    assert_allclose(combine(results).covariance(), [[a, 0, a], [0, b, 0], [a, 0, a]])


def test_coincidentally_equal_rows_are_independent():
    generator = np.random.default_rng(0)
    frames = [pd.DataFrame({"y": generator.integers(2, size=200)}) for _ in range(2)]
    results = [pf.mean("y", pf.Study(frame)) for frame in frames]
    assert combine(results).covariance().iloc[0, 1] == 0


def test_shared_rows_need_one_variance_method(country_study):
    with pytest.raises(pf.ProficioError, match="share rows"):
        combine([pf.mean("math", country_study), pf.mean("math", country_study, variance="taylor")])
