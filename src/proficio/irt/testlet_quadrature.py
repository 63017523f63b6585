"""The quadrature over each testlet's standard normal effect."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from proficio.irt.item_columns import NO_TESTLET
from proficio.numerics.arrays import Floats, Ints

# Nodes are evenly spaced within this many SDs of 0.
_HALF_WIDTH = 5.2
# The step is this multiple of the SD of the narrowest posterior; see `adaptive_grid`.
_STEP_PER_SD = 1.0
_MIN_STEP = 0.08
# The weights of each item's squared slope in that posterior's precision: for each of its steps, and
# for the poles of the steepest item's logistic function.
_INFORMATION_PER_STEP, _POLE_WEIGHT = 0.18, 0.2
_POLE_NORM = 4


@dataclass(frozen=True)
class TestletQuadrature:
    """The nodes of each item. The items of one testlet have the same nodes.

    Attributes:
        node_indptr: Item j has the nodes `node_indptr[j]` to `node_indptr[j + 1]`.
        item_of_node: Shape (node_count,).
        effects: The effect at each node, shape (node_count,).
        weights: The probability of each node, shape (node_count,).
    """

    node_indptr: Ints
    item_of_node: Ints
    effects: Floats
    weights: Floats

    @classmethod
    @lru_cache(maxsize=1)
    def without_effects(cls, item_count: int) -> TestletQuadrature:
        """Return one node at 0 for each item."""
        indices = np.arange(item_count + 1)
        return cls(indices, indices[:-1], np.zeros(item_count), np.ones(item_count))


def build_testlet_quadrature(
    testlets: Ints, slopes: Floats, step_counts: Ints
) -> TestletQuadrature:
    """Choose each testlet's step as a smooth function of its slopes, so that the likelihood is too.

    Args:
        testlets: Each item's testlet, or `NO_TESTLET` for one node at 0.
        slopes: Each item's slope on the effect.
        step_counts: Each item's highest score.
    """
    bins = testlets - NO_TESTLET
    precision = 1 + _INFORMATION_PER_STEP * np.bincount(bins, slopes**2 * step_counts)
    precision += _POLE_WEIGHT * np.bincount(bins, slopes ** (2 * _POLE_NORM)) ** (1 / _POLE_NORM)
    # fmax also gives a finite step for the NaN slopes of a failed line search.
    steps = np.fmax(_STEP_PER_SD / np.sqrt(precision), _MIN_STEP)[bins]
    side_counts = np.where(testlets == NO_TESTLET, 0, _HALF_WIDTH // steps).astype(np.intp)
    node_indptr = np.r_[0, np.cumsum(2 * side_counts + 1)]
    item_of_node = np.repeat(np.arange(len(testlets)), 2 * side_counts + 1)
    offsets = np.arange(node_indptr[-1]) - (node_indptr[:-1] + side_counts)[item_of_node]
    effects = offsets * steps[item_of_node]
    weights = np.exp(-0.5 * effects**2)
    weights /= np.bincount(item_of_node, weights)[item_of_node]
    return TestletQuadrature(node_indptr, item_of_node, effects, weights)
