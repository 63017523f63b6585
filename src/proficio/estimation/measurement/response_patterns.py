"""Compresses frequent patterns of consecutive responses into single table rows.

Calibration sums one table row for every response in every iteration. In a booklet design, adjacent
items have few distinct score patterns, so summing each pattern once saves most of that work.
"""

from dataclasses import dataclass, replace

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.likelihood_table import LikelihoodTable, tabulate_likelihood
from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
    compute_expected_counts,
)
from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.numerics.sparse_matrices import Matrix, build_matrix
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel

_PATTERN_LENGTH = 3
_MIN_PATTERN_COUNT = 256
_MAX_PATTERN_COUNT = 2048  # a larger table would not stay in the CPU cache
_ENTRIES_PER_PATTERN = 200  # one more table row costs about as much as this many entries
# Compression is used if it leaves less than this share of the first persons' entries.
_MAX_COMPRESSION_RATIO = 0.7
_TRIAL_PERSON_COUNT = 4096

_HASH_BITS = 14
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_NO_KEY = -1


@dataclass(frozen=True)
class ResponsePatterns:
    """Responses whose `category_rows` index the rows of `membership`.

    `membership` has shape (row_count + pattern_count, row_count): an identity matrix, followed by
    a row for each pattern that marks the category rows in it. It is None without patterns.
    """

    responses: ResponsesByPerson
    row_count: int
    membership: Matrix | None = None

    def tabulate_likelihood(
        self, log_probabilities: Floats, grid: Grid, reusable: LikelihoodTable | None
    ) -> LikelihoodTable:
        """Return what `tabulate_likelihood` returns for the uncompressed responses."""
        if self.membership is not None:
            log_probabilities = self.membership @ log_probabilities
        return tabulate_likelihood(self.responses, log_probabilities, grid, reusable)

    def compute_expected_counts(self, posterior_weights: PosteriorWeights) -> Floats:
        """Return what `compute_expected_counts` returns for the uncompressed responses."""
        if self.membership is None:
            return compute_expected_counts(self.responses, posterior_weights, self.row_count)
        row_count = self.membership.shape[0]
        counts = compute_expected_counts(self.responses, posterior_weights, row_count)
        return self.membership.T @ counts


def find_response_patterns(responses: ResponsesByPerson, row_count: int) -> ResponsePatterns:
    """Compress `responses` if that saves time. `row_count` is the number of category rows."""
    max_pattern_count = min(
        _MAX_PATTERN_COUNT, len(responses.category_rows) // _ENTRIES_PER_PATTERN
    )

    has_int64_keys = row_count**_PATTERN_LENGTH < 2**63
    if max_pattern_count < _MIN_PATTERN_COUNT or not has_int64_keys:
        return ResponsePatterns(responses, row_count)

    def compress_cells(indptr: Ints) -> tuple[Ints, Ints, Floats32, Ints]:
        entry_count, has_weights = indptr[-1], len(responses.entry_weights) > 0
        new_indptr, rows = np.zeros_like(indptr), np.empty(entry_count, np.int32)
        weights = np.empty(entry_count * has_weights, np.float32)
        patterns = np.empty((max_pattern_count, _PATTERN_LENGTH), np.int32)
        pattern_count = _replace_patterns(
            indptr,
            category_rows=responses.category_rows,
            entry_weights=responses.entry_weights,
            row_count=row_count,
            keys=np.full(2**_HASH_BITS, _NO_KEY),
            new_indptr=new_indptr,
            new_rows=rows,
            new_weights=weights,
            patterns=patterns,
        )
        new_count = new_indptr[-1]
        return new_indptr, rows[:new_count], weights[:new_count], patterns[:pattern_count]

    trial_indptr = responses.indptr[: _TRIAL_PERSON_COUNT * responses.site_count + 1]
    indptr, rows, weights, patterns = compress_cells(trial_indptr)
    if indptr[-1] >= _MAX_COMPRESSION_RATIO * trial_indptr[-1]:
        return ResponsePatterns(responses, row_count)
    if responses.person_count > _TRIAL_PERSON_COUNT:
        indptr, rows, weights, patterns = compress_cells(responses.indptr)
    responses = replace(responses, indptr=indptr, category_rows=rows, entry_weights=weights)
    category_rows = np.arange(row_count)
    pattern_rows = row_count + np.arange(len(patterns)).repeat(_PATTERN_LENGTH)
    membership = build_matrix(
        np.concatenate([category_rows, pattern_rows]),
        np.concatenate([category_rows, patterns.ravel()]),
        np.ones(row_count + patterns.size),
        shape=(row_count + len(patterns), row_count),
    )
    return ResponsePatterns(responses, row_count, membership)


@compile_inline
def _encode_pattern(
    category_rows: Ints, entry_weights: Floats32, start: int, row_count: int
) -> int:
    """Return the rows from `start` as digits in base `row_count`, or `_NO_KEY` for a fraction."""
    key, has_unit_weights = 0, True
    for entry in range(start, start + _PATTERN_LENGTH):
        key = key * row_count + category_rows[entry]
        has_unit_weights &= get_entry_weight(entry_weights, entry) == 1
    return key if has_unit_weights else _NO_KEY


@compile_inline
def _find_slot(keys: Ints, key: int) -> int:
    """Return the hash table slot that holds `key`, or else the free slot for it."""
    slot = (key * _HASH_MULTIPLIER) >> (64 - _HASH_BITS) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != _NO_KEY:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@compile_kernel
def _replace_patterns(
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    row_count: int,
    keys: Ints,
    new_indptr: Ints,
    new_rows: Ints,
    new_weights: Floats32,
    patterns: Ints,
) -> int:
    """Replace the first `len(patterns)` distinct patterns wherever they occur, and count them.

    `keys` is an empty hash table. The last four arrays receive the new responses, and the category
    rows of each pattern.
    """
    row_of_slot, max_count = allocate(np.int32, len(keys)), len(patterns)
    pattern_count = new_count = 0
    for cell in range(len(indptr) - 1):
        entry, end = indptr[cell], indptr[cell + 1]
        while entry < end:
            new_rows[new_count], consumed_count = category_rows[entry], 1
            if len(entry_weights):
                new_weights[new_count] = entry_weights[entry]
            key = _NO_KEY
            if entry + _PATTERN_LENGTH <= end:
                key = _encode_pattern(category_rows, entry_weights, entry, row_count)
            if key != _NO_KEY:
                slot = _find_slot(keys, key)
                if keys[slot] == _NO_KEY and pattern_count < max_count:
                    keys[slot], row_of_slot[slot] = key, row_count + pattern_count
                    for k in range(_PATTERN_LENGTH):
                        patterns[pattern_count, k] = category_rows[entry + k]
                    pattern_count += 1
                if keys[slot] == key:
                    new_rows[new_count], consumed_count = row_of_slot[slot], _PATTERN_LENGTH
            entry += consumed_count
            new_count += 1
        new_indptr[cell + 1] = new_count
    return pattern_count
