import re
import shutil
import subprocess
from html.parser import HTMLParser

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import proficio as pf

MARK = "\N{DOUBLE DAGGER}"
UNSAFE = r"=1+1 <b>50% & $x_1$ {{a}} \end{table} #|*"
ANSWERS = ["Agree", "Neither", "Disagree"]


@pytest.fixture(scope="module")
def study():
    generator = np.random.default_rng(1)
    school = np.arange(600) // 15
    data = pd.DataFrame({"school": school, "country": np.where(school < 20, "A", "B")})
    data = data.assign(x=generator.normal(size=600), w=generator.uniform(1, 3, 600))
    for name in ("q1", "q2"):
        data[name] = pd.Categorical(generator.choice(ANSWERS, 600), ANSWERS)
    data.loc[:9, "q2"] = np.nan
    # "few" has 20 students in 20 schools, and "local" has 56 in 4.
    data["kind"] = np.select([np.arange(600) % 30 == 0, school < 4], ["few", "local"], "common")
    data["sex"] = generator.integers(1, 3, 600)
    theta = 500 + 30 * data["x"] + generator.normal(0, 20, 40)[school]
    pvs = {f"pv{k}": theta + generator.normal(0, 60, 600) for k in range(3)}
    return pf.Study(
        data.assign(**pvs),
        design=pf.Design(weight="w", psu="school", sample="country"),
        plausible={"math": list(pvs)},
        codebook={"x": pf.Variable("Books"), "sex": pf.Variable("Sex", {1: "Boy", 2: "Girl"})},
    )


def read_word_rows(table, path):
    table.write(path / "t.docx")
    rows = (row for each in docx.Document(path / "t.docx").tables for row in each.rows)
    return [[cell.text for cell in row.cells] for row in rows]


def read_html_text(path):
    parser, parts = HTMLParser(), []
    parser.handle_data = parts.append
    parser.feed(path.read_text("utf-8"))
    return parts


def test_models_have_labels_errors_stars_references_and_statistics(study, tmp_path):
    base, full = pf.regress("math ~ x", study), pf.regress("math ~ x + C(sex, Treatment(2))", study)
    rows = read_word_rows(pf.tabulate_models({"Base": base, "Full": full}), tmp_path)
    slopes = [model.table().set_index("term").loc["x"] for model in (base, full)]
    assert rows[0] == ["", "Base", "Full"]
    assert rows[1] == ["Books", *(f"{slope['estimate']:.2f}***" for slope in slopes)]
    assert rows[2] == ["", *(f"({slope['se']:.2f})" for slope in slopes)]
    assert [row[0] for row in rows[3:5]] == ["Sex", "Boy"] and ["Girl", "", "ref."] in rows
    assert rows[-3:-1] == [["n", "600", "600"], ["Schools", "40", "40"]]
    assert rows[-1][1:] == [f"{model.r_squared:.3f}" for model in (base, full)]


def test_terms_under_the_minimum_of_students_or_schools_are_marked(study):
    model = pf.regress("math ~ kind + I(x > 2)", study)
    table = pf.tabulate_models(model).table().set_index("term")
    sizes = study.data.groupby("kind")["school"].agg(["size", "nunique"]).loc[["few", "local"]]
    np.testing.assert_array_equal(table[["n", "schools"]][1:3], sizes)
    assert table["n"].iloc[3] == (study.data["x"] > 2).sum()
    assert table["is_below_minimum"].tolist() == [False, True, True, True]
    assert not pf.tabulate_models(model, minimum=(5, 4)).table()["is_below_minimum"].any()
    estimate = f"{table['estimate'].iloc[1]:.2f}"
    assert estimate in repr(pf.tabulate_models(model, decimals=2))
    assert estimate not in repr(pf.tabulate_models(model, decimals=2, suppress=True))


def test_a_small_reference_level_marks_its_contrasts(study):
    model = pf.regress("math ~ C(kind, Treatment('few'))", study)
    assert pf.tabulate_models(model).table()["n"].tolist() == [600, 20, 20]


def test_the_minimum_is_the_agencys(study):
    def list_marked(name):
        table = pf.tabulate_groups("math", study.replace(name=name), by="kind", within=[]).table()
        return table["category"][table["is_below_minimum"]].tolist()

    assert list_marked("PIAAC cycle 1") == ["few"]
    assert list_marked("PISA 2018") == ["few", "local"]


def test_every_kind_of_model_keeps_its_numbers(study):
    logit = pf.regress("math > 500 ~ x + q1", study, "logit")
    models = {
        "ordinal": pf.regress("q1 ~ x", study, "ordinal"),
        "multinomial": pf.regress("q1 ~ x", study, "multinomial"),
        "poisson": pf.regress("sex ~ x", study, "poisson"),
        "absorbed": pf.regress("math ~ x", study, absorb="school", by="country"),
        "multilevel": pf.multilevel("math ~ x + (1 | school)", study, cluster_weight=1),
        "odds": logit.odds_ratios(),
        "margins": logit.compute_marginal_effects(),
        "latent": pf.latent_regression("theta ~ x", pf.simulate(300, items=8, seed=1)),
    }
    result = pf.tabulate_models(models)
    for name, rows in result.table().groupby("model"):
        expected = models[name].table()[["estimate", "se"]]
        np.testing.assert_allclose(rows[["estimate", "se"]][: len(expected)], expected)
    for text in (
        "Agree | Neither",
        "Fixed effects: school",
        "Intraclass",
        "odds: Estimates are odds",
    ):
        assert text in repr(result)


def test_each_group_and_outcome_has_a_separate_r_squared(study, tmp_path):
    study = study.replace(plausible={"math": ["pv0", "pv1"], "other": ["pv2", "w"]})
    model = pf.regress("math + other ~ x", study, by="country")
    row = read_word_rows(pf.tabulate_models(model), tmp_path)[-1]
    assert row[1:] == [f"{value:.3f}" for value in model.explained.table()["estimate"]]


def test_a_latent_r_squared_is_the_predicted_share_of_the_variance():
    fit = pf.latent_regression("theta ~ x", pf.simulate(300, items=8, seed=1))
    explained = fit.table()["estimate"][1] ** 2 * fit.study.data["x"].var(ddof=0)
    expected = explained / (explained + fit.residual_sd.iloc[0] ** 2)
    assert re.search(rf"R. +{expected:.3f}", repr(pf.tabulate_models(fit)))


def test_latent_random_slopes_have_separate_rows():
    study = pf.simulate(400, items=8, schools=20, icc=0.2, seed=1)
    fit = pf.latent_regression("theta ~ x + (1 + x | school)", study)
    table = pf.tabulate_models(fit).table().set_index("term")["estimate"]
    variances = fit.components().query("parameter == 'variance'")["estimate"]
    np.testing.assert_allclose(table[["var(Residual)", "var(Intercept)", "var(x)"]], variances)


def test_omitted_terms_are_named_in_a_note(study):
    table = pf.tabulate_models(pf.regress("math ~ x + C(sex)", study), omit="SEX")
    assert table.table()["term"].tolist() == ["Intercept", "x"]
    assert "not shown: Sex." in repr(table)


def test_a_battery_has_each_questions_percentages_and_means(study, tmp_path):
    result = pf.tabulate_groups("math", study, by=["country", "q?"])
    for question, rows in result.table().groupby("variable"):
        percents = pf.shares(question, study, by="country").table()[["estimate", "se"]]
        means = pf.mean("math", study, by=["country", question]).table()[["estimate", "se", "n"]]
        np.testing.assert_allclose(rows[["percent", "se_percent"]], percents)
        np.testing.assert_allclose(rows[["mean", "se_mean", "n"]], means)
    rows = read_word_rows(result, tmp_path)
    assert rows[0][1::4] == ANSWERS and rows[1][1:5] == ["%", "SE", "Mean", "SE"]
    assert [row[0] for row in rows[2:]] == ["q1", "A", "B", "q2", "A", "B"]
    assert "10 (missing q2)" in repr(result)


def test_a_suppressed_mean_is_in_no_published_format(study, tmp_path):
    result = pf.tabulate_groups("math", study, by="kind", within=[], decimals=4)
    value = result.table().set_index("category")["mean"]["few"]
    for text in (repr(result), result.to_latex(), result.to_html(), result.to_markdown()):
        assert f"{value:.4f}" not in text
    result.write(tmp_path / "t.xlsx")
    cells = [
        cell
        for sheet in openpyxl.load_workbook(tmp_path / "t.xlsx")
        for row in sheet.values
        for cell in row
    ]
    numbers = np.array([cell for cell in cells if isinstance(cell, float)])
    assert MARK in cells and not np.isclose(numbers, value).any()
    assert np.isclose(numbers, result.table()["mean"][0], rtol=1e-12).any()


def test_averages_and_differences(study):
    options = {"average": True, "difference": True, "minimum": 0}
    table = pf.tabulate_groups("math", study, by="q1", **options).table()
    means = pf.mean("math", study, by=["country", "q1"])
    gaps = means.compare("Disagree", "Agree")
    expected = pd.concat(
        each.table() for each in (means, gaps, pf.average(means), pf.average(gaps))
    )
    np.testing.assert_allclose(table[["mean", "se_mean"]], expected[["estimate", "se"]])


def test_an_average_leaves_out_the_cells_under_the_minimum(study):
    table = pf.tabulate_groups("math", study, by="kind", average=True, minimum=(15, 1)).table()
    means = table.set_index(["country", "category"])["mean"]
    assert np.isnan(means["Average", "few"]) and means["Average", "local"] == means["A", "local"]


def test_users_text_stays_text(study, tmp_path):
    study = study.assign(kind=np.where(study.data["x"] > 0, UNSAFE + "]:", "!a"))
    model = pf.regress("math ~ kind + x", study)
    table = pf.tabulate_models(
        {UNSAFE: model}, title=UNSAFE, labels={"x": UNSAFE + "\x01"}, notes=UNSAFE
    )
    rows = read_word_rows(table, tmp_path)
    assert rows[0][1] == UNSAFE and UNSAFE + "]:" in [row[0] for row in rows]
    table.write(tmp_path / "t.html")
    assert sum(UNSAFE in part for part in read_html_text(tmp_path / "t.html")) == 6
    table.write(tmp_path / "t.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row]
    assert [cell.data_type for cell in cells if UNSAFE in str(cell.value)] == ["s"] * 5
    assert table.to_latex().count(r"\end{table}") == 1
    assert table.to_markdown().count(r"\<b>50% \& \$x_1\$") == 5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_within_the_text_width(study, tmp_path):
    model = pf.regress("math ~ x * q1", study)
    tables = [
        pf.tabulate_models({UNSAFE: model}, title=UNSAFE, labels={"x": "[long] " * 20}),
        pf.tabulate_models([model] * 12),
        pf.tabulate_groups("math", study, by=["q1", "ntile(x, 10)", "sex"], difference=True),
        pf.tabulate_groups("math", study, by=["school", "q1"], within=[]),
    ]
    body = "\n\\clearpage\n".join(table.to_latex() for table in tables)
    source = rf"\documentclass{{article}}\usepackage{{booktabs,longtable}}\begin{{document}}{body}"
    (tmp_path / "t.tex").write_text(source + r"\end{document}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout
    assert "longtable}{" in body and not re.search("Overfull|too large", process.stdout)


def test_any_result_writes_word_and_html(study, tmp_path):
    result = pf.mean("math", study, by="country")
    assert [row[0] for row in read_word_rows(result, tmp_path)] == ["country", "A", "B"]
    result.write(tmp_path / "t.html")
    assert "600" not in (text := read_html_text(tmp_path / "t.html")) and "300" in text


def test_invalid_arguments_are_named(study):
    model = pf.regress("math ~ x", study)
    for call, message in [
        (lambda: pf.tabulate_models({}), "models is empty"),
        (lambda: pf.tabulate_models({"A": pf.mean("math", study)}), "Model 'A' has no terms"),
        (lambda: pf.tabulate_models(model, stars=[5]), "stars must be p-values"),
        (lambda: pf.tabulate_models(model, omit="age"), "omit names age"),
        (lambda: pf.tabulate_models(model, omit=["x", "Intercept"]), "leaves no term"),
        (lambda: pf.tabulate_models(model, minimum="oecd"), "minimum must be one of"),
        (lambda: pf.tabulate_models(model, decimals=-1), "decimals must be from 0"),
        (lambda: pf.tabulate_models(model).write("t.pdf"), r"\.docx"),
        (lambda: pf.tabulate_groups("math", study, by=[]), "by is empty"),
        (lambda: pf.tabulate_groups("math", study, by="z*"), "No column matches"),
        (lambda: pf.tabulate_groups("math", study, by="math"), "values to count|continuous"),
        (lambda: pf.tabulate_groups("math", study, by="q1", within=[], average=True), "within="),
    ]:
        with pytest.raises(pf.ProficioError, match=message):
            call()


def test_differences_between_groups_get_columns(study, tmp_path):
    fit = pf.regress("math ~ x", study, by="sex")
    table = pf.tabulate_models(fit, difference=True)
    assert read_word_rows(table, tmp_path)[0] == ["", "Boy", "Girl", "Girl - Boy"]
    slopes = table.table().query("term == 'x'")["estimate"].to_numpy()
    assert slopes[2] == pytest.approx(slopes[1] - slopes[0])
    with pytest.raises(pf.ProficioError, match="needs a model with by="):
        pf.tabulate_models(pf.regress("math ~ x", study), difference=True)


def test_a_decomposition_has_the_sum_of_each_factor(study, tmp_path):
    gap = pf.decompose_gap("math ~ q1", study, group="sex")
    table = pf.tabulate_models(gap)
    # With a single factor, its sum is the whole explained part.
    explained = table.table().query("component == 'explained'").set_index("label")
    columns = ["estimate", "se", "p"]
    np.testing.assert_allclose(*explained.loc[["Total", "q1: All categories"], columns].to_numpy())
    assert read_word_rows(table, tmp_path)[0] == ["", "Gap", "Explained", "Unexplained"]
    assert table.format_heading() == "Oaxaca-Blinder decomposition: Math"


def test_models_share_one_note_on_their_redraws():
    simulated = pf.simulate(300, items=6, effects={"x": 0.5, "female": 0.2}, seed=1)
    drawn = pf.latent_regression("theta ~ 1", simulated).draw(2, seed=1)
    table = pf.tabulate_models([pf.regress(f"theta ~ {name}", drawn) for name in ("x", "female")])
    assert str(table).count("Reconditioned") == 1
