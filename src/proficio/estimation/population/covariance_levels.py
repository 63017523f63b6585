"""The covariance matrices of one level of a population model: the students' or the clusters'."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proficio.estimation.integration.integral import Integral
from proficio.estimation.parameters import Identification
from proficio.estimation.population.covariance_parameterization import CovarianceParameterization
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import get_vech_basis, make_positive_definite, vech
lazy from proficio.numerics.basis import build_orthonormal_basis


@dataclass(frozen=True)
class CovarianceStatistics:
    """Sums over the units of each matrix of a level, in the level's orthonormal basis."""

    total_weights: Floats
    curvature: Floats
    gradient: Floats

    @cached_property
    def mean_curvature(self) -> Floats:
        """The curvature per unit of weight, made positive definite."""
        weights = np.maximum(self.total_weights, 1e-300)[:, None, None]
        return make_positive_definite(self.curvature / weights)


@dataclass(frozen=True)
class CovarianceLevel:
    """Matrices `transform @ S @ transform.T`, where `parameterization` describes each S.

    Attributes:
        parameterization: The roots of S.
        start: The index of the first root element among the population model's parameters.
        transform: The map from the orthonormal basis of the random terms to the terms.
    """

    parameterization: CovarianceParameterization
    start: int
    transform: Floats

    @cached_property
    def stop(self) -> int:
        return self.start + math.prod(self.parameterization.root_shape)

    def get_roots(self, parameters: Floats) -> Floats:
        """Return this level's part of the last axis, shape (..., matrix_count, element_count)."""
        shape = parameters.shape[:-1] + self.parameterization.root_shape
        return parameters[..., self.start : self.stop].reshape(shape)

    def compute_basis_covariances(self, parameters: Floats) -> Floats:
        return self.parameterization.compute_covariances(self.get_roots(parameters))

    def compute_covariances(self, parameters: Floats) -> Floats:
        return self.transform @ self.compute_basis_covariances(parameters) @ self.transform.T

    def compute_jacobian(self, parameters: Floats) -> Floats:
        """Return d vech(covariance) / d root, with one row for each root element of a matrix."""
        return self.parameterization.compute_jacobian(self.get_roots(parameters)) @ self._vech_map

    def compute_gradient(self, parameters: Floats, statistics: CovarianceStatistics) -> Floats:
        """Return the objective's gradient in this level's parameters."""
        roots = self.get_roots(parameters)
        return self.parameterization.compute_gradient(roots, statistics.gradient).ravel()

    def approximate_information(
        self, parameters: Floats, statistics: CovarianceStatistics
    ) -> Floats:
        """Return a rough information for the roots of each matrix."""
        return self.parameterization.approximate_information(
            self.get_roots(parameters),
            mean_curvature=statistics.mean_curvature,
            gradient=statistics.gradient,
            total_weights=statistics.total_weights,
        )

    def compute_unit_direction(self, parameters: Floats, is_rescaled: Floats) -> Floats:
        """Return the roots' rate of change when the scale `is_rescaled` (scale_count,) grows."""
        is_fixed = self.parameterization.has_unit_variance.any(axis=1)
        if is_fixed.all():
            return np.zeros(self.stop - self.start)
        covariances = self.compute_basis_covariances(parameters)
        is_rescaled = np.resize(is_rescaled, len(self.transform))
        change = vech(covariances * is_rescaled + covariances * is_rescaled[:, None])
        change[is_fixed] = 0
        jacobian = self.parameterization.compute_jacobian(self.get_roots(parameters))
        return (np.linalg.pinv(jacobian.mT, rtol=1e-3) @ change[..., None]).ravel()

    @cached_property
    def _vech_map(self) -> Floats:
        """The matrix that maps a row vech(S) to the vech of the covariance."""
        return vech(self.transform @ get_vech_basis(len(self.transform)) @ self.transform.T)


def build_levels(
    sample: ModelSample, identification: Identification, start: int
) -> list[CovarianceLevel]:
    """Return the groups' residual covariances, and then the clusters' covariance if there is one.

    `start` is the index of the first root element among the parameters.
    """
    identity = np.eye(sample.scale_count)
    has_unit_variance = np.zeros((sample.group_count, sample.scale_count), bool)
    has_unit_variance[0] = identification.is_variance_fixed
    students = CovarianceLevel(CovarianceParameterization(has_unit_variance), start, identity)
    if sample.clusters is None:
        return [students]
    transform: Floats = identity
    if (design := sample.clusters.design) is not None:
        # Unit weights keep the basis, and so the starting values, the same in every replicate.
        basis = build_orthonormal_basis(design, np.ones(len(design)))
        transform = np.kron(basis.transform, identity)
    parameterization = CovarianceParameterization(np.zeros((1, len(transform)), bool))
    return [students, CovarianceLevel(parameterization, students.stop, transform)]


def sum_level_statistics(
    sample: ModelSample, integral: Integral, levels: list[CovarianceLevel]
) -> list[CovarianceStatistics]:
    """Return the statistics of the log-likelihood for each of `levels`."""
    curvature = sample.sum_by_group(integral.curvature)
    outer_products = sample.sum_outer_products(integral.gradient)
    sums = [(sample.group_weights, curvature, outer_products)]
    if (effects := integral.cluster_effects) is not None and sample.clusters is not None:
        weights, transform = sample.clusters.weights, levels[1].transform
        scores = effects.gradient @ transform
        curvature = transform.T @ np.tensordot(weights[None], effects.curvature, 1) @ transform
        sums.append((weights.sum(keepdims=True), curvature, (scores.T * weights) @ scores))
    return [
        CovarianceStatistics(total_weights, curvature, 0.5 * (outer_products - curvature))
        for total_weights, curvature, outer_products in sums
    ]
