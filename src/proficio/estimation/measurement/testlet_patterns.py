"""Exact dimension reduction for testlets (Gibbons and Hedeker, 1992).

Given theta, testlets are independent, so each one's effect integrates out in one dimension. Every
distinct *pattern* of responses to a testlet then has a likelihood curve on the grid of theta, and
takes the role of a category row in all other kernels. A response outside a testlet is a pattern of
its own.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.irt.item_columns import NO_TESTLET
from proficio.irt.probabilities import ConditionalItems, ItemParameters
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask, allocate_aligned_zeros
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.parallel import map_chunks, sum_chunks
from proficio.runtime.simd import (
    LANE_COUNT,
    any_lane,
    load,
    round_up_to_lanes,
    store,
)
from proficio.runtime.simd_math import clip_below, exp, log

# Floors on a probability and on a product of them. Their product is still a normal number.
_MIN_PROBABILITY, _MIN_LIKELIHOOD = 1e-50, 1e-250
# Patterns are sorted by this many responses, so that neighbors share the product of those.
_MAX_PREFIX_LENGTH = 24
# These patterns' curves stay in the CPU cache over all nodes of the effect.
_PATTERNS_PER_PASS = 64
_PATTERNS_PER_CHUNK = 2048
_MAX_CHUNK_COUNT = 16  # each chunk of a sum allocates its own table of counts


class PatternEntries(NamedTuple):
    """The responses in each pattern, located among the rows of `ConditionalItems`.

    Attributes:
        indptr: Pattern p has the entries `indptr[p]:indptr[p + 1]`.
        rows: Each entry's conditional row at the first node of the effect.
        strides: The distance from there to its row at the next node.
        weights: Each entry's weight, which is below 1 for a part of a fractional score.
        shared_counts: How many first entries each pattern has in common with the previous one.
        node_starts: Each pattern's first index in `node_weights`.
        node_counts: Each pattern's number of nodes.
        node_weights: The probability of each node.
    """

    indptr: Ints
    rows: Ints
    strides: Ints
    weights: Floats32
    shared_counts: Ints
    node_starts: Ints
    node_counts: Ints
    node_weights: Floats


@dataclass(frozen=True)
class PatternIndex:
    """The distinct response patterns of each testlet.

    Attributes:
        responses: One entry for each person and testlet, whose `category_rows` index the patterns.
        members: One cell for each pattern, with its responses to items.
    """

    responses: ResponsesByPerson
    members: ResponsesByPerson

    @property
    def pattern_count(self) -> int:
        return self.members.person_count

    def select_persons(self, person_indices: Ints) -> PatternIndex:
        """Return these persons, with only their own patterns."""
        responses = self.responses.select_persons(person_indices)
        patterns, rows = np.unique(responses.category_rows, return_inverse=True)
        responses = replace(responses, category_rows=rows.astype(np.int32))
        return PatternIndex(responses, self.members.select_persons(patterns))

    def count_slots(self, items: ItemParameters, is_free: Mask) -> int:
        """Return the most free values that the responses of one pattern depend on, or 1."""
        free_counts = is_free.sum(axis=1)[items.item_of_category]
        totals = np.r_[0, np.cumsum(free_counts[self.members.category_rows])]
        return int(np.diff(totals[self.members.indptr]).max(initial=1))

    def locate_entries(self, conditional: ConditionalItems) -> PatternEntries:
        members, quadrature = self.members, conditional.quadrature
        versions = conditional.items.item_of_category[members.category_rows]
        first_versions = versions[members.indptr[:-1]]
        return PatternEntries(
            indptr=members.indptr,
            rows=conditional.row_of_category[members.category_rows],
            strides=conditional.items.step_counts[versions] + 1,
            weights=members.expand_entry_weights(),
            shared_counts=self._shared_counts,
            node_starts=quadrature.node_indptr[first_versions],
            node_counts=np.diff(quadrature.node_indptr)[first_versions],
            node_weights=quadrature.weights,
        )

    @cached_property
    def _shared_counts(self) -> Ints:
        prefixes = _list_prefixes(self.members)
        is_shared = (prefixes == np.roll(prefixes, 1, axis=0)) & (prefixes >= 0)
        return np.logical_and.accumulate(is_shared, axis=1).sum(axis=1)


@dataclass(frozen=True)
class PatternCurves:
    """The likelihood of each pattern at the nodes `theta`. Arrays are padded to whole vectors.

    Attributes:
        probabilities: Shape (conditional_row_count, padded_node_count).
        likelihoods: Shape (pattern_count, padded_node_count).
    """

    conditional: ConditionalItems
    entries: PatternEntries
    theta: Floats
    probabilities: Floats
    likelihoods: Floats

    def compute_log_likelihoods(self) -> Floats:
        """Return shape (pattern_count, node_count)."""
        return np.log(self.likelihoods[:, : len(self.theta)])

    def distribute_counts(self, pattern_counts: Floats) -> Floats:
        """Divide expected counts (pattern_count, node_count) among the conditional rows."""
        ratios = allocate_aligned_zeros(self.likelihoods.shape)
        np.divide(pad_nodes(pattern_counts), self.likelihoods, out=ratios)

        def distribute_chunk(start: int, stop: int) -> Floats:
            counts = allocate_aligned_zeros(self.probabilities.shape)
            products, sums = (allocate_products(self.entries, counts.shape[1]) for _ in range(2))
            _distribute_counts(
                start, stop, self.entries, self.probabilities, ratios, products, sums, counts
            )
            return counts

        chunk_size = max(_PATTERNS_PER_CHUNK, len(pattern_counts) // _MAX_CHUNK_COUNT)
        return sum_chunks(distribute_chunk, len(pattern_counts), chunk_size)[:, : len(self.theta)]


def index_patterns(responses: ResponsesByPerson, items: ItemParameters) -> PatternIndex:
    """Group each person's responses by testlet, and number the distinct groups."""
    assert items.testlets is not None
    item_count = len(items.testlets)
    single_item_blocks = items.testlets.max() + 1 + np.arange(item_count)
    block_of_item = np.where(items.testlets == NO_TESTLET, single_item_blocks, items.testlets)
    block_count = int(single_item_blocks[-1]) + 1
    cell_count = len(responses.indptr) - 1
    cells = np.repeat(np.arange(cell_count), np.diff(responses.indptr))
    keys = cells * block_count + block_of_item[items.item_of_category][responses.category_rows]
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], responses.category_rows[order]
    weights = (
        responses.entry_weights[order] if len(responses.entry_weights) else np.empty(0, np.float32)
    )
    starts = np.flatnonzero(np.diff(keys, prepend=-1))

    # A group is hashed by a sum of random 64-bit numbers.
    generator = np.random.default_rng(0)
    hashes = generator.integers(2**64, size=items.category_indptr[-1], dtype=np.uint64)[rows]
    if len(weights):
        hashes *= 2 * weights.view(np.uint32).astype(np.uint64) + 1
    hashes = np.add.reduceat(hashes, starts) if len(starts) else hashes
    _, first_groups, pattern_of_group = np.unique(hashes, return_index=True, return_inverse=True)
    groups = ResponsesByPerson(len(starts), 1, np.r_[starts, len(rows)], rows, weights)
    members = groups.select_persons(first_groups)
    pattern_order = np.lexsort(
        [*_list_prefixes(members).T[::-1], keys[starts[first_groups]] % block_count]
    )
    group_counts = np.bincount(keys[starts] // block_count, minlength=cell_count)
    return PatternIndex(
        responses=replace(
            responses,
            indptr=np.r_[0, np.cumsum(group_counts)],
            category_rows=np.argsort(pattern_order).astype(np.int32)[pattern_of_group],
            entry_weights=np.empty(0, np.float32),
        ),
        members=members.select_persons(pattern_order),
    )


def integrate_patterns(
    patterns: PatternIndex, conditional: ConditionalItems, theta: Floats
) -> PatternCurves:
    """Integrate each pattern's likelihood over its testlet's effect, at every `theta`."""
    remedy = "Fit the groups separately, or use smaller testlets."
    check_limit("tabulated likelihood values", 8 * patterns.pattern_count * len(theta), remedy)
    unpadded = conditional.compute_probabilities(theta)
    probabilities = allocate_aligned_zeros((len(unpadded), round_up_to_lanes(len(theta))))
    np.maximum(pad_nodes(unpadded), _MIN_PROBABILITY, out=probabilities)
    entries = patterns.locate_entries(conditional)
    likelihoods = allocate_aligned_zeros((patterns.pattern_count, probabilities.shape[1]))

    def integrate_chunk(start: int, stop: int) -> None:
        products = allocate_products(entries, likelihoods.shape[1])
        _integrate_effects(start, stop, entries, probabilities, products, likelihoods)

    map_chunks(integrate_chunk, patterns.pattern_count, _PATTERNS_PER_CHUNK)
    return PatternCurves(conditional, entries, theta, probabilities, likelihoods)


def allocate_products(entries: PatternEntries, node_count: int) -> Floats:
    """Return the workspace of `multiply_probabilities`."""
    return allocate_aligned_zeros((int(np.diff(entries.indptr).max(initial=0)) + 1, node_count))


def _list_prefixes(members: ResponsesByPerson) -> Ints:
    """Return a code for each of the first responses of each pattern, padded with -1."""
    entries = members.indptr[:-1, None] + np.arange(
        min(np.diff(members.indptr).max(initial=1), _MAX_PREFIX_LENGTH)
    )
    codes = members.category_rows.astype(np.int64) << 32 | members.expand_entry_weights().view(
        np.uint32
    )
    return np.where(entries < members.indptr[1:, None], codes.take(entries, mode="clip"), -1)


def pad_nodes(values: Floats) -> Floats:
    """Return `values` in C order, with zeros that complete the last axis to whole vectors."""
    padding = round_up_to_lanes(values.shape[-1]) - values.shape[-1]
    if not padding:
        return np.ascontiguousarray(values)
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)])


@compile_inline
def find_maximum(counts: Ints) -> int:
    maximum = 0
    for count in counts:
        maximum = max(maximum, count)
    return maximum


@compile_inline
def multiply_probabilities(
    entries: PatternEntries,
    probabilities: Floats,
    pattern: int,
    effect: int,
    shared_count: int,
    products: Floats,
) -> int:
    """Store P(first k responses, effect | theta) in `products[k]`, and return the last k.

    The rows up to `shared_count` are kept from the previous pattern, unless that is 0.
    """
    first_entry, vector_count = entries.indptr[pattern], products.shape[1] // LANE_COUNT
    entry_count = entries.indptr[pattern + 1] - first_entry
    for vector in range(0 if shared_count else vector_count):
        store(
            entries.node_weights[entries.node_starts[pattern] + effect],
            products,
            0,
            vector * LANE_COUNT,
        )
    for depth in range(shared_count, entry_count):
        entry = np.uint64(first_entry + depth)
        row, weight = entries.rows[entry] + effect * entries.strides[entry], entries.weights[entry]
        for vector in range(vector_count):
            node = vector * LANE_COUNT
            factor = load(probabilities, row, node)
            if weight != 1:
                factor = exp(log(factor) * weight)
            store(
                clip_below(load(products, depth, node) * factor, _MIN_LIKELIHOOD),
                products,
                depth + 1,
                node,
            )
    return entry_count


@compile_inline
def find_counted_nodes(pattern_counts: Floats, pattern: int, min_count: float) -> range:
    """Return the vectors' starts, from the first to the last with a count above `min_count`."""
    first_node, stop_node = 0, pattern_counts.shape[1]
    while first_node < stop_node and not any_lane(
        load(pattern_counts, pattern, first_node) > min_count
    ):
        first_node += LANE_COUNT
    while first_node < stop_node and not any_lane(
        load(pattern_counts, pattern, stop_node - LANE_COUNT) > min_count
    ):
        stop_node -= LANE_COUNT
    return range(first_node, stop_node, LANE_COUNT)


@compile_kernel
def _integrate_effects(
    start: int,
    stop: int,
    entries: PatternEntries,
    probabilities: Floats,
    products: Floats,
    likelihoods: Floats,
) -> None:
    for first in range(start, stop, _PATTERNS_PER_PASS):
        last = min(first + _PATTERNS_PER_PASS, stop) - 1
        for effect in range(find_maximum(entries.node_counts[first : last + 1])):
            for pattern in range(first, last + 1):
                if effect >= entries.node_counts[pattern]:
                    continue
                shared_count = entries.shared_counts[pattern] if pattern > first else 0
                depth = multiply_probabilities(
                    entries, probabilities, pattern, effect, shared_count, products
                )
                for node in range(0, products.shape[1], LANE_COUNT):
                    total = load(likelihoods, pattern, node) + load(products, depth, node)
                    store(total, likelihoods, pattern, node)


@compile_kernel
def _distribute_counts(
    start: int,
    stop: int,
    entries: PatternEntries,
    probabilities: Floats,
    ratios: Floats,
    products: Floats,
    sums: Floats,
    counts: Floats,
) -> None:
    """Add to `counts`, given each pattern's `ratios` of its count to its likelihood.

    `sums[k]` collects the counts of consecutive patterns with the same first k responses.
    """
    node_count = products.shape[1]
    for first in range(start, stop, _PATTERNS_PER_PASS):
        last = min(first + _PATTERNS_PER_PASS, stop) - 1
        for effect in range(find_maximum(entries.node_counts[first : last + 1])):
            for pattern in range(first, last + 1):
                if effect >= entries.node_counts[pattern]:
                    continue
                shared_count = entries.shared_counts[pattern] if pattern > first else 0
                depth = multiply_probabilities(
                    entries, probabilities, pattern, effect, shared_count, products
                )
                for node in range(0, node_count, LANE_COUNT):
                    share = load(products, depth, node) * load(ratios, pattern, node)
                    store(load(sums, depth, node) + share, sums, depth, node)
                while depth > (entries.shared_counts[pattern + 1] if pattern < last else 0):
                    depth -= 1
                    entry = np.uint64(entries.indptr[pattern] + depth)
                    row, weight = (
                        entries.rows[entry] + effect * entries.strides[entry],
                        entries.weights[entry],
                    )
                    for node in range(0, node_count, LANE_COUNT):
                        share = load(sums, depth + 1, node)
                        store(load(counts, row, node) + share * weight, counts, row, node)
                        store(load(sums, depth, node) + share, sums, depth, node)
                        store(0.0, sums, depth + 1, node)
