"""The proportional odds model: logit P(y <= k) = threshold_k - x b.

With F the logistic function, and u and l the category's upper and lower logits,
log(F(u) - F(l)) = log F(u) + log F(-l) + log(1 - exp(l - u)). The first two terms are binary logit
likelihoods, and the third depends on the thresholds alone.
"""

from functools import cached_property
from itertools import pairwise
from typing import override

import numpy as np
from scipy import special

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.categorical import (
    CategoricalEstimator,
    CoefficientExpansion,
    find_category_order,
)
from proficio.analysis.regression.m_estimator import CoefficientLayout
from proficio.codebook import format_code
from proficio.errors import ProficioError
from proficio.formulas.matrix import INTERCEPT
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.grouped import sum_by_group
from proficio.options.analysis import SurveyRegressionOptions
lazy from proficio.analysis.regression.replicate_refits import (
    DerivativeFunction,
    Derivatives,
    ReplicateSelection,
    TermDerivatives,
    differentiate_single_index,
)


class OrdinalEstimator(CategoricalEstimator):
    """The parameters are the basis's coefficients, then each later threshold minus the first."""

    title = "Ordinal logistic regression"
    aliases = ("ologit", "ordered")
    option_names = ("order",)

    @classmethod
    @override
    def sort_categories(
        cls, variable: AnalysisVariable, used: list[int], options: SurveyRegressionOptions
    ) -> tuple[list[int], str]:
        order = find_category_order(variable, used, options.order)
        labels = " < ".join(map(format_code, variable.categories.values[order].tolist()))
        return order, f"A positive coefficient means higher {variable.name}: {labels}."

    @classmethod
    @override
    def list_thresholds(cls, categories: list[str]) -> list[str]:
        return [f"{lower}|{upper}" for lower, upper in pairwise(categories)]

    @cached_property
    @override
    def layout(self) -> CoefficientLayout:
        matrix, threshold_count = self.matrix, self.category_count - 1
        if matrix.names[0] != INTERCEPT:
            raise ProficioError(
                "family='ordinal' has thresholds in place of the intercept. Remove 0 or -1 from "
                "the formula."
            )
        slope_count = len(matrix.names) - 1
        slopes = np.pad(matrix.transform[1:], [(0, 0), (0, threshold_count - 1)])
        thresholds = self._threshold_loadings.copy()
        thresholds[:, : slope_count + 1] = -matrix.transform[0]
        return CoefficientLayout(
            labels=[*matrix.labels[1:], *self._mark_thresholds()],
            model_columns=[*range(1, slope_count + 1), *[0] * threshold_count],
            transform=np.vstack([slopes, thresholds]),
        )

    @override
    def compute_minority_share(self, outcomes: Floats) -> Floats:
        cumulative = np.cumsum(self.compute_category_shares(outcomes))[:-1]
        shares = np.minimum(cumulative, 1 - cumulative)
        return np.r_[np.full(len(self.matrix.names) - 1, shares.max()), shares]

    @override
    def compute_null_parameters(self, category_shares: Floats) -> Floats:
        thresholds = special.logit(np.cumsum(category_shares)[:-1])
        coefficients = np.r_[np.zeros(len(self.matrix.names) - 1), thresholds]
        return np.linalg.solve(self.layout.transform, coefficients)

    @override
    def compute_predictions(self, columns: Floats, coefficients: Floats) -> Floats:
        slopes, thresholds = np.split(coefficients, [columns.shape[1] - 1], axis=1)
        cumulative = 1 / (1 + np.exp(slopes @ columns[:, 1:].T - thresholds.T[..., None]))
        return np.diff(cumulative, axis=0, prepend=0, append=1)

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        upper, lower = self._compute_logits(outcome, parameters)
        gap_term = np.log(-np.expm1(lower - upper))
        return -(special.log_expit(upper) + special.log_expit(-lower) + gap_term)

    @override
    def compute_scores(self, outcome: Floats, parameters: Floats) -> Floats:
        upper, lower = self._compute_logits(outcome, parameters)
        gap_slope = 1 / np.expm1(upper - lower)
        upper_slope, lower_slope = special.expit(-upper), special.expit(lower)
        loadings = np.pad(self._threshold_loadings, [(1, 1), (0, 0)])
        category = outcome.astype(np.intp)
        scores = loadings[category + 1] * (upper_slope + gap_slope)[:, None]
        scores -= loadings[category] * (lower_slope + gap_slope)[:, None]
        basis = self.matrix.basis
        scores[:, : basis.shape[1]] = basis * (lower_slope - upper_slope)[:, None]
        return scores

    @override
    def bind_derivatives(self, outcome: Floats, shares: Floats) -> DerivativeFunction:
        category = outcome.astype(np.intp)
        rows, logits = self._stack_logits(category)
        gaps = np.diff(self._threshold_loadings, axis=0)
        inner_totals = sum_by_group(category, shares, self.category_count)[1:-1].T

        def compute_derivatives(
            parameters: Floats, replicates: ReplicateSelection, *, needs_hessian: bool
        ) -> Derivatives:
            selected, totals = shares[:, replicates], inner_totals[replicates]

            def differentiate_chunk(chunk: slice, predictor: Floats) -> TermDerivatives:
                slope = np.exp(predictor, out=predictor)
                np.reciprocal(np.add(slope, 1, out=slope), out=slope)
                curvature = slope * (1 - slope) if needs_hessian else None
                return TermDerivatives(selected.take(rows[chunk], axis=0), slope, curvature)

            scores, hessians = differentiate_single_index(
                logits, parameters, differentiate_chunk, replicate_count=len(totals)
            )
            widths = parameters @ gaps.T
            gap_slopes = 1 / np.expm1(np.where(widths > 0, widths, np.nan))
            scores += (totals * gap_slopes) @ gaps
            hessians += gaps.T @ ((totals * gap_slopes * (1 + gap_slopes))[..., None] * gaps)
            return Derivatives(scores, hessians)

        return compute_derivatives

    @override
    def plan_expansion(self, is_present: Mask) -> CoefficientExpansion:
        """An empty inner category has equal thresholds, and an empty outer one an infinite one."""
        slope_count = len(self.matrix.names) - 1
        counts_below = np.cumsum(is_present)[:-1]
        is_finite = (counts_below > 0) & (counts_below < is_present.sum())
        return CoefficientExpansion(
            np.r_[:slope_count, np.where(is_finite, slope_count + counts_below - 1, -1)],
            np.r_[np.zeros(slope_count), np.where(counts_below > 0, np.inf, -np.inf)],
        )

    @cached_property
    def _threshold_loadings(self) -> Floats:
        """Maps the parameters to each threshold minus the first."""
        count, column_count = self.category_count - 1, len(self.matrix.names)
        return np.hstack([np.zeros((count, column_count)), np.eye(count)[:, 1:]])

    def _mark_thresholds(self) -> list[str]:
        """Return the thresholds' labels, with the mark that the intercept would have."""
        mark = self.matrix.labels[0].removeprefix(INTERCEPT)
        return [name + mark for name in self.list_thresholds(list(self.encoded_outcome.labels))]

    def _compute_logits(self, outcome: Floats, parameters: Floats) -> tuple[Floats, Floats]:
        """Return each row's cumulative logits at its category's upper and lower threshold."""
        thresholds = np.r_[-np.inf, self._threshold_loadings @ parameters, np.inf]
        predictor = self.matrix.basis @ parameters[: len(self.matrix.names)]
        category = outcome.astype(np.intp)
        return thresholds[category + 1] - predictor, thresholds[category] - predictor

    def _stack_logits(self, category: Ints) -> tuple[Ints, Floats]:
        """Return the row of each finite u and -l, and their loadings on the parameters."""
        upper_rows = np.flatnonzero(category < self.category_count - 1)
        lower_rows = np.flatnonzero(category > 0)
        rows = np.r_[upper_rows, lower_rows]
        logits = self._threshold_loadings[np.r_[category[upper_rows], category[lower_rows] - 1]]
        logits[:, : len(self.matrix.names)] = -self.matrix.basis[rows]
        logits[len(upper_rows) :] *= -1
        return rows, logits
