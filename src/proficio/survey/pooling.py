"""Estimates pooled over plausible values (PVs) by Rubin's rules, with all their covariances.

Each source of error is a sparse matrix of deviations, with one column for each estimate, whose
cross-product is its covariance. Linear combinations of estimates therefore have the same form.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csc_array

from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints
from proficio.survey.dof import StratumIndex, compute_squared_entries, sum_rows
from proficio.survey.support import Support

# If linear combinations would copy more than `_MAX_COPIED_ENTRIES` sampling deviations, estimates
# that enter more than `_MAX_COPIES` of them are stored once, in a `LowRankTerm`.
_MAX_COPIED_ENTRIES = 10_000_000
_MAX_COPIES = 50


class LowRankTerm(NamedTuple):
    """Sampling deviations in the factored form `columns @ loadings`."""

    columns: csc_array
    loadings: csc_array


@dataclass(frozen=True, eq=False)
class PooledEstimates:
    """Estimates with their sampling, imputation and linking errors.

    Attributes:
        estimate: The mean over the PVs, shape (estimate_count,).
        sampling: Deviations, with a row for each replicate or PSU of each PV that is used.
        imputation: Deviations, with a row for each PV of each independent sample.
        linking: Deviations, with a row for each linking error.
        counted_dof: Each estimate's sampling degrees of freedom if there is no `stratum_index`.
        max_dof: The degrees of freedom of the entire design.
        pv_count: The number of PVs.
        stratum_index: The strata of one PV's rows of `sampling`, for Satterthwaite's rule.
        uses_rubin_dof: Whether the number of PVs limits the degrees of freedom.
        support: The sampling units behind each estimate, which bound its degrees of freedom.
        shared_term: A further term of `sampling`. An estimate that enters thousands of
            differences, such as a total, is stored there once.
    """

    estimate: Floats
    sampling: csc_array
    imputation: csc_array
    linking: csc_array
    counted_dof: Floats
    max_dof: float
    pv_count: int
    stratum_index: StratumIndex | None
    uses_rubin_dof: bool
    support: Support
    shared_term: LowRankTerm | None = None

    def __len__(self) -> int:
        return len(self.estimate)

    @cached_property
    def variance_components(self) -> tuple[Floats, Floats, Floats]:
        """The sampling, imputation and linking variance of each estimate."""
        sampling, imputation, linking = self._variances
        return np.where(self.support.is_withheld, np.nan, sampling), imputation, linking

    @cached_property
    def _variances(self) -> tuple[Floats, Floats, Floats]:
        """As `variance_components`, but with withheld variances, which an average can use."""
        nan_if_missing = np.where(np.isnan(self.estimate), np.nan, 0.0)
        sampling, imputation, linking = (
            compute_squared_entries(deviations).sum(axis=0) + nan_if_missing
            for deviations in (self.sampling, self.imputation, self.linking)
        )
        if self.shared_term is not None:
            # The diagonal of (S + C L)'(S + C L) - S'S.
            columns, loadings = self.shared_term
            cross = 2 * (columns.T @ self.sampling).multiply(loadings).sum(axis=0)
            squares = _compute_quadratic_forms(csc_array(columns.T @ columns), loadings)
            sampling = np.maximum(sampling + cross + squares, 0)
        return sampling, imputation, linking

    @property
    def se(self) -> Floats:
        """Each estimate's standard error."""
        return np.sqrt(np.sum(self.variance_components, axis=0))

    def compute_covariance(self) -> Floats:
        """Return the total covariance, with NaN for the estimates that have no standard error."""
        covariance = sum(
            (deviations.T @ deviations).toarray()
            for deviations in (self.sampling, self.imputation, self.linking)
        )
        if self.shared_term is not None:
            columns, loadings = self.shared_term
            half = (self.sampling.T @ columns + loadings.T @ (columns.T @ columns) / 2) @ loadings
            covariance += (half + half.T).toarray()
        nan_if_missing = np.where(np.isfinite(self.se), 0.0, np.nan)
        return covariance + nan_if_missing + nan_if_missing[:, None]

    @cached_property
    def dof(self) -> Floats:
        """Each estimate's degrees of freedom."""
        dof = self._apply_rubin_dof(np.minimum(self._sampling_dof, self.support.max_dof))
        return np.where(np.isnan(self.variance_components[0]), np.nan, dof)

    @cached_property
    def nominal_dof(self) -> Floats:
        """Each estimate's degrees of freedom before `support` bounds them."""
        return self._apply_rubin_dof(self._sampling_dof)

    def compute_joint_dof(self) -> float:
        """Return the degrees of freedom for a joint test of all these estimates."""
        index = self.stratum_index
        if index is None:
            dof = float(self.nominal_dof.min())
        else:
            strata = index.deviation_stratum[self.sampling.indices % len(index.deviation_stratum)]
            samples = np.unique(index.stratum_sample[strata])
            dof = float(index.sample_dof[samples].sum()) if len(samples) else self.max_dof
        return self.support.compute_joint_dof(self.compute_covariance(), dof)

    @cached_property
    def _sampling_dof(self) -> Floats:
        if self.stratum_index is None:
            return self.counted_dof
        dof = self.stratum_index.compute_dof(self.sampling)
        # Satterthwaite's rule is undefined without sampling variance, as for a share of 0.
        return np.where(np.isfinite(dof), dof, self.counted_dof)

    def _apply_rubin_dof(self, dof: Floats) -> Floats:
        """Return min(dof, (U + B)^2 / (U^2 / dof + B^2 / (M - 1))) if `uses_rubin_dof` is set.

        U is the sampling and B the imputation variance, from M PVs. B^2 is summed over samples.
        """
        if not self.uses_rubin_dof or self.pv_count == 1:
            return dof
        sampling, imputation, _ = self._variances
        sample = np.arange(self.imputation.shape[0]) // self.pv_count
        by_sample = sum_rows(compute_squared_entries(self.imputation), sample)
        squared_imputation = compute_squared_entries(by_sample).sum(axis=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            denominator = sampling**2 / dof + squared_imputation / (self.pv_count - 1)
            rubin_dof = (sampling + imputation) ** 2 / denominator
            return np.where(denominator > 0, np.minimum(rubin_dof, dof), dof)

    def combine_linearly(self, weights: Floats | sparse.sparray) -> PooledEstimates:
        """Return `weights @ estimate`; `weights` has shape (combination_count, estimate_count)."""
        matrix = sparse.csr_array(weights)
        matrix.eliminate_zeros()
        sampling, shared_term = self._combine_sampling(csc_array(matrix.T))
        squares, variance = matrix.power(2), self._variances[0]
        # Satterthwaite's rule over strata needs explicit deviations. With a low-rank term, Welch's
        # rule combines the degrees of freedom of the original estimates instead.
        dof = self.counted_dof if shared_term is None else self._sampling_dof
        with np.errstate(invalid="ignore", divide="ignore"):
            welch_dof = (squares @ variance) ** 2 / (squares.power(2) @ (variance**2 / dof))
            mean_dof = (squares @ dof) / squares.sum(axis=1)
        counted_dof = np.where(np.isfinite(welch_dof), welch_dof, mean_dof)
        return replace(
            self,
            estimate=matrix @ self.estimate,
            sampling=sampling,
            imputation=csc_array(self.imputation @ matrix.T),
            linking=csc_array(self.linking @ matrix.T),
            counted_dof=np.minimum(counted_dof, self.max_dof),
            support=self.support.combine_linearly(matrix),
            stratum_index=self.stratum_index if shared_term is None else None,
            shared_term=shared_term,
        )

    def _combine_sampling(self, weights: csc_array) -> tuple[csc_array, LowRankTerm | None]:
        """Return `sampling` and `shared_term` of the combinations in the columns of `weights`."""
        terms = []
        if self.shared_term is not None:
            terms.append(LowRankTerm(self.shared_term.columns, self.shared_term.loadings @ weights))
        copy_counts = np.bincount(weights.indices, minlength=len(self))
        is_shared = copy_counts > _MAX_COPIES
        if is_shared.any() and copy_counts @ np.diff(self.sampling.indptr) > _MAX_COPIED_ENTRIES:
            terms.append(LowRankTerm(self.sampling[:, is_shared], weights[is_shared]))
            weights = csc_array(sparse.diags_array((~is_shared).astype(float)) @ weights)
            weights.eliminate_zeros()
        sampling = csc_array(self.sampling @ weights)
        if not terms:
            return sampling, None
        return sampling, LowRankTerm(
            columns=sparse.hstack([term.columns for term in terms], format="csc"),
            loadings=sparse.vstack([term.loadings for term in terms], format="csc"),
        )

    def expand_sampling(self) -> csc_array:
        """Return the sampling deviations, including `shared_term`."""
        if self.shared_term is None:
            return self.sampling
        columns, loadings = self.shared_term
        check_limit(
            "replicates or PSUs x PVs x estimates",
            int(np.diff(columns.indptr)[loadings.indices].sum()),
            "Compare fewer groups at once, or compare with the total last.",
        )
        return csc_array(self.sampling + columns @ loadings)

    def select_estimates(self, index: Ints) -> PooledEstimates:
        """Return the estimates at the positions in `index`."""
        shared_term = self.shared_term
        if shared_term is not None:
            shared_term = LowRankTerm(shared_term.columns, shared_term.loadings[:, index])
        return replace(
            self,
            estimate=self.estimate[index],
            sampling=self.sampling[:, index],
            imputation=self.imputation[:, index],
            linking=self.linking[:, index],
            counted_dof=self.counted_dof[index],
            support=self.support.select_estimates(index),
            shared_term=shared_term,
        )

    def append_estimates(self, other: PooledEstimates) -> PooledEstimates:
        """Return these estimates followed by `other`, of the same study and variance estimator."""
        imputation = [self.imputation, other.imputation]
        if self.imputation.shape[0] != other.imputation.shape[0]:
            # One of the two spans samples, so merge the samples' rows for each PV.
            imputation = [
                sum_rows(part, np.arange(part.shape[0]) % self.pv_count) for part in imputation
            ]
        return replace(
            self,
            estimate=np.r_[self.estimate, other.estimate],
            sampling=sparse.hstack([self.expand_sampling(), other.expand_sampling()], format="csc"),
            shared_term=None,
            imputation=sparse.hstack(imputation, format="csc"),
            linking=sparse.hstack([self.linking, other.linking], format="csc"),
            counted_dof=np.r_[self.counted_dof, other.counted_dof],
            support=Support.concatenate([self.support, other.support], shared_units=True),
        )

    def add_linking_error(self, errors: Floats) -> PooledEstimates:
        """Add one error that all estimates share, with the signed size `errors` in each."""
        return replace(self, linking=sparse.vstack([self.linking, csc_array(errors[None])], "csc"))


def _compute_quadratic_forms(gram: csc_array, loadings: csc_array) -> Floats:
    """Return the diagonal of `loadings.T @ gram @ loadings`, from the pairs within each column."""
    counts = np.diff(loadings.indptr)
    column = np.repeat(np.arange(len(counts)), counts)
    # Row k of `pairs` has the entries of the column in which entry k lies.
    pairs = sparse.coo_array(sparse.csr_array(loadings.T)[column])
    entry, other = pairs.coords
    products = loadings.data[entry] * pairs.data * gram[loadings.indices[entry], other]
    return np.bincount(column[entry], products, len(counts))


def concatenate_independent(studies: Sequence[PooledEstimates]) -> PooledEstimates:
    """Return the estimates of independent studies, one after another."""
    return PooledEstimates(
        estimate=np.concatenate([study.estimate for study in studies]),
        sampling=sparse.block_diag([study.expand_sampling() for study in studies], format="csc"),
        imputation=sparse.block_diag([study.imputation for study in studies], format="csc"),
        linking=sparse.block_diag([study.linking for study in studies], format="csc"),
        counted_dof=np.concatenate([study.nominal_dof for study in studies]),
        max_dof=np.inf,
        pv_count=1,
        stratum_index=None,
        uses_rubin_dof=False,
        support=Support.concatenate([study.support for study in studies], shared_units=False),
    )


def pool_plausible_values(values: Floats, sample_index: Ints) -> tuple[Floats, csc_array]:
    """Return the mean over M PVs, and deviations whose cross-product is (1 + 1/M) B.

    B is the covariance between the PVs.

    Args:
        values: The estimates from each PV, shape (pv_count, estimate_count).
        sample_index: Each estimate's independent sample, or -1 if it spans several. The PVs of two
            samples are independent, so they get separate rows unless an estimate spans samples.
    """
    pv_count, estimate_count = values.shape
    # Subtracting the first PV makes the result exact if all PVs are equal.
    shifted = values - values[0]
    mean_shift = shifted.mean(axis=0)
    deviations = (shifted - mean_shift) * np.sqrt((1 + 1 / pv_count) / max(pv_count - 1, 1))
    block = sample_index if sample_index.min() >= 0 else np.zeros(estimate_count, dtype=np.intp)
    rows = (block[:, None] * pv_count + np.arange(pv_count)).ravel()
    entries = deviations.T.ravel(), rows, np.arange(estimate_count + 1) * pv_count
    shape = (block.max() + 1) * pv_count, estimate_count
    return values[0] + mean_shift, csc_array(entries, shape=shape)
