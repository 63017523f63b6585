"""Strata with one PSU do not stop the pipeline, which reports no standard errors of its models."""

import numpy as np
import pytest

import proficio as pf


@pytest.mark.parametrize("rule", ["error", "average"])
def test_a_run_accepts_a_stratum_with_one_psu_and_keeps_the_rule(tmp_path, rule):
    study = pf.simulate(600, items=8, schools=20, weighted=True, seed=1)
    data = study.data
    data.loc[data["school"] == 1, "stratum"] = 99
    data.to_csv(tmp_path / "students.csv", index=False)
    study.items[["item"]].to_csv(tmp_path / "item_names.csv", index=False)
    study_file = tmp_path / "study.toml"
    study_file.write_text(
        'data = "students.csv"\nitems = "item_names.csv"\n[design]\nweight = "weight"\n'
        f'strata = "stratum"\npsu = "school"\nsingle_psu = "{rule}"\n'
        '[condition]\ndirect = "x"\nseed = 1\n[output]\nreport = false\n'
    )
    result = pf.run(study_file)
    assert np.corrcoef(result.study.values("theta").mean(axis=1), data["true_theta"])[0, 1] > 0.7
    assert pf.read(result.output_directory / "database.toml").design.single_psu == rule


def test_the_pipeline_runs_on_pisa_2015_and_flags_its_flat_item(reference, tmp_path):
    study_file = tmp_path / "pisa.toml"
    study_file.write_text(
        f"data = '{reference / 'pisa' / '2015_tur'}'\nscoring = 'calibration'\n"
        "columns = ['ST004D01T', 'ESCS']\n[link]\npublished = true\n"
        "[condition]\nscales = 'reading'\ndirect = ['ST004D01T', 'ESCS']\nseed = 1\n"
        "[output]\nreport = false\ncolumns = ['ST004D01T']\n"
    )
    result = pf.run(study_file)
    assert set(result.flagged_items["item"]) == {"CR412Q06S", "CR466Q03S"}
    mean = pf.mean("reading", result.study).table().iloc[0]
    assert mean["estimate"] == pytest.approx(428.3, abs=mean["se"])  # the published mean
