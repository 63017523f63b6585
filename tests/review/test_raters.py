import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import cohen_kappa_score

import proficio as pf
from proficio.cli import main

CRITERIA = {"content": -0.3, "style": 0.0, "usage": 0.3}
STEPS = np.array([-2.0, -0.6, 0.6, 2.0])
SEVERITIES = pd.Series([1.0, 0.0, 0.0, -0.2, -0.2, -0.2, -0.2, -0.2], list("ABCDEFGH"))


def compute_probabilities(logits, steps=STEPS):
    sums = np.cumsum(np.asarray(logits)[..., None] - steps, axis=-1)
    return softmax(np.insert(sums, 0, 0, axis=-1), axis=-1)


@pytest.fixture(scope="module")
def ratings():
    """Scores from 1 to 5 on two tasks. A is severe, B erratic, and C avoids the extremes."""
    generator, rows = np.random.default_rng(1), []
    for student, theta in enumerate(generator.normal(size=500)):
        for task in ("letter", "story"):
            for rater in generator.choice(SEVERITIES.index, generator.integers(1, 4), False):
                logits = theta - SEVERITIES[rater] - np.array(list(CRITERIA.values()))
                logits += generator.normal(0, 1.5 * (rater == "B"), len(CRITERIA))
                cumulative = compute_probabilities(logits, STEPS * (1 + (rater == "C"))).cumsum(1)
                scores = 1 + (generator.random((len(CRITERIA), 1)) > cumulative).sum(axis=1)
                rows.append((student, theta, 1 + student % 3, task, rater, *scores))
    return pd.DataFrame(rows, columns=["id", "truth", "weight", "task", "rater", *CRITERIA])


@pytest.fixture(scope="module")
def study(ratings):
    return pf.read_ratings(ratings, scores=list(CRITERIA))


@pytest.fixture(scope="module")
def review(study):
    return pf.review_raters("theta", study)


@pytest.mark.parametrize(
    ("by", "keys"),
    [
        ([], []),
        (None, ["task", "criterion"]),
        (["rater", "weight"], ["rater", "weight"]),
        ("pair", ["rater", "other_rater"]),
    ],
)
def test_agreement_equals_that_of_the_listed_pairs(ratings, by, keys):
    # A rater's second rating of the same work pairs with other raters only.
    ratings = pd.concat([ratings, ratings[:50].assign(style=3)])
    study = pf.read_ratings(ratings, scores=list(CRITERIA))
    study = study.replace(design=pf.Design(weight="weight"))
    long = ratings.melt(["id", "weight", "task", "rater"], list(CRITERIA), "criterion", "score")
    others = long.rename(columns={"rater": "other_rater", "score": "other"})
    pairs = long.merge(others).query("rater != other_rater")
    table = pf.compute_rater_agreement("theta", study, by=by).table()
    assert len(table) == (pairs.groupby(keys).ngroups // (1 + (by == "pair")) if keys else 1)
    for row in table[:4].to_dict("records"):
        group = pairs[(pairs[keys] == [row[key] for key in keys]).all(axis=1)]
        x, y, weights = group[["score", "other", "weight"]].to_numpy().T
        options = {"labels": range(1, 6), "sample_weight": weights}
        covariance = np.cov(x, y, aweights=weights)
        expected = {
            "n": len(group) / (1 if "rater" in keys else 2),
            "exact": np.average(x == y, weights=weights),
            "adjacent": np.average(abs(x - y) <= 1, weights=weights),
            "kappa": cohen_kappa_score(x, y, **options),
            "weighted_kappa": cohen_kappa_score(x, y, weights="quadratic", **options),
            "correlation": covariance[0, 1] / np.sqrt(np.diag(covariance).prod()),
        }
        if "rater" in keys:
            expected["difference"] = np.average(x - y, weights=weights)
        assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_planted_raters_are_flagged(review, ratings):
    table = review.table().set_index("rater")
    assert table["flags"][table["flagged"]].to_dict() == {
        "B": "erratic",
        "C": "avoids extremes; too predictable",
        "A": "severe",
    }
    assert ((table["severity"] - SEVERITIES[table.index]).abs() < 4 * table["se"]).all()
    scores = ratings.melt("rater", list(CRITERIA)).groupby("rater")["value"]
    expected = {"mean": scores.mean(), "sd": scores.std(ddof=0), "n": scores.size()}
    expected["extreme"] = scores.agg(lambda values: values.isin([1, 5]).mean())
    for name, values in expected.items():
        np.testing.assert_allclose(table[name], values[table.index], rtol=1e-5)
    assert review.categories["score"].tolist() == list("12345")
    np.testing.assert_allclose(review.categories["step"][1:], STEPS, atol=0.3)


def test_adjusted_means_are_those_of_the_average_rater(review, ratings):
    scores, items = review.scores, review.calibration.items
    thresholds = items.groupby(["task", "criterion"])[["b1", "b2", "b3", "b4"]].mean().to_numpy()
    probabilities = compute_probabilities(scores[["estimate"]].to_numpy(), thresholds)
    expected = (probabilities @ np.arange(1, 6)).mean(axis=1)
    np.testing.assert_allclose(scores["adjusted_mean"], expected, atol=1e-3)
    students = ratings.groupby("id")
    np.testing.assert_allclose(scores["mean"], students[list(CRITERIA)].mean().mean(axis=1))
    truth = students["truth"].first()
    assert truth.corr(scores["adjusted_mean"]) > truth.corr(scores["mean"])


def test_a_raters_bias_against_a_group_is_detected(ratings, review):
    clean = review.compare_groups("truth > 0 and weight > 1").table()
    assert clean["facet"].value_counts().to_dict() == {"rater": 8, "criterion": 3, "task": 2}
    assert clean.query("level not in ['B', 'C']")["p_adjusted"].min() > 0.05
    is_biased = (ratings["rater"] == "E") & (ratings["id"] % 2 == 1)
    biased = ratings.assign(**(ratings[list(CRITERIA)].sub(is_biased, axis=0).clip(1)))
    review = pf.review_raters("theta", pf.read_ratings(biased, scores=list(CRITERIA)))
    worst = review.compare_groups("id % 2").table().nsmallest(1, "p").iloc[0]
    assert (worst["level"], worst["group"]) == ("E", 1)
    assert -1 < worst["difference"] < -0.5 and worst["p_adjusted"] < 1e-6


def test_score_reports_use_items_that_a_student_takes(review):
    calibration = review.calibration
    table = pf.build_score_table("theta", calibration).table()
    assert table["raw_score"].max() == 2 * len(CRITERIA) * len(STEPS)
    accuracy = pf.compute_classification_accuracy("theta", calibration, [0]).table()["accuracy"]
    is_correct = (pf.score("theta", calibration, "eap")["estimate"] > 0) == (
        calibration.study.data["truth"] > 0
    )
    assert accuracy.iloc[-1] == pytest.approx(is_correct.mean(), abs=0.03)


def test_unlinked_raters_and_shorter_criteria_are_detected(ratings):
    split = ratings[(ratings["id"] < 150) == (ratings["rater"] > "E")]
    study = pf.read_ratings(split.assign(usage=split["usage"].clip(upper=4)), scores=list(CRITERIA))
    review = pf.review_raters("theta", study)
    assert review.table().query("set == 2")["rater"].tolist() == list("FGH")
    assert "(A, B, C, D and 1 more), (F, G, H)" in str(review.calibration)
    assert "steps='criterion'" in str(review)


def test_errors_name_the_remedy(study, ratings):
    with pytest.raises(pf.ProficioError, match="no property 'rater'"):
        pf.review_raters("theta", pf.simulate(50, seed=1))
    with pytest.raises(pf.ProficioError, match="two different raters"):
        single = pf.read_ratings(ratings.drop_duplicates(["id", "task"]), scores="style")
        pf.compute_rater_agreement("theta", single)
    with pytest.raises(pf.ProficioError, match="Put 'rater' in difficulty="):
        pf.review_raters("theta", pf.calibrate("theta ~ 1", study, model="rsm"))
    with pytest.raises(pf.ProficioError, match=r"difficulty='task \+ criterion \+ rater'"):
        pf.calibrate("theta ~ 1", study)


def test_commands_write_the_report_and_the_scores(ratings, review, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ratings.replace({"rater": {"A": "<b>$A$"}}).to_csv("long.csv", index=False)
    main(["ratings", "long.csv", "--out", "rated.parquet", "--scores", *CRITERIA])
    main(["rater-agreement", "rated.parquet", "--by", "rater"])
    main(["review-raters", "rated.parquet", "--out", "r.html", "--scores-out", "scores.csv"])
    assert "3 of 8 flagged" in capsys.readouterr().out
    html = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;$A$" in html and html.count("<img") == 3
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), review.scores, atol=1e-3)
