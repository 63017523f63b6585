"""Infit and outfit of items, averaged over each person's posterior, and their z statistics."""

from collections.abc import Mapping

import numpy as np

from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats, Ints

_MIN_SCORE_VARIANCE = 1e-100


def sum_residual_terms(
    items: ItemParameters,
    probabilities: Floats,
    counts: Floats,
    squared_weight_counts: Floats | None = None,
) -> dict[str, Floats]:
    """Return each version's sums for `compute_mean_squares`, which add up over any set of items.

    Args:
        items: The parameters of each version.
        probabilities: Their probabilities on a grid, shape (category_count, node_count).
        counts: The weighted sum of the posteriors in each category, in the same shape.
        squared_weight_counts: `counts` with the squares of the weights, for the z statistics.
    """

    def compute_expectation(values: Floats | Ints) -> Floats:
        return items.sum_by_item(probabilities * values)[items.item_of_category]

    scores = items.score_of_category[:, None]
    squares = (scores - compute_expectation(scores)) ** 2
    variance = np.maximum(compute_expectation(squares), _MIN_SCORE_VARIANCE)
    terms = {
        "weight": counts,
        "square": counts * squares,
        "variance": counts * variance,
        "standardized_square": counts * (squares / variance),
    }
    if squared_weight_counts is not None:
        spread = squared_weight_counts * (compute_expectation(squares**2) - variance**2)
        terms |= {"square_variance": spread, "standardized_variance": spread / variance**2}
    return {name: items.sum_by_item(term.sum(axis=1)) for name, term in terms.items()}


def compute_mean_squares(
    terms: Mapping[str, Floats], labels: Ints, label_count: int
) -> dict[str, Floats]:
    """Return `infit` and `outfit` of the versions with each label, and z if `terms` allow it."""
    sums = {name: np.bincount(labels, term, label_count) for name, term in terms.items()}
    with np.errstate(divide="ignore", invalid="ignore"):  # a label may have no response
        infit, outfit = (
            sums["square"] / sums["variance"],
            sums["standardized_square"] / sums["weight"],
        )
        if "square_variance" not in sums:
            return {"infit": infit, "outfit": outfit}
        return {
            "infit": infit,
            "outfit": outfit,
            "infit_z": _standardize(infit, sums["square_variance"] / sums["variance"] ** 2),
            "outfit_z": _standardize(outfit, sums["standardized_variance"] / sums["weight"] ** 2),
        }


def _standardize(mean_square: Floats, variance: Floats) -> Floats:
    """Apply Wilson and Hilferty's cube-root transformation."""
    sd = np.sqrt(np.where(variance > 0, variance, np.nan))
    return np.asarray((np.cbrt(mean_square) - 1) * 3 / sd + sd / 3)
