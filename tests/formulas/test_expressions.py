"""Expressions in statistics, `subset` and `assign`, and the limits on their size."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proficio as pf
from proficio.cli import main
from proficio.codebook import Variable

NAN = np.nan


@pytest.fixture(scope="module")
def study():
    labels = {0: "No", 1: "Yes", 9: "Omitted"}
    data = pd.DataFrame(
        {
            "repeat": pd.Categorical(["No", "Yes", "Omitted", "Yes"], list(labels.values())),
            "rating": pd.Categorical(["low", "high", "mid", None], ["low", "mid", "high"]),
            "grade": pd.Categorical(["10", "9", "10", "8"]),
            "factor": pd.Categorical(["b", "a", "b", "b"], ["b", "a"]),
            "text": ["a", "b", None, "b"],
            "school": ["09", "10", "10", "02"],
            "class": ["1.1", "1.10", "2", "2"],
            "item": [0, 2, 1, 2],
            "big_id": 10**17 + np.arange(4),
            "date": pd.to_datetime(["2020-01-01", "2021-01-01", None, "2022-01-01"]),
            "x": [1.0, 2.0, NAN, 6.0],
            "weight": [3.0, 1.0, 5.0, 1.0],
        },
        index=[10, 20, 30, 40],
    )
    codebook = {
        "repeat": Variable(values=labels, missing=("Omitted",)),
        "factor": Variable(values={"b": "b", "a": "a"}),  # as an R factor is read
        "item": Variable(values={2: "Full credit"}),
    }
    return pf.Study(data, codebook=codebook, design=pf.Design(weight="weight"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("where(repeat == 'No', 0, 1)", [0, 1, NAN, 1]),
        ("repeat != 'Omitted'", [1, 1, NAN, 1]),
        ("!repeat == 1 || x > 5", [1, 0, NAN, 1]),
        ("rating >= 'mid'", [0, 1, 1, NAN]),
        ("rating * 2", [2, 6, 4, NAN]),
        ("grade + 0", [10, 9, 10, 8]),
        ("factor > 'b'", [0, 1, 0, 0]),
        ("text == factor", [0, 0, NAN, 1]),
        ("text + '_' + factor == 'b_a'", [0, 1, NAN, 0]),
        ("text.fillna('c') > 'a'", [0, 1, 1, 1]),
        ("school > 9 or school == 2", [0, 1, 1, 1]),
        ("school + school == '1010'", [0, 1, 1, 0]),
        ("item == 'Full credit'", [0, 1, 0, 1]),
        ("big_id == 100000000000000001", [0, 1, 0, 0]),
        ("date > '2020-06-01'", [0, 1, NAN, 1]),
        ("x ** 0", [1, 1, NAN, 1]),
        ("where(x > 1, x, None)", [NAN, 2, NAN, 6]),
        ("center(x)", [-1.2, -0.2, NAN, 3.8]),
        ("x - x.mean()", [-1.2, -0.2, NAN, 3.8]),
        ("x - x.median()", [0, 1, NAN, 5]),
        ("standardize(x) * sqrt(3.76)", [-1.2, -0.2, NAN, 3.8]),
        ("scale(x) * x.std()", [-1.2, -0.2, NAN, 3.8]),
        pytest.param(" + ".join(["x"] * 600), [600, 1200, NAN, 3600], id="600-term sum"),
    ],
)
def test_values(study, text, expected):
    column = study.assign(result=text).data["result"]
    assert_allclose(column.to_numpy(float, na_value=NAN), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repeat == 2", "no level 2. Its levels are 0 = 'No', 1 = 'Yes'"),
        ("repeat != 'yes'", "no level 'yes'. Its levels are"),
        ("repeat in [1, 'Maybe']", "no level 'Maybe'"),
        ("repeat.between('No', 'Maybe')", "no level 'Maybe'"),
        ("repeat == 9", "counts as missing"),
        ("factor == 1", "is text.*Its levels are 'b', 'a'"),
        ("factor > 1", "without numeric codes"),
        ("text == 1", "is text"),
        ("`class` == 1.1", "is text"),
        ("text == 'c'", "no level 'c'"),
        ("x == '1'", "holds numbers"),
        ("rating and x > 0", "not a condition"),
        ("repeat < rating", "different levels"),
        ("x ^ 2", r"Write \*\*"),
    ],
)
def test_invalid_expressions_raise(study, text, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.mean(text, study)


def test_codes_survive_subset_and_assign(study):
    derived = study.subset("repeat == 1").assign(a="repeat", b=lambda data: data["repeat"])
    means = pf.mean(["repeat", "a", "b", "a == 0", "rating"], derived).table()["estimate"]
    assert_allclose(means, [1, 1, 1, 0, 3])
    filled = study.assign(filled="repeat.fillna('No')")
    assert filled.data["filled"].tolist() == ["No", "Yes", "No", "Yes"]
    assert_array_equal(filled.codes("filled"), [0, 1, 0, 1])


def test_a_series_is_aligned_on_its_index(study):
    reversed_x = study.data["x"][::-1]
    assert study.subset(reversed_x > 1.5).data.index.tolist() == [20, 40]
    assert study.subset("item > 0").subset(reversed_x < 3).data.index.tolist() == [20]
    assert_array_equal(study.assign(y=reversed_x[:3]).data["y"], [NAN, 2, NAN, 6])
    with pytest.raises(pf.ProficioError, match="lacks 4 of the study's 4 index labels"):
        study.assign(y=pd.Series([1, 2, 3, 4]))
    with pytest.raises(pf.ProficioError, match="lacks 1 of"):
        study.subset(reversed_x[:3] > 0)


def test_a_study_file_and_the_command_line_use_the_same_rules(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,1\n1,0\n0,0\n,1\n1,1\n")
    (tmp_path / "study.toml").write_text(
        'data = "data.csv"\nsubset = "total >= 1"\n[derive]\ntotal = "(a > 0) + (b > 0)"\n'
    )
    main(["mean", str(tmp_path / "study.toml"), "total == 2", "--out", str(tmp_path / "out.csv")])
    assert_allclose(pd.read_csv(tmp_path / "out.csv")["estimate"], [2 / 3])


def test_pisa_estimates(reference):
    columns = ["REPEAT", "IMMIG"]
    study = pf.read(reference / "more-samples/pisa/2018_tur", columns=columns)
    low_count = "(reading<407.47)+(math<420.07)+(science<409.54) >= 2"
    estimates = pf.mean(["REPEAT == 1", low_count], study).table()["estimate"]
    assert_allclose(estimates, [0.0738, 0.2775], atol=5e-5)
    assert len(study.subset("IMMIG != 1")) == 54


@pytest.fixture(scope="module")
def wide_study():
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(4000, 22))).add_prefix("x")
    data = data.assign(id=np.arange(4000), code=np.arange(4000) % 4)
    return pf.Study(data, plausible={"reading": ["x20", "x21"]})


def test_a_condition_in_c_has_two_levels(wide_study):
    table = pf.regress("x0 ~ C(reading >= 0.5)", wide_study).table()
    x0, values = wide_study.data["x0"], wide_study.values("reading").T
    gap = np.mean([x0[pv >= 0.5].mean() - x0[pv < 0.5].mean() for pv in values])
    assert table["term"].tolist() == ["Intercept", "C(reading >= 0.5)[T.True]"]
    assert_allclose(table["estimate"][1], gap)


def test_a_group_without_the_reference_level_has_its_own_term_names(wide_study):
    terms = pf.regress("x0 ~ C(code + 1)", wide_study, by="code > 1").table()["term"]
    assert terms.tolist()[1::2] == ["C(code + 1)[T.2]", "C(code + 1)[T.4] (C(code + 1) from 3)"]


def test_a_formula_takes_a_600_term_sum(wide_study):
    total = " + ".join(["x1"] * 600)
    slopes = pf.regress(f"x0 ~ I({total})", wide_study).table()["estimate"]
    expected = np.polyfit(wide_study.data["x1"] * 600, wide_study.data["x0"], 1)[::-1]
    assert_allclose(slopes, expected)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("C(id)", "4,000 columns for one term"),
        ("*".join(f"x{k}" for k in range(22)), "interaction of more than 7"),
        (f"({'+'.join(f'x{k}' for k in range(22))}) ** 7", "exponent"),
        ("I(x1^2)", r"Write \*\*"),
        ("x1 + x1^2", r"I\(x \*\* 2\)"),
        ("C(code, levels=[0, 1])", "levels= does not list"),
    ],
)
def test_invalid_formulas_raise(wide_study, terms, message):
    with pytest.raises(pf.ProficioError, match=message):
        pf.regress(f"x0 ~ {terms}", wide_study)


@pytest.mark.parametrize("by", ["reading", "reading * 2", "x1"])
def test_a_continuous_variable_makes_no_groups(wide_study, by):
    with pytest.raises(pf.ProficioError, match="is continuous"):
        pf.mean("x0", wide_study, by=by)


def test_a_model_matrix_adds_no_warning_filter(wide_study, monkeypatch):
    """`warnings.catch_warnings` is not thread-safe, so a filter can outlive its block."""
    categories = []

    def record_filter(action, category=Warning, *arguments, **options):
        categories.append(category)

    monkeypatch.setattr(warnings, "simplefilter", record_filter)
    pf.regress("x0 ~ C(code) + x1", wide_study)
    assert [each for each in categories if each.__module__.startswith("formulaic")] == []
