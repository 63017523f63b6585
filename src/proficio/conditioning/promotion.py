"""Score tests that find the contrasts which the shrunken components miss.

Shrinkage toward one covariance over the scales erases an effect that only one variable has, such
as a sex gap with opposite signs in two subjects. The error of a gap in the PVs is proportional to
the score of its contrast, so contrasts with a large score become unshrunk columns.
"""

import numpy as np
from scipy import special

from proficio.conditioning.components import PrincipalComponents
from proficio.conditioning.contrasts import ContrastMatrix
from proficio.conditioning.direct import DirectColumn
from proficio.models.fitted_model import FittedModel
from proficio.models.model_arrays import ModelArrays
from proficio.numerics.arrays import Floats, Floats32

_MAX_TEST_LEVEL = 0.05
# The chi-square approximation needs this many fitted students on each side of an indicator.
_MIN_LEVEL_SIZE = 20
_MAX_CANDIDATE_COUNT = 300
_RELATIVE_TOLERANCE = 1e-6
# Added to the share of a score's variance that the model leaves, since that share is approximate.
_VARIANCE_SHARE_FLOOR = 0.02


def find_missed_contrasts(
    contrasts: ContrastMatrix,
    components: PrincipalComponents,
    model: FittedModel[ModelArrays],
    *,
    max_count: int,
    false_count: float,
) -> list[DirectColumn]:
    """Select contrasts stepwise, so that one effect promotes one of its correlated contrasts.

    Args:
        contrasts: The inputs of the principal components, for the students of `model`.
        components: The principal components.
        model: A joint fit, whose last columns are `components`.
        max_count: The maximum number of contrasts to return.
        false_count: The expected number of false rejections, which sets the tests' level.
    """
    if not contrasts.column_count or max_count < 1:
        return []
    scores, precisions = _compute_scores(contrasts, components, model)
    level = min(false_count / contrasts.column_count, _MAX_TEST_LEVEL)
    critical_value = special.chdtri(scores.shape[1], level)
    statistics = _compute_statistics(scores, precisions)
    candidates = np.argsort(-statistics, kind="stable")[:_MAX_CANDIDATE_COUNT]
    candidates = candidates[statistics[candidates] > critical_value]
    if not len(candidates):
        return []

    arrays, sample = model.model_data, model.model_data.sample
    matrix = contrasts.to_dense(candidates)
    scores, precisions = scores[candidates], precisions[candidates]
    weighted = matrix * sample.weights[:, None]
    gram = weighted.T @ matrix
    min_pivots = _RELATIVE_TOLERANCE * gram.diagonal()
    unshrunk_count = sample.basis_count - arrays.shrunken_column_count
    transform = sample.basis_transform[:, :unshrunk_count]
    is_used = transform.any(axis=1)
    projections = transform[is_used].T @ (sample.model_matrix[:, is_used].T @ weighted)
    gram -= projections.T @ projections / sample.weights.sum()
    selected: list[DirectColumn] = []
    while len(selected) < max_count:
        statistics = _compute_statistics(scores, precisions) * (gram.diagonal() > min_pivots)
        best = int(statistics.argmax())
        if statistics[best] <= critical_value:
            break
        selected.append(DirectColumn(contrasts.column_variables[candidates[best]], matrix[:, best]))
        slopes = gram[best] / gram[best, best]
        scores = scores - np.outer(slopes, scores[best])
        gram = gram - np.outer(slopes, gram[best])
    return selected


def _compute_statistics(scores: Floats, precisions: Floats) -> Floats:
    # Rounding makes the order of equivalent contrasts, such as both sexes, reproducible.
    return np.asarray(np.einsum("ca,cab,cb->c", scores, precisions, scores).round(2))


def _compute_scores(
    contrasts: ContrastMatrix, components: PrincipalComponents, model: FittedModel[ModelArrays]
) -> tuple[Floats, Floats]:
    """Return each contrast's scores on whitened scales, and their inverse null covariance.

    The shapes are (column_count, scale_count) and (column_count, scale_count, scale_count). A
    contrast that is too rare to test has a precision of 0.
    """
    assert model.estimator is not None
    gradient, sample = model.estimator.posterior.integral.gradient, model.model_data.sample
    weights = sample.weights
    shares, square_shares = weights / weights.sum(), weights**2 / (weights @ weights)
    eigenvalues, axes = np.linalg.eigh((gradient * square_shares) @ gradient.T)
    whitening = axes / np.sqrt(np.maximum(eigenvalues, _RELATIVE_TOLERANCE * eigenvalues[-1]))
    residuals = whitening.T @ gradient * weights
    direct = sample.model_matrix[:, : sample.model_matrix.shape[1] - components.count].T * shares

    # One pass over the contrasts gives all their sums.
    rows = np.vstack([weights > 0, shares, square_shares, residuals, direct])
    sums = contrasts.sum_columns(rows)
    sizes, means, square_share_means = sums[:, :3].T
    centered_sums = sums[:, 3:] - np.outer(means, rows[3:].sum(axis=1))
    scores, direct_covariances = np.hsplit(centered_sums, [len(residuals)])
    mean_squares = sums[:, 1:3].copy()  # an indicator equals its square
    mean_squares[~contrasts.is_indicator] = contrasts.continuous**2 @ rows[1:3].T

    # Without predictors, the variance of a score is the centered contrast's sum of squares.
    variances = (mean_squares[:, 1] + means * (means - 2 * square_share_means)) * (
        weights @ weights
    )
    is_rare = np.minimum(sizes, np.count_nonzero(weights) - sizes) < _MIN_LEVEL_SIZE
    variances[(contrasts.is_indicator & is_rare) | (variances <= 0)] = np.inf
    absorbed = _compute_absorbed_shares(
        np.hstack([direct_covariances, components.covariances], dtype=np.float32),
        mean_squares[:, 0] - means**2,
        model,
        whitening,
    )
    remaining = (1 + _VARIANCE_SHARE_FLOOR) * np.eye(len(whitening)) - absorbed
    return scores, np.linalg.inv(remaining) / variances[:, None, None]


def _compute_absorbed_shares(
    covariances: Floats32, variances: Floats, model: FittedModel[ModelArrays], whitening: Floats
) -> Floats:
    """Return the share of each contrast's score variance that the fitted coefficients absorb.

    A basis column absorbs its squared correlation with the contrast, times its shrinkage factor.
    The contrasts have `variances`, and `covariances` with the model's columns.
    """
    sample, scale_count = model.model_data.sample, len(whitening)
    squares = covariances @ sample.basis_transform.astype(np.float32)
    squares *= squares
    totals = np.maximum(variances, squares.sum(axis=1) + np.finfo(float).eps)
    factors = np.tile(np.eye(scale_count), (sample.basis_count, 1, 1))
    if (prior_precision := model.population.shrinkage) is not None:
        ratios = whitening.T @ prior_precision @ whitening / sample.weights.sum()
        factors = np.linalg.inv(factors + ratios)
    return np.tensordot(squares, factors.astype(np.float32), axes=1) / totals[:, None, None]
