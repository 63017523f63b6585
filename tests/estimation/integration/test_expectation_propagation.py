import numpy as np
import oracles
import pytest
from kernel_inputs import simulate_priors, simulate_responses
from numpy.testing import assert_allclose
from numpy_kernels import expectation_propagation as numpy_version

from proficio.estimation.grid import Grid
from proficio.estimation.integration.expectation_propagation import update_sites
from proficio.estimation.integration.gaussian_sites import (
    CONSTANT,
    PRECISION,
    SHIFT,
    create_flat_sites,
)
from proficio.estimation.measurement.likelihood_table import build_likelihood_table, unpack_blocks
from proficio.estimation.measurement.posterior_weights import PosteriorWeights

GRID, PERSON_COUNT = Grid(-7, 7, 71), 43


def build_table(site_count):
    """Return a likelihood table, and its logarithms as (person_count, site_count, node_count)."""
    simulated = simulate_responses(PERSON_COUNT, site_count)
    table = build_likelihood_table(GRID, simulated.responses, simulated.items)
    log_values = np.log(unpack_blocks(table.values, PERSON_COUNT), dtype=float)
    return table, log_values + table.log_scale.T[:PERSON_COUNT, :, None]


@pytest.mark.parametrize(
    ("site_count", "sweeps", "correlation", "sd"),
    [
        (1, 1, 0, 1),
        (1, 1, 0, 0.05),
        (2, 1, 0.8, 1),
        (3, 4, 0.9, 1),
        (3, 4, 1, 1),
        (5, 2, -0.2, 1.5),
    ],
)
def test_kernel_matches_numpy(site_count, sweeps, correlation, sd):
    table, log_likelihoods = build_table(site_count)
    means, covariances, covariance_index = simulate_priors(
        PERSON_COUNT, site_count, correlation, sd
    )
    sites, weights = create_flat_sites(table), PosteriorWeights.allocate(table)
    person_weights = np.linspace(0.5, 2, PERSON_COUNT)
    posterior = update_sites(
        table,
        sites,
        means,
        covariances,
        covariance_index,
        sweeps=sweeps,
        posterior_weights=weights,
        person_weights=person_weights,
    )
    marginals = weights.to_array() / person_weights[:, None, None]
    for person in range(PERSON_COUNT):
        expected = numpy_version.run_expectation_propagation(
            log_likelihoods[person],
            table.observed[:, person],
            GRID.points,
            means[:, person],
            covariances[covariance_index[person]],
            sweeps,
        )
        assert_allclose(
            marginals[person], expected.pop("marginals"), rtol=2e-7, atol=1e-30
        )  # float32
        actual_sites = sites[[PRECISION, SHIFT, CONSTANT], :, person]
        assert_allclose(actual_sites, expected.pop("sites"), rtol=0, atol=1e-8)
        for name, value in expected.items():
            assert_allclose(
                getattr(posterior, name)[..., person], value, rtol=0, atol=1e-8, err_msg=name
            )


def test_stored_sites_reproduce_the_posterior():
    (table, _), prior = build_table(3), simulate_priors(PERSON_COUNT, 3, correlation=0.8)
    sites = create_flat_sites(table)
    expected = update_sites(table, sites, *prior, sweeps=3)
    actual = update_sites(table, sites, *prior, sweeps=0)
    for name in ("loglik", "gradient", "curvature", "mean", "variance"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=0, atol=1e-11)


def test_cavity_is_the_posterior_without_the_site():
    (table, _), (means, covariances, index) = build_table(3), simulate_priors(PERSON_COUNT, 3, 0.8)
    sites = create_flat_sites(table)
    posterior = update_sites(table, sites, means, covariances, index, sweeps=2)
    for person in range(PERSON_COUNT):
        precision, shift = sites[[PRECISION, SHIFT], :, person] * [1, 1, 0]
        mean, covariance, _ = numpy_version.multiply_by_sites(
            means[:, person], covariances[index[person]], precision, shift
        )
        assert posterior.cavity_mean[2, person] == pytest.approx(mean[2], abs=1e-12)
        assert posterior.cavity_variance[2, person] == pytest.approx(covariance[2, 2], abs=1e-12)


def test_correction_reduces_the_error_against_exact_integration():
    (table, log_likelihoods), (means, covariances, index) = (
        build_table(2),
        simulate_priors(PERSON_COUNT, 2, 0.85),
    )
    sites = create_flat_sites(table)
    corrected = update_sites(table, sites, means, covariances[:1], index, sweeps=6).loglik
    sites[CONSTANT + 1 :] = 0
    uncorrected = update_sites(table, sites, means, covariances[:1], index, sweeps=0).loglik
    weights = oracles.compute_joint_weights(
        log_likelihoods.swapaxes(0, 1), means.T, covariances[0], GRID.points
    )
    exact = np.log(weights.sum(axis=(1, 2)))
    assert np.abs(corrected - exact).mean() < 0.25 * np.abs(uncorrected - exact).mean()


def test_prior_beyond_the_grid_has_edge_mass_one():
    table, _ = build_table(1)
    means = np.resize([-500.0, 500.0], (1, PERSON_COUNT))
    posterior = update_sites(
        table, create_flat_sites(table), means, np.ones((1, 1, 1)), np.zeros(PERSON_COUNT, int)
    )
    is_observed = table.observed[:, :PERSON_COUNT]
    assert_allclose(posterior.low_edge_mass, is_observed & (means < 0))
    assert_allclose(posterior.high_edge_mass, is_observed & (means > 0))
