"""Finding variables by name, label or value label."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.errors import format_values

_MAX_PRINTED_ROWS = 60
_MAX_CELL_WIDTH = 60


class VariableTable(pd.DataFrame):
    """A frame of variables that prints every column, however narrow the terminal."""

    def __repr__(self) -> str:
        text = format_aligned(self.head(_MAX_PRINTED_ROWS))
        if len(self) > _MAX_PRINTED_ROWS:
            text += f"\n... and {len(self) - _MAX_PRINTED_ROWS:,} more"
        return text


def format_aligned(table: pd.DataFrame, max_width: int = _MAX_CELL_WIDTH) -> str:
    """Return the columns aligned on the left, with cells truncated to `max_width`."""
    columns = []
    for name, column in table.items():
        cells = [" ".join(str(cell).split()) for cell in (name, *column)]
        cells = [c if len(c) <= max_width else f"{c[: max_width - 3]}..." for c in cells]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(row).rstrip() for row in zip(*columns, strict=True))


def search_variables(
    data: pd.DataFrame, codebook: Mapping[str, Variable], text: str
) -> pd.DataFrame:
    """The variables that mention every word of `text`: by name or label first, then by a value."""
    words = str(text).casefold().split()
    name_matches, value_matches = [], []
    for name, dtype in data.dtypes.items():
        entry = codebook.get(name, Variable())
        levels = dtype.categories.tolist() if isinstance(dtype, pd.CategoricalDtype) else []
        heading = f"{name} {entry.label}".casefold()
        labels = " ".join(map(str, entry.values.values() or levels)).casefold()
        if all(word in heading for word in words):
            name_matches.append(_describe_variable(data[name], entry, levels))
        elif all(word in heading or word in labels for word in words):
            value_matches.append(_describe_variable(data[name], entry, levels))
    return VariableTable(
        name_matches + value_matches, columns=["variable", "label", "n", "values", "missing"]
    )


def _describe_variable(
    column: pd.Series, entry: Variable, levels: list[object]
) -> tuple[str, str, int, str, str]:
    is_numeric = pd.api.types.is_any_real_numeric_dtype(column.dtype)
    codes = [code for code in entry.missing if not (is_numeric and isinstance(code, str))]
    if levels:  # The codes of a categorical are much faster to select than its values.
        is_valid = np.array([*(level not in codes for level in levels), False])
        valid = column[is_valid[column.array.codes]]
    else:
        valid = column[column.notna() & ~column.isin(codes)] if codes else column.dropna()
    if levels and entry.values:
        pairs = entry.values.items()
        values = format_values(
            f"{format_code(c)} {label}" for c, label in pairs if label not in codes
        )
    elif is_numeric and len(valid):
        values = f"{valid.min():.10g} to {valid.max():.10g}"
    else:
        values = format_values(levels or valid.unique().tolist(), 8 if levels else 4)
    return str(column.name), entry.label, len(valid), values, format_values(map(format_code, codes))
