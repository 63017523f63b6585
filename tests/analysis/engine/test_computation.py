"""Every statistic under each design, with missing data and in degenerate groups."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import (
    NUMERIC_COLUMNS,
    build_replicate_weights,
    simulate_study,
    with_stored_replicates,
)
from numpy.testing import assert_allclose

import proficio as pf
from proficio.survey.replication import build_replicates


def test_taylor_errors_are_the_limit_of_small_replicates(country_study, analyze):
    """Replicates that move the weights by 0.01% differentiate any smooth statistic."""
    data = country_study.data
    replicates = {
        f"r{z}": data["w"] * (1 + 1e-4 * (data["zone"] == z) * (2 * data["unit"] - 1))
        for z in range(1, 13)
    }
    design = pf.Design(
        weight="w", strata="zone", psu="unit", replicates=list(replicates), factor=1e8
    )
    study = country_study.replace(data=data.assign(**replicates), design=design)
    taylor = analyze(study, variance="taylor")
    if taylor.kind == "percentiles" or getattr(taylor, "family", "") == "quantile":
        # These are not smooth. The scripts in validation/ check their coverage.
        expected, tolerance = analyze(country_study), 0.35
    elif taylor.statistic_keys == ("statistic",):
        expected, tolerance = analyze(study), 0.02  # a jackknife stands in for linearisation
    else:
        expected, tolerance = analyze(study), 1e-3
    assert_allclose(taylor.table()["se"], expected.table()["se"], rtol=tolerance)


def test_few_pvs_lower_the_degrees_of_freedom_by_rubins_rule(country_study):
    design_row, row = (
        pf.mean("math", country_study, dof=rule).table().iloc[0] for rule in ("design", "rubin")
    )
    denominator = row.sampling_var**2 / design_row.dof + row.imputation_var**2 / 2
    assert_allclose(row.dof, min(row.se**4 / denominator, design_row.dof))


def test_sampling_variance_from_the_first_pv(country_study):
    first = country_study.replace(design=replace(country_study.design, sampling_pvs=1))
    row, separate = (
        pf.mean("math", first).table().iloc[0],
        pf.mean("m1", country_study).table().iloc[0],
    )
    assert_allclose(row.sampling_var, separate.se**2)
    assert_allclose(row.imputation_var, pf.mean("math", country_study).table()["imputation_var"])


@pytest.mark.parametrize("variance", ["replicate", "taylor"])
def test_countries_are_independent_though_their_zones_repeat(country_study, variance):
    """Two copies of one sample would have a gap with no error if they shared replicates."""
    duplicated = country_study.replace(
        data=pd.concat([country_study.data, country_study.data.assign(country="B")])
    )
    separate = pf.mean("math", country_study, variance=variance).table().iloc[0]
    means = pf.mean("math", duplicated, by="country", variance=variance)
    assert_allclose(means.compare().table()["se"], separate.se * np.sqrt(2))
    assert_allclose(pf.average(means).table()["se"], separate.se / np.sqrt(2))
    pooled = pf.mean("math", duplicated, variance=variance).table()
    assert_allclose(pooled["sampling_var"], separate.sampling_var / 2, rtol=0.02)


def test_a_different_scheme_in_each_country(study):
    data, rng = study.data, np.random.default_rng(3)
    names = [f"r{r}" for r in range(8)]
    for r, name in enumerate(names):
        replicate = data["w"] * rng.choice([0.5, 1.5], 24)[data["school"]]
        data[name] = replicate.mask((data["country"] == "B") & (r >= 5))
    designs = {
        "A": pf.Design.fay(names, 0.3, weight="w"),
        "B": pf.Design.jk1(names[:5], weight="w"),
        "C": pf.Design.jackknife(zone="zone", unit="unit", weight="w", full=True),
    }
    mixed = study.replace(data=data, design=pf.Design.by_group("country", designs))
    table = pf.percentiles("math", mixed, 50, by="country").table()
    for row, (country, design) in zip(table.itertuples(), designs.items(), strict=True):
        separate = study.replace(data=data[data["country"] == country], design=design)
        expected = pf.percentiles("math", separate, 50).table().iloc[0]
        assert_allclose(
            [row.estimate, row.se, row.dof], [expected.estimate, expected.se, expected.dof]
        )
    weights, factors = build_replicate_weights(mixed)
    changes = (
        weights @ data["age"] / weights.sum(axis=1) - data["w"] @ data["age"] / data["w"].sum()
    )
    assert_allclose(pf.mean("age", mixed).table()["se"] ** 2, factors @ changes**2)


def test_the_factor_scales_every_sampling_variance(country_study, analyze):
    full, half = (
        analyze(with_stored_replicates(country_study, factor=factor)).table() for factor in (1, 0.5)
    )
    assert_allclose(half["sampling_var"], full["sampling_var"] / 2)
    assert_allclose(
        full[NUMERIC_COLUMNS], analyze(country_study).table()[NUMERIC_COLUMNS], rtol=1e-6
    )


def test_all_of_250_replicates_are_used():
    study = simulate_study(zones=125, size=2, countries=["A"])
    full = study.replace(
        design=pf.Design.jackknife(zone="zone", unit="unit", weight="w", full=True)
    )
    weights, factors = build_replicate_weights(full)
    assert weights.shape == (250, 500)
    means = weights @ study.data["age"] / weights.sum(axis=1)
    expected = factors @ (means - np.average(study.data["age"], weights=study.data["w"])) ** 2
    for each in (full, with_stored_replicates(full, factor=0.5)):
        assert_allclose(pf.mean("age", each).table()["se"] ** 2, expected)
    # A zone's two replicates mirror each other, so they add no degrees of freedom.
    assert_allclose(*(pf.mean("age", s).table()["dof"] for s in (full, study)), rtol=0.01)


@pytest.mark.parametrize("variance", ["replicate", "taylor", "stored"])
def test_a_group_in_one_stratum_has_an_estimate_but_no_error(country_study, analyze, variance):
    study, variance = (
        (with_stored_replicates(country_study), None)
        if variance == "stored"
        else (country_study, variance)
    )
    result = analyze(study, by="zone == 2", variance=variance)
    table = result.table()
    assert table["estimate"].notna().all()
    assert table["se"].isna().tolist() == table["zone == 2"].tolist()
    assert "lies in one stratum" in repr(result)
    assert result.compare().table()["se"].isna().all()


def test_a_stratum_with_many_psus_does_give_an_error(study):
    regions = study.replace(design=pf.Design(weight="w", strata="country", psu="school"))
    table = pf.mean("age", regions, by="country").table()
    assert table["se"].notna().all()
    assert table["dof"].tolist() == [23] * 3


def test_a_stratum_with_one_psu_needs_a_rule(country_study):
    data = country_study.data.query("zone != 7 or unit == 0")
    with pytest.raises(pf.ProficioError, match="Stratum 7 has only one PSU"):
        pf.mean("math", country_study.replace(data=data), variance="taylor")
    actual = {}
    for rule in ("drop", "center", "average"):
        study = country_study.replace(
            data=data, design=replace(country_study.design, single_psu=rule)
        )
        actual[rule] = pf.mean("age", study, variance="taylor").table()["sampling_var"][0]
    influence = data["w"] * (data["age"] - np.average(data["age"], weights=data["w"]))
    single_psu_total = influence[data["zone"] == 7].sum() / data["w"].sum()
    assert_allclose(actual["center"], actual["drop"] + single_psu_total**2)
    assert_allclose(actual["average"], actual["drop"] * 12 / 11)


def test_results_name_the_design_columns_which_can_be_overridden(study):
    assert "strata zone; PSUs unit" in repr(pf.mean("math", study, variance="taylor"))
    assert "zones zone and units unit" in repr(pf.mean("math", study))
    other = study.replace(design=pf.Design(weight="w", strata="country", psu="school"))
    assert "weight w; strata country; PSUs school" in repr(pf.mean("math", other))


def test_the_unit_of_the_weights_does_not_matter(country_study, analyze):
    names = ["estimate", "se", "dof"]
    scaled = analyze(country_study.assign(w="w * 1000")).table()
    assert_allclose(scaled[names], analyze(country_study).table()[names], rtol=1e-6)


def test_ten_pvs_are_all_used_and_one_keeps_the_layout():
    data = pd.DataFrame({f"pv{m}": np.arange(6.0) + m for m in range(1, 11)})
    ten = pf.mean("x", pf.Study(data, plausible={"x": list(data)}))
    single = pf.mean("x", pf.Study(data, plausible={"x": ["pv1"]}))
    assert_allclose(ten.table()[["estimate", "imputation_var"]], [[8, 1.1 * 55 / 6]])
    assert list(single.table()) == list(ten.table())
    assert "lack the imputation variance" in repr(single)


def test_a_variable_missing_in_one_country(study, analyze):
    is_absent = study.data["country"] == "B"
    names = ["age", "books", "m1"]
    incomplete = study.assign(**{name: study.data[name].mask(is_absent) for name in names})
    with pytest.warns(pf.ProficioWarning, match="country B"):
        result = analyze(incomplete, by="country")
    table, complete = result.table(), analyze(study, by="country").table()
    is_missing = table["country"] == "B"
    assert table.loc[is_missing, ["estimate", "se"]].isna().all(axis=None)
    assert_allclose(
        table.loc[~is_missing, NUMERIC_COLUMNS],
        complete.loc[~is_missing, NUMERIC_COLUMNS],
        rtol=1e-7,
    )
    assert sum(result.dropped.values()) == is_absent.sum()


def test_a_country_never_vanishes_silently(study):
    incomplete = study.assign(books=study.data["books"].mask(study.data["country"] == "B"))
    with pytest.warns(pf.ProficioWarning, match="country B"):
        table = pf.mean("math", incomplete, by=["country", "books"]).table()
    assert table["country"].tolist() == list("AAABCCC")
    with pytest.warns(pf.ProficioWarning, match="all of country B"):
        pf.regress("math ~ books", incomplete)


@pytest.mark.parametrize("variance", ["replicate", "taylor"])
def test_each_cell_equals_its_subset(analyze, variance):
    study = simulate_study(zones=6, countries=["A", "B"])
    study = study.assign(part="(zone > 2) & (school != 7)")  # lacks whole strata, and one PSU
    table = analyze(study, by=["country", "part"], variance=variance).table()
    separate = analyze(study.subset("country == 'B' and part"), variance=variance).table()
    assert_allclose(
        table.query("country == 'B' and part")[NUMERIC_COLUMNS],
        separate[NUMERIC_COLUMNS],
        rtol=1e-7,
    )


def test_the_callers_frame_is_unchanged(country_study, analyze):
    data = country_study.data.copy()
    before = data.copy()
    analyze(country_study.replace(data=data), by="sex").compare().table()
    pd.testing.assert_frame_equal(data, before)


def test_results_can_be_pickled(country_study):
    fit = pf.regress("math ~ age", country_study, by="sex")
    assert repr(pickle.loads(pickle.dumps(fit))) == repr(fit)


def test_replicates_that_change_every_row_give_the_same_errors(analyze):
    """Differences in few rows are stored sparsely. A factor near 1 makes them dense."""
    sparse = with_stored_replicates(simulate_study(zones=30, size=4, countries=["A"]))
    names = list(sparse.design.replicates)
    dense = sparse.replace(data=sparse.data.assign(**sparse.data[names] * (1 + 1e-13)))
    assert [
        build_replicates(s.design, s.data)[1][0].sparse_differences is None for s in (sparse, dense)
    ] == [0, 1]
    assert_allclose(analyze(dense).table()["se"], analyze(sparse).table()["se"], rtol=1e-6)


def test_a_warning_points_at_the_callers_line(study):
    incomplete = study.assign(age=study.data["age"].mask(study.data["country"] == "B"))
    with pytest.warns(pf.ProficioWarning) as warnings:
        pf.mean("age", incomplete, by="country")
        pf.regress("math ~ age", incomplete, by="country").compare(against="total")
    assert {warning.filename for warning in warnings} == {__file__}


def test_a_group_that_is_empty_for_one_pv_has_no_estimate():
    data = {"x": [1.0, 2, 3, 4], "pv1": [0, 0, 9, 9], "pv2": [0, 0, 0, 0]}
    study = pf.Study(data, plausible={"theta": ["pv1", "pv2"]})
    with pytest.warns(pf.ProficioWarning, match="for some plausible values"):
        table = pf.mean("x", study, by="theta > 5").table()
    assert_allclose(table["estimate"], [2, np.nan])
