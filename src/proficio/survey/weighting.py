"""The weights of one domain (a group of rows), and the sampling perturbations of a statistic.

A statistic is written once, against `DomainWeights`. Under replication, its perturbations are each
replicate's value minus the full-sample value. Under linearisation, they are each PSU's summed
influence.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np
from scipy.sparse import csc_array, csr_array

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.replicates import ReplicateScheme
from proficio.survey.support import EstimateSupport, UnitDesign, compute_support
from proficio.survey.variance import SamplingUnits, compute_taylor_factor

MAX_REFIT_CELLS = 20_000_000  # rows x replicates, for a domain that spans several samples
_MAX_BATCH_CELLS = 2_000_000
_COMPLEX_STEP = 1e-30  # a complex-step derivative has no cancellation, so the step can be tiny
_MIN_RELATIVE_TOTAL = 1e-11  # a replicate with a smaller share of the weight is empty


class InestimableError(ProficioError):
    """A statistic has no value in one domain. The other domains are still estimated."""


@dataclass(frozen=True)
class PerturbedEstimate:
    """An estimate with its sampling perturbations.

    Attributes:
        value: The full-sample value, of any shape.
        perturbations: Shape (replicate_count or psu_count, *value.shape). None for a PV that does
            not enter the sampling variance.
    """

    value: Floats
    perturbations: Floats | None

    def __getitem__(self, index: list[int]) -> PerturbedEstimate:
        """Select along the last axis."""
        perturbations = None if self.perturbations is None else self.perturbations[..., index]
        return PerturbedEstimate(self.value[..., index], perturbations)

    def reshape(self, *shape: int) -> PerturbedEstimate:
        value = self.value.reshape(shape)
        if self.perturbations is None:
            return PerturbedEstimate(value, None)
        perturbations = self.perturbations.reshape(len(self.perturbations), *value.shape)
        return PerturbedEstimate(value, perturbations)


def concatenate_estimates(*estimates: PerturbedEstimate) -> PerturbedEstimate:
    """Concatenate along the last axis. The result has perturbations if all of `estimates` do."""
    value = np.concatenate([estimate.value for estimate in estimates], axis=-1)
    perturbations = [each.perturbations for each in estimates if each.perturbations is not None]
    if len(perturbations) < len(estimates):
        return PerturbedEstimate(value, None)
    return PerturbedEstimate(value, np.concatenate(perturbations, axis=-1))


@dataclass(frozen=True)
class SampleRows:
    """The rows of one domain within one independent sample.

    Attributes:
        sample: The sample's index.
        group_indices: The rows' indices into the domain's arrays.
        row_indices: Their indices into `Study.data`.
    """

    sample: int
    group_indices: Ints | slice
    row_indices: Ints


@dataclass(eq=False, kw_only=True)
class DomainWeights(ABC):
    """The weights of one domain, under one variance estimator.

    Attributes:
        full_weights: The full-sample weights, shape (row_count,).
        parts: The domain's rows in each sample that it spans.
        degenerate_reason: Why the domain has no sampling variance, or None if it has one.
        dof: The degrees of freedom counted from the domain's PSUs or replicates.
        unit_design: The rows' sampling units.
        design_dof: The degrees of freedom of the entire samples that the domain spans.
    """

    full_weights: Floats
    parts: list[SampleRows]
    degenerate_reason: str | None
    dof: float
    unit_design: UnitDesign
    design_dof: float

    @cached_property
    def total(self) -> float:
        """The sum of the full-sample weights."""
        return float(self.full_weights.sum())

    @property
    def exceeds_refit_limit(self) -> bool:
        """Whether a statistic should be linearised instead of refitted for each replicate."""
        return False

    @abstractmethod
    def perturb_totals(self, values: Floats) -> Floats:
        """Return the perturbations of the weighted totals of `values` (rows x columns)."""

    @abstractmethod
    def perturb_statistic(self, function: Callable[[Floats], Floats], value: Floats) -> Floats:
        """Return the perturbations of any function of the weights, by calling it repeatedly.

        `value` is `function(full_weights)`.
        """

    @abstractmethod
    def apply_function(
        self, function: Callable[..., Floats], *inputs: PerturbedEstimate
    ) -> PerturbedEstimate:
        """Apply a smooth function, which must accept an extra leading axis and complex input."""

    @abstractmethod
    def compute_deviations(self, perturbations: Floats) -> tuple[Ints, Floats]:
        """Convert perturbations to deviations, whose squares sum to the sampling variance.

        Returns:
            The deviations' indices in `range(VarianceEstimator.deviation_count)`, and the
            deviations, shape (len(indices), estimate_count).
        """

    @abstractmethod
    def _compute_denominators(self, total_perturbations: Floats) -> Floats | float:
        """Return the total weight that divides the perturbations of a centered total."""

    def estimate_means(self, values: Floats) -> PerturbedEstimate:
        """Return the weighted mean of each column of `values` (rows x columns)."""
        mean = self.full_weights @ values / self.total
        # Row 0 gives the perturbations of the total weight; the others are centered columns.
        columns = np.empty((values.shape[1] + 1, len(values)))
        columns[0] = 1
        np.subtract(values.T, mean[:, None], out=columns[1:])
        totals = self.perturb_totals(columns.T)
        return PerturbedEstimate(mean, totals[:, 1:] / self._compute_denominators(totals[:, :1]))

    def compute_support(
        self, basis: Floats | None = None, contrasts: Floats | None = None
    ) -> list[EstimateSupport]:
        """Return the support of the domain's mean, or of coefficients; see `compute_support`."""
        return compute_support(
            self.unit_design, self.full_weights, self.design_dof, basis, contrasts
        )


@dataclass(eq=False, kw_only=True)
class ReplicatedWeights(DomainWeights):
    """A domain under replication.

    Attributes:
        schemes: The replicates of each of `parts`.
        deviation_offsets: The index in the study of each part's first replicate.
    """

    schemes: list[ReplicateScheme]
    deviation_offsets: list[int]

    @property
    @override
    def exceeds_refit_limit(self) -> bool:
        return exceeds_refit_limit(len(self.full_weights), self.schemes)

    @override
    def perturb_totals(self, values: Floats) -> Floats:
        return np.vstack(
            [
                scheme.perturb_totals(part.row_indices, values[part.group_indices])
                for part, scheme in zip(self.parts, self.schemes, strict=True)
            ]
        )

    @override
    def perturb_statistic(self, function: Callable[[Floats], Floats], value: Floats) -> Floats:
        batches = self.iterate_replicate_batches()
        return np.array([function(weights) - value for batch in batches for weights in batch])

    @override
    def apply_function(
        self, function: Callable[..., Floats], *inputs: PerturbedEstimate
    ) -> PerturbedEstimate:
        value = function(*(each.value for each in inputs))
        replicates = [
            each.value + each.perturbations for each in inputs if each.perturbations is not None
        ]
        if len(replicates) < len(inputs):
            return PerturbedEstimate(value, None)
        return PerturbedEstimate(value, function(*replicates) - value)

    @override
    def compute_deviations(self, perturbations: Floats) -> tuple[Ints, Floats]:
        counts = [scheme.replicate_count for scheme in self.schemes]
        indices = [
            offset + np.arange(count)
            for offset, count in zip(self.deviation_offsets, counts, strict=True)
        ]
        factors = np.repeat([scheme.factor for scheme in self.schemes], counts)
        return np.concatenate(indices), perturbations * np.sqrt(factors)[:, None]

    @override
    def _compute_denominators(self, total_perturbations: Floats) -> Floats:
        totals = self.total + total_perturbations
        return np.where(totals > _MIN_RELATIVE_TOTAL * self.total, totals, np.nan)

    def perturb_cross_products(
        self, part_index: int, columns: Floats, left: Ints, right: Ints
    ) -> Floats:
        """Apply `ReplicateScheme.perturb_cross_products` to the rows of one of `parts`."""
        rows = self.parts[part_index].row_indices
        return self.schemes[part_index].perturb_cross_products(rows, columns, left, right)

    @cached_property
    def replicate_blocks(self) -> list[tuple[Ints, Floats]]:
        """Each part's indices in the domain, and their weights (replicates x rows)."""
        indices = np.arange(len(self.full_weights))
        return [
            (indices[part.group_indices], scheme.get_complete_weights(part.row_indices))
            for part, scheme in zip(self.parts, self.schemes, strict=True)
        ]

    def iterate_replicate_batches(self) -> Iterator[Floats]:
        """Yield every replicate's weights for the domain, in arrays (batch_size, row_count)."""
        batch_size = max(_MAX_BATCH_CELLS // len(self.full_weights), 1)
        for indices, block in self.replicate_blocks:
            for start in range(0, len(block), batch_size):
                part_weights = block[start : start + batch_size]
                if len(self.parts) == 1:
                    yield part_weights
                    continue
                batch = np.tile(self.full_weights, (len(part_weights), 1))
                batch[:, indices] = part_weights
                yield batch


@dataclass(eq=False, kw_only=True)
class LinearizedWeights(DomainWeights):
    """A domain under Taylor linearisation.

    Attributes:
        units: The PSUs of each of `parts`; `psu` covers that part's rows.
        deviation_indices: The indices in the study of each part's deviations.
    """

    units: list[SamplingUnits]
    deviation_indices: list[Ints]

    @cached_property
    def _psu_offsets(self) -> Ints:
        return np.cumsum([0, *(units.psu_count for units in self.units)])

    @cached_property
    def _row_psu(self) -> Ints:
        """Each row's PSU, numbered across the parts."""
        psu = np.empty(len(self.full_weights), dtype=np.intp)
        for part, units, offset in zip(self.parts, self.units, self._psu_offsets[:-1], strict=True):
            psu[part.group_indices] = units.psu + offset
        return psu

    @cached_property
    def _psu_weights(self) -> csr_array:
        """Shape (psu_count, row_count), with each row's weight at its PSU."""
        row_count = len(self.full_weights)
        entries = self.full_weights, self._row_psu, np.arange(row_count + 1)
        return csc_array(entries, shape=(self._psu_offsets[-1], row_count)).tocsr()

    @override
    def perturb_totals(self, values: Floats) -> Floats:
        if values.flags.c_contiguous:
            return self._psu_weights @ values
        # SciPy would copy a column-major operand to row-major order.
        return np.array([self._psu_weights @ column for column in values.T]).T

    @override
    def perturb_statistic(self, function: Callable[[Floats], Floats], value: Floats) -> Floats:
        """Estimate each PSU's influence by deleting it and reweighting the rest of its stratum."""
        offsets = np.cumsum([0, *(len(units.stratum_names) for units in self.units[:-1])])
        stratum = np.concatenate(
            [units.stratum + offset for units, offset in zip(self.units, offsets, strict=True)]
        )
        psu_counts, row_stratum = np.bincount(stratum), stratum[self._row_psu]
        perturbations = np.zeros((len(stratum), *value.shape))
        for psu in np.flatnonzero(np.isin(stratum, row_stratum)):
            count = max(psu_counts[stratum[psu]], 2)
            scale = np.where(row_stratum == stratum[psu], count / (count - 1), 1.0)
            scale[self._row_psu == psu] = 0
            perturbations[psu] = (value - function(self.full_weights * scale)) * (count - 1) / count
        return perturbations

    @override
    def apply_function(
        self, function: Callable[..., Floats], *inputs: PerturbedEstimate
    ) -> PerturbedEstimate:
        value = function(*(each.value for each in inputs))
        stepped = [
            each.value + _COMPLEX_STEP * 1j * each.perturbations
            for each in inputs
            if each.perturbations is not None
        ]
        if len(stepped) < len(inputs):
            return PerturbedEstimate(value, None)
        return PerturbedEstimate(value, function(*stepped).imag / _COMPLEX_STEP)

    @override
    def compute_deviations(self, perturbations: Floats) -> tuple[Ints, Floats]:
        part_totals = np.split(perturbations, self._psu_offsets[1:-1])
        blocks = [
            compute_taylor_factor(totals, units).deviations
            for totals, units in zip(part_totals, self.units, strict=True)
        ]
        deviations = blocks[0] if len(blocks) == 1 else np.vstack(blocks)
        return np.concatenate(self.deviation_indices), deviations

    @override
    def _compute_denominators(self, total_perturbations: Floats) -> float:
        return self.total


def exceeds_refit_limit(row_count: int, schemes: Sequence[ReplicateScheme]) -> bool:
    """Return whether a domain spans so many samples that refitting every replicate is wasteful.

    A replicate changes one sample but a refit reads all, so the cost grows with the square of
    their number, while each perturbation becomes small enough to be linear.
    """
    replicate_count = sum(scheme.replicate_count for scheme in schemes)
    return len(schemes) > 1 and row_count * replicate_count > MAX_REFIT_CELLS
