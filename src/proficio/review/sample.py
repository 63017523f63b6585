"""The responses, weights and sampling units that every diagnostic of one scale reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
lazy from scipy import sparse

from proficio.data.study import Study
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.reporting.results import Dropped
from proficio.scoring.scale_responses import ScaleResponses
from proficio.survey.estimators import VarianceEstimator
lazy from proficio.survey.weighting import DomainWeights

_MAX_BATCH_CELLS = 4_000_000
# Sums of up to 2**13 hashes of this size are exact in floating point.
_HASH_BOUND = 2**40


@dataclass(frozen=True, kw_only=True, eq=False)
class ReviewSample:
    """The responses to one scale. An *entry* is one person's response to one item.

    Attributes:
        study: The study, with scored responses.
        scale: The scale's name.
        scale_study: The same rows, perhaps without the columns that models do not need.
        responses: The responses of all those rows, with the index of the item table.
        item_names: The data's column for each item.
        max_scores: Each item's highest score, shape (item_count,).
        estimator: The variance estimator of the study's design.
        row_indices: Each person's row of the study, ascending.
        items: The item of each entry, ascending.
        persons: The person of each entry, ascending within an item.
        scores: The whole score of each entry.
        dropped: The rows and items that were left out.
        notes: What was done to the responses.
    """

    study: Study
    scale: str
    scale_study: Study
    responses: ScaleResponses
    item_names: tuple[str, ...]
    max_scores: Ints
    estimator: VarianceEstimator
    row_indices: Ints
    items: Ints
    persons: Ints
    scores: Ints
    dropped: Dropped
    notes: tuple[str, ...]

    @property
    def item_count(self) -> int:
        return len(self.item_names)

    @property
    def person_count(self) -> int:
        return len(self.row_indices)

    @cached_property
    def indptr(self) -> Ints:
        """Item j has the entries `indptr[j]` to `indptr[j + 1]`."""
        return np.searchsorted(self.items, np.arange(self.item_count + 1))

    @cached_property
    def response_counts(self) -> Ints:
        """The number of entries of each item."""
        return np.diff(self.indptr)

    @cached_property
    def by_person(self) -> sparse.csr_array:
        """The index of each entry, as a persons x items matrix with sorted rows."""
        arrays = np.arange(len(self.items)), self.persons, self.indptr
        matrix = sparse.csc_array(arrays, shape=(self.person_count, self.item_count)).tocsr()
        # One index type, so that kernels compile once.
        matrix.indices, matrix.indptr = (
            indices.astype(np.intp, copy=False) for indices in (matrix.indices, matrix.indptr)
        )
        return matrix

    @cached_property
    def weights(self) -> Floats:
        """Each person's weight, scaled to a mean of 1."""
        weights = np.nan_to_num(self.estimator.full_weights[self.row_indices])
        return weights / weights.mean()

    @cached_property
    def entry_weights(self) -> Floats:
        return self.weights[self.persons]

    @cached_property
    def domain(self) -> DomainWeights:
        return self.estimator.build_domain_weights(self.row_indices)

    @cached_property
    def is_simple_random(self) -> bool:
        """Whether the persons are independent and equally weighted, as textbook formulas assume."""
        design = self.study.design
        has_structure = design.psu or design.strata or design.has_replicates
        return not has_structure and bool(np.ptp(self.weights) == 0)

    @cached_property
    def units(self) -> Ints:
        """Each person's PSU, numbered from 0. Without several PSUs, each person is one."""
        design = self.study.design
        if design.psu or design.has_replicates:
            units = pd.factorize(self.domain.unit_design.unit)[0]
            if units.any():
                return units
        return np.arange(self.person_count)

    @cached_property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    @property
    def is_clustered(self) -> bool:
        return self.unit_count < self.person_count

    @property
    def has_one_form(self) -> bool:
        """Whether each item has a response from every person, or from none."""
        return bool(np.isin(self.response_counts, (0, self.person_count)).all())

    @cached_property
    def forms(self) -> Ints:
        """Each person's form, which is the set of items that the person has responses to."""
        if self.has_one_form:
            return np.zeros(self.person_count, np.intp)
        return self.number_patterns(self.items)

    def number_patterns(self, labels: Ints) -> Ints:
        """Number the persons so that those with the same set of entry `labels` are equal."""
        hashes = np.random.default_rng(0).integers(_HASH_BOUND, size=(2, labels.max(initial=0) + 1))
        first, second = (self.sum_by_person(row.astype(float)[labels]) for row in hashes)
        return pd.factorize(first + 1j * second)[0]

    def sum_by_item(self, values: Floats | Ints | Mask) -> Floats:
        """Sum one value for each entry to shape (item_count,)."""
        sums, is_answered = np.zeros(self.item_count), self.response_counts > 0
        # Several times as fast as np.bincount, whose additions to one bin wait for each other.
        sums[is_answered] = np.add.reduceat(values, self.indptr[:-1][is_answered], dtype=float)
        return sums

    def sum_by_person(self, values: Floats | Ints | Mask) -> Floats:
        """Sum one value for each entry to shape (person_count,)."""
        return np.bincount(self.persons, values, self.person_count)

    def average_by_item(self, values: Floats | Ints) -> Floats:
        """Return each item's weighted mean of `values`, or NaN if it has no entry."""
        weights = self.entry_weights
        return divide(self.sum_by_item(weights * values), self.sum_by_item(weights))

    def select_entries(self, is_kept: Mask) -> ReviewSample:
        """Return the sample with some entries. Persons and items keep their numbers."""
        if is_kept.all():
            return self
        items, persons, scores = self.items[is_kept], self.persons[is_kept], self.scores[is_kept]
        return replace(self, items=items, persons=persons, scores=scores)

    def select_persons(self, is_kept: Mask) -> ReviewSample:
        """Return the sample with some persons, renumbered from 0."""
        if is_kept.all():
            return self
        sample = self.select_entries(is_kept[self.persons])
        persons = (np.cumsum(is_kept) - 1)[sample.persons]
        return replace(sample, row_indices=self.row_indices[is_kept], persons=persons)

    def estimate_covariances(self, influence: Floats) -> Floats:
        """Estimate the design covariance of each item's estimates.

        Args:
            influence: The derivative of an item's estimates by the weight of each of its entries,
                shape (entry_count, estimate_count).

        Returns:
            Shape (item_count, estimate_count, estimate_count). It is NaN if the persons lie in too
            few PSUs.
        """
        domain, width = self.domain, influence.shape[1]
        covariances = np.full((self.item_count, width, width), np.nan)
        if domain.degenerate_reason:
            return covariances
        batch_size = max(_MAX_BATCH_CELLS // (self.person_count * width), 1)
        for start in range(0, self.item_count, batch_size):
            stop = min(start + batch_size, self.item_count)
            entries = slice(self.indptr[start], self.indptr[stop])
            values = np.zeros((self.person_count, stop - start, width))
            values[self.persons[entries], self.items[entries] - start] = influence[entries]
            totals = domain.perturb_totals(values.reshape(self.person_count, -1))
            deviations = domain.compute_deviations(totals)[1].reshape(-1, stop - start, width)
            covariances[start:stop] = np.einsum("rja,rjb->jab", deviations, deviations)
        return covariances / domain.full_weights.mean() ** 2

    def estimate_design_effects(self, residuals: Floats, cells: Ints | None = None) -> Floats:
        """Return the factor, at least 1, by which PSUs inflate each item's variance of totals.

        Args:
            residuals: One for each entry, with a weighted mean of 0 in each item and cell.
            cells: Each entry's cell, if the item has a total for each. Their variances are pooled.
        """
        if not self.is_clustered:
            return np.ones(self.item_count)
        keys = self.units[self.persons]
        if cells is not None:
            keys = keys + cells * self.unit_count
        indices, unique_keys = pd.factorize(keys * self.item_count + self.items)
        terms = self.entry_weights * residuals
        squared_totals = np.bincount(indices, terms) ** 2
        variances = np.bincount(unique_keys % self.item_count, squared_totals, self.item_count)
        variances *= self.unit_count / (self.unit_count - 1)
        return np.fmax(divide(variances, self.sum_by_item(terms**2)), 1)

    def list_notes(self) -> list[str]:
        """Return what was left out, and what was done to the responses."""
        return [*self.dropped.format_lines(), *self.notes]


def divide(numerator: Floats | Ints | float, denominator: Floats | Ints) -> Floats:
    """Divide elementwise, with NaN where `denominator` is not positive."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.nan))
