"""NAEP's file format, on a small file with two items of the 2005 grade 8 assessment."""

import numpy as np
import pytest

import proficio as pf

NAN = np.nan
CHOICE_LABELS = {1: "A", 2: "B", 3: "C *", 4: "D", 5: "E", 8: "Omitted", 9: "Not Reached"}
CHOICE_LABELS |= {0: "Multiple"}
RUBRIC_LABELS = {1: "Incorrect", 2: "Minimal", 3: "Partial", 4: "Satisfactory", 5: "Extended"}
RUBRIC_LABELS |= {66: "Off Task", 88: "Omitted", 99: "Not Reached"}
# One list of values for each variable. The second student is outside the reporting sample.
RECORDS = {
    "SCRPSU": [101, 101, 101, 102, 102, 103, 103, 103],
    "RPTSAMP": [1, 2, 1, 1, 1, 1, 1, 1],
    "ORIGWT": [10] * 8,
    "SRWT01": [20, 20, 20, 0, 0, 10, 10, 10],
    "MRPCM1": [27550, 28000, 29000, 30000, 25000, 26000, 27000, 28000],
    "M075201": [3, 3, 1, 8, 9, "", 0, 3],
    "M053101": [1, 1, 3, 4, 5, 66, 88, 99],
}


def format_field(name, start, width, *, decimals=0, label="", key="", values=None, count=0):
    entries = [f"{code:2}{text:20}{count:6}" for code, text in (values or {}).items()]
    header = f"{name:8}{start:4}{width:2}{decimals}{'':5}{label:50}{key:18}{len(entries):2}"
    return header + "".join(entries) + "\n"


@pytest.fixture
def write_files(tmp_path):
    def write_student_file(name="M36NT2PM", rubric_key="01223", frequency=0):
        layout = [
            format_field("SCRPSU", 1, 4),
            format_field("RPTSAMP", 5, 1, values={1: "Reporting sample"}, count=frequency),
            format_field("ORIGWT", 6, 2),
            format_field("SRWT01", 8, 2),
            format_field("MRPCM1", 10, 5, decimals=2, label="Plausible value #1 (composite)"),
            format_field("M075201", 15, 1, key="00100", values=CHOICE_LABELS),
            format_field("M053101", 16, 2, key=rubric_key, values=RUBRIC_LABELS),
        ]
        lines = [
            "{:4}{:1}{:2}{:2}{:5}{:1}{:2}\n".format(*record)
            for record in zip(*RECORDS.values(), strict=True)
        ]
        (tmp_path / f"{name}.fr2").write_text("".join(layout))
        (tmp_path / f"{name}.dat").write_text("".join(lines))
        return tmp_path / f"{name}.dat"

    return write_student_file


@pytest.mark.parametrize("rubric_key", ["01223", "01234"])
def test_answers_are_scored_by_the_key_with_collapsed_categories(write_files, rubric_key):
    data = pf.read(write_files(rubric_key=rubric_key)).data
    np.testing.assert_array_equal(data["M075201"], [1, 0, 0.2, NAN, NAN, 0.2, 1])
    np.testing.assert_array_equal(data["M053101"], [0, 2, 2, 3, 0, 0, NAN])


def test_the_name_selects_parameters_and_levels(write_files):
    study = pf.read_naep(write_files())
    assert study.name == "NAEP 2005 grade 8 mathematics"
    assert study.items.set_index("item").loc["M075201", ["a", "b", "c", "D"]].tolist() == [
        0.61,
        -0.73,
        0.18,
        1.7,
    ]
    assert study.cuts["composite"] == {"Basic": 262, "Proficient": 299, "Advanced": 333}
    assert study.values("composite")[0, 0] == 275.5
    assert study.design.replicates == ("SRWT01",)


def test_ids_do_not_depend_on_the_reporting_sample(write_files):
    reported = pf.read_naep(write_files()).data
    everyone = pf.read_naep(write_files(), reporting_sample=False).data
    assert reported["id"].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert reported["line"].tolist() == [1, 3, 4, 5, 6, 7, 8]
    assert everyone["id"].tolist() == [1, 8, 2, 3, 4, 5, 6, 7]


def test_scoring_options(write_files):
    assert pf.read_naep(write_files(), omitted="wrong").data["M075201"][2] == 0
    raw = pf.read_naep(write_files(), scoring="raw")
    assert raw.items is None
    assert raw.data["M053101"].tolist()[:3] == ["Incorrect", "Partial", "Satisfactory"]


def test_a_year_without_parameters_can_be_calibrated(write_files):
    study = pf.read_naep(write_files("M53NT2AT"))
    assert study.name == "NAEP 2022 grade 8 mathematics"
    assert "a" not in study.items
    assert "no published parameters" in " ".join(study.notes)


def test_school_file_is_joined(write_files, tmp_path):
    write_files()
    (tmp_path / "M36NC2PM.dat").write_text("01025\n01017\n")
    (tmp_path / "M36NC2PM.fr2").write_text(format_field("SSCRPSU", 1, 4) + format_field("C1", 5, 1))
    np.testing.assert_array_equal(pf.read_naep(tmp_path).data["C1"], [7, 7, 5, 5, NAN, NAN, NAN])


def test_a_file_with_fewer_students_than_its_layout_needs_extract(write_files):
    path = write_files(frequency=9)
    with pytest.raises(pf.ProficioError, match="truncated: it has 8 students"):
        pf.read_naep(path)
    assert len(pf.read_naep(path, extract=True)) == 7


def test_a_renamed_file_needs_its_assessment(write_files):
    path = write_files("renamed")
    with pytest.raises(pf.ProficioError, match="subject=, year= and grade="):
        pf.read_naep(path)
    assert len(pf.read_naep(path, subject="math", year=2005, grade=8).items) == 2


def test_damaged_and_missing_files_are_named(write_files):
    path = write_files()
    layout = path.with_suffix(".fr2")
    path.write_text(path.read_text()[:-5])
    with pytest.raises(pf.ProficioError, match="truncated: line 8 stops"):
        pf.read_naep(path)
    write_files()
    layout.write_text("".join(layout.read_text().splitlines(keepends=True)[:3]))
    with pytest.raises(pf.ProficioError, match="layout is truncated"):
        pf.read_naep(path)
    layout.unlink()
    with pytest.raises(pf.ProficioError, match=r"Cannot find the layout M36NT2PM\.fr2"):
        pf.read_naep(path)
