"""Telling from their descriptions whether two cycles' variables are the same question.

Agencies number their questions afresh in each cycle, so a name can pass to another question.
"""

import re
from collections.abc import Iterable
from typing import Literal

from proficio.data.study import Study
from proficio.errors import ProficioError

type Agreement = Literal["same", "similar", "different"]

# IEA separates a battery's stem from its question with a backslash, and the OECD with a hyphen.
_SEGMENT_SEPARATOR = re.compile(r"\\| - ")
_STOP_WORDS = frozenset("a an and are at do for i in is me my of on or t the to with".split())  # noqa: SIM905
_SYNONYMS = frozendict(gender="sex")
# Words are compared by their first letters, which equates "math" with "mathematics".
_STEM_LENGTH = 4


def get_description(study: Study, name: str) -> str:
    """Return the label of a variable, or "" if it has none other than its name."""
    variable = study.codebook.get(study.variables.find(name))
    label = variable.label.strip(" *") if variable else ""
    return "" if label.casefold() == name.casefold() else label


def compare_descriptions(first: str, second: str) -> Agreement:
    """Compare the words after a common stem. A description agrees with any that extends it."""
    segments = [list(map(_list_words, _SEGMENT_SEPARATOR.split(each))) for each in (first, second)]
    while min(map(len, segments)) > 1 and segments[0][0] == segments[1][0]:
        segments = [each[1:] for each in segments]
    first_words, second_words = (set[str]().union(*each) for each in segments)
    if first_words <= second_words or second_words <= first_words:
        return "same"
    return "similar" if first_words & second_words else "different"


def is_same_question(old: Study, new: Study, name: str) -> bool:
    """Return whether `old` has the variable `name` of `new`, under a description that agrees."""
    if name not in old.variables:
        return False
    return compare_descriptions(get_description(old, name), get_description(new, name)) == "same"


def _find_described_variable(study: Study, names: Iterable[str], description: str) -> str | None:
    """Return the only one of `names` that has `description`, apart from case and punctuation."""
    words = _list_words(description, None)
    matches = [name for name in names if _list_words(get_description(study, name), None) == words]
    return matches[0] if words and len(matches) == 1 else None


def find_moved_variables(
    old: Study, old_names: Iterable[str], new: Study, new_names: Iterable[str]
) -> dict[str, str]:
    """Return the one of `old_names` that has each new variable's description under another name.

    The keys are the new names in upper case.
    """
    candidates, moved = [name for name in old_names if name in old.variables], {}
    for name in new_names:
        description = get_description(new, name)
        if name in old.variables and _find_described_variable(old, [name], description):
            continue
        if old_name := _find_described_variable(old, candidates, description):
            moved[name.upper()] = old_name
    return moved


def check_same_question(old: Study, new: Study, name: str) -> list[str]:
    """Return a note if the description of `name` has changed.

    Raises:
        ProficioError: If the question has moved to another name, or if two agency studies have
            descriptions without a common word.
    """
    first, second = get_description(old, name), get_description(new, name)
    change = f"{name} is '{first}' in {old.name or 'the earlier cycle'}"
    change += f" and '{second}' in {new.name or 'the later one'}"
    if not first or not second or first.casefold() == second.casefold():
        return []
    agreement = compare_descriptions(first, second)
    if old_name := find_moved_variables(old, old.codebook, new, [name]).get(name.upper()):
        remedy = f"Analyse {old_name} in the earlier cycle"
    elif new_name := find_moved_variables(new, new.codebook, old, [name]).get(name.upper()):
        remedy = f"Analyse {new_name} in the later cycle"
    elif agreement == "different" and old.metrics and new.metrics:
        remedy = "Find each cycle's name for the question with study.search"
    else:
        return [] if agreement == "same" else [f"{change}."]
    raise ProficioError(
        f"{change}. {remedy}. If these are the same question, pass rename={{{name!r}: {name!r}}} "
        f"(trend --rename {name}={name}), and relabel any answers that differ."
    )


def _list_words(text: str, length: int | None = _STEM_LENGTH) -> list[str]:
    words = (_SYNONYMS.get(word, word) for word in re.findall(r"[^\W_]+", text.casefold()))
    return [word[:length] for word in words if length is None or word not in _STOP_WORDS]
