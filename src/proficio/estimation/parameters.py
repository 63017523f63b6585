"""The parameters of the population distribution of theta.

theta = coefficients' x + cluster effects' z + residual, where z is 1 or the random terms. The
residual has its group's covariance, and is normal unless `residuals` is another distribution.
"""

from dataclasses import dataclass, replace

import numpy as np

from proficio.estimation.residuals import ResidualDistribution
from proficio.numerics.arrays import Floats, Mask
lazy from proficio.numerics.matrices import compute_correlation_matrix, map_eigenvalues, vech

# An eigenvalue above minus this is zero up to rounding.
_EIGENVALUE_TOLERANCE = 1e-10
_NORMAL_RESIDUALS = ResidualDistribution()


@dataclass(frozen=True)
class Identification:
    """The constraints that set the origin and unit of scales whose items do not.

    Attributes:
        is_mean_fixed: Shape (scale_count,): whether the sample's mean is fixed at 0.
        is_variance_fixed: Shape (scale_count,): whether the first group's variance is fixed at 1.
    """

    is_mean_fixed: Mask
    is_variance_fixed: Mask

    @classmethod
    def from_fixed_items(cls, scale_count: int) -> Identification:
        """Return no constraints, since fixed items set the metric."""
        return cls(np.zeros(scale_count, bool), np.zeros(scale_count, bool))


@dataclass(frozen=True)
class PopulationParameters:
    """A population distribution on theta, which is all that posteriors and draws need.

    Attributes:
        coefficients: Shape (column_count, scale_count).
        covariance: Residual covariances, shape (group_count, scale_count, scale_count).
        cluster_covariance: The covariance of a cluster's effects, which are ordered by random term
            and then by scale.
        residuals: The shape of the residuals' distribution.
        shrinkage: The prior precision of each basis column's coefficients, shape
            (basis_count, scale_count, scale_count).
    """

    coefficients: Floats
    covariance: Floats
    cluster_covariance: Floats | None = None
    residuals: ResidualDistribution = _NORMAL_RESIDUALS
    shrinkage: Floats | None = None

    def list_covariances(self) -> list[Floats]:
        """Return each group's covariance, followed by that of the cluster effects if any."""
        between = [] if self.cluster_covariance is None else [self.cluster_covariance]
        return [*self.covariance, *between]

    def to_vector(self) -> Floats:
        """Return the estimates that have standard errors: coefficients, then vech(covariances)."""
        return np.concatenate([self.coefficients.ravel(), *map(vech, self.list_covariances())])

    def select_scales(self, scale_indices: list[int]) -> PopulationParameters:
        """Return the coefficients and residual covariances of some scales."""
        return PopulationParameters(
            self.coefficients[:, scale_indices],
            self.covariance[:, scale_indices][..., scale_indices],
        )


def clip_negative_eigenvalues(population: PopulationParameters) -> PopulationParameters:
    """Make the residual correlation matrices positive semidefinite, keeping the variances.

    Returns `population` itself if they already are.
    """
    if np.linalg.eigvalsh(population.covariance).min() > -_EIGENVALUE_TOLERANCE:
        return population
    clipped = map_eigenvalues(
        compute_correlation_matrix(population.covariance), lambda values: np.maximum(values, 0)
    )
    sd = np.sqrt(np.diagonal(population.covariance, axis1=1, axis2=2))
    covariance = compute_correlation_matrix(clipped) * sd[:, None] * sd[..., None]
    return replace(population, covariance=covariance)
