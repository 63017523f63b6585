"""The kinds of figure of `Calibration.plot`. Keyword-only parameters are the user's options."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from proficio.errors import ProficioError, validate_choice
from proficio.irt.item_columns import is_group_specific
from proficio.irt.item_index import format_level
from proficio.irt.probabilities import (
    ItemParameters,
    compute_item_information,
    compute_probabilities,
)
from proficio.irt.scales import get_reporting_constants
from proficio.names import CaseInsensitiveIndex, as_names
from proficio.numerics.arrays import Floats
from proficio.reporting.figures.fit import (
    FIT_FIGURES,
    FigureFunctions,
    find_scale,
    get_figure_function,
    plot_fit,
)
from proficio.reporting.figures.item_plots import (
    plot_information,
    plot_item_curves,
    plot_item_fit,
    plot_wright_map,
)
from proficio.reporting.figures.sources import CalibrationSource, FitSource, PosteriorSource
from proficio.reporting.figures.statistics import plot_intervals

# One name, several, or None for all.
type _Selection = str | Sequence[str] | None

_DEFAULT_PANEL_COUNT = 12
# Information is drawn at these distances from the population mean, in SDs.
_INFORMATION_POINTS = np.linspace(-4, 4, 201)
_THRESHOLD_POINT_COUNT = 801


@dataclass(frozen=True)
class _FigureContext:
    calibration: CalibrationSource
    posteriors: PosteriorSource
    dif_variable: str | None
    rmsd_threshold: float


def plot_calibration(
    calibration: CalibrationSource,
    posteriors: PosteriorSource,
    kind: str,
    options: Mapping[str, object],
    *,
    dif_variable: str | None,
    rmsd_threshold: float,
) -> Figure:
    """Draw the figure `kind`, a key of `CALIBRATION_FIGURES` or of `FIT_FIGURES`.

    Args:
        calibration: The calibration.
        posteriors: Its population's posteriors.
        kind: The kind of figure.
        options: The user's options for that kind.
        dif_variable: The calibration's `dif=`.
        rmsd_threshold: The calibration's `threshold=`.
    """
    kind = validate_choice("The kind of figure", kind, [*CALIBRATION_FIGURES, *FIT_FIGURES])
    if kind in FIT_FIGURES:
        return plot_fit(calibration.population, posteriors, kind, options)
    context = _FigureContext(calibration, posteriors, dif_variable, rmsd_threshold)
    return get_figure_function(CALIBRATION_FIGURES, kind, options)(context, **options)


def _filter_rows(table: pd.DataFrame, **selections: _Selection) -> pd.DataFrame:
    """Keep the rows that have one of the selected names in each column."""
    for column, selection in selections.items():
        if requested := as_names(selection):
            levels = table[column].astype(object).map(format_level)
            names = CaseInsensitiveIndex(levels.unique(), column)
            table = table[levels.isin([names.find(format_level(name)) for name in requested])]
    return table


def _plot_curves(
    context: _FigureContext, *, items: _Selection = None, groups: _Selection = None
) -> Figure:
    table = _filter_rows(context.calibration.observed(), item=items, group=groups)
    if context.dif_variable:
        table = _split_groups_by_version(table, context.posteriors)
    title, item_count = "Item curves", table["item"].nunique()
    if items is None and item_count > _DEFAULT_PANEL_COUNT:
        item_fit = _filter_rows(context.calibration.item_fit(), group=groups)
        largest_rmsd = item_fit.groupby("item")["rmsd"].max().nlargest(_DEFAULT_PANEL_COUNT)
        table = table[table["item"].isin(largest_rmsd.index)]
        title = f"The {_DEFAULT_PANEL_COUNT} items of {item_count:,} with the largest RMSD"
    return plot_item_curves(table.reset_index(drop=True), "theta", title)


def _split_groups_by_version(table: pd.DataFrame, posteriors: PosteriorSource) -> pd.DataFrame:
    """Relabel `group` so that each DIF version of an item has separate curves."""
    versions = posteriors.version_table
    version_labels = versions["group_by"] + " = " + versions["group"].map(format_level)
    labels_by_item = version_labels.fillna("the others").groupby(versions["item"]).agg(list)
    # The table repeats a point once for each version that the group has.
    version_index = table.groupby(["item", "group", "score", "theta"], observed=True).cumcount()
    by_curve = version_index.groupby([table["item"], table["group"]], observed=True)
    version_counts = by_curve.transform("max") + 1

    def format_label(item: str, group: object, index: int, version_count: int) -> str:
        has_groups = posteriors.group_variable is not None
        if version_count == 1:
            return str(group) if has_groups else "everybody"
        # If the group lacks some version, the table does not identify those that it has.
        is_identified = version_count == len(labels_by_item[item])
        label = labels_by_item[item][index] if is_identified else f"version {index + 1}"
        return f"{group}, {label}" if has_groups else label

    labels = map(
        format_label, table["item"], table["group"], version_index, version_counts, strict=True
    )
    return table.assign(group=list(labels))


def _select_common_rows(fit: FitSource, scale: str, items: _Selection) -> pd.DataFrame:
    """Return the item table's rows on `scale` that are not specific to a group."""
    table = fit.study.items
    assert table is not None
    return _filter_rows(table[(table["scale"] == scale) & ~is_group_specific(table)], item=items)


def _plot_information(
    context: _FigureContext, *, scale: str | None = None, items: _Selection = None
) -> Figure:
    fit = context.calibration.population
    scale = fit.scales[0] if scale is None else find_scale(scale, fit.scales)
    nodes, density = context.posteriors.compute_average_posterior(scale)
    mean = nodes @ density
    theta = mean + np.sqrt((nodes - mean) ** 2 @ density) * _INFORMATION_POINTS
    parameters = ItemParameters.from_table(_select_common_rows(fit, scale, items))
    location, multiplier = get_reporting_constants(fit.study.scales, scale)
    return plot_information(
        scores=location + multiplier * theta,
        item_information=compute_item_information(parameters, theta),
        multiplier=multiplier,
        axis_label=scale,
        title=f"Information about {scale}",
    )


def _plot_wright_map(
    context: _FigureContext,
    *,
    scale: str | None = None,
    items: _Selection = None,
    probability: float = 0.5,
) -> Figure:
    if not 0 < probability < 1:
        raise ProficioError(f"probability must lie between 0 and 1; got {probability}.")
    fit = context.calibration.population
    scale = fit.scales[0] if scale is None else find_scale(scale, fit.scales)
    nodes, density = context.posteriors.compute_average_posterior(scale)
    theta = np.linspace(nodes[0], nodes[-1], _THRESHOLD_POINT_COUNT)
    thresholds = _locate_thresholds(_select_common_rows(fit, scale, items), theta, probability)
    location, multiplier = get_reporting_constants(fit.study.scales, scale)
    thresholds["location"] = location + multiplier * thresholds["location"]
    title = f"Wright map: where each score has a {probability:.0%} chance"
    if missing_count := thresholds["location"].isna().sum():
        title += f" ({missing_count} off the scale)"
    return plot_wright_map(location + multiplier * nodes, density, thresholds, scale, title)


def _locate_thresholds(item_table: pd.DataFrame, theta: Floats, probability: float) -> pd.DataFrame:
    """Tabulate the theta at which P(score >= step) is `probability`; NaN if it is off the grid."""
    parameters = ItemParameters.from_table(item_table)
    item_probabilities = np.split(
        compute_probabilities(parameters, theta), parameters.category_indptr[1:-1]
    )
    rows = []
    for name, probabilities in zip(item_table["item"], item_probabilities, strict=True):
        for step in range(1, len(probabilities)):
            upper_tail = probabilities[step:].sum(axis=0)
            # np.interp needs an increasing curve, which a negative slope reverses.
            direction = 1 if upper_tail[-1] > upper_tail[0] else -1
            location = np.interp(
                probability, upper_tail[::direction], theta[::direction], left=np.nan, right=np.nan
            )
            rows.append((name, step, location))
    return pd.DataFrame(rows, columns=["item", "step", "location"])


def _plot_rmsd(
    context: _FigureContext,
    *,
    items: _Selection = None,
    groups: _Selection = None,
    threshold: float | None = None,
) -> Figure:
    threshold = context.rmsd_threshold if threshold is None else threshold
    if not threshold > 0:
        raise ProficioError(f"threshold must be above 0; got {threshold}.")
    table = _filter_rows(context.calibration.item_fit(), item=items, group=groups)
    return plot_item_fit(table, threshold, "Item fit by group")


def _plot_dif(context: _FigureContext, *, items: _Selection = None) -> Figure:
    if (shifts := context.calibration.dif) is None:
        raise ProficioError("The calibration has no DIF. Calibrate with dif='variable'.")
    table = _filter_rows(shifts, item=items)
    levels = table["level"].unique()
    title = "Differential item functioning: positive is harder"
    if len(levels) == 1:
        title += f" for {context.dif_variable} = {format_level(levels[0])}"
    keys = ["item", "level"] if len(levels) > 1 else ["item"]
    return plot_intervals(table.sort_values("estimate"), keys, title, zero=True)


CALIBRATION_FIGURES: FigureFunctions = frozendict(
    curves=_plot_curves,
    information=_plot_information,
    wright=_plot_wright_map,
    rmsd=_plot_rmsd,
    dif=_plot_dif,
)
