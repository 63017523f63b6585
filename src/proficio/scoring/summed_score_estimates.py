"""Estimates of theta from the summed score, and the quadrature that they use. All on theta."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from proficio.errors import ProficioError
from proficio.irt.item_metric import estimate_item_metric
from proficio.irt.probabilities import (
    ItemParameters,
    compute_expected_scores,
    compute_item_information,
    compute_theta_derivatives,
)
from proficio.irt.summed_scores import compute_summed_score_probabilities
from proficio.numerics.arrays import Floats
from proficio.options.scoring import SummedScoreMethod

_HALF_WIDTH = 9  # prior SDs
_NODES_PER_PANEL, _MAX_PANEL_COUNT = 8, 250
_PANEL_WIDTH = 2  # SDs of the narrowest posterior
_SEARCH_HALF_WIDTH = 60  # in the unit of `estimate_item_metric`
_BISECTION_COUNT = 50
_MIN_SCORE_MARGIN = 1e-9  # a target this close to an asymptote has no finite solution


class NormalPopulation(NamedTuple):
    """A normal distribution of theta."""

    mean: float
    sd: float


class ScoreDistribution(NamedTuple):
    """The joint distribution of theta and the summed score, by quadrature.

    Attributes:
        theta: The nodes, shape (node_count,).
        weights: Their probabilities, shape (node_count,).
        likelihood: P(summed score | theta), shape (score_count, node_count).
    """

    theta: Floats
    weights: Floats
    likelihood: Floats

    @property
    def marginal(self) -> Floats:
        """P(summed score), shape (score_count,)."""
        return self.likelihood @ self.weights


def compute_score_distribution(
    items: ItemParameters, population: NormalPopulation, breaks: Sequence[float] = ()
) -> ScoreDistribution:
    """Integrate by Gauss-Legendre panels, none of which straddles one of `breaks`."""
    mean, sd = population
    low, high = mean - _HALF_WIDTH * sd, mean + _HALF_WIDTH * sd
    information = compute_item_information(items, np.linspace(low, high, 73)).sum(axis=0).max()
    panel_width = _PANEL_WIDTH / np.sqrt(information + sd**-2)
    panel_count = min(int(np.ceil((high - low) / panel_width)), _MAX_PANEL_COUNT)
    edges = np.union1d(np.linspace(low, high, panel_count + 1), np.clip(breaks, low, high))
    offsets, panel_weights = _compute_panel_rule()
    half_widths = np.diff(edges)[:, None] / 2
    theta = (edges[:-1, None] + half_widths * (1 + offsets)).ravel()
    weights = (half_widths * panel_weights).ravel() * np.exp(-(((theta - mean) / sd) ** 2) / 2)
    likelihood = compute_summed_score_probabilities(items, theta)
    return ScoreDistribution(theta, weights / weights.sum(), likelihood)


@cache
def _compute_panel_rule() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(_NODES_PER_PANEL)


def estimate_theta(
    items: ItemParameters, method: SummedScoreMethod, distribution: ScoreDistribution
) -> tuple[Floats, Floats]:
    """Return the estimate and its standard error for each summed score. `eap` uses the prior."""
    if method == "eap":
        with np.errstate(invalid="ignore", divide="ignore"):  # a score may underflow
            posterior = (
                distribution.likelihood * distribution.weights / distribution.marginal[:, None]
            )
        mean = posterior @ distribution.theta
        return mean, np.sqrt(np.vecdot(posterior, (distribution.theta - mean[:, None]) ** 2))

    scores = np.arange(len(distribution.likelihood), dtype=float)
    if method == "tcc":
        theta = invert_test_curve(items, scores)
    else:
        _check_score_is_sufficient(items)
        theta = solve_increasing(items, lambda nodes: _compute_warm_curve(items, nodes), scores)
    nodes = np.nan_to_num(theta)
    likelihood = compute_summed_score_probabilities(items, nodes)
    variance = np.vecdot(likelihood.T, (scores - (scores @ likelihood)[:, None]) ** 2)
    probabilities, derivatives = compute_theta_derivatives(items, nodes)
    curve_slope = items.score_of_category @ (probabilities * derivatives)
    with np.errstate(invalid="ignore", divide="ignore"):
        return theta, np.where(np.isnan(theta), np.nan, np.sqrt(variance) / curve_slope)


def compute_test_curve(items: ItemParameters, theta: Floats) -> Floats:
    """Return the expected summed score at each of `theta`."""
    return compute_expected_scores(items, theta).sum(axis=0)


def compute_search_bounds(items: ItemParameters) -> Floats:
    """Return the lowest and the highest theta at which curves are inverted."""
    center, unit = estimate_item_metric(items)
    return center + _SEARCH_HALF_WIDTH * unit * np.array([-1.0, 1.0])


def invert_test_curve(items: ItemParameters, scores: Floats) -> Floats:
    """Return the theta whose expected summed score is each of `scores`, or NaN if none is."""
    return solve_increasing(items, lambda theta: compute_test_curve(items, theta), scores)


def solve_increasing(
    items: ItemParameters, compute_curve: Callable[[Floats], Floats], targets: Floats
) -> Floats:
    """Solve `compute_curve(theta) = targets` elementwise by bisection. NaN marks no solution."""
    low, high = (np.full(len(targets), bound) for bound in compute_search_bounds(items))
    is_bracketed = compute_curve(low) + _MIN_SCORE_MARGIN < targets
    is_bracketed &= targets < compute_curve(high) - _MIN_SCORE_MARGIN
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        is_below = compute_curve(middle) < targets
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.where(is_bracketed, (low + high) / 2, np.nan)


def _compute_warm_curve(items: ItemParameters, theta: Floats) -> Floats:
    """Return the summed score whose weighted likelihood estimate is each of `theta`."""
    probabilities = compute_theta_derivatives(items, theta)[0]
    expected = compute_expected_scores(items, theta)
    deviations = items.score_of_category[:, None] - expected[items.item_of_category]
    variance, third_moment = ((probabilities * deviations**power).sum(axis=0) for power in (2, 3))
    return expected.sum(axis=0) - third_moment / (2 * variance)


def _check_score_is_sufficient(items: ItemParameters) -> None:
    """Require that each log probability rises with theta by one slope times the item's score."""
    theta = estimate_item_metric(items)[0] + np.array([-1.0, 0.3])
    expected = compute_expected_scores(items, theta)[items.item_of_category]
    required = items.slope[0] * (items.score_of_category[:, None] - expected)
    if not np.allclose(compute_theta_derivatives(items, theta)[1], required, atol=1e-8):
        raise ProficioError(
            "method='wle' needs Rasch or partial credit items, for which the raw score determines "
            "that estimate. Use method='eap' or 'tcc'."
        )
