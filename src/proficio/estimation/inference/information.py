"""The inverse of an information matrix that may be singular."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from proficio.numerics.arrays import Floats

# These apply to the matrix scaled to a unit diagonal. A smaller Cholesky pivot requires the
# eigendecomposition, in which a smaller eigenvalue marks a direction as undetermined.
_MIN_CHOLESKY_PIVOT = 2e-3
_MIN_EIGENVALUE = 1e-6
_MIN_RELATIVE_DIAGONAL = 1e-9


@dataclass(frozen=True)
class InverseInformation:
    """The generalised inverse `root.T @ root`. Rows of `null_space` are undetermined directions."""

    root: Floats
    null_space: Floats

    def multiply_rows(self, rows: Floats) -> Floats:
        return rows @ self.root.T @ self.root


def invert_information(information: Floats) -> InverseInformation:
    """Invert `information` in the directions that the data determine."""
    diagonal = np.abs(np.diag(information))
    floor = _MIN_RELATIVE_DIAGONAL * diagonal.max(initial=0) + 1e-300
    scale = np.sqrt(np.maximum(diagonal, floor))
    scaled = information / np.outer(scale, scale)
    factor, error_code = linalg.lapack.dpotrf(scaled.T, lower=True)
    if not error_code and np.diag(factor).min() > _MIN_CHOLESKY_PIVOT:
        root = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        return InverseInformation(root / scale, np.empty((0, len(scale))))
    eigenvalues, eigenvectors = np.linalg.eigh(scaled)
    is_determined = eigenvalues > _MIN_EIGENVALUE
    return InverseInformation(
        root=(eigenvectors[:, is_determined] / np.sqrt(eigenvalues[is_determined])).T / scale,
        null_space=eigenvectors[:, ~is_determined].T / scale,
    )
