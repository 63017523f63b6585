"""Results as files, figures and command output."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.cli import main

LABELS = ["+1 or more", "-5", "=SUM(A1:A9)", "@home", "a|b <i>_c_ 50% & $x^$"]


@pytest.fixture(scope="module")
def unsafe_labels(country_study):
    study = country_study.assign(**{"=group": np.array(LABELS)[np.arange(len(country_study)) % 5]})
    return pf.mean("math - 600", study, by="=group")


def test_csv_keeps_numbers_and_guards_text(unsafe_labels, tmp_path):
    unsafe_labels.write(tmp_path / "table.CSV")
    read_back = pd.read_csv(tmp_path / "table.CSV")
    assert read_back["'=group"].tolist() == [
        "'+1 or more",
        "-5",
        "'=SUM(A1:A9)",
        "'@home",
        LABELS[4],
    ]
    assert_allclose(read_back["estimate"], unsafe_labels.table()["estimate"], rtol=1e-14)


def test_excel_holds_no_formula(unsafe_labels, tmp_path):
    unsafe_labels.write(tmp_path / "table.xlsx")
    book = openpyxl.load_workbook(tmp_path / "table.xlsx")
    first = book["Table"]["A"]
    assert [(cell.value, cell.data_type) for cell in first] == [
        (text, "s") for text in ("=group", *LABELS)
    ]
    assert_allclose(
        [cell.value for cell in book["Table"]["B"][1:]], unsafe_labels.table()["estimate"]
    )
    assert [cell.value for cell in book["Notes"]["A"]] == [
        unsafe_labels.format_heading(),
        *unsafe_labels.format_footnotes(),
    ]


def test_markdown_and_latex_escape_text(unsafe_labels, tmp_path):
    assert r"| a\|b \<i>\_c\_ 50% \& \$x^\$ |" in unsafe_labels.to_markdown()
    assert r"\_c\_ 50\% \& \$x\textasciicircum{}\$ & $-$" in unsafe_labels.to_latex()
    for name, text in (("t.md", unsafe_labels.to_markdown()), ("t.tex", unsafe_labels.to_latex())):
        unsafe_labels.write(tmp_path / name)
        assert (tmp_path / name).read_text() == text
    with pytest.raises(pf.ProficioError, match=r"\.xlsx"):
        unsafe_labels.write(tmp_path / "t.doc")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.md", "t.tex"]


def test_a_group_may_share_its_name_with_a_column_of_the_table(country_study):
    table = pf.levels(
        "math", country_study.assign(level=lambda frame: frame["sex"]), by="level"
    ).table()
    assert list(table)[:8] == [
        "by_level",
        "level",
        "estimate",
        "se",
        "dof",
        "ci_low",
        "ci_high",
        "n",
    ]


def test_figures_show_the_tables_numbers(country_study, unsafe_labels):
    figure = unsafe_labels.plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert_allclose(
        figure.axes[0].collections[-1].get_offsets()[:, 0], unsafe_labels.table()["estimate"]
    )
    levels = pf.levels("math", country_study, by="sex")
    widths = [bar.get_width() for bar in levels.plot().axes[0].patches]
    assert_allclose(widths, levels.table()["estimate"].to_numpy().reshape(2, 3).T.ravel())
    bands = pf.percentiles("math", country_study, [90, 10, 50])
    starts = [bar.get_x() for bar in bands.plot().axes[0].patches]
    assert_allclose(starts, bands.table()["estimate"][1:])


COMMANDS = {
    "mean m1 --by SEX,books --compare": lambda s: pf.mean("m1", s, by=["sex", "books"]).compare(),
    "percentiles m1 --at 10 90": lambda s: pf.percentiles("m1", s, [10, 90]),
    "levels m1 --cuts 400,550 --cumulative": lambda s: pf.levels("m1", s, [400, 550], True),
    "regress m1>500~age --family logit --subset unit==1": lambda s: pf.regress(
        "m1 > 500 ~ age", s.subset("unit == 1"), "logit"
    ),
}


@pytest.mark.parametrize("arguments", COMMANDS)
def test_commands_give_the_same_tables(country_study, tmp_path, capsys, arguments):
    path = tmp_path / "students.csv"
    country_study.data.to_csv(path, index=False)
    command, *remaining = arguments.split()
    files = ["--out", str(tmp_path / "t.csv"), "--plot", str(tmp_path / "t.svg")]
    main([command, str(path), *remaining, "--weight", "w", "--psu", "school", "--json", *files])
    expected = COMMANDS[arguments](
        pf.Study(path, design=pf.Design(weight="w", psu="school"))
    ).table()
    for table in (pd.DataFrame(json.loads(capsys.readouterr().out)), pd.read_csv(files[1])):
        assert_allclose(table[["estimate", "se"]], expected[["estimate", "se"]])
    assert "<svg" in (tmp_path / "t.svg").read_text()


def test_a_command_never_writes_over_its_input(country_study, tmp_path, capsys):
    path = tmp_path / "students.csv"
    country_study.data.to_csv(path, index=False)
    with pytest.raises(SystemExit):
        main(["mean", str(path), "m1", "--out", str(path)])
    assert "is an input" in capsys.readouterr().err
    assert len(pd.read_csv(path)) == len(country_study)
