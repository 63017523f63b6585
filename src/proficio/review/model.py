"""The item parameters, population and posteriors that the model-based diagnostics share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.estimation.integration.posterior import ConvergedPosterior, compute_posterior_weights
from proficio.estimation.measurement.fixed_items import FixedItemModel
from proficio.estimation.measurement.posterior_weights import (
    PosteriorWeights,
    compute_expected_counts,
)
from proficio.estimation.measurement.responses import ResponsesByPerson
from proficio.estimation.parameters import PopulationParameters
from proficio.estimation.residuals import ResidualDistribution
from proficio.estimation.sample import ModelSample
from proficio.formulas.expressions import quote_name
from proficio.irt.item_columns import NO_TESTLET, has_parameters
from proficio.irt.item_index import NO_VERSION
from proficio.irt.probabilities import (
    ItemParameters,
    compute_expected_scores,
    compute_probabilities,
)
from proficio.limits import check_limit
from proficio.models.calibration.table_columns import is_anchor
from proficio.numerics.arrays import Floats, Floats32, Ints, Mask
from proficio.options.choices import parse_choice
from proficio.options.models import ItemModelName
from proficio.reporting.results import Dropped
from proficio.review.sample import ReviewSample
from proficio.scoring.scale_responses import (
    OptionalPosteriors,
    ScaleResponses,
    read_scale_responses,
)
lazy from proficio.estimation.fitting import maximize_likelihood
lazy from proficio.models.calibration.anchors import has_any_parameter
lazy from proficio.models.calibration.fitting import calibrate
lazy from proficio.models.calibration.result import Calibration

_MIN_SD, _WEIGHT_TOLERANCE = 1e-3, 1e-9
_MAX_SLOPE = 5.0  # logits per SD
# An item's mean residual is 0 at its own estimates, and otherwise has a z statistic with a median
# of 0.67 in absolute value.
_MAX_MEDIAN_Z_AT_ESTIMATES = 0.15

# An alias is evaluated lazily, unlike the annotations of a dataclass.
type OptionalCalibration = Calibration | None


class _PopulationFit(NamedTuple):
    """One normal population, with the posteriors under it."""

    sample: ModelSample
    population: PopulationParameters
    posterior: ConvergedPosterior


@dataclass(frozen=True, kw_only=True, eq=False)
class ReviewModel:
    """One scale's items with a normal population.

    Attributes:
        sample: The entries that have parameters. Its scores are the model's categories.
        parameters: Each version's parameters. A version is an item's, or its own in one group.
        version_table: The item table's row for each version.
        item_of_version: The index in `sample.item_names` of each version.
        versions: The version of each entry.
        calibration: The calibration that the diagnostic ran, if an item lacked parameters.
        source: The study's responses under these parameters, whose arrays and model are reused if
            they cover the same entries.
    """

    sample: ReviewSample
    parameters: ItemParameters
    version_table: pd.DataFrame
    item_of_version: Ints
    versions: Ints
    calibration: OptionalCalibration
    source: ScaleResponses

    @cached_property
    def responses(self) -> ResponsesByPerson:
        """The category of each entry, in the order of `sample.by_person`."""
        if self._has_all_responses:
            return self.source.by_person
        by_person, first_categories = self.sample.by_person, self.parameters.category_indptr
        categories = first_categories.astype(np.int32)[self.versions]
        categories += self.sample.scores
        return ResponsesByPerson(
            self.sample.person_count,
            1,
            by_person.indptr,
            categories[by_person.data],
            np.zeros(0, np.float32),
        )

    @cached_property
    def mean(self) -> float:
        """The population's mean on theta."""
        return float(self._population_fit.population.coefficients[0, 0])

    @cached_property
    def sd(self) -> float:
        """The population's SD on theta."""
        return max(float(np.sqrt(self._population_fit.population.covariance[0, 0, 0])), _MIN_SD)

    @cached_property
    def theta(self) -> Floats:
        """The grid, shape (node_count,)."""
        return self._population_fit.posterior.likelihood_table.grid.points

    @cached_property
    def prior(self) -> Floats:
        """The population's probability of each node."""
        return np.asarray(special.softmax(-0.5 * ((self.theta - self.mean) / self.sd) ** 2))

    @cached_property
    def probabilities(self) -> Floats:
        """Shape (category_count, node_count)."""
        return compute_probabilities(self.parameters, self.theta)

    @cached_property
    def expected_scores(self) -> Floats:
        """Shape (version_count, node_count)."""
        return compute_expected_scores(self.parameters, self.theta)

    @cached_property
    def main_versions(self) -> Ints:
        """Each item's version with the most entries, or `NO_VERSION`."""
        order = np.argsort(np.bincount(self.versions, minlength=len(self.item_of_version)))
        main_versions = np.full(self.sample.item_count, NO_VERSION)
        main_versions[self.item_of_version[order]] = order
        return main_versions

    @cached_property
    def is_nominal(self) -> Mask:
        """Which items have categories without an order."""
        is_nominal = np.zeros(self.sample.item_count, bool)
        is_nominal[self.item_of_version] = self.parameters.families.has_step_slopes
        return is_nominal

    @cached_property
    def testlets(self) -> Ints:
        """Each item's testlet, or `NO_TESTLET`."""
        testlets = np.full(self.sample.item_count, NO_TESTLET)
        if self.parameters.testlets is not None:
            testlets[self.item_of_version] = self.parameters.testlets
        return testlets

    @property
    def eap(self) -> Floats:
        """Each person's posterior mean of theta."""
        return np.asarray(self._population_fit.posterior.integral.mean[0])

    @property
    def posterior_variances(self) -> Floats:
        """Each person's posterior variance of theta."""
        return np.asarray(self._population_fit.posterior.integral.variance[0])

    @cached_property
    def posteriors(self) -> Floats32:
        """Each person's probability of each node, shape (person_count, node_count)."""
        return self._weight_posteriors(np.ones(self.sample.person_count)).to_array()[:, 0]

    @cached_property
    def expected_counts(self) -> Floats:
        """The weighted sum of the posteriors in each category, (category_count, node_count)."""
        return self.sum_posteriors(self.sample.weights)

    @cached_property
    def estimated_parameter_counts(self) -> Ints:
        """How many of each item's parameters were estimated from these responses.

        An item table does not say where its values came from, so this is read from the residuals.
        """
        parameters, counts = self.parameters, self.expected_counts
        means = self.expected_scores[parameters.item_of_category]
        residuals = parameters.score_of_category[:, None] - means
        totals = parameters.sum_by_item((counts * residuals).sum(axis=1))
        variances = parameters.sum_by_item((counts * residuals**2).sum(axis=1))
        is_free = ~is_anchor(self.version_table) & (variances > 0)
        z = np.abs(totals[is_free]) / np.sqrt(variances[is_free])
        if not is_free.any() or np.median(z) > _MAX_MEDIAN_Z_AT_ESTIMATES:
            return np.zeros(self.sample.item_count, np.intp)
        families, steps = parameters.families, parameters.step_counts
        slope_counts = np.where(families.has_step_slopes, steps, ~families.has_unit_slope)
        intercept_counts = np.where(families.has_shared_steps, 1, steps)
        sizes = is_free * (intercept_counts + slope_counts + families.has_guessing)
        return np.where(self.main_versions == NO_VERSION, 0, sizes[self.main_versions])

    def sum_posteriors(self, person_weights: Floats) -> Floats:
        """As `expected_counts`, with any weights."""
        posteriors = self._weight_posteriors(person_weights)
        return compute_expected_counts(self.responses, posteriors, len(self.probabilities))

    def _weight_posteriors(self, person_weights: Floats) -> PosteriorWeights:
        fit = self._population_fit
        sample = replace(fit.sample, weights=person_weights)
        return compute_posterior_weights(fit.posterior.likelihood_table, sample, fit.population)

    @cached_property
    def _has_all_responses(self) -> bool:
        """Whether the sample has every row and response of `source`, without fractional credit."""
        by_item, sample = self.source.by_item, self.sample
        sizes = by_item.person_count, len(by_item.scores)
        return sizes == (sample.person_count, len(sample.items)) and not len(
            self.source.by_person.entry_weights
        )

    @cached_property
    def _known_posteriors(self) -> OptionalPosteriors:
        """The model of `source`, if it is one normal population with the sample's weights."""
        if (fitted := self.source.fitted) is None or not self._has_all_responses:
            return None
        model_sample = fitted.model_data.sample
        is_equal = (
            type(fitted.population.residuals) is ResidualDistribution
            and model_sample.model_matrix.shape[1] == model_sample.group_count == 1
            and model_sample.clusters is None
            and np.ptp(model_sample.weights - self.sample.weights) < _WEIGHT_TOLERANCE
        )
        return fitted if is_equal else None

    @cached_property
    def _population_fit(self) -> _PopulationFit:
        if (known := self._known_posteriors) is not None:
            return _PopulationFit(known.model_data.sample, known.population, known.posterior)
        intercept_only = ModelSample(
            model_matrix=np.ones((self.sample.person_count, 1)),
            basis_transform=np.eye(1),
            weights=self.sample.weights,
            group_index=np.zeros(self.sample.person_count, np.intp),
            group_count=1,
            loadings=np.eye(1),
        )
        items = FixedItemModel(responses=self.responses, initial_items=self.parameters)
        estimator = maximize_likelihood(items, intercept_only)
        return _PopulationFit(intercept_only, estimator.population, estimator.posterior)


def fit_review_model(sample: ReviewSample, model: ItemModelName) -> ReviewModel:
    """Attach parameters to the entries. The items that lack them are calibrated under `model`."""
    model = parse_choice("model", model, ItemModelName)
    check_limit("items in one review", sample.item_count, "Review each subscale separately.")
    formula, responses = f"{quote_name(sample.scale)} ~ 1", sample.responses
    table, calibration = responses.item_index.version_table, None
    if not responses.has_all_parameters:
        free_names = set(table["item"][~has_parameters(table)])
        sample, study = _renumber_scores(sample, free_names)
        anchors = True if has_any_parameter(table).any() else None
        calibration = calibrate(formula, study, model=model, fixed=anchors)
        sample = _record_calibration(sample, calibration, len(free_names))
        responses = read_scale_responses(sample.scale, calibration.study)
    responses.item_index.check_coverage(responses.by_item)
    item_of_version, versions = _assign_versions(sample, responses)
    has_version = versions != NO_VERSION
    if responses.items.testlets is not None:
        note = (
            "Two items of one testlet are not tested for dependence. The other tests use the "
            "items' marginal curves as if they were independent, and so are approximate."
        )
        sample = replace(sample, notes=(*sample.notes, note))
    return ReviewModel(
        sample=sample.select_entries(has_version),
        parameters=responses.items,
        version_table=responses.item_index.version_table.frame,
        item_of_version=item_of_version,
        versions=versions if has_version.all() else versions[has_version],
        calibration=calibration,
        source=responses,
    )


def select_pair_model(model: ReviewModel) -> ReviewModel:
    """Return `model`, or a Rasch model if a dependent pair may have taken over its dimension.

    On a short test such a pair gets huge slopes, and then has no residuals left to correlate.
    """
    is_steep = np.abs(model.parameters.slope) * model.sd > _MAX_SLOPE
    if is_steep.sum() < 2 or not (model.calibration or model.estimated_parameter_counts.any()):
        return model
    sample = model.sample
    study = sample.scale_study.replace(
        items=pd.DataFrame({"item": sample.item_names, "scale": sample.scale})
    )
    responses = read_scale_responses(sample.scale, study)
    rasch = fit_review_model(replace(sample, scale_study=study, responses=responses), "rasch")
    names = format_values(np.array(sample.item_names)[model.item_of_version[is_steep]])
    note = f"{names} have extreme slopes, so the pairs' residuals are from a Rasch model."
    return replace(rasch, sample=replace(rasch.sample, notes=(*sample.notes, note)))


def _renumber_scores(sample: ReviewSample, names: set[str]) -> tuple[ReviewSample, Study]:
    """Give the items in `names` whole scores without gaps, as a calibration requires."""
    is_observed = np.zeros((sample.item_count, sample.max_scores.max() + 1), bool)
    is_observed[sample.items, sample.scores] = True
    is_observed[[name not in names for name in sample.item_names]] = True
    ranks = np.maximum(np.cumsum(is_observed, axis=1) - 1, 0)
    has_gap = (is_observed & (ranks != np.arange(ranks.shape[1]))).any(axis=1)
    has_gap &= is_observed.sum(axis=1) > 1
    study = sample.scale_study
    if not has_gap.any() and not sample.notes:
        return sample, study
    scores = np.where(has_gap[sample.items], ranks[sample.items, sample.scores], sample.scores)
    columns = np.full((len(study), sample.item_count), np.nan, order="F")
    columns[sample.row_indices[sample.persons], sample.items] = scores
    data, item_names = study.data, list(sample.item_names)
    columns_frame = pd.DataFrame(columns, data.index, item_names)
    study = study.replace(data=pd.concat([data.drop(columns=item_names), columns_frame], axis=1))
    return replace(sample, scores=scores), study


def _record_calibration(
    sample: ReviewSample, calibration: Calibration, free_count: int
) -> ReviewSample:
    """Return the sample with notes on its calibration."""
    omitted_items = calibration.dropped.columns
    if sample.item_count - len(omitted_items.keys() & set(sample.item_names)) < 2:
        raise ProficioError(f"Fewer than 2 items of {sample.scale} have scores that vary.")
    notes = [f"{free_count:,} items had no parameters, and were calibrated on these students."]
    if not calibration.converged:
        notes.append("That calibration did not converge. Correct the worst items, and repeat.")
    dropped = Dropped(sample.dropped, sample.dropped.columns | omitted_items)
    return replace(sample, dropped=dropped, notes=(*sample.notes, *notes))


def _assign_versions(sample: ReviewSample, responses: ScaleResponses) -> tuple[Ints, Ints]:
    """Return the sample's item of each version, and each entry's version or `NO_VERSION`."""
    index = responses.item_index
    indices = np.arange(sample.item_count)
    if index.item_names == sample.item_names and np.array_equal(
        index.version_of_pattern, [indices]
    ):
        return indices, sample.items
    sample_items = pd.Index(sample.item_names).get_indexer(pd.Index(index.item_names))
    version_of_pattern = np.full((len(index.version_of_pattern), sample.item_count), NO_VERSION)
    version_of_pattern[:, sample_items] = index.version_of_pattern
    patterns = index.pattern_of_person[sample.row_indices][sample.persons]
    return sample_items[index.item_of_version], version_of_pattern[patterns, sample.items]
