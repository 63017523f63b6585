import numpy as np
import pytest

from proficio.errors import ProficioError
from proficio.estimation.grid import Grid


def test_from_value_converts_the_fields():
    grid = Grid.from_value([-4, 4, 34.0])
    assert repr(grid) == "Grid(low=-4.0, high=4.0, nodes=34)"
    assert Grid.from_value(grid) is grid


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ((4, -4, 34), "low=4.0, high=-4.0"),
        ((-4, np.inf, 34), "high=inf"),
        ((-4, 4, 4), "at least 5 nodes"),
        ((-4, 4, 10.5), "nodes=10.5"),
        ((-4, 4), r"grid=\(-4, 4\)"),
        (34, "grid=34"),
        ((-4, 4, 5000), "over the limit"),
    ],
)
def test_invalid_grid_is_rejected(value, message):
    with pytest.raises(ProficioError, match=message):
        Grid.from_value(value)


@pytest.mark.parametrize(("max_step", "node_count"), [(1.0, 16), (0.99, 32)])
def test_from_step_rounds_up_to_complete_strides(max_step, node_count):
    assert Grid.from_step(0, 15, max_step).nodes == node_count
