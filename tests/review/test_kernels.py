from functools import partial

import numpy as np
import pytest
from numpy_kernels import review as plain
from scipy.differentiate import hessian, jacobian

from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.review.dif.cumulative_logit import _accumulate_derivatives
from proficio.review.interpolation import interpolate_responses
from proficio.review.pair_statistics import _accumulate_pairs, _expand_residuals
from proficio.review.summed_score_fit import _compute_pearson

PERSON_COUNT, ITEM_COUNT = 37, 5


@pytest.fixture
def generator():
    return np.random.default_rng(1)


@pytest.fixture
def entries(generator):
    """The person and item of each response, and each person's first entry."""
    persons, items = np.nonzero(generator.random((PERSON_COUNT, ITEM_COUNT)) < 0.7)
    return persons, items.copy(), np.searchsorted(persons, np.arange(PERSON_COUNT + 1))


def test_pearson_statistics_merge_sparse_groups_and_scores(generator):
    observed = generator.poisson(generator.exponential(1.5, (60, 8, 1)), (60, 8, 4))
    weights = observed.sum(axis=2)
    expected = weights[..., None] * generator.dirichlet(np.ones(4), (60, 8))
    squared_weights = weights * generator.uniform(1, 20, (60, 1))
    actual = np.zeros((2, 60))
    _compute_pearson(np.dstack([weights, squared_weights, observed, expected]), *actual)
    results = list(
        map(plain.compute_pearson, weights, squared_weights, observed, expected, strict=True)
    )
    np.testing.assert_allclose(actual.T, results)
    assert actual[1].min() == 0 and actual[1].max() > 4


@pytest.mark.parametrize("by_person", [False, True])
def test_interpolation_equals_the_functions(generator, entries, by_person):
    (persons, items, indptr), theta = entries, generator.normal(size=PERSON_COUNT)
    responses = ResponsesByPerson(PERSON_COUNT, 1, indptr, items.astype(np.int32), np.zeros(0))

    def tabulate(nodes):
        return np.sin(np.arange(ITEM_COUNT)[:, None, None] + nodes[:, None] * [0.5, 1])

    expected = tabulate(theta)[items, persons]
    if by_person:
        expected = (np.arange(PERSON_COUNT)[:, None] == persons) @ expected
    actual = interpolate_responses(tabulate, responses, theta, by_person=by_person)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_residuals_are_expanded_in_orthonormal_polynomials(generator, entries):
    (persons, items, indptr), z = entries, np.linspace(-3, 3, 21)
    posteriors = generator.dirichlet(np.ones(len(z)), PERSON_COUNT).astype(np.float32)
    curves, terms = generator.normal(size=(ITEM_COUNT, len(z))), np.zeros((len(items), 6))
    _expand_residuals(indptr, items.astype(np.int32), z, posteriors, curves, terms)
    expected = list(
        map(partial(plain.expand_residuals, z), posteriors[persons], curves[items], strict=True)
    )
    np.testing.assert_allclose(terms[:, 1:4], expected, atol=1e-5)


def test_pair_sums_equal_dense_products(generator, entries):
    persons, items, indptr = entries
    terms, weights = generator.normal(size=(len(items), 6)), generator.uniform(1, 3, PERSON_COUNT)
    units, dense = generator.integers(6, size=PERSON_COUNT), np.full((37, 5, 6), np.nan)
    dense[persons, items] = terms
    sums, subtotals, order = np.zeros((10, 19)), np.zeros((4, 10)), np.argsort(units)
    unit_indptr = np.searchsorted(units[order], np.arange(7))
    _accumulate_pairs(unit_indptr, order, weights, indptr, items, terms, True, sums, subtotals)
    np.testing.assert_allclose(sums[:, :17], plain.sum_pair_terms(dense, weights, units))
    is_first = units % 4 == 0
    first = plain.sum_pair_terms(dense[is_first], weights[is_first], units[is_first])
    np.testing.assert_allclose(subtotals[0], first[:, 7])


def test_cumulative_logit_derivatives_equal_finite_differences(generator):
    predictors, ranks = generator.normal(size=(37, 2)), generator.integers(4, size=37)
    weights, parameters = generator.uniform(1, 3, 37), np.array([0.8, -0.3, 1.5, 0.1, -1.4])
    outputs = np.zeros(1), np.zeros((1, 5)), np.zeros((1, 5, 5)), np.zeros((37, 2))
    indices = np.array([0]), np.array([0, 37]), ranks, np.array([3])
    _accumulate_derivatives(*indices, weights, predictors, parameters[None], *outputs)
    compute_loglik = partial(
        np.apply_along_axis,
        lambda values: plain.compute_cumulative_loglik(values, predictors, ranks, weights),
        0,
    )
    options = {"order": 2, "initial_step": 1e-3, "maxiter": 1}
    assert outputs[0][0] == pytest.approx(compute_loglik(parameters))
    gradient = jacobian(compute_loglik, parameters, **options).df
    np.testing.assert_allclose(outputs[1][0], gradient, atol=1e-4)
    information = -hessian(compute_loglik, parameters, **options).ddf
    np.testing.assert_allclose(outputs[2][0], information, atol=1e-3)
