import numpy as np
import pytest
from kernel_inputs import simulate_priors, simulate_responses
from numpy.testing import assert_allclose
from numpy_kernels import expectation_propagation as numpy_version

from proficio.estimation.grid import Grid
from proficio.estimation.integration.posterior import run_expectation_propagation
from proficio.estimation.measurement.likelihood_table import build_likelihood_table
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.covariance_information import compute_covariance_information
from proficio.estimation.sample import ModelSample

PERSON_COUNT = 45


@pytest.mark.parametrize(
    "loadings",
    [np.eye(1), np.eye(3), np.array([[1.0, 0], [0, 1], [1, 1]])],
    ids=["1", "3", "2 on 3 sites"],
)
def test_covariance_information_matches_numpy(loadings):
    (site_count, scale_count), generator = loadings.shape, np.random.default_rng(0)
    simulated = simulate_responses(PERSON_COUNT, site_count)
    table = build_likelihood_table(Grid(-9, 9, 81), simulated.responses, simulated.items)
    _, covariances, group_index = simulate_priors(PERSON_COUNT, scale_count, correlation=0.7)
    sample = ModelSample(
        model_matrix=generator.normal(size=(PERSON_COUNT, 2)),
        basis_transform=np.eye(2),
        weights=generator.uniform(0.5, 2, PERSON_COUNT),
        group_index=group_index,
        group_count=2,
        loadings=loadings,
    )
    population = PopulationParameters(np.full((2, scale_count), 0.2), covariances)
    integral = run_expectation_propagation(table, sample, population).integral
    cross, among = compute_covariance_information(sample, population, integral)

    expected_cross, expected_among = np.zeros_like(cross), np.zeros_like(among)
    sites = integral.site_posterior
    for person, (group, weight) in enumerate(zip(group_index, sample.weights, strict=True)):
        with_mean, with_covariance = numpy_version.compute_covariance_information(
            gradient=integral.gradient[:, person],
            curvature=integral.curvature[..., person],
            third=sites.third_derivative[:, person],
            fourth=sites.fourth_derivative[:, person],
            variance=sites.variance[:, person],
            loadings=loadings,
            covariance=covariances[group],
        )
        expected_cross[group] += weight * np.kron(sample.model_matrix[person, :, None], with_mean)
        expected_among[group] += weight * with_covariance
    assert_allclose(cross, expected_cross, rtol=0, atol=1e-11)
    assert_allclose(among, expected_among, rtol=0, atol=1e-11)
