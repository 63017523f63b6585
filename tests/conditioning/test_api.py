import numpy as np
import pandas as pd
import pytest

import proficio as pf


def set_cells(study, rows, columns, value=np.nan):
    data = study.data
    data.loc[rows, list(columns)] = value
    return study.replace(data=data)


def compute_gap(values, rows):
    return values[rows].mean() - values[~rows].mean()


def test_values_recover_each_country_and_the_gaps_in_it(survey, conditioning_result):
    data = survey.data
    for scale in ("reading", "math"):
        values, truth = conditioning_result.study.values(scale), data[f"true_{scale}"].to_numpy()
        assert values.shape == (len(data), 10)
        has_values = ~np.isnan(values[:, 0])
        for country in "ABC":
            rows = has_values & (data["country"] == country).to_numpy()
            assert values[rows].mean() == pytest.approx(truth[rows].mean(), abs=0.07)
            assert values[rows].std() == pytest.approx(truth[rows].std(), abs=0.07)
        for rows in (data["girl"] == 1, data["q0"] == "Yes"):
            rows = rows.to_numpy()[has_values]
            assert compute_gap(values[has_values], rows) == pytest.approx(
                compute_gap(truth[has_values], rows), abs=0.06
            )


def test_few_responses_are_not_fitted_but_get_values(survey, run_condition):
    items, rows = list(survey.items["item"]), survey.data.index < 40
    few = set_cells(survey, rows, items[4:])
    results = [run_condition(set_cells(few, rows, items[:4], score)) for score in (0, 1)]
    assert results[0].table()["fitted"][0] == 760 - results[0].table()["no_background"][0]
    low, high = (result.study.values("reading") for result in results)
    assert high[rows].mean() > low[rows].mean() + 1
    np.testing.assert_allclose(*(r.checks["model_mean"] for r in results), atol=1e-4)
    assert "40 rows have values but were not fitted: fewer than 5 responses." in repr(results[0])
    assert run_condition(few, min_responses=4).table()["fitted"][0] > 790


def test_few_background_answers_get_no_values_and_are_counted(survey, run_condition):
    rows = survey.data.index < 30
    study = set_cells(set_cells(survey, rows, ["q0", "q1", "q2"]), rows, ["q3", "q4"], "Omitted")
    result = run_condition(study)
    assert (np.isnan(result.study.values("math")).all(axis=1) == rows).all()
    assert result.dropped == {"fewer than 5 background answers": 30}
    assert result.table()["no_background"].tolist() == [30, 0, 0]
    assert not run_condition(study, min_background=0).dropped
    assert not run_condition(study, variables=["q0", "q1"]).dropped


def test_omitted_and_routed_answers_predict_apart(survey, run_condition):
    truth = survey.data["true_math"].to_numpy()
    answer = np.select([truth > 1, truth < -1], ["Routed", "Omitted"], "Yes")
    study = survey.assign(skip=answer).replace(missing=["Omitted", "Routed"])
    untested = np.arange(len(study)) % 4 == 0
    study = set_cells(study, untested, study.items["item"])
    values = run_condition(study, "math", variables="skip", by=None).study.values("math")
    assert values[untested & (answer == "Routed")].mean() > 1
    assert values[untested & (answer == "Omitted")].mean() < -1


def test_process_variables_inform_but_are_not_answers(survey, run_condition, conditioning_result):
    noise = np.random.default_rng(1).normal(0, 0.5, len(survey))
    study = survey.assign(seconds=np.exp(2 * (survey.data["true_math"] + noise)))
    study = set_cells(study, [0], ["q0", "q1", "q2", "q3", "q4"])
    result = run_condition(study, process="seconds", explained=1)
    assert (result.table()["r_squared"] > conditioning_result.table()["r_squared"] + 0.15).all()
    assert np.isnan(result.study.values("math")[0]).all()


def test_school_effects_keep_the_variance_between_schools():
    study = pf.simulate(3000, items=6, schools=100, icc=0.3, seed=1)
    school = study.data["school"]
    study = study.assign(attended=school.mask(school.index == 0))

    def compute_between_variance(values):
        return pd.DataFrame(values).groupby(school).mean().var().mean()

    plain, nested = (
        pf.condition("theta", study, variables=["x", "female"], cluster=c, seed=1).study
        for c in (None, "attended")
    )
    truth = compute_between_variance(study.data["true_theta"])
    assert compute_between_variance(nested.values("theta")) == pytest.approx(truth, rel=0.2)
    assert compute_between_variance(plain.values("theta")) < 0.6 * truth
    assert np.isfinite(nested.values("theta")).all()


@pytest.mark.parametrize("routed", [["math"], {"math": "id > 100"}])
def test_a_domain_and_its_composite_are_withheld(survey, run_condition, routed):
    paper = survey.data.index < 100
    scales = pd.DataFrame({"scale": ["reading", "math"], "location": 500, "multiplier": 100})
    study = set_cells(survey, paper, survey.items.query("scale == 'math'")["item"])
    study = study.replace(scales=scales.assign(weight=0.5))
    drawn = run_condition(study, "composite", routed=routed, min_background=0).study
    reading, math, composite = map(drawn.values, ("reading", "math", "composite"))
    assert np.isfinite(reading).all() and (np.isnan(math).any(axis=1) == paper).all()
    np.testing.assert_allclose(composite, (reading + math) / 2)
    assert "math is withheld from 100 rows not routed to it." in drawn.notes


def test_a_country_without_a_domain_keeps_the_other(survey, run_condition):
    rows = survey.data["country"] == "C"
    result = run_condition(set_cells(survey, rows, survey.items.query("scale == 'math'")["item"]))
    assert np.isnan(result.study.values("math")[rows]).all()
    assert np.isfinite(result.study.values("reading")[rows]).mean() > 0.99
    assert "No student answered an item of math" in result.table()["message"][2]


def test_a_failed_group_stops_nothing_else(survey, run_condition, conditioning_result):
    rows = (survey.data["country"] == "B").to_numpy()
    with pytest.warns(pf.ProficioWarning, match="No plausible values for B"):
        result = run_condition(set_cells(survey, rows, ["item01"], 7))
    assert result.table()["status"].tolist() == ["ok", "failed", "ok"]
    assert "item01" in result.failed["B"] and result.dropped["their group's model failed"] == 800
    values = result.study.values("math")
    assert np.isnan(values[rows]).all()
    np.testing.assert_array_equal(values[~rows], conditioning_result.study.values("math")[~rows])


def test_a_group_depends_only_on_its_rows_and_name(survey, run_condition, conditioning_result):
    rows = survey.data["country"] == "C"
    alone = survey.subset(rows)
    values = run_condition(alone).study.values("math")
    np.testing.assert_array_equal(values, conditioning_result.study.values("math")[rows])
    assert (run_condition(alone.assign(country="'D'")).study.values("math") != values).all()


def test_groups_use_their_specific_item_parameters(survey, run_condition, conditioning_result):
    items = survey.items
    specific_items = items.assign(b=items["b"] + 1, group_by="country", group="B")
    result = run_condition(survey.replace(items=pd.concat([items, specific_items])))
    shift = result.checks["model_mean"] - conditioning_result.checks["model_mean"]
    np.testing.assert_allclose(shift, [0, 0, 1, 1, 0, 0], atol=2e-3)


def test_the_cap_and_the_share_set_the_number_of_components(run_condition, conditioning_result):
    table = run_condition(cap=0.005).table()
    assert (table["components"] == (0.005 * table["fitted"]).astype(int)).all()
    assert conditioning_result.table()["explained"].between(0.8, 0.86).all()


def test_rows_without_a_group_and_useless_variables_are_reported(survey, run_condition):
    study = set_cells(survey, [0, 1], ["country"]).assign(year=2027)
    before = study.data.copy()
    result = run_condition(study, variables=["q*", "year"], n=1, seed=None)
    assert result.dropped["missing country"] == 2 and list(result.dropped.columns) == ["year"]
    repeated = run_condition(study, variables=["q*", "year"], n=1, seed=result.seed)
    np.testing.assert_array_equal(result.study.values("math"), repeated.study.values("math"))
    pd.testing.assert_frame_equal(study.data, before)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variables": ["q0", "qq"]}, "Unknown variable 'qq'"),
        ({"variables": ["item01"]}, "item01 is an item"),
        ({"variables": "z*"}, "No column matches"),
        ({"scales": "math ~ girl"}, "without ~"),
        ({"explained": 80}, "explained is a share"),
        ({"n": 0}, "n must be an integer"),
        ({"seed": -1}, "seed must be"),
        ({"executor": "fast"}, "executor must be"),
        ({"routed": "science"}, "Unknown scale"),
        ({"min_responses": 50}, "Every group failed. A: A model needs .* 50 responses"),
        ({"direct": "key"}, "The widest is key"),
        ({"checkpoints": "unused", "seed": None}, "needs a seed"),
    ],
)
def test_bad_arguments_are_named(survey, run_condition, changes, message):
    with pytest.raises(pf.ProficioError, match=message):
        run_condition(survey.assign(key=[f"s{k}" for k in range(len(survey))]), **changes)


def test_shrinkage_removes_the_overfitting_of_many_components():
    noise = pd.DataFrame(np.random.default_rng(1).integers(4, size=(1500, 50))).add_prefix("q")
    study = pf.simulate(scales=3, items=8, covariates=noise, correlation=0.9, seed=1)

    def compute_moments(**options):
        result = pf.condition(None, study, variables="q*", explained=1, seed=1, **options)
        return result.checks["sd"].mean(), result.correlations["correlation"].mean()

    none, shrunk, plain = (
        compute_moments(cap=0),
        compute_moments(cap=0.1),
        compute_moments(cap=0.1, shrink=False),
    )
    np.testing.assert_allclose(shrunk, none, atol=0.012)
    assert plain[0] > shrunk[0] and plain[1] < none[1] - 0.02


def test_gaps_on_the_primer_match_the_published_values(primer):
    variables = primer.data.select_dtypes(["string", "category"]).columns
    drawn = pf.condition("composite", primer, variables=variables, seed=1).study
    for name in ("dsex", "sdracem", "pared"):
        published, redrawn = (
            pf.mean("composite", s, by=name).compare().table() for s in (primer, drawn)
        )
        assert ((redrawn["estimate"] - published["estimate"]).abs() < 2 * published["se"]).all()


def test_a_collinear_direct_variable_is_named(survey, run_condition):
    study = survey.assign(boy="1 - girl")
    [message] = run_condition(study, direct=["girl", "boy"], by=None).table()["message"]
    assert message.startswith("A column of boy is") and "girl" in message
