"""The linear programme of quantile regression, solved for many weight vectors at once.

`tau` is the quantile's probability, and `basis` the model matrix, shape (row_count, column_count).
Outcomes must have a scale of about 1, since the tolerances are absolute.
"""

from collections.abc import Iterable

import numpy as np

from proficio.numerics.arrays import Floats, Mask

# With more rows than this for each of at least 10 columns, a fit starts from a subsample.
_MAX_DIRECT_ROWS_PER_COLUMN = 2_000
_MIN_COUNTED_COLUMNS = 10
_SUBSAMPLE_DIVISOR = 10
_ACTIVE_ROW_DIVISOR = 20
_ACTIVE_ROW_GROWTH = 3
_CROSSING_TOLERANCE = 1e-9
_MIN_ROW_NORM = 1e-12
_MAX_BATCH_CELLS = 2_000_000

_MAX_ITERATIONS = 200
_GAP_TOLERANCE = 1e-12
_BOUNDARY_FRACTION = 0.99995  # of the longest feasible step
_MIN_INITIAL_SLACK = 1e-6
_RELATIVE_RIDGE = 1e-15
_TINY = 1e-300


def fit_quantile_plane(tau: float, basis: Floats, outcome: Floats, weights: Floats) -> Floats:
    """Return the coefficients that minimise the weighted check loss, or NaN on failure."""
    row_count, column_count = basis.shape
    if row_count < _MAX_DIRECT_ROWS_PER_COLUMN * max(column_count, _MIN_COUNTED_COLUMNS):
        return _solve_with_all_rows(tau, basis, outcome, weights[None])[0]
    generator = np.random.default_rng(0)
    rows = generator.choice(row_count, row_count // _SUBSAMPLE_DIVISOR, replace=False)
    start = _solve_with_all_rows(tau, basis[rows], outcome[rows], weights[None, rows])[0]
    start = np.nan_to_num(start)
    residuals, active_count = outcome - basis @ start, row_count // _ACTIVE_ROW_DIVISOR
    return start + refit_quantile_plane(tau, basis, residuals, [weights[None]], active_count)[0]


def refit_quantile_plane(
    tau: float,
    basis: Floats,
    residuals: Floats,
    batches: Iterable[Floats],
    active_count: int,
) -> Floats:
    """Fit the residuals of a nearby fit, with Portnoy and Koenker's preprocessing.

    Rows far from the nearby plane stay on their side of it, so each side is summed into one row.
    The fit is exact if none of them crosses the new plane; otherwise more rows become active.

    Args:
        tau: The quantile's probability.
        basis: The model matrix.
        residuals: The residuals of the nearby fit, shape (row_count,).
        batches: Weight vectors, each batch of shape (batch_size, row_count).
        active_count: How many of the nearest rows are kept as they are at first.

    Returns:
        The coefficients for each weight vector, shape (vector_count, column_count).
    """
    problem = _PreprocessedProblem(tau, basis, residuals)
    return np.vstack([problem.solve_batch(weights, active_count) for weights in batches])


class _PreprocessedProblem:
    """The rows of a problem, ordered by their distance from the nearby fit."""

    def __init__(self, tau: float, basis: Floats, residuals: Floats) -> None:
        distances = np.abs(residuals) / np.linalg.norm(basis, axis=1).clip(min=_MIN_ROW_NORM)
        self._tau = tau
        self._order = np.argsort(distances)
        self._sorted_distances = distances[self._order]
        self._rows = np.column_stack([basis, residuals])

    def solve_batch(self, weights: Floats, active_count: int) -> Floats:
        """Return the coefficients for each row of `weights`."""
        basis, residuals = self._rows[:, :-1], self._rows[:, -1]
        weights = weights / weights.mean(axis=1, keepdims=True).clip(min=_TINY)
        coefficients = np.zeros((len(weights), basis.shape[1]))
        pending = np.arange(len(weights))
        while len(pending) and 2 * active_count < len(basis):
            pending_weights = weights if len(pending) == len(weights) else weights[pending]
            coefficients[pending], has_failed = self._solve_reduced(pending_weights, active_count)
            pending = pending[has_failed]
            active_count *= _ACTIVE_ROW_GROWTH
        for batch in np.array_split(pending, len(pending) * basis.size // _MAX_BATCH_CELLS + 1):
            if len(batch):
                coefficients[batch] = _solve_with_all_rows(
                    self._tau, basis, residuals, weights[batch]
                )
        return coefficients

    def _solve_reduced(self, weights: Floats, active_count: int) -> tuple[Floats, Mask]:
        """Return the coefficients with the distant rows summed, and which of them are not exact."""
        rows, active = self._rows, self._order[:active_count]
        basis, residuals = rows[:, :-1], rows[:, -1]
        side = np.where(residuals < 0, -1.0, 1.0)
        side[active] = 0
        sums = [(weights @ (rows * (side == sign)[:, None]))[..., None] for sign in (-1, 1)]
        reduced = np.concatenate([rows[active].T * weights[:, None, active], *sums], axis=2)
        coefficients = _run_interior_point(self._tau, reduced[:, :-1], reduced[:, -1])

        # Only a row whose distance is below the norm of the coefficients can have crossed.
        norms = np.linalg.norm(coefficients, axis=1)
        stop = np.searchsorted(self._sorted_distances, np.nan_to_num(norms).max(), "right")
        candidates = self._order[active_count:stop]
        new_residuals = residuals[candidates] - coefficients @ basis[candidates].T
        has_crossed = new_residuals * side[candidates] < -_CROSSING_TOLERANCE
        return coefficients, has_crossed.any(axis=1) | np.isnan(norms)


def _solve_with_all_rows(tau: float, basis: Floats, outcome: Floats, weights: Floats) -> Floats:
    """Return the coefficients for each row of `weights`."""
    weights = weights / weights.mean(axis=1, keepdims=True)
    return _run_interior_point(tau, basis.T * weights[:, None], outcome * weights)


def _run_interior_point(tau: float, x: Floats, y: Floats) -> Floats:
    """Maximise y'a subject to x a = (1 - tau) x 1 and 0 <= a <= 1, by Mehrotra's method.

    This is the dual of quantile regression. The multipliers of the equations are the coefficients
    `beta`, and those of the bounds are the `negative` and `positive` parts of the residuals. `s`
    is the slack 1 - a, and a name with `d_` is a search direction.

    Args:
        tau: The quantile's probability.
        x: The weighted model matrices, shape (problem_count, column_count, row_count).
        y: The weighted outcomes, shape (problem_count, row_count).

    Returns:
        The coefficients, shape (problem_count, column_count), with NaN where not converged.
    """
    problem_count, column_count, row_count = x.shape
    solutions, active = np.full((problem_count, column_count), np.nan), np.arange(problem_count)
    beta = np.zeros((problem_count, column_count))
    a, s = np.full(y.shape, 1 - tau), np.full(y.shape, tau)
    offset = np.median(np.abs(y), axis=1, keepdims=True) + _MIN_INITIAL_SLACK
    positive, negative = np.maximum(y, 0) + offset, np.maximum(-y, 0) + offset

    for _ in range(_MAX_ITERATIONS):
        gap = (np.vecdot(a, negative) + np.vecdot(s, positive)) / (2 * row_count)
        is_open = gap > _GAP_TOLERANCE
        if not is_open.all():
            solutions[active[~is_open]] = beta[~is_open]
            if not is_open.any():
                break
            x, a, s, beta = x[is_open], a[is_open], s[is_open], beta[is_open]
            positive, negative = positive[is_open], negative[is_open]
            gap, active = gap[is_open], active[is_open]
        lower_ratio, upper_ratio = negative / a, positive / s
        scaling = 1 / (lower_ratio + upper_ratio)
        scaled_x = x * scaling[:, None]
        normal_matrix = scaled_x @ x.mT
        ridge = _RELATIVE_RIDGE * np.trace(normal_matrix, axis1=1, axis2=2) + _TINY
        normal_matrix += ridge[:, None, None] * np.eye(column_count)

        # Predictor: the affine-scaling direction, whose progress sets the centring target.
        right_side = positive - negative
        d_beta = np.linalg.solve(normal_matrix, scaled_x @ right_side[..., None]).mT
        d_a = scaling * (right_side - (d_beta @ x)[:, 0])
        d_negative, d_positive = -negative - lower_ratio * d_a, upper_ratio * d_a - positive
        primal_step = _compute_step_length(d_a / a, -d_a / s)
        dual_step = _compute_step_length(d_negative / negative, d_positive / positive)
        predicted_gap = np.vecdot(a + primal_step * d_a, negative + dual_step * d_negative)
        predicted_gap += np.vecdot(s - primal_step * d_a, positive + dual_step * d_positive)
        target = (gap * (predicted_gap / (2 * row_count * gap)) ** 3)[:, None]

        # Corrector: add the centring and second-order terms.
        lower_term = (target - d_a * d_negative) / a
        upper_term = (target + d_a * d_positive) / s
        right_side += lower_term - upper_term
        d_beta = np.linalg.solve(normal_matrix, scaled_x @ right_side[..., None]).mT
        d_a = scaling * (right_side - (d_beta @ x)[:, 0])
        d_negative = lower_term - negative - lower_ratio * d_a
        d_positive = upper_term - positive + upper_ratio * d_a
        primal_step = _compute_step_length(d_a / a, -d_a / s)
        dual_step = _compute_step_length(d_negative / negative, d_positive / positive)
        a, s = a + primal_step * d_a, s - primal_step * d_a
        beta = beta + dual_step * d_beta[:, 0]
        negative, positive = negative + dual_step * d_negative, positive + dual_step * d_positive
    return solutions


def _compute_step_length(first_changes: Floats, second_changes: Floats) -> Floats:
    """Return the step, at most 1, that keeps two variables with these relative changes positive."""
    max_decrease = -np.minimum(first_changes.min(axis=1), second_changes.min(axis=1))
    return 1 / np.maximum(max_decrease[:, None] / _BOUNDARY_FRACTION, 1)
