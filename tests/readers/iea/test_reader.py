import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.survey.replication import build_replicates, stack_replicates

PAPER_WORKBOOK = "T19_G8_Item Parameters_Math.xlsx"
NAN = np.nan
CHOICE_LABELS = {1: "A", 2: "B*", 3: "C", 4: "D", 6: "Not reached", 9: "Omitted or invalid"}
RUBRIC_LABELS = {10: "Partial", 20: "Correct", 79: "Incorrect", 96: "Not reached", 99: "Omitted"}


@pytest.fixture(scope="module")
def turkey_directory(reference):
    return reference / "timss/2019_g8_tur"


@pytest.fixture
def write_answers(write_iea_file):
    def write_file(name):
        return write_iea_file(
            name,
            labels={"MP72001": CHOICE_LABELS, "MP72002": RUBRIC_LABELS},
            missing={"MP72001": [6, 9], "MP72002": [96, 99]},
            MP72001=np.tile([2, 1, 9, 6, NAN], 8),
            MP72002=np.tile([20, 11, 99, 96, 70], 8),
        )

    return write_file


@pytest.mark.parametrize(
    ("name", "options", "skipped"),
    [
        ("bsaaaam7.sav", {}, [0, 0]),
        ("bsaaaam7.sav", {"scoring": "calibration"}, [0, NAN]),
        ("bsaaaam8.sav", {"scoring": "proficiency"}, [NAN, NAN]),
        ("bsaaaam8.sav", {"omitted": "wrong"}, [0, NAN]),
    ],
)
def test_omitted_and_not_reached_follow_the_cycle(write_answers, name, options, skipped):
    data = pf.read_timss(write_answers(name), **options).data[:5]
    np.testing.assert_array_equal(data["MP72001"], [1, 0, *skipped, NAN])
    np.testing.assert_array_equal(data["MP72002"], [2, 1, *skipped, 0])
    assert data["n_omitted"].tolist() == [0, 0, 2, 0, 0]
    assert data["n_not_reached"].tolist() == [0, 0, 0, 2, 0]


def test_real_codes_and_rdata_copy(reference):
    directory = reference / "timss/2023_g8_nzl"
    spss = pf.read_timss(directory / "bsanzlm8.sav", columns=["ME72013"], labels=False)
    codes = spss.data["ME72013"]
    scored = pf.read_timss(directory / "bsanzlm8.rdata", omitted="wrong")
    assert {6, 9} < set(codes.dropna())
    np.testing.assert_array_equal(
        scored.data["ME72013"], np.where(codes.isna() | (codes == 6), NAN, codes == 3)
    )
    assert "ME82NUM" not in set(scored.items["item"])
    assert list(scored.column("itsex").cat.categories) == ["Girl", "Boy"]
    np.testing.assert_array_equal(scored.values("math"), spss.values("math"))


def test_directory_joins_home_and_school(reference):
    directory = reference / "timss/2015_g4_jpn"
    study = pf.read_timss(directory, columns=["asbg04", "ASBH13", "ACBG03*"])
    schools = pf.read_timss(directory / "ACGJPNM6.sav").data.set_index("IDSCHOOL")
    assert len(study) == 4383
    assert study.column("asbh13").count() == 4271
    assert study.data["ACBG03A"].tolist() == schools["ACBG03A"][study.data["IDSCHOOL"]].tolist()
    with pytest.raises(pf.ProficioError, match="Did you mean ASBG04"):
        pf.read_timss(directory / "ASGJPNM6.sav", columns=["ASBG04X"])


def test_stacked_countries_keep_their_results(write_iea_file, tmp_path):
    files = [write_iea_file("bsgaaam7.sav", 1, X=1), write_iea_file("BSGBBBM7.SAV", 2)]
    stacked = pf.read_timss(tmp_path)
    expected = pd.concat([pf.mean("math", pf.read_timss(file)).table() for file in files])
    actual = pf.mean("math", stacked, by="country").table()
    np.testing.assert_allclose(actual[["estimate", "se"]], expected[["estimate", "se"]])
    assert stacked.data["X"].count() == 40
    for country in ("bbb", 2):
        assert set(pf.read_timss(tmp_path, countries=country).data["country"]) == {"BBB"}
    with pytest.raises(pf.ProficioError, match=r"no country usa.*AAA, BBB"):
        pf.read_timss(tmp_path, countries=["aaa", "usa"])


def test_stacked_real_files_fit_with_no_options(turkey_directory, workbook_directory, tmp_path):
    source = pf.read_timss(turkey_directory / "bsaturb7.sav", scoring="raw", labels=False)
    source.write(tmp_path / "bsaaaab7.sav")
    single_unit = source.subset("JKZONE != 1 or JKREP == 1").assign(IDCNTRY=1)
    single_unit.write(tmp_path / "bsabbbb7.sav")
    study = pf.read_timss(tmp_path, parameters=workbook_directory)
    assert pf.latent_regression("math ~ C(IDCNTRY)", study).table()["se"].between(3, 20).all()


def test_a_new_scheme_can_be_stated(write_iea_file):
    zones = {"JKZONE": np.arange(40) // 2 + 106, "JKREP": np.arange(40) % 2}
    path = write_iea_file("asgaaam9.sav", **zones)
    study = pf.read_timss(path, conventions={"cycles": {"m9": {"year": 2027}}})
    assert len(stack_replicates(*build_replicates(study.design, study.data))[0]) == 40
    half = pf.read(write_iea_file("asgaaam8.sav", **zones), design={"full": False, "factor": 0.25})
    assert (half.design.scheme, half.design.factor, half.design.weight) == ("half", 0.25, "TOTWGT")


def test_wrong_design_columns_can_be_overridden(write_iea_file):
    path = write_iea_file("asgaaam7.sav", ZONE=np.arange(40) // 20, UNIT=np.arange(40) // 10 % 2)
    study = pf.read(path, design={"strata": "zone", "psu": "unit"}, columns=[])
    assert "ZONE" in repr(pf.mean("math", study, variance="taylor"))
    assert (study.design.strata, study.design.psu) == ("ZONE", "UNIT")


def test_teachers_join_on_link_ids_only(write_iea_file, tmp_path):
    student = pf.read_timss(write_iea_file("bsgaaam7.sav", IDGRADE=8))
    ids = np.r_[101:140, 101]  # one student has two teachers, and one has none
    teacher = np.r_[np.arange(39) // 10 + 1, 2]
    share = student.data["TOTWGT"].to_numpy()[ids - 101] / np.where(ids == 101, 2, 1)
    link = {"IDSTUD": ids, "IDTEACH": teacher, "IDLINK": 1, "MATWGT": share, "IDGRADE": 9}
    write_iea_file("bstaaam7.sav", has_design=False, **link)
    with pytest.raises(pf.ProficioError, match="teacher file"):
        pf.read_timss(tmp_path, teachers="math")
    write_iea_file(
        "btmaaam7.sav", has_design=False, IDTEACH=[1, 2, 3], IDLINK=1, IDGRADE=7, BTBG01=[5, 6, 7]
    )
    study = pf.read_timss(tmp_path, teachers="math")
    assert study.design.weight == "MATWGT"
    assert set(study.data["IDGRADE"]) == {8}
    np.testing.assert_array_equal(study.data["BTBG01"], np.where(teacher < 4, teacher + 4, NAN))
    assert "9 of 40 rows are unmatched" in study.notes[-1]
    assert "1 of its 40" in study.notes[-2]
    linked = pf.mean("math", student.subset("IDSTUD < 140")).table()["estimate"]
    np.testing.assert_allclose(pf.mean("math", study).table()["estimate"], linked)
    assert len(pf.read_timss(tmp_path)) == 40


def test_pirls_takes_keys_and_constants_from_its_workbooks(reference, write_iea_file):
    pirls_workbooks = reference / "pirls/workbooks"
    path = write_iea_file(
        "asaaaar5.sav", RP31U01=np.tile([1, 0, 9, 6], 10), RP31U02=np.tile([2, 1, 3, 6], 10)
    )
    study = pf.read_pirls(path, parameters=pirls_workbooks)
    np.testing.assert_array_equal(study.data["RP31U01"][:4], [1, 0, NAN, NAN])
    np.testing.assert_array_equal(study.data["RP31U02"][:4], [1, 0, 0, NAN])
    assert study.scales.iloc[0, :3].tolist() == [
        "reading",
        pytest.approx(508.59527),
        pytest.approx(102.51329),
    ]
    assert study.design.scheme == "full"
    digital = write_iea_file("asabbbr5.sav", RE31U01=np.tile([1, 0], 20))
    assert pf.read_pirls(digital, parameters=pirls_workbooks).scales["location"][
        0
    ] == pytest.approx(537.005782)
    with pytest.raises(pf.ProficioError, match="paper parameters"):
        pf.read_pirls(digital, parameters=pirls_workbooks / "P21_ItemParameters_Paper.xlsx")
    assert pf.read_pirls(write_iea_file("asgaaar3.sav")).design.sampling_pvs == 1


def test_constants_in_a_csv_file(write_iea_file, workbook_directory):
    path = write_iea_file("bsaaaam6.sav", M052001=np.tile([10, 79], 20))
    items = pd.DataFrame({"item": ["m052001"], "a": [1.0], "b": [0.2]})
    study = pf.read_timss(
        path, parameters=items, constants=workbook_directory / "ScalingConstants2015TIMSSG8.csv"
    )
    assert study.items.loc[0, ["item", "scale", "D"]].tolist() == ["M052001", "math", 1.7]
    assert study.scales["location"][0] == pytest.approx(477.556647)
    with pytest.raises(pf.ProficioError, match="grade 4, but the data are TIMSS 2015 grade 8"):
        pf.read_timss(
            path, parameters=items, constants=workbook_directory / "ScalingConstants2015TIMSSG4.csv"
        )


def test_paper_parameters_need_a_stated_shift_on_digital_answers(
    write_iea_file, workbook_directory
):
    path = write_iea_file("bsaaaam7.sav", ME72161=np.tile([10, 79], 20), MP72161=NAN)
    with pytest.raises(pf.ProficioError, match=r"paper parameters.*mode_shift"):
        pf.read_timss(path, parameters=workbook_directory / PAPER_WORKBOOK)
    items = pf.read_timss(
        path, parameters=workbook_directory / PAPER_WORKBOOK, mode_shift=0.11
    ).items
    assert items[["item", "b"]].to_numpy().tolist() == [["ME72161", 0.61771 + 0.11]]


def test_subscales_follow_the_content_domain(turkey_directory, workbook_directory):
    study = pf.read_timss(
        turkey_directory / "bsaturb7.sav",
        parameters=workbook_directory,
        subscales=True,
        constants={"math": (5, 2)},
    )
    assert list(study.items)[-5:-1] == ["block", "content_domain", "cognitive_domain", "type"]
    assert set(study.items["scale"]) == {"number", "algebra", "geometry", "data"}
    assert study.scales.set_index("scale").loc["algebra"].tolist()[:2] == [5, 2]


def test_errors_name_their_cause(
    reference, turkey_directory, workbook_directory, copy_file, tmp_path
):
    bridge = turkey_directory / "bsaturb7.sav"
    (tmp_path / "bsgturb7.sav").write_bytes(
        (turkey_directory / "bsgturb7.sav").read_bytes()[:700_000]
    )
    (tmp_path / "bsgturm7.sav.gz").write_bytes(
        (turkey_directory / "bsgturm7.sav.gz").read_bytes()[:9000]
    )
    unnamed = copy_file(workbook_directory / "T11_G8_ItemParameters.xlsx", "items.xlsx")
    cases = [
        ("differ in sample", [bridge, turkey_directory / "bcgturm7.sav"], {}),
        ("is for TIMSS 2011 grade 8", [bridge], {"parameters": unnamed}),
        (
            "is for PIRLS 2021",
            [bridge],
            {"parameters": reference / "pirls/workbooks/P21_ItemParameters_Paper.xlsx"},
        ),
        (
            "no item parameters",
            [bridge],
            {"parameters": workbook_directory / "T19_G8_Item Information.xlsx"},
        ),
        ("truncated", [tmp_path / "bsgturb7.sav"], {}),
        ("truncated", [tmp_path / "bsgturb7.sav"], {"columns": []}),
        ("truncated", [tmp_path / "bsgturm7.sav.gz"], {}),
        ("PISA file", [reference / "pisa/2012_tur/INT_SCQ12_TUR.sav"], {}),
        ("Pass year=", [copy_file(bridge, "mine.sav")], {}),
        ("Choose with year=", [reference / "timss"], {}),
        ("holds no TIMSS file", [workbook_directory], {}),
    ]
    for message, files, options in cases:
        with pytest.raises(pf.ProficioError, match=message):
            pf.read_timss(*files, **options)
    assert pf.read(tmp_path / "mine.sav", year=2019, columns=[]).design.scheme == "full"
    with pytest.raises(pf.ProficioError, match="TIMSS file, not a PIRLS"):
        pf.read_pirls(bridge)


def test_an_extract_is_recognized_by_its_variables_and_year(tmp_path):
    data = {"IDCNTRY": 40, "IDSTUD": range(4), "TOTWGT": 1, "JKCZONE": 1, "JKCREP": [0, 1, 0, 1]}
    data |= {"ASMMAT01": 500, "M031001": [0, 1, 1, 9]}
    pd.DataFrame(data).to_csv(tmp_path / "timss2011.csv", index=False)
    study = pf.read(tmp_path)
    assert (study.name, study.design.strata) == ("TIMSS 2011 grade 4", "JKCZONE")
    assert study.data["M031001"].tolist() == [0, 1, 1, 0]
    # Without labels, option codes must not be taken for scores.
    pd.DataFrame(data | {"M031001": [1, 2, 3, 4]}).to_csv(tmp_path / "timss2011.csv", index=False)
    assert pf.read(tmp_path).items is None
    assert pf.read((tmp_path / "timss2011.csv").rename(tmp_path / "extract.csv")).plausible == {}
