"""The evenly spaced quadrature nodes that every integral over theta uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from proficio.errors import ProficioError
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats

NODES_PER_STRIDE = 16  # the likelihood kernel computes two SIMD vectors of nodes at a time
_MIN_NODE_COUNT = 5


@dataclass(frozen=True)
class Grid:
    """Evenly spaced quadrature nodes on the theta metric.

    A fit chooses its own grid, which is `fit.grid`, unless its `grid` argument fixes one.

    Args:
        low: The first node.
        high: The last node.
        nodes: The number of nodes, at least 5.

    Raises:
        ProficioError: If the bounds are not finite with `low < high`, or if `nodes` is not an
            integer from 5 to the size limit.

    Examples:
        >>> import proficio as pf
        >>> grid = pf.Grid(-4, 4, 5)
        >>> grid.step
        2.0
        >>> grid.points.tolist()
        [-4.0, -2.0, 0.0, 2.0, 4.0]
    """

    low: float
    high: float
    nodes: int

    def __post_init__(self) -> None:
        has_valid_bounds = -np.inf < self.low < self.high < np.inf
        if not (has_valid_bounds and self.nodes >= _MIN_NODE_COUNT and self.nodes % 1 == 0):
            raise ProficioError(
                f"A grid is (low, high, nodes), with low < high and at least {_MIN_NODE_COUNT} "
                f"nodes; got low={self.low}, high={self.high}, nodes={self.nodes}."
            )
        for name, convert in (("low", float), ("high", float), ("nodes", int)):
            object.__setattr__(self, name, convert(getattr(self, name)))
        check_limit("grid nodes", self.nodes, "Check for extreme covariates or item parameters.")

    @classmethod
    def from_value(cls, value: Grid | Sequence[float]) -> Grid:
        """Convert the `grid` argument of a fit.

        Args:
            value: A `Grid`, or `(low, high, nodes)`.

        Returns:
            The grid.

        Raises:
            ProficioError: If `value` is neither, or describes an invalid grid.
        """
        if isinstance(value, Grid):
            return value
        try:
            low, high, nodes = map(float, value)
        except TypeError, ValueError:
            raise ProficioError(f"A grid is (low, high, nodes); got grid={value!r}.") from None
        return cls(low, high, nodes)  # type: ignore[arg-type]  # __post_init__ converts `nodes`

    @classmethod
    def from_step(cls, low: float, high: float, max_step: float) -> Grid:
        """Create a grid from a bound on the distance between its nodes.

        Args:
            low: The first node.
            high: The last node.
            max_step: The largest allowed distance between adjacent nodes.

        Returns:
            The coarsest such grid whose number of nodes is a multiple of 16.
        """
        stride_count = int(np.ceil(((high - low) / max_step + 1) / NODES_PER_STRIDE))
        return cls(low, high, NODES_PER_STRIDE * stride_count)

    @property
    def step(self) -> float:
        """The distance between adjacent nodes."""
        return (self.high - self.low) / (self.nodes - 1)

    @property
    def points(self) -> Floats:
        """The theta of each node, shape (nodes,)."""
        points = np.arange(self.nodes) * self.step + self.low  # as np.linspace, in less time
        points[-1] = self.high
        return points
