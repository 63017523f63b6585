"""Columns that must hold numbers."""

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats
lazy from proficio.io.parsing.numerals import is_number


def convert_to_floats(column: pd.Series, subject: str, *, text_advice: str | None = None) -> Floats:
    """Return the column as floats, with NaN where it is empty. A float64 column is not copied.

    Args:
        column: Numbers, or text that spells numbers.
        subject: Names the column in errors, as in "Weight 'w'".
        text_advice: The error's advice if no cell is a number.

    Raises:
        ProficioError: If a cell is neither a number nor empty.
    """
    if column.dtype == np.float64:
        return column.to_numpy()
    if pd.api.types.is_numeric_dtype(column.dtype):
        return column.to_numpy(dtype=float, na_value=np.nan)
    text = column.astype("str").str.strip()
    numbers = pd.to_numeric(text, errors="coerce")
    invalid = text[numbers.isna() & text.notna() & (text != "")].unique()
    if len(invalid):
        advice = "Correct those cells or leave them empty."
        if all(map(is_number, invalid)):
            advice = "State the file's decimal mark with decimal= (--decimal)."
        elif text_advice and numbers.isna().all():
            advice = text_advice
        examples = format_values(map(repr, invalid), 5)
        raise ProficioError(f"{subject} must hold numbers, but has {examples}. {advice}")
    return numbers.to_numpy(dtype=float, na_value=np.nan)
