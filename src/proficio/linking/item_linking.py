"""Puts one calibration's items on the metric of another, through their common items."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast, override

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import (
    get_families,
    has_parameters,
    is_group_specific,
)
from proficio.irt.item_table import ItemSource, build_item_table
from proficio.irt.item_transforms import transform_parameters
from proficio.irt.metrics import get_item_metrics, set_item_metrics
from proficio.irt.probabilities import ItemParameters
from proficio.irt.scales import get_reporting_constants
from proficio.linking.linking_constants import (
    CommonItems,
    compute_item_differences,
    estimate_constants,
    infer_population,
)
from proficio.numerics.arrays import Ints
from proficio.options.choices import parse_choice
from proficio.options.scoring import LinkMethod, LinkOptions
from proficio.reporting.results import Result, TableResult
lazy from proficio.data.study import Study
lazy from proficio.linking.link_errors import compute_jackknife_errors
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.names import CaseInsensitiveIndex, as_names

# A slope within this relative distance of 1 leaves the unit, and so Rasch items, unchanged.
_UNIT_SLOPE_TOLERANCE = 1e-12
_REPORTED_ITEM_COUNT = 3


class _LinkedScale(NamedTuple):
    """The inputs of one scale's link. `multiplier` converts the target's theta to its points."""

    items: CommonItems
    source_rows: pd.DataFrame
    fixed_slope: float | None
    multiplier: float


@dataclass(frozen=True, repr=False, eq=False)
class Link(Result):
    """The result of `link`: theta on the target's metric is `slope * theta + intercept`.

    Attributes:
        method: The linking method.
        constants: One row for each scale, as `table` returns it.
        items: The whole source table on the target's metric.
        common: For each common item, the `rmsd` and the mean difference `md` of its linked
            expected score from the target's, as proportions of its maximum score.
        notes: Remarks on how the link was computed.

    Examples:
        >>> import proficio as pf
        >>> source = {"item": ["q1", "q2"], "b": [-1.0, 0.0]}
        >>> result = pf.link(source, {"item": ["q1"], "b": [-0.5]})
        >>> result.items["b"].round(2).tolist()
        [-0.5, 0.5]
    """

    method: LinkMethod
    constants: pd.DataFrame
    items: pd.DataFrame
    common: pd.DataFrame
    notes: tuple[str, ...]
    _scales: tuple[_LinkedScale, ...]

    @property
    def slope(self) -> float:
        """The slope of a link with one scale. With several scales, use `table`."""
        return self._get_constant("slope")

    @property
    def intercept(self) -> float:
        """The intercept of a link with one scale. With several scales, use `table`."""
        return self._get_constant("intercept")

    @override
    def table(self) -> pd.DataFrame:
        """Return the linking constants.

        Returns:
            For each `scale`: `slope`, `intercept`, the number of common items `n`, and the root
            mean square of their `rmsd`.
        """
        return self.constants.copy()

    def compute_errors(self, unit: str | None = None) -> TableResult:
        """Estimate the errors that are due to the choice of common items, by a jackknife.

        Args:
            unit: A column of the source's item table, such as the stimulus. Its items are left out
                together. By default each item is left out alone.

        Returns:
            For each `scale`: `slope` and `intercept` with `se_slope` and `se_intercept`; the
            `link_error`, which is the standard error of the linked population's mean; and the
            numbers of common items `n` and of `units`. The link error is in reporting points if
            the target is a study or calibration that has them, and otherwise on its theta.

        Raises:
            ProficioError: If `unit` is unknown, or a scale has fewer than 3 common items or units.
        """
        rows = []
        for items, source_rows, fixed_slope, multiplier in self._scales:
            index = _index_units(source_rows, unit)
            errors = compute_jackknife_errors(items, self.method, fixed_slope, index)
            rows.append((*errors[:2], multiplier * errors[2], len(index), index.max() + 1))
        added = pd.DataFrame(rows, columns=["se_slope", "se_intercept", "link_error", "n", "units"])
        table = self.constants[["scale", "slope", "intercept"]].join(added)
        note = f"Jackknife over the common items{f', by {unit}' if unit else ''}."
        return TableResult(self.format_heading(), table, [note, *self.notes])

    @override
    def format_heading(self) -> str:
        return f"Link by {self.method.title()}: target = slope x source + intercept"

    @override
    def format_footnotes(self) -> list[str]:
        largest = self.common.nlargest(_REPORTED_ITEM_COUNT, "rmsd")
        descriptions = format_values(f"{row.item} ({row.rmsd:.3f})" for row in largest.itertuples())
        return [f"Common items that differ most, by RMSD: {descriptions}.", *self.notes]

    def _get_constant(self, name: str) -> float:
        if len(self.constants) > 1:
            raise ProficioError(f"Each scale has its own {name}. Read them from .table().")
        return float(self.constants[name].iloc[0])


def link(
    source: ItemSource | Study | Calibration,
    target: ItemSource | Study | Calibration,
    method: LinkMethod = LinkOptions.method,
    *,
    common: Sequence[str] | None = None,
    slope: float | None = None,
    population: tuple[float, float] | None = None,
) -> Link:
    """Find the linear transformation of theta from the source's metric to the target's.

    Args:
        source: The items to transform: an item table, a path, a study or a calibration.
        target: The items whose metric is kept, in the same forms.
        method: `stocking-lord` matches the test's expected score, and `haebara` each category's
            curve. `mean-sigma` matches the thresholds' mean and SD, and `mean-mean` the mean
            threshold and the mean slope.
        common: The items to link through. By default all that have parameters in both tables.
        slope: Fix the slope at this value. Between two Rasch calibrations it is fixed by default.
        population: The mean and SD, on the target's theta, of the normal distribution that
            weights the curves. By default 0 and 1. For a target on another metric, such as 500
            and 100, the default is the source's standard normal population on that metric.

    Returns:
        The constants of each scale, and the transformed source table.

    Raises:
        ProficioError: A scale has no common items, they differ in their categories, or they do
            not determine the constants.

    Examples:
        >>> import proficio as pf
        >>> source = pf.simulate(10, items=8, seed=1).items
        >>> target = source.assign(a=source["a"] / 2, b=2 * source["b"] + 0.5)
        >>> result = pf.link(source, target)
        >>> round(result.slope, 4), round(result.intercept, 4)
        (2.0, 0.5)
    """
    method = parse_choice("method", method, LinkMethod)
    if slope is not None and not 0 < slope < np.inf:
        raise ProficioError(f"The slope of a link must be above 0; got {slope}.")
    if population is not None and (
        len(population) != 2 or not (np.isfinite(population).all() and population[1] > 0)
    ):
        raise ProficioError(f"population is a mean and an SD above 0; got {population}.")
    source_table, target_table = _read_item_table(source), _read_item_table(target)
    source_rows, target_rows = _match_common_items(source_table, target_table, common)

    reporting_scales = getattr(getattr(target, "study", target), "scales", None)
    constant_rows, item_differences, notes, linked_scales = [], [], [], []
    for scale in source_table["scale"].unique():
        is_on_scale = (source_rows["scale"] == scale).to_numpy()
        if not is_on_scale.any():
            source_items = source_table["item"][source_table["scale"] == scale]
            raise ProficioError(
                f"Scale {scale} has no item with parameters in both tables. The source has "
                f"{format_values(source_items, 3)}; the target has "
                f"{format_values(target_table['item'], 3)}. Items are matched by name."
            )
        before = ItemParameters.from_table(source_rows[is_on_scale])
        after = ItemParameters.from_table(target_rows[is_on_scale])
        fixed_slope = slope
        if slope is None and (before.families.has_unit_slope & after.families.has_unit_slope).all():
            fixed_slope = float(before.slope.mean() / after.slope.mean())
            notes.append(f"The slope of {scale} is held, because Rasch items fix the unit.")
        mean, sd = infer_population(before, after) if population is None else population
        items = CommonItems(scale, source=before, target=after, mean=mean, sd=sd)
        scale_slope, intercept = estimate_constants(items, method, fixed_slope)
        rmsd, mean_difference = compute_item_differences(items, scale_slope, intercept)
        constant_rows.append((scale, scale_slope, intercept, len(rmsd), np.sqrt((rmsd**2).mean())))
        target_scale = target_rows["scale"][is_on_scale].iloc[0]
        multiplier = get_reporting_constants(reporting_scales, target_scale)[1]
        linked_scales.append(_LinkedScale(items, source_rows[is_on_scale], fixed_slope, multiplier))
        keys = source_rows[is_on_scale][["item", "scale"]]
        item_differences.append(keys.assign(rmsd=rmsd, md=mean_difference))
    constants = pd.DataFrame(constant_rows, columns=["scale", "slope", "intercept", "n", "rmsd"])
    # Scales are matched through their common items, so the target may name them differently.
    target_metrics = get_item_metrics(target_table)
    metrics = {
        scale: target_metrics[target_scale]
        for scale, target_scale in zip(source_rows["scale"], target_rows["scale"], strict=True)
        if target_scale in target_metrics
    }
    return Link(
        method=method,
        constants=constants,
        items=set_item_metrics(_transform_items(source_table, constants), metrics),
        common=pd.concat(item_differences, ignore_index=True),
        notes=tuple(notes),
        _scales=tuple(linked_scales),
    )


def _index_units(rows: pd.DataFrame, unit: str | None) -> Ints:
    """Number the units of the common items from 0. An item without one is a unit of its own."""
    if unit is None:
        return np.arange(len(rows))
    name = CaseInsensitiveIndex(rows.columns, "column of the source's item table").find(unit)
    index, labels = pd.factorize(rows[name])
    index[index < 0] = len(labels) + np.arange(np.count_nonzero(index < 0))
    return index


def _read_item_table(source: ItemSource | Study | Calibration) -> pd.DataFrame:
    # Any result with an item table in `.items` is accepted. A mapping's `.items` is a method.
    items = getattr(source, "items", source)
    if items is None:
        raise ProficioError("The study has no items to link.")
    table = build_item_table(
        items if isinstance(items, pd.DataFrame) else cast("ItemSource", source)
    )
    shared_items = table["item"][table.groupby("item")["scale"].transform("nunique") > 1]
    if len(shared_items):
        raise ProficioError(
            f"Item {format_values(shared_items.unique())} measures two scales, which one linear "
            "transformation cannot link. Calibrate with the common items fixed instead."
        )
    return table


def _match_common_items(
    source: pd.DataFrame, target: pd.DataFrame, common: Sequence[str] | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows of the common items in each table, in the same order."""

    def index_usable_rows(table: pd.DataFrame) -> pd.DataFrame:
        rows = table[has_parameters(table) & ~is_group_specific(table)]
        return rows.set_axis(rows["item"].str.casefold().to_numpy())

    source, target = index_usable_rows(source), index_usable_rows(target)
    keys = source.index.intersection(target.index, sort=False)
    if common is not None:
        names = CaseInsensitiveIndex(source["item"][keys], "common item")
        keys = pd.Index([names.find(name).casefold() for name in as_names(common)]).unique()
    source, target = source.loc[keys], target.loc[keys]
    before, after = ItemParameters.from_table(source), ItemParameters.from_table(target)
    # With one step, adjacent-category and cumulative logits are the same.
    has_other_steps = (after.step_counts > 1) & (
        before.families.step_definitions != after.families.step_definitions
    )
    is_incompatible = (before.step_counts != after.step_counts) | has_other_steps
    if is_incompatible.any():
        raise ProficioError(
            f"Item {format_values(source['item'][is_incompatible])} has other categories or "
            "another kind of steps in the two tables. Name the other items in common=."
        )
    return source, target


def _transform_items(table: pd.DataFrame, constants: pd.DataFrame) -> pd.DataFrame:
    """Return the table, with its standard errors, after each scale's transformation of theta."""
    row_constants = constants.set_index("scale").loc[table["scale"]]
    slope, intercept = row_constants["slope"].to_numpy(), row_constants["intercept"].to_numpy()
    table, is_calibrated = transform_parameters(table, slope, intercept), has_parameters(table)
    is_rescaled = is_calibrated & ~np.isclose(slope, 1, rtol=_UNIT_SLOPE_TOLERANCE, atol=0)
    families = get_families(table).replace_with_variant("free_slope_variant", is_rescaled)
    return table.assign(model=table["model"].mask(is_rescaled, families.names))
