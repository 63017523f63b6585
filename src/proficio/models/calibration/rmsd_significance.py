"""The sampling distribution of an item's RMSD in a group, when the item fits there.

Observed minus expected curve is a sum of independent terms, one for each student. Their mean is
zero and their covariance follows from the posterior without the item, so the squared RMSD is a
quadratic form, which Satterthwaite's scaled chi-square approximates.
"""

import numpy as np
from scipy import special

from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.irt.item_index import NO_VERSION
from proficio.irt.probabilities import compute_probabilities
from proficio.models.calibration.item_fit import ItemFit
from proficio.numerics.arrays import Floats, Floats32

SIGNIFICANCE_LEVEL = 0.005
# No weighted sum of chi-squares with mean 1 has a higher quantile than a single one.
_MAX_CRITICAL_RATIO = special.chdtri(1, SIGNIFICANCE_LEVEL)
_MIN_DENSITY = 1e-6
_MIN_DENOMINATOR = 1e-300


class RmsdTest:
    """Tests the cells of `item_fit`, which was computed from `posterior_weights`."""

    def __init__(self, item_fit: ItemFit, posterior_weights: PosteriorWeights) -> None:
        self._item_fit = item_fit
        self._posterior_weights = posterior_weights
        probabilities = compute_probabilities(item_fit.items, item_fit.theta)
        self._version_probabilities = np.split(probabilities, item_fit.items.category_indptr[1:-1])

    def is_significant(self, item_name: str, group_label: object, rmsd: float) -> bool:
        """Whether `rmsd` exceeds what sampling error gives at `SIGNIFICANCE_LEVEL`."""
        item = self._item_fit.model_data.item_index.item_names.index(item_name)
        group = self._item_fit.group_labels.tolist().index(group_label)
        terms = self._collect_terms(item, group)
        mean = sum(
            np.einsum("nyq,ykq->", weights**2, residuals**2, optimize=True)
            for weights, residuals in terms
        )
        # Outside this range the variance, which is costly, cannot change the outcome.
        if not mean < rmsd**2 < _MAX_CRITICAL_RATIO * mean:
            return bool(rmsd**2 > mean)
        variance = sum(_compute_variance(weights, residuals) for weights, residuals in terms)
        dof = 2 * mean**2 / variance
        return bool(special.chdtrc(dof, dof * rmsd**2 / mean) < SIGNIFICANCE_LEVEL)

    def _collect_terms(self, item: int, group: int) -> list[tuple[Floats, Floats]]:
        """Return `_factorize_terms` for each version of the item that the group responds to."""
        item_fit, model_data = self._item_fit, self._item_fit.model_data
        item_index, site = model_data.item_index, model_data.item_index.site_of_item[item]
        persons, scores = model_data.item_responses.get_item_responses(item)
        is_member = item_fit.group_of_person[persons] == group
        is_member &= model_data.sample.weights[persons] > 0
        persons, scores = persons[is_member], scores[is_member]
        versions = item_index.version_of_pattern[item_index.pattern_of_person[persons], item]
        used_versions = versions[versions != NO_VERSION]
        density = item_fit.posterior_density[group, site]
        node_mask = density > _MIN_DENSITY

        terms = []
        for version in np.unique(used_versions):
            uses_version = versions == version
            posteriors = self._posterior_weights.extract_site(site, persons[uses_version])
            terms.append(
                _factorize_terms(
                    posteriors=posteriors[:, node_mask],
                    scores=scores[uses_version],
                    probabilities=self._version_probabilities[version][:, node_mask],
                    node_weights=density[node_mask] * uses_version.sum() / len(used_versions),
                )
            )
        return terms


def _factorize_terms(
    posteriors: Floats32, scores: Floats32, probabilities: Floats, node_weights: Floats
) -> tuple[Floats, Floats]:
    """Factorize each student's term, for every score that the student could have given.

    Args:
        posteriors: Weighted posteriors, shape (person_count, node_count).
        scores: The observed scores, which may be fractional, shape (person_count,).
        probabilities: The item's, shape (category_count, node_count).
        node_weights: The weights of the RMSD, shape (node_count,).

    Returns:
        `weights` and `residuals`. Student n with score y adds `weights[n, y, q] *
        residuals[y, k, q]` to category k at node q, in the metric of the RMSD and times the square
        root of that score's probability.
    """
    category_count, log_probabilities = len(probabilities), np.log(probabilities)
    lower = scores.astype(np.intp)
    upper, fraction = np.minimum(lower + 1, category_count - 1), (scores - lower)[:, None]
    logliks = (1 - fraction) * log_probabilities[lower] + fraction * log_probabilities[upper]
    cavities = posteriors / np.exp(logliks)
    cavities /= np.maximum(cavities.sum(axis=1, keepdims=True), _MIN_DENOMINATOR)

    weighted_cavities = cavities * posteriors.sum(axis=1, keepdims=True)
    node_shares = weighted_cavities / np.maximum(weighted_cavities.sum(axis=0), _MIN_DENOMINATOR)
    node_shares *= np.sqrt(node_weights / category_count)
    score_probabilities = np.maximum(cavities @ probabilities.T, _MIN_DENOMINATOR)
    weights = node_shares[:, None] * probabilities / np.sqrt(score_probabilities)[..., None]
    return weights, np.eye(category_count)[..., None] - probabilities


def _compute_variance(weights: Floats, residuals: Floats) -> float:
    """Return twice the squared Frobenius norm of the terms' covariance."""
    factor = (weights[:, :, None] * residuals).reshape(-1, residuals[0].size)
    gram = factor.T @ factor if len(factor) > factor.shape[1] else factor @ factor.T
    return 2 * float((gram**2).sum())
