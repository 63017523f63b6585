"""Satterthwaite's degrees of freedom of a design variance, for statistics and models alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csc_array

from proficio.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class StratumIndex:
    """The strata and independent samples of one PV's sampling deviations.

    Attributes:
        deviation_stratum: The stratum of each deviation, numbered across samples.
        stratum_sample: The sample of each stratum.
        stratum_counts: The number of strata in each sample.
        sample_dof: The degrees of freedom of each sample's design.
        dof_per_pv: Whether to compute the degrees of freedom for each PV and average them, which
            is NAEP's rule for Taylor variances.
    """

    deviation_stratum: Ints
    stratum_sample: Ints
    stratum_counts: Ints
    sample_dof: Floats
    dof_per_pv: bool

    @classmethod
    def from_samples(
        cls, strata: Sequence[Ints], dof: Sequence[float], *, dof_per_pv: bool = False
    ) -> StratumIndex:
        """Create the index from each sample's strata, numbered from 0, and degrees of freedom."""
        counts = np.array([stratum.max(initial=-1) + 1 for stratum in strata], dtype=np.intp)
        offsets = np.cumsum(counts) - counts
        renumbered = [stratum + offset for stratum, offset in zip(strata, offsets, strict=True)]
        return cls(
            deviation_stratum=np.concatenate([np.zeros(0, dtype=np.intp), *renumbered]),
            stratum_sample=np.repeat(np.arange(len(counts)), counts),
            stratum_counts=counts,
            sample_dof=np.array(dof),
            dof_per_pv=dof_per_pv,
        )

    @property
    def is_paired(self) -> bool:
        """Whether strata have about two PSUs, as Johnson and Rust's factor assumes."""
        counts = self.stratum_counts
        return bool(((counts > 1) & (self.sample_dof <= 2 * counts)).all())

    def compute_dof(self, deviations: csc_array) -> Floats:
        """Return each estimate's degrees of freedom, or NaN if it has no variance.

        The rule is (sum v)^2 / sum v^2 over the strata's variance components v, times Johnson and
        Rust's factor 3.16 - 2.77 / sqrt(m) for the m strata of the samples that contribute.

        Args:
            deviations: Shape (pv_count * deviation_count, estimate_count), one PV after another.
        """
        stratum_count = len(self.stratum_sample)
        pv_count = deviations.shape[0] // max(len(self.deviation_stratum), 1)
        pv_stratum = (np.arange(pv_count)[:, None] * stratum_count + self.deviation_stratum).ravel()
        components = sum_rows(compute_squared_entries(deviations), pv_stratum)
        pv, stratum = np.divmod(np.arange(pv_count * stratum_count), stratum_count)
        sums = sum_rows(components, pv).toarray()
        squared_sums = sum_rows(compute_squared_entries(components), pv).toarray()
        contributes = (sum_rows(components, self.stratum_sample[stratum]) != 0).T
        contributing_strata = contributes @ self.stratum_counts[: contributes.shape[1]]
        with np.errstate(invalid="ignore", divide="ignore"):
            if self.dof_per_pv:
                pv_dof = sums**2 / squared_sums
                dof = np.nansum(pv_dof, axis=0) / np.isfinite(pv_dof).sum(axis=0)
            else:
                dof = sums.sum(axis=0) ** 2 / (pv_count * squared_sums.sum(axis=0))
            return (3.16 - 2.77 / np.sqrt(contributing_strata)) * dof


def compute_squared_entries(matrix: csc_array) -> csc_array:
    """Return the elementwise square, which shares its index arrays with `matrix`."""
    return csc_array((matrix.data**2, matrix.indices, matrix.indptr), shape=matrix.shape)


def sum_rows(matrix: csc_array, group: Ints) -> csc_array:
    """Sum the rows of `matrix` that have the same value in `group`."""
    entries = matrix.data.copy(), group[matrix.indices], matrix.indptr.copy()
    result = csc_array(entries, shape=(group.max(initial=0) + 1, matrix.shape[1]))
    result.sum_duplicates()
    return result
