"""Matching the rows of two tables on key columns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from proficio.codebook import Variable, encode_categories, format_code, get_level_codes
from proficio.errors import ProficioError, format_values
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Ints


def join_columns(
    data: pd.DataFrame,
    codebook: Mapping[str, Variable],
    table: pd.DataFrame,
    keys: Mapping[str, str],
) -> tuple[pd.DataFrame, str]:
    """Return the other columns of `table` in the rows of `data`, and a note on unmatched rows.

    `keys` maps each key column of `data` to its name in `table`.
    """
    if any(table.index.names):
        table = table.reset_index(drop=any(name in table for name in table.index.names))
    table = table.rename(columns=str)
    left_names = CaseInsensitiveIndex(data.columns, "variable")
    right_names = CaseInsensitiveIndex(table.columns, "joined variable")
    left_keys = [left_names.find(key) for key in keys]
    right_keys = [right_names.find(key) for key in keys.values()]
    added = [name for name in table if name not in right_keys]
    duplicates = [name for name in added if name in left_names]
    duplicates += table.columns[table.columns.duplicated()].tolist()
    if duplicates:
        raise ProficioError(
            f"The join would give two variables called {format_values(duplicates)}. Rename or "
            "drop them in the joined table, or add them to on=."
        )
    left_columns = [
        _encode_key(data[left], table[right], codebook)
        for left, right in zip(left_keys, right_keys, strict=True)
    ]
    on = " + ".join(left_keys)
    right_columns = [table[name] for name in right_keys]
    row_indices = match_rows(left_columns, right_columns, f"On {on}, the joined table")
    is_matched = row_indices >= 0
    if not is_matched.any():
        left_examples = format_values(data[left_keys[-1]].unique()[:3])
        right_examples = format_values(table[right_keys[-1]].unique()[:3])
        raise ProficioError(
            f"No row matches on {on}: the study has {left_examples} and the joined table "
            f"{right_examples}. Check the keys."
        )
    columns = table[added].reset_index(drop=True).reindex(row_indices).set_axis(data.index)
    unused_count = len(table) - len(np.unique(row_indices[is_matched]))
    note = (
        f"Joined {format_values(added, 4)} on {on}: {np.sum(~is_matched):,} of {len(data):,} rows "
        f"are unmatched, and {unused_count:,} of the table's {len(table):,} rows."
    )
    return columns, note


def _encode_key(left: pd.Series, right: pd.Series, codebook: Mapping[str, Variable]) -> pd.Series:
    """Return a labelled key as its codes if the other table has numbers, else unchanged."""
    if left.dtype != "category" or not pd.api.types.is_numeric_dtype(right.dtype):
        return left
    entry = codebook.get(str(left.name), Variable())
    if entry.values and get_level_codes(left.cat.categories.tolist(), entry):
        return pd.Series(encode_categories(left, entry)[0])
    return left


def match_rows(left: Sequence[ArrayLike], right: Sequence[ArrayLike], description: str) -> Ints:
    """Return, for each row of the `left` key columns, its row in the `right` ones, or -1.

    Keys match whether they were read as numbers or as text. An empty key matches nothing.
    `description` names the right table and its keys in errors.
    """
    left_columns, right_columns = list(map(pd.Series, left)), list(map(pd.Series, right))
    left_count = len(left_columns[0])
    # One integer for each distinct combination of keys, over the rows of both tables.
    key_ids = np.zeros(left_count + len(right_columns[0]), dtype=np.int64)
    is_empty = np.zeros(len(key_ids), dtype=bool)
    for left_column, right_column in zip(left_columns, right_columns, strict=True):
        codes, values = pd.factorize(_concatenate_keys(left_column, right_column))
        is_empty |= codes < 0
        key_ids = pd.factorize(key_ids * (len(values) + 1) + codes + 1)[0]
    right_rows = np.flatnonzero(~is_empty[left_count:])
    right_ids = key_ids[left_count:][right_rows]
    duplicate_rows = right_rows[pd.Index(right_ids).duplicated()]
    if len(duplicate_rows):
        keys = zip(*(column.iloc[duplicate_rows].tolist() for column in right_columns), strict=True)
        labels = dict.fromkeys("/".join(map(format_code, key)) for key in keys)
        raise ProficioError(
            f"{description} has more than one row for {format_values(labels, 5)}. Keep one row "
            "for each, or add the column that tells them apart."
        )
    row_of_id = np.full(len(key_ids), -1)
    row_of_id[right_ids] = right_rows
    return row_of_id[key_ids[:left_count]]


def _concatenate_keys(left: pd.Series, right: pd.Series) -> pd.Series:
    """Stack two key columns in one type: numbers if both are numeric, else text."""
    columns = [
        column.astype(object).infer_objects() if column.dtype == "category" else column
        for column in (left, right)
    ]
    is_numeric = [pd.api.types.is_numeric_dtype(column.dtype) for column in columns]
    if not all(is_numeric):
        columns = [_as_text(column, strip_padding=any(is_numeric)) for column in columns]
    return pd.concat(columns, ignore_index=True)


def _as_text(keys: pd.Series, *, strip_padding: bool) -> pd.Series:
    index, uniques = pd.factorize(keys)
    text = pd.Series([format_code(key).strip() for key in uniques.tolist()], dtype="str")
    if strip_padding:
        # A numeric key has lost its padding, so 42 matches "0042" unless "42" is also present.
        unpadded = text.str.replace(r"^0*(\d+)(\.0*)?$", r"\1", regex=True)
        text = unpadded.mask(unpadded.duplicated(keep=False), text)
    return pd.Series(text.array.take(index, allow_fill=True))
