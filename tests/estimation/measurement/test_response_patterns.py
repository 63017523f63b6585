import numpy as np
import pytest
from kernel_inputs import compress_indicators, simulate_posteriors
from numpy.testing import assert_allclose, assert_array_equal
from numpy_kernels import measurement

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.likelihood_table import unpack_blocks
from proficio.estimation.measurement.response_patterns import find_response_patterns

PERSON_COUNT, SITE_COUNT, ITEM_COUNT = 5003, 2, 90
ROW_COUNT = 2 * ITEM_COUNT


def simulate_indicators(design, fraction_share, generator):
    in_booklet = np.arange(ITEM_COUNT) % 3 != generator.integers(3, size=(PERSON_COUNT, 1, 1))
    uniform = generator.random((PERSON_COUNT, 1, ITEM_COUNT))
    is_presented = {
        "booklets": in_booklet,
        "booklets with gaps": in_booklet & (uniform > 0.05),
        "random": uniform < 0.35,
    }[design]
    is_on_site = np.arange(ITEM_COUNT) * SITE_COUNT // ITEM_COUNT == np.arange(SITE_COUNT)[:, None]
    is_presented = is_presented & is_on_site
    scores = generator.integers(2, size=is_presented.shape).astype(float)
    scores[generator.random(scores.shape) < fraction_share] = 0.25
    indicators = np.stack([1 - scores, scores], axis=-1) * is_presented[..., None]
    return indicators.reshape(PERSON_COUNT, SITE_COUNT, ROW_COUNT)


@pytest.mark.parametrize("fraction_share", [0, 0.03])
@pytest.mark.parametrize("design", ["booklets", "booklets with gaps", "random"])
def test_compressed_responses_match_numpy(design, fraction_share):
    generator, grid = np.random.default_rng(1), Grid(-3, 3, 21)
    indicators = simulate_indicators(design, fraction_share, generator)
    patterns = find_response_patterns(compress_indicators(indicators), ROW_COUNT)
    if design == "booklets":
        assert len(patterns.responses.category_rows) < 0.6 * np.count_nonzero(indicators)
    membership = np.eye(ROW_COUNT)
    if patterns.membership is not None:
        membership = patterns.membership @ membership
    assert_array_equal(patterns.responses.sum_category_values(membership), indicators)

    log_probabilities = -generator.random((ROW_COUNT, grid.nodes))
    table = patterns.tabulate_likelihood(log_probabilities, grid, None)
    values, log_scale = measurement.tabulate_likelihood(indicators, log_probabilities)
    assert_allclose(unpack_blocks(table.values, PERSON_COUNT), values, rtol=1e-7)
    assert_allclose(table.log_scale.T[:PERSON_COUNT], log_scale, rtol=1e-13)

    posteriors, weights = simulate_posteriors(grid, PERSON_COUNT, SITE_COUNT)
    expected = measurement.compute_expected_counts(indicators, posteriors)
    assert_allclose(patterns.compute_expected_counts(weights), expected, rtol=0, atol=1e-8)
