"""DIF shifts, against a brute-force likelihood and simulated truth."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    replace_design,
    simulate_explained_items,
)
from numpy.testing import assert_allclose
from oracles import (
    compute_marginal_logliks,
    compute_newton_step,
)
from scipy import stats

import proficio as pf

REGIONS = ["east", "north", "west"]


def simulate_regions(student_count=900, item_count=6, model="2pl", shift=0.8):
    """The north's mean is 0.5 higher, and its first item is harder by `shift`."""
    items = pf.simulate(2, items=item_count, model=model, seed=3).items
    items["b"] = items["b"].mask(items["b"].notna(), np.linspace(-0.8, 0.8, item_count))
    group_rows = items[:1].assign(group_by="region", group="north")
    group_rows[group_rows.filter(regex=r"^b\d*$").columns] += shift
    students = pd.DataFrame({"region": np.resize(REGIONS, student_count)})
    students["north"] = 1.0 * (students["region"] == "north")
    both = pd.concat([items, group_rows])
    study = pf.simulate(covariates=students, items=both, effects={"north": 0.5}, seed=1)
    return pf.Study(study.data, items=items)


@pytest.mark.parametrize("is_anchored", [True, False])
def test_shifts_for_three_levels_and_polytomous_items(is_anchored):
    study = simulate_regions(item_count=4, model=["gpcm", "2pl", "2pl", "2pl"])
    data, names = study.data, list(study.items["item"])
    calibration = pf.calibrate(
        "theta ~ 1", study, dif="region", dif_items=names[:2] if is_anchored else None
    )
    common = calibration.items[:4]
    rows = common.to_dict("records")
    patterns = [
        data.loc[data["region"] == region, names].value_counts().reset_index() for region in REGIONS
    ]
    shift_count = 2 * (2 if is_anchored else 3)

    def compute_loglik(parameters):
        means, slopes, steps, free_shifts, sds = np.split(parameters, [2, 6, 11, -2])
        shifts = np.zeros((3, 4))
        shifts[1:, : shift_count // 2] = free_shifts.reshape(-1, 2).T
        if not is_anchored:
            shifts[:, 3] = -(shifts @ slopes) / slopes[3]
        total = 0
        for counts, mean, sd, shift in zip(patterns, [0, *means], [1, *sds], shifts, strict=True):
            items = [
                rows[0] | {"a": slopes[0], "b1": steps[0] + shift[0], "b2": steps[1] + shift[0]}
            ]
            items += [rows[i] | {"a": slopes[i], "b": steps[i + 1] + shift[i]} for i in (1, 2, 3)]
            logliks = compute_marginal_logliks(items, counts, mean, sd)
            total += counts["count"].to_numpy() @ logliks
        return total

    dif = calibration.dif
    estimate = np.r_[
        calibration.population.table()["estimate"][1:],
        common["a"],
        common[["b", "b1", "b2"]].stack().dropna(),
        dif["estimate"][:shift_count],
        calibration.groups["sd"][1:],
    ]
    step, covariance = compute_newton_step(compute_loglik, estimate, covariance=True)
    assert list(dif["level"][:2]) == ["north", "west"]
    assert calibration.loglik == pytest.approx(compute_loglik(estimate), abs=1e-3)
    assert_allclose(step, 0, atol=2e-3)
    assert_allclose(dif["se"][:shift_count] ** 2, covariance.diagonal()[11:-2], rtol=0.02)
    # The north's mean, less its shift on the first item.
    contrast = np.eye(len(estimate))[0] - np.eye(len(estimate))[11]
    assert dif["total"][0] == pytest.approx(contrast @ estimate)
    assert dif["se_total"][0] ** 2 == pytest.approx(contrast @ covariance @ contrast, rel=0.02)
    assert dif["delta"][0] == pytest.approx(2.35 * common["a"][0] * dif["estimate"][0])
    assert dif["p_adjusted"].min() == pytest.approx(len(dif) * dif["p"].min())


def test_total_effects_do_not_depend_on_the_identification():
    study = simulate_regions(3000, model="rasch", shift=1.2)
    names = list(study.items["item"])
    summed, anchored = (
        pf.calibrate("theta ~ 1", study, dif="region", dif_items=dif_items)
        for dif_items in (None, names[:-1])
    )
    assert_allclose(summed.dif.groupby("level")["estimate"].sum(), 0, atol=1e-9)
    assert summed.loglik == pytest.approx(anchored.loglik, abs=1e-4)
    columns = ["total", "se_total"]
    assert_allclose(summed.dif[columns][:-2], anchored.dif[columns], atol=1e-3)
    assert list(anchored.dif["size"][:2]) == ["large", "negligible"]


@pytest.mark.parametrize("dif_items", [None, ["item1", "item2"]])
def test_likelihood_ratio_tests(dif_items):
    study = simulate_regions(1500, item_count=5, model="rasch", shift=0.5)
    calibration = pf.calibrate("theta ~ 1", study, dif="north", dif_items=dif_items)
    tests = calibration.dif_tests().table()
    assert_allclose(np.sqrt(tests["chi2"]), calibration.dif["t"].abs(), rtol=0.03)
    assert_allclose(tests["p"], stats.chi2.sf(tests["chi2"], 1))
    if dif_items:
        smaller = pf.calibrate("theta ~ 1", study, dif={"north": dif_items[1:]})
        assert pf.compare(calibration, smaller).table()["chi2"][1] == pytest.approx(
            tests["chi2"][0], abs=1e-3
        )


def test_shifts_reach_scores_and_plausible_values(tmp_path):
    study = simulate_regions(9000, model="rasch", shift=1.5)
    calibration = pf.calibrate("theta ~ 1", study, dif="region", dif_items=["item1"])
    calibration.save(tmp_path / "dif.zip")
    loaded, data = pf.load(tmp_path / "dif.zip"), study.data
    pd.testing.assert_frame_equal(loaded.dif, calibration.dif)

    def compute_gap(values):
        means = pd.Series(np.asarray(values)).groupby(data["region"]).mean()
        return means["north"] - means["east"]

    truth = compute_gap(data["true_theta"])
    for model in (calibration, loaded):
        assert compute_gap(
            model.population.draw(5, seed=1).values("theta").mean(axis=1)
        ) == pytest.approx(truth, abs=0.06)
        assert compute_gap(pf.score("theta", model.study, "eap")["estimate"]) == pytest.approx(
            truth, abs=0.06
        )
    ignoring = pf.calibrate("theta ~ region", study).population
    assert compute_gap(ignoring.posterior()["theta_mean"]) < truth - 0.15
    scores = pf.score("theta", calibration.study, "mle")["estimate"]
    is_finite = scores.notna()
    shift = data["region"].map(calibration.dif.set_index("level")["estimate"]).fillna(0).to_numpy()
    b = calibration.items["b"][:6].to_numpy() + np.outer(shift, np.eye(6)[0])
    expected = stats.logistic.cdf(scores.to_numpy()[:, None] - b).sum(axis=1)
    assert_allclose(
        expected[is_finite], data.loc[is_finite, study.items["item"]].sum(axis=1), atol=1e-3
    )


def test_dif_in_schools_on_two_scales():
    study = replace_design(
        pf.simulate(1500, scales=2, items=5, model="rasch", schools=60, icc=0.2, seed=1)
    )
    calibration = pf.calibrate("scale1 + scale2 ~ x", study, dif="female", cluster="school")
    assert_allclose(calibration.dif["estimate"].to_numpy().reshape(2, 5).sum(axis=1), 0, atol=1e-9)
    assert calibration.dif["t"].abs().max() < 3.3
    assert (abs(calibration.dif["total"] + 0.2) < 3.3 * calibration.dif["se_total"]).all()


def test_dif_with_item_predictors_and_an_interaction():
    study = simulate_explained_items(6, 1500)
    calibration = pf.calibrate(
        "theta ~ x * female", study, difficulty="kind + length", dif="female", dif_items=["q0"]
    )
    coefficients = calibration.population.table().set_index("term")["estimate"]
    advantage = coefficients["female"] + coefficients["x:female"] * study.data["x"].mean()
    assert calibration.dif["total"][0] == pytest.approx(advantage - calibration.dif["estimate"][0])
    assert abs(calibration.dif["t"][0]) < 3


def test_dif_needs_two_levels():
    with pytest.raises(pf.ProficioError, match="'region' has one level"):
        pf.calibrate("theta ~ 1", simulate_regions().subset("region == 'east'"), dif="region")


@pytest.mark.parametrize(
    "options", [{}, {"dif_variance": "common"}, {"group": "g"}, {"group": "female"}]
)
@pytest.mark.parametrize("empty_level", ["a", "c"])
def test_level_without_responses_is_left_out(options, empty_level, tmp_path):
    study = pf.simulate(900, items=5, seed=1).assign(g=np.tile(["a", "b", "c"], 300))
    data = study.data
    data.loc[data["g"] == empty_level, list(study.items["item"])] = np.nan
    study = study.replace(data=data)
    result, expected = (
        pf.calibrate("theta ~ 1", each, model="rasch", dif="g", **options)
        for each in (study, study.subset(f"g != '{empty_level}'"))
    )
    pd.testing.assert_frame_equal(result.dif, expected.dif)
    [(reason, row_count)] = result.population.dropped.items()
    assert (row_count, "no student with responses" in reason) == (300, True)
    assert pf.score("theta", result.study)["estimate"].isna().sum() == 300
    result.save(tmp_path / "calibration.zip")
    pd.testing.assert_frame_equal(pf.load(tmp_path / "calibration.zip").dif, result.dif)
