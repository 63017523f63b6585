"""Means and standard deviations."""

from functools import partial
from typing import Literal

import numpy as np

from proficio.analysis.descriptive.univariate import estimate_per_variable
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import GroupStatistic, Subpopulation
from proficio.analysis.engine.variables import AnalysisVariable, VariableNames
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.options.analysis import AnalysisOptions, DesignVariance, DofRule, SdOptions
from proficio.survey.support import SQUARE_KURTOSIS
lazy from proficio.analysis.descriptive.moments import estimate_weighted_sd


@record_analysis
def mean(
    x: VariableNames,
    study: Study,
    *,
    by: VariableNames | None = None,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate the weighted mean.

    Args:
        x: A scale, a variable or an expression such as `"math >= 475"`; or a list of them, which
            adds the key `variable`.
        study: The data, design and plausible values.
        by: The variables or expressions that define the groups. They may contain scales.
        variance: `replicate` or `taylor`. By default replicates, if the design has them.
        dof: `design` takes the degrees of freedom from the sampling variance alone, as NAEP
            does; `rubin` lets the number of PVs lower them. The default is `design` for
            published PVs with replicates or paired PSUs, and otherwise `rubin`.
        recondition: If the model behind the PVs lacks what the analysis needs, extend it and
            redraw them for this result. False analyses the stored PVs as they are.

    Returns:
        The mean of each group.

    Raises:
        ProficioError: If a name is unknown, `x` is not numeric, no row is usable, or the PVs
            need a redraw and the study has no item responses.

    Examples:
        >>> import proficio as pf
        >>> data = {"pv1": [480, 500, 510, 550], "pv2": [490, 490, 530, 540], "year": [7, 7, 8, 8]}
        >>> study = pf.Study(data, plausible={"math": ["pv1", "pv2"]})
        >>> pf.mean("math", study, by="year").table()[["year", "estimate", "se"]].round(1)
           year  estimate    se
        0     7     490.0   7.1
        1     8     532.5  15.2
    """
    return estimate_per_variable(
        _compute_mean,
        x,
        study,
        by=by,
        variance=variance,
        dof=dof,
        recondition=recondition,
        is_distributional=False,
        statistic="Mean of",
    )


@record_analysis
def sd(
    x: VariableNames,
    study: Study,
    *,
    by: VariableNames | None = None,
    ddof: Literal[0, 1] = SdOptions.ddof,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate the standard deviation, whose square divides by the sum of the weights.

    Args:
        x: A scale, a variable or an expression; or a list of them, which adds the key `variable`.
        study: The data, design and plausible values.
        by: The variables or expressions that define the groups.
        ddof: With 1, the SD is multiplied by sqrt(n / (n - 1)), as in EdSurvey.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The standard deviation of each group.

    Raises:
        ProficioError: If a name is unknown, `x` is not numeric, or `ddof` is not 0 or 1.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [2, 4, 4, 4, 5, 5, 7, 9]})
        >>> pf.sd("score", study).table()["estimate"].round(2).tolist()
        [2.0]
    """
    if ddof not in (0, 1):
        raise ProficioError(f"ddof must be 0 or 1; got {ddof!r}.")
    return estimate_per_variable(
        partial(_compute_sd, ddof=ddof),
        x,
        study,
        by=by,
        variance=variance,
        dof=dof,
        recondition=recondition,
        statistic="Standard deviation of",
    )


def _compute_mean(variable: AnalysisVariable, group: Subpopulation) -> GroupStatistic:
    values = group.select_values(variable)
    means = group.weights.estimate_means(values.T)
    proportion, kurtosis = float(means.value.mean()), 0.0
    if 0 < proportion < 1 and ((values[0] == 0) | (values[0] == 1)).all():
        kurtosis = 1 / (proportion * (1 - proportion)) - 6  # of a Bernoulli variable
    return GroupStatistic(keys=[()], batches=[means.reshape(-1, 1)], kurtosis=kurtosis)


def _compute_sd(variable: AnalysisVariable, group: Subpopulation, *, ddof: int) -> GroupStatistic:
    row_count = np.float64(len(group.rows))  # NumPy division, since there may be only one row
    correction = np.sqrt(row_count / (row_count - ddof))
    uncorrected = estimate_weighted_sd(group.select_values(variable), group.weights)
    corrected = group.weights.apply_function(lambda value: value * correction, uncorrected)
    return GroupStatistic(
        keys=[()],
        batches=[corrected.reshape(-1, 1)],
        kurtosis=SQUARE_KURTOSIS,
        unit_kurtosis=SQUARE_KURTOSIS,
    )
