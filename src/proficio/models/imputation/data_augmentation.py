"""Plausible values (PVs) of a covariate scale that enters a formula nonlinearly.

With an interaction or a transform, the covariate is not normal given the outcome, so no latent
regression can draw it. Data augmentation alternates two steps instead: it draws the outcome
model's coefficients given the covariate, and resamples each student's covariate from its current
value and new candidates, in proportion to the likelihood of the responses on the outcome.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.estimation.inference.estimator import JointEstimator
from proficio.estimation.integration.posterior import run_expectation_propagation
from proficio.estimation.sampling.coefficient_errors import draw_coefficient_errors
from proficio.models.fitted_model import FittedModel, fit_latent_regression
from proficio.models.imputation.completion import set_columns
from proficio.models.model_data import ModelData, build_model_data
from proficio.models.specification import ModelSpecification
from proficio.numerics.arrays import Floats
from proficio.numerics.matrices import compute_symmetric_root
from proficio.runtime.parallel import limit_blas_threads
from proficio.runtime.progress import report_progress, use_progress_listener

# The chain's autocorrelation is the fraction of missing information: about 0.6 for a square of a
# scale with 8 items.
_BURN_IN_STEPS, _STEPS_PER_DRAW = 8, 4
_CANDIDATE_COUNT = 7
_MAX_BATCH_ROWS = 200_000


def run_data_augmentation(
    specification: ModelSpecification,
    study: Study,
    scales: dict[str, str],
    *,
    covariate_fit: FittedModel,
    initial_scores: dict[str, Floats],
    generator: np.random.Generator,
) -> dict[str, Floats]:
    """Return PVs that are compatible with `specification`, shaped as `initial_scores`.

    Args:
        specification: The user's model.
        study: The students.
        scales: The scale that each predictor names, from `find_covariate_scales`.
        covariate_fit: The model of those scales without the outcome, which gives the candidates.
        initial_scores: PVs of its reported scales, shape (row_count, draw_count). The first starts
            the chain, and rows outside the user's model keep all.
        generator: The source of randomness.
    """
    scores = {scale: values.copy() for scale, values in initial_scores.items()}
    completed = set_columns(study, {name: scores[scale][:, 0] for name, scale in scales.items()})
    step_count = _BURN_IN_STEPS + _STEPS_PER_DRAW * next(iter(scores.values())).shape[1]
    with limit_blas_threads():
        data = build_model_data(specification, completed)
        data = replace(data, known_responses=data.responses)
        frame = completed.select_columns(data.encoding.terms.variables)[data.row_mask]
        current = {scale: values[data.row_mask, 0] for scale, values in scores.items()}
        # A spline is undefined beyond the values that set its knots, so terms see no others.
        ranges = {name: (frame[name].min(), frame[name].max()) for name in scales}
        estimator = None
        for step in range(1, step_count + 1):
            report_progress("Redrawing plausible values", step - 1, step_count)
            with use_progress_listener(None):
                fit = fit_latent_regression(data, variance="robust", warm_start=estimator)
                draws = _draw_candidates(covariate_fit, generator)
            estimator = fit.estimator
            assert estimator is not None
            candidates = {
                scale: np.vstack([values, draws[scale][data.row_mask].T])
                for scale, values in current.items()
            }
            columns = {
                name: candidates[scale].clip(*ranges[name]) for name, scale in scales.items()
            }
            logliks = _compute_candidate_logliks(data, estimator, frame, columns, generator)
            # Adding Gumbel noise and maximising selects in proportion to the likelihood.
            selected = (logliks + generator.gumbel(size=logliks.shape)).argmax(axis=0)
            current = {scale: np.choose(selected, values) for scale, values in candidates.items()}
            frame = frame.assign(**{name: np.choose(selected, columns[name]) for name in scales})
            sample = replace(data.sample, model_matrix=data.encoding.build_matrix(frame))
            data = replace(data, sample=sample)
            draw_number, remainder = divmod(step - _BURN_IN_STEPS, _STEPS_PER_DRAW)
            if draw_number > 0 and not remainder:
                for scale, values in current.items():
                    scores[scale][data.row_mask, draw_number - 1] = values
    return scores


def _draw_candidates(fit: FittedModel, generator: np.random.Generator) -> dict[str, Floats]:
    """Draw PVs that share one draw of the coefficients, so that resampling retains its error."""
    errors = fit.posteriors.draw_coefficient_errors(1, generator).repeat(_CANDIDATE_COUNT, axis=0)
    return fit.posteriors.draw_scores(errors, generator, is_exact=True)


def _compute_candidate_logliks(
    data: ModelData,
    estimator: JointEstimator,
    frame: pd.DataFrame,
    columns: dict[str, Floats],
    generator: np.random.Generator,
) -> Floats:
    """Return the log-likelihood of each student's responses under one draw of the parameters.

    `columns` replace those of `frame`. They and the result are (candidate_count, student_count).
    """
    sample, posterior, population = data.sample, estimator.posterior, estimator.population
    errors = draw_coefficient_errors(sample, estimator.state.coefficient_information, 1, generator)
    coefficients = population.coefficients + sample.basis_transform @ errors[0]
    offset: Floats = np.zeros(sample.scale_count)
    if (effects := posterior.integral.cluster_effects) is not None and sample.clusters is not None:
        noise = generator.standard_normal((*effects.mean.shape, 1))
        draws = effects.mean + (compute_symmetric_root(effects.covariance) @ noise)[..., 0]
        offset = sample.clusters.expand_effects(draws)
    # Given the cluster effects, students are independent, and their means serve as the predictors.
    identity = replace(population, coefficients=np.eye(sample.scale_count), cluster_covariance=None)
    candidate_count = _CANDIDATE_COUNT + 1
    batch_size, logliks = max(1, _MAX_BATCH_ROWS // len(frame)), []
    for start in range(0, candidate_count, batch_size):
        count = min(batch_size, candidate_count - start)
        batch = pd.concat([frame] * count, ignore_index=True).assign(
            **{name: values[start : start + count].ravel() for name, values in columns.items()}
        )
        for means in np.split(data.encoding.build_matrix(batch) @ coefficients, count):
            persons = replace(sample, model_matrix=means + offset, clusters=None)
            result = run_expectation_propagation(posterior.likelihood_table, persons, identity)
            logliks.append(result.integral.site_posterior.loglik)
    return np.array(logliks)
