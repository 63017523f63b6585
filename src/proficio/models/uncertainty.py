"""The sampling covariance of a model's estimates."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from proficio.errors import ProficioError
from proficio.estimation.inference.base import LikelihoodEstimator
from proficio.models.model_arrays import ModelArrays
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.basis import build_orthonormal_basis
from proficio.options.models import ModelVariance
from proficio.runtime.parallel import limit_blas_threads
from proficio.runtime.progress import report_progress
from proficio.survey.support import StratifiedUnits, Support, compute_support
from proficio.survey.variance import (
    CovarianceFactor,
    SamplingUnits,
    compute_stratum_terms,
    compute_taylor_factor,
)
lazy from proficio.models.variance_methods import (
    build_linearization_units,
    diagnose_degenerate_design,
    find_splitting_replicate,
)
lazy from proficio.numerics.matrices import compute_scaled_root
lazy from proficio.survey.estimators import create_variance_estimator
lazy from proficio.survey.replication import build_replicates, stack_replicates

# A standard error or null-space component under this is that of a value fixed at zero.
ZERO_TOLERANCE = 1e-12
# A null direction would be one standard error long under ordinary information. An estimate is
# undetermined if it moves along those by more than this share of its own standard error.
_MAX_NULL_COMPONENT = 0.03
# The limit on units x estimates in one array of influence values.
_MAX_INFLUENCE_CELLS = 20_000_000


@dataclass(frozen=True)
class Uncertainty:
    """The sampling covariance of some estimates.

    Attributes:
        covariance_factor: Rows of deviations whose cross-product is the covariance.
        null_space: Rows along which the data do not determine the estimates.
        replicate_scale: With replicates, the factor from each deviation to the refit's change.
        support: The units behind each estimate, which bound its degrees of freedom.
        is_informative: The students whose likelihood is not flat at the estimates.
        imputation_count: How many of the last deviations are between imputations.
    """

    covariance_factor: CovarianceFactor
    null_space: Floats
    replicate_scale: Floats | None = None
    support: Support | None = None
    is_informative: Mask | None = None
    imputation_count: int = 0

    def apply_linear_map(self, linear_map: Callable[[Floats], Floats]) -> Uncertainty:
        """Return the uncertainty of `linear_map` of the estimates, which takes and returns rows.

        The result has no `support` or `is_informative`.
        """
        deviations = linear_map(self.covariance_factor.deviations)
        null_space = linear_map(self.null_space) if len(self.null_space) else deviations[:0]
        factor = replace(self.covariance_factor, deviations=deviations)
        return replace(
            self, covariance_factor=factor, null_space=null_space, support=None, is_informative=None
        )

    def find_undetermined(self) -> Mask:
        """Return which estimates have a component in `null_space`."""
        threshold = _MAX_NULL_COMPONENT * np.sqrt(self.covariance_factor.compute_variance())
        return np.sqrt((self.null_space**2).sum(axis=0)) > threshold + ZERO_TOLERANCE

    def compute_standard_errors(self) -> Floats:
        """Return the standard errors, with NaN where the data or the design give none."""
        is_known = ~self.find_undetermined() & (self.covariance_factor.design_dof > 0)
        if self.support is not None:
            is_known &= ~self.support.is_withheld
        return np.where(is_known, np.sqrt(self.covariance_factor.compute_variance()), np.nan)

    def compute_covariance(self) -> Floats:
        """Return the covariance, with NaN for the estimates that have no standard error."""
        is_known = np.isfinite(self.compute_standard_errors())
        covariance = self.covariance_factor.compute_covariance()
        return np.where(np.outer(is_known, is_known), covariance, np.nan)

    def compute_dof(self) -> Floats:
        """Return each estimate's degrees of freedom, bounded by `support` and the imputations."""
        sampling, imputation = self._split_factor()
        dof = sampling.compute_dof()
        if self.support is not None:
            dof = np.where(self.support.is_withheld, np.nan, np.minimum(dof, self.support.max_dof))
        if not self.imputation_count:
            return dof
        with np.errstate(invalid="ignore", divide="ignore"):
            share = (imputation**2).sum(axis=0) / self.covariance_factor.compute_variance()
        return _apply_rubin_dof(dof, share, self.imputation_count - 1)

    def compute_joint_dof(self) -> float:
        """Return the degrees of freedom for a Wald test of all these estimates."""
        dof = self.covariance_factor.design_dof
        if self.support is not None:
            dof = self.support.compute_joint_dof(self.compute_covariance(), dof)
        deviations = self.covariance_factor.deviations
        if not self.imputation_count or not (rank := int(np.linalg.matrix_rank(deviations))):
            return dof
        # The mean share of imputation variance is trace(B T^-1) / rank: the leverage of B's rows.
        axes = np.linalg.svd(deviations, full_matrices=False).U[-self.imputation_count :, :rank]
        share = np.array((axes**2).sum() / rank)
        return float(_apply_rubin_dof(np.array(dof), share, rank * (self.imputation_count - 1)))

    def _split_factor(self) -> tuple[CovarianceFactor, Floats]:
        """Return the sampling part of `covariance_factor`, and the deviations of imputations."""
        factor = self.covariance_factor
        stop = len(factor.deviations) - self.imputation_count
        sampling = replace(
            factor, deviations=factor.deviations[:stop], stratum=factor.stratum[:stop]
        )
        return sampling, factor.deviations[stop:]


def _apply_rubin_dof(sampling_dof: Floats, imputation_share: Floats, imputation_dof: int) -> Floats:
    """Return Satterthwaite's degrees of freedom of the two variances, at most `sampling_dof`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        inverse = (1 - imputation_share) ** 2 / sampling_dof + imputation_share**2 / imputation_dof
        return np.where(inverse > 0, np.minimum(1 / inverse, sampling_dof), sampling_dof)


def estimate_uncertainty(
    estimator: LikelihoodEstimator, model_data: ModelArrays, method: ModelVariance
) -> Uncertainty:
    """Return the uncertainty of `estimator.get_estimates()` by a resolved `method`."""
    with limit_blas_threads():
        if method == "model":
            factor = _compute_model_factor(estimator, model_data)
            return Uncertainty(factor, estimator.compute_null_space())
        prior_deviations, replicate_scale = estimator.compute_prior_deviations(), None
        if method == "replicate":
            factor, replicate_scale = _compute_replicate_factor(estimator, model_data)
            replicate_scale = np.r_[replicate_scale, np.zeros(len(prior_deviations))]
        else:
            factor = _linearize_estimates(estimator, build_linearization_units(model_data, method))
        factor = factor.add_known_variance(prior_deviations)
        if diagnose_degenerate_design(model_data, method):
            factor = replace(factor, design_dof=0.0)
        return Uncertainty(
            covariance_factor=factor,
            null_space=estimator.compute_null_space(),
            replicate_scale=replicate_scale,
            is_informative=estimator.find_informative_students(),
        )


def compute_contrast_support(
    model_data: ModelArrays,
    method: ModelVariance,
    contrasts: Floats,
    *,
    kurtosis: float = 0.0,
    is_informative: Mask | None = None,
) -> Support | None:
    """Return the support of `contrasts` (estimate_count, column_count) of one scale's coefficients.

    `kurtosis` is for `EstimateSupport.add_kurtosis`. A model-based variance does not come from
    residual totals, so it has no support.
    """
    if method == "model" or diagnose_degenerate_design(model_data, method):
        return None
    study, sample = model_data.study, model_data.sample
    is_used, transform = sample.weights > 0, sample.basis_transform
    if is_informative is not None and not is_informative[is_used].all():
        is_used &= is_informative
        transform = build_orthonormal_basis(sample.model_matrix, sample.weights * is_used).transform
    if method == "replicate":
        estimator = create_variance_estimator(study.design, study.data, method)
        domain = estimator.build_domain_weights(np.flatnonzero(model_data.row_mask)[is_used])
        design, design_dof, unit_count = domain.unit_design, domain.design_dof, estimator.unit_count
    else:
        units = build_linearization_units(model_data, method)
        design = StratifiedUnits(units.psu[is_used], units.stratum, np.bincount(units.stratum))
        design_dof, unit_count = units.dof, units.psu_count
    matrix = sample.model_matrix if is_used.all() else sample.model_matrix.compress(is_used, axis=0)
    supports = compute_support(
        design, sample.weights[is_used], design_dof, matrix, contrasts @ transform, transform
    )
    return Support.from_estimates(
        [support.add_kurtosis(kurtosis, kurtosis) for support in supports], unit_count
    )


def _compute_model_factor(
    estimator: LikelihoodEstimator, model_data: ModelArrays
) -> CovarianceFactor:
    deviations, sample = estimator.compute_model_deviations(), model_data.sample
    dof = float(model_data.fitted_count - sample.basis_count)
    if sample.clusters is not None:
        dof = min(dof, np.count_nonzero(sample.clusters.weights) - 1.0)
    return CovarianceFactor(deviations, np.zeros(len(deviations), dtype=np.intp), dof)


def _linearize_estimates(estimator: LikelihoodEstimator, units: SamplingUnits) -> CovarianceFactor:
    estimate_count, unit_count = len(estimator.get_estimates()), units.psu_count
    if unit_count * estimate_count <= _MAX_INFLUENCE_CELLS or unit_count <= 2 * estimate_count:
        return compute_taylor_factor(estimator.compute_influence(units.psu, unit_count), units)
    # To limit memory, the cross-product of the units' deviations is summed in chunks.
    stratum_index = np.where(units.psu < 0, -1, units.stratum[units.psu])
    stratum_totals = estimator.compute_influence(stratum_index, int(units.stratum.max()) + 1)
    centers, factors = compute_stratum_terms(stratum_totals, units)
    covariance = np.zeros((estimate_count, estimate_count))
    chunk_size = _MAX_INFLUENCE_CELLS // estimate_count
    for start in range(0, unit_count, chunk_size):
        report_progress("Standard errors", start, unit_count)
        strata, unit_index = units.stratum[start : start + chunk_size], units.psu - start
        unit_index[(unit_index < 0) | (unit_index >= chunk_size)] = -1
        deviations = estimator.compute_influence(unit_index, len(strata)) - centers[strata]
        deviations *= factors[strata, None]
        covariance += deviations.T @ deviations
    root = compute_scaled_root(covariance)
    return CovarianceFactor(root, np.zeros(estimate_count, dtype=np.intp), units.dof)


def _compute_replicate_factor(
    estimator: LikelihoodEstimator, model_data: ModelArrays
) -> tuple[CovarianceFactor, Floats]:
    """Refit under each replicate weight. The second result is `Uncertainty.replicate_scale`."""
    design, data, row_mask = model_data.study.design, model_data.study.data, model_data.row_mask
    is_fitted = model_data.sample.weights > 0
    if (index := find_splitting_replicate(model_data)) is not None:
        raise ProficioError(
            f"Replicate weight {index + 1} drops some students within a cluster and keeps others. "
            "Use variance='robust', which takes clusters as units."
        )
    sample_index, schemes = build_replicates(design, data)
    replicates, factors, strata = stack_replicates(sample_index, schemes)
    full_weights = np.where(is_fitted, design.get_weights(data)[row_mask], 1)
    estimates, refits = estimator.get_estimates(), []
    for index, weights in enumerate(replicates):
        report_progress("Replicates", index, len(replicates))
        ratio = np.where(is_fitted, weights[row_mask] / full_weights, 1)
        if np.isnan(ratio).any():
            raise ProficioError(
                f"Replicate weight {index + 1} is empty for students with a weight."
            )
        refits.append(estimates if (ratio == 1).all() else estimator.refit_with_weights(ratio))
    deviations = (np.array(refits) - estimates) * np.sqrt(factors)[:, None]
    dof = sum(schemes[sample].dof for sample in np.unique(sample_index[row_mask][is_fitted]))
    dof = float(min(dof, len(np.unique(strata))))
    return CovarianceFactor(deviations, strata, dof), factors**-0.5
