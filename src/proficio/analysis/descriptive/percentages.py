"""Percentages of students in categories and at achievement levels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from proficio.analysis.descriptive.moments import split_batches
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.groups import GroupIndex, build_group_index
from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import (
    RESERVED_COLUMNS,
    AnalysisRequest,
    EstimateKey,
    GroupStatistic,
    StatisticTask,
    Subpopulation,
)
from proficio.analysis.engine.variables import (
    AnalysisVariable,
    VariableNames,
    count_common_pvs,
    resolve_domain,
    resolve_grouping,
    resolve_variables,
)
from proficio.analysis.reconditioning.api import recondition_study
from proficio.analysis.reconditioning.structure import AnalysisStructure, list_texts
from proficio.analysis.runner import run_analysis
from proficio.codebook import format_code
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.limits import check_limit
from proficio.numerics.arrays import Mask
from proficio.options.analysis import AnalysisOptions, DesignVariance, DofRule
from proficio.survey.weighting import DomainWeights, concatenate_estimates
lazy from proficio.analysis.descriptive.univariate import estimate_per_variable
lazy from proficio.data.study_functions import parse_cuts


@record_analysis
def shares(
    x: VariableNames,
    study: Study,
    *,
    by: VariableNames | None = None,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate the percentage of each group that has each value of a variable.

    Args:
        x: A variable or an expression; or a list of them, for the combinations of their values.
        study: The data, design and plausible values.
        by: The variables or expressions that define the groups.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The percentages, with a key for each of `x`. The column `n` counts the group's rows, and
        `count` those with the value.

    Raises:
        ProficioError: If a name is unknown, or `x` is continuous or is also in `by`.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"books": ["few", "few", "few", "many"]})
        >>> pf.shares("books", study).table()[["books", "estimate", "count"]].round(1)
          books  estimate  count
        0   few      75.0    3.0
        1  many      25.0    1.0
    """
    x, by = list_texts(x, study), list_texts(by, study)
    study, notes = recondition_study(study, AnalysisStructure(by=x + by), recondition=recondition)
    variables, grouping = resolve_variables(x, study, "x"), resolve_grouping(by, study)
    grouping_names = {each.canonical_name for each in grouping}
    if overlap := grouping_names.intersection(each.canonical_name for each in variables):
        raise ProficioError(f"{format_values(overlap)} is both counted and in by=. Give it once.")
    names = [variable.name for variable in variables]
    remedy = f"Use pf.levels for a scale, or group {format_values(names)} first, as in 'age >= 30'."
    check_limit("values to count", max(len(each.categories.values) for each in variables), remedy)
    domain = resolve_domain(study)
    pv_count = count_common_pvs([*variables, *filter(None, [domain])])
    categories = build_group_index(variables, len(study), pv_count, domain=domain)
    check_limit("values to count", len(categories), remedy)
    request = AnalysisRequest(
        study=study,
        tasks=[StatisticTask(partial(_compute_shares, categories), variables)],
        key_names=tuple(f"{name}_value" if name in RESERVED_COLUMNS else name for name in names),
        by=grouping,
        variance=variance,
        dof=dof,
    )
    subject = f" with each {' and '.join(names)}"
    return run_analysis(request, statistic="Percent", subject=subject, kind="percent", notes=notes)


@record_analysis
def levels(
    x: VariableNames,
    study: Study,
    cuts: Mapping[str, float] | Sequence[float] | float | None = None,
    cumulative: bool = False,
    *,
    by: VariableNames | None = None,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate the percentage at each achievement level. A score on a cut is at the higher level.

    Args:
        x: A scale, a variable or an expression; or a list of them, which adds the key `variable`.
        study: The data, design and plausible values.
        cuts: The levels' lower bounds, as numbers or by name. By default the study's.
        cumulative: Estimate the percentage at or above each level instead.
        by: The variables or expressions that define the groups.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The percentages, with the key `level`. The column `n` counts the group's rows, and `count`
        those at the level, averaged over the PVs.

    Raises:
        ProficioError: If a name is unknown, or the cuts are missing, repeated or not finite.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"score": [350, 400, 480, 520, 610]})
        >>> result = pf.levels("score", study, {"Low": 400, "High": 550})
        >>> result.table()[["level", "estimate"]].round(1)
               level  estimate
        0  Below Low      20.0
        1        Low      60.0
        2       High      20.0
    """
    bounds_by_variable = {
        variable.name: parse_cuts(study.get_cuts(variable.name) if cuts is None else cuts)
        for variable in resolve_variables(x, study, "x")
    }
    notes = []
    for bounds in bounds_by_variable.values():
        if any(level != format_code(bound) for level, bound in bounds.items()):
            pairs = (f"{level} {format_code(bound)}" for level, bound in bounds.items())
            notes.append(f"Lower bounds: {', '.join(pairs)}.")
    return estimate_per_variable(
        partial(_compute_levels, bounds_by_variable=bounds_by_variable, cumulative=cumulative),
        x,
        study,
        by=by,
        variance=variance,
        dof=dof,
        recondition=recondition,
        statistic="Percent at or above each level of" if cumulative else "Percent at each level of",
        depends_on_shape=True,
        key_names=("level",),
        kind="percent" if cumulative else "levels",
        notes=notes,
    )


def _compute_shares(categories: GroupIndex, group: Subpopulation) -> GroupStatistic:
    pv_indices = group.pv_indices if categories.varies_by_pv else [0]
    codes = np.array([categories.locate_rows(index)[group.rows] for index in pv_indices])
    keys = categories.keys.dropna()
    targets = keys.index.to_numpy()
    return _compute_percentages(
        list(keys.itertuples(index=False, name=None)),
        lambda batch: codes[:, None] == targets[batch, None],
        len(codes),
        group.weights,
    )


def _compute_levels(
    variable: AnalysisVariable,
    group: Subpopulation,
    *,
    bounds_by_variable: Mapping[str, Mapping[str, float]],
    cumulative: bool,
) -> GroupStatistic:
    bounds = bounds_by_variable[variable.name]
    names, edges = list(bounds), np.array([*bounds.values(), np.inf])
    if not cumulative:
        names, edges = [f"Below {names[0]}", *names], np.r_[-np.inf, edges]
    values = group.select_values(variable)[:, None]

    def select_members(batch: slice) -> Mask:
        is_above = values >= edges[:-1][batch, None]
        return is_above if cumulative else is_above & (values < edges[1:][batch, None])

    keys = [(name,) for name in names]
    return _compute_percentages(keys, select_members, len(values), group.weights)


def _compute_percentages(
    keys: Sequence[EstimateKey],
    select_members: Callable[[slice], Mask],
    pv_count: int,
    weights: DomainWeights,
) -> GroupStatistic:
    """Estimate the percentages, a few keys at a time.

    `select_members` gives the rows of a slice of `keys`, shape (pv_count, key_count, row_count).
    """
    row_count, means, counts = len(weights.full_weights), [], []
    for batch in split_batches(len(keys), pv_count, row_count):
        is_member = select_members(batch)
        estimate = weights.estimate_means(100.0 * is_member.reshape(-1, row_count).T)
        means.append(estimate.reshape(pv_count, -1))
        counts.append(np.count_nonzero(is_member, axis=2).mean(axis=0))
    percentages = concatenate_estimates(*means)
    columns = {
        "count": np.concatenate(counts),
        "weighted_count": percentages.value.mean(axis=0) / 100 * weights.total,
    }
    return GroupStatistic(keys=keys, batches=[percentages], columns=columns)
