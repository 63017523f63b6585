"""Whether a rater, task or criterion favors one group of students, given their proficiency."""

import numpy as np
import pandas as pd
from scipy import special

from proficio.codebook import format_code
from proficio.data.rater_design import RATER, get_score_points, list_facets
from proficio.formulas.expressions import quote_name
from proficio.irt.probabilities import compute_probabilities
from proficio.models.regression.fitting import latent_regression
from proficio.models.regression.result import get_fitted_model
from proficio.numerics.arrays import Floats, Ints
from proficio.review.dif.api import read_groups
from proficio.review.raters.agreement import get_rated_items
from proficio.review.result import DiagnosticResult, build_result
from proficio.review.sample import ReviewSample, divide
from proficio.survey.inference import adjust_p_values

_MIN_UNIT_COUNT = 10


def compare_groups(sample: ReviewSample, group: str, reference: object) -> DiagnosticResult:
    """Return the result of `RaterReview.compare_groups`. The sample's items have parameters."""
    groups, items = read_groups(sample, group, reference), get_rated_items(sample)
    is_grouped = groups.level_of_person >= 0
    sample, person_groups = sample.select_persons(is_grouped), groups.level_of_person[is_grouped]
    residuals, tables = _compute_residuals(sample, person_groups), []
    for facet in (*list_facets(items), RATER):
        level_of_item, levels = pd.factorize(items[facet].astype("str").fillna(""), sort=True)
        for index, label in enumerate(groups.levels[1:] if len(levels) > 1 else (), 1):
            signs = ((person_groups == index) * 1 - (person_groups == 0))[sample.persons]
            columns = _compare_means(sample, residuals, signs, level_of_item, len(levels))
            tables.append(pd.DataFrame({"facet": facet, "level": levels, "group": label} | columns))
    table = pd.concat(tables, ignore_index=True)
    table["p_adjusted"] = adjust_p_values(table["p"].to_numpy(), "fdr")
    notes = [
        f"The difference is in the rubric's points, from students with {groups.variable} = "
        f"{format_code(groups.levels[0])} and the same proficiency."
    ]
    if not is_grouped.all():
        notes.append(f"Left out {(~is_grouped).sum():,} rows: missing {groups.variable}.")
    return build_result(f"Bias by {groups.variable} in the ratings", sample, table, notes)


def _compute_residuals(sample: ReviewSample, person_groups: Ints) -> Floats:
    """Return each entry's points less their posterior expectation, with a mean for each group."""
    study, column = sample.study, np.full(len(sample.study), np.nan)
    column[sample.row_indices] = person_groups
    formula = f"{quote_name(sample.scale)} ~ C(_group)"
    fit = latent_regression(formula, study.assign(_group=column), variance="robust")
    posteriors = get_fitted_model(fit).posteriors
    data = posteriors.model_data
    weights = posteriors.compute_posterior_weights()
    rows = (np.cumsum(data.row_mask) - 1)[sample.row_indices]
    densities = weights.to_array()[rows, 0]
    densities /= densities.sum(axis=1, keepdims=True)

    items, index = data.items, data.item_index
    points = get_score_points(index.version_table, items.step_counts.max() + 1)
    probabilities = compute_probabilities(items, weights.grid.points)
    curves = items.sum_by_item(probabilities * points[items.score_of_category, None])
    residuals = points[sample.scores]
    for item in range(sample.item_count):
        entries = slice(sample.indptr[item], sample.indptr[item + 1])
        persons = sample.persons[entries]
        versions = index.version_of_pattern[index.pattern_of_person[rows[persons]], item]
        residuals[entries] -= np.vecdot(densities[persons], curves[versions])
    return residuals


def _compare_means(
    sample: ReviewSample, residuals: Floats, signs: Ints, level_of_item: Ints, level_count: int
) -> dict[str, Floats | Ints]:
    """Compare the mean residuals of the entries with the signs 1 and -1, at each level.

    The errors are clustered by PSU or, without PSUs, by student.
    """
    levels, weights = level_of_item[sample.items], sample.entry_weights
    cells, shape = 3 * levels + signs + 1, (level_count, 3)
    totals = np.bincount(cells, weights, 3 * level_count)
    means = divide(np.bincount(cells, weights * residuals, len(totals)), totals)
    influence = signs * weights * (residuals - means[cells]) / totals[cells]
    keys = pd.unique(sample.units[sample.persons] * len(totals) + cells)
    unit_counts = np.bincount(keys % len(totals), minlength=len(totals)).reshape(shape)[:, ::2]
    indices, keys = pd.factorize(sample.units[sample.persons] * level_count + levels)
    variances = np.bincount(keys % level_count, np.bincount(indices, influence) ** 2, level_count)
    dof = np.where(unit_counts.min(axis=1) >= _MIN_UNIT_COUNT, unit_counts.min(axis=1) - 1, np.nan)
    differences, se = means[2::3] - means[::3], np.sqrt(variances * (dof + 1) / dof)
    return {
        "n": np.bincount(levels[signs != 0], minlength=level_count),
        "difference": differences,
        "se": se,
        "p": 2 * special.stdtr(dof, -np.abs(divide(differences, se))),
    }
