"""The item parameters of a calibration before its constraints, as sparse maps to item values.

A *cell* is an index into the flattened array of values, which has shape (version_count,
column_count). The intercepts of a *structured* version are minus its slope times its thresholds,
which are a location plus steps that sum to zero. Those of other versions are parameters.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from proficio.errors import ProficioError, format_values
from proficio.formulas.matrix import ModelMatrixSpec
from proficio.irt.families import GUESSING, INTERCEPTS, SLOPE
from proficio.irt.item_checks import ROUNDING_TOLERANCE
from proficio.irt.item_columns import (
    NO_TESTLET,
    TESTLET_SLOPE,
    TESTLET_VARIANCE,
    get_parameter,
    is_group_specific,
)
from proficio.irt.item_index import ItemIndex
from proficio.models.calibration.item_predictors import (
    build_predictor_matrix,
    check_slope_sets,
    find_slope_owners,
)
from proficio.models.calibration.shared_steps import NO_SET
from proficio.models.calibration.table_columns import (
    PARAMETER_SET,
    has_free_slope,
    is_anchor,
    is_parameter_fixed,
    is_shifted,
)
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.basis import OrthonormalBasis, build_orthonormal_basis
from proficio.numerics.sparse_matrices import Matrix, build_matrix

NO_INDEX = -1
_MIN_MEDIAN_SLOPE = 1e-12
# The gradient in a testlet's SD vanishes at 0, so it starts at no less than this many logits.
_MIN_INITIAL_EFFECT_SLOPE = 0.2


@dataclass(frozen=True)
class PredictorLayout:
    """The item predictors, whose coefficients are `basis.transform @ parameters[indices]`."""

    encoding: ModelMatrixSpec
    basis: OrthonormalBasis
    indices: Ints


class _MatrixEntries:
    """The entries of a matrix that has one column for each free parameter."""

    def __init__(self) -> None:
        self._entries: list[tuple[Ints, Ints, Floats]] = []

    def add_entries(self, rows: Ints, parameters: Ints, value: float = 1.0) -> None:
        """Add `value` in each pair of a row and a parameter."""
        self._entries.append((rows, parameters, np.full(len(rows), value)))

    def add_block(self, rows: Ints, parameters: Ints, block: Floats) -> None:
        """Add the nonzero entries of `block`, which has shape (len(rows), len(parameters))."""
        block_rows, block_columns = block.nonzero()
        self._entries.append((rows[block_rows], parameters[block_columns], block[block != 0]))

    def build_matrix(self, shape: tuple[int, int]) -> Matrix:
        entries = self._entries or [(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))]
        rows, parameters, values = map(np.concatenate, zip(*entries, strict=True))
        return build_matrix(rows, parameters, values, shape)


class ParameterProperties(NamedTuple):
    """Arrays with one row for each parameter. `ItemParameterization` defines the last three.

    The rates are for a change of each scale.
    """

    initial_values: Floats
    is_on_theta: Mask
    is_step: Mask
    origin_rates: Floats
    origin_slope_index: Ints
    unit_rates: Floats


class ParameterLayout:
    """Accumulates the parameters. Masks and loadings have one row for each version.

    `ItemParameterization` defines `difficulty_offset` and the two matrices.
    """

    def __init__(self, item_index: ItemIndex, difficulty: str | None) -> None:
        self.table = table = item_index.version_table
        self.items = item_index.parameters
        self.thresholds = self.items.compute_thresholds()
        self.version_count, self.column_count = self.items.values.shape
        self.loadings = item_index.loadings[item_index.site_of_item[item_index.item_of_version]]
        self.owner = _find_owners(item_index)

        is_common = ~is_group_specific(table)
        self.is_free = ~is_anchor(table)[self.owner]
        self.is_explained = self.is_free & is_common[self.owner] & (difficulty is not None)
        self.is_structured = self.is_explained.copy()
        self.is_nominal = self.items.families.has_step_slopes
        self.is_slope_free = has_free_slope(table)[self.owner] & ~self.is_nominal
        is_guessing_fixed = is_parameter_fixed(table, "c")[self.owner]
        self.is_guessing_free = self.items.families.has_guessing & ~is_guessing_fixed
        check_slope_sets(table.select_rows(is_common), self.is_slope_free[is_common])
        slope_owner = find_slope_owners(item_index, self.is_slope_free & is_common, difficulty)
        self.slope_owner = slope_owner[self.owner]

        self.fixed_values = self.items.values[self.owner]
        self.difficulty_offset = np.zeros(self.fixed_values.shape)
        # The index of the parameter that equals each value of an owner.
        self.parameter_of_value = np.full(self.items.values.shape, NO_INDEX)
        self.predictors: PredictorLayout | None = None
        self.parameter_count = 0
        self._properties: list[ParameterProperties] = []
        self._direct_entries, self._difficulty_entries = _MatrixEntries(), _MatrixEntries()

    def add_item_parameters(self) -> None:
        """Add each owner's free slopes and guessing logit, and its intercepts if not structured."""
        items, step_mask = self.items, self.items.step_mask & self.is_free[:, None]
        self.fixed_values[self.is_free, items.intercept_columns] = 0
        is_slope, is_intercept = np.zeros((2, *items.values.shape), bool)
        is_slope[:, SLOPE] = self.is_slope_free & (self.slope_owner == self.owner)
        is_intercept[:, items.intercept_columns] = step_mask & ~self.is_structured[:, None]
        # The slope of a nominal item's step is the constant D times a free value.
        slope_cells, factors = np.zeros(items.values.shape, np.intp), np.ones(self.version_count)
        slope_cells += np.arange(SLOPE, items.values.size, self.column_count)[:, None]
        if items.has_step_slopes:
            is_slope[:, items.step_slope_columns] = step_mask & self.is_nominal[:, None]
            offsets = items.step_slope_columns.start - SLOPE + np.arange(items.max_step_count)
            slope_cells[self.is_nominal, items.intercept_columns] += offsets
            factors[self.is_nominal] = items.values[self.is_nominal, SLOPE]
        is_parameter = is_slope | is_intercept
        is_parameter[:, GUESSING] = self.is_guessing_free & self.is_free
        is_parameter[self.owner != np.arange(self.version_count)] = False

        cells = versions, _ = is_parameter.nonzero()
        self.parameter_of_value[cells] = self._add_parameters(
            items.values[cells],
            origin_rates=(is_intercept[cells] * factors[versions])[:, None]
            * self.loadings[versions],
            origin_slope_index=np.where(is_intercept[cells], slope_cells[cells], NO_INDEX),
            unit_rates=is_slope[cells][:, None] * -self.loadings[versions],
        )
        parameters = self.parameter_of_value[self.owner]
        parameters[:, SLOPE] = self.parameter_of_value[self.slope_owner, SLOPE]
        self._set_values(np.flatnonzero(parameters != NO_INDEX), parameters[parameters != NO_INDEX])

    def add_steps(self, step_sets: Ints, *, mixes_ranges: bool) -> None:
        """Add the steps of the structured versions, once for each of the owners' `step_sets`.

        A set is divided by its items' numbers of steps, unless `mixes_ranges`.
        """
        items, labels = self.items, step_sets[self.owner]
        is_member = (self.is_structured | (labels != NO_SET)) & (items.step_counts > 1)
        if not is_member.any():
            return
        keys = (
            np.where(labels == NO_SET, NO_SET - self.owner, labels),
            items.step_counts * (not mixes_ranges),
            items.families.step_definitions,
        )
        members = np.flatnonzero(is_member)
        sets = defaultdict(list)
        for version, *key in zip(members, *(each[members] for each in keys), strict=True):
            sets[tuple(key)].append(version)
        for _, versions in sorted((key, np.array(each)) for key, each in sets.items()):
            step_count, is_free = items.step_counts[versions].max(), self.is_free[versions]
            steps = self.thresholds[self.owner[versions], :step_count]
            steps = steps - steps.mean(axis=1, keepdims=True)
            rows, cells = self._list_step_cells(versions[is_free])
            step_of_cell = cells % self.column_count - INTERCEPTS
            if is_free.all():
                initial_values = np.nanmean(steps, axis=0)[:-1]
                parameters = self._add_theta_parameters(initial_values, versions, is_step=True)
                contrasts = np.vstack([np.eye(step_count - 1), np.full(step_count - 1, -1)])
                self._difficulty_entries.add_block(cells, parameters, contrasts[step_of_cell])
            elif len(rows):
                anchor_steps = self._get_anchor_steps(versions[~is_free], steps[~is_free])
                self.difficulty_offset.ravel()[cells] = anchor_steps[step_of_cell]

    def add_locations(self) -> None:
        """Add the mean threshold of each structured owner that no formula predicts."""
        versions = np.flatnonzero(self.is_structured & ~self.is_explained)
        if not len(versions):
            return
        owners = versions[self.owner[versions] == versions]
        parameters = self._add_parameters(
            np.nansum(self.thresholds[owners], axis=1) / self.items.step_counts[owners],
            is_on_theta=True,
            origin_rates=self.loadings[owners],
            unit_rates=self.loadings[owners] != 0,
        )
        rows, cells = self._list_step_cells(versions)
        owner_indices = owners.searchsorted(self.owner[versions[rows]])
        self._difficulty_entries.add_entries(cells, parameters[owner_indices])

    def add_item_predictors(self, difficulty: str) -> None:
        """Add the coefficients of the `difficulty` formula, in a well-scaled basis."""
        versions = np.flatnonzero(self.is_explained)
        matrix, encoding = build_predictor_matrix(
            difficulty, self.table.select_rows(self.owner[versions])
        )
        basis = build_orthonormal_basis(matrix, np.ones(len(matrix)))
        if ((matrix == 0) | (matrix == 1)).all():
            # Indicators are only scaled, so that the Jacobian of a model of many raters is sparse.
            kept = basis.kept_columns
            transform = np.eye(matrix.shape[1])[:, kept] / np.sqrt(matrix[:, kept].mean(axis=0))
            basis = replace(basis, transform=transform)
        matrix = matrix @ basis.transform
        projection = np.linalg.solve(matrix.T @ matrix, matrix.T)
        initial_values = projection @ np.nanmean(self.thresholds[versions], axis=1)
        rates = projection @ self.loadings[versions]
        parameters = self._add_theta_parameters(initial_values, versions, rates)
        rows, cells = self._list_step_cells(versions)
        self._difficulty_entries.add_block(cells, parameters, matrix[rows])
        self.predictors = PredictorLayout(encoding, basis, parameters)

    def add_testlet_effects(self) -> None:
        """Add each testlet's SD and each owner's slope on the effect, unless they are fixed."""
        items, table, column = self.items, self.table, self.column_count - 1
        if items.testlets is None:
            return
        is_fixed = is_parameter_fixed(table, TESTLET_SLOPE)
        has_free_slope = ~np.isnan(get_parameter(table, TESTLET_SLOPE)) & ~is_fixed
        owners = np.unique(self.owner[has_free_slope])
        self.parameter_of_value[owners, column] = self._add_parameters(items.values[owners, column])
        versions = np.flatnonzero(np.isin(self.owner, owners))
        parameters = self.parameter_of_value[self.owner[versions], column]
        self._set_values(versions * self.column_count + column, parameters)

        sd = np.sqrt(get_parameter(table, TESTLET_VARIANCE))
        is_fixed = is_parameter_fixed(table, TESTLET_VARIANCE)
        testlets = np.where(np.isnan(sd), NO_TESTLET, items.testlets)
        for testlet in np.unique(testlets[testlets != NO_TESTLET]).tolist():
            versions = np.flatnonzero(testlets == testlet)
            self.fixed_values[versions, column] = 0
            if is_fixed[versions].any():
                self.difficulty_offset[versions, column] = -sd[versions]
                continue
            slope = max(float(np.abs(items.slope[versions]).mean()), _MIN_MEDIAN_SLOPE)
            initial_sd = max(sd[versions[0]], _MIN_INITIAL_EFFECT_SLOPE / slope)
            parameter = self._add_theta_parameters([initial_sd], versions)
            cells = versions * self.column_count + column
            self._difficulty_entries.add_entries(cells, parameter.repeat(len(cells)), -1.0)

    def add_dif_shifts(self, sums_to_zero: Mask) -> None:
        """Add each level's shifts in logits, since on theta a flat item's shift is unbounded."""
        shifted = np.flatnonzero(is_shifted(self.table))
        if not len(shifted):
            return
        constraint_weights = _compute_constraint_weights(self.items.slope)
        constraints = constraint_weights[:, None] * self.loadings[:, sums_to_zero]
        level_of_shifted, levels = pd.factorize(self.table["group"][shifted])
        for level in range(len(levels)):
            versions = shifted[level_of_shifted == level]
            if constraints[versions].any():
                contrasts = null_space(constraints[versions].T)
            else:
                contrasts = np.eye(len(versions))
            parameters = self._add_parameters(np.zeros(contrasts.shape[1]))
            # A positive shift lowers the intercept of every step.
            rows, cells = self._list_step_cells(versions)
            self._direct_entries.add_block(cells, parameters, -contrasts[rows])

    def build_matrices(self) -> tuple[Matrix, Matrix]:
        """Return `direct_matrix` and `difficulty_matrix`."""
        shape = self.fixed_values.size, self.parameter_count
        return self._direct_entries.build_matrix(shape), self._difficulty_entries.build_matrix(
            shape
        )

    def collect_properties(self) -> ParameterProperties:
        """Return the properties of all parameters."""
        return ParameterProperties(*map(np.concatenate, zip(*self._properties, strict=True)))

    def _add_parameters(self, initial_values: ArrayLike, **properties: ArrayLike) -> Ints:
        """Add parameters with `ParameterProperties`, which are broadcast. Return their indices."""
        initial_values = np.asarray(initial_values, float)
        count, rate_shape = len(initial_values), (len(initial_values), self.loadings.shape[1])
        added = ParameterProperties(
            initial_values,
            is_on_theta=np.zeros(count, bool),
            is_step=np.zeros(count, bool),
            origin_rates=np.zeros(rate_shape),
            origin_slope_index=np.full(count, NO_INDEX),
            unit_rates=np.zeros(rate_shape),
        )
        for name, values in properties.items():
            getattr(added, name)[:] = values
        self._properties.append(added)
        self.parameter_count += count
        return np.arange(self.parameter_count - count, self.parameter_count)

    def _add_theta_parameters(
        self,
        initial_values: ArrayLike,
        versions: Ints,
        origin_rates: ArrayLike = 0,
        *,
        is_step: bool = False,
    ) -> Ints:
        """Add parameters in the unit of theta. They follow the scale of all `versions`."""
        return self._add_parameters(
            initial_values,
            is_on_theta=True,
            is_step=is_step,
            origin_rates=origin_rates,
            unit_rates=(self.loadings[versions] != 0).all(axis=0),
        )

    def _set_values(self, cells: Ints, parameters: Ints) -> None:
        """Make the value in each of `cells` equal to its parameter."""
        self.fixed_values.flat[cells] = 0
        self._direct_entries.add_entries(cells, parameters)

    def _list_step_cells(self, versions: Ints) -> tuple[Ints, Ints]:
        """Return the index in `versions` and the cell of each of their intercepts."""
        rows, steps = np.nonzero(self.items.step_mask[versions])
        return rows, versions[rows] * self.column_count + INTERCEPTS + steps

    def _get_anchor_steps(self, anchors: Ints, steps: Floats) -> Floats:
        """Return the steps that `anchors` pass on to the free items of their set."""
        tolerance = 2 * ROUNDING_TOLERANCE * max(1.0, float(np.abs(steps).max()))
        if np.ptp(steps, axis=0).max() > tolerance:
            raise ProficioError(
                f"The fixed items {format_values(pd.unique(self.table['item'][anchors]))} share "
                "their steps with free items, but differ in the distances between those steps. "
                "Leave their steps= property blank, or fix items with equal distances."
            )
        return steps.mean(axis=0)


def _find_owners(item_index: ItemIndex) -> Ints:
    """Return, for each version, the first version of its item that has the same parameters.

    Shifted versions use the common parameters. Other group-specific versions have their own,
    unless they share a `parameter_set`.
    """
    table = item_index.version_table
    set_numbers = get_parameter(table, PARAMETER_SET)
    unique_keys = -1 - np.arange(len(table))
    keys = np.where(np.isnan(set_numbers), unique_keys, set_numbers)
    keys[~is_group_specific(table) | is_shifted(table)] = 0
    first_versions: dict[tuple[int, float], int] = {}
    pairs = zip(item_index.item_of_version.tolist(), keys.tolist(), strict=True)
    return np.array([first_versions.setdefault(pair, index) for index, pair in enumerate(pairs)])


def _compute_constraint_weights(slopes: Floats) -> Floats:
    """Return each logit shift's weight in the sum-to-zero constraint.

    It is the sign of the slope, and falls linearly to zero below half the median slope, since a
    flat item carries no information about the gap between the levels.
    """
    median_slope = max(float(np.median(np.abs(slopes))), _MIN_MEDIAN_SLOPE)
    return np.clip(2 * slopes / median_slope, -1, 1)
