import numpy as np
import pytest
from kernel_inputs import simulate_responses
from numpy.testing import assert_allclose, assert_array_equal
from numpy_kernels import measurement

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.likelihood_table import build_likelihood_table, unpack_blocks


@pytest.mark.parametrize("grid", [Grid(-4, 4, 5), Grid(-6, 6, 32), Grid(-30, 30, 67)], ids=str)
@pytest.mark.parametrize(("person_count", "site_count"), [(1, 1), (901, 3)])
def test_likelihood_table_matches_numpy(grid, person_count, site_count):
    simulated = simulate_responses(person_count, site_count)
    table = build_likelihood_table(grid, simulated.responses, simulated.items)
    log_probabilities = np.log(simulated.compute_probabilities(grid.points))
    values, log_scale = measurement.tabulate_likelihood(simulated.indicators, log_probabilities)
    assert_allclose(unpack_blocks(table.values, person_count), values, rtol=1e-7)  # float32
    assert_allclose(table.log_scale.T[:person_count], log_scale, atol=1e-12)
    assert_array_equal(table.observed.T[:person_count], simulated.indicators.any(axis=2))
    assert not table.observed[:, person_count:].any()
