"""The severity and fit of each level of the categorical properties in `difficulty=`."""

import numpy as np
import pandas as pd

from proficio.data.rater_design import get_score_points
from proficio.data.study import Study
from proficio.irt.mean_squares import compute_mean_squares, sum_residual_terms
from proficio.irt.probabilities import compute_probabilities
from proficio.models.calibration.calibrated_model import CalibratedModel
from proficio.models.calibration.item_fit import ItemFit
from proficio.models.calibration.item_predictors import build_predictor_matrix
from proficio.models.calibration.table_columns import select_explained_rows
from proficio.numerics.arrays import Floats, Ints

FACET_COLUMNS = ["facet", "level", "estimate", "se", "infit", "outfit", "mean", "n"]
_ESTIMABILITY_TOLERANCE = 1e-6


def tabulate_facets(model: CalibratedModel, difficulty: str) -> pd.DataFrame:
    """Return the table of `Calibration.facets`."""
    model_data, inference = model.fitted_model.model_data, model.inference
    version_table = model_data.item_index.version_table
    rows = select_explained_rows(version_table)
    matrix, encoding = build_predictor_matrix(
        difficulty, rows, model_data.specification.formula_version
    )
    frame = Study(rows.frame).select_columns(encoding.terms.variables)
    kept_columns = [encoding.columns.index(term) for term in inference.predictors["term"]]
    # A contrast is estimable if it is the same for every choice of the collinear columns.
    aliases = np.linalg.lstsq(matrix[:, kept_columns], matrix)[0]
    row_of_version = pd.Index(rows["item"]).get_indexer(version_table["item"])

    tables = []
    for facet in encoding.categorical_variables:
        level_of_row, levels = pd.factorize(frame[facet], sort=True)
        first_rows = np.unique(level_of_row, return_index=True)[1]
        # Each level is crossed with every combination of the other properties.
        others = (
            frame.drop_duplicates(frame.columns.drop(facet)) if frame.shape[1] > 1 else frame[:1]
        )
        crossed = others.iloc[np.tile(np.arange(len(others)), len(levels))].reset_index(drop=True)
        crossed[facet] = frame[facet].array[np.repeat(first_rows, len(others))]
        contrasts = (
            encoding.build_matrix(crossed).reshape(len(levels), len(others), -1).mean(axis=1)
        )
        contrasts -= contrasts.mean(axis=0)
        kept = contrasts[:, kept_columns]
        is_estimable = np.abs(kept @ aliases - contrasts).max(axis=1) < _ESTIMABILITY_TOLERANCE
        variances = ((kept @ inference.predictor_covariance.to_numpy()) * kept).sum(axis=1)
        level_of_version = np.append(level_of_row, -1)[row_of_version]
        statistics = summarize_levels(model.item_fit, level_of_version, len(levels))
        columns = {
            "facet": facet,
            "level": [str(level) for level in levels],
            "estimate": np.where(is_estimable, kept @ inference.predictors["estimate"], np.nan),
            "se": np.where(is_estimable, np.sqrt(np.maximum(variances, 0)), np.nan),
            **{name: statistics[name] for name in ("infit", "outfit", "mean", "n")},
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=FACET_COLUMNS)


def summarize_levels(item_fit: ItemFit, levels: Ints, level_count: int) -> dict[str, Floats]:
    """Return statistics of the responses at each level. `levels` has each version's, or -1.

    They are the number `n`; the `mean` and `sd` in the rubric's points; those of
    `compute_mean_squares`; and the share of lowest and highest scores, `extreme`, with the model's
    `expected_extreme`.
    """
    items, counts = item_fit.items, item_fit.expected_counts.sum(axis=0)
    table, scores = item_fit.model_data.item_index.version_table, items.score_of_category
    probabilities, observed = compute_probabilities(items, item_fit.theta), counts.sum(axis=1)
    expected = np.vecdot(items.sum_by_item(counts)[items.item_of_category], probabilities)
    points = get_score_points(table, scores.max() + 1)[scores]
    is_extreme = scores % items.step_counts[items.item_of_category] == 0
    labels = np.where(levels < 0, level_count, levels)
    category_labels = labels[items.item_of_category]

    def compute_share(category_values: Floats) -> Floats:
        totals, weights = (
            np.bincount(category_labels, each, level_count + 1)
            for each in (category_values, observed)
        )
        return totals / np.where(weights > 0, weights, np.nan)

    terms, mean = (
        sum_residual_terms(items, probabilities, counts, counts),
        compute_share(observed * points),
    )
    statistics = {
        "n": np.bincount(labels, item_fit.response_counts.sum(axis=0), level_count + 1)
        .round()
        .astype(int),
        "mean": mean,
        "sd": np.sqrt(compute_share(observed * (points - mean[category_labels]) ** 2)),
        **compute_mean_squares(terms, labels, level_count + 1),
        "extreme": compute_share(observed * is_extreme),
        "expected_extreme": compute_share(expected * is_extreme),
    }
    return {name: values[:-1] for name, values in statistics.items()}
