import numpy as np
import pytest
from kernel_inputs import simulate_priors, simulate_responses
from numpy.testing import assert_allclose
from numpy_kernels import sampler as numpy_version
from scipy.stats import chisquare

from proficio.estimation.grid import Grid
from proficio.estimation.integration.expectation_propagation import update_sites
from proficio.estimation.integration.gaussian_sites import PRECISION, SHIFT, create_flat_sites
from proficio.estimation.measurement.likelihood_table import (
    LikelihoodTable,
    build_likelihood_table,
    pack_blocks,
    unpack_blocks,
)
from proficio.estimation.sampling.sampler import choose_pair_counts, sample_posterior
from proficio.runtime.simd import LANE_COUNT
from proficio.runtime.simd_math import RANDOM_STATE_SIZE

BLOCK_COUNT, DRAW_COUNT = 3, 3
PERSON_COUNT = BLOCK_COUNT * LANE_COUNT
GRID = Grid(-2, 2, 17)  # narrow, so that some proposals fall outside it


def draw_with_kernel(site_count, pair_count, correlation):
    """Return draws for all blocks but the first, with the arguments that gave them."""
    generator, simulated = np.random.default_rng(0), simulate_responses(PERSON_COUNT, site_count)
    table = build_likelihood_table(GRID, simulated.responses, simulated.items)
    means, covariances, covariance_index = simulate_priors(PERSON_COUNT, site_count, correlation)
    sites = create_flat_sites(table)
    update_sites(table, sites, means, covariances, covariance_index, sweeps=4)
    means = means[:, LANE_COUNT:]
    arguments = {
        "prior_means": means + generator.normal(scale=0.1, size=(DRAW_COUNT, *means.shape)),
        "prior_covariances": covariances,
        "covariance_index": covariance_index,
        "random_states": generator.integers(
            1, 2**64, (BLOCK_COUNT, RANDOM_STATE_SIZE, LANE_COUNT), dtype=np.uint64
        ),
        "pair_counts": pair_count * np.arange(BLOCK_COUNT),
    }
    return (
        sample_posterior(table, sites, range(1, BLOCK_COUNT), **arguments),
        table,
        sites,
        arguments,
    )


@pytest.mark.parametrize(("site_count", "pair_count"), [(1, 3), (3, 0), (3, 3)])
def test_kernel_matches_numpy(site_count, pair_count):
    draws, table, sites, arguments = draw_with_kernel(site_count, pair_count, correlation=0.8)
    log_likelihoods = np.log(unpack_blocks(table.values, PERSON_COUNT), dtype=float)
    for column, person in enumerate(range(LANE_COUNT, PERSON_COUNT)):
        expected = numpy_version.sample_posterior(
            log_likelihoods[person],
            GRID.points,
            precision=sites[PRECISION, :, person],
            shift=sites[SHIFT, :, person],
            prior_means=arguments["prior_means"][..., column],
            prior_covariance=arguments["prior_covariances"][arguments["covariance_index"][person]],
            state=arguments["random_states"][person // LANE_COUNT, :, person % LANE_COUNT],
            pair_count=arguments["pair_counts"][person // LANE_COUNT],
        )
        assert_allclose(draws[..., column], expected, rtol=0, atol=1e-7)


def test_draws_match_the_exact_posterior_with_a_guessing_tail():
    generator, grid, count = np.random.default_rng(0), Grid(-7, 7, 96), 256
    difficulties, ability = generator.normal(0.3, 0.8, 20), generator.normal(size=count)

    def compute_probabilities(theta):
        return 0.25 + 0.75 / (1 + np.exp(2.5 * (difficulties - theta[:, None])))

    scores = generator.random((count, len(difficulties))) < compute_probabilities(ability)

    def compute_likelihoods(theta):
        probabilities = compute_probabilities(theta).T
        values = np.exp(scores @ np.log(probabilities) + ~scores @ np.log1p(-probabilities))
        return np.maximum(values / values.max(axis=1, keepdims=True), 1e-37)

    values, zeros = pack_blocks(compute_likelihoods(grid.points)[:, None]), np.zeros((1, count))
    table = LikelihoodTable(grid, count, values, zeros, zeros == 0)
    sites, covariances, index = create_flat_sites(table), np.ones((1, 1, 1)), np.zeros(count, int)
    variance = update_sites(table, sites, zeros, covariances, index).variance
    draws = sample_posterior(
        table,
        sites,
        range(len(values)),
        prior_means=np.zeros((1000, 1, count)),
        prior_covariances=covariances,
        covariance_index=index,
        random_states=generator.integers(
            1, 2**64, (len(values), RANDOM_STATE_SIZE, LANE_COUNT), dtype=np.uint64
        ),
        pair_counts=choose_pair_counts(sites, variance),
    )[:, 0]
    theta = np.linspace(-7, 7, 2001)
    density = compute_likelihoods(theta) * np.exp(-(theta**2) / 2)
    cumulative = (density.cumsum(axis=1) - density / 2) / density.sum(axis=1, keepdims=True)
    ranks = [np.interp(column, theta, row) for column, row in zip(draws.T, cumulative, strict=True)]
    edges = np.array([0, 0.01, 0.05, *np.arange(0.2, 0.9, 0.2), 0.95, 0.99, 1])
    assert chisquare(np.histogram(ranks, edges)[0], np.diff(edges) * draws.size).pvalue > 0.001


def test_singular_prior_gives_equal_residuals():
    draws, *_, arguments = draw_with_kernel(site_count=3, pair_count=3, correlation=1)
    residuals = draws - arguments["prior_means"]
    assert np.ptp(residuals, axis=1).max() < 1e-12
    assert residuals.std() > 0.3
