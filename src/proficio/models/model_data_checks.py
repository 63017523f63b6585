"""Checks that the responses identify the population model."""

import numpy as np

from proficio.errors import ProficioError, format_values
from proficio.models.model_arrays import ModelArrays


def check_scales_measured(model_data: ModelArrays) -> None:
    """Reject scales, and pairs of scales, about which the fitted responses say nothing."""
    sample, scale_names = model_data.sample, np.array(model_data.scales)
    if sample.has_combined_sites:
        _check_loading_rank(model_data)
    is_measured = model_data.is_measured.T & (sample.weights > 0)[:, None]
    for group in range(sample.group_count):
        rows = is_measured if sample.group_count == 1 else is_measured[sample.group_index == group]
        pair_counts = rows.T.astype(np.float32) @ rows
        in_group = f" in group {model_data.group_labels[group]}" if sample.group_count > 1 else ""
        if not pair_counts.diagonal().all():
            unmeasured = format_values(scale_names[pair_counts.diagonal() == 0])
            raise ProficioError(
                f"Nobody{in_group} has answered an item of {unmeasured}. Omit that scale."
            )
        if not pair_counts.all():
            first, second = scale_names[np.argwhere(pair_counts == 0)[0]]
            raise ProficioError(
                f"Nobody{in_group} has answered items of both {first} and {second}, so their "
                "correlation is unknown. Fit them separately."
            )


def _check_loading_rank(model_data: ModelArrays) -> None:
    item_scales, is_used = model_data.item_scales, model_data.responses.find_observed_sites().any(0)
    loadings = model_data.sample.loadings[is_used, : len(item_scales)]
    if loadings.any(axis=0).all() and np.linalg.matrix_rank(loadings) < len(item_scales):
        raise ProficioError(
            f"The loading pattern does not identify {format_values(item_scales)}: the items "
            "measure them only in fixed combinations. Give each scale some items of its own."
        )
