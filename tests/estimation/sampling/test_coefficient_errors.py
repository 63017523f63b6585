"""The errors of many shrunken columns, against the inverse of their full information."""

import numpy as np

import proficio as pf
from proficio.models.fitted_model import fit_latent_regression
from proficio.models.model_arrays import build_intercept_arrays


def test_independent_errors_of_shrunken_columns_have_the_exact_variances():
    study = pf.simulate(1500, scales=["a", "b"], items=10, seed=1)
    generator = np.random.default_rng(1)
    matrix = np.column_stack([np.ones(1500), study.data["x"], generator.normal(size=(1500, 40))])
    arrays = build_intercept_arrays(study.replace(design=pf.Design()), ["a", "b"])
    arrays = arrays.with_columns(matrix, list(map(str, range(42))), range(2, 42))
    model = fit_latent_regression(arrays, variance="robust")

    errors = model.posteriors.draw_coefficient_errors(20_000, generator).reshape(20_000, -1)
    expected = np.linalg.inv(model.estimator.state.coefficient_information)
    sds = np.sqrt(expected.diagonal())
    np.testing.assert_allclose((np.cov(errors.T) - expected) / np.outer(sds, sds), 0, atol=0.06)
