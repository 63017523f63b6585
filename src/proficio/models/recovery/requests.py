"""Which scales a call names, what each lacks, and whether the study can supply it."""

from collections.abc import Sequence

import numpy as np

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import get_thresholds, has_parameters, is_excluded
from proficio.irt.item_rows import ItemTable
from proficio.irt.metrics import get_item_metrics, is_calibration_metric
from proficio.irt.scales import COMPOSITE, get_composite_weights
from proficio.names import CaseInsensitiveIndex, as_names

# Published composites are rounded, so their scales explain them only up to this share of the SD.
_MAX_COMPOSITE_RESIDUAL = 0.01
_WEIGHT_DECIMALS = 3
_RESPONSE_FILES = (
    "the achievement file of TIMSS or PIRLS (bsa*, asa*), PISA's scored cognitive file "
    "(*_STU_COG, INT_COG*), or a PIAAC file with its item variables"
)


def parse_scale_names(scales: str | Sequence[str]) -> list[str]:
    """Split `"a + b"`, or a list of such texts, into names."""
    return [name.strip(" `") for text in as_names(scales) for name in text.split("+")]


def list_item_scales(study: Study) -> list[str]:
    """Return the scales that have items."""
    return [] if study.items is None else list(study.items["scale"].unique())


def find_published_scale(scale: str, study: Study) -> str | None:
    """Return the name of the PVs of `scale`, unless there are none or proficio drew them."""
    name = study.find_scale(scale)
    return None if name in study.conditioning else name


def resolve_scales(names: Sequence[str], study: Study) -> tuple[list[str], dict[str, float]]:
    """Return the item table's scales for `names`, and any composite weights that the study lacks.

    Raises:
        ProficioError: If a name is unknown, or is a scale without items.
    """
    item_scales = CaseInsensitiveIndex(list_item_scales(study), "scale")
    scales: list[str] = []
    inferred_weights: dict[str, float] = {}
    for name in names:
        if name in item_scales:
            scales.append(item_scales.find(name))
            continue
        if name.lower() == COMPOSITE:
            weights = get_composite_weights(study.scales)
            if not weights:
                weights = inferred_weights = _infer_composite_weights(study)
            if weights and all(scale in item_scales for scale in weights):
                scales += map(item_scales.find, weights)
                continue
        if study.items is None or study.find_scale(name):
            raise MissingResponsesError(describe_missing_responses(name, study))
        item_scales.find(name)  # raises with suggestions
    return list(dict.fromkeys(scales)), inferred_weights


def lacks_parameters(scale: str, study: Study) -> bool:
    """Return whether no item of `scale` has a difficulty."""
    return bool(np.isnan(get_thresholds(_select_rows(scale, study))).all())


def lacks_constants(scale: str, study: Study) -> bool:
    """Return whether `scale` has complete parameters, but no constants to report them with.

    A calibration without anchors defines its own theta, and needs none.
    """
    constants = study.scales
    if constants is not None and scale in set(constants["scale"]):
        return False
    rows = _select_rows(scale, study)
    is_complete = (has_parameters(rows) | is_excluded(rows)).all()
    return bool(is_complete) and not is_calibration_metric(get_item_metrics(rows).get(scale))


class MissingResponsesError(ProficioError):
    """A scale has published PVs but no responses. `problem` omits the advice for model fits."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem} To analyse the published PVs as they are, use pf.regress."


def describe_missing_responses(scale: str, study: Study) -> str:
    """Return the error message for a scale without responses."""
    item_scales = list_item_scales(study)
    if not item_scales or scale in item_scales:
        return (
            f"The study has no items with responses for {scale!r}. Read the agency's file of "
            f"responses too: {_RESPONSE_FILES}. For other data, name the item "
            "responses with Study(items=...)."
        )
    return (
        f"The study has plausible values for {scale!r}, but no items; its items are on "
        f"{format_values(item_scales)}. In TIMSS and PIRLS, subscales=True (--subscales), with the "
        "Item Information workbook as information=, puts the items on their content domains, and "
        "without it they are on their subjects. A reader that has parameters= scores only the "
        "items in them, so omit it for another subject. Otherwise give an item table whose column "
        "'scale' names it, as items= (--items)."
    )


def describe_missing_plausible_values(scale: str, study: Study) -> str:
    """Return the error message for a scale without published PVs."""
    reason = (
        "its plausible values were drawn by proficio"
        if study.find_scale(scale)
        else "the study has no plausible values for it"
    )
    return (
        f"Cannot recover the item parameters of {scale!r}: {reason}. Read the agency's student "
        "file with the published values, or name their columns with plausible= (--plausible). For "
        "a scale that lacks parameters and such values, give parameters= or items=, or estimate "
        "them with pf.calibrate and use the result's .study."
    )


def _select_rows(scale: str, study: Study) -> ItemTable:
    items = study.item_table
    assert items is not None
    return items.select_rows(items["scale"] == scale)


def _infer_composite_weights(study: Study) -> dict[str, float]:
    """Return the weights by which the published composite averages other scales, if it does."""
    scales = [scale for scale in list_item_scales(study) if find_published_scale(scale, study)]
    if not scales or not find_published_scale(COMPOSITE, study):
        return {}
    values = np.column_stack([study.values(scale)[:, 0] for scale in [COMPOSITE, *scales]])
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) <= len(scales):
        return {}
    weights = np.linalg.lstsq(values[:, 1:], values[:, 0])[0]
    residuals = values[:, 0] - values[:, 1:] @ weights
    if np.abs(residuals).mean() > _MAX_COMPOSITE_RESIDUAL * values[:, 0].std():
        return {}
    pairs = zip(scales, weights.round(_WEIGHT_DECIMALS).tolist(), strict=True)
    return {scale: weight for scale, weight in pairs if weight > 0}
