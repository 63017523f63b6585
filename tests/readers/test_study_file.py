import json
import shlex

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.cli import main

STUDY = """
name = "Pilot"
data = "students.csv"
items = "items.csv"
id = "id"
missing = ["Omitted", 99]
subset = "age > 10"

[design]
weight = "w"
replicates = "r*"
scheme = "jk1"

[plausible]
math = "pv*"

[cuts.math]
Pass = 0.5

[scoring]
omitted = "-"

[categories]
sex = ["m", "f"]

[derive]
old = "age > 12"

[[join]]
file = "schools.csv"
on = "school"

[calibrate]
anything = true
"""


@pytest.fixture
def study_directory(tmp_path):
    pvs = {f"pv{m}": np.arange(4.0) + m for m in (10, 2, 1)}
    students = {"id": [1, 2, 3, 4], "school": [1, 1, 2, 2], "sex": ["f", "m", "Omitted", "m"]}
    students |= {"age": [11, 13, 12, 99], "w": 1, "r1": [0, 0, 2, 2], "r2": [2, 2, 0, 0]}
    pd.DataFrame(students | pvs | {"q1": list("AB-A")}).to_csv(
        tmp_path / "students.csv", index=False
    )
    (tmp_path / "items.csv").write_text("item,scale,key\nq1,math,A\n")
    (tmp_path / "schools.csv").write_text("school,size\n1,100\n")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path


def test_a_study_file_states_everything(study_directory):
    study = pf.read(study_directory / "study.toml")
    assert (study.name, len(study), study.id) == ("Pilot", 3, "id")
    assert study.plausible["math"] == ("pv1", "pv2", "pv10")
    assert (study.design.replicates, study.design.factor) == (("r1", "r2"), 0.5)
    assert study.data["q1"].tolist() == [1, 0, 0]
    assert list(study.column("sex").cat.categories) == ["m", "f"]
    assert study.data["old"].tolist() == [False, True, False]
    assert study.joined == {"size"}
    changed = pf.read_study(study_directory / "study.toml", design={"factor": 2}, subset="age < 13")
    assert (changed.design.factor, changed.design.weight, len(changed)) == (2, "w", 2)


def test_keys_and_choices_ignore_case_and_hyphens(study_directory):
    text = STUDY.replace("[design]", '[Design]\nSingle-PSU = "Drop"').replace("jk1", "JK1")
    (study_directory / "study.toml").write_text(text.replace("[[join]]", "[JOIN]"))
    study = pf.read(study_directory / "study.toml")
    assert (study.design.single_psu, study.design.scheme) == ("drop", "jk1")
    assert study.joined == {"size"}


def test_long_responses(study_directory):
    (study_directory / "long.csv").write_text("id,task,score\n2,a,1\n1,a,0\n1,b,1\n")
    long = '[responses]\nfile = "long.csv"\nitem = "task"\nresponse = "score"'
    (study_directory / "a.toml").write_text(f'data = "students.csv"\nitems = ["a", "b"]\n{long}')
    (study_directory / "b.toml").write_text(long)
    np.testing.assert_array_equal(
        pf.read(study_directory / "a.toml").data["a"], [0, 1, np.nan, np.nan]
    )
    assert pf.read(study_directory / "b.toml").data["id"].tolist() == [2, 1]


def test_agency_files_in_a_study_file(study_directory, write_iea_file):
    write_iea_file("bsgaaam7.sav", AGE=np.arange(40), OTHER=1)
    (study_directory / "schools.csv").write_text("IDSCHOOL,size\n1,100\n")
    (study_directory / "t.toml").write_text(
        'data = "."\ncolumns = ["size"]\nderive.old = "AGE > 9"\n'
        'join = {file = "schools.csv", on = "idschool"}\ndesign.sampling_pvs = 1'
    )
    study = pf.read_study(study_directory / "t.toml")
    assert "OTHER" not in study.data
    assert (study.data["old"].sum(), study.data["size"].count()) == (30, 4)
    assert (study.design.scheme, study.design.sampling_pvs) == ("full", 1)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight =", "wieght =", "Did you mean weight"),
        ('"w"', "3", "weight in design in study.toml must be a string"),
        ('"jk1"', '"jk3"', "scheme in design in study.toml must be one of"),
        ("Pass = 0.5", "Pass = true", "Pass in math in cuts in study.toml must be an integer or"),
        ('file = "schools.csv"', "", "file is required in join"),
        ('"Pilot"', "Pilot", "not valid TOML"),
        ('data = "students.csv"', "", "names no data"),
        ('"pv*"', '"x*"', "No column matches"),
        ('"m", "f"', '"M", "x"', "Unknown value of sex"),
        ("age > 12", "__import__('os').getcwd()", "not allowed"),
        ('name = "Pilot"', 'countries = "AAA"', "for an agency's files"),
    ],
)
def test_errors_name_their_cause(study_directory, old, new, message):
    (study_directory / "study.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(pf.ProficioError, match=message):
        pf.read_study(study_directory / "study.toml")


def test_describe(study_directory, write_iea_file, capsys):
    path = write_iea_file("bsgaaam7.sav", labels={"ITSEX": {1: "Girl", 2: "Boy"}}, ITSEX=1)
    main(["describe", str(path)])
    printed = capsys.readouterr().out
    for part in ("TIMSS 2019 grade 8: 40 rows", "full jackknife", "BSMMAT01..BSMMAT05", "400, 475"):
        assert part in printed
    main(["describe", str(path), "girl", "--json"])
    assert [row["variable"] for row in json.loads(capsys.readouterr().out)] == ["ITSEX"]


def test_options_state_a_plain_table_or_change_a_preset(study_directory, write_iea_file, capsys):
    def run_mean(*arguments):
        main(["mean", *map(str, arguments), "--json"])
        return json.loads(capsys.readouterr().out)[0]

    options = shlex.split(
        "--weight w --replicates r* --scheme jk1 --plausible math=pv* --missing 99"
    )
    plain = run_mean(study_directory / "students.csv", "math", *options, "--subset", "age > 10")
    assert plain == run_mean(study_directory / "study.toml", "math")
    path = write_iea_file("bsgaaam7.sav", OTHER=1)
    values = pf.read(path).values("math")
    assert run_mean(path, "math", "--weight", "other")["estimate"] == pytest.approx(values.mean())
    assert run_mean(path, "math", "--factor", "2")["se"] > run_mean(path, "math")["se"]
    with pytest.raises(SystemExit):
        run_mean(path, "math", "--by", "OTHERR")
    assert "Did you mean OTHER" in capsys.readouterr().err
