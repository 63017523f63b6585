"""One cumulative logit regression for each item, all fitted at once by Newton's method.

The model is logit P(score >= k) = intercept_k + predictors @ coefficients. For a dichotomous item
that is logistic regression.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.review.sample import ReviewSample, divide
from proficio.runtime.jit import compile_kernel

_MAX_ITERATIONS = 30
_STEP_TOLERANCE = 1e-7
_MAX_STEP = 3.0
_RIDGE = 1e-10
# The inverse information of a coefficient is over this if predictors are collinear or separate the
# scores.
_MAX_VARIANCE = 1e4


@dataclass(frozen=True)
class OrdinalResponses:
    """A sample's scores, renumbered without gaps. Entries with equal values are one *cell*.

    Attributes:
        items: The item of each cell, ascending.
        ranks: Each cell's rank among its item's observed scores.
        weights: The total weight of each cell's entries.
        step_counts: Each item's highest rank.
        cell_of_entry: The cell of each entry of the sample.
        entries: One entry of each cell.
    """

    items: Ints
    ranks: Ints
    weights: Floats
    step_counts: Ints
    cell_of_entry: Ints
    entries: Ints

    @classmethod
    def from_sample(cls, sample: ReviewSample, patterns: Ints) -> OrdinalResponses:
        """`patterns` numbers the entries, so that those with equal predictors are equal."""
        size = int(sample.max_scores.max()) + 1
        cell_of_entry, keys = pd.factorize(
            (patterns * sample.item_count + sample.items) * size + sample.scores
        )
        entries = np.empty(len(keys), np.intp)
        entries[cell_of_entry] = np.arange(len(cell_of_entry))
        items, scores = sample.items[entries], sample.scores[entries]
        is_observed = np.zeros((sample.item_count, size), bool)
        is_observed[items, scores] = True
        ranks = np.cumsum(is_observed, axis=1) - 1
        weights = np.bincount(cell_of_entry, sample.entry_weights).astype(float)
        step_counts = np.maximum(ranks[:, -1], 0)
        return cls(items, ranks[items, scores], weights, step_counts, cell_of_entry, entries)

    def average_by_item(self, values: Floats) -> Floats:
        """Return for each cell the weighted mean of `values` over its item's cells."""
        totals = np.bincount(self.items, self.weights * values)
        return divide(totals, np.bincount(self.items, self.weights))[self.items]


@dataclass(frozen=True)
class CumulativeLogitFit:
    """Each item's estimates. Its parameters are the coefficients, and then the intercepts.

    Attributes:
        coefficient_count: The number of predictors.
        parameters: Shape (item_count, parameter_count).
        covariances: The inverse information, shape (item_count, parameter_count, parameter_count).
        logliks: Shape (item_count,).
        is_finite: Whether each item's coefficients converged to finite values.
        derivatives: Each cell's derivative of its log-likelihood by the logits of its own rank
            and of the next, shape (cell_count, 2).
    """

    coefficient_count: int
    parameters: Floats
    covariances: Floats
    logliks: Floats
    is_finite: Mask
    derivatives: Floats

    def compute_influence(
        self, responses: OrdinalResponses, predictors: Floats, coefficient: int
    ) -> Floats:
        """Return the derivative of one coefficient by each entry's weight."""
        items, count = responses.items, predictors.shape[1]
        rows = np.pad(self.covariances[:, coefficient] * self.is_finite[:, None], ((0, 0), (0, 1)))
        current, following = self.derivatives.T
        influence = (current + following) * np.einsum("ij,ij->i", rows[items, :count], predictors)
        influence += current * rows[items, count + responses.ranks - 1]
        influence += following * rows[items, count + responses.ranks]
        return np.asarray(influence[responses.cell_of_entry])


def fit_cumulative_logits(
    responses: OrdinalResponses, predictors: Floats, nested: CumulativeLogitFit | None = None
) -> CumulativeLogitFit:
    """Fit each item on `predictors` (cells x columns), from a fit on its first columns if any."""
    count = predictors.shape[1]
    indptr = np.searchsorted(responses.items, np.arange(len(responses.step_counts) + 1))
    predictors = np.ascontiguousarray(predictors)
    if nested is None:
        parameters = np.pad(_compute_initial_intercepts(responses), ((0, 0), (count, 0)))
    else:
        new_columns = [nested.coefficient_count] * (count - nested.coefficient_count)
        parameters = np.insert(nested.parameters, new_columns, 0, axis=1)
    shape = parameters.shape
    logliks, gradients = np.zeros(shape[0]), np.zeros(shape)
    information, derivatives = np.zeros((*shape, shape[1])), np.zeros((len(predictors), 2))
    previous_logliks, steps = np.full(shape[0], -np.inf), np.zeros(shape)
    is_active, ridge = responses.step_counts > 0, _RIDGE * np.eye(shape[1])
    for _ in range(_MAX_ITERATIONS):
        _accumulate_derivatives(
            np.flatnonzero(is_active),
            indptr,
            responses.ranks,
            responses.step_counts,
            responses.weights,
            predictors,
            parameters,
            logliks,
            gradients,
            information,
            derivatives,
        )
        is_better = is_active & (logliks >= previous_logliks - 1e-10 * np.abs(logliks))
        is_worse = is_active & ~is_better
        newton = np.linalg.solve(information[is_better] + ridge, gradients[is_better, :, None])
        lengths = np.abs(newton).max(axis=1, initial=0)
        steps[is_better] = newton[..., 0] / np.maximum(lengths / _MAX_STEP, 1)
        previous_logliks[is_better] = logliks[is_better]
        is_active[is_better] = lengths[:, 0] > _STEP_TOLERANCE
        steps[is_worse] /= 2
        parameters[is_better] += steps[is_better]
        parameters[is_worse] -= steps[is_worse]
        if not is_active.any():
            break
    covariances = np.linalg.inv(np.nan_to_num(information) + ridge)
    max_variances = np.einsum("jaa->ja", covariances)[:, :count].max(axis=1)
    is_finite = ~is_active & (max_variances < _MAX_VARIANCE)
    return CumulativeLogitFit(
        count,
        parameters,
        covariances,
        np.nan_to_num(previous_logliks, neginf=0),
        is_finite,
        np.nan_to_num(derivatives),
    )


def _compute_initial_intercepts(responses: OrdinalResponses) -> Floats:
    """Return the logits of the shares at or above each rank, and 0 beyond an item's ranks."""
    item_count, width = len(responses.step_counts), max(int(responses.step_counts.max()), 1) + 1
    indices = responses.items * width + responses.ranks
    counts = np.bincount(indices, responses.weights, item_count * width).reshape(-1, width)
    tails = counts[:, ::-1].cumsum(axis=1)[:, ::-1]
    shares = divide(tails[:, 1:], tails[:, :1])
    return np.asarray(special.logit(np.where(shares > 0, shares, 0.5)))


@compile_kernel
def _accumulate_derivatives(
    items: Ints,
    indptr: Ints,
    ranks: Ints,
    step_counts: Ints,
    weights: Floats,
    predictors: Floats,
    parameters: Floats,
    logliks: Floats,
    gradients: Floats,
    information: Floats,
    derivatives: Floats,
) -> None:
    """Store the log-likelihood, gradient and observed information of each of `items`."""
    count, size = predictors.shape[1], parameters.shape[1]
    for item in items:
        gradient, matrix, loglik = gradients[item], information[item], 0.0
        for a in range(size):
            gradient[a] = 0
            for b in range(size):
                matrix[a, b] = 0
        for entry in range(indptr[item], indptr[item + 1]):
            weight, rank, logit = weights[entry], ranks[entry], 0.0
            for a in range(count):
                logit += predictors[entry, a] * parameters[item, a]
            # The probabilities of this rank or more, and of the next rank or more. At either end
            # of the range, one of them is constant and its derivatives are 0.
            current, following = count + max(rank - 1, 0), count + min(rank, step_counts[item] - 1)
            upper, lower = 1.0, 0.0
            if rank > 0:
                upper = 1 / (1 + np.exp(-logit - parameters[item, current]))
            if rank < step_counts[item]:
                lower = 1 / (1 + np.exp(-logit - parameters[item, following]))
            probability = upper - lower
            loglik += weight * np.log(probability)
            d_upper, d_lower = upper * (1 - upper) / probability, lower * (lower - 1) / probability
            derivatives[entry, 0], derivatives[entry, 1] = d_upper, d_lower
            h_upper = weight * d_upper * (d_upper - 1 + 2 * upper)
            h_lower = weight * d_lower * (d_lower - 1 + 2 * lower)
            h_cross = weight * d_upper * d_lower
            gradient[current] += weight * d_upper
            gradient[following] += weight * d_lower
            matrix[current, current] += h_upper
            matrix[following, following] += h_lower
            matrix[following, current] += h_cross
            for a in range(count):
                value = predictors[entry, a]
                gradient[a] += weight * (d_upper + d_lower) * value
                matrix[current, a] += (h_upper + h_cross) * value
                matrix[following, a] += (h_lower + h_cross) * value
                for b in range(a + 1):
                    matrix[a, b] += (h_upper + h_lower + 2 * h_cross) * value * predictors[entry, b]
        logliks[item] = loglik
        for a in range(size):
            for b in range(a):
                matrix[b, a] = matrix[a, b]
