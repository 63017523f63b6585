"""The steps of a calibration, from a study to a `CalibratedModel`."""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.estimation.fitting import maximize_likelihood
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.measurement.free_items import FreeItemModel
from proficio.irt.item_columns import is_group_specific
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.models.calibration.anchors import AnchorSource, select_fixed_values
from proficio.models.calibration.calibrated_model import CalibratedModel
from proficio.models.calibration.fixed_terms import fix_moments
from proficio.models.calibration.identification_checks import check_identification
from proficio.models.calibration.item_design import ItemDesign, build_item_design
from proficio.models.calibration.misfit import DECISION_COLUMNS, flag_misfit, resolve_misfit
from proficio.models.calibration.notes import list_item_notes
from proficio.models.calibration.preparation import prepare_calibration, replace_scale_items
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.speed_scales import add_response_times, release_speed_scales
from proficio.models.calibration.table_columns import (
    ANCHOR,
    DIF_SHIFT,
    has_free_slope,
    insert_item_estimates,
    is_anchor,
)
from proficio.models.calibration.uncertainty import CalibrationUncertainty
from proficio.models.fitted_model import FittedModel
from proficio.models.model_data import ModelData
from proficio.models.optimization_summary import summarize_optimization
from proficio.models.specification import ModelSpecification
from proficio.models.variance_methods import resolve_variance_method
from proficio.numerics.arrays import Mask
from proficio.options.models import ModelVariance
from proficio.runtime.parallel import limit_blas_threads
from proficio.runtime.progress import report_progress
lazy from proficio.estimation.measurement.testlet_items import TestletItemModel
lazy from proficio.models.calibration.item_fit import compute_item_fit

_NO_DECISIONS = pd.DataFrame().reindex(columns=DECISION_COLUMNS)


@dataclass(frozen=True)
class _ItemTableFit:
    """The maximum of the likelihood for one item table, at the optimizer's origin."""

    model_data: ModelData
    design: ItemDesign
    estimator: JointEstimator

    @property
    def items(self) -> ItemParameters:
        return self.design.parameterization.compute_items(self.estimator.measurement_parameters)


def run_calibration(
    specification: ModelSpecification,
    settings: CalibrationSettings,
    study: Study,
    fixed: AnchorSource,
) -> CalibratedModel:
    """Calibrate the items of `study`. `fixed` is the argument of `calibrate`."""
    with limit_blas_threads():
        prepared = prepare_calibration(
            replace(specification, response_times=None), settings, study, fixed
        )
        model_data = add_response_times(prepared.model_data, specification.response_times)
        sums_to_zero = np.zeros(len(model_data.scales), bool)
        sums_to_zero[: len(prepared.sums_to_zero)] = prepared.sums_to_zero
        variance_method = resolve_variance_method(model_data, settings.variance)
        fit = None
        if sums_to_zero.any() and has_free_slope(model_data.item_table).any():
            # The constraint on the shifts needs each slope's sign and size: fit without DIF first.
            fit = _fit_item_table(model_data, settings, sums_to_zero=None, previous=None)
            model_data = model_data.with_items(insert_item_estimates(model_data, fit.items))
        fit = _fit_item_table(model_data, settings, sums_to_zero, previous=fit)
        fit, decisions = _refit_without_misfit(fit, settings, sums_to_zero)
        return _build_model(fit, settings, variance_method, prepared.notes, decisions)


def refit_calibration(
    model: CalibratedModel, specification: ModelSpecification, settings: CalibrationSettings
) -> CalibratedModel:
    """Calibrate the same students, with the same fixed parameters, under another model."""
    model_data = model.fitted_model.model_data
    table = model_data.item_table.frame
    if model.settings.dif:
        table = table[~is_group_specific(table)]
    study = model_data.study.replace(items=table).subset(model_data.row_mask)
    fixed = select_fixed_values(table)
    return run_calibration(specification, settings, study, None if fixed.empty else fixed)


def _fit_item_table(
    model_data: ModelData,
    settings: CalibrationSettings,
    sums_to_zero: Mask | None,
    previous: _ItemTableFit | None,
) -> _ItemTableFit:
    """Maximize the likelihood, starting from the table's items and `previous`'s population."""
    design = build_item_design(
        model_data.item_index, settings, sums_to_zero, model_data.dropped.columns
    )
    design = release_speed_scales(design, model_data)
    identification = fix_moments(design.identification, settings.fixed_terms, model_data)
    design = replace(design, identification=identification)
    check_identification(model_data, design)
    model_type = FreeItemModel if model_data.items.testlets is None else TestletItemModel
    measurement_model = model_type(
        responses=model_data.responses,
        parameterization=design.parameterization,
        initial_parameters=design.initial_parameters,
        initial_items=model_data.items,
        identification=design.identification,
        origin_shift=design.origin_shift,
    )
    estimator = maximize_likelihood(
        model_data.build_free_model(measurement_model),
        model_data.sample,
        distribution=model_data.specification.distribution,
        grid=settings.grid,
        max_iterations=settings.max_iterations,
        warm_start=None if previous is None else previous.estimator,
    )
    return _ItemTableFit(model_data, design, estimator)


def _refit_without_misfit(
    fit: _ItemTableFit, settings: CalibrationSettings, sums_to_zero: Mask
) -> tuple[_ItemTableFit, pd.DataFrame]:
    """Treat misfit and refit until every cell fits. Returns the last fit and all decisions."""
    rounds = []
    group = fit.model_data.specification.group
    for round_number in count(1):
        if settings.misfit is None or group is None or not fit.estimator.converged:
            break
        report_progress("Treating misfit", round_number - 1)
        model_data, items, weights = fit.model_data, fit.items, fit.estimator.posterior_weights
        item_fit = compute_item_fit(model_data, items, fit.estimator.grid.points, weights)
        table, decisions = resolve_misfit(
            insert_item_estimates(model_data, items).frame,
            flag_misfit(item_fit, weights, settings.threshold),
            group_variable=model_data.study.variables.find(group),
            action=settings.misfit,
            threshold=settings.threshold,
        )
        if decisions.empty:
            break
        rounds.append(decisions.assign(round=round_number))
        model_data = model_data.with_items(ItemTable.from_frame(table))
        fit = _fit_item_table(model_data, settings, sums_to_zero, previous=fit)
    if not rounds:
        return fit, _NO_DECISIONS
    return fit, pd.concat(rounds, ignore_index=True).reindex(columns=DECISION_COLUMNS)


def _build_model(
    fit: _ItemTableFit,
    settings: CalibrationSettings,
    variance_method: ModelVariance,
    notes: list[str],
    decisions: pd.DataFrame,
) -> CalibratedModel:
    """Move the estimates to the reported origin, and record them."""
    design, estimator = fit.design, fit.estimator
    model_data = fit.model_data.with_auxiliary_estimates(estimator.auxiliary_parameters)
    version_table = model_data.item_index.version_table
    item_parameters, population, grid = estimator.shift_origin_to_intercept()
    uncertainty = CalibrationUncertainty(
        model_data=model_data,
        design=design,
        estimator=estimator,
        variance_method=variance_method,
        item_parameters=item_parameters,
        coefficients=population.coefficients,
    )
    summary = summarize_optimization(estimator, method="joint", variance=variance_method)
    fitted_model = FittedModel(
        model_data=_store_items(model_data, design.parameterization.compute_items(item_parameters)),
        population=population,
        summary=replace(summary, grid=grid),
        compute_uncertainty=uncertainty.compute_population_uncertainty,
    )
    return CalibratedModel(
        fitted_model=fitted_model,
        settings=settings,
        decisions=decisions,
        notes=(*notes, *list_item_notes(version_table, fit.items, design, settings.priors)),
        compute_inference=uncertainty.compute_item_inference,
        compute_joint_uncertainty=uncertainty.compute_joint_uncertainty,
        estimator=estimator if len(model_data.scales) == 1 else None,
    )


def _store_items(model_data: ModelData, items: ItemParameters) -> ModelData:
    """Return the model data with `items` in its item table and in its study."""
    table = insert_item_estimates(model_data, items)
    markers = [DIF_SHIFT] if is_anchor(table).any() else [DIF_SHIFT, ANCHOR]
    table = table.with_columns(removed=markers)
    if model_data.times is not None:
        table = ItemTable.from_frame(
            model_data.times.insert_estimates(table.frame, model_data.study)
        )
    model_data = model_data.with_items(table, responses=model_data.responses)
    return replace(model_data, study=replace_scale_items(model_data.study, model_data.item_table))
