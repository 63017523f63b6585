import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import proficio as pf


def test_true_scores_have_the_requested_moments():
    study = pf.simulate(
        40_000,
        scales=["a", "b"],
        items=1,
        effects={"x": [0.5, 0]},
        sd=[1, 2],
        correlation=0.6,
        seed=1,
    )
    residuals = study.data[["true_a", "true_b"]] - np.outer(study.data["x"], [0.5, 0])
    assert_allclose(residuals.std(), [1, 2], rtol=0.015)
    assert residuals["true_a"].corr(residuals["true_b"]) == pytest.approx(0.6, abs=0.01)


def test_responses_follow_the_item_curves():
    study = pf.simulate(40_000, items=2, model="3pl", D=1.7, seed=2)
    for item in study.items.itertuples():
        logits = item.D * item.a * (study.data["true_theta"] - item.b)
        expected = item.c + (1 - item.c) * expit(logits)
        assert_allclose(np.polyfit(expected, study.data[item.item], 1), [1, 0], atol=0.025)


def test_each_booklet_has_consecutive_blocks():
    study = pf.simulate(100, items=4, blocks=4, blocks_taken=2, seed=3)
    is_administered = study.data[study.items["item"]].notna().groupby(study.data["booklet"]).mean()
    assert_allclose(is_administered, np.eye(4) + np.roll(np.eye(4), 1, axis=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be 1 or more"),
        ({"model": "4pl"}, "model must be one of rasch"),
        ({"icc": 0.2}, "icc=0.2, schools=0"),
        ({"scales": 3, "correlation": -0.9}, "not positive definite"),
        ({"items": ["q1"]}, "q1 lacks parameters"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.simulate(**options)
