"""The population, reporting constants and cut scores that apply to a form's scores."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.irt.metrics import get_score_metrics, is_compatible
from proficio.irt.scales import get_reporting_constants
from proficio.numerics.arrays import Floats, Ints
from proficio.scoring.forms import FormSet
from proficio.scoring.person_priors import PriorOption, build_posteriors, parse_normal_prior
from proficio.scoring.summed_score_estimates import NormalPopulation
lazy from proficio.data.study_functions import parse_cuts
lazy from proficio.estimation.moments import compute_population_moments
lazy from proficio.models.regression.fitting import latent_regression

type CutsOption = Mapping[str, float] | Sequence[float] | float | None

_DECIMALS = 10


class ScoreScale(NamedTuple):
    """The map from theta to reported scores, and the levels' lower bounds in reported points."""

    location: float
    multiplier: float
    cuts: dict[str, float]

    @property
    def level_names(self) -> list[str]:
        """The levels from the lowest, which is below the first cut."""
        return [f"Below {next(iter(self.cuts))}", *self.cuts]

    @property
    def theta_cuts(self) -> Floats:
        return (np.array(list(self.cuts.values())) - self.location) / self.multiplier

    def convert_theta(self, theta: Floats) -> Floats:
        # Without the rounding, the middle score of a symmetric test could miss a cut at its value.
        return np.round(self.location + self.multiplier * theta, _DECIMALS) + 0.0

    def classify_theta(self, theta: Floats) -> Ints:
        """Return indices into `level_names`. A value on a cut is at the higher level."""
        return np.searchsorted(list(self.cuts.values()), self.convert_theta(theta), side="right")

    def find_level_names(self, theta: Floats) -> np.ndarray:
        """Return the level of each value, or None for NaN."""
        names = np.array(self.level_names, dtype=object)[self.classify_theta(theta)]
        return np.where(np.isnan(theta), np.array(None), names)

    def describe_population(self, population: NormalPopulation) -> str:
        mean, sd = (
            self.location + self.multiplier * population.mean,
            self.multiplier * population.sd,
        )
        return f"normal with mean {round(mean, 6):z.5g} and SD {sd:.5g}"


def resolve_score_scale(scale: str, study: Study, cuts: CutsOption) -> ScoreScale:
    """Return the scale with `cuts`, or else with the study's if they apply to its item scores."""
    if cuts is None and scale in study.cuts:
        # The study's cuts suit its PVs, which may be on another metric than the items.
        metric = get_score_metrics(study.scales, study.items).get(scale)
        cuts = study.cuts[scale] if is_compatible(metric, study.metrics.get(scale)) else None
    bounds = {} if cuts is None else parse_cuts(cuts)
    return ScoreScale(*get_reporting_constants(study.scales, scale), bounds)


def resolve_prior(prior: PriorOption, form_set: FormSet) -> NormalPopulation:
    """Return `prior`, or the study's, as one normal distribution; by default N(0, 1)."""
    posteriors = build_posteriors(prior, [form_set.scale], form_set.study)
    if posteriors is None:
        return NormalPopulation(*parse_normal_prior(prior, form_set.forms[0].items))
    data = posteriors.model_data
    weights = np.nan_to_num(form_set.study.design.get_weights(form_set.study.data))[data.row_mask]
    if not weights.any():
        raise ProficioError("No row has the prior's covariates. Give prior=(mean, sd).")
    moments = compute_population_moments(
        data.sample, posteriors.population, weights / weights.sum()
    )
    index = data.scales.index(form_set.scale)
    return NormalPopulation(float(moments.mean[index]), float(np.sqrt(moments.variance[index])))


def resolve_population(prior: PriorOption, form_set: FormSet) -> NormalPopulation:
    """Return `prior` or the study's, or else the normal that fits the weighted responses."""
    study = form_set.study
    if prior is None and (study.prior is None or form_set.scale not in study.prior.scales):
        prior = latent_regression(f"`{form_set.scale}` ~ 1", study, variance="robust")
    return resolve_prior(prior, form_set)
