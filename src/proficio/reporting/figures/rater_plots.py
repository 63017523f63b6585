"""The figures of a review of raters."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from proficio.numerics.arrays import Floats
from proficio.reporting.figures.style import (
    BLUE,
    GRAY,
    GRID_COLOR,
    ORANGE,
    SMALL_FONT_SIZE,
    TINY_FONT_SIZE,
    create_figure,
    escape_label,
)

_WIDTH, _ROW_HEIGHT, _MAX_HEIGHT = 6.5, 0.2, 9.0  # inches
_MAX_LABEL_COUNT = 40
_NORMAL_QUANTILE = 1.96
_MIN_DENSITY_RATIO = 0.01
_MAX_POINT_COUNT = 5000


def plot_raters(raters: pd.DataFrame) -> Figure:
    """Plot `severity` with its interval, and `infit`, for the table of a `RaterReview`."""
    raters = raters.sort_values("severity", ignore_index=True)
    height = min(1.4 + _ROW_HEIGHT * len(raters), _MAX_HEIGHT)
    figure, (severity_axes, fit_axes) = create_figure(
        1, 2, size=(_WIDTH, height), title="Severity and fit of the raters", sharey=True
    )
    for is_flagged, rows in raters.groupby("flagged"):
        color, marker = (ORANGE, "D") if is_flagged else (BLUE, "o")
        style: dict[str, Any] = {"color": color, "marker": marker, "ls": "none", "markersize": 4}
        severity_axes.errorbar(
            rows["severity"], rows.index, xerr=_NORMAL_QUANTILE * rows["se"], **style
        )
        fit_axes.plot(rows["infit"], rows.index, label="Flagged" if is_flagged else None, **style)
    named = raters if len(raters) <= _MAX_LABEL_COUNT else raters[raters["flagged"]]
    labels = map(escape_label, named["rater"])
    severity_axes.set_yticks(named.index, labels, fontsize=SMALL_FONT_SIZE)
    severity_axes.set_xlabel("Severity and 95% interval; higher is harsher")
    fit_axes.set_xlabel("Infit; higher is more erratic")
    for axes, reference in ((severity_axes, 0), (fit_axes, 1)):
        axes.axvline(reference, color=GRAY, linewidth=0.8, zorder=1)
        axes.grid(axis="y", color=GRID_COLOR)
    if raters["flagged"].any():
        figure.legend(loc="outside lower right", frameon=False, fontsize=SMALL_FONT_SIZE)
    return figure


def plot_scores(scores: pd.DataFrame) -> Figure:
    """Plot `adjusted_mean` against `mean`, for evenly spaced rows of a long table."""
    figure, (axes,) = create_figure(size=(_WIDTH, 4.5), title="What the adjustment changes")
    rows = scores[:: 1 + len(scores) // _MAX_POINT_COUNT]
    axes.plot(rows["mean"], rows["adjusted_mean"], "o", markersize=2.5, alpha=0.4)
    axes.axline((scores["mean"].mean(),) * 2, slope=1, color=GRAY, linewidth=0.8)
    axes.set(xlabel="Student's mean score", ylabel="Mean score from the average rater")
    axes.grid(color=GRID_COLOR)
    return figure


def plot_facet_map(
    theta: Floats, density: Floats, facets: pd.DataFrame, categories: pd.DataFrame
) -> Figure:
    """Plot the students' density, each facet's levels and the rubric's steps on one axis."""
    steps = categories.dropna(subset="step")
    columns = {
        str(name).capitalize(): rows.set_index("level")["estimate"].dropna()
        for name, rows in facets.groupby("facet", sort=False)
    }
    columns["Step to score"] = steps.set_index("score")["step"]
    figure, (student_axes, *panels) = create_figure(
        1, len(columns) + 1, size=(_WIDTH, 6.0), title="Students, facets and steps", sharey=True
    )
    student_axes.fill_betweenx(theta, density, color=BLUE, alpha=0.5, linewidth=0)
    values = np.concatenate(
        [theta[density > _MIN_DENSITY_RATIO * density.max()], *columns.values()]
    )
    low, high = values.min() - 0.2, values.max() + 0.2
    student_axes.set(xlim=(1.05 * density.max(), 0), ylim=(low, high), xticks=[], xlabel="Students")
    student_axes.set_ylabel("theta; higher is more proficient, harder or harsher")
    for axes, (name, levels) in zip(panels, columns.items(), strict=True):
        _draw_levels(axes, levels.sort_values(), float(high - low) / (_MAX_LABEL_COUNT + 5))
        axes.set(xlim=(0, 1), xticks=[], xlabel=escape_label(name))
        axes.grid(axis="y", color=GRID_COLOR)
    return figure


def _draw_levels(axes: Axes, levels: pd.Series, line_height: float) -> None:
    """Draw ascending `levels`, with labels that do not overlap. Of many, label the outer ones."""
    axes.plot(np.full(len(levels), 0.08), levels, "o", markersize=3, color=BLUE)
    if len(levels) > _MAX_LABEL_COUNT // 2:
        levels = levels.iloc[np.r_[: _MAX_LABEL_COUNT // 8, -_MAX_LABEL_COUNT // 8 : 0]]
    offsets = line_height * np.arange(len(levels))
    slack = levels.to_numpy() - offsets
    # The mean of pushing the labels up and of pushing them down.
    slack = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    for (label, value), position in zip(levels.items(), slack + offsets, strict=True):
        axes.plot([0.08, 0.22], [value, position], color=GRAY, linewidth=0.4)
        text = escape_label(label)
        axes.text(0.24, position, text, va="center", fontsize=TINY_FONT_SIZE, clip_on=True)
