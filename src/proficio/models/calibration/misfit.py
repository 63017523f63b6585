"""PIAAC's treatment of items that misfit in a group: unique parameters, or exclusion.

A *cell* is one item in one group: a row of the item fit table.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.irt.item_columns import get_parameter, is_excluded, is_group_specific
from proficio.irt.item_index import format_level
from proficio.models.calibration.table_columns import (
    ANCHOR,
    PARAMETER_SET,
    is_anchor,
    list_estimated_columns,
)
from proficio.numerics.arrays import Floats, Ints
from proficio.options.models import MisfitAction
lazy from proficio.models.calibration.item_fit import COMMON, EXCLUDED, UNIQUE, ItemFit
lazy from proficio.models.calibration.rmsd_significance import RmsdTest

# With fewer responses, neither the RMSD test nor unique parameters are reliable.
MIN_RESPONSE_COUNT = 50
# A group's best-fitting items on each scale stay common, to keep the group on that scale.
MIN_COMMON_ITEM_COUNT = 3
DECISION_COLUMNS = ["round", "item", "group", "rmsd", "md", "n", "decision", "shared_with"]

_COMMON_SET_KEY = 0


def flag_misfit(
    item_fit: ItemFit, posterior_weights: PosteriorWeights, threshold: float
) -> pd.DataFrame:
    """Return the item fit table with `is_misfit`: an RMSD over `threshold` and sampling error."""
    cells, test = item_fit.tabulate_statistics(), RmsdTest(item_fit, posterior_weights)
    is_candidate = (cells["rmsd"] > threshold) & (cells["n"] >= MIN_RESPONSE_COUNT)
    is_misfit = np.zeros(len(cells), bool)
    is_misfit[is_candidate] = [
        test.is_significant(item, group, rmsd)
        for item, group, rmsd in cells[is_candidate][["item", "group", "rmsd"]].itertuples(False)
    ]
    return cells.assign(is_misfit=is_misfit)


def resolve_misfit(
    table: pd.DataFrame,
    cells: pd.DataFrame,
    *,
    group_variable: str,
    action: MisfitAction,
    threshold: float,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Run one round of the treatment.

    Args:
        table: The item table with the current estimates.
        cells: The result of `flag_misfit`.
        group_variable: The data's column of groups.
        action: Whether to try unique parameters before excluding a cell.
        threshold: The RMSD above which a cell misfits.

    Returns:
        The item table with new group-specific rows, and a decision for each treated cell, with
        `DECISION_COLUMNS` other than `round`. There are no decisions once every cell fits.
    """
    table = table.assign(
        group_by=table.get("group_by"),
        group=table.get("group"),
        **{PARAMETER_SET: get_parameter(table, PARAMETER_SET)},
        excluded=is_excluded(table),
    )
    item_names, levels = table["item"].to_numpy(), table["group"].map(format_level).to_numpy()
    is_specific, is_anchor_row = is_group_specific(table), is_anchor(table)
    set_numbers = get_parameter(table, PARAMETER_SET)
    set_number = int(np.nanmax(np.r_[0, set_numbers]))
    decisions, new_rows, replaced_rows = [], [], []
    for item, item_cells in _select_treatable_items(table, cells).groupby("item", sort=False):
        item_rows = np.flatnonzero(item_names == item)
        # The rows that each group uses now. An item has one row for each of its scales.
        current_rows, set_keys = {}, []
        for level in item_cells["level"]:
            specific_rows = item_rows[is_specific[item_rows] & (levels[item_rows] == level)]
            has_specific_rows = len(specific_rows) > 0
            current_rows[level] = (
                specific_rows if has_specific_rows else item_rows[~is_specific[item_rows]]
            )
            set_keys.append(_get_set_key(specific_rows, set_numbers))

        for _, sharing_cells in item_cells.groupby(np.array(set_keys)):
            # A group alone on parameters that were fitted to it cannot gain from new ones.
            first_row = current_rows[sharing_cells["level"].iloc[0]][0]
            can_improve = len(sharing_cells) > 1 or is_anchor_row[first_row]
            decision = UNIQUE if action == "free" and can_improve else EXCLUDED
            for similar_cells in _partition_misfit(sharing_cells, threshold):
                set_number += 1
                decisions += _list_decisions(similar_cells, decision)
                for level in similar_cells["level"]:
                    rows = current_rows[level]
                    replaced_rows += rows[is_specific[rows]].tolist()
                    new_rows += [(row, level, set_number, decision == EXCLUDED) for row in rows]

    if new_rows:
        added = _build_group_rows(table, new_rows, group_variable)
        table = pd.concat([table.drop(index=table.index[replaced_rows]), added], ignore_index=True)
        table = table.astype({"group_by": "str", "group": "str"})
    return table, pd.DataFrame(decisions, columns=DECISION_COLUMNS[1:])


def _select_treatable_items(table: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Return the administered cells of the items that have a cell to treat.

    The added columns are `level`, the group as the item table spells it, and `needs_treatment`.
    """
    cells = cells[cells["n"] > 0]
    levels = cells["group"].map(format_level)
    scales = cells["item"].map(table.groupby("item")["scale"].first())
    common_rmsd = cells["rmsd"].where(cells["status"] == COMMON)
    is_protected = common_rmsd.groupby([scales, levels]).rank("first") <= MIN_COMMON_ITEM_COUNT
    cells = cells.assign(level=levels, needs_treatment=cells["is_misfit"] & ~is_protected)
    return cells[cells["item"].isin(cells["item"][cells["needs_treatment"]])]


def _get_set_key(specific_rows: Ints, set_numbers: Floats) -> float:
    """Return a key that is equal for the groups that share an item's parameters."""
    if not len(specific_rows):
        return _COMMON_SET_KEY
    row = specific_rows[0]
    return float(set_numbers[row] if set_numbers[row] > 0 else -1 - row)


def _partition_misfit(cells: pd.DataFrame, threshold: float) -> Iterator[pd.DataFrame]:
    """Of the cells that share parameters, yield those to treat, in sets with similar MDs."""
    remaining = cells[cells["needs_treatment"]].sort_values("rmsd", ascending=False, kind="stable")
    is_minority = 2 * len(remaining) < len(cells)
    # One of several groups keeps the current parameters.
    remaining = remaining.iloc[: max(len(cells) - 1, 1)]
    while len(remaining):
        md, rmsd = remaining["md"].to_numpy(), remaining["rmsd"].to_numpy()
        # An MD gives the direction of the misfit only if it accounts for much of the RMSD.
        has_same_direction = md * np.sign(md[0]) > rmsd / 2
        is_similar = has_same_direction & has_same_direction[0] & (abs(md - md[0]) < threshold / 2)
        is_similar[0] = True
        yield remaining[is_similar]
        if not is_minority:
            # The worst group may bias the shared parameters for all the others, so refit first.
            return
        remaining = remaining[~is_similar]


def _list_decisions(cells: pd.DataFrame, decision: str) -> list[tuple[object, ...]]:
    """Return the rows of the decision table for cells that are treated together."""
    rows: list[tuple[object, ...]] = []
    for cell in cells.itertuples():
        shared_with = ""
        if decision == UNIQUE:
            shared_with = ", ".join(str(group) for group in cells["group"] if group != cell.group)
        rows.append((cell.item, cell.group, cell.rmsd, cell.md, cell.n, decision, shared_with))
    return rows


def _build_group_rows(
    table: pd.DataFrame, new_rows: list[tuple[int, str, int, bool]], group_variable: str
) -> pd.DataFrame:
    """Copy rows of `table` for groups, given each (source row, level, set number, is excluded)."""
    source_rows, levels, set_numbers, is_cell_excluded = map(list, zip(*new_rows, strict=True))
    rows = table.iloc[source_rows].assign(
        group_by=group_variable,
        group=levels,
        excluded=is_cell_excluded,
        **{PARAMETER_SET: np.where(is_cell_excluded, np.nan, set_numbers), ANCHOR: False},
    )
    rows.loc[rows["excluded"], list_estimated_columns(rows)] = np.nan
    return rows
