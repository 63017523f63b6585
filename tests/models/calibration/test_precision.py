"""The gain in precision from auxiliary variables."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import proficio as pf


def test_precision_gain_agrees_with_two_calibrations():
    study = pf.simulate(2000, items=6, effects={"x": 0.7}, sd=0.7, seed=1)
    with_predictor, without_predictor = (
        pf.calibrate(formula, study) for formula in ("theta ~ x", "theta ~ 1")
    )
    gain = with_predictor.precision_gain()
    rows = gain.by_item.query("parameter == 'a'")
    total_sd = np.hypot(
        1, with_predictor.population.table()["estimate"][1] * study.data["x"].std(ddof=0)
    )
    assert_allclose(rows["estimate"], with_predictor.items["a"] * total_sd, rtol=1e-4)
    assert_allclose(rows["se_without"], without_predictor.items["se_a"], rtol=1e-3)
    assert gain.explained == pytest.approx(0.5, abs=0.05)
    # Half the variance explained adds a precision of 1; an item here gives about a quarter.
    assert (rows["gain"] > 0).all() and 2.5 < gain.extra_items < 5.5
    assert "more items" in str(gain)
    with pytest.raises(pf.ProficioError, match="groups or predictors"):
        without_predictor.precision_gain()
