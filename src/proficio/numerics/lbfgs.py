"""Limited-memory BFGS for a log-likelihood that supplies its own preconditioner."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proficio.numerics.arrays import Floats
from proficio.runtime.progress import report_progress

type Preconditioner = Callable[[Floats], Floats]

MAX_ITERATIONS = 500
_HISTORY_SIZE = 40
# An update is skipped if its curvature is below this fraction of the directional derivative.
_MIN_RELATIVE_CURVATURE = 1e-3

# A last step without an evaluation is expected to reduce the decrement as the one before it did,
# up to this factor. A longer step than this is along a flat direction, and is evaluated.
_MAX_LAST_STEP_REDUCTION, _MAX_LAST_STEP = 20, 0.01

# `adapt` is called when the Newton decrement first falls below this, and also at this interval.
_ADAPTATION_DECREMENT = 3.0
_ADAPTATION_INTERVAL = 20
# `update_prior` is called whenever the decrement has fallen by this factor. Calls in every
# iteration can cycle.
_PRIOR_UPDATE_RATIO = 0.3

_MAX_LINE_SEARCH_TRIALS = 16
_MAX_PARAMETER_CHANGE = 1.5
# The approximate Wolfe condition, as fractions of the initial directional derivative.
_MAX_RELATIVE_LOSS = 0.1
_MAX_RELATIVE_OVERSHOOT = 0.9
# Factors that shorten a rejected step.
_BACKTRACKING_BOUNDS = (0.1, 0.5)
_PENALTY_BOUNDS = (0.03, 0.8)
_NONFINITE_BACKTRACKING = 0.3


class DeferredPreconditioner:
    """The preconditioner `build(*arguments)`, built at its first use. Most are never used."""

    def __init__(self, build: Callable[..., Preconditioner], *arguments: object) -> None:
        self._build, self._arguments = build, arguments

    def __call__(self, vector: Floats) -> Floats:
        return self._preconditioner(vector)

    @cached_property
    def _preconditioner(self) -> Preconditioner:
        return self._build(*self._arguments)


@dataclass(frozen=True)
class ObjectiveEvaluation:
    """An objective at one point. `precondition` applies an approximate inverse information."""

    value: float
    gradient: Floats
    precondition: Preconditioner


@dataclass(frozen=True)
class LbfgsResult:
    parameters: Floats
    converged: bool
    iterations: int


class _History:
    """The latest steps S and the gradient's decreases Y over them, one in each row.

    With R the upper triangle of S Y', each loop of the two-loop recursion is a product with the
    inverse of R (Byrd, Nocedal and Schnabel, 1994), which grows by one column in each update.
    """

    def __init__(self, parameter_count: int) -> None:
        self._steps = self._changes = np.empty((0, parameter_count))
        self._inverse = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self._steps)

    def clear(self) -> None:
        self._truncate_updates(0)

    def add_update(self, step: Floats, gradient_change: Floats) -> None:
        if len(self) == _HISTORY_SIZE:
            self._truncate_updates(_HISTORY_SIZE - 1)
        inverse = np.zeros((len(self) + 1,) * 2)
        inverse[-1, -1] = reciprocal = 1 / step.dot(gradient_change)
        inverse[:-1, -1] = self._inverse.dot(self._steps.dot(gradient_change)) * -reciprocal
        inverse[:-1, :-1] = self._inverse
        self._steps = np.concatenate([self._steps, step[None]])
        self._changes = np.concatenate([self._changes, gradient_change[None]])
        self._inverse = inverse

    def compute_direction(self, current: ObjectiveEvaluation) -> Floats:
        """Return the quasi-Newton step, with the preconditioner as the initial inverse Hessian."""
        # On short vectors, `dot` takes half the time of the operator.
        coefficients = self._inverse.dot(self._steps.dot(current.gradient))
        direction = current.precondition(current.gradient - coefficients.dot(self._changes))
        residuals = coefficients / self._inverse.diagonal() - self._changes.dot(direction)
        return direction + residuals.dot(self._inverse).dot(self._steps)

    def _truncate_updates(self, count: int) -> None:
        rows = slice(len(self) - count, None)
        self._steps, self._changes = self._steps[rows], self._changes[rows]
        self._inverse = self._inverse[rows, rows]


def maximize_lbfgs(
    evaluate: Callable[[Floats], ObjectiveEvaluation],
    start: Floats,
    *,
    tolerance: float,
    noise: float,
    adapt: Callable[[Floats], bool] = lambda parameters: False,
    update_prior: Callable[[], ObjectiveEvaluation | None] = lambda: None,
    iterations: int = MAX_ITERATIONS,
    skips_last_evaluation: bool = False,
) -> LbfgsResult:
    """Maximise an objective.

    Args:
        evaluate: Computes the objective at a parameter vector.
        start: The initial parameters.
        tolerance: The Newton decrement at which to stop. That is the squared distance from the
            maximum in standard errors.
        noise: The numerical error of the objective's value.
        adapt: Called near the maximum and at it, directly after an evaluation at the same
            parameters. Returns True if it changed the objective, for example by refining a grid.
        update_prior: Estimates an empirical Bayes prior from the last evaluation. Returns that
            evaluation under the new prior, or None if the prior has not changed.
        iterations: The maximum number of iterations.
        skips_last_evaluation: Whether the result may be one step beyond the last evaluation.
    """
    parameters, current = start, evaluate(start)
    history = _History(len(start))
    is_adapted, prior_decrement, previous_decrement = False, np.inf, 0.0

    def is_last_step(step: Floats, decrement: float) -> bool:
        """Return whether `step` is expected to reach `tolerance`, and needs no evaluation."""
        return bool(
            skips_last_evaluation
            and decrement < tolerance * _MAX_LAST_STEP_REDUCTION
            and decrement**2 < tolerance * max(previous_decrement, decrement)
            and np.abs(step).max() < _MAX_LAST_STEP
        )

    for iteration in range(iterations):
        report_progress("Fitting", iteration)
        if not math.isfinite(current.value):
            break
        direction = history.compute_direction(current)
        decrement = float(direction @ current.gradient)
        if decrement < max(prior_decrement, tolerance) or is_last_step(direction, decrement):
            prior_decrement = _PRIOR_UPDATE_RATIO * decrement
            if (updated := update_prior()) is not None:
                history.clear()
                current, direction = updated, updated.precondition(updated.gradient)
                decrement = float(direction @ current.gradient)
        takes_last_step = is_last_step(direction, decrement)
        is_converged = takes_last_step or decrement < tolerance
        is_near = decrement < _ADAPTATION_DECREMENT
        is_due = (iteration + 1) % _ADAPTATION_INTERVAL == 0
        if is_converged or is_due or (is_near and not is_adapted):
            is_adapted = is_near
            if adapt(parameters):
                current, is_adapted = evaluate(parameters), False
                continue
            if is_converged:
                result = parameters + direction if takes_last_step else parameters
                return LbfgsResult(result, converged=True, iterations=iteration)
        accepted = _search_line(evaluate, parameters, current, direction, noise)
        if accepted is None:
            if not history and not adapt(parameters):
                return LbfgsResult(parameters, converged=False, iterations=iteration)
            history.clear()
            current = evaluate(parameters)
            continue
        next_parameters, next_evaluation = accepted
        step = next_parameters - parameters
        gradient_change = current.gradient - next_evaluation.gradient
        if step @ gradient_change > _MIN_RELATIVE_CURVATURE * abs(step @ current.gradient):
            history.add_update(step, gradient_change)
        parameters, current, previous_decrement = next_parameters, next_evaluation, decrement
    return LbfgsResult(parameters, converged=False, iterations=iterations)


def _search_line(
    evaluate: Callable[[Floats], ObjectiveEvaluation],
    parameters: Floats,
    current: ObjectiveEvaluation,
    direction: Floats,
    noise: float,
) -> tuple[Floats, ObjectiveEvaluation] | None:
    """Backtrack along `direction`. Return the accepted parameters and evaluation, or None."""
    slope = direction @ current.gradient
    step_length = min(1.0, _MAX_PARAMETER_CHANGE / np.abs(direction).max())
    for _ in range(_MAX_LINE_SEARCH_TRIALS):
        trial_parameters = parameters + step_length * direction
        trial = evaluate(trial_parameters)
        gain, trial_slope = trial.value - current.value, direction @ trial.gradient
        if not (math.isfinite(gain) and math.isfinite(trial_slope)):
            step_length *= _NONFINITE_BACKTRACKING
            continue
        # When the change in the objective is below `noise`, accept the step by its directional
        # derivative (approximate Wolfe condition).
        min_gain = -noise - _MAX_RELATIVE_LOSS * step_length * slope
        if gain > noise or (gain > min_gain and trial_slope > -_MAX_RELATIVE_OVERSHOOT * slope):
            return trial_parameters, trial
        secant_fraction = slope / max(slope - trial_slope, slope)
        if secant_fraction >= _BACKTRACKING_BOUNDS[0]:
            step_length *= min(float(secant_fraction), _BACKTRACKING_BOUNDS[1])
            continue
        # The step ran into a steep penalty. If the objective is linear up to it and quadratic
        # beyond, the loss against the linear part says what share of the step lies beyond it.
        share = 2 * (slope - gain / step_length) / (slope - trial_slope)
        step_length *= float(np.clip(1 - share * (1 - secant_fraction), *_PENALTY_BOUNDS))
    return None
