"""The posterior covariance of the item scores, which is the missing information of Louis (1982).

The results index the free item values, as in `item_scores`.
"""

import math
from typing import NamedTuple

import numpy as np

from proficio.estimation.measurement.item_scores import ScoreTable, copy_posterior, sum_item_scores
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.numerics.arrays import Floats, Floats32, Ints
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.parallel import map_chunks
from proficio.runtime.simd import LANE_COUNT, Vector, broadcast, load, store

# The covariance skips the tails of a posterior, where each node holds less than this share of it.
_MIN_NODE_SHARE = 1e-7
GRAM_ROW_COUNT, _GRAM_COLUMN_COUNT = 4, 2 * LANE_COUNT
_BUFFER_ROW_COUNT = 64  # the scores at this many nodes are multiplied together
_MAX_CHUNK_COUNT = 4  # each chunk allocates its own information matrix
_MIN_CELLS_PER_CHUNK = 2048


class MissingInformation(NamedTuple):
    """Posterior covariances of the item scores with other scores, summed over persons.

    Attributes:
        items: With the item scores, shape (free_count, free_count).
        coefficients: With the scores of the regression, shape (free_count, column_count).
        variances: With the scores of the groups' variances, shape (free_count, group_count).
    """

    items: Floats
    coefficients: Floats
    variances: Floats


def compute_missing_information(
    responses: ResponsesByPerson,
    table: ScoreTable,
    posterior_weights: PosteriorWeights,
    model_matrix: Floats,
    group_index: Ints,
    prior_mean: Floats,
    prior_variance: Floats,
) -> MissingInformation:
    """Compute the missing information within sites.

    Person i has the prior N(prior_mean[i], prior_variance[group_index[i]]). With several sites,
    only `items` is meaningful.
    """
    model_matrix, free_count = np.ascontiguousarray(model_matrix), table.free_count
    max_score_count = int(np.diff(responses.indptr).max()) * table.free_indices.shape[1]
    # Cells with the same items have equal keys, and the kernel is fastest if they are adjacent.
    keys = responses.sum_category_values(np.sqrt(table.free_indices.max(axis=1) + 1))
    cells = keys.ravel().argsort(kind="stable")

    def accumulate_chunk(start: int, stop: int) -> MissingInformation:
        sums = MissingInformation(
            items=np.zeros((free_count, free_count)),
            coefficients=np.zeros((free_count, model_matrix.shape[1])),
            variances=np.zeros((free_count, len(prior_variance))),
        )
        _accumulate_covariances(
            cells=cells[start:stop],
            indptr=responses.indptr,
            category_rows=responses.category_rows,
            entry_weights=responses.entry_weights,
            derivatives=table.derivatives,
            free_indices=table.free_indices,
            posterior_weights=posterior_weights.values,
            theta=posterior_weights.grid.points,
            model_matrix=model_matrix,
            group_index=group_index,
            prior_mean=prior_mean,
            prior_variance=prior_variance,
            max_score_count=max_score_count,
            item_half=sums.items,
            with_coefficients=sums.coefficients,
            with_variances=sums.variances,
        )
        return sums

    chunk_size = max(_MIN_CELLS_PER_CHUNK, math.ceil(len(cells) / _MAX_CHUNK_COUNT))
    chunks = map_chunks(accumulate_chunk, len(cells), chunk_size)
    item_half, coefficients, variances = (
        sum(others, first) for first, *others in zip(*chunks, strict=True)
    )
    return MissingInformation(item_half + item_half.T, coefficients, variances)


def add_cross_site_information(
    responses: ResponsesByPerson,
    table: ScoreTable,
    covariances: PosteriorWeights,
    person_weights: Floats,
    site: int,
    half: Floats,
) -> None:
    """Add one polynomial's part of the missing information between `site` and later sites.

    `covariances` are from `iterate_site_covariances`. `half` is of order free_count, and changes in
    the rows of the values on `site`.
    """
    persons, site_count = np.arange(responses.person_count), responses.site_count
    scores = sum_item_scores(responses, table, covariances, persons, len(persons))
    scores /= np.sqrt(np.where(person_weights > 0, person_weights, np.inf))[:, None]
    site_of_row = np.full(len(table.free_indices), -1)
    cell_sites = np.arange(len(persons) * site_count) % site_count
    site_of_row[responses.category_rows] = cell_sites.repeat(np.diff(responses.indptr))
    # The last element takes the index -1 of fixed values.
    site_of_value, is_used = np.full(table.free_count + 1, -1), site_of_row >= 0
    site_of_value[table.free_indices[is_used]] = site_of_row[is_used, None]
    rows, columns = (
        np.flatnonzero(mask[:-1]) for mask in (site_of_value == site, site_of_value > site)
    )
    half[np.ix_(rows, columns)] += scores.take(rows, 1).T @ scores.take(columns, 1)


@compile_inline
def _find_support(posterior: Floats) -> tuple[np.uint64, np.uint64]:
    """Return the first node that holds `_MIN_NODE_SHARE` of the total, and the last plus 1."""
    total = 0.0
    for node in range(len(posterior)):
        total += posterior[node]
    one, first_node, stop_node = np.uint64(1), np.uint64(0), np.uint64(len(posterior))
    if total <= 0:
        return first_node, first_node
    while posterior[first_node] < _MIN_NODE_SHARE * total:
        first_node += one
    while posterior[stop_node - one] < _MIN_NODE_SHARE * total:
        stop_node -= one
    return first_node, stop_node


@compile_inline
def accumulate_gram(
    scores: Floats, row_count: int, indices: Ints, count: int, rows: Floats, half: Floats
) -> None:
    """Add the cross-products of `scores[:row_count, :count]` to `half[indices, indices]`.

    Only the lower triangle is added, with half of the diagonal. `rows` is workspace. It and
    `scores` must have 15 more columns than `count`, or a multiple of 16.
    """
    # Eight independent sums hide the latency of the additions.
    for a in range(0, count, GRAM_ROW_COUNT):
        for b in range(0, a + GRAM_ROW_COUNT, _GRAM_COLUMN_COUNT):
            low0 = low1 = low2 = low3 = high0 = high1 = high2 = high3 = broadcast(0.0)
            for row in range(np.uint64(row_count)):
                low, high = load(scores, row, b), load(scores, row, b + LANE_COUNT)
                score0, score1 = scores[row, np.uint64(a)], scores[row, np.uint64(a + 1)]
                score2, score3 = scores[row, np.uint64(a + 2)], scores[row, np.uint64(a + 3)]
                low0, high0 = low0 + low * score0, high0 + high * score0
                low1, high1 = low1 + low * score1, high1 + high * score1
                low2, high2 = low2 + low * score2, high2 + high * score2
                low3, high3 = low3 + low * score3, high3 + high * score3
            _store_pair(low0, high0, rows, 0, b)
            _store_pair(low1, high1, rows, 1, b)
            _store_pair(low2, high2, rows, 2, b)
            _store_pair(low3, high3, rows, 3, b)
        for k in range(min(GRAM_ROW_COUNT, count - a)):
            rows[k, a + k] *= 0.5
            target = half[indices[a + k]]
            for b in range(np.uint64(a + k + 1)):
                target[np.uint64(indices[b])] += rows[k, b]


@compile_inline
def _store_pair(low: Vector, high: Vector, rows: Floats, row: int, column: int) -> None:
    store(low, rows, row, column)
    store(high, rows, row, column + LANE_COUNT)


@compile_kernel
def _accumulate_covariances(
    cells: Ints,
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    derivatives: Floats,
    free_indices: Ints,
    posterior_weights: Floats32,
    theta: Floats,
    model_matrix: Floats,
    group_index: Ints,
    prior_mean: Floats,
    prior_variance: Floats,
    max_score_count: int,
    item_half: Floats,
    with_coefficients: Floats,
    with_variances: Floats,
) -> None:
    """Add to the last three arrays. The item scores' covariance is `item_half + item_half.T`.

    `buffer` collects rows of centered scores, whose cross-product is that covariance, for as long
    as consecutive cells have the same free values.
    """
    # Vector loads read beyond the last score. An odd number of vectors avoids cache set conflicts.
    capacity = (max_score_count // _GRAM_COLUMN_COUNT + 1) * _GRAM_COLUMN_COUNT + LANE_COUNT
    buffer = allocate(np.float64, _BUFFER_ROW_COUNT + len(theta), capacity)
    indices, buffer_indices = allocate(np.intp, capacity), allocate(np.intp, capacity)
    posterior, node_terms = allocate(np.float64, len(theta)), allocate(np.float64, 3, len(theta))
    with_mean, with_variance = allocate(np.float64, capacity), allocate(np.float64, capacity)
    gram_rows = allocate(np.float64, GRAM_ROW_COUNT, capacity)
    buffer_count = row_count = 0
    for position in range(len(cells) + 1):
        # The last pass has no cell, and only empties the buffer.
        cell, count = cells[min(position, len(cells) - 1)], 0
        entries, is_same = range(indptr[cell], indptr[cell + 1]), position < len(cells)
        for entry in entries:
            for value in range(free_indices.shape[1]):
                index = free_indices[category_rows[entry], value]
                if index >= 0:
                    indices[count] = index
                    is_same &= indices[count] == buffer_indices[count]
                    count += 1
        if not is_same or count != buffer_count or row_count > _BUFFER_ROW_COUNT:
            accumulate_gram(buffer, row_count, buffer_indices, buffer_count, gram_rows, item_half)
            indices, buffer_indices, buffer_count, row_count = buffer_indices, indices, count, 0
        person, site = divmod(cell, posterior_weights.shape[1])
        copy_posterior(posterior_weights, person, site, posterior)
        first_node, stop_node = _find_support(posterior)
        nodes = range(first_node, stop_node)
        if position == len(cells) or first_node == stop_node:
            continue

        # With r = (theta - mean) / variance, the score of the prior mean is r, and that of the
        # prior variance is r^2 / 2 plus a constant.
        total, variance = 0.0, prior_variance[group_index[person]]
        for node in nodes:
            r = (theta[node] - prior_mean[person]) / variance
            total += posterior[node]
            node_terms[0, node] = posterior[node] * r
            node_terms[1, node] = 0.5 * posterior[node] * r * r
            node_terms[2, node] = np.sqrt(posterior[node])

        # One column for each free value of each response, and one row for each node.
        shift, column = np.uint64(row_count) - first_node, np.uint64(0)
        for entry in entries:
            row, weight = np.uint64(category_rows[entry]), get_entry_weight(entry_weights, entry)
            for value in range(np.uint64(free_indices.shape[1])):
                if free_indices[row, value] >= 0:
                    for node in nodes:
                        buffer[node + shift, column] = weight * derivatives[row, value, node]
                    column += np.uint64(1)
        for node in nodes:
            store(0.0, buffer, node + shift, count)
        row_count += len(nodes)

        for a in range(0, count, LANE_COUNT):
            score_sum = mean_product = variance_product = broadcast(0.0)
            for node in nodes:
                score_sum += load(buffer, node + shift, a) * posterior[node]
            for node in nodes:
                centered = load(buffer, node + shift, a) - score_sum * (1 / total)
                mean_product += centered * node_terms[0, node]
                variance_product += centered * node_terms[1, node]
                store(centered * node_terms[2, node], buffer, node + shift, a)
            store(mean_product, with_mean, a)
            store(variance_product, with_variance, a)
        for term in range(model_matrix.shape[1]):
            covariate = model_matrix[person, term]
            if covariate != 0:
                for a in range(count):
                    with_coefficients[buffer_indices[a], term] += with_mean[a] * covariate
        for a in range(count):
            with_variances[buffer_indices[a], group_index[person]] += with_variance[a]
