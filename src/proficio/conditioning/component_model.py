"""The arrays of a model on direct columns and principal components."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from proficio.conditioning.components import PrincipalComponents
from proficio.conditioning.direct import DirectColumn
from proficio.data.study import Study
from proficio.formulas.matrix import INTERCEPT
from proficio.models.fitted_model import FittedModel, fit_latent_regression
from proficio.models.model_arrays import ModelArrays, build_intercept_arrays
from proficio.numerics.arrays import Mask

# The squared distance from the maximum, in standard errors, at which a fit with a shrinkage prior
# stops. The tolerance of that prior's estimate allows larger errors.
_SHRUNKEN_TOLERANCE = 0.05


def build_measured_arrays(study: Study, scales: Sequence[str], min_responses: int) -> ModelArrays:
    """Return the intercept model of those `scales` that a fitted student responded to."""
    items = study.items
    assert items is not None
    rows = zip(items["item"].tolist(), items["scale"].tolist(), strict=True)
    present_scales = {scale for name, scale in rows if name in study.variables}
    scales = [scale for scale in scales if scale in present_scales] or scales
    arrays = build_intercept_arrays(study, scales, min_responses)
    has_responses = find_measured_students(arrays).any(axis=1)
    if has_responses.all():
        return arrays
    return build_intercept_arrays(study, list(compress(scales, has_responses)), min_responses)


def find_measured_students(arrays: ModelArrays) -> Mask:
    """Return the fitted students who responded to each scale, (scale_count, student_count)."""
    return arrays.is_measured & (arrays.sample.weights > 0)


def add_predictors(
    arrays: ModelArrays,
    direct: Sequence[DirectColumn],
    components: PrincipalComponents,
    *,
    shrink: bool = True,
) -> ModelArrays:
    """Extend an intercept model. `components` must be those of its weights."""
    first = 1 + len(direct)
    matrix = np.empty((arrays.sample.student_count, first + components.count))
    matrix[:, :first] = np.array([np.ones(len(matrix)), *(each.values for each in direct)]).T
    matrix[:, first:] = components.scores
    names = [INTERCEPT, *(column.source for column in direct)]
    names += [f"component {number + 1}" for number in range(components.count)]
    if not shrink:
        return arrays.with_columns(matrix, names)
    return arrays.with_columns(matrix, names, range(first, len(names)), components.variances)


def fit_for_draws(
    arrays: ModelArrays, previous: FittedModel[ModelArrays] | None = None
) -> FittedModel[ModelArrays]:
    """Fit `arrays` as precisely as PVs need, starting from a `previous` fit with other columns."""
    warm_start = None if previous is None else previous.estimator
    tolerance = _SHRUNKEN_TOLERANCE if arrays.shrunken_column_count else None
    return fit_latent_regression(
        arrays, variance="robust", warm_start=warm_start, tolerance=tolerance
    )
