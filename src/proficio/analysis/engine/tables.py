"""The table of a result, with the confidence intervals that suit its kind of estimate."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from proficio.analysis.engine.contrasts import SIZE_COLUMNS
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.options.analysis import AdjustmentMethod
from proficio.survey.inference import adjust_p_values, compute_t_statistics, compute_wilson_interval
from proficio.survey.pooling import PooledEstimates

type EstimateKind = Literal["estimate", "percent", "levels", "percentiles", "correlation"]

_UNPRINTED_COLUMNS = ["note", "weighted_count", "covariance"]
_VARIANCE_COLUMNS = ["sampling_var", "imputation_var", "linking_var"]


def build_table(
    rows: pd.DataFrame,
    keys: Sequence[str],
    pooled: PooledEstimates,
    *,
    kind: EstimateKind,
    level: float,
    has_tests: bool,
    adjustment: AdjustmentMethod | None,
) -> pd.DataFrame:
    """Return the key columns, the estimates with their inference, and the rest of `rows`."""
    if not (isinstance(level, float) and 0 < level < 1):
        raise ProficioError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    remaining = {name: column.array for name, column in rows.items()}
    key_columns = {name: remaining.pop(name) for name in keys}
    notes = remaining.pop("note")

    estimate = pooled.estimate
    columns = compute_t_statistics(estimate, pooled.se, pooled.dof, level)
    half_width = columns["ci_high"] - estimate
    if kind == "correlation":
        columns["ci_low"], columns["ci_high"] = _compute_fisher_interval(estimate, half_width)
    elif kind in ("percent", "levels"):
        columns["ci_low"], columns["ci_high"] = compute_wilson_interval(estimate, half_width)
        is_at_bound = np.isfinite(pooled.se) & np.isnan(columns["ci_low"])
        notes = np.where(is_at_bound, "0 or 100 percent has no interval", notes)
    if not has_tests:
        del columns["t"], columns["p"]
    columns |= {name: remaining.pop(name) for name in SIZE_COLUMNS}
    columns |= zip(_VARIANCE_COLUMNS, pooled.variance_components, strict=True)
    if not pooled.linking.shape[0]:
        del columns["linking_var"]
    if adjustment:
        columns["p_adjusted"] = adjust_p_values(columns["p"], adjustment)
    return pd.DataFrame(key_columns | columns | remaining | {"note": notes})


def select_display_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns to print. Variance components are shown as standard errors."""
    table = table.drop(columns=_UNPRINTED_COLUMNS, errors="ignore")
    components = [name for name in _VARIANCE_COLUMNS if name in table]
    has_only_sampling_error = not (table[components[1:]] > 0).any(axis=None)
    if has_only_sampling_error:
        return table.drop(columns=components)
    table[components] = np.sqrt(table[components])
    return table.rename(columns={name: f"se_{name.removesuffix('_var')}" for name in components})


def _compute_fisher_interval(r: Floats, half_width: Floats) -> tuple[Floats, Floats]:
    """Return the interval that is symmetric on Fisher's z, by the addition formula for tanh."""
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        shift = np.tanh(half_width / np.maximum(1 - r**2, np.finfo(float).tiny))
        return (r - shift) / (1 - r * shift), (r + shift) / (1 + r * shift)
