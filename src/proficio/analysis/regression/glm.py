"""Generalised linear models by weighted maximum likelihood."""

from abc import abstractmethod
from functools import cached_property
from typing import ClassVar, override

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from proficio.analysis.regression.m_estimator import CoefficientChanges, MEstimator
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.grouped import sum_by_group
from proficio.survey.weighting import ReplicatedWeights
lazy from proficio.analysis.regression.cross_products import compute_row_space
lazy from proficio.analysis.regression.replicate_refits import (
    Derivatives,
    ReplicateSelection,
    TermDerivatives,
    differentiate_single_index,
    list_replicate_blocks,
    run_batched_newton,
)

_PATTERN_TOLERANCE = 1e-10


class GeneralizedLinearEstimator(MEstimator):
    """The log-likelihood is linear in the outcome, and depends on one linear predictor.

    Rows with equal predictors are merged into patterns. Each has a `total_weight`, and an
    `outcome_weight`, which is the weighted sum of its outcomes. A row's exposure multiplies its
    part of `total_weight`.
    """

    has_refit_limit = False
    has_identity_link = False
    max_mean: ClassVar[float]  # the upper bound of the outcome

    @staticmethod
    @abstractmethod
    def compute_mean(predictor: Floats) -> Floats:
        """Return the expected outcome, given the linear predictor."""

    @staticmethod
    @abstractmethod
    def compute_link(mean: Floats) -> Floats:
        """Return the linear predictor, given the expected outcome."""

    @classmethod
    @abstractmethod
    def compute_loglik(
        cls, predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> Floats:
        """Return the weighted log-likelihood, without terms that are free of `predictor`."""

    @staticmethod
    @abstractmethod
    def differentiate_loglik(
        predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> tuple[Floats, Floats]:
        """Return the first and the negative second derivative in the linear predictor."""

    @classmethod
    def compute_slope(cls, predictor: Floats, outcome: Floats) -> Floats:
        """Return the first derivative for weights of 1. This form is that of a canonical link."""
        means = cls.compute_mean(predictor)
        return np.subtract(outcome, means, out=means)

    def compute_predictor(self, parameters: Floats) -> Floats:
        """Return each row's linear predictor."""
        return self.matrix.basis @ parameters

    @override
    def compute_predictions(self, columns: Floats, coefficients: Floats) -> Floats:
        return self.compute_mean(coefficients @ columns.T)[None]

    @override
    def compute_scores(self, outcome: Floats, parameters: Floats) -> Floats:
        pattern_index, patterns = self._patterns
        predictor = (patterns @ parameters)[pattern_index]
        slope, _ = self.differentiate_loglik(predictor, self.matrix.exposure, outcome)
        return self.matrix.basis * slope[:, None]

    @override
    def compute_hessian(self, outcome: Floats, parameters: Floats) -> Floats:
        """Return the expected information, as the sandwich of R's survey package uses it."""
        _, patterns = self._patterns
        means = self.compute_mean(patterns @ parameters)
        return self._differentiate_patterns(parameters, self._pattern_shares * means)[1]

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        _, patterns = self._patterns
        totals, sums = self._pattern_shares, self._sum_outcomes(outcome)
        return self.minimize_loss(
            lambda values: -float(self.compute_loglik(patterns @ values, totals, sums).sum()),
            lambda values: self._differentiate_patterns(values, sums),
            start,
        )

    @override
    def refit_replicates(
        self, outcome: Floats, parameters: Floats, weights: ReplicatedWeights
    ) -> CoefficientChanges:
        _, hessian = self._differentiate_patterns(parameters, self._sum_outcomes(outcome))
        return CoefficientChanges.concatenate(
            block.refit_replicates(outcome, parameters, hessian) for block in self._replicate_blocks
        )

    @cached_property
    def _patterns(self) -> tuple[Ints, Floats]:
        return _find_patterns(self.matrix.basis)

    @cached_property
    def _pattern_shares(self) -> Floats:
        return np.bincount(self._patterns[0], self.shares * self.matrix.exposure).astype(float)

    @cached_property
    def _replicate_blocks(self) -> list[_ReplicateBlock]:
        assert isinstance(self.weights, ReplicatedWeights)
        blocks = list_replicate_blocks(self.weights)
        return [_ReplicateBlock(self, rows, replicates) for rows, replicates in blocks]

    def _sum_outcomes(self, outcome: Floats) -> Floats:
        return np.bincount(self._patterns[0], self.shares * outcome).astype(float)

    def _differentiate_patterns(self, parameters: Floats, sums: Floats) -> tuple[Floats, Floats]:
        """Return the mean score and the Hessian, given each pattern's outcome weight."""
        _, patterns = self._patterns
        slope, curvature = self.differentiate_loglik(
            patterns @ parameters, self._pattern_shares, sums
        )
        return patterns.T @ slope, patterns.T @ (patterns * curvature[:, None])


class _ReplicateBlock:
    """Replicates that change the weights of some rows, and are refitted all at once.

    Args:
        estimator: The full-sample estimator.
        rows: The rows whose weights change, as indices into the group.
        replicates: Their weights, shape (replicate_count, len(rows)).
    """

    def __init__(
        self, estimator: GeneralizedLinearEstimator, rows: Ints, replicates: Floats
    ) -> None:
        self._differentiate_loglik = estimator.differentiate_loglik
        self._compute_slope = estimator.compute_slope
        self._transform = estimator.matrix.transform
        self._rows = rows
        # The block fits the rates `outcome / exposure`, with weights times the exposure.
        self._exposure = np.broadcast_to(estimator.matrix.exposure, len(estimator.shares))[rows]
        self._full_shares = estimator.shares[rows] * self._exposure
        self._pattern_index, patterns = _find_patterns(estimator.matrix.basis[rows])
        self._row_space = compute_row_space(patterns)
        self._patterns = patterns @ self._row_space
        self._has_merged_rows = len(patterns) < len(rows)
        # Shares have the shape (row_count or pattern_count, replicate_count).
        scales = self._exposure[:, None] / estimator.weights.total
        self._row_shares = np.multiply(replicates.T, scales, order="C")
        self._pattern_shares = self._row_shares
        if self._has_merged_rows:
            self._pattern_shares = sum_by_group(
                self._pattern_index, self._row_shares, len(patterns)
            )

    def refit_replicates(
        self, outcome: Floats, parameters: Floats, hessian: Floats
    ) -> CoefficientChanges:
        """Return the coefficients' change in each replicate.

        The group's other rows enter by the quadratic approximation of their loss about
        `parameters`, where the whole group has the Hessian `hessian`.
        """
        outcome, start = outcome[self._rows] / self._exposure, parameters @ self._row_space
        # Work in the block's row space, with the other directions profiled out.
        covariance = np.linalg.solve(hessian, self._row_space)
        profiled_hessian = np.linalg.inv(self._row_space.T @ covariance)
        block_score, block_hessian = self._differentiate_full_sample(outcome, start)
        other_hessian = profiled_hessian - block_hessian
        pattern_means = self._average_outcomes(outcome)

        def compute_derivatives(
            parameters: Floats, replicates: ReplicateSelection, *, needs_hessian: bool
        ) -> Derivatives:
            totals = self._pattern_shares[:, replicates]
            means = outcome[:, None] if pattern_means is None else pattern_means[:, replicates]

            def differentiate_chunk(chunk: slice, predictor: Floats) -> TermDerivatives:
                if needs_hessian:
                    slope, curvature = self._differentiate_loglik(predictor, 1.0, means[chunk])
                    return TermDerivatives(totals[chunk], slope, curvature)
                slope = self._compute_slope(predictor, means[chunk])
                return TermDerivatives(totals[chunk], slope, None)

            scores, hessians = differentiate_single_index(
                self._patterns, parameters, differentiate_chunk, replicate_count=totals.shape[1]
            )
            other_scores = -block_score - (parameters - start) @ other_hessian
            return Derivatives(scores + other_scores, hessians + other_hessian)

        return run_batched_newton(
            compute_derivatives, start, self._transform, covariance @ profiled_hessian
        )

    def _differentiate_full_sample(
        self, outcome: Floats, parameters: Floats
    ) -> tuple[Floats, Floats]:
        """Return the block's part of the score and the Hessian, under the full-sample weights."""
        patterns = self._patterns
        totals = np.bincount(self._pattern_index, self._full_shares).astype(float)
        sums = np.bincount(self._pattern_index, self._full_shares * outcome).astype(float)
        slope, curvature = self._differentiate_loglik(patterns @ parameters, totals, sums)
        return patterns.T @ slope, patterns.T @ (patterns * curvature[:, None])

    def _average_outcomes(self, outcome: Floats) -> Floats | None:
        """Return each pattern's mean outcome in each replicate, or None if no rows are merged."""
        if not self._has_merged_rows:
            return None
        entries = outcome, self._pattern_index, np.arange(len(outcome) + 1)
        sums = csc_array(entries, shape=(len(self._patterns), len(outcome))) @ self._row_shares
        return sums / np.where(self._pattern_shares > 0, self._pattern_shares, 1)


def _find_patterns(basis: Floats) -> tuple[Ints, Floats]:
    """Return each row's index among the distinct rows, and those; or all rows, if few repeat."""
    # A fixed random projection hashes the rows. The result is verified below.
    projection = basis @ np.random.default_rng(0).normal(size=basis.shape[1])
    pattern_index, hashes = pd.factorize(projection)
    if len(hashes) < len(basis) / 2:
        patterns = np.empty((len(hashes), basis.shape[1]))
        patterns[pattern_index] = basis
        if np.abs(patterns[pattern_index] - basis).max() < _PATTERN_TOLERANCE:
            return pattern_index, patterns
    return np.arange(len(basis)), basis
