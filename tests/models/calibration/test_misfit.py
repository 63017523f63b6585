"""The automatic treatment of items that misfit in a group."""

import numpy as np
import pandas as pd
import pytest
from model_helpers import (
    remove_parameters,
)
from numpy.testing import assert_allclose

import proficio as pf

COUNTRY_MEANS = np.array([0, 0.5, -0.5, 0.2, -0.2, 0.3])
PLANTED_SHIFTS = {("item02", 20): 1.0, ("item02", 40): 1.0, ("item05", 30): -1.1}


@pytest.fixture(scope="module")
def countries():
    """Six countries with numeric codes; the last does not get the last item."""
    names = [f"item{index:02}" for index in range(1, 17)]
    common = pd.DataFrame({"item": names, "a": 1.4, "b": np.resize([-0.8, 0, 0.8, 0.3], 16)})
    group_rows = pd.DataFrame(
        common.iloc[names.index(item)].to_dict() | {"group_by": "country", "group": code}
        for item, code in PLANTED_SHIFTS
    )
    group_rows["b"] += list(PLANTED_SHIFTS.values())
    students = pd.DataFrame(
        {"country": np.arange(10, 70, 10).repeat(1500), "m": COUNTRY_MEANS.repeat(1500)}
    )
    study = pf.simulate(
        items=pd.concat([common, group_rows]), covariates=students, effects={"m": 1}, seed=1
    )
    return remove_parameters(study, item16=study.data["item16"].where(students["country"] < 60))


@pytest.fixture(scope="module", params=["free", "exclude"])
def action(request):
    return request.param


@pytest.fixture(scope="module")
def treated(countries, action):
    return pf.calibrate("theta ~ 1", countries, group="country", misfit=action)


def test_misfit_is_detected_and_reported(treated, action):
    decisions, fit = treated.decisions, treated.item_fit().set_index(["item", "group"])
    is_freed = action == "free"
    assert set(zip(decisions["item"], decisions["group"], strict=True)) == set(PLANTED_SHIFTS)
    assert set(fit["status"][list(PLANTED_SHIFTS)]) == {"unique" if is_freed else "excluded"}
    assert fit["status"]["item16", 60] == "not administered" and np.isnan(fit["rmsd"]["item16", 60])
    assert fit["rmsd"].max() < 0.1 and treated.common_share == pytest.approx(92 / 95)
    assert "96.8% of the item-by-group cells" in str(treated)
    groups = treated.groups
    assert (abs(groups["mean"] - COUNTRY_MEANS) < 3 * groups["se_mean"])[1:].all()
    if is_freed:
        common, first, second = treated.items.query("item == 'item02'").to_dict("records")
        assert first["b"] == second["b"] == pytest.approx(common["b"] + 1, abs=3 * first["se_b"])
        assert set(decisions["shared_with"]) == {"20", "40", ""}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_saved_item_table_carries_the_groups_parameters(treated, countries, tmp_path, suffix):
    treated.write(tmp_path / f"items.{suffix}")
    study = pf.Study(countries.data, items=tmp_path / f"items.{suffix}")
    fit = pf.latent_regression("theta ~ 1", study, group="country")
    assert fit.loglik == pytest.approx(treated.loglik, abs=0.01)
    means = pf.mean("theta", fit.draw(5, seed=1), by="country").table()["estimate"]
    assert_allclose(means, treated.groups["mean"], atol=0.04)
    anchored = pf.calibrate("theta ~ 1", countries, group="country", fixed=study.items)
    assert anchored.loglik == pytest.approx(treated.loglik, abs=0.01)


def test_anchors_that_misfit_are_freed_in_that_group_only(treated, countries):
    anchors = treated.study.items.query("group_by.isna()")[["item", "a", "b"]]
    calibration = pf.calibrate(
        "theta ~ 1", countries, group="country", fixed=anchors, misfit="free"
    )
    assert set(
        zip(calibration.decisions["item"], calibration.decisions["group"], strict=True)
    ) == set(PLANTED_SHIFTS)
    assert list(calibration.items["b"][:16]) == list(anchors["b"])
    assert calibration.items["se_b"][16:].notna().all()


@pytest.mark.parametrize("model", ["rasch", "3pl", "gpcm", "grm"])
def test_misfit_is_freed_in_every_model(model):
    common = pf.simulate(5, items=10, model=model, seed=4).items
    steps = common.columns.intersection(["b", "b1", "b2"])
    group_rows = common[:1].assign(
        group_by="g", group="c", **{name: common[name] + 2 for name in steps}
    )
    students = pd.DataFrame({"g": np.repeat(list("abcde"), 800)})
    study = pf.simulate(items=pd.concat([common, group_rows]), covariates=students, seed=4)
    calibration = pf.calibrate("theta ~ 1", study.replace(items=common), group="g", misfit="free")
    assert calibration.converged and calibration.decisions[["item", "group"]].values.tolist() == [
        ["item01", "c"]
    ]


@pytest.mark.parametrize("action", ["free", "exclude"])
def test_a_strict_threshold_leaves_every_group_linked(action):
    students = pd.DataFrame({"g": np.repeat(list("abc"), [400, 400, 30])})
    study = pf.simulate(items=6, covariates=students, seed=1)
    calibration = pf.calibrate("theta ~ 1", study, group="g", misfit=action, threshold=0.005)
    common = calibration.item_fit().query("status == 'common'").groupby("group").size()
    assert calibration.converged and common.min() >= 3 and common["c"] == 6
    assert "were left as they are" in str(calibration)


@pytest.mark.parametrize("model", ["grm", "gpcm"])
def test_a_category_that_one_group_never_uses(model):
    students = pd.DataFrame({"g": np.repeat(list("abcde"), 400)})
    study = pf.simulate(items=8, covariates=students, model=model, seed=1)
    first = study.data["item1"]
    study = study.assign(item1=first.mask(students["g"] == "c", 2 * (first > 0)))
    calibration = pf.calibrate("theta ~ 1", study, group="g", misfit="free")
    assert calibration.converged and calibration.decisions[["item", "group"]].values.tolist() == [
        ["item1", "c"]
    ]
    curves = calibration.observed().query("item == 'item1' and group == 'c' and score == 1")
    assert curves["expected"].max() < 0.03
