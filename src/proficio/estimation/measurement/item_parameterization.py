"""Item values as a function of free parameters.

Anchors, ties, shared steps, item predictors and DIF are all rows of two matrices. A *cell*
is an index into the flattened values.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from proficio.estimation.measurement.odds_roots import SMALL_ROOT, OddsRoots
from proficio.estimation.measurement.preconditioning import LatestResult
from proficio.irt.families import SLOPE
from proficio.irt.priors import Prior, evaluate_log_prior
from proficio.irt.probabilities import ConditionalItems, ItemParameters
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.lbfgs import DeferredPreconditioner, ObjectiveEvaluation, Preconditioner
from proficio.numerics.sparse_matrices import (
    MAX_DENSE_SIZE,
    Matrix,
    convert_matrix,
    factorize_symmetric,
    multiply_transposed,
    scale_columns,
    scale_rows,
    stack_rows,
    transform_blocks,
)

_FINITE_DIFFERENCE_STEP = 1e-5
# Added to the preconditioner's diagonal, to limit the step of a parameter without information.
_RIDGE = 1e-2


@dataclass(frozen=True)
class AppliedPrior:
    """A prior on each element of `matrix @ parameters + offset`."""

    prior: Prior
    matrix: Matrix
    offset: Floats


class _Point(NamedTuple):
    """The items and the priors at one parameter vector, with derivatives in the logits."""

    items: ItemParameters
    log_prior: float = 0.0
    prior_gradient: Floats | float = 0.0
    prior_curvature: Floats = np.empty(0)  # minus the second derivative along each prior's rows


@dataclass(frozen=True)
class ItemParameterization:
    """The map from free parameters to the values of all item versions.

    values = fixed values + direct_matrix @ parameters - slope * difficulties, where difficulties =
    difficulty_matrix @ parameters + difficulty_offset. In an intercept's cell, the difficulty is
    the threshold. In that of a testlet's effect, it is minus the testlet's SD.

    Attributes:
        fixed_items: The values at parameters of zero.
        direct_matrix: Shape (cell_count, parameter_count).
        difficulty_matrix: The same shape. It has no entries in the slopes' cells.
        difficulty_offset: Shape (cell_count,), or None for zeros.
        priors: The priors on linear functions of the parameters.
        origin_rates: Shape (parameter_count, scale_count): each parameter's change when a scale's
            origin falls by 1, before multiplication by a slope.
        origin_slope_index: Shape (parameter_count,): the cell whose negated value multiplies
            `origin_rates`, or -1 for none.
        unit_rates: Shape (parameter_count, scale_count): each parameter's relative growth rate
            when a scale's unit shrinks.
        roots: The parameters that are roots of odds. `direct_matrix` and the priors'
            matrices apply to their logits.
    """

    fixed_items: ItemParameters
    direct_matrix: Matrix
    difficulty_matrix: Matrix
    priors: tuple[AppliedPrior, ...]
    origin_rates: Floats
    origin_slope_index: Ints
    unit_rates: Floats
    difficulty_offset: Floats | None = None
    roots: OddsRoots = field(default_factory=OddsRoots)

    @property
    def parameter_count(self) -> int:
        return self.direct_matrix.shape[1]

    @cached_property
    def free_value_mask(self) -> Mask:
        """Shape (version_count, value_count): which values depend on a parameter."""
        is_free = abs(self._direct_matrix).sum(axis=1) > 0
        if self.has_difficulties:
            has_offset = self._compute_difficulties(np.zeros(self.parameter_count)) != 0
            is_free |= has_offset & is_free[self._slope_cells]
            is_free |= abs(self._difficulty_matrix).sum(axis=1) > 0
        return is_free.reshape(self.fixed_items.values.shape)

    def compute_items(self, parameters: Floats) -> ItemParameters:
        """Return the items at `parameters`."""
        return self._get_point(parameters).items

    def compute_jacobian(self, parameters: Floats) -> Matrix:
        """Return the derivatives of the flattened values, in the shape of `direct_matrix`."""
        return self._apply_root_rates(self._compute_logit_jacobian(parameters), parameters)

    def evaluate_counts(
        self, parameters: Floats, counts: Floats, theta: Floats
    ) -> ObjectiveEvaluation:
        """Return the log prior, with the gradient of the log prior plus the log-likelihood.

        `counts` are the expected counts, shape (category_count, node_count), of items without
        testlets. The preconditioner is the inverse of the complete-data Fisher information.
        """
        conditional = ConditionalItems.from_items(self.compute_items(parameters))
        probabilities, scores = conditional.compute_derivatives(theta)

        def compute_information(jacobian: Matrix) -> Matrix:
            blocks = compute_fisher_information(conditional, probabilities, scores, counts)
            return transform_blocks(blocks, jacobian)

        return self.evaluate_gradient(
            parameters,
            np.add.reduceat(np.einsum("rmq,rq->rm", scores, counts), conditional.first_rows),
            compute_information,
        )

    def evaluate_gradient(
        self,
        parameters: Floats,
        value_gradient: Floats,
        compute_information: Callable[[Matrix], Matrix],
    ) -> ObjectiveEvaluation:
        """As `evaluate_counts`, given the log-likelihood's gradient in the values.

        `compute_information` maps the values' Jacobian to an approximate information.
        """
        point, jacobian = self._get_point(parameters), self._compute_logit_jacobian(parameters)
        gradient = multiply_transposed(jacobian, value_gradient.ravel()) + point.prior_gradient

        def factorize_information() -> Preconditioner:
            information = compute_information(jacobian)
            if np.count_nonzero(point.prior_curvature):
                information += self._build_prior_information(np.abs(point.prior_curvature))
            rates, odds_curvature = self.roots.compute_derivatives(parameters)
            # The Fisher information of a root vanishes at 0, where these two terms replace it.
            diagonal = _RIDGE + np.abs(gradient) * odds_curvature
            diagonal += information.diagonal() * (SMALL_ROOT * odds_curvature) ** 2
            if len(self.roots.indices):
                information = scale_columns(scale_rows(information, rates), rates)
            return factorize_symmetric(information, diagonal)

        return ObjectiveEvaluation(
            point.log_prior,
            self.roots.convert_gradient(parameters, gradient),
            DeferredPreconditioner(factorize_information),
        )

    def compute_complete_data_information(
        self, parameters: Floats, counts: Floats, theta: Floats
    ) -> Floats:
        """Return minus the Hessian of the objective with the expected `counts` held fixed."""
        items = self.compute_items(parameters)
        quadrature = ConditionalItems.from_items(items).quadrature

        def compute_value_gradient(step: Floats | float) -> Floats:
            perturbed = ConditionalItems(items.with_values(items.values + step), quadrature)
            return perturbed.sum_derivatives(theta, perturbed.compute_probabilities(theta), counts)

        # Versions are independent, so one step perturbs the same value of all of them.
        value_count = items.values.shape[1]
        steps = _FINITE_DIFFERENCE_STEP * np.eye(value_count)
        blocks = np.zeros((len(items.values), value_count, value_count))
        for column in np.flatnonzero(self.free_value_mask.any(axis=0)):
            step = steps[column]
            blocks[:, column] = compute_value_gradient(-step) - compute_value_gradient(step)
        blocks /= 2 * _FINITE_DIFFERENCE_STEP
        point = self._get_point(parameters)
        jacobian = self._compute_logit_jacobian(parameters)
        information = transform_blocks(blocks, jacobian)
        gradient = compute_value_gradient(0.0).ravel()
        if self.has_difficulties:
            # The second derivative of slope x difficulty, times the gradient in that cell.
            bilinear = scale_rows(self._slope_matrix, gradient).T @ self._difficulty_matrix
            information += bilinear + bilinear.T
        if point.prior_curvature.any():
            information += self._build_prior_information(point.prior_curvature)
        rates, odds_curvature = self.roots.compute_derivatives(parameters)
        second_rates = np.where(odds_curvature > 0, odds_curvature - rates**2, 0)
        result = convert_matrix(information, is_dense=True)
        result *= rates
        result *= rates[:, None]
        logit_gradient = multiply_transposed(jacobian, gradient) + point.prior_gradient
        result.flat[:: len(result) + 1] -= logit_gradient * second_rates
        return result

    def compute_location_directions(self, parameters: Floats) -> Floats:
        """Return the change in `parameters` when theta is shifted by 1 on each scale.

        The result has shape (parameter_count, scale_count).
        """
        values = self.compute_items(parameters).values.ravel()
        factor = np.where(self.origin_slope_index < 0, 1, -values[self.origin_slope_index])
        return self.origin_rates * factor[:, None]

    def compute_location_change(self, perturbations: Floats, shift: Floats) -> Floats:
        """Return the change in `compute_location_directions(...) @ shift` for each perturbation.

        `perturbations` has shape (row_count, parameter_count), and `shift` (scale_count,) or
        (row_count, scale_count).
        """
        slope_changes = (self._direct_matrix[self.origin_slope_index] @ perturbations.T).T
        return -slope_changes * (shift @ self.origin_rates.T * (self.origin_slope_index >= 0))

    def compute_prior_root(self, parameters: Floats) -> Floats:
        """Return rows whose cross-product is the priors' information, omitting convex terms."""
        curvature = self._get_point(parameters).prior_curvature
        concave = np.flatnonzero(curvature > 0)
        if not len(concave):
            return np.empty((0, self.parameter_count))
        rows = self._apply_root_rates(self._prior_matrix[concave], parameters)
        return convert_matrix(rows, is_dense=True) * np.sqrt(curvature[concave, None])

    def compute_prior_information(self, parameters: Floats, direction: Floats) -> float:
        """Return the priors' absolute curvature along a `direction` that changes no root."""
        curvature = self._get_point(parameters).prior_curvature
        if not np.count_nonzero(curvature):
            return 0.0
        return float(np.abs(curvature) @ (self._prior_matrix @ direction) ** 2)

    @cached_property
    def has_difficulties(self) -> bool:
        """Whether any value is a product of a slope and a difficulty."""
        offset, matrix = self.difficulty_offset, self.difficulty_matrix
        entries = matrix if isinstance(matrix, np.ndarray) else matrix.data
        return bool(np.count_nonzero(entries) or (offset is not None and offset.any()))

    def _compute_logit_jacobian(self, parameters: Floats) -> Matrix:
        if not self.has_difficulties:
            return self._direct_matrix
        if self._has_fixed_slopes:
            return self._fixed_slope_jacobian
        slopes = self.compute_items(parameters).values.take(self._slope_cells)
        product = scale_rows(self._difficulty_matrix, slopes)
        product += scale_rows(self._slope_matrix, self._compute_difficulties(parameters))
        return self._direct_matrix - product

    def _apply_root_rates(self, matrix: Matrix, parameters: Floats) -> Matrix:
        """Convert derivatives by the logits to derivatives by their roots."""
        if not len(self.roots.indices):
            return matrix
        return scale_columns(matrix, self.roots.compute_derivatives(parameters)[0])

    def _compute_difficulties(self, parameters: Floats) -> Floats:
        offset = 0.0 if self.difficulty_offset is None else self.difficulty_offset
        return self._difficulty_matrix.dot(parameters) + offset

    def _convert_matrix(self, matrix: Matrix) -> Matrix:
        """Return `matrix` in the format that all computations of this parameterization use."""
        size = self.fixed_items.values.size * self.parameter_count
        return convert_matrix(matrix, is_dense=size <= MAX_DENSE_SIZE)

    @cached_property
    def _direct_matrix(self) -> Matrix:
        return self._convert_matrix(self.direct_matrix)

    @cached_property
    def _difficulty_matrix(self) -> Matrix:
        return self._convert_matrix(self.difficulty_matrix)

    @cached_property
    def _slope_cells(self) -> Ints:
        """The cell of the slope of each cell's version."""
        values = self.fixed_items.values
        return np.arange(SLOPE, values.size, values.shape[1]).repeat(values.shape[1])

    @cached_property
    def _slope_matrix(self) -> Matrix:
        return self._direct_matrix[self._slope_cells]

    @cached_property
    def _has_fixed_slopes(self) -> bool:
        return not np.count_nonzero(self.free_value_mask[:, SLOPE])

    @cached_property
    def _fixed_slope_jacobian(self) -> Matrix:
        slopes = self.fixed_items.values.take(self._slope_cells)
        return self._direct_matrix - scale_rows(self._difficulty_matrix, slopes)

    @cached_property
    def _prior_matrix(self) -> Matrix:
        return stack_rows([self._convert_matrix(applied.matrix) for applied in self.priors])

    @cached_property
    def _latest_point(self) -> LatestResult[_Point]:
        return LatestResult()

    def _get_point(self, parameters: Floats) -> _Point:
        return self._latest_point.get_or_compute(
            parameters.tobytes(), lambda: self._compute_point(parameters)
        )

    def _compute_point(self, parameters: Floats) -> _Point:
        logits, fixed_values = self.roots.convert_to_logits(parameters), self.fixed_items.values
        values = fixed_values + self._direct_matrix.dot(logits).reshape(fixed_values.shape)
        if self.has_difficulties:
            difficulties = self._compute_difficulties(parameters).reshape(values.shape)
            values -= values[:, SLOPE, None] * difficulties
        items = self.fixed_items.with_values(values)
        if not self.priors:
            return _Point(items)
        arguments, log_prior, start = self._prior_matrix.dot(logits), 0.0, 0
        derivative, curvature = np.empty(len(arguments)), np.empty(len(arguments))
        for applied in self.priors:
            rows = slice(start, start + len(applied.offset))
            term, derivative[rows], curvature[rows] = evaluate_log_prior(
                applied.prior, arguments[rows] + applied.offset
            )
            log_prior, start = log_prior + term, rows.stop
        return _Point(
            items, log_prior, multiply_transposed(self._prior_matrix, derivative), curvature
        )

    def _build_prior_information(self, curvature: Floats) -> Matrix:
        return self._prior_matrix.T @ scale_rows(self._prior_matrix, curvature)


def compute_fisher_information(
    conditional: ConditionalItems, probabilities: Floats, scores: Floats, counts: Floats
) -> Floats:
    """Return each version's complete-data information, given `compute_derivatives`."""
    items = conditional.expanded
    expected = items.sum_by_item(counts).take(items.item_of_category, 0) * probabilities
    return np.add.reduceat((scores * expected[:, None]) @ scores.mT, conditional.first_rows)
