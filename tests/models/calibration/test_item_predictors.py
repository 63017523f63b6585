"""Item predictors, raters and occasions, against brute-force likelihoods and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    count_parameters,
    replace_design,
    simulate_explained_items,
    stack_estimates,
)
from numpy.testing import assert_allclose
from oracles import (
    compute_marginal_logliks,
    compute_newton_step,
)

import proficio as pf

GAIN, SDS = 0.6, [1.0, 1.5]


@pytest.mark.parametrize("model", ["rasch", "2pl", "pcm", "gpcm", "grm"])
def test_item_predictors_with_a_person_predictor(model):
    study = simulate_explained_items(5, 400, model, blocks=5, blocks_taken=4, weighted=True)
    data, study = study.data, replace_design(study, weight="weight")
    calibration = pf.calibrate("theta ~ x", study, difficulty="kind + length", variance="model")
    table, population = calibration.items, calibration.population
    weights = data["weight"] / data["weight"].mean()
    predictors = np.column_stack(
        [np.ones(5), table["kind"] == "b", table["kind"] == "c", table["length"]]
    )
    has_unit_slope, is_polytomous = model in ("rasch", "pcm"), "b1" in table

    def compute_loglik(parameters):
        # 4 item coefficients, that of x, the SD or 5 slopes, and any 5 half-gaps between steps.
        slopes, sd = (np.ones(5), parameters[5]) if has_unit_slope else (parameters[5:10], 1)
        difficulties = predictors @ parameters[:4]
        items = table.assign(a=slopes, b=difficulties)
        if is_polytomous:
            items = items.assign(
                b1=difficulties - parameters[-5:], b2=difficulties + parameters[-5:]
            )
        means = parameters[4] * data["x"].to_numpy()
        return weights @ compute_marginal_logliks(items.to_dict("records"), data, means, sd)

    coefficients, se = stack_estimates(calibration.item_predictors, population.table()[1:])
    estimate = np.r_[coefficients, population.residual_sd if has_unit_slope else table["a"]]
    if is_polytomous:
        estimate = np.r_[estimate, (table["b2"] - table["b1"]) / 2]
    step, expected_se = compute_newton_step(compute_loglik, estimate)
    assert list(calibration.item_predictors["term"]) == [
        "Intercept",
        "kind[T.b]",
        "kind[T.c]",
        "length",
    ]
    assert count_parameters(calibration) == len(estimate)
    assert calibration.loglik == pytest.approx(compute_loglik(estimate), abs=1e-3)
    assert_allclose(step, 0, atol=2e-3)
    assert_allclose(se, expected_se[:5], rtol=0.01)


def test_codings_of_one_model_agree():
    study = simulate_explained_items()
    study = study.replace(items=study.items.assign(twice=2 * study.items["length"]))
    new_items = pd.DataFrame({"kind": ["c", "a"], "length": [3, 0], "twice": [6, 0]})
    codings = ["kind + length", "~ 0 + kind + length", "kind + length + twice"]
    full, cells, collinear = (
        pf.calibrate("theta ~ 1", study, difficulty=coding) for coding in codings
    )
    expected = full.predict_difficulty(new_items)
    assert_allclose(stack_estimates(expected[1:]), stack_estimates(full.item_predictors[:1]))
    assert (abs(expected["estimate"] - [0.8, 0.2]) < 3 * expected["se"]).all()
    for other in (cells, collinear):
        assert other.loglik == pytest.approx(full.loglik, abs=1e-4)
        assert_allclose(
            stack_estimates(other.predict_difficulty(new_items)),
            stack_estimates(expected),
            atol=1e-3,
        )
    assert "twice" in str(collinear).split("AIC")[1]
    assert_allclose(
        stack_estimates(full.predict_difficulty(study.items)).T,
        full.items[["b", "se_b"]],
        atol=1e-6,
    )
    with pytest.raises(pf.ProficioError, match="level d"):
        full.predict_difficulty(new_items.assign(kind="d"))


def test_without_a_constant_the_population_has_the_mean():
    study = simulate_explained_items()
    with_constant, without = (
        pf.calibrate("theta ~ 1", study, difficulty=text) for text in ("length", "0 + length")
    )
    assert without.loglik == pytest.approx(with_constant.loglik, abs=1e-4)
    assert_allclose(
        stack_estimates(without.population.table()) * [[-1], [1]],
        stack_estimates(with_constant.item_predictors[:1]),
        atol=1e-3,
    )


def test_unknown_or_missing_item_properties_are_named():
    study = simulate_explained_items()
    with pytest.raises(pf.ProficioError, match="length"):
        pf.calibrate("theta ~ 1", study, difficulty="lenght")
    incomplete = study.replace(items=study.items.assign(length=study.items["length"].shift()))
    with pytest.raises(pf.ProficioError, match=r"q0.*length"):
        pf.calibrate("theta ~ 1", incomplete, difficulty="length")


def test_rater_severities_are_recovered():
    severity = {"Ann": 0.0, "Bo": 0.6, "Cy": -0.4, "Di": 0.2}
    cells = pd.MultiIndex.from_product([range(3), severity], names=["task", "rater"]).to_frame(
        False
    )
    b = 0.5 * cells["task"] + cells["rater"].map(severity)
    items = cells.assign(
        item=[f"t{task}{rater}" for task, rater in cells.to_numpy()],
        model="pcm",
        b1=b - 0.6,
        b2=b + 0.6,
    )
    study = replace_design(pf.simulate(3000, items=items, blocks=4, effects={}, seed=1))
    actual = pf.calibrate("theta ~ 1", study, difficulty="C(task) + rater").item_predictors
    assert (abs(actual["estimate"] - [0, 0.5, 1, 0.6, -0.4, 0.2]) < 3 * actual["se"]).all()
    assert actual["se"].max() < 0.06


@pytest.fixture(scope="module")
def ratings():
    """Rater B is 0.5 more severe than A."""
    cells = pd.DataFrame({"task": ["essay", "letter"] * 2, "rater": ["A", "A", "B", "B"]})
    cells["item"] = cells["task"] + "_" + cells["rater"]
    location = np.array([0, 0.3, 0.5, 0.8])
    truth = cells.assign(model="pcm", b1=location - 1, b2=location, b3=location + 1)
    return pf.Study(pf.simulate(1500, items=truth, effects={}, seed=1).data, items=cells)


def clip_scores(study, names, top_score):
    return study.assign(**{name: study.data[name].clip(upper=top_score) for name in names})


@pytest.mark.parametrize("names", [["essay_B"], ["essay_B", "letter_B"]])
@pytest.mark.parametrize("top_score", [1, 2])
@pytest.mark.parametrize("declared", [{}, {"max_score": 3}, {"model": "rasch"}])
def test_a_rater_without_top_scores_is_rejected(ratings, names, top_score, declared):
    study = clip_scores(ratings, names, top_score).replace(items=ratings.items.assign(**declared))
    with pytest.raises(pf.ProficioError, match=rf"essay_B \(0 to {top_score} of 3\)"):
        pf.calibrate("theta ~ 1", study, model="rasch", difficulty="task + rater")


def test_a_rater_who_passes_nobody_is_rejected(ratings):
    study = clip_scores(clip_scores(ratings, ratings.items["item"], 1), ["essay_B"], 0)
    with pytest.raises(pf.ProficioError, match="essay_B has the same score"):
        pf.calibrate("theta ~ 1", study, model="rasch", difficulty="task + rater")


def test_tasks_may_declare_different_ranges():
    cells = pd.DataFrame({"task": ["essay", "letter"] * 2, "rater": ["A", "A", "B", "B"]})
    cells = cells.assign(item=cells["task"] + "_" + cells["rater"], max_score=[3, 2] * 2)
    severity = np.array([0, 0, 0.5, 0.5])
    truth = cells.assign(model="pcm", b1=severity - 1, b2=severity, b3=[1, np.nan, 1.5, np.nan])
    study = pf.Study(pf.simulate(1500, items=truth, seed=1).data, items=cells)
    calibration = pf.calibrate("theta ~ 1", study, model="rasch", difficulty="task + rater")
    rater = calibration.item_predictors.iloc[-1]
    assert rater["estimate"] == pytest.approx(0.5, abs=3 * rater["se"])


def test_a_score_above_max_score_is_rejected(ratings):
    study = ratings.replace(items=ratings.items.assign(max_score=2))
    with pytest.raises(pf.ProficioError, match="above its max_score"):
        pf.calibrate("theta ~ 1", study, difficulty="task + rater")


@pytest.fixture(scope="module")
def panel():
    """Eight tasks on two occasions, with the same slopes and difficulties."""
    tasks = pd.DataFrame({"task": list("pqrstuvw"), "length": np.linspace(-1, 1.5, 8)})
    tasks = tasks.assign(a=np.resize([0.8, 1.2, 1.6], 8), b=tasks["length"])
    truth = tasks.merge(pd.DataFrame({"occasion": ["first", "second"]}), how="cross")
    truth = truth.assign(item=truth["task"] + "_" + truth["occasion"], scale=truth["occasion"])
    data = pf.simulate(
        3000, items=truth, effects={"Intercept": [0, GAIN]}, sd=SDS, correlation=0.7, seed=1
    ).data
    return pf.Study(data, items=truth.drop(columns=["a", "b"]))


@pytest.mark.parametrize("difficulty", ["task", "task + occasion", "length"])
def test_gain_and_sds_are_recovered_over_occasions(panel, difficulty):
    calibration = pf.calibrate("first + second ~ 1", panel, difficulty=difficulty)
    second = calibration.groups.iloc[1]
    gain, se = second["mean"], second["se_mean"]
    if "occasion" in difficulty:
        gain, se = calibration.item_predictors.iloc[-1][["estimate", "se"]] * [-1, 1]
    assert calibration.converged and calibration.groups["sd"][0] == pytest.approx(1)
    assert gain == pytest.approx(GAIN, abs=3 * se) and se < 0.04
    assert second["sd"] == pytest.approx(SDS[1], abs=3 * second["se_sd"])
    slope_counts = calibration.items.groupby("task")["a"].nunique()
    assert (slope_counts == (2 if difficulty == "length" else 1)).all()


def test_slope_sets_replace_the_inferred_ones(panel):
    items = panel.items.assign(slope_set=panel.items["task"].where(panel.items["task"] < "t"))
    calibration = pf.calibrate("first + second ~ 1", panel.replace(items=items), difficulty="task")
    assert list(calibration.items.groupby("task")["a"].nunique()) == [1] * 4 + [2] * 4


def test_one_slope_set_is_the_rasch_model(ratings):
    study = ratings.replace(items=ratings.items.assign(slope_set="all"))
    shared, rasch = (pf.calibrate("theta ~ 1", study, model=model) for model in ("2pl", "rasch"))
    assert shared.loglik == pytest.approx(rasch.loglik, abs=1e-3)
    assert_allclose(shared.items["a"], rasch.groups["sd"][0], rtol=1e-3)
    assert_allclose(shared.items["se_a"], rasch.groups["se_sd"][0], rtol=1e-2)


def test_a_slope_set_cannot_be_partly_fixed(ratings):
    items = ratings.items.assign(slope_set="all", a=[1.2, np.nan, np.nan, np.nan])
    with pytest.raises(pf.ProficioError, match="both fixed and free"):
        pf.calibrate("theta ~ 1", ratings.replace(items=items), fixed=True)
