"""Items whose parameters suggest a wrong key or an item that does not measure its scale."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from proficio.errors import format_values
from proficio.irt.item_columns import (
    get_families,
    get_parameter,
    get_thresholds,
    has_parameters,
    is_group_specific,
)
from proficio.irt.item_index import format_level

# Both are relative to the calibration sample, so no flag depends on the metric.
_MIN_SLOPE = 0.2  # logits per SD
_MAX_DIFFICULTY_DISTANCE = 5.0  # SDs from the mean

_MAX_LISTED_ITEMS = 50
_ADVICE = {
    "negative slope": "More proficient students score lower. Check the key, or remove the item.",
    "near-zero slope": f"Under {_MIN_SLOPE:g} logits per SD. Check the key and the scale.",
    "extreme difficulty": f"Over {_MAX_DIFFICULTY_DISTANCE:g} SDs from the mean.",
}


def flag_items(
    calibrated: pd.DataFrame, moments: Mapping[str, tuple[float, float]], linked: pd.DataFrame
) -> pd.DataFrame:
    """Return one row for each item and flag, with `scale`, `item`, `group`, `flag`, `a` and `b`.

    Args:
        calibrated: The item table before linking, with estimated and fixed items.
        moments: Each scale's mean and SD on the metric of `calibrated`.
        linked: The same rows after linking, in any order, which give the reported `a` and `b`.
            For an item with steps, `b` is the step that is farthest from the mean.
    """
    calibrated, linked = _index_items(calibrated), _index_items(linked)
    linked = linked.reindex(calibrated.index)
    mean, sd = np.array([moments[scale] for scale in calibrated["scale"]]).T
    # An item on several scales measures their weighted sum. Its SD is taken at correlations of 1.
    loading = get_parameter(calibrated, "loading", 1.0)
    terms = pd.DataFrame({"mean": loading * mean, "sd": np.abs(loading) * sd}, calibrated.index)
    mean, sd = terms.groupby(level=["item", "group_by", "group"]).transform("sum").to_numpy().T

    slope = get_parameter(calibrated, "D", 1.0) * get_parameter(calibrated, "a", 1.0) * sd
    distances = np.abs(get_thresholds(calibrated) - mean[:, None]) / sd[:, None]
    is_flat = (np.abs(slope) < _MIN_SLOPE) & ~get_families(calibrated).has_unit_slope
    masks = {
        "negative slope": slope < 0,
        "near-zero slope": is_flat & (slope >= 0),
        "extreme difficulty": np.nanmax(distances, axis=1) > _MAX_DIFFICULTY_DISTANCE,
    }
    table = calibrated.index.to_frame(index=False).assign(
        flag="",
        a=get_parameter(linked, "a", 1.0),
        b=get_thresholds(linked)[np.arange(len(linked)), np.nanargmax(distances, axis=1)],
    )
    flagged = [table[mask].assign(flag=flag) for flag, mask in masks.items()]
    return pd.concat(flagged, ignore_index=True).drop(columns="group_by")


def describe_flags(flags: pd.DataFrame) -> list[str]:
    """Return one line for each scale and flag, which names its items and their parameters."""
    lines = []
    for (scale, flag), rows in flags.groupby(["scale", "flag"], sort=False):
        items = []
        for row in rows.itertuples():
            name = f"{row.item} in {row.group}" if row.group else row.item
            items.append(f"{name} (a = {row.a:.3g}, b = {row.b:.3g})")
        lines.append(
            f"{scale}: {flag} in {format_values(items, _MAX_LISTED_ITEMS)}. {_ADVICE[flag]}"
        )
    return lines


def _index_items(items: pd.DataFrame) -> pd.DataFrame:
    """Index the rows with parameters by their keys. Common parameters have the group ''."""
    items = items[has_parameters(items)]
    keys = items.reindex(columns=["scale", "item", "group_by", "group"])
    for name in ("group_by", "group"):
        keys[name] = np.where(is_group_specific(items), keys[name].map(format_level), "")
    return items.set_axis(pd.MultiIndex.from_frame(keys))
