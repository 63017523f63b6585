"""A regression of any family as a statistic of the engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from proficio.analysis.descriptive.moments import compute_weighted_sd, estimate_weighted_sd
from proficio.analysis.engine.request import LINEARIZATION_NOTE, GroupStatistic, Subpopulation
from proficio.analysis.regression.families import REGRESSION_FAMILIES
from proficio.analysis.regression.fixed_effects import WithinModelMatrix
from proficio.analysis.regression.m_estimator import EncodedOutcome, MEstimator, RegressionFit
from proficio.analysis.regression.predictors import GroupModelMatrix, Predictors
from proficio.errors import ProficioError
from proficio.formulas.matrix import INTERCEPT
from proficio.numerics.arrays import Floats, Mask
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.support import TOO_FEW_UNITS, EstimateSupport
from proficio.survey.weighting import (
    DomainWeights,
    PerturbedEstimate,
    ReplicatedWeights,
    concatenate_estimates,
)
lazy from proficio.analysis.regression.within_estimators import WITHIN_FAMILIES

R_SQUARED_TERM = "(R-squared)"
TOO_FEW_ROWS = "there are no more rows than terms"
MIN_MINORITY_ROWS = 7  # effective rows with the rarer outcome, for a coefficient's standard error


class FitBatch(NamedTuple):
    """The fits of the PVs that share one model matrix. The first of them is `pv_index`."""

    estimator: MEstimator
    pv_index: int
    outcomes: Floats
    fits: Iterator[RegressionFit]


@dataclass(frozen=True)
class RegressionModel:
    """A formula and family, evaluated in a study."""

    outcome: EncodedOutcome
    predictors: Predictors
    options: SurveyRegressionOptions
    # Marginal effects reuse these small results. The key is the rows, first PV and perturbed count.
    _replicated_fits: dict[tuple[bytes, int, int], list[RegressionFit]] = field(
        default_factory=dict
    )

    def fit_group(self, group: Subpopulation) -> GroupStatistic:
        """Return the group's coefficients, and then its R-squared."""
        estimator, statistic = self.start_statistic(group)
        matrix, layout = estimator.matrix, estimator.layout
        reported = [
            index
            for index, column in enumerate(layout.model_columns)
            if column >= matrix.absorbed_count
            and not (self.options.standardize and matrix.names[column] == INTERCEPT)
        ]
        if not reported:
            raise ProficioError("Standardised coefficients need at least one predictor.")
        keys = layout.keys
        r_squared_key = (*[""] * (len(estimator.key_names) - 1), R_SQUARED_TERM)
        statistic.keys = [*(keys[index] for index in reported), r_squared_key]
        if not group.weights.degenerate_reason:
            columns = [layout.model_columns[index] for index in reported]
            distinct, positions = np.unique(columns, return_inverse=True)
            supports = group.weights.compute_support(matrix.basis, matrix.transform[distinct])
            statistic.support = [supports[position] for position in positions]
        outcomes = group.select_values(self.outcome.variable)
        if len(group.rows) <= estimator.parameter_count:
            statistic.withheld = dict.fromkeys(range(len(statistic.keys)), TOO_FEW_ROWS)
        elif (shares := estimator.compute_minority_share(outcomes)) is not None:
            shares = np.broadcast_to(shares, len(keys))[reported]
            statistic.withheld = find_unsupported_estimates(statistic.support, shares)
        for index, reason in estimator.describe_missing_coefficients(outcomes).items():
            if index in reported:
                statistic.withheld[reported.index(index)] = reason
        statistic.batches = self._iterate_batches(group, matrix, reported, statistic)
        return statistic

    def start_statistic(self, group: Subpopulation) -> tuple[MEstimator, GroupStatistic]:
        """Return the estimator of the group's first PV, and a statistic with the model's notes."""
        matrix = self.predictors.build_matrix(group, group.pv_indices[0])
        estimator = self._create_estimator(matrix, group.weights)
        statistic = GroupStatistic(
            dropped_columns=matrix.dropped_columns,
            notes=list(matrix.notes),
            kurtosis=estimator.kurtosis,
        )
        if estimator.exceeds_refit_limit:
            statistic.notes.append(LINEARIZATION_NOTE)
        return estimator, statistic

    def iterate_fits(
        self, group: Subpopulation, first_matrix: GroupModelMatrix
    ) -> Iterator[FitBatch]:
        """Fit every PV of the group."""
        all_outcomes = group.select_values(self.outcome.variable)
        matrices = self.predictors.iterate_matrices(group, first_matrix, all_outcomes)
        for pv_index, (matrix, outcomes, count) in zip(group.pv_indices, matrices, strict=False):
            estimator = self._create_estimator(matrix, group.weights)
            fits = estimator.estimate_coefficients(outcomes, count)
            if count and isinstance(group.weights, ReplicatedWeights):
                key = blake2b(np.ascontiguousarray(group.rows)).digest(), pv_index, count
                if key not in self._replicated_fits:
                    self._replicated_fits[key] = list(fits)
                fits = iter(self._replicated_fits[key])
            yield FitBatch(estimator, pv_index, outcomes, fits)

    def _create_estimator(self, matrix: GroupModelMatrix, weights: DomainWeights) -> MEstimator:
        families = WITHIN_FAMILIES if isinstance(matrix, WithinModelMatrix) else REGRESSION_FAMILIES
        return families[self.options.family](
            matrix=matrix,
            weights=weights,
            shares=weights.full_weights / weights.total,
            encoded_outcome=self.outcome,
            options=self.options,
        )

    def _iterate_batches(
        self,
        group: Subpopulation,
        first_matrix: GroupModelMatrix,
        reported: list[int],
        statistic: GroupStatistic,
    ) -> Iterator[PerturbedEstimate]:
        """Yield each PV's estimates, and then add the further columns to `statistic`."""
        weights, standardize = group.weights, self.options.standardize
        raw_values, standardized_values = [], []
        failures = ReplicateFailures(weights)
        for estimator, _, outcomes, fits in self.iterate_fits(group, first_matrix):
            model_columns = [estimator.layout.model_columns[index] for index in reported]
            column_sds = self._estimate_sds(estimator.matrix.columns.T, weights)[model_columns]
            for outcome, fit in zip(outcomes, fits, strict=True):
                raw = fit.masked_coefficients[reported]
                failures.add_estimates(raw)
                standardized = weights.apply_function(np.multiply, raw, column_sds)
                if estimator.has_outcome_unit:
                    outcome_sd = self._estimate_sds(outcome[None], weights)
                    standardized = weights.apply_function(np.divide, standardized, outcome_sd)
                raw_values.append(raw.value)
                standardized_values.append(
                    np.where(column_sds.value > 0, standardized.value, np.nan)
                )
                coefficients = standardized if standardize else raw
                yield concatenate_estimates(coefficients, fit.r_squared).reshape(1, -1)
        statistic.withheld = failures.describe_failures() | statistic.withheld
        if standardize:
            return
        # The last key is R-squared, which has none of these values.
        statistic.columns["standardized"] = np.r_[np.mean(standardized_values, axis=0), np.nan]
        if estimator.has_odds_ratios or estimator.has_rate_ratios:
            ratios = np.exp(np.mean(raw_values, axis=0))
            if estimator.list_thresholds(list(self.outcome.labels)):
                ratios[np.equal(model_columns, 0)] = np.nan
            name = "odds_ratio" if estimator.has_odds_ratios else "rate_ratio"
            statistic.columns[name] = np.r_[ratios, np.nan]

    def _estimate_sds(self, values: Floats, weights: DomainWeights) -> PerturbedEstimate:
        """Return the SD of each row of `values`, with perturbations only if they are needed."""
        if self.options.standardize:
            return estimate_weighted_sd(values, weights)
        return PerturbedEstimate(compute_weighted_sd(values, weights), None)


class ReplicateFailures:
    """Counts the replicates in which each estimate has no finite value, for any PV."""

    def __init__(self, weights: DomainWeights) -> None:
        self._has_replicates = isinstance(weights, ReplicatedWeights)
        self._has_failed: Mask = np.zeros((1, 1), dtype=bool)

    def add_estimates(self, estimates: PerturbedEstimate) -> None:
        """Record one PV's estimates, shape (estimate_count,)."""
        if self._has_replicates and estimates.perturbations is not None:
            self._has_failed = self._has_failed | ~np.isfinite(estimates.perturbations)

    def describe_failures(self) -> dict[int, str]:
        """Return the reason why an estimate has no standard error, by its index."""
        return {
            index: (
                f"it has no finite estimate in {count} of {len(self._has_failed)} replicates; "
                "merge rare levels"
            )
            for index, count in enumerate(self._has_failed.sum(axis=0))
            if count
        }


def find_unsupported_estimates(
    supports: Sequence[EstimateSupport], minority_shares: Floats
) -> dict[int, str]:
    """Return the reason for each estimate that rests on too few rows with the rarer outcome."""
    return {
        index: TOO_FEW_UNITS
        for index, support in enumerate(supports)
        if minority_shares[index] < MIN_MINORITY_ROWS * support.row_concentration
    }
