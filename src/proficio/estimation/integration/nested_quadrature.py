"""The exact integral over a cluster's effects for one scale, by adaptive Gauss-Hermite quadrature.

A person's likelihood depends on the effects only through one number, the *shift* of the mean. With
several random terms it is therefore computed at a few shifts, and interpolated to the many nodes.

Arrays have a first axis of nodes or shifts, and then one of clusters or persons.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Self, override

import numpy as np

from proficio.estimation.integration.expectation_propagation import SitePosterior
from proficio.estimation.integration.gaussian_sites import create_flat_sites
from proficio.estimation.integration.integral import ClusterEffects, Integral
from proficio.estimation.integration.registry import create_integrator
from proficio.estimation.integration.residual_integrators import (
    PersonPriors,
    compute_mixture_moments,
)
from proficio.estimation.measurement.likelihood_table import LikelihoodTable
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import Clusters, ModelSample
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import compute_scaled_root, compute_symmetric_root

# The values of effect variance x person curvature that separate the orders of the rule.
_ORDER_THRESHOLDS = (0.035, 0.11, 0.2, 0.5)
# The orders for each number of random terms. With more terms, expectation propagation stands alone.
_QUADRATURE_ORDERS = frozendict({1: (5, 7, 11, 21, 41), 2: (3, 4, 5, 9, 15), 3: (3, 3, 3, 5, 7)})
MAX_NESTED_TERM_COUNT = max(_QUADRATURE_ORDERS)
# The number of shifts to interpolate between, for each order. Wider posteriors use every node.
_SHIFT_COUNTS = (5, 5, 7, None, None)
_MAX_NODE_CELL_COUNT = 20_000_000  # nodes x persons, which bounds the memory without interpolation
_MIN_VARIANCE_RATIO = 1e-12  # of an effect's posterior to its prior
_MIN_SHIFT_SD = 1e-12


@dataclass(frozen=True)
class _Shifts:
    """The shifts at which each person's likelihood is computed: here, one for each node."""

    values: Floats

    def evaluate_at_nodes(self, values: Floats) -> Floats:
        """Map a function's `values` at the shifts to its values at the nodes."""
        return values

    def compute_weights(self, probabilities: Floats) -> Floats:
        """Return the shifts' weights that give the same means as the nodes' `probabilities`."""
        return probabilities


@dataclass(frozen=True)
class _InterpolatedShifts(_Shifts):
    """`positions` are the nodes' shifts, standardised so that `values` are Gauss-Hermite nodes."""

    positions: Floats

    @classmethod
    def from_nodes(cls, node_shifts: Floats, log_weights: Floats, count: int) -> Self:
        weights = np.exp(log_weights)
        mean = weights @ node_shifts
        deviations = node_shifts - mean
        sd = np.maximum(np.sqrt(weights @ deviations**2), _MIN_SHIFT_SD)
        return cls(mean + sd * _get_hermite_rule(count, 1)[0], deviations / sd)

    @override
    def evaluate_at_nodes(self, values: Floats) -> Floats:
        coefficients = _get_interpolation_matrix(len(values)) @ values
        result = self.positions * coefficients[-1]
        for coefficient in coefficients[-2:0:-1]:
            result += coefficient
            result *= self.positions
        return result + coefficients[0]

    @override
    def compute_weights(self, probabilities: Floats) -> Floats:
        moments, terms = np.empty_like(self.values), probabilities.copy()
        for moment in moments:
            terms.sum(axis=0, out=moment)
            terms *= self.positions
        return _get_interpolation_matrix(len(moments)).T @ moments


def integrate_nested(
    table: LikelihoodTable,
    sample: ModelSample,
    population: PopulationParameters,
    approximation: Integral,
    posterior_weights: PosteriorWeights | None,
) -> Integral:
    """Integrate on nodes that are fitted to each cluster's posterior in `approximation`."""
    clusters, effects = sample.clusters, approximation.cluster_effects
    between = population.cluster_covariance
    assert clusters is not None and effects is not None and between is not None
    level = clusters.rule_level
    if level is None:
        level = _choose_rule_level(clusters, effects)
    node_effects, log_node_weights, shifts = _locate_nodes(clusters, effects, between, level)

    def condition_on_shift(shift: Floats, person_weights: Floats | None = None) -> SitePosterior:
        priors = PersonPriors(
            approximation.predicted + shift, population.covariance, sample.group_index
        )
        return create_integrator(population).integrate_persons(
            table,
            create_flat_sites(table),
            priors,
            posterior_weights=None if person_weights is None else posterior_weights,
            person_weights=person_weights,
        )

    logliks, gradients, curvatures, means, variances = np.empty((5, *shifts.values.shape))
    residual_scores = []
    for index, shift in enumerate(shifts.values):
        conditional = condition_on_shift(shift)
        logliks[index] = conditional.loglik
        gradients[index], curvatures[index] = conditional.gradient[0], conditional.curvature[0, 0]
        means[index], variances[index] = conditional.mean[0], conditional.variance[0]
        residual_scores.append(conditional.residual_scores)

    log_joint = log_node_weights + clusters.sum_within(shifts.evaluate_at_nodes(logliks).T).T
    log_maximum = log_joint.max(axis=0)
    cluster_probabilities = np.exp(log_joint - log_maximum)
    normalizer = cluster_probabilities.sum(axis=0)
    cluster_probabilities /= normalizer
    probabilities = shifts.compute_weights(cluster_probabilities[:, clusters.index])
    if posterior_weights is not None:
        for shift, shift_probabilities in zip(shifts.values, probabilities, strict=True):
            condition_on_shift(shift, shift_probabilities * sample.weights)

    person_curvature = (probabilities * curvatures).sum(axis=0)
    by_person = np.ascontiguousarray(shifts.evaluate_at_nodes(gradients).T)
    node_gradients = np.stack(
        [clusters.sum_within(by_person * term[:, None]).T for term in clusters.term_matrix.T], 2
    )
    effect_mean, effect_covariance = _compute_node_moments(cluster_probabilities, node_effects)
    effect_gradient, gradient_spread = _compute_node_moments(cluster_probabilities, node_gradients)
    effect_curvature = clusters.sum_within(clusters.lift_curvature(person_curvature[:, None, None]))
    gradient, hessian = compute_mixture_moments(probabilities, gradients, -curvatures)
    mean, variance = compute_mixture_moments(probabilities, means, variances)
    mean_scores = sum(map(np.multiply, probabilities, residual_scores, strict=True), np.zeros(()))
    return replace(
        approximation,
        loglik=float(clusters.weights @ (log_maximum + np.log(normalizer))),
        gradient=gradient[None],
        curvature=-hessian[None, None],
        mean=mean[None],
        variance=variance[None],
        site_posterior=replace(approximation.site_posterior, residual_scores=mean_scores),
        cluster_effects=ClusterEffects(
            mean=effect_mean,
            covariance=effect_covariance,
            gradient=effect_gradient,
            curvature=effect_curvature - gradient_spread,
            person_curvature=person_curvature[None, None],
            rule_level=level,
        ),
    )


def _choose_rule_level(clusters: Clusters, effects: ClusterEffects) -> int:
    """Return an index into `_QUADRATURE_ORDERS` and `_SHIFT_COUNTS`."""
    # More nodes are needed where an effect's SD is large relative to a person's likelihood.
    variances = clusters.project_covariance(effects.covariance[clusters.index])[:, 0, 0]
    sizes = np.maximum(np.bincount(clusters.index, minlength=clusters.count), 1)
    relative_variance = np.bincount(clusters.index, variances, clusters.count) / sizes
    typical_variance = np.mean(relative_variance**4) ** 0.25 * effects.person_curvature.max()
    orders = _QUADRATURE_ORDERS[clusters.term_count]
    level = int(np.searchsorted(_ORDER_THRESHOLDS, typical_variance))
    while (
        _SHIFT_COUNTS[level] is None
        and clusters.term_count > 1
        and orders[level] ** clusters.term_count * len(clusters.index) > _MAX_NODE_CELL_COUNT
    ):
        level -= 1
    return level


def _locate_nodes(
    clusters: Clusters, effects: ClusterEffects, between: Floats, level: int
) -> tuple[Floats, Floats, _Shifts]:
    """Return each cluster's effects at each node, the node's log prior weight, and the shifts."""
    order = _QUADRATURE_ORDERS[clusters.term_count][level]
    z, log_weights = _get_hermite_rule(order, clusters.term_count)
    # The effects are standardized @ root, which is well defined even if `between` is singular.
    root = compute_scaled_root(between)
    variance_ratio = np.eye(len(root)) - root @ effects.curvature @ root.T
    posterior_root = compute_symmetric_root(variance_ratio, _MIN_VARIANCE_RATIO)
    standardized = effects.gradient @ root.T + np.tensordot(z, posterior_root, ([1], [1]))
    log_ratio = ((z[:, None] ** 2 - standardized**2) / 2).sum(axis=2)
    log_volume = np.linalg.slogdet(posterior_root).logabsdet
    node_effects = standardized @ root
    shifts = _Shifts(np.zeros((len(z), len(clusters.index))))
    for term_effects, term in zip(node_effects.T.mT, clusters.term_matrix.T, strict=True):
        np.add(shifts.values, term_effects[:, clusters.index] * term, out=shifts.values)
    if clusters.term_count > 1 and (shift_count := _SHIFT_COUNTS[level]):
        shifts = _InterpolatedShifts.from_nodes(shifts.values, log_weights, shift_count)
    return node_effects, log_weights[:, None] + log_volume + log_ratio, shifts


@cache
def _get_hermite_rule(order: int, dimension_count: int) -> tuple[Floats, Floats]:
    """Return the nodes and log weights of the product rule for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    indices = np.array(list(product(range(order), repeat=dimension_count)))
    return nodes[indices], np.log(weights / weights.sum())[indices].sum(axis=1)


@cache
def _get_interpolation_matrix(count: int) -> Floats:
    """Return the map from a polynomial's values at `count` Hermite nodes to its coefficients."""
    return np.linalg.inv(np.vander(_get_hermite_rule(count, 1)[0][:, 0], increasing=True))


def _compute_node_moments(probabilities: Floats, values: Floats) -> tuple[Floats, Floats]:
    """Return each cluster's mean and covariance of `values` (node, cluster, term)."""
    mean = np.einsum("qc,qcr->cr", probabilities, values)
    deviations = values - mean
    return mean, np.einsum("qcr,qcs->crs", probabilities[..., None] * deviations, deviations)
