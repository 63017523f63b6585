"""The variance from replicate weights."""

from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd

from proficio.errors import format_values
from proficio.numerics.arrays import Ints
from proficio.survey.columns import factorize_column
from proficio.survey.design import Design
from proficio.survey.estimators.base import (
    ONE_ROW,
    ONE_STRATUM,
    VarianceEstimator,
    diagnose_degenerate_domain,
)
lazy from proficio.survey.dof import StratumIndex
lazy from proficio.survey.replicates import StoredReplicates
lazy from proficio.survey.replication import build_schemes
lazy from proficio.survey.support import ReplicatedUnits
lazy from proficio.survey.variance import SamplingUnits, build_sampling_units
lazy from proficio.survey.weighting import (
    ReplicatedWeights,
    SampleRows,
)

_LABEL_COLUMNS = ["sample", "stratum", "unit"]
_PROBE_ROWS = 16
_RATIO_TOLERANCE = 1e-4  # rows of one PSU have equal ratios of replicate to full weight


class ReplicateVariance(VarianceEstimator):
    """Replication, in which each replicate changes the weights of one sample."""

    def __init__(self, design: Design, data: pd.DataFrame) -> None:
        super().__init__(design, data, [design.strata, design.psu] if design.uses_zones else [])
        self.schemes = build_schemes(design, data, self.sample_index, self.sample_names)
        self._offsets = np.cumsum([0, *(scheme.replicate_count for scheme in self.schemes)])
        self.deviation_count, self.unit_count = int(self._offsets[-1]), len(data)
        self.stratum_index = StratumIndex.from_samples(
            [scheme.strata for scheme in self.schemes], [scheme.dof for scheme in self.schemes]
        )
        self.dof = float(self.stratum_index.sample_dof.sum())
        source = f"zones ({design.scheme})" if design.uses_zones else "weights"
        self.method = f"replicates of {source}"
        self.description = f"Replicate variance: {design.describe('replicate')}."
        stored = [scheme for scheme in self.schemes if isinstance(scheme, StoredReplicates)]
        if ratio_names := sorted({scheme.ratio_name for scheme in stored if scheme.ratio_name}):
            self.description += f" The replicates are multiplied by {format_values(ratio_names)}."

    @override
    def build_domain_weights(self, rows: Ints) -> ReplicatedWeights:
        parts = self._split_by_sample(rows)
        schemes = [self.schemes[part.sample] for part in parts]
        dof = sum(scheme.dof for scheme in schemes)
        samples = [
            (scheme, part.group_indices, part.row_indices)
            for scheme, part in zip(schemes, parts, strict=True)
        ]
        return ReplicatedWeights(
            full_weights=self.full_weights[rows],
            parts=parts,
            unit_design=ReplicatedUnits(self._row_units[rows], samples),
            degenerate_reason=self._diagnose_domain(rows, parts),
            dof=dof,
            design_dof=dof,
            schemes=schemes,
            deviation_offsets=[int(self._offsets[part.sample]) for part in parts],
        )

    @override
    def label_deviations(self, row_ids: Ints) -> pd.DataFrame:
        zone_names = factorize_column(self.data, self.design.strata)[1]
        labels = [
            (sample, stratum, unit)
            # `SharedReplicateVariance` has one scheme for all samples.
            for sample, scheme in zip(self.sample_names, self.schemes, strict=False)
            for stratum, unit in scheme.label_replicates(zone_names)
        ]
        return pd.DataFrame(labels, columns=_LABEL_COLUMNS, dtype=object)

    @cached_property
    def _declared_units(self) -> SamplingUnits | None:
        return build_sampling_units(self.design, self.data) if self.design.psu else None

    @cached_property
    def _row_units(self) -> Ints:
        """Each row's PSU, from the design's columns or else from the replicate weights."""
        is_usable, declared = self.is_included, self._declared_units
        if declared is not None and (declared.psu[is_usable] >= 0).all():
            return declared.psu
        units, offset = np.full(len(self.data), -1), 0
        for part in self._split_by_sample(np.flatnonzero(is_usable)):
            rows = part.row_indices
            units[rows] = offset + self.schemes[part.sample].infer_units(rows)
            offset = units[rows].max() + 1
        return units

    def _diagnose_domain(self, rows: Ints, parts: list[SampleRows]) -> str | None:
        """Return why the domain has no sampling variance, or None if it has one."""
        probe_rows = rows[:: max(len(rows) // _PROBE_ROWS, 1)]
        if len(set(self._row_units[probe_rows].tolist())) > 2:
            return None
        declared = self._declared_units
        if declared is not None and (psu := declared.psu[rows]).min() >= 0:
            return diagnose_degenerate_domain(psu, declared.stratum)
        if len(rows) == 1:
            return ONE_ROW
        if len(parts) > 1:
            return None
        scheme = self.schemes[parts[0].sample]
        for subset in (probe_rows, rows) if len(probe_rows) < len(rows) else (rows,):
            # Remove the rows of two PSUs: those whose ratios equal the first remaining row's.
            ratios = scheme.get_complete_weights(subset) / self.full_weights[subset]
            for _ in range(2):
                ratios = ratios[:, np.abs(ratios - ratios[:, :1]).max(axis=0) > _RATIO_TOLERANCE]
            if ratios.size:
                return None
        return ONE_STRATUM


class SharedReplicateVariance(ReplicateVariance):
    """Replication in which replicate r changes every sample at once, as in the agencies' files.

    The samples' deviations are independent, so the variance stays unbiased, from fewer refits.
    """

    def __init__(self, design: Design, data: pd.DataFrame) -> None:
        super().__init__(replace(design, sample=None, zones=None, sampled_psus=None), data)
        self.sample_index, self.sample_names = design.factorize_samples(data)
        self.excluded_rows[f"missing {design.sample}"] = self.sample_index < 0
        self.description += f" All of {design.sample} share each replicate, to save refits."
        self.method += f" shared by {format_values(self.sample_names)}"

    @override
    def _split_by_sample(self, rows: Ints) -> list[SampleRows]:
        return [SampleRows(0, slice(None), rows)]
