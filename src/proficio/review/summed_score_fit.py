"""S-X2: each item's observed and expected scores given the summed score.

It is Orlando and Thissen's (2000) statistic, with Kang and Chen's (2008) merging of categories.
With several forms, each person's expectation is conditional on the summed score of the person's
own form, and the persons are pooled by their matching score.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from proficio.limits import check_limit
from proficio.numerics.arrays import Floats, Ints
from proficio.review.matching import (
    assign_quantile_groups,
    compute_matching_scores,
    estimate_difficulties,
)
from proficio.review.model import ReviewModel
from proficio.review.sample import ReviewSample, divide
from proficio.runtime.allocation import allocate
from proficio.runtime.jit import compile_helper, compile_inline, compile_kernel
from proficio.runtime.parallel import sum_chunks

_MIN_EXPECTED_COUNT = 1.0
# Pooled forms have one score group for this many responses to the median item.
_RESPONSES_PER_GROUP, _MIN_GROUP_COUNT, _MAX_GROUP_COUNT = 50, 6, 20
_MIN_NODE_PROBABILITY = 1e-10
_FORMS_PER_CHUNK = 512
# The columns of a score group's row: its weight, its squared weights, and then the observed and
# the expected weight of each score.
_WEIGHT, _SQUARED_WEIGHT, _COUNTS = 0, 1, 2


@dataclass(frozen=True)
class SummedScoreFit:
    """Pearson's statistic of each item over its design effect, and its number of free cells."""

    chi2: Floats
    cell_counts: Ints


def compute_summed_score_fit(model: ReviewModel) -> SummedScoreFit:
    """Compare each item's observed and expected scores in groups of summed scores."""
    sample, parameters = model.sample, model.parameters
    points = parameters.score_of_category, parameters.step_counts[parameters.item_of_category]
    sums = model.responses.sum_category_values(np.column_stack(points))
    totals, max_totals = sums[:, 0].T.astype(np.intp, order="C")
    # The lowest and highest summed scores determine every response, as does a single item.
    is_informative = (totals > 0) & (totals < max_totals) & (np.diff(model.responses.indptr) > 1)
    weights = sample.weights * is_informative
    groups = _assign_score_groups(sample, totals)
    shape = sample.item_count, int(groups.max()) + 1, int(parameters.step_counts.max()) + 1
    expected = _sum_expected_counts(model, totals, max_totals, weights, groups, shape)

    observed, squared_weights = np.empty(shape), np.empty(shape[:2])
    # One item at a time, so that the temporary arrays stay in the CPU cache.
    for item, (start, stop) in enumerate(pairwise(sample.indptr.tolist())):
        persons = sample.persons[start:stop]
        item_groups, item_weights = groups[persons], weights[persons]
        cells = item_groups * shape[2] + sample.scores[start:stop]
        observed[item].flat = np.bincount(cells, item_weights, observed[item].size)
        squared_weights[item] = np.bincount(item_groups, item_weights**2, shape[1])
    group_weights = observed.sum(axis=2)
    tables = np.dstack([group_weights, squared_weights, observed, expected])
    chi2, cell_counts = np.zeros((2, sample.item_count))
    _compute_pearson(tables, chi2, cell_counts)
    chi2[cell_counts == 0] = np.nan

    if sample.is_clustered:
        means = np.nan_to_num(divide(observed @ np.arange(shape[2]), group_weights))
        entry_groups = groups[sample.persons]
        residuals = (sample.scores - means[sample.items, entry_groups]) * (weights > 0)[
            sample.persons
        ]
        chi2 /= sample.estimate_design_effects(residuals, entry_groups)
    return SummedScoreFit(chi2, cell_counts.astype(np.intp))


def _assign_score_groups(sample: ReviewSample, totals: Ints) -> Ints:
    """Return each person's summed score or, with several forms, a quantile group."""
    if sample.has_one_form:
        return totals
    locations = np.zeros(sample.person_count)
    locations[sample.persons] = compute_matching_scores(
        sample, estimate_difficulties(sample), np.ones(sample.item_count, bool)
    )
    group_count = np.median(sample.response_counts) // _RESPONSES_PER_GROUP
    # Rounding keeps persons with the same form and summed score in one group.
    return assign_quantile_groups(
        locations.round(8), int(np.clip(group_count, _MIN_GROUP_COUNT, _MAX_GROUP_COUNT))
    )


def _sum_expected_counts(
    model: ReviewModel,
    totals: Ints,
    max_totals: Ints,
    weights: Floats,
    groups: Ints,
    shape: tuple[int, int, int],
) -> Floats:
    """Sum P(score | form, summed score) with `weights`, by item, group and score."""
    sample, by_person = model.sample, model.sample.by_person
    has_versions = not np.array_equal(model.item_of_version, np.arange(sample.item_count))
    forms = sample.number_patterns(model.versions) if has_versions else sample.forms
    # A cell is a form and a summed score. One of its persons represents it.
    persons = np.flatnonzero(weights)
    keys = forms[persons] * (totals.max() + 1) + totals[persons]
    _, first_indices, cell_of_person = np.unique(keys, return_index=True, return_inverse=True)
    cell_persons, cell_weights = (
        persons[first_indices],
        np.bincount(cell_of_person, weights[persons]),
    )
    cell_indptr = np.flatnonzero(np.diff(forms[cell_persons], prepend=-1, append=-1))
    nodes = np.flatnonzero(model.prior > _MIN_NODE_PROBABILITY)
    probabilities = np.ascontiguousarray(model.probabilities[:, nodes])
    table_shape = np.diff(by_person.indptr).max() + 1, max_totals.max() + 1, len(nodes)
    check_limit(
        "items x summed scores x nodes", int(np.prod(table_shape)), "Review each subscale alone."
    )
    person_versions = model.versions[by_person.data] if has_versions else by_person.indices

    def sum_chunk(start: int, stop: int) -> Floats:
        expected = np.zeros(shape)
        _accumulate_expected_counts(
            cell_indptr[start : stop + 1],
            cell_persons,
            cell_weights.astype(float),
            totals,
            groups,
            by_person.indptr,
            by_person.indices,
            person_versions,
            model.parameters.category_indptr,
            probabilities,
            model.prior[nodes],
            np.empty((2, *table_shape)),
            expected,
        )
        return expected

    form_count = len(cell_indptr) - 1
    return np.zeros(shape) + sum_chunks(sum_chunk, max(form_count, 0), _FORMS_PER_CHUNK)


@compile_helper
def _convolve_items(
    versions: Ints,
    category_indptr: Ints,
    probabilities: Floats,
    min_total: int,
    max_total: int,
    tables: Floats,
    bounds: Ints,
) -> None:
    """Run the Lord-Wingersky recursion from `tables[0, 0]`, keeping every step.

    `tables[j, t]` is for the sum t of the first j of `versions`. It is computed only for the sums
    from `bounds[j, 0]` to `bounds[j, 1]`, which can lead to `min_total` through `max_total`.
    """
    remaining_points = 0
    for version in versions:
        remaining_points += category_indptr[version + 1] - category_indptr[version] - 1
    bounds[0, 0] = bounds[0, 1] = 0
    for j in range(len(versions)):
        row = category_indptr[versions[j]]
        step_count = category_indptr[versions[j] + 1] - row - 1
        remaining_points -= step_count
        low, high = bounds[j, 0], bounds[j, 1]
        bounds[j + 1, 0] = max(min_total - remaining_points, 0)
        bounds[j + 1, 1] = min(high + step_count, max_total)
        for total in range(bounds[j + 1, 0], bounds[j + 1, 1] + 1):
            for node in range(tables.shape[2]):
                tables[j + 1, total, node] = 0
            for score in range(max(total - high, 0), min(total - low, step_count) + 1):
                for node in range(tables.shape[2]):
                    tables[j + 1, total, node] += (
                        tables[j, total - score, node] * probabilities[row + score, node]
                    )


@compile_kernel
def _accumulate_expected_counts(
    cell_indptr: Ints,
    cell_persons: Ints,
    cell_weights: Floats,
    totals: Ints,
    groups: Ints,
    person_indptr: Ints,
    person_items: Ints,
    person_versions: Ints,
    category_indptr: Ints,
    probabilities: Floats,
    prior: Floats,
    tables: Floats,
    expected: Floats,
) -> None:
    """Add the cells of the forms in `cell_indptr` to `expected`.

    The sum of all items but one is that of the items before it and the items after it, so one
    recursion in each direction serves every item. `tables` is their workspace.
    """
    before, after = tables[0], tables[1]
    bounds = allocate(np.int64, 2, tables.shape[1], 2)
    reversed_versions = allocate(np.int64, tables.shape[1])
    joint = allocate(np.float64, expected.shape[2])
    for node in range(len(prior)):
        before[0, 0, node], after[0, 0, node] = prior[node], 1
    for form in range(len(cell_indptr) - 1):
        first_person = cell_persons[cell_indptr[form]]
        low, high = totals[first_person], totals[cell_persons[cell_indptr[form + 1] - 1]]
        first_entry = person_indptr[first_person]
        count = person_indptr[first_person + 1] - first_entry
        versions = person_versions[first_entry : first_entry + count]
        for j in range(count):
            reversed_versions[j] = versions[count - 1 - j]
        _convolve_items(versions, category_indptr, probabilities, low, high, before, bounds[0])
        _convolve_items(
            reversed_versions[:count], category_indptr, probabilities, low, high, after, bounds[1]
        )
        for j in range(count):
            row, later_count = category_indptr[versions[j]], count - 1 - j
            category_count = category_indptr[versions[j] + 1] - row
            for cell in range(cell_indptr[form], cell_indptr[form + 1]):
                person, marginal = cell_persons[cell], 0.0
                for score in range(category_count):
                    rest, probability = totals[person] - score, 0.0
                    for partial in range(
                        max(bounds[0, j, 0], rest - bounds[1, later_count, 1]),
                        min(bounds[0, j, 1], rest - bounds[1, later_count, 0]) + 1,
                    ):
                        for node in range(len(prior)):
                            probability += (
                                before[j, partial, node]
                                * after[later_count, rest - partial, node]
                                * probabilities[row + score, node]
                            )
                    joint[score] = probability
                    marginal += probability
                # The marginal underflows only for a summed score that the model rules out.
                for score in range(category_count if marginal > 0 else 0):
                    expected[person_items[first_entry + j], groups[person], score] += (
                        joint[score] / marginal * cell_weights[cell]
                    )


@compile_inline
def _has_two_cells(row: Floats, score_count: int) -> bool:
    """Whether a group's scores split into two runs that both reach `_MIN_EXPECTED_COUNT`."""
    min_weight = _MIN_EXPECTED_COUNT * row[_SQUARED_WEIGHT] / row[_WEIGHT]
    total = lower = 0.0
    for score in range(score_count):
        total += row[_COUNTS + score_count + score]
    for score in range(score_count):
        lower += row[_COUNTS + score_count + score]
        if min_weight <= lower <= total - min_weight:
            return True
    return False


@compile_inline
def _merge_sparse_groups(table: Floats, score_count: int) -> None:
    """Add each group without two cells to its smaller neighbor, and set its weight to 0."""
    group = 0
    while group < len(table):
        if table[group, _WEIGHT] == 0 or _has_two_cells(table[group], score_count):
            group += 1
            continue
        below, above = group - 1, group + 1
        while below >= 0 and table[below, _WEIGHT] == 0:
            below -= 1
        while above < len(table) and table[above, _WEIGHT] == 0:
            above += 1
        is_below_smaller = below >= 0 and (
            above == len(table) or table[below, _WEIGHT] <= table[above, _WEIGHT]
        )
        neighbor = below if is_below_smaller else above
        for column in range(table.shape[1] if neighbor < len(table) else 0):
            table[neighbor, column] += table[group, column]
        table[group, _WEIGHT], group = 0, neighbor


@compile_kernel
def _compute_pearson(tables: Floats, chi2: Floats, cell_counts: Floats) -> None:
    """Add each item's statistic and number of free cells. `tables` is (item, group, column).

    Counts are scaled to each group's effective sample size. A cell is a run of adjacent scores that
    reaches `_MIN_EXPECTED_COUNT`.
    """
    score_count = (tables.shape[2] - _COUNTS) // 2
    for item in range(len(tables)):
        _merge_sparse_groups(tables[item], score_count)
        for group in range(tables.shape[1]):
            row = tables[item, group]
            if row[_WEIGHT] == 0:
                continue
            scale, observed, expected, remainder = (
                row[_WEIGHT] / row[_SQUARED_WEIGHT],
                0.0,
                0.0,
                0.0,
            )
            for score in range(score_count):
                remainder += scale * row[_COUNTS + score_count + score]
            for score in range(score_count):
                count = scale * row[_COUNTS + score_count + score]
                observed += scale * row[_COUNTS + score]
                expected, remainder = expected + count, remainder - count
                if min(expected, remainder) >= _MIN_EXPECTED_COUNT or score == score_count - 1:
                    chi2[item] += (observed - expected) ** 2 / expected
                    cell_counts[item] += score < score_count - 1
                    observed = expected = 0.0
