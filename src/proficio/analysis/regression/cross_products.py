"""The cross-products of a model matrix in every replicate, and the terms that they determine."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from proficio.analysis.regression.predictors import GroupModelMatrix
from proficio.numerics.arrays import Floats, Mask
from proficio.numerics.matrices import get_tril_indices, unvech
from proficio.survey.weighting import ReplicatedWeights

# Eigenvalues below these fractions of the largest one count as 0.
_ROW_SPACE_TOLERANCE = 1e-13
_NULL_SPACE_TOLERANCE = 1e-10
_MIN_EIGENVALUE_SCALE = 1e-3  # replaces the largest eigenvalue of a replicate that is almost empty
_MAX_NULL_SPACE_LOADING = 1e-6  # relative; a coefficient with more is undetermined


class ReplicateCrossProducts(NamedTuple):
    """The weighted mean cross-products in one sample's replicates, with z the orthonormal basis.

    Attributes:
        row_space: The directions of z that the sample's rows span, shape (column_count, rank).
            The other attributes are in these coordinates.
        gram_changes: The changes in z'z, shape (replicate_count, rank, rank).
        score_changes: The changes in z'e, shape (residual_count, replicate_count, rank).
        square_changes: The changes in e'e, shape (residual_count, replicate_count).
        gram_inverses: The generalised inverse of each replicate's z'z.
        is_undetermined: The coefficients that a replicate leaves undetermined, shape
            (replicate_count, column_count).
    """

    row_space: Floats
    gram_changes: Floats
    score_changes: Floats
    square_changes: Floats
    gram_inverses: Floats
    is_undetermined: Mask


def iterate_cross_products(
    matrix: GroupModelMatrix, columns: Floats, weights: ReplicatedWeights
) -> Iterator[ReplicateCrossProducts]:
    """Yield each independent sample's cross-products, from one pass over its replicate weights.

    Args:
        matrix: The model matrix.
        columns: `matrix.basis.T` and then residuals e, shape (column_count + residual_count,
            row_count).
        weights: The group's weights.
    """
    column_count = len(matrix.names)
    residual_count = len(columns) - column_count
    for index, part in enumerate(weights.parts):
        sample_columns = columns[:, part.group_indices]
        row_space: Floats = np.eye(column_count)
        if len(weights.parts) > 1:
            basis, residuals = np.split(sample_columns, [column_count])
            row_space = compute_row_space(basis.T)
            sample_columns = np.vstack([row_space.T @ basis, residuals])
        rank = row_space.shape[1]

        # The pairs of columns: the lower triangle of z'z, then z'e and e'e for each residual.
        gram_left, gram_right = get_tril_indices(rank)
        residual_indices = np.arange(rank, rank + residual_count)
        left = np.r_[gram_left, np.repeat(residual_indices, rank + 1)]
        right = np.concatenate([gram_right, *(np.r_[:rank, each] for each in residual_indices)])
        changes = weights.perturb_cross_products(index, sample_columns, left, right) / weights.total

        gram_changes = unvech(changes[:, : len(gram_left)], rank)
        shape = len(changes), residual_count, rank + 1
        residual_changes = changes[:, len(gram_left) :].reshape(shape).swapaxes(0, 1)
        inverses, is_undetermined = invert_gram_matrices(
            np.eye(rank) + gram_changes, matrix.transform, row_space
        )
        yield ReplicateCrossProducts(
            row_space=row_space,
            gram_changes=gram_changes,
            score_changes=residual_changes[..., :-1],
            square_changes=residual_changes[..., -1],
            gram_inverses=inverses,
            is_undetermined=is_undetermined,
        )


def find_undetermined_terms(matrix: GroupModelMatrix, weights: ReplicatedWeights) -> Mask:
    """Return the terms that each replicate leaves undetermined, shape (replicates, terms)."""
    samples = iterate_cross_products(matrix, matrix.basis.T, weights)
    return np.vstack([sample.is_undetermined for sample in samples])


def compute_row_space(basis: Floats) -> Floats:
    """Return orthonormal directions that span the rows of `basis`, shape (column_count, rank).

    The rank within one country stays small when the model has a term for every country.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(basis.T @ basis)
    return eigenvectors[:, eigenvalues >= _ROW_SPACE_TOLERANCE * eigenvalues[-1]]


def invert_gram_matrices(
    grams: Floats, transform: Floats, directions: Floats
) -> tuple[Floats, Mask]:
    """Return each replicate's generalised inverse, and the terms that it leaves undetermined.

    Args:
        grams: Shape (replicate_count, rank, rank).
        transform: Maps working parameters to coefficients.
        directions: Maps the coordinates of `grams` to working parameters.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(grams)
    scale = eigenvalues[:, -1:].clip(min=_MIN_EIGENVALUE_SCALE)
    is_null = eigenvalues < _NULL_SPACE_TOLERANCE * scale
    inverses = (eigenvectors / np.where(is_null, np.inf, eigenvalues)[:, None]) @ eigenvectors.mT
    loadings = np.linalg.norm(transform @ directions @ (eigenvectors * is_null[:, None]), axis=2)
    return inverses, loadings > _MAX_NULL_SPACE_LOADING * np.linalg.norm(transform, axis=1)
