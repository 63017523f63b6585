"""A model from a matrix equals the same model from a formula."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import proficio as pf
from proficio.estimation.population.normal import SHRINKAGE_NOTE
from proficio.models.fitted_model import fit_latent_regression
from proficio.models.model_arrays import build_intercept_arrays
from proficio.notes import get_note_kind

COLUMNS = ["female", "male", "x", "noise"]


@pytest.mark.parametrize("sample", [None, "country"])
@pytest.mark.parametrize("cluster", [None, "class_id"])
def test_plausible_values_equal_those_from_a_formula(cluster, sample):
    study = pf.simulate(400, scales=["a", "b"], items=6, schools=20, icc=0.2, weighted=True, seed=1)
    study = study.assign(
        male="1 - female",
        noise=np.random.default_rng(1).normal(size=len(study)),
        country="school > 10",
        class_id="school % 10",
    ).replace(design=pf.Design(weight="weight", psu="school", sample=sample))
    arrays = build_intercept_arrays(study, ["a", "b"])
    if cluster:
        arrays = arrays.with_clusters(study.data[cluster])
    matrix = np.column_stack([np.ones(len(study)), study.data[COLUMNS]])
    arrays = arrays.with_columns(matrix, ["Intercept", *COLUMNS], shrunken_columns=[3, 4])
    model = fit_latent_regression(arrays, variance="robust")
    fit = pf.latent_regression(
        f"a + b ~ {' + '.join(COLUMNS)}",
        study,
        cluster=cluster,
        shrink=["x", "noise"],
        variance="robust",
    )

    assert_array_equal(model.draw_scores(3, seed=2)["b"], fit.draw(3, seed=2).values("b"))
    assert arrays.basis.explained_by == {2: [1]}
    assert arrays.dropped.columns == fit.dropped.columns
    assert SHRINKAGE_NOTE in map(get_note_kind, model.summary.notes)
