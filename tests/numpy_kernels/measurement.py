"""Responses, likelihood tables, expected counts and item scores.

`indicators` (person_count, site_count, row_count) is the weight of each category row in a person's
responses on a site. `posteriors` is (person_count, site_count, node_count). `derivatives`
(row_count, free_count, node_count) holds the derivatives of the log probabilities.
"""

import numpy as np

MIN_LOG_LIKELIHOOD = -87.0


def collect_responses(scores):
    """Return `indptr`, `person_indices` and `scores` by item, from (person_count, item_count)."""
    is_observed = ~np.isnan(scores.T)
    indptr = np.r_[0, np.cumsum(is_observed.sum(axis=1))]
    return indptr, np.nonzero(is_observed)[1], scores.T[is_observed]


def build_indicators(scores, first_rows, site_of_item, row_count):
    """Return `indicators`. `first_rows` is the row of score 0 by person and item, or -1."""
    indicators = np.zeros((len(scores), site_of_item.max() + 1, row_count))
    for person, item in zip(*np.nonzero(~np.isnan(scores) & (first_rows >= 0)), strict=True):
        category, fraction = divmod(scores[person, item], 1)
        row = first_rows[person, item] + int(category)
        indicators[person, site_of_item[item], row] += 1 - fraction
        if fraction:
            indicators[person, site_of_item[item], row + 1] += fraction
    return indicators


def tabulate_likelihood(indicators, log_probabilities):
    """Return the likelihoods scaled to a maximum of 1, and the logarithms of the scale factors."""
    log_likelihoods = indicators @ log_probabilities
    log_scale = log_likelihoods.max(axis=2)
    return np.exp(np.maximum(log_likelihoods - log_scale[..., None], MIN_LOG_LIKELIHOOD)), log_scale


def compute_expected_counts(indicators, posteriors):
    return np.einsum("isr,isq->rq", indicators, posteriors)


def compute_item_scores(indicators, posteriors, derivatives):
    """Return the posterior means of the item scores, shape (person_count, free_count)."""
    return np.einsum("isr,rfq,isq->if", indicators, derivatives, posteriors, optimize=True)


def sum_posterior_covariances(posteriors, left, right):
    """Sum the weighted covariances of two arrays (person_count, ..., node_count) on one site."""
    weights = posteriors[:, 0]
    probabilities = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
    centered = left - left @ probabilities[..., None]
    return np.einsum("iq,iaq,ibq->ab", weights, centered, right, optimize=True)


def compute_missing_information(
    indicators, posteriors, derivatives, theta, model_matrix, group_index, mean, variances
):
    """Return the covariances of the item scores with themselves, the coefficients and variances."""
    item_scores = np.einsum("ir,rfq->ifq", indicators[:, 0], derivatives)
    residuals = ((theta - mean[:, None]) / variances[group_index, None])[:, None]
    coefficient_scores = model_matrix[..., None] * residuals
    variance_scores = np.eye(len(variances))[group_index, :, None] * residuals**2 / 2
    return [
        sum_posterior_covariances(posteriors, item_scores, scores)
        for scores in (item_scores, coefficient_scores, variance_scores)
    ]
