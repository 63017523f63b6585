"""The priors on a calibration's free parameters: the user's, and those that keep them finite."""

import numpy as np

from proficio.estimation.measurement.item_parameterization import AppliedPrior
from proficio.irt.families import GUESSING, SLOPE
from proficio.irt.item_columns import get_parameter, is_group_specific
from proficio.irt.item_rows import ItemTable
from proficio.irt.priors import DEFAULT_3PL_PRIORS, Prior, Priors
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.models.calibration.metric import ThetaMetric
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.sparse_matrices import Matrix, build_matrix

# Group-specific parameters may rest on few responses. These wide priors only keep them finite.
_GROUP_SLOPE_PRIOR = ("normal", 1.0, 3.0)
_GROUP_LOGIT_PRIOR = ("normal", 0.0, 10.0)
# On the gap between ordered intercepts, which an empty category would close.
_GROUP_GAP_PRIOR = ("lognormal", 0.5, 1.0)
# Flat below 0 and steep above, so it changes only the estimates that would exceed a limit.
_LIMIT_PRIOR = ("limit", 0.0, 0.1)


def build_applied_priors(
    priors: Priors | None,
    version_table: ItemTable,
    *,
    is_parameter: Mask,
    fixed_items: ItemParameters,
    direct_matrix: Matrix,
    metric: ThetaMetric,
) -> tuple[AppliedPrior, ...]:
    """Express each prior as a density on linear functions of the free parameters.

    Args:
        priors: None for the defaults, which apply to items with guessing, in the metric's unit.
        version_table: The item table's row for each version.
        is_parameter: Which item values are parameters, shape (version_count, column_count).
        fixed_items: The item values are `fixed_items.values + direct_matrix @ parameters`.
        direct_matrix: Shape (version_count * column_count, parameter_count).
        metric: Scales the default priors and the limits.
    """
    version_count, column_count = is_parameter.shape
    terms_by_prior: dict[Prior, list[tuple[Ints, Floats, Floats]]] = {}

    def add_prior(
        prior: Prior | None,
        mask: Mask,
        *,
        factor: Floats | float = 1,
        slope_weight: float = 0,
        next_weight: float = 0,
        limit: float = 0,
    ) -> None:
        """Put `prior` on a linear function of each value in `mask`.

        It is `factor * (value + slope_weight * slope + next_weight * next_value) - limit`, where
        `slope` and `next_value` are in the same version's slope column and next column.
        """
        versions, columns = mask.nonzero()
        if prior is None or not len(versions):
            return
        term_columns = np.array(
            [columns, np.full(len(columns), SLOPE), (columns + 1) % column_count]
        ).T
        cells = versions[:, None] * column_count + term_columns
        weights = (factor * np.ones(version_count))[versions, None] * [1, slope_weight, next_weight]
        terms_by_prior.setdefault(prior, []).append((cells, weights, np.full(len(cells), limit)))

    column = np.arange(column_count)
    is_slope = is_parameter & (column == SLOPE)
    is_intercept = is_parameter & _mask_columns(column_count, fixed_items.intercept_columns)
    is_step_slope = is_parameter & _mask_columns(column_count, fixed_items.step_slope_columns)
    families = fixed_items.families
    has_guessing = families.has_guessing[:, None]
    if priors is None:
        priors, has_slope_prior, slope_unit = DEFAULT_3PL_PRIORS, has_guessing, metric.unit
    else:
        has_slope_prior, slope_unit = np.full_like(has_guessing, priors.a is not None), 1
    slope_factor = slope_unit / get_parameter(version_table, "D", 1.0)
    add_prior(priors.a, is_slope & has_slope_prior, factor=slope_factor)
    add_prior(priors.c, is_parameter & (column == GUESSING))

    if (is_specific := is_group_specific(version_table)[:, None]).any():
        has_gap = is_intercept & np.roll(is_intercept, -1, 1) & families.has_ordered_steps[:, None]
        add_prior(_GROUP_SLOPE_PRIOR, is_slope & is_specific & ~has_slope_prior, factor=metric.unit)
        add_prior(_GROUP_SLOPE_PRIOR, is_step_slope & is_specific, factor=metric.unit)
        add_prior(_GROUP_LOGIT_PRIOR, is_intercept & is_specific, slope_weight=metric.center)
        add_prior(_GROUP_GAP_PRIOR, has_gap & is_specific, next_weight=-1)

    for sign in (1, -1):
        limit = metric.max_slope * metric.unit
        add_prior(_LIMIT_PRIOR, is_slope | is_step_slope, factor=sign * metric.unit, limit=limit)
        if fixed_items.testlets is not None:
            is_effect_slope = is_parameter & (column == column[EFFECT_SLOPE])
            add_prior(_LIMIT_PRIOR, is_effect_slope, factor=sign, limit=limit)
    if priors.a is not None and priors.a[0] == "lognormal":
        # With a positive slope, b < max_difficulty is linear in the slope and the intercept.
        is_limited = is_intercept & has_guessing & has_slope_prior
        add_prior(_LIMIT_PRIOR, is_limited, factor=-1, slope_weight=metric.max_difficulty)
    return tuple(
        _apply_prior(prior, terms, fixed_items, direct_matrix)
        for prior, terms in terms_by_prior.items()
    )


def _mask_columns(column_count: int, columns: slice) -> Mask:
    mask = np.zeros(column_count, bool)
    mask[columns] = True
    return mask


def _apply_prior(
    prior: Prior,
    terms: list[tuple[Ints, Floats, Floats]],
    fixed_items: ItemParameters,
    direct_matrix: Matrix,
) -> AppliedPrior:
    """Put `prior` on each row of `terms`: the weighted sum of some cells, less a limit."""
    cells, weights, limits = map(np.concatenate, zip(*terms, strict=True))
    rows, is_used = weights.nonzero()[0], weights != 0
    cells, weights = cells[is_used], weights[is_used]
    selection = build_matrix(rows, cells, weights, (len(limits), fixed_items.values.size))
    offset = np.bincount(rows, weights * fixed_items.values.take(cells), len(limits)) - limits
    return AppliedPrior(prior, selection @ direct_matrix, offset)
