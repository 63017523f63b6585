"""`assess_dimensionality`: whether the residuals of the items share a second dimension."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg

from proficio.errors import format_values
from proficio.numerics.arrays import Floats, Floats32
from proficio.options.models import ItemModelName
from proficio.options.review import DiagnosticOptions
from proficio.review.distributions import compute_skewed_tail
from proficio.review.inputs import read_sample
from proficio.review.model import fit_review_model, select_pair_model
from proficio.review.pair_statistics import PairStatistics, compute_pair_statistics
from proficio.review.result import SIGNIFICANCE_LEVEL, DiagnosticResult
from proficio.review.sample import ReviewSample
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource

_DRAW_COUNT = 32
_HIGH_MULTIPLIER_SHARE = 0.25
# The draws reuse a few sets of PSUs, so they vary less than new samples do. This ratio is from
# validation/item_review.py.
_SD_INFLATION = 1.3
# That of the Tracy-Widom distribution, which the largest eigenvalue of a random matrix follows.
_NULL_SKEWNESS = 0.29
# The largest statistics are clipped, so that one dependent pair does not pass for a dimension.
_MIN_CLIPPING_BOUND, _CLIPPING_QUANTILE = 4.0, 0.9
_LISTED_ITEM_COUNT = 4


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Dimensionality(DiagnosticResult):
    """The result of `assess_dimensionality`.

    Attributes:
        loadings: Each `item` with its `loading` on the residual dimension, in descending order.
    """

    loadings: pd.DataFrame


def assess_dimensionality(
    scale: str, study: StudySource, *, model: ItemModelName = DiagnosticOptions.model
) -> Dimensionality:
    """Test whether one dimension accounts for the responses, by the eigenvalues of the residuals.

    Args:
        scale: One scale.
        study: The students and items, or a calibration.
        model: The model of items that lack parameters, which are calibrated first.

    Returns:
        A table of one row. `eigenvalue` is the largest of the matrix of Q3. `statistic` is the
        largest of the matrix of the pairs' tests, `expected` its mean with one dimension, and `p`
        its p-value; `flagged` is whether that is under 0.05. The attribute `loadings` shows which
        items form the second dimension.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or the items
            cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(1000, scales=2, items=10, correlation=0.5, seed=1)
        >>> study = study.replace(items=study.items["item"])
        >>> pf.assess_dimensionality("theta", study).table()["flagged"].item()
        True
    """
    with limit_blas_threads():
        fitted = select_pair_model(fit_review_model(read_sample(scale, study), model))
        return assess_residuals(compute_pair_statistics(fitted), fitted.sample)


def assess_residuals(pairs: PairStatistics, sample: ReviewSample) -> Dimensionality:
    """Compare the largest eigenvalue of the pairs' tests with those of a wild bootstrap."""
    is_tested = ~np.isnan(pairs.z)

    def build_matrix(values: Floats) -> Floats:
        matrix = np.zeros((sample.item_count, sample.item_count), values.dtype)
        matrix[pairs.second[is_tested], pairs.first[is_tested]] = values
        return matrix

    terms = pairs.studentized_terms[:, is_tested]
    z = terms.sum(axis=0)
    bound = np.quantile(np.abs(z), _CLIPPING_QUANTILE) if len(z) else 0

    def decompose_tests(values: Floats) -> tuple[float, Floats]:
        clipping_bound = max(bound, _MIN_CLIPPING_BOUND)
        return _find_largest_eigenpair(build_matrix(values.clip(-clipping_bound, clipping_bound)))

    eigenvalue, _ = _find_largest_eigenpair(build_matrix(np.nan_to_num(pairs.q3[is_tested])))
    statistic, direction = decompose_tests(z)
    expected = p = np.nan
    if z.any():
        draws = [
            decompose_tests(row)[0]
            for row in _draw_multipliers(len(terms)) @ terms.astype(np.float32)
        ]
        expected, sd = np.mean(draws), max(_SD_INFLATION * np.std(draws, ddof=1), 1e-6)
        p = float(compute_skewed_tail(float((statistic - expected) / sd), _NULL_SKEWNESS))
    row = {"eigenvalue": 1 + eigenvalue, "statistic": statistic, "expected": expected, "p": p}
    table = pd.DataFrame([row | {"flagged": p < SIGNIFICANCE_LEVEL}])
    direction *= np.sign(direction[np.abs(direction).argmax()])
    loadings = pd.DataFrame(
        {"item": sample.item_names, "loading": direction * np.sqrt(1 + eigenvalue)}
    ).sort_values("loading", ascending=False, ignore_index=True)
    return Dimensionality(
        f"Dimensionality of {sample.scale} (n = {sample.person_count:,})",
        table,
        [_describe_result(p, 1 + eigenvalue, loadings), *sample.list_notes()],
        dropped=sample.dropped,
        loadings=loadings,
    )


def _draw_multipliers(count: int) -> Floats32:
    """Return rows with mean 0, variance 1 and, as Mammen's have, a skewness near 1.

    Multiplying whole PSUs keeps the correlations of the pairs that share an item. The skewness
    keeps the third moments of triples of items, which raise the eigenvalue; random signs would not.
    """
    values = np.arange(count) < max(round(_HIGH_MULTIPLIER_SHARE * count), 1)
    standardized = ((values - values.mean()) / values.std()).astype(np.float32)
    return np.random.default_rng(0).permuted(np.tile(standardized, (_DRAW_COUNT, 1)), axis=1)


def _find_largest_eigenpair(lower_triangle: Floats) -> tuple[float, Floats]:
    last = len(lower_triangle) - 1
    values, vectors = linalg.eigh(lower_triangle, subset_by_index=(last, last), check_finite=False)
    return float(values[0]), vectors[:, 0]


def _describe_result(p: float, eigenvalue: float, loadings: pd.DataFrame) -> str:
    if np.isnan(p):
        return "Too few students share a pair of items to test the dimensionality."
    if p >= SIGNIFICANCE_LEVEL:
        return "The residuals show no second dimension."
    items = loadings["item"][loadings["loading"].abs() > loadings["loading"].abs().max() / 3]
    is_positive = loadings["loading"][items.index] > 0
    first, second = items[is_positive], items[~is_positive][::-1]
    contrast = f", against {format_values(second, _LISTED_ITEM_COUNT)}" if len(second) else ""
    return (
        f"The residuals show a second dimension with the eigenvalue {eigenvalue:.1f}, led by "
        f"{format_values(first, _LISTED_ITEM_COUNT)}{contrast}."
    )
