"""Caches and cheap preconditioners, which spare most evaluations of an item model some work."""

from collections.abc import Callable, Hashable

import numpy as np

from proficio.numerics.arrays import Floats
from proficio.numerics.lbfgs import Preconditioner

# A preconditioner serves until a parameter has changed by this much, relative to 1 plus its size.
# A stale one adds a few iterations, so the bound is lower where an evaluation costs more than it.
_MAX_RELATIVE_CHANGE, _MAX_LARGE_SAMPLE_CHANGE = 0.25, 0.05
_LARGE_RESPONSE_COUNT = 50_000
# The bounds between merged nodes, of which there are as many as one SIMD vector holds.
_BIN_QUANTILES = (0.02, 0.1, 0.28, 0.5, 0.72, 0.9, 0.98)
_MAX_UNMERGED_SIZE = 2000  # merging fewer counts costs more than it saves


class LatestResult[Result]:
    """A cache of one entry, for what the likelihood, its gradient and its information all need."""

    def __init__(self) -> None:
        self._latest: tuple[Hashable, Result] | None = None

    def get_or_compute(self, key: Hashable, compute_result: Callable[[], Result]) -> Result:
        """Return the latest result if it is for `key`, and else that of `compute_result`."""
        latest = self._latest
        if latest is None or latest[0] != key:
            self._latest = latest = None  # frees the memory first
            self._latest = latest = key, compute_result()
        return latest[1]


class PreconditionerCache:
    """The latest preconditioner of a model, with the parameters at which it was computed.

    `response_count` stands for the cost of an evaluation. Omit it for a costly preconditioner.
    """

    def __init__(self, response_count: int = 0) -> None:
        is_large = response_count > _LARGE_RESPONSE_COUNT
        self._max_change = _MAX_LARGE_SAMPLE_CHANGE if is_large else _MAX_RELATIVE_CHANGE
        self._latest: tuple[Floats, Floats, Preconditioner] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()  # a preconditioner is a closure, which cannot be pickled

    def select_preconditioner(self, parameters: Floats, new: Preconditioner) -> Preconditioner:
        """Return the latest preconditioner if that is from near `parameters`, and else `new`."""
        if self._latest is not None:
            origin, max_change, latest = self._latest
            if not np.count_nonzero(np.abs(parameters - origin) > max_change):
                return latest
        self._latest = parameters, self._max_change * (1 + np.abs(parameters)), new
        return new


def merge_nodes(theta: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """Merge adjacent nodes at fixed quantiles of `counts`, which has a column for each node."""
    if counts.size <= _MAX_UNMERGED_SIZE:
        return theta, counts
    totals = counts.sum(axis=0)
    bins = np.searchsorted(_BIN_QUANTILES, (np.cumsum(totals) - totals / 2) / totals.sum())
    membership = (bins[:, None] == np.arange(len(_BIN_QUANTILES) + 1)).astype(float)
    means = (totals * theta) @ membership / np.maximum(totals @ membership, 1e-300)
    return means, counts @ membership
