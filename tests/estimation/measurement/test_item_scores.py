import numpy as np
import pytest
from kernel_inputs import simulate_posteriors, simulate_responses
from numpy.testing import assert_allclose
from numpy_kernels import measurement

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.item_scores import (
    ScoreTable,
    compute_node_covariances,
    sum_item_scores,
)
from proficio.estimation.measurement.missing_information import compute_missing_information
from proficio.irt.probabilities import compute_parameter_derivatives

GRID, PERSON_COUNT = Grid(-6, 6, 37), 2101


def choose_free_values(items):
    """Return a random `is_free`, and the derivatives as (row_count, free_count, node_count)."""
    is_free = np.isfinite(items.values) & (
        np.random.default_rng(2).random(items.values.shape) < 0.7
    )
    item_of_value, column_of_value = np.nonzero(is_free)
    derivatives = compute_parameter_derivatives(items, GRID.points)[1][:, column_of_value]
    return is_free, derivatives * (items.item_of_category[:, None] == item_of_value)[..., None]


@pytest.mark.parametrize("site_count", [1, 3])
def test_score_totals_match_numpy(site_count):
    simulated = simulate_responses(PERSON_COUNT, site_count)
    posteriors, weights = simulate_posteriors(GRID, PERSON_COUNT, site_count)
    is_free, derivatives = choose_free_values(simulated.items)
    unit_index = np.random.default_rng(3).integers(-1, 5, PERSON_COUNT)
    totals = sum_item_scores(
        simulated.responses,
        ScoreTable.from_items(simulated.items, is_free, GRID.points),
        weights,
        unit_index,
        5,
    )
    scores = measurement.compute_item_scores(simulated.indicators, posteriors, derivatives)
    assert_allclose(totals, (unit_index == np.arange(5)[:, None]) @ scores, rtol=0, atol=1e-10)


def test_missing_information_matches_numpy():
    generator, simulated = (
        np.random.default_rng(3),
        simulate_responses(PERSON_COUNT, 1, items_per_site=9),
    )
    posteriors, weights = simulate_posteriors(GRID, PERSON_COUNT, 1)
    posteriors[0] = weights.values[0, ..., 0] = 0  # a person with weight 0
    is_free, derivatives = choose_free_values(simulated.items)
    group_index = generator.integers(2, size=PERSON_COUNT)
    model_matrix = np.column_stack(
        [np.ones(PERSON_COUNT), group_index, generator.normal(size=PERSON_COUNT)]
    )
    prior = (model_matrix, group_index, model_matrix @ [0.1, 0.2, 0.3], np.array([0.8, 1.3]))
    actual = compute_missing_information(
        simulated.responses,
        ScoreTable.from_items(simulated.items, is_free, GRID.points),
        weights,
        *prior,
    )
    expected = measurement.compute_missing_information(
        simulated.indicators, posteriors, derivatives, GRID.points, *prior
    )
    for block, expected_block in zip(
        (actual.items, actual.coefficients, actual.variances), expected, strict=True
    ):
        # The kernel skips the nodes that hold under 1e-7 of a posterior.
        assert_allclose(block, expected_block, rtol=0, atol=5e-6 * np.abs(expected_block).max())


def test_node_covariances_match_numpy():
    simulated = simulate_responses(101, 1)
    posteriors, weights = simulate_posteriors(GRID, 101, 1)
    is_free, derivatives = choose_free_values(simulated.items)
    actual = compute_node_covariances(
        simulated.responses,
        ScoreTable.from_items(simulated.items, is_free, GRID.points),
        weights,
        posteriors.sum(axis=(1, 2)),
    )
    scores = np.einsum("ir,rfq->ifq", simulated.indicators[:, 0], derivatives)
    node_indicators = np.broadcast_to(np.eye(GRID.nodes), (101, GRID.nodes, GRID.nodes))
    expected = measurement.sum_posterior_covariances(posteriors, scores, node_indicators)
    assert_allclose(actual, expected, rtol=0, atol=1e-8)
