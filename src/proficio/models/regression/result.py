"""The result of a latent regression."""

from dataclasses import dataclass
from typing import override

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from proficio.data.study import Study
from proficio.estimation.grid import Grid
from proficio.formulas.matrix import INTERCEPT, find_complete_rows
from proficio.io.atomic import PathLike
from proficio.io.read import TableSource
from proficio.models.fitted_model import FittedModel
from proficio.models.posteriors import StudentPosteriors, extend_posteriors
from proficio.models.uncertainty import ZERO_TOLERANCE
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import compute_correlation_matrix
from proficio.options.analysis import InferenceOptions
from proficio.options.models import DrawOptions, PosteriorMethod
from proficio.reporting.results import Dropped, Result, TestResult
lazy from proficio.models.figure_source import PosteriorFigureSource
lazy from proficio.models.regression.components import (
    compute_icc,
    tabulate_cluster_covariance,
    tabulate_components,
    tabulate_group_estimates,
)
lazy from proficio.models.regression.hypotheses import run_wald_test
lazy from proficio.models.regression.plausible_values import attach_plausible_values
lazy from proficio.models.regression.report import format_heading, list_footnotes
lazy from proficio.models.regression.time_tables import tabulate_response_times
lazy from proficio.models.serialization.fit_schema import save_fit
lazy from proficio.numerics.seeds import Seed
lazy from proficio.reporting.figures.fit import plot_fit
lazy from proficio.survey.inference import Hypothesis, compute_t_statistics


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Result):
    """A fitted population model, from `latent_regression` or a calibration's `population`.

    Results are on the reporting scale where there is one, and on theta otherwise. Standard errors
    are computed on first use.

    Examples:
        >>> import proficio as pf
        >>> fit = pf.latent_regression("theta ~ x", pf.simulate(500, seed=1))
        >>> fit.n, fit.converged, fit.terms
        (500, True, ['Intercept', 'x'])
        >>> bool(fit.test("x").p < 0.001)
        True
        >>> fit.draw(5, seed=1).values("theta").shape
        (500, 5)
    """

    _model: FittedModel

    @property
    def study(self) -> Study:
        """The study that was fitted."""
        return self._model.model_data.study

    @property
    def scales(self) -> tuple[str, ...]:
        """The fitted scales, without the composite."""
        return self._model.model_data.scales

    @property
    def terms(self) -> list[str]:
        """The names of one scale's coefficients."""
        return self._model.term_names

    @property
    def n(self) -> int:
        """The number of fitted students."""
        return self._model.model_data.fitted_count

    @property
    def dropped(self) -> Dropped:
        """The rows left out of the fit, by reason; `dropped.columns` has the columns."""
        return self._model.model_data.dropped

    @property
    def converged(self) -> bool:
        """Whether the optimiser reached its tolerance."""
        return self._model.summary.converged

    @property
    def grid(self) -> Grid:
        """The final quadrature grid on theta, with `low`, `high` and `nodes`."""
        return self._model.summary.grid

    @property
    def loglik(self) -> float:
        """The log-likelihood, with the weights scaled to sum to `n`."""
        return self._model.summary.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self._model.summary.parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return float(np.log(self.n)) * self._model.summary.parameter_count - 2 * self.loglik

    @property
    def residual_sd(self) -> pd.Series:
        """The residual SD by scale. With `group=` it is the first group's; see `groups`."""
        return self._model.compute_reported_sd(self._model.population.covariance[0])

    @property
    def residual_correlation(self) -> pd.DataFrame:
        """The correlations of the scales' residuals, in the first group."""
        return self._tabulate_correlations(self._model.population.covariance[0])

    @property
    def cluster_sd(self) -> pd.Series | None:
        """The SD of the cluster effects by scale, or None without `cluster=`.

        With random slopes it is the SD of the intercepts, where the random terms are 0.
        """
        covariance = self._model.intercept_covariance
        return None if covariance is None else self._model.compute_reported_sd(covariance)

    @property
    def cluster_correlation(self) -> pd.DataFrame | None:
        """The correlations of the scales' cluster effects, or None without `cluster=`."""
        covariance = self._model.intercept_covariance
        return None if covariance is None else self._tabulate_correlations(covariance)

    @property
    def cluster_covariance(self) -> pd.DataFrame | None:
        """The covariance of a cluster's effects by `scale` and `term`, or None without clusters."""
        return tabulate_cluster_covariance(self._model)

    @property
    def icc(self) -> pd.Series | None:
        """The share of residual variance between clusters by scale, or None without `cluster=`."""
        cluster_sd = self.cluster_sd
        return None if cluster_sd is None else compute_icc(self._model, cluster_sd)

    @property
    def clusters(self) -> pd.DataFrame:
        """Each cluster's empirical Bayes effect (`estimate`), its `se`, `mean` score and `n`.

        With random slopes there is a row for each `term`.

        Raises:
            ProficioError: If the model has no clusters.
        """
        return self._model.posteriors.tabulate_cluster_effects()

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's `mean` and residual `sd` by `scale`, with `se_mean`, `se_sd` and `n`."""
        return tabulate_group_estimates(self._model)

    @property
    def histogram(self) -> pd.DataFrame | None:
        """Each `group`'s `share` at each `score`, or None without `distribution="histogram"`.

        With predictors or clusters, `score` is the residual.
        """
        population, transform = self._model.population, self._model.reporting_transform
        tabulated = population.residuals.tabulate_shares(self.grid, population.covariance)
        if tabulated is None:
            return None
        points, shares = tabulated
        offset = transform.offset[0] if population.residuals.fixes_grid else 0.0
        scores = offset + transform.matrix[0, 0] * points
        labels = self._model.model_data.group_labels
        index = pd.MultiIndex.from_product([labels, scores], names=["group", "score"])
        return pd.DataFrame({"share": shares.ravel()}, index).reset_index()

    @property
    def normality(self) -> pd.DataFrame | None:
        """A score test of each `scale`'s normal residuals, or None for a free distribution.

        The columns are first-order estimates of `skewness` and excess `kurtosis` with their errors,
        the joint test's `chi2` and `p`, and whether it `fails_clearly`.
        """
        checks = self._model.normality_checks
        rows = [vars(check) | {"fails_clearly": check.fails_clearly} for check in checks]
        return pd.DataFrame(rows) if rows else None

    @property
    def response_times(self) -> pd.DataFrame | None:
        """Each time `variable`'s parameters with errors, or None without `response_times=`.

        `intensity` is the mean log time at a speed of 0, and `sd` the SD around that. `n` counts
        the times used, `n_zero` those of zero or less, and `n_missing` responses without a time.
        """
        return tabulate_response_times(self._model)

    @override
    def table(self, level: float = InferenceOptions.level) -> pd.DataFrame:
        """Tabulate the coefficients of every scale, with the composite last.

        Args:
            level: The confidence level of the intervals.

        Returns:
            The columns `scale, term, estimate, se, t, dof, p, ci_low, ci_high`. A coefficient that
            defines the scale, or that the data or design do not support, has no `se`.

        Raises:
            ProficioError: If `level` is not between 0 and 1, or the variance method fails.
        """
        coefficients = self._model.coefficients
        se = coefficients.uncertainty.compute_standard_errors()
        # The intercept of a scale with a fixed mean is fixed too if the predictors are centred.
        is_intercept = np.array(coefficients.terms) == INTERCEPT
        se[se <= ZERO_TOLERANCE * is_intercept] = np.nan
        dof = coefficients.uncertainty.compute_dof()
        statistics = compute_t_statistics(coefficients.estimates, se, dof, level)
        return pd.DataFrame(
            {"scale": coefficients.scales, "term": coefficients.terms, **statistics}
        )

    def covariance(self) -> pd.DataFrame:
        """Compute the sampling covariance of the coefficients in `table`, also across scales.

        Returns:
            A square frame indexed by `scale` and `term` on both axes.
        """
        coefficients = self._model.coefficients
        index = pd.MultiIndex.from_arrays(
            [coefficients.scales, coefficients.terms], names=["scale", "term"]
        )
        return pd.DataFrame(coefficients.uncertainty.compute_covariance(), index, index)

    def components(self) -> pd.DataFrame:
        """Tabulate the residual SDs, variances, covariances, correlations and ICCs.

        Returns:
            The keys `parameter, level, group, scale, other`, with `estimate, se, dof, ci_low,
            ci_high`. Random slopes add the keys `term` and `other_term`. A value that is fixed or
            on the boundary has no `se`.
        """
        return tabulate_components(self._model)

    def test(self, hypothesis: Hypothesis, scale: str | None = None) -> TestResult:
        """Run a Wald test of linear restrictions on the coefficients.

        Args:
            hypothesis: A variable (`"books"`), an equation (`"x = 2 * z"`), a list of these, or a
                matrix of restrictions. To compare scales, write a term as `scale:term`.
            scale: The scale of unqualified terms. By default it is the composite if there is one,
                and otherwise all scales at once.

        Returns:
            The test, whose `p` is from the F test adjusted for the design.

        Raises:
            ProficioError: If a name is unknown, or a tested coefficient has no standard error.
        """
        return run_wald_test(self._model, hypothesis, scale)

    def predict(self, data: Study | TableSource | None = None) -> pd.DataFrame:
        """Predict scores from the covariates alone.

        Args:
            data: A study, frame or path with the covariates. By default the fitted study.

        Returns:
            One row for each row of `data`, and one column for each scale. It is NaN where a
            covariate is missing or the fit does not determine the prediction.

        Raises:
            ProficioError: If a covariate is absent, or has a level that the model has not seen.
        """
        study = self.study if data is None else self._convert_to_study(data)
        encoding = self._model.model_data.encoding
        scale_names = self._model.reporting_transform.names
        frame = study.select_columns(encoding.terms.variables)
        is_complete, _ = find_complete_rows(frame, encoding)
        scores = np.full((len(frame), len(scale_names)), np.nan)
        if is_complete.any():
            model_matrix = encoding.build_matrix(frame[is_complete])
            scores[is_complete] = self._model.posteriors.predict_scores(model_matrix)
        return pd.DataFrame(scores, frame.index, scale_names)

    def posterior(
        self, study: Study | TableSource | None = None, *, adjusted: bool = False
    ) -> pd.DataFrame:
        """Compute each student's posterior mean and SD.

        Population statistics of these means are biased; use `draw` for those.

        Args:
            study: Other students, as a study, frame or path. By default the fitted study.
            adjusted: Whether to subtract the prediction from each mean.

        Returns:
            The study's id, with `<scale>_mean` and `<scale>_sd`. A row without a prediction is NaN.

        Raises:
            ProficioError: If `study` lacks a covariate, or has an unknown level or group.
        """
        return self._resolve_posteriors(study).tabulate_moments(adjusted)

    def draw(
        self,
        n: int = DrawOptions.n,
        seed: Seed = DrawOptions.seed,
        *,
        study: Study | TableSource | None = None,
        posterior: PosteriorMethod = DrawOptions.posterior,
        fixed_coefficients: bool = DrawOptions.fixed_coefficients,
    ) -> Study:
        """Draw plausible values (PVs) for each scale and the composite.

        Args:
            n: The number of PVs for each student and scale.
            seed: A seed for NumPy. One seed gives the same PVs on any number of threads.
            study: Other students, as a study, frame or path. By default the fitted study.
            posterior: `exact`, or `normal` for the approximation that DGROUP and Dire use.
            fixed_coefficients: Whether to omit the coefficients' uncertainty.

        Returns:
            The study with all its rows and the new PVs. Its notes count the rows without PVs.

        Raises:
            ProficioError: If the fit has not converged, or an argument is invalid.
        """
        students = self._resolve_posteriors(study)
        scores = self._model.draw_scores(
            n, seed, students=students, posterior=posterior, fixed_coefficients=fixed_coefficients
        )
        return attach_plausible_values(students, scores, self._model.nonnormal_scales)

    def plot(self, kind: str = "coefficients", **options: object) -> Figure:
        """Draw a figure.

        Args:
            kind: `coefficients`, `student`, `predictions` or `clusters`.
            **options: `scale` for any figure; `terms` for `coefficients`; `id` or `row` for
                `student`; `x` and `y` for `predictions`.

        Returns:
            A Matplotlib figure.

        Raises:
            ProficioError: If `kind` or an option is unknown, or does not apply to this model.
        """
        return plot_fit(self, PosteriorFigureSource(self._model.posteriors), kind, options)

    def save(self, path: PathLike) -> None:
        """Write the fit for `pf.load`. The file includes the study's student rows.

        Args:
            path: The zip archive to write. An existing file is replaced.

        Raises:
            ProficioError: If `path` cannot be written.
        """
        save_fit(path, self._model)

    @override
    def format_heading(self) -> str:
        return format_heading(self._model, "Latent regression")

    @override
    def format_footnotes(self) -> list[str]:
        return list_footnotes(self._model)

    def _tabulate_correlations(self, covariance: Floats) -> pd.DataFrame:
        return pd.DataFrame(compute_correlation_matrix(covariance), self.scales, self.scales)

    def _convert_to_study(self, data: Study | TableSource) -> Study:
        return data if isinstance(data, Study) else Study(data, missing=self.study.missing)

    def _resolve_posteriors(self, study: Study | TableSource | None) -> StudentPosteriors:
        if study is None:
            return self._model.posteriors
        return extend_posteriors(self._model.posteriors, self._convert_to_study(study))


def get_fitted_model(fit: Fit) -> FittedModel:
    """Return the internal record of `fit`, for the package's own use."""
    return fit._model
