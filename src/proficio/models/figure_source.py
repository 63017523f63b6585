"""Adapts a model's posteriors to the `PosteriorSource` protocol that figures read."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from proficio.errors import ProficioError
from proficio.estimation.measurement.likelihood_table import compute_log_curves
from proficio.models.posteriors import StudentPosteriors
from proficio.numerics.arrays import Floats, Mask
from proficio.reporting.figures.sources import PersonCurves

# A person's curves cover this many SDs of the prior, and of the posterior, on each side.
_PRIOR_SD_RANGE, _POSTERIOR_SD_RANGE = 4, 6
_POINT_COUNT = 601


@dataclass(frozen=True)
class PosteriorFigureSource:
    """Implements `proficio.reporting.figures.sources.PosteriorSource`, which documents it."""

    posteriors: StudentPosteriors

    @property
    def covariates(self) -> list[str]:
        return list(self.posteriors.model_data.encoding.terms.variables)

    @property
    def group_variable(self) -> str | None:
        return self.posteriors.model_data.specification.group

    @property
    def cluster_ids(self) -> pd.DataFrame:
        return self.posteriors.model_data.cluster_ids

    @property
    def version_table(self) -> pd.DataFrame:
        return self.posteriors.model_data.item_index.version_table.frame

    @property
    def has_covariates(self) -> Mask:
        return self.posteriors.model_data.row_mask

    @property
    def is_fitted(self) -> Mask:
        is_fitted = self.has_covariates.copy()
        is_fitted[self.has_covariates] = self.posteriors.model_data.sample.weights > 0
        return is_fitted

    def compute_person_curves(self, row: int, scale: str | None) -> PersonCurves:
        model_data, posterior = self.posteriors.model_data, self.posteriors.posterior
        person = int(self.has_covariates[:row].sum())
        responses = model_data.responses.select_persons(np.array([person]))
        if scale is None:
            site = int(np.diff(responses.indptr)[: len(model_data.scales)].argmax())
        else:
            site = model_data.scales.index(scale)
        # The site's cavity is the prior given everything but the responses on this scale.
        sites = posterior.integral.site_posterior
        prior_mean = sites.cavity_mean[site, person]
        prior_sd = np.sqrt(sites.cavity_variance[site, person])
        mean, sd = sites.mean[site, person], np.sqrt(sites.variance[site, person])
        theta = np.linspace(
            min(prior_mean - _PRIOR_SD_RANGE * prior_sd, mean - _POSTERIOR_SD_RANGE * sd),
            max(prior_mean + _PRIOR_SD_RANGE * prior_sd, mean + _POSTERIOR_SD_RANGE * sd),
            _POINT_COUNT,
        )
        patterns, log_curves = compute_log_curves(responses, model_data.items, theta)
        entries = slice(responses.indptr[site], responses.indptr[site + 1])
        return PersonCurves(
            scale=model_data.scales[site],
            theta=theta,
            log_likelihood=patterns.sum_category_values(log_curves)[0, site],
            log_prior=self.posteriors.population.residuals.compute_log_density(
                theta,
                mean=prior_mean,
                sd=prior_sd,
                group=model_data.sample.group_index[person],
                grid=posterior.likelihood_table.grid,
            ),
            response_count=float(responses.expand_entry_weights()[entries].sum()),
            uses_other_scales=responses.site_count > 1,
            uses_cluster=model_data.sample.clusters is not None,
        )

    def compute_average_posterior(self, scale: str) -> tuple[Floats, Floats]:
        model_data = self.posteriors.model_data
        weights = self.posteriors.compute_posterior_weights(model_data.prediction_sample)
        density = weights.sum_over_persons()[model_data.scales.index(scale)]
        if not density.any():
            raise ProficioError(f"No item measures {scale} alone, so it has no such figure.")
        return weights.grid.points, density / density.sum()
