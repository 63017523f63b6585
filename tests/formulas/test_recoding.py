"""Recoding by a mapping."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf

LABELS = {1: "none", 2: "few", 3: "some", 4: "many"}


@pytest.fixture
def study():
    books = pd.Categorical(["many", "none", "few", None, "some"], list(LABELS.values()))
    data = {"books": books, "grade": [7, 8, 9, 9, np.nan], "score": [5.0, 1, 2, 3, 4]}
    return pf.Study(data, codebook={"books": pf.Variable(values=LABELS)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "recode(books, {(1, 'few'): 'low', (3, 4): 'high'})",
            ["high", "low", "low", None, "high"],
        ),
        ("recode(books, {'many': 1}, default=0)", [1, 0, 0, None, 0]),
        (
            "recode(books, {'none': 'few', None: 'unknown'})",
            ["many", "few", "few", "unknown", "some"],
        ),
        ("recode(grade, {7: -1, 8: None})", [-1, None, 9, 9, None]),
        ("grade.map({7: 'young'})", ["young", None, None, None, None]),
    ],
)
def test_mapping_gives_the_expected_values(study, text, expected):
    column = study.assign(new=text).column("new")
    assert [None if pd.isna(value) else value for value in column] == expected


def test_levels_follow_the_mapping_or_the_old_order(study):
    recoded = study.recode(
        "books", {("some", "many"): "high", (1, np.int64(2)): "low"}, into="shelf"
    )
    assert pf.regress("score ~ shelf", recoded).table()["term"].tolist()[1] == "shelf[T.low]"
    merged = study.recode("books", {"many": "some"}).column("books")
    assert merged.cat.categories.tolist() == ["none", "few", "some"]
    inline = pf.regress("score ~ recode(grade, {7: 'a', (8, 9): 'b'})", study).table()
    assert inline["estimate"].tolist() == pytest.approx([5, -3])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recode(books, {'mny': 1})", "no level 'mny'"),
        ("recode(books, {'many': 1})", "lacks none, few, some"),
        ("recode(grade, {7: 'a', (7, 8, 9): 'b'})", "more than one new value"),
        ("recode(grade, {7: 'a', (8, 9): 1})", "all text or all numbers"),
        ("recode(grade, [7])", "needs a mapping"),
        ("{1: 2}", "got a mapping"),
    ],
)
def test_invalid_mappings_are_refused(study, text, message):
    with pytest.raises(pf.ProficioError, match=message):
        study.assign(new=text)


@pytest.mark.parametrize("right", [False, True])
def test_cut_agrees_with_pandas(right):
    values = pd.Series([0, 5, 7.5, 10, 11, np.nan])
    study = pf.Study({"x": values}).assign(band=f"cut(x, [5, 10], right={right})")
    expected = pd.cut(values, [-np.inf, 5, 10, np.inf], right=right).cat.codes
    assert study.data["band"].cat.codes.tolist() == expected.tolist()
    labelled = study.assign(band="cut(x, [5], labels=['new', 'old'])").column("band")
    assert labelled.tolist()[:2] == ["new", "old"]
    for arguments in ("[10, 5]", "4", "[5], labels=['one']", "['a']"):
        with pytest.raises(pf.ProficioError, match="cut needs"):
            study.assign(band=f"cut(x, {arguments})")
