"""Keys and column patterns never give a silently different study."""

import json

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main

ANSWERS = pd.DataFrame({"q1": ["A", None, "B", None], "q2": ["C", "C", None, "D"]})
KEYS = {"q1": "A", "q2": "C"}


def test_blank_answers_need_a_decision():
    with pytest.raises(pf.ProficioError, match=r"3 answers are blank.*presented\?"):
        pf.read(ANSWERS, keys=KEYS)
    assert pf.read(ANSWERS, keys=KEYS, blank="omitted").data["q1"].tolist() == [1, 0, 0, 0]
    scores = pf.read(ANSWERS, keys=KEYS, blank="not_presented").data["q1"]
    np.testing.assert_array_equal(scores, [1, np.nan, 0, np.nan])


def test_blank_option_of_a_command(tmp_path, capsys):
    ANSWERS.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "keys.csv").write_text("item,key\nq1,A\nq2,C\n")
    options = ["--keys", str(tmp_path / "keys.csv"), "--blank", "omitted", "--json"]
    main(["mean", str(tmp_path / "a.csv"), "q1", *options])
    assert json.loads(capsys.readouterr().out)[0]["estimate"] == 0.25


def test_omitted_mark_among_numeric_answers(tmp_path):
    (tmp_path / "a.csv").write_text("id,q1\n1,2\n2,-\n3,\n4,02\n")
    study = pf.read(tmp_path / "a.csv", keys={"q1": 2}, scoring={"omitted": "-"})
    np.testing.assert_array_equal(study.data["q1"], [1, 0, np.nan, 1])


def test_key_that_nobody_gave_is_rejected():
    answers = pd.DataFrame({"q1": list("ABCD") * 10})
    with pytest.raises(pf.ProficioError, match="key of item q1 is 'E'"):
        pf.read(answers, keys={"q1": "E"})
    assert pf.score_responses(answers, {"q1": "E"}, allow_unused_keys=True)["q1"].sum() == 0


def test_conflicting_keys_are_rejected():
    keys = pd.DataFrame({"item": ["q1", "q1"], "key": ["A", "B"]})
    with pytest.raises(pf.ProficioError, match="q1 has more than one key"):
        pf.read(ANSWERS, keys=keys)


def test_declared_missing_code_is_not_a_wrong_answer():
    answers = pd.DataFrame({"q1": [2, 3, 9, 0]})
    scores = pf.read(answers, keys={"q1": 2}, missing=[9]).data["q1"]
    np.testing.assert_array_equal(scores, [1, 0, np.nan, 0])
    with pytest.raises(pf.ProficioError, match="is a score of item q1"):
        pf.read(answers, keys={"q1": 2}, missing=[0])


def test_dont_know_is_a_wrong_answer():
    answers = pd.DataFrame({"q1": ["Paris", "Don't know", "Not administered"]})
    np.testing.assert_array_equal(
        pf.score_responses(answers, {"q1": "Paris"})["q1"], [1, 0, np.nan]
    )


def test_patterns_select_one_numbered_series():
    names = ["pv10", "pv_mean", "pv2", "pv1", "pv1_se", "pv2_se", "w", "w_2", "w_1", "w_total"]
    data = pd.DataFrame(np.ones((3, len(names))), columns=names)
    study = pf.read(data, plausible={"math": "pv*"}, design={"weight": "w", "replicates": "w*"})
    assert study.plausible["math"] == ("pv1", "pv2", "pv10")
    assert list(study.design.replicates) == ["w_1", "w_2"]


def test_pattern_that_spans_two_scales_is_rejected():
    data = pd.DataFrame(np.ones((3, 4)), columns=["pv1math", "pv2math", "pv1read", "pv2read"])
    with pytest.raises(pf.ProficioError, match="one series"):
        pf.read(data, plausible={"math": "pv*"})
