"""The labels that PIAAC's CSV files lack."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.data.study import Study
from proficio.io.raw_table import RawTable
from proficio.readers.conventions import DATA_DIRECTORY, Conventions

type ValueLabels = Mapping[float, str]


@cache
def load_value_labels(name: str) -> dict[str, ValueLabels]:
    """Return the labels in the file `name` of `data/codebooks/`, by upper-case variable name."""
    if not name:
        return {}
    tables = tomllib.loads((DATA_DIRECTORY / "codebooks" / f"{name}.toml").read_text("utf-8"))
    return {
        variable: frozendict({float(code): label for code, label in table["labels"].items()})
        for table in tables["values"]
        for variable in table["names"].split()
    }


def restore_codes(table: RawTable, conventions: Conventions) -> None:
    """Replace each column of known labels by its codes, in place.

    The levels are then in OECD's order, and the file stacks with those that hold codes.
    """
    labels_by_name = load_value_labels(conventions["label_codebook"])
    for name, column in table.columns.items():
        labels, variable = labels_by_name.get(name.upper()), table.get_variable(name)
        if labels and column.dtype == object and not variable.values:
            codes = {label: code for code, label in labels.items()}
            codes |= dict.fromkeys(map(format_code, variable.missing), np.nan)
            indices, cells = pd.factorize(column)
            if all(cell.strip() in codes for cell in cells):
                values = np.array([*(codes[cell.strip()] for cell in cells), np.nan])
                table.columns[name] = values[indices]
                table.codebook[name] = replace(variable, values=labels, missing=())


def correct_labels(table: RawTable, conventions: Conventions) -> None:
    """Replace the file's labels that misdescribe their codes, in place."""
    for name, variable in table.codebook.items():
        if variable.values and (corrections := _get_corrections(name, conventions)):
            table.codebook[name] = replace(variable, values={**variable.values, **corrections})


def describe_variables(study: Study, conventions: Conventions) -> Study:
    """Add the descriptions and value labels that the codebook lacks. Numbers stay numbers."""
    labels_by_name = load_value_labels(conventions["label_codebook"])
    country_names = {code: name for code, (_, name) in conventions["countries"].items()}
    entries = {}
    for name, dtype in study.data.dtypes.items():
        key, variable = str(name).upper(), study.codebook.get(str(name), Variable())
        values = variable.values
        if not values and key == "COUNTRY":
            values = {code: country_names.get(code, code) for code in study.data[name].unique()}
        elif not values and dtype.kind in "iuf":
            values = {**labels_by_name.get(key, {}), **_get_corrections(key, conventions)}
            if key == "CNTRYID":
                values = {float(code): text for code, text in conventions["countries"].values()}
        label = variable.label or conventions["descriptions"].get(key, "")
        if label or values:
            entries[name] = replace(variable, label=label, values=values)
    return study.replace(codebook={**study.codebook, **entries})


def _get_corrections(name: str, conventions: Conventions) -> ValueLabels:
    for pattern, labels in conventions["corrected_labels"].items():
        if re.fullmatch(pattern, name.upper()):
            return {float(code): label for code, label in enumerate(labels, 1)}
    return {}
