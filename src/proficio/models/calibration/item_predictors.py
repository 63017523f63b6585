"""What a `difficulty=` formula implies for items: its matrix, shared slopes and score ranges."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.linalg import null_space
lazy from scipy.optimize import Bounds, LinearConstraint, milp

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.matrix import ModelMatrixSpec, build_model_matrix, find_complete_rows
from proficio.formulas.terms import FORMULA_VERSION, parse_terms
from proficio.irt.item_columns import count_steps, format_items, get_families, read_numbers
from proficio.irt.item_index import ItemIndex
from proficio.irt.item_rows import ItemTable
from proficio.models.calibration.response_checks import count_used_categories
from proficio.models.calibration.table_columns import is_partly_fixed
from proficio.numerics.arrays import Floats, Ints, Mask

# Optional columns of the item table.
SLOPE_SET = "slope_set"
MAX_SCORE = "max_score"
_MIN_INFINITE_CHANGE = 1e-6


def build_predictor_matrix(
    difficulty: str, table: ItemTable, formula_version: int = FORMULA_VERSION
) -> tuple[Floats, ModelMatrixSpec]:
    """Return the model matrix of the formula `difficulty` over `table`, and its encoding."""
    terms = parse_terms(difficulty.rpartition("~")[2].strip(), formula_version)
    if not len(table):
        raise ProficioError("difficulty= needs some items that are not fixed.")
    properties = Study(table.frame)
    frame = properties.select_columns(terms.variables)
    terms = terms.bind_source(properties)
    is_complete, reasons = find_complete_rows(frame, terms)
    if not is_complete.all():
        raise ProficioError(
            f"Item {format_values(table['item'][~is_complete])} is {format_values(reasons)} in the "
            "item table."
        )
    return build_model_matrix(terms, frame)


def find_slope_owners(item_index: ItemIndex, can_share: Mask, difficulty: str | None) -> Ints:
    """Return, for each version, the first version with the same slope parameter.

    Only the versions in `can_share` share slopes. The column `slope_set` names the sets; without
    it, a task that `difficulty` identifies on several scales has one slope.
    """
    owners = np.arange(len(can_share))
    versions = np.flatnonzero(can_share)
    table = item_index.version_table
    if SLOPE_SET in table:
        labels = pd.factorize(table[SLOPE_SET][versions])[0]
    elif difficulty is not None and len(versions) and _has_simple_structure(item_index):
        labels = _identify_tasks(difficulty, table.select_rows(versions))
    else:
        return owners
    versions, labels = versions[labels >= 0], labels[labels >= 0]
    _, first_indices, set_indices = np.unique(labels, return_index=True, return_inverse=True)
    owners[versions] = versions[first_indices[set_indices]]
    return owners


def check_slope_sets(table: ItemTable, is_slope_free: Mask) -> None:
    """Reject a `slope_set` in which only some slopes are estimated."""
    if SLOPE_SET not in table:
        return
    is_mixed = pd.Series(is_slope_free).groupby(table.get_series(SLOPE_SET)).nunique() > 1
    if is_mixed.any():
        raise ProficioError(
            f"{SLOPE_SET} {format_values(is_mixed.index[is_mixed])} has both fixed and free "
            "slopes. Give all its items the same fixed a, or fix none of them."
        )


def check_score_ranges(table: ItemTable, category_counts: Mapping[str, Floats]) -> None:
    """Reject items whose difficulties would average steps over unintentionally unequal ranges.

    The formula predicts the mean of an item's steps. Omitting an unobserved top step lowers that
    mean, so the most severe rater would be reported as the most lenient.
    """
    used_counts = np.array([count_used_categories(category_counts[name]) for name in table["item"]])
    if (used_counts == 1).any():
        raise ProficioError(
            f"Item {format_items(table, used_counts == 1)} has the same score "
            "for every student. Dropping it would bias the coefficients of difficulty=. To fit "
            "without it anyway, remove it from the item table."
        )
    table = table.select_rows(used_counts > 0)
    observed_max = np.array([len(category_counts[name]) - 1 for name in table["item"]])
    declared_max = get_declared_max(table)
    exceeds_max = observed_max > declared_max
    if exceeds_max.any():
        raise ProficioError(
            f"Item {format_items(table, exceeds_max)} has scores above its "
            f"{MAX_SCORE}. Correct the scores or the item table."
        )
    expected_max = np.where(np.isnan(declared_max), observed_max.max(initial=0), declared_max)
    truncated_rows = np.flatnonzero(observed_max < expected_max)
    if len(truncated_rows) and (np.ptp(observed_max) > 0 or np.ptp(expected_max) > 0):
        details = format_values(
            f"{table['item'][row]} (0 to {observed_max[row]} of {expected_max[row]:.0f})"
            for row in truncated_rows
        )
        raise ProficioError(
            "difficulty= predicts the mean of each item's steps, but the top score is never "
            f"observed on {details}. If that score was possible, as when a rater never gives it, "
            "share the steps between raters, with model='rsm' or steps='task'. If the items have "
            f"different ranges by design, state them in a column {MAX_SCORE!r} of the item table."
        )


def check_extreme_items(
    difficulty: str, table: ItemTable, category_counts: Mapping[str, Floats]
) -> None:
    """Reject coefficients that are infinite, as for a rater who gives only the lowest score.

    That is so if they can raise the difficulty of items with only the lowest score, or lower that
    of items with only the highest, while they change no other item.
    """
    counts = [category_counts[name] for name in table["item"]]
    signs = np.array([int(not each[1:].any()) - int(not each[:-1].any()) for each in counts])
    if not signs.any():
        return
    matrix, _ = build_predictor_matrix(difficulty, table)
    changes = (matrix * signs[:, None])[signs != 0] @ null_space(matrix[signs == 0])
    if not changes.size:
        return
    bounds = LinearConstraint(changes, 0, 1)
    direction = milp(-changes.sum(axis=0), constraints=bounds, bounds=Bounds()).x
    is_infinite = changes @ direction > _MIN_INFINITE_CHANGE
    if is_infinite.any():
        raise ProficioError(
            f"Item {format_items(table.select_rows(signs != 0), is_infinite)} has only the "
            f"lowest or only the highest score, and no other item limits its terms of "
            f"difficulty={difficulty!r}, so their coefficients are infinite. Leave these items out."
        )


def get_declared_max(table: ItemTable) -> Floats:
    """Return each item's top score by `max_score`, its thresholds or its family; else NaN."""
    step_counts, families = count_steps(table) * ~is_partly_fixed(table), get_families(table)
    is_binary = families.is_dichotomous_only
    # A dichotomous family's name also covers its polytomous variant, unless the table uses both.
    if families.is_polytomous.any():
        is_binary = is_binary | (families.is_stated & ~families.is_polytomous)
    implied_max = np.where(step_counts > 0, step_counts, np.where(is_binary, 1, np.nan))
    if MAX_SCORE not in table:
        return implied_max
    stated_max = read_numbers(table, MAX_SCORE)
    return np.where(np.isnan(stated_max), implied_max, stated_max)


def _has_simple_structure(item_index: ItemIndex) -> bool:
    """Whether there are several scales, and each item measures one of them."""
    site_count, scale_count = item_index.loadings.shape
    return bool(site_count == scale_count > 1)


def _identify_tasks(difficulty: str, table: ItemTable) -> Ints:
    """Return a label for each item's combination of categorical properties, ignoring occasions.

    An occasion is a property that is constant within each scale. All labels are -1 unless the
    other properties identify every item within its scale.
    """
    matrix, encoding = build_predictor_matrix(difficulty, table)
    indicator_columns = np.flatnonzero(np.isin(matrix, (0, 1)).all(axis=0))
    categorical_names = {
        name for column in indicator_columns for name in encoding.column_variables[column]
    }
    frame = Study(table.frame).select_columns(sorted(categorical_names))
    scales = table["scale"]
    task_names = [name for name in frame if frame[name].groupby(scales).nunique().max() > 1]
    if task_names:
        labels = frame.groupby(task_names, observed=True).ngroup().to_numpy()
        if not pd.MultiIndex.from_arrays([scales, labels]).has_duplicates:
            return labels
    return np.full(len(table), -1)
