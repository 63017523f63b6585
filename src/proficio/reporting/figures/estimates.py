"""The kinds and options of `Estimates.plot`: the selection, order and labels of the rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from proficio.codebook import format_code
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.names import CaseInsensitiveIndex
from proficio.options.choices import parse_choice
from proficio.options.publishing import FigureKind, FigureOptions
from proficio.reporting.figures.rows import HEADING, IS_HIGHLIGHTED
from proficio.reporting.figures.statistics import (
    SIGNIFICANCE_LEVEL,
    UNTESTED,
    SeriesKey,
    plot_curves,
    plot_intervals,
    plot_level_shares,
    plot_percentile_bands,
    plot_ranking,
)
from proficio.reporting.figures.style import COLORS
from proficio.reporting.labels import Labeler, LabelOverrides, is_slope_term
lazy from proficio.reporting.figures.sources import EstimatesSource

_MODEL_TITLE = re.compile(r"(.*?): (.+?) ~ .*?( by .*|: .*|$)")
_MIN_CURVE_POINTS = 3
_SORT_VALUE = "(sort value)"


@dataclass(frozen=True, kw_only=True)
class FigureData:
    """A result's rows, before the options of a figure apply.

    Attributes:
        table: The `keys`, with `estimate`, `ci_low`, `ci_high`, and `p` if `has_tests`.
        keys: The columns that identify a row.
        by: The first `keys`, which are grouping variables.
        title: The default title, with the variables' names.
        quantity: What the axis shows.
        has_tests: Whether there is a value that means no effect.
        is_ratio: Whether that value is 1.
        labeler: The labels.
    """

    table: pd.DataFrame
    keys: Sequence[str]
    by: Sequence[str] = ()
    title: str
    quantity: str = "Estimate"
    has_tests: bool = False
    is_ratio: bool = False
    labeler: Labeler


def plot_estimates(
    result: EstimatesSource, study: Study, options: FigureOptions, labels: LabelOverrides | None
) -> Figure:
    """Draw the figure that `options` describe. `study` supplies the labels."""
    kind = options.kind and parse_choice("kind", options.kind, FigureKind)
    if kind == "odds_ratios":
        if not hasattr(result, "odds_ratios"):
            raise ProficioError("kind='odds_ratios' needs a logistic regression.")
        return plot_ratios(
            result, result.odds_ratios().table(), study, options, labels, "odds ratios"
        )
    data = _collect_data(result, result.table(), Labeler(study, labels))
    has_bands = result.kind == "percentiles" and data.table["percentile"].nunique() > 1
    natural_kind = "levels" if result.kind == "levels" else "percentiles" if has_bands else None
    if kind in ("levels", "percentiles") and kind != natural_kind:
        raise ProficioError(f"kind={kind!r} needs a result of pf.{kind} with several {kind}.")
    if options.align is not None and (natural_kind != "levels" or kind == "intervals"):
        raise ProficioError("align= applies to the stacked bars of pf.levels.")
    if kind == "ranking":
        options = replace(options, sort=True)
    if natural_kind and kind != "intervals":
        return _plot_bars(data, natural_kind, options)
    if (
        kind == "ranking"
        and len(ranked_keys := _list_varying_keys(data)) == 1
        and not data.has_tests
    ):
        return _plot_against_average(result, data, ranked_keys[0], options)
    return plot_labeled_intervals(data, options)


def plot_ratios(
    result: EstimatesSource,
    table: pd.DataFrame,
    study: Study,
    options: FigureOptions,
    labels: LabelOverrides | None,
    ratio_name: str,
) -> Figure:
    """Draw `table`, the exponentiated coefficients of `result`, on a logarithmic axis."""
    data = _collect_data(result, table, Labeler(study, labels))
    quantity = ratio_name.capitalize().removesuffix("s")
    return plot_labeled_intervals(replace(data, quantity=quantity, is_ratio=True), options)


def plot_labeled_intervals(data: FigureData, options: FigureOptions) -> Figure:
    """Draw intervals, with colours for one key and headings for another or for a factor."""
    color = _choose_color_key(data, options.color)
    row_keys = [key for key in _list_varying_keys(data) if key != color]
    row_keys = row_keys or [key for key in data.keys if key != color][-1:]
    table = _sort_rows(data, row_keys, options, data.table["estimate"])
    table, label_keys = _label_rows(table, row_keys, data.labeler)
    series = None
    if color:
        table[color] = [data.labeler.format_value(color, value) for value in table[color]]
        if color in data.by:
            series = SeriesKey(color, data.labeler.format_variable(color))
        else:
            table[color] = [
                data.labeler.format_key(color, v) for v in data.table[color][table.index]
            ]
            series = SeriesKey(color, data.labeler.find_label(color) or "")
    constants = _describe_constants(data, [*row_keys, color or ""])
    title = data.title if options.title is None else options.title
    if _is_curve(data, row_keys, options):
        table[row_keys] = data.table[row_keys]
        x_label = data.labeler.format_variable(row_keys[0])
        return plot_curves(
            table,
            row_keys[0],
            title,
            x_label=x_label,
            series=series,
            quantity=data.quantity + constants,
        )
    return plot_intervals(
        table,
        label_keys,
        title,
        zero=data.has_tests,
        series=series,
        quantity=data.quantity + constants,
        is_ratio=data.is_ratio,
    )


def _is_curve(data: FigureData, row_keys: Sequence[str], options: FigureOptions) -> bool:
    """Return whether the rows are predictions at several values of one numeric variable."""
    if options.kind or options.sort or options.highlight or data.has_tests or len(row_keys) != 1:
        return False
    column = data.table[row_keys[0]]
    is_numeric = row_keys[0] not in data.by and column.dtype.kind in "if"
    return is_numeric and data.quantity != "Percent" and column.nunique() >= _MIN_CURVE_POINTS


def _collect_data(result: EstimatesSource, table: pd.DataFrame, labeler: Labeler) -> FigureData:
    quantity = result.statistic.removesuffix(" of")
    if "term" in result.keys:
        is_slope = table["term"].map(is_slope_term) & ~table["term"].isin(
            getattr(result, "thresholds", ())
        )
        table, quantity = table[is_slope] if is_slope.any() else table, "Estimate"
        if hasattr(result, "family"):
            quantity = "Coefficient"
    if result.kind in ("percent", "levels"):
        quantity = "Percent"
    elif result.has_tests and "term" not in result.keys and result.kind != "correlation":
        quantity = "Difference"
    return FigureData(
        table=table.reset_index(drop=True),
        keys=result.keys,
        by=result.by,
        title=_label_title(result.title, labeler),
        quantity=quantity,
        has_tests=result.has_tests,
        labeler=labeler,
    )


def _label_title(title: str, labeler: Labeler) -> str:
    """Replace the variables' names by labels, and a formula by its outcome."""
    if model := _MODEL_TITLE.fullmatch(title):
        return f"{model[1]}: {labeler.format_variable(model[2])}{labeler.replace_names(model[3])}"
    return labeler.replace_names(title)


def _plot_bars(data: FigureData, kind: str, options: FigureOptions) -> Figure:
    if options.color:
        raise ProficioError(
            f"The colours of this figure show the {kind}; got color={options.color!r}."
        )
    column, table, align = data.keys[-1], data.table, None
    row_keys = [key for key in _list_varying_keys(data) if key != column] or list(data.keys[:-1])
    sort_values = table["estimate"]
    if kind == "levels":
        levels = table[column].dropna().unique().tolist()
        align = None if options.align is None else _find_level(options.align, levels)
        sort_values = sort_values * table[column].isin(levels[levels.index(align or levels[1]) :])
    table, label_keys = _label_rows(
        _sort_rows(data, row_keys, options, sort_values), row_keys, data.labeler
    )
    title = data.title if options.title is None else options.title
    if kind == "percentiles":
        return plot_percentile_bands(table, label_keys, title)
    names = {level: data.labeler.format_value(column, level) for level in levels}
    return plot_level_shares(
        table.assign(level=table[column].map(names)), label_keys, title, names.get(align)
    )


def _plot_against_average(
    result: EstimatesSource, data: FigureData, key: str, options: FigureOptions
) -> Figure:
    if options.color:
        raise ProficioError(f"color={options.color!r} needs a second key with several values.")
    differences = result.compare(on=key, against="average").table()
    is_significant = differences["p"] < SIGNIFICANCE_LEVEL
    sides = np.sign(differences["estimate"]).where(is_significant, 0)
    sides = sides.mask(differences["p"].isna(), UNTESTED).to_numpy()
    data = replace(data, table=data.table.assign(side=sides))
    table, label_keys = _label_rows(
        _sort_rows(data, [key], options, data.table["estimate"]), [key], data.labeler
    )
    return plot_ranking(
        table,
        label_keys,
        data.title if options.title is None else options.title,
        average=float(data.table["estimate"].mean()),
        quantity=data.quantity + _describe_constants(data, [key]),
    )


def _list_varying_keys(data: FigureData) -> list[str]:
    return [key for key in data.keys if data.table[key].nunique(dropna=False) > 1]


def _describe_constants(data: FigureData, plotted_keys: Sequence[str]) -> str:
    """Return the values of the keys that neither rows nor colours show, in parentheses."""
    first_row = data.table.iloc[0]
    labels = [data.labeler.format_key(k, first_row[k]) for k in data.keys if k not in plotted_keys]
    return f" ({', '.join(labels)})" if labels else ""


def _choose_color_key(data: FigureData, name: str | None) -> str | None:
    """Return the named key, or by default the second group or smaller key, if it is small."""
    counts = {key: data.table[key].nunique() for key in data.keys}
    if name:
        key = CaseInsensitiveIndex(data.keys, "key").find(name)
        if counts[key] > len(COLORS):
            raise ProficioError(
                f"color={name!r} has {counts[key]} values; the limit is {len(COLORS)}."
            )
        return key
    varying = _list_varying_keys(data)
    if name is not None or len(varying) < 2:
        return None
    groups = [key for key in varying if key in data.by]
    others = [key for key in reversed(varying) if key != "term"]
    key = groups[-1] if len(groups) > 1 else min(others, key=counts.__getitem__)
    return key if counts[key] <= len(COLORS) else None


def _sort_rows(
    data: FigureData, row_keys: Sequence[str], options: FigureOptions, sort_values: pd.Series
) -> pd.DataFrame:
    """Mark the highlighted rows. If requested, sort by the first key's mean of `sort_values`."""
    table = data.table.assign(**{IS_HIGHLIGHTED: False})
    for name in options.highlight:
        names = {
            key: {
                value: {
                    format_code(value).casefold(),
                    data.labeler.format_key(key, value).casefold(),
                }
                for value in table[key].unique()
            }
            for key in row_keys
        }
        is_named = np.zeros(len(table), bool)
        for key, spellings in names.items():
            is_named |= table[key].isin([v for v in spellings if name.casefold() in spellings[v]])
        if not is_named.any():
            known = format_values(value for spellings in names.values() for value in spellings)
            raise ProficioError(f"highlight={name!r} is not among the figure's rows: {known}.")
        table[IS_HIGHLIGHTED] |= is_named
    if not (options.sort and row_keys):
        return table
    table[_SORT_VALUE] = sort_values.groupby(table[row_keys[0]], dropna=False).transform("mean")
    return table.sort_values(_SORT_VALUE, ascending=False, kind="stable")


def _label_rows(
    table: pd.DataFrame, row_keys: Sequence[str], labeler: Labeler
) -> tuple[pd.DataFrame, list[str]]:
    """Replace the keys' values by labels. Return the table, and the keys that are not headings."""
    labeled = table.copy()
    for key in row_keys:
        labels = labeler.format_keys(key, table[key].dropna().unique())
        labeled[key] = table[key].astype(object).map(labels)
    if len(row_keys) > 1:
        return labeled.assign(**{HEADING: labeled[row_keys[0]]}), list(row_keys[1:])
    if list(row_keys) == ["term"]:
        labeled[HEADING], labeled["term"] = _split_factor_labels(
            table["term"], labeled["term"], labeler
        )
    elif row_keys and _has_plain_values(table[row_keys[0]], labeler):
        key = row_keys[0]
        labeled[key] = table[key].map(labeler.format_values(key, table[key].unique()))
        labeled[HEADING] = labeler.format_variable(key)
    return labeled, list(row_keys)


def _has_plain_values(column: pd.Series, labeler: Labeler) -> bool:
    """Return whether a key's values are numbers or booleans without labels."""
    return not any(labeler.find_value_label(str(column.name), value) for value in column.unique())


def _split_factor_labels(
    terms: pd.Series, labels: pd.Series, labeler: Labeler
) -> tuple[list[str], list[str]]:
    """Return a heading and a label for each term. The levels of a factor share a heading."""
    factors = [labeler.parse_term(term).factors for term in terms]
    main_effects = [each[0] if len(each) == 1 and each[0].level else None for each in factors]
    headings, row_labels = [], []
    for term, label, factor in zip(terms, labels, main_effects, strict=True):
        levels = {
            e.level for e in main_effects if e and factor and e.expression == factor.expression
        }
        if factor is None or labeler.get_override(term):
            headings.append("")
            row_labels.append(label)
            continue
        reference = (
            labeler.find_reference(factor.expression, levels) if factor.has_reference else None
        )
        suffix = f" (ref. {reference})" if reference else ""
        is_alone = len(levels) == 1
        headings.append("" if is_alone else labeler.format_variable(factor.expression) + suffix)
        row_labels.append(
            label + suffix if is_alone else labeler.format_value(factor.expression, factor.level)
        )
    return headings, row_labels


def _find_level(name: object, levels: Sequence[str]) -> str:
    """Return the level that `name` spells, with or without the word "level"."""

    def normalize_level(text: object) -> str:
        return format_code(text).casefold().removeprefix("level").strip()

    if match := [level for level in levels[1:] if normalize_level(level) == normalize_level(name)]:
        return match[0]
    raise ProficioError(f"align must be one of {format_values(levels[1:], 12)}; got {name!r}.")
