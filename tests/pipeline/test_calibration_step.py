import json

import numpy as np
import pandas as pd
import pytest
from conditioning_fixtures import write_study_file

import proficio as pf


def test_fixed_parameters_give_the_values_of_condition(survey, tmp_path):
    path = write_study_file(tmp_path, survey, "")
    result = pf.run(path, seed=1)
    direct = pf.condition(None, pf.read(path), variables="q*", by="country", seed=1)
    np.testing.assert_allclose(result.study.values("math"), direct.study.values("math"), atol=1e-9)
    assert result.calibration.item_fit["rmsd"].max() < 0.1


def test_fixed_parameters_are_freed_where_they_misfit(survey, tmp_path):
    data = survey.data
    data.loc[(data["country"] == "C") & (data["id"] % 2 == 0), "item03"] = 0
    path = write_study_file(tmp_path, survey.replace(data=data), '[calibrate]\nmisfit = "free"')
    items = pf.run(path, seed=1).study.items
    assert items.dropna(subset="group")[["item", "group"]].to_numpy().tolist() == [["item03", "C"]]
    np.testing.assert_allclose(items[items["group"].isna()]["b"], survey.items["b"], rtol=1e-12)


def test_items_that_are_the_same_link_two_modes(tmp_path):
    generator = np.random.default_rng(1)
    covariates = pd.DataFrame({"country": "A", "q": generator.integers(2, size=3000)})
    study = pf.simulate(items=10, covariates=covariates, effects={"q": -1}, seed=1)
    data, names = study.data, list(study.items["item"])
    paper = data[names].where(data["q"] == 1).add_prefix("paper_")
    data[names] = data[names].where(data["q"] == 0)
    study = study.replace(data=pd.concat([data, paper], axis=1))
    same = json.dumps([[name, f"paper_{name}"] for name in names[:7]])
    items = pd.DataFrame({"item": [*names, *paper]})
    drawn = pf.run(
        write_study_file(tmp_path, study, f"[calibrate]\nsame = {same}", items), seed=1
    ).study
    slopes = drawn.items.set_index("item")["a"]
    assert slopes["item01"] == slopes["paper_item01"] and slopes["item10"] != slopes["paper_item10"]
    gap = pf.regress("theta ~ q", drawn).table()["estimate"][1]
    assert gap == pytest.approx(-1 / data["true_theta"].std(), abs=0.15)


def test_a_run_holds_a_guessing_parameter_that_is_given_alone(survey, tmp_path):
    items = survey.items[["item", "scale"]].assign(model="3pl", c=0.1)
    result = pf.run(write_study_file(tmp_path, survey, "", items), seed=1)
    np.testing.assert_allclose(result.study.items["c"], 0.1)
    assert result.calibration.summary["fixed"].tolist() == [0, 0]
