"""The terms whose coefficients vary over clusters, and the checks that the data identify them."""

import numpy as np

from proficio.errors import ProficioError, format_values
from proficio.estimation.sample import Clusters, ModelSample
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats
from proficio.numerics.basis import build_orthonormal_basis
from proficio.numerics.matrices import unvech
lazy from proficio.numerics.grouped import sum_by_group

_RANK_TOLERANCE = 1e-9


def check_random_terms(sample: ModelSample, terms: tuple[str, ...], cluster: str) -> None:
    """Raise `ProficioError` unless the clusters identify the covariance of the random `terms`."""
    clusters, is_fitted = sample.clusters, sample.weights > 0
    if clusters is None or clusters.design is None:
        return
    check_limit("random terms", len(terms), "Use fewer random slopes.")
    basis = build_orthonormal_basis(clusters.design, is_fitted.astype(float))
    for term, reason in basis.describe_dropped_columns(terms).items():
        raise ProficioError(f"The random term {term} is {reason}. Remove it from the random part.")
    _check_variation(clusters, sample.weights, terms, cluster)
    if (cluster_count := len(np.unique(clusters.index[is_fitted]))) <= len(terms):
        raise ProficioError(
            f"{len(terms)} random terms need more than {cluster_count} clusters of {cluster}. Use "
            "an interaction with the cluster variable instead."
        )
    if not _is_covariance_identified(sample, clusters.design @ basis.transform):
        raise ProficioError(
            f"The clusters of {cluster} do not identify the covariance of {format_values(terms)}: "
            "too few have enough students who differ in those terms. Use fewer random terms."
        )


def _check_variation(
    clusters: Clusters, weights: Floats, terms: tuple[str, ...], cluster: str
) -> None:
    """Reject a slope on a variable that is constant within every cluster."""
    index, design = clusters.index[weights > 0], clusters.term_matrix[weights > 0]
    cluster_rows = np.zeros((clusters.count, len(terms)))
    cluster_rows[index] = design
    is_constant = (design == cluster_rows[index]).all(axis=0) & (np.ptp(design, axis=0) > 0)
    if is_constant.any():
        raise ProficioError(
            f"{format_values(np.array(terms)[is_constant])} does not vary within any cluster of "
            f"{cluster}, so it has no slope there. Put it in the fixed part only."
        )


def _is_covariance_identified(sample: ModelSample, basis: Floats) -> bool:
    """Whether the students' covariances are one-to-one in the two levels' variance parameters.

    They are linear in those parameters, so the Gram matrix of that map must be regular.
    """
    assert sample.clusters is not None
    is_fitted, size = sample.weights > 0, basis.shape[1]
    products = basis[is_fitted, :, None] * basis[is_fitted, None]
    directions = unvech(np.eye(size * (size + 1) // 2), size)
    grams = sum_by_group(sample.clusters.index[is_fitted], products, sample.clusters.count)
    weighted = directions @ grams[:, None]
    between = np.einsum("cmab,clba->ml", weighted, weighted, optimize=True)
    group_index = sample.group_index[is_fitted]
    group_grams = sum_by_group(group_index, products, sample.group_count)
    cross = np.einsum("gab,mab->gm", group_grams, directions)
    # The Schur complement removes what the residual variances can reproduce.
    remainder = between - cross.T @ (cross / np.bincount(group_index)[:, None])
    return bool(np.linalg.eigvalsh(remainder)[0] > _RANK_TOLERANCE * np.abs(between).max())
