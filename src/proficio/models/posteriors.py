"""Students under a fitted model: their posteriors, and plausible values drawn from those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.grid import Grid
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.integration.adaptive_grid import run_on_adaptive_grid
from proficio.estimation.integration.posterior import (
    ConvergedPosterior,
    compute_posterior_weights,
    run_expectation_propagation,
)
from proficio.estimation.measurement.posterior_weights import PosteriorWeights
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.population.mixture import draw_residuals
from proficio.estimation.residuals import ResidualDistribution
from proficio.estimation.sample import ModelSample
from proficio.irt.scales import ReportingTransform, build_reporting_transform
from proficio.limits import check_limit
from proficio.models.model_arrays import ModelArrays
from proficio.models.variance_methods import build_linearization_units
from proficio.names import as_names
from proficio.numerics.arrays import Floats, Mask
from proficio.runtime.parallel import limit_blas_threads
from proficio.survey.variance import SamplingUnits
lazy from proficio.estimation.population.coefficient_information import (
    compute_coefficient_information,
)
lazy from proficio.estimation.sampling.coefficient_errors import (
    MAX_JOINT_SHRUNKEN_COLUMNS,
    draw_cluster_errors,
    draw_coefficient_errors,
    draw_shrunken_errors,
)
lazy from proficio.estimation.sampling.plausible_values import draw_theta
lazy from proficio.models.model_data import ModelData, extend_model_data
lazy from proficio.numerics.grouped import sum_by_group


@dataclass(frozen=True)
class StudentPosteriors[DataT: ModelArrays = ModelData]:
    """The posteriors of the students in `model_data` under `population`.

    Attributes:
        model_data: The fitted students, or others from `extend_posteriors`.
        population: The prior, with positive semidefinite covariances.
        grid: The fit's grid, which is refined if these students need it.
        estimator: The fit to these students, if any, whose posterior is then reused.
    """

    model_data: DataT
    population: PopulationParameters
    grid: Grid
    estimator: JointEstimator | None = None

    @property
    def scales(self) -> tuple[str, ...]:
        return self.model_data.scales

    @cached_property
    def reporting_transform(self) -> ReportingTransform:
        return build_reporting_transform(self.model_data.study.scales, self.model_data.scales)

    @cached_property
    def posterior(self) -> ConvergedPosterior:
        data = self.model_data
        sample = data.prediction_sample
        with limit_blas_threads():
            # With clusters, the fit weights the students within them and the posterior does not.
            known = self.estimator.posterior if self.estimator and not sample.clusters else None
            return run_on_adaptive_grid(
                data.measurement_model, sample, self.population, self.grid, known
            )

    @cached_property
    def cluster_units(self) -> SamplingUnits:
        """The PSUs or else the clusters or students, without strata."""
        return replace(build_linearization_units(self.model_data, "cluster"), single_psu="center")

    @cached_property
    def is_undetermined(self) -> Mask:
        """Shape (reported_count, student_count): where the prior mean is undetermined."""
        return np.asarray((self.reporting_transform.matrix != 0) @ self.model_data.is_undetermined)

    def predict_scores(self, model_matrix: Floats) -> Floats:
        """Return shape (row_count, reported_count), with NaN where the fit determines no score."""
        transform = self.reporting_transform
        scores = transform.offset + model_matrix @ self.population.coefficients @ transform.matrix.T
        is_undetermined = self.model_data.find_undetermined(model_matrix)
        return np.where(is_undetermined.T @ (transform.matrix.T != 0), np.nan, scores)

    def count_missing_rows(self) -> dict[str, int]:
        """Return, by reason, how many of the study's rows lack a posterior on some scale."""
        data, counts = self.model_data, {}
        # The first reasons in `dropped` are those of the rows outside `row_mask`.
        remaining_count = int((~data.row_mask).sum())
        for reason, count in data.dropped.items():
            if remaining_count > 0:
                counts[reason] = min(count, remaining_count)
                remaining_count -= count
        if data.is_undetermined.any():
            scales = format_values(np.array(data.scales)[data.is_undetermined.any(axis=1)])
            reason = f"the fitted students do not determine their prediction on {scales}"
            counts[reason] = int(data.is_undetermined.any(axis=0).sum())
        return counts

    def tabulate_moments(self, adjusted: bool = False) -> pd.DataFrame:
        """Return the study's id, and each row's `<scale>_mean` and `<scale>_sd`.

        With `adjusted`, the means are those of the residual: the prediction is subtracted.
        """
        study = self.model_data.study
        return study.data[list(as_names(study.id))].assign(**self.compute_moments(adjusted))

    def compute_moments(self, adjusted: bool = False) -> dict[str, Floats]:
        """Return the columns of `tabulate_moments` after the id, with NaN for rows left out."""
        integral, transform = self.posterior.integral, self.reporting_transform
        if adjusted:
            means = transform.matrix @ (integral.mean - integral.predicted)
        else:
            means = transform.matrix @ integral.mean + transform.offset[:, None]
        variances = transform.matrix**2 @ integral.variance
        if len(transform.names) > len(self.model_data.scales):
            variances[-1] = self._compute_composite_variance(transform.matrix[-1])
        means[self.is_undetermined] = variances[self.is_undetermined] = np.nan
        row_mask = self.model_data.row_mask
        moments = np.full((2, len(means), len(row_mask)), np.nan)
        moments[..., row_mask] = means, np.sqrt(np.maximum(variances, 0))
        return {
            f"{name}_{statistic}": moments[kind, index]
            for index, name in enumerate(transform.names)
            for kind, statistic in enumerate(("mean", "sd"))
        }

    def tabulate_cluster_effects(self) -> pd.DataFrame:
        """Return each cluster's effects with their posterior SDs, and its mean score."""
        data, integral = self.model_data, self.posterior.integral
        effects, clusters = integral.cluster_effects, data.sample.clusters
        if effects is None or clusters is None:
            raise ProficioError("The model has no clusters. Fit it with cluster='school'.")
        is_determined = ~data.is_undetermined.any(axis=0)
        expected = integral.predicted.T + clusters.expand_effects(effects.mean)
        index = clusters.index[is_determined]
        totals = sum_by_group(index, expected[is_determined], clusters.count)
        with np.errstate(invalid="ignore"):
            means = totals / np.bincount(index, minlength=clusters.count)[:, None]
        transform, tables = self.reporting_transform, []
        for name, offset, row in zip(
            transform.names, transform.offset, transform.matrix, strict=True
        ):
            term_weights = np.kron(np.eye(clusters.term_count), row)
            for term, weights in zip(data.random_term_names, term_weights, strict=True):
                table = data.cluster_ids.assign(
                    scale=name,
                    **({} if clusters.design is None else {"term": term}),
                    estimate=effects.mean @ weights,
                    se=np.sqrt(np.maximum(effects.covariance @ weights @ weights, 0)),
                    mean=offset + means @ row,
                    n=np.bincount(clusters.index, minlength=clusters.count),
                )
                tables.append(table)
        return pd.concat(tables, ignore_index=True)

    def compute_posterior_weights(
        self, sample: ModelSample | None = None, grid: Grid | None = None
    ) -> PosteriorWeights:
        """Return the posteriors times the weights of `sample`, by default the model's own.

        The default `grid` is that of `posterior`.
        """
        data = self.model_data
        with limit_blas_threads():
            grid = grid or self.posterior.likelihood_table.grid
            table = data.measurement_model.tabulate_likelihood(np.empty(0), grid)
            return compute_posterior_weights(table, sample or data.sample, self.population)

    def draw_coefficient_errors(self, draw_count: int, generator: np.random.Generator) -> Floats:
        """Return shape (draw_count, basis_count, scale_count). The students must be the fitted."""
        sample, posterior = self.model_data.sample, self.posterior
        table, integral = posterior.likelihood_table, posterior.integral
        state = self.estimator.state if self.estimator and table.grid == self.grid else None
        if sample.clusters is not None:  # the fit's weights within clusters are required
            fitted = state or run_expectation_propagation(table, sample, self.population)
            integral = fitted.integral
        shrunken_count = self.model_data.shrunken_column_count
        # Cluster effects correlate the errors of all columns, so those are drawn jointly.
        if shrunken_count > MAX_JOINT_SHRUNKEN_COLUMNS and sample.clusters is None:
            errors = draw_shrunken_errors(
                sample, self.population, integral, shrunken_count, draw_count, generator
            )
        else:
            if state is None:
                information = compute_coefficient_information(sample, self.population, integral)
            else:
                information = state.coefficient_information
            errors = draw_coefficient_errors(sample, information, draw_count, generator)
        if self.model_data.study.design.psu and sample.clusters is None:
            units = replace(self.model_data.sampling_units, single_psu="drop")
            errors += draw_cluster_errors(
                sample, self.population, integral, units, draw_count, generator
            )
        return errors

    def draw_residuals(
        self, draw_count: int, generator: np.random.Generator
    ) -> list[ResidualDistribution]:
        """Draw the residuals' shape from its sampling error. The students must be the fitted."""
        sample, residuals = self.model_data.sample, self.population.residuals
        return draw_residuals(sample, residuals, self.posterior.integral, draw_count, generator)

    def draw_scores(
        self,
        coefficient_errors: Floats,
        generator: np.random.Generator,
        *,
        is_exact: bool,
        shapes: Sequence[ResidualDistribution] | None = None,
    ) -> dict[str, Floats]:
        """Return each reported scale's PVs, shape (len(study), draw_count), NaN without a prior.

        There is one draw for each element of `coefficient_errors`. Without `is_exact`, draws are
        from the normal approximation to the posterior. `shapes` is from `draw_residuals`.
        """
        data, transform = self.model_data, self.reporting_transform
        shape = len(transform.names), len(coefficient_errors), len(data.study)
        check_limit("plausible values in one draw", math.prod(shape), "Draw fewer, or by group.")
        scores = np.empty(shape)
        row_indices = np.flatnonzero(data.row_mask)

        def store_chunk(students: slice, theta: Floats) -> None:
            rows = slice(row_indices[students][0], row_indices[students][-1] + 1)
            if rows.stop - rows.start > theta.shape[2]:
                # A contiguous write is faster, so rows outside `row_mask` get a neighbour's values.
                theta = theta.take(np.cumsum(data.row_mask[rows]) - 1, axis=2, mode="clip")
            reported = scores[..., rows]
            np.matmul(transform.matrix, theta, out=reported.swapaxes(0, 1))
            reported += transform.offset[:, None, None]

        draw_theta(
            self.posterior,
            data.prediction_sample,
            self.population,
            coefficient_errors,
            exact=is_exact,
            generator=generator,
            store_draws=store_chunk,
            shapes=shapes,
        )
        for values, is_undetermined in zip(scores, self.is_undetermined, strict=True):
            values[:, np.r_[np.flatnonzero(~data.row_mask), row_indices[is_undetermined]]] = np.nan
        return {name: values.T for name, values in zip(transform.names, scores, strict=True)}

    def _compute_composite_variance(self, weights: Floats) -> Floats:
        """Return each student's posterior variance of `weights @ theta`."""
        integral, sample = self.posterior.integral, self.model_data.sample
        effects = integral.cluster_effects
        prior_covariance = (self.population.covariance @ weights)[sample.group_index].T
        curvature = integral.curvature if effects is None else effects.person_curvature
        # The derivative of the composite's posterior mean in the prior mean.
        sensitivity = weights[:, None] - np.einsum("abn,bn->an", curvature, prior_covariance)
        variance = (sensitivity * prior_covariance).sum(axis=0)
        if effects is not None and sample.clusters is not None:
            effect_covariance = sample.clusters.project_covariance(
                effects.covariance[sample.clusters.index]
            )
            variance += np.einsum("an,nab,bn->n", sensitivity, effect_covariance, sensitivity)
        return variance


def extend_posteriors(
    posteriors: StudentPosteriors, study: Study, use_study_items: bool = False
) -> StudentPosteriors:
    """Return the posteriors of the students in `study` under the same population.

    The items and reporting constants are the model's or, with `use_study_items`, those of `study`.
    """
    fitted = posteriors.model_data
    if not use_study_items:
        study = study.replace(items=fitted.study.items, scales=fitted.study.scales)
    return replace(posteriors, model_data=extend_model_data(fitted, study), estimator=None)
