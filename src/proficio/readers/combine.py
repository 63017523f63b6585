"""Joining and stacking raw tables, with their codebooks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable, format_code
from proficio.data.join import match_rows
from proficio.errors import ProficioError
from proficio.io.raw_table import RawTable
from proficio.numerics.arrays import Ints


def merge_tables(
    left: RawTable, right: RawTable, keys: Sequence[str], description: str
) -> tuple[RawTable, list[str]]:
    """Left-join the columns that only `right` has.

    Args:
        left: The table whose rows are kept.
        right: A table with at most one row for each key.
        keys: The key columns, in any letter case.
        description: Names `right` in messages.

    Returns:
        The joined table, and a note if either table has unmatched rows.
    """
    row_indices = match_rows(
        _get_key_values(left, keys, description),
        _get_key_values(right, keys, description),
        description,
    )
    is_unmatched = row_indices < 0
    if is_unmatched.all() and len(left):
        raise ProficioError(
            f"No row of {description} matches on {' + '.join(keys)}. Is it for the same country "
            "and cycle?"
        )
    left_names = {name.upper() for name in left.columns}
    added = {name: codes for name, codes in right.columns.items() if name.upper() not in left_names}
    if not np.array_equal(row_indices, np.arange(len(right))):
        added = {name: _select_rows(codes, row_indices) for name, codes in added.items()}
    codebook = {name: variable for name, variable in right.codebook.items() if name in added}

    notes = []
    unused_count = len(right) - len(np.unique(row_indices[~is_unmatched]))
    if is_unmatched.any() or unused_count:
        notes.append(
            f"Joined {description}: {is_unmatched.sum():,} of {len(left):,} rows are unmatched, "
            f"and {unused_count:,} of its {len(right):,} rows are unused."
        )
    return RawTable(left.columns | added, codebook | left.codebook), notes


def _get_key_values(table: RawTable, keys: Sequence[str], description: str) -> list[np.ndarray]:
    values = []
    for key in keys:
        if (name := table.find_column(key)) is None:
            raise ProficioError(f"Cannot join {description}: both files need {' and '.join(keys)}.")
        values.append(table.get_valid_values(name))
    return values


def _select_rows(column: np.ndarray, row_indices: Ints) -> np.ndarray:
    """Index `column`. An index of -1 gives NaN, or None in a text column."""
    values = pd.api.extensions.take(column, row_indices, allow_fill=True)
    return np.where(row_indices < 0, np.array(None), values) if values.dtype == object else values


def stack_tables(tables: Sequence[RawTable]) -> RawTable:
    """Concatenate the rows of `tables`.

    Column names match in any letter case, and keep their first spelling. A column is empty in the
    rows of a table that lacks it, and is text if it is text in any table.
    """
    if len(tables) == 1:
        return tables[0]
    spellings = [{name.upper(): name for name in table.columns} for table in tables]
    first_spellings: dict[str, str] = {}
    for spelling in spellings:
        for key, name in spelling.items():
            first_spellings.setdefault(key, name)

    columns, codebook = {}, {}
    for key, name in first_spellings.items():
        parts, variables = [], []
        for table, spelling in zip(tables, spellings, strict=True):
            if key not in spelling:
                parts.append(np.full(len(table), np.nan))
                continue
            parts.append(table.columns[spelling[key]])
            if spelling[key] in table.codebook:
                variables.append(table.codebook[spelling[key]])
        is_text = any(part.dtype == object for part in parts)
        if is_text:
            parts = [_convert_to_text(part) for part in parts]
        columns[name] = np.concatenate(parts)
        if variables:
            codebook[name] = _merge_variables(variables, is_text=is_text)
    return RawTable(columns, codebook)


def _merge_variables(variables: list[Variable], *, is_text: bool) -> Variable:
    """Return the union of codebook entries. The first entry's labels take precedence."""

    def convert_code(code: Code) -> Code:
        return format_code(code) if is_text else code

    labels = {
        convert_code(code): label
        for variable in reversed(variables)
        for code, label in variable.values.items()
    }
    missing = [convert_code(code) for variable in variables for code in variable.missing]
    return Variable(variables[0].label, labels, tuple(dict.fromkeys(missing)))


def _convert_to_text(column: np.ndarray) -> np.ndarray:
    indices, codes = pd.factorize(column)
    return np.array([*map(format_code, codes.tolist()), None], dtype=object)[indices]
