"""Starting values of nominal items, whose categories have no known order.

Reciprocal averaging gives each category the mean score of the students in it, and each student the
mean of their categories' scores. It converges to the first axis of a correspondence analysis.
"""

import numpy as np
from scipy import sparse

from proficio.irt.families import SLOPE
from proficio.irt.item_columns import get_families, get_parameter, list_step_columns
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.models.calibration.metric import infer_metric
from proficio.models.calibration.table_columns import is_anchor, is_parameter_fixed
from proficio.models.model_data import ModelData
from proficio.numerics.arrays import Floats, Mask

_MAX_PERSON_COUNT = 5000
_ITERATION_COUNT = 25
# Shrinks the mean of a rare category, as if this many more students with a score of 0 chose it.
_PSEUDOCOUNT = 5.0
# The categories count as ordered if their means correlate with their numbers by more than this.
_MIN_ORDER_CORRELATION = 0.6


def refine_nominal_starts(model_data: ModelData) -> ItemTable | None:
    """Return the item table with starts from the responses, or None if no nominal item is free."""
    table = model_data.item_table
    if not model_data.item_index.parameters.has_step_slopes:
        return None
    is_free = get_families(table).has_step_slopes & ~is_anchor(table)
    if not is_free.any():
        return None
    items, index = model_data.items, model_data.item_index
    fitted = np.flatnonzero(model_data.sample.weights > 0)
    responses = model_data.responses.select_persons(fitted[:: 1 + len(fitted) // _MAX_PERSON_COUNT])
    # Each site is scaled separately, so each of a student's sites is a row.
    indicators = sparse.csr_array(
        (responses.expand_entry_weights(), responses.category_rows, responses.indptr),
        shape=(len(responses.indptr) - 1, items.category_indptr[-1]),
        dtype=float,
    )
    site_of_category = index.site_of_item[index.item_of_version[items.item_of_category]]
    is_known = ~items.families.has_step_slopes | is_anchor(index.version_table)
    means, counts = np.zeros(indicators.shape[1]), indicators.sum(axis=0)
    for site in np.unique(site_of_category).tolist():
        site_means = _average_reciprocally(indicators[site :: responses.site_count], items)
        means += site_means * _choose_direction(
            site_means, counts * (site_of_category == site), items, is_known
        )

    # Normal scores with these means and a common variance give a multinomial logit.
    metric, first = infer_metric(table), items.category_indptr[:-1][items.item_of_category]
    slopes = (means - means[first]) / metric.unit
    intercepts = np.log((counts + 0.5) / (counts[first] + 0.5)) - (means**2 - means[first] ** 2) / 2
    intercepts -= slopes * metric.center
    names, first_versions = np.unique(index.version_table["item"], return_index=True)
    version_of_item = dict(zip(names, first_versions, strict=True))
    versions = np.array([version_of_item[name] for name in table["item"]])
    columns = {}
    for letter, values, divisor in (
        ("a", slopes, get_parameter(table, "D", 1.0)),
        ("c", intercepts, 1.0),
    ):
        for score, name in enumerate(list_step_columns(table, letter), 1):
            current = get_parameter(table, name)
            starts = values.take(items.category_indptr[versions] + score, mode="clip") / divisor
            is_replaced = is_free & ~np.isnan(current) & ~is_parameter_fixed(table, name)
            columns[name] = np.where(is_replaced, starts, current)
    return table.with_columns(columns)


def _average_reciprocally(indicators: sparse.csr_array, items: ItemParameters) -> Floats:
    """Return each category's mean of standardized student scores, centered within its item."""
    counts, response_counts = indicators.sum(axis=0), np.maximum(indicators.sum(axis=1), 1)
    item_counts = np.maximum(items.sum_by_item(counts), 1)
    transposed = indicators.T
    # Ordered categories and popular correct options both suggest the axis.
    means = items.score_of_category / items.step_counts[items.item_of_category]
    means = means + counts / item_counts[items.item_of_category]
    for _ in range(_ITERATION_COUNT):
        means -= (items.sum_by_item(means * counts) / item_counts)[items.item_of_category]
        scores = indicators @ means / response_counts
        scores /= max(np.sqrt((scores**2).sum() / max(np.count_nonzero(scores), 1)), 1e-300)
        means = transposed @ scores / (counts + _PSEUDOCOUNT)
    return means - (items.sum_by_item(means * counts) / item_counts)[items.item_of_category]


def _choose_direction(
    means: Floats, counts: Floats, items: ItemParameters, is_known: Mask
) -> float:
    """Return the sign that makes theta increase with proficiency.

    Items with known slopes decide. Without any, higher scores are better if the categories are
    ordered, and otherwise the more frequent ones are, as the key of a multiple-choice item is.
    """
    version_of_category = items.item_of_category
    totals = np.maximum(items.sum_by_item(counts), 1)

    def compute_correlation(values: Floats, weights: Floats) -> float:
        centered = values - (items.sum_by_item(values * counts) / totals)[version_of_category]
        variance_product = (weights @ centered**2) * (weights @ means**2)
        return float(weights @ (centered * means) / np.sqrt(variance_product + 1e-300))

    step_slopes = np.pad(items.step_slopes, [(0, 0), (1, 0)]) * items.values[:, SLOPE, None]
    slopes = step_slopes.cumsum(axis=1)[version_of_category, items.score_of_category]
    correlation = compute_correlation(slopes, counts * is_known[version_of_category])
    if correlation == 0:
        correlation = compute_correlation(items.score_of_category.astype(float), counts)
        if abs(correlation) < _MIN_ORDER_CORRELATION:
            correlation = compute_correlation(counts / totals[version_of_category], counts)
    return -1.0 if correlation < 0 else 1.0
