"""The measurement model of latent regression: items with known parameters."""

from typing import override

from proficio.estimation.grid import Grid
from proficio.estimation.measurement.base import MeasurementModel
from proficio.estimation.measurement.likelihood_table import LikelihoodTable, build_likelihood_table
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats


class FixedItemModel(MeasurementModel):
    """Items that stay at `initial_items`."""

    @override
    def compute_items(self, parameters: Floats) -> ItemParameters:
        return self.initial_items

    @override
    def tabulate_likelihood(
        self, parameters: Floats, grid: Grid, buffer: LikelihoodTable | None = None
    ) -> LikelihoodTable:
        return build_likelihood_table(grid, self.responses, self.initial_items)
