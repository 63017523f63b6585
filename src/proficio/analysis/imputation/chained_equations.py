"""Multiple imputation of several variables by chained equations, on arrays.

Each imputation fits its models under one Bayesian bootstrap of the clusters, so that the
imputations vary with the uncertainty of the coefficients as well as with the residuals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from proficio.analysis.imputation.conditional_draws import (
    ConditionalRegression,
    LinearRegression,
    MultinomialRegression,
)
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.grouped import sum_by_group

MIN_OBSERVED_ROWS = 10
_CYCLE_COUNT = 5  # after the first pass, which is exact for a monotone pattern of missing values
_MIN_BOOTSTRAP_CLUSTERS = 20
_MIN_ROWS_PER_COLUMN = 5
# A row has the auxiliary variables if it has this share of the incomplete ones. A column predicts
# a set of rows if this share of them has it.
_MIN_OBSERVED_SHARE = 0.75
_FOLD_COUNT = 4
_MEAN_PRIOR_ROWS = 3  # shrinks the mean of a cluster with few observed rows


@dataclass(frozen=True)
class IncompleteVariable:
    """A variable to impute.

    Attributes:
        values: Numbers, or category indices from 0, with NaN where missing; shape (row_count,).
        is_categorical: Whether `values` are category indices.
        scores: The PVs, shape (imputation_count, row_count, scale_count).
    """

    values: Floats
    is_categorical: bool
    scores: Floats

    @cached_property
    def is_missing(self) -> Mask:
        return np.isnan(self.values)

    @cached_property
    def _levels(self) -> Floats:
        return np.unique(self.values[~self.is_missing])

    def encode_values(self, values: Floats) -> Floats:
        """Return `values` of this variable as predictors: one column, or indicators."""
        if not self.is_categorical:
            return values[:, None]
        levels = self._levels[1:]
        return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == levels)


@dataclass(frozen=True)
class ImputationSample:
    """The rows that share imputation models.

    Attributes:
        auxiliary: Other variables' columns in order of precedence, with NaN where missing.
        weights: The sampling weights, without NaN.
        clusters: Each row's school from 0, or None.
        strata: Each row's stratum from 0, or None.
    """

    auxiliary: Floats
    weights: Floats
    clusters: Ints | None
    strata: Ints | None

    @property
    def levels(self) -> list[Ints]:
        return [units for units in (self.clusters, self.strata) if units is not None]


def impute_variables(
    variables: Sequence[IncompleteVariable],
    sample: ImputationSample,
    generators: Sequence[np.random.Generator],
) -> Iterator[Floats]:
    """Yield the completed values for each generator, shape (variable_count, row_count).

    A variable with too few observed rows stays as it is.
    """
    order = [
        index
        for index in np.argsort([each.is_missing.sum() for each in variables], kind="stable")
        if np.count_nonzero(sample.weights[~variables[index].is_missing]) >= MIN_OBSERVED_ROWS
    ]
    blocks = [variables[index].encode_values(variables[index].values) for index in order]
    encoded = np.hstack([np.zeros((len(sample.weights), 0)), *blocks])
    owners = np.repeat(order, [block.shape[1] for block in blocks])  # of the columns of `encoded`
    models = {
        index: _VariableModel(variables[index], sample, encoded, is_other=owners != index)
        for index in order
        if variables[index].is_missing.any()
    }
    units = sample.clusters
    if units is None or units.max() < _MIN_BOOTSTRAP_CLUSTERS:
        units = np.arange(len(sample.weights))
    for number, generator in enumerate(generators):
        weights = sample.weights * generator.exponential(size=units.max() + 1)[units]
        for model in models.values():
            model.start_imputation(number, weights)
        completed, current = np.array([each.values for each in variables]), encoded.copy()
        is_complete = ~np.isin(owners, list(models))
        for _ in range(1 + (_CYCLE_COUNT if len(models) > 1 else 0)):
            for index, model in models.items():
                rows, is_target = model.variable.is_missing, owners == index
                completed[index, rows] = draws = model.draw_values(current, is_complete, generator)
                current[np.ix_(rows, is_target)] = model.variable.encode_values(draws)
                is_complete |= is_target
        yield completed


class _VariableModel:
    """One variable's model. Its units are schools if it is constant within them, else rows.

    Args:
        variable: The variable to impute.
        sample: The design and the auxiliary variables.
        encoded: The columns of all variables to impute, with NaN where missing.
        is_other: The columns of `encoded` that belong to the other variables.
    """

    def __init__(
        self,
        variable: IncompleteVariable,
        sample: ImputationSample,
        encoded: Floats,
        is_other: Mask,
    ) -> None:
        self.variable, self._sample, self._is_other = variable, sample, is_other
        self._lacks_scores = np.isnan(variable.scores).any(axis=0)
        self._clusters = _find_constant_clusters(variable, sample.clusters)
        self._values = self._average_units(variable.values[:, None])[:, 0].round(12)
        log_weights = np.log(np.where(sample.weights > 0, sample.weights, np.nan))
        design = [_fill_columns(log_weights[:, None])]
        if self._clusters is None:
            design += [_average_other_folds(encoded[:, ~is_other], each) for each in sample.levels]
        columns = _PredictorColumns(
            others=self._average_units(encoded[:, is_other]),
            is_changing=self._sum_units(np.isnan(encoded[:, is_other]).sum(axis=1, dtype=float))
            > 0,
            scores=self._build_score_columns(0),
            design=self._average_units(np.hstack(design)),
        )
        auxiliary, is_missing = self._average_units(sample.auxiliary), np.isnan(self._values)
        is_observed = ~is_missing & (self._sum_units(sample.weights) > 0)
        self._matrices = [
            _ModelMatrix(columns, auxiliary[:, kept], fitted, predicted)
            for fitted, predicted, kept in _split_by_availability(
                auxiliary, is_observed, is_missing
            )
        ]
        self._regressions: list[ConditionalRegression] = []

    def start_imputation(self, number: int, weights: Floats) -> None:
        """Set the PVs to those of imputation `number`, and the rows' weights to `weights`."""
        scores, weights = self._build_score_columns(number), self._sum_units(weights)
        regression = MultinomialRegression if self.variable.is_categorical else LinearRegression
        self._regressions = []
        for matrix in self._matrices:
            matrix.set_scores(scores)
            rows = matrix.fitted_rows
            self._regressions.append(
                regression(matrix.values, self._values[rows], weights[rows], matrix.constant_count)
            )

    def draw_values(
        self, encoded: Floats, is_complete: Mask, generator: np.random.Generator
    ) -> Floats:
        """Return the values of the missing rows, given the complete columns of `encoded`."""
        values, encoded = self._values.copy(), self._average_units(encoded)
        for matrix, regression in zip(self._matrices, self._regressions, strict=True):
            others = encoded[matrix.changing_rows][:, self._is_other]
            is_used = matrix.set_others(others, is_complete[self._is_other])
            values[matrix.predicted_rows] = regression.draw_values(is_used, generator)
        row_values = values if self._clusters is None else values[self._clusters]
        return row_values[self.variable.is_missing]

    def _build_score_columns(self, number: int) -> Floats:
        scores = _fill_columns(np.where(self._lacks_scores, np.nan, self.variable.scores[number]))
        means = (_average_rows(scores, units)[units] for units in self._sample.levels)
        return self._average_units(np.hstack([scores, *means]))

    def _average_units(self, columns: Floats) -> Floats:
        return columns if self._clusters is None else _average_rows(columns, self._clusters)

    def _sum_units(self, values: Floats) -> Floats:
        return values if self._clusters is None else np.bincount(self._clusters, values)


@dataclass(frozen=True, kw_only=True)
class _PredictorColumns:
    """A variable's predictors, other than the auxiliary ones, in order of precedence.

    Attributes:
        others: The other variables to impute, with NaN where missing.
        is_changing: The rows in which those are imputed.
        scores: The first PVs, and their means in the school and stratum.
        design: The log weight, and the variable's means in the school and stratum.
    """

    others: Floats
    is_changing: Mask
    scores: Floats
    design: Floats


class _ModelMatrix:
    """The standardised predictors of one regression, which all imputations and cycles reuse.

    Attributes:
        values: The intercept, and as many columns as the fitted rows support. Its rows are
            `fitted_rows`, of which the first `constant_count` have no imputed predictor, and then
            `predicted_rows`.
        changing_rows: All but the first `constant_count` rows.
    """

    def __init__(
        self, columns: _PredictorColumns, auxiliary: Floats, fitted: Mask, predicted: Mask
    ) -> None:
        constant_rows = np.flatnonzero(fitted & ~columns.is_changing)
        self.constant_count = len(constant_rows)
        self.fitted_rows = np.append(constant_rows, np.flatnonzero(fitted & columns.is_changing))
        self.predicted_rows = np.flatnonzero(predicted)
        self._rows = np.append(self.fitted_rows, self.predicted_rows)
        self.changing_rows = self._rows[self.constant_count :]

        blocks = [columns.others, columns.scores, columns.design, _fill_columns(auxiliary)]
        matrix = np.hstack(blocks)[self._rows]
        means, sds = _compute_moments(matrix[: len(self.fitted_rows)])
        kept = np.flatnonzero(sds > 1e-9 * np.abs(means))
        kept = kept[: len(self.fitted_rows) // _MIN_ROWS_PER_COLUMN]
        self._sources, self._means, self._sds = kept, means[kept], sds[kept]
        self._other_count = columns.others.shape[1]
        self._others_stop, self._scores_stop = np.searchsorted(
            kept, np.cumsum([self._other_count, columns.scores.shape[1]])
        )
        self.values = np.ones((len(matrix), 1 + len(kept)), np.float32)
        self._set_columns(matrix, slice(0, len(kept)))

    def set_scores(self, scores: Floats) -> None:
        """Replace the columns of the PVs. `scores` has all rows."""
        columns = slice(self._others_stop, self._scores_stop)
        self._set_columns(scores[self._rows], columns, offset=self._other_count)

    def set_others(self, others: Floats, is_complete: Mask) -> Mask:
        """Replace the other variables in `changing_rows`, and return the columns to use."""
        columns = slice(0, self._others_stop)
        self._set_columns(others, columns)
        is_used = np.ones(self.values.shape[1], bool)
        is_used[1:][columns] = is_complete[self._sources[columns]]
        return is_used

    def _set_columns(self, source: Floats, columns: slice, offset: int = 0) -> None:
        """Standardise `source` into the last rows. Its first column is predictor `offset`."""
        block = source[:, self._sources[columns] - offset]
        block -= self._means[columns]
        block /= self._sds[columns]
        block[np.isnan(block)] = 0
        self.values[len(self.values) - len(block) :, 1:][:, columns] = block


def _find_constant_clusters(variable: IncompleteVariable, clusters: Ints | None) -> Ints | None:
    """Return `clusters` if the variable is constant within each."""
    if clusters is None:
        return None
    is_observed = ~variable.is_missing
    observed_clusters, values = clusters[is_observed], variable.values[is_observed]
    if not MIN_OBSERVED_ROWS <= len(np.unique(observed_clusters)) <= len(values) / 2:
        return None
    cluster_values = np.zeros(clusters.max() + 1)
    cluster_values[observed_clusters] = values
    return clusters if (cluster_values[observed_clusters] == values).all() else None


def _split_by_availability(
    auxiliary: Floats, is_observed: Mask, is_missing: Mask
) -> Iterator[tuple[Mask, Mask, Mask]]:
    """Yield the rows to fit, the rows to predict, and the auxiliary columns that those have.

    A student who skipped the questionnaire lacks the auxiliary variables too. A model that relied
    on them would give that student too little variance, and too weak a relation with the PVs.
    """
    is_known = ~np.isnan(auxiliary)
    incomplete = is_known[:, ~is_known.all(axis=0)]
    has_auxiliary = incomplete.sum(axis=1) >= _MIN_OBSERVED_SHARE * incomplete.shape[1]
    if 4 * np.count_nonzero(is_observed & has_auxiliary) < np.count_nonzero(is_observed):
        has_auxiliary[:] = False
    for fitted, predicted in (
        (is_observed & has_auxiliary, is_missing & has_auxiliary),
        (is_observed, is_missing & ~has_auxiliary),
    ):
        if predicted.any():
            yield fitted, predicted, is_known[predicted].mean(axis=0) >= _MIN_OBSERVED_SHARE


def _fill_columns(columns: Floats) -> Floats:
    """Replace NaN by the column's mean, and append each distinct indicator of missing rows."""
    is_missing = np.isnan(columns)
    if not is_missing.any():
        return columns
    indicators = {each.tobytes(): each for each in is_missing.T if each.any()}
    filled = np.where(is_missing, _compute_means(columns), columns)
    return np.column_stack([filled, *indicators.values()])


def _compute_means(columns: Floats) -> Floats:
    """Return the mean of each column's known values, or 0."""
    is_known = ~np.isnan(columns)
    return np.where(is_known, columns, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)


def _compute_moments(columns: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the SD of each column's known values, or 0."""
    means = _compute_means(columns)
    return means, np.sqrt(_compute_means((columns - means) ** 2))


def _average_rows(columns: Floats, units: Ints) -> Floats:
    """Return each unit's mean of each column's known values, or NaN."""
    count = int(units.max()) + 1
    is_known = ~np.isnan(columns)
    counts = sum_by_group(units, is_known, count)
    totals = sum_by_group(units, np.where(is_known, columns, 0), count)
    return totals / np.where(counts > 0, counts, np.nan)


def _average_other_folds(columns: Floats, units: Ints) -> Floats:
    """Return for each row the mean deviation of its unit's other folds, shrunk toward 0.

    Leaving out the row alone would reveal its value to a model that spans the units' means, as any
    model does for a single stratum.
    """
    is_known = ~np.isnan(columns)
    centered = np.where(is_known, columns - _compute_means(columns), 0)
    folds = units * _FOLD_COUNT + np.arange(len(units)) % _FOLD_COUNT
    totals, counts = (
        sum_by_group(units, each, int(units.max()) + 1)[units]
        - sum_by_group(folds, each, int(folds.max()) + 1)[folds]
        for each in (centered, is_known)
    )
    return totals / (counts + _MEAN_PRIOR_ROWS)
