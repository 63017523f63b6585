"""Checks that a group's plausible values reproduce the moments of their model."""

from collections.abc import Mapping

import numpy as np

from proficio.conditioning.diagnostics import CorrelationCheck, ScaleCheck
from proficio.estimation.moments import compute_population_moments
from proficio.models.fitted_model import FittedModel
from proficio.models.model_arrays import ModelArrays
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import compute_correlation_matrix

# A check passes within _BASE_TOLERANCE + _SAMPLING_TOLERANCE / sqrt(effective sample size), in
# SDs for a mean or an SD, and absolute for a correlation.
_BASE_TOLERANCE = 0.02
_SAMPLING_TOLERANCE = 1.5


def check_plausible_values(
    model: FittedModel[ModelArrays], values: Mapping[str, Floats]
) -> tuple[list[ScaleCheck], list[CorrelationCheck]]:
    """Compare the PVs' moments among the fitted students with the model's.

    Args:
        model: The model that `values` were drawn from.
        values: The PVs of each reported scale, with shape (row_count, draw_count).
    """
    arrays, transform = model.model_data, model.reporting_transform
    weights = arrays.sample.weights * ~arrays.is_undetermined.any(axis=0)
    shares = weights / max(weights.sum(), np.finfo(float).tiny)
    theta_mean, theta_explained, theta_residual = _compute_model_moments(model, shares)
    model_mean = transform.offset + transform.matrix @ theta_mean
    explained = transform.matrix @ theta_explained @ transform.matrix.T
    model_covariance = explained + transform.matrix @ theta_residual @ transform.matrix.T
    model_sd = np.sqrt(model_covariance.diagonal())

    # Shape (draw_count, scale_count, row_count).
    draws = np.stack([values[name].T for name in transform.names], axis=1)
    draws[..., weights == 0] = 0  # these may be NaN
    draw_means = draws @ shares
    draws -= draw_means[..., None]
    covariance = ((draws * shares) @ draws.mT).mean(axis=0)
    mean, sd = draw_means.mean(axis=0), np.sqrt(covariance.diagonal())

    moments = model.posteriors.compute_moments()
    posterior_variance = (
        np.nan_to_num([moments[f"{name}_sd"] for name in transform.names]) ** 2 @ shares
    )
    reliability = np.maximum(1 - posterior_variance / model_sd**2, 0)
    r_squared = explained.diagonal() / model_sd**2
    tolerance = _BASE_TOLERANCE + _SAMPLING_TOLERANCE * np.sqrt(shares @ shares)
    error = np.maximum(np.abs(mean - model_mean), np.abs(sd - model_sd))
    scale_checks = [
        ScaleCheck(
            scale=name,
            model_mean=float(model_mean[index]),
            mean=float(mean[index]),
            model_sd=float(model_sd[index]),
            sd=float(sd[index]),
            reliability=float(reliability[index]),
            r_squared=float(r_squared[index]),
            passed=bool(error[index] <= tolerance * model_sd[index]),
        )
        for index, name in enumerate(transform.names)
    ]
    expected, observed = map(compute_correlation_matrix, (model_covariance, covariance))
    correlation_checks = [
        CorrelationCheck(
            x=arrays.scales[row],
            y=arrays.scales[column],
            model_correlation=float(expected[row, column]),
            correlation=float(observed[row, column]),
            passed=bool(abs(observed[row, column] - expected[row, column]) <= tolerance),
        )
        for row, column in zip(*np.triu_indices(len(arrays.scales), 1), strict=True)
    ]
    return scale_checks, correlation_checks


def _compute_model_moments(
    model: FittedModel[ModelArrays], shares: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the mean, the explained covariance and the residual covariance that PVs have on theta.

    They differ from the population's moments by corrections for shrinkage and for cluster effects.
    """
    population, sample = model.population, model.model_data.sample
    integral = model.posteriors.posterior.integral
    moments = compute_population_moments(sample, population, shares)
    mean, explained = moments.mean, moments.explained_covariance
    residual = moments.residual_covariance
    if population.shrinkage is not None:
        # Shrunken coefficients are posterior means, so add their posterior covariance.
        information = model.model_data.fitted_count * integral.curvature @ shares
        prior_precision = population.shrinkage[population.shrinkage.any(axis=(1, 2))]
        explained = explained + np.linalg.inv(information + prior_precision).sum(axis=0)
    if integral.cluster_effects is not None and sample.clusters is not None:
        # PVs are drawn given the estimated cluster effects, which may covary with the predictors.
        effects = sample.clusters.expand_effects(integral.cluster_effects.mean)
        cross_covariance = (moments.deviations * shares) @ effects
        mean = mean + shares @ effects
        residual = residual + cross_covariance + cross_covariance.T
    return mean, explained, residual
