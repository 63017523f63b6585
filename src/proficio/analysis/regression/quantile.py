"""Weighted quantile regression."""

from collections.abc import Iterator
from functools import cached_property
from numbers import Real
from typing import override

import numpy as np
from scipy import special

from proficio.analysis.regression.m_estimator import CoefficientChanges, MEstimator, RegressionFit
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Mask
from proficio.options.analysis import SurveyRegressionOptions
from proficio.runtime.progress import report_progress
from proficio.survey.weighting import InestimableError, ReplicatedWeights
lazy from proficio.analysis.descriptive.weighted_quantiles import compute_weighted_quantiles
lazy from proficio.analysis.regression.cross_products import find_undetermined_terms
lazy from proficio.analysis.regression.quantile_solver import (
    fit_quantile_plane,
    refit_quantile_plane,
)

_MEDIAN = 0.5
_PROBE_REPLICATES = 4
_ACTIVE_ROWS_PER_CHANGE = 4  # in units of the root of the cell count; chosen by timing
_RESIDUAL_TOLERANCE = 1e-8  # standardised residuals below this are 0 but for the solver's error
_CRITICAL_VALUE = 1.96  # in Hall and Sheather's bandwidth, for 95% intervals
_MAX_BANDWIDTH_SHARE = 0.95  # of the probability beyond the quantile


class QuantileEstimator(MEstimator):
    """The loss is Koenker and Bassett's check function, and linearised errors are Powell's."""

    title = "Quantile regression"
    has_outcome_unit = True
    option_names = ("quantile",)

    @classmethod
    @override
    def validate_options(cls, options: SurveyRegressionOptions) -> None:
        super().validate_options(options)
        quantile = options.quantile
        if quantile is not None and not (isinstance(quantile, Real) and 0 < float(quantile) < 1):
            raise ProficioError(f"quantile must be between 0 and 1, such as 0.9; got {quantile!r}.")

    @classmethod
    @override
    def format_title(cls, options: SurveyRegressionOptions) -> str:
        return f"{cls.title} at {_get_probability(options):g}"

    @property
    def probability(self) -> float:
        return _get_probability(self.options)

    @property
    @override
    def kurtosis(self) -> float:
        # The density at the quantile is estimated from few rows. This was fitted by simulation.
        return 3.5 / (self.probability * (1 - self.probability))

    @override
    def compute_minority_share(self, outcomes: Floats) -> float:
        return min(self.probability, 1 - self.probability)

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        return self._compute_check_loss(outcome - self.matrix.basis @ parameters)

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        return self._compute_check_loss(
            outcome - self._compute_quantiles(outcome, self.probability)
        )

    @override
    def compute_scores(self, outcome: Floats, parameters: Floats) -> Floats:
        residuals, _ = self._standardize_residuals(outcome, parameters)
        scores = (
            self.matrix.basis * (self.probability - (residuals < -_RESIDUAL_TOLERANCE))[:, None]
        )
        # The loss has a corner at the fit, so these subgradients need not average to 0.
        return scores - self.shares @ scores

    @override
    def compute_hessian(self, outcome: Floats, parameters: Floats) -> Floats:
        """Return Powell's estimate, with a normal kernel of Hall and Sheather's bandwidth."""
        basis, probability = self.matrix.basis, self.probability
        residuals, scale = self._standardize_residuals(outcome, parameters)
        deviate = special.ndtri(probability)
        factor = 1.5 * (_CRITICAL_VALUE * _compute_normal_density(deviate)) ** 2
        half_width = (self.shares @ self.shares * factor / (2 * deviate**2 + 1)) ** (1 / 3)
        half_width = min(half_width, _MAX_BANDWIDTH_SHARE * min(probability, 1 - probability))
        low, high = self._compute_quantiles(
            residuals, probability - half_width, probability + half_width
        )
        bandwidth = (high - low) / np.sqrt(12)  # the SD of a uniform kernel from low to high
        if bandwidth <= _RESIDUAL_TOLERANCE:
            return np.full((len(parameters), len(parameters)), np.nan)
        density = _compute_normal_density(residuals / bandwidth) / (bandwidth * scale)
        return basis.T @ (basis * (self.shares * density)[:, None])

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        least_squares, scale = self._fit_least_squares(outcome)
        residuals = (outcome - self.matrix.basis @ least_squares) / scale
        step = fit_quantile_plane(self.probability, self.matrix.basis, residuals, self.shares)
        if not np.isfinite(step).all():
            raise InestimableError("the quantile regression did not converge")
        return least_squares + scale * step

    @override
    def refit_replicates(
        self, outcome: Floats, parameters: Floats, weights: ReplicatedWeights
    ) -> CoefficientChanges:
        residuals, scale = self._standardize_residuals(outcome, parameters)
        basis, batches = self.matrix.basis, weights.iterate_replicate_batches()
        changes = refit_quantile_plane(
            self.probability, basis, residuals, batches, self._active_count
        )
        return CoefficientChanges.from_changes(scale * changes @ self.matrix.transform.T)

    @override
    def perturb_coefficients(self, outcome: Floats, parameters: Floats) -> CoefficientChanges:
        changes, is_undetermined = super().perturb_coefficients(outcome, parameters)
        return CoefficientChanges(changes, is_undetermined | self._is_undetermined)

    @override
    def estimate_coefficients(
        self, outcomes: Floats, perturbed_count: int
    ) -> Iterator[RegressionFit]:
        fits = super().estimate_coefficients(outcomes, perturbed_count)
        for index in range(len(outcomes)):
            report_progress(self.title, index, len(outcomes))
            yield next(fits)

    @cached_property
    def _active_count(self) -> int:
        """How many rows a refit keeps at first. Larger changes in weight move the plane further."""
        assert isinstance(self.weights, ReplicatedWeights)
        probe = next(self.weights.iterate_replicate_batches())[:_PROBE_REPLICATES]
        change = np.sqrt(np.mean((probe / self.weights.full_weights - 1) ** 2))
        basis, factor = self.matrix.basis, max(_ACTIVE_ROWS_PER_CHANGE * change, 1)
        return int(factor * np.sqrt(basis.size)) + 2 * basis.shape[1]

    @cached_property
    def _is_undetermined(self) -> Mask | bool:
        """The solver returns some solution even for a term whose rows a replicate lacks."""
        if isinstance(self.weights, ReplicatedWeights):
            return find_undetermined_terms(self.matrix, self.weights)
        return False

    def _compute_check_loss(self, residuals: Floats) -> Floats:
        return residuals * (self.probability - (residuals < 0))

    def _compute_quantiles(self, values: Floats, *probabilities: float) -> Floats:
        order = np.argsort(values)
        return compute_weighted_quantiles(
            values[order], self.shares[order], np.array(probabilities)
        )

    def _fit_least_squares(self, outcome: Floats) -> tuple[Floats, float]:
        """Return the least squares parameters, and the residual SD, which is the solver's unit."""
        basis = self.matrix.basis
        parameters = basis.T @ (self.shares * outcome)
        residual_sd = float(np.sqrt(self.shares @ (outcome - basis @ parameters) ** 2))
        return parameters, residual_sd if residual_sd > 0 else 1.0

    def _standardize_residuals(self, outcome: Floats, parameters: Floats) -> tuple[Floats, float]:
        _, scale = self._fit_least_squares(outcome)
        return (outcome - self.matrix.basis @ parameters) / scale, scale


def _get_probability(options: SurveyRegressionOptions) -> float:
    return _MEDIAN if options.quantile is None else float(options.quantile)


def _compute_normal_density(x: Floats) -> Floats:
    return np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi)
