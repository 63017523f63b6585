"""The variables, reporting groups, school and country that `condition` takes from a study."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.conditioning.defaults import find_defaults
from proficio.runtime.progress import use_progress_listener

QUESTIONS = tuple(f"q{index}" for index in range(8))


@pytest.fixture(scope="module")
def default_result(survey):
    return pf.condition("reading + math", survey, seed=1)


def test_a_plain_table_gives_every_default(default_result):
    config = default_result.config
    assert (config.by, config.cluster, config.direct) == (("country",), ("school",), ("girl",))
    assert config.variables == (*QUESTIONS, "home")
    assert default_result.table()["status"].tolist() == ["ok"] * 3
    assert "Taken from the study: variables, direct, by" in str(default_result)


def test_the_provenance_repeats_the_draw(survey, default_result):
    repeated = pf.condition(study=survey, **default_result.study.conditioning["math"].options)
    np.testing.assert_array_equal(
        repeated.study.values("math"), default_result.study.values("math")
    )


def test_earlier_draws_do_not_enter_the_default(survey, default_result):
    unlinked = default_result.study.replace(plausible={}, conditioning={})
    assert find_defaults(unlinked).variables == find_defaults(survey).variables


@pytest.mark.parametrize("empty", [None, []])
def test_none_and_an_empty_list_mean_no_variable(survey, empty):
    options = dict.fromkeys(["variables", "direct", "by", "cluster"], empty)
    result = pf.condition("math", survey, n=1, seed=1, **options)
    assert result.config.model_variables == ()
    assert result.table()["group"].tolist() == ["all"]


def test_a_default_skips_a_variable_that_another_argument_names(survey):
    config = pf.condition("math", survey, direct="country", n=1, seed=1).config
    assert (config.by, config.direct) == ((), ("country",))
    assert "girl" in config.variables


def test_a_named_questionnaire_keeps_the_other_defaults_but_no_random_effect(survey):
    config = pf.condition("math", survey, variables="q*", n=1, seed=1).config
    assert (config.by, config.direct, config.cluster) == (("country",), ("girl",), ())


def test_outcomes_and_identifiers_are_excluded(survey):
    data, generator = survey.data, np.random.default_rng(1)
    first_item = survey.items["item"].iloc[0]
    columns = {
        "points": data[survey.items["item"]].sum(axis=1),
        "email": [f"student{index}@example.org" for index in range(len(data))],
        "sequence": np.arange(len(data)),
        **{
            name: generator.normal(size=len(data))
            for name in [f"{first_item}_time", "senate_weight", "math_wle", "math_anxiety"]
        },
    }
    study = survey.replace(data=data.assign(**columns)).assign(solved=f"{first_item} > 0")
    defaults = find_defaults(study)
    assert set(defaults.variables) == {*QUESTIONS, "home", "girl", "math_anxiety"}
    assert set(defaults.rejected) == {"points", "email", "sequence"}


def test_a_joined_variable_is_direct(survey):
    minutes = pd.DataFrame({"id": survey.data["id"], "minutes": survey.data["id"] % 90})
    assert find_defaults(survey.join(minutes)).direct == ("girl", "minutes")


def test_students_without_background_or_in_a_rare_level_keep_values(survey):
    data = survey.data
    data.loc[:9, [*QUESTIONS, "home", "girl"]] = np.nan
    data.loc[10, ["girl", *survey.items["item"]]] = [2, *[np.nan] * len(survey.items)]
    result = pf.condition("reading + math", survey.replace(data=data), n=1, seed=1)
    assert np.isfinite(result.study.values("math")).all()


def test_a_country_with_one_school_has_no_random_effect(survey):
    data = survey.data
    data.loc[data["country"] == "C", "school"] = 0
    study = survey.replace(data=data, design=pf.Design(weight="weight"))
    table = pf.condition("math", study, n=1, seed=1).table().set_index("country")
    assert (table["status"] == "ok").all()
    assert table["message"].str.contains("No random effect").tolist() == [False, False, True]


def test_progress_counts_the_countries(survey):
    reports = []
    with use_progress_listener(lambda *report: reports.append(report)):
        pf.condition("math", survey, n=1, seed=1)
    assert reports[-1] == ("Conditioning groups", 3, 3)


def test_a_study_file_needs_no_condition_table(tmp_path):
    pf.simulate(300, items=6, schools=20, seed=1).write(tmp_path / "students.parquet")
    path = tmp_path / "study.toml"
    path.write_text('data = "students.parquet"\noutput.report = false\n')
    config = pf.run(path, seed=1).conditioning.config
    assert (config.variables, config.direct, config.cluster) == (("x",), ("female",), ("school",))
    path.write_text(path.read_text() + 'condition.cluster = "none"\ncondition.direct = []\n')
    config = pf.run(path, seed=1).conditioning.config
    assert (config.variables, config.direct, config.cluster) == (("x", "female"), (), ())


@pytest.mark.parametrize(
    ("path", "sex", "cluster", "included", "excluded"),
    [
        (
            "pisa/2015_tur",
            "ST004D01T",
            ("CNTSCHID",),
            ["ST013Q01TA", "JOYSCIE", "SC001Q01TA"],
            ["CNTSTUID", "SENWT", "CM033Q01T", "DM033Q01R", "PV1SSPH", "science_seconds"],
        ),
        (
            "timss/2019_g8_tur/bsgturb7.sav",
            "ITSEX",
            ("IDSCHOOL",),
            ["BSBG04", "BSBM16A", "BSBGSCM"],
            ["IDCLASS", "HOUWGT", "WGTFAC1", "BSMIBM01", "BSDMLOWP"],
        ),
        (
            "piaac/prgusap1.csv.gz",
            "GENDER_R",
            (),
            ["B_Q01a", "VET", "READHOME"],
            ["SEQID", "SPFWT46", "PPC_SCORE", "LITSTATUS", "CORESTAGE1_PASS"],
        ),
    ],
)
def test_agency_files_give_the_questionnaire(reference, path, sex, cluster, included, excluded):
    study = pf.read(reference / path)
    defaults = find_defaults(study)
    assert sex in defaults.direct
    assert (defaults.cluster, defaults.by) == (cluster, (study.design.sample,))
    assert set(included) <= set(defaults.variables)
    assert set(excluded) <= set(study.data) - set(defaults.variables)
