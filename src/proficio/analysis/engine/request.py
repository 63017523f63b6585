"""The interface between the engine and a statistic.

A statistic is a function from a `Subpopulation` to a `GroupStatistic`. It reads the weights only
through `DomainWeights`, so that one implementation serves replication and linearisation.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from proficio.analysis.engine.variables import AnalysisVariable, resolve_domain
from proficio.data.study import Study
from proficio.numerics.arrays import Floats, Ints
from proficio.options.analysis import DesignVariance, DofRule
from proficio.survey.estimators import VarianceEstimator, create_variance_estimator
from proficio.survey.support import EstimateSupport
from proficio.survey.weighting import DomainWeights, PerturbedEstimate

type EstimateKey = tuple[Hashable, ...]
type EstimatorFactory = Callable[[Study, DesignVariance | None], VarianceEstimator]

RESERVED_COLUMNS = frozenset(
    {"estimate", "se", "t", "dof", "p", "ci_low", "ci_high", "n", "weighted_n", "count", "note"}
)
OUTCOME_KEY = "outcome"  # tells apart the equations of one result
LINEARIZATION_NOTE = "Too many countries to refit each replicate, so the errors are linearised"


@dataclass(frozen=True)
class Subpopulation:
    """One group of rows, as the input of a statistic.

    Attributes:
        rows: The group's usable rows, as indices into `Study.data`.
        pv_indices: The PVs to evaluate: all, or a single one if the groups vary by PV.
        perturbed_count: How many of the first `pv_indices` enter the sampling variance, and so
            need perturbations. It is 0 if the group has no sampling variance.
        weights: The weights of `rows`.
        analyzed_rows: The usable rows of all groups.
    """

    rows: Ints
    pv_indices: Sequence[int]
    perturbed_count: int
    weights: DomainWeights
    analyzed_rows: Ints

    def select_values(self, variable: AnalysisVariable) -> Floats:
        """Return the group's values, shape (pv_count, row_count), or (1, row_count) without PVs."""
        return variable.select_values(self.rows, self.pv_indices)


@dataclass
class GroupStatistic:
    """A statistic's estimates in one group.

    Attributes:
        keys: The values of the request's `key_names` for each estimate.
        batches: The estimates for consecutive PVs, each batch of shape (pv_count, key_count). A
            single row applies to all PVs. A generator bounds the memory of the perturbations, and
            may set the attributes below: the engine reads them after the last batch.
        columns: Further columns of the table, each of shape (key_count,).
        withheld: The reason why an estimate gets no standard error, by its index in `keys`.
        dropped_columns: The reason why a model column was left out, by its name.
        notes: Remarks without a full stop, to which the engine appends the group's name.
        support: The support of the first estimates. The others get that of the group's mean.
        kurtosis: The excess kurtosis of each estimate's influence function.
        unit_kurtosis: The excess kurtosis of the part of the influence that is due to PSU effects.
    """

    keys: Sequence[EstimateKey] = ()
    batches: Iterable[PerturbedEstimate] = ()
    columns: dict[str, Floats] = field(default_factory=dict)
    withheld: dict[int, str] = field(default_factory=dict)
    dropped_columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    support: Sequence[EstimateSupport] = ()
    kurtosis: Floats | float = 0.0
    unit_kurtosis: float = 0.0


@dataclass(frozen=True)
class StatisticTask:
    """A statistic and its inputs.

    Attributes:
        compute: Evaluates one group. It raises `InestimableError` if the group has no estimate.
            Results hold it and can be pickled, so it must not be a closure.
        required: The variables that a row must have to be used.
        optional: Other variables that `compute` reads.
    """

    compute: Callable[[Subpopulation], GroupStatistic]
    required: Sequence[AnalysisVariable]
    optional: Sequence[AnalysisVariable] = ()

    @property
    def variables(self) -> list[AnalysisVariable]:
        return [*self.required, *self.optional]

    def with_key(self, value: Hashable) -> StatisticTask:
        """Return the task with `value` as the first part of every key."""
        return replace(self, compute=partial(_compute_with_key, self.compute, value))


def _compute_with_key(
    compute: Callable[[Subpopulation], GroupStatistic], value: Hashable, group: Subpopulation
) -> GroupStatistic:
    statistic = compute(group)
    statistic.keys = [(value, *key) for key in statistic.keys]
    return statistic


def get_variance_estimator(study: Study, variance: DesignVariance | None) -> VarianceEstimator:
    """Return the estimator of the study's design, which checks the weights once for each study."""
    return study.cache.get_or_compute(
        ("variance estimator", str(variance)),
        lambda: create_variance_estimator(study.design, study.data, variance),
    )


@dataclass(frozen=True, kw_only=True)
class AnalysisRequest:
    """Everything that determines the estimates of one analysis.

    Attributes:
        study: The data and design.
        tasks: The statistics. Each has its own usable rows, and all share one covariance matrix.
        key_names: The table columns that tell one group's estimates apart, such as `term`.
        by: The grouping variables.
        variance: The variance estimator, or None for the design's default.
        dof: The rule for the degrees of freedom, or None for the default.
        create_estimator: Builds the variance estimator from `study` and `variance`.
    """

    study: Study
    tasks: Sequence[StatisticTask]
    key_names: tuple[str, ...] = ()
    by: Sequence[AnalysisVariable] = ()
    variance: DesignVariance | None = None
    dof: DofRule | None = None
    create_estimator: EstimatorFactory = get_variance_estimator

    @cached_property
    def domain(self) -> AnalysisVariable | None:
        """The condition of the study's subset, if the study has its other rows too."""
        return resolve_domain(self.study)

    @property
    def variables(self) -> list[AnalysisVariable]:
        """The inputs of all tasks, and then the grouping variables and `domain`."""
        inputs = [variable for task in self.tasks for variable in task.variables]
        return [*inputs, *self.by, *filter(None, [self.domain])]

    @property
    def metrics(self) -> frozendict[str, str | None]:
        """The metric of each scale that the tasks or the groups read, in order of use."""
        scales = (scale for variable in self.variables for scale in variable.scales)
        return frozendict({scale: self.study.metrics.get(scale) for scale in scales})
