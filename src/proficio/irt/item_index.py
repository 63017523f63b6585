"""Maps each response to the parameters that apply to it and the scales that it measures.

A *version* is one set of an item's parameters: the common one, or that of one group.
A *site* is a direction in the space of scales: first each scale, then each weighted sum of scales
that some item measures.
A *pattern* is one combination of levels of the item table's `group_by` variables.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import (
    format_items,
    get_parameter,
    has_item,
    has_parameters,
    is_excluded,
    is_group_specific,
    is_on_scales,
    is_restored,
    list_parameter_columns,
)
from proficio.irt.item_rows import ItemRows, ItemTable, build_text_column
from proficio.irt.probabilities import ItemParameters
from proficio.irt.responses import ResponsesByItem
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints, Mask

NO_VERSION = -1
_INDEXED_COLUMNS = ("item", "scale", "loading", "group_by", "group", "excluded")


@dataclass(frozen=True)
class ItemIndex:
    """The items of a model, with their versions and sites.

    Attributes:
        item_names: The data's column for each item.
        table: The item table that is indexed.
        row_of_version: The first row of `table` for each version, shape (version_count,).
        item_of_version: Shape (version_count,).
        site_of_item: Shape (item_count,).
        loadings: The weight of each scale in each site, shape (site_count, scale_count).
        pattern_of_person: Shape (person_count,).
        version_of_pattern: Shape (pattern_count, item_count), with `NO_VERSION` where the
            pattern's responses to the item are not used.
        is_unlisted: Where the item table has no row for the pattern, not even an excluding one.
            Shape (pattern_count, item_count).
    """

    item_names: tuple[str, ...]
    table: ItemTable
    row_of_version: Ints
    item_of_version: Ints
    site_of_item: Ints
    loadings: Floats
    pattern_of_person: Ints
    version_of_pattern: Ints
    is_unlisted: Mask

    @cached_property
    def version_table(self) -> ItemTable:
        """The item table's row for each version."""
        is_every_row = len(self.row_of_version) == len(self.table)
        return self.table if is_every_row else self.table.select_rows(self.row_of_version)

    @cached_property
    def parameters(self) -> ItemParameters:
        """The parameters of every version. `build_parameters` also checks them."""
        return ItemParameters.from_table(self.version_table)

    def has_same_keys(self, table: ItemTable) -> bool:
        """Whether `table` shares the arrays of all key columns with the indexed table."""
        new, old = table.arrays, self.table.arrays
        return all(new.get(name) is old.get(name) for name in _INDEXED_COLUMNS)

    def append_scales(self, count: int) -> ItemIndex:
        """Return the index with `count` more scales, which no item measures."""
        scale_count = self.loadings.shape[1]
        combined = np.pad(self.loadings[scale_count:], ((0, 0), (0, count)))
        return replace(
            self,
            site_of_item=self.site_of_item + count * (self.site_of_item >= scale_count),
            loadings=np.vstack([np.eye(scale_count + count), combined]),
        )

    def check_coverage(self, responses: ResponsesByItem) -> None:
        """Reject responses to which no row of the item table applies."""
        for item in np.flatnonzero(self.is_unlisted.any(axis=0)).tolist():
            person_indices, _ = responses.get_item_responses(item)
            unlisted_count = self.is_unlisted[self.pattern_of_person[person_indices], item].sum()
            if unlisted_count:
                raise ProficioError(
                    f"Item {self.item_names[item]} has rows for some groups only, but "
                    f"{unlisted_count:,} students outside them answered it. Add a row without a "
                    "group, or mark their group as excluded."
                )

    def build_parameters(self) -> ItemParameters:
        """Return the parameters of every version, which must be complete."""
        is_incomplete = ~has_parameters(self.version_table)
        if is_incomplete.any():
            names = format_items(self.version_table, is_incomplete)
            raise ProficioError(
                f"Item {names} lacks parameters that its model needs. Fill them in, remove the "
                "item, or estimate them with pf.calibrate and use the result's .study."
            )
        return self.parameters

    def compute_max_scores(self, parameters: ItemParameters) -> Ints:
        """Return, for each item, the highest score that all its versions allow."""
        max_scores = np.full(len(self.item_names), np.iinfo(np.int32).max)
        np.minimum.at(max_scores, self.item_of_version, parameters.step_counts)
        return max_scores


def format_level(value: object) -> str:
    """Return a group's level as text, which is the same for 40, 40.0 and '40'."""
    text = str(value).strip()
    integer_text = text.removesuffix(".0")
    return integer_text if integer_text.lstrip("-").isdigit() else text


def match_items_to_columns(
    table: ItemTable, names: CaseInsensitiveIndex, scales: Sequence[str], required: bool
) -> tuple[ItemTable, dict[str, str]]:
    """Spell the items as the data's columns.

    Args:
        table: An item table.
        names: The data's columns.
        scales: The scales in use.
        required: Remove the items that have no column, and require one item on each of `scales`.

    Returns:
        The table, and the items of `scales` that have no column, each with a reason.
    """
    items, row_scales = table["item"].tolist(), table["scale"].tolist()
    has_column = np.array([name in names for name in items], bool)
    spellings = [names.find(name) if name in names else name for name in items]
    if spellings != items:
        table = table.with_columns({"item": build_text_column(spellings)})
    absent_items = compress(items, ~has_column & is_on_scales(table, scales))
    reasons = dict.fromkeys(absent_items, "item not in the data")
    if not required:
        return table, reasons
    measured_scales = set(compress(row_scales, has_column))
    for scale in scales:
        if scale not in measured_scales:
            raise ProficioError(
                f"The data has no column for any item of {scale!r}, such as "
                f"{format_values(table['item'][table['scale'] == scale], 3)}. Check that the item "
                "table belongs to this data."
            )
    return table.select_rows(has_column), reasons


def select_scales(table: ItemTable, scales: Sequence[str]) -> ItemTable:
    """Return the rows of `scales`, whose items must not measure any other scale."""
    is_selected = is_on_scales(table, scales)
    is_shared = has_item(table, table["item"][is_selected]) & ~is_selected
    if is_shared.any():
        other_scales = dict.fromkeys(table["scale"][is_shared])
        raise ProficioError(
            f"Item {format_items(table, is_shared)} also measures "
            f"{format_values(other_scales)}. Fit those scales together: "
            f"'{' + '.join([*scales, *other_scales])} ~ ...'."
        )
    return table.select_rows(is_selected)


def build_item_index(
    table: ItemTable,
    scales: Sequence[str],
    get_column: Callable[[str], pd.Series],
    person_count: int,
) -> ItemIndex:
    """Index an item table.

    Args:
        table: The rows of `scales`, after `match_groups`.
        scales: The scales, in the order of the model.
        get_column: Returns the persons' values of a `group_by` variable.
        person_count: The length of those columns.
    """
    index_of_item: dict[str, int] = {}
    names = table["item"].tolist()
    item_of_row = np.array([index_of_item.setdefault(name, len(index_of_item)) for name in names])
    scale_of_row = [scales.index(scale) for scale in table["scale"].tolist()]
    item_loadings = np.zeros((len(index_of_item), len(scales)))
    item_loadings[item_of_row, scale_of_row] = get_parameter(table, "loading", 1.0)
    sites = {tuple(axis): site for site, axis in enumerate(np.eye(len(scales)).tolist())}
    site_of_item = np.array(
        [sites.setdefault(tuple(row), len(sites)) for row in item_loadings.tolist()]
    )
    is_distinct = np.ones(len(table), bool)
    if ((item_loadings != 0).sum(axis=1) > 1).any():
        is_distinct = _find_distinct_rows(table)
    rows, item_of_row = table.select_rows(is_distinct), item_of_row[is_distinct]
    is_used = ~is_excluded(rows)
    pattern_of_person, row_of_pattern = _assign_rows(rows, item_of_row, get_column, person_count)
    has_row = row_of_pattern >= 0
    version_of_row = np.where(is_used, is_used.cumsum() - 1, NO_VERSION)
    return ItemIndex(
        item_names=tuple(index_of_item),
        table=table,
        row_of_version=is_distinct.nonzero()[0][is_used],
        item_of_version=item_of_row[is_used],
        site_of_item=site_of_item,
        loadings=np.array(list(sites)),
        pattern_of_person=pattern_of_person,
        version_of_pattern=np.where(has_row, version_of_row[row_of_pattern], NO_VERSION),
        is_unlisted=np.zeros_like(has_row) if is_restored(table) else ~has_row,
    )


def _assign_rows(
    table: ItemTable,
    item_of_row: Ints,
    get_column: Callable[[str], pd.Series],
    person_count: int,
) -> tuple[Ints, Ints]:
    """Find the persons' patterns, and the row of `table` that applies to each pattern and item.

    Returns:
        Shapes (person_count,) and (pattern_count, item_count); the rows are -1 where none applies.
    """
    is_specific = is_group_specific(table)
    pattern_of_person = np.zeros(person_count, dtype=np.intp)
    row_of_pattern = np.full((1, item_of_row.max(initial=-1) + 1), -1)
    row_of_pattern[0, item_of_row[~is_specific]] = np.flatnonzero(~is_specific)
    if not is_specific.any():
        return pattern_of_person, row_of_pattern
    has_group_row = np.zeros(row_of_pattern.shape, bool)
    variables, groups = table["group_by"], table["group"].tolist()
    for variable in dict.fromkeys(variables[is_specific]):
        # Split the patterns so far by the levels of this variable.
        level_of_person, levels = pd.factorize(get_column(variable), use_na_sentinel=False)
        pattern_of_person, codes = pd.factorize(pattern_of_person * len(levels) + level_of_person)
        parent, level_of_pattern = np.divmod(codes, len(levels))
        row_of_pattern, has_group_row = row_of_pattern[parent], has_group_row[parent]
        pattern_levels = np.array([format_level(level) for level in levels])[level_of_pattern]
        for row in np.flatnonzero(variables == variable):
            cells = pattern_levels == format_level(groups[row]), item_of_row[row]
            if has_group_row[cells].any() and not is_restored(table):
                raise ProficioError(
                    f"Item {table['item'][row]} has rows by {variable!r} and by another "
                    "variable that apply to the same students. Group by one variable that "
                    "combines both."
                )
            row_of_pattern[cells], has_group_row[cells] = row, True
    return pattern_of_person, row_of_pattern


def find_version_indices(table: ItemRows, versions: ItemRows) -> Ints:
    """Return the row in `versions` of each row of an item table, or `NO_VERSION`."""

    def list_keys(frame: ItemRows) -> list[tuple[str, ...]]:
        columns = [map(str, frame[name].tolist()) for name in _list_key_columns(frame)]
        return list(zip(*columns, strict=True))

    version_of_key = {key: version for version, key in enumerate(list_keys(versions))}
    return np.array([version_of_key.get(key, NO_VERSION) for key in list_keys(table)])


def _list_key_columns(table: ItemRows) -> list[str]:
    """Return the columns that identify a version."""
    return ["item", "group_by", "group"] if "group_by" in table else ["item"]


def _find_distinct_rows(table: ItemTable) -> Mask:
    """Mark the first row of each version. An item has one row for each of its scales."""
    keys = _list_key_columns(table)
    names = ["model", "D", *list_parameter_columns(table)]
    parameter_columns = [name for name in names if name in table]
    distinct_rows = table.frame.drop_duplicates([*keys, *parameter_columns])
    conflicting_items = distinct_rows["item"][distinct_rows.duplicated(keys)]
    if len(conflicting_items):
        raise ProficioError(
            f"Item {format_values(conflicting_items.unique())} has different parameters on its "
            "two scales. It measures their sum, so repeat its parameters, and weight the scales "
            "with 'loading'."
        )
    return np.isin(np.arange(len(table)), distinct_rows.index)
