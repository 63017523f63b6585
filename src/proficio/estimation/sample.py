"""The students that a population model is fitted to, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy.sparse import csc_array

from proficio.numerics.arrays import Floats, Ints
lazy from proficio.numerics.products import compute_linear_predictor, compute_weighted_cross_product

_BASIS_BLOCK_SIZE = 64


@dataclass(frozen=True)
class Clusters:
    """The nesting of students in clusters, with the weights of both levels.

    Attributes:
        index: Each student's cluster, shape (student_count,).
        weights: Each cluster's weight, shape (cluster_count,).
        within_weights: Each student's weight within the cluster, shape (student_count,).
        design: The random terms' columns, shape (student_count, term_count), or None for an
            intercept alone. A cluster has one effect for each term and scale, in that order.
        rule_level: The accuracy level of `nested_quadrature`, or None to choose it each time.
    """

    index: Ints
    weights: Floats
    within_weights: Floats
    design: Floats | None = None
    rule_level: int | None = None

    @property
    def count(self) -> int:
        return len(self.weights)

    @property
    def term_count(self) -> int:
        return 1 if self.design is None else self.design.shape[1]

    @property
    def term_matrix(self) -> Floats:
        """`design`, or a column of ones."""
        return np.ones((len(self.index), 1)) if self.design is None else self.design

    def select_students(self, students: slice) -> Clusters:
        design = None if self.design is None else self.design[students]
        return Clusters(self.index[students], self.weights, self.within_weights[students], design)

    def sum_within(self, values: Floats) -> Floats:
        """Sum `values` (student_count, ...) by cluster, under the weights within clusters."""
        if values[0].size == 1:
            sums = np.bincount(self.index, self.within_weights * values.ravel(), self.count)
            return np.asarray(sums, float).reshape(-1, *values.shape[1:])
        sums = self._membership @ values.reshape(len(values), -1)
        return np.asarray(sums).reshape(-1, *values.shape[1:])

    def expand_effects(self, effects: Floats) -> Floats:
        """Return each student's shift in mean by `effects` (cluster_count, effect_count, ...)."""
        return self.project_effects(effects[self.index])

    def project_effects(self, effects: Floats) -> Floats:
        """Map (student_count, effect_count, ...) to (student_count, scale_count, ...)."""
        if self.design is None:
            return effects
        by_term = effects.reshape(*self.design.shape, -1, *effects.shape[2:])
        return np.asarray(np.einsum("nr,nr...->n...", self.design, by_term))

    def project_covariance(self, covariance: Floats) -> Floats:
        """Apply `project_effects` to both axes of each student's matrix."""
        return self.project_effects(self.project_effects(covariance).mT)

    def lift_gradient(self, gradient: Floats) -> Floats:
        """Map derivatives in the mean (student_count, scale_count, ...) to those in the effects."""
        if self.design is None:
            return gradient
        products = np.einsum("nr,n...->nr...", self.design, gradient)
        return np.asarray(products.reshape(len(gradient), -1, *gradient.shape[2:]))

    def lift_curvature(self, curvature: Floats) -> Floats:
        """Apply `lift_gradient` to both axes of each student's matrix."""
        return self.lift_gradient(self.lift_gradient(curvature).mT)

    @cached_property
    def _membership(self) -> csc_array:
        entries = self.within_weights, self.index, np.arange(len(self.index) + 1)
        return csc_array(entries, shape=(self.count, len(self.index)))


@dataclass(frozen=True)
class ModelSample:
    """Covariates, weights and grouping. Students with weight 0 have a posterior but are not fitted.

    A site is one dimension of the likelihood table: a scale, or a linear combination of scales
    that some items load on. The scales are the first sites.

    Attributes:
        model_matrix: Shape (student_count, column_count).
        basis_transform: Shape (column_count, basis_count), such that
            `model_matrix @ basis_transform` is orthonormal under `weights`.
        weights: Shape (student_count,).
        group_index: Each student's group, which selects a residual covariance.
        group_count: The number of groups.
        loadings: Shape (site_count, scale_count).
        clusters: The nesting, for a model with cluster effects.
    """

    model_matrix: Floats
    basis_transform: Floats
    weights: Floats
    group_index: Ints
    group_count: int
    loadings: Floats
    clusters: Clusters | None = None

    @property
    def student_count(self) -> int:
        return len(self.model_matrix)

    @property
    def basis_count(self) -> int:
        return self.basis_transform.shape[1]

    @property
    def scale_count(self) -> int:
        return self.loadings.shape[1]

    @property
    def has_combined_sites(self) -> bool:
        """Whether some items load on several scales."""
        return len(self.loadings) > self.scale_count

    @cached_property
    def group_weights(self) -> Floats:
        """The total weight of each group."""
        return np.bincount(self.group_index, self.weights, self.group_count)

    def has_only_group_means(self) -> bool:
        """Return whether the model has one mean for each group, and no other terms or clusters."""
        if self.clusters is not None or self.basis_count != self.group_count:
            return False
        first_rows = np.unique(self.group_index, return_index=True)[1]
        return np.array_equal(self.model_matrix, self.model_matrix[first_rows][self.group_index])

    def list_group_members(self) -> list[Ints]:
        """Return the indices of each group's fitted students."""
        return self._group_members

    @cached_property
    def _group_members(self) -> list[Ints]:
        fitted = np.flatnonzero(self.weights > 0)
        groups = self.group_index[fitted]
        stops = np.bincount(groups, minlength=self.group_count).cumsum()
        return np.split(fitted[np.argsort(groups, kind="stable")], stops[:-1])

    def compute_basis(self, start: int, stop: int, dtype: DTypeLike) -> Floats:
        """Return these rows of the orthonormal basis, computed in double precision."""
        rows = self.model_matrix[start:stop]
        basis = np.empty((len(rows), self.basis_count), dtype)
        # A basis column depends only on earlier columns, so most blocks skip many zeros.
        for first in range(0, self.basis_count, _BASIS_BLOCK_SIZE):
            block = self.basis_transform[:, first : first + _BASIS_BLOCK_SIZE]
            count = np.flatnonzero(block)[-1] // block.shape[1] + 1
            basis[:, first : first + _BASIS_BLOCK_SIZE] = rows[:, :count] @ block[:count]
        return basis

    def predict_means(self, coefficients: Floats) -> Floats:
        """Return the linear predictor, shape (scale_count, student_count)."""
        return compute_linear_predictor(self.model_matrix, coefficients)

    def project_onto_basis(self, values: Floats) -> Floats:
        """Return the weighted cross-product of the basis and `values` (k, student_count).

        The result has shape (basis_count, k).
        """
        cross_product = compute_weighted_cross_product(self.model_matrix, values, self.weights)
        return self.basis_transform.T @ cross_product

    def sum_by_group(self, values: Floats) -> Floats:
        """Return weighted sums of `values` (..., student_count), shape (group_count, ...)."""
        if self.group_count == 1:
            return (values @ self.weights)[None]
        sums = [
            np.bincount(self.group_index, row * self.weights, self.group_count)
            for row in values.reshape(-1, self.student_count)
        ]
        return np.stack(sums, axis=1).reshape(self.group_count, *values.shape[:-1])

    def sum_outer_products(self, values: Floats) -> Floats:
        """Return weighted sums of each student's `values` (k, student_count) times its transpose.

        The result has shape (group_count, k, k).
        """
        if self.group_count == 1:
            return ((values * self.weights) @ values.T)[None]
        if len(values) == 1:
            return self.sum_by_group(values[None] ** 2)
        by_group = ((values[:, rows], self.weights[rows]) for rows in self.list_group_members())
        return np.stack([(columns * weights) @ columns.T for columns, weights in by_group])

    def multiply_weights(self, ratio: Floats) -> ModelSample:
        """Return the sample with each weight multiplied by `ratio`, as in a replicate.

        All students of a cluster get the ratio of the cluster's new and old total weights.
        """
        clusters = self.clusters
        if clusters is None:
            return replace(self, weights=self.weights * ratio)
        old_total = np.bincount(clusters.index, self.weights, clusters.count)
        new_total = np.bincount(clusters.index, self.weights * ratio, clusters.count)
        cluster_ratio = new_total / np.where(old_total > 0, old_total, 1)
        return replace(
            self,
            weights=self.weights * cluster_ratio[clusters.index],
            clusters=replace(clusters, weights=clusters.weights * cluster_ratio),
        )

    def map_to_sites(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """Convert a normal prior on the scales to one on the sites."""
        if not self.has_combined_sites:
            return mean, covariance
        return self.loadings @ mean, self.loadings @ covariance @ self.loadings.T

    def map_to_scales(self, gradient: Floats, curvature: Floats) -> tuple[Floats, Floats]:
        """Convert derivatives in the sites' prior mean to derivatives in the scales' prior mean."""
        if not self.has_combined_sites:
            return gradient, curvature
        loadings = self.loadings
        scale_curvature = np.einsum("sa,tb,stn->abn", loadings, loadings, curvature, optimize=True)
        return loadings.T @ gradient, scale_curvature


def sum_basis_by_unit(
    sample: ModelSample, values: Floats, unit_index: Ints, unit_count: int
) -> Floats:
    """Sum the products of the basis and `values` (k, student_count) over each unit's students.

    A student whose `unit_index` is -1 is in no unit. Returns shape (unit_count, basis_count, k).
    """
    is_in_unit = unit_index >= 0
    indices, indptr = unit_index[is_in_unit], np.r_[0, np.cumsum(is_in_unit)]
    membership = csc_array(
        (np.empty(len(indices)), indices, indptr), shape=(unit_count, len(unit_index))
    )
    totals = []
    for row in values:
        membership.data[:] = row[is_in_unit]
        totals.append(membership @ sample.model_matrix @ sample.basis_transform)
    return np.stack(totals, axis=2)
