"""Sums over the rows of an array by an integer group index."""

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csc_array

from proficio.numerics.arrays import Floats, Ints

# Up to this many columns, one pass for each is faster than building a sparse matrix.
_MAX_BINCOUNT_COLUMNS = 4


def sum_by_group(
    group_index: Ints, values: NDArray[np.number | np.bool], group_count: int
) -> Floats:
    """Sum `values` (row_count, ...) by `group_index`, giving shape (group_count, ...).

    Every index must be in `range(group_count)`.
    """
    row_count = len(group_index)
    columns = values.reshape(row_count, -1)
    if 0 < columns.shape[1] <= _MAX_BINCOUNT_COLUMNS:
        sums = [np.bincount(group_index, column, group_count) for column in columns.T]
        return np.array(sums, float).T.reshape(group_count, *values.shape[1:])
    membership = csc_array(
        (np.ones(row_count), group_index, np.arange(row_count + 1)), shape=(group_count, row_count)
    )
    return (membership @ columns).reshape(group_count, *values.shape[1:])
