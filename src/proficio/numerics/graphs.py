"""Connected components. SciPy's spend longer on checking a small graph than a fit on iterating."""

import numpy as np

from proficio.numerics.arrays import Ints


def label_components(first: Ints, second: Ints, vertex_count: int) -> Ints:
    """Return the lowest vertex in each vertex's component. Edge k joins `first[k]`, `second[k]`."""
    labels = np.arange(vertex_count)
    while (is_bridge := first != second).any():
        first, second = first[is_bridge], second[is_bridge]
        # Attach each root to its lowest neighbor, then contract the trees to their roots.
        np.minimum.at(labels, np.maximum(first, second), np.minimum(first, second))
        while (labels != (ancestors := labels[labels])).any():
            labels = ancestors
        first, second = labels[first], labels[second]
    return labels
