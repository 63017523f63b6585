"""Differences and averages of a result's rows, as new rows and a sparse contrast matrix."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.limits import check_limit
from proficio.numerics.arrays import Ints, Mask
from proficio.survey.columns import split_indices

SIZE_COLUMNS = ("n", "weighted_n")


class KeyValueIndex:
    """The distinct values of a key column, for lookup by value or by label in any letter case."""

    def __init__(self, column: pd.Series) -> None:
        self.name = column.name
        # Ordered values are sorted, since the first group may lack one. Text keeps its order.
        is_ordered = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind in "iufb"
        self.codes, values = pd.factorize(column, sort=is_ordered)
        self.labels = [format_code(value) for value in values.tolist()]

    def __contains__(self, value: object) -> bool:
        return format_code(value).casefold() in map(str.casefold, self.labels)

    def find_index(self, value: object) -> int:
        """Return the index of `value` in `labels`. An exact match wins over another letter case."""
        label = format_code(value)
        if label in self.labels:
            return self.labels.index(label)
        if value not in self:
            raise ProficioError(
                f"{self.name} has no value {value!r}. It has {format_values(self.labels)}."
            )
        return [each.casefold() for each in self.labels].index(label.casefold())

    def select_pairs(self, first: object, second: object, against: object) -> Ints:
        """Return the indices of each difference's minuend and subtrahend, shape (pair_count, 2)."""
        count = len(self.labels)
        if count < 2:
            raise ProficioError(f"{self.name} has only one value, so there is nothing to compare.")
        if first is not None:
            return np.array([[self.find_index(first), self.find_index(second)]])
        if against is not None:
            reference = self.find_index(against)
            return np.array([[index, reference] for index in range(count) if index != reference])
        _check_difference_count(count * (count - 1) // 2)
        return np.array([[later, earlier] for earlier, later in combinations(range(count), 2)])


def find_key(keys: Sequence[str], name: object) -> str | None:
    """Return the member of `keys` that `name` spells in any letter case, or None."""
    if not isinstance(name, str):
        return None
    return name if name in keys else {key.casefold(): key for key in keys}.get(name.casefold())


def format_labels(keys: pd.DataFrame, separator: str) -> list[str]:
    """Return one label for each row: its values joined by `separator`."""
    if not keys.shape[1]:
        return ["estimate"] * len(keys)
    rows = zip(*(column.tolist() for _, column in keys.items()), strict=True)
    return [separator.join(format_code(value) for value in row if pd.notna(value)) for row in rows]


def split_rows(rows: pd.DataFrame, keys: Sequence[str]) -> list[Ints]:
    """Return the indices of each set of rows that agree in `keys`, in order of appearance."""
    return split_indices(_factorize_rows(rows, keys))


def build_differences(
    rows: pd.DataFrame,
    keys: Sequence[str],
    values: KeyValueIndex,
    pairs: Ints,
    *,
    are_disjoint: bool,
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """Build the difference of each pair of values, wherever the other keys have both.

    Args:
        rows: The result's rows.
        keys: All its key columns.
        values: The index of the key column that is compared.
        pairs: Indices into `values`, shape (pair_count, 2).
        are_disjoint: Whether a pair's estimates use different students, so that sizes add up.

    Returns:
        The keys and sizes of the differences, and a matrix (difference_count, len(rows)).
    """
    block = _factorize_rows(rows, [key for key in keys if key != values.name])
    block_count = int(block.max()) + 1
    _check_difference_count(block_count * len(pairs))
    # The extra column takes the rows whose value is missing, which have the code -1.
    row_lookup = np.full((block_count, len(values.labels) + 1), -1)
    row_lookup[block, values.codes] = np.arange(len(rows))
    candidates = row_lookup[:, pairs]
    block_indices, pair_indices = np.nonzero((candidates >= 0).all(axis=2))
    if not len(pair_indices):
        raise ProficioError(f"No two values of {values.name} occur with the same other keys.")
    operands = candidates[block_indices, pair_indices]

    labels = np.array([f"({text})" if " - " in text else text for text in values.labels], object)
    differences = rows[list(keys)].iloc[operands[:, 0]].reset_index(drop=True)
    differences[values.name] = (
        labels[pairs[pair_indices, 0]] + " - " + labels[pairs[pair_indices, 1]]
    )
    for name in SIZE_COLUMNS:
        sizes = rows[name].to_numpy()[operands]
        differences[name] = sizes.sum(axis=1) if are_disjoint else sizes.max(axis=1)
    signs, indptr = np.tile([1.0, -1.0], len(operands)), 2 * np.arange(len(operands) + 1)
    matrix = sparse.csr_array((signs, operands.ravel(), indptr), shape=(len(operands), len(rows)))
    matrix.sum_duplicates()
    return differences, matrix


def build_averages(
    rows: pd.DataFrame, keys: Sequence[str], has_estimate: Mask
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """Build the unweighted mean of each set of estimates that agree in `keys`.

    Returns:
        The keys and sizes of the averages, and a matrix (average_count, len(rows)).
    """
    if not has_estimate.any():
        raise ProficioError("Every estimate is missing, so there is nothing to average.")
    blocks = [block[has_estimate[block]] for block in split_rows(rows, keys)]
    blocks = [block for block in blocks if len(block)]
    counts = np.array([len(block) for block in blocks])
    averages = rows[list(keys)].iloc[[block[0] for block in blocks]].reset_index(drop=True)
    for name in SIZE_COLUMNS:
        averages[name] = [rows[name].to_numpy()[block].sum() for block in blocks]
    shares, indptr = np.repeat(1 / counts, counts), np.r_[0, np.cumsum(counts)]
    matrix = sparse.csr_array((shares, np.concatenate(blocks), indptr), (len(blocks), len(rows)))
    return averages.assign(averaged=counts), matrix


def _factorize_rows(rows: pd.DataFrame, keys: Sequence[str]) -> Ints:
    if not keys:
        return np.zeros(len(rows), dtype=np.intp)
    return rows.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()


def _check_difference_count(count: int) -> None:
    check_limit("differences", count, "Compare with one value instead, by against=.")
