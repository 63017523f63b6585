"""Which files are joined, and which rows are kept."""

import shutil

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import proficio as pf


def get_mean(scale, study):
    return pf.mean(scale, study).table().loc[0, ["estimate", "se"]].astype(float).round(2).tolist()


@pytest.mark.parametrize("name", ["", "bstJPNm1.sav"])
def test_1995_has_the_grade_of_the_trends(reference, name):
    study = pf.read(reference / "further/timss/1995_g8_jpn" / name, columns=[])
    assert get_mean("math", study) == [581.07, 1.57]
    assert "5,130 of 10,271 rows" in study.notes[-1]


@pytest.mark.parametrize(
    ("country", "sample", "expected"),
    [
        (392, None, {2}),
        (705, None, {1}),
        (752, None, {3}),
        (36, None, {1, 2}),
        (705, "upper_grade", {2}),
        (392, "all_grades", {1, 2, 3}),
    ],
)
def test_1995_grades_follow_the_country_and_sample(write_iea_file, country, sample, expected):
    grades = np.arange(40) % 3 + 1
    path = write_iea_file("bsgaaam1.sav", country, IDGRADER=grades, IDGRADE=8 + (grades == 3))
    assert set(pf.read(path, sample=sample, columns=[]).data["IDGRADER"]) == expected


def test_1995_without_its_grades_is_named(write_iea_file):
    with pytest.warns(pf.ProficioWarning, match="no codes of IDGRADER"):
        assert len(pf.read(write_iea_file("bsgaaam1.sav"))) == 40


def test_teacher_files_need_no_student_file(reference):
    directory = reference / "further/timss/2023_g8_nzl"
    study = pf.read(directory)
    assert get_mean("math", study) == [485.52, 4.07]
    assert {"BTBG01", "BCBG04"} <= set(study.data)
    science = pf.read(directory / "bstnzlm8.rdata", directory / "btsnzlm8.rdata", columns=[])
    assert science.design.weight == "SCIWGT"
    both = pf.read(directory, teachers="all", columns=["BTBG01"])
    assert (len(both), both.design.weight) == (len(study) + len(science), "TCHWGT")
    assert both.column("BTBG01").count() > study.column("BTBG01").count()
    with pytest.raises(pf.ProficioError, match=r"need the link file.*study='table'"):
        pf.read(directory / "btmnzlm8.rdata")


def test_explicit_teacher_files_are_joined_and_discovered_ones_are_named(write_iea_file, tmp_path):
    paths = [write_iea_file("asgaaam7.sav")]
    ids = {"IDTEACH": np.arange(40) // 20, "IDLINK": 1}
    link = {"IDSTUD": np.arange(40) + 101, "MATWGT": 1}
    paths.append(write_iea_file("astaaam7.sav", has_design=False, **ids, **link))
    teachers = {"IDTEACH": [0, 1], "IDLINK": 1, "ATBG01": [5, 7]}
    paths.append(write_iea_file("atgaaam7.sav", has_design=False, **teachers))
    assert pf.read(paths).data["ATBG01"].mean() == 6
    assert pf.read(tmp_path).notes == (
        "Left out astaaam7.sav, atgaaam7.sav; choose with teachers=.",
    )


@pytest.mark.parametrize(
    "names",
    [
        ("study_asgaaam7", "study_ashaaam7", "study_acgaaam7"),
        ("students", "home", "schools"),
        ("asgaaam7", "home", "schools"),
    ],
)
def test_renamed_files_are_joined(write_iea_file, tmp_path, names):
    paths = [
        write_iea_file("asgbbbm7.sav"),
        write_iea_file(
            "ashbbbm7.sav", has_design=False, IDSTUD=np.r_[140:100:-1], ASBH01=np.r_[:40]
        ),
        write_iea_file("acgbbbm7.sav", has_design=False, IDSCHOOL=np.r_[1:11], ACBG01=np.r_[:10]),
    ]
    paths = [path.rename(tmp_path / f"{name}.sav") for path, name in zip(paths, names, strict=True)]
    study = pf.read(paths, year=None if "m7" in names[0] else 2019)
    assert study.name == "TIMSS 2019 grade 4"
    assert study.data["ASBH01"].tolist() == list(range(39, -1, -1))
    assert study.data["ACBG01"].tolist() == list(np.arange(40) // 4)


def test_renamed_countries_are_stacked(write_iea_file, tmp_path):
    paths = [write_iea_file("bsgaaam7.sav", k).rename(tmp_path / f"part{k}.sav") for k in (1, 2)]
    assert pf.read(paths, year=2019).data["IDCNTRY"].tolist() == [1] * 40 + [2] * 40


def test_a_copy_in_the_directory_is_named(write_iea_file, tmp_path):
    shutil.copyfile(write_iea_file("bsgaaam7.sav"), tmp_path / "old_bsgaaam7.sav")
    assert "Left out old_bsgaaam7.sav" in pf.read(tmp_path).notes[0]


def test_an_extract_needs_no_ids(write_iea_file):
    path = write_iea_file("bsgaaam7.sav")
    expected = get_mean("math", pf.read(path))
    data = pyreadstat.read_sav(path)[0].drop(columns=["IDCNTRY", "IDSCHOOL", "IDSTUD"])
    pyreadstat.write_sav(data, path)
    assert get_mean("math", pf.read(path)) == expected
    pyreadstat.write_sav(data.drop(columns="JKZONE"), path)
    with pytest.raises(pf.ProficioError, match=r"JKZONE.*study='table'"):
        pf.read(path)


def test_a_school_file_needs_no_zones(write_iea_file):
    path = write_iea_file(
        "bcgaaam1.sav", has_design=False, IDSCHOOL=[1, 2], SCHWGT=[1, 3], X=[0, 4]
    )
    study = pf.read(path)
    assert get_mean("X", study)[0] == 3
    assert "one stratum" in study.notes[-1]


def test_prepirls_is_of_2011(write_iea_file):
    study = pf.read(write_iea_file("asgaaal1.sav"))
    assert study.name == "PIRLS 2011 grade 4, prepirls sample"
    assert (study.design.scheme, study.design.sampling_pvs) == ("half", 1)


@pytest.mark.parametrize("label_bytes", ["Bokm\xe5l_".encode("latin-1"), "Bokm\xe5l".encode()])
def test_epirls_labels_may_be_latin_1(tmp_path, label_bytes):
    data = {"IDSTUD": [1, 2], "TOTWGT": 1, "JKZONE": 1, "JKREP": [0, 1], "ASEREA01": 500}
    data |= {"ITLANG": 1, "E041M01C": [0, 1]}
    path = tmp_path / "asanore1.sav"
    labels = {"ITLANG": {1: "1234567"}}
    pyreadstat.write_sav(pd.DataFrame(data).astype(float), path, variable_value_labels=labels)
    path.write_bytes(path.read_bytes().replace(b"1234567", label_bytes))
    study = pf.read(path)
    assert study.data["ITLANG"][0].startswith("Bokm\xe5l")
    assert study.items["scale"].tolist() == ["online_reading"]


def test_a_readers_option_identifies_a_renamed_text_file(write_iea_file, tmp_path):
    original = pf.read(write_iea_file("bsgaaam7.sav"))
    original.data.to_csv(tmp_path / "renamed.csv", index=False)
    study = pf.read(tmp_path / "renamed.csv", year=2019)
    assert (study.name, study.design) == (original.name, original.design)
