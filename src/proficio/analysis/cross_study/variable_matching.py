"""Deciding which variables and labels of two cycles are the same, despite their names."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import pandas as pd

from proficio.analysis.cross_study.questions import is_same_question
from proficio.codebook import Code, Variable, format_code
from proficio.data.study import Study

# A variable with more distinct values is a quantity, whose values say nothing about its identity.
_MAX_LEVELS = 500
# With this many equal labels, the codes are those of a classification, such as of countries.
_MIN_CLASSIFICATION_LEVELS = 10
_NEGATIONS = frozenset({"no", "not", "never", "less"})
_SYNONYMS = frozendict(
    dict.fromkeys(("girl", "girls", "woman", "women", "females"), "female")
    | dict.fromkeys(("boy", "boys", "man", "men", "males"), "male")
)


@dataclass(frozen=True)
class VariableMatch:
    """A variable's name in each of two cycles, and the later level of each earlier one."""

    old_name: str
    new_name: str
    levels: Mapping[Hashable, Hashable]


@dataclass(frozen=True)
class _Levels:
    """A variable's normalized description, and the code of each level where it has one."""

    description: str
    codes: dict[Hashable, Code | None]
    is_labelled: bool


def match_variables(
    old: Study, old_names: list[str], new: Study, new_names: list[str], declared: Mapping[str, str]
) -> list[VariableMatch]:
    """Pair the variables that two analyses read: by declaration, by name, and then in order.

    A pair by order must agree in its levels or its description.

    Args:
        old: The earlier study.
        old_names: The variables that its analysis reads.
        new: The later study.
        new_names: The variables that its analysis reads.
        declared: The earlier name of each later one that is known to be renamed, in upper case.
    """
    unpaired = {name.upper(): name for name in old_names}
    matches, remaining = [], []
    # A declared variable may have passed its name on, so it is paired first.
    for new_name in sorted(new_names, key=lambda name: name.upper() not in declared):
        old_name = unpaired.pop(declared.get(new_name.upper(), "").upper(), None)
        is_declared = old_name is not None
        if old_name := old_name or unpaired.pop(new_name.upper(), None):
            levels = _get_levels(old, old_name), _get_levels(new, new_name)
            is_same = is_declared or levels[0].description == levels[1].description
            is_same |= not (levels[0].is_labelled and levels[1].is_labelled)
            matches.append(VariableMatch(old_name, new_name, _match_levels(*levels, is_same)))
        else:
            remaining.append(new_name)
    if len(unpaired) == len(remaining):
        pairs = zip(unpaired.values(), remaining, strict=True)
        matches += filter(
            None, (_match_renamed(old, first, new, second) for first, second in pairs)
        )
    return matches


def find_reworded_levels(old: Study, new: Study, name: str) -> dict[str, str]:
    """Return the label in `new` of each level of `name` in `old`, if both have that question."""
    if old is new or name not in new.variables or not is_same_question(old, new, name):
        return {}
    levels = match_variables(old, [name], new, [name], {})[0].levels
    return {format_code(first): format_code(second) for first, second in levels.items()}


def _match_renamed(old: Study, old_name: str, new: Study, new_name: str) -> VariableMatch | None:
    first, second = _get_levels(old, old_name), _get_levels(new, new_name)
    # A variable that the other cycle still has under its own name was not renamed.
    for study, name, levels in ((new, old_name, first), (old, new_name, second)):
        if name in study.variables and _get_levels(study, name).description == levels.description:
            return None
    has_same_description = bool(first.description) and first.description == second.description
    matched = _match_levels(first, second, has_same_description)
    if has_same_description or 2 * len(matched) > max(len(first.codes), len(second.codes)):
        return VariableMatch(old_name, new_name, matched)
    return None


def _match_levels(old: _Levels, new: _Levels, is_same_variable: bool) -> dict[Hashable, Hashable]:
    """Match levels by their labels, and the rest by code unless the codes may have changed."""
    old_by_text, new_by_text = _index_by_text(old), _index_by_text(new)
    matched = {old_by_text[text]: new_by_text[text] for text in old_by_text if text in new_by_text}
    has_same_codes = set(old.codes.values()) == set(new.codes.values())
    if moved := {a: b for a, b in matched.items() if old.codes[a] != new.codes[b]}:
        if not (has_same_codes and len(matched) < len(old.codes) and _is_regraded(old, new, moved)):
            return matched
        levels_by_code = {code: level for level, code in new.codes.items()}
        return {level: levels_by_code[code] for level, code in old.codes.items()}
    if old.is_labelled and new.is_labelled:
        # A category that was added or removed may have changed the meaning of the others.
        can_match = has_same_codes and (is_same_variable or bool(matched))
        can_match |= len(matched) >= max(_MIN_CLASSIFICATION_LEVELS, len(old.codes) / 2)
    else:
        can_match = is_same_variable or has_same_codes
    free = {code: level for level, code in new.codes.items() if level not in matched.values()}
    for level, code in old.codes.items():
        if can_match and code is not None and level not in matched and code in free:
            # "11-25 books" is not "11-50 books".
            numbers = [re.findall(r"\d+", str(each)) for each in (level, free[code])]
            if numbers[0] == numbers[1] or not (old.is_labelled and new.is_labelled):
                matched[level] = free[code]
    return matched


def _is_regraded(old: _Levels, new: _Levels, moved: Mapping[Hashable, Hashable]) -> bool:
    """Return whether each moved label has only passed its qualifier to a neighbor.

    TIMSS renamed "Like" and "Somewhat like" to "Very much like" and "Like". The codes kept their
    meaning, and "Like" did not.
    """
    old_labels, new_labels = ({code: level for level, code in x.codes.items()} for x in (old, new))
    for first, second in moved.items():
        for neighbor in (new_labels[old.codes[first]], old_labels[new.codes[second]]):
            words, neighbor_words = (set(str(x).casefold().split()) for x in (first, neighbor))
            if not words < neighbor_words or (neighbor_words - words) & _NEGATIONS:
                return False
    return True


def _index_by_text(levels: _Levels) -> dict[Hashable, Hashable]:
    """Return the level of each normalized label. Labels that normalize alike are not normalized."""
    texts = [_normalize_text(each) if isinstance(each, str) else each for each in levels.codes]
    keys = texts if len(set(texts)) == len(texts) else list(levels.codes)
    return dict(zip(keys, levels.codes, strict=True))


def _get_levels(study: Study, name: str) -> _Levels:
    variable = study.codebook.get(study.variables.find(name), Variable())
    column = study.column(name)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    values = (column.cat.categories if is_categorical else column.dropna().unique()).tolist()
    codes_by_label = {label: code for code, label in variable.values.items()}
    codes = {
        value: codes_by_label.get(value) if isinstance(value, str) else value
        for value in (values if len(values) <= _MAX_LEVELS else ())
    }
    is_labelled = any(isinstance(value, str) for value in codes)
    return _Levels(_normalize_text(variable.label), codes, is_labelled)


def _normalize_text(text: str) -> str:
    """Drop letter case, spacing and the punctuation that cannot change a label's meaning."""
    words = re.sub(r"<(\D[^<>]*)>", r"\1", text.casefold())  # OECD's national terms, as <grade>
    words = re.sub(r"[\s'\"()]|(?<!\d)[.,]|[.,](?!\d)|(?<=[^\W\d])-(?=[^\W\d])", "", words)
    return _SYNONYMS.get(words, words)
