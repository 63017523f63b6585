"""Random inputs for the kernel tests, as dense arrays and as the kernels' own types."""

from dataclasses import dataclass

import numpy as np
import oracles
import pandas as pd
from numpy_kernels.measurement import build_indicators

from proficio.estimation.measurement.likelihood_table import pack_blocks
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.irt.probabilities import ItemParameters


@dataclass(frozen=True)
class SimulatedResponses:
    item_table: pd.DataFrame
    indicators: np.ndarray

    @property
    def items(self):
        return ItemParameters.from_table(self.item_table)

    @property
    def responses(self):
        return compress_indicators(self.indicators)

    def compute_probabilities(self, theta):
        items = self.item_table.to_dict("records")
        return np.vstack([oracles.compute_category_probabilities(item, theta) for item in items])


def simulate_responses(person_count, site_count, items_per_site=6, seed=0):
    """Simulate 3PL, 2PL and GPCM items, with missing and fractional scores and empty sites."""
    generator, item_count = np.random.default_rng(seed), site_count * items_per_site
    models = np.resize(["3pl", "2pl", "gpcm"], item_count)
    locations, is_gpcm = generator.normal(size=item_count), models == "gpcm"
    item_table = pd.DataFrame(
        {
            "item": [f"item{index}" for index in range(item_count)],
            "model": models,
            "D": 1.0,
            "a": generator.uniform(0.8, 2, item_count),
            "b": np.where(is_gpcm, np.nan, locations),
            "c": np.where(models == "3pl", 0.2, np.nan),
            "b1": np.where(is_gpcm, locations - 0.5, np.nan),
            "b2": np.where(is_gpcm, locations + 0.5, np.nan),
        }
    )
    theta, scores = generator.normal(size=person_count), np.empty((person_count, item_count))
    for index, item in enumerate(item_table.to_dict("records")):
        cumulative = oracles.compute_category_probabilities(item, theta).cumsum(axis=0)
        scores[:, index] = (generator.random(person_count) > cumulative[:-1]).sum(axis=0)
    site_of_item = np.arange(item_count) // items_per_site
    scores[(generator.random(scores.shape) < 0.05) & ~is_gpcm] = 0.25
    scores[generator.random(scores.shape) < 0.2] = np.nan
    scores[(generator.random((person_count, site_count)) < 0.1)[:, site_of_item]] = np.nan
    indptr = np.r_[0, np.cumsum(2 + is_gpcm)]
    first_rows = np.broadcast_to(indptr[:-1], scores.shape)
    return SimulatedResponses(
        item_table, build_indicators(scores, first_rows, site_of_item, indptr[-1])
    )


def compress_indicators(indicators):
    """Convert dense indicators to `ResponsesByPerson`."""
    weights = indicators[indicators > 0].astype(np.float32)
    return ResponsesByPerson(
        person_count=indicators.shape[0],
        site_count=indicators.shape[1],
        indptr=np.r_[0, np.cumsum(np.count_nonzero(indicators, axis=2))],
        category_rows=np.nonzero(indicators)[2].astype(np.int32),
        entry_weights=weights if (weights != 1).any() else weights[:0],
    )


def simulate_posteriors(grid, person_count, site_count):
    """Return weighted normal densities as a dense array and as `PosteriorWeights`."""
    generator, shape = np.random.default_rng(1), (person_count, site_count, 1)
    z = (grid.points - generator.normal(size=shape)) / generator.uniform(0.3, 1, shape)
    values = (np.exp(-(z**2) / 2) * generator.uniform(0.1, 0.3, shape)).astype(np.float32)
    return values.astype(float), PosteriorWeights(grid, person_count, pack_blocks(values))


def simulate_priors(person_count, site_count, correlation, sd=1.0):
    """Return prior means (site_count, person_count), two covariances, and each person's index."""
    generator = np.random.default_rng(2)
    covariance = sd**2 * (correlation + (1 - correlation) * np.eye(site_count))
    means = generator.normal(scale=0.4, size=(site_count, person_count))
    return means, np.stack([covariance, 0.7 * covariance]), generator.integers(2, size=person_count)
