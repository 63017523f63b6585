"""Plausible values: errors in the coefficients, then cluster effects, then each person's theta.

Coefficient errors are in the orthonormal basis, with shape (draw_count, basis_count, scale_count).
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from proficio.estimation.integration.integral import Integral
from proficio.estimation.integration.posterior import ConvergedPosterior
from proficio.estimation.integration.registry import create_integrator
from proficio.estimation.integration.residual_integrators import PersonPriors
from proficio.estimation.measurement.likelihood_table import pad_to_blocks
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.coefficient_information import compute_cluster_cross_information
from proficio.estimation.residuals import ResidualDistribution
from proficio.estimation.sample import ModelSample
from proficio.estimation.sampling.exact_sites import absorb_exact_sites
from proficio.estimation.sampling.sampler import choose_pair_counts, sample_posterior
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import (
    compute_scaled_root,
    compute_symmetric_root,
)
from proficio.runtime.parallel import map_chunks
from proficio.runtime.simd import LANE_COUNT
from proficio.runtime.simd_math import RANDOM_STATE_SIZE

# Clip the change in a predicted mean to this many total SDs, so that weakly identified
# coefficients cannot give extreme PVs.
_MAX_MEAN_SHIFT = 2.5
_VECTOR_DRAWS_PER_CHUNK = 8_000  # blocks x draws x sites


def draw_theta(
    posterior: ConvergedPosterior,
    sample: ModelSample,
    population: PopulationParameters,
    coefficient_errors: Floats,
    exact: bool,
    generator: np.random.Generator,
    store_draws: Callable[[slice, Floats], None],
    shapes: Sequence[ResidualDistribution] | None = None,
) -> None:
    """Draw theta once for each of the `coefficient_errors`.

    With `exact`, draws come from the exact posterior, and otherwise from its normal approximation.
    `store_draws(persons, theta)` is called for each chunk of persons, possibly on several threads,
    with shape (draw_count, scale_count, chunk_person_count). `shapes` has each draw's
    residual distribution, by default the population's.
    """
    table, integral = posterior.likelihood_table, posterior.integral
    draw_count, scale_count = len(coefficient_errors), sample.scale_count
    block_count, site_count = len(table.values), table.site_count
    # Each person has a random stream, so the draws do not depend on the chunks or the threads.
    state_shape = (block_count, RANDOM_STATE_SIZE, LANE_COUNT)
    random_states = generator.integers(1, 2**64, state_shape, dtype=np.uint64)
    effects = _draw_cluster_effects(sample, integral, coefficient_errors, generator)

    column_errors = (sample.basis_transform @ coefficient_errors).swapaxes(1, 2)
    column_errors = column_errors.reshape(draw_count * scale_count, -1)
    residual_variance = population.covariance[: sample.group_count].max(axis=0).diagonal()
    total_sd = np.sqrt(residual_variance + integral.predicted.var(axis=1))
    max_shift = _MAX_MEAN_SHIFT * total_sd[:, None]
    pair_counts = choose_pair_counts(posterior.sites, integral.site_posterior.variance) * exact

    def compute_means(persons: slice) -> Floats:
        """Return the prior means, shape (draw_count, scale_count, len(persons))."""
        means = column_errors @ sample.model_matrix[persons].T
        means = means.reshape(draw_count, scale_count, -1)
        if max(means.max(), -means.min()) > max_shift.min():
            np.clip(means, -max_shift, max_shift, out=means)
        means += integral.predicted[:, persons]
        if effects is not None and sample.clusters is not None:
            means += sample.clusters.select_students(persons).expand_effects(effects).T
        return means

    component_share, offsets = create_integrator(population).get_component_share(), None
    if component_share < 1:
        offsets = np.empty((draw_count, scale_count, table.person_count))
        for draw, means in enumerate(compute_means(slice(None))):
            drawn = population if shapes is None else replace(population, residuals=shapes[draw])
            priors = PersonPriors(means, population.covariance, sample.group_index)
            offsets[draw] = create_integrator(drawn).draw_component(table, priors, generator)
    covariances = population.covariance * component_share
    prior = absorb_exact_sites(posterior, sample, covariances)

    def draw_chunk(start: int, stop: int) -> None:
        persons = slice(start * LANE_COUNT, min(stop * LANE_COUNT, table.person_count))
        means = compute_means(persons)
        if offsets is not None:
            means += offsets[..., persons]
        site_means = prior.update_means(sample.map_to_sites(means, covariances)[0], persons)
        draws = sample_posterior(
            table,
            prior.sites,
            range(start, stop),
            prior_means=pad_to_blocks(site_means) if means.shape[2] % LANE_COUNT else site_means,
            prior_covariances=prior.covariances,
            covariance_index=prior.covariance_index,
            random_states=random_states,
            pair_counts=pair_counts,
        )
        store_draws(persons, draws[:, :scale_count, : means.shape[2]])

    chunk_size = max(1, _VECTOR_DRAWS_PER_CHUNK // (draw_count * site_count))
    map_chunks(draw_chunk, block_count, chunk_size, "Drawing plausible values")


def _draw_cluster_effects(
    sample: ModelSample,
    integral: Integral,
    coefficient_errors: Floats,
    generator: np.random.Generator,
) -> Floats | None:
    """Draw the effects given the coefficients, shape (cluster_count, effect_count, draw_count).

    The posterior mean of an effect partly offsets the error in its persons' predictions.
    """
    effects = integral.cluster_effects
    if effects is None:
        return None
    cross_information = compute_cluster_cross_information(sample, effects.person_curvature)
    gradient_loss = np.tensordot(cross_information, coefficient_errors, ([1, 2], [1, 2]))
    noise = generator.standard_normal(gradient_loss.shape)
    means = effects.mean[..., None] - effects.covariance @ gradient_loss
    if sample.clusters is not None and sample.clusters.design is not None:
        # The terms' units may differ by many orders of magnitude.
        return means + np.array(list(map(compute_scaled_root, effects.covariance))).mT @ noise
    return means + compute_symmetric_root(effects.covariance) @ noise
