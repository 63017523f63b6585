"""Reporting scales: score = location + multiplier * theta, and their weighted composite."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.io.read import TableSource, read_frame
from proficio.numerics.arrays import Floats
lazy from proficio.names import CaseInsensitiveIndex

COMPOSITE = "composite"
SPEED_SUFFIX = "_speed"  # of the scale that the response times of a scale's items measure
_REQUIRED_COLUMNS = ("scale", "location", "multiplier")
# Weights whose sum is this close to 1 are used exactly as they are.
_WEIGHT_SUM_TOLERANCE = 1e-9


@dataclass(frozen=True)
class ReportingTransform:
    """The affine map `offset + matrix @ theta` from a model's scales to reported scores.

    Attributes:
        names: The model's scales, then the composite if there is one.
        offset: Shape (len(names),).
        matrix: Shape (len(names), scale_count).
    """

    names: tuple[str, ...]
    offset: Floats
    matrix: Floats


def build_scale_table(source: TableSource) -> pd.DataFrame:
    """Validate a table with `scale`, `location`, `multiplier` and optionally `weight`.

    The composite is a weighted mean, so the weights are normalized to sum to 1.
    """
    table = read_frame(source, "scales").dropna(how="all").reset_index(drop=True)
    table = table.rename(columns=lambda name: str(name).strip().lower())
    if table.columns.has_duplicates or not all(name in table for name in _REQUIRED_COLUMNS):
        raise ProficioError(
            "The scale table needs one column each of scale, location and multiplier; "
            f"it has {format_values(table)}."
        )
    if table.empty:
        raise ProficioError("The scale table has no rows.")
    table["scale"] = table["scale"].astype("str").str.strip()
    for name in table.columns.intersection(["location", "multiplier", "weight"]):
        table[name] = convert_to_floats(table[name], f"Column {name!r} of the scale table")
    problems = {
        "needs a name": table["scale"].isna(),
        "is listed twice": table["scale"].str.casefold().duplicated(),
        "needs a location": ~np.isfinite(table["location"]),
        "needs a multiplier above 0": ~table["multiplier"].between(0, np.inf, "neither"),
    }
    if "weight" in table:
        problems["has a negative weight"] = table["weight"] < 0
    for problem, row_mask in problems.items():
        if row_mask.any():
            raise ProficioError(f"Scale {format_values(table['scale'][row_mask])} {problem}.")
    if "weight" in table:
        total_weight = table["weight"].sum()
        if not np.isfinite(total_weight):
            raise ProficioError("The scale table has an infinite weight. Give finite weights.")
        if total_weight > 0 and abs(total_weight - 1) > _WEIGHT_SUM_TOLERANCE:
            table["weight"] /= total_weight
    return table


def get_composite_weights(table: pd.DataFrame | None) -> dict[str, float]:
    """Return the weight of each scale in the composite; empty if there is no composite."""
    if table is None or "weight" not in table:
        return {}
    weights = zip(table["scale"].tolist(), table["weight"].tolist(), strict=True)
    return {scale: weight for scale, weight in weights if weight > 0}


def get_reporting_constants(table: pd.DataFrame | None, scale: str) -> tuple[float, float]:
    """Return the location and multiplier of `scale`, which are 0 and 1 if `table` lacks it."""
    transform = build_reporting_transform(table, [scale])
    return transform.offset[0], transform.matrix[0, 0]


def build_reporting_transform(
    table: pd.DataFrame | None, scales: Sequence[str]
) -> ReportingTransform:
    """Return the transform of `scales`, with the composite if all its parts are among them."""
    offset, multipliers = np.zeros(len(scales)), np.ones(len(scales))
    if table is not None:
        row_of_scale = {scale: row for row, scale in enumerate(table["scale"].tolist())}
        rows = np.array([row_of_scale.get(scale, -1) for scale in scales], np.intp)
        is_listed = rows >= 0
        offset[is_listed] = table["location"].to_numpy()[rows[is_listed]]
        multipliers[is_listed] = table["multiplier"].to_numpy()[rows[is_listed]]
    matrix = np.diag(multipliers)
    weights = get_composite_weights(table)
    has_all_parts = bool(weights) and weights.keys() <= set(scales)
    if not has_all_parts or COMPOSITE in CaseInsensitiveIndex(scales, "scale"):
        return ReportingTransform(tuple(scales), offset, matrix)
    scale_weights = np.array([weights.get(scale, 0.0) for scale in scales])
    return ReportingTransform(
        names=(*scales, COMPOSITE),
        offset=np.r_[offset, scale_weights @ offset],
        matrix=np.vstack([matrix, scale_weights @ matrix]),
    )
