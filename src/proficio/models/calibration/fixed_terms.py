"""The entries of `calibrate(fixed=)` that are not item parameters.

They are the mean or SD of a scale, and the coefficients of `difficulty=`.
"""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from proficio.errors import ProficioError, format_values
from proficio.estimation.parameters import Identification
from proficio.irt.item_rows import ItemTable
from proficio.models.calibration.fixed_values import is_parameter_mapping
from proficio.models.calibration.settings import FixedTerms
from proficio.models.model_data import ModelData
from proficio.names import CaseInsensitiveIndex

_STANDARD_MOMENTS = frozendict(mean=0, sd=1)
_COEFFICIENT_KEY = "difficulty"


def split_fixed_terms(fixed: Any, items: ItemTable | None) -> tuple[Any, FixedTerms]:
    """Return the rest of `fixed`, which is None if empty, and the entries of this module."""
    if items is None or not is_parameter_mapping(fixed) or not fixed:
        return fixed, FixedTerms()
    item_names = CaseInsensitiveIndex(dict.fromkeys(items["item"]), "item")
    scales = CaseInsensitiveIndex(dict.fromkeys(items["scale"]), "scale")
    rest, moments, coefficients = {}, [], []
    for key, value in fixed.items():
        owner, name = str(key), ""
        if not isinstance(value, Mapping):
            is_coefficient = owner.startswith(f"{_COEFFICIENT_KEY}.")
            owner, _, name = owner.partition(".") if is_coefficient else owner.rpartition(".")
        entries = value if isinstance(value, Mapping) else {name: value}
        if owner in item_names or not (owner in scales or owner == _COEFFICIENT_KEY):
            rest[key] = value
        elif owner in scales:
            moments += [_parse_moment(scales.find(owner), *entry) for entry in entries.items()]
        else:
            coefficients += [_parse_coefficient(*entry) for entry in entries.items()]
    return rest or None, FixedTerms(tuple(moments), tuple(coefficients))


def fix_moments(
    identification: Identification, terms: FixedTerms, model_data: ModelData
) -> Identification:
    """Return `identification` with the moments of `terms` fixed too."""
    masks = {
        "mean": identification.is_mean_fixed.copy(),
        "sd": identification.is_variance_fixed.copy(),
    }
    for scale, moment in terms.moments:
        if scale not in model_data.scales:
            raise ProficioError(
                f"fixed gives the {moment} of {scale!r}, but the model has "
                f"{format_values(model_data.scales)}."
            )
        index = model_data.scales.index(scale)
        # The optimizer fixes the sample's mean, which is the intercept only without predictors.
        is_restriction = moment == "mean" and not identification.is_mean_fixed[index]
        if is_restriction and model_data.sample.basis_count > 1:
            raise ProficioError(
                f"The fixed items set the origin of {scale!r}, so its mean can be fixed too only "
                "in a model without groups or predictors. Remove one of the two."
            )
        masks[moment][index] = True
    return Identification(masks["mean"], masks["sd"])


def _parse_moment(scale: str, name: str, value: object) -> tuple[str, str]:
    if (moment := str(name).lower()) not in _STANDARD_MOMENTS or _STANDARD_MOMENTS[moment] != value:
        raise ProficioError(
            f"A scale's mean can be fixed at 0 and its sd at 1; got {name}={value!r} for "
            f"{scale!r}. For another metric, use pf.reporting_scale."
        )
    return scale, moment


def _parse_coefficient(term: str, value: object) -> tuple[str, float]:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ProficioError(f"The fixed coefficient {term!r} must be a number; got {value!r}.")
    return str(term), float(value)
