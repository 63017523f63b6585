"""The observed information of one group with random intercepts. See docs/derivation.md.

Given a cluster's effect u, the students are independent. Louis's identity adds the terms in the
posterior of u, which is treated as normal. Differencing the gradient needs no such approximation,
but takes one evaluation for each element of both covariances.
"""

from dataclasses import replace

import numpy as np

from proficio.estimation.population.base import PopulationState
from proficio.estimation.population.coefficient_information import compute_cluster_cross_information
from proficio.estimation.population.covariance_information import compute_covariance_information
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import (
    contract_vech_products,
    get_vech_basis,
    get_vech_multiplicity,
    vech,
)


def compute_cluster_information(state: PopulationState) -> tuple[Floats, Floats]:
    """Return two blocks of the information of the residual and then the clusters' vech(covariance).

    Returns:
        Their information with the basis coefficients, shape (coefficient_count, 2 x element_count),
        and that among them, shape (2 x element_count, 2 x element_count).
    """
    sample, effects = state.sample, state.integral.cluster_effects
    clusters, size = sample.clusters, sample.scale_count
    assert clusters is not None and effects is not None
    conditional = replace(state.integral, curvature=effects.person_curvature)
    [cross], [within] = compute_covariance_information(sample, state.population, conditional)
    cross, effect_cross = np.vsplit(cross, [sample.basis_count * size])
    effect_cross = effect_cross.reshape(clusters.count, size, -1)
    coefficient_cross = compute_cluster_cross_information(sample, effects.person_curvature)
    coefficient_cross = coefficient_cross.reshape(clusters.count, -1, size)

    between_cross = np.zeros_like(cross)
    mixed, between_products = np.zeros((2, *within.shape))
    basis, order = get_vech_basis(size), np.argsort(clusters.index, kind="stable")
    members = np.split(order, np.bincount(clusters.index, minlength=clusters.count).cumsum()[:-1])
    for cluster in np.flatnonzero(clusters.weights):
        rows, weight = members[cluster], clusters.weights[cluster]
        covariance, within_weights = effects.covariance[cluster], clusters.within_weights[rows]
        curvatures = effects.person_curvature[..., rows].transpose(2, 0, 1)
        traces, trace_terms = _compute_trace_terms(curvatures, within_weights, covariance)
        weighted_cross = effect_cross[cluster]  # includes `weight`
        within += weight * trace_terms - weighted_cross.T @ covariance @ weighted_cross / weight
        cross -= coefficient_cross[cluster] @ covariance @ weighted_cross

        # The blocks of the clusters' covariance.
        gradient, curvature = effects.gradient[cluster], effects.curvature[cluster]
        prior_share = np.eye(size) - covariance @ (curvatures.T @ within_weights)
        mean_change = prior_share @ basis @ gradient
        between_cross += weight * coefficient_cross[cluster] @ mean_change.T
        mixed += mean_change @ weighted_cross
        mixed -= weight / 2 * vech(prior_share @ basis @ prior_share.T) @ traces
        factor = vech(np.outer(gradient, gradient) - curvature / 2)
        between_products += weight * np.outer(vech(curvature), factor)
    between = contract_vech_products(between_products, size)
    return np.hstack([cross, between_cross]), np.block([[within, mixed.T], [mixed, between]])


def _compute_trace_terms(
    curvatures: Floats, weights: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Return trace(B^E F), and the terms of the residual covariance's information in K alone.

    `curvatures` has the W of one cluster's students on its first axis, and `covariance` is K.
    """
    size, weighted = len(covariance), vech(curvatures).T * weights
    traces = contract_vech_products(weighted @ vech(curvatures), size)
    changes = traces / get_vech_multiplicity(size)
    squares = contract_vech_products(np.outer(vech(covariance), vech(covariance)), size)
    lost = contract_vech_products(weighted @ vech(curvatures @ covariance @ curvatures), size)
    return traces, lost - changes @ squares @ changes.T / 2
