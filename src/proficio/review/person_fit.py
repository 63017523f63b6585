"""`compute_person_fit`: how improbable each student's pattern of responses is."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from proficio.irt.probabilities import ItemParameters, compute_theta_derivatives
from proficio.irt.scales import get_reporting_constants
from proficio.names import as_names
from proficio.numerics.arrays import Floats, Ints
from proficio.options.models import ItemModelName
from proficio.options.review import DiagnosticOptions
from proficio.review.distributions import compute_skewed_tail
from proficio.review.inputs import read_sample
from proficio.review.interpolation import interpolate_responses
from proficio.review.model import ReviewModel, fit_review_model
from proficio.review.result import SIGNIFICANCE_LEVEL, DiagnosticResult, build_result
from proficio.review.sample import divide
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource

_PRINTED_ROW_COUNT = 20
# Below this share of its variance, the log-likelihood is a function of the score for theta.
_MIN_RESIDUAL_SHARE = 1e-9
# `l` is a response's centered log-probability, and `s` its derivative by theta. A name of several
# letters is the expectation of their product.
_SUM_NAMES: tuple[str, ...] = ("l", "s", "ll", "ls", "ss", "lll", "lls", "lss", "sss")
_SUM_NAMES += ("squares", "variance", "standardized")


def compute_person_fit(
    scale: str, study: StudySource, *, model: ItemModelName = DiagnosticOptions.model
) -> DiagnosticResult:
    """Find the students whose responses are improbable at their own proficiency.

    Args:
        scale: One scale.
        study: The students and items, or a calibration.
        model: The model of items that lack parameters, which are calibrated first.

    Returns:
        A table with a row for each student, indexed like `study.data`: the id; the responses `n`;
        the EAP `estimate`; `infit`, `outfit` and the standardised log-likelihood `lz` at it;
        Snijders' correction `lz_star`; its one-sided `p`; and `flagged`, if `p` is under 0.05.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or the items
            cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> table = pf.compute_person_fit("theta", pf.simulate(2000, items=30, seed=1)).table()
        >>> len(table), bool(0.03 < table["flagged"].mean() < 0.07)
        (2000, True)
    """
    with limit_blas_threads():
        fitted = fit_review_model(read_sample(scale, study, needs_weight=False), model)
        statistics = compute_person_statistics(fitted)
    sample, data = fitted.sample, fitted.sample.study.data
    values = np.full((len(statistics), len(data)), np.nan)
    values[:, sample.row_indices] = list(statistics.values())
    columns: dict[str, Any] = dict(zip(statistics, values, strict=True))
    p = columns["p"]
    columns |= {"n": np.nan_to_num(columns["n"]).astype(int), "flagged": p < SIGNIFICANCE_LEVEL}
    ids = {
        f"id_{name}" if name in columns else name: data[name].array
        for name in as_names(sample.study.id)
    }
    table = pd.DataFrame((ids or {"row": np.arange(1, len(data) + 1)}) | columns, data.index)
    tested_count = np.count_nonzero(~np.isnan(p))
    printed = table.take(np.argsort(p, kind="stable")[: min(_PRINTED_ROW_COUNT, tested_count)])
    notes = [
        f"These are the {len(printed)} least probable patterns; .table() has every student.",
        f"{columns['flagged'].sum():,} of {tested_count:,} students have p < "
        f"{SIGNIFICANCE_LEVEL}. About {SIGNIFICANCE_LEVEL:.0%} would by chance.",
    ]
    return build_result("Person fit", sample, table, notes, printed)


def compute_person_statistics(model: ReviewModel) -> dict[str, Floats]:
    """Return the statistics of `compute_person_fit` for each person of the sample."""
    sample, tabulate = model.sample, partial(_tabulate_terms, model.parameters)
    totals = interpolate_responses(tabulate, model.responses, model.eap, by_person=True)
    sums = dict(zip(_SUM_NAMES, totals.T, strict=True))
    counts = np.diff(model.responses.indptr)
    # Without its regression on the score for theta, the statistic is insensitive to the estimate.
    slope = divide(sums["ls"], sums["ss"])
    variance = sums["ll"] - slope * sums["ls"]
    sd = np.sqrt(np.where(variance > _MIN_RESIDUAL_SHARE * sums["ll"], variance, np.nan))
    lz_star = (sums["l"] - slope * sums["s"]) / sd
    third_moment = sums["lll"] - slope * (
        3 * sums["lls"] - slope * (3 * sums["lss"] - slope * sums["sss"])
    )
    location, multiplier = get_reporting_constants(sample.study.scales, sample.scale)
    if model.calibration is not None:
        location, multiplier = get_reporting_constants(model.calibration.study.scales, sample.scale)
    return {
        "n": counts.astype(float),
        "estimate": np.where(counts > 0, location + multiplier * model.eap, np.nan),
        "infit": divide(sums["squares"], sums["variance"]),
        "outfit": divide(sums["standardized"], counts),
        "lz": divide(sums["l"], np.sqrt(sums["ll"])),
        "lz_star": lz_star,
        "p": compute_skewed_tail(-lz_star, -third_moment / sd**3),
    }


def _tabulate_terms(parameters: ItemParameters, theta: Floats) -> Floats:
    """Return the terms of `_SUM_NAMES`, shape (category_count, node_count, len(_SUM_NAMES))."""
    probabilities, s = compute_theta_derivatives(parameters, theta)

    def compute_expectation(values: Floats | Ints) -> Floats:
        return parameters.sum_by_item(probabilities * values)[parameters.item_of_category]

    logarithms, scores = np.log(probabilities), parameters.score_of_category[:, None]
    centered = logarithms - compute_expectation(logarithms)
    products = [centered * centered, centered * s, s * s]
    products += [products[0] * centered, *(product * s for product in products)]
    squares = (scores - compute_expectation(scores)) ** 2
    variance = compute_expectation(squares)
    moments = map(compute_expectation, products)
    return np.stack([centered, s, *moments, squares, variance, squares / variance], axis=2)
