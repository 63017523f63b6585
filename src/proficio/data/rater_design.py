"""What the item table of a rated test says: its facets, its rubric and who rated whom."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from proficio.errors import format_values
from proficio.irt.item_columns import NAMED_COLUMNS
from proficio.irt.item_rows import ItemRows, as_frame
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.graphs import label_components
lazy from proficio.irt.responses import ResponsesByItem

# Columns of the item table. `RUBRIC` has the original label of each score, as in "1|2|3".
RATER, TASK, CRITERION, REPEAT, RUBRIC = "rater", "task", "criterion", "repeat", "rubric"
RUBRIC_SEPARATOR = "|"
_OTHER_COLUMNS = NAMED_COLUMNS | {RATER, TASK, CRITERION, REPEAT, RUBRIC, "fixed_parameters"}
_MAX_LISTED_COUNT = 4


def index_combinations(columns: Sequence[pd.Series], *, sort: bool = True) -> tuple[Ints, Ints]:
    """Number the distinct rows of `columns`, in sorted order or else that of their appearance.

    Returns:
        The number of each row, and the first row with each number.
    """
    numbers = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        codes, levels = pd.factorize(column, sort=sort, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(levels) + codes, sort=sort)[0]
    return numbers, np.unique(numbers, return_index=True)[1]


def list_facets(items: ItemRows) -> list[str]:
    """Return the properties that say what was rated: task, criterion and other columns of text."""
    table = as_frame(items)
    others = [
        name
        for name in table.columns.tolist()
        if name not in _OTHER_COLUMNS
        and table[name].dtype in ("str", "category")
        and 1 < table[name].nunique() < len(table)
    ]
    return [*(name for name in (TASK, CRITERION) if name in table), *others]


def index_facet_combinations(table: ItemRows) -> Ints:
    """Number the rows of an item table, so that those that differ only in the rater are equal."""
    if not (facets := list_facets(table)):
        return np.zeros(len(table), np.intp)
    return index_combinations([as_frame(table)[name] for name in facets])[0]


def list_score_labels(table: ItemRows, score_count: int) -> list[str]:
    """Return the rubric's label for each score from 0, or else the score itself."""
    rubrics = (
        [each for each in pd.unique(table[RUBRIC]) if pd.notna(each)] if RUBRIC in table else []
    )
    labels = str(rubrics[0]).split(RUBRIC_SEPARATOR) if len(rubrics) == 1 else []
    return (labels if len(labels) >= score_count else list(map(str, range(score_count))))[
        :score_count
    ]


def get_score_points(table: ItemRows, score_count: int) -> Floats:
    """Return the rubric's number for each score from 0, or the score itself if it has none."""
    try:
        return np.array(list_score_labels(table, score_count), float)
    except ValueError:
        return np.arange(score_count, dtype=float)


def find_rater_sets(responses: ResponsesByItem, table: ItemRows) -> dict[str, int]:
    """Number the sets of raters whom students link, from 1 for the set with the most ratings.

    Returns:
        The set of each rater who has a rating.
    """
    rater_of_name = dict(zip(table["item"].tolist(), table[RATER].tolist(), strict=True))
    names, rater_of_item = np.unique(
        [str(rater_of_name.get(name)) for name in responses.item_names], return_inverse=True
    )
    edges = rater_of_item.repeat(np.diff(responses.indptr)), len(names) + responses.person_indices
    sets = label_components(*edges, len(names) + responses.person_count)
    ranks = np.argsort(-np.bincount(sets[edges[0]]), kind="stable").argsort()
    return {
        str(names[rater]): int(ranks[sets[rater]]) + 1
        for rater in np.bincount(edges[0]).nonzero()[0]
    }


def describe_rater_sets(rater_sets: Mapping[str, int]) -> list[str]:
    """Return a note on the result of `find_rater_sets`, if it has several sets."""
    if len(numbers := sorted(set(rater_sets.values()))) < 2:
        return []
    sets = [[name for name in rater_sets if rater_sets[name] == number] for number in numbers]
    members = [f"({format_values(raters, _MAX_LISTED_COUNT)})" for raters in sets]
    return [
        f"No student links these sets of raters: {format_values(members, _MAX_LISTED_COUNT)}. "
        "Their severities are comparable only if students were assigned to the sets at random."
    ]
