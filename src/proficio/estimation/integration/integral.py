"""The marginal likelihood of a sample with its derivatives, computed for independent persons."""

from dataclasses import dataclass

from proficio.estimation.integration.expectation_propagation import SitePosterior
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats
lazy from proficio.estimation.integration.registry import create_integrator
lazy from proficio.estimation.integration.residual_integrators import PersonPriors


@dataclass(frozen=True)
class ClusterEffects:
    """The posterior of each cluster's effects: one for each random term and scale.

    Attributes:
        mean: Shape (cluster_count, effect_count).
        covariance: Shape (cluster_count, effect_count, effect_count).
        gradient: Of the cluster's log-likelihood in the effect's prior mean, shaped as `mean`.
        curvature: The corresponding negative Hessian, shaped as `covariance`.
        person_curvature: `Integral.curvature` conditional on the effect, in the same shape.
        rule_level: The accuracy level of `nested_quadrature`, if that was used.
    """

    mean: Floats
    covariance: Floats
    gradient: Floats
    curvature: Floats
    person_curvature: Floats
    rule_level: int | None = None


@dataclass(frozen=True)
class Integral:
    """The result of integrating over theta. Arrays are (scale_count, person_count) unless stated.

    Attributes:
        loglik: The weighted sum of the marginal log-likelihoods.
        predicted: The prior means, without cluster effects.
        gradient: Of the log-likelihood in each person's prior mean, for a unit of weight.
        curvature: The corresponding negative Hessian, (scale_count, scale_count, person_count).
        mean: The posterior means.
        variance: The posterior variances.
        site_posterior: The posterior by site, not by scale.
    """

    loglik: float
    predicted: Floats
    gradient: Floats
    curvature: Floats
    mean: Floats
    variance: Floats
    site_posterior: SitePosterior
    cluster_effects: ClusterEffects | None = None


def integrate_persons(
    table: LikelihoodTable,
    sample: ModelSample,
    population: PopulationParameters,
    sites: Floats,
    *,
    sweeps: int = 1,
    posterior_weights: PosteriorWeights | None = None,
) -> Integral:
    """Integrate over independent persons. See `integrate_likelihood`."""
    predicted = sample.predict_means(population.coefficients)
    posterior = create_integrator(population).integrate_persons(
        table,
        sites,
        PersonPriors(*sample.map_to_sites(predicted, population.covariance), sample.group_index),
        sweeps=sweeps
        if table.tabulated_site_count > 1
        else 1,  # one site is exact after one update
        posterior_weights=posterior_weights,
        person_weights=sample.weights,
    )
    gradient, curvature = sample.map_to_scales(posterior.gradient, posterior.curvature)
    return Integral(
        loglik=float(sample.weights @ posterior.loglik),
        predicted=predicted,
        gradient=gradient,
        curvature=curvature,
        mean=posterior.mean[: sample.scale_count],
        variance=posterior.variance[: sample.scale_count],
        site_posterior=posterior,
    )
