"""Covariance matrices as unconstrained parameters that remain valid on the boundary.

A covariance is F F' for a symmetric F, whose vech holds the parameters. A singular covariance is
thus an interior point, and the order of the scales is irrelevant. A scale whose variance is fixed
at 1 has its row of F normalised.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.matrices import (
    compute_symmetric_root,
    get_vech_basis,
    get_vech_multiplicity,
    map_eigenvalues,
    unvech,
    vech,
)

# The smallest eigenvalue of a starting matrix, relative to the largest element.
_MIN_INITIAL_EIGENVALUE = 1e-4
_RELATIVE_RIDGE = 1e-9


def compute_initial_roots(covariances: Floats, largest_element: float) -> Floats:
    """Return roots near `covariances` but off the boundary, where the gradient vanishes."""
    return vech(compute_symmetric_root(covariances, _MIN_INITIAL_EIGENVALUE * largest_element))


@dataclass(frozen=True)
class CovarianceParameterization:
    """Several covariance matrices. Their `roots` have shape (matrix_count, element_count).

    Attributes:
        has_unit_variance: Shape (matrix_count, scale_count): the variances that are fixed at 1.
    """

    has_unit_variance: Mask

    @cached_property
    def root_shape(self) -> tuple[int, int]:
        matrix_count, size = self.has_unit_variance.shape
        return matrix_count, size * (size + 1) // 2

    def compute_covariances(self, roots: Floats) -> Floats:
        """Return shape (matrix_count, scale_count, scale_count)."""
        factors, _ = self._build_factors(roots)
        return factors @ factors.mT

    def compute_jacobian(self, roots: Floats) -> Floats:
        """Return d vech(covariance) / d root, with one row for each root element of a matrix."""
        return vech(self._differentiate_factors(roots)[1])

    def compute_gradient(self, roots: Floats, gradient: Floats) -> Floats:
        """Return the gradient in `roots`, given the `gradient` in the covariances."""
        factors, lengths = self._build_factors(roots)
        half = gradient @ factors  # half of the gradient in F
        if self._is_normalized:
            radial = np.vecdot(half, factors) * self.has_unit_variance
            half = (half - radial[..., None] * factors) / lengths
        return vech(half + half.mT) * get_vech_multiplicity(self._scale_count)

    def approximate_information(
        self, roots: Floats, *, mean_curvature: Floats, gradient: Floats, total_weights: Floats
    ) -> Floats:
        """Return the Fisher information of `total_weights` units that all have `mean_curvature`.

        It vanishes on the boundary, so a term in the covariances' `gradient` is added.
        """
        factor_change, change = self._differentiate_factors(roots)
        weights = total_weights[:, None, None]
        weighted = (0.5 * weights * mean_curvature)[:, None] @ change @ mean_curvature[:, None]
        gradient_product = map_eigenvalues(gradient, np.abs)[:, None] @ factor_change
        information = _contract_matrices(change, weighted)
        information += 2 * _contract_matrices(factor_change, gradient_product)
        information += _RELATIVE_RIDGE * (1 + weights) * np.eye(roots.shape[1])
        if self._is_normalized:
            information += self.compute_gauge_information(roots, total_weights)
        return information

    def compute_second_order_information(self, roots: Floats, gradient: Floats) -> Floats:
        """Return the information's term in the second derivatives of the covariance in `roots`."""
        (factors, lengths), (change, _) = (
            self._build_factors(roots),
            self._differentiate_factors(roots),
        )
        row_gradient = gradient @ factors
        # A normalised row moves on a sphere, which adds its curvature and the change in its length.
        radial = (row_gradient * factors).sum(axis=-1) * self.has_unit_variance
        curvature = gradient - radial[..., None] * np.eye(radial.shape[1])
        tangential = np.einsum("gab,gmab->gam", row_gradient, change) / lengths
        mixed = tangential.mT @ self._differentiate_lengths(factors)
        return 2 * (mixed + mixed.mT - _contract_matrices(change, curvature[:, None] @ change))

    def compute_gauge_information(self, roots: Floats, total_weights: Floats) -> Floats:
        """Return information for the lengths of normalised rows, which the likelihood ignores."""
        length_gradients = self._differentiate_lengths(unvech(roots, self._scale_count))
        return total_weights[:, None, None] * (length_gradients.mT @ length_gradients)

    @cached_property
    def _scale_count(self) -> int:
        return int(self.has_unit_variance.shape[1])

    @cached_property
    def _is_normalized(self) -> bool:
        return bool(np.count_nonzero(self.has_unit_variance))

    def _build_factors(self, roots: Floats) -> tuple[Floats, Floats | float]:
        """Return each F, and the numbers that its rows were divided by."""
        factors = unvech(roots, self._scale_count)
        if not self._is_normalized:
            return factors, 1.0
        lengths = np.sqrt(np.vecdot(factors, factors) + 1e-300)
        lengths = np.where(self.has_unit_variance, lengths, 1)[..., None]
        return factors / lengths, lengths

    def _differentiate_lengths(self, factors: Floats) -> Floats:
        """Return each normalised row times its change in each root element; 0 for other rows."""
        rows = factors * self.has_unit_variance[..., None]
        return np.einsum("gab,mab->gam", rows, get_vech_basis(self._scale_count))

    def _differentiate_factors(self, roots: Floats) -> tuple[Floats, Floats]:
        """Return the derivatives of F and of F F' in each root element, on the second axis."""
        (factors, lengths), change = (
            self._build_factors(roots),
            get_vech_basis(self._scale_count)[None],
        )
        if self._is_normalized:
            radial = self._differentiate_lengths(factors).mT[..., None] * factors[:, None]
            change = (change - radial) / np.expand_dims(lengths, 1)
        product = change @ factors.mT[:, None]
        return change, product + product.mT


def _contract_matrices(left: Floats, right: Floats) -> Floats:
    """Return the inner product of each pair of matrices along the second axes."""
    return left.reshape(*left.shape[:2], -1) @ right.reshape(*right.shape[:2], -1).mT
