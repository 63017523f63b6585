"""The internal record behind a `Calibration`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from proficio.estimation.inference.estimator import JointEstimator
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.uncertainty import ItemInference
from proficio.models.fitted_model import FittedModel
from proficio.models.uncertainty import Uncertainty
from proficio.runtime.parallel import limit_blas_threads
lazy from proficio.models.calibration.item_fit import ItemFit, compute_item_fit


@dataclass(frozen=True, kw_only=True, eq=False)
class CalibratedModel:
    """The estimates of a calibration. Standard errors and item fit are computed on first use.

    Attributes:
        fitted_model: The population model, whose model data have the calibrated items.
        settings: The arguments of `calibrate`.
        decisions: The treatment of each cell that misfit.
        notes: Remarks on the responses and the estimates.
        compute_inference: Computes `inference`.
        compute_joint_uncertainty: Computes the uncertainty of every version's values, followed by
            the population's estimates. None for a loaded model.
        estimator: The fit, for its posteriors. None for a loaded model, or with several scales.
    """

    fitted_model: FittedModel
    settings: CalibrationSettings
    decisions: pd.DataFrame
    notes: tuple[str, ...]
    compute_inference: Callable[[], ItemInference]
    compute_joint_uncertainty: Callable[[], Uncertainty] | None = None
    estimator: JointEstimator | None = None

    @cached_property
    def inference(self) -> ItemInference:
        """The standard errors of the items, and the tables of item predictors and DIF."""
        with limit_blas_threads():
            return self.compute_inference()

    @cached_property
    def item_fit(self) -> ItemFit:
        """The sufficient statistics of item fit."""
        model_data = self.fitted_model.model_data
        # With one scale, a loaded model reuses the fit's grid and so gives identical results.
        grid = self.fitted_model.summary.grid
        if self.estimator is not None:
            weights = self.estimator.posterior_weights
        else:
            weights = self.fitted_model.posteriors.compute_posterior_weights(
                grid=grid if len(model_data.scales) == 1 else None
            )
            grid = weights.grid
        with limit_blas_threads():
            return compute_item_fit(model_data, model_data.items, grid.points, weights)
