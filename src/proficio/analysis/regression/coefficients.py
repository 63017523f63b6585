"""What the results of `regress` and `multilevel` share."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import override

import numpy as np

from proficio.analysis.engine.contrasts import format_labels
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.replay import record_call
from proficio.analysis.regression.families import REGRESSION_FAMILIES
from proficio.errors import ProficioError, format_values
from proficio.options.analysis import AdjustmentMethod, InferenceOptions, RegressionFamilyName
lazy from proficio.analysis.cross_study.combination import combine
lazy from proficio.reporting.ratio_result import RatioResult

MAX_EXPONENT = 700  # larger arguments make np.exp overflow


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ModelCoefficients(Estimates):
    """A model's estimates, with the key `term`.

    Attributes:
        family: The regression family.
        formula: The model.
    """

    family: RegressionFamilyName
    formula: str

    @override
    def compare(
        self,
        first: Hashable = None,
        second: Hashable = None,
        *,
        on: str | None = None,
        against: Hashable = None,
        adjust: AdjustmentMethod | None = None,
    ) -> Estimates:
        """Subtract another model's coefficients, or take differences as `Estimates.compare` does.

        Args:
            first: Another model, which is subtracted from this one in the terms that both have.
                Models on the same or overlapping rows get their covariance. Otherwise the value
                to subtract from, or the name of a key column.
            second: The value to subtract.
            on: The key column.
            against: The value that every other is compared with.
            adjust: A correction for multiple comparisons.

        Returns:
            The differences.

        Raises:
            ProficioError: If a column or value is unknown, the arguments conflict, or the models
                differ in their family or variance estimator.
        """
        if not isinstance(first, Estimates):
            return super().compare(first, second, on=on, against=against, adjust=adjust)
        if any(each is not None for each in (second, on, against)):
            raise ProficioError("To compare two models, pass only the other model and adjust=.")
        differences = _subtract_models(self, first)
        return differences.adjust(adjust) if adjust else differences

    def odds_ratios(self, level: float = InferenceOptions.level) -> RatioResult:
        """Exponentiate the coefficients of a logit, ordinal or multinomial model.

        Args:
            level: The confidence level.

        Returns:
            The odds ratios, with delta-method errors and the exponentials of the intervals.

        Raises:
            ProficioError: If the family has no odds ratios.
        """
        if not REGRESSION_FAMILIES[self.family].has_odds_ratios:
            raise ProficioError(
                "Odds ratios need a logistic regression: family='logit', 'ordinal' or "
                f"'multinomial'; got {self.family!r}."
            )
        return self._exponentiate_coefficients("odds ratios", level)

    def _is_coefficient(self, term: str) -> bool:
        """Return whether `term` multiplies a column, unlike a threshold or a variance."""
        return True

    @override
    def _is_slope(self, term: str) -> bool:
        return super()._is_slope(term) and self._is_coefficient(term)

    def _exponentiate_coefficients(self, name: str, level: float) -> RatioResult:
        columns = [*self.keys, "estimate", "se", "dof", "p", "ci_low", "ci_high", "n"]
        table = self.table(level)[columns]
        table = table[table["term"].map(self._is_coefficient)].reset_index(drop=True)
        for column in ("estimate", "ci_low", "ci_high"):
            table[column] = np.exp(table[column].clip(upper=MAX_EXPONENT))
        table["se"] *= table["estimate"]
        return RatioResult(
            f"{self.title}: {name}", table, self.format_footnotes(), source=self, ratio_name=name
        )


@record_call
def _subtract_models(model: ModelCoefficients, other: Estimates) -> Estimates:
    if model.family == "quantile" == getattr(other, "family", None):
        other = replace(other, statistic=model.statistic)  # any two quantiles share a unit
    both = combine({"first": model, "second": other}, "model")
    # As a key of the statistic, the models count their common rows once.
    both = replace(both, by=both.by[1:], statistic_keys=("model", *both.statistic_keys))
    differences = both.compare("first", "second", on="model")
    notes = differences.notes
    keys = both.rows[[key for key in both.keys if key != "model"]]
    if unmatched := format_labels(keys[~keys.duplicated(keep=False)], " "):
        notes += (f"Left out, since only one model has them: {format_values(unmatched)}.",)
    return replace(differences, title=f"{model.title}, minus {other.title}", notes=notes)
