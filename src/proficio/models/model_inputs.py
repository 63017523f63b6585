"""Reads and validates the items, responses, weights and basis that `ModelArrays` holds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_index import (
    ItemIndex,
    build_item_index,
    match_items_to_columns,
    select_scales,
)
from proficio.irt.item_rows import ItemTable
from proficio.irt.responses import ResponsesByItem, read_responses
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.basis import OrthonormalBasis, build_orthonormal_basis
from proficio.reporting.results import filter_rows
lazy from proficio.irt.item_groups import match_groups


class ItemData(NamedTuple):
    """A model's items and responses, and the reason for each item that is left out."""

    item_index: ItemIndex
    responses: ResponsesByItem
    dropped_items: dict[str, str]


def read_item_data(
    study: Study, scales: tuple[str, ...], row_mask: Mask, *, are_new_students: bool = False
) -> ItemData:
    """Read the items of `scales`, and the responses of the rows in `row_mask`.

    New students of a fitted model may lack some items, and some groups with their own parameters.
    """
    assert study.item_table is not None
    table, dropped_items = match_items_to_columns(
        study.item_table, study.variables, scales, required=not are_new_students
    )
    item_index = index_items(
        select_scales(table, scales),
        study,
        scales,
        row_mask,
        is_subset=study.is_subset or are_new_students,
    )
    data = study.shared_data
    if are_new_students:
        data = data.assign(**dict.fromkeys(dropped_items, np.nan))
    responses = read_responses(data, item_index.item_names, row_mask)
    return ItemData(item_index, responses, dropped_items)


def compute_fitting_weights(
    study: Study,
    row_mask: Mask,
    responses: ResponsesByItem,
    min_responses: int,
    dropped_rows: dict[str, int] | None = None,
) -> tuple[Floats, dict[str, int]]:
    """Return weights that sum to the number of fitted students, and are 0 for the others.

    The second result adds the counts of those others, by reason, to `dropped_rows`.
    """
    design, data, min_responses = study.design, study.shared_data, max(min_responses, 1)
    weights, response_counts = design.get_weights(data)[row_mask], responses.response_counts
    exclusions = {
        "no responses": response_counts == 0,
        f"fewer than {min_responses} responses": response_counts < min_responses,
        f"missing {design.weight}": np.isnan(weights),
        "weight of zero": weights == 0,
    }
    for name in filter(None, (design.sample, design.strata, design.psu)):
        exclusions[f"missing {name}"] = pd.isna(data[name].array)[row_mask]
    is_fitted, excluded_counts = filter_rows(exclusions.items(), len(weights))
    counts = dict(dropped_rows or {})
    for reason, count in excluded_counts.items():
        counts[reason] = counts.get(reason, 0) + count
    if is_fitted.sum() < 2:
        reasons = format_values(f"{reason} ({count})" for reason, count in counts.items() if count)
        raise ProficioError(f"A model needs at least two students. Left out: {reasons or 0}.")
    weights = np.where(is_fitted, weights, 0)
    return weights / weights[is_fitted].mean(), counts


def build_basis(
    model_matrix: Floats,
    weights: Floats,
    is_shrunken: Mask,
    component_variances: Floats | None = None,
) -> OrthonormalBasis:
    """Return the orthonormal basis of `model_matrix`, with the `is_shrunken` columns last."""
    order = np.argsort(is_shrunken, kind="stable")
    is_sorted = bool((np.diff(order) > 0).all())
    sorted_matrix = model_matrix if is_sorted else model_matrix[:, order]
    basis = build_orthonormal_basis(sorted_matrix, weights, component_variances)
    basis_count, student_count = len(basis.kept_columns), np.count_nonzero(weights)
    if not basis_count:
        raise ProficioError("Every column of the model's predictors is zero. Add an intercept.")
    if basis_count >= student_count:
        raise ProficioError(
            f"The model has {basis_count} columns for {student_count} students. Use fewer "
            "predictors, or reduce them with pf.condition."
        )
    explained_by = {
        int(order[column]): order[others].tolist() for column, others in basis.explained_by.items()
    }
    return OrthonormalBasis(
        basis.transform[np.argsort(order)], order[basis.kept_columns], explained_by
    )


def index_items(
    table: ItemTable, study: Study, scales: tuple[str, ...], row_mask: Mask, *, is_subset: bool
) -> ItemIndex:
    """Index `table` for the rows in `row_mask`. `match_groups` defines `is_subset`."""
    table = match_groups(table, study.shared_data, study.codebook, is_subset=is_subset)
    return build_item_index(
        table, scales, lambda name: study.column(name)[row_mask], int(row_mask.sum())
    )
