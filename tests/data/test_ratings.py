import pandas as pd
import pytest

import proficio as pf


@pytest.mark.parametrize("spelling", ["ESSAY", "essay."])
def test_another_spelling_of_a_task_is_the_same_task(tmp_path, spelling):
    rows = [f"{person},essay,{rater},{person % 3}" for person in range(6) for rater in ("01", "02")]
    rows[0] = rows[0].replace("essay", spelling)
    (tmp_path / "ratings.csv").write_text("\n".join(["id,task,rater,score", *rows]))
    with pytest.warns(pf.ProficioWarning, match="as 'essay' in task"):
        study = pf.read_ratings(tmp_path / "ratings.csv")
    assert study.items["item"].tolist() == ["essay_01", "essay_02"]


def read_scores(table, **options):
    """Return each rating as (id, item) -> score."""
    study = pf.read_ratings(table, **options)
    return study.data.set_index("id")[study.items["item"]].stack().dropna().to_dict()


LONG = pd.DataFrame(
    {
        "id": [1, 1, 1, 2, 2],
        "task": ["x", "x", "y", "x", "y"],
        "rater": [7, 8, 8, 8, 7],
        "number": [1, 2, 1, 1, 1],
        "style": [1, 2, 3, 3, 1],
        "logic": [2, 2, 1, 3, 3],
    }
)


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        (["number"], {"rater": "rater_*", "scores": ["style_*", "logic_*"]}),
        (
            ["task", "number"],
            {"rater": "rater_{task}_*", "scores": ["style_{task}_*", "logic_{task}_*"]},
        ),
        (["task", "rater"], {"scores": ["style_{task}_{rater}", "logic_{task}_{rater}"]}),
    ],
)
def test_wide_layouts_equal_the_long_one(keys, options):
    index = [name for name in ("id", "task") if name not in keys]
    wide = LONG.pivot(index=index, columns=keys)
    wide.columns = ["_".join(map(str, name)) for name in wide.columns]
    assert read_scores(wide.reset_index(), **options) == read_scores(
        LONG, scores=["style", "logic"]
    )


def test_columns_of_raters_pair_with_columns_of_scores():
    wide = {"id": [1, 2], "r1": ["A", "B"], "r2": ["B", None], "s1": [0, 1], "s2": [2, None]}
    expected = {(1, "score_A"): 0, (1, "score_B"): 2, (2, "score_B"): 1}
    assert read_scores(wide, rater=["r1", "r2"], scores=["s1", "s2"]) == expected
    by_rater = {"id": [1, 2], "A": [0, None], "B": [2, 1]}
    assert read_scores(by_rater, rater=None, scores=["A", "B"]) == expected
    with pytest.raises(pf.ProficioError, match="rater has 2 columns and scores has 1"):
        pf.read_ratings(wide, rater=["r1", "r2"], scores="s1")
    with pytest.raises(pf.ProficioError, match="Row 2 of the ratings lacks"):
        pf.read_ratings(wide | {"s2": [2, 1]}, rater="r*", scores="s*")


def test_a_column_of_criteria_is_a_facet():
    table = LONG.melt(["id", "task", "rater"], ["style", "logic"], "Criterion", "score")
    assert read_scores(table)[2, "y_logic_7"] == 2


@pytest.mark.parametrize(
    ("scores", "options", "expected", "rubric"),
    [
        ([10, 30, 20], {}, [0, 2, 1], "10|20|30"),
        ([1, 2, 4], {}, [0, 1, 2], "1|2|4"),
        (["1,5", "OT", "2"], {"missing": "OT"}, [0, 1], "1.5|2"),
        (["b1", "A2", "B2"], {"rubric": ["A1", "A2", "B1", "B2"]}, [1, 0, 2], "A2|B1|B2"),
    ],
)
def test_scores_are_ranks_in_the_rubric(scores, options, expected, rubric):
    table = {"id": [1, 2, 3], "rater": "A", "score": scores}
    assert list(read_scores(table, **options).values()) == expected
    assert pf.read_ratings(table, **options).items["rubric"].item() == rubric


@pytest.mark.parametrize(
    ("scores", "options"), [([1, 2, 9], {}), ([1, 2, "OT"], {}), ([1, 2, 3], {"rubric": [1, 2]})]
)
def test_a_code_that_is_no_score_is_refused(scores, options):
    with pytest.raises(pf.ProficioError, match="no score in missing="):
        pf.read_ratings({"id": [1, 2, 3], "rater": "A", "score": scores}, **options)
