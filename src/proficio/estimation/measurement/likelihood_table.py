"""Each person's likelihood on each site, tabulated on the grid.

Kernels process one *block* of `LANE_COUNT` persons at a time, so their arrays have the shape
(block_count, site_count, node_count, LANE_COUNT), with the last block padded.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from proficio.estimation.grid import NODES_PER_STRIDE, Grid
from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.estimation.measurement.testlet_patterns import index_patterns, integrate_patterns
from proficio.irt.probabilities import ConditionalItems, ItemParameters, compute_probabilities
from proficio.limits import check_limit
from proficio.numerics.arrays import (
    Floats,
    Floats32,
    Ints,
    Mask,
    allocate_aligned,
    allocate_aligned_zeros,
)
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.parallel import map_chunks
from proficio.runtime.simd import LANE_COUNT, broadcast, load, round_up_to_lanes, store
from proficio.runtime.simd_math import clip_below, exp

# e^-87 is the smallest power of e that is a normal float32, so every logarithm stays finite.
_MIN_LOG_LIKELIHOOD = -87.0
# A chunk must be large enough to outweigh the cost of handing it to a thread.
_SITE_BLOCKS_PER_CHUNK = 1024
_MIN_BLOCKS_PER_CHUNK = 32


@dataclass(frozen=True)
class LikelihoodTable:
    """The likelihood of each person's responses on each site is `values * exp(log_scale)`.

    Attributes:
        values: In blocks, scaled to a maximum of 1. Stored in single precision because memory
            bandwidth limits the kernels; all sums are in double precision.
        log_scale: The maximum log-likelihood, shape (site_count, padded_count).
        observed: Whether the person has a response on the site, shape (site_count, padded_count).
        exact_sites: For each site whose likelihood is exactly Gaussian, and which has no responses:
            its precision, shift and constant, shape (3, padded_count). See `gaussian_sites`.
    """

    grid: Grid
    person_count: int
    values: Floats32
    log_scale: Floats
    observed: Mask
    exact_sites: Mapping[int, Floats] = frozendict()

    @property
    def site_count(self) -> int:
        return self.values.shape[1]

    @property
    def tabulated_site_count(self) -> int:
        return self.site_count - len(self.exact_sites)

    def select_sites(self, sites: list[int]) -> LikelihoodTable:
        return replace(
            self,
            values=self.values.take(sites, axis=1),
            log_scale=self.log_scale[sites],
            observed=self.observed[sites],
            exact_sites={
                sites.index(site): values
                for site, values in self.exact_sites.items()
                if site in sites
            },
        )


def build_likelihood_table(
    grid: Grid, responses: ResponsesByPerson, items: ItemParameters
) -> LikelihoodTable:
    """Tabulate the likelihood of `responses` under the item parameters."""
    return tabulate_likelihood(*compute_log_curves(responses, items, grid.points), grid)


def compute_log_curves(
    responses: ResponsesByPerson, items: ItemParameters, theta: Floats
) -> tuple[ResponsesByPerson, Floats]:
    """Return entries that are independent given theta, and the log-likelihood of their rows.

    With testlets the rows are response patterns. Otherwise they are the items' categories.
    """
    if items.testlets is None:
        return responses, np.log(compute_probabilities(items, theta))
    patterns = index_patterns(responses, items)
    curves = integrate_patterns(patterns, ConditionalItems.from_items(items), theta)
    return patterns.responses, curves.compute_log_likelihoods()


def tabulate_likelihood(
    responses: ResponsesByPerson,
    log_probabilities: Floats,
    grid: Grid,
    reusable: LikelihoodTable | None = None,
) -> LikelihoodTable:
    """Sum the rows of `log_probabilities` (row_count, node_count) over each cell's responses.

    `reusable` is a table that is no longer needed, whose memory may be overwritten.
    """
    padded_count, site_count = round_up_to_lanes(responses.person_count), responses.site_count
    value_count = padded_count * site_count * grid.nodes
    check_limit("tabulated likelihood values", value_count, "Fit the groups or scales separately.")
    table = allocate_category_table(len(log_probabilities), grid.nodes)
    table[:, : grid.nodes] = log_probabilities
    shape = (padded_count // LANE_COUNT, site_count, grid.nodes, LANE_COUNT)
    if reusable is not None and reusable.values.shape == shape:
        values = reusable.values
    else:
        values = allocate_aligned(shape, np.float32)
    log_scale = np.empty((site_count, padded_count))
    observed = np.empty((site_count, padded_count), bool)

    def tabulate_chunk(start: int, stop: int) -> None:
        _tabulate_blocks(
            start,
            stop,
            indptr=responses.indptr,
            category_rows=responses.category_rows,
            entry_weights=responses.entry_weights,
            log_probabilities=table,
            values=values,
            log_scale=log_scale,
            observed=observed,
        )

    map_chunks(tabulate_chunk, len(values), get_blocks_per_chunk(site_count))
    return LikelihoodTable(grid, responses.person_count, values, log_scale, observed)


def pack_blocks(values: NDArray[np.floating]) -> Floats32:
    """Convert shape (person_count, site_count, node_count) to blocks."""
    padded = np.pad(values, ((0, -len(values) % LANE_COUNT), (0, 0), (0, 0)))
    blocks = padded.reshape(-1, LANE_COUNT, *values.shape[1:]).transpose(0, 2, 3, 1)
    return np.ascontiguousarray(blocks, dtype=np.float32)


def unpack_blocks(blocks: Floats32, person_count: int) -> Floats32:
    """Convert blocks to shape (person_count, site_count, node_count)."""
    return blocks.transpose(0, 3, 1, 2).reshape(-1, *blocks.shape[1:3])[:person_count]


def pad_to_blocks[Element: np.generic](values: NDArray[Element]) -> NDArray[Element]:
    """Copy `values` (..., person_count), padding the last axis with zeros to complete blocks."""
    person_count = values.shape[-1]
    padded = np.empty((*values.shape[:-1], round_up_to_lanes(person_count)), values.dtype)
    padded[..., :person_count] = values
    padded[..., person_count:] = 0
    return padded


def get_blocks_per_chunk(site_count: int) -> int:
    return max(_SITE_BLOCKS_PER_CHUNK // site_count, _MIN_BLOCKS_PER_CHUNK)


def allocate_category_table(row_count: int, node_count: int) -> Floats:
    """Return zeros in `row_count` rows that are padded beyond `node_count` columns.

    Each row is aligned and spans an odd number of cache lines, which avoids cache set conflicts.
    """
    column_count = node_count + -node_count % NODES_PER_STRIDE + LANE_COUNT
    return allocate_aligned_zeros((row_count, column_count))


@compile_inline
def get_entry_range(indptr: Ints, cell: int) -> tuple[np.uint64, np.uint64]:
    """Return the start and stop of a cell's entries. The padding of the last block has none."""
    cell_count = len(indptr) - 1
    return np.uint64(indptr[min(cell, cell_count)]), np.uint64(indptr[min(cell + 1, cell_count)])


@compile_kernel
def _tabulate_blocks(
    start: int,
    stop: int,
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    log_probabilities: Floats,
    values: Floats32,
    log_scale: Floats,
    observed: Mask,
) -> None:
    _, site_count, node_count, _ = values.shape
    by_person = allocate(np.float64, LANE_COUNT, log_probabilities.shape[1])
    by_node = allocate(np.float64, node_count, LANE_COUNT)
    for block in range(start, stop):
        for site in range(site_count):
            # Persons have different entries, so these sums have nodes in the lanes.
            for lane in range(LANE_COUNT):
                person = block * LANE_COUNT + lane
                first_entry, stop_entry = get_entry_range(indptr, person * site_count + site)
                observed[site, person] = stop_entry > first_entry
                for node in range(0, node_count, NODES_PER_STRIDE):
                    lower_sum = upper_sum = broadcast(0.0)
                    for entry in range(first_entry, stop_entry):
                        row, weight = category_rows[entry], get_entry_weight(entry_weights, entry)
                        lower_sum += load(log_probabilities, row, node) * weight
                        upper_sum += load(log_probabilities, row, node + LANE_COUNT) * weight
                    store(lower_sum, by_person, lane, node)
                    store(upper_sum, by_person, lane, node + LANE_COUNT)

            for node in range(node_count):
                for lane in range(LANE_COUNT):
                    by_node[node, lane] = by_person[lane, node]
            maximum = broadcast(-np.inf)
            for node in range(node_count):
                maximum = clip_below(load(by_node, node), maximum)
            for node in range(node_count):
                relative = clip_below(load(by_node, node) - maximum, _MIN_LOG_LIKELIHOOD)
                store(exp(relative), values, block, site, node)
            store(maximum, log_scale, site, block * LANE_COUNT)
