"""Sets of items that share the distances between their steps, and the scores that they cover."""

import re
from collections.abc import Mapping
from itertools import chain

import numpy as np

from proficio.data.rater_design import (
    RATER,
    index_facet_combinations,
    list_facets,
    list_score_labels,
)
from proficio.errors import ProficioError, format_values
from proficio.irt.families import FamilyArray, get_family
from proficio.irt.item_columns import get_families, has_item, is_group_specific
from proficio.irt.item_rows import ItemTable
from proficio.models.calibration.item_predictors import MAX_SCORE, get_declared_max
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.table_columns import is_anchor
from proficio.models.calibration.ties import find_item_property, resolve_ties
from proficio.numerics.arrays import Floats, Ints

NO_SET = -1
# With this many responses in its highest observed category, a rating scale item without properties
# has no higher one, since that would have been observed too.
_MIN_TOP_COUNT = 20


def is_plain_rating_scale(table: ItemTable, settings: CalibrationSettings) -> bool:
    """Whether nothing states the items' ranges. A shorter item then shares the first steps."""
    has_properties = settings.steps is not None or settings.difficulty is not None
    return not has_properties and MAX_SCORE not in table and not is_anchor(table).any()


def list_step_properties(table: ItemTable, steps: str) -> list[str]:
    """Return the columns that the argument `steps` names, as in "task" or "task + criterion"."""
    return [steps] if steps in table else re.split(r"\s*[+:,]\s*", steps.strip())


def label_step_sets(table: ItemTable, settings: CalibrationSettings) -> Ints:
    """Return a label for each common row that shares steps, and `NO_SET` for the others.

    Rows with one label share their steps if they have equally many, and the same kind of logit.
    """
    stated = get_families(table)
    families = FamilyArray(np.where(stated.is_stated, stated.names, settings.model))
    if settings.steps is not None:
        names = list_step_properties(table, settings.steps)
        properties = [find_item_property(table, name, "steps") for name in names]
        labels = (
            table.frame.groupby(properties, observed=True).ngroup().fillna(NO_SET).to_numpy(np.intp)
        )
    else:
        is_shared = families.has_shared_steps | get_family(settings.model).has_shared_steps
        labels = np.where(is_shared, 0, NO_SET)
    return np.where(families.has_step_slopes | is_group_specific(table), NO_SET, labels)


def pool_category_counts(
    table: ItemTable, category_counts: Mapping[str, Floats], settings: CalibrationSettings
) -> tuple[dict[str, Floats], dict[str, Floats], list[str]]:
    """Extend the items that share steps, or all their thresholds, to the scores of their set.

    Returns:
        Every item's own counts, with zeros for the scores that only others in its set have; the
        counts of its whole set, for each item in a set; and notes.
    """
    counts = dict(category_counts)
    pooled: dict[str, Floats] = {}
    row_sets = [
        np.array(tied_set.rows)
        for tied_set in resolve_ties(table, settings.ties)
        if set(tied_set.parameters) <= {None, "b"}
    ]
    labels = label_step_sets(table, settings)
    if not row_sets and (labels == NO_SET).all() and not (MAX_SCORE in table or RATER in table):
        return counts, pooled, []
    names = table["item"]
    anchor_names = set(names[is_anchor(table)])
    declared_max = dict(zip(names, get_declared_max(table), strict=True))
    step_sets = [np.flatnonzero(labels == label) for label in sorted({*labels.tolist()} - {NO_SET})]
    is_plain, extended_names, shorter_names = is_plain_rating_scale(table, settings), [], []
    if settings.difficulty is None and RATER not in table:
        # Without raters, an item with only the scores 0 and 1 among longer ones is dichotomous.
        for name in names[labels != NO_SET]:
            if len(counts[name]) == 2 and counts[name][1] >= _MIN_TOP_COUNT:
                declared_max[name] = np.nan_to_num(declared_max[name], nan=1)
    for index, rows in enumerate((*row_sets, *step_sets)):
        can_be_shorter = is_plain and index >= len(row_sets)
        subsets = _split_by_range(list(dict.fromkeys(names[rows])), counts, declared_max)
        for members in [list(chain(*subsets))] if can_be_shorter else subsets:
            anchors = anchor_names.intersection(members)
            sizes = [len(counts[name]) for name in members]
            size = int(np.fmax.reduce([*sizes, *(declared_max[name] + 1 for name in anchors)]))
            padded = np.zeros((len(members), size))
            for row, name in zip(padded, members, strict=True):
                row[: len(counts[name])] = counts[name]
            # An anchor determines every step of its set, whatever the counts.
            pooled |= dict.fromkeys(members, padded.sum(axis=0) + len(anchors))
            for name, extended in zip(members, padded, strict=True):
                if len(counts[name]) == size or not counts[name].any() or name in anchors:
                    continue
                is_unstated = np.isnan(declared_max[name])
                if not is_unstated and declared_max[name] < size - 1:
                    counts[name] = extended[: int(declared_max[name]) + 1]
                elif can_be_shorter and is_unstated and counts[name][-1] >= _MIN_TOP_COUNT:
                    shorter_names.append(name)
                else:
                    counts[name] = extended
                    extended_names.append(name)
    if RATER in table:
        _check_rated_categories(table, counts | pooled, anchor_names)
    if RATER in table and extended_names:
        # It is ordinary that one rater lacks the top score on a task where another gave it.
        combinations = index_facet_combinations(table)
        is_extended = has_item(table, extended_names)
        extended_names = names[np.bincount(combinations, ~is_extended)[combinations] == 0].tolist()
    notes = []
    if extended_names:
        notes.append(
            f"The top score is never observed on {format_values(dict.fromkeys(extended_names))}, "
            f"whose steps follow from the items that share them. If that score was not possible, "
            f"state the item's range in a column {MAX_SCORE!r} of the item table."
        )
    if shorter_names:
        notes.append(
            f"{format_values(shorter_names)} has fewer categories than the other items, and shares "
            f"their first steps. If higher scores were possible, state them in a column "
            f"{MAX_SCORE!r} of the item table."
        )
    return counts, pooled, notes


def _check_rated_categories(
    table: ItemTable, counts: Mapping[str, Floats], anchor_names: set[str]
) -> None:
    """Reject a set of ratings with an unused score, in the rubric's terms."""
    for name, each in counts.items():
        if name not in anchor_names and np.count_nonzero(each) > 1 and not each.all():
            unused = np.array(list_score_labels(table, len(each)))[each == 0]
            raise ProficioError(
                f"No rating of {name}, or of an item that shares its steps, has the score "
                f"{format_values(unused)}, so a step is infinite. Share the steps more widely, as "
                f"the many-facet model does with model='rsm', difficulty="
                f"{' + '.join([*list_facets(table), RATER])!r}."
            )


def _split_by_range(
    names: list[str], counts: Mapping[str, Floats], declared_max: Mapping[str, float]
) -> list[list[str]]:
    """Split a set by its items' declared top scores. The others have the highest of the set."""
    exceeding = [name for name in names if len(counts[name]) - 1 > declared_max[name]]
    if exceeding:
        raise ProficioError(
            f"Item {format_values(exceeding)} has scores above its {MAX_SCORE}. Correct the scores "
            "or the item table."
        )
    set_max = max(np.fmax(len(counts[name]) - 1, declared_max[name]) for name in names)
    subsets: dict[float, list[str]] = {}
    for name in names:
        top_score = set_max if np.isnan(declared_max[name]) else declared_max[name]
        subsets.setdefault(top_score, []).append(name)
    return list(subsets.values())
