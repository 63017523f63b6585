"""The table of a review: one row for each item, with its flags and its main statistics."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.codebook import format_code
from proficio.data.rater_design import RATER
from proficio.review.distractors import WRONG_KEY
from proficio.review.evidence import ReviewEvidence
from proficio.review.flags import FLAG_RULES, tabulate_flags
from proficio.review.result import SIGNIFICANCE_LEVEL

_FIT_COLUMNS = ["s_x2", "df", "p", "rmsd", "infit", "outfit", "infit_z", "outfit_z"]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReviewSummary:
    """A finished review.

    Attributes:
        evidence: The diagnostics.
        flags: One row for each item and flag.
        items: One row for each item, the worst first.
        findings: Sentences on the scale as a whole.
        notes: How the statistics were computed, and what was left out.
    """

    evidence: ReviewEvidence
    flags: pd.DataFrame
    items: pd.DataFrame
    findings: list[str]
    notes: list[str]


def summarize_evidence(evidence: ReviewEvidence) -> ReviewSummary:
    """Flag the items, and sort them by their flags."""
    flags, sample = tabulate_flags(evidence), evidence.sample
    notes = [note for screening in evidence.screenings for note in screening.notes]
    if not evidence.screenings:
        notes.append("No item was screened for DIF. Name a variable with group= or --group.")
    if RATER in sample.responses.item_index.version_table:
        notes.append("Each item here is one rater's. pf.review_raters reviews raters and criteria.")
    if unanswered_count := np.count_nonzero(sample.response_counts == 0):
        notes.append(f"{unanswered_count:,} items have no responses.")
    model_notes = [*evidence.model.sample.list_notes(), *evidence.dimensionality.notes[1:]]
    return ReviewSummary(
        evidence=evidence,
        flags=flags,
        items=_tabulate_items(evidence, flags),
        findings=_list_findings(evidence),
        notes=list(dict.fromkeys([*notes, *model_notes])),
    )


def _tabulate_items(evidence: ReviewEvidence, flags: pd.DataFrame) -> pd.DataFrame:
    sample, options = evidence.sample, evidence.options
    names = pd.Index(sample.item_names, name="item")
    flag_names: dict[str, dict[str, None]] = {name: {} for name in names}
    reasons: dict[str, list[str]] = {name: [] for name in names}
    for item, flag, reason in zip(flags["item"], flags["flag"], flags["reason"], strict=True):
        flag_names[item][flag] = None
        reasons[item].append(reason)
    answers = options.table[options.is_answer]
    table = pd.DataFrame(
        {
            "flagged": [bool(each) for each in flag_names.values()],
            "severity": flags.groupby("item")["severity"].max().reindex(names, fill_value=0),
            "flags": ["; ".join(each) for each in flag_names.values()],
            "reasons": [" ".join(each) for each in reasons.values()],
            "key": _join_options(answers[answers["is_key"]]).reindex(names),
            "suggested_key": _join_options(answers[answers["flag"] == WRONG_KEY]).reindex(names),
            "n": sample.response_counts,
            "facility": sample.average_by_item(sample.scores) / sample.max_scores,
            "item_rest": options.item_rest,
        },
        names,
    )
    statistics = evidence.parameters.join(evidence.item_fit[_FIT_COLUMNS]).set_axis(names)
    table = table.join([statistics, _find_largest_q3(evidence.pairs).reindex(names)])
    if evidence.screenings:
        table = table.join(_find_largest_dif(evidence))
    # Each flag outweighs all milder ones together. Among equals, the lower slope comes first.
    flag_weights = {name: 0.5**rank for rank, name in enumerate(FLAG_RULES)}
    priorities = [sum(map(flag_weights.__getitem__, each)) for each in flag_names.values()]
    tie_breakers = np.where(table["flagged"], np.nan_to_num(options.item_rest), 0)
    return table.iloc[np.lexsort((tie_breakers, -np.array(priorities)))].reset_index()


def _join_options(options: pd.DataFrame) -> pd.Series:
    """Return each item's options as a key table spells several."""
    joined: dict[str, str] = {}
    for item, option in zip(options["item"], options["option"], strict=True):
        joined[item] = f"{joined[item]}|{option}" if item in joined else option
    return pd.Series(joined, dtype="str")


def _find_largest_q3(pairs: pd.DataFrame) -> pd.DataFrame:
    """Return each item's largest `q3` among the tested pairs, and the other item as `q3_item`."""
    pairs = pairs[pairs["p"].notna()]
    both_orders = pd.DataFrame(
        {
            "item": pd.concat([pairs["item_x"], pairs["item_y"]]),
            "q3": pd.concat([pairs["q3"], pairs["q3"]]),
            "q3_item": pd.concat([pairs["item_y"], pairs["item_x"]]),
        }
    )
    return both_orders.sort_values("q3", ascending=False).drop_duplicates("item").set_index("item")


def _find_largest_dif(evidence: ReviewEvidence) -> pd.DataFrame:
    """Return the `delta`, `ets_class` and `dif_group` of each item's worst comparison."""
    table = pd.concat([screening.table for screening in evidence.screenings], ignore_index=True)
    table = table[table["ets_class"] != ""].assign(size=table["delta"].abs())
    table = table.sort_values(["ets_class", "size"], ascending=False).drop_duplicates("item")
    levels = zip(table["variable"], table["group"], strict=True)
    table["dif_group"] = [f"{variable} = {format_code(level)}" for variable, level in levels]
    return table.set_index("item")[["delta", "ets_class", "dif_group"]]


def _list_findings(evidence: ReviewEvidence) -> list[str]:
    person_p, pairs = evidence.person_p[~np.isnan(evidence.person_p)], evidence.pairs
    findings = [
        evidence.dimensionality.notes[0],
        f"{pairs['flagged'].sum():,} of {len(pairs):,} pairs of items are locally dependent.",
    ]
    if len(person_p):
        findings.append(
            f"{(person_p < SIGNIFICANCE_LEVEL).mean():.1%} of the students have an improbable "
            f"pattern of responses. About {SIGNIFICANCE_LEVEL:.0%} would by chance."
        )
    return findings
