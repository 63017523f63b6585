"""Agreement with TAM and mirt. tests/peers/scores/generate.R writes the stored results."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf

PEER_DIRECTORY = Path(__file__).parents[1] / "peers" / "scores"
STORED_TOLERANCE = 1e-5
REFERENCE_TOLERANCE = 1e-4
REFERENCE_PERSON_COUNT = 20


def read_peer_study(peer):
    responses = PEER_DIRECTORY / f"{peer}_responses.csv"
    return pf.Study(responses, items=PEER_DIRECTORY / f"{peer}_items.csv")


def read_reference_case(reference, name):
    return json.loads((reference / "irt/expected" / f"{name}.json").read_text())


@pytest.mark.parametrize("method", ["wle", "mle", "eap"])
def test_2pl_and_gpcm_scores_match_tam(method):
    expected = pd.read_csv(PEER_DIRECTORY / "tam_scores.csv")[[method, f"{method}_se"]]
    actual = pf.score("theta", read_peer_study("tam"), method)
    assert_allclose(actual, expected, atol=STORED_TOLERANCE)


@pytest.mark.parametrize(
    ("method", "column", "peer_column"),
    [
        ("eap", "estimate", "eap"),
        ("eap", "se", "eap_se"),
        ("map", "estimate", "map"),
        ("mle", "estimate", "mle"),
    ],
)
def test_scores_with_guessing_and_graded_items_match_mirt(method, column, peer_column):
    # mirt's errors of modes use the observed information, and its WLE differs for 3PL items.
    expected = pd.read_csv(PEER_DIRECTORY / "mirt_scores.csv")[peer_column]
    actual = pf.score("theta", read_peer_study("mirt"), method)[column]
    assert_allclose(actual, expected.where(np.isfinite(expected)), atol=STORED_TOLERANCE)


def test_mean_squares_and_eap_reliability_match_tam():
    study, columns = read_peer_study("tam"), ["infit", "outfit"]
    expected = pd.read_csv(PEER_DIRECTORY / "tam_item_fit.csv")[columns]
    actual = pf.item_statistics("theta", study).table()[columns]
    assert_allclose(actual, expected, atol=STORED_TOLERANCE)
    expected = pd.read_csv(PEER_DIRECTORY / "tam_reliability.csv")["eap"].item()
    actual = pf.reliability("theta", study).table().set_index("statistic")["estimate"]["eap"]
    assert actual == pytest.approx(expected, abs=STORED_TOLERANCE)


@pytest.mark.parametrize(
    "name",
    [
        "lsat7_2pl",
        "lsat7_rasch",
        "sat12_3pl_beta_prior",
        "sat12_3pl_logit_prior",
        "science_grm",
        "timss11_aut_2pl_gpcm",
        "timss11_aut_2pl_gpcm_weighted",
        "verbagg_pcm",
    ],
)
def test_scores_on_reference_data_match_tam_and_mirt(reference, name):
    case = read_reference_case(reference, name)
    rows = [
        {key: item.get(key) for key in ("item", "model", "a", "c")}
        | {f"b{number}": threshold for number, threshold in enumerate(item["b"], 1)}
        for item in case["expected"]["items"]
    ]
    study = pf.Study(reference / "irt" / case["data"], items=pd.DataFrame(rows))
    scores = case["expected"]["scores"]
    for method, se_key in (("wle", "wle_se"), ("mle", "mle_se"), ("eap", "eap_sd")):
        prior = (0, case["expected"]["population"]["sd"]) if method == "eap" else None
        expected = np.array([scores[method], scores[se_key]], float).T
        actual = pf.score("theta", study, method, prior=prior).head(REFERENCE_PERSON_COUNT)
        assert_allclose(actual, expected, atol=REFERENCE_TOLERANCE)


@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("pisa09_math_2pl_regression", "theta ~ female + hisei + migra", {}),
        ("pisa09_math_three_level_null", "theta ~ 1", {"model": "rasch", "cluster": "school"}),
    ],
)
def test_a_calibrated_study_scores_with_each_persons_prior(reference, name, formula, options):
    scores = read_reference_case(reference, name)["expected"]["scores"]
    data = pd.read_csv(reference / "irt/pisa09_math.csv")
    calibration = pf.calibrate(formula, pf.Study(data, items=list(data.columns[6:])), **options)
    actual = pf.score("theta", calibration.study, "eap").head(REFERENCE_PERSON_COUNT)
    assert_allclose(actual, np.transpose([scores["eap"], scores["eap_sd"]]), atol=0.002)


def test_mean_squares_and_reliability_of_a_calibration_match_tam(reference):
    data = pd.read_csv(reference / "irt/verbagg_3cat.csv")
    study = pf.calibrate("theta ~ 1", pf.Study(data, items=data.columns[3:]), model="rasch").study
    # TAM 4.3-25: tam.mml on 81 nodes from -8 to 8, then msq.itemfit and EAP.rel.
    expected = [[1.044899, 1.102305], [1.075988, 1.283810], [0.947249, 1.276137]]
    table = pf.item_statistics("theta", study).table()
    assert_allclose(table.loc[[0, 11, 20], ["infit", "outfit"]], expected, atol=1e-4)
    reliability = pf.reliability("theta", study).table().set_index("statistic")["estimate"]
    assert reliability["eap"] == pytest.approx(0.8842364, abs=1e-5)
