"""Rows whose prediction the fitted students do not determine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import proficio as pf

LEVEL = np.resize(["a", "b", "c"], 600)
COUNT_NOTE = "200 rows have no plausible values"


@pytest.fixture(scope="module")
def study():
    return pf.simulate(600, items=10, schools=20, seed=5).assign(g=LEVEL)


def remove_responses(study, rows, items=None):
    data = study.data
    data.loc[rows, study.items["item"] if items is None else items] = np.nan
    return study.replace(data=data)


@pytest.mark.parametrize("level", ["a", "c"])
@pytest.mark.parametrize("cluster", [None, "school"])
def test_a_level_without_responses_gets_no_values(study, level, cluster):
    rows = level == LEVEL
    fit = pf.latent_regression("theta ~ g + x", remove_responses(study, rows), cluster=cluster)
    drawn = fit.draw(2, seed=1)
    assert_array_equal(np.isnan(drawn.values("theta")).T, [rows, rows])
    assert any(note.startswith(COUNT_NOTE) for note in drawn.notes)
    assert_array_equal(fit.predict()["theta"].isna(), rows)
    without = pf.latent_regression("theta ~ g + x", study.subset(~rows), cluster=cluster)
    expected = without.posterior()["theta_mean"].reindex(study.data.index)
    assert_allclose(fit.posterior()["theta_mean"], expected, atol=1e-3)


def test_a_level_without_weights_gets_no_scores_even_as_new_students(study):
    rows = LEVEL == "b"
    weighted = study.assign(w=1.0 - rows).replace(design=pf.Design(weight="w"))
    fit = pf.latent_regression("theta ~ g", weighted)
    assert_array_equal(np.isnan(fit.draw(1, study=study.data[:9]).values("theta")[:, 0]), rows[:9])
    for method in ("eap", "map"):
        with pytest.warns(pf.ProficioWarning, match="200 rows have no score"):
            scores = pf.score("theta", study, method, prior=fit)
        assert_array_equal(scores.isna().T, [rows, rows])


def test_collinear_columns_determine_only_rows_that_share_the_relation(study):
    study = remove_responses(study.assign(z="2 * x + 2020"), np.arange(600) < 5)
    fit = pf.latent_regression("theta ~ x + z", study)
    assert fit.posterior()["theta_mean"].notna().all()
    predicted = fit.predict({"x": [50.0, 50.0], "z": [2120.0, 2121.0]})["theta"]
    assert predicted.isna().tolist() == [False, True]


def test_an_empty_interaction_cell_is_determined_only_by_an_additive_model(study):
    rows = (LEVEL == "b") & (study.data["female"] == 1).to_numpy()
    study = remove_responses(study, rows)
    assert not pf.latent_regression("theta ~ g + female", study).predict()["theta"].isna().any()
    assert_array_equal(
        pf.latent_regression("theta ~ g * female", study).predict()["theta"].isna(), rows
    )


def test_a_level_that_never_met_a_scale_has_no_values_on_it():
    study = pf.simulate(600, items=8, scales=["s", "t"], seed=6).assign(g=LEVEL)
    scales = {"scale": ["s", "t"], "location": 0, "multiplier": 1, "weight": 0.5}
    rows = LEVEL == "c"
    study = remove_responses(study, rows, study.items.query("scale == 't'")["item"])
    drawn = pf.latent_regression("composite ~ g", study.replace(scales=scales)).draw(1, seed=1)
    assert not np.isnan(drawn.values("s")).any()
    for scale in ("t", "composite"):
        assert_array_equal(np.isnan(drawn.values(scale)[:, 0]), rows)


def test_conditioning_gives_no_values_to_a_direct_level_without_responses(study):
    rows = LEVEL == "c"
    result = pf.condition(
        "theta", remove_responses(study, rows), variables=["x"], direct=["g"], seed=1
    )
    assert_array_equal(np.isnan(result.study.values("theta")[:, 0]), rows)
    assert sum(result.dropped.values()) == 200
    assert any(note.startswith(COUNT_NOTE) for note in result.study.notes)
    assert result.checks["passed"].all()
