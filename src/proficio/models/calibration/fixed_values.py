"""Rows of `calibrate(fixed=)` that give only some of an item's parameters."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.irt.families import UNSTATED, FamilyArray
from proficio.irt.item_checks import reject_rows
from proficio.irt.item_columns import (
    TESTLET_PARAMETERS,
    get_families,
    get_parameter,
    get_step_parameters,
    is_group_specific,
    list_step_columns,
    read_numbers,
)
from proficio.irt.item_rows import ItemTable, build_text_column
from proficio.irt.item_table import check_model_names, convert_category_columns
from proficio.models.calibration.table_columns import (
    FIXED_PARAMETERS,
    list_estimated_columns,
    list_fixed_parameters,
)
from proficio.models.calibration.ties import (
    PARAMETER_PATTERN,
    split_member,
    validate_parameter_name,
)
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints, Mask

# `{"q1": {"b": 0.5}}`, or `{"q1.b": 0.5}`.
type ParameterValues = Mapping[str, float | Mapping[str, float]]


def is_parameter_mapping(fixed: object) -> bool:
    """Whether `fixed` is `ParameterValues`, and not a mapping of a table's columns."""
    return (
        isinstance(fixed, Mapping)
        and all(isinstance(value, Mapping) or not np.ndim(value) for value in fixed.values())
        and not any(str(key).strip().lower() == "item" for key in fixed)
    )


def convert_parameter_mapping(
    fixed: ParameterValues, item_names: CaseInsensitiveIndex
) -> pd.DataFrame:
    """Return one row for each item of `fixed`, with the parameters that it names."""
    rows: dict[str, dict[str, float]] = {}
    for key, value in fixed.items():
        item, parameter = split_member(str(key), item_names)
        if isinstance(value, Mapping) == (parameter is not None):
            raise ProficioError(
                f"fixed has {key!r}: {value!r}. Name the parameter once, as in "
                f"{{'{item}': {{'b': 0.5}}}} or {{'{item}.b': 0.5}}."
            )
        values = value if isinstance(value, Mapping) else {str(parameter): value}
        row = rows.setdefault(item, {})
        row |= {validate_parameter_name("fixed", name): number for name, number in values.items()}
    table = pd.DataFrame([{"item": item} | row for item, row in rows.items()] or {"item": []})
    return table.assign(**{FIXED_PARAMETERS: [" ".join(row) for row in rows.values()]})


def split_partial_rows(
    rows: ItemTable, table: ItemTable, max_scores: Mapping[str, int], model: str
) -> tuple[ItemTable, ItemTable]:
    """Separate the `rows` that fix a difficulty, or a nominal parameter, but not all.

    Args:
        rows: The table of `fixed=`, not yet validated.
        table: The study's items.
        max_scores: Each item's highest observed score.
        model: The argument of `calibrate`.

    Returns:
        The other `rows`, and the rows of `table` with the partial rows' values.
    """
    check_model_names(rows)
    names, stated = match_item_names(rows, table), get_families(rows)
    study_families = get_families(find_common_rows(table, names))
    requested = np.where(study_families.is_stated, study_families.names, model)
    families = FamilyArray(np.where(stated.is_stated, stated.names, requested))
    if families.has_step_slopes.any():
        rows = convert_category_columns(rows)
    step_counts = np.array([max_scores.get(name, 0) for name in names], np.intp)
    is_partial = _find_partial_rows(rows, families, step_counts) & (step_counts > 0)
    is_partial &= ~is_group_specific(rows)

    # A complete row that names no model has the study's, if its parameters cannot imply it.
    is_named = _is_marked(rows) | (families.has_step_slopes & ("c1" in rows))
    models = [name or None for name in np.where(is_named, families.names, stated.names)]
    other_rows = rows.with_columns({"model": build_text_column(models)}).select_rows(~is_partial)
    optional = other_rows.arrays.keys() - {"item"} if is_partial.any() else {"model"}
    other_rows = other_rows.with_columns(
        removed=[name for name in optional if pd.isna(other_rows[name]).all()]
    )

    values = {name: rows[name] for name in rows.arrays if PARAMETER_PATTERN.fullmatch(name)}
    constant = {"D": rows["D"]} if "D" in rows else {}
    partial = ItemTable({"item": names, **values, "model": families.names, **constant})
    partial = partial.select_rows(is_partial).drop_duplicates(["item"])
    is_infinite = np.isinf([read_numbers(partial, name) for name in values]).any(axis=0)
    reject_rows(partial, is_infinite, "has an infinite fixed value")
    return other_rows, replace_parameters(table, partial)


def match_item_names(rows: ItemTable, table: ItemTable) -> np.ndarray:
    """Return the items of `rows`, spelled as in `table` if it has them."""
    names = CaseInsensitiveIndex(dict.fromkeys(table["item"]), "item")
    return build_text_column(names.find(name) if name in names else name for name in rows["item"])


def find_common_rows(table: ItemTable, names: np.ndarray) -> ItemTable:
    """Return the `model` and `D` of each item's first common row, which are empty without one."""
    common_rows = np.flatnonzero(~is_group_specific(table))[::-1]
    row_of_item = dict(zip(table["item"][common_rows], common_rows, strict=True))
    rows = np.array([row_of_item.get(name, -1) for name in names], np.intp)
    models = np.append(get_families(table).names, UNSTATED)
    return ItemTable(
        {"model": models[rows], "D": np.append(get_parameter(table, "D"), np.nan)[rows]}
    )


def replace_parameters(
    table: ItemTable, rows: ItemTable, removed: Collection[str] = ()
) -> ItemTable:
    """Join `rows` to their items' common rows in `table`, less its parameters and `removed`."""
    common_rows = table.select_rows(~is_group_specific(table))
    removed = [*removed, *list_estimated_columns(table)]
    return common_rows.with_columns(removed=removed).join_on_item(rows)


def check_fixed_parameters(table: ItemTable, families: FamilyArray, step_counts: Ints) -> None:
    """Reject a fixed parameter that its item lacks, given the item's family and observed scores."""
    if FIXED_PARAMETERS not in table:
        return
    for row, names in enumerate(list_fixed_parameters(table)):
        family, numbers = families[row], range(1, step_counts[row] + 1)
        if family.has_step_slopes:
            available = [f"{letter}{number}" for letter in "ac" for number in numbers]
        else:
            available = [
                "a",
                "b",
                *["c"] * family.has_guessing,
                *(f"b{number}" for number in numbers),
            ]
        for name in set(names) - {*available, *TESTLET_PARAMETERS}:
            if name != "c" or table["c"][row] != 0:
                raise ProficioError(
                    f"fixed gives {name} for item {table['item'][row]}, a {family.name} "
                    f"item with the scores 0 to {step_counts[row]}, which has only "
                    f"{', '.join(available)}."
                )


def move_to_fixed_thresholds(starts: Floats, fixed_steps: Floats, location: float) -> Floats:
    """Return one item's starting thresholds, moved to agree with those that are not NaN.

    The map is increasing if the fixed thresholds are, so that graded thresholds stay ordered.
    """
    is_fixed = ~np.isnan(fixed_steps)
    if not is_fixed.any():
        return starts if np.isnan(location) else starts + location - starts.mean()
    steps = np.arange(len(starts))
    moved = starts + np.interp(steps, steps[is_fixed], (fixed_steps - starts)[is_fixed])
    is_between = (steps >= steps[is_fixed][0]) & (steps <= steps[is_fixed][-1])
    return np.where(is_between, np.interp(steps, steps[is_fixed], fixed_steps[is_fixed]), moved)


def _is_marked(rows: ItemTable) -> Mask:
    """Return the rows that list their fixed parameters, and so claim no complete item."""
    if FIXED_PARAMETERS not in rows:
        return np.zeros(len(rows), bool)
    return pd.notna(rows[FIXED_PARAMETERS])


def _find_partial_rows(rows: ItemTable, families: FamilyArray, step_counts: Ints) -> Mask:
    """Return the rows that give some, but not all, of the parameters of their item.

    A row that is a complete item by itself is an anchor, even if the responses have higher scores,
    which is then an error.
    """
    width = max(
        int(step_counts.max(initial=1)), *(len(list_step_columns(rows, each)) for each in "abc"), 1
    )
    has_a, has_b, has_c = (~np.isnan(get_parameter(rows, name)) for name in "abc")
    has_step = ~np.isnan(get_step_parameters(rows, "b", width))
    is_observed = np.arange(width) < step_counts[:, None]
    is_stated, is_marked = get_families(rows).is_stated, _is_marked(rows)
    has_offsets = ~np.isnan(get_parameter(rows, "d1"))

    lacks_slope = ~has_a & ~families.has_unit_slope
    lacks_guessing = ~has_c & families.has_guessing & (is_stated | is_marked) & (step_counts == 1)
    has_gap = (has_step[:, 1:] > has_step[:, :-1]).any(axis=1)
    lacks_step = has_step.any(axis=1) & (is_observed & ~has_step).any(axis=1)
    lacks_step &= is_marked | ~is_stated | (has_step.sum(axis=1) == 1)
    is_location = has_b & ~has_step.any(axis=1) & (step_counts > 1)
    is_location &= is_marked | (is_stated & families.is_polytomous) | (~is_stated & ~has_a)
    is_incomplete = lacks_slope | lacks_guessing | has_gap | lacks_step | is_location
    is_partial = (has_b | has_step.any(axis=1)) & ~has_offsets & is_incomplete
    if not families.has_step_slopes.any():
        return is_partial
    has_value = ~np.isnan([get_step_parameters(rows, letter, width) for letter in "ac"])
    is_partial_nominal = has_value.any(axis=(0, 2)) & (is_observed & ~has_value).any(axis=(0, 2))
    return np.where(
        families.has_step_slopes & has_value.any(axis=(0, 2)), is_partial_nominal, is_partial
    )
