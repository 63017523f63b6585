"""Fixed item parameters: from `calibrate(fixed=)` to marked rows of the item table."""

from collections.abc import Mapping, Sequence, Set
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proficio.errors import ProficioError
from proficio.io.read import TableSource, read_frame
from proficio.irt.families import DEFAULT_STEP_FAMILY, UNSTATED, FamilyArray, get_family
from proficio.irt.item_columns import (
    TESTLET_PARAMETERS,
    TEXT_COLUMNS,
    count_steps,
    format_items,
    get_families,
    get_parameter,
    has_item,
    has_parameters,
    has_testlet_effect,
    is_excluded,
    list_parameter_columns,
)
from proficio.irt.item_rows import ItemRows, ItemTable, build_text_column
from proficio.irt.item_table import read_item_columns, read_item_table
from proficio.models.calibration.fixed_values import (
    ParameterValues,
    convert_parameter_mapping,
    find_common_rows,
    is_parameter_mapping,
    match_item_names,
    replace_parameters,
    split_partial_rows,
)
from proficio.models.calibration.table_columns import (
    ANCHOR,
    DIF_SHIFT,
    FIXED_PARAMETERS,
    is_anchor,
    is_parameter_fixed,
    list_estimated_columns,
    list_fixed_parameters,
)
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Mask

type ItemNames = Sequence[str] | Set[str] | pd.Index | pd.Series | NDArray[np.str_ | np.object_]
type AnchorSource = TableSource | ItemNames | ParameterValues | bool | None

_NAME_COLLECTION_TYPES = (list, tuple, Set, pd.Index, pd.Series, np.ndarray)


def apply_anchors(
    table: ItemTable, fixed: AnchorSource, model: str, max_scores: Mapping[str, int]
) -> ItemTable:
    """Return `table` with the fixed values, marked in the columns `anchor` and `fixed_parameters`.

    `fixed` and `model` are the arguments of `calibrate`, and `max_scores` has each item's highest
    observed score.
    """
    if fixed is None or fixed is False:
        return table.with_columns(removed=[DIF_SHIFT, FIXED_PARAMETERS, ANCHOR])

    table = table.with_columns({ANCHOR: np.zeros(len(table), bool)}, [DIF_SHIFT, FIXED_PARAMETERS])
    order_of_item = {name: index for index, name in enumerate(dict.fromkeys(table["item"]))}
    item_names = CaseInsensitiveIndex(order_of_item, "item")
    if fixed is True:
        fixed = table["item"][has_any_parameter(table)]
    elif isinstance(fixed, str) and fixed in item_names:
        fixed = [fixed]
    if isinstance(fixed, _NAME_COLLECTION_TYPES):
        rows = table.select_rows(has_item(table, map(item_names.find, fixed)))
        fixed_rows = _mark_fixed_rows(rows, has_parameters(rows) | is_excluded(rows))
    else:
        if is_parameter_mapping(fixed):
            source = convert_parameter_mapping(cast("ParameterValues", fixed), item_names)
        else:
            source = read_frame(cast("TableSource", fixed), "fixed", text=TEXT_COLUMNS)
        fixed_rows = _read_fixed_rows(table, read_item_columns(source), max_scores, model)
    if not len(fixed_rows):
        raise ProficioError("None of the fixed items is among the study's items.")

    free_rows = table.select_rows(~has_item(table, fixed_rows["item"]))
    combined = ItemTable.from_tables([free_rows, fixed_rows])
    order = np.argsort([order_of_item[name] for name in combined["item"]], kind="stable")
    return combined.select_rows(order)


def has_any_parameter(table: ItemRows) -> Mask:
    """Return which rows give a slope, a guessing parameter, a threshold or a testlet parameter."""
    has_slope = ~np.isnan(get_parameter(table, "a"))
    has_guessing = ~np.isnan(get_parameter(table, "c"))
    return has_slope | has_guessing | (count_steps(table) > 0) | has_testlet_effect(table)


def select_fixed_values(table: pd.DataFrame) -> pd.DataFrame:
    """Return the `fixed=` table that reproduces the constraints of a calibrated item table."""
    table = table[is_anchor(table) | np.array(list(map(bool, list_fixed_parameters(table))))]
    fixed_columns = {
        name: table[name].where(is_parameter_fixed(table, name))
        for name in list_estimated_columns(table)
    }
    return table.assign(**fixed_columns)


def _read_fixed_rows(
    table: ItemTable, source: ItemTable, max_scores: Mapping[str, int], model: str
) -> ItemTable:
    """Return the marked rows of the items that the table `source` fixes."""
    source, partial_rows = split_partial_rows(source, table, max_scores, model)
    parts = [_mark_fixed_rows(partial_rows, np.zeros(len(partial_rows), bool))]
    if len(source):
        rows = _merge_anchor_table(table, source, model)
        parts.append(_mark_fixed_rows(rows, has_parameters(rows) | is_excluded(rows)))
    return ItemTable.from_tables([part for part in parts if len(part)] or parts)


def _mark_fixed_rows(rows: ItemTable, is_complete: Mask) -> ItemTable:
    """Mark the complete rows as anchors, and list the parameters that the others give."""
    names = list_parameter_columns(rows)
    values = np.reshape([get_parameter(rows, name) for name in names], (len(names), len(rows)))
    has_value = ~np.isnan(values.T)
    if (is_empty := ~is_complete & ~has_value.any(axis=1)).any():
        raise ProficioError(
            f"Fixed item {format_items(rows, is_empty)} lacks parameters. Give the values to fix."
        )
    is_testlet_parameter = np.array([name in TESTLET_PARAMETERS for name in names], bool)
    is_listed = has_value & (~is_complete[:, None] | is_testlet_parameter)
    columns: dict[str, np.ndarray] = {ANCHOR: is_complete}
    if is_listed.any():
        labels = [" ".join(compress(names, row)) or None for row in is_listed]
        columns[FIXED_PARAMETERS] = build_text_column(labels)
    return rows.with_columns(columns, removed=[FIXED_PARAMETERS])


def _merge_anchor_table(table: ItemTable, source: ItemTable, model: str) -> ItemTable:
    """Return the rows of `source` for the items of `table`, which supplies what they omit."""
    # `a, b1, b2` alone is ambiguous, unless `model` or the study's table names the family.
    is_family_known = get_family(model).needs_explicit_name or get_families(table).is_stated.all()
    step_model = DEFAULT_STEP_FAMILY.name if is_family_known else None
    # Testlets are validated later, with the labels and scales of this calibration.
    columns = {name: source[name] for name in source.arrays if name in TESTLET_PARAMETERS}
    anchors = read_item_table(source.with_columns(removed=columns), step_model=step_model)
    # The study's scales and loadings apply, since an item has one row for each of its scales.
    columns["item"] = match_item_names(anchors, table)
    removed = ["scale", "loading"] if "loading" in table else ["scale"]
    anchors = anchors.with_columns(columns, removed)
    anchors = anchors.select_rows(has_item(anchors, table["item"]))
    _check_single_loading(anchors)
    anchors = anchors.drop_duplicates(["item", "group_by", "group"])

    study_rows, columns = find_common_rows(table, anchors["item"]), {}
    if "D" not in anchors and "D" in table:
        columns["D"] = study_rows["D"]
    names, study_families = get_families(anchors).names, get_families(study_rows)
    if "model" in anchors and "model" not in source:
        # The source's families were inferred, and thresholds alone do not distinguish, for
        # example, graded response from partial credit.
        requested = FamilyArray(np.where(study_families.is_stated, study_families.names, model))
        inferred = get_families(anchors)
        is_ambiguous = inferred.is_polytomous & ~inferred.has_unit_slope
        names = np.where(requested.needs_explicit_name & is_ambiguous, requested.names, names)
    if "model" in anchors or "model" in table:
        # A row that gives only a or c implies no family.
        columns["model"] = np.where(names != UNSTATED, names, study_families.names)
    replaced = ["model", "D", "group_by", "group", "excluded"]
    return replace_parameters(table, anchors.with_columns(columns), replaced)


def _check_single_loading(anchors: ItemTable) -> None:
    """Reject loadings that differ between an item's scales, since only its first row is merged."""
    loadings = get_parameter(anchors, "loading", 1.0)
    last_loading = dict(zip(anchors["item"], loadings, strict=True))
    if (differs := loadings != [last_loading[name] for name in anchors["item"]]).any():
        raise ProficioError(
            f"Fixed item {format_items(anchors, differs)} has different loadings on its scales. "
            "Add the column `loading` to the study's item table."
        )
