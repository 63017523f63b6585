"""Checks of each item's scores, which run before a calibration iterates."""

from collections.abc import Mapping

import numpy as np

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import count_steps
from proficio.irt.item_rows import ItemTable
from proficio.irt.responses import ResponsesByItem, validate_scores
from proficio.models.calibration.table_columns import is_partly_fixed
from proficio.numerics.arrays import Floats

# Fractional scores can leave a rounding error in a category that nobody used.
_MIN_CATEGORY_COUNT = 1e-9
_MAX_LISTED_COUNT = 4


def count_used_categories(counts: Floats) -> int:
    """Return how many of one item's scores were observed."""
    return sum(count > _MIN_CATEGORY_COUNT for count in counts.tolist())


def find_uninformative_items(category_counts: Mapping[str, Floats]) -> dict[str, str]:
    """Return the items that have no finite parameters, each with the reason."""
    reasons = {0: "nobody answered it", 1: "everybody gave the same score"}
    used_counts = {name: count_used_categories(counts) for name, counts in category_counts.items()}
    return {name: reasons[count] for name, count in used_counts.items() if count in reasons}


def check_empty_categories(category_counts: Mapping[str, Floats]) -> None:
    """Reject free items with an empty category, whose threshold would be infinite."""
    names_without_zero = [name for name, counts in category_counts.items() if counts[0] == 0]
    if names_without_zero:
        raise ProficioError(
            f"Item {format_values(names_without_zero)} has no score of 0: its scores start at 1 or "
            "higher. Subtract the lowest score, so that they start at 0."
        )
    problems = [
        f"Item {name!r} has the scores {format_values(np.flatnonzero(counts))} but an empty "
        f"category {format_values(np.flatnonzero(counts == 0), _MAX_LISTED_COUNT)}."
        for name, counts in category_counts.items()
        if 0 in counts.tolist()
    ]
    if problems:
        remedy = "Renumber the scores without gaps, and leave missing codes empty."
        raise ProficioError(" ".join([*problems[:_MAX_LISTED_COUNT], remedy]))


def check_declared_steps(
    responses: ResponsesByItem, table: ItemTable, category_counts: Mapping[str, Floats]
) -> dict[str, int]:
    """Reject scores above the thresholds that `table` gives, and return each item's number."""
    names = list(responses.item_names)
    steps_by_item = dict.fromkeys(names, 0)
    step_counts = count_steps(table) * ~is_partly_fixed(table)
    for name, count in zip(table["item"].tolist(), step_counts.tolist(), strict=True):
        steps_by_item[name] = max(steps_by_item[name], count)
    declared_max = np.array(list(steps_by_item.values()))
    observed_max = np.array([len(category_counts[name]) - 1 for name in names])
    if ((declared_max > 0) & (observed_max > declared_max)).any():
        validate_scores(responses, np.where(declared_max > 0, declared_max, observed_max))
    return steps_by_item


def describe_truncated_items(
    declared_max: Mapping[str, int], free_counts: Mapping[str, Floats]
) -> list[str]:
    """Return a note on the free items that lack their highest declared score, if there are any."""
    truncated_names = [
        name
        for name, counts in free_counts.items()
        if len(counts) - 1 < declared_max[name] and np.count_nonzero(counts) > 1
    ]
    if not truncated_names:
        return []
    return [
        f"No student has the top category of {format_values(truncated_names)}, so that empty step "
        "is left out."
    ]
