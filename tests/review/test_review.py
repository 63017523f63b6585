import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main

LABEL = "<script>alert(1)</script>"


class PageParser(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.ids, self.links, self.texts = [], [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.ids += [value for name, value in attributes if name == "id"]
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def get_flags(review):
    table = review.table()
    return dict(table[table["flagged"]][["item", "flags"]].to_numpy())


@pytest.fixture(scope="module")
def faulty_study():
    study = pf.simulate(3000, items=24, model=["2pl", "2pl", "gpcm"], weighted=True, seed=8)
    noise = np.random.default_rng(8).random(3000)
    return study.assign(
        item01="1 - item01",
        item02=1.0 * (noise < 0.4 + 0.02 * study.data["true_theta"]),
        item04=np.ones(3000),
        item06="where(item06 == 0, 0, item06 + 1)",
        item07="where(id % 3 == 0, item08, item07)",
        item10="where(female == 1 and id % 3 == 1, 0, item10)",
    ).replace(items=study.items["item"])


def test_each_planted_fault_gets_its_flag_worst_first(faulty_study):
    review = pf.review_items("theta", faulty_study)
    flags = get_flags(review)
    assert list(flags)[:3] == ["item01", "item04", "item02"]
    assert flags.pop("item10").startswith("large DIF")
    assert flags == {
        "item01": "wrong key; negative slope",
        "item04": "no variance",
        "item02": "flat slope",
        "item07": "local dependence",
        "item08": "local dependence",
        "item06": "unused score",
    }
    assert "with item08" in review.table().set_index("item")["reasons"]["item07"]
    assert len(review.table()) == 24 and list(review.dropped.columns) == ["item04"]


@pytest.mark.parametrize("model", ["rasch", "3pl", None])
def test_bad_slopes_are_found_where_the_parameters_cannot_show_them(model):
    study = pf.simulate(1500, items=12, seed=9)
    noise = np.random.default_rng(9).random(1500)
    study = study.assign(item01="1 - item01", item02=noise < 0.5 + 0.03 * study.data["true_theta"])
    if model:
        study = study.replace(items=study.items["item"])
    flags = get_flags(pf.review_items("theta", study, [], model=model or "2pl"))
    assert "negative slope" in flags["item01"] and "flat slope" in flags["item02"]


def test_a_clean_clustered_sample_has_no_serious_flag(booklet_study):
    assert pf.review_items("theta", booklet_study).table()["severity"].max() <= 1


def test_new_items_are_calibrated_beside_those_with_parameters():
    study = pf.simulate(2000, items=10, seed=1)
    items = study.items
    items.loc[8:, ["a", "b"]] = np.nan
    table = pf.review_items("theta", study.replace(items=items)).table().set_index("item")
    np.testing.assert_allclose(table["b"][items["item"][:8]], study.items["b"][:8])
    np.testing.assert_allclose(table["b"][items["item"][8:]], study.items["b"][8:], atol=0.2)


@pytest.mark.parametrize("model", ["nominal", "rsm", "testlet"])
def test_other_item_models_are_reviewed(model, tmp_path):
    study = pf.simulate(600, items=8, model="pcm", seed=2)
    study = study.replace(items=study.items[["item"]].assign(unit=list("aabbccdd")))
    options = {"testlet": "unit"} if model == "testlet" else {"model": model}
    review = pf.review_items("theta", pf.calibrate("theta ~ 1", study, **options))
    review.write(tmp_path / "review.html")
    assert review.table()["p"].notna().all() and review.table()["severity"].max() < 3
    assert review.pairs["p"].isna().sum() == (4 if model == "testlet" else 0)


def test_the_report_has_a_page_for_each_item_and_keeps_labels_as_text(faulty_study, tmp_path):
    data = faulty_study.data.rename(columns={"item01": LABEL})
    data["sex"] = np.where(data["female"], LABEL, "a")
    items = faulty_study.items.replace({"item01": LABEL})
    review = pf.review_items("theta", faulty_study.replace(data=data, items=items, name=LABEL))
    review.write(tmp_path / "review.html")
    page = PageParser(tmp_path / "review.html")
    assert "script" not in page.tags and LABEL in page.texts
    assert page.tags.count("article") == 24 and page.tags.count("svg") == 24 * 3 - 1
    assert {link.removeprefix("#") for link in page.links} <= set(page.ids)
    assert not any("nan" in text.split() for text in page.texts)
    assert sum(" ± " in text for text in page.texts) > 2 * 23
    with pytest.raises(pf.ProficioError, match=r"\.html"):
        review.write(tmp_path / "review.pdf")


@pytest.mark.parametrize(("student_count", "item_count"), [(8, 5), (40, 3), (300, 4)])
def test_tiny_studies_are_reviewed(student_count, item_count, tmp_path):
    review = pf.review_items("theta", pf.simulate(student_count, items=item_count, seed=1))
    review.write(tmp_path / "review.html")
    assert len(review.table()) == item_count and "Review of theta" in str(review)


def test_an_excel_sheet_of_letters_gives_a_report_a_corrected_key_and_a_score_table(
    letter_answers, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    answers, keys = letter_answers
    wrong_keys = keys | {"item07": "ABCD"["BCDA".index(keys["item07"])]}
    with pd.ExcelWriter("exam.xlsx") as workbook:
        answers[:500].to_excel(workbook, sheet_name="Answers", index=False)
        key_table = pd.DataFrame({"item": list(keys), "key": list(wrong_keys.values())})
        key_table.to_excel(workbook, sheet_name="Key", index=False)
    outputs = ["--out", "review.html", "review.csv", "--corrected-keys", "key.csv"]
    main(["review", "exam.xlsx", "--keys", "exam.xlsx#Key", *outputs])
    assert "wrong key" in capsys.readouterr().out
    assert PageParser(tmp_path / "review.html").tags.count("article") == 20
    assert dict(pd.read_csv("key.csv").to_numpy()) == keys
    assert pd.read_csv("review.csv")["suggested_key"][0] == keys["item07"]

    main(["calibrate", "exam.xlsx", "--keys", "key.csv", "--out", "items.csv"])
    arguments = ["--keys", "key.csv", "--items", "items.csv", "--out", "scores.csv"]
    main(["score-table", "exam.xlsx", *arguments])
    scores = pd.read_csv("scores.csv")
    assert scores["raw_score"].tolist() == list(range(21))
    assert scores["estimate"].is_monotonic_increasing


@pytest.mark.parametrize(
    ("command", "function", "options"),
    [
        ("distractors", "analyze_distractors", {}),
        ("item-fit --model rasch", "compute_item_fit", {"model": "rasch"}),
        ("local-dependence", "compute_local_dependence", {}),
        ("dimensionality", "assess_dimensionality", {}),
        ("person-fit", "compute_person_fit", {}),
        ("review --group focal,school>9", "review_items", {"group": ["focal", "school>9"]}),
        (
            "dif --group focal --method logistic --no-purify --reference 1",
            "detect_dif",
            {"group": "focal", "method": "logistic", "purify": False, "reference": 1},
        ),
    ],
)
def test_each_command_prints_its_functions_table(
    peer_study, command, function, options, tmp_path, capsys
):
    peer_study.write(tmp_path / "study.parquet")
    name, *arguments = command.split()
    main([name, str(tmp_path / "study.parquet"), "--json", *arguments])
    expected = getattr(pf, function)("theta", peer_study, **options).table()
    records = json.loads(expected.to_json(orient="records", double_precision=15))
    assert json.loads(capsys.readouterr().out) == records


def test_timss_items_with_a_negative_slope_and_in_dependent_pairs_are_flagged(reference):
    study = pf.read(reference / "timss/2019_g8_tur", sample="bridge")
    review = pf.review_items("math", study)
    flags = get_flags(review)
    assert "negative slope" in flags["MP62350"]
    for stem in ("MP52146", "MP62250", "MP52419"):
        assert "local dependence" in flags[f"{stem}A"] and "local dependence" in flags[f"{stem}B"]
    options = review.options[review.options["item"] == "MP62350"]
    assert options["option"][options["is_key"]].tolist() == ["D"]
    assert set(review.dif["variable"]) == {"ITSEX"}


@pytest.mark.parametrize("formula", ["theta ~ 1", "theta ~ female"])
def test_a_calibration_gives_the_results_of_a_copy_of_its_study(formula):
    simulated = pf.simulate(300, items=6, model=["2pl", "gpcm"], weighted=True, seed=1)
    calibration = pf.calibrate(formula, simulated)
    copy = calibration.study.replace(data=simulated.data)
    for function in (pf.compute_item_fit, pf.compute_person_fit, pf.item_statistics):
        actual, expected = (function("theta", each).table() for each in (calibration, copy))
        pd.testing.assert_frame_equal(actual, expected, atol=2e-3)
    for method in ("wle", "eap", "map"):
        actual, expected = (pf.score("theta", each, method) for each in (calibration, copy))
        pd.testing.assert_frame_equal(actual, expected, atol=1e-6)
