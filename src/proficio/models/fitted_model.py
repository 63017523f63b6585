"""The internal record of a fitted population model, and the latent regression that creates one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.estimation.grid import Grid
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.parameters import PopulationParameters, clip_negative_eigenvalues
from proficio.formulas.matrix import INTERCEPT
from proficio.limits import check_limit
from proficio.models.model_arrays import ModelArrays
from proficio.models.optimization_summary import (
    OptimizationSummary,
    summarize_optimization,
    summarize_pairwise,
)
from proficio.models.uncertainty import (
    ZERO_TOLERANCE,
    Uncertainty,
    compute_contrast_support,
    estimate_uncertainty,
)
from proficio.numerics.arrays import Floats, Ints
from proficio.options.choices import parse_choice
from proficio.options.models import (
    Distribution,
    DrawOptions,
    EstimationOptions,
    FitMethod,
    InformationMatrix,
    ModelVariance,
    PopulationOptions,
    PosteriorMethod,
    RegressionOptions,
)
from proficio.runtime.parallel import limit_blas_threads
from proficio.survey.support import Support
lazy from proficio.estimation.fitting import maximize_likelihood, maximize_pairwise
lazy from proficio.estimation.inference.pairwise import NO_MODEL_COVARIANCE
lazy from proficio.irt.metrics import list_recovered_scales
lazy from proficio.irt.scales import ReportingTransform
lazy from proficio.models.model_data import ModelData
lazy from proficio.models.model_data_checks import check_scales_measured
lazy from proficio.models.normality import NormalityCheck, check_normality
lazy from proficio.models.posteriors import StudentPosteriors
lazy from proficio.models.variance_methods import resolve_variance_method
lazy from proficio.numerics.seeds import Seed, spawn_generators

_EQUAL_WEIGHT_TOLERANCE = 1e-9
_SPAN_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ReportedCoefficients:
    """The coefficients on the reported scales. `scales` and `terms` name each one."""

    scales: list[str]
    terms: list[str]
    estimates: Floats
    uncertainty: Uncertainty


@dataclass(frozen=True, eq=False)
class FittedModel[DataT: ModelArrays = ModelData]:
    """What other packages read about a fit. `Fit` is its public view.

    Attributes:
        model_data: The students and items.
        population: The estimates on theta.
        summary: How the optimisation ended.
        compute_uncertainty: Returns the uncertainty of `get_estimates()`, on first use.
        estimator: The joint fit whose posterior can be reused, if any.
    """

    model_data: DataT
    population: PopulationParameters
    summary: OptimizationSummary
    compute_uncertainty: Callable[[], Uncertainty]
    estimator: JointEstimator | None = None

    @cached_property
    def full_uncertainty(self) -> Uncertainty:
        return self.compute_uncertainty()

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """The uncertainty of `population.to_vector()`."""
        full, count = self.full_uncertainty, len(self.population.to_vector())
        if self.model_data.times is None:
            return full
        selected = full.apply_linear_map(lambda rows: rows[:, :count])
        return replace(selected, is_informative=full.is_informative)

    @cached_property
    def normality_checks(self) -> list[NormalityCheck]:
        """The check of each scale with items. A free distribution has none."""
        if not self.population.residuals.is_normal:
            return []
        with limit_blas_threads():
            return [check_normality(self.posteriors, each) for each in self.model_data.item_scales]

    @property
    def nonnormal_scales(self) -> list[str]:
        """The scales that fail their check clearly, and that could be fitted alone instead."""
        if self.model_data.sample.has_combined_sites:
            return []
        return [check.scale for check in self.normality_checks if check.fails_clearly]

    @property
    def intercept_covariance(self) -> Floats | None:
        """The covariance of the clusters' intercepts on theta, or None if there are none."""
        between, scales = self.population.cluster_covariance, slice(len(self.model_data.scales))
        if between is None or self.model_data.random_term_names[0] != INTERCEPT:
            return None
        return between[scales, scales]

    def get_auxiliary_estimates(self) -> Floats:
        """Return the free parameters of the response times, if any."""
        times = self.model_data.times
        return np.empty(0) if times is None else times.values[:, times.is_free].ravel()

    def get_estimates(self) -> Floats:
        return np.r_[self.population.to_vector(), self.get_auxiliary_estimates()]

    @cached_property
    def posteriors(self) -> StudentPosteriors[DataT]:
        population = clip_negative_eigenvalues(self.population)
        return StudentPosteriors(self.model_data, population, self.summary.grid, self.estimator)

    @property
    def reporting_transform(self) -> ReportingTransform:
        return self.posteriors.reporting_transform

    @property
    def is_weighted(self) -> bool:
        """Whether students count unequally, which makes the likelihood a pseudo-likelihood."""
        weights = self.model_data.sample.weights
        return bool(np.ptp(weights[weights > 0]) > _EQUAL_WEIGHT_TOLERANCE)

    @property
    def term_indices(self) -> Ints:
        """The columns of the model matrix that are not collinear."""
        return np.sort(self.model_data.basis.kept_columns)

    @property
    def term_names(self) -> list[str]:
        return [self.model_data.column_names[index] for index in self.term_indices]

    @cached_property
    def group_rows(self) -> Floats:
        """Each group's mean row of the model matrix, shape (group_count, column_count)."""
        sample = self.model_data.sample
        return sample.sum_by_group(sample.model_matrix.T) / sample.group_weights[:, None]

    @cached_property
    def coefficients(self) -> ReportedCoefficients:
        """The terms of each reported scale in turn."""
        transform, terms = self.reporting_transform, self.term_indices
        estimates = self.population.coefficients @ transform.matrix.T
        estimates += np.outer(self._find_constant_combination(), transform.offset)
        uncertainty = self.map_coefficient_uncertainty(
            lambda rows: rows[:, terms].mT.reshape(len(rows), -1)
        )
        support = self.compute_support(
            np.eye(len(estimates))[terms], np.tile(np.arange(len(terms)), len(transform.names))
        )
        return ReportedCoefficients(
            scales=[name for name in transform.names for _ in terms],
            terms=self.term_names * len(transform.names),
            estimates=estimates[terms].T.ravel(),
            uncertainty=replace(uncertainty, support=support),
        )

    def map_coefficient_uncertainty(self, linear_map: Callable[[Floats], Floats]) -> Uncertainty:
        """Return the uncertainty of `linear_map` of (row_count, column_count, reported_count)."""
        coefficients, matrix = self.population.coefficients, self.reporting_transform.matrix
        return self.uncertainty.apply_linear_map(
            lambda rows: linear_map(
                rows[:, : coefficients.size].reshape(-1, *coefficients.shape) @ matrix.T
            )
        )

    def compute_support(
        self, contrasts: Floats, index: Ints | None = None, kurtosis: float = 0.0
    ) -> Support | None:
        """Return the support of `contrasts[index]`, which are rows over the model's columns."""
        support = compute_contrast_support(
            self.model_data,
            self.summary.variance_method,
            contrasts,
            kurtosis=kurtosis,
            is_informative=self.uncertainty.is_informative,
        )
        return support if support is None or index is None else support.select_estimates(index)

    def compute_reported_sd(self, covariance: Floats) -> pd.Series:
        """Return the SD on each reported scale that a `covariance` on theta implies."""
        transform = self.reporting_transform
        variance = ((transform.matrix @ covariance) * transform.matrix).sum(axis=1)
        return pd.Series(np.sqrt(np.maximum(variance, 0)), pd.Index(transform.names, name="scale"))

    def tabulate_group_moments(self) -> pd.DataFrame:
        """Return each group's mean and residual SD, without computing standard errors."""
        transform, sample = self.reporting_transform, self.model_data.sample
        reported_count = len(transform.names)
        theta_means = self.group_rows @ self.population.coefficients
        means = transform.offset + theta_means @ transform.matrix.T
        sds = [self.compute_reported_sd(covariance) for covariance in self.population.covariance]
        return pd.DataFrame(
            {
                "group": self.model_data.group_labels.repeat(reported_count),
                "mean": np.where(np.abs(means) < ZERO_TOLERANCE, 0, means).ravel(),
                "sd": np.concatenate(sds),
                "n": np.bincount(sample.group_index[sample.weights > 0]).repeat(reported_count),
                "scale": transform.names * sample.group_count,
            }
        )

    def draw_scores(
        self,
        draw_count: int,
        seed: Seed,
        *,
        students: StudentPosteriors[DataT] | None = None,
        posterior: PosteriorMethod = DrawOptions.posterior,
        fixed_coefficients: bool = DrawOptions.fixed_coefficients,
    ) -> dict[str, Floats]:
        """Return each reported scale's PVs, shape (row_count, draw_count), as `Fit.draw` defines.

        `students` are by default the fitted ones.
        """
        if not self.summary.converged:
            raise ProficioError(
                "The fit has not converged, so its plausible values would be wrong. Simplify the "
                "model, or raise max_iterations."
            )
        validate_draw_count(draw_count)
        is_exact = parse_choice("posterior", posterior, PosteriorMethod) == "exact"
        coefficient_generator, student_generator = spawn_generators(seed, 2)
        sample = self.model_data.sample
        errors: Floats
        shapes = None
        with limit_blas_threads():
            if fixed_coefficients:
                errors = np.zeros((draw_count, sample.basis_count, sample.scale_count))
            else:
                errors = self.posteriors.draw_coefficient_errors(draw_count, coefficient_generator)
                shapes = self.posteriors.draw_residuals(draw_count, coefficient_generator)
                recovered_scales = list_recovered_scales(self.model_data.study.scales)
                if draw_count > 1 and set(recovered_scales) & set(self.model_data.scales):
                    # These PVs should reproduce the published mean. Centering removes the errors'
                    # Monte Carlo shift of it, and keeps the variance between draws.
                    errors -= errors.mean(axis=0)
            students = students or self.posteriors
            return students.draw_scores(errors, student_generator, is_exact=is_exact, shapes=shapes)

    def _find_constant_combination(self) -> Floats:
        """Return the combination of columns that equals 1, or zeros if there is none.

        The reporting scale's location is added to these coefficients: usually the intercept.
        """
        sample = self.model_data.sample
        projection = sample.project_onto_basis(np.ones((1, sample.student_count)))[:, 0]
        combination = sample.basis_transform @ projection / sample.weights.sum()
        residuals = (sample.model_matrix @ combination - 1)[sample.weights > 0]
        if np.abs(residuals).max() > _SPAN_TOLERANCE:
            return np.zeros_like(combination)
        return combination.round(9)


def validate_draw_count(draw_count: int) -> None:
    if not isinstance(draw_count, int | np.integer) or draw_count < 1:
        raise ProficioError(
            f"The number of plausible values must be 1 or more; got n={draw_count!r}."
        )
    check_limit("plausible values per scale", int(draw_count), "Twenty is usual.")


def fit_latent_regression[DataT: ModelArrays](
    model_data: DataT,
    *,
    method: FitMethod = RegressionOptions.method,
    variance: ModelVariance | None = EstimationOptions.variance,
    information: InformationMatrix = RegressionOptions.information,
    distribution: Distribution = PopulationOptions.distribution,
    grid: Grid | None = None,
    max_iterations: int = EstimationOptions.max_iterations,
    warm_start: JointEstimator | None = None,
    tolerance: float | None = None,
) -> FittedModel[DataT]:
    """Fit the population of `model_data` with fixed items, as `latent_regression` defines.

    `warm_start` is a joint fit with the same students, groups and clusters, to start from.
    `tolerance` is that of `maximize_likelihood`.
    """
    sample, use_outer_product = model_data.sample, information == "gradient"
    is_pairwise = method == "pairwise" and sample.scale_count > 1
    with limit_blas_threads():
        check_scales_measured(model_data)
        variance = resolve_variance_method(model_data, variance, "robust" if is_pairwise else None)
        if is_pairwise:
            _check_pairwise_options(model_data, variance)
            pairwise = maximize_pairwise(
                model_data.item_model,
                sample,
                grid=grid,
                max_iterations=max_iterations,
                use_outer_product=use_outer_product,
            )
            return FittedModel(
                model_data,
                pairwise.population,
                summarize_pairwise(pairwise, variance=variance),
                partial(estimate_uncertainty, pairwise, model_data, variance),
            )
        estimator = maximize_likelihood(
            model_data.build_free_model(model_data.item_model),
            sample,
            distribution=distribution,
            shrunken_column_count=model_data.shrunken_column_count,
            grid=grid,
            max_iterations=max_iterations,
            use_outer_product=use_outer_product,
            warm_start=warm_start,
            tolerance=tolerance,
        )
        return FittedModel(
            model_data.with_auxiliary_estimates(estimator.auxiliary_parameters),
            estimator.population,
            summarize_optimization(estimator, method=method, variance=variance),
            partial(estimate_uncertainty, estimator, model_data, variance),
            estimator,
        )


def _check_pairwise_options(model_data: ModelArrays, variance: ModelVariance) -> None:
    sample = model_data.sample
    if (
        sample.group_count > 1
        or sample.clusters is not None
        or sample.has_combined_sites
        or model_data.shrunken_column_count
        or model_data.times is not None
    ):
        raise ProficioError(
            "method='pairwise' takes no groups, clusters, shrinkage, response times or items on "
            "two scales. Use method='joint'."
        )
    if variance == "model":
        raise ProficioError(NO_MODEL_COVARIANCE)
