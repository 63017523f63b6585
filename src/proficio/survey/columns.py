"""The columns of a design as arrays: validated weights, and keys as integer indices."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.io.numeric_columns import convert_to_floats
from proficio.numerics.arrays import Floats, Ints

_INFINITY_BITS = np.float64(np.inf).view(np.uint64)


def read_weight_column(data: pd.DataFrame, name: str) -> Floats:
    """Return a column of weights, with NaN where it is empty. A float column is not copied.

    Raises:
        ProficioError: If a weight is not a number, or is negative or infinite.
    """
    weights = convert_to_floats(data[name], f"Weight {name!r}")
    # One pass suffices for valid weights: as unsigned integers, the bit patterns of negative
    # numbers and NaN are greater than that of infinity.
    if weights.view(np.uint64).max(initial=0) < _INFINITY_BITS:
        return weights
    invalid_rows = np.flatnonzero((weights < 0) | np.isinf(weights))
    if len(invalid_rows):
        raise ProficioError(
            f"Weight {name!r} is negative or infinite ({format_values(weights[invalid_rows], 3)}) "
            f"in row {format_values(invalid_rows + 1, 3)}. Correct it or leave those rows out."
        )
    return weights


def factorize_column(data: pd.DataFrame, name: str | None) -> tuple[Ints, list[str]]:
    """Return each row's index into a column's sorted values (-1 if empty), and those as text.

    If `name` is None, all rows have the one value "".
    """
    if name is None:
        return np.zeros(len(data), dtype=np.intp), [""]
    index, values = pd.factorize(data[name], sort=True)
    return index, [format_code(value) for value in values.tolist()]


def factorize_keys(keys: Ints) -> tuple[Ints, Ints]:
    """Return each key's index into the sorted distinct keys, and those. No key is negative."""
    if keys.max(initial=0) > len(keys):
        return pd.factorize(keys, sort=True)
    is_present = np.bincount(keys) > 0  # several times faster than hashing
    return (np.cumsum(is_present) - 1)[keys], np.flatnonzero(is_present)


def convert_to_slice(rows: Ints) -> Ints | slice:
    """Return `rows` as a slice if they are consecutive, so that indexing makes no copy."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return slice(int(rows[0]), int(rows[-1]) + 1)
    return rows


def take_from_columns(columns: Sequence[Floats], rows: Ints) -> Floats:
    """Return a new array of each column's values in `rows`, shape (len(columns), len(rows))."""
    if isinstance(selection := convert_to_slice(rows), slice):
        return np.array([column[selection] for column in columns])
    values = np.empty((len(columns), len(rows)))
    for column, destination in zip(columns, values, strict=True):
        column.take(rows, out=destination, mode="clip")  # "raise" would buffer the output
    return values


def split_indices(codes: Ints, min_code_count: int = 0) -> list[Ints]:
    """Return, for each code from 0, the increasing indices at which `codes` has it."""
    counts = np.bincount(codes, minlength=min_code_count)
    # NumPy sorts 16-bit keys by radix sort, in linear time.
    keys = codes.astype(np.uint16) if len(counts) < 2**16 else codes
    return np.split(np.argsort(keys, kind="stable"), np.cumsum(counts)[:-1])
