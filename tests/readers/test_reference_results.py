"""With no options, each real sample gives the results of R's survey package and of Dire."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import proficio as pf
from proficio.readers import read_parameters

SAMPLES = [
    *(f"timss/expected/{name}" for name in ("2011_g4_aut", "2011_g4_jpn", "2015_g4_jpn")),
    *(f"timss/expected/{name}" for name in ("2019_g8_tur", "2019_g8_tur_bridge")),
    *(f"timss/expected/{name}" for name in ("2023_g4_aus", "2023_g8_nzl")),
    *(f"pisa/expected/{year}_tur" for year in (2012, 2015)),
    *(f"piaac/expected/cycle1_{country}" for country in ("aut", "bel", "usa")),
]
SCALES = {"mathematics": "math", "MATH": "math", "READ": "reading", "SCIE": "science"}
SCALES |= {"LIT": "literacy", "NUM": "numeracy", "PSL": "problem_solving"}
AUSTRIA = "timss/2011_g4_aut/timss2011_g4_aut_scored.csv"


def read_austria(reference, **parts):
    design = pf.Design.jackknife(
        zone="JKCZONE", unit="JKCREP", weight="TOTWGT", sampling_pvs=1, single_psu="drop"
    )
    return pf.Study(
        reference / AUSTRIA,
        design=design,
        plausible={"math": [f"ASMMAT0{m}" for m in range(1, 6)]},
        cuts={"math": pf.readers.conventions_of("timss")["cuts"]},
        **parts,
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_statistics_have_the_agencys_standard_errors(reference, sample):
    expected = json.loads((reference / f"{sample}.json").read_text())
    file = reference / sample.split("/")[0] / expected["file"]
    study = read_austria(reference, missing=[9]) if file == reference / AUSTRIA else pf.read(file)

    def assert_matches(result, rows):
        table = result.table()
        expected_values = [[row["estimate"], row[expected["design"]["agency_se"]]] for row in rows]
        np.testing.assert_allclose(table[["estimate", "se"]], expected_values, rtol=0, atol=1e-6)

    for name, results in expected["results"].items():
        scale = SCALES.get(name, name)
        assert list(study.plausible[scale]) == results["pv_columns"]
        assert_matches(pf.mean(scale, study), results["mean"])
        assert_matches(pf.sd(scale, study), results["sd"])
        if rows := results.get("mean_by_sex"):
            means = pf.mean(scale, study, by=rows[0]["term"].split("=")[0])
            assert_matches(means, rows[:2])
            assert_matches(means.compare(), rows[2:])
        if rows := results.get("percentiles"):
            assert_matches(
                pf.percentiles(scale, study, at=[int(row["term"][1:]) for row in rows]), rows
            )
        if rows := results.get("percent_at_or_above"):
            cuts = [float(row["term"]) for row in rows]
            study_cuts = list(study.cuts[scale].values())
            assert study_cuts[-len(cuts) :] == cuts
            assert_matches(
                pf.levels(scale, study, cuts=None if study_cuts == cuts else cuts, cumulative=True),
                rows,
            )
        if model := results.get("regression"):
            formula = re.sub(r"factor\(", "C(", model["formula"].replace("PV", scale))
            assert_matches(pf.regress(formula, study), model["coefficients"])


def assert_fit_matches(fit, expected):
    *coefficients, residual_sd = expected["coefficients"]
    table = fit.table()
    assert fit.n == expected["n"]
    np.testing.assert_allclose(table["estimate"], [c["estimate"] for c in coefficients], atol=5e-4)
    np.testing.assert_allclose(table["se"], [c["se_taylor"] for c in coefficients], atol=5e-4)
    assert fit.residual_sd.iloc[0] == pytest.approx(residual_sd["estimate"], abs=5e-4)


def set_identity_constants(study):
    """The expected values are on theta, so constants must not come from the published PVs."""
    return study.replace(scales={"scale": ["math"], "location": [0.0], "multiplier": [1.0]})


def iterate_expected_fits(path):
    for expected in json.loads(path.read_text())["fits"]:
        yield expected["formula"].replace("theta", "math"), expected


def test_timss_bridge_from_raw_answers(reference, workbook_directory):
    directory = reference / "timss/2019_g8_tur"
    study = pf.read_timss(
        directory / "bsaturb7.sav",
        directory / "bsgturb7.sav",
        parameters=workbook_directory / "T19_G8_Item Parameters_Math.xlsx",
    )
    scored = pd.read_csv(reference / "timss/expected/2019_g8_tur_bridge_scored_math.csv")
    assert set(study.items["item"]) == set(scored.columns[1:])
    np.testing.assert_array_equal(study.data[scored.columns], scored)
    assert study.scales is None
    assert "take them from the published PVs" in " ".join(study.notes)
    for formula, expected in iterate_expected_fits(
        reference / "timss/expected/2019_g8_tur_bridge_latent_regression.json"
    ):
        fit = pf.latent_regression(formula, set_identity_constants(study))
        assert_fit_matches(fit, expected)
    with pytest.raises(pf.ProficioError, match="cut"):
        pf.levels("math", fit.draw(2, seed=1))


def test_pisa_2012_from_raw_answers(reference):
    directory = reference / "pisa/2012_tur"
    study = pf.read_pisa(directory, parameters=directory / "pisa2012_math_item_parameters.csv")
    assert len(study.items) == 83
    assert "PM155Q03D" in " ".join(study.notes)
    for formula, expected in iterate_expected_fits(
        reference / "pisa/expected/2012_tur_latent_regression.json"
    ):
        assert_fit_matches(pf.latent_regression(formula, set_identity_constants(study)), expected)


def test_workbook_serves_a_plain_table(reference, workbook_directory):
    path = reference / "timss/expected/2011_g4_aut_latent_regression.json"
    items = read_parameters(workbook_directory / "T11_G4_ItemParameters.xlsx")
    items = items[
        items["item"].isin(pd.read_csv(reference / AUSTRIA, nrows=0)) & items["d1"].isna()
    ]
    formula, expected = next(iterate_expected_fits(path))
    study = set_identity_constants(read_austria(reference, items=items))
    assert_fit_matches(pf.latent_regression(formula, study), expected)


def test_naep_primer_from_raw_answers(reference, primer_study):
    path = reference / "naep-primer/expected/mml_scoring_effect.json"
    for scale, results in json.loads(path.read_text())["scales"].items():
        fit = pf.latent_regression(f"{scale} ~ 1", primer_study)
        assert fit.n == results["by_key"]["n"]
        assert fit.table()["estimate"][0] == pytest.approx(results["by_key"]["mean"], abs=0.02)
        assert fit.residual_sd[scale] == pytest.approx(results["by_key"]["sd"], abs=0.02)


@pytest.mark.parametrize(
    ("path", "scale", "pvs", "weight"),
    [
        ("timss/2019_g4_tur/asgturm7.sav.gz", "math", "ASMMAT0.", "TOTWGT"),
        ("pisa/2009_tur/INT_STQ09_TUR.sav.gz", "reading", "PV.READ$", "W_FSTUWT"),
        ("pisa/2018_tur/CY07_MSU_STU_QQQ_TUR.sav.gz", "math", "PV.*MATH", "W_FSTUWT"),
    ],
)
def test_other_cycles_open_with_no_options(reference, path, scale, pvs, weight):
    study = pf.read(reference / "more-samples" / path, columns=[])
    expected = np.average(study.data.filter(regex=pvs).mean(axis=1), weights=study.data[weight])
    assert pf.mean(scale, study).table()["estimate"][0] == pytest.approx(expected)
