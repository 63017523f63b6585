from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpy_kernels.sampler import iter_uniforms
from scipy import stats

from proficio.runtime.jit import compile_kernel
from proficio.runtime.simd import LANE_COUNT, load, store
from proficio.runtime.simd_math import RANDOM_STATE_SIZE, draw_normal_pair, draw_uniform, exp, log


@compile_kernel
def fill_exp_and_log(values, output):
    for offset in range(0, len(values), LANE_COUNT):
        store(exp(load(values, offset)), output, 0, offset)
        store(log(load(output, 0, offset)), output, 1, offset)


@compile_kernel
def fill_variates(state, output):
    for offset in range(0, output.shape[1], LANE_COUNT):
        store(draw_uniform(state), output, 0, offset)
        first, second = draw_normal_pair(state)
        store(first, output, 1, offset)
        store(second, output, 2, offset)


def apply_exp_and_log(values):
    fill_exp_and_log(values, output := np.empty((2, len(values))))
    return output


def draw_variates(state, count):
    """Return rows of uniform, normal and normal variates."""
    fill_variates(state, output := np.empty((3, count)))
    return output


def create_state():
    shape = (RANDOM_STATE_SIZE, LANE_COUNT)
    return np.random.default_rng(0).integers(1, 2**64, shape, dtype=np.uint64)


def test_exp_and_log_match_numpy():
    values = np.random.default_rng(0).uniform(-700, 700, 400_000)
    exponentials, logarithms = apply_exp_and_log(values)
    assert_allclose(exponentials, np.exp(values), rtol=2e-13)
    assert_allclose(logarithms, values, atol=1e-12, rtol=0)
    extremes = np.resize([-np.inf, -709, 709, np.inf], LANE_COUNT)
    assert_allclose(
        apply_exp_and_log(extremes)[0, :4], [0, 0, np.exp(708), np.exp(708)], rtol=2e-13
    )


def test_uniform_stream_matches_integer_arithmetic():
    uniforms = draw_variates(create_state(), 100 * LANE_COUNT)[0].reshape(100, LANE_COUNT)
    for lane, state in enumerate(create_state().T):
        # Each normal pair consumes two uniforms.
        assert_array_equal(uniforms[:, lane], list(islice(iter_uniforms(state), 0, 300, 3)))


def test_variates_are_independent_with_the_expected_distributions():
    variates = draw_variates(create_state(), 400_000)
    for row, distribution in zip(variates, ("uniform", "norm", "norm"), strict=True):
        assert stats.kstest(row, distribution).pvalue > 0.001
    current, next_draw = variates[:, :-LANE_COUNT], variates[:, LANE_COUNT:]
    next_lane = variates[:, 1 : 1 - LANE_COUNT]
    correlations = np.corrcoef(np.vstack([current, next_draw, next_lane**2]))
    assert np.abs(correlations - np.eye(9)).max() < 0.007


def test_a_strided_array_is_refused():
    with pytest.raises(TypeError, match="C-contiguous"):
        apply_exp_and_log(np.zeros(4 * LANE_COUNT)[::2])
