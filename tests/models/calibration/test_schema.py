"""A calibration is unchanged by saving and loading, and by pickling."""

import pickle

import numpy as np
import pandas as pd
import pytest

import proficio as pf


@pytest.fixture(scope="module")
def study():
    """Four groups; the first item is harder by 2 in the last."""
    common = pf.simulate(2, items=8, seed=4).items.assign(kind=["p", "q"] * 4)
    shifted = common[:1].assign(group_by="g", group="d", b=common["b"] + 2)
    students = pd.DataFrame({"g": np.repeat(list("abcd"), 400)})
    simulated = pf.simulate(items=pd.concat([common, shifted]), covariates=students, seed=4)
    return simulated.replace(items=common)


@pytest.mark.parametrize(
    "options",
    [
        {"misfit": "free"},
        {"misfit": "exclude", "threshold": 0.12},
        {"distribution": "histogram"},
        {"dif": "g", "dif_items": ["item1"], "difficulty": "kind"},
    ],
    ids=str,
)
def test_a_loaded_calibration_gives_identical_results(study, options, tmp_path):
    calibration = pf.calibrate("theta ~ 1", study, group="g", **options)
    assert len(calibration.decisions) == ("misfit" in options)
    calibration.save(tmp_path / "model")
    loaded = pf.load(tmp_path / "model")

    assert str(loaded) == str(calibration) and "<table" in loaded._repr_html_()
    for name in ("items", "groups"):
        pd.testing.assert_frame_equal(
            getattr(loaded, name), getattr(calibration, name), check_exact=True
        )
    pd.testing.assert_frame_equal(loaded.item_fit(), calibration.item_fit(), check_exact=True)
    actual, expected = (model.population.draw(2, seed=1) for model in (loaded, calibration))
    assert np.array_equal(actual.values("theta"), expected.values("theta"))


def test_a_loaded_calibration_refits_with_the_saved_settings(study, tmp_path):
    priors = pf.Priors(a=("normal", 2, 0.1))
    calibration = pf.calibrate(
        "theta ~ 1", study, dif="g", dif_items=["item1"], priors=priors, grid=(-5, 5, 15)
    )
    calibration.save(tmp_path / "model")
    actual = pf.load(tmp_path / "model").dif_tests().table()
    pd.testing.assert_frame_equal(actual, calibration.dif_tests().table())


def test_a_calibration_can_be_pickled(study, tmp_path):
    calibration = pf.calibrate("theta ~ 1", study, group="g")
    before_standard_errors = pickle.dumps(calibration)
    calibration.save(tmp_path / "model")
    loaded = pf.load(tmp_path / "model")
    for payload in (before_standard_errors, pickle.dumps(calibration), pickle.dumps(loaded)):
        restored = pickle.loads(payload)
        pd.testing.assert_frame_equal(restored.items, calibration.items, check_dtype=False)
        pd.testing.assert_frame_equal(restored.groups, calibration.groups, check_dtype=False)
