import numpy as np
from kernel_inputs import simulate_posteriors, simulate_responses
from numpy.testing import assert_allclose, assert_array_equal
from numpy_kernels import measurement

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.posterior_weights import compute_expected_counts

GRID = Grid(-6, 6, 43)


def test_expected_counts_match_numpy():
    simulated = simulate_responses(901, site_count=3)
    posteriors, weights = simulate_posteriors(GRID, 901, site_count=3)
    counts = compute_expected_counts(simulated.responses, weights, simulated.indicators.shape[2])
    expected = measurement.compute_expected_counts(simulated.indicators, posteriors)
    assert_allclose(counts, expected, rtol=0, atol=1e-8)  # the kernel skips the tails


def test_accessors_match_the_dense_array():
    posteriors, weights = simulate_posteriors(GRID, 21, site_count=2)
    persons = np.array([20, 3, 8])
    assert_array_equal(weights.to_array(), posteriors)
    assert_array_equal(weights.extract_site(1, persons), posteriors[persons, 1])
    assert_array_equal(weights.select_persons(persons).to_array(), posteriors[persons])
    assert_allclose(weights.sum_over_persons(), posteriors.sum(axis=0), rtol=1e-13)
