"""From the arguments of a diagnostic to its `ReviewSample`."""

from typing import cast

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import is_on_scales
from proficio.irt.item_rows import ItemTable
from proficio.irt.responses import validate_scores
from proficio.reporting.results import Dropped, filter_rows
from proficio.review.sample import ReviewSample
from proficio.scoring.classical_statistics import find_max_scores
from proficio.scoring.scale_responses import (
    StudySource,
    get_fitted_posteriors,
    list_shared_items,
    read_scale_responses,
    resolve_scale_weights,
    unwrap_study,
)
from proficio.survey.estimators import create_variance_estimator
lazy from proficio.data.answer_keys import parse_key
lazy from proficio.data.response_scoring import score_responses

_MIN_ITEM_COUNT = 2


def read_sample(scale: str, source: StudySource, *, needs_weight: bool = True) -> ReviewSample:
    """Read and validate the responses to one scale.

    Args:
        scale: The scale's name, in any letter case.
        source: A study, or a calibration, which stands for its study.
        needs_weight: Whether to leave out the rows that the design cannot use.
    """
    study = unwrap_study(source)
    scale, *other_scales = resolve_scale_weights(scale, study)
    if other_scales:
        scales = ", ".join([scale, *other_scales])
        raise ProficioError(f"Items are reviewed on one scale. Name one of {scales}.")
    study, dropped_items = _drop_shared_items(scale, _score_raw_answers(study))
    assert study.item_table is not None
    item_table = study.item_table.select_rows(is_on_scales(study.item_table, [scale]))
    scale_study = study if get_fitted_posteriors(study) else _select_scale(study, item_table)
    responses = read_scale_responses(scale, scale_study)
    by_item, names = responses.by_item, responses.by_item.item_names
    if len(names) < _MIN_ITEM_COUNT:
        raise ProficioError(f"A review needs at least 2 items; {scale} has only {names[0]}.")
    max_scores = find_max_scores(responses)
    if responses.fitted is None:
        validate_scores(by_item, max_scores)

    for name in item_table["item"].tolist():
        if name not in study.variables:
            dropped_items[name] = "item not in the data"
    estimator = create_variance_estimator(study.design, scale_study.data, None)
    exclusions = {"no responses": by_item.response_counts == 0}
    if needs_weight:
        exclusions |= estimator.excluded_rows
    is_used, dropped_rows = filter_rows(exclusions.items(), len(study))
    dropped = Dropped(dropped_rows, dropped_items)
    if not is_used.any():
        raise ProficioError(f"No row can be used. {' '.join(dropped.format_lines())}")
    scores, notes = by_item.scores.astype(np.intp), []
    if fraction_count := np.count_nonzero(np.floor(by_item.scores) != by_item.scores):
        notes.append(f"{fraction_count:,} responses with fractional credit count as wrong.")
    sample = ReviewSample(
        study=study,
        scale=scale,
        scale_study=scale_study,
        responses=responses,
        item_names=names,
        max_scores=max_scores,
        estimator=estimator,
        row_indices=np.arange(len(study)),
        items=np.repeat(np.arange(len(names)), np.diff(by_item.indptr)),
        persons=by_item.person_indices.astype(np.intp),
        scores=scores,
        dropped=dropped,
        notes=tuple(notes),
    )
    return sample.select_persons(is_used)


def _select_scale(study: Study, item_table: ItemTable) -> Study:
    """Return a study with only the items and the design, since wide frames are slow to handle."""
    variables, data = study.variables, study.data
    names = [*item_table["item"], *item_table.arrays.get("group_by", ()), *study.design.columns]
    columns = dict.fromkeys(variables.find(name) for name in names if name in variables)
    if 2 * len(columns) > data.shape[1] or not columns:
        return study.replace(plausible={}, conditioning={}) if study.plausible else study
    selection = Study(
        pd.DataFrame({name: data[name] for name in columns}, copy=False),
        scales=study.scales,
        design=study.design,
        missing=study.missing,
        codebook={name: study.codebook[name] for name in columns if name in study.codebook},
    )
    return selection.replace(is_subset=study.is_subset, items=item_table)


def _score_raw_answers(study: Study) -> Study:
    """Score the study by its item table's column `key`, if its items still hold answers."""
    table = study.items
    assert table is not None
    if "key" not in table or study.answers.columns:
        return study
    table = table[[name in study.variables for name in table["item"]]]
    for name, key in table.dropna(subset="key")[["item", "key"]].itertuples(index=False):
        values = study.column(name).dropna()
        max_score = max(parse_key(name, key).values(), default=np.inf)
        if not pd.api.types.is_numeric_dtype(values) or (values > max_score).any():
            return cast(Study, score_responses(study, table))
    return study


def _drop_shared_items(scale: str, study: Study) -> tuple[Study, dict[str, str]]:
    """Return the study without the items that `scale` shares, and the reason for each of them."""
    table = study.items
    assert table is not None
    if not (names := list_shared_items(scale, table)):
        return study, {}
    is_on_scale = table["scale"] == scale
    is_shared = is_on_scale & table["item"].isin(names)
    if is_shared.equals(is_on_scale):
        raise ProficioError(
            f"Every item of {scale} ({format_values(names, 3)}) also measures another scale. The "
            "diagnostics assume one dimension, so list the items on one scale."
        )
    reasons = dict.fromkeys(names, "it also measures another scale")
    return study.replace(items=table[is_on_scale & ~is_shared]), reasons
