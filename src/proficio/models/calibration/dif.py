"""Differential item functioning: the shifted rows of the item table, and the table of shifts."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.families import INTERCEPTS, SLOPE
from proficio.irt.item_columns import is_group_specific
from proficio.irt.item_index import format_level
from proficio.irt.item_rows import ItemTable, build_text_column, convert_to_text
from proficio.limits import LIMITS
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.table_columns import DIF_SHIFT, is_shifted
from proficio.models.model_data import ModelData
from proficio.models.uncertainty import Uncertainty, compute_contrast_support
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.sparse_matrices import convert_matrix
from proficio.options.models import ModelVariance
lazy from proficio.survey.inference import adjust_p_values, compute_t_statistics

# ETS's classes of DIF: the bounds on its delta scale, and the tests that each class requires.
_DELTA_PER_LOGIT = 2.35
_MODERATE_DELTA = 1.0
_LARGE_DELTA = 1.5
_SIGNIFICANCE_LEVEL = 0.05
_ONE_SIDED_CRITICAL_VALUE = 1.645


def add_dif_rows(
    table: ItemTable, model_data: ModelData, dif: str, settings: CalibrationSettings
) -> tuple[ItemTable, Mask, list[str]]:
    """Add a shifted row for each item of `dif_items` and each level of `dif` but the first.

    Where a shift would be infinite, the row excludes the item in that level instead.

    Returns:
        The table, a mask of the scales whose shifts sum to zero, and notes.
    """
    responses, variable = model_data.item_responses, model_data.study.variables.find(dif)
    item_names = CaseInsensitiveIndex(responses.item_names, "item")
    dif_items = [item_names.find(name) for name in settings.dif_items or responses.item_names]
    level_of_person, levels = _index_levels(model_data, variable)
    if is_group_specific(table).any():
        raise ProficioError("dif= needs items without group-specific rows. Keep the common rows.")

    shifts, excluded_cells = [], []
    for name in dict.fromkeys(dif_items):
        if name == settings.unshifted_item:
            continue
        person_indices, scores = responses.get_item_responses(responses.item_names.index(name))
        response_levels = level_of_person[person_indices]
        is_above_min = _has_level(response_levels[scores != scores.min(initial=0)], len(levels))
        is_below_max = _has_level(response_levels[scores != scores.max(initial=0)], len(levels))
        is_finite, is_observed = is_above_min & is_below_max, is_above_min | is_below_max
        for level in range(1, len(levels)):
            if is_observed[0] and is_observed[level]:
                is_estimable = bool(is_finite[0] and is_finite[level])
                shifts.append(
                    (name, level, format_level(levels[level]), is_estimable, not is_estimable)
                )
                if not is_estimable:
                    excluded_cells.append(f"{name} in {levels[level]}")
    rows_of_item = defaultdict(list)
    for row, name in enumerate(table["item"].tolist()):
        rows_of_item[name].append(row)
    # The common rows are followed by a copy for each shift.
    copies = sorted((row, *shift) for name, *shift in shifts for row in rows_of_item[name])
    source_rows, _, *cells = zip(*copies, strict=True) if copies else [()] * 5
    groups, exclusions = (
        table[name].tolist() if name in table else [np.nan] * len(table)
        for name in ("group", "excluded")
    )
    columns = {
        "group": convert_to_text(np.array([*groups, *cells[0]], object)),
        DIF_SHIFT: np.array([False] * len(table) + list(cells[1])),
        "excluded": np.array([*exclusions, *cells[2]], object),
        "group_by": build_text_column([None] * len(table) + [variable] * len(copies)),
    }

    # A scale on which every item shifts has no anchor, so its shifts need a constraint.
    pairs = zip(table["item"].tolist(), table["scale"].tolist(), strict=True)
    shifted_items = set(dif_items)
    anchored_scales = {scale for name, scale in pairs if name not in shifted_items}
    sums_to_zero = np.array([scale not in anchored_scales for scale in model_data.scales])
    rule = (
        "sum to zero in logits" if sums_to_zero.all() else "are relative to the items without one"
    )
    notes = [f"The DIF shifts by {dif} {rule}; a positive one is harder."]
    if excluded_cells:
        notes.append(
            f"Left out {format_values(excluded_cells)}: in that level or the first, every response "
            "is at one extreme, so the shift is infinite."
        )
    table = table.select_rows(np.array([*range(len(table)), *source_rows])).with_columns(columns)
    return (
        replace(table, dtypes={**table.dtypes, "excluded": np.dtype(object)}),
        sums_to_zero,
        notes,
    )


def tabulate_dif(
    model_data: ModelData,
    design: ItemDesign,
    *,
    item_parameters: Floats,
    coefficients: Floats,
    uncertainty: Uncertainty,
    variance_method: ModelVariance,
) -> pd.DataFrame:
    """Return the table of `Calibration.dif`, for a model with shifted items.

    Args:
        model_data: The data that were fitted.
        design: The free item parameters.
        item_parameters: Their estimates, shape (parameter_count,).
        coefficients: The population's, shape (column_count, scale_count).
        uncertainty: Of `item_parameters`, followed by the population's estimates.
        variance_method: How `uncertainty` was estimated.
    """
    item_index = model_data.item_index
    versions = np.flatnonzero(is_shifted(item_index.version_table))
    rows = item_index.version_table.select_rows(versions)
    level_of_row, levels = pd.factorize(rows["group"])
    contrasts = _compute_level_contrasts(model_data, rows["group_by"][0], levels)
    # A shift compares the same students as the gap between its level and the first.
    support = compute_contrast_support(model_data, variance_method, contrasts)

    def summarize_effect(estimate: Floats, jacobian: Floats) -> dict[str, Floats]:
        effect = uncertainty.apply_linear_map(
            lambda deviations: deviations[:, : jacobian.shape[1]] @ jacobian.T
        )
        se, dof = effect.compute_standard_errors(), effect.covariance_factor.compute_dof()
        if support is not None:
            se = np.where(support.is_withheld[level_of_row], np.nan, se)
            dof = np.where(np.isnan(se), np.nan, np.minimum(dof, support.max_dof[level_of_row]))
        return compute_t_statistics(estimate, se, dof)

    items = design.parameterization.compute_items(item_parameters)
    direct_matrix, value_count = design.parameterization.direct_matrix, items.values.shape[1]
    common_jacobian, shifted_jacobian, slope_jacobian = (
        convert_matrix(direct_matrix[each * value_count + column], is_dense=True)
        for each, column in (
            (design.owner[versions], INTERCEPTS),
            (versions, INTERCEPTS),
            (versions, SLOPE),
        )
    )
    logit_jacobian = common_jacobian - shifted_jacobian
    slopes, logit_shifts = items.slope[versions], logit_jacobian @ item_parameters
    shifts = logit_shifts / slopes
    shift_jacobian = (logit_jacobian - slope_jacobian * shifts[:, None]) / slopes[:, None]
    table = {"item": rows["item"], "level": rows["group"]}
    table |= summarize_effect(shifts, shift_jacobian)
    # Test in logits: the shift on theta is a ratio, whose Wald test fails where the slope is low.
    logit_effect = summarize_effect(np.sign(slopes) * logit_shifts, logit_jacobian)
    for name in ("t", "dof", "p"):
        table[name] = logit_effect[name]
    table["p_adjusted"] = adjust_p_values(logit_effect["p"], "holm")

    # Kamata's total effect: the level's advantage on the item, from proficiency and DIF together.
    loadings = item_index.loadings[item_index.site_of_item[item_index.item_of_version[versions]]]
    gap_jacobian = (contrasts[level_of_row, :, None] * loadings[:, None]).reshape(len(versions), -1)
    total_effect = summarize_effect(
        gap_jacobian @ coefficients.ravel() - shifts, np.hstack([-shift_jacobian, gap_jacobian])
    )
    table["total"], table["se_total"] = total_effect["estimate"], total_effect["se"]
    table["delta"] = _DELTA_PER_LOGIT * logit_effect["estimate"]
    table["size"] = _classify_size(logit_effect)
    return pd.DataFrame(table)


def _index_levels(model_data: ModelData, variable: str) -> tuple[Ints, list[object]]:
    """Return each student's level, which is -1 for a weight of zero, and the sorted levels."""
    is_fitted = model_data.sample.weights > 0
    values = model_data.study.column(variable).take(np.flatnonzero(model_data.row_mask)[is_fitted])
    level_of_person = np.full(len(is_fitted), -1)
    level_of_person[is_fitted], levels = pd.factorize(values, sort=True)
    max_level_count = LIMITS["levels of a DIF variable"]
    requirement = f"DIF compares from 2 to {max_level_count} levels, but {variable!r} has"
    if len(levels) == 1:
        raise ProficioError(f"{requirement} one level only: {levels[0]}.")
    if len(levels) > max_level_count:
        raise ProficioError(f"{requirement} {len(levels)}. Group them.")
    return level_of_person, list(levels)


def _has_level(level_indices: Ints, level_count: int) -> Mask:
    """Return which levels occur in `level_indices`, ignoring -1."""
    return np.bincount(level_indices + 1, minlength=level_count + 1)[1:] > 0


def _classify_size(logit_effect: dict[str, Floats]) -> pd.Series:
    """Return ETS's class of each shift, or NaN where it has no test."""
    magnitude = _DELTA_PER_LOGIT * np.abs(logit_effect["estimate"])
    lower_bound = magnitude - _ONE_SIDED_CRITICAL_VALUE * _DELTA_PER_LOGIT * logit_effect["se"]
    is_large = (magnitude >= _LARGE_DELTA) & (lower_bound > _MODERATE_DELTA)
    is_moderate = (magnitude >= _MODERATE_DELTA) & (logit_effect["p"] < _SIGNIFICANCE_LEVEL)
    sizes = np.select([is_large, is_moderate], ["large", "moderate"], "negligible")
    return pd.Series(sizes).where(~np.isnan(logit_effect["p"]))


def _compute_level_contrasts(model_data: ModelData, variable: str, levels: np.ndarray) -> Floats:
    """Return the mean model row with every student at a level, less that at the first level.

    The shape is (len(levels), column_count).
    """
    weights, encoding = model_data.sample.weights, model_data.encoding
    frame = model_data.study.select_columns(encoding.terms.variables)
    frame = frame[model_data.row_mask][weights > 0]
    column = CaseInsensitiveIndex(frame.columns, "variable").find(variable)
    level_of_person, all_levels = pd.factorize(frame[column], sort=True)
    mean_rows = {}
    for index, level in enumerate(all_levels):
        # Repeating a cell keeps the column's dtype and categories.
        first_row = np.argmax(level_of_person == index)
        constant_column = frame[column].array[np.full(len(frame), first_row)]
        matrix = encoding.build_matrix(frame.assign(**{column: constant_column}))
        mean_rows[format_level(level)] = np.average(matrix, axis=0, weights=weights[weights > 0])
    reference_row = mean_rows[format_level(all_levels[0])]
    return np.array([mean_rows[level] for level in levels]) - reference_row
