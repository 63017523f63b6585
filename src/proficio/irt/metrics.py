"""Metrics: the names of the origins and units that parameters, constants and scores are on.

Item parameters are on a theta metric, named in the item table's `metric` column. Reporting
constants map the metric in `theta_metric` to the one in `metric`. A missing name means that the
user supplied the values, and is compatible with every metric.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import get_stripped_text, has_parameters
from proficio.irt.item_rows import ItemRows, ItemTable, build_text_column
lazy from proficio.irt.scales import COMPOSITE, get_composite_weights

METRIC = "metric"
THETA_METRIC = "theta_metric"
# Stands for a missing name once values are known not to be on some other metric.
SUPPLIED = "supplied values"
THETA = "theta"  # of item parameters that name no metric
# The scale table's column that marks constants which were estimated from PVs, and its value.
SOURCE, PUBLISHED_VALUES = "source", "published PVs"
_CALIBRATION_PREFIX = "calibration "
_RECOVERY_PREFIX = "recovered "


@dataclass(frozen=True)
class AgencyMetrics:
    """The metrics of one agency file.

    Attributes:
        series: The cycles that share reporting scales, such as "TIMSS grade 4".
        assessment: This cycle. Each cycle has a theta metric of its own.
        unlinked_scales: Scales whose reported scores are not comparable with other cycles'.
    """

    series: str
    assessment: str
    unlinked_scales: tuple[str, ...] = ()

    def get_reporting_metric(self, scale: str) -> str:
        """Return the name of the metric of the published scores on `scale`."""
        return f"{self.assessment if scale in self.unlinked_scales else self.series} {scale}"

    def get_theta_metric(self, scale: str) -> str:
        """Return the name of the metric of the published item parameters on `scale`."""
        return f"{self.assessment} {scale} theta"

    def label_items(self, items: pd.DataFrame) -> pd.DataFrame:
        """Return `items` with the agency's theta metric on parameters that name no other."""
        names = items["scale"].map(self.get_theta_metric).where(has_parameters(items))
        return _fill_column(items, METRIC, names)

    def label_constants(self, constants: pd.DataFrame) -> pd.DataFrame:
        """Return `constants` with the agency's metrics on rows that name no theta metric."""
        scales = constants["scale"].where(_get_names(constants, THETA_METRIC).isna())
        for column, get_name in (
            (THETA_METRIC, self.get_theta_metric),
            (METRIC, self.get_reporting_metric),
        ):
            constants = _fill_column(constants, column, scales.map(get_name, na_action="ignore"))
        return constants


def is_compatible(first: str | None, second: str | None) -> bool:
    """Whether values on two metrics may be combined."""
    return first is None or second is None or first == second


def make_calibration_metric(inputs: Iterable[object]) -> str:
    """Name the metric of a calibration without anchors, by a digest of the `inputs` that set it."""
    digest = hashlib.sha256(repr(list(inputs)).encode()).hexdigest()
    return _CALIBRATION_PREFIX + digest[:10]


def is_calibration_metric(name: str | None) -> bool:
    """Whether `name` is the metric of a calibration without anchors."""
    return name is not None and name.startswith(_CALIBRATION_PREFIX)


def make_recovered_metric(scale: str, digest: str) -> str:
    """Name the theta metric of parameters that were recovered from the inputs with `digest`."""
    return f"{_RECOVERY_PREFIX}{scale} theta {digest[:10]}"


def is_recovered_metric(name: str | None) -> bool:
    """Whether `name` is the metric of parameters that were recovered from published PVs."""
    return name is not None and name.startswith(_RECOVERY_PREFIX)


def get_item_metrics(items: ItemRows | None) -> dict[str, str]:
    """Return the theta metric of each scale whose parameters name one."""
    if items is None or METRIC not in items:
        return {}
    pairs = zip(items["scale"].tolist(), get_stripped_text(items[METRIC]), strict=True)
    metrics: dict[str, str] = {}
    for scale, name in dict.fromkeys(compress(pairs, has_parameters(items))):
        if name is not None and metrics.setdefault(scale, name) != name:
            raise ProficioError(
                f"The items of scale {scale!r} are on different metrics: {metrics[scale]!r} and "
                f"{name!r}. Put them on one with pf.link, or calibrate with one set fixed."
            )
    return metrics


def check_item_metrics(items: ItemTable | None) -> None:
    """Reject a scale whose parameters are on several metrics."""
    if items is not None and METRIC in items:
        scales, names = items["scale"].tolist(), map(str, items[METRIC].tolist())
        if len(set(zip(scales, names, strict=True))) > len(set(scales)):
            get_item_metrics(items)


def set_item_metrics(items: pd.DataFrame, metrics: Mapping[str, str]) -> pd.DataFrame:
    """Return `items` with `metrics`, by scale, in place of the metrics that it names."""
    table = ItemTable.from_frame(items)
    return table.with_columns(build_metric_column(table, metrics), removed=[METRIC]).frame


def build_metric_column(items: ItemTable, metrics: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Return the column that names `metrics`, by scale, or no column if it would be empty."""
    names = [metrics.get(scale) for scale in items["scale"].tolist()]
    return {METRIC: build_text_column(names)} if any(names) else {}


def find_mismatched_constants(
    constants: pd.DataFrame | None, items: ItemRows | None
) -> dict[str, str]:
    """Return the scales whose constants are for another metric than their items', and why."""
    if constants is None or THETA_METRIC not in constants:
        return {}
    item_metrics = get_item_metrics(items)
    names = _get_names(constants, THETA_METRIC).dropna()
    return {
        scale: f"the reporting constants of {scale} are for the metric {name!r}, and its item "
        f"parameters are on {item_metrics[scale]!r}"
        for scale, name in zip(constants["scale"][names.index], names, strict=True)
        if not is_compatible(name, item_metrics.get(scale))
    }


def bind_constants(
    constants: pd.DataFrame | None, old_items: ItemRows | None, new_items: ItemRows | None
) -> pd.DataFrame | None:
    """Record that unnamed constants belong to `old_items`, where `new_items` change the metric."""
    if constants is None or old_items is None:
        return constants
    old_metrics = get_item_metrics(old_items)
    calibrated_scales = set(old_items["scale"][has_parameters(old_items)])
    superseded = {
        scale: old_metrics.get(scale, SUPPLIED)
        for scale, name in get_item_metrics(new_items).items()
        if scale in calibrated_scales and name != old_metrics.get(scale)
    }
    # Scores whose metric was unknown stay so if a link restores the constants.
    score_metrics = get_score_metrics(constants, old_items)
    unknown = {scale: SUPPLIED for scale in superseded if scale not in score_metrics}
    constants = _fill_column(constants, METRIC, constants["scale"].map(unknown))
    return _fill_column(constants, THETA_METRIC, constants["scale"].map(superseded))


def select_applicable_constants(
    constants: pd.DataFrame | None, items: ItemRows | None
) -> pd.DataFrame | None:
    """Return `constants` without the rows that are for another metric than the items'.

    A composite whose parts are all on theta keeps its weights, with identity constants. One whose
    parts would mix theta and reporting points is removed.
    """
    mismatched = find_mismatched_constants(constants, items)
    if constants is None or not mismatched:
        return constants
    weights = get_composite_weights(constants)
    applicable = constants[~constants["scale"].isin(mismatched)].reset_index(drop=True)
    if weights and weights.keys() <= mismatched.keys():
        identity = {"scale": list(weights), "location": 0.0, "multiplier": 1.0}
        on_theta = pd.DataFrame(identity | {"weight": list(weights.values())})
        return pd.concat([applicable, on_theta], ignore_index=True)
    if weights.keys() & mismatched.keys():
        applicable = applicable.drop(columns="weight")
    return applicable if len(applicable) else None


def list_reported_scales(constants: pd.DataFrame | None) -> list[str]:
    """Return the scales that `constants` move off theta."""
    if constants is None:
        return []
    return list(constants["scale"][(constants["location"] != 0) | (constants["multiplier"] != 1)])


def list_recovered_scales(constants: pd.DataFrame | None) -> list[str]:
    """Return the scales whose `constants` were estimated from published PVs."""
    if constants is None or SOURCE not in constants:
        return []
    return list(constants["scale"][constants[SOURCE] == PUBLISHED_VALUES])


def get_score_metrics(constants: pd.DataFrame | None, items: ItemRows | None) -> dict[str, str]:
    """Return the metric of each scale's scores under applicable `constants`, where it is known."""
    metrics = get_item_metrics(items)
    if constants is None:
        return metrics
    rows = constants.assign(
        **{name: _get_names(constants, name) for name in (METRIC, THETA_METRIC)}
    )
    for row in rows[rows["scale"].isin(list_reported_scales(constants))].itertuples():
        theta_metric = metrics.pop(row.scale, "")
        if row.metric == SUPPLIED:
            continue
        if pd.notna(row.metric):
            metrics[row.scale] = row.metric
        elif pd.notna(row.theta_metric) or theta_metric.startswith(_CALIBRATION_PREFIX):
            source = theta_metric or row.theta_metric
            metrics[row.scale] = f"{row.location:.6g} + {row.multiplier:.6g} x {source}"
    weights = get_composite_weights(constants)
    if weights and COMPOSITE not in metrics and not metrics.keys().isdisjoint(weights):
        metrics[COMPOSITE] = _make_composite_metric(
            {scale: metrics.get(scale, SUPPLIED) for scale in weights}
        )
    return metrics


def _make_composite_metric(part_metrics: Mapping[str, str]) -> str:
    """The composite of an agency's subscales is on that agency's composite metric."""
    series = {name.removesuffix(scale) for scale, name in part_metrics.items()}
    if len(series) == 1 and all(name.endswith(scale) for scale, name in part_metrics.items()):
        return series.pop() + COMPOSITE
    return f"{COMPOSITE} of {format_values(part_metrics.values(), len(part_metrics))}"


def _get_names(table: pd.DataFrame, column: str) -> pd.Series:
    if column not in table:
        return pd.Series(np.nan, table.index, dtype="str")
    return pd.Series(get_stripped_text(table[column]), table.index, dtype="str")


def _fill_column(table: pd.DataFrame, column: str, names: pd.Series) -> pd.DataFrame:
    """Fill the empty cells of `column`. The table gets the column only if it would hold a name."""
    if names.isna().all():
        return table
    return table.assign(**{column: _get_names(table, column).fillna(names.astype("str"))})
