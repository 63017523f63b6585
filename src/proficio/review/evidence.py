"""Every diagnostic of one scale, computed once for the flags and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.irt.item_columns import get_parameter, get_thresholds
from proficio.models.calibration.result import Calibration
from proficio.numerics.arrays import Floats
from proficio.options.models import ItemModelName
from proficio.review.dif.screening import DifScreening, find_default_groups, screen_variable
from proficio.review.dimensionality import Dimensionality, assess_residuals
from proficio.review.distractors import OptionStatistics, compute_option_statistics
from proficio.review.item_fit import tabulate_item_fit
from proficio.review.local_dependence import tabulate_pairs
from proficio.review.model import ReviewModel, fit_review_model, select_pair_model
from proficio.review.pair_statistics import compute_pair_statistics
from proficio.review.person_fit import compute_person_statistics
from proficio.review.sample import ReviewSample


@dataclass(frozen=True, kw_only=True, eq=False)
class ReviewEvidence:
    """The diagnostics of one scale.

    Attributes:
        sample: All responses, including those to items that could not be calibrated.
        model: The parameters and the population.
        calibration: The source of the parameters' standard errors, if they are not in the table.
        options: The statistics of each option.
        item_fit: The table of `compute_item_fit`.
        pairs: The table of `compute_local_dependence`.
        dimensionality: The result of `assess_dimensionality`.
        person_p: The p-value of `compute_person_fit` for each person of `sample`.
        screenings: DIF by each variable.
    """

    sample: ReviewSample
    model: ReviewModel
    calibration: Calibration | None
    options: OptionStatistics
    item_fit: pd.DataFrame
    pairs: pd.DataFrame
    dimensionality: Dimensionality
    person_p: Floats
    screenings: list[DifScreening]

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """Each item's `model`, `a`, `b` and `c`. With several steps, `b` is their mean."""
        versions = self.model.version_table
        table = pd.DataFrame(
            {
                "model": versions["model"],
                "a": get_parameter(versions, "a", 1.0),
                "b": pd.DataFrame(get_thresholds(versions)).mean(axis=1),
                "c": get_parameter(versions, "c"),
            }
        )
        table.loc[self.model.parameters.families.has_step_slopes, ["a", "b"]] = np.nan
        return table.reindex(self.model.main_versions).reset_index(drop=True)

    @cached_property
    def reliability(self) -> float:
        """The weighted reliability of the EAP scores."""
        model, weights = self.model, self.model.sample.weights
        variance = np.cov(model.eap, aweights=weights, ddof=0)
        error_variance = np.average(model.posterior_variances, weights=weights)
        return float(variance / (variance + error_variance))


def collect_evidence(
    sample: ReviewSample,
    variables: Sequence[str] | None,
    model_name: ItemModelName,
    calibration: Calibration | None,
) -> ReviewEvidence:
    """Run every diagnostic. `variables` are the DIF variables, by default the student's sex."""
    if variables is None:
        variables = find_default_groups(sample)
    screenings = [screen_variable(sample, variable) for variable in variables]
    model = fit_review_model(sample, model_name)
    pair_model = select_pair_model(model)
    pairs = compute_pair_statistics(pair_model)
    return ReviewEvidence(
        sample=sample,
        model=model,
        calibration=model.calibration or calibration,
        options=compute_option_statistics(sample),
        item_fit=tabulate_item_fit(model),
        pairs=tabulate_pairs(pairs, sample.item_names),
        dimensionality=assess_residuals(pairs, pair_model.sample),
        person_p=compute_person_statistics(model)["p"],
        screenings=screenings,
    )
