"""Each item's mean score and item-rest correlation, in two passes over the responses."""

import numpy as np

from proficio.irt.responses import ResponsesByItem
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_kernel

# A variance below this share of the mean square is a rounding error.
_MIN_VARIANCE_SHARE = 1e-12


def summarize_items(
    responses: ResponsesByItem, max_scores: Ints, weights: Floats
) -> tuple[Ints, Floats, Floats]:
    """Return each item's number of weighted responses, mean score and item-rest correlation.

    The rest score is the share of the points that a person earned on the other items.
    """
    sums = np.empty((len(max_scores), 9))
    _sum_moments(
        responses.indptr,
        responses.person_indices,
        responses.scores,
        max_scores.astype(float),
        np.array(weights, float),
        sums,
    )
    with np.errstate(divide="ignore", invalid="ignore"):  # an item may have no response
        x, y, xx, yy, xy = sums[:, 4:].T / sums[:, 3]
        is_varying = (xx - x**2 > _MIN_VARIANCE_SHARE * xx) & (yy - y**2 > _MIN_VARIANCE_SHARE * yy)
        correlations = (xy - x * y) / np.sqrt((xx - x**2) * (yy - y**2))
        means = sums[:, 2] / sums[:, 1]
    return sums[:, 0].astype(int), means, np.where(is_varying, correlations, np.nan)


@compile_kernel
def _sum_moments(
    indptr: Ints, persons: Ints, scores: Floats32, max_scores: Floats, weights: Floats, sums: Floats
) -> None:
    """Fill each item's row with its count, weight and sum of scores x; and then, over the persons
    who have a rest score y, the weight and the sums of x, y, xx, yy and xy."""
    points = allocate(np.float64, len(weights), 2)
    for item in range(len(sums)):
        for entry in range(np.uint64(indptr[item]), np.uint64(indptr[item + 1])):
            points[np.uint64(persons[entry]), 0] += scores[entry]
            points[np.uint64(persons[entry]), 1] += max_scores[item]
    for item in range(len(sums)):
        count = total = score = w = wx = wy = wxx = wyy = wxy = 0.0
        for entry in range(np.uint64(indptr[item]), np.uint64(indptr[item + 1])):
            person, x = np.uint64(persons[entry]), np.float64(scores[entry])
            weight, other_points = weights[person], points[person, 1] - max_scores[item]
            count, total, score = count + (weight > 0), total + weight, score + weight * x
            y = (points[person, 0] - x) / max(other_points, 1.0)
            weight *= other_points > 0
            w, wx, wy = w + weight, wx + weight * x, wy + weight * y
            wxx, wyy, wxy = wxx + weight * x * x, wyy + weight * y * y, wxy + weight * x * y
        for column, value in enumerate((count, total, score, w, wx, wy, wxx, wyy, wxy)):
            sums[item, column] = value
