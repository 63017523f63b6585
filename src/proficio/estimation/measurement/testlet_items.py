"""The measurement model of a calibration with testlets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import override

import numpy as np

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.free_items import FreeItemModel, ScoreChunk
from proficio.estimation.measurement.item_parameterization import compute_fisher_information
from proficio.estimation.measurement.item_scores import (
    ScoreTable,
    index_free_values,
)
from proficio.estimation.measurement.likelihood_table import LikelihoodTable, tabulate_likelihood
from proficio.estimation.measurement.missing_information import GRAM_ROW_COUNT, accumulate_gram
from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
    compute_expected_counts,
)
from proficio.estimation.measurement.preconditioning import (
    LatestResult,
    PreconditionerCache,
    merge_nodes,
)
from proficio.estimation.measurement.testlet_patterns import (
    PatternCurves,
    PatternEntries,
    PatternIndex,
    allocate_products,
    find_counted_nodes,
    find_maximum,
    index_patterns,
    integrate_patterns,
    multiply_probabilities,
    pad_nodes,
)
from proficio.irt.item_columns import NO_TESTLET
from proficio.irt.probabilities import EFFECT_SLOPE, ConditionalItems
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.lbfgs import ObjectiveEvaluation
from proficio.numerics.sparse_matrices import Matrix, build_matrix, convert_matrix, transform_blocks
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_kernel
from proficio.runtime.simd import LANE_COUNT, broadcast, load, sqrt, store

# The limit on patterns x free values x nodes in one `ScoreTable`.
_MAX_TABLE_CELLS = 20_000_000
# The covariance skips nodes at which a pattern's expected count is below this.
_MIN_COUNT = 1e-7
# The preconditioner adds this share of the complete-data information, to be positive definite.
_COMPLETE_DATA_SHARE = 0.02
_PATTERNS_PER_PRODUCT = 128


@dataclass(frozen=True, kw_only=True)
class TestletItemModel(FreeItemModel):
    """Free items of which some share a testlet's effect. The rows of its tables are patterns."""

    @override
    def tabulate_likelihood(
        self, parameters: Floats, grid: Grid, buffer: LikelihoodTable | None = None
    ) -> LikelihoodTable:
        log_likelihoods = self._get_curves(parameters, grid).compute_log_likelihoods()
        return tabulate_likelihood(self._pattern_index.responses, log_likelihoods, grid, buffer)

    @override
    def evaluate_objective(
        self, parameters: Floats, posterior_weights: PosteriorWeights
    ) -> ObjectiveEvaluation:
        curves = self._get_curves(parameters, posterior_weights.grid)
        theta, pattern_counts = curves.theta, self._count_patterns(posterior_weights)
        gradient = curves.conditional.sum_derivatives(
            theta, curves.probabilities[:, : len(theta)], curves.distribute_counts(pattern_counts)
        )
        evaluation = self.parameterization.evaluate_gradient(
            parameters,
            gradient,
            partial(
                self._approximate_information, curves.conditional, theta, pattern_counts, gradient
            ),
        )
        selected = self._preconditioners.select_preconditioner(parameters, evaluation.precondition)
        return ObjectiveEvaluation(evaluation.value, evaluation.gradient, selected)

    @override
    def compute_counts(self, parameters: Floats, posterior_weights: PosteriorWeights) -> Floats:
        curves = self._get_curves(parameters, posterior_weights.grid)
        return curves.distribute_counts(self._count_patterns(posterior_weights))

    @override
    def iterate_score_chunks(
        self,
        parameters: Floats,
        posterior_weights: PosteriorWeights,
        persons: Ints | None = None,
        *,
        needs_covariance: bool = False,
    ) -> Iterator[ScoreChunk]:
        index, theta = self._pattern_index, posterior_weights.grid.points
        conditional = ConditionalItems.from_items(self.compute_items(parameters))
        derivatives = conditional.compute_derivatives(theta)[1]
        is_free = self.parameterization.free_value_mask
        max_pattern_count = _MAX_TABLE_CELLS // (
            index.count_slots(conditional.items, is_free) * len(theta)
        )
        persons = np.arange(self.responses.person_count) if persons is None else persons
        chunk_count = 1
        if index.pattern_count > max_pattern_count:
            entry_count = (
                len(index.responses.category_rows) * len(persons) / self.responses.person_count
            )
            chunk_count = min(1 + int(entry_count // max(max_pattern_count, 1)), len(persons))
        for chunk in np.array_split(persons, chunk_count):
            chunk_index, weights = (
                index.select_persons(chunk),
                posterior_weights.select_persons(chunk),
            )
            counts = None
            if needs_covariance:
                counts = compute_expected_counts(
                    chunk_index.responses, weights, chunk_index.pattern_count
                )
            curves = integrate_patterns(chunk_index, conditional, theta)
            table, covariance = _tabulate_scores(chunk_index, curves, derivatives, is_free, counts)
            yield ScoreChunk(chunk, chunk_index.responses, weights, table, covariance)

    def _count_patterns(self, posterior_weights: PosteriorWeights) -> Floats:
        index = self._pattern_index
        return compute_expected_counts(index.responses, posterior_weights, index.pattern_count)

    def _approximate_information(
        self,
        conditional: ConditionalItems,
        theta: Floats,
        pattern_counts: Floats,
        gradient: Floats,
        jacobian: Matrix,
    ) -> Matrix:
        """Return the parameters' information given theta, on a few nodes.

        The effects are weakly determined, so the complete-data information would overstate that of
        their slopes, and take several times as many iterations.
        """
        index, is_free = self._pattern_index, self.parameterization.free_value_mask
        theta, counts = merge_nodes(theta, pattern_counts)
        curves = integrate_patterns(index, conditional, theta)
        probabilities, derivatives = conditional.compute_derivatives(theta)
        complete = compute_fisher_information(
            conditional, probabilities, derivatives, curves.distribute_counts(counts)
        )
        table, _ = _tabulate_scores(index, curves, derivatives, is_free, None)
        products = _sum_score_products(table, counts, is_free)
        products = convert_matrix(products, is_dense=isinstance(jacobian, np.ndarray))
        # The likelihood is even in a testlet's effect slopes, so near 0 the scores vanish but the
        # curvature does not. Along the slopes it is their gradient over their length.
        items = conditional.items
        assert items.testlets is not None
        slopes = items.values[:, EFFECT_SLOPE]
        bins = items.testlets - NO_TESTLET
        curvature = np.abs(np.bincount(bins, gradient[:, EFFECT_SLOPE] * slopes)) / np.maximum(
            np.bincount(bins, slopes**2), 1e-300
        )
        blocks = _COMPLETE_DATA_SHARE * complete
        blocks[:, EFFECT_SLOPE, EFFECT_SLOPE] += curvature[bins]
        return jacobian.T @ (products @ jacobian) + transform_blocks(blocks, jacobian)

    @cached_property
    def _preconditioners(self) -> PreconditionerCache:
        return PreconditionerCache()

    @cached_property
    def _pattern_index(self) -> PatternIndex:
        return index_patterns(self.responses, self.initial_items)

    @cached_property
    def _latest_curves(self) -> LatestResult[PatternCurves]:
        return LatestResult()

    def _get_curves(self, parameters: Floats, grid: Grid) -> PatternCurves:
        def compute_curves() -> PatternCurves:
            conditional = ConditionalItems.from_items(self.compute_items(parameters))
            return integrate_patterns(self._pattern_index, conditional, grid.points)

        return self._latest_curves.get_or_compute((parameters.tobytes(), grid), compute_curves)


def _sum_score_products(table: ScoreTable, counts: Floats, is_free: Mask) -> Matrix:
    """Sum the outer products of the patterns' scores over their `counts`, by pair of cells."""
    free_cells, entries = np.flatnonzero(is_free), []
    scores = table.derivatives * np.sqrt(counts)[:, None]
    # Patterns are in the order of testlets, so consecutive ones depend on few values.
    for start in range(0, len(scores), _PATTERNS_PER_PRODUCT):
        patterns = slice(start, start + _PATTERNS_PER_PRODUCT)
        values, columns = np.unique(table.free_indices[patterns], return_inverse=True)
        row_count = counts[patterns].size
        rows = np.arange(row_count).reshape(len(columns), 1, -1)
        indices = (rows * len(values) + columns[..., None]).ravel()
        elements = np.bincount(indices, scores[patterns].ravel(), row_count * len(values))
        matrix = elements.reshape(row_count, -1)
        products = matrix.T @ matrix
        first, second = products.nonzero()  # the unused slots, of index -1, have scores of 0
        entries.append(
            (free_cells[values[first]], free_cells[values[second]], products[first, second])
        )
    first_cells, second_cells, sums = map(np.concatenate, zip(*entries, strict=True))
    return build_matrix(first_cells, second_cells, sums, (is_free.size, is_free.size))


def _tabulate_scores(
    index: PatternIndex,
    curves: PatternCurves,
    derivatives: Floats,
    is_free: Mask,
    counts: Floats | None,
) -> tuple[ScoreTable, Floats]:
    """Return each pattern's scores given theta and, with its `counts`, their summed covariance."""
    conditional, free_count = curves.conditional, int(is_free.sum())
    version_of_row = conditional.quadrature.item_of_node[conditional.expanded.item_of_category]
    shape = index.pattern_count, index.count_slots(conditional.items, is_free)
    means, indices = np.zeros((*shape, curves.likelihoods.shape[1])), np.full(shape, -1)
    half = np.zeros((0, 0) if counts is None else (free_count, free_count))
    _average_scores(
        curves.entries,
        probabilities=curves.probabilities,
        likelihoods=curves.likelihoods,
        derivatives=pad_nodes(derivatives),
        free_indices=index_free_values(is_free)[version_of_row],
        products=allocate_products(curves.entries, means.shape[2]),
        pattern_counts=np.zeros_like(curves.likelihoods) if counts is None else pad_nodes(counts),
        means=means,
        indices=indices,
        half=half,
    )
    table = ScoreTable(np.ascontiguousarray(means[..., : len(curves.theta)]), indices, free_count)
    return table, half + half.T


@compile_kernel
def _average_scores(
    entries: PatternEntries,
    probabilities: Floats,
    likelihoods: Floats,
    derivatives: Floats,
    free_indices: Ints,
    products: Floats,
    pattern_counts: Floats,
    means: Floats,
    indices: Ints,
    half: Floats,
) -> None:
    """Fill the last three arrays with the scores' moments over the effect, given theta.

    A *slot* is one free value of one response in a pattern. `means` and `indices` have each slot's
    mean score and its index among the free values. The covariances are summed over patterns and
    nodes, weighted by `pattern_counts`, in `half + half.T`.
    """
    pattern_count, max_slot_count, node_count = means.shape
    max_effect_count = find_maximum(entries.node_counts)
    posterior = allocate(np.float64, max_effect_count, node_count)
    roots = allocate(np.float64, max_effect_count, node_count)
    nodes = range(0, node_count, LANE_COUNT)
    slot_entries, slot_values = allocate(np.intp, max_slot_count), allocate(np.intp, max_slot_count)
    capacity = max_slot_count + 2 * LANE_COUNT  # vector loads read beyond the last slot
    centered = allocate(np.float64, max_effect_count * node_count, capacity)
    gram_rows = allocate(np.float64, GRAM_ROW_COUNT, capacity)
    lanes = allocate(np.float64, LANE_COUNT)
    for pattern in range(pattern_count):
        slot_count, effect_count = 0, entries.node_counts[pattern]
        for entry in range(entries.indptr[pattern], entries.indptr[pattern + 1]):
            for value in range(free_indices.shape[1]):
                if free_indices[entries.rows[entry], value] >= 0:
                    indices[pattern, slot_count] = free_indices[entries.rows[entry], value]
                    slot_entries[slot_count], slot_values[slot_count] = entry, value
                    slot_count += 1
        counted_nodes = find_counted_nodes(
            pattern_counts, pattern, _MIN_COUNT if effect_count > 1 else np.inf
        )
        for effect in range(effect_count):
            depth = multiply_probabilities(entries, probabilities, pattern, effect, 0, products)
            for node in nodes:
                share = load(products, depth, node) / load(likelihoods, pattern, node)
                store(share, posterior, effect, node)
            for node in counted_nodes:
                count = load(posterior, effect, node) * load(pattern_counts, pattern, node)
                store(sqrt(count), roots, effect, node)

        # The centered scores times the roots of their weights, whose Gram matrix is the covariance.
        for slot in range(slot_count):
            entry, value, point = slot_entries[slot], slot_values[slot], 0
            row, stride, weight = (
                entries.rows[entry],
                entries.strides[entry],
                entries.weights[entry],
            )
            for node in nodes:
                mean = broadcast(0.0)
                for effect in range(effect_count):
                    score = load(derivatives, row + effect * stride, value, node)
                    mean += score * load(posterior, effect, node)
                store(mean * weight, means, pattern, slot, node)
            for effect in range(effect_count):
                for node in counted_nodes:
                    score = load(derivatives, row + effect * stride, value, node) * weight
                    deviation = score - load(means, pattern, slot, node)
                    store(deviation * load(roots, effect, node), lanes, 0)
                    for lane in range(LANE_COUNT):
                        centered[point + lane, slot] = lanes[lane]
                    point += LANE_COUNT
        if len(counted_nodes):
            point_count = effect_count * len(counted_nodes) * LANE_COUNT
            accumulate_gram(centered, point_count, indices[pattern], slot_count, gram_rows, half)
