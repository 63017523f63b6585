"""`calibrate(tie=)`: which parameters of which items are equal."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import (
    STEP_NUMBER,
    TESTLET_PARAMETERS,
    count_steps,
    get_families,
    get_parameter,
    is_group_specific,
)
from proficio.irt.item_rows import ItemTable
from proficio.names import CaseInsensitiveIndex

# A column of the item table, one list of items, or several such lists.
type TiedItems = str | Sequence[str] | Sequence[Sequence[str]]
type TieOption = TiedItems | Mapping[str, TiedItems] | Sequence[Tie] | None
# A row of the item table, and the column of one of its parameters.
type ParameterCell = tuple[int, str]

PARAMETER_PATTERN = re.compile("|".join([f"[abc](?:{STEP_NUMBER})?", *TESTLET_PARAMETERS]))
_PARAMETER_NAMES = f"a, b, c, b1, b2, ..., a1, ..., c1, ..., {', '.join(TESTLET_PARAMETERS)}"


@dataclass(frozen=True)
class Tie:
    """One rule of `tie=`, which has either a `column` or `members`.

    Attributes:
        parameter: The parameter's column, or None for every parameter of the item's family.
        column: An item property. The items with one value of it are tied.
        members: The tied items, each as `item` or `item.parameter`.
    """

    parameter: str | None
    column: str | None = None
    members: tuple[str, ...] = ()


@dataclass(frozen=True)
class TiedSet:
    """Rows of the item table, with the parameter of each that is tied, or None for all.

    A set from an item property skips the items that lack the parameter.
    """

    rows: tuple[int, ...]
    parameters: tuple[str | None, ...]
    is_by_property: bool

    @property
    def ties_all_parameters(self) -> bool:
        return self.parameters[0] is None


def parse_ties(tie: TieOption) -> tuple[Tie, ...]:
    """Convert any form of the argument `tie`."""
    if tie is None:
        return ()
    if isinstance(tie, list | tuple) and all(isinstance(rule, Tie) for rule in tie):
        return cast("tuple[Tie, ...]", tuple(tie))
    if not isinstance(tie, Mapping):
        return tuple(_parse_tied_items(None, cast("TiedItems", tie)))
    return tuple(
        rule
        for names, items in tie.items()
        for name in re.split(r"[\s,+]+", str(names).strip())
        for rule in _parse_tied_items(validate_parameter_name("tie", name), items)
    )


def validate_parameter_name(argument: str, name: str) -> str:
    """Return the item table's column for the parameter `name` in `argument`."""
    if not PARAMETER_PATTERN.fullmatch(column := str(name).strip().lower()):
        raise ProficioError(
            f"{argument} has the parameter {name!r}. Use one of {_PARAMETER_NAMES}."
        )
    return column


def split_member(member: str, item_names: CaseInsensitiveIndex) -> tuple[str, str | None]:
    """Return the item and the parameter of `item.parameter`, or the item and None."""
    item, _, parameter = member.rpartition(".")
    if member not in item_names and item and PARAMETER_PATTERN.fullmatch(parameter.lower()):
        return item_names.find(item), parameter.lower()
    return item_names.find(member), None


def find_item_property(table: ItemTable, name: str, argument: str) -> pd.Series:
    """Return the column that `argument` names, with blank text as missing."""
    columns = CaseInsensitiveIndex(table.columns, "column")
    if not isinstance(name, str) or name not in columns:
        raise ProficioError(
            f"{argument} must name a column of the item table; got {name!r}. The table has "
            f"{format_values(table.columns, 20)}."
        )
    column = table.get_series(columns.find(name))
    return column.where(column.astype("str").str.strip() != "")


def resolve_ties(
    table: ItemTable, ties: Sequence[Tie], dropped_items: Iterable[str] = ()
) -> list[TiedSet]:
    """Return the sets of at least two common rows. Members in `dropped_items` are skipped."""
    if not ties:
        return []
    is_common = ~is_group_specific(table)
    rows = np.flatnonzero(is_common)[~pd.Index(table["item"][is_common]).duplicated()]
    row_of_item = dict(zip(table["item"][rows], rows.tolist(), strict=True))
    item_names = CaseInsensitiveIndex([*row_of_item, *dropped_items], "item")
    tied_sets = []
    for tie in ties:
        if tie.column is not None:
            labels = find_item_property(table, tie.column, "tie").iloc[rows]
            sets = labels.groupby(labels.to_numpy(), sort=False).indices.values()
            if all(len(indices) < 2 for indices in sets):
                raise ProficioError(f"tie={tie.column!r} ties nothing: no two items share a value.")
            cells = [[(int(row), tie.parameter) for row in rows[indices]] for indices in sets]
        else:
            members = [split_member(member, item_names) for member in tie.members]
            names = [name or tie.parameter for _, name in members]
            if None in names and any(names):
                raise ProficioError(
                    f"tie mixes whole items and single parameters in {format_values(tie.members)}. "
                    "Write each as item.parameter, or none of them."
                )
            pairs = zip(members, names, strict=True)
            cells = [
                [(row_of_item[item], name) for (item, _), name in pairs if item in row_of_item]
            ]
        tied_sets += [
            TiedSet(
                tuple(row for row, _ in each),
                tuple(name for _, name in each),
                is_by_property=tie.column is not None,
            )
            for each in cells
            if len(each) > 1
        ]
    return tied_sets


def list_row_parameters(table: ItemTable) -> list[list[str]]:
    """Return the parameters that each row of a complete table has, with steps as b1..bk."""
    families, step_counts = get_families(table), count_steps(table)
    has_value = {name: ~np.isnan(get_parameter(table, name)) for name in TESTLET_PARAMETERS}
    parameters = []
    for row, step_count in enumerate(step_counts.tolist()):
        family = families[row]
        letters = "ac" if family.has_step_slopes else "b"
        names = [f"{letter}{step + 1}" for letter in letters for step in range(step_count)]
        names += ["a"] * (not family.has_step_slopes) + ["c"] * family.has_guessing
        parameters.append(names + [name for name in TESTLET_PARAMETERS if has_value[name][row]])
    return parameters


def list_equal_cells(
    table: ItemTable, tied_set: TiedSet, row_parameters: list[list[str]]
) -> list[list[ParameterCell]]:
    """Expand a tied set into lists of equal parameters. A letter stands for all its steps."""
    expanded = []
    for row, parameter in zip(tied_set.rows, tied_set.parameters, strict=True):
        names = [
            name
            for name in row_parameters[row]
            if (
                name not in TESTLET_PARAMETERS
                if parameter is None
                else parameter in (name, name.rstrip("0123456789"))
            )
        ]
        if not names and tied_set.is_by_property:
            continue
        if not names:
            raise ProficioError(
                f"tie names the parameter {parameter} of item {table['item'][row]}, which has "
                f"only {format_values(row_parameters[row])}."
            )
        expanded.append([(row, name) for name in names])
    # Slopes, thresholds and guessing are on different scales, so only one kind can be equal.
    kinds = {tuple(re.sub(r"\d+", "#", name) for _, name in cells) for cells in expanded}
    if not expanded:
        return []
    rows = table.frame.iloc[[cells[0][0] for cells in expanded]]
    is_other_model = tied_set.ties_all_parameters and len(rows.drop_duplicates(["model", "D"])) > 1
    if len(kinds) > 1 or is_other_model:
        descriptions = [
            f"{item} ({model}: {' '.join(name for _, name in cells)})"
            for item, model, cells in zip(rows["item"], rows["model"], expanded, strict=True)
        ]
        raise ProficioError(
            f"tie needs the same kind and number of parameters in each item, and whole items need "
            f"the same model and D; got {format_values(descriptions)}."
        )
    return [list(cells) for cells in zip(*expanded, strict=True) if len(cells) > 1]


def _parse_tied_items(parameter: str | None, items: TiedItems) -> list[Tie]:
    if isinstance(items, str):
        return [Tie(parameter, column=items)]
    try:
        entries: list[Any] = list(items)
        is_flat = all(isinstance(entry, str) for entry in entries)
        member_lists = [entries] if is_flat and entries else entries
        ties = [Tie(parameter, members=tuple(members)) for members in member_lists]
        is_valid = is_flat or not any(isinstance(entry, str) for entry in entries)
    except TypeError:
        ties, is_valid = [], False
    if not is_valid or any(
        len(set(map(str, tie.members))) < 2
        or not all(isinstance(name, str) for name in tie.members)
        for tie in ties
    ):
        raise ProficioError(
            "tie takes a column of the item table, or lists of at least two items, such as "
            f"[['q1_pre', 'q1_post']]; got {items!r}."
        )
    return ties
