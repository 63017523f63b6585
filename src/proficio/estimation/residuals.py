"""The shapes of the distribution of theta around its prediction.

`integration/registry.py` gives each shape its integrator.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, override

import numpy as np
lazy from scipy.special import logsumexp

from proficio.estimation.grid import Grid
from proficio.numerics.arrays import Floats

# The components of `MixtureResiduals`, in residual SDs. Saved models depend on them. At this ratio
# of SD to spacing, equal weights give a density that is flat to 3e-4.
COMPONENT_MEANS = np.linspace(-5.2, 5.2, 27)
COMPONENT_SD = 0.27

_TABLE_HALF_WIDTH, _TABLE_POINT_COUNT = 6, 121
_MIN_SD = 1e-12


@dataclass(frozen=True)
class ResidualDistribution:
    """Normal residuals, with each group's covariance. Subclasses describe one scale."""

    is_normal: ClassVar[bool] = True
    # Whether it describes theta itself, and only on the grid of its fit.
    fixes_grid: ClassVar[bool] = False

    def compute_log_density(
        self, theta: Floats, *, mean: float, sd: float, group: int, grid: Grid
    ) -> Floats:
        """Return one person's log prior density at `theta`, up to a constant."""
        return -0.5 * ((theta - mean) / sd) ** 2

    def tabulate_shares(self, grid: Grid, covariances: Floats) -> tuple[Floats, Floats] | None:
        """Return points on theta and each group's shares at them, or None if it is normal."""
        return None

    def to_arrays(self) -> dict[str, Floats]:
        """Return the estimates that a saved model must store, by their keys in the archive."""
        return {}


@dataclass(frozen=True)
class HistogramResiduals(ResidualDistribution):
    """Each group's probabilities on the grid, shape (group_count, node_count)."""

    shares: Floats

    is_normal: ClassVar[bool] = False
    fixes_grid: ClassVar[bool] = True

    @override
    def compute_log_density(
        self, theta: Floats, *, mean: float, sd: float, group: int, grid: Grid
    ) -> Floats:
        return np.log(np.interp(theta, grid.points, self.shares[group]) + 1e-300)

    @override
    def tabulate_shares(self, grid: Grid, covariances: Floats) -> tuple[Floats, Floats]:
        return grid.points, self.shares

    @override
    def to_arrays(self) -> dict[str, Floats]:
        return {"histogram": self.shares}


@dataclass(frozen=True)
class MixtureResiduals(ResidualDistribution):
    """A mixture of narrow, evenly spaced normals.

    `weights` (group_count, component_count) give each group's standardised residual mean 0 and
    variance 1.
    """

    weights: Floats

    is_normal: ClassVar[bool] = False

    @override
    def compute_log_density(
        self, theta: Floats, *, mean: float, sd: float, group: int, grid: Grid
    ) -> Floats:
        distances = ((theta[:, None] - mean) / sd - COMPONENT_MEANS) / COMPONENT_SD
        return np.asarray(logsumexp(np.log(self.weights[group]) - distances**2 / 2, axis=1))

    @override
    def tabulate_shares(self, grid: Grid, covariances: Floats) -> tuple[Floats, Floats]:
        sds = np.maximum(np.sqrt(covariances[:, 0, 0]), _MIN_SD)
        points = sds.max() * np.linspace(-_TABLE_HALF_WIDTH, _TABLE_HALF_WIDTH, _TABLE_POINT_COUNT)
        densities = np.exp(
            [
                self.compute_log_density(points, mean=0.0, sd=sd, group=group, grid=grid)
                for group, sd in enumerate(sds)
            ]
        )
        return points, densities / densities.sum(axis=1, keepdims=True)

    @override
    def to_arrays(self) -> dict[str, Floats]:
        return {"mixture": self.weights}


def restore_residuals(arrays: Mapping[str, Floats]) -> ResidualDistribution:
    """Invert `ResidualDistribution.to_arrays`. `arrays` may have other keys too."""
    if "mixture" in arrays:
        return MixtureResiduals(arrays["mixture"])
    return (
        HistogramResiduals(arrays["histogram"]) if "histogram" in arrays else ResidualDistribution()
    )
