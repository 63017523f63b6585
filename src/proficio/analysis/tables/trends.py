"""The agencies' trend exhibit: each cycle's estimates beside the changes between cycles."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from proficio.analysis.cross_study.alignment import get_study
from proficio.analysis.cross_study.trends import Trend
from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.tables.formatting import (
    choose_decimals,
    create_marked_cell,
    describe_dropped,
    format_star_legend,
    format_stars,
    parse_error_position,
    parse_star_levels,
    validate_decimals,
)
from proficio.analysis.tables.minimums import (
    MinimumOption,
    SampleCounter,
    SampleSize,
    find_used_rows,
    format_cell_key,
    resolve_minimum,
)
from proficio.errors import ProficioError, format_values
from proficio.names import as_names, as_tuple
from proficio.options.publishing import ErrorPosition, GroupTableOptions, ModelTableOptions
from proficio.reporting.labels import Labeler, LabelOverrides
from proficio.reporting.publication_table import PublicationTable
from proficio.reporting.tables.layout import NO_VALUE, Cell, Panel, Row, TableLayout, pad_headers

# The separator in the name of a pair of cycles, as in "2015 - 2011".
_DIFFERENCE = " - "
_VALUE_COLUMNS = ["estimate", "se", "p", "n", "is_below_minimum"]


def tabulate_trend(
    trends: Trend | Mapping[str, Trend] | Sequence[Trend],
    *,
    title: str | None = None,
    labels: LabelOverrides | None = None,
    stars: Sequence[float] | float | None = ModelTableOptions.stars,
    decimals: int | None = None,
    errors: ErrorPosition | None = None,
    minimum: MinimumOption = None,
    school: str | None = None,
    suppress: bool = GroupTableOptions.suppress,
    notes: str | Sequence[str] | None = None,
) -> PublicationTable:
    """Tabulate each cycle's estimates and the changes, with standard errors and stars.

    Args:
        trends: A result of `trend`. Several with the same keys, such as the percentage in each
            group and the group's mean, are put side by side. A dict gives their headers.
        title: The caption; by default that of the last trend.
        labels: Text by variable or value; see `tabulate_models`.
        stars: A change gets one star for each of these levels that its p-value is below.
        decimals: The number of decimals. By default the standard errors get two digits.
        errors: Standard errors `beside` their estimates or `below` them. By default beside, where
            the page is wide enough.
        minimum: The smallest group that is reported; see `tabulate_groups`. A change is under the
            minimum if either of its estimates is.
        school: The variable whose values count as schools; by default the school id or the PSU.
        suppress: Show only a mark in place of an estimate under the minimum, not both.
        notes: Paragraphs that replace those on how the estimates were computed.

    Returns:
        The table, which writes `.docx`, `.tex`, `.html`, `.xlsx` and `.md`. Its tidy frame has
        `statistic`, the trends' keys and `cycle`, with `estimate, se, p, n, is_below_minimum`.

    Raises:
        ProficioError: If an argument is not a trend, the keys differ, or an option is invalid.

    Examples:
        >>> import proficio as pf
        >>> old, new = pf.Study({"score": [1, 2, 6]}), pf.Study({"score": [4, 5, 9]})
        >>> change = pf.trend({2015: pf.mean("score", old), 2019: pf.mean("score", new)})
        >>> pf.tabulate_trend(change, minimum=0).table()[["cycle", "estimate"]].round(1)
                 cycle  estimate
        0         2015       3.0
        1         2019       6.0
        2  2019 - 2015       3.0
    """
    validate_decimals(decimals)
    listed = list(trends.values() if isinstance(trends, Mapping) else as_tuple(trends))
    _validate_trends(listed)
    study, (cycle_key, *keys) = get_study(listed[0].results[-1]), listed[0].cycles.keys
    labeler, star_levels = Labeler(study, labels), parse_star_levels(stars)
    titles = [labeler.replace_names(each.cycles.title) for each in listed]
    headers = list(map(str, trends)) if isinstance(trends, Mapping) else titles
    frames = [_collect_rows(each, [cycle_key, *keys], minimum, school) for each in listed]

    columns: dict[tuple[str, ...], dict[tuple[object, ...], Cell]] = {}
    for header, frame in zip(headers, frames, strict=True):
        digits = choose_decimals(frame["se"], 2, 1) if decimals is None else decimals
        for cycle, *values, estimate, se, p, _, is_small in frame.itertuples(index=False):
            name = cycle if _DIFFERENCE not in cycle else _format_change(cycle, listed)
            column = columns.setdefault((header, name)[len(listed) == 1 :], {})
            marks = format_stars(p, star_levels)
            column[tuple(values)] = create_marked_cell(
                estimate, se, digits, stars=marks, is_small=is_small, suppress=suppress
            )
    frame = pd.concat(frames, keys=headers, names=["statistic"]).reset_index(0)
    legend = [f"Standard errors in parentheses. {format_star_legend(star_levels)}".strip()]
    if frame["is_below_minimum"].any():
        legend.append(resolve_minimum(minimum, study).format_note(has_schools=True))
    rows = _iterate_rows(list(columns.values()), keys, labeler)
    layout = TableLayout(
        title=titles[-1] if title is None else str(title),
        panels=(Panel(pad_headers(list(columns)), tuple(rows)),),
        notes=(*legend, *(_describe_method(listed) if notes is None else as_names(notes))),
        errors=parse_error_position(errors, "beside"),
        may_move_errors=errors is None,
    )
    tidy = frame[["statistic", *keys, cycle_key, *_VALUE_COLUMNS]].reset_index(drop=True)
    return PublicationTable(tidy, layout)


def _validate_trends(trends: Sequence[Trend]) -> None:
    if not trends or not all(isinstance(each, Trend) for each in trends):
        raise ProficioError(
            "trends must be a result of pf.trend, or a dict or list of them. For gaps or averages, "
            "compare or average each cycle's result, and then call pf.trend."
        )
    keys = {", ".join(each.cycles.keys[1:]).upper() or "none" for each in trends}
    if len(keys) > 1:
        raise ProficioError(f"Trends side by side need the same keys; got {format_values(keys)}.")


def _collect_rows(
    trend: Trend, keys: list[str], minimum: MinimumOption, school: str | None
) -> pd.DataFrame:
    """Return the cycles' rows and then the changes, under `keys`, of which the cycle is first."""
    trend_keys = trend.cycles.keys
    cycles, changes = trend.cycles.table(), trend.table()
    cycles["is_below_minimum"] = np.concatenate(
        [_find_small_groups(result, minimum, school) for result in trend.results]
    )
    if trend_keys[0] not in changes:
        changes[trend_keys[0]] = _DIFFERENCE.join(cycles[trend_keys[0]].unique()[::-1])
    small = set(cycles.loc[cycles["is_below_minimum"], trend_keys].itertuples(False, None))
    changes["is_below_minimum"] = [
        any((cycle, *values) in small for cycle in pair.split(_DIFFERENCE))
        for pair, *values in changes[trend_keys].itertuples(index=False)
    ]
    changes["p"] = changes.get("p_adjusted", changes["p"])
    parts = [each[trend_keys + _VALUE_COLUMNS] for each in (cycles.assign(p=np.nan), changes)]
    return pd.concat(parts, ignore_index=True).set_axis(keys + _VALUE_COLUMNS, axis=1)


def _find_small_groups(result: Estimates, option: MinimumOption, school: str | None) -> list[bool]:
    """Mark each row of `result` whose group is under the reporting minimum."""
    request = result.sources[0].request
    minimum = resolve_minimum(option, request.study)
    counter = SampleCounter(request.study, school, counts_psus=minimum.schools > 0)
    sizes = counter.count_cells(find_used_rows(request), request.by)
    groups = result.rows[list(result.by)].to_numpy(object).tolist()
    return [
        minimum.is_violated(sizes.get(format_cell_key(group), SampleSize(n, np.nan)))
        for group, n in zip(groups, result.rows["n"], strict=True)
    ]


def _format_change(pair: str, trends: Sequence[Trend]) -> str:
    later, earlier = pair.split(_DIFFERENCE)
    return "Change" if all(len(t.results) == 2 for t in trends) else f"{earlier} to {later}"


def _iterate_rows(
    columns: Sequence[Mapping[tuple[object, ...], Cell]], keys: Sequence[str], labeler: Labeler
) -> Iterator[Row]:
    """Yield a row for each value of the last key, under a heading for the keys before it."""
    row_keys = list(dict.fromkeys(values for column in columns for values in column))
    heading_order = {each: k for k, each in enumerate(dict.fromkeys(v[:-1] for v in row_keys))}
    row_keys.sort(key=lambda values: heading_order[values[:-1]])
    for heading, group in groupby(row_keys, lambda values: values[:-1]):
        if heading:
            texts = map(labeler.format_key, keys[:-1], heading, strict=True)
            yield Row(", ".join(texts), kind="heading")
        for values in group:
            label = labeler.format_key(keys[-1], values[-1]) if keys else "All"
            cells = tuple(column.get(values, Cell(NO_VALUE)) for column in columns)
            yield Row(label, cells, is_indented=bool(heading))


def _describe_method(trends: Sequence[Trend]) -> list[str]:
    paragraph = " ".join(dict.fromkeys(note for each in trends for note in each.notes))
    dropped = (line for each in trends for line in describe_dropped(each.dropped))
    return [paragraph, *dict.fromkeys(dropped)]
