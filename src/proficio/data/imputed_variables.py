"""Checking the declaration of variables that have several imputations."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from proficio.data.column_patterns import expand_numbered_patterns
from proficio.errors import ProficioError, format_values
from proficio.names import CaseInsensitiveIndex

# For each variable, the study's columns that hold its imputations, in order.
type ImputedColumns = Mapping[str, tuple[str, ...]]


def declare_imputations(
    data: pd.DataFrame, variables: CaseInsensitiveIndex, imputed: Mapping[str, Collection[str]]
) -> tuple[pd.DataFrame, ImputedColumns]:
    """Return `data` with a column for each imputed variable, and `imputed` in its spelling.

    A variable that `data` lacks gets the values on which all its imputations agree.
    """
    if not isinstance(imputed, Mapping):
        raise ProficioError(
            f"imputed must give each variable's columns, as {{'x': ['x1', 'x2']}}; got {imputed!r}."
        )
    declared, added = {}, {}
    for name, names in imputed.items():
        columns = tuple(map(variables.find, expand_numbered_patterns(names, data.columns)))
        name = variables.find(name) if name in variables else str(name)
        if len(set(columns) - {name}) < max(len(columns), 2):
            raise ProficioError(
                f"imputed needs at least 2 distinct columns for {name!r}, other than the variable "
                f"itself; got {format_values(columns) or 'none'}."
            )
        if len({pd.api.types.is_numeric_dtype(data[each].dtype) for each in columns}) > 1:
            raise ProficioError(
                f"The imputations of {name!r} must be all numbers or all labels. Check "
                f"{format_values(columns)}."
            )
        declared[name] = columns
        if name not in variables:
            codes = pd.concat([data[each] for each in columns]).factorize()[0]
            added[name] = data[columns[0]].where(np.ptp(codes.reshape(-1, len(data)), axis=0) == 0)
    if added:
        data = pd.concat([data, pd.DataFrame(added)], axis=1)
    return data, frozendict(declared)


def make_imputation_names(
    name: str, imputation_count: int, variables: CaseInsensitiveIndex
) -> tuple[str, ...]:
    """Return unused column names for a variable's imputations: `<name>_imp1` and so on."""
    stem = f"{name}_imp"
    while any(f"{stem}{index + 1}" in variables for index in range(imputation_count)):
        stem += "_new"
    return tuple(f"{stem}{index + 1}" for index in range(imputation_count))
