"""A written study reopens unchanged, and an edit to its file gives a warning or an error."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.cli import main
from proficio.data.provenance import PlausibleValueProvenance

FORMATS = ["csv", "tsv", "xlsx", "sav", "dta", "rds", "parquet"]
SAVED = Path(__file__).parent / "saved"


@pytest.fixture(scope="module")
def fit():
    return pf.load(SAVED / "fit-format-1.zip")


@pytest.fixture(scope="module")
def study(fit):
    return fit.draw(3, seed=1)


def assert_same_study(actual, expected):
    pd.testing.assert_frame_equal(
        actual.data, expected.data.reset_index(drop=True), check_exact=True
    )
    pd.testing.assert_frame_equal(actual.items, expected.items, check_exact=True)
    pd.testing.assert_frame_equal(actual.scales, expected.scales, check_exact=True)
    assert actual.build_metadata().description == expected.build_metadata().description
    assert (actual.name, actual.notes) == (expected.name, expected.notes)
    assert {name: actual.codebook[name] for name in expected.codebook} == expected.codebook


def get_estimates(result):
    return result.table()[["estimate", "se"]].to_numpy()


@pytest.mark.parametrize("extension", [*FORMATS, "csv.gz", "sav.gz", "xlsx.gz", "parquet.gz"])
def test_every_part_is_restored(study, tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    study.write(path)
    assert_same_study(pf.read(path), study)
    assert_same_study(pf.Study(path), study)


def test_files_of_the_first_release_open_completely(fit, tmp_path):
    """The expected numbers are those that the release printed when it wrote the files."""
    assert_allclose(get_estimates(fit)[:, 0], [363.3499913654393, 167.52874165445786])
    restored = pf.read(SAVED / "study-version-1.parquet")
    for study in (restored, fit.study):
        assert (study.id, study.missing, study.joined) == ("id", (99,), {"minutes"})
        assert study.cuts == {"math": {"Basic": 450, "Advanced": 550}}
        assert study.derived == {"hours": {"minutes"}}
        assert study.design.sampled_psus == {"": dict.fromkeys("0123", 3)}
        assert study.codebook["sex"] == pf.Variable(
            "Sex", {1: "M", 2: "F", 9: "Omitted"}, ("Omitted",)
        )
        assert_allclose(
            get_estimates(pf.mean("books", study)), [[1.5508230103512644, 0.0584405712454]]
        )
    assert restored.name == "study-version-1.parquet"
    assert restored.conditioning["math"].formula == "math ~ hours"
    means = get_estimates(pf.mean("math", restored, by="sex", recondition=False))
    assert_allclose(means, [[437.063485179, 43.236649437], [511.028960490, 33.208692913]])
    assert (fit.study.name, fit.study.notes[0], len(fit.study.items)) == ("Simulated", "A note.", 6)
    fit.save(tmp_path / "fit.zip")
    resaved = pf.load(tmp_path / "fit.zip").study
    assert_same_study(resaved.replace(data=resaved.data.reset_index(drop=True)), fit.study)


def test_settings_override_the_stored_ones(study, tmp_path):
    study.write(tmp_path / "a.sav")
    plausible = {"math": ["math_pv1"]}
    for restored in (
        pf.read(tmp_path / "a.sav", design=pf.Design(), plausible=plausible, name="Mine"),
        pf.Study(tmp_path / "a.sav", design=pf.Design(), plausible=plausible, name="Mine"),
    ):
        assert (restored.design, restored.name, restored.id) == (pf.Design(), "Mine", "id")
        assert (restored.plausible, restored.conditioning) == ({"math": ("math_pv1",)}, {})
    part = pf.read(tmp_path / "a.sav", columns=["sex"], design={"weight": "books"})
    assert (part.design.weight, part.design.psu) == ("books", "school")
    assert "sex" in part.variables
    assert "minutes" not in part.variables


@pytest.mark.parametrize("extension", FORMATS)
def test_a_join_keeps_missing_codes_and_identifiers(study, tmp_path, extension):
    study.write(tmp_path / f"a.{extension}")
    joined = pf.Study({"id": ["0010", "0011"]}, id="id").join(tmp_path / f"a.{extension}")
    np.testing.assert_array_equal(joined.column("books"), [np.nan, 3])


@pytest.fixture
def pisa_study():
    """A PISA-like study with published PVs near 500 and new ones near 400."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({f"PV{m}SCIE": rng.normal(500, 1, 8) for m in range(1, 11)})
    replicates = {f"W_FSTURWT{r}": rng.choice([0.5, 1.5], 8) for r in range(1, 81)}
    data = data.assign(CNT="AAA", CNTSCHID=np.arange(8) // 2, CNTSTUID=np.arange(8), W_FSTUWT=1.0)
    study = pf.Study(
        pd.concat([data, pd.DataFrame(replicates)], axis=1),
        design=pf.Design.fay(list(replicates), weight="W_FSTUWT"),
        plausible={"science": list(data.filter(like="SCIE"))},
    )
    draws = {"science": rng.normal(400, 1, (8, 3))}
    return study.with_plausible_values(draws, PlausibleValueProvenance("science ~ 1", frozenset()))


@pytest.mark.parametrize("name", ["new.sav", "new.dta", "cy6_ms_cmb_stu_qqq.sav", "prgusap1.csv"])
def test_new_pvs_win_over_the_published_ones(pisa_study, tmp_path, capsys, name):
    pisa_study.write(tmp_path / name)
    expected = pisa_study.values("science").mean()
    main(["mean", str(tmp_path / name), "science", "--json"])
    assert json.loads(capsys.readouterr().out)[0]["estimate"] == pytest.approx(expected)
    assert (
        pf.read_pisa(tmp_path / name).build_metadata().description
        == pisa_study.build_metadata().description
    )
    with pytest.raises(pf.ProficioError, match="scoring does not apply"):
        pf.read(tmp_path / name, scoring="raw")


def test_new_pvs_win_in_a_file_that_lost_its_metadata(pisa_study, tmp_path):
    pyreadstat.write_sav(pisa_study.data, str(tmp_path / "cy6_ms_cmb_stu_qqq.sav"))
    for columns in (None, ["CNT"]):
        restored = pf.read(tmp_path / "cy6_ms_cmb_stu_qqq.sav", columns=columns)
        np.testing.assert_array_equal(restored.values("science"), pisa_study.values("science"))


def test_a_csv_without_its_sidecar_has_no_missing_codes(study, tmp_path):
    study.write(tmp_path / "a.csv")
    (tmp_path / "a.csv.proficio.json").unlink()
    plain = pf.read(tmp_path / "a.csv")
    assert plain.column("books").mean() == study.column("books").mean()
    assert set(plain.column("sex").dropna()) == {"F", "M"}


def apply_edit(path, edit):
    """Apply `edit` to the table as another program would, keeping the file's metadata."""
    if path.suffix == ".sav":
        data, header = pyreadstat.read_sav(str(path), user_missing=True)
        pyreadstat.write_sav(
            edit(data),
            str(path),
            note=["The user's own note", *header.notes],
            variable_value_labels=header.variable_value_labels,
            missing_ranges=header.missing_ranges,
        )
    elif path.suffix == ".xlsx":
        data = edit(pd.read_excel(path, dtype=object, engine="openpyxl"))
        with pd.ExcelWriter(path, engine="openpyxl", mode="a", if_sheet_exists="replace") as book:
            data.to_excel(book, sheet_name="data", index=False)
    else:
        edit(pd.read_csv(path, dtype={"id": "str"})).to_csv(path, index=False, sep=";", decimal=",")


@pytest.mark.parametrize("extension", ["csv", "xlsx", "sav"])
def test_deleted_rows_are_a_subset(study, tmp_path, extension):
    full_study = study.replace(design=pf.Design(weight="w", strata="stratum", psu="school"))
    path = tmp_path / f"a.{extension}"
    full_study.write(path)
    apply_edit(path, lambda data: data[data["school"] != 4].iloc[::-1])
    with pytest.warns(pf.ProficioWarning, match="40 rows, not 44"):
        restored = pf.read(path)
    expected = full_study.subset("school != 4")
    assert restored.data["id"].tolist() == expected.data["id"].tolist()[::-1]
    for variable in ("math", "books"):
        actual = get_estimates(pf.mean(variable, restored, by="sex", recondition=False))
        assert_allclose(
            actual, get_estimates(pf.mean(variable, expected, by="sex", recondition=False))
        )


@pytest.mark.parametrize("extension", ["csv", "xlsx", "sav"])
def test_deleted_added_and_recased_columns(study, tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    study.write(path)
    apply_edit(path, lambda data: data.drop(columns=["minutes", "math_pv3"]).assign(added=1.5))
    if extension != "csv":
        apply_edit(path, lambda data: data.rename(columns={"w": "W"}))
    with pytest.warns(pf.ProficioWarning, match="math has 2 of its 3 PVs"):
        restored = pf.read(path)
    assert (restored.design, restored.joined) == (study.design, set())
    assert_allclose(restored.values("math"), study.values("math")[:, :2])
    assert restored.data["books"].tolist() == study.data["books"].tolist()
    assert restored.column("added").mean() == 1.5

    study.write(path)
    apply_edit(path, lambda data: data.drop(columns="school"))
    with pytest.raises(pf.ProficioError, match="lacks school, which the design"):
        pf.read(path)
    with pytest.warns(pf.ProficioWarning, match="stored design is not used"):
        assert pf.read(path, design={"weight": "w"}).design == pf.Design(weight="w")


def test_labels_and_missing_codes_changed_in_spss_win(study, tmp_path):
    path = str(tmp_path / "a.sav")
    study.write(path)
    data, header = pyreadstat.read_sav(path, user_missing=True)
    labels, missing = {"sex": {1: "F", 2: "M", 9: "Omitted"}}, {"sex": [9], "books": [3, 99]}
    pyreadstat.write_sav(
        data, path, note=header.notes, variable_value_labels=labels, missing_ranges=missing
    )
    restored = pf.read(path)
    assert (restored.column("sex") == "F").sum() == (study.column("sex") == "M").sum()
    assert restored.column("books").max() == 2


def test_the_sidecar_of_another_table_is_ignored(study, tmp_path):
    study.write(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("id,height,mass\n1,99,3\n2,101,4\n")
    with pytest.warns(pf.ProficioWarning, match="describes another table"):
        restored = pf.read(tmp_path / "a.csv")
    assert (restored.column("height").mean(), restored.design) == (100, pf.Design())


def test_damaged_or_newer_metadata_is_refused(study, tmp_path):
    study.write(tmp_path / "a.csv")
    sidecar = tmp_path / "a.csv.proficio.json"
    text = sidecar.read_text()
    sidecar.write_text(text.replace('"version": 2', '"version": 3'))
    with pytest.raises(pf.ProficioError, match=r"version 3.*Upgrade proficio"):
        pf.read(tmp_path / "a.csv")
    sidecar.write_text(text[:100])
    with pytest.raises(pf.ProficioError, match=r"a\.csv\.proficio\.json is damaged"):
        pf.read(tmp_path / "a.csv")
    study.write(tmp_path / "a.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    workbook["proficio"]["A1"] = workbook["proficio"]["A1"].value[:109]
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(pf.ProficioError, match=r"metadata in a\.xlsx is damaged"):
        pf.read(tmp_path / "a.xlsx")


def test_a_row_of_means_typed_in_excel_is_refused(study, tmp_path):
    study.write(tmp_path / "a.xlsx")
    workbook = openpyxl.load_workbook(tmp_path / "a.xlsx")
    workbook["data"].append(["Mean", 0.5])
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(pf.ProficioError, match=r"Row 46 .* 'Mean' in the numeric column 'q1'"):
        pf.read(tmp_path / "a.xlsx")


def test_parquet_keeps_the_chosen_options(tmp_path):
    generator = np.random.default_rng(0)
    answers = {f"q{k}": generator.choice(list("ABCD"), 300) for k in range(6)}
    raw = pf.Study({"country": ["AAA", "BBB", "CCC"] * 100, **answers}, items=list(answers))
    study = pf.score_responses(raw, dict.fromkeys(answers, "B")).subset("country != 'AAA'")
    study.write(tmp_path / "copy.parquet")
    for countries, rows in ((None, np.arange(300) % 3 > 0), ("CCC", np.arange(300) % 3 == 2)):
        copy = pf.read(tmp_path / "copy.parquet", countries=countries)
        assert copy.answers.columns["q5"].tolist() == answers["q5"][rows].tolist()
        pd.testing.assert_frame_equal(copy.answers.key_table, study.answers.key_table)
