"""Outcomes and scoring rules.

An outcome is a score from 0, NaN for an item that was not presented, `OMITTED` or `NOT_REACHED`.
A `ScoringRule` converts outcomes to scores.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable, format_code, is_non_numeric_label
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats
from proficio.options.choices import parse_choice
from proficio.options.study import NonresponseTreatment

OMITTED = -1.0
NOT_REACHED = -2.0
NONRESPONSE_COUNT_COLUMNS = frozendict(n_omitted=OMITTED, n_not_reached=NOT_REACHED)

# Maps one answer code to its outcome, or to None if the code is unknown.
type CodeScorer = Callable[[Any], float | None]

_OMITTED_LABEL = re.compile(
    r"omit.*|invalid|no response|miss(ing)?|multiple|presented but not answered.*", re.IGNORECASE
)
_TREATMENT_DESCRIPTIONS = frozendict(
    wrong="wrong", missing="left out", fractional="a guess if multiple choice, else wrong"
)


class UnknownAnswerError(ProficioError):
    """An item has an answer code that no rule scores."""


@dataclass(frozen=True)
class ScoringRule:
    """The scores of omitted and of not-reached items.

    `fractional` is the probability of a correct guess on a multiple-choice item, and 0 on others.
    """

    omitted: NonresponseTreatment
    not_reached: NonresponseTreatment

    def __post_init__(self) -> None:
        for name in ("omitted", "not_reached"):
            treatment = parse_choice(name, getattr(self, name), NonresponseTreatment)
            object.__setattr__(self, name, treatment)

    def compute_scores(self, outcomes: Floats, guessing_probability: float) -> Floats:
        """Return the scores for one item's `outcomes`, shape (student_count,)."""
        credit = {"wrong": 0.0, "missing": np.nan, "fractional": guessing_probability}
        scores = outcomes.copy()
        scores[outcomes == OMITTED] = credit[self.omitted]
        scores[outcomes == NOT_REACHED] = credit[self.not_reached]
        return scores

    def describe(self) -> str:
        """Return the rule as a clause for a study's notes."""
        return (
            f"omitted is {_TREATMENT_DESCRIPTIONS[self.omitted]}; "
            f"not reached is {_TREATMENT_DESCRIPTIONS[self.not_reached]}"
        )


def classify_label(label: str) -> float | None:
    """Return the outcome that a label such as "Not reached" names, or None for a real answer."""
    if label.strip().lower() in ("not reached", "unreached"):
        return NOT_REACHED
    if _OMITTED_LABEL.fullmatch(label.strip()):
        return OMITTED
    return np.nan if is_non_numeric_label(label) else None


def classify_missing_codes(variable: Variable) -> dict[Code, float]:
    """Return the outcome of each code of an item that is not an answer."""
    outcomes: dict[Code, float] = dict.fromkeys(variable.missing, np.nan)
    for code, label in variable.values.items():
        if (outcome := classify_label(label)) is not None:
            outcomes[code] = outcome
    return outcomes


def map_outcomes(answers: np.ndarray, scorer: CodeScorer, item: str) -> Floats:
    """Return the outcome of each of an item's `answers`. An empty answer was not presented.

    Raises:
        UnknownAnswerError: If `scorer` returns None for a code.
    """
    rows = np.flatnonzero(pd.notna(answers))  # in a rotated design, a minority
    indices, unique_codes = pd.factorize(answers.take(rows))
    codes = unique_codes.tolist()
    outcomes = [scorer(code) for code in codes]
    reject_unknown_answers(codes, outcomes, item)
    result = np.full(len(answers), np.nan)
    result[rows] = np.array(outcomes, dtype=float).take(indices)
    return result


def reject_unknown_answers(codes: list[Code], outcomes: list[float | None], item: str) -> None:
    """Raise an `UnknownAnswerError` if the outcome of any of an item's `codes` is None."""
    unknown = [code for code, outcome in zip(codes, outcomes, strict=True) if outcome is None]
    if unknown:
        raise UnknownAnswerError(
            f"Item {item} has the answer {format_values(map(format_code, unknown))}, which no rule "
            "scores. Correct it, or declare its meaning."
        )


def mark_not_reached(block: Floats, *, first_skip_omitted: bool) -> Floats:
    """Return the outcomes of a block, with each student's trailing skips as `NOT_REACHED`.

    Args:
        block: Outcomes in presentation order, shape (student_count, item_count). An empty cell is
            a skip if the student has any outcome in the block.
        first_skip_omitted: Whether the first trailing skip stays `OMITTED`, because the student
            may have been working on it.
    """
    is_presented = ~np.isnan(block).all(axis=1, keepdims=True)
    block = np.where(is_presented & np.isnan(block), OMITTED, block)
    is_trailing = np.logical_and.accumulate(block[:, ::-1] < 0, axis=1)[:, ::-1]
    if first_skip_omitted:
        is_trailing = is_trailing & (is_trailing.cumsum(axis=1) > 1)
    return np.where(is_trailing, NOT_REACHED, block)


def mask_rapid_skips(
    outcomes: Floats,
    seconds: Floats,
    actions: Floats | None,
    *,
    skip_seconds: float,
    skip_actions: float,
) -> Floats:
    """Set to NaN each skip that took under `skip_seconds` and at most `skip_actions` actions.

    All arrays have shape (student_count,).
    """
    is_rapid = (outcomes == OMITTED) & (seconds < skip_seconds)
    if actions is not None:
        is_rapid &= ~(actions > skip_actions)  # An unknown count does not exceed the limit.
    return np.where(is_rapid, np.nan, outcomes)


def iterate_score_columns(
    outcomes: Mapping[str, Floats], rule: ScoringRule, guessing_probabilities: Mapping[str, float]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and scores of every item, followed by the `NONRESPONSE_COUNT_COLUMNS`."""
    for item, item_outcomes in outcomes.items():
        yield item, rule.compute_scores(item_outcomes, guessing_probabilities.get(item, 0.0))
    for name, counted_outcome in NONRESPONSE_COUNT_COLUMNS.items():
        counts = np.zeros(len(next(iter(outcomes.values()), ())), np.min_scalar_type(len(outcomes)))
        for column in outcomes.values():
            counts += column == counted_outcome
        yield name, counts.astype(int)
