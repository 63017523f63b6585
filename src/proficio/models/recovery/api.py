"""`recover_item_parameters`, and the entry for models that need it only if something is missing."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from threading import Lock

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.families import GUESSING
from proficio.irt.item_columns import list_step_columns
from proficio.irt.metrics import (
    METRIC,
    PUBLISHED_VALUES,
    SOURCE,
    SUPPLIED,
    THETA_METRIC,
    get_item_metrics,
    is_recovered_metric,
    list_recovered_scales,
    make_recovered_metric,
)
from proficio.irt.probabilities import ItemParameters
from proficio.irt.scales import COMPOSITE
from proficio.models.model_arrays import build_intercept_arrays
from proficio.runtime.parallel import limit_blas_threads
lazy from proficio.models.recovery.estimation import estimate_items
lazy from proficio.models.recovery.inputs import (
    RecoveryInputs,
    read_published_values,
    read_recovery_inputs,
    read_weights,
)
lazy from proficio.models.recovery.moments import (
    Moments,
    compute_value_moments,
    find_persons_with_values,
    fit_population_moments,
)
lazy from proficio.models.recovery.requests import (
    find_published_scale,
    lacks_constants,
    lacks_parameters,
    list_item_scales,
    parse_scale_names,
    resolve_scales,
)
lazy from proficio.notes import Note

RECOVERY_NOTE = "recovery"
_ITEMS_SUBJECT = "Item parameters and reporting constants"
_CONSTANTS_SUBJECT = "Reporting constants"
# Columns that describe earlier parameters, besides the steps and the standard errors.
_REPLACED_COLUMNS = (
    *("D", "a", "b", "c", "group_by", "group", "excluded"),
    *("anchor", "fixed_parameters", "parameter_set"),
)
_MAX_CACHE_ENTRIES = 16

_cache: OrderedDict[str, tuple[pd.DataFrame, list[Moments]]] = OrderedDict()
_cache_lock = Lock()


def recover_item_parameters(scales: str | Sequence[str], study: Study) -> Study:
    """Estimate item parameters and reporting constants from the responses and published PVs.

    `latent_regression`, `condition` and `score` call this for a scale that has no parameters. An
    explicit call replaces any that the scales have. Each item keeps the family in the item table's
    `model` or `agency_model`; without one it is 2PL or GPCM, or 3PL if that fits better.

    Args:
        scales: One scale, `composite`, `a + b` or a list.
        study: The students, with scored responses and the agency's PVs. Each independent sample of
            its design, such as a country, gets its own parameters.

    Returns:
        The study with the parameters in `items` and the constants in `scales`. A model of these
        scales on an intercept then has the mean and SD of the published PVs, in each country.

    Raises:
        ProficioError: If a scale has no responses or no published PVs, a response is not a score,
            or the PVs are unrelated to the responses.

    Examples:
        >>> import proficio as pf
        >>> drawn = pf.latent_regression("theta ~ 1", pf.simulate(2000, seed=1)).draw(5, seed=1)
        >>> study = pf.Study(drawn.data, items=drawn.items["item"], plausible=drawn.plausible)
        >>> recovered = pf.recover_item_parameters("theta", study)
        >>> bool(recovered.items["b"].corr(drawn.items["b"]) > 0.99)
        True
    """
    if not isinstance(study, Study):
        raise ProficioError(
            f"study must be a Study; got {type(study).__name__}. Wrap the data: "
            "pf.Study(data, items=..., plausible=...)."
        )
    names = parse_scale_names(scales)
    if not names:
        raise ProficioError(f"scales must name at least one scale; got {scales!r}.")
    resolved_scales, weights = resolve_scales(names, study)
    return _set_composite_weights(_recover_parameters(resolved_scales, study), weights)


def ensure_item_parameters(scales: str | Sequence[str], study: Study) -> Study:
    """Return `study` with the parameters and constants that `scales` lack, or else unchanged.

    A study without published PVs is returned as it is, and the caller's checks report what it
    lacks.
    """
    if not isinstance(study, Study) or study.plausible.keys() <= study.conditioning.keys():
        return study
    names = parse_scale_names(scales)
    # None stands for an unchanged study, which would otherwise be a reference cycle.
    completed = study.cache.get_or_compute(
        (RECOVERY_NOTE, *names), lambda: _complete_scales(names, study)
    )
    return study if completed is None else completed


def _complete_scales(requested_names: list[str], study: Study) -> Study | None:
    """Return `study` with what the scales lack, or None if they lack nothing."""
    original = study
    item_scales = {scale.casefold() for scale in list_item_scales(study)}
    names = [
        name
        for name in requested_names
        if name.casefold() in item_scales
        or find_published_scale(name, study)
        or (name.lower() == COMPOSITE and _has_composite_items(study))
    ]
    resolved_scales, weights = resolve_scales(names, study)
    if uncalibrated := [scale for scale in resolved_scales if lacks_parameters(scale, study)]:
        study = _recover_parameters(uncalibrated, study)
    published = [scale for scale in resolved_scales if find_published_scale(scale, study)]
    if unreported := [scale for scale in published if lacks_constants(scale, study)]:
        study = _recover_constants(unreported, study)
    study = _set_composite_weights(study, weights)
    return None if study is original else study


def describe_recovery(study: Study, scales: Sequence[str]) -> list[str]:
    """Return the notes that say what was recovered for `scales`; none if nothing was."""
    estimated = list_recovered_scales(study.scales)
    if not estimated:
        return []
    metrics = get_item_metrics(study.items)
    with_items = [scale for scale in scales if is_recovered_metric(metrics.get(scale))]
    without_items = [scale for scale in scales if scale in estimated and scale not in with_items]
    subjects = {_ITEMS_SUBJECT: with_items, _CONSTANTS_SUBJECT: without_items}
    return [_make_note(subject, names) for subject, names in subjects.items() if names]


def _make_note(subject: str, scales: Sequence[str]) -> Note:
    text = f"{subject} of {format_values(scales)} were recovered from the published PVs."
    return Note(text, RECOVERY_NOTE, scales)


def _has_composite_items(study: Study) -> bool:
    constants = study.scales
    if constants is None or "weight" not in constants:
        return False
    parts = set(constants["scale"][constants["weight"] > 0])
    return bool(parts) and parts <= set(list_item_scales(study))


def _select_source_study(study: Study) -> Study:
    """Return the students to estimate from: those before any subset on an outside variable.

    The published PVs are biased toward the overall mean in such a subset, so matching their
    moments there would carry that bias into the parameters.
    """
    parent = study.get_parent()
    if parent is None or parent.plausible != study.plausible or study.items is None:
        return study
    columns = [
        study.variables.find(n) for n in study.items["item"].unique() if n in study.variables
    ]
    # Items that were rescored after the subset have no responses in the parent.
    if not study.data[columns].equals(parent.data.reindex(study.data.index, columns=columns)):
        return study
    return parent.replace(items=study.items, scales=study.scales)


def _recover_parameters(scales: list[str], study: Study) -> Study:
    # The table's order makes the result independent of the order in which scales were named.
    scales = [scale for scale in list_item_scales(study) if scale in scales]
    inputs = read_recovery_inputs(scales, _select_source_study(study))
    with _cache_lock:
        entry = _cache.pop(inputs.digest, None)
    entry = entry or _estimate_item_table(inputs)
    with _cache_lock:
        _cache[inputs.digest] = entry
        if len(_cache) > _MAX_CACHE_ENTRIES:
            _cache.popitem(last=False)
    items, moments = entry

    assert study.items is not None
    other_items = study.items[~study.items["scale"].isin(scales)]
    if len(other_items):
        if "D" in other_items:
            items = items.assign(D=1.0)
        items = pd.concat([items, other_items], ignore_index=True)
    item_metrics = {scale: make_recovered_metric(scale, inputs.digest) for scale in scales}
    constants = _build_constants(scales, moments, study, item_metrics)
    notes: list[str] = [_make_note(_ITEMS_SUBJECT, scales)]
    if unanswered := inputs.unanswered_items:
        names = format_values(unanswered, 3)
        notes.append(f"Left out {len(unanswered)} items ({names}): no student has a response.")
    return study.replace(items=items, scales=constants, notes=dict.fromkeys([*study.notes, *notes]))


def _estimate_item_table(inputs: RecoveryInputs) -> tuple[pd.DataFrame, list[Moments]]:
    """Return the common and the countries' rows, and each scale's location and multiplier."""
    with limit_blas_threads():
        recovered = estimate_items(inputs)
    replaced_columns = {*list_step_columns(inputs.items), *_REPLACED_COLUMNS}
    properties = inputs.items.drop(
        columns=[name for name in inputs.items if name.removeprefix("se_") in replaced_columns]
    )
    properties[METRIC] = [make_recovered_metric(s, inputs.digest) for s in properties["scale"]]
    tables = [_tabulate_items(properties, recovered.common)]
    for country, (items, is_answered) in recovered.by_country.items():
        table = _tabulate_items(properties, items)[is_answered]
        tables.append(table.assign(group_by=inputs.country_column, group=country))
    return pd.concat(tables, ignore_index=True), recovered.constants


def _tabulate_items(properties: pd.DataFrame, items: ItemParameters) -> pd.DataFrame:
    thresholds, has_steps = items.compute_thresholds(), items.step_counts > 1
    columns = {
        "a": items.slope,
        "b": np.where(has_steps, np.nan, thresholds[:, 0]),
        "c": np.where(
            items.families.has_guessing, 1 / (1 + np.exp(-items.values[:, GUESSING])), np.nan
        ),
    }
    if has_steps.any():
        for number, steps in enumerate(thresholds.T, 1):
            columns[f"b{number}"] = np.where(has_steps, steps, np.nan)
    return properties.assign(model=items.families.names, **columns)


def _recover_constants(scales: list[str], study: Study) -> Study:
    """Add the constants that give the population under the study's items the PVs' moments."""
    source = _select_source_study(study)
    weights = read_weights(source)
    values = [read_published_values(scale, source) for scale in scales]
    targets = [compute_value_moments(draws, weights) for draws in values]
    for scale, target in zip(scales, targets, strict=True):
        if not target.sd > 0:
            raise ProficioError(
                f"Cannot take the reporting constants of {scale!r} from its plausible values, "
                "which are empty or constant. Give constants= or scales=."
            )
    data = build_intercept_arrays(source, scales)
    with limit_blas_threads():
        fitted_moments = fit_population_moments(
            data.responses,
            data.items,
            weights,
            loadings=data.item_index.loadings,
            has_values=find_persons_with_values(values),
        )
    constants = []
    for target, fitted in zip(targets, fitted_moments, strict=True):
        multiplier = target.sd / fitted.sd
        constants.append(Moments(target.mean - multiplier * fitted.mean, multiplier))
    item_metrics = get_item_metrics(study.items)
    return study.replace(scales=_build_constants(scales, constants, study, item_metrics))


def _build_constants(
    scales: list[str], moments: list[Moments], study: Study, item_metrics: Mapping[str, str]
) -> pd.DataFrame:
    """Return the study's scale table with new rows for `scales`, on the metric of their PVs."""
    table = pd.DataFrame(moments, columns=["location", "multiplier"])
    table.insert(0, "scale", scales)
    table[THETA_METRIC] = pd.Series([item_metrics.get(scale) for scale in scales], dtype="str")
    table[METRIC] = [study.metrics.get(study.find_scale(s) or s, SUPPLIED) for s in scales]
    table[SOURCE] = PUBLISHED_VALUES
    earlier = study.scales
    if earlier is None:
        return table
    if "weight" in earlier:
        table["weight"] = table["scale"].map(earlier.set_index("scale")["weight"])
    table = pd.concat([earlier, table]).drop_duplicates("scale", keep="last")
    order = dict.fromkeys([*earlier["scale"], *scales])
    return table.set_index("scale").loc[list(order)].reset_index()


def _set_composite_weights(study: Study, weights: Mapping[str, float]) -> Study:
    constants = study.scales
    if not weights or constants is None or not weights.keys() <= set(constants["scale"]):
        return study
    return study.replace(scales=constants.assign(weight=constants["scale"].map(weights)))
