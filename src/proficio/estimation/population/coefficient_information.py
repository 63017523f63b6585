"""The observed information about the coefficients, which needs only posterior covariances.

Coefficients are those of the orthonormal basis, ordered by column and then by scale.
"""

import numpy as np

from proficio.estimation.integration.integral import ClusterEffects, Integral
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import Clusters, ModelSample, sum_basis_by_unit
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import get_tril_indices
from proficio.runtime.parallel import sum_chunks

# The basis is well conditioned, so above this many columns single precision is used: it keeps six
# digits and halves the time.
_MAX_DOUBLE_PRECISION_COLUMNS = 32
# With fewer columns than this and than pairs of scales, the columns' products are formed first.
_PRODUCT_COLUMN_LIMIT = 13
# Otherwise a block of columns is weighted for every pair, to about this many rows.
_BLOCK_ROW_COUNT, _BLOCK_SIZE_BOUNDS = 480, (4, 48)
_MIN_CHUNK_ROW_COUNT = 2048


def compute_coefficient_information(
    sample: ModelSample, population: PopulationParameters, integral: Integral
) -> Floats:
    """Return the information given all other parameters, of order basis_count x scale_count."""
    basis_count, scale_count = sample.basis_count, sample.scale_count
    check_limit(
        "parameters with standard errors", basis_count * scale_count, "Use fewer columns or scales."
    )
    effects = integral.cluster_effects
    curvature = integral.curvature if effects is None else effects.person_curvature
    information: Floats = np.empty((basis_count, scale_count, basis_count, scale_count))
    blocks = _sum_weighted_gram_matrices(sample, curvature)
    for first, second, block in zip(*get_tril_indices(scale_count), blocks, strict=True):
        information[:, first, :, second] = information[:, second, :, first] = block
    if population.shrinkage is not None:
        information[np.arange(basis_count), :, np.arange(basis_count)] += population.shrinkage
    information = information.reshape(basis_count * scale_count, -1)
    between = population.cluster_covariance
    if effects is not None and sample.clusters is not None and between is not None:
        information -= _compute_cluster_correction(sample, sample.clusters, effects, between)
    return information


def compute_cluster_cross_information(sample: ModelSample, curvature: Floats) -> Floats:
    """Return the information between the coefficients and each cluster's effects.

    `curvature` has shape (scale_count, scale_count, student_count), and the result
    (cluster_count, basis_count, scale_count, effect_count).
    """
    clusters = sample.clusters
    assert clusters is not None
    if clusters.design is not None:
        curvature = clusters.lift_gradient(curvature.transpose(2, 0, 1)).T
    weights = (curvature * clusters.within_weights).reshape(-1, sample.student_count)
    totals = sum_basis_by_unit(sample, weights, clusters.index, clusters.count)
    return totals.reshape(clusters.count, -1, *curvature.shape[:2])


def _sum_weighted_gram_matrices(sample: ModelSample, curvature: Floats) -> Floats:
    """Return basis' diag(weights x curvature[a, b]) basis for each pair of scales a >= b."""
    basis_count, pairs = sample.basis_count, get_tril_indices(sample.scale_count)
    dtype = np.float32 if basis_count > _MAX_DOUBLE_PRECISION_COLUMNS else np.float64
    block_size = int(np.clip(_BLOCK_ROW_COUNT // len(pairs[0]), *_BLOCK_SIZE_BOUNDS))

    def sum_chunk(start: int, stop: int) -> Floats:
        """Return at least the lower triangles, shape (basis_count, pair_count, basis_count)."""
        basis = sample.compute_basis(start, stop, dtype)
        columns = basis.T.copy()
        pair_weights: Floats = (curvature[*pairs, start:stop] * sample.weights[start:stop]).astype(
            dtype
        )
        if basis_count < min(len(pair_weights), _PRODUCT_COLUMN_LIMIT):
            return pair_weights @ (columns[:, None] * columns).mT
        sums = np.zeros((basis_count, len(pair_weights), basis_count), dtype)
        for first in range(0, basis_count, block_size):
            weighted, count = (
                columns[first : first + block_size, None] * pair_weights,
                first + block_size,
            )
            products = weighted.reshape(-1, stop - start) @ basis[:, :count]
            sums[first:count, :, :count] = products.reshape(*weighted.shape[:2], -1)
        return sums

    chunk_size = max(_MIN_CHUNK_ROW_COUNT, 2 * basis_count)
    sums = sum_chunks(sum_chunk, sample.student_count, chunk_size, "Standard errors").swapaxes(0, 1)
    return np.where(np.tri(basis_count, dtype=bool), sums, sums.mT)


def _compute_cluster_correction(
    sample: ModelSample, clusters: Clusters, effects: ClusterEffects, between: Floats
) -> Floats:
    """Return the information that is lost because the cluster effects are unknown."""
    curvature, covariance = effects.person_curvature, effects.covariance
    cross = compute_cluster_cross_information(sample, curvature)
    cross = cross.reshape(clusters.count, -1, cross.shape[-1])
    if clusters.design is not None:
        # The covariance must match `curvature`, because the correction cancels most of it.
        total = clusters.sum_within(clusters.lift_curvature(curvature.transpose(2, 0, 1)))
        covariance = np.linalg.solve(np.eye(len(between)) + between @ total, between[None])
    elif sample.scale_count == 1:
        # Nested quadrature gives each cluster's exact curvature. Use the variance that implies it.
        weighted_curvature = clusters.within_weights * curvature[0, 0]
        total = np.bincount(clusters.index, weighted_curvature, clusters.count)[:, None, None]
        implied = (total - effects.curvature) / (total**2 + 1e-300)
        covariance = np.clip(implied, covariance / 2, 2 * covariance)
    weighted_cross = cross @ (covariance * clusters.weights[:, None, None])
    return np.tensordot(weighted_cross, cross, axes=([0, 2], [0, 2]))
