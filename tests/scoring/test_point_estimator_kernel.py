import numpy as np
import pytest
from kernel_inputs import compress_indicators, simulate_responses
from numpy.testing import assert_allclose
from numpy_kernels import point_estimators as numpy_version

from proficio.scoring.point_estimators import find_modes


@pytest.mark.parametrize(
    ("precision", "use_warm"), [(0.0, False), (0.0, True), (0.8, False)], ids=["ml", "wle", "map"]
)
def test_kernel_matches_numpy(precision, use_warm):
    simulated = simulate_responses(150, site_count=1, items_per_site=9)
    indicators, items = simulated.indicators[simulated.indicators.any(axis=(1, 2))], simulated.items
    mean, precisions = np.linspace(-1, 1, len(indicators)), np.full(len(indicators), precision)
    modes, information = find_modes(
        compress_indicators(indicators), items, mean, precisions, use_warm
    )

    theta = np.linspace(-10, 10, 20_001)
    expected_modes, expected_information = numpy_version.find_modes(
        indicators[:, 0],
        simulated.compute_probabilities(theta),
        items.item_of_category,
        theta,
        mean,
        precisions,
        use_warm,
    )
    assert_allclose(modes, expected_modes, rtol=0, atol=1e-5)
    assert_allclose(information, expected_information, rtol=1e-5)
