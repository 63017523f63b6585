"""The partition of a study's rows by the values of grouping variables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.limits import check_limit
from proficio.numerics.arrays import Ints, Mask
from proficio.survey.columns import factorize_keys
lazy from proficio.analysis.engine.variants import get_active_variant

MAX_FRACTIONAL_GROUPS = 1_000
_MIN_CONTINUOUS_VALUES = 20


@dataclass(frozen=True)
class GroupIndex:
    """The groups of an analysis.

    Attributes:
        keys: One row for each group, and one column for each grouping variable.
        codes: Each row's group, or -1. There is one array for each PV if a grouping variable
            varies by PV, and otherwise a single array.
        by: The grouping variables.
        key_codes: Each group's index in the categories of each of `by`, or -1.
        domain: If given, the condition that a row must satisfy to be in a group.
    """

    keys: pd.DataFrame
    codes: list[Ints]
    by: Sequence[AnalysisVariable]
    key_codes: Ints
    domain: AnalysisVariable | None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def varies_by_pv(self) -> bool:
        return len(self.codes) > 1

    def locate_rows(self, pv_index: int) -> Ints:
        """Return each row's group for one PV, or -1, under the weights of the active variant."""
        codes = self.codes[pv_index if self.varies_by_pv else 0]
        has_calls = any(each.calls for each in (*self.by, self.domain) if each is not None)
        if not has_calls or get_active_variant() is None:
            return codes
        # Number the groups' distinct keys one variable at a time, and give each row its key's.
        group_keys = np.zeros(len(self), np.intp)
        row_keys: Ints = np.zeros(len(codes), np.intp)
        is_member = _select_domain(self.domain, pv_index, len(codes))
        for variable, group_codes in zip(self.by, self.key_codes.T, strict=True):
            stride, row_codes = len(variable.categories.values) + 1, variable.get_codes(pv_index)
            distinct, group_keys = np.unique(
                group_keys * stride + group_codes + 1, return_inverse=True
            )
            combined = row_keys * stride + row_codes + 1
            row_keys = _locate_keys(combined, distinct)
            is_member &= (row_keys >= 0) & (row_codes >= 0)
        return np.where(is_member, row_keys, -1)  # the groups are sorted by their keys

    def format_name(self, group: int) -> str:
        """Return a group's name for messages, such as `country B, sex girl`."""
        values = ((name, column.iloc[group]) for name, column in self.keys.items())
        return ", ".join(f"{name} {format_code(key)}" for name, key in values if pd.notna(key))


def build_group_index(
    by: Sequence[AnalysisVariable],
    row_count: int,
    pv_count: int,
    sample_column: str | None = None,
    domain: AnalysisVariable | None = None,
) -> GroupIndex:
    """Index the combinations of values that occur, in the order of the variables' values.

    A value of the first variable, or of `sample_column`, gets an empty group if all its rows lack
    the other variables. A country is therefore never omitted from a table without notice.
    """
    varies_by_pv = any(each.varies_by_pv for each in (*by, domain) if each is not None)
    partition_count = pv_count if varies_by_pv else 1
    masks = [_select_domain(domain, index, row_count) for index in range(partition_count)]
    if not by:
        codes: list[Ints] = [mask.astype(np.intp) - 1 for mask in masks]
        return GroupIndex(
            pd.DataFrame(index=range(1)), codes, by, np.zeros((1, 0), np.intp), domain
        )
    for variable in by:
        validate_discrete(variable)
    row_groups, key_codes = _factorize_combinations(by, masks)
    for position, variable in enumerate(by):
        if len(by) > 1 and (position == 0 or variable.canonical_name == sample_column):
            all_codes = np.arange(len(variable.categories.values))
            if domain is not None:
                all_codes = all_codes[np.isin(all_codes, variable.get_codes(0)[masks[0]])]
            unused_codes = np.setdiff1d(all_codes, key_codes[:, position])
            empty_groups = np.full((len(unused_codes), len(by)), -1)
            empty_groups[:, position] = unused_codes
            key_codes = np.vstack([key_codes, empty_groups])

    order = np.lexsort(key_codes.T[::-1])
    has_group = row_groups >= 0
    row_groups[has_group] = np.argsort(order)[row_groups[has_group]]
    keys = {
        variable.name: pd.Series(variable.categories.values).reindex(codes).reset_index(drop=True)
        for variable, codes in zip(by, key_codes[order].T, strict=True)
    }
    partitions = np.split(row_groups, partition_count)
    return GroupIndex(pd.DataFrame(keys), partitions, by, key_codes[order], domain)


def _locate_keys(keys: Ints, distinct: Ints) -> Ints:
    """Return each key's index in the sorted, nonnegative `distinct`, or -1."""
    if distinct[-1] > len(keys):
        return pd.Index(distinct).get_indexer(keys)
    table = np.full(distinct[-1] + 3, -1)  # the two ends take the keys that are out of range
    table[distinct + 1] = np.arange(len(distinct))
    return table.take(keys + 1, mode="clip")


def _select_domain(domain: AnalysisVariable | None, pv_index: int, row_count: int) -> Mask:
    if domain is None:
        return np.ones(row_count, dtype=bool)
    return domain.to_floats()[pv_index if domain.varies_by_pv else 0] == 1


def _factorize_combinations(
    by: Sequence[AnalysisVariable], masks: Sequence[Mask]
) -> tuple[Ints, Ints]:
    """Number the combinations of values that occur.

    Returns:
        Each row's combination or -1, shape (partition_count * row_count,), and the category codes
        of each combination, shape (combination_count, variable_count).
    """
    stacked_codes = [
        np.concatenate([variable.get_codes(index) for index in range(len(masks))])
        for variable in by
    ]
    is_complete = np.logical_and.reduce(
        [np.concatenate(masks), *(codes >= 0 for codes in stacked_codes)]
    )
    combination: Ints = np.zeros(int(is_complete.sum()), dtype=np.intp)
    key_codes = np.zeros((1, 0), dtype=np.intp)
    for codes, variable in zip(stacked_codes, by, strict=True):
        value_count = max(len(variable.categories.values), 1)
        combination, pairs = factorize_keys(combination * value_count + codes[is_complete])
        key_codes = np.column_stack([key_codes[pairs // value_count], pairs % value_count])
        check_limit(
            "groups",
            len(key_codes),
            f"Is {format_values(each.name for each in by)} an id or a continuous variable? "
            "Group it first, as in 'age >= 30'.",
        )
    row_groups = np.full(len(is_complete), -1)
    row_groups[is_complete] = combination
    return row_groups, key_codes


def validate_discrete(variable: AnalysisVariable) -> None:
    """Reject a continuous variable, which would make about one group for each row."""
    codes, values = variable.categories
    if values.dtype.kind != "f" or len(values) <= _MIN_CONTINUOUS_VALUES:
        return
    has_fractions = bool((values % 1 != 0).any())
    pvs_per_value = sum(np.bincount(pv + 1, minlength=len(values) + 1)[1:] > 0 for pv in codes)
    is_mostly_unique = variable.varies_by_pv and np.mean(pvs_per_value == 1) > 0.5
    if is_mostly_unique or (has_fractions and len(values) > MAX_FRACTIONAL_GROUPS):
        over_pvs = f" over {len(codes)} plausible values" if variable.varies_by_pv else ""
        alternative = f" or 'ntile({variable.name}, 4)'"
        alternative += ", or use pf.levels" if variable.scales else ""
        raise ProficioError(
            f"{variable.name!r} is continuous: it has {len(values):,} distinct values{over_pvs}, "
            f"too many to be groups. Group it first, as in '{variable.name} >= "
            f"{np.median(values):.4g}'{alternative}."
        )
