"""`condition`: a population model and plausible values for each group of a study."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from proficio.conditioning.config import (
    AUTO,
    ConditioningConfig,
    NameList,
    Routing,
    find_respondents,
    get_routing_masks,
    list_requested_scales,
    require_parameters,
    resolve_config,
    resolve_scales,
    select_scale_items,
)
from proficio.conditioning.diagnostics import GroupDiagnostics
from proficio.conditioning.executors import ExecutorOption, open_worker_pool
from proficio.conditioning.group_fit import GroupResult, GroupTask, condition_group
from proficio.conditioning.partition import (
    GroupPartition,
    partition_study,
    select_columns,
    select_group_rows,
)
from proficio.conditioning.rescaling import rescale_recovered_scales
from proficio.conditioning.result import ConditioningResult, GroupOutcome
from proficio.data.provenance import PlausibleValueProvenance
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, warn_user
from proficio.io.atomic import PathLike
from proficio.irt.scales import ReportingTransform, build_reporting_transform
from proficio.limits import check_limit
from proficio.models.normality import NONNORMAL_OPTION
from proficio.models.recovery.api import ensure_item_parameters
from proficio.numerics.arrays import Floats, Mask
from proficio.options.conditioning import ConditioningOptions
from proficio.reporting.results import Dropped
from proficio.runtime.progress import ensure_progress_listener, report_progress
from proficio.runtime.warning_scopes import restore_warning_filters
lazy from proficio.conditioning.checkpoints import CheckpointStore, compute_fingerprint


@restore_warning_filters()
@ensure_progress_listener()
def condition(
    scales: NameList | None,
    study: Study,
    *,
    variables: NameList | AUTO | None = AUTO,
    direct: NameList | AUTO | None = AUTO,
    by: NameList | AUTO | None = AUTO,
    explained: float = ConditioningOptions.explained,
    n: int = ConditioningOptions.n,
    seed: int | None = None,
    executor: ExecutorOption = None,
    cap: float = ConditioningOptions.cap,
    shrink: bool = ConditioningOptions.shrink,
    promote: bool = ConditioningOptions.promote,
    process: NameList = (),
    cluster: NameList | AUTO | None = AUTO,
    group: NameList | None = (),
    min_responses: int = ConditioningOptions.min_responses,
    min_background: int | None = ConditioningOptions.min_background,
    routed: Routing = None,
    checkpoints: PathLike | CheckpointStore | None = None,
) -> ConditioningResult:
    """Draw plausible values (PVs) for each group, conditional on a whole questionnaire.

    `variables`, `direct`, `by` and `cluster` are by default taken from the study. For each of
    them, None or an empty list means no variable.

    Args:
        scales: One scale, `composite`, `a + b` or a list, fitted jointly. None means all.
        study: The students, with item parameters or with published PVs to recover them from.
        variables: The background variables, as names or patterns such as `ST*`. They are
            contrast-coded, with each kind of non-response as a level, and reduced to principal
            components. By default, every column but ids, design columns and test outcomes.
        direct: Variables, or formula terms such as `a:b` and `I(x ** 2)`, that are neither reduced
            nor shrunk. A missing value gets an indicator. By default, the main reporting groups
            and up to 10 joined variables.
        by: The variable, or variables, whose groups each get a separate model. By default, the
            country.
        explained: The share of the contrasts' variance that the components should explain.
        n: The number of PVs for each student and scale.
        seed: The same seed gives the same PVs on any executor. By default one is generated; the
            result's `seed` has it.
        executor: A number of threads, a `concurrent.futures` executor, a Dask client or the
            address of a Dask scheduler. By default, one thread for each core.
        cap: The maximum number of components, as a share of the group's fitted students.
        shrink: Shrink the components' coefficients by empirical Bayes, against overfitting.
        promote: Test every contrast against the fit's residuals, and refit with those that the
            components miss as direct columns.
        process: Response times and action counts. They enter the components as quintiles, and do
            not count toward `min_background`.
        cluster: The variable or variables that identify a school, for a random effect. By
            default the school id or else the PSU, and none if `variables` is given.
        group: Variables or row expressions whose crossed levels each have their own mean and
            residual covariance.
        min_responses: Students with fewer responses are not fitted, but get PVs.
        min_background: Students with fewer answers to `variables` and `direct` get no PVs. It is
            not applied if there are fewer variables than this. The default is 5 if `variables` is
            given, and otherwise 0.
        routed: Scales that are withheld from students without a response to them; or a mapping
            from such scales to an expression that is true for the students who keep them.
        checkpoints: A directory that stores finished groups, so that a repeated call skips them.
            It requires `seed`.

    Returns:
        The study with the new PVs, and diagnostics by group. A group whose model fails has no
        PVs, and causes a `ProficioWarning`.

    Raises:
        ProficioError: If an argument is invalid, a scale has neither item parameters nor published
            PVs, or every group fails.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(600, items=10, seed=1)
        >>> result = pf.condition("theta", study, n=5, seed=1)
        >>> result.study.values("theta").shape
        (600, 5)
        >>> result.table()["status"].tolist()
        ['ok']
        >>> result.config.direct, result.config.variables
        (('female',), ('x',))
    """
    study = ensure_item_parameters(list_requested_scales(scales, study), study)
    scales = resolve_scales(scales, study)
    arguments = {
        "variables": variables,
        "direct": direct,
        "process": process,
        "by": by,
        "cluster": cluster,
        "group": group,
        "explained": explained,
        "cap": cap,
        "shrink": bool(shrink),
        "promote": bool(promote),
        "min_responses": min_responses,
        "min_background": min_background,
        "n": n,
        "seed": seed,
    }
    config, rejected = resolve_config(study, scales, arguments)
    items = select_scale_items(study, scales)
    require_parameters(items)
    if checkpoints is not None and seed is None:
        raise ProficioError("checkpoints needs a seed, or no later call could reuse them.")
    transform = build_reporting_transform(study.scales, scales)
    value_count = config.n * len(transform.names) * len(study)
    check_limit("plausible values in one draw", value_count, "Reduce n, or the number of groups.")
    routing_masks = get_routing_masks(routed, study, scales)
    groups = partition_study(study, config.by)
    model_study = select_columns(study, items, config.model_variables)
    if checkpoints is not None and not isinstance(checkpoints, CheckpointStore):
        checkpoints = CheckpointStore.from_directory(checkpoints)

    # Each draw is contiguous, so that it becomes a column of the data without a copy.
    values = {name: np.full((config.n, len(study)), np.nan).T for name in transform.names}
    outcomes = _condition_groups(model_study, groups, config, executor, checkpoints, values)
    _report_failures(outcomes)

    dropped = _count_dropped(len(study), config, outcomes)
    notes = [
        f"{count:,} rows have no plausible values: {reason}." for reason, count in dropped.items()
    ]
    if "variables" in config.defaulted:
        routing_masks = _find_reported_rows(study, scales) | routing_masks
    notes += _mask_unrouted_rows(values, routing_masks, scales, transform)
    notes += rescale_recovered_scales(values, study, transform)
    notes += [f"{name} is not conditioned on: {reason}." for name, reason in rejected.items()]
    provenance = PlausibleValueProvenance(
        f"{' + '.join(scales)} ~ {' + '.join([*config.direct, 'principal components'])}",
        study.get_source_variables(config.model_variables),
        options=frozendict(config.to_arguments() | _list_nonnormal_groups(outcomes)),
    )
    new_study = study.with_plausible_values(values, provenance)
    new_study = new_study.replace(notes=dict.fromkeys([*study.notes, *notes]))
    return ConditioningResult(new_study, config, groups, outcomes, dropped, tuple(notes))


def _list_nonnormal_groups(outcomes: Sequence[GroupOutcome]) -> dict[str, dict[str, list[str]]]:
    """Return the provenance option that names the failed checks of normality, if there are any."""
    groups_by_scale: dict[str, list[str]] = {}
    for outcome in outcomes:
        for scale in outcome.diagnostics.nonnormal_scales if outcome.diagnostics else ():
            groups_by_scale.setdefault(scale, []).append(outcome.name)
    return {NONNORMAL_OPTION: groups_by_scale} if groups_by_scale else {}


def _condition_groups(
    study: Study,
    groups: GroupPartition,
    config: ConditioningConfig,
    executor: ExecutorOption,
    store: CheckpointStore | None,
    values: Mapping[str, Floats],
) -> tuple[GroupOutcome, ...]:
    """Load or compute every group, and write its PVs into its rows of `values`."""
    outcomes: dict[int, GroupOutcome] = {}

    def record_result(index: int, result: GroupResult, *, is_resumed: bool) -> None:
        rows = groups.row_indices[index]
        for scale, draws in result.values.items():
            values[scale][rows] = draws
        outcomes[index] = GroupOutcome(
            groups.names[index], len(rows), result.diagnostics, is_resumed=is_resumed
        )

    def iter_tasks() -> Iterator[tuple[tuple[int, str], GroupTask]]:
        for index, name in enumerate(groups.names):
            report_progress("Conditioning groups", len(outcomes), len(groups.names))
            task = GroupTask(name, select_group_rows(study, groups.row_indices[index]), config)
            key = compute_fingerprint(task.study, [name, asdict(config)]) if store else ""
            if store and (checkpoint := store.load_checkpoint(key, GroupDiagnostics)):
                result = GroupResult(checkpoint.payload, checkpoint.arrays)
                record_result(index, result, is_resumed=True)
            else:
                yield (index, key), task

    with open_worker_pool(executor) as pool:
        for (index, key), future in pool.iter_completed(condition_group, iter_tasks()):
            try:
                result = future.result()
            except Exception as error:  # One group's failure must not discard the others.
                row_count = len(groups.row_indices[index])
                message = _format_error(error)
                outcomes[index] = GroupOutcome(groups.names[index], row_count, error=message)
            else:
                if store:
                    store.save_checkpoint(key, result.diagnostics, result.values)
                record_result(index, result, is_resumed=False)
            report_progress("Conditioning groups", len(outcomes), len(groups.names))
    return tuple(outcomes[index] for index in range(len(groups.names)))


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, ProficioError) else f"{type(error).__name__}: {error}"


def _report_failures(outcomes: Sequence[GroupOutcome]) -> None:
    """Warn if some groups failed, and raise an error if all did."""
    failures = [group for group in outcomes if group.diagnostics is None]
    if not failures:
        return
    first = failures[0]
    if len(outcomes) == 1:
        raise ProficioError(first.error)
    if len(failures) == len(outcomes):
        raise ProficioError(f"Every group failed. {first.name}: {first.error}")
    names = format_values(group.name for group in failures)
    warn_user(f"No plausible values for {names}. {first.name}: {first.error}")


def _count_dropped(
    row_count: int, config: ConditioningConfig, outcomes: Sequence[GroupOutcome]
) -> Dropped:
    """Count the rows without PVs by reason, and list the variables that no group used."""
    diagnostics = [group.diagnostics for group in outcomes if group.diagnostics]
    row_counts = {
        f"missing {' or '.join(config.by)}": row_count - sum(group.row_count for group in outcomes),
        f"fewer than {config.min_background} background answers": sum(
            group.no_background_count for group in diagnostics
        ),
        "the fitted students do not determine their prediction on some scale": sum(
            group.undetermined_count for group in diagnostics
        ),
        "their group's model failed": sum(
            group.row_count for group in outcomes if group.diagnostics is None
        ),
    }
    unused = set.intersection(*(set(group.unused_variables) for group in diagnostics))
    reason = "it has one value, or no level with enough students, in every group"
    return Dropped(row_counts, {name: reason for name in config.predictors if name in unused})


def _find_reported_rows(study: Study, scales: Sequence[str]) -> dict[str, Mask]:
    """Return the rows with a PV or a response, for each scale whose present PVs omit other rows."""
    masks = {}
    for scale in filter(study.find_scale, scales):
        columns = study.plausible[str(study.find_scale(scale))]
        is_reported = study.data[columns[0]].notna().to_numpy()
        if not is_reported.all():
            masks[scale] = is_reported | find_respondents(study, select_scale_items(study, [scale]))
    return {scale: mask for scale, mask in masks.items() if not mask.all()}


def _mask_unrouted_rows(
    values: Mapping[str, Floats],
    routing_masks: Mapping[str, Mask],
    scales: Sequence[str],
    transform: ReportingTransform,
) -> list[str]:
    """Set each routed scale, and a composite of it, to NaN outside its mask. Return notes."""
    notes = []
    for scale, is_routed in routing_masks.items():
        count = np.count_nonzero(~is_routed & ~np.isnan(values[scale][:, 0]))
        notes.append(f"{scale} is withheld from {count:,} rows not routed to it.")
        coefficients = transform.matrix[:, scales.index(scale)]
        for name, coefficient in zip(transform.names, coefficients, strict=True):
            if coefficient != 0:
                values[name][~is_routed] = np.nan
    return notes
