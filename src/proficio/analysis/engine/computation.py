"""Evaluating a request: each statistic in each group and for each PV, then pooled."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from proficio.analysis.engine.accumulator import EstimateAccumulator, EstimateId
from proficio.analysis.engine.groups import GroupIndex, build_group_index
from proficio.analysis.engine.request import (
    RESERVED_COLUMNS,
    AnalysisRequest,
    GroupStatistic,
    StatisticTask,
    Subpopulation,
)
from proficio.analysis.engine.variables import count_common_pvs, find_domain_rows
from proficio.data.evaluation import StudyEvaluator
from proficio.errors import ProficioError, format_values, warn_user
from proficio.numerics.arrays import Ints
from proficio.options.analysis import DofRule
from proficio.options.choices import parse_choice
from proficio.reporting.results import Dropped, filter_rows
from proficio.runtime.progress import report_progress
from proficio.survey.columns import split_indices
from proficio.survey.estimators import IndependentVariance, VarianceEstimator
from proficio.survey.pooling import PooledEstimates
from proficio.survey.weighting import InestimableError
lazy from proficio.analysis.engine.refits import GroupFit, TaskRefitter, describe_calls
lazy from proficio.analysis.engine.variant_plans import VariantPlan, plan_variants
lazy from proficio.survey.point_weights import PointWeights

_NO_ROWS = "no row has all the values needed"
_EMPTY_FOR_SOME_PVS = "the group has no usable row for some plausible values"


@dataclass(frozen=True, eq=False)
class DeviationSource:
    """The origin of a result's sampling deviations, needed for its covariance with other results.

    Attributes:
        request: The analysis.
        estimator: Numbers and labels the deviations.
        sampling_pv_count: The number of PVs that have deviations.
        covariance_root: The stored deviations, if they may be only a root of their covariance.
    """

    request: AnalysisRequest
    estimator: VarianceEstimator
    sampling_pv_count: int
    covariance_root: csc_array | None


@dataclass(frozen=True, kw_only=True)
class ComputedEstimates:
    """The output of the engine.

    Attributes:
        rows: For each estimate the keys, `n`, `weighted_n`, the statistic's columns and `note`.
        by: The columns of `rows` that hold the grouping variables.
        pooled: The estimates and their deviations.
        notes: How the estimates were computed.
        warnings: The groups and samples without an estimate. These were issued as warnings.
        dropped: The rows and model columns that were left out.
        source: The origin of the deviations.
    """

    rows: pd.DataFrame
    by: tuple[str, ...]
    pooled: PooledEstimates
    notes: list[str]
    warnings: list[str]
    dropped: Dropped
    source: DeviationSource


def compute_estimates(
    request: AnalysisRequest, *, pv_count: int | None = None, keep_units: bool = False
) -> ComputedEstimates:
    """Run the request's tasks in every group, and pool the estimates.

    Args:
        request: The analysis.
        pv_count: The number of PVs; by default as many as all the scales in `request` have.
        keep_units: Keep each sampling unit's deviations, for the covariance with another result.

    Raises:
        ProficioError: If a task has no usable row, or no estimate in any group.
    """
    study = request.study
    estimator = request.create_estimator(study, request.variance)
    dof_rule = _choose_dof_rule(request, estimator)
    if pv_count is None:
        pv_count = count_common_pvs(request.variables)
    # Without a design, every row is a unit. A single statistic then needs only its covariance.
    is_single_statistic = not request.by and len(request.tasks) == 1
    # Refits add deviations unit by unit, and the groups of different PVs are separate statistics.
    keep_units |= request.domain is not None or any(each.calls for each in request.variables)
    compress = isinstance(estimator, IndependentVariance) and is_single_statistic and not keep_units

    runner = _TaskRunner(request, estimator, pv_count=pv_count, compress=compress)
    for task_index, task in enumerate(request.tasks):
        runner.run_task(task_index, task)
    ids, columns, pooled = runner.accumulator.pool_estimates(uses_rubin_dof=dof_rule == "rubin")
    rows, by = _build_rows(columns, ids, runner.groups, request.key_names)
    for message in runner.warnings:
        warn_user(message)
    return ComputedEstimates(
        rows=rows,
        by=by,
        pooled=pooled,
        notes=[estimator.description, *_describe_pooling(request, pv_count), *runner.notes],
        warnings=runner.warnings,
        dropped=runner.dropped,
        source=DeviationSource(
            request, estimator, runner.sampling_pv_count, pooled.sampling if compress else None
        ),
    )


class _TaskRunner:
    """Evaluates tasks group by group, and collects the notes, warnings and exclusions."""

    def __init__(
        self,
        request: AnalysisRequest,
        estimator: VarianceEstimator,
        *,
        pv_count: int,
        compress: bool,
    ) -> None:
        design = request.study.design
        self.request = request
        self.estimator = estimator
        self.pv_count = pv_count
        self.sampling_pv_count = min(design.sampling_pvs or pv_count, pv_count)
        self.groups = build_group_index(
            request.by, len(request.study), pv_count, design.sample, request.domain
        )
        self.is_in_domain = find_domain_rows(request.study)
        self.accumulator = EstimateAccumulator(
            estimator,
            pv_count=pv_count,
            sampling_pv_count=self.sampling_pv_count,
            compress=compress,
        )
        self.dropped = Dropped()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.plan = self._plan_variants()

    def run_task(self, task_index: int, task: StatisticTask) -> None:
        """Evaluate `task` in every group. A group without an estimate gets a warning."""
        usable_rows = self._find_usable_rows(task)
        group_count, partition_count = len(self.groups), len(self.groups.codes)
        failed_groups: dict[str, list[int]] = defaultdict(list)  # by reason
        fits: dict[tuple[int, int], GroupFit] = {}
        keep_deviations = self.plan is None or not self.plan.replaces_deviations
        for partition, codes in enumerate(self.groups.codes):
            pv_indices = [partition] if self.groups.varies_by_pv else range(self.pv_count)
            # The first part has the rows outside the subset.
            _, *group_members = split_indices(codes[usable_rows] + 1, group_count + 1)
            for group, members in enumerate(group_members):
                completed_count = partition * group_count + group
                report_progress("Analysing groups", completed_count, partition_count * group_count)
                try:
                    subpopulation = self._build_subpopulation(usable_rows, members, pv_indices)
                    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                        statistic = task.compute(subpopulation)
                        values = self.accumulator.add_statistic(
                            group,
                            task_index,
                            subpopulation,
                            statistic,
                            keep_deviations=keep_deviations,
                        )
                    self._add_notes(group, statistic)
                    if self.plan and (count := subpopulation.perturbed_count):
                        sample = subpopulation.weights.parts[0].sample
                        fits[partition, group] = GroupFit(
                            statistic.keys, pv_indices, values[:count], sample
                        )
                except InestimableError as error:
                    self.accumulator.add_failure(group, task_index, str(error))
                    failed_groups[str(error)].append(group)
        self._report_failures(task, failed_groups)
        self._report_empty_samples(usable_rows)
        if self.plan:
            self._refit_task(task_index, task, fits, usable_rows, self.plan)

    def _plan_variants(self) -> VariantPlan | None:
        """Return the plan for the sampling error of `ntile` and `group_mean`, if they have any."""
        request = self.request
        calls = list(dict.fromkeys(call for each in request.variables for call in each.calls))
        if not calls:
            return None
        evaluator, sample = StudyEvaluator(request.study), request.study.design.sample
        is_by_sample = any(variable.canonical_name == sample for variable in request.by)
        plan = plan_variants(
            evaluator,
            self.estimator,
            calls,
            pv_count=self.sampling_pv_count,
            has_local_groups=is_by_sample or len(self.estimator.sample_names) == 1,
        )
        self.notes += [*describe_calls(evaluator, calls), *(plan.notes if plan else ())]
        return plan

    def _refit_task(
        self,
        task_index: int,
        task: StatisticTask,
        fits: dict[tuple[int, int], GroupFit],
        usable_rows: Ints,
        plan: VariantPlan,
    ) -> None:
        refitter = TaskRefitter(
            task=task,
            groups=self.groups,
            required=[*task.required, *self.request.by],
            is_included=self.estimator.is_included,
            full_weights=self.estimator.full_weights,
            analyzed_rows=usable_rows,
            fits=fits,
        )
        for group, keys, pv_index, rows, deviations in refitter.iterate_deviations(plan):
            ids = [EstimateId(group, task_index, key) for key in keys]
            self.accumulator.add_deviations(ids, pv_index, rows, deviations)

    def _find_usable_rows(self, task: StatisticTask) -> Ints:
        """Return the rows that have all required values, and count the others in `dropped`."""
        exclusions = [
            (f"missing {variable.name}", variable.find_missing_rows())
            for variable in (*task.required, *self.request.by)
        ]
        exclusions += self.estimator.excluded_rows.items()
        if self.request.domain is not None:
            exclusions = [(reason, rows & self.is_in_domain) for reason, rows in exclusions]
        is_usable, counts = filter_rows(exclusions, len(self.request.study))
        is_usable &= self.is_in_domain
        if not is_usable.any():
            reasons = format_values(f"{reason} ({count:,})" for reason, count in counts.items())
            raise ProficioError(f"No row is left to analyse: {reasons}.")
        for reason, count in counts.items():
            self.dropped[reason] = max(count, self.dropped.get(reason, 0))
        return np.flatnonzero(is_usable)

    def _build_subpopulation(
        self, usable_rows: Ints, members: Ints, pv_indices: Sequence[int]
    ) -> Subpopulation:
        if not len(members):
            raise InestimableError(_EMPTY_FOR_SOME_PVS if self.groups.varies_by_pv else _NO_ROWS)
        rows = usable_rows[members]
        weights = self.estimator.build_domain_weights(rows)
        if weights.degenerate_reason:
            weights, perturbed_count = PointWeights.from_domain(weights), 0
        else:
            perturbed_count = sum(index < self.sampling_pv_count for index in pv_indices)
        return Subpopulation(rows, pv_indices, perturbed_count, weights, usable_rows)

    def _add_notes(self, group: int, statistic: GroupStatistic) -> None:
        if not (statistic.notes or statistic.dropped_columns):
            return
        suffix = f" in {self.groups.format_name(group)}" if self.request.by else ""
        self.notes += [f"{note}{suffix}." for note in statistic.notes]
        for name, reason in statistic.dropped_columns.items():
            self.dropped.columns[name + suffix] = reason

    def _report_failures(self, task: StatisticTask, failed_groups: dict[str, list[int]]) -> None:
        inputs = format_values(dict.fromkeys(variable.name for variable in task.required))
        if len(set().union(*failed_groups.values())) == len(self.groups):
            raise ProficioError(f"No estimate for {inputs}: {'; '.join(failed_groups)}.")
        for reason, groups in failed_groups.items():
            names = format_values(map(self.groups.format_name, dict.fromkeys(groups)))
            self.warnings.append(f"No estimate for {names} ({inputs}): {reason}.")

    def _report_empty_samples(self, usable_rows: Ints) -> None:
        """Warn of a country that contributes no row to estimates over several countries."""
        column, names = self.request.study.design.sample, self.estimator.sample_names
        if any(variable.canonical_name == column for variable in self.request.by):
            return
        row_counts = np.bincount(self.estimator.sample_index[usable_rows], minlength=len(names))
        is_empty = row_counts == 0
        if self.request.domain is not None:
            is_empty &= np.isin(range(len(names)), self.estimator.sample_index[self.is_in_domain])
        if is_empty.any():
            empty = format_values(names[index] for index in np.flatnonzero(is_empty))
            self.warnings.append(f"Left out all of {column} {empty}: {_NO_ROWS}.")


def _choose_dof_rule(request: AnalysisRequest, estimator: VarianceEstimator) -> DofRule:
    """Return the requested rule, or by default the agencies' rule for the PVs that they publish."""
    if request.dof:
        return parse_choice("dof", request.dof, DofRule)
    scales = {scale for variable in request.variables for scale in variable.scales}
    has_imputations = any(variable.imputed for variable in request.variables)
    is_published = scales.isdisjoint(request.study.conditioning) and not has_imputations
    return "design" if is_published and estimator.stratum_index is not None else "rubin"


def _describe_pooling(request: AnalysisRequest, pv_count: int) -> list[str]:
    variables = [each for each in request.variables if each.scales or each.imputed]
    if not variables:
        return []
    if pv_count == 1:
        return ["One plausible value: the standard errors lack the imputation variance."]
    sources = ["plausible values"] if any(each.scales for each in variables) else []
    if imputed := dict.fromkeys(name for each in variables for name in each.imputed):
        sources.append(f"imputations of {format_values(imputed)}")
    note = f"Pooled over {pv_count} {' and '.join(sources)}."
    if max(len(each.columns) for each in variables) > pv_count:
        subject = "They" if imputed else "The scales"
        note += f" {subject} differ in their number; later ones are not used."
    return [note]


def _build_rows(
    columns: dict[str, np.ndarray],
    ids: Sequence[EstimateId],
    groups: GroupIndex,
    key_names: Sequence[str],
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return a frame of the keys and `columns`, and the names of the grouping columns."""
    reserved_names = {*RESERVED_COLUMNS, *key_names, *columns}
    group_indices = [each.group for each in ids]
    group_keys = {
        f"by_{name}" if name in reserved_names else name: column.array.take(group_indices)
        for name, column in groups.keys.items()
    }
    statistic_keys = {
        name: [each.key[position] for each in ids] for position, name in enumerate(key_names)
    }
    return pd.DataFrame(group_keys | statistic_keys | columns), tuple(group_keys)
