"""Figures of items: response curves, information, a Wright map and fit by group."""

from collections.abc import Mapping
from math import ceil

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.reporting.figures.style import (
    BLUE,
    COLORS,
    FONT_SIZE,
    GRAY,
    GRID_COLOR,
    ORANGE,
    SMALL_FONT_SIZE,
    TINY_FONT_SIZE,
    create_figure,
    escape_label,
)

MAX_PANELS = 48
_MAX_TICK_LABELS = 250
_MAX_HORIZONTAL_LABELS = 4
# Observed proportions are drawn where a group's density exceeds this fraction of its peak.
_MIN_OBSERVED_DENSITY = 0.02
# The Wright map covers the scores whose density exceeds this fraction of the peak.
_MIN_WRIGHT_DENSITY = 1e-3
_EQUAL_CURVE_TOLERANCE = 1e-9
_MIN_INFORMATION = 1e-12
_SCORE_MARKERS = "o^sDv"
_EMPTY_CELL_COLOR = "#D0D7DE"


def plot_item_curves(table: pd.DataFrame, axis_label: str, title: str) -> Figure:
    """Plot a panel for each `item`, with `expected` as lines and `observed` as points over `theta`.

    Each `group` has a color and each `score` above 0 a curve. Point areas grow with `density`.
    """
    item_count, groups = table["item"].nunique(), list(table["group"].unique())
    if item_count > MAX_PANELS:
        raise ProficioError(f"{item_count} items is over a figure's limit of {MAX_PANELS}.")
    column_count = 3 if item_count in (5, 6, 9) else min(item_count, 4)
    row_count = ceil(item_count / column_count)
    size = max(2.5 * column_count, 6), max(2.0 * row_count, 3.2) + 1
    figure, panels = create_figure(row_count, column_count, size=size, title=title, sharey=True)
    has_group_colors = len(groups) <= len(COLORS)
    colors = {group: COLORS[k] if has_group_colors else BLUE for k, group in enumerate(groups)}
    for axes, (_, rows) in zip(panels, table.groupby("item", sort=False), strict=False):
        _draw_item_panel(axes, rows, colors, opacity=0.8 if has_group_colors else 0.3)
    for axes in panels[item_count:]:
        axes.set_visible(False)
    for axes in panels[item_count - column_count : item_count]:
        axes.set_xlabel(escape_label(axis_label))
    figure.supylabel("Probability (lines) and observed proportion (points)", fontsize=FONT_SIZE)
    if has_group_colors and len(groups) > 1:
        figure.legend(
            [Line2D([], [], marker="o", linestyle="", color=colors[group]) for group in groups],
            [escape_label(group) for group in groups],
            loc="outside lower center",
            ncols=4,
            frameon=False,
            fontsize=FONT_SIZE,
        )
    return figure


def _draw_item_panel(
    axes: Axes, rows: pd.DataFrame, colors: Mapping[object, str], opacity: float
) -> None:
    peak_density = rows.groupby("group", observed=True)["density"].transform("max")
    is_observed = rows["density"] > _MIN_OBSERVED_DENSITY * peak_density
    for score, category in rows[rows["score"] > 0].groupby("score"):
        sd_between_groups = category.groupby("theta")["expected"].std().fillna(0)
        is_common_curve = (sd_between_groups < _EQUAL_CURVE_TOLERANCE).all()
        for group, curve in category.groupby("group", sort=False, observed=True):
            line_color = "black" if is_common_curve else colors[group]
            axes.plot(curve["theta"], curve["expected"], color=line_color, linewidth=1)
            points = curve[is_observed[curve.index]]
            axes.scatter(
                points["theta"],
                points["observed"],
                s=3 + 14 * points["density"] / points["density"].max(),
                c=colors[group],
                marker=_SCORE_MARKERS[(int(score) - 1) % len(_SCORE_MARKERS)],
                alpha=opacity,
                linewidth=0,
            )
    title, max_score = escape_label(rows["item"].iloc[0]), rows["score"].max()
    if max_score > 1:
        title += f" (scores 1 to {max_score:g})"
    axes.set_title(title, fontsize=FONT_SIZE)
    axes.set(ylim=(-0.03, 1.03), xlim=_pad_range(rows["theta"][is_observed].to_numpy()))


def plot_information(
    scores: Floats, item_information: Floats, multiplier: float, axis_label: str, title: str
) -> Figure:
    """Plot item and test information, above the standard error of measurement.

    Args:
        scores: Points on the reporting scale, shape (point_count,).
        item_information: The information about theta, shape (item_count, point_count).
        multiplier: Reporting points for each unit of theta.
        axis_label: The name of the scale.
        title: The figure's title.
    """
    figure, (upper, lower) = create_figure(2, 1, size=(7, 5.2), title=title, sharex=True)
    test_information = item_information.sum(axis=0)
    test_label = f"All {len(item_information):,} items"
    upper.plot(scores, test_information, color=BLUE, linewidth=2, label=test_label)
    item_lines = upper.plot(scores, item_information.T, color=GRAY, linewidth=0.6, alpha=0.6)
    item_lines[0].set_label("Each item")
    upper.set_ylim(bottom=0)
    upper.set_ylabel("Information about theta")
    upper.legend(frameon=False, fontsize=FONT_SIZE)
    standard_error = multiplier / np.sqrt(np.maximum(test_information, _MIN_INFORMATION))
    lower.plot(scores, standard_error, color=ORANGE, linewidth=2)
    # The standard error grows without bound in the tails, so the axis may cut it off.
    lower.set_ylim(0, min(1.05 * standard_error.max(), 6 * standard_error.min()))
    lower.set_xlim(scores[0], scores[-1])
    lower.set_ylabel("Standard error")
    lower.set_xlabel(escape_label(axis_label))
    return figure


def plot_wright_map(
    scores: Floats, density: Floats, thresholds: pd.DataFrame, axis_label: str, title: str
) -> Figure:
    """Plot the persons' density beside the thresholds, a table of `item`, `step`, `location`."""
    items = thresholds.groupby("item", sort=False)["location"].mean().sort_values().index
    item_width = float(np.clip(0.14 * len(items), 4.5, 24))
    figure, (person_axes, item_axes) = create_figure(
        1, 2, size=(item_width + 2.2, 5.4), title=title, sharey=True, width_ratios=(1.5, item_width)
    )
    person_axes.fill_betweenx(scores, density, color=BLUE, alpha=0.5, linewidth=0)
    person_axes.set(xlim=(1.05 * density.max(), 0), xticks=[])
    person_axes.set_xlabel("Students")
    person_axes.set_ylabel(escape_label(axis_label))
    positions = items.get_indexer(pd.Index(thresholds["item"]))
    ranges = thresholds.groupby(positions)["location"].agg(["min", "max"])
    item_axes.vlines(ranges.index, ranges["min"], ranges["max"], color=GRAY, linewidth=0.6)
    for step, rows in thresholds.groupby("step").indices.items():
        locations = thresholds["location"].iloc[rows]
        item_axes.plot(positions[rows], locations, "o", markersize=4, label=f"Score {step} or more")
    if len(items) <= _MAX_TICK_LABELS:
        labels = map(escape_label, items)
        item_axes.set_xticks(range(len(items)), labels, rotation=90, fontsize=TINY_FONT_SIZE)
    if thresholds["step"].nunique() > 1:
        item_axes.legend(frameon=False, fontsize=SMALL_FONT_SIZE, loc="upper left")
    item_axes.set_xlim(-1, len(items))
    item_axes.grid(axis="y", color=GRID_COLOR)
    populated_scores = scores[density > _MIN_WRIGHT_DENSITY * density.max()]
    person_axes.set_ylim(_pad_range(np.r_[populated_scores, ranges.to_numpy().ravel()]))
    return figure


def plot_item_fit(table: pd.DataFrame, threshold: float, title: str) -> Figure:
    """Plot `rmsd` by `item` and `group` as a heat map, and mark the cells above `threshold`."""
    row_index, items = pd.factorize(table["item"])
    column_index, groups = pd.factorize(table["group"])
    rmsd = np.full((len(items), len(groups)), np.nan)
    rmsd[row_index, column_index] = table["rmsd"]
    width = 4.5 + 0.22 * min(len(groups), 100)
    height = 2.2 + 0.17 * min(len(items), _MAX_TICK_LABELS)
    figure, (axes,) = create_figure(size=(width, height), title=title)
    image = axes.imshow(
        rmsd,
        cmap=colormaps["OrRd"].with_extremes(bad=_EMPTY_CELL_COLOR),
        norm=Normalize(0, 2 * threshold),
        aspect="auto",
        interpolation="nearest",
    )
    flagged_rows, flagged_columns = np.nonzero(rmsd > threshold)
    axes.plot(flagged_columns, flagged_rows, "x", color="black", markersize=4)
    if len(items) <= _MAX_TICK_LABELS:
        axes.set_yticks(range(len(items)), map(escape_label, items), fontsize=TINY_FONT_SIZE)
    if len(groups) <= _MAX_TICK_LABELS:
        axes.set_xticks(
            range(len(groups)),
            map(escape_label, groups),
            rotation=90 if len(groups) > _MAX_HORIZONTAL_LABELS else 0,
            fontsize=SMALL_FONT_SIZE,
        )
    axis_label = f"Cross: over {threshold:g}"
    if np.isnan(rmsd).any():
        axis_label += "; grey: not administered, or excluded"
    axes.set_xlabel(axis_label)
    axes.spines[["left", "bottom"]].set_visible(False)
    colorbar = figure.colorbar(image, extend="max", shrink=min(1, 4 / height))
    colorbar.set_label("RMSD", fontsize=FONT_SIZE)
    return figure


def _pad_range(values: Floats) -> tuple[float, float]:
    """Return the range of `values` with a margin of 5% on each side, or of 1 if they are equal."""
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    margin = 0.05 * (high - low) if high > low else 1.0
    return low - margin, high + margin
