"""Weighted principal components of a contrast matrix, in single precision."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from proficio.conditioning.contrasts import ContrastMatrix
from proficio.errors import ProficioError
from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Floats32

# An indicator's variance is floored at that of a level with this many students, and at most at
# _MAX_INDICATOR_FLOOR. Scaled to variance 1, a rarer level would get a component of its own.
_RARE_LEVEL_SIZE = 25
_MAX_INDICATOR_FLOOR = 0.1
_CONTINUOUS_FLOOR = 1e-6
# Single precision cannot distinguish a smaller eigenvalue from an exact linear dependency.
_RANK_RELATIVE_TOLERANCE = 1e-5
_RANK_ABSOLUTE_TOLERANCE = 1e-9
_SHARE_TOLERANCE = 1e-9
# Removing a variable's redundant column takes a dense block, which is slow above this many columns.
_MAX_REDUCED_COLUMNS = 50
_LAPACK_BLOCK_SIZE = 32
_ORMQR_EXTRA_WORKSPACE = 4160


@dataclass(frozen=True)
class PrincipalComponents:
    """The retained components.

    Attributes:
        scores: Shape (row_count, component_count), with weighted means and correlations of 0.
        variances: The scores' weighted variances, in decreasing order.
        covariances: With the contrasts, shape (column_count, component_count).
        explained_share: Their share of the standardised contrasts' variance.
        is_capped: Whether the maximum count stopped them short of the target share.
    """

    scores: Floats32
    variances: Floats
    covariances: Floats32
    explained_share: float
    is_capped: bool

    @property
    def count(self) -> int:
        return len(self.variances)


def compute_principal_components(
    contrasts: ContrastMatrix, weights: Floats, target_share: float, max_count: int
) -> PrincipalComponents:
    """Return the leading components of the correlation matrix that explain `target_share`.

    Args:
        contrasts: The matrix to reduce.
        weights: Shape (row_count,). A row of weight 0 does not affect the axes, but gets scores.
        target_share: The share of the variance to explain, from 0 to 1.
        max_count: The maximum number of components.
    """
    column_count, row_count = contrasts.column_count, len(weights)
    remedy = "Omit ids and free text from variables, or merge levels."
    check_limit("contrasts in a conditioning model", column_count, remedy)
    if not column_count or not max_count or not target_share:
        return PrincipalComponents(
            scores=np.empty((row_count, 0), np.float32),
            variances=np.empty(0),
            covariances=np.empty((column_count, 0), np.float32),
            explained_share=0.0,
            is_capped=bool(column_count and target_share),
        )

    mean, covariance = contrasts.compute_stored_moments(weights)
    expansion = contrasts.expansion
    column_variances = expansion.multiply(expansion @ covariance).sum(axis=1)
    indicator_floor = min(_RARE_LEVEL_SIZE / np.count_nonzero(weights), _MAX_INDICATOR_FLOOR)
    variance_floor = np.where(contrasts.is_indicator, indicator_floor, _CONTINUOUS_FLOOR)
    sds = np.sqrt(np.maximum(column_variances, variance_floor, dtype=np.float32))
    basis = _build_range_basis(contrasts, sds)
    transform = (basis.T @ sparse.diags_array(1 / sds) @ expansion).tocsr()
    decomposition = _Eigendecomposition(transform @ (transform @ covariance).T)

    eigenvalues = decomposition.eigenvalues
    tolerance = _RANK_RELATIVE_TOLERANCE * eigenvalues[0] + _RANK_ABSOLUTE_TOLERANCE
    variances = eigenvalues[eigenvalues > tolerance].astype(float)
    cumulative_shares = np.r_[0, np.cumsum(variances) / variances.sum()]
    required_count = int(cumulative_shares.searchsorted(target_share - _SHARE_TOLERANCE))
    required_count = min(required_count, len(variances))
    count = min(required_count, max_count)
    axes = decomposition.compute_leading_vectors(count)
    # LAPACK's signs depend on the processor, and would change the PVs of a seed. Orient each axis
    # by a fixed random direction.
    axes *= np.copysign(1, np.random.default_rng(0).normal(size=len(axes)) @ axes, dtype=np.float32)
    loadings = transform.T @ axes
    return PrincipalComponents(
        scores=contrasts.multiply_stored(loadings, -mean @ loadings),
        variances=variances[:count],
        covariances=basis @ axes * eigenvalues[:count] * sds[:, None],
        explained_share=float(cumulative_shares[count]),
        is_capped=count < required_count,
    )


def _build_range_basis(contrasts: ContrastMatrix, sds: Floats32) -> sparse.csc_array:
    """Return orthonormal columns that span the rows of the centered contrasts over `sds`.

    Where all levels of a variable have a column, `sds` on these is a null vector. A Householder
    reflection turns it into the reference's axis, which is dropped. That saves about half of the
    time of the eigendecomposition.
    """
    sources, coded_count = contrasts.column_sources, len(contrasts.indices)
    level_counts = np.bincount(sources[contrasts.is_indicator], minlength=coded_count)
    is_reduced = level_counts > np.bincount(contrasts.indicator_sources, minlength=coded_count)
    is_reduced &= level_counts <= _MAX_REDUCED_COLUMNS
    columns = np.flatnonzero(contrasts.is_indicator)
    columns = columns[is_reduced[sources[columns]]]
    variables, is_reference = sources[columns], contrasts.is_reference[columns]

    def normalize_blocks(values: Floats) -> Floats:
        return np.asarray(values / np.sqrt(np.bincount(variables, values**2))[variables])

    normals = normalize_blocks(normalize_blocks(sds[columns].astype(float)) + is_reference)
    reflectors = sparse.csc_array((normals, (columns, variables)), shape=(len(sds), coded_count))
    reflection = sparse.eye_array(len(sds), format="csc") - 2 * reflectors @ reflectors.T
    return reflection[:, np.delete(np.arange(len(sds)), columns[is_reference])].astype(np.float32)


class _Eigendecomposition:
    """The steps of LAPACK's `ssyevd`, so that only the required vectors are transformed back.

    Args:
        matrix: A symmetric matrix in single precision, which is overwritten.
    """

    def __init__(self, matrix: Floats32) -> None:
        self._reflectors, diagonal, off_diagonal, self._scalars, _ = lapack.ssytrd(
            matrix.T, lwork=_LAPACK_BLOCK_SIZE * len(matrix), overwrite_a=True
        )
        # The wrapper requires one off-diagonal element, also at order 1.
        off_diagonal = off_diagonal if len(off_diagonal) else np.zeros(1, np.float32)
        eigenvalues, self._vectors, error_code = lapack.sstevd(diagonal, off_diagonal)
        if error_code:
            raise ProficioError(f"The principal components did not converge (code {error_code}).")
        self.eigenvalues: Floats32 = eigenvalues[::-1]
        """In decreasing order."""

    def compute_leading_vectors(self, count: int) -> Floats32:
        """Return the eigenvectors of the `count` largest eigenvalues, as columns."""
        vectors: Floats32 = self._vectors[:, ::-1][:, :count].copy()
        if count and len(vectors) > 1:
            # In reverse order, the reflectors of the upper triangle are those of a QR step.
            vectors[-2::-1] = lapack.sormqr(
                "L",
                "N",
                self._reflectors[-2::-1, :0:-1],
                self._scalars[::-1],
                vectors[-2::-1],
                lwork=_LAPACK_BLOCK_SIZE * count + _ORMQR_EXTRA_WORKSPACE,
            )[0]
        return vectors
