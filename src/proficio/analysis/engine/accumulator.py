"""Collecting a statistic's estimates over tasks, groups and PVs, and pooling them."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from proficio.analysis.engine.request import EstimateKey, GroupStatistic, Subpopulation
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.estimators import VarianceEstimator
from proficio.survey.pooling import PooledEstimates, pool_plausible_values
from proficio.survey.support import NO_SUPPORT, TOO_FEW_UNITS, EstimateSupport, Support
from proficio.survey.weighting import DomainWeights
lazy from proficio.numerics.matrices import compute_scaled_root

_UNDEFINED_REPLICATE = "a replicate or PV gives no value"
_SEVERAL_SAMPLES = -1
_MIN_COMPRESSION_RATIO = 4  # of deviations to estimates, for a covariance root to be worthwhile


class EstimateId(NamedTuple):
    """An estimate's group, its task, and its key within them."""

    group: int
    task: int
    key: EstimateKey


@dataclass
class _EstimateRecord:
    """One estimate, as it is collected over the PVs."""

    index: int  # in order of creation
    pv_values: Floats
    note: str = ""  # why it has no standard error
    sample: int | None = None
    support: EstimateSupport = NO_SUPPORT
    columns: dict[str, float] = field(default_factory=dict)  # means over the PVs


class _DeviationBlock(NamedTuple):
    """A dense block of the sampling matrix."""

    values: Floats  # (deviation_count, pv_count, estimate_count)
    rows: Ints  # (deviation_count, pv_count)
    record_indices: Ints  # (estimate_count,)


class EstimateAccumulator:
    """Collects estimates, and their sampling deviations as one sparse matrix.

    Args:
        estimator: Numbers the deviations across groups.
        pv_count: The number of PVs.
        sampling_pv_count: How many of the first PVs the sampling variance is averaged over.
        compress: Store a root of the covariance in place of each unit's deviations. The estimates
            then have no covariance with those of another group or task.
    """

    def __init__(
        self, estimator: VarianceEstimator, *, pv_count: int, sampling_pv_count: int, compress: bool
    ) -> None:
        self._estimator = estimator
        self._pv_count = pv_count
        self._sampling_pv_count = sampling_pv_count
        self._compress = compress
        self._records: dict[EstimateId, _EstimateRecord] = {}
        self._failures: dict[tuple[int, int], str] = {}  # reasons, by group and task
        self._blocks: list[_DeviationBlock] = []
        self._stored_count = 0

    def add_statistic(
        self,
        group: int,
        task: int,
        subpopulation: Subpopulation,
        statistic: GroupStatistic,
        *,
        keep_deviations: bool = True,
    ) -> Floats:
        """Record a group's estimates for the PVs of `subpopulation`, and return them by PV."""
        weights, pv_indices = subpopulation.weights, subpopulation.pv_indices
        records = [self._ensure_record(EstimateId(group, task, key)) for key in statistic.keys]
        if not keep_deviations:
            statistic.batches = (replace(each, perturbations=None) for each in statistic.batches)
        values = self._collect_batches(subpopulation, statistic, records)
        _assign_support(records, statistic, weights)

        sample = weights.parts[0].sample if len(weights.parts) == 1 else _SEVERAL_SAMPLES
        sizes = {"n": len(subpopulation.rows), "weighted_n": weights.total, "dof": weights.dof}
        pv_share = len(pv_indices) / self._pv_count
        for index, (record, pv_values) in enumerate(zip(records, values.T, strict=True)):
            record.pv_values[pv_indices] = pv_values
            if not record.note:
                record.note = weights.degenerate_reason or statistic.withheld.get(index, "")
            record.sample = sample if record.sample in (None, sample) else _SEVERAL_SAMPLES
            extras = {name: column[index] for name, column in statistic.columns.items()}
            for name, value in (sizes | extras).items():
                record.columns[name] = record.columns.get(name, 0.0) + value * pv_share
        return np.broadcast_to(values, (len(pv_indices), len(records)))

    def add_deviations(
        self, ids: Sequence[EstimateId], pv_index: int, rows: Ints, deviations: Floats
    ) -> None:
        """Add to recorded estimates' deviations for one PV, shape (len(rows), len(ids))."""
        record_indices = np.array([self._records[each].index for each in ids], dtype=np.int32)
        is_nonzero = deviations.any(axis=1)
        self._store_block(
            deviations[is_nonzero, None], rows[is_nonzero], [pv_index], record_indices
        )

    def add_failure(self, group: int, task: int, reason: str) -> None:
        """Record that a group has no estimate, for at least one PV."""
        self._failures[group, task] = reason

    def pool_estimates(
        self, *, uses_rubin_dof: bool
    ) -> tuple[list[EstimateId], dict[str, np.ndarray], PooledEstimates]:
        """Pool over the PVs.

        Returns:
            The estimates' ids, ordered by group and task; their table columns `n`, `weighted_n`,
            those of the statistic, and `note`; and the estimates.
        """
        self._fill_failed_groups()
        ids = sorted(self._records, key=lambda each: (each.group, each.task))
        records = [self._records[each] for each in ids]
        names = dict.fromkeys(name for record in records for name in record.columns)
        columns = {
            name: np.array([record.columns.get(name, np.nan) for record in records])
            for name in names
        }
        estimate, imputation = pool_plausible_values(
            np.array([record.pv_values for record in records]).T,
            np.array([record.sample or 0 for record in records]),
        )
        supports = [record.support for record in records]
        pooled = PooledEstimates(
            estimate=estimate,
            sampling=self._assemble_sampling_matrix(records),
            imputation=imputation,
            linking=csc_array((0, len(records))),
            counted_dof=columns.pop("dof"),
            max_dof=self._estimator.dof,
            pv_count=self._pv_count,
            stratum_index=self._estimator.stratum_index,
            uses_rubin_dof=uses_rubin_dof,
            support=Support.from_estimates(supports, self._estimator.unit_count),
        )
        notes = np.array([record.note for record in records], dtype=object)
        notes[(notes == "") & pooled.support.is_withheld] = TOO_FEW_UNITS
        notes[(notes == "") & np.isnan(pooled.se)] = _UNDEFINED_REPLICATE
        columns["n"] = np.nan_to_num(columns["n"]).round().astype(int)
        return ids, columns | {"note": notes}, pooled

    def _ensure_record(self, estimate_id: EstimateId) -> _EstimateRecord:
        if estimate_id not in self._records:
            pv_values = np.full(self._pv_count, np.nan)
            self._records[estimate_id] = _EstimateRecord(len(self._records), pv_values)
        return self._records[estimate_id]

    def _collect_batches(
        self,
        subpopulation: Subpopulation,
        statistic: GroupStatistic,
        records: Sequence[_EstimateRecord],
    ) -> Floats:
        """Store each batch's deviations, and return the values, shape (pv_count, key_count)."""
        weights, pv_indices = subpopulation.weights, subpopulation.pv_indices
        record_indices = np.array([record.index for record in records], dtype=np.int32)
        values: list[Floats] = []
        for batch in statistic.batches:
            batch_pvs = pv_indices[len(values) : len(values) + len(batch.value)]
            values.extend(batch.value)
            self._add_deviations(weights, batch.perturbations, batch_pvs, record_indices)
        if len(values) < len(pv_indices):
            # The statistic reads no scale, so its single row applies to the other PVs too.
            self._add_deviations(weights, batch.perturbations, pv_indices[1:], record_indices)
        return np.where(np.isinf(values), np.nan, values)

    def _add_deviations(
        self,
        weights: DomainWeights,
        perturbations: Floats | None,
        pv_indices: Sequence[int],
        record_indices: Ints,
    ) -> None:
        """Store the deviations from `perturbations`, shape (unit_count, pv_count or 1, keys)."""
        sampling_pvs = [index for index in pv_indices if index < self._sampling_pv_count]
        if perturbations is None or weights.degenerate_reason or not sampling_pvs:
            return
        perturbations = perturbations[:, : len(sampling_pvs)]
        if np.isinf(perturbations).any():
            perturbations = np.where(np.isinf(perturbations), np.nan, perturbations)
        rows, deviations = weights.compute_deviations(perturbations.reshape(len(perturbations), -1))
        is_tall = len(deviations) > _MIN_COMPRESSION_RATIO * deviations.shape[1]
        if self._compress and is_tall and np.isfinite(deviations).all():
            deviations = compute_scaled_root(deviations.T @ deviations)
            rows = np.arange(len(deviations))
        elif not (is_nonzero := deviations.any(axis=1)).all():
            rows, deviations = rows[is_nonzero], deviations[is_nonzero]
        deviations = deviations.reshape(len(rows), *perturbations.shape[1:])
        self._store_block(deviations, rows, sampling_pvs, record_indices)

    def _store_block(
        self, deviations: Floats, rows: Ints, sampling_pvs: Sequence[int], record_indices: Ints
    ) -> None:
        """Store `deviations` of shape (len(rows), len(sampling_pvs) or 1, estimate_count)."""
        shape = len(rows), len(sampling_pvs), len(record_indices)
        self._stored_count += math.prod(shape)
        check_limit(
            "replicates or PSUs x PVs x estimates",
            self._stored_count,
            "Ask for fewer groups at once, or give the design its PSU column.",
        )
        # After this scaling, the sum of squares is the mean sampling variance over the PVs.
        deviations = deviations / np.sqrt(self._sampling_pv_count)
        self._blocks.append(
            _DeviationBlock(
                np.broadcast_to(deviations, shape),
                rows[:, None] + np.array(sampling_pvs) * self._estimator.deviation_count,
                record_indices,
            )
        )

    def _fill_failed_groups(self) -> None:
        """Give each failed group a missing estimate for every key that most groups have."""
        key_counts: dict[int, Counter[EstimateKey]] = defaultdict(Counter)
        for (group, task, key), record in self._records.items():
            key_counts[task][key] += 1
            if reason := self._failures.get((group, task)):
                record.pv_values[:] = np.nan
                record.note = reason
        for (group, task), reason in self._failures.items():
            max_count = max(key_counts[task].values())
            for key, count in key_counts[task].items():
                if 2 * count > max_count:
                    self._ensure_record(EstimateId(group, task, key)).note = reason

    def _assemble_sampling_matrix(self, records: Sequence[_EstimateRecord]) -> csc_array:
        """Return the deviations, shape (sampling_pv_count * deviation_count, len(records))."""
        record_columns = np.empty(len(records), dtype=np.int32)
        record_columns[[record.index for record in records]] = np.arange(len(records))
        # A NaN in the first row withholds the standard error of every derived estimate too.
        withheld = np.flatnonzero([bool(record.note) for record in records])
        values: list[Floats] = [np.full(len(withheld), np.nan)]
        rows: list[Ints] = [np.zeros_like(withheld)]
        columns: list[Ints] = [withheld]
        for block in self._blocks:
            values.append(block.values.ravel())
            rows.append(np.repeat(block.rows.ravel(), len(block.record_indices)))
            columns.append(np.tile(record_columns[block.record_indices], block.rows.size))
        coordinates = np.concatenate(rows), np.concatenate(columns)
        shape = max(self._estimator.deviation_count, 1) * self._sampling_pv_count, len(records)
        return csc_array((np.concatenate(values), coordinates), shape=shape)


def _assign_support(
    records: Sequence[_EstimateRecord], statistic: GroupStatistic, weights: DomainWeights
) -> None:
    """Set the records' support. Groups that vary by PV keep that of the first PV."""
    if weights.degenerate_reason or all(record.support is not NO_SUPPORT for record in records):
        return
    supports = list(statistic.support)
    if len(supports) < len(records):
        supports += weights.compute_support() * (len(records) - len(supports))
    kurtoses = np.broadcast_to(statistic.kurtosis, len(records))
    for record, support, kurtosis in zip(records, supports, kurtoses, strict=True):
        record.support = support.add_kurtosis(kurtosis, statistic.unit_kurtosis)
