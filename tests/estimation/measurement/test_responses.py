from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from kernel_inputs import compress_indicators, simulate_responses
from numpy.testing import assert_allclose, assert_array_equal
from numpy_kernels import measurement

from proficio.estimation.measurement.responses import sort_responses_by_person
from proficio.irt.responses import read_responses

PERSON_COUNT, ITEM_COUNT = 2500, 7


def simulate_scores(generator, values):
    return generator.choice([np.nan, *values], (PERSON_COUNT, ITEM_COUNT))


def read_scores(scores, row_mask=None):
    frame = pd.DataFrame(scores).add_prefix("item")
    return read_responses(frame, list(frame), row_mask)


def expand_responses(responses, row_count):
    return responses.sum_category_values(np.eye(row_count))


def test_read_responses_matches_numpy():
    generator = np.random.default_rng(0)
    scores, row_mask = (
        simulate_scores(generator, [0, 0.5, 1, 2]),
        generator.random(PERSON_COUNT) < 0.7,
    )
    scores[:, 3] = np.nan
    responses = read_scores(scores, row_mask)
    indptr, person_indices, values = measurement.collect_responses(scores[row_mask])
    assert_array_equal(responses.indptr, indptr)
    assert_array_equal(responses.person_indices, person_indices)
    assert_array_equal(responses.scores, values)


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 0.25, 1, 2)])
def test_sorting_by_person_matches_numpy(values):
    generator = np.random.default_rng(0)
    scores = simulate_scores(generator, values)
    # Item 0 has a version for each pattern of persons, and item 1 has none for the second.
    item_index = SimpleNamespace(
        loadings=np.eye(3),
        site_of_item=np.arange(ITEM_COUNT) % 3,
        pattern_of_person=generator.integers(2, size=PERSON_COUNT),
        version_of_pattern=np.array([[0, 1, 2, 3, 4, 5, 6], [7, -1, 2, 3, 4, 5, 6]]),
    )
    category_indptr = 3 * np.arange(9)
    responses = sort_responses_by_person(read_scores(scores), item_index, category_indptr)

    first_rows = 3 * item_index.version_of_pattern[item_index.pattern_of_person]
    expected = measurement.build_indicators(scores, first_rows, item_index.site_of_item, 24)
    assert_array_equal(responses.indptr, compress_indicators(expected).indptr)
    assert_array_equal(expand_responses(responses, 24), expected)
    assert len(responses.entry_weights) == len(compress_indicators(expected).entry_weights)


def test_sums_and_selections_match_numpy():
    simulated = simulate_responses(50, site_count=3)
    responses, indicators = simulated.responses, simulated.indicators
    row_count = indicators.shape[2]
    values = np.random.default_rng(0).normal(size=(row_count, 4))
    assert_allclose(responses.sum_category_values(values), indicators @ values, atol=1e-13)
    assert_array_equal(responses.find_observed_sites(), indicators.any(axis=2))
    persons, sites = np.array([7, 3, 3, 49]), [2, 0]
    selected = responses.select_persons(persons).select_sites(sites)
    assert_array_equal(expand_responses(selected, row_count), indicators[persons][:, sites])
