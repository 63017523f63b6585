"""`compute_local_dependence`: pairs of items whose responses are related given theta."""

import numpy as np
import pandas as pd

from proficio.options.models import ItemModelName
from proficio.options.review import DiagnosticOptions
from proficio.review.inputs import read_sample
from proficio.review.model import fit_review_model, select_pair_model
from proficio.review.pair_statistics import PairStatistics, compute_pair_statistics
from proficio.review.result import SIGNIFICANCE_LEVEL, DiagnosticResult, build_result
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource
from proficio.survey.inference import adjust_p_values

MIN_ADJUSTED_Q3 = 0.075
# Dependent items are mostly parts of one task. Pairs up to this far apart in the item table are a
# family of their own, so that the many other pairs do not dilute their tests.
_MAX_NEIGHBOR_DISTANCE = 3
_PRINTED_ROW_COUNT = 20


def compute_local_dependence(
    scale: str, study: StudySource, *, model: ItemModelName = DiagnosticOptions.model
) -> DiagnosticResult:
    """Find the pairs of items whose responses are related beyond what proficiency explains.

    Args:
        scale: One scale.
        study: The students and items, or a calibration.
        model: The model of items that lack parameters, which are calibrated first.

    Returns:
        A table with a row for each pair `item_x`, `item_y` that `n` students answered, the most
        significant first: Yen's `q3`, the correlation of the residuals at the EAP; `q3_adjusted`,
        its distance from the mean of all pairs; a score test `z` with its one-sided `p` and the
        false discovery rate `p_adjusted`; and `flagged`, if `p_adjusted` is under 0.05 and
        `q3_adjusted` is at least 0.075.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or the items
            cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(1000, items=20, seed=1)
        >>> study = study.assign(item02="where(id < 400, item01, item02)")
        >>> table = pf.compute_local_dependence("theta", study).table()
        >>> table[table["flagged"]][["item_x", "item_y"]]
           item_x  item_y
        0  item01  item02
    """
    with limit_blas_threads():
        fitted = select_pair_model(fit_review_model(read_sample(scale, study), model))
        table = tabulate_pairs(compute_pair_statistics(fitted), fitted.sample.item_names)
    flagged_count = int(table["flagged"].sum())
    is_printed = table["flagged"] | (table.index < _PRINTED_ROW_COUNT)
    notes = [
        f"{flagged_count:,} of {len(table):,} pairs are flagged: p_adjusted < {SIGNIFICANCE_LEVEL} "
        f"and q3_adjusted >= {MIN_ADJUSTED_Q3}."
    ]
    if not is_printed.all():
        notes.append("These are the most significant pairs; .table() has all.")
    return build_result("Local dependence", fitted.sample, table, notes, table[is_printed])


def tabulate_pairs(pairs: PairStatistics, item_names: tuple[str, ...]) -> pd.DataFrame:
    """Return the table of `compute_local_dependence`."""
    names, is_known = pd.array(item_names, "str"), ~np.isnan(pairs.q3)
    counts = pairs.counts[is_known]
    mean_q3 = counts @ pairs.q3[is_known] / max(int(counts.sum()), 1)
    is_neighbor, p_adjusted = pairs.second - pairs.first <= _MAX_NEIGHBOR_DISTANCE, pairs.p.copy()
    for is_member in (is_neighbor, ~is_neighbor):
        p_adjusted[is_member] = adjust_p_values(pairs.p[is_member], "fdr")
    q3_adjusted = pairs.q3 - mean_q3
    columns = {
        "item_x": names[pairs.first],
        "item_y": names[pairs.second],
        "n": pairs.counts,
        "q3": pairs.q3,
        "q3_adjusted": q3_adjusted,
        "z": pairs.z,
        "p": pairs.p,
        "p_adjusted": p_adjusted,
        "flagged": (q3_adjusted >= MIN_ADJUSTED_Q3) & (p_adjusted < SIGNIFICANCE_LEVEL),
    }
    return pd.DataFrame(columns).take(np.lexsort((-pairs.q3, pairs.p))).reset_index(drop=True)
