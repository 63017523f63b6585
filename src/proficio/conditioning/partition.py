"""Splitting a study into groups, each with only its own rows, columns and item parameters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from proficio.codebook import Variable
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import is_group_specific
from proficio.irt.item_rows import ItemTable
from proficio.numerics.arrays import Ints
from proficio.survey.columns import split_indices
from proficio.survey.design import Design
lazy from proficio.irt.item_groups import match_groups
lazy from proficio.irt.item_index import format_level


@dataclass(frozen=True)
class GroupPartition:
    """The groups of a study, sorted by their keys.

    Attributes:
        keys: One row for each group, with its values of the `by` variables.
        names: Each group's keys as text.
        row_indices: Each group's positions in the study's data.
    """

    keys: pd.DataFrame
    names: list[str]
    row_indices: list[Ints]


def partition_study(study: Study, by: tuple[str, ...]) -> GroupPartition:
    """Group the rows by the variables `by`. A row with a missing key is in no group."""
    if not by:
        return GroupPartition(pd.DataFrame({"group": ["all"]}), ["all"], [np.arange(len(study))])
    frame = study.select_columns(by)
    group_indices = frame.groupby(list(by), observed=True).ngroup().fillna(-1).to_numpy(np.intp)
    if group_indices.max() < 0:
        raise ProficioError(f"{format_values(by)} is missing in every row, so there are no groups.")
    row_indices = split_indices(group_indices + 1)[1:]
    keys = frame.iloc[[rows[0] for rows in row_indices]].reset_index(drop=True)
    names = [" / ".join(map(format_level, key)) for key in keys.itertuples(index=False)]
    return GroupPartition(keys, names, row_indices)


def select_columns(study: Study, items: pd.DataFrame, variables: Iterable[str]) -> Study:
    """Return the study with only `items`, `variables`, and the design without its replicates."""
    index = study.variables
    items = items.assign(
        item=[index.find(name) if name in index else name for name in items["item"]]
    )
    item_columns = [name for name in items["item"] if name in index]
    if not item_columns:
        raise ProficioError(
            f"The data has no column for any item, such as {format_values(items['item'], 3)}. "
            "Check that the item table belongs to the data."
        )
    design = Design(
        weight=study.design.weight,
        strata=study.design.strata,
        psu=study.design.psu,
        sample=study.design.sample,
        # These models report no standard errors, so a stratum may have a single PSU.
        single_psu="center" if study.design.single_psu == "error" else study.design.single_psu,
    )
    table = ItemTable.from_frame(items)
    items = match_groups(table, study.data, study.codebook, is_subset=study.is_subset).frame
    group_variables = items["group_by"][is_group_specific(items)] if "group_by" in items else ()
    columns = list(
        dict.fromkeys(
            [*item_columns, *variables, *map(index.find, group_variables), *design.columns]
        )
    )
    # `data` has no missing codes in the items, so each group need not search them again.
    data, item_names, codebook = study.data, set(item_columns), {}
    for name in columns:
        entry = study.codebook.get(name, Variable())
        if name in study.codebook or study.missing:
            missing = () if name in item_names else (*entry.missing, *study.missing)
            codebook[name] = replace(entry, missing=missing)
    selection = Study(
        # Indexing by a list would copy the columns of every country at once.
        pd.DataFrame({name: data[name] for name in columns}, copy=False),
        items=items,
        scales=study.scales,
        design=design,
        codebook=codebook,
    )
    # The item groups are matched above, so callers may remove all the rows of one.
    return selection.replace(is_subset=True)


def select_group_rows(study: Study, row_indices: Ints) -> Study:
    """Return some rows, with the common item parameters and those of the rows' own groups."""
    data, items = _select_data_rows(study, row_indices), study.items
    assert items is not None
    is_specific = is_group_specific(items)
    if not is_specific.any():
        return study.replace(data=data)
    present_levels = {
        (variable, format_level(level))
        for variable in items["group_by"][is_specific].unique()
        for level in data[study.variables.find(variable)].unique()
    }
    is_present = [
        (variable, format_level(level)) in present_levels
        for variable, level in zip(items["group_by"], items["group"], strict=True)
    ]
    # An item without common parameters keeps all its rows, so that the fit reports any response
    # that has no parameters.
    has_common_row = items["item"].isin(items["item"][~is_specific]).to_numpy()
    return study.replace(data=data, items=items[~is_specific | ~has_common_row | is_present])


def _select_data_rows(study: Study, row_indices: Ints) -> pd.DataFrame:
    """Return rows of the data with one block for each NumPy dtype, so in another column order.

    Every use of a frame costs time for each block, and `select_columns` leaves one per column.
    """
    frames = []
    for dtype, columns in study.cache.get_or_compute(
        "arrays", lambda: _group_arrays(study)
    ).items():
        taken = {name: array.take(row_indices) for name, array in columns.items()}
        if dtype is None:
            frames.append(pd.DataFrame(taken, copy=False))
        else:
            block = np.array(list(taken.values())).T
            frames.append(pd.DataFrame(block, columns=list(taken), dtype=dtype, copy=False))
    return pd.concat(frames, axis=1)


def _group_arrays(study: Study) -> dict[np.dtype | None, dict[str, Any]]:
    """Return the columns' arrays by dtype and name. Extension arrays have the key None."""
    arrays: dict[np.dtype | None, dict[str, Any]] = {}
    for name, column in study.data.items():
        if isinstance(column.dtype, np.dtype):
            arrays.setdefault(column.dtype, {})[str(name)] = column.to_numpy()
        else:
            arrays.setdefault(None, {})[str(name)] = column.array
    return arrays
