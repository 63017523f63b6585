"""Logit and probit regression by weighted maximum likelihood."""

from abc import abstractmethod
from typing import ClassVar, override

import numpy as np
from scipy import special

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.glm import GeneralizedLinearEstimator
from proficio.analysis.regression.m_estimator import EncodedOutcome
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Mask
from proficio.options.analysis import SurveyRegressionOptions
from proficio.survey.weighting import InestimableError

# Beyond these, the tail probability underflows.
_MAX_LOGIT_PREDICTOR, _MAX_PROBIT_PREDICTOR = 700, 35


class BinaryEstimator(GeneralizedLinearEstimator):
    """The loss is the negative Bernoulli log-likelihood. Subclasses give a symmetric link."""

    max_mean = 1.0
    latent_variance: ClassVar[float]  # of the distribution whose CDF is the inverse link

    @staticmethod
    @abstractmethod
    def compute_log_probability(predictor: Floats) -> Floats:
        """Return the log probability of a success, given the linear predictor."""

    @staticmethod
    @abstractmethod
    def evaluate_success(predictor: Floats) -> tuple[Floats, Floats, Floats]:
        """Return `compute_log_probability` with its first and negative second derivative.

        It overwrites `predictor`, and is constant where the probability would underflow.
        """

    @classmethod
    @override
    def compute_loglik(
        cls, predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> Floats:
        successes = outcome_weight * cls.compute_log_probability(predictor)
        return successes + (total_weight - outcome_weight) * cls.compute_log_probability(-predictor)

    @classmethod
    @override
    def encode_outcome(
        cls, variable: AnalysisVariable, options: SurveyRegressionOptions, is_usable: Mask
    ) -> EncodedOutcome:
        """Accept numbers from 0 to 1. Of any two other values, the second counts as 1."""
        if variable.is_numeric and not any(
            ((values < 0) | (values > 1)).any() for values in variable.to_floats()
        ):
            return EncodedOutcome(variable)
        codes, values = variable.categories
        if len(values) != 2:
            raise ProficioError(
                f"The outcome {variable.name!r} must have two values, but has "
                f"{format_values(values, 4)}. Write a comparison, as in "
                f"'{variable.name} >= 500 ~ ...', or use the family 'ordinal' or 'multinomial'."
            )
        failure, success = labels = [str(value) for value in values]
        note = f"Models {variable.name} {success} against {failure}."
        return EncodedOutcome(variable.with_codes(codes), labels, [note])

    @override
    def compute_minority_share(self, outcomes: Floats) -> float:
        success_share = float((outcomes @ self.shares).mean())
        return min(success_share, 1 - success_share)

    @override
    def compute_losses(self, outcome: Floats, parameters: Floats) -> Floats:
        return -self.compute_loglik(self.compute_predictor(parameters), 1.0, outcome)

    @override
    def compute_null_losses(self, outcome: Floats) -> Floats:
        mean = self.shares @ outcome
        return -(outcome * np.log(mean) + (1 - outcome) * np.log1p(-mean))

    @override
    def fit_parameters(self, outcome: Floats, start: Floats) -> Floats:
        if outcome.min() == outcome.max():
            raise InestimableError("the outcome does not vary")
        return super().fit_parameters(outcome, start)


class LogitEstimator(BinaryEstimator):
    """The logistic link."""

    title = "Logistic regression"
    aliases = ("logistic", "binomial")
    has_odds_ratios = True
    latent_variance = np.pi**2 / 3

    @staticmethod
    @override
    def compute_mean(predictor: Floats) -> Floats:
        values = np.negative(predictor)
        np.exp(values, out=values)
        values += 1
        return np.reciprocal(values, out=values)

    @staticmethod
    @override
    def compute_link(mean: Floats) -> Floats:
        return special.logit(mean)

    @staticmethod
    @override
    def compute_log_probability(predictor: Floats) -> Floats:
        # Several times faster than `special.log_expit`, which is not vectorised.
        return np.minimum(predictor, 0) - np.log1p(np.exp(-np.abs(predictor)))

    @staticmethod
    @override
    def evaluate_success(predictor: Floats) -> tuple[Floats, Floats, Floats]:
        clipped = np.maximum(predictor, -_MAX_LOGIT_PREDICTOR, out=predictor)
        probability = LogitEstimator.compute_mean(clipped)
        complement = np.subtract(1, probability, out=predictor)
        return (
            np.log(probability),
            complement,
            np.multiply(probability, complement, out=probability),
        )

    @staticmethod
    @override
    def differentiate_loglik(
        predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> tuple[Floats, Floats]:
        probability = LogitEstimator.compute_mean(predictor)
        expected_weight = total_weight * probability
        complement = np.subtract(1, probability, out=probability)
        return outcome_weight - expected_weight, expected_weight * complement


class ProbitEstimator(BinaryEstimator):
    """The normal link."""

    title = "Probit regression"
    latent_variance = 1.0

    @staticmethod
    @override
    def compute_mean(predictor: Floats) -> Floats:
        return special.ndtr(predictor)

    @staticmethod
    @override
    def compute_link(mean: Floats) -> Floats:
        return special.ndtri(mean)

    @staticmethod
    @override
    def compute_log_probability(predictor: Floats) -> Floats:
        return special.log_ndtr(predictor)

    @staticmethod
    @override
    def evaluate_success(predictor: Floats) -> tuple[Floats, Floats, Floats]:
        clipped = predictor.clip(-_MAX_PROBIT_PREDICTOR, _MAX_PROBIT_PREDICTOR, out=predictor)
        probability = special.ndtr(clipped)
        hazard = np.exp(-0.5 * clipped**2) / (np.sqrt(2 * np.pi) * probability)
        return np.log(probability), hazard, hazard * (hazard + clipped)

    @classmethod
    @override
    def compute_slope(cls, predictor: Floats, outcome: Floats) -> Floats:
        # From the side on which the probability is smaller, so that it keeps its precision.
        signs = np.copysign(1.0, predictor)
        distance = np.abs(predictor).clip(max=_MAX_PROBIT_PREDICTOR)
        tail = special.ndtr(-distance)
        residual = outcome - (signs > 0) + signs * tail
        return residual * np.exp(-0.5 * distance**2) / (np.sqrt(2 * np.pi) * tail * (1 - tail))

    @staticmethod
    @override
    def differentiate_loglik(
        predictor: Floats, total_weight: Floats | float, outcome_weight: Floats
    ) -> tuple[Floats, Floats]:
        clipped = np.clip(predictor, -_MAX_PROBIT_PREDICTOR, _MAX_PROBIT_PREDICTOR)
        # Both probabilities come from the smaller one, which keeps its precision.
        tail = special.ndtr(-np.abs(clipped))
        density = np.exp(-0.5 * clipped**2) / np.sqrt(2 * np.pi)
        success_hazard = density / np.where(predictor < 0, tail, 1 - tail)
        failure_hazard = density / np.where(predictor < 0, 1 - tail, tail)
        success_slope = outcome_weight * success_hazard
        failure_slope = (total_weight - outcome_weight) * failure_hazard
        curvature = success_slope * (success_hazard + clipped)
        curvature += failure_slope * (failure_hazard - clipped)
        return success_slope - failure_slope, curvature
