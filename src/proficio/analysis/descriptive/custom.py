"""Any statistic that a user can write as a function of the data and a weight vector."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.replay import record_analysis
from proficio.analysis.engine.request import (
    AnalysisRequest,
    GroupStatistic,
    StatisticTask,
    Subpopulation,
)
from proficio.analysis.engine.variables import (
    AnalysisVariable,
    VariableNames,
    resolve_grouping,
    resolve_variable,
    resolve_variables,
    validate_study,
)
from proficio.analysis.reconditioning.api import recondition_study
from proficio.analysis.reconditioning.structure import AnalysisStructure, list_texts
from proficio.analysis.runner import run_analysis
from proficio.data.column_access import record_column_access
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats
from proficio.options.analysis import AnalysisOptions, DesignVariance, DofRule
from proficio.runtime.progress import report_progress
from proficio.survey.estimators import (
    ReplicateVariance,
    SharedReplicateVariance,
    VarianceEstimator,
    create_variance_estimator,
)
from proficio.survey.weighting import InestimableError, PerturbedEstimate, exceeds_refit_limit

type UserFunction = Callable[[pd.DataFrame, Floats], ArrayLike | Mapping[str, float]]

MAX_JACKKNIFE_PSUS = 400


@record_analysis
def estimate(
    function: UserFunction,
    study: Study,
    *,
    by: VariableNames | None = None,
    variables: VariableNames | None = None,
    variance: DesignVariance | None = None,
    dof: DofRule | None = None,
    recondition: bool = AnalysisOptions.recondition,
) -> Estimates:
    """Estimate any statistic, by evaluating it for each plausible value and each replicate.

    A design without replicates gets a jackknife that leaves out one PSU at a time.

    Args:
        function: Called as `function(data, weights)`, where `data` has one PV of each scale under
            the scale's name. It returns a number, an array, a dict or a Series.
        study: The data, design and plausible values.
        by: The variables or expressions that define the groups.
        variables: The scales and variables that `function` reads. `data` then has only those, and
            only the rows that have them all. By default it has every variable, missing values
            included, and the rows that have the scales that `function` reads.
        variance: The variance estimator; see `mean`.
        dof: The rule for the degrees of freedom; see `mean`.
        recondition: Whether to redraw PVs whose model lacks the analysis; see `mean`.

    Returns:
        The function's values, with the key `statistic`.

    Raises:
        ProficioError: If a name is unknown, or `function` fails or returns no number.

    Examples:
        >>> import numpy as np
        >>> import proficio as pf
        >>> def geometric_mean(data, weights):
        ...     return np.exp(np.average(np.log(data["wage"]), weights=weights))
        >>> result = pf.estimate(geometric_mean, pf.Study({"wage": [10, 20, 40]}))
        >>> result.table()[["statistic", "estimate"]].round(1)
                statistic  estimate
        0  geometric_mean      20.0
    """
    if not callable(function):
        raise ProficioError(
            f"estimate needs a function of the data and a weight vector; got {function!r}."
        )
    validate_study(study)
    by = list_texts(by, study)
    variables = None if variables is None else list_texts(variables, study)
    task = _build_task(function, variables, study)
    structure = _infer_structure(task, by)
    redrawn, notes = recondition_study(study, structure, recondition=recondition)
    if redrawn is not study:
        study, task = redrawn, _build_task(function, variables, redrawn)
    grouping = resolve_grouping(by, study)
    is_by_sample = any(variable.canonical_name == study.design.sample for variable in grouping)
    request = AnalysisRequest(
        study=study,
        tasks=[task],
        key_names=("statistic",),
        by=grouping,
        variance=variance,
        dof=dof,
        create_estimator=partial(_create_refit_estimator, is_by_sample=is_by_sample),
    )
    return run_analysis(
        request, statistic="Estimates", subject=f" of {_get_name(function)}", notes=notes
    )


def _build_task(
    function: UserFunction, variables: tuple[str, ...] | None, study: Study
) -> StatisticTask:
    if variables is None:
        return _build_task_for_all_columns(function, study)
    required = resolve_variables(variables, study, "variables")
    columns = dict(zip(variables, required, strict=True))
    return StatisticTask(partial(_compute_statistic, function, columns), required)


def _infer_structure(task: StatisticTask, by: tuple[str, ...]) -> AnalysisStructure:
    """Assume that the function may compare the distributions at any levels of what it reads."""
    inputs = task.variables if task.required else []
    factors = [each.name for each in inputs if not each.scales and each.is_discrete]
    return AnalysisStructure(
        outcomes=tuple(each.name for each in inputs if each.name not in factors),
        by=(*by, *factors),
        is_joint=True,
        is_distributional=True,
    )


def _build_task_for_all_columns(function: UserFunction, study: Study) -> StatisticTask:
    """Pass every scale and variable to `function`, and require the scales that it reads."""
    names = (*study.plausible, *study.imputed, *study.definitions.variables)
    scales = {name: resolve_variable(name, study) for name in names}
    columns = {
        name: AnalysisVariable(name, [study.column(name)], variables=(name,)) for name in study.data
    }
    columns |= scales
    weights = study.design.get_weights(study.data)
    rows = np.flatnonzero(weights > 0)
    frame, accessed = record_column_access(_build_frame(columns, 0).take(rows))
    # This call may fail only because some rows lack PVs. The later calls report any real error.
    with suppress(Exception), np.errstate(all="ignore"):
        function(frame, weights[rows])
    inputs = {spelling: columns[name] for spelling, name in accessed.items()}
    compute = partial(_compute_statistic, function, columns | inputs)
    required = [
        variable for variable in inputs.values() if variable.varies_by_pv or variable.scales
    ]
    if not required:
        # The function may read scales in a way that is not recorded, so it gets every PV.
        return StatisticTask(compute, required=[], optional=list(scales.values()))
    optional = [variable for variable in inputs.values() if variable not in required]
    return StatisticTask(compute, required, optional)


def _create_refit_estimator(
    study: Study, variance: DesignVariance | None, *, is_by_sample: bool
) -> VarianceEstimator:
    """Return an estimator with a bounded number of refits, since there is no linearisation."""
    design, data = study.design, study.data
    estimator = create_variance_estimator(design, data, variance, MAX_JACKKNIFE_PSUS)
    if is_by_sample or design.groups or not isinstance(estimator, ReplicateVariance):
        return estimator
    if exceeds_refit_limit(len(data), estimator.schemes):
        return SharedReplicateVariance(design, data)
    return estimator


def _build_frame(columns: Mapping[str, AnalysisVariable], pv_index: int) -> pd.DataFrame:
    # A scale that the function does not read may have fewer PVs than those that it reads.
    series = {name: each.get_column(pv_index % len(each.columns)) for name, each in columns.items()}
    return pd.DataFrame(series, copy=False)


def _compute_statistic(
    function: UserFunction, columns: Mapping[str, AnalysisVariable], group: Subpopulation
) -> GroupStatistic:
    weights = group.weights
    first_data = _build_frame(columns, group.pv_indices[0]).take(group.rows).copy()
    pv_columns = {name: variable for name, variable in columns.items() if variable.varies_by_pv}
    names = list(_call_function(function, first_data, weights.full_weights))

    def evaluate_function(data: pd.DataFrame, row_weights: Floats) -> Floats:
        values = _call_function(function, data, row_weights) if row_weights.any() else {}
        return np.array([values.get(name, np.nan) for name in names])

    def iterate_batches() -> Iterator[PerturbedEstimate]:
        for position, pv_index in enumerate(group.pv_indices):
            report_progress("Plausible values", position, len(group.pv_indices))
            data = first_data
            if pv_columns:
                data = data.assign(**_build_frame(pv_columns, pv_index).take(group.rows))
            value = evaluate_function(data, weights.full_weights)
            if np.isnan(value).all():
                raise InestimableError(
                    "the function gave no number; to leave out rows with missing values, name "
                    "what it reads in variables="
                )
            perturbations = None
            if position < group.perturbed_count:
                perturbations = weights.perturb_statistic(partial(evaluate_function, data), value)
            yield PerturbedEstimate(value, perturbations).reshape(1, -1)

    return GroupStatistic(keys=[(name,) for name in names], batches=iterate_batches())


def _call_function(
    function: UserFunction, data: pd.DataFrame, weights: Floats
) -> dict[Hashable, float]:
    """Return the function's values by name. It gets copies, so it may modify its arguments."""
    try:
        result = function(data.copy(deep=False), weights.copy())
    except Exception as error:
        raise ProficioError(
            f"{_get_name(function)}(data, weights) failed with {type(error).__name__}: {error}"
        ) from error
    values: dict[Hashable, float] = {}
    with suppress(TypeError, ValueError):
        if isinstance(result, Mapping | pd.Series):
            values = {name: float(value) for name, value in result.items()}
        elif np.ndim(result) == 0:
            values = {_get_name(function): float(np.asarray(result).item())}
        else:
            values = dict(enumerate(np.ravel(result).astype(float).tolist()))
    if not values:
        raise ProficioError(
            "The function must return a number, or several in an array, dict or Series; "
            f"it returned {type(result).__name__}."
        )
    check_limit("numbers from one function", len(values), "Return a summary, not the rows.")
    return values


def _get_name(function: UserFunction) -> str:
    name = getattr(function, "__name__", "")
    return name if name.isidentifier() else "statistic"
