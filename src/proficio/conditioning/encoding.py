"""A variable as levels: one for each answer, and one for each kind of non-response."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.codebook import Variable, find_missing, match_missing_levels
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Ints, Mask

# A numeric variable with more distinct values than this is continuous.
_MAX_NUMERIC_LEVELS = 12
_QUANTILE_BIN_COUNT = 5
_NO_ENTRY = Variable()


@dataclass(frozen=True)
class EncodedVariable:
    """One variable as levels. Arrays have shape (row_count,).

    Attributes:
        codes: Each row's level. Level 0 is an empty cell. All the answers to a continuous
            variable share the last level.
        is_answered: False for empty cells and missing codes.
        standardized: A continuous variable's z-scores, 0 for non-response; otherwise None.
    """

    name: str
    codes: Ints
    level_count: int
    is_answered: Mask
    standardized: Floats | None = None

    def select_rows(self, rows: Ints | Mask) -> EncodedVariable:
        return replace(
            self,
            codes=self.codes[rows],
            is_answered=self.is_answered[rows],
            standardized=None if self.standardized is None else self.standardized[rows],
        )


def encode_variable(study: Study, name: str, *, as_quintiles: bool = False) -> EncodedVariable:
    """Encode a variable. With `as_quintiles`, a continuous one is binned, to tolerate skew."""
    column = study.column(name, keep_missing=True)
    codes, levels = _factorize_column(column)
    is_valid = ~_find_missing_levels(levels, study, name)
    # An empty cell has code -1, so each lookup table here has an extra last entry for it.
    is_answered = codes >= 0 if is_valid.all() else np.append(is_valid, False)[codes]
    numbers = None
    if not isinstance(column.dtype, pd.CategoricalDtype) and is_valid.sum() > _MAX_NUMERIC_LEVELS:
        numbers = _parse_numbers(levels[is_valid], name)
    if numbers is None:
        return EncodedVariable(name, codes + 1, len(levels) + 1, is_answered)

    level_values = np.zeros(len(levels) + 1)
    level_values[:-1][is_valid] = numbers
    values = level_values[codes]
    answers = values[is_answered]
    nonresponse_level_count = int((~is_valid).sum()) + 1
    codes = np.r_[np.where(is_valid, nonresponse_level_count, np.cumsum(~is_valid)), 0][codes]
    if as_quintiles:
        edges = np.quantile(answers, np.arange(1, _QUANTILE_BIN_COUNT) / _QUANTILE_BIN_COUNT)
        codes = codes + is_answered * edges.searchsorted(values)
        level_count = nonresponse_level_count + _QUANTILE_BIN_COUNT
        return EncodedVariable(name, codes, level_count, is_answered)
    standardized = (values - answers.mean()) / answers.std() * is_answered
    return EncodedVariable(name, codes, nonresponse_level_count + 1, is_answered, standardized)


def _factorize_column(column: pd.Series) -> tuple[Ints, np.ndarray]:
    """Number the values in order of appearance, with -1 for an empty cell. Return them too."""
    # pandas has far less overhead on a NumPy array than on its own wrappers.
    values = column.values
    if not isinstance(values, pd.Categorical):
        codes, levels = pd.factorize(values)
        return codes, np.asarray(levels)
    codes, categories = pd.factorize(values.codes)
    is_category = categories >= 0
    if not is_category.all():
        codes = np.where(is_category, np.cumsum(is_category) - 1, -1)[codes]
    return codes, np.asarray(values.categories)[categories[is_category]]


def _find_missing_levels(levels: np.ndarray, study: Study, name: str) -> Mask:
    entry = study.codebook.get(name, _NO_ENTRY)
    if not (study.missing or entry.missing):
        return np.zeros(len(levels), bool)
    if levels.dtype == object:
        return np.array(match_missing_levels(levels.tolist(), entry, study.missing), bool)
    return find_missing(pd.Series(levels, copy=False), entry, study.missing)


def _parse_numbers(levels: np.ndarray, name: str) -> Floats | None:
    """Return `levels` as numbers, or None if any is not numeric or all are equal."""
    try:
        numbers = np.asarray(pd.to_numeric(levels), dtype=float)
    except ValueError, TypeError:
        return None
    if not np.isfinite(numbers).all():
        raise ProficioError(f"{name!r} has an infinite value. Correct it, or empty the cell.")
    return numbers if np.ptp(numbers) > 0 else None
