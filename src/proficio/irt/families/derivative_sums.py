"""The kernels of `ItemFamily.sum_derivatives`, which a calibration calls in every iteration.

Each takes that method's arguments, and adds its result to `sums`.
"""

import numpy as np

from proficio.irt.families.base import GUESSING, INTERCEPTS, SLOPE
from proficio.numerics.arrays import Floats
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_kernel


@compile_kernel
def sum_adjacent_derivatives(
    values: Floats, theta: Floats, probabilities: Floats, counts: Floats, sums: Floats
) -> None:
    """The derivative by z_k is the observed less the expected count of the scores from k."""
    item_count, category_count, node_count = counts.shape
    step_count, totals = category_count - 1, allocate(np.float64, item_count, node_count)
    has_step_slopes = values.shape[1] > INTERCEPTS + step_count
    for item in range(item_count):
        for score in range(category_count):
            for node in range(node_count):
                totals[item, node] += counts[item, score, node]
        by_intercept = by_slope = 0.0
        for score in range(step_count, 0, -1):
            for node in range(node_count):
                expected = totals[item, node] * probabilities[item, score, node]
                residual = counts[item, score, node] - expected
                by_intercept += residual
                by_slope += residual * theta[node]
            column = INTERCEPTS + score - 1
            sums[item, column] += by_intercept
            if has_step_slopes:
                sums[item, column + step_count] += by_slope * values[item, SLOPE]
                sums[item, SLOPE] += by_slope * values[item, column + step_count]
            else:
                sums[item, SLOPE] += by_slope


@compile_kernel
def sum_guessing_derivatives(
    guessing: Floats, theta: Floats, probabilities: Floats, counts: Floats, sums: Floats
) -> None:
    """`guessing` has each item's c, in place of `values`."""
    for item in range(len(counts)):
        c, by_intercept, by_slope, total = guessing[item], 0.0, 0.0, 0.0
        for node in range(len(theta)):
            incorrect, correct = probabilities[item, 0, node], probabilities[item, 1, node]
            # The derivative by P(1), times P(0), which is a factor of every derivative of P(1).
            residual = counts[item, 1, node] * incorrect / correct - counts[item, 0, node]
            by_logit = residual * (correct - c) / (1 - c)
            by_intercept += by_logit
            by_slope += by_logit * theta[node]
            total += residual
        sums[item, SLOPE] += by_slope
        sums[item, GUESSING] += c * total
        sums[item, INTERCEPTS] += by_intercept


@compile_kernel
def sum_graded_derivatives(
    theta: Floats, probabilities: Floats, counts: Floats, sums: Floats
) -> None:
    """Raising z_k moves probability from score k - 1 to score k, at P(< k) P(>= k)."""
    item_count, category_count, node_count = counts.shape
    above = allocate(np.float64, category_count + 1)
    for item in range(item_count):
        for node in range(node_count):
            for score in range(category_count - 1, 0, -1):
                above[score] = above[score + 1] + probabilities[item, score, node]
            below = lower_ratio = 0.0
            for score in range(category_count):
                ratio = counts[item, score, node] / probabilities[item, score, node]
                if score:
                    by_logit = (ratio - lower_ratio) * above[score] * below
                    sums[item, INTERCEPTS + score - 1] += by_logit
                    sums[item, SLOPE] += by_logit * theta[node]
                below += probabilities[item, score, node]
                lower_ratio = ratio
