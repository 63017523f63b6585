"""The speed scales of a calibration with response times, which no item measures."""

from dataclasses import replace

import numpy as np

from proficio.estimation.parameters import Identification
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.table_columns import is_anchor
from proficio.models.model_data import ModelData


def add_response_times(model_data: ModelData, column: str | None) -> ModelData:
    """Return the data with the times of `column`. Only anchors keep their time parameters."""
    if column is None:
        return model_data
    specification = replace(model_data.specification, response_times=column)
    model_data = replace(model_data, specification=specification)
    return model_data.with_response_times(column, is_anchor(model_data.item_table))


def release_speed_scales(design: ItemDesign, model_data: ModelData) -> ItemDesign:
    """Remove the items' constraints on the speed scales, whose origin and unit the times set."""
    if model_data.times is None:
        return design
    has_items = np.arange(len(model_data.scales)) < len(model_data.item_scales)
    identification = Identification(
        design.identification.is_mean_fixed & has_items,
        design.identification.is_variance_fixed & has_items,
    )
    origin_shift = design.origin_shift * np.outer(has_items, has_items)
    return replace(design, identification=identification, origin_shift=origin_shift)
