"""Starting values for the covariances of a normal population."""

import numpy as np

from proficio.estimation.integration.integral import Integral
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.matrices import (
    compute_symmetric_root,
    contract_vech_products,
    get_tril_indices,
    get_vech_multiplicity,
    make_positive_definite,
    map_eigenvalues,
    unvech,
    vech,
)

# The starting covariance: a common and a scale-specific share, and the clusters' relative size.
_COMMON_SHARE, _SPECIFIC_SHARE, _CLUSTER_RATIO = 0.7, 0.3, 0.25
_SLOPE_RATIO = 0.2  # the starting variance of a random slope, relative to the intercept's
# Bounds on the factor by which a scoring step changes the variance in any direction.
_VARIANCE_RATIO_BOUNDS = (0.1, 4.0)
_MIN_VARIANCE = 1e-12


def build_initial_covariances(
    sample: ModelSample, units: Floats, scale_kinds: Ints
) -> list[Floats]:
    """Return the matrices of each level, with residual SDs `units`, shape (scale_count,).

    Only scales with equal `scale_kinds` start correlated.
    """
    covariance = np.outer(units, units) * (
        _COMMON_SHARE * np.equal.outer(scale_kinds, scale_kinds)
        + _SPECIFIC_SHARE * np.eye(sample.scale_count)
    )
    covariances = [np.array([covariance] * sample.group_count)]
    if sample.clusters is not None:
        term_ratios = np.r_[1, np.full(sample.clusters.term_count - 1, _SLOPE_RATIO)]
        covariances.append(np.kron(np.diag(_CLUSTER_RATIO * term_ratios), [covariance]))
    return covariances


def rescore_covariances(
    sample: ModelSample,
    integral: Integral,
    covariances: Floats,
    mean_change: Floats,
    adjustments: Floats | float = 0.0,
) -> Floats:
    """Return the groups' `covariances` after one step of Fisher scoring in their elements.

    The log-likelihood is nearly quadratic in the elements, whereas a step in the roots can at most
    halve a small eigenvalue's root. `mean_change` is the simultaneous step in the prior means,
    and `adjustments` are the gradients of any linear terms in the covariances.
    """
    size, curvature = sample.scale_count, integral.curvature
    scores = integral.gradient - np.einsum("abn,bn->an", curvature, mean_change)
    gradient = sample.sum_outer_products(scores) - sample.sum_by_group(curvature)
    gradient += 2 * adjustments
    products = sample.sum_outer_products(curvature[*get_tril_indices(size)])
    information = make_positive_definite(contract_vech_products(products, size))
    step = np.linalg.solve(information, (vech(gradient) * get_vech_multiplicity(size))[..., None])
    root = compute_symmetric_root(covariances, _MIN_VARIANCE)
    inverse = np.linalg.inv(root)
    ratio = map_eigenvalues(
        inverse @ unvech(step[..., 0], size) @ inverse,
        lambda changes: np.clip(1 + changes, *_VARIANCE_RATIO_BOUNDS),
    )
    return root @ ratio @ root
