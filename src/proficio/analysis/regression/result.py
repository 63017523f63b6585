"""The result of a regression."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd

from proficio.analysis.engine.estimates import Estimates, convert_estimates
from proficio.analysis.engine.replay import record_call
from proficio.analysis.engine.request import OUTCOME_KEY, RESERVED_COLUMNS
from proficio.analysis.engine.variables import VariableNames
from proficio.analysis.regression.coefficients import ModelCoefficients
from proficio.analysis.regression.families import REGRESSION_FAMILIES
from proficio.analysis.regression.model import R_SQUARED_TERM, RegressionModel
from proficio.analysis.regression.outcomes import label_tasks
from proficio.analysis.runner import run_analysis
from proficio.errors import ProficioError, format_values
from proficio.names import as_tuple
from proficio.options.analysis import InferenceOptions
lazy from proficio.analysis.regression.margins import (
    AveragePredictions,
    MarginalEffects,
    Margins,
    PredictionPoints,
    find_predictor,
)
lazy from proficio.reporting.ratio_result import RatioResult


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class RegressionResult(ModelCoefficients):
    """A regression's coefficients, as `regress` returns them.

    Attributes:
        family: The regression family.
        formula: The model.
        absorbed: The variables whose fixed effects were absorbed.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"hours": [1, 2, 3, 4, 5], "score": [2, 1, 4, 3, 5]})
        >>> result = pf.regress("score ~ hours", study)
        >>> result.n, round(result.r_squared, 2)
        (5, 0.64)
    """

    absorbed: tuple[str, ...]
    _models: dict[str, RegressionModel]  # by outcome
    _with_r_squared: Estimates  # has R-squared as a further term

    @property
    def _model(self) -> RegressionModel:
        """The first outcome's model. The others have the same predictors and options."""
        return next(iter(self._models.values()))

    @property
    def _outcome_keys(self) -> tuple[str, ...]:
        return (OUTCOME_KEY,) if len(self._models) > 1 else ()

    @cached_property
    def explained(self) -> Estimates:
        """R-squared, or the pseudo R-squared, of each group with its standard error."""
        source = self._with_r_squared
        indices = np.flatnonzero(source.rows["term"].to_numpy() == R_SQUARED_TERM)
        rows = source.rows[[*source.by, *self._outcome_keys, "n", "weighted_n", "note"]].take(
            indices
        )
        return convert_estimates(
            source,
            Estimates,
            title=f"{self.title}: R-squared",
            statistic="R-squared",
            statistic_keys=self._outcome_keys,
            rows=rows.reset_index(drop=True),
            pooled=source.pooled.select_estimates(indices),
            has_tests=False,
            request=None,
        )

    @property
    def r_squared(self) -> float | pd.Series:
        """R-squared, as a Series if there are groups or several outcomes.

        It is McFadden's for binary and categorical outcomes, the explained share of the deviance
        for Poisson models, and Koenker and Machado's for quantiles.
        """
        table = self.explained.table()
        if keys := self.explained.keys:
            return table.set_index(keys)["estimate"]
        return float(table["estimate"][0])

    @property
    def n(self) -> int:
        """The number of rows used, over all groups; with several outcomes, the largest."""
        rows = self.explained.rows
        return int(
            rows["n"].groupby(rows[OUTCOME_KEY]).sum().max()
            if self._outcome_keys
            else rows["n"].sum()
        )

    @property
    def thresholds(self) -> tuple[str, ...]:
        """The terms of an ordinal model's thresholds, such as `low|middle`."""
        labels = list(self._model.outcome.labels)
        return tuple(REGRESSION_FAMILIES[self.family].list_thresholds(labels))

    def rate_ratios(self, level: float = InferenceOptions.level) -> RatioResult:
        """Exponentiate the coefficients of a Poisson regression.

        Args:
            level: The confidence level.

        Returns:
            The rate ratios, with delta-method errors and the exponentials of the intervals.

        Raises:
            ProficioError: If the family is not `poisson`.
        """
        if not REGRESSION_FAMILIES[self.family].has_rate_ratios:
            raise ProficioError(f"Rate ratios need family='poisson'; got {self.family!r}.")
        return self._exponentiate_coefficients("rate ratios", level)

    @record_call
    def compute_marginal_effects(self, variables: VariableNames | None = None) -> Estimates:
        """Average each predictor's effect on the prediction over the rows.

        A number's effect is the derivative, through all its terms. That of a level, or of a
        variable with the values 0 and 1, is the change from the reference level.

        Args:
            variables: The predictors; by default all.

        Returns:
            The effects in the outcome's unit, or on probabilities from 0 to 1, with the key `term`.
            Ordinal and multinomial models also have the key `category`.

        Raises:
            ProficioError: If a variable is not a predictor, or the model has none.

        Examples:
            >>> import proficio as pf
            >>> study = pf.Study({"x": [1, 2, 3, 4, 5], "y": [1, 4, 9, 16, 25]})
            >>> effects = pf.regress("y ~ x + I(x ** 2)", study).compute_marginal_effects()
            >>> effects.table()[["term", "estimate"]].round(2)
              term  estimate
            0    x       6.0
        """
        names = None
        if variables is not None:
            listed = as_tuple(variables)
            names = frozenset(find_predictor(self._model, name, "variables") for name in listed)
        margins = MarginalEffects(self._model, names)
        return self._run_margins(margins, "Average marginal effects", ("term",), has_tests=True)

    @record_call
    def predict(self, at: PredictionPoints | None = None) -> Estimates:
        """Average the predictions over the rows, with some predictors set to given values.

        Args:
            at: The values by predictor, which are crossed, as in `{"escs": [-1, 0, 1]}`. A name,
                or a list of names, stands for all their values. A frame lists the combinations
                itself. The other predictors keep each row's own values.

        Returns:
            The predicted means or probabilities, with a key for each predictor in `at`. Ordinal
            and multinomial models also have the key `category`.

        Raises:
            ProficioError: If a variable is not a predictor, or lacks one of the values.

        Examples:
            >>> import proficio as pf
            >>> study = pf.Study({"hours": [1, 2, 3, 4, 5], "score": [2, 1, 4, 3, 5]})
            >>> predictions = pf.regress("score ~ hours", study).predict({"hours": [0, 5]})
            >>> predictions.table()[["hours", "estimate"]].round(2)
               hours  estimate
            0      0       0.6
            1      5       4.6
        """
        margins = AveragePredictions.from_points(self._model, at)
        reserved = {*RESERVED_COLUMNS, "category", "term"}
        key_names = tuple(f"at_{name}" if name in reserved else name for name in margins.names)
        return self._run_margins(margins, "Average predictions", key_names, has_tests=False)

    def _run_margins(
        self, margins: Margins, statistic: str, key_names: tuple[str, ...], *, has_tests: bool
    ) -> Estimates:
        request = self.sources[0].request
        if REGRESSION_FAMILIES[self.family].predicts_categories:
            key_names = ("category", *key_names)
        tasks = {
            name: replace(task, compute=replace(margins, model=model).estimate_group)
            for task, (name, model) in zip(request.tasks, self._models.items(), strict=True)
        }
        labelled_tasks, key_names = label_tasks(tasks, key_names)
        title = REGRESSION_FAMILIES[self.family].format_title(self._model.options)
        return run_analysis(
            replace(request, tasks=labelled_tasks, key_names=key_names),
            statistic=statistic,
            subject=f": {self.formula}",
            has_tests=has_tests,
            notes=[f"Model: {title}.", *self.notes],
        )

    @override
    def _is_coefficient(self, term: str) -> bool:
        return not any(term == name or term.startswith(f"{name} (") for name in self.thresholds)

    def get_display_table(self) -> pd.DataFrame:
        footnote_columns = ["weighted_n"] if self.explained.keys else ["n", "weighted_n"]
        return super().get_display_table().drop(columns=footnote_columns)

    def format_footnotes(self) -> list[str]:
        table = self.explained.table()
        name = REGRESSION_FAMILIES[self.family].r_squared_name
        if self.explained.keys:
            pairs = zip(self.explained.labels, table["estimate"], strict=True)
            summary = f"{name}: {format_values(f'{group} {value:z.3f}' for group, value in pairs)}."
        else:
            row = table.iloc[0]
            summary = f"n {row.n:,}, weighted n {row.weighted_n:,.1f}. {name} {row.estimate:z.4f}."
        return [summary, *super().format_footnotes()]


def build_regression_result(
    estimates: Estimates,
    models: dict[str, RegressionModel],
    formula: str,
    absorbed: tuple[str, ...],
) -> RegressionResult:
    """Separate the coefficients in `estimates` from the term `R_SQUARED_TERM`."""
    indices = np.flatnonzero(estimates.rows["term"].to_numpy() != R_SQUARED_TERM)
    return convert_estimates(
        estimates,
        RegressionResult,
        rows=estimates.rows.take(indices).reset_index(drop=True),
        pooled=estimates.pooled.select_estimates(indices),
        family=next(iter(models.values())).options.family,
        formula=formula,
        absorbed=absorbed,
        _models=models,
        _with_r_squared=estimates,
    )
