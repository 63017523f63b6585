"""Empirical Bayes shrinkage for the coefficients of many weak covariates.

The coefficients of one basis column on all scales are N(0, Omega), with one Omega for each block of
consecutive columns. In an orthonormal basis every column has the same sampling error, so Omega has
a closed form. Integrating out the coefficients also corrects the residual covariance for overfit.
"""

from dataclasses import dataclass

import numpy as np

from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import map_eigenvalues

_FIRST_BLOCK_SIZE = 12
_BLOCK_GROWTH_FACTOR = 3
# The floor on an eigenvalue of Omega, in units of the sampling variance.
_MIN_SIGNAL_VARIANCE = 1e-2
# The relative and absolute change in `covariance_adjustment` under which a prior has converged.
_CONVERGENCE_TOLERANCE = 0.02


@dataclass(frozen=True)
class ShrinkagePrior:
    """Two terms of the objective.

    Attributes:
        precision: Shape (basis_count, scale_count, scale_count). The coefficients b of each column
            add -b' precision b / 2.
        covariance_adjustment: Shape (scale_count, scale_count). The residual covariance adds
            trace(covariance_adjustment @ covariance).
    """

    precision: Floats
    covariance_adjustment: Floats

    def is_different_from(self, other: ShrinkagePrior) -> bool:
        change = np.abs(self.covariance_adjustment - other.covariance_adjustment).max()
        return bool(change > _CONVERGENCE_TOLERANCE * (self.covariance_adjustment.max() + 1))


def estimate_shrinkage(
    coefficients: Floats,
    *,
    gradient: Floats,
    mean_curvature: Floats,
    weights: Floats,
    shrunken_column_count: int,
) -> ShrinkagePrior:
    """Estimate the prior of the last `shrunken_column_count` basis columns.

    Args:
        coefficients: The current basis coefficients, shape (basis_count, scale_count).
        gradient: The log-likelihood's gradient in `coefficients`.
        mean_curvature: The information per unit of weight, shape (scale_count, scale_count).
        weights: The students' weights.
        shrunken_column_count: How many columns get a prior.
    """
    basis_count, total_weight = len(coefficients), weights.sum()
    design_effect = (weights @ weights) / total_weight
    unshrunken = coefficients + np.linalg.solve(total_weight * mean_curvature, gradient.T).T
    # After multiplication by this root, the sampling error of a column's coefficients is N(0, I).
    root = map_eigenvalues(total_weight / design_effect * mean_curvature, np.sqrt)
    precision = np.zeros((basis_count, *mean_curvature.shape))
    adjustment = np.zeros_like(mean_curvature)
    start, block_size = basis_count - shrunken_column_count, _FIRST_BLOCK_SIZE
    while start < basis_count:
        stop = start + block_size if start + 2 * block_size <= basis_count else basis_count
        standardized = unshrunken[start:stop] @ root
        variances, axes = np.linalg.eigh(standardized.T @ standardized / len(standardized))
        signal, axes = np.maximum(variances - 1, _MIN_SIGNAL_VARIANCE), root @ axes
        precision[start:stop] = design_effect * (axes / signal) @ axes.T
        posterior_term = (axes * (signal / (1 + signal))) @ axes.T
        adjustment += 0.5 * len(standardized) * design_effect**2 / total_weight * posterior_term
        start, block_size = stop, _BLOCK_GROWTH_FACTOR * block_size
    return ShrinkagePrior(precision, adjustment)
