"""A trend compares one metric, and its link error is that of a shift of the scale."""

import pickle

import numpy as np
import pandas as pd
import pytest
from analysis_helpers import simulate_study
from numpy.testing import assert_allclose
from scipy import stats

import proficio as pf

LINK_ERROR = 3.5


def make_cycle(seed, metrics=None, row_count=40_000):
    generator = np.random.default_rng(seed)
    data = pd.DataFrame(generator.normal(450, 90, (row_count, 4)), columns=list("abcd"))
    data["group"] = generator.integers(2, size=row_count)
    return pf.Study(data, plausible={"math": ["a", "b"], "reading": ["c", "d"]}, metrics=metrics)


@pytest.fixture(scope="module")
def cycles():
    return make_cycle(1), make_cycle(2)


def get_link_errors(analyze, cycles):
    table = pf.trend(*map(analyze, cycles), link_error=LINK_ERROR).table()
    return np.sqrt(table["linking_var"].to_numpy())


def test_shares_get_the_link_error_times_the_density(cycles):
    density = 100 * stats.norm.pdf([400, 600], 450, 90)
    cumulative = get_link_errors(lambda s: pf.levels("math", s, [400, 600], True), cycles)
    assert_allclose(cumulative, LINK_ERROR * density, rtol=0.1)
    discrete = get_link_errors(lambda s: pf.levels("math", s, [400, 600]), cycles)
    assert_allclose(discrete, [cumulative[0], cumulative[0] - cumulative[1], cumulative[1]])
    proportion = get_link_errors(lambda s: pf.mean("math >= 400", s), cycles)
    assert_allclose(100 * proportion, cumulative[0])


@pytest.mark.parametrize(
    ("analyze", "expected"),
    [
        (lambda s: pf.mean("math", s), [1]),
        (lambda s: pf.mean("a", s, by="group"), [1, 1]),
        (lambda s: pf.mean("math - reading", s), [np.sqrt(2)]),
        (lambda s: pf.percentiles("math", s, [10, 90]), [1, 1]),
        (lambda s: pf.percentiles("math", s, [10, 90]).compare(), [0]),
        (lambda s: pf.sd("math", s), [0]),
        (lambda s: pf.correlate(["math", "reading"], s), [0]),
        (lambda s: pf.regress("math ~ group", s), [1, 0]),
        (lambda s: pf.mean("math", s, by="group").compare(against="total"), [0, 0]),
        (lambda s: pf.average(pf.mean("math", s, by="group")), [1]),
    ],
)
def test_each_statistic_gets_its_response_to_a_shift(cycles, analyze, expected):
    assert_allclose(get_link_errors(analyze, cycles), LINK_ERROR * np.array(expected), atol=1e-6)


def test_a_result_with_its_call_can_be_pickled():
    result = pf.mean("math", make_cycle(1, row_count=50), by="group").compare()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).table(), result.table())


def test_different_scales_and_metrics_are_refused(cycles):
    with pytest.raises(pf.ProficioError, match="one scale"):
        pf.trend(pf.mean("math", cycles[0]), pf.mean("reading", cycles[1]))
    with pytest.raises(pf.ProficioError, match="same scales"):
        pf.trend(pf.mean("math", cycles[0]), pf.mean("group", cycles[1]))
    results = [pf.mean("math", make_cycle(1, {"math": name}, 50)) for name in ("old", "new")]
    for combine_results in (lambda r: pf.trend(*r), pf.average, lambda r: pf.combine(r).compare()):
        with pytest.raises(pf.ProficioError, match="'old' and"):
            combine_results(results)


def test_agency_trends(reference):
    earlier = pf.read_pisa(reference / "pisa/2015_tur", columns=[])
    later = pf.read_pisa(reference / "more-samples/pisa/2018_tur", columns=[])
    timss = pf.read_timss(reference / "timss/2019_g8_tur", columns=[])
    for first, scale in ((earlier, "reading"), (timss, "math")):
        with pytest.raises(pf.ProficioError, match="one metric"):
            pf.trend(pf.mean(scale, first), pf.mean("math", later))
    results = [pf.levels("reading", study, [407.47], True) for study in (earlier, later)]
    values, weights = later.values("reading"), later.data["W_FSTUWT"].to_numpy()
    near_cut = (np.abs(values - 407.47) < 3.52).mean(axis=1)
    expected = 100 * np.average(near_cut, weights=weights) / 2
    actual = pf.trend(*results, link_error=3.52).table()["linking_var"][0] ** 0.5
    assert actual == pytest.approx(expected, rel=1e-3)


def test_trends_share_the_linking_error(study):
    later = simulate_study(seed=1, countries=["A", "B", "D"])
    results = [pf.mean("math", each, by=["country", "sex"]) for each in (study, later)]
    before, after = (result.table()[:4] for result in results)
    change = pf.trend(*results, link_error=3)
    assert_allclose(change.table()["estimate"], after["estimate"] - before["estimate"])
    assert_allclose(change.table()["se"] ** 2, after["se"] ** 2 + before["se"] ** 2 + 9)
    assert "In one study only: C girl, C boy, D girl, D boy." in change.format_footnotes()
    assert_allclose(pf.average(change).table()["linking_var"], 9)
    gaps = [result.compare() for result in results]
    for actual in (change.compare(), pf.trend(*gaps, link_error=3)):
        assert_allclose(actual.table()["se"] ** 2, sum(gap.table()["se"][:2] ** 2 for gap in gaps))


def test_labels_that_changed_between_cycles(country_study):
    def compute_means_by_sex(labels):
        return pf.mean(
            "math", country_study.assign(sex=country_study.data["sex"].map(labels)), by="SEX"
        )

    earlier = pf.mean("math", country_study, by="sex")
    later = compute_means_by_sex({"girl": "A", "boy": "B"})
    with pytest.raises(pf.ProficioError, match="one has girl, boy and the other A, B"):
        pf.trend(earlier, later)
    for matched in (
        compute_means_by_sex(str.upper),
        later.relabel({"a": "girl", "b": "boy"}),
    ):
        table = pf.trend(earlier, matched).table()
        expected = [[label, 0] for label in matched.labels]
        assert table[["sex", "estimate"]].to_numpy().tolist() == expected


def test_a_linking_error_for_each_level(country_study):
    results = [
        pf.levels("math", s, cumulative=True)
        for s in (country_study, simulate_study(2, countries=["A"]))
    ]
    table = pf.trend(*results, link_error={"High": 2, "Low": 0.5}).table()
    assert_allclose(table["linking_var"], [0.25, 4])
    with pytest.raises(pf.ProficioError, match="same statistic"):
        pf.trend(pf.mean("math", country_study), pf.sd("math", country_study))
