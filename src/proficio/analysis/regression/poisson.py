"""Poisson regression with the log link, for counts and other nonnegative outcomes."""

from typing import override

import numpy as np
from scipy import special

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.glm import GeneralizedLinearEstimator
from proficio.analysis.regression.m_estimator import EncodedOutcome
from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats, Mask
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.weighting import InestimableError


class PoissonEstimator(GeneralizedLinearEstimator):
    """The loss is half the deviance. Design-based errors do not assume a Poisson variance."""

    title = "Poisson regression"
    aliases = ("quasipoisson",)
    r_squared_name = "Deviance R-squared"
    has_rate_ratios = True
    max_mean = np.inf

    @classmethod
    @override
    def encode_outcome(
        cls, variable: AnalysisVariable, options: SurveyRegressionOptions, is_usable: Mask
    ) -> EncodedOutcome:
        minimum = min(values[is_usable].min(initial=0) for values in variable.to_floats())
        if minimum < 0:
            raise ProficioError(
                f"family='poisson' needs an outcome of 0 or more, but {variable.name!r} has the "
                f"value {minimum:g}. Declare missing codes, or exclude the rows with study.subset."
            )
        return EncodedOutcome(variable)

    @staticmethod
    @override
    def compute_mean(predictor: Floats) -> Floats:
        return np.exp(predictor)

    @staticmethod
    @override
    def compute_link(mean: Floats) -> Floats:
        return np.log(mean)

    @classmethod
    @override
    def compute_loglik(
        cls, predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> Floats:
        return outcome_weight * predictor - total_weight * np.exp(predictor)

    @staticmethod
    @override
    def differentiate_loglik(
        predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> tuple[Floats, Floats]:
        expected_weight = total_weight * np.exp(predictor)
        return outcome_weight - expected_weight, expected_weight

    @override
    def compute_minority_share(self, outcomes: Floats) -> float:
        return float(((outcomes > 0) @ self.shares).mean())

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        rates = np.exp(self.compute_predictor(parameters))
        return special.kl_div(outcome, self.matrix.exposure * rates)

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        return special.kl_div(outcome, self.matrix.exposure * self._compute_mean_rate(outcome))

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        mean = self._compute_mean_rate(outcome)
        if mean == 0:
            raise InestimableError("the outcome is 0 in every row")
        if not start.any():
            # Start at the projection of the constant log mean, so that any unit converges.
            start = np.log(mean) * (self.shares @ self.matrix.basis)
        return super().fit_parameters(outcome, start)

    def _compute_mean_rate(self, outcome: Floats) -> float:
        return float(self.shares @ outcome / (self.shares * self.matrix.exposure).sum())
