"""The result of a latent regression that is pooled over imputations of its covariates."""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.io.read import TableSource
from proficio.models.fitted_model import validate_draw_count
from proficio.models.imputation.completion import build_completed_studies
from proficio.models.imputation.pooling import PooledModel
from proficio.models.regression.result import Fit, attach_plausible_values
from proficio.numerics.arrays import Floats
from proficio.numerics.seeds import Seed, spawn_generators
from proficio.options.models import DrawOptions, PosteriorMethod


@dataclass(frozen=True, repr=False, eq=False)
class PooledFit(Fit):
    """A `Fit` whose results for students combine those under each imputation."""

    _model: PooledModel

    @property
    @override
    def clusters(self) -> pd.DataFrame:
        tables = [fit.clusters for fit, _ in self._pair_fits(None)]
        estimate, se = _mix_moments(tables, "estimate", "se")
        mean = np.mean([table["mean"] for table in tables], axis=0)
        return tables[0].assign(estimate=estimate, se=se, mean=mean)

    @override
    def predict(self, data: Study | TableSource | None = None) -> pd.DataFrame:
        tables = [fit.predict(study) for fit, study in self._pair_fits(data)]
        return pd.DataFrame(np.mean(tables, axis=0), tables[0].index, tables[0].columns)

    @override
    def posterior(
        self, study: Study | TableSource | None = None, *, adjusted: bool = False
    ) -> pd.DataFrame:
        tables = [fit.posterior(each, adjusted=adjusted) for fit, each in self._pair_fits(study)]
        result = tables[0]
        for scale in self._model.reporting_transform.names:
            mean, sd = f"{scale}_mean", f"{scale}_sd"
            result[mean], result[sd] = _mix_moments(tables, mean, sd)
        return result

    @override
    def draw(
        self,
        n: int = DrawOptions.n,
        seed: Seed = DrawOptions.seed,
        *,
        study: Study | TableSource | None = None,
        posterior: PosteriorMethod = DrawOptions.posterior,
        fixed_coefficients: bool = DrawOptions.fixed_coefficients,
    ) -> Study:
        validate_draw_count(n)
        target = self.study if study is None else self._convert_to_study(study)
        pairs = self._pair_fits(None if study is None else target)
        scores: dict[str, Floats] = {
            scale: np.empty((len(target), n)) for scale in self._model.reporting_transform.names
        }
        generators = spawn_generators(seed, len(pairs))
        # PV m comes from imputation m. PVs beyond the last imputation start again at the first.
        for index, (fit, completed_study) in enumerate(pairs[:n]):
            students = fit._resolve_posteriors(completed_study)
            draws = fit._model.draw_scores(
                len(range(index, n, len(pairs))),
                generators[index],
                students=students,
                posterior=posterior,
                fixed_coefficients=fixed_coefficients,
            )
            for scale, values in draws.items():
                scores[scale][:, index :: len(pairs)] = values
        # The completed study has the provenance and notes, but also one imputation as a column.
        completed = attach_plausible_values(students, scores, self._model.nonnormal_scales)
        if study is not None:
            target = target.replace(items=self.study.items, scales=self.study.scales)
        drawn = target.with_plausible_values(scores, completed.conditioning[self.scales[0]])
        return drawn.replace(notes=completed.notes)

    @override
    def plot(self, kind: str = "coefficients", **options: Any) -> Figure:
        if kind in ("student", "predictions"):
            names = format_values(self._model.imputed_columns)
            raise ProficioError(
                f"The {kind} figure needs one value of {names} for each student. Use "
                "fit.predict() or fit.posterior(), which average over its values."
            )
        return super().plot(kind, **options)

    def _pair_fits(self, data: Study | TableSource | None) -> list[tuple[Fit, Study | None]]:
        """Return each imputation's fit with its completed `data`, or None for the fitted study.

        `data` may hold an imputed variable as one column, which then applies to every fit.
        """
        fits = [Fit(member) for member in self._model.members]
        if data is None:
            return [(fit, None) for fit in fits]
        study, imputed_columns = self._convert_to_study(data), {}
        for name, columns in self._model.imputed_columns.items():
            if name in study.imputed:
                columns = study.imputed[name]
            elif name in study.variables:
                continue
            elif scale := study.find_scale(name):
                columns = study.plausible[scale]
            elif not all(column in study.variables for column in columns):
                raise ProficioError(
                    f"The data lack the covariate {name!r}. Give its plausible values, or one "
                    "column of that name."
                )
            imputed_columns[name] = columns
        if not imputed_columns:
            return [(fit, study) for fit in fits]
        studies = build_completed_studies(study, imputed_columns)
        return [(fits[index % len(fits)], each) for index, each in enumerate(studies)]


def _mix_moments(tables: list[pd.DataFrame], mean: str, sd: str) -> tuple[Floats, Floats]:
    """Return the mean and SD of the equal mixture whose components are columns of `tables`."""
    means, sds = (np.array([table[name] for table in tables]) for name in (mean, sd))
    return means.mean(axis=0), np.sqrt((sds**2).mean(axis=0) + means.var(axis=0))
