"""The value model of a variable: its codes, their labels, and which of them are missing.

A code is the value that a file stores, and a label is its name. A value is missing if the user or
the file declares its code or its label. Only where a variable has no declaration does a label's
wording, such as "Omitted", decide.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

Code = float | str

_NONRESPONSE_LABEL = re.compile(
    r"omitted( or invalid)?|invalid|miss(ing)?|not (reached|admin(istered|\.)?)|valid skip|"
    r"no response|n/a|not stated( or inferred)?|multiple|logically not applicable",
    re.IGNORECASE,
)
# Real answers to some questions, but never quantities.
_NON_NUMERIC_LABEL = re.compile(r"not applicable|refused|(i )?(don.t|do not) know", re.IGNORECASE)
# With more unlabelled values than this, a variable is a quantity with a few labelled points.
MAX_UNLABELLED_CODES = 20


@dataclass(frozen=True)
class Variable:
    """A codebook entry.

    Args:
        label: The variable's description.
        values: The label of each code.
        missing: The codes or labels that analyses treat as missing. Conditioning keeps them as
            levels of their own.

    Examples:
        >>> import proficio as pf
        >>> books = pf.Variable("Books at home", {99: "Omitted"}, missing=(99,))
        >>> study = pf.Study({"books": [10, 30, 99]}, codebook={"books": books})
        >>> study.column("books").tolist()
        [10.0, 30.0, nan]
    """

    label: str = ""
    values: Mapping[Any, str] = field(default_factory=dict)
    missing: tuple[Code, ...] = ()


def format_code(code: Any) -> str:
    """Return a code as text, without a zero fraction: 4, not 4.0."""
    return str(int(code)) if isinstance(code, float) and code.is_integer() else str(code)


def is_nonresponse_label(label: str) -> bool:
    """Return whether a value label says that there is no answer, as "Omitted" does."""
    return bool(_NONRESPONSE_LABEL.fullmatch(label.strip()))


def is_non_numeric_label(label: str) -> bool:
    """Return whether a value label cannot stand for a quantity, as "Don't know" cannot."""
    return is_nonresponse_label(label) or bool(_NON_NUMERIC_LABEL.fullmatch(label.strip()))


def find_missing(column: pd.Series, variable: Variable, declared: Iterable[Any] = ()) -> np.ndarray:
    """Return a mask of the values that `variable.missing` or `declared` names, by code or label.

    `declared` is a study's `missing`. Cells that are already empty are not marked.
    """
    declared = tuple(declared)
    if not declared and not variable.missing:
        return np.zeros(len(column), dtype=bool)
    if pd.api.types.is_numeric_dtype(column.dtype):
        names = (*variable.missing, *declared)
        codes = [code for code, label in variable.values.items() if label in names]
        numbers = [number for number in map(_parse_code, (*names, *codes)) if number is not None]
        return np.isin(column.to_numpy(float, na_value=np.nan), numbers)
    if isinstance(column.dtype, pd.CategoricalDtype):
        index, levels = column.cat.codes.to_numpy(), column.cat.categories
    else:
        index, levels = pd.factorize(column)
    return np.array([*match_missing_levels(levels.tolist(), variable, declared), False])[index]


def mask_missing(column: pd.Series, variable: Variable, declared: Iterable[Any] = ()) -> pd.Series:
    """Empty the values that `find_missing` marks, and remove them from a Categorical's levels."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.dtype.categories.tolist()
        is_missing = match_missing_levels(levels, variable, tuple(declared))
        if not any(is_missing):
            return column
        indices, dtype = _remove_levels(
            tuple(levels), tuple(is_missing), column.dtype.categories.dtype, column.dtype.ordered
        )
        codes = indices[column.array.codes]
        masked = pd.Categorical.from_codes(codes, dtype=dtype, validate=False)
        return pd.Series(masked, column.index, name=column.name, copy=False)
    is_cell_missing = find_missing(column, variable, declared)
    return column.mask(is_cell_missing) if is_cell_missing.any() else column


@lru_cache(maxsize=4096)
def _remove_levels(
    levels: tuple[Any, ...], is_removed: tuple[bool, ...], level_dtype: Any, is_ordered: bool | None
) -> tuple[np.ndarray, pd.CategoricalDtype]:
    """Return each level's new index, then -1, and the new dtype. Questions share their levels."""
    is_kept = ~np.array([*is_removed, True])
    kept_levels = pd.Index(list(compress(levels, is_kept)), dtype=level_dtype)
    indices = np.where(is_kept, np.cumsum(is_kept) - 1, -1)
    indices = indices.astype(np.min_scalar_type(-len(is_kept)))
    return indices, pd.CategoricalDtype(kept_levels, is_ordered)


def mask_missing_codes(
    codes: np.ndarray, variable: Variable, *, agency_labels: bool = True
) -> np.ndarray:
    """Empty the missing codes of a file's column. `agency_labels` is as in `decode_codes`."""
    missing = _get_missing_codes(tuple(variable.values.items()), variable.missing, agency_labels)[1]
    if not missing:
        return codes
    if codes.dtype.kind in "iuf":
        is_missing = np.zeros(len(codes), dtype=bool)
        for code in missing:
            if not isinstance(code, str):
                is_missing |= codes == code
        return np.where(is_missing, np.nan, codes) if is_missing.any() else codes
    return np.where(pd.Index(codes, dtype=object).isin(missing), np.array(None), codes)


def decode_codes(
    codes: np.ndarray, variable: Variable, *, labels: bool = True, agency_labels: bool = True
) -> tuple[Any, Variable]:
    """Convert a file's codes and codebook entry to a study's column and entry.

    A labelled variable is categorical in code order, with its missing codes as categories that
    the entry lists. A quantity has its missing codes emptied. Without `labels` all codes stay.
    `agency_labels` states that labels such as "Omitted" are the agency's own declaration of a
    missing code, so that they add to `variable.missing`.
    """
    if not variable.values and not variable.missing:
        return codes, variable
    pairs = tuple(variable.values.items())
    as_category, as_quantity = _get_missing_codes(pairs, variable.missing, agency_labels)
    answer_count = sum(code not in as_quantity for code in variable.values)
    # An R factor has text codes, and is categorical even if every level is missing.
    if answer_count or (pairs and all(code == label for code, label in pairs)):
        index, uniques = pd.factorize(codes)
        observed = uniques.tolist()
        unlabelled = [code for code in observed if code not in variable.values]
        if _is_categorical([code for code in unlabelled if code not in as_quantity], answer_count):
            if not labels:
                return codes, replace(variable, missing=as_category)
            names, level_index, dtype = _build_categories(pairs, frozenset(unlabelled))
            indices = np.array(
                [*(level_index[code] for code in observed), -1],
                dtype=np.int8 if len(level_index) < 127 else np.int32,
            )
            column = pd.Categorical.from_codes(indices[index], dtype=dtype, validate=False)
            missing = tuple(names[code] for code in as_category if code in names)
            return column, Variable(variable.label, names, missing)
    values = mask_missing_codes(codes, variable, agency_labels=agency_labels) if labels else codes
    return values, replace(variable, missing=as_quantity)


def get_level_codes(levels: Sequence[Any], variable: Variable) -> list[float] | None:
    """Return the numeric code of each level, or None if `variable` does not give one to all."""
    codes = {label: code for code, label in variable.values.items() if not isinstance(code, str)}
    if all(level in codes for level in levels):
        return [float(codes[level]) for level in levels]
    if all(isinstance(level, Real) and not isinstance(level, bool) for level in levels):
        return [float(level) for level in levels]
    return None


def encode_categories(column: pd.Series, variable: Variable) -> tuple[np.ndarray, Variable]:
    """Encode a categorical column with the codebook's numeric codes, or else with 1, 2, ..."""
    levels = column.cat.categories.tolist()
    codes = get_level_codes(levels, variable) or [float(k) for k in range(1, len(levels) + 1)]
    values: dict[Code, str] = dict(zip(codes, map(format_code, levels), strict=True))
    missing = compress(codes, match_missing_levels(levels, variable, ()))
    numbers = np.array([*codes, np.nan])[column.cat.codes.to_numpy()]
    return numbers, Variable(variable.label, values, tuple(missing))


def _parse_code(value: Any) -> float | None:
    """Return the number that a code spells: 99 for 99, "99" and "99.0"."""
    try:
        return float(value)
    except TypeError, ValueError:
        return None


def match_missing_levels(
    levels: Sequence[Any], variable: Variable, declared: Sequence[Any]
) -> list[bool]:
    """Mark the levels whose label or code is in `variable.missing` or `declared`."""
    names = {*variable.missing, *declared}
    if not names:
        return [False] * len(levels)
    codes = {label: code for code, label in variable.values.items()}
    # Text that is one of the variable's labels names that label, not a code spelled the same.
    numbers = {_parse_code(name) for name in names if name not in codes} - {None}
    names_of_codes = {code for code in variable.values if code in names}
    return [
        level in names
        or codes.get(level) in names_of_codes
        or (bool(numbers) and _parse_code(codes.get(level, level)) in numbers)
        for level in levels
    ]


@lru_cache(maxsize=4096)
def _get_missing_codes(
    pairs: tuple[tuple[Code, str], ...], declared: tuple[Code, ...], agency_labels: bool
) -> tuple[tuple[Code, ...], tuple[Code, ...]]:
    """Return the missing codes if the variable is categorical, and if it is a quantity."""
    declared = (*declared, *(code for code, label in pairs if label in declared))
    if not agency_labels:
        # Outside NAEP's files, "Multiple" is an answer, as for a birth or an ethnicity.
        pairs = () if declared else tuple(p for p in pairs if p[1].strip().lower() != "multiple")
    # Where codes are declared, "Not applicable" is an answer, as for a parent's education.
    as_category = [
        code
        for code, label in pairs
        if is_nonresponse_label(label)
        or (not declared and label.strip().lower() == "not applicable")
    ]
    as_quantity = [code for code, label in pairs if is_non_numeric_label(label)]
    return (
        tuple(dict.fromkeys((*declared, *as_category))),
        tuple(dict.fromkeys((*declared, *as_quantity))),
    )


def _is_categorical(unlabelled: list[Code], label_count: int) -> bool:
    numbers = [code for code in unlabelled if not isinstance(code, str)]
    are_integers = all(number % 1 == 0 for number in numbers)
    return are_integers and len(numbers) <= max(MAX_UNLABELLED_CODES, label_count)


@lru_cache(maxsize=4096)
def _build_categories(
    pairs: tuple[tuple[Code, str], ...], unlabelled: frozenset[Code]
) -> tuple[dict[Code, str], dict[Code, int], pd.CategoricalDtype]:
    """Return each code's unique label, its index, and the dtype. Shared labels get the code added.

    Levels are in code order. Those of an R factor, which label themselves, keep their own order.
    """
    labels = dict.fromkeys(unlabelled, "") | dict(pairs)
    codes = list(labels)
    if unlabelled or any(format_code(code) != label for code, label in pairs):
        codes.sort(key=lambda code: (isinstance(code, str), code))
    names = {code: labels[code].strip() or format_code(code) for code in codes}
    uses = Counter(names.values())
    names = {
        c: f"{name} ({format_code(c)})" if uses[name] > 1 else name for c, name in names.items()
    }
    level_index = {code: k for k, code in enumerate(codes)}
    return names, level_index, pd.CategoricalDtype(pd.Index(list(names.values()), dtype="str"))
