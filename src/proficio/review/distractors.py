"""`analyze_distractors`: who chose each option, and which keys that contradicts."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import special

from proficio.data.raw_answers import NONRESPONSE_OPTIONS
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.review.inputs import read_sample
from proficio.review.matching import assign_quantile_groups, compute_rest_scores
from proficio.review.result import SIGNIFICANCE_LEVEL, DiagnosticResult, build_result
from proficio.review.sample import ReviewSample, divide
from proficio.scoring.scale_responses import StudySource

WRONG_KEY = "wrong key"
POSITIVE_DISTRACTOR = "positive distractor"
DISORDERED_SCORE = "disordered score"
PROFILE_GROUP_COUNT = 5
# An option that fewer students chose is not compared with the others.
_MIN_OPTION_COUNT = 5
_MIN_DISTRACTOR_CORRELATION = 0.05
# An option replaces the key if it has the first correlation and the key's is significantly
# negative, or if it has the second. Less than that is common on hard items with correct keys.
_MIN_KEY_CORRELATION, _CLEAR_KEY_CORRELATION = 0.1, 0.25
_NEGATIVE_Z = special.ndtri(SIGNIFICANCE_LEVEL)
_MIN_REST_VARIANCE = 1e-12


@dataclass(frozen=True)
class OptionStatistics:
    """The options of every item.

    Attributes:
        table: The table of `analyze_distractors`.
        items: The item index of each of its rows.
        is_answer: Whether each row is an answer, as opposed to a score or a kind of nonresponse.
        profiles: Each row's share of the students in each quintile of the rest score.
        item_rest: Each item's correlation with the rest score.
        score_sds: The SD of each item's scores.
    """

    table: pd.DataFrame
    items: Ints
    is_answer: Mask
    profiles: Floats
    item_rest: Floats
    score_sds: Floats


def analyze_distractors(scale: str, study: StudySource) -> DiagnosticResult:
    """Show how the students who chose each option did on the other items, and check the keys.

    A study has the options of the items that `read` or `score_responses` scored by a key. The
    options of any other item are its scores.

    Args:
        scale: One scale.
        study: The students and items, or a calibration. Item parameters are not needed.

    Returns:
        A table with a row for each `item` and `option`: its `score`, and whether it `is_key`; the
        `n` students who chose it, and their weighted `proportion`; `mean_rest`, their mean share of
        the points on their other items; `point_biserial`, the correlation of the choice with that
        share; and a `flag`. It is `wrong key` on an option that acts as the key while the key does
        not, `positive distractor` on another whose students are significantly above average, and
        `disordered score` on a score whose students did better than those of the next.

    Raises:
        ProficioError: `scale` is unknown or a composite, or a response is out of range.

    Examples:
        >>> import proficio as pf
        >>> simulated = pf.simulate(500, items=8, seed=1)
        >>> answers = simulated.data.filter(like="item").map({1.0: "A", 0.0: "B"}.get)
        >>> keys = dict.fromkeys(answers, "A") | {"item3": "B"}
        >>> study = pf.score_responses(pf.Study(answers, items=list(keys)), keys)
        >>> table = pf.analyze_distractors("theta", study).table()
        >>> table[table["flag"] != ""][["item", "option", "is_key", "flag"]]
            item option  is_key       flag
        4  item3      A   False  wrong key
    """
    sample = read_sample(scale, study)
    options = compute_option_statistics(sample)
    table = options.table
    notes = [
        f"{sample.item_names[item]}: {flag}. {reason}"
        for item, flag, reason in list_option_flags(options)
    ]
    if score_count := sample.item_count - len(np.unique(options.items[options.is_answer])):
        notes.append(
            f"The options of {score_count:,} items are scores: the study lacks their answers."
        )
    return build_result("Options", sample, table, notes)


def compute_option_statistics(sample: ReviewSample) -> OptionStatistics:
    """Tabulate and flag the options of each item."""
    options, rows = _list_options(sample)
    items, row_count = options.pop("index").to_numpy(), len(options)
    rest = compute_rest_scores(sample)
    weights = np.where(np.isnan(rest), 0, sample.entry_weights)
    rest = np.nan_to_num(rest)
    item_weights = sample.sum_by_item(weights)
    item_means = divide(sample.sum_by_item(weights * rest), item_weights)
    deviations = np.nan_to_num(rest - item_means[sample.items])
    variances = divide(sample.sum_by_item(weights * deviations**2), item_weights)
    sds = np.sqrt(np.where(variances > _MIN_REST_VARIANCE, variances, np.nan))

    row_weights = np.bincount(rows, weights, row_count)
    shares = divide(row_weights, item_weights[items])
    shifts = divide(np.bincount(rows, weights * deviations, row_count), row_weights)
    all_weights = np.bincount(rows, sample.entry_weights, row_count)
    options = options.assign(
        n=np.bincount(rows, minlength=row_count),
        proportion=divide(all_weights, np.bincount(items, all_weights)[items]),
        mean_rest=item_means[items] + shifts,
        point_biserial=shifts / sds[items] * np.sqrt(divide(shares, 1 - shares)),
    )
    mean_scores = np.nan_to_num(divide(sample.sum_by_item(weights * sample.scores), item_weights))
    scores = sample.scores - mean_scores[sample.items]
    # The design effect of the item's covariance with the rest score serves for all its options.
    products = scores * deviations * (weights > 0)
    design_effects = sample.estimate_design_effects(
        products - np.nan_to_num(sample.average_by_item(products))[sample.items]
    )
    mean_variances = divide(np.bincount(rows, weights**2, row_count), row_weights**2)
    mean_variances *= (sds**2 * design_effects)[items]
    is_answer = options.pop("is_answer").to_numpy()
    options["flag"] = _flag_options(options, items, is_answer, shifts, mean_variances)

    groups = assign_quantile_groups(rest, PROFILE_GROUP_COUNT)
    counts = np.bincount(
        rows * PROFILE_GROUP_COUNT + groups, weights, row_count * PROFILE_GROUP_COUNT
    ).reshape(row_count, -1)
    totals = np.zeros((sample.item_count, PROFILE_GROUP_COUNT))
    np.add.at(totals, items, counts)
    score_sds = np.sqrt(divide(sample.sum_by_item(weights * scores**2), item_weights))
    covariances = divide(sample.sum_by_item(weights * products), item_weights)
    item_rest = divide(covariances, np.where(score_sds > 1e-9, score_sds, 0) * sds)
    return OptionStatistics(
        options, items, is_answer, divide(counts, totals[items]), item_rest, score_sds
    )


def list_option_flags(options: OptionStatistics) -> list[tuple[int, str, str]]:
    """Return the item index, the flag and its reason for each flagged option."""
    table, flags = options.table, []
    labels, scores, means = (table[name].tolist() for name in ("option", "score", "mean_rest"))
    for row in np.flatnonzero(table["flag"] != "").tolist():
        item, kind = int(options.items[row]), "option" if options.is_answer[row] else "score"
        reason = f"Students with {kind} {labels[row]} earn {means[row]:.0%} of their other points"
        siblings = np.flatnonzero(options.items == item).tolist()
        if higher := [each for each in siblings if scores[each] > scores[row] and means[each] >= 0]:
            other = min(higher, key=lambda each: (scores[each], means[each]))
            kind = "the key" if options.is_answer[row] and table["is_key"][other] else kind
            reason += f", and those with {kind} {labels[other]} earn {means[other]:.0%}"
        flags.append((item, table["flag"][row], f"{reason}."))
    return flags


def _list_options(sample: ReviewSample) -> tuple[pd.DataFrame, Ints]:
    """Return a row for each item and option, and the row of each entry."""
    answers, records = sample.study.answers, list[tuple[object, ...]]()
    rows = np.empty(len(sample.items), np.intp)
    answer_indices = np.full(sample.person_count, -1)
    if answers.index is not None:
        answer_indices = answers.index.get_indexer(sample.study.data.index[sample.row_indices])
    for item, name in enumerate(sample.item_names):
        entries = slice(sample.indptr[item], sample.indptr[item + 1])
        scores, indices = sample.scores[entries], answer_indices[sample.persons[entries]]
        matched = None
        if name in answers.columns and (indices >= 0).all():
            matched = _match_answers(answers.columns[name], indices, scores)
        all_scores = np.arange(sample.max_scores[item] + 1)
        labels, option_scores, codes = matched or (list(map(str, all_scores)), all_scores, scores)
        rows[entries] = len(records) + codes
        for label, score in zip(labels, option_scores.tolist(), strict=True):
            is_answer = matched is not None and label not in NONRESPONSE_OPTIONS
            records.append((item, name, label, score, score == all_scores[-1], is_answer))
    columns = ["index", "item", "option", "score", "is_key", "is_answer"]
    return pd.DataFrame(records, columns=columns), rows


def _match_answers(
    column: pd.Categorical, indices: Ints, scores: Ints
) -> tuple[list[str], Ints, Ints] | None:
    """Return the chosen options, their scores and each entry's option.

    Returns None if the answers do not determine `scores`, as after the item was recoded.
    """
    codes = column.codes[indices]
    if not len(codes) or codes.min() < 0:
        return None
    option_scores = np.full(len(column.categories), -1)
    option_scores[codes] = scores
    if (option_scores[codes] != scores).any():
        return None
    is_chosen = option_scores >= 0
    labels = [
        label for label, kept in zip(column.categories.tolist(), is_chosen, strict=True) if kept
    ]
    return labels, option_scores[is_chosen], (np.cumsum(is_chosen) - 1)[codes]


def _flag_options(
    options: pd.DataFrame, items: Ints, is_answer: Mask, shifts: Floats, variances: Floats
) -> list[str]:
    """Return each option's flag. `shifts` are `mean_rest` less the item's, with `variances`."""
    scores, correlations = options["score"].to_numpy(), options["point_biserial"].to_numpy()
    is_testable = (options["n"] >= _MIN_OPTION_COUNT) & ~options["option"].isin(NONRESPONSE_OPTIONS)
    is_testable = is_testable.to_numpy() & (variances > 0)
    # Against the item's mean, to which the option's own students contribute.
    shift_z = divide(shifts, np.sqrt(variances * (1 - options["proportion"].to_numpy()).clip(0)))
    flags, bounds = [""] * len(options), np.flatnonzero(np.diff(items, prepend=-1, append=-1))
    for start, stop in pairwise(bounds.tolist()):
        rows = [row for row in range(start, stop) if is_testable[row]]
        max_score = scores[start:stop].max()
        lower_rows = [row for row in rows if scores[row] < max_score]
        critical_z = -special.ndtri(SIGNIFICANCE_LEVEL / max(len(lower_rows), 1))
        for row in sorted(lower_rows, key=correlations.__getitem__, reverse=True):
            next_score = min(
                (scores[each] for each in rows if scores[each] > scores[row]), default=0
            )
            next_rows = [each for each in rows if scores[each] == next_score > scores[row]]
            is_reversed = any(
                shifts[row] - shifts[each] > critical_z * (variances[row] + variances[each]) ** 0.5
                for each in next_rows
            )
            is_positive = (
                shift_z[row] > critical_z and correlations[row] >= _MIN_DISTRACTOR_CORRELATION
            )
            is_key_negative = any(shift_z[each] < _NEGATIVE_Z for each in next_rows)
            min_correlation = _MIN_KEY_CORRELATION if is_key_negative else _CLEAR_KEY_CORRELATION
            is_better_key = is_positive and correlations[row] >= min_correlation
            is_better_key &= is_reversed or is_key_negative or not next_rows
            if is_reversed and max_score > 1:
                flags[row] = DISORDERED_SCORE
            elif is_better_key and max_score == 1 and WRONG_KEY not in flags[start:stop]:
                flags[row] = WRONG_KEY
            elif is_positive and is_answer[row] and scores[row] == 0:
                flags[row] = POSITIVE_DISTRACTOR
    return flags
