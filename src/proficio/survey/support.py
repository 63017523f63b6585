"""How many sampling units support an estimate, and the degrees of freedom that follow.

A design variance is a sum of squared residual totals. If a few units dominate an estimate, that
sum is biased toward zero and unstable, and its observed value cannot show it. As in Bell and
McCaffrey's method, its mean and variance are therefore computed under a working model, from the
weights, the predictors and the design alone. Standard errors keep their usual formulas: the result
only bounds the degrees of freedom, or withholds the standard error.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse, special

from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.survey.replicates import ReplicateScheme
lazy from proficio.survey.columns import factorize_keys
lazy from proficio.survey.inference import MAX_FINITE_DOF, RANK_TOLERANCE

TOO_FEW_UNITS = "too few students or PSUs support it"
WORKING_ICC = 0.2  # correlation of the rows of one PSU in the working model
MIN_DOF = 3.0
MIN_VARIANCE_RATIO = 0.25  # of the variance estimator's expectation to the true variance
# A critical value that is 7% too small lowers the coverage of a 95% interval to about 93%.
MAX_CRITICAL_RATIO = 1.07
MAX_TEST_SIZE = 0.075  # up to this size, a joint test at the 5% level keeps the design's dof
# The excess kurtosis of the square of a normal variable, and of the product of two.
SQUARE_KURTOSIS, PRODUCT_KURTOSIS = 12.0, 6.0
_MAX_EXACT_UNITS = 40  # with more effective units, the bias of a variance is negligible
_MIN_SHARE = 0.002  # units with a smaller share of the variance are treated as independent
_MAX_BATCH_CELLS = 2_000_000
_INTERVAL_QUANTILE = 0.975  # the bounds are calibrated for 95% intervals
# The fields of `Support` that hold one number for each estimate.
_VECTOR_FIELDS = ("variance", "expectation", "other_dispersion", "other_unit_count", "design_dof")


@dataclass(frozen=True)
class UnitDesign(ABC):
    """The sampling unit of each row of a group, numbered across the study."""

    unit: Ints

    @abstractmethod
    def compute_quadratic_form(self, units: Ints, shares: Floats) -> tuple[Floats, Floats]:
        """Return N, such that residual totals e of `units` give the variance e'Ne.

        `shares` are the units' shares of the estimate's weight. Also return the diagonal that N
        would have if those shares were negligible.
        """


@dataclass(frozen=True)
class StratifiedUnits(UnitDesign):
    """Units under linearisation. `stratum` is indexed by unit, `unit_counts` by stratum."""

    stratum: Ints
    unit_counts: Ints

    @override
    def compute_quadratic_form(self, units: Ints, shares: Floats) -> tuple[Floats, Floats]:
        stratum = self.stratum[units]
        form = (stratum[:, None] == stratum) / -np.maximum(self.unit_counts[stratum] - 1.0, 1)
        np.fill_diagonal(form, 1)
        return form, form.diagonal()


@dataclass(frozen=True)
class ReplicatedUnits(UnitDesign):
    """Units under replication. `samples` holds each sample's scheme, group indices and rows."""

    samples: Sequence[tuple[ReplicateScheme, Ints | slice, Ints]]

    @override
    def compute_quadratic_form(self, units: Ints, shares: Floats) -> tuple[Floats, Floats]:
        form, diagonal = np.zeros((len(units), len(units))), np.zeros(len(units))
        for factor, sample_units, changes in self._relative_changes:
            positions = np.searchsorted(sample_units[:-1], units)
            (index,) = (sample_units[positions] == units).nonzero()
            change = changes[positions[index]]
            diagonal[index] = factor * np.vecdot(change, change)
            # A replicate also changes the estimate's denominator, which is bounded away from 0.
            change /= np.maximum(1 + shares[index] @ change, 0.1)
            form[index[:, None], index] = factor * change @ change.T
        return form, diagonal

    @cached_property
    def _relative_changes(self) -> list[tuple[float, Ints, Floats]]:
        """Each sample's factor, units, and relative changes in weight (units x replicates)."""
        result: list[tuple[float, Ints, Floats]] = []
        for scheme, index, rows in self.samples:
            # Replicates scale a unit's rows alike, so its first row represents it.
            units, first_indices = np.unique(self.unit[index], return_index=True)
            order = np.argsort(first_indices)
            first_rows = rows[first_indices[order]]
            ratios = np.empty((len(units), scheme.replicate_count))
            ratios[order] = (scheme.get_weights(first_rows) / scheme.full_weights[first_rows]).T
            result.append((scheme.factor, units, np.nan_to_num(ratios - 1)))
        return result


@dataclass(frozen=True)
class EstimateSupport:
    """One estimate's variance estimator under the working model.

    Half the estimator's variance is `dispersion @ dispersion + other_dispersion`. The first part
    is listed by unit, so that estimates that depend on the same units can be combined.

    Attributes:
        variance: The estimate's true variance.
        expectation: The expected value of its variance estimator.
        units: The units with more than `_MIN_SHARE` of the variance.
        dispersion: The term of each of `units`.
        other_dispersion: The term of all other units, and of kurtosis.
        other_unit_count: The number of other units that contribute to the variance.
        design_dof: The degrees of freedom without this bound.
        row_concentration: The sum of the rows' squared shares of the variance.
    """

    variance: float
    expectation: float
    units: Ints
    dispersion: Floats
    other_dispersion: float
    other_unit_count: int
    design_dof: float
    row_concentration: float

    def add_kurtosis(self, kurtosis: float, unit_kurtosis: float = 0.0) -> EstimateSupport:
        """Return the support of a statistic whose influence has this excess kurtosis.

        `unit_kurtosis` is that of the part of the influence that comes from PSU effects.
        """
        if kurtosis <= 0:
            return self
        extra = kurtosis / 2 * self.row_concentration * self.expectation**2
        extra += unit_kurtosis / 2 * WORKING_ICC**2 * float((self.dispersion**2).sum())
        return replace(self, other_dispersion=self.other_dispersion + extra)


# The support of an estimate that has no value.
NO_SUPPORT = EstimateSupport(
    variance=0.0,
    expectation=0.0,
    units=np.zeros(0, dtype=np.intp),
    dispersion=np.zeros(0),
    other_dispersion=0.0,
    other_unit_count=0,
    design_dof=1.0,
    row_concentration=0.0,
)


def compute_support(
    design: UnitDesign,
    weights: Floats,
    design_dof: float,
    basis: Floats | None = None,
    contrasts: Floats | None = None,
    transform: Floats | None = None,
) -> list[EstimateSupport]:
    """Return the support of each regression coefficient, or by default of a weighted mean.

    Args:
        design: The sampling units of the rows.
        weights: The rows' positive weights.
        design_dof: The degrees of freedom that the design has without this bound.
        basis: The model matrix (rows x columns), orthonormal under `weights / weights.sum()`.
        contrasts: The coefficients as combinations of those of `basis` (estimates x columns).
        transform: If given, the orthonormal basis is `basis @ transform`, which is not computed.
    """
    share = weights / weights.sum()
    first_unit = design.unit.min()
    index, distinct = factorize_keys(design.unit - first_unit)
    row_units = _RowUnits(index, distinct + first_unit)
    if basis is None or contrasts is None:
        basis, contrasts = np.ones((len(share), 1)), np.ones((1, 1))
    if transform is not None:
        contrasts = contrasts @ transform.T

    def sum_basis(row_weights: Floats, unit_indices: Ints) -> Floats:
        totals = row_units.sum_columns(basis, row_weights)[unit_indices]
        return totals if transform is None else totals @ transform

    result = []
    batch_size = max(_MAX_BATCH_CELLS // len(share), 1)
    for start in range(0, len(contrasts), batch_size):
        for loading in contrasts[start : start + batch_size] @ basis.T:
            result.append(
                _compute_estimate_support(design, row_units, share, sum_basis, loading, design_dof)
            )
    return result


@dataclass(frozen=True)
class _RowUnits:
    """Each row's `index` into the `distinct` units of a group."""

    index: Ints
    distinct: Ints

    def sum_columns(self, columns: Floats, weights: Floats) -> Floats:
        """Return each unit's weighted sums of `columns`, shape (unit_count, column_count)."""
        if columns.shape[1] == 1:  # for a mean, `bincount` is faster than a sparse product
            return np.bincount(self.index, columns[:, 0] * weights)[:, None]
        self._membership.data[:] = weights
        return self._membership @ columns

    @cached_property
    def _membership(self) -> sparse.csc_array:
        count = len(self.index)
        entries = np.empty(count), self.index, np.arange(count + 1)
        return sparse.csc_array(entries, shape=(len(self.distinct), count))


def _compute_estimate_support(
    design: UnitDesign,
    row_units: _RowUnits,
    share: Floats,
    sum_basis: Callable[[Floats, Ints], Floats],
    loading: Floats,
    design_dof: float,
) -> EstimateSupport:
    """Return the support of the estimate `(share * loading) @ y`.

    `share` and `loading` have shape (row_count,). `sum_basis` gives units' weighted basis sums.
    """
    index, units = row_units.index, row_units.distinct
    if not loading.any():
        return NO_SUPPORT
    influence = share * loading
    squares = influence**2
    row_concentration = float(squares @ squares / squares.sum() ** 2)
    unit_shares: Floats = (1 - WORKING_ICC) * np.bincount(index, squares)
    unit_shares += WORKING_ICC * np.bincount(index, influence) ** 2
    variance = float(unit_shares.sum())
    unit_shares = unit_shares / variance
    listed = np.flatnonzero(unit_shares > _MIN_SHARE)
    listed_shares, concentration = unit_shares[listed], float(unit_shares @ unit_shares)
    dispersion, expectation = listed_shares, 1.0
    other_dispersion = max(concentration - float(listed_shares @ listed_shares), 0)
    if concentration > 1 / _MAX_EXACT_UNITS:
        information = np.bincount(index, influence * loading)
        totals = sum_basis(influence, listed) / np.sqrt(information.sum())
        information = information[listed] / information.sum()
        covariance = _compute_residual_covariance(listed_shares, totals, information)
        form, diagonal = design.compute_quadratic_form(units[listed], information)
        product, remainder = form @ covariance, max(1 - float(listed_shares.sum()), 0)
        # Relative to the variance that the scheme would estimate from many units.
        target = max(float(listed_shares @ diagonal) + remainder, 1e-12)
        expectation = float((product.trace() + remainder) / target)
        norm = np.sqrt(max((product * product.T).sum(), 0)) / target
        dispersion = listed_shares * norm / np.linalg.norm(listed_shares)
    return EstimateSupport(
        variance=variance,
        expectation=expectation * variance,
        units=units[listed],
        dispersion=dispersion * variance,
        other_dispersion=other_dispersion * variance**2,
        other_unit_count=int(np.count_nonzero(unit_shares > 1e-14)) - len(listed),
        design_dof=design_dof,
        row_concentration=row_concentration,
    )


def _compute_residual_covariance(variances: Floats, totals: Floats, information: Floats) -> Floats:
    """Return the covariance of the units' residual totals, given the `variances` of their errors.

    A residual total is the unit's error total minus `totals` (units x columns) times the error of
    the coefficients. That error is the sum of a regression on the error totals and a remainder.
    """
    fitted = totals @ totals.T
    residual = np.eye(len(variances)) - fitted / information
    return (residual * variances) @ residual.T + residual @ fitted


@dataclass(frozen=True, eq=False)
class Support:
    """The fields of `EstimateSupport` for several estimates. `dispersion` is units x estimates."""

    variance: Floats
    expectation: Floats
    dispersion: sparse.csc_array
    other_dispersion: Floats
    other_unit_count: Floats
    design_dof: Floats

    @classmethod
    def from_estimates(cls, estimates: Sequence[EstimateSupport], unit_count: int) -> Support:
        """Collect estimates whose units are numbered in `range(unit_count)`."""
        entries = (
            np.concatenate([each.dispersion for each in estimates]),
            np.concatenate([each.units for each in estimates]),
            np.cumsum([0, *(len(each.units) for each in estimates)]),
        )
        vectors = {
            name: np.array([getattr(each, name) for each in estimates], float)
            for name in _VECTOR_FIELDS
        }
        shape = unit_count, len(estimates)
        return cls(dispersion=sparse.csc_array(entries, shape=shape), **vectors)

    @classmethod
    def concatenate(cls, parts: Sequence[Support], *, shared_units: bool) -> Support:
        """Join estimates whose units have one numbering if `shared_units`, else are distinct."""
        stack = sparse.hstack if shared_units else sparse.block_diag
        vectors = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in _VECTOR_FIELDS
        }
        return cls(dispersion=stack([part.dispersion for part in parts], format="csc"), **vectors)

    def select_estimates(self, index: Ints) -> Support:
        """Return the support of the estimates at the positions in `index`."""
        vectors = {name: getattr(self, name)[index] for name in _VECTOR_FIELDS}
        return Support(dispersion=self.dispersion[:, index], **vectors)

    def combine_linearly(self, weights: sparse.csr_array) -> Support:
        """Return the support of linear combinations, one for each row of `weights`."""
        squares = weights.power(2)
        is_used = sparse.csr_array(weights != 0, dtype=float)
        return Support(
            variance=squares @ self.variance,
            expectation=squares @ self.expectation,
            dispersion=sparse.csc_array(self.dispersion @ squares.T),
            other_dispersion=squares.power(2) @ self.other_dispersion,
            other_unit_count=is_used @ self.other_unit_count,
            design_dof=is_used.multiply(self.design_dof).max(axis=1).toarray(),
        )

    @property
    def is_withheld(self) -> Mask:
        """Whether an estimate has too little support for an interval with nominal coverage."""
        # Satterthwaite's approximation fails at few degrees of freedom if minor units exist too.
        is_uneven = self._satterthwaite_dof < np.minimum(MIN_DOF, 0.75 * (self._unit_count - 1))
        return self._needs_bound & (
            is_uneven | (self.expectation < MIN_VARIANCE_RATIO * self.variance)
        )

    @cached_property
    def max_dof(self) -> Floats:
        """The bound on each estimate's degrees of freedom."""
        bound = np.where(self._unit_count > 1, self._unit_count - 1, np.inf)
        # The t distribution whose 95% interval also makes up for the bias of the variance.
        equivalent = special.stdtridf(_INTERVAL_QUANTILE, self._critical_value[self._needs_bound])
        bound[self._needs_bound] = np.fmin(bound[self._needs_bound], equivalent)
        return bound

    def compute_joint_dof(self, covariance: Floats, design_dof: float) -> float:
        """Return the degrees of freedom of the `covariance` of these estimates, for a Wald test.

        It matches the total variance of the standardised covariance's elements to that of a
        Wishart matrix, as Pustejovsky and Tipton's approximate Hotelling test does.
        """
        unit_count = len(np.unique(self.dispersion.indices)) + float(self.other_unit_count.sum())
        dof = min(design_dof, unit_count - 1) if unit_count > 1 else design_dof
        has_variance = np.diag(covariance) > 0
        excess = np.maximum(1 / self.max_dof[has_variance] - 1 / dof, 0) if dof > 0 else np.zeros(0)
        if not excess.any():
            return float(dof)
        scale = np.sqrt(np.diag(covariance)[has_variance])
        correlation = covariance[np.ix_(has_variance, has_variance)] / np.outer(scale, scale)
        rank = np.linalg.matrix_rank(correlation, rtol=RANK_TOLERANCE)
        # Correlated contrasts share their source of instability, which counts once.
        excess_total = (excess / (correlation**2).sum(axis=0)).sum()
        bounded = float(1 / (1 / dof + 2 * excess_total / (rank * (rank + 1))))
        if 1 < rank < bounded + 1 and _compute_test_size(rank, dof, bounded) <= MAX_TEST_SIZE:
            return float(dof)
        return bounded

    @cached_property
    def _unit_count(self) -> Floats:
        return np.diff(self.dispersion.indptr) + self.other_unit_count

    @cached_property
    def _satterthwaite_dof(self) -> Floats:
        dispersion = self.dispersion.power(2).sum(axis=0) + self.other_dispersion
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.clip(self.expectation**2 / dispersion, 0.5, MAX_FINITE_DOF)

    @cached_property
    def _critical_value(self) -> Floats:
        """The multiple of the standard error that gives 95% coverage under the working model."""
        with np.errstate(invalid="ignore", divide="ignore"):
            inflation = np.sqrt(self.variance / np.maximum(self.expectation, 1e-9 * self.variance))
        inflation[self.variance == 0] = 0
        return (
            special.stdtrit(np.nan_to_num(self._satterthwaite_dof, nan=1), _INTERVAL_QUANTILE)
            * inflation
        )

    @cached_property
    def _needs_bound(self) -> Mask:
        """Whether the design's critical value is too small for an estimate."""
        nominal = special.stdtrit(np.clip(self.design_dof, 1, MAX_FINITE_DOF), _INTERVAL_QUANTILE)
        return self._critical_value > MAX_CRITICAL_RATIO * nominal


def _compute_test_size(rank: int, assumed_dof: float, true_dof: float) -> float:
    """Return the size of a 5% adjusted Wald test of `rank` restrictions with `assumed_dof`."""
    assumed_dof = min(assumed_dof, MAX_FINITE_DOF)
    assumed_df2, true_df2 = assumed_dof - rank + 1, true_dof - rank + 1
    critical = special.fdtri(rank, assumed_df2, 0.95) * assumed_dof / assumed_df2
    return float(special.fdtrc(rank, true_df2, critical * true_df2 / true_dof))
