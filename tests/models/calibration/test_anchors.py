"""Anchors come back unchanged and set the scale."""

import pandas as pd
import pytest
from model_helpers import (
    remove_parameters,
)
from numpy.testing import assert_allclose

import proficio as pf

COLUMNS = ["item", "model", "D", "a", "b", "c", "b1", "b2"]


@pytest.fixture(scope="module")
def study():
    models = ["2pl", "3pl", "gpcm"]
    return pf.simulate(
        3000, items=12, model=models, D=1.7, effects={"Intercept": 0.5}, sd=1.2, seed=2
    )


def calibrate_with_anchors(study, fixed, **options):
    return pf.calibrate("theta ~ 1", remove_parameters(study), fixed=fixed, D=1.7, **options)


def test_names_tables_and_paths_agree(study, tmp_path):
    anchors = study.items[:6]
    anchors.to_parquet(tmp_path / "anchors.parquet")
    by_name = pf.calibrate("theta ~ 1", study, fixed=[name.upper() for name in anchors["item"]])
    unscaled_study = study.replace(items=study.items[["item", "scale", "model", "D"]])
    for fixed in (anchors, anchors[::-1], tmp_path / "anchors.parquet"):
        actual = pf.calibrate("theta ~ 1", unscaled_study, fixed=fixed).items
        pd.testing.assert_frame_equal(actual[:6][COLUMNS], anchors[COLUMNS], check_exact=True)
        pd.testing.assert_frame_equal(actual, by_name.items, atol=1e-6)
    assert by_name.items[:6].filter(like="se_").isna().all(axis=None)
    group = by_name.groups.iloc[0]
    assert group["mean"] == pytest.approx(0.5, abs=3 * group["se_mean"])
    assert group["sd"] == pytest.approx(1.2, abs=3 * group["se_sd"])


def test_new_3pl_items_keep_their_model_beside_anchors(study):
    actual = calibrate_with_anchors(
        study, study.items[study.items["model"] != "3pl"], model="3pl"
    ).items
    is_new = study.items["model"] == "3pl"
    assert list(actual["model"]) == list(study.items["model"])
    for name in "abc":
        assert ((actual[name] - study.items[name]).abs() < 3 * actual[f"se_{name}"])[is_new].all()


@pytest.mark.parametrize(("center", "unit"), [(50, 1), (200, 10), (500, 100), (0, 0.1)])
def test_anchors_on_any_scale_give_the_same_model(study, center, unit):
    def rescale_items(table):
        steps = {name: center + unit * table[name] for name in ("b", "b1", "b2")}
        return table.assign(a=table["a"] / unit, **steps)

    baseline, rescaled = (
        calibrate_with_anchors(study, study.items[:5]),
        calibrate_with_anchors(study, rescale_items(study.items[:5])),
    )
    assert rescaled.converged and rescaled.loglik == pytest.approx(baseline.loglik, abs=0.001)
    assert_allclose(rescaled.items["b"], rescale_items(baseline.items)["b"], atol=0.002 * unit)
    assert_allclose(rescaled.items["se_b"], unit * baseline.items["se_b"], rtol=0.01)


def test_with_every_item_fixed_it_is_a_latent_regression(study):
    calibration = pf.calibrate("theta ~ x", study, fixed=True)
    fit = pf.latent_regression("theta ~ x", study)
    assert_allclose(
        *(model.table()[["estimate", "se"]] for model in (calibration.population, fit)), atol=1e-4
    )
    pd.testing.assert_frame_equal(
        calibration.items[COLUMNS], study.items[COLUMNS], check_exact=True
    )
    assert calibration.item_fit()["rmsd"].max() < 0.04


def test_one_name_or_a_calibration_as_anchors(study):
    first = pf.calibrate("theta ~ 1", study, fixed="item01")
    assert first.items["anchor"].sum() == 1
    assert calibrate_with_anchors(study, first).loglik == pytest.approx(first.loglik, abs=0.05)
    assert "anchor" not in pf.calibrate("theta ~ 1", first.study).items


def test_anchors_that_state_no_model_are_graded_in_a_graded_calibration():
    study = pf.simulate(500, items=5, model="grm", seed=1)
    anchors = study.items[["item", "a", "b1", "b2"]][:2]
    calibration = pf.calibrate("theta ~ 1", remove_parameters(study), model="grm", fixed=anchors)
    assert set(calibration.items["model"]) == {"grm"}


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        (["item01"], "item01 lacks parameters"),
        (["item99"], "item99"),
        (pd.DataFrame({"item": ["other"], "b": [0.0]}), "None of the fixed items"),
        (
            pd.DataFrame({"item": ["item03"], "a": 1, "b": [0.0]}),
            "'item03' allows 0 to 1, but has 0, 1, 2",
        ),
        (3, "fixed must be"),
    ],
)
def test_unusable_anchors_are_named(study, fixed, message):
    with pytest.raises(pf.ProficioError, match=message):
        calibrate_with_anchors(study, fixed)


def test_anchors_bring_their_loading_to_a_study_without_any(study):
    items = study.items.assign(loading=[2.0] * 6 + [1.0] * 6)
    expected = pf.calibrate("theta ~ 1", study.replace(items=items), fixed=items["item"][:6]).items
    actual = pf.calibrate("theta ~ 1", study, fixed=items[:6]).items
    pd.testing.assert_frame_equal(actual[COLUMNS], expected[COLUMNS], atol=1e-6)


def test_loadings_that_differ_by_scale_must_be_in_the_study(study):
    first_item = study.items[:1]
    fixed = pd.concat([first_item.assign(loading=1.0), first_item.assign(scale="b", loading=0.5)])
    with pytest.raises(pf.ProficioError, match="different loadings on its scales"):
        pf.calibrate("theta ~ 1", study, fixed=fixed)
