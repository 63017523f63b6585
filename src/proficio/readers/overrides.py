"""Applying the user's settings to a study that a reader has opened."""

from collections.abc import Mapping
from typing import Any, cast

import pandas as pd

from proficio.codebook import Code, Variable, format_code
from proficio.data.column_patterns import expand_numbered_patterns
from proficio.data.provenance import PlausibleValueProvenance
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_rows import ItemTable
from proficio.names import CaseInsensitiveIndex
from proficio.readers.arguments import as_list
from proficio.readers.settings import ResolvedSettings
from proficio.survey.design import Design
lazy from proficio.data.response_scoring import score_responses

# The keys of `Design.to_dict` that together define a replication scheme.
_REPLICATION_KEYS = ("scheme", "replicates", "factor", "groups", "zones")
_ZONE_SCHEMES = ("half", "full", "jackknife")


def apply_settings(study: Study, settings: ResolvedSettings) -> Study:
    """Apply the settings in order, so that each can use the variables that earlier ones create."""
    study = _replace_parts(study, settings)
    if settings.metrics is not None:
        study = study.replace(metrics={**study.metrics, **settings.metrics})
    if settings.drawn is not None:
        study = _set_provenance(study, settings.drawn)
    if settings.scoring is not None:
        options = {key: value for key, value in settings.scoring.items() if key != "keys"}
        study = cast(Study, score_responses(study, settings.get_keys(study.items), **options))
    for join in settings.join:
        study = study.join(join["file"], on=join.get("on"))
    if settings.imputed:
        study = study.replace(imputed={**study.imputed, **settings.imputed})
    for name, expression in settings.derive.items():
        study = study.assign(**{name: expression})
    if settings.categories:
        study = _set_categories(study, settings.categories)
    for changes in settings.design:
        design = changes if isinstance(changes, Design) else _update_design(study, changes)
        study = study.replace(design=design)
    return study if settings.subset is None else study.subset(settings.subset)


def _replace_parts(study: Study, settings: ResolvedSettings) -> Study:
    """Apply the settings that are arguments of `Study`."""
    items, plausible = settings.items, settings.plausible
    if empty_scales := [scale for scale, names in plausible.items() if not names]:
        raise ProficioError(
            f"Name the columns that hold the plausible values of {format_values(empty_scales)}."
        )
    missing = list(study.missing) if settings.missing is None else as_list(settings.missing)
    optional_parts: dict[str, Any] = {
        "name": settings.name,
        "items": ItemTable.from_frame(items) if isinstance(items, pd.DataFrame) else items,
        "scales": settings.scales,
        "id": settings.id,
        "cuts": {**study.cuts, **settings.cuts} if settings.cuts else None,
    }
    return study.replace(
        plausible={**study.plausible, **plausible},
        conditioning={
            scale: model for scale, model in study.conditioning.items() if scale not in plausible
        },
        missing=_add_numeric_codes(missing),
        **{name: part for name, part in optional_parts.items() if part is not None},
    )


def _add_numeric_codes(codes: list[Code]) -> list[Code]:
    """Append the number that each text code spells, so that "99" also matches 99."""
    numbers = [
        float(code)
        for code in codes
        if isinstance(code, str) and code.removeprefix("-").replace(".", "", 1).isdecimal()
    ]
    return [*codes, *numbers]


def _update_design(study: Study, changes: Mapping[str, Any]) -> Design:
    """Return the study's design with `changes`. A new scheme replaces every part of the old one."""
    current, updates = study.design.to_dict(), dict(changes)
    blank_keys = [
        key for key, value in updates.items() if isinstance(value, str) and not value.strip()
    ]
    if blank_keys:
        raise ProficioError(
            f"The design's {format_values(blank_keys)} is empty. Name a column, or omit the key."
        )
    if updates.get("sampling_pvs") == "all":
        updates["sampling_pvs"] = None
    if "replicates" in updates:
        weight = str(updates.get("weight", current.get("weight"))).upper()
        candidates = [name for name in study.data.columns if name.upper() != weight]
        replicates = expand_numbered_patterns(updates["replicates"], candidates)
        updates["replicates"] = [name for name in replicates if name.upper() != weight]
    if "rho" in updates:
        updates.setdefault("scheme", "fay")
    if updates.keys() & {"zone", "unit", "full"} and "scheme" not in updates:
        is_full = updates.pop("full", current.get("scheme") == "full")
        updates["scheme"] = "full" if is_full else "half"
    if updates.keys() & {"scheme", "replicates"}:
        uses_zones = str(updates.get("scheme")).lower() in _ZONE_SCHEMES
        if "replicates" in current and not uses_zones:
            updates.setdefault("replicates", current["replicates"])
        current = {key: value for key, value in current.items() if key not in _REPLICATION_KEYS}
    return Design.from_dict(current | updates)


def _set_categories(study: Study, categories: Mapping[str, Code | list[Code]]) -> Study:
    """Make variables categorical, with the listed levels first and the others in sorted order."""
    data = study.data
    for user_input, requested_levels in categories.items():
        name = study.variables.find(user_input)
        column = data[name].astype("category")
        # A level may be requested by its label or by its code.
        levels = {format_code(level): level for level in column.cat.categories.tolist()}
        labels = study.codebook.get(name, Variable()).values
        levels |= {format_code(code): label for code, label in labels.items() if label in levels}
        index = CaseInsensitiveIndex(levels, f"value of {name},")
        first_levels = [
            levels[index.find(format_code(level))] for level in as_list(requested_levels)
        ]
        if len(set(first_levels)) < len(first_levels):
            raise ProficioError(
                f"The categories of {name} repeat a value: {format_values(first_levels)}."
            )
        order = pd.unique(pd.Series([*first_levels, *column.cat.categories]))
        data[name] = column.cat.reorder_categories(order)
    return study.replace(data=data)


def _set_provenance(study: Study, drawn: Mapping[str, Mapping[str, Any]]) -> Study:
    """Record the model that drew the PVs of each scale in `drawn`."""
    scales = CaseInsensitiveIndex(study.plausible, "scale with plausible values")
    provenance = dict(study.conditioning)
    for scale, model in drawn.items():
        if not isinstance(model, Mapping) or not model.keys() >= {"formula", "variables"}:
            raise ProficioError(f"drawn needs the formula and the variables of {scale}.")
        variables = frozenset(as_list(model["variables"]))
        provenance[scales.find(scale)] = PlausibleValueProvenance(model["formula"], variables)
    return study.replace(conditioning=provenance)
