"""Giving the results of several cycles the same levels, keys and labels."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from proficio.analysis.cross_study.questions import check_same_question, find_moved_variables
from proficio.analysis.cross_study.variable_matching import VariableMatch, match_variables
from proficio.analysis.engine.estimates import Estimates
from proficio.codebook import format_code
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, suppress_warnings
from proficio.irt.cuts import Bounds

# The keys whose values are made of variable names.
_NAME_KEY = re.compile(r"term|variable\w*")
_DIFFERENCE = " - "


def get_study(result: Estimates) -> Study:
    """Return the study of `result`, or the first one if it combines several."""
    return result.sources[0].request.study


def align_cuts(results: Sequence[Estimates]) -> tuple[list[Estimates], list[str]]:
    """Repeat results at levels with the cuts that all cycles have, under the last cycle's names.

    When an agency adds a level, its neighbor keeps its name but covers other scores.
    """
    all_cuts = [get_study(result).cuts for result in results]
    common: dict[str, Bounds] = {}
    for scale in results[-1].metrics:
        bounds = [cuts.get(scale, {}) for cuts in all_cuts]
        shared = {
            level: bound
            for level, bound in bounds[-1].items()
            if all(bound in each.values() for each in bounds)
        }
        if shared and any(each != shared for each in bounds):
            common[scale] = shared
    if not common or not all(result.call and _has_level_key(result) for result in results):
        return list(results), []
    with suppress_warnings():  # the original calls issued them
        aligned = [
            result.call.call_with_transform(partial(_replace_cuts, common))
            for result in results
            if result.call
        ]
    if all(new.labels == old.labels for new, old in zip(aligned, results, strict=True)):
        return aligned, []
    return aligned, ["The cycles have different levels, so only the bounds that all have are used."]


def _has_level_key(result: Estimates) -> bool:
    terms = result.rows["term"].tolist() if "term" in result.keys else []
    return "level" in result.keys or any("level(" in str(text) for text in (*result.keys, *terms))


def _replace_cuts(cuts: Mapping[str, Bounds], study: Study) -> Study:
    return study.replace(cuts={**study.cuts, **cuts})


def align_names(
    old: Estimates, new: Estimates, declared: Mapping[str, str]
) -> tuple[Estimates, list[str]]:
    """Return `old` with the variable names and labels of `new`, and a note on each change.

    `declared` has the earlier name of each later one that is known to be renamed, in upper case.

    Raises:
        ProficioError: If a name stands for different questions, or a factor's reference differs.
    """
    old_study, new_study = get_study(old), get_study(new)
    if old is new:
        return old, []
    old_names, new_names = list_variables(old), list_variables(new)
    old_sources = sorted(old_study.get_source_variables(old_names))
    new_sources = sorted(new_study.get_source_variables(new_names))
    moved = find_moved_variables(old_study, old_sources, new_study, new_sources)
    declared = {**moved, **declared}
    shared = set(map(str.upper, old_sources)) - {*declared, *map(str.upper, declared.values())}
    notes = [
        note
        for name in new_sources
        if name.upper() in shared
        for note in check_same_question(old_study, new_study, name)
    ]
    matches = match_variables(old_study, old_names, new_study, new_names, declared)
    for match in matches:
        _check_same_reference(old, new, match)
    if not moved and old.keys == new.keys and set(old.labels) == set(new.labels):
        return old, notes
    aligned, match_notes = _apply_matches(old, matches)
    return aligned, notes + match_notes


def _check_same_reference(old: Estimates, new: Estimates, match: VariableMatch) -> None:
    """A factor's terms and the intercept change their meaning with its reference level."""
    first, second = _find_reference(old, match.old_name), _find_reference(new, match.new_name)
    if first is None or second is None:
        return
    if format_code(match.levels.get(first, first)).casefold() != format_code(second).casefold():
        raise ProficioError(
            f"The reference level of {match.new_name} is {first!r} in one cycle and {second!r} in "
            "the other, so its coefficients cannot be compared. Give both studies the same "
            "categories with study.recode."
        )


def _find_reference(result: Estimates, name: str) -> Hashable | None:
    """Return the only level of the factor `name` that has no term, if there is one."""
    terms = result.rows["term"].unique().tolist() if "term" in result.keys else []
    matches = (_compile_term_pattern(name).search(str(term)) for term in terms)
    levels = {match[2] for match in matches if match and match[1].endswith("[T.")}
    values = get_study(result).column(name).dropna().unique().tolist() if levels else []
    unused = [value for value in values if levels.isdisjoint((str(value), format_code(value)))]
    return unused[0] if len(unused) == 1 and len(levels) == len(values) - 1 else None


def _apply_matches(old: Estimates, matches: Sequence[VariableMatch]) -> tuple[Estimates, list[str]]:
    names = {
        match.old_name.upper(): match.new_name
        for match in matches
        if match.old_name.upper() != match.new_name.upper()
    }
    keys = {key: replace_names(key, names) for key in old.keys}
    rows, notes = old.rows.copy(), []
    for match in matches:
        levels = {
            format_code(first): second
            for first, second in match.levels.items()
            if format_code(first) != format_code(second)
        }
        before = rows[old.keys].astype(str)
        for key in old.keys:
            if _NAME_KEY.fullmatch(key):
                rows[key] = rows[key].map(partial(_replace_term_levels, match, levels))
            elif levels and match.new_name.upper() == keys[key].upper():
                rows[key] = [_replace_level(levels, value) for value in rows[key].tolist()]
        pairs = [
            f"{first!r} with {format_code(second)!r}"
            for first, second in levels.items()
            if first.casefold() != format_code(second).casefold()
        ]
        if pairs and not before.equals(rows[old.keys].astype(str)):
            notes.append(f"Matched the labels of {match.new_name}: {format_values(pairs)}.")
    for key in filter(_NAME_KEY.fullmatch, old.keys):
        rows[key] = rows[key].map(partial(replace_names, names=names))
    if len(set(keys.values())) < len(keys) or (keys and rows.duplicated(old.keys).any()):
        return old, []
    aligned = replace(
        old,
        rows=rows.rename(columns=keys),
        by=tuple(keys[key] for key in old.by),
        statistic_keys=tuple(keys[key] for key in old.statistic_keys),
        compared_keys=tuple(keys.get(key, key) for key in old.compared_keys),
    )
    renamed = [each for each in matches if each.old_name.upper() in names]
    return aligned, [f"Matched {each.old_name} with {each.new_name}." for each in renamed] + notes


def replace_names(text: str, names: Mapping[str, str]) -> str:
    """Replace the variables in an expression or a term. The keys of `names` are in upper case."""
    if not isinstance(text, str) or text.upper() in names:
        return names.get(str(text).upper(), text)
    # Quoted text and a term's level, as in sex[T.Male], are not names.
    pattern = r"""\[T\.[^\]]*\]|'[^']*'|"[^"]*"|[\w.]+"""
    return re.sub(pattern, lambda match: names.get(match[0].upper(), match[0]), text)


def list_variables(result: Estimates) -> list[str]:
    """List the stored variables that the analysis of `result` reads."""
    request = result.sources[0].request
    inputs = [*(each for task in request.tasks for each in task.variables), *request.by]
    names = dict.fromkeys(name for each in inputs for name in each.variables)
    return [name for name in names if name in request.study.variables]


def _replace_level(levels: Mapping[str, Hashable], value: Hashable) -> Hashable:
    """Replace a level, or both levels of a difference such as "BOY - GIRL"."""
    text = format_code(value)
    if text in levels or _DIFFERENCE not in text:
        return levels.get(text, value)
    return _DIFFERENCE.join(format_code(levels.get(each, each)) for each in text.split(_DIFFERENCE))


def _replace_term_levels(match: VariableMatch, levels: Mapping[str, Hashable], term: str) -> str:
    """Replace the levels of one variable in a term such as `C(sex)[T.BOY]:age`."""
    return _compile_term_pattern(match.old_name).sub(
        lambda part: part[1] + format_code(levels.get(part[2], part[2])), str(term)
    )


def _compile_term_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern whose groups are a term's text up to a level of `name`, and that level."""
    return re.compile(rf"(\b{re.escape(name)}\b(?:[^\[:]*\))?\[(?:T\.)?)([^\]]*)", re.IGNORECASE)
