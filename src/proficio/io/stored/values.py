"""Cell values and small tables as JSON, with their types."""

import datetime as dt
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

type Json = Any


def encode_value(value: object) -> Json:
    """Convert a scalar to JSON. A type that JSON lacks becomes `{type name: content}`."""
    match value:
        case str() | bool() | int():
            return value
        case pd.Interval():
            return {"interval": [encode_value(value.left), encode_value(value.right), value.closed]}
        case _ if pd.isna(value):
            return None
        case float() | np.floating() | Decimal():
            return float(value)
        case np.integer() | np.bool_():
            return value.item()
        case dt.datetime():
            return {"datetime": value.isoformat()}
        case dt.date():
            return {"date": value.isoformat()}
        case dt.time():
            return {"time": value.isoformat()}
    return str(value)


def encode_json(value: object) -> Json:
    """The `default` of `json.dumps`: convert a record, a mapping or a NumPy scalar."""
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} cannot be stored in the metadata")


_DECODERS: Mapping[str, Callable[[Json], object]] = {
    "interval": lambda parts: pd.Interval(decode_value(parts[0]), decode_value(parts[1]), parts[2]),
    "datetime": pd.Timestamp,
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
}


def decode_value(value: Json) -> Any:
    """Invert `encode_value`."""
    if not isinstance(value, dict):
        return value
    [(type_name, content)] = value.items()
    return _DECODERS[type_name](content)


def cast_column(column: pd.Series, dtype: str) -> pd.Series:
    """Convert `column` to `dtype`, unless it was edited to hold values that `dtype` would alter."""
    if str(column.dtype) == dtype:
        return column
    with suppress(ValueError, TypeError, OverflowError):
        converted = column.astype(dtype)
        if converted.dtype.kind not in "iub" or (converted == column).sum() == len(column.dropna()):
            return converted if converted.count() == column.count() else column
    return column


@lru_cache(maxsize=1024)
def build_text_dtype(levels: tuple[str, ...], ordered: bool) -> pd.CategoricalDtype:
    """Return the dtype of text levels. It is slow to validate, and many columns share one."""
    return pd.CategoricalDtype(pd.Index(levels, dtype="str"), ordered)


def encode_table(table: pd.DataFrame | None) -> Json:
    """Convert an item table or a scale table to a JSON list of columns."""
    if table is None:
        return None
    return [
        {"name": name, "dtype": str(column.dtype), "values": list(map(encode_value, column))}
        for name, column in table.items()
    ]


def decode_table(columns: Json) -> pd.DataFrame | None:
    """Invert `encode_table`."""
    if columns is None:
        return None
    return pd.DataFrame(
        {
            column["name"]: cast_column(
                pd.Series(list(map(decode_value, column["values"])), dtype=object), column["dtype"]
            )
            for column in columns
        }
    )
