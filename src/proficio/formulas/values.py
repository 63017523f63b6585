"""The values that expressions compute with, and their conversion from and to pandas columns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code, get_level_codes
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.formulas.syntax import Literal

_MAX_EXACT_INTEGER = 2**53
_NUMERIC_OBJECTS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")


class VariableSource(Protocol):
    """The part of `Study` that expressions read."""

    @property
    def codebook(self) -> Mapping[str, Variable]: ...

    @property
    def missing(self) -> tuple[float | str, ...]: ...

    def column(self, name: str) -> pd.Series: ...


@dataclass(frozen=True, eq=False)
class Numbers:
    """float64 values with NaN for missing, one for each row or one in all. True is 1."""

    values: Floats
    kind: str = "f"  # the NumPy kind of the result column: b, i or f
    column: pd.Series | None = None  # the stored column, if no operation was applied to it
    entry: Variable = field(default_factory=Variable)


@dataclass(frozen=True, eq=False)
class Categories:
    """A labelled variable or plain text, as indices into `levels` with -1 for missing."""

    indices: Ints
    levels: pd.Index
    is_text: bool
    column: pd.Series | None = None
    entry: Variable = field(default_factory=Variable)

    @cached_property
    def declared_codes(self) -> Floats | None:
        """The code of each level from the codebook, or the number that the level spells."""
        codes = None if self.is_text else get_level_codes(self.levels.tolist(), self.entry)
        if codes is not None:
            return np.array(codes, dtype=float)
        numbers = np.asarray(pd.to_numeric(self.levels.astype(object), errors="coerce"), float)
        # '1.1' and '1.10', or two 18-digit identifiers, would become one number.
        is_exact = (np.abs(numbers) < _MAX_EXACT_INTEGER).all() and pd.Index(numbers).is_unique
        return numbers if is_exact else None

    @cached_property
    def codes(self) -> Floats | None:
        """`declared_codes`, or 1, 2, ... for a pandas Categorical that has no value labels."""
        if self.declared_codes is None and not (self.is_text or self.entry.values):
            if pd.to_numeric(self.levels.astype(object), errors="coerce").notna().all():
                return None
            return np.arange(1.0, len(self.levels) + 1)
        return self.declared_codes

    def broadcast_levels(self, level_values: Floats | Mask) -> Floats:
        """Return each row's element of `level_values`, with NaN where the row is missing."""
        return np.append(level_values, np.nan)[self.indices]

    def describe_levels(self) -> str:
        labels = [repr(format_code(level)) for level in self.levels.tolist()]
        if self.declared_codes is not None:
            pairs = sorted(zip(self.declared_codes.tolist(), labels, strict=True))
            labels = [f"{format_code(code)} = {label}" for code, label in pairs]
        return f"Its levels are {format_values(labels, 20)}."


@dataclass(frozen=True, eq=False)
class Times:
    """Dates or durations, on which pandas' own operators apply."""

    column: pd.Series


@dataclass(frozen=True, eq=False)
class ValueMapping:
    """The literal `{old: new, ...}`, in which `old` may be a list."""

    pairs: tuple[tuple[Value, Value], ...]


type Column = Numbers | Categories | Times
type Value = Column | Literal | list[Value] | ValueMapping


def get_entry(source: VariableSource, stored_name: object) -> Variable:
    """Return a variable's codebook entry, with the missing values of the whole study added."""
    entry = source.codebook.get(str(stored_name), Variable())
    return replace(entry, missing=(*entry.missing, *source.missing))


def read_variable(source: VariableSource, name: str) -> Column:
    column = source.column(name)
    return convert_column(column, get_entry(source, column.name))


def convert_column(column: pd.Series, entry: Variable | None = None) -> Column:
    """Return the value of `column`, whose missing codes must be masked already."""
    entry = entry or Variable()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Categories(column.array.codes, column.dtype.categories, False, column, entry)
    if column.dtype.kind in "mM":
        return Times(column)
    if column.dtype == object and pd.api.types.infer_dtype(column) in _NUMERIC_OBJECTS:
        kind = "b" if pd.api.types.infer_dtype(column) == "boolean" else "f"
    elif pd.api.types.is_numeric_dtype(column.dtype):
        kind = column.dtype.kind.replace("u", "i")
    else:
        indices, levels = pd.factorize(column, sort=True)
        return Categories(indices, levels, True, column, entry)
    return Numbers(column.to_numpy(dtype=float, na_value=np.nan), kind, column, entry)


def convert_to_series(value: Value, index: pd.Index) -> pd.Series:
    """Return `value` as a column. A condition has the nullable boolean dtype."""
    match value:
        case Times(column) | Numbers(column=pd.Series() as column):
            return column
        case Categories(column=pd.Series() as column):
            return column
        case Categories(indices, levels, is_text):
            array = pd.Categorical.from_codes(np.broadcast_to(indices, len(index)), levels)
            return pd.Series(array, index).astype("str" if is_text else array.dtype)
        case str():
            return pd.Series(value, index)
    numbers = convert_to_numbers(value)
    values = numbers.values if numbers.values.ndim else np.full(len(index), numbers.values)
    if numbers.kind == "b":
        return pd.Series(pd.arrays.BooleanArray(values == 1, np.isnan(values)), index)
    if numbers.kind == "i" and (np.abs(values) <= _MAX_EXACT_INTEGER).all():
        values = values.astype(np.int64)
    return pd.Series(values, index, copy=False)


def convert_to_numbers(value: Value) -> Numbers:
    """Return `value` as an arithmetic operand. A labelled variable gives its codes."""
    match value:
        case Numbers():
            return value
        case None:
            return Numbers(np.array(np.nan), "b")
        case bool() | int() | float():
            kind = {bool: "b", int: "i"}.get(type(value), "f")
            return Numbers(np.array(float(value)), kind)
        case Categories() if value.codes is not None:
            kind = "i" if (value.codes % 1 == 0).all() else "f"
            return Numbers(value.broadcast_levels(value.codes), kind)
        case Categories():
            # Text such as '1.5' beside '1.50' has no codes, but arithmetic asks for its numbers.
            numbers = np.asarray(pd.to_numeric(value.levels.astype(object), errors="coerce"), float)
            if value.is_text and (np.abs(numbers) < _MAX_EXACT_INTEGER).all():
                return Numbers(value.broadcast_levels(numbers))
            raise ProficioError(
                f"{describe_value(value)} must hold numbers, but is text without numeric codes. "
                f"{value.describe_levels()}"
            )
    raise ProficioError(f"Expected a number; got {describe_value(value)}.")


def convert_to_condition(value: Value) -> Floats:
    """Return 1 where `value` is true or nonzero, 0 where it is not, and NaN where it is missing."""
    if isinstance(value, Categories) and (value.codes is None or 0 not in value.codes):
        raise ProficioError(
            f"{describe_value(value)} is not a condition. Compare it with a level. "
            f"{value.describe_levels()}"
        )
    numbers = convert_to_numbers(value)
    return numbers.values if numbers.kind == "b" else np.abs(np.sign(numbers.values))


def convert_to_literal(value: Value) -> Value:
    """Return a computed constant, such as `-1`, as a Python number, and other values unchanged."""
    if isinstance(value, Numbers) and not value.values.ndim:
        number = float(value.values)
        if np.isnan(number):
            return None
        return number if value.kind == "f" else int(number) if value.kind == "i" else bool(number)
    return value


def find_missing(value: Value) -> Mask:
    match value:
        case Categories():
            return value.indices < 0
        case Times(column):
            return np.asarray(column.isna())
        case str():
            return np.array(False)
    return np.isnan(convert_to_numbers(value).values)


def describe_value(value: object) -> str:
    """Name an operand in an error message."""
    match value:
        case Numbers(column=pd.Series() as column) | Categories(column=pd.Series() as column):
            return repr(column.name)
        case Times(column):
            return f"the date or time {column.name!r}"
        case Numbers() | Categories():
            return "the computed value"
        case list():
            return "a list"
        case ValueMapping():
            return "a mapping"
        case bool() | int() | float() | str() | None:
            return repr(value)
    return "a formula transform, which must be the outermost function of its term"
