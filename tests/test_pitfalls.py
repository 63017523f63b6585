"""Faults that users of similar software have met, tested through several functions at once."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import proficio as pf
from proficio.runtime.progress import use_progress_listener

REPLICATES = [f"r{zone}" for zone in range(1, 7)]
ITEM_FUNCTIONS = {
    "score": lambda s: pf.score("theta", s),
    "item_statistics": lambda s: pf.item_statistics("theta", s).table().query("item != 'blank'"),
    "reliability": lambda s: pf.reliability("theta", s).table(),
    "latent_regression": lambda s: pf.latent_regression("theta ~ x", s).table(),
    "condition": lambda s: pd.DataFrame(
        pf.condition("theta", s, variables=["x", "female"], n=2, seed=1).study.values("theta")
    ),
}


@pytest.fixture(scope="module")
def study():
    """Twelve schools in six strata, with jackknife replicates in columns."""
    study = pf.simulate(480, items=8, model=["2pl", "gpcm"], schools=12, weighted=True, seed=1)
    data = study.data
    doubled = 2 * (data["school"] % 2)
    weights = {
        name: data["weight"] * doubled.where(data["stratum"] == zone, 1)
        for zone, name in enumerate(REPLICATES, 1)
    }
    return study.assign(**weights)


def with_replicates(study, factor=1.0):
    return study.replace(design=pf.Design(weight="weight", replicates=REPLICATES, factor=factor))


def test_the_factor_scales_a_models_variances(study):
    for errors in (
        lambda s: pf.latent_regression("theta ~ x", s).table()["se"],
        lambda s: pf.calibrate("theta ~ 1", s).items["se_a"],
    ):
        full, half = (errors(with_replicates(study, factor)) for factor in (1, 0.5))
        assert (full > 0).all()
        assert_allclose(half**2, full**2 / 2)


@pytest.mark.parametrize(
    "design", [lambda study: study, with_replicates], ids=["taylor", "replicate"]
)
def test_a_model_of_one_stratum_has_estimates_but_no_errors(study, design):
    fit = pf.latent_regression("theta ~ x", design(study).subset("stratum == 1"))
    assert fit.table()["estimate"].notna().all()
    assert fit.table()["se"].isna().all()
    assert "lies in one stratum" in repr(fit)


def test_a_model_names_its_design_and_a_stratum_with_one_psu(study):
    assert "strata stratum; PSUs school" in repr(pf.latent_regression("theta ~ x", study))
    single_psu_study = study.replace(data=study.data.query("school != 5"))
    with pytest.raises(pf.ProficioError, match="Stratum 3 has only one PSU"):
        pf.latent_regression("theta ~ x", single_psu_study)
    rule = pf.Design(weight="weight", strata="stratum", psu="school", single_psu="center")
    assert (
        pf.latent_regression("theta ~ x", single_psu_study.replace(design=rule)).table()["se"] > 0
    ).all()


def test_schools_in_many_countries_take_little_memory_and_show_progress():
    """A matrix of students by schools would take 80 MB, and one of students by students 3.2 GB."""
    study = pf.simulate(20_000, items=6, schools=500, icc=0.2, seed=2)
    study = study.assign(country="(school - 1) // 25", school="school % 25", y="true_theta")
    study = study.replace(design=pf.Design(sample="country"))
    for fit in (
        lambda s: pf.multilevel("y ~ x + (1 | school)", s),
        lambda s: pf.latent_regression("theta ~ x", s, cluster="school"),
    ):
        fit(study.subset("country < 2")).table()  # so that loading code is not counted
        steps = []
        tracemalloc.start()
        with use_progress_listener(lambda *step, steps=steps: steps.append(step)):
            slope = fit(study).table().set_index("term").loc["x"]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert abs(slope["estimate"] - 0.3) < 3 * slope["se"]
        assert steps and peak < 60e6


@pytest.mark.parametrize("function", ["latent_regression", "calibrate"])
def test_two_groups_on_two_scales_give_one_draw_like_many(function):
    study = pf.simulate(400, scales=["u", "v"], items=6, seed=3)
    model = getattr(pf, function)("u + v ~ 1", study, group="female")
    fit = model.population if function == "calibrate" else model
    one, many = fit.draw(1, seed=1), fit.draw(3, seed=1)
    assert list(one.data) == [name for name in many.data if not name.endswith(("pv2", "pv3"))]
    for scale in "uv":
        assert one.values(scale).shape == (400, 1)
        assert np.corrcoef(one.values(scale)[:, 0], study.data[f"true_{scale}"])[0, 1] > 0.5


@pytest.mark.parametrize("function", ITEM_FUNCTIONS)
@pytest.mark.parametrize(
    ("change", "listed_scores"), [({2: 7}, "0, 1, 7"), ({0: 1, 1: 2, 2: 3}, "1, 2, 3")]
)
def test_scores_outside_an_items_range_are_listed(study, function, change, listed_scores):
    invalid = study.assign(item2=study.data["item2"].replace(change))
    with pytest.raises(
        pf.ProficioError, match=f"'item2' allows .* 0 to 2, but has {listed_scores}"
    ):
        ITEM_FUNCTIONS[function](invalid)


@pytest.mark.parametrize(
    "function", [function for function in ITEM_FUNCTIONS if function != "score"]
)
def test_an_item_that_nobody_answered_changes_nothing(study, function):
    items = pd.concat([study.items, study.items.head(1).assign(item="blank")])
    more = study.assign(blank=np.nan).replace(items=items)
    pd.testing.assert_frame_equal(
        ITEM_FUNCTIONS[function](more), ITEM_FUNCTIONS[function](study), atol=1e-4
    )


@pytest.mark.parametrize(
    "model",
    [
        lambda s: pf.latent_regression("theta ~ x + near_copy", s),
        lambda s: pf.condition("theta", s, variables=["female"], direct=["x", "near_copy"], seed=1),
    ],
    ids=["latent_regression", "condition"],
)
def test_nearly_identical_covariates_are_reported(study, model):
    assert "collinear with x" in repr(model(study.assign(near_copy="x + 1e-7 * true_theta")))


def test_no_function_changes_the_callers_frames(study):
    data, items = study.data.copy(deep=True), study.items.copy(deep=True)
    copied_study = pf.Study(data, items=items, design=study.design)
    for function in ITEM_FUNCTIONS.values():
        function(copied_study)
    pf.link(pf.calibrate("theta ~ x", copied_study, fixed=items.head(2)), items)
    copied_study.assign(x=0.0).subset("female == 1").join(data[["id"]].assign(z=1), on="id")
    pd.testing.assert_frame_equal(data, study.data)
    pd.testing.assert_frame_equal(items, study.items)
