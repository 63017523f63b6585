"""Integration over persons and the random effects that their cluster shares.

With Gaussian sites a cluster is one normal model, so expectation propagation carries over: a
person's prior includes the posterior of the effect given the other persons. For one scale, that
result only positions the nodes of an adaptive Gauss-Hermite rule for the exact nested integral.

Persons or clusters are on the first axis here, and vectors are columns: (count, scale_count, 1).
"""

from dataclasses import dataclass, replace

import numpy as np

from proficio.estimation.integration.expectation_propagation import SitePosterior, update_sites
from proficio.estimation.integration.integral import ClusterEffects, Integral
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import Clusters, ModelSample
from proficio.numerics.arrays import Floats
lazy from proficio.estimation.integration.nested_quadrature import (
    MAX_NESTED_TERM_COUNT,
    integrate_nested,
)

# A bound on the posterior of one scale's effect relative to its prior. Sites may have negative
# precision, which could otherwise make it improper.
_MIN_PRECISION_RATIO = 0.05


@dataclass(frozen=True)
class _QuadraticLoglik:
    """A log-likelihood of a shift u of the mean: value + gradient' u - u' curvature u / 2."""

    value: Floats
    gradient: Floats
    curvature: Floats

    def lift_to_effects(self, clusters: Clusters) -> _QuadraticLoglik:
        """Return each person's log-likelihood of the cluster's effects."""
        gradient = clusters.lift_gradient(self.gradient)
        return _QuadraticLoglik(self.value, gradient, clusters.lift_curvature(self.curvature))

    def sum_by_cluster(self, clusters: Clusters) -> _QuadraticLoglik:
        return _QuadraticLoglik(
            value=clusters.sum_within(self.value),
            gradient=clusters.sum_within(self.gradient),
            curvature=clusters.sum_within(self.curvature),
        )


def integrate_clusters(
    table: LikelihoodTable,
    sample: ModelSample,
    population: PopulationParameters,
    sites: Floats,
    *,
    sweeps: int = 1,
    posterior_weights: PosteriorWeights | None = None,
) -> Integral:
    """Integrate over persons and cluster effects. See `integrate_likelihood`."""
    clusters, between = sample.clusters, population.cluster_covariance
    assert clusters is not None and between is not None
    predicted = sample.predict_means(population.coefficients)
    within = population.covariance[sample.group_index if sample.group_count > 1 else [0]]
    is_nested = table.site_count == 1 and clusters.term_count <= MAX_NESTED_TERM_COUNT

    def expand_loglik(effect: Floats) -> tuple[_QuadraticLoglik, SitePosterior]:
        """Expand each person's log-likelihood at `effect`; the cumulant correction is local."""
        mean, covariances = sample.map_to_sites(predicted + effect[..., 0].T, population.covariance)
        posterior = update_sites(table, sites, mean, covariances, sample.group_index, sweeps=0)
        gradient, curvature = sample.map_to_scales(posterior.gradient, posterior.curvature)
        gradient, curvature = gradient.T[..., None], curvature.transpose(2, 0, 1)
        gradient_at_zero = gradient + _multiply_matrices(curvature, effect)
        value = posterior.loglik - 0.5 * ((gradient + gradient_at_zero) * effect).sum(axis=(1, 2))
        return _QuadraticLoglik(value, gradient_at_zero, curvature), posterior

    removed_weight = np.minimum(clusters.within_weights, 1)[:, None, None]
    effect: Floats = np.zeros((table.person_count, sample.scale_count, 1))
    for sweep in range(sweeps):
        person = expand_loglik(effect)[0].lift_to_effects(clusters)
        cluster = person.sum_by_cluster(clusters)
        effect_covariance = _compute_effect_covariance(between, cluster.curvature)
        effect = clusters.expand_effects(effect_covariance @ cluster.gradient)
        # The posterior of the effect without this person's own contribution.
        cavity_curvature = cluster.curvature[clusters.index] - removed_weight * person.curvature
        cavity_gradient = cluster.gradient[clusters.index] - removed_weight * person.gradient
        cavity_covariance = _compute_effect_covariance(between, cavity_curvature)
        cavity_mean = _multiply_matrices(cavity_covariance, cavity_gradient)
        prior_mean, prior_covariances = sample.map_to_sites(
            predicted + clusters.project_effects(cavity_mean)[..., 0].T,
            within + clusters.project_covariance(cavity_covariance),
        )
        is_final = sweep == sweeps - 1 and not is_nested
        site_posterior = update_sites(
            table,
            sites,
            prior_mean,
            prior_covariances,
            np.arange(table.person_count),
            posterior_weights=posterior_weights if is_final else None,
            person_weights=sample.weights,
        )

    person, conditional = expand_loglik(effect)
    cluster = person.lift_to_effects(clusters).sum_by_cluster(clusters)
    effect_covariance = _compute_effect_covariance(between, cluster.curvature)
    effect_mean = effect_covariance @ cluster.gradient
    sign, log_determinant = np.linalg.slogdet(np.eye(len(between)) + between @ cluster.curvature)
    exponent = (cluster.gradient * effect_mean).sum(axis=(1, 2))
    logliks = cluster.value + 0.5 * (exponent - log_determinant)
    effects = ClusterEffects(
        mean=effect_mean[..., 0],
        covariance=effect_covariance,
        gradient=(cluster.gradient - cluster.curvature @ effect_mean)[..., 0],
        curvature=cluster.curvature - cluster.curvature @ effect_covariance @ cluster.curvature,
        person_curvature=person.curvature.transpose(1, 2, 0),
    )

    # Average each person's conditional moments over the posterior of the effect.
    effect = clusters.expand_effects(effect_mean)
    effect_covariance = clusters.project_covariance(effect_covariance[clusters.index])
    gradient = person.gradient - _multiply_matrices(person.curvature, effect)
    curvature = person.curvature - _multiply_matrices(
        _multiply_matrices(person.curvature, effect_covariance), person.curvature
    )
    prior_share = np.eye(sample.scale_count) - _multiply_matrices(within, person.curvature)
    covariance = _multiply_matrices(
        prior_share, within + _multiply_matrices(effect_covariance, prior_share.mT)
    )
    integral = Integral(
        loglik=float(clusters.weights @ logliks) if (sign > 0).all() else -np.inf,
        predicted=predicted,
        gradient=gradient[..., 0].T,
        curvature=curvature.transpose(1, 2, 0),
        mean=predicted + (effect + _multiply_matrices(within, gradient))[..., 0].T,
        variance=np.diagonal(covariance, axis1=1, axis2=2).T,
        # The grid must resolve the posteriors conditional on the effect, which are the narrower.
        site_posterior=replace(site_posterior, variance=conditional.variance),
        cluster_effects=effects,
    )
    if not is_nested or not np.isfinite(integral.loglik):
        return integral
    return integrate_nested(table, sample, population, integral, posterior_weights)


def _compute_effect_covariance(between: Floats, curvature: Floats) -> Floats:
    """Return (between^-1 + curvature)^-1 without inverting `between`."""
    if len(between) == 1:
        return between / np.maximum(1 + between * curvature, _MIN_PRECISION_RATIO)
    if len(between) == 2:
        # By the Cayley-Hamilton theorem. LAPACK is slow on stacks of such small matrices.
        (a, b), (_, d) = curvature.transpose(1, 2, 0)
        prior_determinant = between[0, 0] * between[1, 1] - between[0, 1] ** 2
        adjugate = np.stack([d, -b, -b, a], axis=1).reshape(-1, 2, 2)
        trace = curvature.reshape(-1, 4) @ between.ravel()
        determinant = 1 + trace + prior_determinant * (a * d - b * b)
        return np.asarray((between + prior_determinant * adjugate) / determinant[:, None, None])
    return np.linalg.solve(np.eye(len(between)) + between @ curvature, between[None])


def _multiply_matrices(left: Floats, right: Floats) -> Floats:
    # NumPy's matrix product is slow on stacks of 1 x 1 matrices.
    return left * right if left.shape[-1] == 1 else left @ right
