"""The multinomial logit model: log(P(y = k) / P(y = reference)) = x b_k."""

from functools import cached_property
from typing import override

import numpy as np

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.categorical import CategoricalEstimator, CoefficientExpansion
from proficio.analysis.regression.m_estimator import CoefficientLayout
from proficio.codebook import format_code
from proficio.errors import ProficioError
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Mask
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.weighting import InestimableError
lazy from proficio.analysis.regression.replicate_refits import (
    DerivativeFunction,
    Derivatives,
    ReplicateSelection,
    split_rows,
    sum_outer_products,
)
lazy from proficio.analysis.regression.values import find_value_index
lazy from proficio.numerics.matrices import get_tril_indices, unvech

_MAX_LOGIT = 700  # larger arguments make np.exp overflow


class MultinomialEstimator(CategoricalEstimator):
    """Category 0 is the reference. The parameters are the basis's coefficients for each other."""

    title = "Multinomial logistic regression"
    aliases = ("mlogit", "multinom", "nominal")
    option_names = ("reference",)
    key_names = ("category", "term")

    @classmethod
    @override
    def sort_categories(
        cls, variable: AnalysisVariable, used: list[int], options: SurveyRegressionOptions
    ) -> tuple[list[int], str]:
        reference = used[0]
        if options.reference is not None:
            reference = find_value_index(variable, options.reference, "reference")
        if reference not in used:
            raise ProficioError(f"reference={options.reference!r} has no complete row.")
        label = format_code(variable.categories.values.tolist()[reference])
        order = [reference, *(index for index in used if index != reference)]
        return order, f"Models each category of {variable.name} against {label}."

    @cached_property
    @override
    def layout(self) -> CoefficientLayout:
        categories, terms = self.encoded_outcome.labels[1:], self.matrix.labels
        remedy = "Merge categories of the outcome, or use fewer terms."
        check_limit("columns in a model matrix", len(categories) * len(terms), remedy)
        return CoefficientLayout(
            labels=list(terms) * len(categories),
            model_columns=list(range(len(terms))) * len(categories),
            transform=np.kron(np.eye(len(categories)), self.matrix.transform),
            categories=[category for category in categories for _ in terms],
        )

    @override
    def compute_minority_share(self, outcomes: Floats) -> Floats:
        shares = self.compute_category_shares(outcomes)
        return np.repeat(np.minimum(shares[1:], shares[0]), len(self.matrix.names))

    @override
    def compute_null_parameters(self, category_shares: Floats) -> Floats:
        logits = np.log(category_shares[1:] / category_shares[0])
        constant = self.weights.full_weights @ self.matrix.basis / self.weights.total
        return np.outer(logits, constant).ravel()

    @override
    def compute_predictions(self, columns: Floats, coefficients: Floats) -> Floats:
        logits = self._split_by_category(coefficients) @ columns.T
        # The coefficients of an empty category are NaN.
        probabilities = _compute_probabilities(np.fmax(logits, -np.inf, out=logits))
        return np.concatenate([1 - probabilities.sum(axis=0, keepdims=True), probabilities])

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        logits = np.pad(self._compute_logits(parameters), [(1, 0), (0, 0)])
        logits -= logits.max(axis=0)
        chosen = logits[outcome.astype(np.intp), np.arange(len(outcome))]
        return np.log(np.exp(logits).sum(axis=0)) - chosen

    @override
    def compute_scores(self, outcome: Floats, parameters: Floats) -> Floats:
        probabilities = _compute_probabilities(self._compute_logits(parameters))
        residuals = self._build_indicators(outcome) - probabilities
        return (residuals.T[:, :, None] * self.matrix.basis[:, None]).reshape(len(outcome), -1)

    @override
    def bind_derivatives(self, outcome: Floats, shares: Floats) -> DerivativeFunction:
        basis, count = self.matrix.basis, self.category_count - 1
        observed = np.array(
            [shares.T @ (basis * row[:, None]) for row in self._build_indicators(outcome)]
        )
        left, right = get_tril_indices(count)

        def compute_derivatives(
            parameters: Floats, replicates: ReplicateSelection, *, needs_hessian: bool
        ) -> Derivatives:
            selected, scores = shares[:, replicates], observed[:, replicates].copy()
            size, replicate_count = basis.shape[1], selected.shape[1]
            coefficients = np.ascontiguousarray(self._split_by_category(parameters).mT)
            blocks = np.zeros((len(left), replicate_count, size * (size + 1) // 2))
            for chunk in split_rows(len(basis), max(count * replicate_count, size)):
                probabilities = _compute_probabilities(basis[chunk] @ coefficients)
                scores -= (probabilities * selected[chunk]).mT @ basis[chunk]
                if needs_hessian:
                    is_diagonal = (left == right)[:, None, None]
                    covariances = probabilities[left] * (is_diagonal - probabilities[right])
                    blocks += sum_outer_products(basis[chunk], covariances * selected[chunk])
            # From (category pair, replicate, column, column) to one matrix for each replicate.
            hessians = unvech(np.moveaxis(unvech(blocks, size), 0, -1), count)
            return Derivatives(
                scores.swapaxes(0, 1).reshape(replicate_count, -1),
                hessians.transpose(0, 3, 1, 4, 2).reshape(replicate_count, count * size, -1),
            )

        return compute_derivatives

    @override
    def plan_expansion(self, is_present: Mask) -> CoefficientExpansion:
        if not is_present[0]:
            raise InestimableError(
                f"the reference category {self.encoded_outcome.labels[0]} has no rows; choose "
                "another with reference="
            )
        has_value = np.repeat(is_present[1:], len(self.matrix.names))
        source_index = np.where(has_value, np.cumsum(has_value) - 1, -1)
        return CoefficientExpansion(source_index, np.full(len(has_value), np.nan))

    def _split_by_category(self, values: Floats) -> Floats:
        """Reshape rows of parameters to (category_count - 1, len(values), column_count)."""
        return values.reshape(len(values), self.category_count - 1, -1).swapaxes(0, 1)

    def _compute_logits(self, parameters: Floats) -> Floats:
        return parameters.reshape(self.category_count - 1, -1) @ self.matrix.basis.T

    def _build_indicators(self, outcome: Floats) -> Floats:
        return (outcome == np.arange(1, self.category_count)[:, None]).astype(float)


def _compute_probabilities(logits: Floats) -> Floats:
    """Overwrite the log odds against the reference, on the first axis, with probabilities."""
    odds = np.exp(np.minimum(logits, _MAX_LOGIT, out=logits), out=logits)
    odds *= 1 / (1 + odds.sum(axis=0))
    return odds
