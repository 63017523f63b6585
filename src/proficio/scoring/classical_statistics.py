"""How well a test and its items measure: reliability, item statistics, infit and outfit."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.irt.mean_squares import compute_mean_squares, sum_residual_terms
from proficio.irt.probabilities import compute_probabilities
from proficio.irt.responses import ResponsesByItem, validate_scores
from proficio.limits import check_limit
from proficio.names import as_names
from proficio.numerics.arrays import Floats, Ints
from proficio.reporting.results import Dropped, TableResult, filter_rows
from proficio.scoring.scale_responses import (
    ScaleResponses,
    StudySource,
    read_scale_responses,
    resolve_scale_weights,
    unwrap_study,
)
from proficio.survey.design import Design
lazy from proficio.data.rater_design import RATER
lazy from proficio.estimation.integration.posterior import compute_posterior_weights
lazy from proficio.estimation.measurement.posterior_weights import compute_expected_counts
lazy from proficio.models.posteriors import StudentPosteriors
lazy from proficio.models.regression.fitting import latent_regression
lazy from proficio.models.regression.result import get_fitted_model
lazy from proficio.scoring.item_moments import summarize_items
lazy from proficio.scoring.person_priors import build_posteriors
lazy from proficio.scoring.person_scores import score

# Computes one group's table from its scale name, study, responses and weights.
type _Tabulator = Callable[[str, Study, ScaleResponses, Floats], pd.DataFrame]

# Observed scores are capped here before conversion to integers, since they may be infinite.
_MAX_OBSERVED_SCORE = 1e9


def reliability(
    scale: str, study: StudySource, *, by: str | Sequence[str] | None = None
) -> TableResult:
    """Estimate the reliability of a scale's scores, with the study's weights.

    Args:
        scale: One scale.
        study: The persons and their items, or a calibration. Alpha needs no item parameters.
        by: Variables whose groups get separate rows. Alpha uses the persons who answered every
            item that anyone in their group did, so give `by="booklet"` for a booklet design.

    Returns:
        A table with a row for each `statistic` (`eap`, `wle`, `alpha`): its `estimate`, the
        standard error of measurement `sem`, and the number of persons `n`.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or no row
            has responses and a weight.

    Examples:
        >>> import proficio as pf
        >>> table = pf.reliability("theta", pf.simulate(500, items=20, seed=1)).table()
        >>> table[["statistic", "estimate"]].round(2)
          statistic  estimate
        0       eap      0.85
        1       wle      0.81
        2     alpha      0.86
    """
    study = unwrap_study(study)
    table, notes = _tabulate_by_group(_tabulate_reliability, scale, study, by)
    if table["estimate"][table["statistic"] == "alpha"].isna().any():
        has_raters = study.items is not None and RATER in study.items
        remedy = "see pf.compute_rater_agreement" if has_raters else "try by='booklet'"
        notes.append(f"Alpha needs students who all answered the same items: {remedy}.")
    return TableResult(f"Reliability of {scale}", table, notes)


def item_statistics(
    scale: str, study: StudySource, *, by: str | Sequence[str] | None = None
) -> TableResult:
    """Compute classical statistics and mean squares for each item, with the study's weights.

    Args:
        scale: One scale.
        study: The persons and their items, or a calibration. Only the fit needs item parameters.
        by: Variables whose groups get separate rows.

    Returns:
        A table with a row for each `item`: the number of responses `n`, the `highest` score, the
        `mean` score, their ratio `facility`, and `item_rest`, the correlation with the proportion
        of points earned on the person's other items. With parameters it also has `infit` and
        `outfit`, averaged over each person's posterior. `compute_item_fit` tests them.

    Raises:
        ProficioError: `scale` is unknown or a composite, a response is out of range, or no row
            has responses and a weight.

    Examples:
        >>> import proficio as pf
        >>> study = pf.Study({"q1": [1, 1, 1, 0], "q2": [2, 1, 0, 0]}, items=["q1", "q2"])
        >>> pf.item_statistics("theta", study).table().round(2)
          item  n  highest  mean  facility  item_rest
        0   q1  4        1  0.75      0.75       0.52
        1   q2  4        2  0.75      0.38       0.52
    """
    table, notes = _tabulate_by_group(_tabulate_item_statistics, scale, unwrap_study(study), by)
    if not table["n"].to_numpy().all():
        notes.append("An item with n = 0 was not administered there.")
    return TableResult(f"Items of {scale}", table, notes)


def _tabulate_by_group(
    tabulate: _Tabulator, scale: str, study: Study, by: str | Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the groups' tables stacked, and notes on the rows that were left out."""
    scales = list(resolve_scale_weights(scale, study))
    if len(scales) > 1:
        raise ProficioError(f"Name one scale of the composite: {', '.join(scales)}.")
    scale, keys = scales[0], list(as_names(by))
    weights = np.nan_to_num(study.design.get_weights(study.data))
    responses = read_scale_responses(scale, study, allow_shared_items=True)
    key_columns = study.select_columns(keys).reset_index(drop=True) if keys else pd.DataFrame()
    exclusions = {
        "no responses": responses.by_item.response_counts == 0,
        "no weight": weights == 0,
        **{f"missing {key}": key_columns[key].isna().to_numpy() for key in keys},
    }
    is_used, dropped_counts = filter_rows(exclusions.items(), len(study))
    notes = Dropped(dropped_counts).format_lines()
    if not is_used.any():
        raise ProficioError(f"No row can be used. {' '.join(notes)}")
    weights = np.where(is_used, weights, 0)
    if not keys:
        return tabulate(scale, study, responses, weights), notes
    tables, design = [], Design(weight=study.design.weight)
    for levels, group in key_columns[is_used].groupby(keys, observed=True):
        subset = study.replace(data=study.data.iloc[group.index], design=design)
        responses = read_scale_responses(scale, subset, allow_shared_items=True)
        table = tabulate(scale, subset, responses, weights[group.index])
        labels = pd.DataFrame([levels] * len(table), columns=keys)
        tables.append(pd.concat([labels, table], axis=1))
    return pd.concat(tables, ignore_index=True), notes


def _estimate_posteriors(
    scale: str, study: Study, responses: ScaleResponses, weights: Floats
) -> StudentPosteriors | None:
    """Return the posteriors under `study.prior`, or else under a fitted normal population.

    Returns None if the items lack parameters, or if fewer than two persons have a weight.
    """
    if not responses.has_all_parameters or np.count_nonzero(weights) < 2:
        return None
    if (posteriors := build_posteriors(None, [scale], study)) is not None:
        return posteriors
    fit = latent_regression(f"`{scale}` ~ 1", study, variance="robust")
    return get_fitted_model(fit).posteriors


def _tabulate_reliability(
    scale: str, study: Study, responses: ScaleResponses, weights: Floats
) -> pd.DataFrame:
    def summarize_scores(estimate: Floats, se: Floats) -> tuple[float, float, int]:
        """Return the variance of the scores, their mean error variance and their number."""
        is_used = ~np.isnan(estimate) & (weights > 0)
        error_variance = float(np.average(se[is_used] ** 2, weights=weights[is_used]))
        variance = _compute_variance(estimate[is_used], weights[is_used])
        return variance, error_variance, int(is_used.sum())

    rows = []
    posteriors = _estimate_posteriors(scale, study, responses, weights)
    if posteriors is not None:
        moments = posteriors.compute_moments()
        variance, error_variance, count = summarize_scores(
            moments[f"{scale}_mean"], moments[f"{scale}_sd"]
        )
        rows.append(("eap", variance / (variance + error_variance), np.sqrt(error_variance), count))
        # WLEs are defined only if no item measures a sum of scales.
        if posteriors.model_data.responses.site_count == len(posteriors.model_data.scales):
            scores = score(scale, study, "wle").to_numpy()
            variance, error_variance, count = summarize_scores(*scores.T)
            estimate = 1 - error_variance / variance if variance else np.nan
            rows.append(("wle", estimate, np.sqrt(error_variance), count))
    validate_scores(responses.by_item, find_max_scores(responses))
    rows.append(("alpha", *_compute_alpha(responses.by_item, weights)))
    return pd.DataFrame(rows, columns=["statistic", "estimate", "sem", "n"])


def _compute_alpha(responses: ResponsesByItem, weights: Floats) -> tuple[float, float, int]:
    """Return Cronbach's alpha, the sum score's error of measurement, and the persons' number."""
    administered_items: list[int] = np.flatnonzero(np.diff(responses.indptr)).tolist()
    item_count = len(administered_items)
    weights = np.where(responses.response_counts == item_count, weights, 0)
    person_count = int(np.count_nonzero(weights))
    sum_scores = np.bincount(responses.person_indices, responses.scores, responses.person_count)
    total_variance = _compute_variance(sum_scores, weights) if person_count > 1 else 0.0
    if item_count < 2 or not total_variance:
        return np.nan, np.nan, person_count
    item_variance = sum(
        _compute_variance(scores, weights[persons])
        for persons, scores in map(responses.get_item_responses, administered_items)
    )
    alpha = item_count / (item_count - 1) * (1 - item_variance / total_variance)
    return alpha, np.sqrt(total_variance * max(1 - alpha, 0)), person_count


def _tabulate_item_statistics(
    scale: str, study: Study, responses: ScaleResponses, weights: Floats
) -> pd.DataFrame:
    by_item, max_scores = responses.by_item, find_max_scores(responses)
    if responses.fitted is None:
        validate_scores(by_item, max_scores)
    counts, means, item_rest = summarize_items(by_item, max_scores, weights)
    columns = {"item": by_item.item_names, "n": counts, "highest": max_scores, "mean": means}
    columns |= {"facility": means / max_scores, "item_rest": item_rest}
    if (posteriors := _estimate_posteriors(scale, study, responses, weights)) is not None:
        columns |= _compute_mean_squares(posteriors, weights, by_item.item_names)
    return pd.DataFrame(columns)


def find_max_scores(responses: ScaleResponses) -> Ints:
    """Return each item's highest score: by the parameters if all are given, else as observed."""
    by_item, index = responses.by_item, responses.item_index
    item_count = len(index.item_names)
    if responses.has_all_parameters:
        max_scores = np.ones(item_count, int)
        np.maximum.at(max_scores, index.item_of_version, responses.items.step_counts)
        return max_scores
    observed = [by_item.get_item_responses(item)[1].max(initial=1) for item in range(item_count)]
    max_scores = np.ceil(np.minimum(observed, _MAX_OBSERVED_SCORE)).astype(int)
    if by_item.scores.min(initial=np.inf) >= 1 and max_scores.max() > 1:
        raise ProficioError("Every item's scores start at 1. Subtract 1, so that they start at 0.")
    remedy = f"Declare the missing codes of {index.item_names[max_scores.argmax()]}."
    check_limit("score categories on an item", max_scores.max() + 1, remedy)
    return max_scores


def _compute_mean_squares(
    posteriors: StudentPosteriors, weights: Floats, names: Sequence[str]
) -> dict[str, Floats]:
    """Return the mean squares of the items `names`. `weights` has one value for each study row."""
    model_data = posteriors.model_data
    items, index = model_data.items, model_data.item_index
    sample = replace(model_data.prediction_sample, weights=weights[model_data.row_mask])
    table = posteriors.posterior.likelihood_table
    posterior_weights = compute_posterior_weights(table, sample, posteriors.population)
    counts = compute_expected_counts(
        model_data.responses, posterior_weights, items.category_indptr[-1]
    )
    probabilities = compute_probabilities(items, posterior_weights.grid.points)
    # The model's items on other scales get an extra last label.
    labels = {name: label for label, name in enumerate(names)}
    label_of_item = np.array([labels.get(name, len(names)) for name in index.item_names])
    terms = sum_residual_terms(items, probabilities, counts)
    statistics = compute_mean_squares(terms, label_of_item[index.item_of_version], len(names) + 1)
    return {name: values[:-1] for name, values in statistics.items()}


def _center_values(values: NDArray[np.number], weights: Floats) -> Floats:
    # Subtracting one of the values first makes a constant column exactly 0.
    deviations = np.subtract(values, values[weights.argmax()], dtype=float)
    deviations -= weights @ deviations / weights.sum()
    return deviations


def _compute_variance(values: NDArray[np.number], weights: Floats) -> float:
    return float(weights @ _center_values(values, weights) ** 2 / weights.sum())
