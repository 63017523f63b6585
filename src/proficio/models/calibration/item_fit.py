"""Item fit by group: observed and expected response curves, and their RMSD and MD."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
    compute_expected_counts,
)
from proficio.estimation.moments import list_group_moments
from proficio.estimation.parameters import PopulationParameters
from proficio.irt.item_columns import is_group_specific
from proficio.irt.probabilities import ItemParameters, compute_probabilities
from proficio.models.model_data import ModelData
from proficio.numerics.arrays import Floats, Ints, Mask

type FitDensity = Literal["posterior", "normal"]

# The values of the column `status`.
COMMON = "common"
UNIQUE = "unique"
EXCLUDED = "excluded"
NOT_ADMINISTERED = "not administered"

_MAX_COUNT_ARRAY_SIZE = 500_000_000
# Students are processed in chunks, since a copy of a large group would double the memory.
_CHUNK_SIZE = 32_768
# The curves omit the nodes that hold less than this share of a group.
_MIN_CURVE_DENSITY = 1e-4
_MIN_TOTAL_WEIGHT = 1e-300


@dataclass(frozen=True, kw_only=True)
class ItemFit:
    """The sufficient statistics of item fit.

    Attributes:
        model_data: The data that were fitted.
        items: The parameters of each version.
        theta: The grid's nodes, shape (node_count,).
        expected_counts: Posterior weight, shape (group_count, category_count, node_count).
        posterior_density: The average posterior, shape (group_count, site_count, node_count).
        response_counts: Unweighted, shape (group_count, version_count).
        group_of_person: Each student's level of `group=`, which `dif=` does not subdivide.
        group_labels: Those levels.
    """

    model_data: ModelData
    items: ItemParameters
    theta: Floats
    expected_counts: Floats
    posterior_density: Floats
    response_counts: Floats
    group_of_person: Ints
    group_labels: pd.Index

    def tabulate_statistics(self, density: Floats | None = None) -> pd.DataFrame:
        """Return the RMSD, MD, n and status of each item in each group.

        The nodes are weighted by `density`, which defaults to `posterior_density`.
        """
        item_index, items = self.model_data.item_index, self.items
        if density is None:
            density = self.posterior_density
        expected, observed = self._compute_curves()
        differences = np.nan_to_num(observed - expected)
        weights = density[:, self._site_of_category]
        category_squares = (differences**2 * weights).sum(axis=2)
        category_means = (differences * weights).sum(axis=2) * items.score_of_category
        mean_squares = items.sum_by_item(category_squares.T).T / (items.step_counts + 1)
        mean_deviations = items.sum_by_item(category_means.T).T / items.step_counts

        # Where a group uses several versions of an item, as with DIF, each counts by its responses.
        is_version_of_item = item_index.item_of_version[:, None] == np.arange(
            len(item_index.item_names)
        )
        to_items = is_version_of_item.astype(float)
        counts = self.response_counts @ to_items
        with np.errstate(invalid="ignore"):
            rmsd = np.sqrt((self.response_counts * mean_squares) @ to_items / counts)
            md = (self.response_counts * mean_deviations) @ to_items / counts
        specific_counts = self.response_counts * is_group_specific(item_index.version_table)
        status = np.select(
            [specific_counts @ to_items > 0, counts > 0, self._find_administered_cells()],
            [UNIQUE, COMMON, EXCLUDED],
            NOT_ADMINISTERED,
        )
        columns = {"rmsd": rmsd, "md": md, "n": counts.round().astype(int), "status": status}
        index = pd.MultiIndex.from_product(
            [list(item_index.item_names), self.group_labels], names=["item", "group"]
        )
        table = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index)
        return table.reset_index()

    def tabulate_curves(self) -> pd.DataFrame:
        """Return each category's observed and expected share where a group has students."""
        item_index, version_of_category = self.model_data.item_index, self.items.item_of_category
        expected, observed = self._compute_curves()
        density = self.posterior_density[:, self._site_of_category]
        has_responses = self.response_counts[:, version_of_category, None] > 0
        groups, categories, nodes = np.nonzero(has_responses & (density > _MIN_CURVE_DENSITY))
        item_of_category = item_index.item_of_version[version_of_category]
        return pd.DataFrame(
            {
                "item": np.array(item_index.item_names)[item_of_category[categories]],
                "group": self.group_labels[groups],
                "score": self.items.score_of_category[categories],
                "theta": self.theta[nodes],
                "observed": observed[groups, categories, nodes],
                "expected": expected[categories, nodes],
                "density": density[groups, categories, nodes],
            }
        )

    def compute_normal_density(self, population: PopulationParameters) -> Floats:
        """Return a normal density with each group's moments, shaped as `posterior_density`."""
        sample = self.model_data.sample
        moments = list_group_moments(sample, population)
        means = np.array([sample.loadings @ group.mean for group in moments])
        covariances = np.array([group.covariance for group in moments])
        variances = ((sample.loadings @ covariances) * sample.loadings).sum(axis=2)
        density = np.exp(-0.5 * (self.theta - means[..., None]) ** 2 / variances[..., None])
        density /= density.sum(axis=2, keepdims=True)

        # With `dif=`, a reported group is a mixture of the model's groups.
        shares = np.zeros((len(self.group_labels), sample.group_count))
        np.add.at(shares, (self.group_of_person, sample.group_index), sample.weights)
        return np.tensordot(shares / shares.sum(axis=1, keepdims=True), density, axes=1)

    @property
    def _site_of_category(self) -> Ints:
        item_index = self.model_data.item_index
        return item_index.site_of_item[item_index.item_of_version[self.items.item_of_category]]

    def _compute_curves(self) -> tuple[Floats, Floats]:
        """Return the model's probabilities, and each group's observed proportions."""
        totals = np.add.reduceat(self.expected_counts, self.items.category_indptr[:-1], axis=1)
        with np.errstate(invalid="ignore"):
            observed = self.expected_counts / totals[:, self.items.item_of_category]
        return compute_probabilities(self.items, self.theta), observed

    def _find_administered_cells(self) -> Mask:
        """Return where a group responded, even if excluded, shape (group_count, item_count)."""
        responses, weights = self.model_data.item_responses, self.model_data.sample.weights
        totals = np.zeros((len(self.group_labels), len(responses.item_names)))
        for item in range(len(responses.item_names)):
            person_indices, _ = responses.get_item_responses(item)
            totals[:, item] = np.bincount(
                self.group_of_person[person_indices], weights[person_indices], len(totals)
            )
        return totals > 0


def compute_item_fit(
    model_data: ModelData, items: ItemParameters, theta: Floats, posterior_weights: PosteriorWeights
) -> ItemFit:
    """Sum the students' weighted posteriors, which are on the nodes `theta`, by group."""
    sample, category_count = model_data.sample, int(items.category_indptr[-1])
    group_of_person, group_labels = _index_reported_groups(model_data)
    group_count, version_count = len(group_labels), len(items.step_counts)
    if group_count * category_count * len(theta) > _MAX_COUNT_ARRAY_SIZE:
        raise ProficioError(
            f"There are too many items and groups to assess at once: {version_count:,} items in "
            f"{group_count:,} groups. Use fewer groups."
        )
    expected_counts = np.zeros((group_count, category_count, len(theta)))
    density = np.zeros((group_count, len(sample.loadings), len(theta)))
    response_counts = np.zeros((group_count, version_count))
    for group in range(group_count):
        members = np.flatnonzero((group_of_person == group) & (sample.weights > 0))
        for chunk in np.array_split(members, 1 + len(members) // _CHUNK_SIZE):
            responses = model_data.responses.select_persons(chunk)
            chunk_weights = posterior_weights.select_persons(chunk)
            expected_counts[group] += compute_expected_counts(
                responses, chunk_weights, category_count
            )
            density[group] += chunk_weights.sum_over_persons()
            versions = items.item_of_category[responses.category_rows]
            response_counts[group] += np.bincount(
                versions, responses.expand_entry_weights(), version_count
            )
    density /= np.maximum(density.sum(axis=2, keepdims=True), _MIN_TOTAL_WEIGHT)
    return ItemFit(
        model_data=model_data,
        items=items,
        theta=theta,
        expected_counts=expected_counts,
        posterior_density=density,
        response_counts=response_counts,
        group_of_person=group_of_person,
        group_labels=group_labels,
    )


def _index_reported_groups(model_data: ModelData) -> tuple[Ints, pd.Index]:
    """Return each student's level of `group=` and the labels, ignoring `variance_factors`."""
    specification = model_data.specification
    if not specification.variance_factors:
        return model_data.sample.group_index, model_data.group_labels
    if specification.group is None:
        return np.zeros_like(model_data.sample.group_index), pd.Index(["all"])
    values = model_data.study.column(specification.group)[model_data.row_mask]
    group_of_person, labels = pd.factorize(values, sort=True)
    return group_of_person, pd.Index(list(labels))
