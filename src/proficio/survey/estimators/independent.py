"""The variance of independent rows or clusters."""

from dataclasses import replace
from typing import override

import numpy as np
import pandas as pd

from proficio.numerics.arrays import Ints
from proficio.survey.design import Design
from proficio.survey.estimators.base import ONE_PSU, ONE_ROW, VarianceEstimator
lazy from proficio.survey.clusters import number_clusters, select_cluster_keys
lazy from proficio.survey.support import StratifiedUnits
lazy from proficio.survey.variance import SamplingUnits
lazy from proficio.survey.weighting import (
    DomainWeights,
    LinearizedWeights,
)


class IndependentVariance(VarianceEstimator):
    """Linearisation over rows, or over the clusters in a column, independent within each domain."""

    def __init__(self, design: Design, data: pd.DataFrame, cluster: str | None = None) -> None:
        super().__init__(design, data, [cluster])
        self._cluster = cluster
        if cluster:
            self._row_unit = number_clusters(select_cluster_keys(design, data, cluster))[0]
            title, self.method = f"Cluster-robust variance by {cluster}", f"clusters {cluster}"
        else:
            self._row_unit = np.arange(len(data))
            title, self.method = "Rows taken as independent", "independent rows"
        self.deviation_count = self.unit_count = int(self._row_unit.max()) + 1
        self._unit_sample: Ints = np.zeros(self.unit_count, dtype=np.intp)
        self._unit_sample[self._row_unit] = self.sample_index
        self.dof = self.unit_count - 1.0
        unstratified = replace(design, strata=None, psu=None, scheme="stored")
        self.description = f"{title}: {unstratified.describe('taylor')}."

    @override
    def build_domain_weights(self, rows: Ints) -> DomainWeights:
        parts = self._split_by_sample(rows)
        part_units, deviation_indices = [], []
        unit_counts = np.zeros(len(self.sample_names), dtype=np.intp)
        for part in parts:
            if self._cluster:
                psu, units = pd.factorize(self._row_unit[part.row_indices])
            else:
                psu, units = np.arange(len(part.row_indices)), part.row_indices
            stratum = np.zeros(len(units), dtype=np.intp)
            part_units.append(SamplingUnits(psu, stratum, ("",), single_psu="drop"))
            deviation_indices.append(units if len(units) > 1 else units[:0])
            unit_counts[part.sample] = len(units)
        dof = int(unit_counts.sum()) - len(parts)
        degenerate_reason = None
        if dof == 0:
            degenerate_reason = ONE_PSU if self._cluster else ONE_ROW
        return LinearizedWeights(
            full_weights=self.full_weights[rows],
            parts=parts,
            degenerate_reason=degenerate_reason,
            dof=dof,
            unit_design=StratifiedUnits(self._row_unit[rows], self._unit_sample, unit_counts),
            design_dof=dof,
            units=part_units,
            deviation_indices=deviation_indices,
        )

    @override
    def label_deviations(self, row_ids: Ints) -> pd.DataFrame:
        sample = np.array([*self.sample_names, ""])[self._unit_sample]
        units = self._label_units(self._row_unit, self._cluster, row_ids)
        return pd.DataFrame({"sample": sample, "stratum": "", "unit": units})
