"""Sums over each item's scores, from one pass through the responses."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from proficio.errors import ProficioError, format_values
from proficio.irt.responses import ResponsesByItem
from proficio.limits import LIMITS
from proficio.numerics.arrays import Floats, Ints
from proficio.runtime.jit import compile_kernel

# Items with fewer zero or nonzero scores than this can be identical by chance.
_MIN_DUPLICATE_SCORE_COUNT = 20


@dataclass(frozen=True)
class ScoreSummary:
    """The scores of the items in `responses`.

    Attributes:
        category_counts: By item name, the weighted count of each score from 0 to the highest
            observed (at least 1). A fractional score y counts as y in category 1 and 1 - y in 0.
        totals: The unweighted sum of each item's scores, shape (item_count,).
        nonzero_counts: The number of each item's scores above 0.
        checksums: A number that is equal for items with equal responses.
    """

    responses: ResponsesByItem
    category_counts: dict[str, Floats]
    totals: Floats
    nonzero_counts: Floats
    checksums: Floats

    def find_duplicate_items(self) -> list[list[str]]:
        """Return the sets of items that have identical scores from the same students."""
        responses, items_by_hash = self.responses, defaultdict(list)
        response_counts = np.diff(responses.indptr)
        minority_counts = np.minimum(self.nonzero_counts, response_counts - self.nonzero_counts)
        hashes = list(zip(response_counts.tolist(), self.checksums.tolist(), strict=True))
        for item in (minority_counts >= _MIN_DUPLICATE_SCORE_COUNT).nonzero()[0].tolist():
            items_by_hash[hashes[item]].append(item)

        duplicate_sets = []
        for first, *others in items_by_hash.values():
            if duplicates := [item for item in others if self._has_equal_responses(first, item)]:
                duplicate_sets.append([responses.item_names[item] for item in (first, *duplicates)])
        return duplicate_sets

    def _has_equal_responses(self, first: int, second: int) -> bool:
        pairs = map(self.responses.get_item_responses, (first, second))
        return all(map(np.array_equal, *pairs, strict=True))


def summarize_scores(responses: ResponsesByItem, weights: Floats) -> ScoreSummary:
    """Sum the scores under the persons' `weights`, and reject those that are no category."""
    max_category_count = LIMITS["score categories on an item"]
    lowest, highest = responses.score_ranges.T
    if (is_invalid := (lowest < 0) | (highest >= max_category_count)).any():
        item = int(is_invalid.argmax())
        scores = np.unique(responses.get_item_responses(item)[1]).astype(float)
        raise ProficioError(
            f"Item {responses.item_names[item]!r} has the scores {format_values(scores)}. Scores "
            f"run from 0 to at most {max_category_count - 1}; leave a cell empty in place of a "
            "missing code."
        )
    counts = np.zeros((len(highest), max(int(highest.max()), 1) + 1))
    sums = np.empty((3, len(highest)))
    _sum_scores(responses.indptr, responses.person_indices, responses.scores, weights, counts, sums)
    top_scores = ((counts > 0) * np.arange(counts.shape[1])).max(axis=1, initial=1).tolist()
    rows = zip(responses.item_names, counts, top_scores, strict=True)
    return ScoreSummary(responses, {name: row[: top + 1] for name, row, top in rows}, *sums)


@compile_kernel
def _sum_scores(
    indptr: Ints,
    person_indices: NDArray[np.int32],
    scores: NDArray[np.float32],
    weights: Floats,
    counts: Floats,
    sums: Floats,
) -> None:
    """Fill `counts` (item_count, category_count), and `sums` with the arrays of `ScoreSummary`."""
    for item in range(len(counts)):
        fractional_count, total, nonzero_count, checksum = 0.0, 0.0, 0, 0.0
        for entry in range(indptr[item], indptr[item + 1]):
            person, score = person_indices[entry], np.float64(scores[entry])
            counts[item, int(score)] += weights[person]
            fractional_count += weights[person] * (score - int(score))
            total += score
            nonzero_count += score != 0
            checksum += score * person * person
        counts[item, 0] -= fractional_count
        counts[item, 1] += fractional_count
        sums[0, item], sums[1, item], sums[2, item] = total, nonzero_count, checksum
