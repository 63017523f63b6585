"""Keeping each country's published mean and SD when item parameters were recovered from its PVs.

Recovery sets the reporting constants under a model without predictors. With the questionnaire,
the moments of a scale that only some students took differ from those by sampling error.
"""

from collections.abc import Mapping

import numpy as np

from proficio.conditioning.partition import partition_study
from proficio.data.study import Study
from proficio.errors import format_values
from proficio.irt.metrics import get_item_metrics, is_recovered_metric
from proficio.irt.scales import ReportingTransform
from proficio.names import as_names
from proficio.numerics.arrays import Floats
lazy from proficio.models.recovery.moments import compute_value_moments

_MIN_ROW_COUNT = 30


def rescale_recovered_scales(
    values: Mapping[str, Floats], study: Study, transform: ReportingTransform
) -> list[str]:
    """Transform `values` linearly, in place, to the moments of the study's PVs. Return a note.

    A subset is not rescaled, because its published mean is biased if their model lacked the
    subset's condition.
    """
    metrics, scale_count = get_item_metrics(study.items), transform.matrix.shape[1]
    scales = [
        scale
        for scale in transform.names[:scale_count]
        if is_recovered_metric(metrics.get(scale)) and study.find_scale(scale)
    ]
    if not scales or study.is_subset:
        return []
    country = tuple(name for name in as_names(study.design.sample) if name in study.variables)
    countries = partition_study(study, country).row_indices
    weights = np.nan_to_num(study.design.get_weights(study.data))
    for scale in scales:
        published, index = study.values(scale), transform.names.index(scale)
        for rows in countries:
            draws = values[scale][rows]
            is_shared = np.isfinite(draws[:, 0] + published[rows].sum(axis=1)) & (weights[rows] > 0)
            if is_shared.sum() < _MIN_ROW_COUNT:
                continue
            shared_weights = weights[rows][is_shared]
            mean, sd = compute_value_moments(draws[is_shared], shared_weights)
            target_mean, target_sd = compute_value_moments(
                published[rows][is_shared], shared_weights
            )
            change = target_mean + (draws - mean) * (target_sd / sd) - draws
            values[scale][rows] += change
            if len(transform.names) > scale_count and transform.matrix[-1, index]:
                composite_weight = transform.matrix[-1, index] / transform.matrix[index, index]
                values[transform.names[-1]][rows] += composite_weight * change
    scope = " in each country" if len(countries) > 1 else ""
    return [f"The PVs of {format_values(scales)} keep the published mean and SD{scope}."]
