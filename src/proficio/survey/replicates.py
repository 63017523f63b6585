"""The replicate weights of one independent sample, read or built only for the requested rows."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import override

import numpy as np
import pandas as pd
lazy from scipy.sparse import csc_array, csr_array

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.survey.columns import convert_to_slice, take_from_columns

_CHUNK_ROWS = 1024  # the replicate weights of this many rows fit in the CPU cache
_BLOCK_CELLS = 2**17  # of each factor of a matrix product, so that both stay in that cache
_BLOCK_MULTIPLE = 16  # BLAS is slower on other numbers of replicates
_MIN_CHUNK_ROWS = 256
_MAX_PRODUCT_CELLS = 2_000_000
_PROBE_ROWS = 256
# Sparse storage is used if a replicate changes at most about one row in this many.
_MIN_SPARSITY = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplicateScheme(ABC):
    """The replicates of one independent sample.

    Every `rows` argument holds increasing indices into the study's rows, all within this sample.
    A perturbation is a replicate's value minus the full-sample value.

    Attributes:
        full_weights: The full-sample weight of every row of the study.
        factor: Multiplies the sum of squared perturbations to give a variance.
    """

    full_weights: Floats
    factor: float

    @property
    @abstractmethod
    def strata(self) -> Ints:
        """The independent component of the variance that each replicate measures."""

    @property
    @abstractmethod
    def dof(self) -> int:
        """The design's degrees of freedom."""

    @abstractmethod
    def get_weights(self, rows: Ints) -> Floats:
        """Return a new array of shape (replicate_count, len(rows)), with NaN where unknown."""

    @abstractmethod
    def label_replicates(self, zone_names: Sequence[str]) -> list[tuple[str, str | None]]:
        """Return each replicate's set and its name in that set; None for a zone without rows."""

    @abstractmethod
    def _get_sparse_differences(self, rows: Ints) -> csc_array | None:
        """Return the replicate weights minus the full weights if that is sparse, else None."""

    @abstractmethod
    def _describe_source(self, replicate: int) -> str:
        """Name the column that a replicate's weights come from, for errors."""

    def _expand_perturbations(self, perturbations: Floats) -> Floats:
        """Return all replicates' perturbations from those in `_get_sparse_differences`."""
        return perturbations

    @property
    def replicate_count(self) -> int:
        return len(self.strata)

    def get_complete_weights(self, rows: Ints) -> Floats:
        """Return the result of `get_weights`, and raise `ProficioError` if it has a NaN."""
        weights = self.get_weights(rows)
        if np.isnan(weights.min()):
            replicate, index = np.argwhere(np.isnan(weights))[0]
            raise ProficioError(
                f"{self._describe_source(replicate)} is empty in row {rows[index] + 1}, which has "
                "a weight. Fill it or leave such rows out. If countries differ in their number of "
                "replicates, use Design.by_group."
            )
        return weights

    def perturb_totals(self, rows: Ints, values: Floats) -> Floats:
        """Return the perturbations of the weighted column totals of `values`.

        `values` has shape (len(rows), column_count), the result (replicate_count, column_count).
        """
        differences = self._get_sparse_differences(rows)
        assert differences is not None  # a dense scheme overrides this method
        return self._expand_perturbations(differences @ values)

    def perturb_cross_products(
        self, rows: Ints, columns: Floats, left: Ints, right: Ints
    ) -> Floats:
        """Return the perturbations of the weighted totals of `columns[left] * columns[right]`.

        `columns` has shape (column_count, len(rows)), the result (replicate_count, len(left)).
        """
        if (sparse_differences := self._get_sparse_differences(rows)) is not None:
            differences = sparse_differences.tocsr()
            perturbations = np.zeros((differences.shape[0], len(left)))
            for replicate in np.flatnonzero(np.diff(differences.indptr)):
                entries = slice(differences.indptr[replicate], differences.indptr[replicate + 1])
                changed = columns[:, differences.indices[entries]]
                products = (changed * differences.data[entries]) @ changed.T
                perturbations[replicate] = products[left, right]
            return self._expand_perturbations(perturbations)
        perturbations = np.zeros((self.replicate_count, len(left)))
        chunk_rows = int(np.clip(_MAX_PRODUCT_CELLS // len(left), _MIN_CHUNK_ROWS, _CHUNK_ROWS))
        for start in range(0, len(rows), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            products = _multiply_pairs(columns[:, chunk], left, right)
            perturbations += self.perturb_totals(rows[chunk], products.T)
        return perturbations

    def infer_units(self, rows: Ints) -> Ints:
        """Return each row's implied PSU, from 0: rows that every replicate moves the same way."""
        probe_rows = rows[:: max(len(rows) // _PROBE_ROWS, 1)]
        ratios = self.get_weights(probe_rows) / self.full_weights[probe_rows]
        largest_changes = np.nan_to_num(np.abs(ratios - 1)).max(axis=0)
        # Smaller relative changes come from nonresponse adjustments and calibration.
        threshold = max(0.3 * float(np.median(largest_changes)), 1e-3)
        # A random linear hash of each row's vector of signs, exact in floating point.
        multipliers = np.random.default_rng(0).integers(2**20, size=self.replicate_count)
        hashes = np.empty(len(rows))
        for start in range(0, len(rows), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            weights, full_weights = self.get_weights(rows[chunk]), self.full_weights[rows[chunk]]
            signs = (weights > full_weights * (1 + threshold)).view(np.int8)
            signs -= weights < full_weights * (1 - threshold)
            hashes[chunk] = multipliers.astype(float) @ signs
        return pd.factorize(hashes)[0]


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredReplicates(ReplicateScheme):
    """Replicate weights that are columns of the data.

    Attributes:
        columns: Each replicate's weights for every row of the study.
        names: The columns' names.
        design_dof: The design's degrees of freedom.
        sparse_differences: The result of `build_sparse_differences`.
        ratio: Multiplies each row's stored weights; see `base_weight`.
        ratio_name: Describes `ratio` in results.
    """

    columns: Sequence[Floats]
    names: Sequence[str]
    design_dof: int
    sparse_differences: csc_array | None
    ratio: Floats | None = None
    ratio_name: str = ""

    @property
    @override
    def strata(self) -> Ints:
        return np.arange(len(self.columns))

    @property
    @override
    def dof(self) -> int:
        return self.design_dof

    @override
    def get_weights(self, rows: Ints) -> Floats:
        weights = take_from_columns(self.columns, rows)
        return weights if self.ratio is None else weights * self.ratio[rows]

    @override
    def perturb_totals(self, rows: Ints, values: Floats) -> Floats:
        if self.sparse_differences is not None:
            return super().perturb_totals(rows, values)
        perturbations = np.zeros((len(self.columns), values.shape[1]))
        chunk_rows = max(_BLOCK_CELLS // max(values.shape[1], _BLOCK_MULTIPLE), _CHUNK_ROWS)
        for start in range(0, len(rows), chunk_rows):
            chunk = slice(start, start + chunk_rows)
            for replicates, differences in self._iterate_differences(rows[chunk]):
                perturbations[replicates] += differences @ values[chunk]
        if np.isnan(perturbations).any():
            self.get_complete_weights(rows)  # raises if the NaN comes from a weight
        return perturbations

    def _iterate_differences(self, rows: Ints) -> Iterator[tuple[slice, Floats]]:
        """Yield some replicates, and their weights minus the full weights in a reused array."""
        selection = convert_to_slice(rows)
        size = _BLOCK_CELLS // len(rows) // _BLOCK_MULTIPLE * _BLOCK_MULTIPLE
        full_weights = self.full_weights[selection]
        ratio = None if self.ratio is None else self.ratio[selection]
        block = np.empty((min(size, len(self.columns)), len(rows)))
        for start in range(0, len(self.columns), size):
            columns = self.columns[start : start + size]
            for column, destination in zip(columns, block, strict=False):
                weights = column[selection] if ratio is None else column[selection] * ratio
                np.subtract(weights, full_weights, destination)
            yield slice(start, start + size), block[: len(columns)]

    @override
    def label_replicates(self, zone_names: Sequence[str]) -> list[tuple[str, str | None]]:
        return [("", name) for name in self.names]

    @override
    def _get_sparse_differences(self, rows: Ints) -> csc_array | None:
        differences = self.sparse_differences
        if differences is None:
            return None
        if len(rows) < len(self.full_weights):
            differences = differences[:, rows]
        if np.isnan(differences.data).any():
            self.get_complete_weights(rows)  # raises, naming the empty weight
        return differences

    @override
    def _describe_source(self, replicate: int) -> str:
        return f"Replicate weight {self.names[replicate]!r}"


@dataclass(frozen=True, eq=False, kw_only=True)
class ZoneReplicates(ReplicateScheme):
    """A paired jackknife: a zone's replicate doubles one of its units and drops the other.

    Attributes:
        zone: The zone of every row of the study, or NaN.
        is_doubled: For every row, 1 in the doubled unit, 0 in the other, or NaN.
        observed_zones: The sorted zones in which this sample has rows.
        zone_count: The number of zones, including those whose rows a subset has removed.
        is_full: Whether the opposite replicates follow the first `zone_count`.
    """

    zone: Floats
    is_doubled: Floats
    observed_zones: Floats
    zone_count: int
    is_full: bool

    @property
    @override
    def strata(self) -> Ints:
        return np.tile(np.arange(self.zone_count), 2 if self.is_full else 1)

    @property
    @override
    def dof(self) -> int:
        return self.zone_count

    @override
    def get_weights(self, rows: Ints) -> Floats:
        replicate, difference, is_known = self._locate_differences(rows)
        full_weights = np.where(is_known, self.full_weights[rows], np.nan)
        weights = np.tile(full_weights, (self.replicate_count, 1))
        weights[replicate, np.arange(len(rows))] += difference
        if self.is_full:
            weights[replicate + self.zone_count, np.arange(len(rows))] -= difference
        return weights

    @override
    def label_replicates(self, zone_names: Sequence[str]) -> list[tuple[str, str | None]]:
        names: list[str | None] = [zone_names[int(zone)] for zone in self.observed_zones]
        names += [None] * (self.zone_count - len(names))
        halves = ("first", "second") if self.is_full else ("first",)
        return [(half, name) for half in halves for name in names]

    @override
    def _get_sparse_differences(self, rows: Ints) -> csc_array:
        replicate, difference, is_known = self._locate_differences(rows)
        entries = np.where(is_known, difference, np.nan), replicate, np.arange(len(rows) + 1)
        return csc_array(entries, shape=(self.zone_count, len(rows)))

    @override
    def _expand_perturbations(self, perturbations: Floats) -> Floats:
        return np.vstack([perturbations, -perturbations]) if self.is_full else perturbations

    @override
    def _describe_source(self, replicate: int) -> str:
        return "The jackknife zone or unit"

    def _locate_differences(self, rows: Ints) -> tuple[Ints, Floats, Mask]:
        """Return the replicate that changes each row, the change, and whether both are known."""
        is_known = ~np.isnan(self.zone[rows] + self.is_doubled[rows])
        replicate = np.where(is_known, np.searchsorted(self.observed_zones, self.zone[rows]), 0)
        return replicate, self.full_weights[rows] * (2 * self.is_doubled[rows] - 1), is_known


def build_sparse_differences(full_weights: Floats, columns: Sequence[Floats]) -> csc_array | None:
    """Return the replicate weights minus `full_weights`, shape (replicate_count, row_count).

    Returns None unless few rows change in each replicate, as in a paired jackknife.
    """
    has_weight = ~np.isnan(full_weights)
    changed_rows, indptr = [], [0]
    for column in columns:
        changed_rows.append(np.flatnonzero((column != full_weights) & has_weight))
        indptr.append(indptr[-1] + len(changed_rows[-1]))
        # The allowance of two further replicates tolerates large first zones.
        if indptr[-1] > len(full_weights) * (len(changed_rows) + 2) / _MIN_SPARSITY:
            return None
    weights = [column[rows] for column, rows in zip(columns, changed_rows, strict=True)]
    indices = np.concatenate(changed_rows)
    entries = np.concatenate(weights) - full_weights[indices], indices, np.array(indptr)
    return csr_array(entries, shape=(len(columns), len(full_weights))).tocsc()


def _multiply_pairs(columns: Floats, left: Ints, right: Ints) -> Floats:
    """Return `columns[left] * columns[right]` without copying the operands.

    A run of pairs with equal `left` and consecutive `right` is one broadcast product.
    """
    products = np.empty((len(left), columns.shape[1]))
    run_starts = np.flatnonzero(np.r_[True, (np.diff(left) != 0) | (np.diff(right) != 1)])
    for start, stop in pairwise([*run_starts.tolist(), len(left)]):
        run = columns[right[start] : right[start] + stop - start]
        np.multiply(columns[left[start]], run, out=products[start:stop])
    return products
