"""The built-in item families, and the family that a row's parameters imply."""

from collections.abc import Iterable
from functools import cache
from typing import override

import numpy as np

from proficio.irt.families.array import FamilyArray
from proficio.irt.families.base import (
    GUESSING,
    INTERCEPTS,
    MIN_PROBABILITY,
    SLOPE,
    UNSTATED,
    ItemFamily,
    get_family,
    register_family,
)
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.irt.families.derivative_sums import (
    sum_adjacent_derivatives,
    sum_graded_derivatives,
    sum_guessing_derivatives,
)

_MAX_EXPONENT = 690  # exp(-690) is above MIN_PROBABILITY
# Added to each category's count for starting values, so that empty categories have finite logits.
_PSEUDOCOUNT = 0.5
# The logit of each score of a dichotomous item, as a multiple of z_1.
_SCORE_SIGNS = np.array([[-1.0], [1.0]])


def compute_step_logits(values: Floats, theta: Floats) -> Floats:
    """Compute every `z_k`, with shape (item_count, step_count, node_count)."""
    return values[:, INTERCEPTS:, None] + values[:, SLOPE, None, None] * theta


def expand_logit_derivatives(logit_derivatives: Floats, theta: Floats) -> Floats:
    """Convert derivatives by the step logits to derivatives by `values`, with 0 for guessing.

    Args:
        logit_derivatives: Shape (item_count, category_count, step_count, node_count).
        theta: Shape (node_count,).
    """
    item_count, category_count, step_count, node_count = logit_derivatives.shape
    derivatives = np.empty((item_count, category_count, INTERCEPTS + step_count, node_count))
    derivatives[:, :, SLOPE] = logit_derivatives.sum(axis=2) * theta
    derivatives[:, :, GUESSING] = 0
    derivatives[:, :, INTERCEPTS:] = logit_derivatives
    return derivatives


def compute_smoothed_proportions(category_counts: Floats) -> Floats:
    """Return the proportion in each category, kept above 0 by a pseudocount."""
    counts = category_counts + _PSEUDOCOUNT
    return counts / counts.sum()


def _compute_logistic(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(np.minimum(-logits, _MAX_EXPONENT)))


@cache
def _get_passed_steps(step_count: int) -> Floats:
    """Return [score >= k], shape (step_count + 1, step_count). A product with it sums over k."""
    return np.tri(step_count + 1, step_count, -1)


def _convert_adjacent_logits(logits: Floats) -> Floats:
    """Return the probabilities for which `logits[:, k - 1]` is log(P(k) / P(k - 1))."""
    if logits.shape[1] == 1:
        return _compute_logistic(logits * _SCORE_SIGNS)
    exponents = _get_passed_steps(logits.shape[1]) @ logits
    exponents -= exponents.max(axis=1, keepdims=True)
    probabilities = np.exp(np.maximum(exponents, -_MAX_EXPONENT, out=exponents), out=exponents)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _differentiate_adjacent_logits(probabilities: Floats) -> Floats:
    """Return d log P(score) / d z_k, which is [score >= k] - P(score >= k)."""
    passed_steps = _get_passed_steps(probabilities.shape[1] - 1)
    return passed_steps[:, :, None] - (passed_steps.T @ probabilities)[:, None]


class AdjacentCategoryFamily(ItemFamily):
    """Partial credit items and their dichotomous cases: `z_k = log(P(k) / P(k - 1))`."""

    step_definition = "adjacent-category logit"
    has_sufficient_score = True
    needs_explicit_name = False

    @override
    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        return _convert_adjacent_logits(compute_step_logits(values, theta))

    @override
    def compute_derivatives(self, values: Floats, theta: Floats) -> tuple[Floats, Floats]:
        probabilities = self.compute_probabilities(values, theta)
        logit_derivatives = _differentiate_adjacent_logits(probabilities)
        return probabilities, expand_logit_derivatives(logit_derivatives, theta)

    @override
    def sum_derivatives(
        self, values: Floats, theta: Floats, probabilities: Floats, counts: Floats
    ) -> Floats:
        sums = np.zeros(values.shape)
        sum_adjacent_derivatives(values, theta, probabilities, counts, sums)
        return sums

    @override
    def compute_initial_logits(self, category_counts: Floats) -> Floats:
        log_counts = np.log(category_counts + _PSEUDOCOUNT)
        return log_counts[1:] - log_counts[:-1]


@register_family
class Rasch(AdjacentCategoryFamily):
    """`P(1) = logistic(theta - b)`."""

    name = "rasch"
    parameter_names = ("b",)
    is_polytomous = False
    polytomous_variant = "pcm"
    free_slope_variant = "2pl"


@register_family
class TwoParameterLogistic(AdjacentCategoryFamily):
    """`P(1) = logistic(D a (theta - b))`."""

    name = "2pl"
    is_polytomous = False
    polytomous_variant = "gpcm"


@register_family
class ThreeParameterLogistic(ItemFamily):
    """`P(1) = c + (1 - c) logistic(D a (theta - b))`."""

    name = "3pl"
    parameter_names = ("a", "b", "c")
    step_definition = AdjacentCategoryFamily.step_definition
    is_polytomous = False
    polytomous_variant = "gpcm"
    is_dichotomous_only = True
    needs_explicit_name = False
    initial_slope = 1.5
    initial_guessing = 0.2

    _without_guessing = TwoParameterLogistic()
    # Bounds on the starting proportion correct without guessing, which may be observed below 0.
    _INITIAL_PROPORTION_RANGE = (0.08, 0.999)

    @override
    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        probabilities = self._without_guessing.compute_probabilities(values, theta)
        return self._add_guessing(probabilities, _compute_logistic(values[:, GUESSING, None]))

    @override
    def compute_derivatives(self, values: Floats, theta: Floats) -> tuple[Floats, Floats]:
        logistic, derivatives = self._without_guessing.compute_derivatives(values, theta)
        guessing = _compute_logistic(values[:, GUESSING, None])
        probabilities = self._add_guessing(logistic, guessing)
        incorrect, correct = probabilities[:, 0], probabilities[:, 1]
        derivatives[:, 1, INTERCEPTS] *= (1 - guessing) * logistic[:, 1] / correct
        derivatives[:, 1, SLOPE] = derivatives[:, 1, INTERCEPTS] * theta
        derivatives[:, 0, GUESSING] = -guessing
        derivatives[:, 1, GUESSING] = guessing * incorrect / correct
        return probabilities, derivatives

    @override
    def sum_derivatives(
        self, values: Floats, theta: Floats, probabilities: Floats, counts: Floats
    ) -> Floats:
        guessing, sums = _compute_logistic(values[:, GUESSING]), np.zeros(values.shape)
        sum_guessing_derivatives(guessing, theta, probabilities, counts, sums)
        return sums

    @override
    def compute_initial_logits(self, category_counts: Floats) -> Floats:
        guessing = self.initial_guessing
        correct = (compute_smoothed_proportions(category_counts)[1] - guessing) / (1 - guessing)
        correct = np.clip(correct, *self._INITIAL_PROPORTION_RANGE)
        return np.diff(np.log([1 - correct, correct]))

    @staticmethod
    def _add_guessing(logistic: Floats, guessing: Floats) -> Floats:
        probabilities = logistic * (1 - guessing)[:, None]
        probabilities[:, 1] += guessing
        return probabilities


@register_family
class PartialCredit(AdjacentCategoryFamily):
    """`z_k = theta - bk`."""

    name = "pcm"
    parameter_names = ("b",)
    dichotomous_variant = "rasch"
    free_slope_variant = "gpcm"


@register_family
class GeneralizedPartialCredit(AdjacentCategoryFamily):
    """`z_k = D a (theta - bk)`."""

    name = "gpcm"
    dichotomous_variant = "2pl"


@register_family
class RatingScale(PartialCredit):
    """`z_k = theta - b - tau_k`, where the items of a set share the offsets `tau_k`."""

    name = "rsm"
    has_shared_steps = True


@register_family
class Nominal(AdjacentCategoryFamily):
    """Bock's (1972) model: `P(k)` is proportional to `exp(D ak theta + ck)`, with a0 = c0 = 0.

    In `values`, the slope is D. Step k has the intercept `ck - c(k-1)` and the step slope
    `ak - a(k-1)`.
    """

    name = "nominal"
    parameter_names = ("a1", "c1")
    step_definition = "nominal logit"
    dichotomous_variant = "2pl"
    has_step_slopes = True
    has_sufficient_score = False
    initial_slope = 0.6

    @override
    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        intercepts, step_slopes = values[:, INTERCEPTS:].reshape(len(values), 2, -1).swapaxes(0, 1)
        slopes = values[:, SLOPE, None] * step_slopes
        return _convert_adjacent_logits(intercepts[..., None] + slopes[..., None] * theta)

    @override
    def compute_derivatives(self, values: Floats, theta: Floats) -> tuple[Floats, Floats]:
        probabilities = self.compute_probabilities(values, theta)
        by_logit = _differentiate_adjacent_logits(probabilities)
        step_slopes = values[:, -by_logit.shape[2] :]
        by_slope = np.einsum("iykq,ik->iyq", by_logit, step_slopes)[:, :, None] * theta
        by_step_slope = by_logit * (values[:, SLOPE, None, None, None] * theta)
        parts = [by_slope, np.zeros_like(by_slope), by_logit, by_step_slope]
        return probabilities, np.concatenate(parts, axis=2)


@register_family
class GradedResponse(ItemFamily):
    """`P(score >= k) = logistic(z_k)`."""

    name = "grm"
    step_definition = "cumulative logit"
    has_ordered_steps = True

    # An item with one step is a 2PL item, and gets exactly its probabilities.
    _one_step = TwoParameterLogistic()

    @override
    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        if values.shape[1] == INTERCEPTS + 1:
            return self._one_step.compute_probabilities(values, theta)
        return self._evaluate_logits(values, theta)[0]

    @override
    def compute_derivatives(self, values: Floats, theta: Floats) -> tuple[Floats, Floats]:
        step_count = values.shape[1] - INTERCEPTS
        if step_count == 1:
            return self._one_step.compute_derivatives(values, theta)
        probabilities, above, below = self._evaluate_logits(values, theta)
        # Raising z_k moves probability from score k - 1 to score k, at the logistic density.
        sign = np.eye(step_count + 1, step_count, -1) - np.eye(step_count + 1, step_count)
        logit_derivatives = sign[:, :, None] * (above * below)[:, None] / probabilities[:, :, None]
        return probabilities, expand_logit_derivatives(logit_derivatives, theta)

    @override
    def sum_derivatives(
        self, values: Floats, theta: Floats, probabilities: Floats, counts: Floats
    ) -> Floats:
        sums = np.zeros(values.shape)
        sum_graded_derivatives(theta, probabilities, counts, sums)
        return sums

    @override
    def compute_initial_logits(self, category_counts: Floats) -> Floats:
        below = compute_smoothed_proportions(category_counts).cumsum()[:-1]
        return np.log((1 - below) / below)

    @staticmethod
    def _evaluate_logits(values: Floats, theta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return P(score = k), P(score >= k) and P(score < k); the last two for k from 1."""
        logits, intercepts = compute_step_logits(values, theta), values[:, INTERCEPTS:, None]
        above, below = _compute_logistic(logits), _compute_logistic(-logits)
        # P(k) = P(>= k) P(< k + 1) (1 - exp(z_{k+1} - z_k)). Unlike the difference of two
        # cumulative probabilities, this product has no cancellation in the tails.
        product = np.ones((len(logits), logits.shape[1] + 1, len(theta)))
        product[:, 1:-1] = -np.expm1(np.minimum(intercepts[:, 1:] - intercepts[:, :-1], 0))
        product[:, 1:] *= above
        product[:, :-1] *= below
        return np.maximum(product, MIN_PROBABILITY), above, below


# The family of rows with a slope and several steps, in a source that has no other such family.
DEFAULT_STEP_FAMILY = get_family(GeneralizedPartialCredit.name)


def infer_families(
    step_counts: Ints, has_slope: Mask, has_guessing: Mask, step_family_names: Iterable[str]
) -> FamilyArray:
    """Return the family that each row's parameters imply, or `UNSTATED` if they imply none.

    Args:
        step_counts: The number of thresholds that each row gives.
        has_slope: The rows that give a.
        has_guessing: The rows that give c above 0.
        step_family_names: For each row, its family if it has a slope and several steps.
    """
    is_polytomous = step_counts > 1
    names = np.array(list(step_family_names), dtype=object)
    names[~is_polytomous] = TwoParameterLogistic.name
    names[~has_slope] = Rasch.name
    names[~has_slope & is_polytomous] = PartialCredit.name
    names[step_counts == 0] = UNSTATED
    names[has_guessing & ~is_polytomous] = ThreeParameterLogistic.name
    return FamilyArray(names)
