"""The priors of Bayesian person scores: a normal distribution or a fitted population."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_metric import estimate_item_metric
from proficio.irt.metrics import get_item_metrics, is_compatible
from proficio.irt.probabilities import ItemParameters
from proficio.numerics.arrays import Floats
from proficio.scoring.scale_responses import ScaleResponses, get_fitted_posteriors
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.models.posteriors import StudentPosteriors, extend_posteriors
lazy from proficio.models.regression.result import Fit, get_fitted_model

type PriorOption = Fit | Calibration | Sequence[float] | None

# A normal prior beyond these limits, in units of the item metric, is on another metric.
_MAX_MEAN_DISTANCE, _MAX_SD = 20, 50


@dataclass(frozen=True)
class NormalPriors:
    """A normal prior on theta for each row of a study. Both arrays are NaN where it is unknown."""

    mean: Floats
    variance: Floats


def build_posteriors(
    prior: PriorOption, scales: list[str], study: Study
) -> StudentPosteriors | None:
    """Return the posteriors of the study's rows under a fitted population.

    Args:
        prior: The argument of `score`. None stands for `study.prior`.
        scales: The scales that the population must have.
        study: The persons and their items.

    Returns:
        None if `prior` is a normal distribution, or if it is None and the study has no prior on
        `scales`.
    """
    if prior is None:
        if study.prior is None or not set(scales) <= set(study.prior.scales):
            return None
        if (fitted := get_fitted_posteriors(study)) is not None:
            return fitted
        posteriors = cast("StudentPosteriors", study.prior)
    elif isinstance(prior, Fit | Calibration):
        fit = prior.population if isinstance(prior, Calibration) else prior
        _check_prior_applies(fit, scales, study)
        posteriors = get_fitted_model(fit).posteriors
    else:
        return None
    return extend_posteriors(posteriors, study, use_study_items=True)


def build_common_prior(prior: PriorOption, responses: ScaleResponses) -> NormalPriors:
    """Return the prior `(mean, sd)`, by default N(0, 1), for every row."""
    mean, sd = parse_normal_prior(prior, responses.items)
    person_count = responses.by_item.person_count
    return NormalPriors(np.full(person_count, mean), np.full(person_count, sd**2))


def parse_normal_prior(prior: PriorOption, items: ItemParameters) -> tuple[float, float]:
    """Return the mean and SD in `prior`, by default 0 and 1, if they suit the items' metric."""
    try:
        mean, sd = (0.0, 1.0) if prior is None else map(float, cast("Sequence[float]", prior))
    except TypeError, ValueError:
        raise ProficioError(
            f"prior is a fit, a calibration or (mean, sd); got {prior!r}."
        ) from None
    center, unit = estimate_item_metric(items)
    has_plausible_mean = abs(mean - center) < _MAX_MEAN_DISTANCE * max(min(unit, sd), 1)
    if not (has_plausible_mean and 0 < sd < _MAX_SD * max(unit, 1)):
        raise ProficioError(
            f"A prior with mean {mean:g} and SD {sd:g} does not suit items that lie around "
            f"{center:.3g}. Give prior=(mean, sd) on the items' theta metric."
        )
    return mean, sd


def compute_conditional_priors(posteriors: StudentPosteriors, scale: str) -> NormalPriors:
    """Return the moments of `scale` for each row, given all but the row's responses on `scale`."""
    model_data, population = posteriors.model_data, posteriors.population
    sample, scale_index = model_data.sample, model_data.scales.index(scale)
    if sample.scale_count == 1 and sample.clusters is None:
        mean = sample.predict_means(population.coefficients)[0]
        variance = population.covariance[sample.group_index, 0, 0]
    elif len(sample.loadings) > sample.scale_count:
        raise ProficioError(
            "method='map' is not available for a model whose items have loadings. Use method='eap'."
        )
    else:
        sites = posteriors.posterior.integral.site_posterior
        mean, variance = sites.cavity_mean[scale_index], sites.cavity_variance[scale_index]
    moments = np.full((2, len(model_data.row_mask)), np.nan)
    moments[:, model_data.row_mask] = np.where(
        model_data.is_undetermined[scale_index], np.nan, [mean, variance]
    )
    return NormalPriors(mean=moments[0], variance=moments[1])


def _check_prior_applies(fit: Fit, scales: list[str], study: Study) -> None:
    if absent_scales := [scale for scale in scales if scale not in fit.scales]:
        raise ProficioError(
            f"The prior is a model of {format_values(fit.scales)}, not of "
            f"{format_values(absent_scales)}."
        )
    prior_metrics, item_metrics = get_item_metrics(fit.study.items), get_item_metrics(study.items)
    for scale in scales:
        if not is_compatible(prior_metrics.get(scale), item_metrics.get(scale)):
            raise ProficioError(
                f"The prior is on the metric {prior_metrics[scale]!r}, and the items of {scale} "
                f"are on {item_metrics[scale]!r}. Fit the prior with these items."
            )
