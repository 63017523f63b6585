"""Estimates the slope and intercept that link one scale's common items."""

from dataclasses import dataclass

import numpy as np

from proficio.errors import ProficioError
from proficio.irt.item_metric import estimate_item_metric
from proficio.irt.probabilities import (
    ItemParameters,
    compute_expected_scores,
    compute_probabilities,
    compute_theta_derivatives,
)
from proficio.numerics.arrays import Floats
from proficio.options.scoring import LinkMethod

# Quadrature for the standard normal distribution that weights the curves.
_STANDARD_NODES = np.linspace(-5, 5, 81)
_NODE_WEIGHTS = np.exp(-(_STANDARD_NODES**2) / 2)
_NODE_WEIGHTS /= _NODE_WEIGHTS.sum()
# Below this singular value of the Jacobian, the curves do not determine the constants.
_MIN_SINGULAR_VALUE = 1e-6
# Steps are in logits and in log slope, so they do not depend on the target's unit.
_STEP_TOLERANCE, _MAX_STEP, _MAX_ITERATIONS = 1e-8, 1.0, 500


@dataclass(frozen=True)
class CommonItems:
    """One scale's common items on both metrics, and the population on the target's theta."""

    scale: str
    source: ItemParameters
    target: ItemParameters
    mean: float
    sd: float

    @property
    def nodes(self) -> Floats:
        """The quadrature nodes on the target's theta."""
        return self.mean + self.sd * _STANDARD_NODES


def infer_population(source: ItemParameters, target: ItemParameters) -> tuple[float, float]:
    """Return the default mean and SD of the population on the target's theta."""
    if estimate_item_metric(target) == (0, 1):
        return 0.0, 1.0
    source_mean, source_sd = estimate_item_metric(source)
    # Medians, because an item with a slope near zero has an extreme threshold.
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = float(np.nanmedian(np.abs(source.slope / target.slope)))
        differences = target.compute_thresholds() - slope * source.compute_thresholds()
        intercept = float(np.nanmedian(differences))
    return slope * source_mean + intercept, slope * source_sd


def estimate_constants(
    items: CommonItems,
    method: LinkMethod,
    fixed_slope: float | None,
    start: tuple[float, float] | None = None,
) -> tuple[float, float]:
    """Return the slope and intercept that map the source's theta to the target's.

    A method that matches curves iterates from `start`, if that is given.
    """
    source_thresholds = items.source.compute_thresholds()[items.source.step_mask]
    target_thresholds = items.target.compute_thresholds()[items.target.step_mask]
    with np.errstate(divide="ignore", invalid="ignore"):
        if fixed_slope:
            slope = fixed_slope
        elif method == "mean-sigma":
            slope = float(target_thresholds.std() / source_thresholds.std())
        else:
            slope = float(items.source.slope.mean() / items.target.slope.mean())
    if not 0 < slope < np.inf:
        raise ProficioError(
            f"The common items of {items.scale} do not give a slope by {method}: their thresholds "
            "do not vary, or their slopes change sign. Link through more items."
        )
    if method in ("mean-sigma", "mean-mean"):
        return slope, float(target_thresholds.mean() - slope * source_thresholds.mean())
    start = start or (slope, float(np.median(target_thresholds - slope * source_thresholds)))
    return _match_curves(items, method, *start, is_slope_fixed=bool(fixed_slope))


def compute_item_differences(
    items: CommonItems, slope: float, intercept: float
) -> tuple[Floats, Floats]:
    """Return each item's RMSD and mean difference in expected score, linked minus target.

    Both are proportions of the item's maximum score.
    """
    differences = compute_expected_scores(items.source, (items.nodes - intercept) / slope)
    differences -= compute_expected_scores(items.target, items.nodes)
    differences /= items.source.step_counts[:, None]
    return np.sqrt(differences**2 @ _NODE_WEIGHTS), differences @ _NODE_WEIGHTS


def _match_curves(
    items: CommonItems, method: LinkMethod, slope: float, intercept: float, *, is_slope_fixed: bool
) -> tuple[float, float]:
    """Minimize the curves' weighted squared difference by Gauss-Newton steps, with step halving."""
    nodes, logit_unit = items.nodes, 1 / float(np.abs(items.target.slope).mean())

    def weight_curves(category_values: Floats) -> Floats:
        if method != "haebara":
            category_values = items.source.score_of_category @ category_values
        return np.ravel(category_values * np.sqrt(_NODE_WEIGHTS))

    target_curves = weight_curves(compute_probabilities(items.target, nodes))
    best_loss, step = np.inf, np.zeros(2)
    for _ in range(_MAX_ITERATIONS):
        trial_intercept, trial_slope = intercept + logit_unit * step[0], slope * np.exp(step[1])
        theta = (nodes - trial_intercept) / trial_slope
        probabilities, gradient = compute_theta_derivatives(items.source, theta)
        residuals = weight_curves(probabilities) - target_curves
        if (loss := float(residuals @ residuals)) > best_loss:
            step /= 2
        else:
            slope, intercept, best_loss = float(trial_slope), float(trial_intercept), loss
            factors = [logit_unit / slope] if is_slope_fixed else [logit_unit / slope, theta]
            jacobian = np.array(
                [weight_curves(probabilities * gradient * each) for each in factors]
            )
            step[: len(factors)], _, _, singular_values = np.linalg.lstsq(jacobian.T, residuals)
            if singular_values.min() < _MIN_SINGULAR_VALUE:
                break
            step /= max(np.abs(step).max() / _MAX_STEP, 1)
        if np.abs(step).max() < _STEP_TOLERANCE:
            return slope, intercept
    raise ProficioError(
        f"The common items of {items.scale} do not determine a link for a population with mean "
        f"{items.mean:g} and SD {items.sd:g}. Give population=(mean, sd) on the target's theta."
    )
