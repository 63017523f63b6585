"""Newton's method for many replicates at once, started at the full-sample fit."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from proficio.analysis.regression.cross_products import invert_gram_matrices
from proficio.analysis.regression.m_estimator import STEP_TOLERANCE, CoefficientChanges
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.matrices import get_tril_indices, unvech
from proficio.survey.weighting import ReplicatedWeights

_CHUNK_CELLS = 40_000  # rows x replicates; several such arrays fit in the CPU cache
_MAX_CHUNK_ROWS = 4096
_MIN_CHUNK_ROWS = 64
_MAX_ITERATIONS = 25
_MAX_STEP_RATIO = 0.2  # of successive steps; slower convergence makes a refit update its Hessian
_MAX_FINAL_STEP = 1e-4  # relative; a coefficient whose last step is larger diverges

type ReplicateSelection = slice | Ints


class Derivatives(NamedTuple):
    """Each replicate's score (replicate_count, parameter_count) and negative Hessian."""

    scores: Floats
    hessians: Floats


class TermDerivatives(NamedTuple):
    """Some terms' weights in each replicate, and their derivatives in the linear predictor.

    Attributes:
        weights: Shape (term_count, replicate_count).
        slope: The unweighted first derivative, in that shape or with one column for all.
        curvature: The negative second derivative likewise, or None if no Hessian is needed.
    """

    weights: Floats
    slope: Floats
    curvature: Floats | None


class DerivativeFunction(Protocol):
    """The derivatives of the log-likelihood in the selected `replicates`.

    `parameters` has one row for each of them, or one row for all. Without `needs_hessian` the
    Hessians are 0.
    """

    def __call__(
        self, parameters: Floats, replicates: ReplicateSelection, *, needs_hessian: bool
    ) -> Derivatives: ...


def run_batched_newton(
    compute_derivatives: DerivativeFunction, start: Floats, transform: Floats, directions: Floats
) -> CoefficientChanges:
    """Return the coefficients' change in each replicate. A score of NaN fails its replicate.

    Args:
        compute_derivatives: The replicates' derivatives.
        start: The full-sample fit, in the coordinates of `compute_derivatives`.
        transform: Maps working parameters to coefficients.
        directions: Maps the coordinates of `compute_derivatives` to working parameters.
    """
    scores, hessians = compute_derivatives(start[None], slice(None), needs_hessian=True)
    inverses, is_undetermined = invert_gram_matrices(hessians, transform, directions)
    changes, steps = np.zeros_like(scores), np.zeros_like(scores)
    sizes, active = np.zeros(len(scores)), np.arange(len(scores))
    for iteration in range(_MAX_ITERATIONS):
        steps[active] = np.matvec(inverses[active], scores)
        size = np.abs(steps[active]).max(axis=1)
        changes[active] += steps[active] / np.maximum(size, 1)[:, None]
        ratio = np.minimum(size / sizes[active], 1) if iteration else np.ones(len(size))
        sizes[active] = size
        is_active = size * ratio > STEP_TOLERANCE
        if not is_active.any():
            break
        needs_hessian = bool(iteration and ratio[is_active].max() > _MAX_STEP_RATIO)
        # Selecting replicates copies their weights, which pays only if many have converged.
        replicates: ReplicateSelection = slice(None)
        if len(active) < len(changes) or is_active.mean() < 0.5 or np.isnan(size).any():
            replicates = active = active[is_active]
            scores = scores[is_active]
        previous_scores = scores
        scores, hessians = compute_derivatives(
            start + changes[active], replicates, needs_hessian=needs_hessian
        )
        if not needs_hessian:
            taken = steps[active] / np.maximum(sizes[active], 1)[:, None]
            inverses[active] += _compute_broyden_update(
                inverses[active], taken, previous_scores - scores
            )
        else:
            inverses[active], is_singular = invert_gram_matrices(
                np.nan_to_num(hessians, posinf=0, neginf=0), transform, directions
            )
            is_undetermined[active] |= is_singular

    to_coefficients = (transform @ directions).T
    max_step = _MAX_FINAL_STEP * np.linalg.norm(transform, axis=1)
    is_undetermined |= ~(np.abs(steps @ to_coefficients) <= max_step)
    return CoefficientChanges(changes @ to_coefficients, is_undetermined)


def _compute_broyden_update(inverses: Floats, steps: Floats, score_changes: Floats) -> Floats:
    """Return the change of rank one that makes each inverse Hessian fit its last step."""
    predicted, direction = np.matvec(inverses, score_changes), np.vecmat(steps, inverses)
    products = np.vecdot(steps, predicted)
    # A converged replicate's score changes are rounding errors, and get no update.
    is_regular = products > np.maximum(np.vecdot(steps, steps) / 2, STEP_TOLERANCE**2)
    residuals = (steps - predicted) / np.where(is_regular, products, np.inf)[:, None]
    return residuals[:, :, None] * direction[:, None]


def list_replicate_blocks(weights: ReplicatedWeights) -> list[tuple[Ints, Floats]]:
    """Return rows and their replicate weights: all rows, or above the refit limit one sample's."""
    if len(weights.parts) == 1 or weights.exceeds_refit_limit:
        return weights.replicate_blocks
    all_rows = np.arange(len(weights.full_weights))
    return [(all_rows, batch) for batch in weights.iterate_replicate_batches()]


def split_rows(row_count: int, cells_per_row: int) -> list[slice]:
    """Return consecutive chunks of rows that are small enough for the CPU cache."""
    size = min(max(_CHUNK_CELLS // cells_per_row, _MIN_CHUNK_ROWS), _MAX_CHUNK_ROWS)
    return [slice(start, start + size) for start in range(0, row_count, size)]


def sum_outer_products(rows: Floats, weights: Floats) -> Floats:
    """Return the `vech` of the weighted sum of each row's outer product with itself.

    Args:
        rows: Shape (row_count, column_count).
        weights: Shape (..., row_count, replicate_count).

    Returns:
        Shape (..., replicate_count, column_count * (column_count + 1) / 2).
    """
    left, right = get_tril_indices(rows.shape[1])
    if weights[..., 0, :].size < rows.shape[1] / 2:
        return ((weights.mT[..., None, :] * rows.T) @ rows)[..., left, right]
    columns = np.ascontiguousarray(rows.T)
    return weights.mT @ (columns[left] * columns[right]).T


def differentiate_single_index(
    rows: Floats,
    parameters: Floats,
    differentiate_chunk: Callable[[slice, Floats], TermDerivatives],
    *,
    replicate_count: int,
) -> Derivatives:
    """Differentiate a log-likelihood whose terms each depend on one of `rows @ parameters.T`.

    `differentiate_chunk` takes a chunk of rows and their linear predictors, which it may overwrite.
    """
    size = rows.shape[1]
    scores = np.zeros((replicate_count, size))
    hessians = np.zeros((replicate_count, size * (size + 1) // 2))
    for chunk in split_rows(len(rows), max(replicate_count, size)):
        weights, slope, curvature = differentiate_chunk(chunk, rows[chunk] @ parameters.T)
        # Derivatives that all replicates share multiply the rows, which are fewer numbers.
        if slope.shape[1] == 1:
            scores += weights.T @ (rows[chunk] * slope)
        else:
            scores += np.multiply(slope, weights, out=slope).T @ rows[chunk]
        if curvature is not None:
            hessians += sum_outer_products(rows[chunk], curvature * weights)
    return Derivatives(scores, unvech(hessians, size))
