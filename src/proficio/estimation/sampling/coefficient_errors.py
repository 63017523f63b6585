"""Draws of the sampling errors in a fit's coefficients.

Errors are in the orthonormal basis, with shape (draw_count, basis_count, scale_count).
"""

from dataclasses import replace

import numpy as np

from proficio.estimation.inference.information import invert_information
from proficio.estimation.integration.integral import Integral
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.coefficient_information import compute_coefficient_information
from proficio.estimation.sample import ModelSample, sum_basis_by_unit
from proficio.numerics.arrays import Floats
from proficio.numerics.grouped import sum_by_group
from proficio.numerics.matrices import compute_symmetric_root, make_positive_definite
from proficio.runtime.parallel import sum_chunks
from proficio.survey.variance import SamplingUnits, compute_taylor_factor

# The errors of further shrunken columns are drawn independently.
MAX_JOINT_SHRUNKEN_COLUMNS = 12
# PSU effects are estimated from pairs of persons in one PSU, which need this relative weight.
_MIN_RELATIVE_PAIR_WEIGHT = 1e-6
_MAX_RELIABILITY_FACTOR = 0.97  # keeps I - R invertible
_ROWS_PER_CHUNK = 4096


def draw_coefficient_errors(
    sample: ModelSample, information: Floats, draw_count: int, generator: np.random.Generator
) -> Floats:
    """Draw errors with the inverse `information` as covariance, as for independent persons.

    Unequal weights inflate the covariance by the factor that they inflate it in least squares.
    """
    basis_count, weights = sample.basis_count, sample.weights

    def compute_weighted_gram(start: int, stop: int) -> Floats:
        rows = sample.compute_basis(start, stop, np.float32)
        rows *= weights[start:stop, None].astype(np.float32)
        return rows.T @ rows

    noise = generator.standard_normal((draw_count, basis_count, sample.scale_count))
    if np.ptp(weights[weights > 0]) > 0:
        gram = sum_chunks(compute_weighted_gram, len(weights), _ROWS_PER_CHUNK)
        noise = compute_symmetric_root(gram / weights.sum()) @ noise
    root = invert_information(information).root
    return (noise.reshape(draw_count, -1)[:, : len(root)] @ root).reshape(noise.shape)


def draw_shrunken_errors(
    sample: ModelSample,
    population: PopulationParameters,
    integral: Integral,
    shrunken_column_count: int,
    draw_count: int,
    generator: np.random.Generator,
) -> Floats:
    """As `draw_coefficient_errors`, in time linear in the number of shrunken columns.

    The columns beyond the first MAX_JOINT_SHRUNKEN_COLUMNS are orthogonal to all others, and their
    prior is strong. They get the information of an average student, as in the prior's estimate.
    """
    prior_precision, weights = population.shrinkage, sample.weights
    assert prior_precision is not None
    count = sample.basis_count - shrunken_column_count + MAX_JOINT_SHRUNKEN_COLUMNS
    transform = sample.basis_transform[:, :count]
    is_used = transform.any(axis=1)
    leading = replace(
        sample,
        model_matrix=np.ascontiguousarray(sample.model_matrix[:, is_used]),
        basis_transform=transform[is_used],
    )
    information = compute_coefficient_information(
        leading, replace(population, shrinkage=prior_precision[:count]), integral
    )
    leading_errors = draw_coefficient_errors(leading, information, draw_count, generator)
    blocks = make_positive_definite(integral.curvature @ weights) + prior_precision[count:]
    roots = np.linalg.cholesky(np.linalg.inv(blocks) * (weights @ weights / weights.sum()))
    noise = generator.standard_normal((len(roots), sample.scale_count, draw_count))
    return np.concatenate([leading_errors, (roots @ noise).transpose(2, 0, 1)], axis=1)


def draw_cluster_errors(
    sample: ModelSample,
    population: PopulationParameters,
    integral: Integral,
    units: SamplingUnits,
    draw_count: int,
    generator: np.random.Generator,
) -> Floats:
    """Draw additional errors for the PSU effects, with covariance Psi, that the model omits.

    PVs retain only the share R (the reliability) of a PSU's effect, so a design-based analysis of
    them would miss Psi - R Psi R' of its variance. An error in the coefficients reaches the PVs
    with the share I - R, and these errors are scaled to supply the missing variance.
    """
    weights, scale_count = sample.weights, sample.scale_count
    psu_index, scores = np.maximum(units.psu, 0), (integral.gradient * weights).T
    pair_weight = (np.bincount(psu_index, weights) ** 2).sum() - weights @ weights
    if pair_weight <= _MIN_RELATIVE_PAIR_WEIGHT * (weights @ weights):
        return np.zeros((draw_count, sample.basis_count, scale_count))

    # Estimate Psi from the excess of the scores' design-based covariance over the independent one.
    psu_scores = sum_by_group(psu_index, scores, units.psu_count)
    design_covariance = compute_taylor_factor(psu_scores, units).compute_covariance()
    pair_covariance = (design_covariance - scores.T @ scores) / pair_weight
    curvature = make_positive_definite(integral.curvature @ weights / weights.sum())
    psu_covariance = np.linalg.solve(curvature, np.linalg.solve(curvature, pair_covariance).T)

    if sample.group_count > 1:
        covariance = population.covariance[sample.group_index[weights > 0]].mean(axis=0)
    else:
        covariance = population.covariance[0]
    # Persons without responses get PVs too, which retain none of their PSU's effect.
    fitted_share = min(float((weights > 0).mean()), _MAX_RELIABILITY_FACTOR)
    reliability = covariance @ curvature * fitted_share
    missing_covariance = psu_covariance - reliability @ psu_covariance @ reliability.T
    scale_root = np.linalg.solve(
        np.eye(scale_count) - reliability, compute_symmetric_root(missing_covariance)
    )
    totals = sum_basis_by_unit(sample, weights[None], units.psu, units.psu_count)[..., 0]
    totals = totals / weights.sum()
    noise = generator.standard_normal((draw_count, len(totals), scale_count))
    return np.asarray(totals.T @ noise @ scale_root.T)
