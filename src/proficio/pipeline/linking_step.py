"""The pipeline's link: the items' final metric, and the reporting scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.conditioning.config import find_respondents, select_scale_items
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.irt.item_columns import has_parameters
from proficio.irt.metrics import METRIC, SUPPLIED, THETA_METRIC, get_item_metrics
from proficio.irt.scales import get_composite_weights
from proficio.linking.item_linking import link
from proficio.linking.reporting_scales import reporting_scale
from proficio.options.run import LinkTable
from proficio.options.scoring import LinkOptions
from proficio.pipeline.calibration_step import CalibrationStepResult, get_reference_moments


@dataclass(frozen=True)
class LinkingStepResult:
    """The slope and intercept of each linked scale, or None if none was linked; and notes."""

    constants: pd.DataFrame | None
    notes: tuple[str, ...]


def run_linking_step(
    study: Study, calibration: CalibrationStepResult, settings: LinkTable
) -> tuple[Study, LinkingStepResult]:
    """Return the study with its final items and reporting scales, and a description of the link."""
    items, moments = calibration.items, dict(calibration.moments)
    constants, notes = None, []
    linked_scales = _list_linked_scales(study, calibration, settings)
    if linked_scales:
        is_linked = items["scale"].isin(linked_scales)
        result = link(
            items[is_linked],
            settings.to or select_scale_items(study, list(moments)),
            settings.method or LinkOptions.method,
            common=settings.common,
        )
        items, constants = pd.concat([result.items, items[~is_linked]]), result.table()
        notes += [f"{result.format_heading()}.", *result.format_footnotes()]
        for row in constants.itertuples():
            mean, sd = moments[row.scale]
            moments[row.scale] = row.slope * mean + row.intercept, row.slope * sd
    if not settings.published and settings.mean is None:
        return study.replace(items=items), LinkingStepResult(constants, tuple(notes))
    scales, scale_notes = _build_reporting_scales(study, items, moments, settings)
    step_result = LinkingStepResult(constants, (*notes, *scale_notes))
    return study.replace(items=items, scales=scales), step_result


def _list_linked_scales(
    study: Study, calibration: CalibrationStepResult, settings: LinkTable
) -> list[str]:
    scales = list(calibration.moments)
    if settings.to is not None:
        return scales
    # A scale that was re-estimated without anchors is linked to its previous parameters, because
    # its reporting constants are defined on their metric.
    previous_items = select_scale_items(study, scales)
    calibrated_scales = set(previous_items["scale"][has_parameters(previous_items)])
    scales = [scale for scale in scales if scale in calibrated_scales - calibration.anchored_scales]
    if not scales and (settings.method is not None or settings.common is not None):
        raise ProficioError(
            '[link] sets method or common, but has nothing to link to. Add to = "old_items.csv".'
        )
    return scales


def _build_reporting_scales(
    study: Study,
    items: pd.DataFrame,
    moments: Mapping[str, tuple[float, float]],
    settings: LinkTable,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the scale table that maps `moments` on theta to the target moments, and notes."""
    item_metrics = get_item_metrics(items)
    rows, notes = [], []
    for scale, theta_moments in moments.items():
        metrics = {THETA_METRIC: item_metrics.get(scale, SUPPLIED)}
        if settings.mean is not None and settings.sd is not None:
            mean, sd = settings.mean, settings.sd
        else:
            mean, sd = _compute_published_moments(study, scale, settings.senate)
            metrics[METRIC] = study.metrics.get(str(study.find_scale(scale)), SUPPLIED)
        rows.append(reporting_scale({scale: theta_moments}, mean, sd).assign(**metrics))
        notes.append(f"The calibration sample has mean {mean:.5g} and SD {sd:.4g} on {scale}.")
    table, weights = pd.concat(rows), get_composite_weights(study.scales)
    if weights and set(weights) <= set(moments):
        table["weight"] = [weights.get(scale, 0.0) for scale in table["scale"]]
    return table, notes


def _compute_published_moments(
    study: Study, scale: str, senate_variable: str | None
) -> tuple[float, float]:
    """Return the mean and SD of the published PVs among the students who took `scale`."""
    name = study.find_scale(scale)
    if name is None:
        raise ProficioError(f"[link] published needs plausible values of {scale} in the data.")
    has_values = ~np.isnan(study.values(name)[:, 0])
    is_respondent = find_respondents(study, select_scale_items(study, [scale]))
    # Without items, scales and metrics, the PVs are not converted to theta.
    plausible = {name: study.plausible[name]}
    reference = study.replace(items=None, scales=None, plausible=plausible, metrics={})
    return get_reference_moments(reference.subset(is_respondent & has_values), senate_variable)[
        name
    ]
