"""Figures of a population model: one person's posterior, predicted scores and cluster effects."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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

_MAX_LABELED_CLUSTERS = 60
_MAX_CLUSTER_LABEL_LENGTH = 30
# Tick labels with more characters than this in total are rotated.
_MAX_HORIZONTAL_CHARACTERS = 55
_NORMAL_QUANTILE_95 = 1.96
_LIGHT_GRAY = "#AAAAAA"


def plot_posterior(curves: pd.DataFrame, scale: str, title: str, prior_conditions: str) -> Figure:
    """Plot the columns `likelihood`, `prior` and `posterior`, each with peak 1, over `score`."""
    figure, (axes,) = create_figure(title=title)
    scores, posterior = curves["score"], curves["posterior"]
    mean = np.average(scores, weights=posterior)
    sd = np.sqrt(np.average((scores - mean) ** 2, weights=posterior))
    decimals = max(0, 2 - int(np.floor(np.log10(sd) + 1e-9)))  # three significant digits of the SD
    summary = f"Posterior: mean {mean:.{decimals}f}, SD {sd:.{decimals}f}"
    prior_label = f"Prior, given {prior_conditions}"
    axes.plot(scores, curves["likelihood"], color=ORANGE, label="Likelihood of the answers")
    axes.plot(scores, curves["prior"], color=GRAY, linestyle="--", label=prior_label)
    axes.plot(scores, posterior, color=BLUE, linewidth=2, label=summary)
    axes.fill_between(scores, posterior, color=BLUE, alpha=0.15, linewidth=0)
    axes.set(xlim=(scores.min(), scores.max()), ylim=(0, 1.05))
    axes.set_xlabel(escape_label(scale))
    axes.set_ylabel("Height, relative to each curve's peak")
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=FONT_SIZE)
    return figure


def plot_predictions(
    covariates: pd.DataFrame, predictions: Floats, scale: str, title: str, subtitle: str = ""
) -> Figure:
    """Plot predicted scores at every combination of values of one or two covariates.

    Two numeric covariates give contours. Otherwise each level of the second one has a line.
    """
    figure, (axes,) = create_figure(size=(7, 4.6), title=title)
    axes.set_title(escape_label(subtitle), fontsize=SMALL_FONT_SIZE, color=GRAY, wrap=True)
    axes.set_xlabel(escape_label(covariates.columns[0]))
    score_label = escape_label(f"Predicted {scale}")
    if covariates.shape[1] == 2 and not (covariates.dtypes == "category").any():
        surface = pd.Series(predictions, pd.MultiIndex.from_frame(covariates)).unstack(0)
        contours = axes.contourf(surface.columns, surface.index, surface, levels=12, cmap="viridis")
        axes.contour(contours, colors="white", linewidths=0.5, linestyles="solid")
        figure.colorbar(contours).set_label(score_label, fontsize=FONT_SIZE)
        axes.set_ylabel(escape_label(covariates.columns[1]))
    else:
        _draw_prediction_lines(figure, axes, covariates, predictions)
        axes.set_ylabel(score_label)
        axes.grid(axis="y", color=GRID_COLOR)
    return figure


def _draw_prediction_lines(
    figure: Figure, axes: Axes, covariates: pd.DataFrame, predictions: Floats
) -> None:
    x, has_series = covariates.iloc[:, 0], covariates.shape[1] > 1
    series = covariates.iloc[:, 1] if has_series else pd.Series("", covariates.index)
    is_categorical = x.dtype == "category"
    positions = x.cat.codes if is_categorical else x
    # The line style changes each time the colors repeat.
    line_styles = cycle(np.repeat(["-", "--", ":"], len(COLORS)))
    lines = []
    for level, line_style in zip(series.unique(), line_styles, strict=False):
        rows = (series == level).to_numpy()
        marker = "o" if is_categorical else ""
        lines += axes.plot(positions[rows], predictions[rows], marker=marker, linestyle=line_style)
    if is_categorical:
        labels = [escape_label(level) for level in x.cat.categories]
        if sum(map(len, labels)) > _MAX_HORIZONTAL_CHARACTERS:
            axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
        else:
            axes.set_xticks(range(len(labels)), labels)
    if has_series:
        figure.legend(
            lines,
            [escape_label(level) for level in series.unique()],
            loc="outside right center",
            title=escape_label(series.name),
            frameon=False,
            fontsize=FONT_SIZE,
        )


def plot_cluster_effects(estimate: Floats, se: Floats, labels: Sequence[str], title: str) -> Figure:
    """Plot cluster effects in rank order, with 95% intervals in color where they exclude 0."""
    figure, (axes,) = create_figure(size=(8, 4.4), title=title)
    order = np.argsort(estimate, kind="stable")
    estimate, half_width = estimate[order], _NORMAL_QUANTILE_95 * se[order]
    low, high, ranks = estimate - half_width, estimate + half_width, np.arange(1, len(order) + 1)
    is_labeled = len(order) <= _MAX_LABELED_CLUSTERS
    for rows, color, label in (
        (high < 0, ORANGE, "Below 0"),
        ((low <= 0) & (high >= 0), _LIGHT_GRAY, "Interval holds 0"),
        (low > 0, BLUE, "Above 0"),
    ):
        axes.vlines(
            ranks[rows],
            low[rows],
            high[rows],
            color=color,
            linewidth=1.3 if is_labeled else 0.7,
            label=f"{label} ({rows.sum():,})",
        )
    axes.plot(ranks, estimate, "o", color="black", markersize=3 if is_labeled else 1)
    axes.axhline(0, color=GRAY, linewidth=0.8)
    if is_labeled:
        tick_labels = [escape_label(labels[index][:_MAX_CLUSTER_LABEL_LENGTH]) for index in order]
        axes.set_xticks(ranks, tick_labels, rotation=90, fontsize=TINY_FONT_SIZE)
    axes.set_xlabel("Clusters in rank order")
    axes.set_ylabel("Effect and 95% posterior interval")
    axes.legend(frameon=False, fontsize=FONT_SIZE, loc="upper left")
    return figure
