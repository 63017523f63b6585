"""The forms of a test: the sets of items over which students have a raw score."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import is_group_specific
from proficio.irt.item_index import NO_VERSION
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.limits import check_limit
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.reporting.results import Dropped, filter_rows
from proficio.scoring.scale_responses import (
    ScaleResponses,
    read_scale_responses,
    resolve_scale_weights,
    unwrap_study,
)
lazy from proficio.data.rater_design import RATER, index_facet_combinations
lazy from proficio.models.recovery.api import describe_recovery, ensure_item_parameters

FORM_KEY = "form"
_BOOKLET_NAME = re.compile(r"booklet|form|(booklet|book|form)_?id|id_?book(let)?", re.IGNORECASE)
# The items are one form if a student answered this share of them.
_MIN_ANSWERED_SHARE = 0.9
_MAX_INFERRED_FORMS = _SAMPLED_FORM_COUNT = 100
# Inferred forms must be the exact response pattern of this share of the students.
_MIN_COMPLETE_SHARE = 0.25


@dataclass(frozen=True)
class Form:
    """One set of items, with the values of its keys and its students' total weight."""

    key: tuple[object, ...]
    item_names: tuple[str, ...]
    items: ItemParameters
    weight: float


@dataclass(frozen=True)
class FormSet:
    """The forms of one scale.

    Attributes:
        scale: The scale, as the item table spells it.
        study: The study, with any recovered item parameters.
        keys: The names of the values in each form's `key`.
        forms: At least one form.
        notes: How the forms were found, and what was left out.
    """

    scale: str
    study: Study
    keys: tuple[str, ...]
    forms: tuple[Form, ...]
    notes: tuple[str, ...]

    def stack_tables(self, tables: Sequence[pd.DataFrame], forms: Sequence[Form]) -> pd.DataFrame:
        """Return one table for each of `forms` as one, after the forms' keys."""
        table = pd.concat(tables, ignore_index=True) if len(tables) > 1 else tables[0]
        if not self.keys:
            return table
        keys = [form.key for form, each in zip(forms, tables, strict=True) for _ in each.index]
        names = [f"by_{name}" if name in table else name for name in self.keys]
        return pd.concat([pd.DataFrame(keys, columns=names), table], axis=1)


def load_calibrated_study(scale: str, study: Study) -> tuple[Study, list[str], list[str]]:
    """Return the study with item parameters, the scales that `scale` names, and notes on them.

    A calibration stands for its study. Parameters that are lacking are recovered from the PVs.
    """
    study = unwrap_study(study)
    if not (isinstance(study, Study) and study.plausible):
        return study, list(resolve_scale_weights(scale, study)), []
    study = ensure_item_parameters([scale], study)
    scales = list(resolve_scale_weights(scale, study))
    return study, scales, list(map(str, describe_recovery(study, scales)))


def find_forms(
    scale: str,
    study: Study,
    *,
    by: str | Sequence[str] | None,
    items: str | Sequence[str] | None = None,
    sample_students: bool = False,
) -> FormSet:
    """Return a form for each group of `by`, with the items that anyone in the group answered.

    Args:
        scale: One scale.
        study: The persons and their items.
        by: The variables that define the forms. For None, a booklet design is recognised from the
            responses. Variables with group-specific item parameters are always added.
        items: The items of a single form, which nobody needs to have taken.
        sample_students: If the responses show no booklets, return the forms of a sample of
            students. Otherwise that gives one form of all items, or of the average rater's.
    """
    study, scales, notes = load_calibrated_study(scale, study)
    if len(scales) > 1:
        raise ProficioError(f"A raw score needs one scale. Name one of {', '.join(scales)}.")
    responses = read_scale_responses(scales[0], study)
    is_answered = _find_answered_items(responses)
    keys = study.select_columns(as_names(by)).reset_index(drop=True)
    has_booklets = True
    if items is not None:
        is_listed = _find_listed_items(responses, items)
        is_answered = is_listed & (is_answered if len(keys.columns) else np.ones_like(is_answered))
    elif not is_answered.any():
        is_answered = ~is_answered  # a study that only carries the item table
    elif by is None and not _is_one_form(is_answered):
        booklets = _find_booklets(study, is_answered)
        has_booklets = booklets is not None
        if booklets is not None:
            keys, notes = booklets[0], notes + booklets[1]
    versions = responses.item_index.version_table
    group_variables = (
        versions["group_by"][is_group_specific(versions)] if "group_by" in versions else ()
    )
    for name in dict.fromkeys(group_variables):
        if study.variables.find(name) not in keys and study.column(name).nunique() > 1:
            keys[study.variables.find(name)] = study.column(name).array

    weights = np.nan_to_num(study.design.get_weights(study.data))
    exclusions = {"no responses": ~is_answered.any(axis=1), "no weight": weights == 0}
    exclusions |= {f"missing {name}": keys[name].isna().to_numpy() for name in keys}
    is_used, dropped_counts = filter_rows(exclusions.items(), len(study))
    notes += Dropped(dropped_counts).format_lines()
    if not has_booklets and is_used.any():
        if sample_students:
            forms = _sample_forms(responses, is_answered, weights * is_used)
            notes.append("Students took different items, so the forms are a sample of their own.")
            return FormSet(scales[0], study, (), tuple(forms), tuple(notes))
        if RATER in versions:
            averages, rows = average_over_raters(responses.items, versions)
            average = Form((), tuple(versions["item"][rows]), averages, 1.0)
            notes.append(
                "The raw score is the sum of one score from the average rater on each task and "
                "criterion, counted from 0. pf.score adjusts for each student's own raters."
            )
            return FormSet(scales[0], study, (), (average,), tuple(notes))
        notes.append("All items count as one form, which no student took. Name the booklet in by=.")
    groups = keys[is_used].groupby(list(keys), observed=True) if len(keys.columns) else None
    check_limit("values to count", len(groups or ()), "Give by= a variable with fewer values.")
    forms = [
        form
        for key, rows in groups or [((), keys[is_used])]
        if (form := _build_form(key, rows.index.to_numpy(), responses, is_answered, weights))
    ]
    if not forms:
        raise ProficioError(f"No row has responses on {scales[0]} and a weight. {' '.join(notes)}")
    return FormSet(scales[0], study, tuple(keys), tuple(forms), tuple(notes))


def average_over_raters(
    items: ItemParameters, version_table: ItemTable
) -> tuple[ItemParameters, Ints]:
    """Return one item for each task and criterion, with the mean parameters of its raters.

    Returns:
        Those items, and the first row of `version_table` that each of them stands for.
    """
    combinations = index_facet_combinations(version_table)
    rows = np.flatnonzero(~is_group_specific(version_table))
    # Raters with their own steps may lack the top score.
    step_counts = pd.Series(items.step_counts[rows]).groupby(combinations[rows]).transform("max")
    rows = rows[items.step_counts[rows] == step_counts]
    _, first_indices, labels = np.unique(combinations[rows], return_index=True, return_inverse=True)
    averages = items.select_items(rows[first_indices])
    sums = np.zeros(averages.values.shape)
    np.add.at(sums, labels, items.select_items(rows).values)
    return replace(averages, values=sums / np.bincount(labels)[:, None]), rows[first_indices]


def _find_answered_items(responses: ScaleResponses) -> Mask:
    """Return which items each person answered, shape (person_count, item_count)."""
    by_item = responses.by_item
    is_answered = np.zeros((by_item.person_count, len(by_item.item_names)), dtype=bool)
    item_of_entry = np.arange(len(by_item.item_names)).repeat(np.diff(by_item.indptr))
    is_answered[by_item.person_indices, item_of_entry] = True
    return is_answered


def _find_listed_items(responses: ScaleResponses, items: str | Sequence[str]) -> Mask:
    names = CaseInsensitiveIndex(responses.item_index.item_names, "item")
    listed = pd.Index([names.find(name) for name in as_names(items)])
    if listed.empty or listed.has_duplicates:
        raise ProficioError(f"A form needs distinct items; got {format_values(listed) or 'none'}.")
    return np.isin(responses.item_index.item_names, listed)


def _find_booklets(study: Study, is_answered: Mask) -> tuple[pd.DataFrame, list[str]] | None:
    """Return each row's booklet as a frame of one column, and a note that explains it.

    Returns None if the patterns of responses are too many, as in an adaptive test.
    """
    no_keys = pd.DataFrame(index=range(len(study)))
    for name in filter(_BOOKLET_NAME.fullmatch, study.data.columns):
        # A booklet id may leave some blocks open, as PISA 2015's does for science.
        index, values = pd.factorize(study.column(name))
        are_forms = [_is_one_form(is_answered[index == each]) for each in range(len(values))]
        if len(values) > 1 and np.mean(are_forms) >= _MIN_ANSWERED_SHARE:
            note = f"No student took all the items, so each {name} is a form."
            return no_keys.assign(**{name: study.column(name).array}), [note]
    if (numbers := _infer_form_numbers(is_answered)) is not None:
        note = "No student took all the items, so the forms are inferred from the responses."
        return no_keys.assign(**{FORM_KEY: numbers}), [note]
    return None


def _sample_forms(responses: ScaleResponses, is_answered: Mask, weights: Floats) -> list[Form]:
    """Return the forms of a systematic sample of persons, in the order of their response counts."""
    order = np.argsort(responses.by_item.response_counts, kind="stable")
    targets = (np.arange(_SAMPLED_FORM_COUNT) + 0.5) / _SAMPLED_FORM_COUNT * weights.sum()
    persons = order[np.searchsorted(weights[order].cumsum(), targets)]
    counts = np.bincount(persons).astype(float)
    forms = [_build_form((), row, responses, is_answered, counts) for row in np.argwhere(counts)]
    return list(filter(None, forms))


def _is_one_form(is_answered: Mask) -> bool:
    """Return whether one of these persons answered nearly every item that any of them did."""
    item_count = is_answered.any(axis=0).sum()
    return bool(is_answered.sum(axis=1).max() >= _MIN_ANSWERED_SHARE * item_count)


def _infer_form_numbers(is_answered: Mask) -> Ints | None:
    """Number the response patterns that no other contains, and assign each row to the first fit."""
    packed = np.packbits(is_answered, axis=1)
    patterns, pattern_of_row = np.unique(packed, axis=0, return_inverse=True)
    sizes = np.bitwise_count(patterns).sum(axis=1, dtype=int)
    container = np.full(len(patterns), -1)
    while (is_unassigned := container < 0).any():
        if len(np.unique(container)) > _MAX_INFERRED_FORMS:
            return None
        largest = np.where(is_unassigned, sizes, -1).argmax()
        container[is_unassigned & ~(patterns & ~patterns[largest]).any(axis=1)] = largest
    is_complete = (container[pattern_of_row] == pattern_of_row)[is_answered.any(axis=1)]
    if is_complete.mean() < _MIN_COMPLETE_SHARE:
        return None
    return pd.factorize(container[pattern_of_row])[0] + 1


def _build_form(
    key: tuple[object, ...],
    rows: Ints,
    responses: ScaleResponses,
    is_answered: Mask,
    weights: Floats,
) -> Form | None:
    if not len(rows):
        return None
    index = responses.item_index
    versions = index.version_of_pattern[index.pattern_of_person[rows[0]]]
    is_on_form = is_answered[rows].any(axis=0) & (versions != NO_VERSION)
    if not is_on_form.any():
        return None
    names = tuple(np.array(index.item_names, dtype=object)[is_on_form])
    items = responses.items.select_items(versions[is_on_form].tolist())
    return Form(key, names, items, float(weights[rows].sum()))
