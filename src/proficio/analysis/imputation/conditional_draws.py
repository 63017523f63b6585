"""Ridge regressions that draw missing values, and are refitted cheaply when a few rows change.

The model matrix is float32, whose products take half the time. Its rounding error is far below the
sampling error of the coefficients.
"""

from abc import ABC, abstractmethod
from typing import override

import numpy as np
from numpy.typing import NDArray

from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.lbfgs import ObjectiveEvaluation, maximize_lbfgs
from proficio.runtime.progress import use_progress_listener

type Matrix = NDArray[np.float32]

# The penalty on standardised columns, with weights whose mean is 1. The part for each row exceeds
# the rounding error of the cross products.
_RIDGE_PENALTY, _RIDGE_PENALTY_PER_ROW = 1.0, 1e-4
_DONOR_SHARE = 0.2  # of the observed rows, with the nearest predictions, that lend residuals
# A logit has converged within this fraction of a standard error, in the root mean square.
_LOGIT_TOLERANCE = 0.05
_MAX_LOGIT_ITERATIONS = 100
_LOGLIK_NOISE = 1e-3
_SHARE_DAMPING = 0.1  # a rare category is concentrated in rows where its information is higher


class ConditionalRegression(ABC):
    """A weighted regression whose model matrix changes between draws, except in its first rows.

    Args:
        matrix: The intercept and standardised columns, for the rows of `values` and then the rows
            to draw. The caller updates it in place.
        values: The observed values.
        weights: Their weights.
        constant_row_count: The number of leading rows of `matrix` that never change.
    """

    def __init__(
        self, matrix: Matrix, values: Floats, weights: Floats, constant_row_count: int
    ) -> None:
        self._observed, self._targets = np.split(matrix, [len(values)])
        self._values, self._weights = values, (weights / weights.mean()).astype(np.float32)
        self._penalties = np.full(
            matrix.shape[1], _RIDGE_PENALTY + _RIDGE_PENALTY_PER_ROW * len(values)
        )
        self._penalties[0] = 0
        self._changing_rows = slice(constant_row_count, None)
        self._constant_products = self._compute_products(slice(constant_row_count))

    @abstractmethod
    def draw_values(self, is_used: Mask, generator: np.random.Generator) -> Floats:
        """Fit the columns that `is_used` marks, and return a draw for each of the last rows."""

    def _compute_information(self, is_used: Mask) -> Floats:
        """Return the penalised cross products of the used columns."""
        products = self._constant_products + self._compute_products(self._changing_rows)
        return (products + np.diag(self._penalties))[is_used][:, is_used]

    def _compute_products(self, rows: slice) -> Matrix:
        scaled = self._observed[rows] * np.sqrt(self._weights[rows, None])
        return scaled.T @ scaled


class LinearRegression(ConditionalRegression):
    """Adds to each linear prediction the residual of a row with a similar prediction."""

    @override
    def draw_values(self, is_used: Mask, generator: np.random.Generator) -> Floats:
        values, weights = self._values, self._weights.astype(float)
        mean, sd = values.mean(), values.std() or 1.0
        scaled = (weights * (values - mean) / sd).astype(np.float32)
        coefficients = np.zeros(len(is_used), np.float32)
        coefficients[is_used] = np.linalg.solve(
            self._compute_information(is_used), (scaled @ self._observed)[is_used]
        )
        fits, predictions = (
            mean + sd * (rows @ coefficients).astype(float)
            for rows in (self._observed, self._targets)
        )
        order = np.argsort(fits)
        cumulative = np.cumsum(weights[order]) / weights.sum()
        ranks = np.interp(predictions, fits[order], cumulative)
        starts = np.clip(ranks - _DONOR_SHARE / 2, 0, 1 - _DONOR_SHARE)
        positions = np.searchsorted(cumulative, generator.uniform(starts, starts + _DONOR_SHARE))
        donors = order[np.minimum(positions, len(order) - 1)]
        # Fitted residuals are too small by the degrees of freedom that the model uses.
        inflation = np.sqrt(len(values) / (len(values) - np.count_nonzero(is_used)))
        draws = predictions + inflation * (values - fits)[donors]
        if (values == np.trunc(values)).all():
            draws = np.floor(draws + generator.random(len(draws)))  # unbiased rounding
        return np.clip(draws, values.min(), values.max())


class MultinomialRegression(ConditionalRegression):
    """Draws categories from a multinomial logit. Each fit starts at the one before it."""

    def __init__(
        self, matrix: Matrix, values: Floats, weights: Floats, constant_row_count: int
    ) -> None:
        super().__init__(matrix, values, weights, constant_row_count)
        self._categories = np.unique(values)
        self._counts = (values == self._categories[:, None]) * self._weights
        self._shares = self._counts.mean(axis=1, dtype=float)[:, None]
        self._coefficients: Floats = np.zeros((len(self._categories), matrix.shape[1]))
        self._coefficients[:, :1] = np.log(self._shares)

    @override
    def draw_values(self, is_used: Mask, generator: np.random.Generator) -> Floats:
        self._coefficients = self._fit_coefficients(is_used)
        logits = self._coefficients @ self._targets.T
        # Adding Gumbel noise and maximising selects in proportion to the probabilities.
        return self._categories[(logits + generator.gumbel(size=logits.shape)).argmax(axis=0)]

    def _fit_coefficients(self, is_used: Mask) -> Floats:
        shape = self._coefficients.shape
        inverse = np.zeros((shape[1], shape[1]))
        inverse[np.ix_(is_used, is_used)] = np.linalg.inv(self._compute_information(is_used))

        def precondition(gradient: Floats) -> Floats:
            # Without the damping, this is exact if all rows have the probabilities `_shares`.
            return (gradient.reshape(shape) @ inverse / (self._shares + _SHARE_DAMPING)).ravel()

        def evaluate(parameters: Floats) -> ObjectiveEvaluation:
            coefficients = parameters.reshape(shape)
            loglik, gradient = self._compute_loglik(coefficients)
            shrinkage = self._penalties * coefficients
            value = loglik - np.vdot(shrinkage, coefficients) / 2
            return ObjectiveEvaluation(value, (gradient - shrinkage).ravel(), precondition)

        with use_progress_listener(None):
            result = maximize_lbfgs(
                evaluate,
                self._coefficients.ravel(),
                tolerance=_LOGIT_TOLERANCE**2 * shape[0] * np.count_nonzero(is_used),
                noise=_LOGLIK_NOISE,
                iterations=_MAX_LOGIT_ITERATIONS,
            )
        return result.parameters.reshape(shape)

    def _compute_loglik(self, coefficients: Floats) -> tuple[float, Matrix]:
        """Return the log-likelihood and its gradient, shape (category_count, column_count)."""
        logits = coefficients.astype(np.float32) @ self._observed.T
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        totals = odds.sum(axis=0)
        logits -= np.log(totals)
        residuals = self._counts - odds * (self._weights / totals)
        return float((logits * self._counts).sum(dtype=float)), residuals @ self._observed
