"""Posterior moments of each person's score function for the item parameters.

The posterior means are the scores of the marginal likelihood. The results index the free entries of
`ItemParameters.values` in row-major order.
"""

from dataclasses import dataclass

import numpy as np

from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
    compute_expected_counts,
)
from proficio.estimation.measurement.responses import ResponsesByPerson, get_entry_weight
from proficio.irt.probabilities import ItemParameters, compute_parameter_derivatives
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_inline, compile_kernel
from proficio.runtime.simd import LANE_COUNT


@dataclass(frozen=True)
class ScoreTable:
    """The derivatives of each row's log-likelihood by the item values that it depends on.

    Attributes:
        derivatives: Shape (row_count, slot_count, node_count).
        free_indices: The index of each slot among the free values, or -1: (row_count, slot_count).
        free_count: The number of free values.
    """

    derivatives: Floats
    free_indices: Ints
    free_count: int

    @classmethod
    def from_items(cls, items: ItemParameters, is_free: Mask, theta: Floats) -> ScoreTable:
        """Tabulate the category rows. `is_free` has the shape of `items.values`."""
        derivatives = compute_parameter_derivatives(items, theta)[1]
        free_indices = index_free_values(is_free)[items.item_of_category]
        return cls(derivatives, free_indices, int(is_free.sum()))


def index_free_values(is_free: Mask) -> Ints:
    """Return each value's index among the free ones, or -1."""
    return np.where(is_free, np.cumsum(is_free).reshape(is_free.shape) - 1, -1)


def sum_item_scores(
    responses: ResponsesByPerson,
    table: ScoreTable,
    posterior_weights: PosteriorWeights,
    unit_index: Ints,
    unit_count: int,
) -> Floats:
    """Sum the weighted scores by unit, giving (unit_count, free_count). Index -1 is in no unit."""
    totals = np.zeros((unit_count, table.free_count))
    _accumulate_scores(
        indptr=responses.indptr,
        category_rows=responses.category_rows,
        entry_weights=responses.entry_weights,
        derivatives=table.derivatives,
        free_indices=table.free_indices,
        posterior_weights=posterior_weights.values,
        unit_index=unit_index,
        totals=totals,
    )
    return totals


def compute_node_covariances(
    responses: ResponsesByPerson,
    table: ScoreTable,
    posterior_weights: PosteriorWeights,
    person_weights: Floats,
) -> Floats:
    """Sum the posterior covariances of the item scores with the indicator of each node.

    There must be one site. The result has shape (free_count, node_count).
    """
    person_count = responses.person_count
    counts = compute_expected_counts(responses, posterior_weights, len(table.derivatives))
    rows, slots = np.nonzero(table.free_indices >= 0)
    products = np.zeros((table.free_count, counts.shape[1]))
    np.add.at(
        products, table.free_indices[rows, slots], table.derivatives[rows, slots] * counts[rows]
    )
    score_means = sum_item_scores(
        responses, table, posterior_weights, np.arange(person_count), person_count
    )
    posteriors = posterior_weights.to_array()[:, 0] / person_weights[:, None]
    return products - score_means.T @ posteriors


@compile_inline
def copy_posterior(posterior_weights: Floats32, person: int, site: int, posterior: Floats) -> None:
    """Copy one person's weights on one site out of the block layout."""
    for node in range(len(posterior)):
        posterior[node] = posterior_weights[person // LANE_COUNT, site, node, person % LANE_COUNT]


@compile_kernel
def _accumulate_scores(
    indptr: Ints,
    category_rows: Ints,
    entry_weights: Floats32,
    derivatives: Floats,
    free_indices: Ints,
    posterior_weights: Floats32,
    unit_index: Ints,
    totals: Floats,
) -> None:
    _, site_count, node_count, _ = posterior_weights.shape
    posterior = allocate(np.float64, node_count)
    for cell in range(len(indptr) - 1):
        person, site = divmod(cell, site_count)
        if unit_index[person] < 0:
            continue
        copy_posterior(posterior_weights, person, site, posterior)
        for entry in range(indptr[cell], indptr[cell + 1]):
            row = category_rows[entry]
            for value in range(free_indices.shape[1]):
                if free_indices[row, value] >= 0:
                    mean = 0.0
                    for node in range(node_count):
                        mean += posterior[node] * derivatives[row, value, node]
                    mean *= get_entry_weight(entry_weights, entry)
                    totals[unit_index[person], free_indices[row, value]] += mean
