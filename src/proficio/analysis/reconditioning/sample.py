"""The students that a redraw is fitted to: those of the study, or of the study before a subset."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.data.provenance import SubsetCondition
from proficio.data.study import Study
from proficio.numerics.arrays import Ints


@dataclass(frozen=True)
class FittingSample:
    """The study to fit, and where the analysed rows are in it.

    Attributes:
        study: The analysed study or its parent.
        positions: The index in `study` of each analysed row, or None if it is the analysed study.
        conditions: The `subset` conditions that the PVs' model may lack.
    """

    study: Study
    positions: Ints | None
    conditions: tuple[SubsetCondition, ...]

    @property
    def lacks_parent(self) -> bool:
        """Whether rows were removed by `conditions`, and are no longer at hand."""
        return bool(self.conditions) and self.positions is None


def list_conditions(study: Study, scales: Sequence[str]) -> tuple[SubsetCondition, ...]:
    """Return the subsets since our own PVs were drawn, and those on variables new to the agency."""
    counts = [study.conditioning[s].subset_count for s in scales if s in study.conditioning]
    start = min(counts, default=len(study.subsets))
    has_published = len(counts) < len(scales)
    return tuple(
        condition
        for index, condition in enumerate(study.subsets)
        if index >= start or (has_published and condition.variables & study.external_variables)
    )


def find_fitting_sample(study: Study, scales: Sequence[str]) -> FittingSample:
    """Return the parent if a subset needs it, and it has the same students, items and PVs."""
    conditions = list_conditions(study, scales)
    parent = study.get_parent() if conditions else None
    if (
        parent is None
        or conditions[0] in parent.subsets
        or not _is_compatible(parent, study, scales)
    ):
        return FittingSample(study, None, conditions)
    positions = parent.data.index.get_indexer(study.data.index)
    column = study.plausible[scales[0]][0]
    if (positions < 0).any() or not np.array_equal(
        parent.column(column).to_numpy(float)[positions],
        study.column(column).to_numpy(float),
        equal_nan=True,
    ):
        return FittingSample(study, None, conditions)
    return FittingSample(parent, positions, conditions)


def _is_compatible(parent: Study, study: Study, scales: Sequence[str]) -> bool:
    def is_equal(first: pd.DataFrame | None, second: pd.DataFrame | None) -> bool:
        return first is second if first is None or second is None else first.equals(second)

    item_names = () if study.items is None else study.items["item"]
    return (
        all(parent.plausible.get(scale) == study.plausible[scale] for scale in scales)
        and parent.design.weight == study.design.weight
        and is_equal(parent.items, study.items)
        and is_equal(parent.scales, study.scales)
        and all(name in parent.variables for name in item_names if name in study.variables)
    )
