"""Expectation propagation with its cumulant correction for one person, and the information."""

from dataclasses import dataclass

import numpy as np
from scipy.special import eval_hermitenorm, logsumexp, softmax

MIN_CAVITY_SD_IN_STEPS = 0.9
MAX_SKEWNESS = MAX_KURTOSIS = 1.5
MARGINAL_FACTOR_BOUNDS = (0.2, 1.8)


@dataclass
class Sites:
    """exp(constant + shift theta - precision theta^2 / 2), with the omitted derivatives l and q."""

    precision: np.ndarray
    shift: np.ndarray
    constant: np.ndarray
    third: np.ndarray
    fourth: np.ndarray


def multiply_by_sites(prior_mean, prior_covariance, precision, shift):
    """Return the mean, covariance and log integral of prior x sites, without their constants."""
    factor = np.eye(len(shift)) + prior_covariance * precision
    covariance = np.linalg.solve(factor, prior_covariance)
    slope = shift - precision * prior_mean
    exponent = prior_mean @ (shift + slope) + slope @ covariance @ slope
    log_integral = (exponent - np.log(np.linalg.det(factor))) / 2
    return prior_mean + covariance @ slope, covariance, log_integral


def damp_derivatives(third, fourth, variance):
    skewness, kurtosis = third * variance**1.5, fourth * variance**2
    return third / np.hypot(1, skewness / MAX_SKEWNESS), fourth / np.hypot(
        1, kurtosis / MAX_KURTOSIS
    )


def differentiate_correction(sites, covariance):
    """Return damped l and q, the correction's gradients in both, and its gradient M in C."""
    third, fourth = damp_derivatives(sites.third, sites.fourth, np.diag(covariance))
    c = covariance - np.diag(np.diag(covariance))
    m = np.outer(third, third) * c**2 / 2 + np.outer(fourth, fourth) * c**3 / 6
    return third, fourth, c**3 @ third / 6, c**4 @ fourth / 24, m


def update_site(sites, site, log_likelihood, theta, prior_mean, prior_covariance):
    """Match one site to its tilted distribution. Return that and the corrected marginal."""
    step = theta[1] - theta[0]
    is_other = np.arange(len(prior_mean)) != site
    mean, covariance, _ = multiply_by_sites(
        prior_mean, prior_covariance, sites.precision * is_other, sites.shift * is_other
    )
    cavity_mean = mean[site]
    cavity_variance = max(covariance[site, site], (MIN_CAVITY_SD_IN_STEPS * step) ** 2)
    log_cavity = (
        -((theta - cavity_mean) ** 2 / cavity_variance + np.log(2 * np.pi * cavity_variance)) / 2
    )
    tilted = softmax(log_likelihood + log_cavity)
    mean = tilted @ theta
    variance, third_moment, fourth_moment = (tilted @ (theta - mean) ** k for k in (2, 3, 4))

    sites.precision[site] = 1 / variance - 1 / cavity_variance
    sites.shift[site] = mean / variance - cavity_mean / cavity_variance
    *_, log_integral = multiply_by_sites(
        np.array([cavity_mean]),
        np.array([[cavity_variance]]),
        sites.precision[[site]],
        sites.shift[[site]],
    )
    sites.constant[site] = logsumexp(log_likelihood + log_cavity) + np.log(step) - log_integral
    return tilted, mean, variance, third_moment, fourth_moment - 3 * variance**2


def run_expectation_propagation(
    log_likelihoods, is_observed, theta, prior_mean, prior_covariance, sweeps
):
    """Return the fields of `SitePosterior`, `marginals` and `sites`, from flat sites.

    `log_likelihoods` has shape (site_count, node_count).
    """
    site_count = len(prior_mean)
    sites = Sites(*np.zeros((5, site_count)))
    tilted, marginals = np.zeros((2, site_count, len(theta)))
    for sweep in range(sweeps):
        for site in np.flatnonzero(is_observed):
            tilted[site], mean, variance, third, fourth = update_site(
                sites, site, log_likelihoods[site], theta, prior_mean, prior_covariance
            )
            sites.third[site], sites.fourth[site] = third / variance**3, fourth / variance**4
            if sweep < sweeps - 1:
                continue
            _, covariance, _ = multiply_by_sites(
                prior_mean, prior_covariance, sites.precision, sites.shift
            )
            _, _, third_gradient, fourth_gradient, _ = differentiate_correction(sites, covariance)
            z = (theta - mean) / np.sqrt(variance)
            factor = 1 + third_gradient[site] / variance**1.5 * eval_hermitenorm(3, z)
            factor += fourth_gradient[site] / variance**2 * eval_hermitenorm(4, z)
            marginals[site] = tilted[site] * np.clip(factor, *MARGINAL_FACTOR_BOUNDS)
            marginals[site] /= marginals[site].sum()

    mean, covariance, log_integral = multiply_by_sites(
        prior_mean, prior_covariance, sites.precision, sites.shift
    )
    third, fourth, third_gradient, fourth_gradient, m = differentiate_correction(sites, covariance)
    extra_shift, t = fourth * third_gradient, np.diag(sites.precision)
    sensitivity = np.eye(site_count) - covariance @ t
    correction = (third @ third_gradient + fourth @ fourth_gradient) / 2
    return {
        "loglik": log_integral + sites.constant.sum() + correction,
        "gradient": sites.shift - t @ mean + sensitivity.T @ extra_shift,
        "curvature": t @ sensitivity - sensitivity.T @ m @ sensitivity,
        "mean": mean + covariance @ extra_shift,
        "variance": np.diag(covariance + covariance @ m @ covariance),
        "low_edge_mass": tilted[:, 0],
        "high_edge_mass": tilted[:, -1],
        "third_derivative": sites.third,
        "fourth_derivative": sites.fourth,
        "marginals": marginals,
        "sites": np.array([sites.precision, sites.shift, sites.constant]),
    }


def compute_covariance_information(
    gradient, curvature, third, fourth, variance, loadings, covariance
):
    """Return one person's information for (mean, vech covariance), and for the latter alone."""
    rows, columns = np.tril_indices(len(covariance))
    e = np.zeros((len(rows), *covariance.shape))
    e[np.arange(len(rows)), rows, columns] = e[np.arange(len(rows)), columns, rows] = 1
    f = loadings - loadings @ covariance @ curvature
    mean_change, covariance_change = f @ e @ gradient, f @ e @ f.T
    variance_change = np.einsum("pss->ps", covariance_change)
    cross = curvature @ (e @ gradient).T - f.T @ (third * variance_change).T / 2

    damped_third, _ = damp_derivatives(third, fourth, variance)
    pairs = np.tril(np.outer(damped_third, damped_third) * (f @ covariance @ loadings.T), -1)
    second = curvature / 2 - np.outer(gradient, gradient)
    hessian = np.einsum("pab,bc,qcd,da->pq", e, curvature, e, second)
    hessian += variance_change @ (third * mean_change + fourth * variance_change / 4).T
    hessian += np.einsum("pst,st,qst->pq", covariance_change, pairs, covariance_change)
    return cross, -(hessian + hessian.T) / 2
