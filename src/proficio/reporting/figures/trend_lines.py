"""The line chart of estimates over cycles."""

from collections.abc import Sequence
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from proficio.errors import ProficioError
from proficio.numerics.arrays import Floats
from proficio.reporting.figures.style import (
    COLORS,
    FONT_SIZE,
    GRID_COLOR,
    SMALL_FONT_SIZE,
    create_figure,
    escape_label,
)
from proficio.reporting.labels import Labeler

MAX_PANELS = 100
_MAX_PANEL_COLUMNS = 6
# More combinations of several keys than this are easier to read as panels.
_MAX_COMBINED_LINES = 4
# A marker for each color, so that lines differ in print too.
_MARKERS = "osD^vPX*"
# The share of the horizontal axis between the intervals of adjacent lines.
_LINE_OFFSET = 0.008


def plot_trend_lines(
    table: pd.DataFrame, cycle_key: str, keys: Sequence[str], title: str, labeler: Labeler
) -> Figure:
    """Plot `estimate` over `cycle_key` with `ci_low` and `ci_high`, as a line for each group.

    If there are too many lines, the first keys define panels.
    """
    split = next(
        index
        for index in range(len(keys) + 1)
        if _count_groups(table, keys[index:])
        <= (_MAX_COMBINED_LINES if len(keys[index:]) > 1 else len(COLORS))
    )
    panel_indices, panel_labels = pd.factorize(_format_labels(table, keys[:split], labeler))
    line_indices, line_labels = pd.factorize(_format_labels(table, keys[split:], labeler))
    if len(panel_labels) > MAX_PANELS:
        raise ProficioError(
            f"{len(panel_labels):,} panels is over a figure's limit of {MAX_PANELS}. Plot fewer "
            "groups."
        )
    cycle_indices, cycles = pd.factorize(table[cycle_key])
    ticks = _get_tick_positions(list(cycles))
    offsets = (line_indices - (len(line_labels) - 1) / 2) * _LINE_OFFSET * np.ptp(ticks)
    points = table.assign(position=ticks[cycle_indices] + offsets)

    figure, panels = _create_panels(len(panel_labels), title)
    handles: dict[int, Line2D] = {}
    for panel_index, (axes, label) in enumerate(zip(panels, panel_labels, strict=True)):
        for line_index in np.unique(line_indices[panel_indices == panel_index]).tolist():
            rows = points[(panel_indices == panel_index) & (line_indices == line_index)]
            handles[line_index] = _draw_line(axes, rows.sort_values("position"), line_index)
        axes.set_title(label, fontsize=FONT_SIZE)
        axes.set_xticks(ticks, map(escape_label, cycles))
        axes.margins(x=0.1)
        axes.tick_params(labelbottom=True)
        axes.grid(axis="y", color=GRID_COLOR)
    figure.supylabel("Estimate and 95% interval", fontsize=FONT_SIZE)
    if len(line_labels) > 1:
        figure.legend(
            [handles[index] for index in range(len(line_labels))],
            line_labels,
            loc="outside lower center",
            ncols=min(len(line_labels), 4),
            frameon=False,
            fontsize=SMALL_FONT_SIZE,
        )
    return figure


def _create_panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    if count == 1:
        return create_figure(title=title)
    column_count = min(ceil(count**0.5), _MAX_PANEL_COLUMNS)
    row_count = ceil(count / column_count)
    size = (1.5 + 2.2 * column_count, 1.2 + 1.8 * row_count)
    figure, panels = create_figure(
        row_count, column_count, size=size, title=title, sharex=True, sharey=True
    )
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def _draw_line(axes: Axes, rows: pd.DataFrame, index: int) -> Line2D:
    color, marker = COLORS[index], _MARKERS[index]
    axes.vlines(rows["position"], rows["ci_low"], rows["ci_high"], color=color, linewidth=1)
    return axes.plot(rows["position"], rows["estimate"], color=color, marker=marker, markersize=4)[
        0
    ]


def _get_tick_positions(cycles: Sequence[str]) -> Floats:
    """Place cycles at their years, or evenly if they have other names."""
    if all(cycle.isdecimal() for cycle in cycles):
        return np.array(cycles, dtype=float)
    return np.arange(len(cycles), dtype=float)


def _count_groups(table: pd.DataFrame, keys: Sequence[str]) -> int:
    return len(table[list(keys)].drop_duplicates()) if keys else 1


def _format_labels(table: pd.DataFrame, keys: Sequence[str], labeler: Labeler) -> pd.Series:
    """Label each row by its `keys`."""
    labels = [
        ", ".join(labeler.format_key(key, value) for key, value in row.items() if pd.notna(value))
        for row in (table[list(keys)].to_dict("records") if keys else [{}] * len(table))
    ]
    return pd.Series(map(escape_label, labels))
