"""The estimation of item parameters from published PVs, pooled and by country."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.estimation.measurement.responses import ResponsesByPerson, sort_responses_by_person
from proficio.irt.families import (
    INTERCEPTS,
    SLOPE,
    FamilyArray,
    ThreeParameterLogistic,
    TwoParameterLogistic,
    get_family,
)
from proficio.irt.item_columns import AGENCY_MODEL, get_families
from proficio.irt.item_index import build_item_index
from proficio.irt.item_rows import ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.irt.responses import validate_scores
from proficio.models.recovery.inputs import RecoveryInputs
from proficio.models.recovery.item_curves import (
    NODES,
    build_initial_items,
    compute_pseudocounts,
    count_responses,
    fit_items,
    select_better_items,
)
from proficio.models.recovery.moments import (
    Moments,
    compute_value_moments,
    find_persons_with_values,
    fit_population_moments,
)
from proficio.numerics.arrays import Floats, Ints, Mask
from proficio.runtime.progress import report_progress, use_progress_listener

# Expected responses that are added to every item, so that an empty category has a finite logit.
_MIN_PSEUDOCOUNT = 0.5
# A country's responses to an item are supplemented up to this count from the pooled item curve.
_MIN_ITEM_RESPONSES = 100
# A country with fewer students on a scale uses the pooled parameters.
_MIN_COUNTRY_STUDENTS = 50
# A higher score is more likely a missing code than a category.
_MAX_SCORE = 20
# If the fitted SD and that of the PVs differ by a larger factor, the PVs are not posterior draws.
_MAX_SD_RATIO = 2.0
_PROGRESS_TASK = "Recovering item parameters"


@dataclass(frozen=True)
class RecoveredItems:
    """Parameters on theta = (PV - mean) / sd, for the rows of `RecoveryInputs.items`.

    Attributes:
        constants: Each scale's mean and SD of the PVs.
        common: The parameters from all countries.
        by_country: Each country's parameters, and the mask of the items that they apply to.
    """

    constants: list[Moments]
    common: ItemParameters
    by_country: dict[str, tuple[ItemParameters, Mask]]


def estimate_items(inputs: RecoveryInputs) -> RecoveredItems:
    """Estimate the items of all the scales of `inputs`."""
    problem = _RecoveryProblem(inputs)
    # A missing country is a group of its own in the pooled counts.
    persons_by_group = [
        np.flatnonzero((inputs.country_index == country) & (inputs.weights > 0))
        for country in range(-1, len(inputs.countries))
    ]
    counts_by_group = [problem.count_responses(persons) for persons in persons_by_group]
    with use_progress_listener(None):
        common = problem.fit_pooled_items(np.sum(counts_by_group, axis=0))
    by_country = {}
    if len(inputs.countries) > 1:
        groups = zip(inputs.countries, persons_by_group[1:], counts_by_group[1:], strict=True)
        for index, (country, persons, counts) in enumerate(groups):
            report_progress(_PROGRESS_TASK, index, len(inputs.countries))
            if sites := problem.list_measured_sites(persons):
                with use_progress_listener(None):
                    items = problem.fit_country_items(common, counts, sites)
                    items = problem.match_moments(items, persons, sites, country)
                is_answered = items.sum_by_item(counts.sum(axis=1)) > 0
                by_country[country] = items, is_answered & np.isin(problem.site_of_item, sites)
    if not by_country:
        all_sites = list(range(len(inputs.scales)))
        common = problem.match_moments(common, np.flatnonzero(inputs.weights), all_sites, None)
    return RecoveredItems(problem.constants, common, by_country)


class _RecoveryProblem:
    """The inputs as arrays. Each scale is one site."""

    def __init__(self, inputs: RecoveryInputs) -> None:
        self.inputs = inputs
        by_item = inputs.responses
        max_scores = np.maximum.reduceat(by_item.scores, by_item.indptr[:-1])
        self.step_counts = np.ceil(max_scores).clip(1, _MAX_SCORE).astype(np.intp)
        validate_scores(by_item, self.step_counts)
        self.category_indptr = np.r_[0, np.cumsum(self.step_counts + 1)]
        table = ItemTable.from_frame(inputs.items[["item", "scale"]])
        item_index = build_item_index(table, inputs.scales, pd.Series, by_item.person_count)
        self.site_of_item = item_index.site_of_item
        self.responses = sort_responses_by_person(by_item, item_index, self.category_indptr)
        self.has_values = find_persons_with_values(inputs.values)
        self.is_measured = self.responses.find_observed_sites() & self.has_values

        self.constants = [compute_value_moments(values, inputs.weights) for values in inputs.values]
        for site, scale in enumerate(inputs.scales):
            if not (self.constants[site].sd > 0 and inputs.weights @ self.is_measured[:, site]):
                raise ProficioError(
                    f"Cannot recover the item parameters of {scale!r}: its plausible values are "
                    "constant, or no student with a weight has both them and responses. Read the "
                    "agency's student file together with its file of responses."
                )

    def count_responses(self, persons: Ints) -> Floats:
        """Return the expected counts of `persons`, with their weights scaled to a mean of 1."""
        counts = np.zeros((self.category_indptr[-1], len(NODES)))
        if not len(persons):
            return counts
        responses, weights = self.responses.select_persons(persons), self.inputs.weights[persons]
        for site in range(responses.site_count):
            counts += count_responses(
                responses.select_sites([site]),
                self._standardize_values(site, persons),
                weights / weights.mean(),
                len(counts),
            )
        return counts

    def list_measured_sites(self, persons: Ints) -> list[int]:
        """Return the sites on which enough of `persons` have responses and PVs."""
        student_counts = self.is_measured[persons].sum(axis=0)
        return np.flatnonzero(student_counts >= _MIN_COUNTRY_STUDENTS).tolist()

    def fit_pooled_items(self, counts: Floats) -> ItemParameters:
        """Fit each item in its stated family or, without one, in the better of two."""
        stated = self._get_stated_families()

        def fit_with_default(default_name: str) -> ItemParameters:
            families = FamilyArray(np.where(stated.is_stated, stated.names, default_name))
            families = families.adapt_to_step_counts(self.step_counts)
            start = build_initial_items(families, self.step_counts, counts)
            pseudocounts = np.full(len(families), _MIN_PSEUDOCOUNT)
            return self._fit_sites(start, counts, pseudocounts, range(len(self.inputs.scales)))

        items = fit_with_default(TwoParameterLogistic.name)
        if (stated.is_stated | (self.step_counts > 1)).all():
            return items
        return select_better_items(items, fit_with_default(ThreeParameterLogistic.name), counts)

    def fit_country_items(
        self, common: ItemParameters, counts: Floats, sites: list[int]
    ) -> ItemParameters:
        """Fit one country's `counts`. An item with few responses stays near its `common` fit."""
        deficits = _MIN_ITEM_RESPONSES - common.sum_by_item(counts.sum(axis=1))
        return self._fit_sites(common, counts, np.maximum(deficits, _MIN_PSEUDOCOUNT), sites)

    def match_moments(
        self, items: ItemParameters, persons: Ints, sites: list[int], country: str | None
    ) -> ItemParameters:
        """Transform `items` linearly, so that the fitted population has the moments of the PVs."""
        weights = self.inputs.weights[persons]
        responses: ResponsesByPerson = self.responses.select_persons(persons).select_sites(sites)
        fitted_moments = fit_population_moments(
            responses,
            items,
            weights,
            loadings=np.eye(len(sites)),
            has_values=self.has_values[persons][:, sites],
        )
        values = items.values.copy()
        for site, fitted in zip(sites, fitted_moments, strict=True):
            target = compute_value_moments(self._standardize_values(site, persons), weights)
            if not target.sd / _MAX_SD_RATIO < fitted.sd < target.sd * _MAX_SD_RATIO:
                where = "" if country is None else f" in {country}"
                raise ProficioError(
                    f"Cannot recover the item parameters of {self.inputs.scales[site]!r}{where}: "
                    f"the responses imply {fitted.sd / target.sd:.2g} times the SD of the "
                    "plausible values. Check that both are of the same students and scale, and "
                    "that the responses are scored; or give parameters=."
                )
            rows = self.site_of_item == site
            slopes = items.slope[rows]
            values[rows, SLOPE] = slopes * fitted.sd / target.sd
            shifts = slopes * fitted.mean - values[rows, SLOPE] * target.mean
            values[rows, INTERCEPTS:] += shifts[:, None] * items.step_mask[rows]
        return replace(items, values=values)

    def _standardize_values(self, site: int, persons: Ints) -> Floats:
        mean, sd = self.constants[site]
        return (self.inputs.values[site][persons] - mean) / sd

    def _get_stated_families(self) -> FamilyArray:
        """Return each item's `model`, or else the family that its reader recorded."""
        table, by_item = self.inputs.items, self.inputs.responses
        stated = get_families(table)
        is_invalid = stated.is_dichotomous_only & (self.step_counts > 1)
        if is_invalid.any():
            raise ProficioError(
                f"Item {format_values(table['item'][is_invalid])} is {stated.names[is_invalid][0]} "
                "but has scores above 1. Correct its scores, or its model in the item table."
            )
        # Fractional credit is the probability of a guess, so it marks a multiple-choice item.
        has_fractions = np.logical_or.reduceat(by_item.scores % 1 > 0, by_item.indptr[:-1])
        names = np.where(has_fractions, ThreeParameterLogistic.name, stated.names)
        if AGENCY_MODEL in table:
            is_recorded = table[AGENCY_MODEL].notna().to_numpy()
            names[is_recorded] = [get_family(n).name for n in table[AGENCY_MODEL][is_recorded]]
        return FamilyArray(np.where(stated.is_stated, stated.names, names))

    def _fit_sites(
        self, start: ItemParameters, counts: Floats, pseudocounts: Floats, sites: range | list[int]
    ) -> ItemParameters:
        """Fit the items of `sites`, with `pseudocounts` more responses that follow `start`."""
        values = start.values.copy()
        for site in sites:
            rows = self.site_of_item == site
            items = start.select_items(np.flatnonzero(rows).tolist())
            site_counts = counts[rows[start.item_of_category]]
            site_counts += compute_pseudocounts(items, site_counts, pseudocounts[rows])
            values[rows] = fit_items(items, site_counts).values
        return replace(start, values=values)
