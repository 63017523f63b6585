"""The other variables of a study that predict an imputed one."""

from collections.abc import Sequence

import numpy as np

from proficio.analysis.engine.variables import AnalysisVariable
from proficio.codebook import Variable
from proficio.conditioning.defaults import ConditioningDefaults
from proficio.data.study import Study
from proficio.numerics.arrays import Floats, Ints, Mask

MAX_LEVEL_COUNT = 30
_MAX_AUXILIARY_COLUMNS = 60
_MAX_SCREENED_ROWS = 10_000
_MAX_UNSEEN_SHARE = 0.1
_MAX_CORRELATION = 0.9999  # a variable that is closer to an imputed one is a copy of it


def is_factor(variable: AnalysisVariable, study: Study) -> bool:
    """Return whether a variable holds categories: text, or a few codes that all have labels."""
    if not variable.is_numeric:
        return True
    labels = study.codebook.get(variable.canonical_name, Variable()).values
    return 0 < len(labels) <= MAX_LEVEL_COUNT and set(variable.categories.values) <= set(labels)


def encode_predictor(variable: AnalysisVariable, study: Study, rows: Ints | slice) -> Floats:
    """Return a factor as indicators, and a number as one column; NaN where missing."""
    if not is_factor(variable, study):
        return variable.to_floats()[0][rows, None]
    codes = variable.get_codes(0)[rows, None]
    return np.where(codes < 0, np.nan, codes == np.arange(1, len(variable.categories.values)))


def select_auxiliary_variables(
    variables: Sequence[AnalysisVariable], study: Study, defaults: ConditioningDefaults
) -> list[AnalysisVariable]:
    """Return the main reporting groups, and then the background variables that matter most.

    An analysis is biased if one of its variables predicts the imputed one and is not in its model.
    The others are ranked by their correlation with the variables, their missingness or a scale.
    """
    names = {variable.canonical_name for variable in variables}
    sources = study.get_source_variables(names) | names
    rows = slice(None, None, max(len(study) // _MAX_SCREENED_ROWS, 1))
    values = np.hstack([encode_predictor(variable, study, rows) for variable in variables])
    scores = [study.values(scale)[rows, :1] for scale in study.plausible]
    targets = _stack_powers(np.hstack([values, np.isnan(values), *scores]))
    missing_masks = [variable.find_missing_rows() for variable in variables]
    ranked = []
    for name in defaults.variables:
        if not sources.isdisjoint({name, *study.derived.get(name, ())}):
            continue
        candidate = AnalysisVariable(name, [study.column(name)], variables=(name,))
        if not candidate.is_numeric and len(candidate.categories.values) > MAX_LEVEL_COUNT:
            continue
        if is_factor(candidate, study) and _has_unseen_levels(candidate, missing_masks):
            continue
        columns = encode_predictor(candidate, study, rows)
        correlations = _compute_correlations(_stack_powers(columns), targets)
        if columns.size and correlations[:, : values.shape[1]].max(initial=0) < _MAX_CORRELATION:
            relevance = correlations.max() * np.sqrt(np.mean(~np.isnan(columns)))
            ranked.append((name not in defaults.direct, -relevance, columns.shape[1], candidate))
    ranked.sort(key=lambda each: each[:2])
    is_kept = np.cumsum([each[2] for each in ranked]) <= _MAX_AUXILIARY_COLUMNS
    return [each[3] for each, keep in zip(ranked, is_kept, strict=True) if keep]


def _has_unseen_levels(factor: AnalysisVariable, missing_masks: Sequence[Mask]) -> bool:
    """Return whether many missing rows of a variable have a level that no observed row has.

    Such a level, as "All zero response" of an index, has no coefficient to impute with.
    """
    codes = factor.get_codes(0) + 1
    totals = np.bincount(codes)
    for is_missing in missing_masks:
        counts = np.bincount(codes[is_missing], minlength=len(totals))
        if counts[1:] @ (counts == totals)[1:] > _MAX_UNSEEN_SHARE * counts.sum():
            return True
    return False


def _stack_powers(columns: Floats) -> Floats:
    """Return the powers 0, 1 and 2 of the known values, shape (3, column_count, row_count)."""
    is_known = ~np.isnan(columns.T)
    values = np.where(is_known, columns.T, 0)
    return np.array([is_known, values, values**2])


def _compute_correlations(left: Floats, right: Floats) -> Floats:
    """Return each pair of columns' absolute correlation in the rows that have both, or 0.

    The arguments are results of `_stack_powers`.
    """
    count, left_sum, left_squares = left @ right[0].T
    right_sum, products = left[:2] @ right[1].T
    left_variance = count * left_squares - left_sum**2
    right_variance = count * (left[0] @ right[2].T) - right_sum**2
    with np.errstate(invalid="ignore", divide="ignore"):
        ratio = (count * products - left_sum * right_sum) / np.sqrt(left_variance * right_variance)
    return np.abs(np.where(np.isfinite(ratio), ratio, 0))
