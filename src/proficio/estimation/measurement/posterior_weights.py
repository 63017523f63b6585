"""Each person's posterior on the grid, and the expected response counts that follow from it."""

import math
from dataclasses import dataclass, field

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.likelihood_table import (
    LikelihoodTable,
    allocate_category_table,
    get_blocks_per_chunk,
    get_entry_range,
    pack_blocks,
    unpack_blocks,
)
from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.parallel import sum_chunks
from proficio.runtime.simd import LANE_COUNT, broadcast, load, store, where

# Expected counts skip the tails of a posterior, where each node holds less than this share of it.
_MIN_NODE_SHARE = 1e-10
_MAX_CHUNK_COUNT = 32  # each chunk allocates its own table of counts


@dataclass(frozen=True)
class PosteriorWeights:
    """Each person's marginal posterior on each site, times the person's weight.

    A site on which the person has no response is all zero. `values` is in the block layout of
    `LikelihoodTable.values`; outside kernels, use the methods. For each exact site, `moments` has
    each person's weight, posterior mean and posterior variance, shape (3, person_count).
    """

    grid: Grid
    person_count: int
    values: Floats32
    moments: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def allocate(cls, table: LikelihoodTable, *, has_values: bool = True) -> PosteriorWeights:
        """Return zeros, to which integration adds the posteriors of the persons in `table`.

        Without `has_values`, integration fills only `moments`.
        """
        shape = table.values.shape if has_values else (0, *table.values.shape[1:])
        return cls(table.grid, table.person_count, np.zeros(shape, np.float32))

    def to_array(self) -> Floats32:
        """Return shape (person_count, site_count, node_count)."""
        return unpack_blocks(self.values, self.person_count)

    def extract_site(self, site: int, person_indices: Ints) -> Floats32:
        """Return shape (len(person_indices), node_count)."""
        blocks, lanes = np.divmod(person_indices, LANE_COUNT)
        return self.values[blocks, site, :, lanes]

    def select_persons(self, person_indices: Ints) -> PosteriorWeights:
        blocks, lanes = np.divmod(person_indices, LANE_COUNT)
        values = pack_blocks(self.values[blocks, ..., lanes])
        return PosteriorWeights(self.grid, len(person_indices), values)

    def sum_over_persons(self) -> Floats:
        """Return shape (site_count, node_count)."""
        return self.values.sum(axis=0, dtype=float).sum(axis=-1)


def compute_expected_counts(
    responses: ResponsesByPerson, posterior_weights: PosteriorWeights, row_count: int
) -> Floats:
    """Sum the posterior weights over the responses in each category: (row_count, node_count)."""
    block_count, site_count, node_count, _ = posterior_weights.values.shape

    def count_chunk(start: int, stop: int) -> Floats:
        counts = allocate_category_table(row_count, node_count)
        _accumulate_counts(
            start,
            stop,
            indptr=responses.indptr,
            category_rows=responses.category_rows,
            entry_weights=responses.entry_weights,
            posterior_weights=posterior_weights.values,
            counts=counts,
        )
        return counts

    chunk_size = max(
        get_blocks_per_chunk(site_count),
        math.ceil(block_count / _MAX_CHUNK_COUNT),
        row_count // site_count,
    )
    return sum_chunks(count_chunk, block_count, chunk_size)[:, :node_count]


@compile_inline
def _find_support(posterior_weights: Floats32, block: int, site: int, support: Floats) -> None:
    """Store each lane's first node above `_MIN_NODE_SHARE`, and its last plus 1, in `support`."""
    node_count = posterior_weights.shape[2]
    total = first_node = stop_node = broadcast(0.0)
    for node in range(node_count):
        total += load(posterior_weights, block, site, node)
    threshold = total * _MIN_NODE_SHARE
    for node in range(node_count):
        mirrored = node_count - 1 - node
        is_above = load(posterior_weights, block, site, mirrored) > threshold
        first_node = where(is_above, mirrored, first_node)
        is_above = load(posterior_weights, block, site, node) > threshold
        stop_node = where(is_above, node + 1, stop_node)
    store(first_node, support, 0)
    store(stop_node, support, 1)


@compile_kernel
def _accumulate_counts(
    start: int,
    stop: int,
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    posterior_weights: Floats32,
    counts: Floats,
) -> None:
    _, site_count, node_count, _ = posterior_weights.shape
    by_person = allocate(np.float64, LANE_COUNT, counts.shape[1])
    support = allocate(np.float64, 2, LANE_COUNT)
    for block in range(start, stop):
        for site in range(site_count):
            for node in range(node_count):
                for lane in range(LANE_COUNT):
                    by_person[lane, node] = posterior_weights[block, site, node, lane]
            _find_support(posterior_weights, block, site, support)
            # Persons have different entries, so these sums have nodes in the lanes.
            for lane in range(LANE_COUNT):
                person = block * LANE_COUNT + lane
                first_entry, stop_entry = get_entry_range(indptr, person * site_count + site)
                aligned_node = int(support[0, lane]) // LANE_COUNT * LANE_COUNT
                for node in range(aligned_node, int(support[1, lane]), LANE_COUNT):
                    posterior = load(by_person, lane, node)
                    for entry in range(first_entry, stop_entry):
                        row, weight = category_rows[entry], get_entry_weight(entry_weights, entry)
                        store(load(counts, row, node) + posterior * weight, counts, row, node)
