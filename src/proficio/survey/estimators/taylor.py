"""The variance by linearisation over a design's strata and PSUs."""

from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd

from proficio.numerics.arrays import Ints
from proficio.survey.columns import split_indices
from proficio.survey.design import Design
from proficio.survey.estimators.base import VarianceEstimator, diagnose_degenerate_domain
lazy from proficio.survey.dof import StratumIndex
lazy from proficio.survey.support import StratifiedUnits
lazy from proficio.survey.variance import SamplingUnits, build_sampling_units
lazy from proficio.survey.weighting import (
    DomainWeights,
    LinearizedWeights,
)


class TaylorVariance(VarianceEstimator):
    """Linearisation over the design's strata and PSUs, merged if there are over `max_psu_count`."""

    def __init__(self, design: Design, data: pd.DataFrame, max_psu_count: int | None) -> None:
        super().__init__(design, data, [design.strata, design.psu])
        self._units = units = build_sampling_units(design, data)
        self._psu_counts = np.bincount(units.stratum)
        self.unit_count = units.psu_count
        self._is_merged = False
        # Each PSU's index in its sample's entry of `_sample_units`.
        self._index_in_sample: Ints = np.zeros(units.psu_count, dtype=np.intp)
        self._sample_units: list[SamplingUnits] = []
        # For each sample, the PSUs (or merged groups) that have a deviation.
        self._deviation_psus: list[Ints] = []
        deviation_strata = []
        assert units.stratum_sample is not None
        for psus in split_indices(units.stratum_sample[units.stratum], len(self.sample_names)):
            stratum: Ints
            strata, stratum = np.unique(units.stratum[psus], return_inverse=True)
            self._index_in_sample[psus] = np.arange(len(psus))
            if max_psu_count and len(psus) > max_psu_count:
                self._index_in_sample[psus], stratum = _merge_psus(stratum, max_psu_count)
                self._is_merged = True
            names = tuple(units.stratum_names[k] for k in strata)
            sample_units = SamplingUnits(psus[:0], stratum, names, design.single_psu)
            self._sample_units.append(sample_units)
            has_deviation = sample_units.has_deviation
            deviation_strata.append(np.unique(stratum[has_deviation], return_inverse=True)[1])
            labels = np.arange(len(stratum)) if len(stratum) < len(psus) else psus
            self._deviation_psus.append(labels[has_deviation])
        self._offsets = np.cumsum([0, *map(len, deviation_strata)])
        self._sample_dof = [int(sample_units.dof) for sample_units in self._sample_units]
        self.deviation_count, self.dof = int(self._offsets[-1]), float(sum(self._sample_dof))
        index = StratumIndex.from_samples(deviation_strata, self._sample_dof, dof_per_pv=True)
        self.stratum_index = index if index.is_paired else None

        title = "Taylor variance" if max_psu_count is None else "Delete-one jackknife"
        self.method = f"PSUs {design.psu or '(rows)'}"
        if self._is_merged:
            title += " of PSUs merged at random"
            self.method = f"{units.psu_count} PSUs merged at random"
        self.description = f"{title}: {design.describe('taylor')}."

    @override
    def build_domain_weights(self, rows: Ints) -> DomainWeights:
        parts, psu, stratum = (
            self._split_by_sample(rows),
            self._units.psu[rows],
            self._units.stratum,
        )
        domain_psus = pd.unique(psu)
        dof = len(domain_psus) - len(pd.unique(stratum[domain_psus]))
        if 2 * dof < len(domain_psus) - 1:
            # PSUs that are mostly alone in their strata are compared with the domain's mean.
            dof = len(domain_psus) - 1
        design_dof = sum(self._sample_dof[part.sample] for part in parts)
        degenerate_reason = None
        if self.design.psu or len(rows) == 1:
            degenerate_reason = diagnose_degenerate_domain(psu, stratum)
        local_psu = self._index_in_sample[psu]
        return LinearizedWeights(
            full_weights=self.full_weights[rows],
            parts=parts,
            degenerate_reason=degenerate_reason,
            dof=min(max(dof, 1), design_dof),
            unit_design=StratifiedUnits(psu, stratum, self._psu_counts),
            design_dof=design_dof,
            units=[
                replace(self._sample_units[part.sample], psu=local_psu[part.group_indices])
                for part in parts
            ],
            deviation_indices=[
                np.arange(self._offsets[part.sample], self._offsets[part.sample + 1])
                for part in parts
            ],
        )

    @override
    def label_deviations(self, row_ids: Ints) -> pd.DataFrame:
        sample = np.repeat(self.sample_names, list(map(len, self._deviation_psus)))
        psus = np.concatenate(self._deviation_psus)
        if self._is_merged:
            return pd.DataFrame({"sample": sample, "stratum": "", "unit": psus})
        labels = self._label_units(self._units.psu, self.design.psu, row_ids)
        # A stratum's name ends in its sample's only where the study has several samples.
        strata = [
            self._units.stratum_names[stratum].removesuffix(f" of {name}")
            for name, stratum in zip(sample, self._units.stratum[psus], strict=True)
        ]
        return pd.DataFrame({"sample": sample, "stratum": strata, "unit": labels[psus]})


def _merge_psus(stratum: Ints, max_count: int) -> tuple[Ints, Ints]:
    """Group PSUs at random within strata; return each PSU's group and each group's stratum."""
    permutation = np.random.default_rng(0).permutation(len(stratum))
    rank = np.empty(len(stratum), dtype=np.intp)
    for indices in split_indices(stratum[permutation]):
        rank[permutation[indices]] = np.arange(len(indices))
    groups_per_stratum = max(max_count // (int(stratum.max()) + 1), 2)
    keys = stratum * groups_per_stratum + rank % groups_per_stratum
    group_keys, group = np.unique(keys, return_inverse=True)
    return group, group_keys // groups_per_stratum
