"""Adding newly drawn plausible values to a study."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from proficio.data.parts import StudyParts, update_parts
from proficio.data.provenance import PlausibleValueProvenance
from proficio.irt.metrics import SUPPLIED, THETA, list_reported_scales
from proficio.irt.scales import COMPOSITE, get_composite_weights
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats


def add_plausible_values(
    parts: StudyParts, values: Mapping[str, Floats], provenance: PlausibleValueProvenance
) -> StudyParts:
    """Store `values`, each of shape (row_count, draw_count), in columns `<scale>_pv1` and so on.

    Earlier draws for those scales are removed. Published PVs stay as ordinary columns.
    """
    redrawn_scales = [scale for scale in values if scale in parts.conditioning]
    data, variables = parts.data, parts.variables
    if redrawn_scales:
        data = data.drop(columns=[c for scale in redrawn_scales for c in parts.plausible[scale]])
        variables = CaseInsensitiveIndex(data.columns.tolist(), "variable")
    drawn_scales = CaseInsensitiveIndex(values, "scale")
    plausible = {s: columns for s, columns in parts.plausible.items() if s not in drawn_scales}
    metrics = {scale: name for scale, name in parts.metrics.items() if scale in plausible}
    frames = []
    for scale, draws in values.items():
        plausible[scale] = _make_column_names(scale, draws.shape[1], variables)
        frames.append(pd.DataFrame(draws, data.index, list(plausible[scale]), copy=False))
        if scale in parts.scaling.score_metrics:
            metrics[scale] = parts.scaling.score_metrics[scale]
    provenance = replace(provenance, subset_count=len(parts.subsets))
    below_cuts = _find_scales_below_cuts(parts, values)
    updated = update_parts(
        parts,
        {
            "data": pd.concat([data, *frames], axis=1),
            "plausible": plausible,
            "metrics": dict.fromkeys(below_cuts, THETA) | metrics,
            "conditioning": {**parts.conditioning, **dict.fromkeys(values, provenance)},
        },
    )
    cut_scores = updated.cut_scores.bind_metrics(dict.fromkeys(below_cuts, SUPPLIED))
    return update_parts(updated, {"cuts": cut_scores}) if below_cuts else updated


def overwrite_plausible_values(
    parts: StudyParts,
    values: Mapping[str, Floats],
    conditioning: Mapping[str, PlausibleValueProvenance],
) -> StudyParts:
    """Put `values` into the scales' existing PV columns. The metrics and cuts stay as they are."""
    columns = {
        name: column
        for scale, draws in values.items()
        for name, column in zip(parts.plausible[scale], draws.T, strict=True)
    }
    return replace(
        parts,
        data=parts.data.assign(**columns),
        conditioning=frozendict({**parts.conditioning, **conditioning}),
    )


def _make_column_names(
    scale: str, draw_count: int, variables: CaseInsensitiveIndex
) -> tuple[str, ...]:
    stem = f"{scale}_pv"
    while any(f"{stem}{draw + 1}" in variables for draw in range(draw_count)):
        stem += "_new"
    return tuple(f"{stem}{draw + 1}" for draw in range(draw_count))


def _find_scales_below_cuts(parts: StudyParts, values: Mapping[str, Floats]) -> list[str]:
    """Return the scales without constants whose draws reach no cut: the cuts are not on theta."""
    if not any(map(parts.cuts.get, values)):
        return []
    constants = parts.scaling.applicable_constants
    reported = list_reported_scales(constants)
    if get_composite_weights(constants).keys() & reported:
        reported.append(COMPOSITE)
    return [
        scale
        for scale, draws in values.items()
        if parts.cuts.get(scale)
        and scale not in reported
        and not (draws >= min(parts.cuts[scale].values())).any()
    ]
