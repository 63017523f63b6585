"""The scores of vech(covariance) for each covariance matrix."""

import numpy as np

from proficio.estimation.integration.integral import Integral
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.grouped import sum_by_group
from proficio.numerics.matrices import get_tril_indices, get_vech_multiplicity


def sum_covariance_scores(
    sample: ModelSample, integral: Integral, unit_index: Ints, unit_count: int
) -> list[Floats]:
    """Return weighted scores summed by unit, for the groups' matrices and then the clusters'.

    Each array has shape (unit_count, matrix_count, element_count).
    A cluster's score is divided among its students by their weights within it.
    """
    rows, columns = get_tril_indices(sample.scale_count)
    factor = get_vech_multiplicity(sample.scale_count) / 2
    students = np.flatnonzero(unit_index >= 0)
    gradient, curvature = integral.gradient.take(students, 1), integral.curvature
    scores = np.empty((len(rows), len(students)))
    for row, a, b in zip(scores, rows, columns, strict=True):
        np.subtract(gradient[a] * gradient[b], curvature[a, b].take(students), out=row)
    scores *= sample.weights[students]
    cell_index = unit_index[students] * sample.group_count + sample.group_index[students]
    totals = sum_by_group(cell_index, scores.T, unit_count * sample.group_count)
    totals = totals.reshape(unit_count, sample.group_count, -1) * factor
    effects, clusters = integral.cluster_effects, sample.clusters
    if effects is None or clusters is None:
        return [totals]
    rows, columns = get_tril_indices(effects.gradient.shape[1])
    factor = get_vech_multiplicity(effects.gradient.shape[1]) / 2
    products = effects.gradient[:, rows] * effects.gradient[:, columns]
    scores = (products - effects.curvature[:, rows, columns]) * factor
    sizes = np.bincount(clusters.index, clusters.within_weights, clusters.count)
    scores = scores * (clusters.weights / np.where(sizes > 0, sizes, 1))[:, None]
    student_scores = scores[clusters.index[students]] * clusters.within_weights[students, None]
    cluster_totals = sum_by_group(unit_index[students], student_scores, unit_count)
    return [totals, cluster_totals[:, None]]
