"""Options of the tables and figures for publication."""

from dataclasses import dataclass
from typing import Literal

type ErrorPosition = Literal["below", "beside"]
type GroupLayout = Literal["wide", "long"]
type FigureKind = Literal["intervals", "ranking", "levels", "percentiles", "odds_ratios"]


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """The options of both `tabulate_models` and `tabulate_groups`."""

    title: str | None = None
    """The caption."""
    decimals: int | None = None
    """The number of decimals; by default chosen from the standard errors."""
    errors: ErrorPosition | None = None
    """Put each standard error below or beside its estimate."""
    school: str | None = None
    """The variable whose values count as schools; by default the school id or the PSU."""


@dataclass(frozen=True, kw_only=True)
class ModelTableOptions:
    """The options of `tabulate_models`."""

    stars: tuple[float, ...] = (0.05, 0.01, 0.001)
    """A coefficient gets one star for each of these levels that its p-value is below."""
    odds_ratios: bool = False
    """Report the models that have odds ratios as such."""
    difference: bool = False
    """Add to each model the differences between the groups of --by and the first of them."""
    suppress: bool = False
    """Replace the estimates under the minimum sample size by their mark."""


@dataclass(frozen=True, kw_only=True)
class GroupTableOptions:
    """The options of `tabulate_groups`."""

    layout: GroupLayout | None = None
    """Put the categories in columns (wide) or in rows (long)."""
    average: bool = False
    """Add the unweighted average over the groups of --within."""
    difference: bool = False
    """Add the mean of the last category minus that of the first."""
    suppress: bool = True
    """Replace the estimates under the minimum sample size by their mark."""


@dataclass(frozen=True, kw_only=True)
class FigureOptions:
    """The options of `Estimates.plot`."""

    kind: FigureKind | None = None
    """The kind of figure; by default the one that suits the statistic."""
    title: str | None = None
    """The figure's title. An empty text omits it."""
    color: str | None = None
    """The key that colours show; by default the last of several --by variables."""
    align: str | None = None
    """Align the bars of levels at the lower bound of this level."""
    sort: bool = False
    """Order the figure's rows by their estimates."""
    highlight: tuple[str, ...] = ()
    """Groups whose rows are emphasised in the figure."""
