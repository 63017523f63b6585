"""A score test of whether a scale's residuals are normal, against skewness and excess kurtosis.

The score of the k-th cumulant is the posterior mean of the k-th Hermite polynomial of the
standardised residual, so the test needs no second fit.
"""

from dataclasses import dataclass

import numpy as np

from proficio.estimation.integration.expectation_propagation import SitePosterior, update_sites
from proficio.estimation.integration.gaussian_sites import create_flat_sites
from proficio.models.model_arrays import ModelArrays
from proficio.models.posteriors import StudentPosteriors
from proficio.numerics.arrays import Floats
from proficio.numerics.grouped import sum_by_group
from proficio.survey.variance import SamplingUnits, compute_taylor_factor

# The option of a PV provenance that maps each scale that failed clearly to the groups where it did.
NONNORMAL_OPTION = "nonnormal"
# A check fails clearly below this p, if one of the two estimates is this large too.
_MAX_CLEAR_P, _MIN_CLEAR_SKEWNESS, _MIN_CLEAR_KURTOSIS = 1e-3, 0.25, 0.5
_MIN_STUDENT_COUNT = 30
_MIN_VARIANCE = 1e-4  # on theta


@dataclass(frozen=True)
class NormalityCheck:
    """First-order estimates of the residuals' skewness and excess kurtosis, with a joint test."""

    scale: str
    skewness: float = np.nan
    se_skewness: float = np.nan
    kurtosis: float = np.nan
    se_kurtosis: float = np.nan
    chi2: float = np.nan
    p: float = np.nan

    @property
    def fails_clearly(self) -> bool:
        """Whether the departure is both significant and large enough to move percentiles."""
        is_large = (
            abs(self.skewness) > _MIN_CLEAR_SKEWNESS or abs(self.kurtosis) > _MIN_CLEAR_KURTOSIS
        )
        return bool(self.p < _MAX_CLEAR_P and is_large)


def check_normality[DataT: ModelArrays](
    posteriors: StudentPosteriors[DataT], scale: str
) -> NormalityCheck:
    """Test the residuals of `scale`, including any cluster effects, on its own responses.

    The result is empty if the students or the residual variance are too few or too small.
    """
    sample, site = posteriors.model_data.sample, posteriors.scales.index(scale)
    table, integral = posteriors.posterior.likelihood_table, posteriors.posterior.integral
    prior_mean, is_observed = integral.predicted[site], table.observed[site, : table.person_count]
    variances, index = posteriors.population.covariance[:, site, site], sample.group_index
    between = posteriors.population.cluster_covariance
    if sample.clusters is not None and between is not None:
        by_student = np.broadcast_to(between, (sample.student_count, *between.shape))
        variances = variances[index] + sample.clusters.project_covariance(by_student)[:, site, site]
        index = np.arange(sample.student_count)
    marginal = integral.site_posterior
    if table.site_count > 1 or sample.clusters is not None:
        table = table.select_sites([site])
        marginal = update_sites(
            table, create_flat_sites(table), prior_mean[None], variances[:, None, None], index
        )
    prior_variance = np.maximum(variances, _MIN_VARIANCE)[index]
    weights = sample.weights * (is_observed & (prior_variance > _MIN_VARIANCE))
    scores = _compute_scores(marginal, prior_mean, prior_variance)
    # Under normal measurement error, a score's mean is the cumulant x reliability^order.
    reliability = np.clip(marginal.curvature[0, 0] * prior_variance, 0, 1)
    influence = np.zeros((2, sample.student_count))
    for members in sample.list_group_members():
        rows = members if sample.group_count > 1 else slice(None)
        if np.count_nonzero(weights[rows]) >= _MIN_STUDENT_COUNT:
            influence[:, rows] = _remove_nuisance_scores(scores[:, rows], weights[rows])
        else:
            weights[rows] = 0
    weighted_cubes = weights * reliability * reliability * reliability
    slopes = np.array([weighted_cubes.sum(), weighted_cubes @ reliability])
    if not slopes.all():
        return NormalityCheck(scale)
    influence *= weights
    return _test_totals(scale, influence, slopes, posteriors.cluster_units)


def _compute_scores(posterior: SitePosterior, mean: Floats, variance: Floats) -> Floats:
    """Return the scores of the slope on `mean` and of four cumulants, shape (5, student_count).

    The latter are the posterior means of He1 to He4 of (theta - mean) / sd.
    """
    scores, inverse_sd = np.empty((5, len(mean))), 1 / np.sqrt(variance)
    unit = posterior.variance[0] * inverse_sd
    # The posterior's cumulants, less the 1 that the Hermite polynomials take off the variance.
    first, second = (posterior.mean[0] - mean) * inverse_sd, unit * inverse_sd - 1
    cube = unit * unit * unit
    third = posterior.third_derivative[0] * cube
    # These are the moments of a distribution with those cumulants.
    scores[0], scores[1] = first * (mean - mean.mean()), first
    scores[2] = second + first * first
    scores[3] = third + first * scores[2] + 2 * second * first
    scores[4] = posterior.fourth_derivative[0] * cube * unit + first * scores[3]
    scores[4] += 3 * (second * scores[2] + third * first)
    return scores


def _remove_nuisance_scores(scores: Floats, weights: Floats) -> Floats:
    """Return the last two scores minus their regression on those of the means and the variance.

    The result is insensitive to the estimation of those parameters (Neyman's C(alpha) test).
    """
    products = (scores[:3] * weights) @ scores.T
    coefficients = np.linalg.lstsq(products[:, :3], products[:, 3:])[0]
    return np.asarray(scores[3:] - coefficients.T @ scores[:3])


def _test_totals(
    scale: str, influence: Floats, slopes: Floats, units: SamplingUnits
) -> NormalityCheck:
    """Test that both rows of `influence` sum to 0. Their sums over `slopes` are the estimates."""
    # A student in no unit has no weight.
    totals = sum_by_group(np.maximum(units.psu, 0), influence.T, units.psu_count) / slopes
    covariance = compute_taylor_factor(totals, units).compute_covariance()
    (skewness, kurtosis), dof = totals.sum(axis=0), units.dof
    if dof < 2 or not np.linalg.det(covariance) > 0:
        return NormalityCheck(scale, skewness=skewness, kurtosis=kurtosis)
    chi2 = float(np.linalg.solve(covariance, [skewness, kurtosis]) @ [skewness, kurtosis])
    p = float((1 + chi2 / dof) ** ((1 - dof) / 2))  # Hotelling's F, with 2 and dof - 1 degrees
    se_skewness, se_kurtosis = np.sqrt(covariance.diagonal())
    return NormalityCheck(scale, skewness, se_skewness, kurtosis, se_kurtosis, chi2, p)
