"""A TIMSS trend by teachers' answers, on files in IEA's layout, against loops over replicates."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.cli import main

PVS = [f"ASMMAT0{draw}" for draw in range(1, 6)]
STEM = "GEN\\CHARACTERIZE\\TCHS "
QUESTIONS = {
    2011: {"ATBG06A": STEM + "JOB SATISFACTION", "ATBG06B": STEM + "UNDERSTANDING"},
    2015: {"ATBG06A": STEM + "UNDERSTANDING", "ATBG06B": STEM + "EXPECTATIONS"},
}
ANSWERS = {
    2011: {"ATBG06A": ["HIGH", "LOW"], "ATBG06B": ["HIGH", "LOW"]}
    | {"ATDGJS": ["SATISFIED", "SOMEWHAT SATISFIED"], "ATBG04": ["BA OR LESS", "MA"]},
    2015: {"ATBG06A": ["High", "Low"], "ATBG06B": ["High", "Low"]}
    | {"ATDGJS": ["Very satisfied", "Satisfied"], "ATBG04": ["No degree", "BA", "MA"]},
}


def write_cycle(directory, year):
    """Write 40 classes, each with a teacher of both subjects and a second one of mathematics."""
    rng, rows = np.random.default_rng(year), np.arange(400)
    students = pd.DataFrame(rng.normal(500, 70, (400, 10)), columns=PVS + [
        name.replace("MMAT", "SSCI") for name in PVS
    ])  # fmt: skip
    students = students.assign(IDCNTRY=392, IDSCHOOL=rows // 10, IDSTUD=rows, JKZONE=rows // 20 + 1)
    students = students.assign(JKREP=rows // 10 % 2, TOTWGT=rng.uniform(1, 3, 400))
    teachers = pd.DataFrame({"IDSCHOOL": np.arange(80) // 2, "IDLINK": np.arange(80) % 2})
    teachers = teachers.assign(IDCNTRY=392, IDTEACH=np.arange(80), ATBG01=rng.integers(30, size=80))
    for name, labels in ANSWERS[year].items():
        teachers[name] = rng.integers(len(labels), size=80) + 1
    rows = students.merge(teachers).eval("MATWGT = TOTWGT / 2\nSCIWGT = TOTWGT * IDLINK")
    links = rows[["IDCNTRY", "IDSTUD", "IDTEACH", "IDLINK", "MATWGT", "SCIWGT"]]
    directory.mkdir()
    template = str(directory / f"a{{}}jpnm{5 + (year > 2011)}.sav")
    pyreadstat.write_sav(students, template.format("sg"))
    pyreadstat.write_sav(links, template.format("st"))
    value_labels = {name: dict(enumerate(labels, 1)) for name, labels in ANSWERS[year].items()}
    pyreadstat.write_sav(
        teachers,
        template.format("tg"),
        column_labels=QUESTIONS[year],
        variable_value_labels=value_labels,
    )
    return rows


@pytest.fixture(scope="module")
def cycles(tmp_path_factory):
    """The directory, and each year's linked rows and study."""
    root = tmp_path_factory.mktemp("timss")
    rows = {year: write_cycle(root / str(year), year) for year in QUESTIONS}
    return root, rows, [pf.read(root / str(year), teachers="math") for year in QUESTIONS]


def compute_group_means(rows, groups, year):
    """Return the means and their variances, by the jackknife of the cycle."""

    def compute_means(weights):
        sums = rows[PVS].mul(weights, axis=0).groupby(groups).sum()
        return sums.div(weights.groupby(groups).sum(), axis=0).to_numpy()

    means, units = compute_means(rows["MATWGT"]), [1] if year == 2011 else [0, 1]
    sampling = sum(
        (compute_means(rows["MATWGT"] * factors) - means) ** 2 / len(units)
        for zone in range(1, 21)
        for unit in units
        for factors in [np.where(rows["JKZONE"] == zone, 2 * (rows["JKREP"] == unit), 1)]
    )
    sampling = sampling[:, 0] if year == 2011 else sampling.mean(axis=1)
    return means.mean(axis=1), sampling + 1.2 * means.var(axis=1, ddof=1)


def compute_trend(studies, old_name, new_name=None, **options):
    names = old_name, new_name or old_name
    pairs = zip(studies, names, strict=True)
    return pf.trend([pf.mean("math", study, by=name) for study, name in pairs], **options)


def test_table_by_years_of_teaching(cycles):
    _, rows, studies = cycles
    (old, old_variance), (new, new_variance) = (
        compute_group_means(each, np.digitize(each["ATBG01"], [10, 20]), year)
        for year, each in rows.items()
    )
    bands = "cut(ATBG01, [10, 20])"
    percents = pf.trend([pf.shares(bands, study) for study in studies])
    table = pf.tabulate_trend({"Percent": percents, "Mean": compute_trend(studies, bands)})
    means = table.table().query("statistic == 'Mean'")
    assert means[bands].tolist() == ["Under 10", "10 to under 20", "20 or more"] * 3
    assert means["cycle"].unique().tolist() == ["2011", "2015", "2015 - 2011"]
    assert_allclose(means["estimate"], np.r_[old, new, new - old], atol=1e-9)
    variances = np.r_[old_variance, new_variance, old_variance + new_variance]
    assert_allclose(means["se"] ** 2, variances)
    line = next(line for line in str(table).splitlines() if line.startswith("Under 10"))
    assert line.split()[8:12:2] == [f"{old[0]:.1f}", f"{new[0]:.1f}"]


def test_a_change_is_suppressed_with_either_estimate(cycles):
    change = compute_trend(cycles[2], "cut(ATBG01, [10])")
    counts = change.cycles.table()["n"].to_numpy()
    frame = pf.tabulate_trend(change, minimum=int(counts.min()) + 1).table()
    is_small = (counts == counts.min()).reshape(2, 2)
    assert frame["is_below_minimum"].tolist() == [*is_small.ravel(), *is_small.any(axis=0)]


def test_a_name_that_passed_to_another_question(cycles, tmp_path, capsys):
    root, rows, studies = cycles
    for name in ("ATBG06A", "ATBG06A == 1"):
        with pytest.raises(pf.ProficioError, match="Analyse ATBG06B in the earlier cycle"):
            compute_trend(studies, name)
    assert len(compute_trend(studies, "ATBG06A", rename={"ATBG06A": "ATBG06A"}).table()) == 2

    old, _ = compute_group_means(rows[2011], rows[2011]["ATBG06B"], 2011)
    new, _ = compute_group_means(rows[2015], rows[2015]["ATBG06A"], 2015)
    change = compute_trend(studies, "ATBG06B", "ATBG06A").table()
    assert change["ATBG06A"].tolist() == ["High", "Low"]
    assert_allclose(change["estimate"], new - old)
    path = tmp_path / "trend.csv"
    main(["trend", f"{root}/2011", f"{root}/2015", "math", "--by", "ATBG06A", "--table", str(path)])
    assert "Matched ATBG06B with ATBG06A" in capsys.readouterr().out
    assert_allclose(pd.read_csv(path)["estimate"], np.r_[old, new, new - old])


def test_regraded_labels_match_by_code(cycles):
    _, rows, studies = cycles
    old, new = (compute_group_means(each, each["ATDGJS"], year)[0] for year, each in rows.items())
    assert_allclose(compute_trend(studies, "ATDGJS").table()["estimate"], new - old)


def test_a_changed_reference_level_is_refused(cycles):
    with pytest.raises(pf.ProficioError, match="reference level of ATBG04"):
        pf.trend([pf.regress("math ~ ATBG04", study) for study in cycles[2]])


@pytest.mark.parametrize(("scale", "weight"), [("math", "MATWGT"), ("science", "SCIWGT")])
def test_a_teacher_variable_joins_the_teachers_of_the_subject(cycles, scale, weight):
    study = pf.read(cycles[0] / "2015", columns=["ATBG01", scale])
    assert study.design.weight == weight and len(study) == (cycles[1][2015][weight] > 0).sum()
    assert any("link 400 students" in note for note in study.notes) == (scale == "math")


def test_models_of_two_cycles_share_their_rows(cycles):
    table = str(pf.tabulate_models([pf.regress("math ~ ATDGJS", study) for study in cycles[2]]))
    assert "SATISFIED" not in table
    assert next(x for x in table.splitlines() if "Very satisfied" in x).count("ref.") == 2
