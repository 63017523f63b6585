"""`detect_dif`: the groups of a screening, its purification, and its table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.codebook import Variable, format_code
from proficio.data.derivation import evaluate_in_study
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.limits import check_limit
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Ints, Mask
from proficio.options.choices import parse_choice
from proficio.options.review import DifMethod, DifOptions
from proficio.reporting.results import Dropped
from proficio.review.dif.comparison import Comparison
from proficio.review.dif.logistic import tabulate_logistic
from proficio.review.dif.mantel_haenszel import tabulate_mantel_haenszel
from proficio.review.inputs import read_sample
from proficio.review.result import DiagnosticResult, build_result
from proficio.review.sample import ReviewSample
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource
from proficio.survey.inference import adjust_p_values

# Computes each item's statistics, with `flagged` and `size`, from a comparison and its anchors.
type DifTabulator = Callable[[Comparison, Mask], pd.DataFrame]

_TABULATORS = frozendict(mantel_haenszel=tabulate_mantel_haenszel, logistic=tabulate_logistic)
_MAX_PURIFICATION_ROUNDS = 4
# In a large pool, some item always lies at the threshold. So few do not change the matching score.
_STABLE_SHARE = 0.025
# An item has no test if either group has fewer responses to it.
MIN_GROUP_RESPONSES = 10


@dataclass(frozen=True)
class DifGroups:
    """The levels of a DIF variable.

    Attributes:
        variable: The variable's name, or its expression.
        levels: Its observed values, with the reference first.
        level_of_person: The index in `levels` of each person, or -1 if the value is missing.
    """

    variable: str
    levels: list[object]
    level_of_person: Ints

    def iterate_comparisons(self, sample: ReviewSample) -> Iterator[tuple[object, Comparison]]:
        """Yield each focal level with its comparison against the reference."""
        for index, level in enumerate(self.levels[1:], 1):
            is_member = np.isin(self.level_of_person, (0, index))
            members = sample.select_persons(is_member)
            is_focal = (self.level_of_person[is_member] == index)[members.persons]
            yield level, Comparison(members, is_focal)


def detect_dif(
    scale: str,
    study: StudySource,
    group: str,
    *,
    method: DifMethod = DifOptions.method,
    purify: bool = DifOptions.purify,
    reference: object = DifOptions.reference,
) -> DiagnosticResult:
    """Find the items on which students of equal score differ by group.

    Students are matched on their summed score, which includes the studied item. With weights, PSUs
    or replicates, errors and tests follow the design.

    Args:
        scale: One scale.
        study: The students and items, or a calibration. Item parameters are not needed.
        group: A variable, or an expression such as `"ses > 0"`.
        method: `mantel_haenszel`, or `logistic`, which also tests non-uniform DIF.
        purify: Remove the flagged items from the matching score, and repeat until they are stable.
        reference: The level that each other level is compared with. By default the first.

    Returns:
        A table with a row for each `item` and focal `group`. `odds_ratio` is the reference group's
        odds of success over the focal group's, and `se` the error of `log_odds_ratio`. `delta` is
        -2.35 times that, so it is negative where the focal group does worse, and `ets_class` is A,
        B or C. `chi2` and `p` test for DIF, and `p_adjusted` is the false discovery rate. An item
        is `flagged` if `p` is under 0.05 and its DIF is at least 1 on the delta scale. `logistic`
        adds `p_uniform`, and the focal group's extra slope `nonuniform`, in logits per SD of the
        matching score, with `se_nonuniform` and `p_nonuniform`. Its `p` tests both effects.

    Raises:
        ProficioError: `scale` or `group` is unknown, `group` has fewer than 2 or over 100 levels,
            `reference` is not one of them, or a response is out of range.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(2000, items=20, seed=1)
        >>> study = study.assign(item05="where(female == 1 and id < 800, 0, item05)")
        >>> table = pf.detect_dif("theta", study, group="female").table()
        >>> table[table["flagged"]][["item", "group", "ets_class"]]
             item  group ets_class
        4  item05      1         C
    """
    tabulate = _TABULATORS[parse_choice("method", method, DifMethod)]
    sample = read_sample(scale, study)
    groups = read_groups(sample, group, reference)
    tables, notes = [], []
    with limit_blas_threads():
        for level, comparison in groups.iterate_comparisons(sample):
            table, is_anchor = screen_items(comparison, tabulate, purify=purify)
            tables.append(label_comparison(table, sample, level))
            if not is_anchor.all():
                names = format_values(np.array(sample.item_names)[~is_anchor])
                notes.append(f"The matching score for {format_code(level)} omits {names}.")
    table = pd.concat(tables, ignore_index=True)
    table.insert(
        table.columns.get_loc("p") + 1, "p_adjusted", adjust_p_values(table["p"].to_numpy(), "fdr")
    )
    notes = [*describe_screening(table, groups, sample), *notes]
    is_grouped = groups.level_of_person >= 0
    missing = {f"missing {groups.variable}": int((~is_grouped).sum())}
    dropped = Dropped(sample.dropped | missing, sample.dropped.columns)
    sample = replace(sample.select_persons(is_grouped), dropped=dropped)
    printed = table.drop(columns=["n_reference", "n_focal", "log_odds_ratio", "se", "chi2"])
    return build_result(f"DIF by {groups.variable} in the items", sample, table, notes, printed)


def read_group_column(study: Study, group: str) -> tuple[str, pd.Series]:
    """Return the name and the values of a variable or an expression."""
    if not isinstance(group, str):
        raise ProficioError(f"group is one variable, such as group='sex'; got {group!r}.")
    if group in study.variables:
        return study.variables.find(group), study.column(group)
    return group, evaluate_in_study(group, study)[0]


def read_groups(sample: ReviewSample, group: str, reference: object = None) -> DifGroups:
    """Evaluate `group` for the sample's persons, and put the `reference` level first."""
    study = sample.study
    group, column = read_group_column(study, group)
    codes, unique_values = pd.factorize(column.iloc[sample.row_indices], sort=True)
    levels = unique_values.tolist()
    if len(levels) < 2:
        raise ProficioError(
            f"DIF compares at least 2 levels, but {group!r} has {format_values(levels) or 'none'} "
            f"among the students with responses to {sample.scale}."
        )
    remedy = f"Group the values of {group!r}, as in group='{group} > 0'."
    check_limit("levels of a DIF variable", len(levels), remedy)
    first = 0
    if reference is not None:
        indices = {format_code(level): index for index, level in enumerate(levels)}
        labels = study.codebook.get(group, Variable()).values
        for code, label in labels.items():
            if (index := indices.get(label, indices.get(format_code(code)))) is not None:
                indices = {label: index, format_code(code): index} | indices
        names = CaseInsensitiveIndex(indices, f"reference level of {group},")
        first = indices[names.find(format_code(reference))]
    order = [first, *(index for index in range(len(levels)) if index != first)]
    ranks = np.r_[np.argsort(order), -1]
    return DifGroups(group, [levels[index] for index in order], ranks[codes])


def screen_items(
    comparison: Comparison, tabulate: DifTabulator, *, purify: bool, is_anchor: Mask | None = None
) -> tuple[pd.DataFrame, Mask]:
    """Return each item's statistics, and the anchors in the score that they were matched on."""
    sample = comparison.sample
    focal_counts = sample.sum_by_item(comparison.is_focal).astype(np.intp)
    counts = {"n_reference": sample.response_counts - focal_counts, "n_focal": focal_counts}
    is_testable = np.minimum(*counts.values()) >= MIN_GROUP_RESPONSES
    if is_anchor is None:
        is_anchor = np.ones(sample.item_count, bool)
    for remaining_rounds in range(_MAX_PURIFICATION_ROUNDS * purify, -1, -1):
        table = tabulate(comparison, is_anchor)
        table["flagged"] &= is_testable
        # At least half of the items remain anchors, so that the score still measures the scale.
        removed = table["size"][table["flagged"]].nlargest(int(is_testable.sum()) // 2).index
        candidates = ~np.isin(np.arange(sample.item_count), removed)
        if not remaining_rounds or np.mean(candidates != is_anchor) < _STABLE_SHARE:
            break
        is_anchor = candidates
    table.loc[~is_testable, table.select_dtypes("float").columns] = np.nan
    table.loc[~is_testable, "ets_class"] = ""
    return pd.concat([pd.DataFrame(counts), table.drop(columns="size")], axis=1), is_anchor


def label_comparison(table: pd.DataFrame, sample: ReviewSample, level: object) -> pd.DataFrame:
    """Return the table of `screen_items` after the columns `item` and `group`."""
    labels = pd.DataFrame({"item": sample.item_names, "group": [level] * sample.item_count})
    return pd.concat([labels, table], axis=1)


def describe_screening(table: pd.DataFrame, groups: DifGroups, sample: ReviewSample) -> list[str]:
    """Return notes on the direction of the effects, the errors, and the items without a test."""
    notes = [
        f"A negative delta means that the item is harder than for {groups.variable} = "
        f"{format_code(groups.levels[0])} at the same score."
    ]
    if not sample.is_simple_random:
        notes.append(sample.estimator.description)
    if untested_count := int(table["p"].isna().sum()):
        notes.append(
            f"{untested_count:,} rows have no test: a group has under {MIN_GROUP_RESPONSES} "
            "responses or too few PSUs, or the scores do not vary among matched students."
        )
    return notes
