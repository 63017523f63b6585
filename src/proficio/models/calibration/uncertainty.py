"""The sampling uncertainty of a calibration, at the origin that is reported.

The optimizer centers the sample's mean, which converges fastest, whereas results fix the
intercept. A *deviation* is one row of a covariance factor: a perturbation of all estimates.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.estimation.inference.estimator import JointEstimator
from proficio.irt.families import GUESSING, SLOPE
from proficio.irt.item_columns import TESTLET_VARIANCE, get_parameter
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import EFFECT_SLOPE, ItemParameters
from proficio.models.calibration.item_design import ItemDesign
from proficio.models.calibration.notes import find_versions_at_limit
from proficio.models.model_data import ModelData
from proficio.models.uncertainty import Uncertainty, estimate_uncertainty
from proficio.numerics.arrays import Floats
from proficio.options.models import ModelVariance
lazy from proficio.models.calibration.dif import tabulate_dif
lazy from proficio.models.calibration.table_columns import (
    has_zero_guessing,
    has_zero_variance,
    is_shifted,
    label_parameter_columns,
)
lazy from proficio.survey.inference import compute_t_statistics

# cosh overflows beyond about 710, and the logit of no guessing is -inf.
_MAX_GUESSING_LOGIT = 600
# Below this share of the largest standard error, one is the rounding error of a fixed value.
_MIN_RELATIVE_SE = 1e-12
_EMPTY_TABLE = pd.DataFrame()


@dataclass(frozen=True, kw_only=True)
class ItemInference:
    """The tables of a calibration that need standard errors.

    Attributes:
        standard_errors: The columns se_a, se_b and so on, with one row for each version.
        dif: The DIF shifts. Empty without `dif=`.
        predictors: The coefficients of the item predictors. Empty without `difficulty=`.
        predictor_covariance: The covariance of those coefficients.
    """

    standard_errors: ItemTable
    dif: pd.DataFrame
    predictors: pd.DataFrame
    predictor_covariance: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class CalibrationUncertainty:
    """Estimates the uncertainty on first use, and derives that of each reported quantity.

    Attributes:
        model_data: The data that were fitted.
        design: The free item parameters.
        estimator: The fit, at the optimizer's origin.
        variance_method: The variance estimator.
        item_parameters: The estimates at the reported origin, shape (parameter_count,).
        coefficients: The population's at the reported origin, shape (column_count, scale_count).
    """

    model_data: ModelData
    design: ItemDesign
    estimator: JointEstimator
    variance_method: ModelVariance
    item_parameters: Floats
    coefficients: Floats

    def compute_item_inference(self) -> ItemInference:
        """Compute the standard errors of the items, the item predictors and the DIF shifts."""
        predictors, predictor_covariance = self._tabulate_predictors()
        dif = _EMPTY_TABLE
        if is_shifted(self.model_data.item_index.version_table).any():
            dif = tabulate_dif(
                self.model_data,
                self.design,
                item_parameters=self.item_parameters,
                coefficients=self.coefficients,
                uncertainty=self._uncertainty,
                variance_method=self.variance_method,
            )
        return ItemInference(
            standard_errors=self._tabulate_standard_errors(),
            dif=dif,
            predictors=predictors,
            predictor_covariance=predictor_covariance,
        )

    def compute_population_uncertainty(self) -> Uncertainty:
        """Compute the uncertainty of the population's estimates."""
        return self._uncertainty.apply_linear_map(self._select_population_columns)

    def compute_joint_uncertainty(self) -> Uncertainty:
        """Compute that of each version's (D a, c, thresholds), followed by the population's."""
        return self._uncertainty.apply_linear_map(
            lambda deviations: np.hstack(
                [self._map_to_item_values(deviations), self._select_population_columns(deviations)]
            )
        )

    @cached_property
    def _uncertainty(self) -> Uncertainty:
        """The uncertainty of `item_parameters`, followed by that of the population's estimates."""
        centered = estimate_uncertainty(self.estimator, self.model_data, self.variance_method)
        reported = centered.apply_linear_map(self._map_to_reported_origin)
        if centered.replicate_scale is not None:
            # A replicate changes slopes and intercept by finite amounts, so their product counts.
            item_columns, intercept_columns = self._get_column_slices()
            deviations = centered.covariance_factor.deviations
            intercept_changes = centered.replicate_scale[:, None] * deviations[:, intercept_columns]
            products = self.design.parameterization.compute_location_change(
                deviations[:, item_columns], intercept_changes
            )
            reported.covariance_factor.deviations[:, item_columns] -= products
        return reported

    @property
    def _items(self) -> ItemParameters:
        return self.design.parameterization.compute_items(self.item_parameters)

    def _get_column_slices(self) -> tuple[slice, slice]:
        """Return a deviation's columns of the item parameters, and of each scale's intercept."""
        item_count = len(self.item_parameters)
        return slice(item_count), slice(item_count, item_count + len(self.model_data.scales))

    def _select_population_columns(self, deviations: Floats) -> Floats:
        return deviations[:, len(self.item_parameters) :]

    def _map_to_reported_origin(self, deviations: Floats) -> Floats:
        """Apply the derivative of `JointEstimator.shift_origin_to_intercept` to each row."""
        design, estimator = self.design, self.estimator
        item_columns, intercept_columns = self._get_column_slices()
        directions = design.parameterization.compute_location_directions(
            estimator.measurement_parameters
        )
        mapped = deviations.copy()
        item_changes, intercept_changes = mapped[:, item_columns], mapped[:, intercept_columns]
        item_changes -= design.parameterization.compute_location_change(
            item_changes, estimator.population.coefficients[0]
        )
        item_changes -= intercept_changes @ directions.T
        intercept_changes -= intercept_changes @ design.origin_shift.T
        intercept_changes *= ~design.identification.is_mean_fixed
        return mapped

    def _map_to_item_values(self, deviations: Floats) -> Floats:
        """Map each row to deviations of `compute_reported_values`, flattened, but with D a."""
        items = self._items
        jacobian = self.design.parameterization.compute_jacobian(self.item_parameters)
        changes = np.ascontiguousarray(deviations[:, : len(self.item_parameters)] @ jacobian.T)
        changes = changes.reshape(len(deviations), *items.values.shape)
        is_nominal, steps = items.families.has_step_slopes, items.intercept_columns
        slopes = items.values[:, SLOPE]
        # threshold = -intercept / slope
        thresholds = np.nan_to_num(items.compute_thresholds()) * ~is_nominal[:, None]
        changes[..., steps] += thresholds * changes[..., SLOPE, None]
        changes[..., steps] /= np.where(is_nominal, 1, -slopes)[:, None]
        for columns in (steps, items.step_slope_columns) if items.has_step_slopes else ():
            changes[:, is_nominal, columns] = changes[:, is_nominal, columns].cumsum(axis=2)
        if items.testlets is not None:
            # variance = (effect slope / slope)^2
            table, sd = (
                self.model_data.item_index.version_table,
                items.values[:, EFFECT_SLOPE] / slopes,
            )
            effect_changes = changes[..., EFFECT_SLOPE]
            changes[..., EFFECT_SLOPE] = np.where(
                np.isnan(get_parameter(table, TESTLET_VARIANCE)),
                effect_changes / get_parameter(table, "D", 1.0),
                2 * sd * (effect_changes - sd * changes[..., SLOPE]) / slopes,
            )
        # c = expit(logit), whose derivative is 1 / (2 + 2 cosh(logit)).
        logits = items.values[:, GUESSING].clip(-_MAX_GUESSING_LOGIT, _MAX_GUESSING_LOGIT)
        changes[..., GUESSING] /= 2 + 2 * np.cosh(logits)
        return changes.reshape(len(deviations), -1)

    def _tabulate_standard_errors(self) -> ItemTable:
        items, version_table = self._items, self.model_data.item_index.version_table
        uncertainty = self._uncertainty.apply_linear_map(self._map_to_item_values)
        if uncertainty.replicate_scale is not None:
            # A threshold is a ratio, so a replicate's change in it divides by that replicate's
            # slope. `changes` is a view.
            changes = uncertainty.covariance_factor.deviations.reshape(-1, *items.values.shape)
            slope_changes = uncertainty.replicate_scale[:, None] * changes[..., SLOPE]
            ratios = 1 + slope_changes / items.values[:, SLOPE]
            changes[..., items.intercept_columns] /= ratios[..., None]
        se = uncertainty.compute_standard_errors().reshape(items.values.shape)
        se = _mask_fixed_values(se)
        se[:, SLOPE] /= get_parameter(version_table, "D", 1.0)
        fitted_items = self.design.parameterization.compute_items(
            self.estimator.measurement_parameters
        )
        is_at_limit = find_versions_at_limit(version_table, fitted_items, self.design.metric)
        se[is_at_limit, SLOPE] = se[is_at_limit, items.intercept_columns] = np.nan
        se[is_at_limit, items.step_slope_columns] = np.nan
        se[has_zero_variance(items, version_table), EFFECT_SLOPE] = np.nan
        se[has_zero_guessing(items, version_table), GUESSING] = np.nan
        columns = label_parameter_columns(se, items, version_table)
        return ItemTable({f"se_{name}": values for name, values in columns.items()})

    def _tabulate_predictors(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the table of the item predictors' coefficients, and their covariance."""
        predictors = self.design.predictors
        if predictors is None:
            return _EMPTY_TABLE, _EMPTY_TABLE
        kept_columns = predictors.basis.kept_columns
        transform = predictors.basis.transform[kept_columns]
        terms = [predictors.encoding.columns[column] for column in kept_columns]
        jacobian = transform @ predictors.matrix
        uncertainty = self._uncertainty.apply_linear_map(
            lambda deviations: deviations[:, : jacobian.shape[1]] @ jacobian.T
        )
        se = uncertainty.compute_standard_errors()
        statistics = compute_t_statistics(
            jacobian @ self.item_parameters + transform @ predictors.offset,
            _mask_fixed_values(se),
            uncertainty.covariance_factor.compute_dof(),
        )
        covariance = pd.DataFrame(uncertainty.compute_covariance(), columns=terms)
        return pd.DataFrame({"term": terms} | statistics), covariance


def _mask_fixed_values(se: Floats) -> Floats:
    """Return `se` with NaN in place of 0."""
    return np.where(se > _MIN_RELATIVE_SE * np.nanmax(se, initial=0), se, np.nan)
