import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from proficio.numerics.graphs import label_components


@pytest.mark.parametrize("edge_count", [0, 50, 150, 1000])
def test_components_match_scipy(edge_count):
    edges = tuple(np.random.default_rng(edge_count).integers(300, size=(2, edge_count)))
    components = connected_components(coo_array((np.ones(edge_count), edges), (300, 300)), False)[1]
    lowest_vertices = np.unique(components, return_index=True)[1]
    assert (label_components(*edges, 300) == lowest_vertices[components]).all()


def test_a_long_path_is_one_component():
    vertices = np.random.default_rng(0).permutation(10_000)
    assert not label_components(vertices[1:], vertices[:-1], len(vertices)).any()
