"""The observed information of vech(covariance) for each group's matrix. See docs/derivation.md.

It needs the third and fourth derivatives of each site's log marginal likelihood. It is exact for
one site; for several it includes the leading term of `cumulant_correction`.
"""

from functools import partial

import numpy as np

from proficio.estimation.integration.cumulant_correction import damp_derivatives
from proficio.estimation.integration.integral import Integral
from proficio.estimation.measurement.likelihood_table import pad_to_blocks
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints, allocate_aligned
from proficio.numerics.grouped import sum_by_group
from proficio.numerics.matrices import contract_vech_products, get_tril_indices
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.parallel import sum_chunks
from proficio.runtime.simd import LANE_COUNT, broadcast, load, round_up_to_lanes, store

# The size of a chunk's arrays of factors, and the minimum number of students in a chunk.
_CHUNK_CELL_COUNT, _MIN_CHUNK_SIZE = 60_000, 48
# With more sites the product dominates the cost. Single precision halves that, and its error is far
# below that of the expansion.
_MAX_DOUBLE_PRECISION_SITES = 8
_UNROLLED_ELEMENTS = 4


def compute_covariance_information(
    sample: ModelSample, population: PopulationParameters, integral: Integral
) -> tuple[Floats, Floats]:
    """Return two blocks of the observed information, for independent students.

    Returns:
        The information between the basis coefficients and each group's vech(covariance), shape
        (group_count, coefficient_count, element_count), and that within each vech, shape
        (group_count, element_count, element_count). With clusters, their effects follow the
        coefficients, in the order (cluster_count, scale_count).
    """
    (site_count, scale_count), sites = sample.loadings.shape, integral.site_posterior
    element_count = scale_count * (scale_count + 1) // 2
    loadings = np.ascontiguousarray(sample.loadings)
    dtype = np.float32 if site_count > _MAX_DOUBLE_PRECISION_SITES else np.float64

    def sum_chunk(members: Ints | None, covariance: Floats, start: int, stop: int) -> Floats:
        students = slice(start, stop) if members is None else members[start:stop]
        padded_count = round_up_to_lanes(stop - start)
        left, right = allocate_aligned((2, element_count, (site_count + 1) * padded_count), dtype)
        cross = allocate_aligned((scale_count, element_count, padded_count), dtype)
        _compute_factors(
            pad_to_blocks(sample.weights[students]),
            pad_to_blocks(integral.gradient[..., students]),
            pad_to_blocks(integral.curvature[..., students]),
            pad_to_blocks(sites.third_derivative[..., students]),
            pad_to_blocks(sites.fourth_derivative[..., students]),
            pad_to_blocks(sites.variance[..., students]),
            loadings,
            loadings @ covariance,
            *get_tril_indices(scale_count),
            left,
            right,
            cross,
        )
        cross = cross.reshape(-1, padded_count)[:, : stop - start]
        sums = [(cross @ sample.model_matrix[students].astype(dtype, copy=False)).T]
        if (clusters := sample.clusters) is not None:
            sums.append(sum_by_group(clusters.index[students], cross.T, clusters.count))
        return np.concatenate([*(each.reshape(-1, element_count) for each in sums), left @ right.T])

    cross_blocks, products = [], []
    chunk_size = round_up_to_lanes(_CHUNK_CELL_COUNT // element_count // (site_count + 1))
    groups = sample.list_group_members() if sample.group_count > 1 else [None]
    for members, covariance in zip(groups, population.covariance, strict=True):
        count = sample.student_count if members is None else len(members)
        stacked = sum_chunks(
            partial(sum_chunk, members, covariance), count, max(chunk_size, _MIN_CHUNK_SIZE)
        )
        by_row = stacked[:-element_count].reshape(-1, scale_count * element_count)
        column_count = len(sample.basis_transform)
        by_basis = sample.basis_transform.T @ by_row[:column_count]
        cross = np.concatenate([by_basis, by_row[column_count:]])
        cross_blocks.append(cross.reshape(-1, element_count))
        products.append(stacked[-element_count:])
    return np.array(cross_blocks), -contract_vech_products(np.array(products), scale_count)


@compile_kernel
def _compute_factors(
    weights: Floats,
    gradient: Floats,
    curvature: Floats,
    third_derivative: Floats,
    fourth_derivative: Floats,
    variance: Floats,
    loadings: Floats,
    site_covariance: Floats,
    rows: Ints,
    columns: Ints,
    left: Floats,
    right: Floats,
    cross: Floats,
) -> None:
    """Fill the last three arrays.

    `left` and `right` are the transposed U and V of the derivation, side by side for all students.
    `cross` is the information between each prior mean and each element of vech(covariance), shape
    (scale_count, element_count, student_count). `site_covariance` is the prior covariance of sites
    and scales. `rows` and `columns` locate the elements. Indices s and t are sites, and a, b and k
    scales.
    """
    site_count, scale_count = loadings.shape
    # sensitivity[s, k] is the derivative of site s's posterior mean in scale k's prior mean.
    sensitivity = allocate(np.float64, site_count, site_count, LANE_COUNT)
    # The rows of the triangular K, followed by l_t * sensitivity[t, k] for each scale k.
    matrix = allocate(np.float64, site_count + scale_count, site_count, LANE_COUNT)
    coupling, skew = matrix[:site_count], matrix[site_count:]
    damped_third = allocate(np.float64, site_count, LANE_COUNT)
    products = allocate(np.float64, _UNROLLED_ELEMENTS, site_count, LANE_COUNT)
    sums = allocate(np.float64, _UNROLLED_ELEMENTS, len(matrix), LANE_COUNT)
    for offset in range(0, len(weights), LANE_COUNT):
        weight, first_column = load(weights, offset), offset * (site_count + 1)
        last_column = first_column + site_count * LANE_COUNT
        for s in range(site_count):
            third, site_variance = load(third_derivative, s, offset), load(variance, s, offset)
            store(damp_derivatives(third, broadcast(0.0), site_variance)[0], damped_third, s)
            for k in range(scale_count):
                value = broadcast(loadings[s, k])
                for a in range(scale_count):
                    value -= load(curvature, a, k, offset) * site_covariance[s, a]
                store(value, sensitivity, s, k)
                store(value * third, skew, k, s)
            for t in range(s):
                covariance = broadcast(0.0)
                for k in range(scale_count):
                    covariance += load(sensitivity, t, k) * site_covariance[s, k]
                store(load(damped_third, s) * load(damped_third, t) * covariance, coupling, s, t)
            store(0.25 * load(fourth_derivative, s, offset), coupling, s, s)

        for element in range(len(rows)):
            index = element % _UNROLLED_ELEMENTS
            if not index:
                for k in range(min(_UNROLLED_ELEMENTS, len(rows) - element)):
                    a, b = rows[element + k], columns[element + k]
                    for s in range(site_count):
                        store(load(sensitivity, s, a) * load(sensitivity, s, b), products, k, s)
                _multiply_vectors(matrix, products, sums)
            a, b = rows[element], columns[element]
            gradient_a, gradient_b = load(gradient, a, offset), load(gradient, b, offset)
            for s in range(site_count):
                column = first_column + s * LANE_COUNT
                store(load(products, index, s) * weight, left, element, column)
                value = load(skew, a, s) * gradient_b + load(skew, b, s) * gradient_a
                store(0.5 * value + load(sums, index, s), right, element, column)
            for k in range(scale_count):
                value = load(curvature, a, k, offset) * gradient_b - load(
                    sums, index, site_count + k
                )
                value += load(curvature, b, k, offset) * gradient_a
                store(value * weight * (0.5 if a == b else 1.0), cross, k, element, offset)
            # The last row has the terms that remain when the posterior is normal.
            value = load(curvature, a, b, offset)
            store(value * weight, left, element, last_column)
            store(0.5 * value - gradient_a * gradient_b, right, element, last_column)


@compile_inline
def _multiply_vectors(matrix: Floats, vectors: Floats, results: Floats) -> None:
    """Set `results[k] = tril(matrix) @ vectors[k]` for four vectors, which share its loads."""
    for row in range(len(matrix)):
        sum0 = sum1 = sum2 = sum3 = broadcast(0.0)
        for column in range(min(row + 1, matrix.shape[1])):
            value = load(matrix, row, column)
            sum0 += value * load(vectors, 0, column)
            sum1 += value * load(vectors, 1, column)
            sum2 += value * load(vectors, 2, column)
            sum3 += value * load(vectors, 3, column)
        store(sum0, results, 0, row)
        store(sum1, results, 1, row)
        store(sum2, results, 2, row)
        store(sum3, results, 3, row)
