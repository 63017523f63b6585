"""Calibrations against the results of TAM and mirt in tests/peers/calibration."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

PEER_DIRECTORY = Path(__file__).parents[2] / "peers" / "calibration"
PEER_RESULTS = pd.read_csv(PEER_DIRECTORY / "expected.csv").groupby(["case", "program"])
PEER_PRIORS = pf.Priors(a=("normal", 1.5, 0.5), c=("logitnormal", -1.4, 0.5))
# The prefix of each case's response columns, and its arguments of `calibrate`.
CASES = {
    "rasch": ("binary", {"model": "rasch"}),
    "pcm": ("ordinal", {"model": "rasch"}),
    "2pl": ("binary", {}),
    "gpcm": ("ordinal", {}),
    "grm": ("ordinal", {"model": "grm"}),
    "3pl": ("guessed", {"model": "3pl", "priors": PEER_PRIORS}),
    "rasch_groups": ("binary", {"model": "rasch", "group": "group"}),
    "2pl_groups": ("binary", {"group": "group"}),
}


@pytest.mark.parametrize(("case", "program"), list(PEER_RESULTS.groups))
def test_calibration_matches_peer(case, program):
    prefix, options = CASES[case]
    responses = pd.read_csv(PEER_DIRECTORY / "responses.csv")
    study = pf.Study(responses, items=list(responses.filter(like=prefix)))
    calibration = pf.calibrate("theta ~ 1", study, **options)

    results = PEER_RESULTS.get_group((case, program))
    is_loglik = results["parameter"] == "loglik"
    assert calibration.loglik == pytest.approx(results["estimate"][is_loglik].item(), abs=0.001)

    expected = results[~is_loglik]
    table = pd.concat([calibration.items.set_index("item"), calibration.groups.set_index("group")])
    keys = list(zip(expected["name"], expected["parameter"], strict=True))
    estimates = [table.loc[name, parameter] for name, parameter in keys]
    assert_allclose(estimates, expected["estimate"], atol=0.0002, rtol=0)
    if program == "mirt":
        standard_errors = [table.loc[name, f"se_{parameter}"] for name, parameter in keys]
        assert_allclose(standard_errors, expected["se"], rtol=0.001)
