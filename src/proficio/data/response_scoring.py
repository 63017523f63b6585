"""`score_responses`: scoring raw answers by their keys."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.codebook import Code, Variable, find_missing
from proficio.data.answer_keys import (
    KeySource,
    build_key_table,
    normalize_answer,
    parse_key,
    parse_score,
)
from proficio.data.raw_answers import RawAnswers, encode_answers, format_option
from proficio.data.scoring_rules import (
    NOT_REACHED,
    OMITTED,
    ScoringRule,
    classify_label,
    iterate_score_columns,
    mark_not_reached,
    mask_rapid_skips,
    reject_unknown_answers,
)
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.numeric_columns import convert_to_floats
from proficio.io.options import attach_options
from proficio.io.parsing.numerals import MISSING_NUMBERS
from proficio.io.read import TableSource, read_table
from proficio.names import CaseInsensitiveIndex, as_tuple
from proficio.numerics.arrays import Floats, Mask
from proficio.options.choices import parse_choice
from proficio.options.study import BlankTreatment, NonresponseTreatment, ScoringSettings

# A key that no student gave is an error among this many answers to its item, or among
# MIN_ANSWERS_TO_ALL_ITEMS if it is not an answer to any other item either.
MIN_ANSWERS_TO_ITEM = 30
MIN_ANSWERS_TO_ALL_ITEMS = 12
_BLANK_OUTCOMES = frozendict(omitted=OMITTED, not_presented=np.nan)
# These are responses to a presented item, although they are missing values in a questionnaire.
_WRONG_ANSWER_LABEL = re.compile(r"refused|(i )?(don.t|do not) know")


def score_responses(
    data: Study | TableSource,
    items: KeySource,
    *,
    omitted: Code | Sequence[Code] = (),
    not_reached: Code | Sequence[Code] = (),
    not_presented: Code | Sequence[Code] = (),
    blank: BlankTreatment | None = None,
    omitted_as: NonresponseTreatment = ScoringSettings.omitted_as,
    not_reached_as: NonresponseTreatment = ScoringSettings.not_reached_as,
    first_skip_omitted: bool = ScoringSettings.first_skip_omitted,
    skip_seconds: float = ScoringSettings.skip_seconds,
    skip_actions: float = ScoringSettings.skip_actions,
    counts: bool = ScoringSettings.counts,
    allow_unused_keys: bool = ScoringSettings.allow_unused_keys,
    encoding: str | None = None,
) -> Study | pd.DataFrame:
    """Convert raw answers to scores.

    Args:
        data: A frame, path or study with one column per item.
        items: A mapping of item to key, or a table with `item` and any of these columns.

            - `key`: the correct answer, `A|C` for several, or `A=2|B=1` for scores. Without a key,
              the answers are scores already.
            - `options`: the number of options of a multiple-choice item.
            - `block`, `position`: the skips that end a block are not reached.
            - `time`, `actions`: the columns with the seconds and actions spent on the item.
        omitted: The codes of an omitted item.
        not_reached: The codes of an item that was not reached.
        not_presented: The codes of an item that was not presented.
        blank: The meaning of an empty answer outside a block. It is required with keys, unless
            omitted answers have a code of their own. In a block that the student began, an empty
            answer is a skip.
        omitted_as: The score of an omitted item: `wrong`, `missing`, or `fractional` for
            1 / options.
        not_reached_as: The score of an item that was not reached, with the same choices.
        first_skip_omitted: Whether the first of the skips that end a block is omitted.
        skip_seconds: A skip that took less time was not attempted, and is left out.
        skip_actions: A skip with more actions than this was attempted, however fast it was.
        counts: Whether to add the columns `n_omitted` and `n_not_reached`.
        allow_unused_keys: Whether to accept a key that no student gave.
        encoding: The character encoding of the files.

    Returns:
        `data` with scores in the item columns: a study for a study, and otherwise a frame.

    Raises:
        ProficioError: If a key is malformed or never occurs, an answer has no score, or empty
            answers need `blank`.

    Examples:
        >>> import pandas as pd
        >>> import proficio as pf
        >>> answers = pd.DataFrame({"q1": ["A", "B", "-"], "q2": [21, 11, 70]})
        >>> pf.score_responses(answers, {"q1": "A", "q2": "21=2|11=1"}, omitted="-")
            q1   q2
        0  1.0  2.0
        1  0.0  1.0
        2  0.0  0.0
    """
    key_table = build_key_table(attach_options(items, encoding=encoding))
    rule = ScoringRule(omitted=omitted_as, not_reached=not_reached_as)
    study = data if isinstance(data, Study) else None
    if isinstance(data, Study):
        frame, codebook = data.data, dict(data.codebook)
    else:
        source = attach_options(data, encoding=encoding)
        frame, codebook = read_table(source, "data", raw=list(key_table["item"]))
    frame = frame.rename(columns=str)
    names = CaseInsensitiveIndex(frame.columns, "column")
    key_table = key_table.assign(item=[names.find(item) for item in key_table["item"]])
    keys = dict(zip(key_table["item"], key_table["key"], strict=True))

    declared_outcomes = {
        normalize_answer(code): outcome
        for outcome, codes in (
            (np.nan, not_presented),
            (OMITTED, omitted),
            (NOT_REACHED, not_reached),
        )
        for code in as_tuple(codes)
    }
    scored_items = {
        item: _score_item(
            frame[item] if study is None else study.column(item, keep_missing=True),
            key_scores=parse_key(item, key),
            declared_outcomes=declared_outcomes,
            variable=codebook.get(item, Variable()),
            missing=() if study is None else study.missing,
        )
        for item, key in keys.items()
    }
    if not allow_unused_keys:
        _check_keys_occur(scored_items, keys)
    if blank is None and OMITTED not in declared_outcomes.values():
        _reject_ambiguous_blanks(scored_items, key_table)

    def read_numbers(name: str) -> Floats:
        column = frame[names.find(name)] if study is None else study.column(name)
        return convert_to_floats(column, f"Column {name!r}")

    outcomes = _resolve_blanks(scored_items, key_table, blank, first_skip_omitted)
    for row in key_table.dropna(subset="time").itertuples():
        outcomes[row.item] = mask_rapid_skips(
            outcomes[row.item],
            seconds=read_numbers(row.time),
            actions=None if pd.isna(row.actions) else read_numbers(row.actions),
            skip_seconds=skip_seconds,
            skip_actions=skip_actions,
        )
    guessing_probabilities = _compute_guessing_probabilities(key_table, rule, outcomes)
    columns = dict(iterate_score_columns(outcomes, rule, guessing_probabilities))
    if not counts:
        columns = {item: columns[item] for item in outcomes}
    scores = pd.DataFrame({**dict(frame.items()), **columns}, index=frame.index)
    if study is None:
        return scores
    options = {
        item: encode_answers(study.column(item, keep_missing=True), outcomes[item], format_option)
        for item, scored in scored_items.items()
        if scored.key_scores
    }
    answers = study.answers.merge(RawAnswers(frozendict(options), frame.index, key_table))
    return _store_scores(study, scores, list(outcomes), rule).replace(answers=answers)


@dataclass(frozen=True)
class _ScoredItem:
    """One item after its answers were compared with its key.

    Attributes:
        outcomes: Shape (student_count,).
        is_blank: Marks the empty answers that have no declared meaning, shape (student_count,).
        answer_counts: The frequency of each normalized answer, without nonresponse.
        key_scores: The score of each normalized answer that the key names.
    """

    outcomes: Floats
    is_blank: Mask
    answer_counts: Counter[str]
    key_scores: Mapping[str, float]


def _score_item(
    column: pd.Series,
    *,
    key_scores: Mapping[str, float],
    declared_outcomes: Mapping[str, float],
    variable: Variable,
    missing: Collection[Code],
) -> _ScoredItem:
    """Score one item.

    An answer's outcome comes from the first that applies of: `declared_outcomes`, the missing
    codes in `variable` and `missing`, the key, and a label such as "Omitted".
    """
    indices, unique_answers = pd.factorize(column, use_na_sentinel=False)
    answers = unique_answers.tolist()
    is_declared_missing = find_missing(pd.Series(unique_answers), variable, missing)
    frequencies = np.bincount(indices, minlength=len(answers)).tolist()
    codes_by_label = {label: code for code, label in variable.values.items()}
    outcomes: list[float | None] = []
    is_blank = np.zeros(len(answers), dtype=bool)
    answer_counts = Counter[str]()
    for index, answer in enumerate(answers):
        text = "" if pd.isna(answer) else normalize_answer(answer)
        label = variable.values.get(answer, text)
        spellings = map(normalize_answer, (text, label, codes_by_label.get(answer, text)))
        declared = [spelling for spelling in spellings if spelling in declared_outcomes]
        label_outcome = classify_label(label)
        is_empty = not text or (label_outcome is None and text in MISSING_NUMBERS)
        if declared:
            outcomes.append(declared_outcomes[declared[0]])
        elif is_declared_missing[index]:
            outcomes.append(np.nan if label_outcome is None else label_outcome)
        elif is_empty and text not in key_scores:
            is_blank[index] = "" not in declared_outcomes
            outcomes.append(declared_outcomes.get("", np.nan))
        elif (
            text in key_scores
            or label_outcome is None
            # If the file declares missing codes, a label does not make any other code missing.
            or variable.missing
            or (key_scores and _WRONG_ANSWER_LABEL.fullmatch(label.casefold()))
        ):
            answer_counts[text] += frequencies[index]
            outcomes.append(key_scores.get(text, 0.0) if key_scores else parse_score(text))
        else:
            outcomes.append(label_outcome)
    reject_unknown_answers(answers, outcomes, str(column.name))
    return _ScoredItem(
        outcomes=np.array(outcomes, float)[indices],
        is_blank=is_blank[indices],
        answer_counts=answer_counts,
        key_scores=key_scores,
    )


def _check_keys_occur(items: Mapping[str, _ScoredItem], keys: Mapping[str, object]) -> None:
    """Reject a key that no student gave, or warn if there are too few answers to be sure."""
    all_answers = sum((item.answer_counts for item in items.values()), Counter[str]())
    unused = []
    for name, item in items.items():
        answers = item.answer_counts
        correct_answers = {answer for answer, score in item.key_scores.items() if score}
        if not answers or not correct_answers or not correct_answers.isdisjoint(answers):
            continue
        has_other_type = set(map(str.isdigit, answers)).isdisjoint(
            map(str.isdigit, correct_answers)
        )
        is_in_no_item = (
            correct_answers.isdisjoint(all_answers)
            and all_answers.total() >= MIN_ANSWERS_TO_ALL_ITEMS
        )
        if has_other_type or is_in_no_item or answers.total() >= MIN_ANSWERS_TO_ITEM:
            raise ProficioError(
                f"The key of item {name} is {keys[name]!r}, but its answers are "
                f"{format_values(sorted(answers))}. Write the key as the answers are written. If "
                "no student did answer correctly, pass allow_unused_keys=True to the scoring."
            )
        unused.append(name)
    if unused:
        warn_user(f"No student gave the key of {format_values(unused)}.")


def _reject_ambiguous_blanks(items: Mapping[str, _ScoredItem], key_table: pd.DataFrame) -> None:
    """Reject empty answers outside blocks, unless omitted answers have a label of their own."""
    if key_table["key"].isna().all():
        return
    if any((item.outcomes == OMITTED).any() for item in items.values()):
        return
    blank_counts = {
        name: count
        for name in key_table["item"][key_table["block"].isna()]
        if (count := int(items[name].is_blank.sum()))
    }
    if blank_counts:
        raise ProficioError(
            f"{sum(blank_counts.values()):,} answers are blank, in "
            f"{format_values(blank_counts, 4)}. Were those items presented? If so, pass "
            "blank='omitted' (--blank omitted), which scores them as wrong; if not, "
            "blank='not_presented', which leaves them out. If it depends on the booklet, add a "
            "column 'block' to the keys."
        )


def _resolve_blanks(
    items: Mapping[str, _ScoredItem],
    key_table: pd.DataFrame,
    blank: BlankTreatment | None,
    first_skip_omitted: bool,
) -> dict[str, Floats]:
    """Return the outcomes, with empty answers resolved by `blank` or by position in a block."""
    outcomes = {name: item.outcomes for name, item in items.items()}
    if blank is not None:
        blank_outcome = _BLANK_OUTCOMES[parse_choice("blank", blank, BlankTreatment)]
        for name in key_table["item"][key_table["block"].isna()]:
            outcomes[name] = np.where(items[name].is_blank, blank_outcome, items[name].outcomes)
    for _, block in key_table.sort_values("position", kind="stable").groupby("block"):
        block_outcomes = mark_not_reached(
            np.column_stack([outcomes[name] for name in block["item"]]),
            first_skip_omitted=first_skip_omitted,
        )
        outcomes.update(zip(block["item"], block_outcomes.T, strict=True))
    return outcomes


def _compute_guessing_probabilities(
    key_table: pd.DataFrame, rule: ScoringRule, outcomes: Mapping[str, Floats]
) -> dict[str, float]:
    """Return 1 / options for each dichotomous multiple-choice item."""
    multiple_choice = key_table[key_table["options"] > 1]
    if multiple_choice.empty and "fractional" in (rule.omitted, rule.not_reached):
        raise ProficioError(
            "Fractional credit needs the column 'options' in the item table: the number of "
            "options of each multiple-choice item."
        )
    option_counts = zip(multiple_choice["item"], multiple_choice["options"], strict=True)
    return {item: 1 / count for item, count in option_counts if not (outcomes[item] > 1).any()}


def _store_scores(study: Study, scores: pd.DataFrame, items: list[str], rule: ScoringRule) -> Study:
    """Return `study` with `scores` as its data, and without the value labels of `items`."""
    codebook = dict(study.codebook)
    for item in items:
        is_missing = find_missing(scores[item], Variable(), study.missing)
        if is_missing.any():
            raise ProficioError(
                f"missing= includes {format_values(scores[item][is_missing].unique())}, which is a "
                f"score of item {item}. Declare that code as omitted= or not_presented= of the "
                "scoring."
            )
        if item in codebook:
            codebook[item] = replace(codebook[item], values={}, missing=())
    note = f"Scored {len(items)} items: {rule.describe()}."
    return study.replace(data=scores, codebook=codebook, notes=(*study.notes, note))
