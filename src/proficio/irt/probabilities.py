"""Response probabilities and their derivatives, for items of any families together.

Results have one row for each score category of each item, in item order. The probabilities of an
item in a testlet are marginal: they are averaged over the testlet's effect.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from proficio.irt.families import INTERCEPTS, SLOPE, FamilyArray, ItemFamily
from proficio.irt.item_columns import (
    NO_TESTLET,
    TESTLET_SLOPE,
    TESTLET_VARIANCE,
    get_families,
    get_parameter,
    get_step_parameters,
    get_thresholds,
    index_testlets,
)
from proficio.irt.item_rows import ItemRows
from proficio.irt.testlet_quadrature import TestletQuadrature, build_testlet_quadrature
from proficio.numerics.arrays import Floats, Ints, Mask

# The column of `values` with the slope on a testlet's standard normal effect, if there is one.
EFFECT_SLOPE = -1
_LOGISTIC_VARIANCE = np.pi**2 / 3
# The cached properties of `ItemParameters`, none of which depends on the numbers in `values`.
_STRUCTURE_PROPERTIES = ("has_step_slopes", "category_indptr", "item_of_category", "batches")


class ItemBatch(NamedTuple):
    """Items that one call of a family evaluates.

    Attributes:
        family: Their family.
        cells: The indices of their values in the flattened `ItemParameters.values`.
        rows: Their category rows, shape (batch_size, step_count + 1).
        columns: The columns of `ItemParameters.values` that are not padding for them.
    """

    family: ItemFamily
    cells: Ints
    rows: Ints
    columns: Ints


@dataclass(frozen=True)
class ItemParameters:
    """Items as arrays.

    Attributes:
        values: Shape (item_count, value_count), in the columns that `irt.families` defines. The
            intercepts and any step slopes each have `max_step_count` columns, which are 0 after
            an item's last step. With `testlets`, the column `EFFECT_SLOPE` follows.
        step_counts: Each item's highest score, shape (item_count,).
        families: Each item's family.
        testlets: Each item's testlet or `NO_TESTLET`, shape (item_count,). None if none has one.
    """

    values: Floats
    step_counts: Ints
    families: FamilyArray
    testlets: Ints | None = None

    @classmethod
    def from_table(cls, table: ItemRows) -> ItemParameters:
        """Convert the rows of an item table in the standard layout."""
        scaling_constant, families = get_parameter(table, "D", 1.0), get_families(table)
        slope = scaling_constant * get_parameter(table, "a", 1.0)
        guessing, thresholds = get_parameter(table, "c", 0.0), get_thresholds(table)
        with np.errstate(divide="ignore"):
            guessing_logit = np.log(guessing / (1 - guessing))
        has_step = ~np.isnan(thresholds)
        intercepts = np.where(has_step, -slope[:, None] * thresholds, 0)
        columns = [slope, guessing_logit, intercepts]
        if (is_nominal := families.has_step_slopes).any():
            step_slopes, step_intercepts = (
                np.nan_to_num(
                    np.diff(get_step_parameters(table, letter, intercepts.shape[1]), prepend=0)
                )
                for letter in "ac"
            )
            intercepts[is_nominal] = step_intercepts[is_nominal]
            columns.append(step_slopes)
        testlets, labels = index_testlets(table)
        if len(labels):
            effect_slope = slope * np.sqrt(get_parameter(table, TESTLET_VARIANCE, 0.0))
            columns.append(effect_slope + scaling_constant * get_parameter(table, TESTLET_SLOPE, 0))
        step_counts = has_step.sum(axis=1)
        return cls(
            np.column_stack(columns), step_counts, families, testlets if len(labels) else None
        )

    @cached_property
    def has_step_slopes(self) -> bool:
        """Whether `values` has columns of step slopes."""
        return any(family.has_step_slopes for family in self.families.rows_by_family)

    @property
    def max_step_count(self) -> int:
        column_count = self.values.shape[1] - INTERCEPTS - (self.testlets is not None)
        return column_count // (1 + self.has_step_slopes)

    @property
    def intercept_columns(self) -> slice:
        return slice(INTERCEPTS, INTERCEPTS + self.max_step_count)

    @property
    def step_slope_columns(self) -> slice:
        """The columns of `values` with step slopes; an empty slice if there are none."""
        start = self.intercept_columns.stop
        return slice(start, start + self.max_step_count * self.has_step_slopes)

    @property
    def slope(self) -> Floats:
        """D * a, shape (item_count,).

        For a nominal item it is the largest gap between its categories' sorted slopes.
        """
        if not self.has_step_slopes:
            return self.values[:, SLOPE]
        category_slopes = np.zeros((len(self.values), self.max_step_count + 1))
        category_slopes[:, 1:] = self.values[:, self.step_slope_columns].cumsum(axis=1)
        category_slopes.sort()
        gaps = (category_slopes[:, 1:] - category_slopes[:, :-1]).max(axis=1)
        return self.values[:, SLOPE] * np.where(self.families.has_step_slopes, gaps, 1)

    @property
    def effect_slope(self) -> Floats:
        """What `slope` is for theta, for the standard normal effect of the item's testlet."""
        if self.testlets is None:
            return np.zeros(len(self.values))
        is_nominal = self.families.has_step_slopes
        ratio = np.divide(
            self.slope, self.values[:, SLOPE], out=np.ones(len(is_nominal)), where=is_nominal
        )
        return self.values[:, EFFECT_SLOPE] * ratio

    def compute_marginal_slopes(self) -> Floats:
        """Return `slope`, flattened as by the integral over a testlet's effect, for the grid."""
        slope, effect_slope = self.slope, self.effect_slope
        if self.testlets is None:
            return slope
        # An effect can offset a change of theta for one item. The others then inform about it,
        # unless their slopes are in the same ratio.
        ratio, bins = effect_slope / np.where(slope == 0, np.inf, slope), self.testlets - NO_TESTLET
        squares, products, effect_squares = (
            np.bincount(bins, each * self.step_counts)[bins]
            for each in (slope**2, slope * effect_slope, effect_slope**2)
        )
        precision = 1 + np.abs(effect_squares - 2 * ratio * products + ratio**2 * squares) / 4
        return slope / np.sqrt(1 + effect_slope**2 / (_LOGISTIC_VARIANCE * precision))

    @property
    def step_slopes(self) -> Floats:
        """The factor of `values[:, SLOPE]` in each step's logit, (item_count, max_step_count)."""
        if not self.has_step_slopes:
            return self.step_mask.astype(float)
        is_nominal = self.families.has_step_slopes[:, None]
        return np.where(is_nominal, self.values[:, self.step_slope_columns], 1) * self.step_mask

    @property
    def step_mask(self) -> Mask:
        """Which intercepts belong to a step, shape (item_count, max_step_count)."""
        return np.arange(self.max_step_count) < self.step_counts[:, None]

    @cached_property
    def category_indptr(self) -> Ints:
        """Item j has the category rows `category_indptr[j]` to `category_indptr[j + 1]`."""
        return np.concatenate([[0], (self.step_counts + 1).cumsum()])

    @cached_property
    def item_of_category(self) -> Ints:
        """The item index of each category row."""
        return np.repeat(np.arange(len(self.step_counts)), self.step_counts + 1)

    @property
    def score_of_category(self) -> Ints:
        """The score of each category row."""
        return np.arange(self.category_indptr[-1]) - self.category_indptr[self.item_of_category]

    @cached_property
    def batches(self) -> list[ItemBatch]:
        """The sets of items with one family and one number of steps."""
        rows_by_family, batches = self.families.rows_by_family, []
        if sum(map(len, rows_by_family.values())) < len(self.step_counts):
            raise ValueError("Every item needs a family before its probabilities can be computed.")
        value_count = self.values.shape[1]
        for family, indices in rows_by_family.items():
            step_counts = self.step_counts[indices]
            for step_count in set(step_counts.tolist()):
                batch = indices[step_counts == step_count, None]
                rows = self.category_indptr[batch] + np.arange(step_count + 1)
                columns = np.arange(INTERCEPTS + step_count)
                if family.has_step_slopes:
                    columns = np.append(
                        columns, self.step_slope_columns.start + columns[:step_count]
                    )
                batches.append(ItemBatch(family, batch * value_count + columns, rows, columns))
        return batches

    def with_values(self, values: Floats) -> ItemParameters:
        """Return the same items with other `values`, keeping the cached index arrays."""
        items = ItemParameters(values, self.step_counts, self.families, self.testlets)
        vars(items).update({name: getattr(self, name) for name in _STRUCTURE_PROPERTIES})
        return items

    def compute_thresholds(self) -> Floats:
        """Compute b1..bk on theta, shape (item_count, max_step_count), padded with NaN."""
        slopes = self.values[:, SLOPE, None] * self.step_slopes
        with np.errstate(divide="ignore", invalid="ignore"):
            thresholds = -self.values[:, self.intercept_columns] / slopes
        return np.where(self.step_mask, thresholds, np.nan)

    def select_items(self, indices: list[int] | Ints) -> ItemParameters:
        """Return the items at `indices`."""
        families, values = self.families.select_rows(indices), self.values[indices]
        if self.has_step_slopes and not families.has_step_slopes.any():
            values = np.delete(values, self.step_slope_columns, axis=1)
        testlets = None if self.testlets is None else self.testlets[indices]
        return ItemParameters(values, self.step_counts[indices], families, testlets)

    def sum_by_item(self, category_values: Floats) -> Floats:
        """Sum an array with one row for each category to one row for each item."""
        return np.add.reduceat(category_values, self.category_indptr[:-1])


@dataclass(frozen=True)
class ConditionalItems:
    """Each item at every quadrature node of its testlet's effect.

    A *conditional row* is one category of one item at one node. The rows are in the order of
    items, then nodes, then scores. An item outside a testlet has one node.
    """

    items: ItemParameters
    quadrature: TestletQuadrature

    @classmethod
    def from_items(cls, items: ItemParameters) -> ConditionalItems:
        """Choose nodes that are dense enough for the items' slopes on the effects."""
        if items.testlets is None:
            return cls(items, TestletQuadrature.without_effects(len(items.values)))
        return cls(
            items, build_testlet_quadrature(items.testlets, items.effect_slope, items.step_counts)
        )

    @cached_property
    def expanded(self) -> ItemParameters:
        """One item without a testlet for each item and node, with the effect in its intercepts."""
        items = self.items
        if items.testlets is None:
            return items
        expanded = items.select_items(self.quadrature.item_of_node)
        shifts = expanded.values[:, EFFECT_SLOPE] * self.quadrature.effects
        expanded.values[:, items.intercept_columns] += shifts[:, None] * expanded.step_slopes
        return replace(expanded, testlets=np.full(len(shifts), NO_TESTLET))

    @cached_property
    def first_rows(self) -> Ints:
        """Each item's first conditional row, shape (item_count,)."""
        return self.expanded.category_indptr[self.quadrature.node_indptr[:-1]]

    @property
    def row_of_category(self) -> Ints:
        """The conditional row of each category row at the first node."""
        return self.first_rows[self.items.item_of_category] + self.items.score_of_category

    def compute_probabilities(self, theta: Floats) -> Floats:
        """Compute P(score | theta, effect), shape (conditional_row_count, node_count)."""
        return _compute_independent_probabilities(self.expanded, theta)

    def compute_derivatives(self, theta: Floats) -> tuple[Floats, Floats]:
        """Compute those probabilities, and the derivatives of their logarithms by `items.values`.

        The derivatives have shape (conditional_row_count, value_count, node_count).
        """
        expanded = self.expanded
        probabilities, derivatives = compute_parameter_derivatives(expanded, theta)
        self._add_effect_terms(derivatives, expanded.item_of_category)
        return probabilities, derivatives

    def sum_derivatives(self, theta: Floats, probabilities: Floats, counts: Floats) -> Floats:
        """Sum those derivatives over the rows' `counts`, to the shape of `items.values`."""
        expanded = self.expanded
        sums = np.zeros(expanded.values.shape)
        for family, cells, rows, _ in expanded.batches:
            values, batch_counts = expanded.values.take(cells), counts.take(rows, 0)
            sums.put(
                cells,
                family.sum_derivatives(values, theta, probabilities.take(rows, 0), batch_counts),
            )
        if expanded.testlets is None:
            return sums
        self._add_effect_terms(sums[..., None], np.arange(len(sums)))
        return np.add.reduceat(sums, self.quadrature.node_indptr[:-1])

    def _add_effect_terms(self, derivatives: Floats, node_of_row: Ints) -> None:
        """Apply the chain rule from `expanded.values` to `items.values`, in place."""
        expanded, effects = self.expanded, self.quadrature.effects
        if expanded.testlets is None:
            return
        by_intercept = derivatives[:, expanded.intercept_columns]
        rates = (effects[:, None] * expanded.step_slopes)[node_of_row]
        derivatives[:, EFFECT_SLOPE] = np.einsum("rkq,rk->rq", by_intercept, rates)
        if expanded.has_step_slopes:
            shifts = expanded.values[:, EFFECT_SLOPE] * effects * expanded.families.has_step_slopes
            derivatives[:, expanded.step_slope_columns] += (
                shifts[node_of_row, None, None] * by_intercept
            )

    def average_over_effects(self, row_values: Floats) -> Floats:
        """Average (conditional_row_count, node_count) to shape (category_count, node_count)."""
        expanded, quadrature = self.expanded, self.quadrature
        nodes = expanded.item_of_category
        categories = self.items.category_indptr[quadrature.item_of_node[nodes]]
        categories += expanded.score_of_category
        weights = csr_array((quadrature.weights[nodes], (categories, np.arange(len(nodes)))))
        return weights @ row_values


def compute_probabilities(items: ItemParameters, theta: Floats) -> Floats:
    """Compute P(score | theta), shape (category_count, node_count). All are above 0."""
    if items.testlets is None:
        return _compute_independent_probabilities(items, theta)
    conditional = ConditionalItems.from_items(items)
    return conditional.average_over_effects(conditional.compute_probabilities(theta))


def compute_probabilities_at_effects(
    item: ItemParameters, theta: Floats, effects: Floats
) -> Floats:
    """Compute one testlet item's P(score | theta, effect), for pairs of `theta` and `effects`."""
    values = item.values[:, :EFFECT_SLOPE].copy()
    logits = values[0, SLOPE] * theta + item.values[0, EFFECT_SLOPE] * effects
    values[0, SLOPE] = 1
    return compute_probabilities(replace(item, values=values, testlets=None), logits)


def compute_parameter_derivatives(items: ItemParameters, theta: Floats) -> tuple[Floats, Floats]:
    """Compute the probabilities, and the derivatives of their logarithms by `items.values`.

    Both are at testlet effects of 0; `ConditionalItems` has those at other effects.

    Returns:
        Shapes (category_count, node_count) and (category_count, values.shape[1], node_count).
    """
    category_count = items.category_indptr[-1]
    probabilities = np.empty((category_count, len(theta)))
    derivatives = np.zeros((category_count, items.values.shape[1], len(theta)))
    for family, cells, rows, columns in items.batches:
        values = items.values.take(cells)
        probabilities[rows], batch_derivatives = family.compute_derivatives(values, theta)
        if family.has_step_slopes:
            derivatives[rows[..., None], columns] = batch_derivatives
        else:
            derivatives[rows, : len(columns)] = batch_derivatives
    return probabilities, derivatives


def compute_theta_derivatives(items: ItemParameters, theta: Floats) -> tuple[Floats, Floats]:
    """Compute the probabilities, and the derivatives of their logarithms by theta.

    Both have shape (category_count, node_count). Theta enters only through the step logits, so
    its derivative is the sum of the intercepts' derivatives, each times the slope of its step.
    """
    conditional = ConditionalItems.from_items(items)
    expanded = conditional.expanded
    probabilities, derivatives = compute_parameter_derivatives(expanded, theta)
    slopes = (expanded.values[:, SLOPE, None] * expanded.step_slopes)[expanded.item_of_category]
    gradient = np.einsum("rkq,rk->rq", derivatives[:, items.intercept_columns], slopes)
    if items.testlets is None:
        return probabilities, gradient
    marginal = conditional.average_over_effects(probabilities)
    return marginal, conditional.average_over_effects(probabilities * gradient) / marginal


def compute_item_information(items: ItemParameters, theta: Floats) -> Floats:
    """Compute the Fisher information about theta, shape (item_count, node_count)."""
    probabilities, derivatives = compute_theta_derivatives(items, theta)
    return items.sum_by_item(probabilities * derivatives**2)


def compute_expected_scores(items: ItemParameters, theta: Floats) -> Floats:
    """Compute each item's expected score, shape (item_count, node_count)."""
    return items.sum_by_item(compute_probabilities(items, theta) * items.score_of_category[:, None])


def _compute_independent_probabilities(items: ItemParameters, theta: Floats) -> Floats:
    probabilities = np.empty((items.category_indptr[-1], len(theta)))
    for family, cells, rows, _ in items.batches:
        probabilities[rows] = family.compute_probabilities(items.values.take(cells), theta)
    return probabilities
