"""Responses in compressed sparse rows by person and site.

A *site* is a set of items that depend on one linear combination of the scales; usually it is one
scale. A *category row* indexes a table with one row for each score category of each item.
"""

from dataclasses import dataclass

import numpy as np

from proficio.irt.item_index import ItemIndex
from proficio.irt.responses import ResponsesByItem
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel

# Entries are written for this many persons at a time, so that the writes stay in the CPU cache.
_PERSONS_PER_PASS = 1024


@dataclass(frozen=True)
class ResponsesByPerson:
    """A sparse matrix with a row for each *cell*, `person * site_count + site`.

    Attributes:
        indptr: Cell c has the entries `indptr[c]:indptr[c + 1]`.
        category_rows: The category row of each entry.
        entry_weights: The weight of each entry, or an empty array if all are 1. A fractional score
            y has two entries: category 0 with weight 1 - y, and category 1 with weight y.
    """

    person_count: int
    site_count: int
    indptr: Ints
    category_rows: Ints
    entry_weights: Floats32

    def expand_entry_weights(self) -> Floats32:
        """Return a weight for every entry, even if all are 1."""
        if len(self.entry_weights):
            return self.entry_weights
        return np.ones(len(self.category_rows), np.float32)

    def find_observed_sites(self) -> Mask:
        """Return whether each cell has a response, shape (person_count, site_count)."""
        return (np.diff(self.indptr) > 0).reshape(self.person_count, self.site_count)

    def sum_category_values(self, values: Floats) -> Floats:
        """Sum `values` (row_count, ...) over each cell, giving (person_count, site_count, ...)."""
        columns = np.ascontiguousarray(values, dtype=float).reshape(len(values), -1)
        sums = np.zeros((self.person_count * self.site_count, columns.shape[1]))
        _sum_category_values(self.indptr, self.category_rows, self.entry_weights, columns, sums)
        return sums.reshape(self.person_count, self.site_count, *values.shape[1:])

    def select_sites(self, sites: list[int]) -> ResponsesByPerson:
        return self._select_cells(np.arange(self.person_count)[:, None] * self.site_count + sites)

    def select_persons(self, person_indices: Ints) -> ResponsesByPerson:
        first_cells = person_indices[:, None] * self.site_count
        return self._select_cells(first_cells + np.arange(self.site_count))

    def _select_cells(self, cells: Ints) -> ResponsesByPerson:
        """`cells` has the shape (person_count, site_count) of the result."""
        starts = self.indptr[cells.ravel()]
        entry_counts = self.indptr[cells.ravel() + 1] - starts
        indptr = np.r_[0, np.cumsum(entry_counts)]
        entries = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], entry_counts)
        weights = self.entry_weights[entries] if len(self.entry_weights) else self.entry_weights
        person_count, site_count = cells.shape
        return ResponsesByPerson(
            person_count, site_count, indptr, self.category_rows[entries], weights
        )


def sort_responses_by_person(
    responses: ResponsesByItem, item_index: ItemIndex, category_indptr: Ints
) -> ResponsesByPerson:
    """Transpose validated responses. `category_indptr` has each item version's first row.

    A response is omitted if its item has no version for that person.
    """
    site_count, versions = len(item_index.loadings), item_index.version_of_pattern
    first_rows = np.where(versions < 0, -1, category_indptr[versions])
    scores = responses.scores
    fraction_count = np.count_nonzero(scores != np.trunc(scores))
    indptr = np.zeros(responses.person_count * site_count + 2, np.int64)
    category_rows = np.empty(len(scores) + fraction_count, np.int32)
    entry_weights = np.ones(len(category_rows) if fraction_count else 0, np.float32)
    entry_count = _transpose_responses(
        responses.indptr,
        responses.person_indices,
        scores,
        item_index.site_of_item,
        site_count,
        item_index.pattern_of_person,
        np.ascontiguousarray(first_rows.T),
        indptr,
        category_rows,
        entry_weights,
    )
    return ResponsesByPerson(
        responses.person_count,
        site_count,
        indptr[:-1],
        category_rows[:entry_count],
        entry_weights[:entry_count],
    )


@compile_inline
def get_entry_weight(entry_weights: Floats32, entry: int | np.integer) -> float:
    return entry_weights[entry] if len(entry_weights) else 1.0


@compile_kernel
def _sum_category_values(
    indptr: Ints, category_rows: Ints, entry_weights: Floats32, values: Floats, sums: Floats
) -> None:
    for cell in range(len(sums)):
        for column in range(values.shape[1]):
            total = 0.0
            for entry in range(np.uint64(indptr[cell]), np.uint64(indptr[cell + 1])):
                weight = get_entry_weight(entry_weights, entry)
                total += weight * values[category_rows[entry], column]
            sums[cell, column] = total


@compile_kernel
def _transpose_responses(
    item_indptr: Ints,
    person_indices: Ints,
    scores: Floats32,
    site_of_item: Ints,
    site_count: int,
    pattern_of_person: Ints,
    first_rows: Ints,
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
) -> int:
    """Fill the last three arrays by a counting sort by cell, and return the number of entries.

    `first_rows` (item_count, pattern_count) is -1 for no version. Indices are unsigned, which
    removes Numba's check for negative ones.
    """
    person_count, item_count = len(pattern_of_person), len(site_of_item)
    # Cell c is counted in indptr[c + 2]. After the cumulative sum, indptr[c + 1] is its write
    # position, and after the writes it is the end of the cell.
    for item in range(item_count):
        item_rows, entry_counts = first_rows[item], indptr[site_of_item[item] + 2 :]
        for response in range(np.uint64(item_indptr[item]), np.uint64(item_indptr[item + 1])):
            person = np.uint64(person_indices[response])
            if item_rows[np.uint64(pattern_of_person[person])] >= 0:
                is_fraction = (scores[response] > 0) & (scores[response] < 1)
                entry_counts[person * np.uint64(site_count)] += 1 + is_fraction
    for cell in range(2, len(indptr)):
        indptr[cell] += indptr[cell - 1]

    next_response = allocate(np.int64, item_count)
    for item in range(item_count):
        next_response[item] = item_indptr[item]
    for person_stop in range(
        _PERSONS_PER_PASS, person_count + _PERSONS_PER_PASS, _PERSONS_PER_PASS
    ):
        for item in range(item_count):
            item_rows, write_positions = first_rows[item], indptr[site_of_item[item] + 1 :]
            position, end = np.uint64(next_response[item]), np.uint64(item_indptr[item + 1])
            while position < end and person_indices[position] < person_stop:
                person, score = np.uint64(person_indices[position]), scores[position]
                first_row = item_rows[np.uint64(pattern_of_person[person])]
                if first_row >= 0:
                    first_cell = person * np.uint64(site_count)
                    entry = np.uint64(write_positions[first_cell])
                    category_rows[entry] = first_row + np.int32(score)
                    if len(entry_weights) and 0 < score < 1:
                        entry_weights[entry] = 1 - score
                        entry += np.uint64(1)
                        category_rows[entry], entry_weights[entry] = first_row + 1, score
                    write_positions[first_cell] = entry + np.uint64(1)
                position += np.uint64(1)
            next_response[item] = position
    return indptr[-1]
