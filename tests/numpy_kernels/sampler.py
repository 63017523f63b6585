"""The independence Metropolis sampler for one person, on the same random stream as the kernel."""

from itertools import repeat

import numpy as np
from scipy.stats import multivariate_normal

from numpy_kernels.expectation_propagation import multiply_by_sites

SITE_TEMPERING = 0.85
PRIOR_SHARE = 0.12
WORD_MASK = 2**64 - 1


def iter_uniforms(state):
    """Yield numbers in (0, 1] from xoshiro256+, whose `state` is four 64-bit integers."""
    s0, s1, s2, s3 = map(int, state)
    while True:
        yield 1 - (((s0 + s3) & WORD_MASK) >> 12) / 2**52
        s2, s3 = s2 ^ s0, s3 ^ s1
        s0, s1, s2 = s0 ^ s3, s1 ^ s2, s2 ^ (s1 << 17) & WORD_MASK
        s3 = (s3 << 45) & WORD_MASK | s3 >> 19


def draw_normals(uniforms, count):
    """Return standard normal variates by the Box-Muller method, which makes two at a time."""
    first, second = np.reshape([next(uniforms) for _ in range(count + count % 2)], (-1, 2)).T
    radius, angle = np.sqrt(-2 * np.log(first)), 2 * np.pi * (second - 0.5)
    return (radius * [np.sin(angle), np.cos(angle)]).T.ravel()[:count]


def interpolate_log_likelihood(log_likelihood, theta, value):
    """Use the parabola through the three nearest nodes, and beyond the grid its last chord."""
    position = (value - theta[0]) / (theta[1] - theta[0])
    node = int(np.clip(np.rint(position), 1, len(theta) - 2))
    quadratic, linear, constant = np.polyfit([-1, 0, 1], log_likelihood[node - 1 : node + 2], 2)
    distance = position - node
    return constant + distance * (linear + quadratic * np.clip(distance, -1, 1))


def sample_posterior(
    log_likelihoods, theta, precision, shift, prior_means, prior_covariance, state, pair_count
):
    """Return a draw for each row of `prior_means` (draw_count, site_count)."""
    uniforms = iter_uniforms(state)
    tempering = SITE_TEMPERING if pair_count else 1.0
    center, *_ = multiply_by_sites(prior_means[0], prior_covariance, precision, shift)
    precision, shift = tempering * precision, shift - (1 - tempering) * precision * center
    draws = np.empty_like(prior_means)
    for draw, prior_mean in enumerate(prior_means):
        mean, covariance, _ = multiply_by_sites(prior_mean, prior_covariance, precision, shift)
        prior, gaussian = (
            multivariate_normal(prior_mean, prior_covariance),
            multivariate_normal(mean, covariance),
        )
        noise = draw_normals(uniforms, max(pair_count, 1) * len(mean)).reshape(-1, len(mean))
        pairs = []
        for index, variates in enumerate(noise):
            component = prior if next(uniforms) < PRIOR_SHARE and index else gaussian
            deviation = np.linalg.cholesky(component.cov) @ variates
            pairs.append(np.array([component.mean + deviation, component.mean - deviation]))
        if not pair_count:
            draws[draw] = pairs[0][0]
            continue
        current_weights = np.array([-1.0])
        for pair in pairs:
            log_likelihood = [
                sum(map(interpolate_log_likelihood, log_likelihoods, repeat(theta), proposal))
                for proposal in pair
            ]
            density = PRIOR_SHARE * prior.pdf(pair) + (1 - PRIOR_SHARE) * gaussian.pdf(pair)
            weights = np.exp(log_likelihood) * prior.pdf(pair) / density
            if next(uniforms) * current_weights.sum() < weights.sum():
                current_pair, current_weights = pair, weights
        draws[draw] = current_pair[int(next(uniforms) * current_weights.sum() > current_weights[0])]
    return draws
