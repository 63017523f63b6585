"""The approximate information of a normal population: that of an average student."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proficio.estimation.population.covariance_levels import CovarianceStatistics
from proficio.estimation.population.normal_layout import NormalLayout
from proficio.estimation.sample import ModelSample, sum_basis_by_unit
from proficio.numerics.arrays import Floats
from proficio.numerics.lbfgs import Preconditioner
from proficio.numerics.matrices import invert_matrices


def sum_mean_information(statistics: CovarianceStatistics, scale_count: int) -> Floats:
    """Return a level's information about its first term, shape (scale_count, scale_count)."""
    curvature = statistics.mean_curvature[:, :scale_count, :scale_count]
    return np.asarray(curvature.T @ statistics.total_weights)


@dataclass(frozen=True)
class NormalPreconditioner:
    """With `uses_clusters`, the coefficients' information differs between and within clusters."""

    sample: ModelSample
    layout: NormalLayout
    uses_clusters: bool

    def invert_information(
        self,
        parameters: Floats,
        statistics: list[CovarianceStatistics],
        prior_precision: Floats | None,
    ) -> Preconditioner:
        """Return the map from a gradient to a step, given the `statistics` of each level."""
        layout = self.layout
        precondition_coefficients = self._invert_coefficient_block(statistics, prior_precision)
        root_inverses = [
            (level, invert_matrices(level.approximate_information(parameters, level_statistics)))
            for level, level_statistics in zip(layout.levels, statistics, strict=True)
        ]

        def precondition_vector(vector: Floats) -> Floats:
            steps = [precondition_coefficients(layout.unpack_coefficients(vector))[layout.is_free]]
            for level, inverse in root_inverses:
                steps.append(np.matvec(inverse, level.get_roots(vector)).ravel())
            return np.concatenate(steps)

        return precondition_vector

    def _invert_coefficient_block(
        self, statistics: list[CovarianceStatistics], prior_precision: Floats | None
    ) -> Preconditioner:
        """Return the map from a gradient to a step, both of shape (basis_count, scale_count)."""
        scale_count = self.sample.scale_count
        blocks = sum_mean_information(statistics[0], scale_count)
        if not self.uses_clusters:
            inverse = invert_matrices(
                blocks if prior_precision is None else blocks + prior_precision
            )
            return lambda gradient: np.matvec(inverse, gradient)
        shares, axes = self._between_cluster_axes
        between = sum_mean_information(statistics[1], scale_count)
        inverse = invert_matrices(blocks + shares[:, None, None] * (between - blocks))
        return lambda gradient: axes @ np.matvec(inverse, axes.T @ gradient)

    @cached_property
    def _between_cluster_axes(self) -> tuple[Floats, Floats]:
        """The between-cluster share of variance along the basis's principal axes, and the axes."""
        sample, clusters = self.sample, self.sample.clusters
        assert clusters is not None
        totals = sum_basis_by_unit(sample, sample.weights[None], clusters.index, clusters.count)
        totals = totals[..., 0]
        sizes = np.maximum(np.bincount(clusters.index, sample.weights, clusters.count), 1e-300)
        shares, axes = np.linalg.eigh((totals.T / sizes) @ totals / sample.weights.sum())
        return np.clip(shares, 0, 1), axes
