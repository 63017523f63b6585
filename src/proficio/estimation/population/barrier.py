"""A penalty that keeps predictions finite where the likelihood has no finite maximum.

A level whose responses are all at one extreme has an infinite coefficient. A quadratic penalty on
predictions beyond the bounds stops it. Predictions that the responses determine are exempted, so
that the penalty does not bias a finite maximum.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from proficio.estimation.integration.integral import Integral
from proficio.estimation.sample import ModelSample
from proficio.numerics.arrays import Floats, Ints, Mask
lazy from proficio.estimation.estimability import find_null_space, has_null_component

# The penalty's curvature for one level, which its students share in proportion to leverage.
_STRENGTH = 0.05
# Below this share of the mean curvature, a student's likelihood counts as flat at the prediction.
_MIN_RELATIVE_CURVATURE = 0.25


@dataclass(frozen=True)
class PredictionBarrier:
    """The bounds on theta. Masks and predictions have shape (scale_count, student_count).

    Attributes:
        low: The lower bound, which may be a column with one for each scale.
        high: Likewise the upper bound.
        is_exempt: The predictions that the penalty ignores, or None for none.
        was_exempt: The predictions that have ever been exempt, or None for none.
    """

    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    is_exempt: Mask | None = field(default=None, repr=False)
    was_exempt: Mask | None = field(default=None, repr=False)

    def evaluate_penalty(
        self, sample: ModelSample, predicted: Floats
    ) -> tuple[float, Floats | float]:
        """Return the penalty, and its gradient in each prediction per unit of weight."""
        if not np.count_nonzero(self._is_outside(predicted)):
            return 0.0, 0.0
        excess = self._compute_excess(predicted)
        students = np.flatnonzero(excess.any(axis=0))
        gradient = np.zeros_like(excess)
        gradient[:, students] = _compute_strengths(sample, students)[1] * excess[:, students]
        return 0.5 * float(((gradient * excess) @ sample.weights).sum()), gradient

    def add_information(
        self, information: Floats, sample: ModelSample, predicted: Floats
    ) -> Floats:
        """Return the basis coefficients' `information` plus that of the penalty."""
        for scale, is_penalized in enumerate(self._compute_excess(predicted) != 0):
            if is_penalized.any():
                basis, strength = _compute_strengths(sample, np.flatnonzero(is_penalized))
                block = (basis.T * strength * sample.weights[is_penalized]) @ basis
                scale_selector = np.diag(np.eye(sample.scale_count)[scale])
                information = information + np.kron(block, scale_selector)
        return information

    def update_exemptions(
        self, sample: ModelSample, integral: Integral, shrunken_column_count: int
    ) -> PredictionBarrier | None:
        """Exempt out-of-bounds predictions that have a finite maximum. None means no change."""
        is_outside = self._find_out_of_bounds(sample, integral.predicted)
        if not np.count_nonzero(is_outside):
            return None
        previous = np.zeros_like(is_outside) if self.is_exempt is None else self.is_exempt
        was_exempt = previous if self.was_exempt is None else self.was_exempt
        is_undetermined = _find_undetermined(sample, integral, is_outside, shrunken_column_count)
        # A prediction that diverged while exempt is never exempted again, which prevents cycling.
        is_exempt = (previous | (is_outside & ~was_exempt)) & ~is_undetermined
        if (is_exempt == previous).all():
            return None
        return replace(self, is_exempt=is_exempt, was_exempt=was_exempt | is_exempt)

    def count_divergent_students(
        self, sample: ModelSample, integral: Integral, shrunken_column_count: int
    ) -> int:
        """Return how many students have a prediction that only the penalty keeps finite."""
        is_outside = self._find_out_of_bounds(sample, integral.predicted)
        if not np.count_nonzero(is_outside):
            return 0
        is_undetermined = _find_undetermined(sample, integral, is_outside, shrunken_column_count)
        # Without responses on a scale, a prediction is undetermined but does not diverge.
        has_responses = np.einsum("aan->an", integral.curvature) != 0
        return int((is_undetermined & (has_responses | is_outside)).any(axis=0).sum())

    def _find_out_of_bounds(self, sample: ModelSample, predicted: Floats) -> Mask:
        return self._is_outside(predicted) & (sample.weights > 0)

    def _is_outside(self, predicted: Floats) -> Mask:
        return (predicted < self.low) | (predicted > self.high)

    def _compute_excess(self, predicted: Floats) -> Floats:
        """Return the signed distance beyond the bounds of each prediction that is not exempt."""
        excess = predicted - np.clip(predicted, self.low, self.high)
        return excess if self.is_exempt is None else np.where(self.is_exempt, 0, excess)


def _compute_strengths(sample: ModelSample, students: Ints) -> tuple[Floats, Floats]:
    """Return the basis rows of `students`, and the penalty's curvature for each."""
    basis = sample.model_matrix[students] @ sample.basis_transform
    return basis, _STRENGTH * (basis**2).sum(axis=1) / sample.weights.sum()


def _find_undetermined(
    sample: ModelSample, integral: Integral, is_outside: Mask, shrunken_column_count: int
) -> Mask:
    """Return the predictions that can change without changing any informative prediction.

    Only scales with a prediction in `is_outside` are examined.
    """
    is_undetermined = np.zeros_like(is_outside)
    shares = sample.weights / sample.weights.sum()
    for scale in np.flatnonzero(is_outside.any(axis=1)):
        curvature = integral.curvature[scale, scale]
        is_flat = curvature < _MIN_RELATIVE_CURVATURE * (shares @ curvature)
        null_space = find_null_space(sample, shrunken_column_count, is_flat)
        is_undetermined[scale] = is_flat & has_null_component(sample.model_matrix, null_space)
    return is_undetermined & (sample.weights > 0)
