"""The interface of a variance estimator: prepared once, then applied to each domain of rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.numerics.arrays import Ints, Mask
from proficio.survey.columns import factorize_column, split_indices
from proficio.survey.design import Design
lazy from proficio.survey.dof import StratumIndex
lazy from proficio.survey.weighting import (
    DomainWeights,
    SampleRows,
)

ONE_ROW = "the group has one row"
ONE_PSU = "the group lies in one PSU"
ONE_STRATUM = "the group lies in one stratum"


class VarianceEstimator(ABC):
    """A variance method applied to one study's design and rows.

    Attributes:
        full_weights: The full-sample weight of each row.
        sample_index: The independent sample of each row, or -1 if it is empty.
        sample_names: The name of each sample.
        excluded_rows: The rows that this method cannot use, by reason.
        deviation_count: Every domain's deviations are indexed in `range(deviation_count)`, so that
            the covariance of two domains is the product of their deviations.
        unit_count: The sampling units in `DomainWeights.unit_design` are in `range(unit_count)`.
        dof: The design's degrees of freedom.
        stratum_index: The strata for Satterthwaite's rule, or None if dof are counted.
        description: A sentence for results.
        method: The deviations of two estimators can be aligned only if this is equal.
    """

    deviation_count: int
    unit_count: int
    dof: float
    stratum_index: StratumIndex | None = None
    description: str
    method: str

    def __init__(
        self, design: Design, data: pd.DataFrame, required_columns: Sequence[str | None]
    ) -> None:
        self.design, self.data = design, data
        self.full_weights = design.get_weights(data)
        self.sample_index, self.sample_names = design.factorize_samples(data)
        self.excluded_rows: dict[str, Mask] = {
            f"missing {name}": data[name].isna().to_numpy()
            for name in (design.sample, *required_columns)
            if name is not None
        }
        if design.weight:
            self.excluded_rows[f"missing {design.weight}"] = np.isnan(self.full_weights)
            self.excluded_rows[f"zero {design.weight}"] = self.full_weights == 0

    @cached_property
    def is_included(self) -> Mask:
        """Whether each row is in none of `excluded_rows`."""
        is_included = np.ones(len(self.data), dtype=bool)
        for is_excluded in self.excluded_rows.values():
            is_included &= ~is_excluded
        return is_included

    @abstractmethod
    def build_domain_weights(self, rows: Ints) -> DomainWeights:
        """Return the weights of a domain, from its increasing row indices, none excluded."""

    @abstractmethod
    def label_deviations(self, row_ids: Ints) -> pd.DataFrame:
        """Return each deviation's `sample`, `stratum` and `unit`, equal in every subset.

        `row_ids` label units that are single rows. A PSU without rows has a missing `unit`.
        """

    def _label_units(self, row_unit: Ints, column: str | None, row_ids: Ints) -> np.ndarray:
        """Return each unit's value in `column`, or its row id if there is no column."""
        labels = np.full(self.unit_count, None, dtype=object)
        rows = np.flatnonzero(row_unit >= 0)
        if column is None:
            labels[row_unit[rows]] = row_ids[rows]
        else:
            index, values = factorize_column(self.data, column)
            labels[row_unit[rows]] = np.array([*values, None], dtype=object)[index[rows]]
        return labels

    def _split_by_sample(self, rows: Ints) -> list[SampleRows]:
        sample = self.sample_index[rows]
        if sample.min() == sample.max():
            return [SampleRows(int(sample[0]), slice(None), rows)]
        return [
            SampleRows(index, indices, rows[indices])
            for index, indices in enumerate(split_indices(sample))
            if len(indices)
        ]


def diagnose_degenerate_domain(row_psu: Ints, psu_stratum: Ints) -> str | None:
    """Return why rows have no sampling variance: they lie in one PSU, or two of one stratum."""
    low, high = row_psu.min(), row_psu.max()
    if low == high:
        return ONE_ROW if len(row_psu) == 1 else ONE_PSU
    if psu_stratum[low] == psu_stratum[high] and ((row_psu == low) | (row_psu == high)).all():
        return ONE_STRATUM
    return None
