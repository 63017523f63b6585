"""The maximum of each person's likelihood, posterior or weighted likelihood, on a dense grid."""

import numpy as np
from scipy.integrate import cumulative_trapezoid


def find_modes(
    indicators, probabilities, item_of_row, theta, prior_mean, prior_precision, use_warm
):
    """Return each person's maximiser and the test information there, or NaN at an end of `theta`.

    `indicators` has shape (person_count, row_count) and `probabilities` (row_count, node_count).
    """
    first = np.gradient(probabilities, theta, axis=1)
    second = np.gradient(first, theta, axis=1)
    presented = indicators @ (item_of_row[:, None] == item_of_row)
    information = presented @ (first**2 / probabilities)
    objective = indicators @ np.log(probabilities)
    objective -= prior_precision[:, None] * (theta - prior_mean[:, None]) ** 2 / 2
    if use_warm:
        warm_term = presented @ (first * second / probabilities) / (2 * information)
        objective += cumulative_trapezoid(warm_term, theta, initial=0)

    modes, informations = np.full((2, len(indicators)), np.nan)
    for person, node in enumerate(objective.argmax(axis=1)):
        if 0 < node < len(theta) - 1:
            quadratic, linear, _ = np.polyfit([-1, 0, 1], objective[person, node - 1 : node + 2], 2)
            modes[person] = theta[node] - (theta[1] - theta[0]) * linear / (2 * quadratic)
            informations[person] = np.interp(modes[person], theta, information[person])
    return modes, informations
