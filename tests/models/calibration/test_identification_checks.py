"""Models that the responses do not identify are rejected before any iteration."""

import numpy as np
import pandas as pd
import pytest

import proficio as pf

STUDENT_COUNT = 600


@pytest.fixture(scope="module")
def study():
    return pf.simulate(STUDENT_COUNT, items=10, effects={}, seed=2)


@pytest.mark.parametrize("group", [None, "female"])
def test_booklets_that_share_no_link_are_refused_unless_anchored(study, group):
    data, names = study.data, list(study.items["item"])
    disconnected = study.assign(
        **{name: data[name].where(data["female"] == index // 5) for index, name in enumerate(names)}
    )
    with pytest.raises(pf.ProficioError, match=r"2 sets that share no link.*item01.*item06"):
        pf.calibrate("theta ~ 1", disconnected, group=group)
    assert pf.calibrate("theta ~ 1", disconnected, group=group, fixed=names[3:7]).converged


def test_too_few_items_are_refused(study):
    with pytest.raises(pf.ProficioError, match="2 usable items"):
        pf.calibrate("theta ~ 1", pf.Study(study.data, items=["item01", "item02"]))


def test_a_tiny_group_cannot_set_the_unit_or_have_a_histogram(study):
    study = study.assign(g=np.where(np.arange(STUDENT_COUNT) < 3, "a", "b"))
    with pytest.raises(pf.ProficioError, match="sets the scale's unit, but a has under 10"):
        pf.calibrate("theta ~ 1", study, group="g")
    with pytest.raises(pf.ProficioError, match="too few for a histogram"):
        pf.calibrate("theta ~ 1", study, group="g", distribution="histogram")


@pytest.mark.parametrize(
    "loadings",
    [["uv"] * 6, ["u"] * 2 + ["vw"] * 4, ["uv"] * 3 + ["vw"] * 3],
    ids=["one sum", "two scales never apart", "two sums of three"],
)
def test_unidentified_loadings(loadings):
    data = pf.simulate(800, items=6, seed=1).data
    rows = [
        (f"item{number}", scale) for number, scales in enumerate(loadings, 1) for scale in scales
    ]
    study = pf.Study(data, items=pd.DataFrame(rows, columns=["item", "scale"]))
    with pytest.raises(pf.ProficioError, match="loading pattern"):
        pf.calibrate(" + ".join(study.items["scale"].unique()) + " ~ 1", study, model="rasch")


def test_free_slopes_need_more_loadings_than_rasch_items():
    data = pf.simulate(800, items=6, seed=1).data
    rows = [(f"item{number}", "u") for number in range(1, 7)] + [
        (f"item{number}", "v") for number in range(4, 7)
    ]
    study = pf.Study(data, items=pd.DataFrame(rows, columns=["item", "scale"]))
    assert (
        pf.calibrate("u + v ~ 1", study, model="rasch").population.components()["se"].notna().all()
    )
    with pytest.raises(pf.ProficioError, match="loading pattern"):
        pf.calibrate("u + v ~ 1", study, model="2pl")
