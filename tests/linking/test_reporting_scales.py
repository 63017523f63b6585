import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import proficio as pf


def test_a_reporting_scale_gives_its_mean_and_sd():
    study = pf.simulate(4000, effects={"Intercept": 0.7, "x": 0.6}, sd=1.2, weighted=True, seed=5)
    scales = pf.reporting_scale(pf.latent_regression("theta ~ x", study), 250, 50)
    drawn = pf.latent_regression("theta ~ x", study.replace(scales=scales)).draw(seed=1)
    assert pf.mean("theta", drawn).table()["estimate"].item() == pytest.approx(250, abs=0.5)
    assert pf.sd("theta", drawn).table()["estimate"].item() == pytest.approx(50, abs=0.5)
    assert_frame_equal(pf.reporting_scale(drawn, 250, 50), scales, rtol=0.01)


def test_senate_weights_count_countries_equally():
    data = pd.DataFrame({"country": list("aaaaaabb"), "pv": [-1.0] * 6 + [3.0] * 2})
    actual = pf.reporting_scale(pf.Study(data, plausible={"math": ["pv"]}), senate="country")
    assert_frame_equal(actual, pf.reporting_scale({"math": (1, 2)}))
    assert actual[["location", "multiplier"]].to_numpy().tolist() == [[450, 50]]
