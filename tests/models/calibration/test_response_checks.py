"""Invalid or uninformative scores are named before any iteration."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    remove_parameters,
)
from numpy.testing import assert_allclose

import proficio as pf

STUDENT_COUNT = 600
ROW_INDEX = np.arange(STUDENT_COUNT)


@pytest.fixture(scope="module")
def study():
    return pf.simulate(STUDENT_COUNT, items=10, effects={}, seed=2)


def calibrate_with_items(study, model="2pl", **columns):
    return pf.calibrate("theta ~ 1", remove_parameters(study, **columns), model=model)


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (1 + ROW_INDEX % 5, "invalid has no score of 0: its scores start at 1"),
        (2 * (ROW_INDEX % 2), "'invalid' has the scores 0, 2 but an empty category 1"),
        (
            np.where(ROW_INDEX == 0, 9, ROW_INDEX % 2),
            "'invalid' has the scores 0, 1, 9 but an empty category",
        ),
        (np.where(ROW_INDEX == 0, 99, ROW_INDEX % 2), "'invalid' has the scores 0, 1, 99"),
        (np.where(ROW_INDEX == 0, -9, ROW_INDEX % 2), "'invalid' has the scores -9, 0, 1"),
        (np.where(ROW_INDEX == 0, np.inf, ROW_INDEX % 2), "invalid"),
        (ROW_INDEX % 5 / 2, "'invalid' allows the whole scores 0 to 2"),
        (np.where(ROW_INDEX % 2, "A", "B"), "invalid"),
    ],
)
def test_invalid_scores_are_named(study, scores, message):
    with pytest.raises(pf.ProficioError, match=message):
        calibrate_with_items(study, invalid=scores)


def test_items_without_information_are_left_out_and_change_nothing(study):
    calibration = calibrate_with_items(study, easy=1, hard=0, blank=np.nan, two=2)
    assert set(calibration.dropped.columns) == {"easy", "hard", "blank", "two"}
    assert "everybody gave the same score" in str(calibration) and "nobody answered it" in str(
        calibration
    )
    pd.testing.assert_frame_equal(calibration.items, calibrate_with_items(study).items)


def test_a_student_without_answers_keeps_the_prior(study):
    data = study.data
    blank_columns = {name: data[name].mask(ROW_INDEX == 0) for name in study.items["item"]}
    calibration = calibrate_with_items(study, **blank_columns)
    assert calibration.n == STUDENT_COUNT - 1 and calibration.dropped["no responses"] == 1
    assert_allclose(
        calibration.population.posterior().loc[0, ["theta_mean", "theta_sd"]], [0, 1], atol=1e-4
    )
    pd.testing.assert_frame_equal(study.data, data)


def test_scores_must_match_the_declared_steps():
    study = pf.simulate(STUDENT_COUNT, items=5, model="gpcm", seed=1)
    first = study.data["item1"]
    with pytest.raises(pf.ProficioError, match="'item1' allows the whole scores 0 to 2, but has"):
        pf.calibrate("theta ~ 1", study.assign(item1=first.mask(ROW_INDEX == 0, 3)))
    calibration = pf.calibrate("theta ~ 1", study.assign(item1=first.clip(upper=1)))
    assert "top category of item1" in str(calibration) and calibration.items["model"][0] == "2pl"


def test_a_duplicate_column_is_named(study):
    assert "item01, copy have identical answers" in str(
        calibrate_with_items(study, copy=study.data["item01"])
    )
    assert "identical" not in str(calibrate_with_items(study))
