"""The sampling covariance of any estimator in factored form, and the Taylor variance."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
lazy from scipy.sparse import csc_array

from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.options.study import SinglePsuRule
from proficio.survey.design import Design
lazy from proficio.numerics.grouped import sum_by_group
lazy from proficio.survey.columns import factorize_column
lazy from proficio.survey.dof import StratumIndex

KNOWN_VARIANCE = -1  # the stratum of deviations that are not estimated from the sample
_UNSTRATIFIED_NAME = "the sample"


@dataclass(frozen=True)
class CovarianceFactor:
    """A covariance matrix as `deviations.T @ deviations`.

    Attributes:
        deviations: One row for each PSU or replicate, one column for each estimate.
        stratum: The independent component of the variance that each row belongs to.
        design_dof: PSUs minus strata, or the number of replicates.
    """

    deviations: Floats
    stratum: Ints
    design_dof: float

    def compute_covariance(self) -> Floats:
        return self.deviations.T @ self.deviations

    def compute_variance(self) -> Floats:
        return np.einsum("rk,rk->k", self.deviations, self.deviations)

    def compute_dof(self) -> Floats:
        """Return each estimate's degrees of freedom: `StratumIndex`'s for pairs, else the count."""
        is_sampled = self.stratum != KNOWN_VARIANCE
        deviations = self.deviations if is_sampled.all() else self.deviations[is_sampled]
        strata = np.unique(self.stratum[is_sampled], return_inverse=True)[1]
        stratum_index = StratumIndex.from_samples([strata], [self.design_dof])
        if stratum_index.is_paired:
            dof = stratum_index.compute_dof(csc_array(deviations))
        else:
            dof = np.full(deviations.shape[1], self.design_dof, dtype=float)
        if is_sampled.all():
            return dof
        # Satterthwaite's rule, in which the known variance has infinite degrees of freedom.
        with np.errstate(invalid="ignore", divide="ignore"):
            return dof * (self.compute_variance() / (deviations**2).sum(axis=0)) ** 2

    def add_known_variance(self, deviations: Floats) -> CovarianceFactor:
        """Return this factor with further rows, whose variance is known and not estimated."""
        if not len(deviations):
            return self
        stratum = np.r_[self.stratum, np.full(len(deviations), KNOWN_VARIANCE)]
        return CovarianceFactor(np.vstack([self.deviations, deviations]), stratum, self.design_dof)


@dataclass(frozen=True)
class SamplingUnits:
    """Primary sampling units (PSUs) and their strata.

    Attributes:
        psu: The PSU of each row, or -1 if it is unknown.
        stratum: The stratum of each PSU, including PSUs without rows.
        stratum_names: The name of each stratum, for errors.
        single_psu: The rule for a stratum with one PSU; see `Design`.
        stratum_sample: The independent sample of each stratum, if they come from a design.
    """

    psu: Ints
    stratum: Ints
    stratum_names: tuple[str, ...]
    single_psu: SinglePsuRule = Design.single_psu
    stratum_sample: Ints | None = None

    @property
    def psu_count(self) -> int:
        return len(self.stratum)

    @property
    def dof(self) -> float:
        """PSUs minus strata."""
        return float(self.psu_count - np.count_nonzero(np.bincount(self.stratum)))

    @property
    def has_deviation(self) -> Mask:
        """Whether each PSU contributes a row to the Taylor variance."""
        return (np.bincount(self.stratum)[self.stratum] > 1) | (self.single_psu == "center")


def build_independent_units(unit_index: Ints) -> SamplingUnits:
    """Return unstratified units, from each row's unit numbered from 0."""
    stratum = np.zeros(int(unit_index.max()) + 1, dtype=np.intp)
    return SamplingUnits(unit_index, stratum, (_UNSTRATIFIED_NAME,))


def build_sampling_units(design: Design, data: pd.DataFrame) -> SamplingUnits:
    """Return the design's PSUs. Ids may repeat across strata; without a PSU column, rows are PSUs.

    The PSUs with rows come first, sorted by sample, stratum and id. Those whose rows a subset has
    removed follow.
    """
    row_count = len(data)
    sample_index, sample_names = design.factorize_samples(data)
    stratum_code, stratum_labels = factorize_column(data, design.strata)
    psu_code = pd.factorize(data[design.psu], sort=True)[0] if design.psu else np.arange(row_count)
    is_known = (sample_index >= 0) & (stratum_code >= 0) & (psu_code >= 0)

    row_stratum_keys = (sample_index * len(stratum_labels) + stratum_code)[is_known]
    row_stratum, stratum_keys = pd.factorize(row_stratum_keys, sort=True)
    psu = np.full(row_count, -1)
    psu[is_known], psu_keys = pd.factorize(row_stratum * row_count + psu_code[is_known], sort=True)
    psu_stratum = psu_keys // row_count

    # By (sample index, stratum label), in the order of the strata's numbers.
    observed_counts = {
        (int(key) // len(stratum_labels), stratum_labels[key % len(stratum_labels)]): int(count)
        for key, count in zip(stratum_keys, np.bincount(psu_stratum), strict=True)
    }
    removed_counts = dict.fromkeys(observed_counts, 0)
    for sample, sample_name in enumerate(sample_names):
        for label, count in (design.sampled_psus or {}).get(sample_name, {}).items():
            removed_counts[sample, label] = max(count - observed_counts.get((sample, label), 0), 0)
    removed_stratum = np.repeat(np.arange(len(removed_counts)), list(removed_counts.values()))

    suffixes = [f" of {name}" for name in sample_names] if len(sample_names) > 1 else None
    return SamplingUnits(
        psu=psu,
        stratum=np.r_[psu_stratum, removed_stratum],
        stratum_names=tuple(
            (label or _UNSTRATIFIED_NAME) + (suffixes[sample] if suffixes else "")
            for sample, label in removed_counts
        ),
        single_psu=design.single_psu,
        stratum_sample=np.array([sample for sample, _ in removed_counts], dtype=np.intp),
    )


def compute_taylor_factor(totals: Floats, units: SamplingUnits) -> CovarianceFactor:
    """Return the stratified covariance from the PSUs' summed influences.

    A PSU's deviation is sqrt(n / (n - 1)) times its distance from the mean of its stratum's n PSUs.

    Args:
        totals: Each PSU's summed influence, shape (psu_count, estimate_count).
        units: The PSUs' strata.
    """
    stratum_count = len(np.bincount(units.stratum))
    center, scale = compute_stratum_terms(sum_by_group(units.stratum, totals, stratum_count), units)
    deviations = (totals - center[units.stratum]) * scale[units.stratum, None]
    has_deviation = units.has_deviation
    return CovarianceFactor(deviations[has_deviation], units.stratum[has_deviation], units.dof)


def compute_stratum_terms(stratum_totals: Floats, units: SamplingUnits) -> tuple[Floats, Floats]:
    """Return the center of each stratum's PSU totals, and the scale of their deviations from it.

    `stratum_totals` and the center have shape (stratum_count, estimate_count).

    Raises:
        ProficioError: If a stratum has one PSU and `units.single_psu` is "error".
    """
    psu_counts = np.bincount(units.stratum)
    is_single = psu_counts == 1
    if is_single.any() and units.single_psu == "error":
        names = format_values(units.stratum_names[k] for k in np.flatnonzero(is_single))
        raise ProficioError(
            f"Stratum {names} has only one PSU, so it has no Taylor variance. Merge it with "
            "another, or choose a rule: Design(single_psu='drop', 'center' or 'average')."
        )
    center = stratum_totals / np.maximum(psu_counts, 1)[:, None]
    inflation = psu_counts / np.maximum(psu_counts - 1, 1)
    if units.single_psu == "center":
        center[is_single] = stratum_totals.sum(axis=0) / units.psu_count
    elif units.single_psu == "average":
        inflation *= 1 + is_single.sum() / max(np.count_nonzero(psu_counts > 1), 1)
    return center, np.sqrt(inflation)
