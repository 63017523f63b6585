"""The change in a statistic between cycles, with the error of the link between their scales."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from proficio.analysis.cross_study.alignment import align_cuts, align_names, get_study
from proficio.analysis.cross_study.combination import ResultCollection, combine, index_results
from proficio.analysis.cross_study.cycles import find_cycle, find_renamed_variables
from proficio.analysis.cross_study.link_errors import (
    CycleResult,
    LinkError,
    compute_link_deviations,
    locate_rows,
)
from proficio.analysis.engine.contrasts import find_key, format_labels
from proficio.analysis.engine.estimates import Estimates, convert_estimates
from proficio.analysis.engine.replay import record_call
from proficio.codebook import format_code
from proficio.errors import ProficioError, format_values
from proficio.options.analysis import CyclePairs, TrendOptions
from proficio.options.choices import parse_choice
from proficio.options.publishing import FigureKind, FigureOptions
from proficio.reporting.labels import Labeler, LabelOverrides
lazy from proficio.reporting.figures.trend_lines import plot_trend_lines

type LinkErrorsByPair = Mapping[tuple[Any, Any], LinkError]

_DOORSTEP_NOTE = (
    "PIAAC cycle 2 includes adults who had only the doorstep interview, and cycle 1 has no scores "
    "for such adults. To compare the same population, leave out those with DOORSTEP == 1."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Trend(Estimates):
    """Changes between cycles, as `trend` returns them.

    Attributes:
        cycles: Each cycle's own estimates under the matched names, with the cycle as the first key.
        results: The same estimates as one result for each cycle, under that cycle's own names.

    Examples:
        >>> import proficio as pf
        >>> old, new = pf.Study({"score": [1, 2, 6]}), pf.Study({"score": [4, 5, 9]})
        >>> change = pf.trend({2015: pf.mean("score", old), 2019: pf.mean("score", new)})
        >>> change.cycles.table()[["cycle", "estimate"]].round(1)
          cycle  estimate
        0  2015       3.0
        1  2019       6.0
    """

    cycles: Estimates
    results: tuple[Estimates, ...]

    def plot(
        self,
        kind: FigureKind | None = None,
        *,
        title: str | None = None,
        labels: LabelOverrides | None = None,
        color: str | None = None,
        align: str | float | None = None,
        sort: bool = FigureOptions.sort,
        highlight: str | Sequence[str] | None = None,
    ) -> Figure:
        """Plot each cycle's estimates and their intervals as a line chart.

        Args:
            kind: `intervals` or `ranking` plots the changes instead, as `Estimates.plot` does.
            title: The title. An empty text omits it.
            labels: Text by variable or value; see `tabulate_models`.
            color: As in `Estimates.plot`. This and the next options plot the changes too.
            align: As in `Estimates.plot`.
            sort: As in `Estimates.plot`.
            highlight: As in `Estimates.plot`.

        Returns:
            A matplotlib figure, with a line for each group.

        Raises:
            ProficioError: If there are too many lines for one figure.
        """
        options: dict[str, Any] = {
            "color": color,
            "align": align,
            "sort": sort,
            "highlight": highlight,
        }
        if kind or any(options.values()):
            return super().plot(kind, title=title, labels=labels, **options)
        cycle_key, *keys = self.cycles.keys
        labeler = Labeler(self.sources[-1].request.study, labels)
        title = labeler.replace_names(self.cycles.title) if title is None else title
        return plot_trend_lines(self.cycles.table(), cycle_key, keys, title, labeler)


@record_call
def trend(
    earlier: Estimates | ResultCollection,
    later: Estimates | None = None,
    *more: Estimates | LinkError,
    link_error: LinkError | LinkErrorsByPair | None = None,
    pairs: CyclePairs = TrendOptions.pairs,
    rename: Mapping[str, str] | None = None,
) -> Trend:
    """Estimate the change between cycles, wherever both have an estimate.

    Renamed variables and reworded labels are matched, and the notes list each match.

    Args:
        earlier: A result from the first cycle; or those of all cycles, in a list or a dict by year.
        later: The same statistic of the same scale from the next cycle.
        *more: The results of further cycles. A last value that is not a result is `link_error`.
        link_error: The standard error of the link between two cycles, in score points. By default
            it is the published one for PISA and PIAAC, and otherwise 0. Each estimate gets the
            error that a shift of the scale by this amount causes in it. A mapping has one for each
            scale, for each value of a key (in percentage points for levels), or for some pairs of
            cycles, as in `{(2009, 2012): 2.6}`.
        pairs: Which cycles to compare: `all` pairs, the `last` with each other one, or
            `consecutive` ones.
        rename: The last cycle's name for a variable of an earlier one, as `{old: new}`. It states
            that they are the same question, whatever their descriptions.

    Returns:
        The later estimates minus the earlier. More than two cycles add the key `cycle`, and a link
        error adds the column `linking_var`.

    Raises:
        ProficioError: If the results differ in their statistic, scale or metric, or have no row in
            common; if a name stands for different questions, or a factor has different reference
            levels; or if `link_error` is invalid, or is needed and not published.

    Examples:
        >>> import proficio as pf
        >>> earlier = pf.mean("score", pf.Study({"score": [480, 500, 520]}))
        >>> later = pf.mean("score", pf.Study({"score": [495, 510, 525]}))
        >>> change = pf.trend(earlier, later, link_error=3)
        >>> change.table()[["estimate", "se", "linking_var"]].round(1)
           estimate    se  linking_var
        0      10.0  14.7          9.0
    """
    arguments = [earlier] if later is None and not more else [earlier, later, *more]
    results_by_label, link_error = _parse_arguments(arguments, link_error)
    cycles, notes = _align_results(results_by_label, rename or {})
    last = cycles[-1].aligned
    key = "cycle_of_trend" if find_key(last.keys, "cycle") else "cycle"
    combined = combine({each.label: each.aligned for each in cycles}, key)
    for first, second in pairwise(cycles):
        _check_same_metric(first.aligned, second.aligned)
    notes += _describe_unmatched(combined, cycles)

    cycle_pairs = _select_pairs(cycles, parse_choice("pairs", pairs, CyclePairs))
    errors = _get_pair_errors(link_error, cycle_pairs)
    change, link_notes = _compute_changes(combined, cycle_pairs, errors)
    has_cycle_key = len(cycles) > 2
    return convert_estimates(
        change,
        Trend,
        title=f"{last.title}: change",
        by=(*combined.by[1:], *[key] * has_cycle_key),
        rows=change.rows.drop(columns=["covariance", *[key] * (not has_cycle_key)]),
        notes=tuple(dict.fromkeys((*change.notes, *link_notes, *notes))),
        compared_keys=(*combined.compared_keys, *[key] * has_cycle_key),
        cycles=replace(combined, title=last.title),
        results=tuple(each.original for each in cycles),
    )


def _parse_arguments(arguments: Sequence[Any], link_error: Any) -> tuple[dict[str, Estimates], Any]:
    """Return the results by the label of their cycle, and the link error."""
    if len(arguments) > 2 and link_error is None and not isinstance(arguments[-1], Estimates):
        *arguments, link_error = arguments
    collection = arguments[0] if len(arguments) == 1 else arguments
    results = index_results([collection] if isinstance(collection, Estimates) else collection)
    if len(results) < 2:
        raise ProficioError("A trend needs results from at least two cycles; got one.")
    labels: list[Hashable] = list(results)
    if not isinstance(collection, Mapping):
        names = [get_study(result).name for result in results.values()]
        years = [" ".join(re.findall(r"\b(?:19|20)\d\d\b|cycle \d", name)) for name in names]
        default = ["earlier", "later"] if len(results) == 2 else labels
        candidates = (each for each in (years, names) if all(each) and len(set(each)) == len(each))
        labels = list(next(candidates, default))
    # A difference is labelled "later - earlier", so a label cannot hold that separator.
    texts = [format_code(label).replace(" - ", "-") for label in labels]
    if len(set(texts)) < len(texts):
        raise ProficioError(f"The cycles need distinct names; got {format_values(texts)}.")
    return dict(zip(texts, results.values(), strict=True)), link_error


def _align_results(
    results: Mapping[str, Estimates], rename: Mapping[str, str]
) -> tuple[list[CycleResult], list[str]]:
    """Give every result the levels, keys and labels of the last."""
    originals, notes = align_cuts(list(results.values()))
    agency_cycles = [find_cycle(get_study(result), label) for label, result in results.items()]
    cycles = []
    for label, cycle, original in zip(results, agency_cycles, originals, strict=True):
        renamed = find_renamed_variables(cycle, agency_cycles[-1])
        variables = get_study(original).variables
        renamed |= {new.upper(): old for old, new in rename.items() if old in variables}
        aligned, match_notes = align_names(original, originals[-1], renamed)
        cycles.append(CycleResult(label, cycle, original, aligned))
        notes += match_notes
    if len(set(agency_cycles)) > 1 and any(map(_has_doorstep_interviews, originals)):
        notes.append(_DOORSTEP_NOTE)
    return cycles, notes


def _has_doorstep_interviews(result: Estimates) -> bool:
    study = get_study(result)
    return "DOORSTEP" in study.variables and bool(study.column("DOORSTEP").isin([1, "Yes"]).any())


def _describe_unmatched(combined: Estimates, cycles: Sequence[CycleResult]) -> list[str]:
    keys = combined.keys[1:]
    if not keys:
        return []
    is_matched = combined.rows.duplicated(keys, keep=False)
    if not is_matched.any():
        first, last = cycles[0].aligned, cycles[-1].aligned
        raise ProficioError(
            f"The results share no row: one has {format_values(first.labels, 4)} and the other "
            f"{format_values(last.labels, 4)}. Match them with result.relabel({{old: new}}), or "
            "give both studies the same categories with study.recode."
        )
    unmatched = format_labels(combined.rows.loc[~is_matched, keys], " ")
    return [f"In one study only: {format_values(unmatched)}."] if unmatched else []


def _select_pairs(
    cycles: Sequence[CycleResult], pairs: CyclePairs
) -> list[tuple[CycleResult, CycleResult]]:
    if pairs == "last":
        return [(earlier, cycles[-1]) for earlier in cycles[:-1]]
    return list(combinations(cycles, 2) if pairs == "all" else pairwise(cycles))


def _get_pair_errors(
    link_error: Any, pairs: Sequence[tuple[CycleResult, CycleResult]]
) -> list[LinkError | None]:
    """Return the user's link error for each pair, or None where the published one applies."""
    if not (isinstance(link_error, Mapping) and any(isinstance(key, tuple) for key in link_error)):
        return [link_error] * len(pairs)
    labels = [frozenset((earlier.label, later.label)) for earlier, later in pairs]
    errors = {}
    for key, error in link_error.items():
        pair = frozenset(map(format_code, key if isinstance(key, tuple) else [key]))
        if pair not in labels:
            known = (f"({earlier.label}, {later.label})" for earlier, later in pairs)
            raise ProficioError(
                f"link_error names {key!r}, but the pairs of cycles are {format_values(known)}."
            )
        errors[pair] = error
    return [errors.get(pair) for pair in labels]


def _compute_changes(
    combined: Estimates,
    pairs: Sequence[tuple[CycleResult, CycleResult]],
    link_errors: Sequence[LinkError | None],
) -> tuple[Estimates, list[str]]:
    """Return the difference of each pair with its link error, and notes on those errors.

    The links of different pairs or scales are independent, and all rows of one link share it.
    """
    key, *keys = combined.keys
    labels = [f"{later.label} - {earlier.label}" for earlier, later in pairs]
    change = combined.compare(on=key)
    selected = np.flatnonzero(change.rows[key].isin(labels))
    if not len(selected):
        raise ProficioError(f"No row has estimates for {format_values(labels)}.")
    rows, pooled = change.rows.iloc[selected].reset_index(drop=True), change.pooled
    pooled = pooled if len(selected) == len(pooled) else pooled.select_estimates(selected)
    notes, has_error, is_linked = [], np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    for (earlier, later), label, link_error in zip(pairs, labels, link_errors, strict=True):
        in_pair = (rows[key] == label).to_numpy()
        if not in_pair.any():
            continue
        pair_keys = rows.loc[in_pair, keys]
        later_rows = locate_rows(
            pair_keys, combined.rows.loc[combined.rows[key] == later.label, keys]
        )
        deviations, pair_notes = compute_link_deviations(
            earlier, later, pair_keys, later_rows, link_error
        )
        notes += pair_notes
        for deviation in deviations:
            errors = np.zeros(len(rows))
            errors[in_pair] = deviation
            pooled = pooled.add_linking_error(errors)
            has_error |= errors != 0
            is_linked |= in_pair
    if (is_linked & ~has_error).any():
        notes.append(
            "The link error is left out of estimates that a shift of the scale does not move, such "
            "as gaps, slopes and SDs."
        )
    elif has_error.any() and not notes:
        notes.append("Includes the link error.")
    return replace(change, rows=rows, pooled=pooled), notes


def _check_same_metric(earlier: Estimates, later: Estimates) -> None:
    """Pair the scales by name, and then in order. A pair without metrics must share its name."""
    old_metrics = {scale.casefold(): metric for scale, metric in earlier.metrics.items()}
    new_metrics = {scale.casefold(): metric for scale, metric in later.metrics.items()}
    pairs = [(scale, scale) for scale in old_metrics if scale in new_metrics]
    # With the key `variable`, scales that only one result has give unmatched rows instead.
    if "variable" not in earlier.statistic_keys:
        if len(old_metrics) != len(new_metrics):
            raise ProficioError(
                "A trend needs the same scales in both results; got "
                f"{format_values(old_metrics) or 'none'} and "
                f"{format_values(new_metrics) or 'none'}."
            )
        old_scales = [scale for scale in old_metrics if scale not in new_metrics]
        new_scales = [scale for scale in new_metrics if scale not in old_metrics]
        pairs += zip(old_scales, new_scales, strict=True)
    for old_scale, new_scale in pairs:
        old_metric, new_metric = old_metrics[old_scale], new_metrics[new_scale]
        if old_metric and new_metric:
            if old_metric != new_metric:
                raise ProficioError(
                    f"A trend needs one metric, but the earlier result is on {old_metric!r} and "
                    f"the later on {new_metric!r}. Compare the same scale of the same assessment, "
                    "or link the two calibrations with pf.link."
                )
        elif old_scale != new_scale:
            raise ProficioError(
                f"A trend needs one scale, but the results are of {old_scale!r} and "
                f"{new_scale!r}. If they are the same scale, give it one name in plausible=."
            )
