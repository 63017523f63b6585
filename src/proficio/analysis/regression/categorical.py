"""What the ordinal and multinomial families share: category coding, and empty categories."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple, Self, override

import numpy as np
import pandas as pd

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.m_estimator import (
    CoefficientChanges,
    EncodedOutcome,
    MEstimator,
    RegressionFit,
)
from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.grouped import sum_by_group
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.weighting import InestimableError, PerturbedEstimate, ReplicatedWeights
lazy from proficio.analysis.regression.replicate_refits import (
    DerivativeFunction,
    list_replicate_blocks,
    run_batched_newton,
)
lazy from proficio.analysis.regression.values import find_value_index

MAX_CATEGORIES = 50


class CoefficientExpansion(NamedTuple):
    """How a model's coefficients follow from those of a fit without its empty categories.

    Attributes:
        source_index: Each coefficient's index in that fit, or -1 if it has no finite value.
        limits: The values where `source_index` is -1: infinite, or NaN if there is no limit.
    """

    source_index: Ints
    limits: Floats

    def expand_values[T: np.generic](
        self, values: np.typing.NDArray[T], fill: Floats | float
    ) -> np.typing.NDArray[T]:
        """Expand the last axis of `values`, with `fill` for the coefficients that it lacks."""
        return np.where(self.source_index < 0, fill, values[..., self.source_index])


class CategoricalEstimator(MEstimator):
    """The outcome is a category's index, and the loss is its negative log probability.

    A PV or replicate in which a category is empty is fitted without that category. This is the
    limit of the likelihood, so the other coefficients keep their values and errors.
    """

    has_odds_ratios = True
    has_identity_link = False
    predicts_categories = True

    @classmethod
    @abstractmethod
    def sort_categories(
        cls, variable: AnalysisVariable, used: list[int], options: SurveyRegressionOptions
    ) -> tuple[list[int], str]:
        """Return the `used` indices of `variable.categories` in model order, and a note."""

    @abstractmethod
    def bind_derivatives(self, outcome: Floats, shares: Floats) -> DerivativeFunction:
        """Return the derivatives under `shares`, of shape (row_count, replicate_count)."""

    @abstractmethod
    def plan_expansion(self, is_present: Mask) -> CoefficientExpansion:
        """Return how the coefficients follow from a fit of the categories in `is_present`."""

    @abstractmethod
    def compute_null_parameters(self, category_shares: Floats) -> Floats:
        """Return parameters that predict `category_shares` for every row."""

    @classmethod
    @override
    def encode_outcome(
        cls, variable: AnalysisVariable, options: SurveyRegressionOptions, is_usable: Mask
    ) -> EncodedOutcome:
        codes, values = variable.categories
        used = np.flatnonzero(np.bincount(np.concatenate([pv[is_usable] for pv in codes])))
        if is_usable.any() and not 2 <= len(used) <= MAX_CATEGORIES:
            remedy = f" Group it first, as in 'ntile({variable.name}, 4)'." * (len(used) > 1)
            raise ProficioError(
                f"family={options.family!r} needs an outcome with 2 to {MAX_CATEGORIES} "
                f"categories, but {variable.name!r} has {len(used):,}.{remedy}"
            )
        if not len(used):  # the engine reports which variables exclude the rows
            return EncodedOutcome(variable.with_codes(codes))
        order, note = cls.sort_categories(variable, used.tolist(), options)
        # Categories that only unusable rows have get the index 0, and those rows are not read.
        new_codes = np.r_[np.zeros(len(values), dtype=np.intp), -1]
        new_codes[order] = np.arange(len(order))
        labels = [format_code(value) for value in values[order].tolist()]
        declared = getattr(variable.columns[0].dtype, "categories", values)
        notes = [note]
        if empty := [label for label in map(format_code, declared.tolist()) if label not in labels]:
            notes.append(f"No row has {variable.name} {format_values(empty)}, so it is left out.")
        return EncodedOutcome(variable.with_codes(new_codes[pv] for pv in codes), labels, notes)

    @property
    def category_count(self) -> int:
        return len(self.encoded_outcome.labels)

    def compute_category_shares(self, outcomes: Floats) -> Floats:
        """Return each category's share, averaged over the PVs if `outcomes` has several."""
        pv_shares = [
            np.bincount(outcome.astype(np.intp), self.shares, self.category_count)
            for outcome in np.atleast_2d(outcomes)
        ]
        return np.mean(pv_shares, axis=0)

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        return -np.log(self.compute_category_shares(outcome))[outcome.astype(np.intp)]

    @override
    def compute_hessian(self, outcome: Floats, parameters: Floats) -> Floats:
        compute_derivatives = self.bind_derivatives(outcome, self.shares[:, None])
        return compute_derivatives(parameters[None], slice(None), needs_hessian=True).hessians[0]

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        compute_derivatives = self.bind_derivatives(outcome, self.shares[:, None])

        def compute_score_and_hessian(parameters: Floats) -> tuple[Floats, Floats]:
            scores, hessians = compute_derivatives(
                parameters[None], slice(None), needs_hessian=True
            )
            return scores[0], hessians[0]

        if not start.any():
            start = self.compute_null_parameters(self.compute_category_shares(outcome))
        return self.minimize_loss(
            lambda parameters: self.shares @ self.compute_losses(outcome, parameters),
            compute_score_and_hessian,
            start,
        )

    @override
    def estimate_coefficients(
        self, outcomes: Floats, perturbed_count: int
    ) -> Iterator[RegressionFit]:
        are_present = [self.compute_category_shares(outcome) > 0 for outcome in outcomes]
        if np.all(are_present):
            yield from super().estimate_coefficients(outcomes, perturbed_count)
            return
        for index, (outcome, is_present) in enumerate(zip(outcomes, are_present, strict=True)):
            expansion = self.plan_expansion(is_present)
            estimator, outcome = self._select_categories(outcome, is_present)
            (fit,) = estimator.estimate_coefficients(outcome[None], int(index < perturbed_count))
            value = expansion.expand_values(fit.coefficients.value, expansion.limits)
            changes, is_undetermined = fit.coefficients.perturbations, fit.is_undetermined
            if changes is not None:
                changes = expansion.expand_values(changes, 0.0)
            if is_undetermined is not None:
                is_undetermined = expansion.expand_values(is_undetermined, False)
            yield RegressionFit(PerturbedEstimate(value, changes), fit.r_squared, is_undetermined)

    @override
    def describe_missing_coefficients(self, outcomes: Floats) -> dict[int, str]:
        reasons = {}
        for outcome in outcomes:
            is_present = self.compute_category_shares(outcome) > 0
            if not is_present.all():
                empty = format_values(compress(self.encoded_outcome.labels, ~is_present))
                suffix = " for some plausible values" * (len(outcomes) > 1)
                for index in np.flatnonzero(self.plan_expansion(is_present).source_index < 0):
                    reasons[int(index)] = f"category {empty} has no rows{suffix}"
        return reasons

    @override
    def refit_replicates(
        self, outcome: Floats, parameters: Floats, weights: ReplicatedWeights
    ) -> CoefficientChanges:
        transform, directions = self.layout.transform, np.eye(len(parameters))
        blocks = []
        for shares in self._replicate_shares:
            compute_derivatives = self.bind_derivatives(outcome, shares)
            block = run_batched_newton(compute_derivatives, parameters, transform, directions)
            totals = sum_by_group(outcome.astype(np.intp), shares, self.category_count)
            # Full Newton steps can fail where a category is rare, so use a line search there.
            for index in np.flatnonzero(block.is_undetermined.any(axis=1) | ~totals.all(axis=0)):
                try:
                    coefficients = self._fit_replicate(outcome, shares[:, index])
                except InestimableError:
                    block.is_undetermined[index] |= not totals[:, index].all()
                    continue
                block.changes[index] = coefficients - transform @ parameters
                block.is_undetermined[index] = ~np.isfinite(coefficients)
            blocks.append(block)
        return CoefficientChanges.concatenate(blocks)

    @cached_property
    def _replicate_shares(self) -> list[Floats]:
        """Blocks of shape (row_count, replicate_count), for a group below the refit limit."""
        assert isinstance(self.weights, ReplicatedWeights)
        blocks = list_replicate_blocks(self.weights)
        return [np.divide(block.T, self.weights.total, order="C") for _, block in blocks]

    def _fit_replicate(self, outcome: Floats, weights: Floats) -> Floats:
        """Return the coefficients under one replicate's weights."""
        estimator = replace(self, shares=weights / weights.sum())
        is_present = estimator.compute_category_shares(outcome) > 0
        expansion = self.plan_expansion(is_present)
        estimator, outcome = estimator._select_categories(outcome, is_present)
        parameters = estimator.fit_parameters(outcome, estimator.initial_parameters)
        return expansion.expand_values(estimator.layout.transform @ parameters, expansion.limits)

    def _select_categories(self, outcome: Floats, is_present: Mask) -> tuple[Self, Floats]:
        """Return the estimator and outcome without the other categories, which have no weight."""
        if is_present.sum() < 2:
            raise InestimableError("the outcome does not vary")
        labels = list(compress(self.encoded_outcome.labels, is_present))
        new_codes = np.maximum(np.cumsum(is_present) - 1.0, 0)
        estimator = replace(self, encoded_outcome=self.encoded_outcome._replace(labels=labels))
        return estimator, new_codes[outcome.astype(np.intp)]


def find_category_order(
    variable: AnalysisVariable, used: list[int], order: Sequence[object] | None
) -> list[int]:
    """Return the `used` indices of `variable.categories`, from the lowest category to the highest.

    Raises:
        ProficioError: If `order` does not list each category once, or is needed but None.
    """
    values = variable.categories.values
    if order is not None:
        indices = [find_value_index(variable, value, "order") for value in order]
        indices = [index for index in indices if index in used]
        if sorted(indices) != used:
            raise ProficioError(
                f"order must list each category of {variable.name!r} once: "
                f"{format_values(values[used], MAX_CATEGORIES)}; got {list(order)!r}."
            )
        return indices
    if variable.is_numeric or isinstance(variable.columns[0].dtype, pd.CategoricalDtype):
        return used
    labels = [format_code(values[index]) for index in used]
    numbers = [re.search(r"-?\d+(\.\d+)?", label) for label in labels]
    ranks = {float(match[0]): index for match, index in zip(numbers, used, strict=True) if match}
    if len(ranks) == len(used):
        return [ranks[number] for number in sorted(ranks)]
    if len(used) == 2 or all(len(label) == 1 for label in labels):
        return used
    raise ProficioError(
        f"{variable.name!r} is text, so its categories have no order. List them from low to high "
        f"in order=; they are {format_values(map(repr, labels), MAX_CATEGORIES)}."
    )
