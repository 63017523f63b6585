"""From an item table to a vector of free parameters.

`parameter_layout` maps parameters linearly to the item values of `irt.families`, and `constraints`
eliminates those that are fixed or tied.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from proficio.estimation.measurement.item_parameterization import ItemParameterization
from proficio.estimation.measurement.odds_roots import OddsRoots
from proficio.estimation.parameters import Identification
from proficio.formulas.matrix import ModelMatrixSpec
from proficio.irt.families import GUESSING
from proficio.irt.item_checks import reject_rows
from proficio.irt.item_index import ItemIndex
from proficio.irt.probabilities import ItemParameters
from proficio.models.calibration.metric import ThetaMetric, infer_metric
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.ties import ParameterCell, resolve_ties
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.numerics.basis import OrthonormalBasis
from proficio.numerics.sparse_matrices import Matrix, factorize_symmetric, scale_columns, scale_rows
lazy from proficio.models.calibration.constraints import ItemConstraints
lazy from proficio.models.calibration.identification import choose_generic_point, identify_metric
lazy from proficio.models.calibration.linear_constraints import Substitution
lazy from proficio.models.calibration.parameter_layout import ParameterLayout, ParameterProperties
lazy from proficio.models.calibration.priors import build_applied_priors
lazy from proficio.models.calibration.shared_steps import (
    NO_SET,
    is_plain_rating_scale,
    label_step_sets,
)

# Starting values meet the constraints by moving locations and not steps, which keeps their order.
_STEP_WEIGHT = 1e4
_MIN_LOGIT_GAP = 1e-9


@dataclass(frozen=True)
class ItemPredictorDesign:
    """The item predictors, whose coefficients in `basis` are `matrix @ parameters + offset`."""

    encoding: ModelMatrixSpec
    basis: OrthonormalBasis
    matrix: Matrix
    offset: Floats


@dataclass(frozen=True, kw_only=True)
class ItemDesign:
    """The free item parameters of a calibration.

    Attributes:
        parameterization: The map from the free parameters to item values, with the priors.
        initial_parameters: Shape (parameter_count,).
        owner: The version whose parameters each version uses, shape (version_count,).
        slope_owner: The first version with each version's slope, shape (version_count,).
        fixed_cells: The fixed thresholds, and the fixed parameters of nominal items.
        equal_cells: The lists of tied parameters.
        identification: The population means and variances that must be fixed.
        origin_shift: Fixing the mean of scale k at 0 moves all scales by the multiples
            `origin_shift[:, k]`. Shape (scale_count, scale_count).
        predictors: None without `difficulty=`.
        metric: The range of theta that the priors and limits assume.
    """

    parameterization: ItemParameterization
    initial_parameters: Floats
    owner: Ints
    slope_owner: Ints
    fixed_cells: list[ParameterCell]
    equal_cells: list[list[ParameterCell]]
    identification: Identification
    origin_shift: Floats
    predictors: ItemPredictorDesign | None
    metric: ThetaMetric


def build_item_design(
    item_index: ItemIndex,
    settings: CalibrationSettings,
    sums_to_zero: Mask | None,
    dropped_items: Iterable[str] = (),
) -> ItemDesign:
    """Define the free parameters, starting at the values in the item table.

    Args:
        item_index: The versions, with their fixed and shifted rows marked.
        settings: Supplies the priors, item predictors, shared steps and ties.
        sums_to_zero: The scales whose DIF shifts sum to zero, shape (scale_count,). None fixes
            every shift at zero.
        dropped_items: Items that are left out, though a tie may name them.
    """
    layout = ParameterLayout(item_index, settings.difficulty)
    tied_sets = resolve_ties(layout.table, settings.ties, dropped_items) if settings.ties else []
    constraints = ItemConstraints(layout, tied_sets)
    step_sets = label_step_sets(layout.table, settings)
    shares_steps = (step_sets != NO_SET) & (layout.items.step_counts > 1)
    layout.is_structured = constraints.find_structured_versions(layout.is_explained | shares_steps)
    layout.add_item_parameters()
    layout.add_steps(step_sets, mixes_ranges=is_plain_rating_scale(layout.table, settings))
    layout.add_locations()
    if settings.difficulty is not None:
        layout.add_item_predictors(settings.difficulty)
    layout.add_testlet_effects()
    if sums_to_zero is not None:
        layout.add_dif_shifts(sums_to_zero)

    direct_matrix, difficulty_matrix = layout.build_matrices()
    substitution = constraints.eliminate_parameters(
        direct_matrix, difficulty_matrix, settings.fixed_terms.coefficients
    )
    metric = infer_metric(layout.table)
    properties = layout.collect_properties()
    # The optimizer limits each parameter's step, so thresholds are in the unit of the metric.
    units = np.where(properties.is_on_theta[substitution.kept], metric.unit, 1.0)
    substitution = replace(substitution, matrix=scale_columns(substitution.matrix, units))
    parameterization = _build_parameterization(
        layout, properties, direct_matrix, difficulty_matrix, substitution, settings, metric
    )
    initial_parameters = parameterization.roots.compute_start(
        _project_parameters(properties, substitution)
    )
    if constraints.fixed_cells or constraints.equal_cells:
        _check_step_order(layout, parameterization.compute_items(initial_parameters))
    point = choose_generic_point(initial_parameters)
    identification, origin_shift = identify_metric(
        parameterization.compute_items(point),
        parameterization.compute_jacobian(point),
        layout.loadings,
    )
    predictors = None
    if layout.predictors is not None:
        encoding, basis, indices = vars(layout.predictors).values()
        matrix, offset = substitution.matrix[indices], substitution.offset[indices]
        predictors = ItemPredictorDesign(encoding, basis, matrix, offset)
    origin_rates = parameterization.origin_rates @ origin_shift / units[:, None]
    return ItemDesign(
        parameterization=replace(parameterization, origin_rates=origin_rates),
        initial_parameters=initial_parameters,
        owner=layout.owner,
        slope_owner=layout.slope_owner,
        fixed_cells=constraints.fixed_cells,
        equal_cells=constraints.equal_cells,
        identification=identification,
        origin_shift=origin_shift,
        predictors=predictors,
        metric=metric,
    )


def _build_parameterization(
    layout: ParameterLayout,
    properties: ParameterProperties,
    direct_matrix: Matrix,
    difficulty_matrix: Matrix,
    substitution: Substitution,
    settings: CalibrationSettings,
    metric: ThetaMetric,
) -> ItemParameterization:
    """Return the map from the kept parameters. Its `origin_rates` are for a shift of each scale."""
    kept, shape = substitution.kept, layout.fixed_values.shape
    fixed_values = layout.fixed_values + (direct_matrix @ substitution.offset).reshape(shape)
    fixed_items = replace(layout.items, values=fixed_values)
    difficulty_offset = layout.difficulty_offset.ravel() + difficulty_matrix @ substitution.offset
    direct_matrix = direct_matrix @ substitution.matrix
    # The last element is for `NO_INDEX`.
    is_kept, is_guessing = np.zeros((2, len(substitution.offset) + 1), bool)
    is_kept[kept] = is_guessing[layout.parameter_of_value[:, GUESSING]] = True
    return ItemParameterization(
        fixed_items=fixed_items,
        direct_matrix=direct_matrix,
        difficulty_matrix=difficulty_matrix @ substitution.matrix,
        difficulty_offset=difficulty_offset,
        priors=build_applied_priors(
            settings.priors,
            layout.table,
            is_parameter=is_kept[layout.parameter_of_value],
            fixed_items=fixed_items,
            direct_matrix=direct_matrix,
            metric=metric,
        ),
        origin_rates=properties.origin_rates[kept],
        origin_slope_index=properties.origin_slope_index[kept],
        unit_rates=properties.unit_rates[kept],
        roots=OddsRoots(is_guessing[kept].nonzero()[0]),
    )


def _project_parameters(properties: ParameterProperties, substitution: Substitution) -> Floats:
    """Return the kept parameters that come closest to the starting values under the constraints."""
    parameters, matrix = properties.initial_values, substitution.matrix
    if len(substitution.kept) in (0, len(parameters)):
        return parameters[substitution.kept] / matrix.diagonal()
    weighted = scale_rows(matrix, np.where(properties.is_step, _STEP_WEIGHT, 1.0)).T
    solve = factorize_symmetric(weighted @ matrix, np.zeros(matrix.shape[1]))
    return solve(weighted @ (parameters - substitution.offset))


def _check_step_order(layout: ParameterLayout, items: ItemParameters) -> None:
    """Reject constraints under which a category of a graded item has no probability."""
    gaps = np.diff(items.values[:, items.intercept_columns], axis=1)
    is_disordered = ((gaps > -_MIN_LOGIT_GAP) & items.step_mask[:, 1:]).any(axis=1)
    reject_rows(
        layout.table,
        is_disordered & items.families.has_ordered_steps,
        "has a model whose cut points b1..bk must increase, but fixed= or tie= prevents that",
    )
