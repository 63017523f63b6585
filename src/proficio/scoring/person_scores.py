"""A score, with its standard error, for each person."""

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, warn_user
from proficio.irt.scales import COMPOSITE, get_reporting_constants
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats
from proficio.options.choices import parse_choice
from proficio.options.scoring import ScoreMethod, ScoreOptions
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.point_estimators import find_modes
from proficio.scoring.scale_responses import (
    ScaleResponses,
    StudySource,
    read_scale_responses,
    resolve_scale_weights,
    unwrap_study,
)
from proficio.scoring.speed_scores import compute_speed_scores, is_speed_scale
lazy from proficio.estimation.grid import Grid
lazy from proficio.estimation.integration.adaptive_grid import (
    choose_initial_grid,
    run_on_adaptive_grid,
)
lazy from proficio.estimation.measurement.fixed_items import FixedItemModel
lazy from proficio.estimation.parameters import PopulationParameters
lazy from proficio.estimation.sample import ModelSample
lazy from proficio.models.posteriors import StudentPosteriors
lazy from proficio.models.recovery.api import describe_recovery, ensure_item_parameters
lazy from proficio.models.regression.result import Fit, get_fitted_model
lazy from proficio.scoring.person_priors import (
    NormalPriors,
    PriorOption,
    build_common_prior,
    build_posteriors,
    compute_conditional_priors,
)

_SCORE_COLUMNS = pd.Index(["estimate", "se"])
# Floors that keep reciprocals finite.
_MIN_INFORMATION, _MIN_PRIOR_VARIANCE = 1e-300, 1e-12


def score(
    scale: str,
    study: StudySource,
    method: ScoreMethod = ScoreOptions.method,
    *,
    prior: PriorOption = None,
) -> pd.DataFrame:
    """Estimate each person's proficiency from known item parameters.

    Scores describe individuals. Population statistics of them are biased, so use plausible values
    for those.

    Args:
        scale: One scale, or `composite` for the weighted sum of its scales' scores. Several,
            as in `a + b`, give the columns `a_estimate`, `a_se` and so on. `<scale>_speed` needs a
            `prior` that was fitted with `response_times=`.
        study: The persons, or a calibration. Item parameters and reporting constants that a scale
            lacks are recovered from its published PVs, as in `recover_item_parameters`.
        method: `wle` (Warm's weighted likelihood), `mle` (maximum likelihood, missing where it is
            not finite), `eap` (posterior mean) or `map` (posterior mode). A row without responses
            is missing for the first two, and gets its prior for the last two.
        prior: For `eap` and `map`: a fit, a calibration, or `(mean, sd)` on theta. By default
            `study.prior`, which a calibration's `.study` has, and otherwise N(0, 1).

    Returns:
        The columns `estimate` and `se`, indexed like `study.data`. They are on the reporting scale
        if the study has one, and otherwise on theta. `attrs["notes"]` says what was recovered.

    Raises:
        ProficioError: An item lacks parameters, a response is out of range, or `prior` does not
            apply to the method or the items.

    Warns:
        ProficioWarning: Some rows lack a covariate of the prior, and so have no score.

    Examples:
        >>> import proficio as pf
        >>> items = {"item": ["q1", "q2", "q3"], "b": [-1.0, 0.0, 1.0]}
        >>> study = pf.Study({"q1": [1, 1], "q2": [0, 1], "q3": [0, 0]}, items=items)
        >>> pf.score("theta", study).round(2)
           estimate    se
        0     -0.64  1.29
        1      0.64  1.29
    """
    method = parse_choice("method", method, ScoreMethod)
    study = unwrap_study(study)
    if len(scales := _split_scales(scale, study)) > 1:
        tables = [score(name, study, method, prior=prior).add_prefix(f"{name}_") for name in scales]
        return pd.concat(tables, axis=1)
    if is_speed_scale(scale, study):
        return compute_speed_scores(scale, study, method, prior)
    if not (isinstance(study, Study) and study.plausible):
        return _compute_scores(scale, study, method, prior)
    # A prior's scales were recovered together, and only the same request has the same metric.
    prior_scales = get_fitted_model(prior).model_data.item_scales if isinstance(prior, Fit) else ()
    study = ensure_item_parameters([*prior_scales, scale], study)
    scores = _compute_scores(scale, study, method, prior)
    if notes := describe_recovery(study, list(resolve_scale_weights(scale, study))):
        scores.attrs["notes"] = list(map(str, notes))
    return scores


def _split_scales(scale: str, study: Study) -> list[str]:
    """Return the scales of "a + b", unless that is the name of one."""
    if "+" not in str(scale) or not isinstance(study, Study) or study.items is None:
        return [scale]
    names = CaseInsensitiveIndex(study.items["scale"].unique(), "scale")
    return [scale] if scale in names else [name.strip() for name in scale.split("+")]


def _compute_scores(
    scale: str, study: Study, method: ScoreMethod, prior: PriorOption
) -> pd.DataFrame:
    scale_weights = resolve_scale_weights(scale, study)
    is_composite = len(scale_weights) > 1
    posteriors = _resolve_population_prior(method, prior, list(scale_weights), study)
    if posteriors is not None and method == "eap":
        name = COMPOSITE if is_composite else next(iter(scale_weights))
        moments = posteriors.compute_moments()
        return _tabulate_scores(moments[f"{name}_mean"], moments[f"{name}_sd"], study)

    estimate, variance = np.zeros((2, len(study)))
    for name, weight in scale_weights.items():
        responses = read_scale_responses(name, study)
        if method in ("wle", "mle"):
            theta, theta_variance = _maximize_likelihood(responses, warm=method == "wle")
        elif method == "eap":
            priors = build_common_prior(prior, responses)
            theta, theta_variance = _compute_posterior_mean(responses, priors)
        else:
            priors = (
                build_common_prior(prior, responses)
                if posteriors is None
                else compute_conditional_priors(posteriors, name)
            )
            theta, theta_variance = _find_posterior_mode(responses, priors)
        location, multiplier = get_reporting_constants(study.scales, name)
        estimate += weight * (location + multiplier * theta)
        variance += (weight * multiplier) ** 2 * theta_variance
    if posteriors is not None and is_composite:
        # Under a joint prior, the errors of the scales are correlated.
        variance[:] = posteriors.compute_moments()[f"{COMPOSITE}_sd"] ** 2
    return _tabulate_scores(estimate, np.sqrt(variance), study)


def _tabulate_scores(estimate: Floats, se: Floats, study: Study) -> pd.DataFrame:
    values = np.array([estimate, se]).T
    return pd.DataFrame(values, study.data.index, _SCORE_COLUMNS.copy(), copy=False)


def _resolve_population_prior(
    method: ScoreMethod, prior: PriorOption, scales: list[str], study: Study
) -> StudentPosteriors | None:
    """Validate `prior` for `method`, and return the posteriors if it is a fitted population."""
    if method in ("wle", "mle"):
        if prior is not None:
            raise ProficioError(
                f"{method} uses no prior. Choose method='eap' or 'map', or omit prior."
            )
        return None
    posteriors = build_posteriors(prior, scales, study)
    if posteriors is None and len(scales) > 1:
        raise ProficioError(
            f"The composite's {method} needs the scales' correlations; otherwise each scale "
            "shrinks to its mean separately. Give prior=pf.latent_regression('composite ~ 1', "
            "study), or use method='wle'."
        )
    if posteriors is not None and (missing_counts := posteriors.count_missing_rows()):
        warn_user(
            f"{sum(missing_counts.values()):,} rows have no score, because their prior is unknown: "
            f"{format_values(missing_counts)}. Give prior=(mean, sd) to score every row."
        )
    return posteriors


def _maximize_likelihood(responses: ScaleResponses, warm: bool) -> tuple[Floats, Floats]:
    """Return the (weighted) maximum likelihood estimates and their error variances."""
    zeros = np.zeros(responses.by_item.person_count)
    theta, information = find_modes(
        responses.by_person, responses.items, mean=zeros, precision=zeros, warm=warm
    )
    return theta, 1 / np.maximum(information, _MIN_INFORMATION)


def _find_posterior_mode(responses: ScaleResponses, priors: NormalPriors) -> tuple[Floats, Floats]:
    """Return the posterior modes and the reciprocals of the posterior information there."""
    precision = 1 / np.maximum(priors.variance, _MIN_PRIOR_VARIANCE)
    theta, information = find_modes(
        responses.by_person, responses.items, mean=priors.mean, precision=precision, warm=False
    )
    has_responses = responses.by_person.find_observed_sites()[:, 0]
    return np.where(has_responses, theta, priors.mean), 1 / (information + precision)


def _compute_posterior_mean(
    responses: ScaleResponses, priors: NormalPriors
) -> tuple[Floats, Floats]:
    """Return the posterior means and variances, under a prior that is the same for all rows."""
    person_count, mean, variance = len(priors.mean), priors.mean[0], priors.variance[0]
    intercept_only = ModelSample(
        model_matrix=np.ones((person_count, 1)),
        basis_transform=np.eye(1),
        weights=np.ones(person_count),
        group_index=np.zeros(person_count, np.intp),
        group_count=1,
        loadings=np.eye(1),
    )
    population = PopulationParameters(np.full((1, 1), mean), np.full((1, 1, 1), variance))
    grid = choose_initial_grid(responses.by_person, responses.items)
    if grid.step > np.sqrt(variance):
        grid = Grid.from_step(grid.low, grid.high, np.sqrt(variance))
    with limit_blas_threads():
        posterior = run_on_adaptive_grid(
            FixedItemModel(responses=responses.by_person, initial_items=responses.items),
            intercept_only,
            population,
            grid,
        )
    return posterior.integral.mean[0], posterior.integral.variance[0]
