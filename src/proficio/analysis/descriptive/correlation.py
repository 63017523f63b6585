"""Pearson's and Spearman's correlations, pooled on Fisher's z."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations, cycle

import numpy as np
import pandas as pd

from proficio.analysis.descriptive.moments import split_batches
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import (
    LINEARIZATION_NOTE,
    AnalysisRequest,
    GroupStatistic,
    StatisticTask,
    Subpopulation,
)
from proficio.analysis.engine.variables import (
    AnalysisVariable,
    VariableNames,
    resolve_grouping,
    resolve_variables,
)
from proficio.analysis.reconditioning.api import recondition_study
from proficio.analysis.reconditioning.structure import AnalysisStructure, list_texts
from proficio.analysis.runner import run_analysis
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Floats, Ints
from proficio.options.analysis import (
    AnalysisOptions,
    CorrelationMethod,
    CorrelationOptions,
    DesignVariance,
    DofRule,
)
from proficio.options.choices import parse_choice
from proficio.survey.support import PRODUCT_KURTOSIS
from proficio.survey.weighting import (
    DomainWeights,
    InestimableError,
    PerturbedEstimate,
    ReplicatedWeights,
    concatenate_estimates,
)

_MOMENT_COUNT = 5  # x, y, their squares and their product
_MAX_CORRELATION = 1 - 1e-14  # keeps Fisher's z finite


@record_analysis
def correlate(
    variables: Sequence[str],
    study: Study,
    *,
    by: VariableNames | None = None,
    method: CorrelationMethod = CorrelationOptions.method,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate the correlation of each pair of variables, on the rows that have both.

    Args:
        variables: At least two scales, variables or expressions. Two scales are paired by PV
            number. A labelled variable counts as its codes.
        study: The data, design and plausible values.
        by: The variables or expressions that define the groups.
        method: `pearson`, or `spearman` for the correlation of the weighted mid-ranks.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The correlations, with the keys `x` and `y`.

    Raises:
        ProficioError: If a name or `method` is unknown, or a variable is constant or is text with
            more than two values.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"hours": [1, 2, 3, 4, 5], "score": [2, 1, 4, 3, 5]})
        >>> pf.correlate(["hours", "score"], study).table()[["x", "y", "estimate"]].round(2)
               x      y  estimate
        0  hours  score       0.8
    """
    method = parse_choice("method", method, CorrelationMethod)
    outcomes, by = list_texts(variables, study), list_texts(by, study)
    structure = AnalysisStructure(outcomes=outcomes, by=by, is_joint=True, is_distributional=True)
    study, redraw_notes = recondition_study(study, structure, recondition=recondition)
    inputs = resolve_variables(outcomes, study, "variables")
    if len(inputs) < 2:
        raise ProficioError(
            f"variables must list at least two scales or variables; got {variables!r}."
        )
    notes = list(redraw_notes)
    for index, variable in enumerate(inputs):
        if (order := _find_label_order(variable)) is not None:
            inputs[index] = variable.with_codes(map(order.get_indexer, variable.columns))
            notes.append(
                f"{variable.name} counts as 1, 2, ... in the order {format_values(order)}."
            )
    request = AnalysisRequest(
        study=study,
        tasks=[
            StatisticTask(partial(_compute_correlation, x, y, method), required=[x, y])
            for x, y in combinations(inputs, 2)
        ],
        key_names=("x", "y"),
        by=resolve_grouping(by, study),
        variance=variance,
        dof=dof,
    )
    statistic = f"{method.capitalize()} correlations"
    return run_analysis(request, statistic=statistic, kind="correlation", notes=notes)


def _find_label_order(variable: AnalysisVariable) -> pd.Index | None:
    """Return the order of labels that have no numeric codes, or None for numbers and codes."""
    try:
        variable.to_floats()
    except ProficioError:
        column = variable.columns[0]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return column.cat.categories
        # Plain text has no order, but that of two values affects only the sign.
        if not variable.is_numeric and len(variable.categories.values) == 2:
            return variable.categories.values
        raise
    return None


def _compute_correlation(
    x: AnalysisVariable, y: AnalysisVariable, method: CorrelationMethod, group: Subpopulation
) -> GroupStatistic:
    x_values, y_values = group.select_values(x), group.select_values(y)
    for variable, values in ((x, x_values), (y, y_values)):
        if (values.min(axis=1) == values.max(axis=1)).any():
            raise InestimableError(f"{variable.name} does not vary")
    weights, notes = group.weights, []
    if method == "pearson":
        correlations = _estimate_pearson(x_values, y_values, weights)
    else:
        correlations = _estimate_spearman(x_values, y_values, weights)
        if weights.exceeds_refit_limit:
            notes.append(LINEARIZATION_NOTE)

    # Map Fisher's z back along the tangent at its mean. Rubin's rules then act on z, while the
    # estimate and its standard error are on the scale of r.
    z = weights.apply_function(lambda r: np.arctanh(r * _MAX_CORRELATION), correlations)
    assert z.perturbations is not None
    pooled = np.tanh(z.value.mean())
    slope = 1 - pooled**2
    linearized = PerturbedEstimate(
        pooled + slope * (z.value - z.value.mean()), slope * z.perturbations
    )
    return GroupStatistic(
        keys=[(x.name, y.name)],
        batches=[linearized.reshape(-1, 1)],
        notes=notes,
        kurtosis=PRODUCT_KURTOSIS,
    )


def _estimate_pearson(x: Floats, y: Floats, weights: DomainWeights) -> PerturbedEstimate:
    """Return the correlation for each PV. `x` and `y` have one row, or one for each PV."""
    x, y = np.broadcast_arrays(x, y)
    shares = weights.full_weights / weights.total
    pv_count, row_count = x.shape
    moments = []
    for pvs in split_batches(pv_count, _MOMENT_COUNT, row_count):
        terms = np.empty((_MOMENT_COUNT, *x[pvs].shape))
        np.subtract(x[pvs], (x[pvs] @ shares)[:, None], out=terms[0])
        np.subtract(y[pvs], (y[pvs] @ shares)[:, None], out=terms[1])
        np.square(terms[:2], out=terms[2:4])
        np.multiply(terms[0], terms[1], out=terms[4])
        means = weights.estimate_means(terms.reshape(-1, row_count).T)
        moments.append(means.reshape(_MOMENT_COUNT, -1))
    return weights.apply_function(_compute_pearson_from_moments, concatenate_estimates(*moments))


def _compute_pearson_from_moments(moments: Floats) -> Floats:
    x, y, xx, yy, xy = np.moveaxis(moments, -2, 0)
    return (xy - x * y) / np.sqrt((xx - x * x) * (yy - y * y))


def _estimate_spearman(x: Floats, y: Floats, weights: DomainWeights) -> PerturbedEstimate:
    """Return the rank correlation for each PV. Each replicate has its own ranks.

    `x` and `y` have the shape (pv_count, row_count), or (1, row_count) without PVs.
    """
    x_codes, y_codes = (
        [np.unique(values, return_inverse=True)[1] for values in each]
        for each in sorted((x, y), key=len)
    )
    compute = partial(_compute_rank_correlations, x_codes, y_codes)
    correlations = compute(weights.full_weights)
    if isinstance(weights, ReplicatedWeights) and not weights.exceeds_refit_limit:
        return PerturbedEstimate(correlations, weights.perturb_statistic(compute, correlations))
    shares = weights.full_weights / weights.total
    influence = np.array(
        [
            _compute_rank_influence(x_pv, y_pv, shares, correlation)
            for x_pv, y_pv, correlation in zip(cycle(x_codes), y_codes, correlations, strict=False)
        ]
    )
    return PerturbedEstimate(correlations, weights.perturb_totals(influence.T) / weights.total)


def _compute_centered_ranks(codes: Ints, weights: Floats) -> tuple[Floats, float]:
    """Return each row's weighted mid-rank minus their mean, and their weighted sum of squares."""
    half_weights: Floats = np.bincount(codes, weights)
    ranks = np.cumsum(half_weights)
    total = ranks[-1]
    half_weights *= 0.5
    ranks -= half_weights
    ranks -= total / 2
    half_weights *= ranks
    return ranks.take(codes), 2 * float(half_weights @ ranks)


def _compute_rank_correlations(
    x_codes: Sequence[Ints], y_codes: Sequence[Ints], weights: Floats
) -> Floats:
    """Return one correlation for each of `y_codes`. A single `x_codes` is ranked only once."""
    correlations = np.empty(len(y_codes))
    for index, codes in enumerate(y_codes):
        if index < len(x_codes):
            weighted_ranks, x_squares = _compute_centered_ranks(x_codes[index], weights)
            weighted_ranks *= weights
        y_ranks, y_squares = _compute_centered_ranks(codes, weights)
        correlations[index] = weighted_ranks @ y_ranks / np.sqrt(x_squares * y_squares)
    return correlations


def _compute_rank_influence(
    x_codes: Ints, y_codes: Ints, shares: Floats, correlation: float
) -> Floats:
    """Return the influence function of the rank correlation, shape (row_count,).

    A row contributes its own ranks, and also raises the rank of every row with a larger value.
    """
    x_ranks, x_variance = _compute_centered_ranks(x_codes, shares)
    y_ranks, y_variance = _compute_centered_ranks(y_codes, shares)

    def sum_larger_rows(codes: Ints, values: Floats) -> Floats:
        return -_compute_centered_ranks(codes, shares * values)[0]

    covariance_term = (
        x_ranks * y_ranks + sum_larger_rows(x_codes, y_ranks) + sum_larger_rows(y_codes, x_ranks)
    )
    x_term = (x_ranks**2 + 2 * sum_larger_rows(x_codes, x_ranks)) / x_variance
    y_term = (y_ranks**2 + 2 * sum_larger_rows(y_codes, y_ranks)) / y_variance
    influence = covariance_term / np.sqrt(x_variance * y_variance)
    influence -= correlation / 2 * (x_term + y_term)
    return influence - shares @ influence
