"""Finding and scoring items whose codes stand for credit, as in PISA and PIAAC.

A code's meaning comes from the file's value labels, or else from the cycle's codebook and
conventions. A code that none of them explains is never guessed.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from functools import partial
from string import ascii_uppercase

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable, format_code
from proficio.data.scoring_rules import NOT_REACHED, OMITTED, CodeScorer, classify_label
from proficio.errors import format_values
from proficio.io.raw_table import RawTable, get_tag_code
from proficio.readers.conventions import Conventions
from proficio.readers.declared_codes import load_codebook

_NONRESPONSE_OUTCOMES = frozendict(
    {"omitted": OMITTED, "not reached": NOT_REACHED, "not presented": np.nan}
)
_CREDIT_LABEL = re.compile(r"\b(no|partial|full) credit|^score \d$|^(in)?correct\b", re.IGNORECASE)
# "Partial 2" is a score of 2, but "Partial credit 2" is the second way to a score of 1.
_PARTIAL_LABEL = re.compile(r"partial(?: (?P<score>\d)$)?", re.IGNORECASE)
# A special missing value of SAS, or a number, as the conventions spell it.
_CODE_TEXT = re.compile(r"\.?(?P<letter>[A-Z])|0*(?P<digits>\d+)(\.0*)?")
_TAG_LETTERS: Mapping[Code, str] = frozendict({get_tag_code(tag): tag for tag in ascii_uppercase})


def list_item_patterns(conventions: Conventions) -> list[str]:
    """List regular expressions for the upper-case names of all variables that can be items."""
    declared_names = "|".join(load_codebook(conventions["item_codebook"]).scales)
    return list(filter(None, (conventions["items"], conventions["labelled_items"], declared_names)))


def find_items(table: RawTable, conventions: Conventions) -> dict[str, str]:
    """Return the scale of each column of `table` that holds an item's scores."""
    codebook = load_codebook(conventions["item_codebook"])
    scales = {}
    for name in table.columns:
        key, variable = name.upper(), table.get_variable(name)
        if _find_left_out_reason(key, conventions):
            continue
        if key in codebook.scales:
            scales[name] = codebook.scales[key]
            continue
        named = re.fullmatch(conventions["items"], key)
        match = named or re.fullmatch(conventions["labelled_items"], key)
        if match and (
            has_credit_labels(variable) or (named and not _has_raw_labels(variable, conventions))
        ):
            scales[name] = conventions["subjects"][match["subject"]]
    return scales


def _find_left_out_reason(key: str, conventions: Conventions) -> str | None:
    """Return what the variable with the upper-case name `key` is, if it is declared no item."""
    patterns = conventions["left_out"]
    reasons = (reason for reason, pattern in patterns.items() if re.fullmatch(pattern, key))
    return load_codebook(conventions["item_codebook"]).left_out.get(key) or next(reasons, None)


def has_credit_labels(variable: Variable) -> bool:
    """Return whether the value labels name scores, as "Full credit" does."""
    return any(map(_CREDIT_LABEL.search, variable.values.values()))


def _has_raw_labels(variable: Variable, conventions: Conventions) -> bool:
    """Return whether a value label names an answer, other than by spelling its code."""
    return any(
        classify_label(label) is None
        and not (label.isdigit() and _normalize_code(label) == _normalize_code(code))
        and conventions["codes"].get(_normalize_code(code)) not in _NONRESPONSE_OUTCOMES
        for code, label in variable.values.items()
    )


def describe_left_out(
    table: RawTable, items: Container[str], conventions: Conventions
) -> list[str]:
    """Return notes that name each scored variable of `table` that is not among `items`."""
    names_by_reason = defaultdict(list)
    for name in table.columns:
        if name in items:
            continue
        if reason := _find_left_out_reason(name.upper(), conventions):
            names_by_reason[reason].append(name)
        elif has_credit_labels(table.get_variable(name)):
            names_by_reason["scored variables of no known scale"].append(name)
    return [
        f"Not used as items: {len(names)} {reason} ({', '.join(names)})."
        for reason, names in names_by_reason.items()
    ]


def describe_unused_parameters(
    table: RawTable, parameters: pd.DataFrame | None, items: Collection[str]
) -> list[str]:
    """Return notes on the items without `parameters`, and on parameters of other columns."""
    if parameters is None:
        return []
    calibrated = set(parameters["item"])
    names_by_reason = {
        "for lack of parameters": [name for name in items if name.upper() not in calibrated],
        "although they have parameters, as they do not hold scores": [
            name for name in table.columns if name.upper() in calibrated and name not in items
        ],
    }
    return [
        f"Left {len(names)} variables unscored, {reason}: {format_values(names)}."
        for reason, names in names_by_reason.items()
        if names
    ]


def add_units(items: pd.DataFrame, conventions: Conventions) -> pd.DataFrame:
    """Return `items` with the column `unit`, which names the stimulus that items share."""
    if "unit" in items:
        return items
    matches = [re.fullmatch(conventions["item_unit"], name.upper()) for name in items["item"]]
    return items.assign(unit=[match and match["unit"] for match in matches])


def build_scorers(
    table: RawTable, items: Iterable[str], conventions: Conventions
) -> dict[str, CodeScorer]:
    """Return the function that maps each item's codes to outcomes."""
    scorers: dict[str, CodeScorer] = {}
    for name in items:
        variable = table.get_variable(name)
        outcomes = _get_declared_outcomes(name.upper(), conventions)
        labels: Iterable[str] = variable.values.values()
        full_score = 1.0
        if not labels and table.columns[name].dtype == object:
            # The cells may be labels, among which no student need have partial credit.
            labels = map(str, pd.unique(table.columns[name]))
            declared = load_codebook(conventions["item_codebook"]).scores.get(name.upper(), {})
            full_score = max(declared.values(), default=1)
        for match in filter(None, map(_PARTIAL_LABEL.search, labels)):
            full_score = max(full_score, int(match["score"] or 1) + 1)
        scorers[name] = partial(_score_code, variable, outcomes, full_score)
    return scorers


def _get_declared_outcomes(item: str, conventions: Conventions) -> dict[str, float]:
    codes = dict(conventions["codes"])
    if scores := load_codebook(conventions["item_codebook"]).scores.get(item):
        codes = {code: meaning for code, meaning in codes.items() if isinstance(meaning, str)}
        codes |= scores
    for pattern, item_codes in conventions["item_codes"].items():
        codes |= item_codes if re.fullmatch(pattern, item) else {}
    return {code: _NONRESPONSE_OUTCOMES.get(meaning, meaning) for code, meaning in codes.items()}


def _score_code(
    variable: Variable, outcomes: Mapping[str, float], full_score: float, code: Code
) -> float | None:
    """Return the outcome of `code`, or None if it is unknown."""
    label = variable.values.get(code, format_code(code))
    outcome = _classify_credit_label(label.strip().lower(), full_score)
    if outcome is not None:
        return outcome
    outcome = outcomes.get(_normalize_code(code))
    if code in variable.missing and (outcome is None or outcome >= 0):
        return np.nan
    return np.nan if label == "." else outcome


def _classify_credit_label(label: str, full_score: float) -> float | None:
    if "no credit" in label or label.startswith(("incorrect", "any other")):
        return 0.0
    if "full credit" in label or label.startswith("correct"):
        return full_score
    if match := _PARTIAL_LABEL.search(label) or re.fullmatch(r"score (?P<score>\d)", label):
        return float(match["score"] or 1)
    if label.startswith("not reached"):
        return NOT_REACHED
    if "refused" in label:
        return OMITTED
    return classify_label(label)


def _normalize_code(code: Code) -> str:
    text = _TAG_LETTERS.get(code) or format_code(code).strip().upper()
    match = _CODE_TEXT.fullmatch(text)
    return text if match is None else match["letter"] or match["digits"]
