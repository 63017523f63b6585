"""Invalid options are rejected, and the iteration limit is reported."""

import numpy as np
import pytest

import proficio as pf

STUDENT_COUNT = 600


@pytest.fixture(scope="module")
def study():
    return pf.simulate(STUDENT_COUNT, items=10, effects={}, seed=2)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "4pl"},
        {"D": 0},
        {"misfit": "free"},
        {"misfit": "drop", "group": "female"},
        {"senate": True},
        {"priors": {"b": ("normal", 0, 1)}},
        {"priors": {"a": ("normal", np.nan, 1)}},
        {"priors": {"c": (5, 17)}},
        {"priors": np.ones(3)},
        {"variance": "taylor"},
        {"max_iterations": "many"},
        {"group": "x"},
    ],
    ids=str,
)
def test_invalid_options_are_rejected(study, options):
    with pytest.raises(pf.ProficioError):
        pf.calibrate("theta ~ 1", study, **options)


def test_the_iteration_limit_is_reported_and_blocks_draws(study):
    calibration = pf.calibrate("theta ~ 1", study, max_iterations=2)
    assert not calibration.converged and "NOT CONVERGED" in str(calibration)
    with pytest.raises(pf.ProficioError, match="not converged"):
        calibration.population.draw(1)
