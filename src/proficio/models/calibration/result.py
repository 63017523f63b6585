"""`Calibration`: the public view of a `CalibratedModel`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure
lazy from scipy import special

from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.matrix import find_complete_rows
from proficio.io.atomic import PathLike
from proficio.io.read import TableSource
from proficio.irt.item_index import NO_VERSION, find_version_indices
from proficio.models.calibration.calibrated_model import CalibratedModel
from proficio.options.analysis import AdjustmentMethod, InferenceOptions
from proficio.options.choices import parse_choice
from proficio.reporting.results import Dropped, Result, TableResult, format_table
from proficio.runtime.progress import report_progress, use_progress_listener
lazy from proficio.data.rater_design import RATER
lazy from proficio.models.calibration.driver import refit_calibration
lazy from proficio.models.calibration.facets import tabulate_facets
lazy from proficio.models.calibration.item_fit import COMMON, NOT_ADMINISTERED, FitDensity
lazy from proficio.models.calibration.item_predictors import build_predictor_matrix
lazy from proficio.models.calibration.misfit import MIN_COMMON_ITEM_COUNT, MIN_RESPONSE_COUNT
lazy from proficio.models.calibration.precision import PrecisionGain, compute_precision_gain
lazy from proficio.models.calibration.schema import save_calibration
lazy from proficio.models.calibration.table_columns import (
    ANCHOR,
    FIXED_PARAMETERS,
    select_explained_rows,
)
lazy from proficio.models.calibration.testlets import tabulate_testlets
lazy from proficio.models.figure_source import PosteriorFigureSource
lazy from proficio.models.regression.report import format_heading, list_footnotes
lazy from proficio.models.regression.result import Fit
lazy from proficio.reporting.figures.calibration import plot_calibration
lazy from proficio.survey.inference import adjust_p_values

_MAX_FOOTNOTE_ROWS = 100


@dataclass(frozen=True, repr=False, eq=False)
class Calibration(Result):
    """Item parameters with their population model, from `calibrate` or `load`.

    Standard errors are computed on first use.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(1000, items=6, seed=1)
        >>> calibration = pf.calibrate("theta ~ 1", study, group="female")
        >>> calibration.converged, calibration.groups["group"].tolist()
        (True, [0, 1])
        >>> bool(calibration.item_fit()["rmsd"].max() < 0.1)
        True
        >>> calibration.population.draw(5, seed=1).values("theta").shape
        (1000, 5)
    """

    _model: CalibratedModel

    @cached_property
    def population(self) -> Fit:
        """The population model, which draws plausible values."""
        return Fit(self._model.fitted_model)

    @cached_property
    def study(self) -> Study:
        """The study with the calibrated items, and with the population as its `prior`."""
        fitted_model = self._model.fitted_model
        return fitted_model.model_data.study.replace(prior=fitted_model.posteriors)

    @property
    def items(self) -> pd.DataFrame:
        """The item table with standard errors. `Study(items=...)` and `proficio fit` read it."""
        model_data = self._model.fitted_model.model_data
        table = model_data.item_table
        versions = find_version_indices(table, model_data.item_index.version_table)
        errors = self._model.inference.standard_errors
        se = {
            name: np.where(versions == NO_VERSION, np.nan, column[versions])
            for name, column in errors.arrays.items()
        }
        names = table.columns.tolist()
        end = 1 + max(index for index, name in enumerate(names) if f"se_{name}" in se)
        return table.with_columns(se, leading=[*names[:end], *se]).frame

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's `mean` and `sd`, with errors. Without anchors, the first sets the scale."""
        return self.population.groups

    @property
    def loglik(self) -> float:
        """The log-likelihood, without priors and with weights scaled to sum to `n`."""
        return self.population.loglik

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return self.population.aic

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self.population.bic

    @property
    def n(self) -> int:
        """The number of fitted students."""
        return self.population.n

    @property
    def dropped(self) -> Dropped:
        """The rows and columns that were left out, with the reasons."""
        return self.population.dropped

    @property
    def converged(self) -> bool:
        """Whether the optimizer reached the maximum."""
        return self.population.converged

    @property
    def decisions(self) -> pd.DataFrame:
        """What `misfit=` decided for each item and group that misfit, by round."""
        return self._model.decisions.copy()

    @property
    def common_share(self) -> float:
        """The share of administered item-by-group cells that use the common parameters."""
        status = self.item_fit()["status"]
        return float((status == COMMON).sum() / (status != NOT_ADMINISTERED).sum())

    @property
    def dif(self) -> pd.DataFrame | None:
        """Each shift in difficulty, or None without `dif=`.

        The table has the Wald test (with Holm's `p_adjusted`), Kamata's `total` effect, and the
        `size` on ETS's `delta` scale.
        """
        return self._model.inference.dif.copy() if self._model.settings.dif else None

    @property
    def item_predictors(self) -> pd.DataFrame | None:
        """The coefficients of `difficulty=`, or None without it. A positive one is harder."""
        return self._model.inference.predictors.copy() if self._model.settings.difficulty else None

    @property
    def response_times(self) -> pd.DataFrame | None:
        """The time variables' parameters and counts, as `Fit.response_times`."""
        return self.population.response_times

    @property
    def facets(self) -> pd.DataFrame | None:
        """Each level of the categorical properties in `difficulty=`, or None without it.

        `estimate` is the level's difficulty, or a rater's severity, less the mean over its `facet`.
        `infit` and `outfit` are the mean squares of its `n` responses, whose mean score is `mean`.
        """
        difficulty = self._model.settings.difficulty
        return tabulate_facets(self._model, difficulty) if difficulty else None

    @property
    def raters(self) -> pd.DataFrame | None:
        """The `facets` of the property `rater`, with each one's `severity`; None without it."""
        if (facets := self.facets) is None:
            return None
        rows = facets[facets["facet"].astype("str").str.casefold() == RATER].drop(columns="facet")
        rows = rows.rename(columns={"level": RATER, "estimate": "severity"})
        return rows.reset_index(drop=True) if len(rows) else None

    @property
    def testlets(self) -> pd.DataFrame | None:
        """Each testlet's `variance` with its `se`, and its number of items `n`; None without any.

        `share` is the part of its items' common variance that is due to the testlet. A bifactor
        model has only that, and each item's `testlet_slope` in `items`.
        """
        return tabulate_testlets(self.items)

    @override
    def table(self) -> pd.DataFrame:
        """Return `items`."""
        return self.items

    def item_fit(self, density: FitDensity = "posterior") -> pd.DataFrame:
        """Compare each item's observed and expected curves in each group.

        Args:
            density: Weight theta by the group's average `posterior`, or by its fitted `normal`.

        Returns:
            The columns `item`, `group`, `rmsd`, `md`, `n` and `status`, which is `common`,
            `unique`, `excluded` or `not administered`.

        Raises:
            ProficioError: If `density` is unknown, or the items and groups exceed the size limit.
        """
        item_fit = self._model.item_fit
        if parse_choice("density", density, FitDensity) == "posterior":
            return item_fit.tabulate_statistics()
        population = self._model.fitted_model.population
        return item_fit.tabulate_statistics(item_fit.compute_normal_density(population))

    def observed(self) -> pd.DataFrame:
        """Return the curves that `item_fit` compares.

        Returns:
            The `observed` and `expected` proportion of each `item`, `group` and `score` at each
            `theta`, with the group's `density` there.
        """
        return self._model.item_fit.tabulate_curves()

    def dif_tests(self, adjust: AdjustmentMethod = InferenceOptions.adjustment) -> TableResult:
        """Test each item's shifts by a likelihood ratio, from a refit without them.

        Args:
            adjust: The correction for multiple tests: `holm`, `bonferroni` or `fdr`.

        Returns:
            The columns `item`, `chi2`, `df`, `p` and `p_adjusted`. A test is empty if its refit
            did not converge.

        Raises:
            ProficioError: If the calibration has no `dif=`, or has unequal weights.
        """
        model, settings = self._model, self._model.settings
        if not settings.dif:
            raise ProficioError("The model has no DIF. Calibrate with dif=, such as dif='sex'.")
        if model.fitted_model.is_weighted:
            raise ProficioError("With sampling weights, use the Wald tests in .dif instead.")
        specification = model.fitted_model.model_data.specification
        shift_counts = model.inference.dif.groupby("item", sort=False).size()
        chi2 = np.full(len(shift_counts), np.nan)
        for index, item in enumerate(shift_counts.index):
            report_progress("Likelihood-ratio tests", index, len(shift_counts))
            with use_progress_listener(None):
                null_settings = replace(settings, unshifted_item=item)
                summary = refit_calibration(
                    model, specification, null_settings
                ).fitted_model.summary
            if summary.converged:
                chi2[index] = max(2 * (self.loglik - summary.loglik), 0)
        df = shift_counts.to_numpy()
        p = special.chdtrc(df, chi2)
        table = pd.DataFrame({"item": shift_counts.index, "chi2": chi2, "df": df, "p": p})
        table["p_adjusted"] = adjust_p_values(p, adjust)
        return TableResult(f"Likelihood-ratio tests of DIF by {settings.dif}", table)

    def predict_difficulty(self, items: TableSource) -> pd.DataFrame:
        """Predict the difficulty of new items from their properties.

        Args:
            items: A table, or its path, with the variables of `difficulty=`.

        Returns:
            That table with `estimate` and `se`, which are empty where a property is missing. `se`
            covers the coefficients only.

        Raises:
            ProficioError: If the calibration has no `difficulty=`, or `items` lacks one of its
                variables or has a new level.
        """
        difficulty, model_data = (
            self._model.settings.difficulty,
            self._model.fitted_model.model_data,
        )
        if not difficulty:
            raise ProficioError("The model has no item predictors. Calibrate with difficulty=.")
        _, encoding = build_predictor_matrix(
            difficulty,
            select_explained_rows(model_data.item_index.version_table),
            model_data.specification.formula_version,
        )
        properties = Study(items)
        frame = properties.select_columns(encoding.terms.variables)
        is_complete, _ = find_complete_rows(frame, encoding)
        inference = self._model.inference
        kept_columns = [encoding.columns.index(term) for term in inference.predictors["term"]]
        matrix = encoding.build_matrix(frame[is_complete])[:, kept_columns]
        estimates = matrix @ inference.predictors["estimate"].to_numpy()
        variances = ((matrix @ inference.predictor_covariance.to_numpy()) * matrix).sum(axis=1)
        predictions = pd.DataFrame(
            {"estimate": estimates, "se": np.sqrt(variances)}, frame.index[is_complete]
        )
        return pd.concat([properties.data, predictions], axis=1)

    def precision_gain(self) -> PrecisionGain:
        """Measure how much the groups and person predictors sharpen the items (Mislevy, 1987).

        Returns:
            The comparison with a refit without them, where the whole sample has mean 0 and SD 1.

        Raises:
            ProficioError: If the calibration has no groups or predictors, or has several scales,
                `dif=` or `senate=True`.
        """
        return compute_precision_gain(self._model)

    def plot(self, kind: str = "curves", **options: object) -> Figure:
        """Draw a figure.

        Args:
            kind: `curves`, `information`, `wright`, `rmsd`, `dif`, or a kind of `Fit.plot`.
            **options: `items` for any of the first five; `groups` for `curves` and `rmsd`; `scale`
                for `information` and `wright`; `probability` for `wright`; `threshold` for `rmsd`.

        Returns:
            A Matplotlib figure.

        Raises:
            ProficioError: If `kind` or an option is unknown, or does not apply to this model.
        """
        return plot_calibration(
            self,
            PosteriorFigureSource(self._model.fitted_model.posteriors),
            kind,
            options,
            dif_variable=self._model.settings.dif,
            rmsd_threshold=self._model.settings.threshold,
        )

    def save(self, path: PathLike) -> None:
        """Write the calibration for `pf.load`. The file includes the study's student rows.

        Args:
            path: The zip archive to write. An existing file is replaced.

        Raises:
            ProficioError: If `path` cannot be written.
        """
        save_calibration(path, self._model)

    @override
    def format_heading(self) -> str:
        return format_heading(self._model.fitted_model, "Calibration")

    @override
    def get_display_table(self) -> pd.DataFrame:
        table = self.items.dropna(axis=1, how="all")
        se_indices = [index for index, name in enumerate(table.columns) if name.startswith("se_")]
        leading_columns = table.columns[: se_indices[-1] + 1] if se_indices else table.columns
        markers = table.columns.intersection(["group", "excluded", ANCHOR, FIXED_PARAMETERS])
        return table[list(dict.fromkeys([*leading_columns, *markers]))]

    @override
    def format_footnotes(self) -> list[str]:
        lines = []
        for title, table in self._collect_footnote_tables().items():
            text = format_table(table).to_string(index=False, max_rows=_MAX_FOOTNOTE_ROWS)
            lines += [title, *text.splitlines(), ""]
        if self._model.settings.misfit:
            lines += self._describe_misfit()
        lines.append(f"AIC {self.aic:,.1f}, BIC {self.bic:,.1f}.")
        # The table of groups has their SDs already.
        lines += list_footnotes(self._model.fitted_model, include_group_sds=False)
        return [*lines, *self._model.notes]

    def _collect_footnote_tables(self) -> dict[str, pd.DataFrame]:
        model, tables = self._model, {}
        group_count = len(model.fitted_model.model_data.group_labels)
        if group_count > 1:
            tables["Groups"] = self.groups
        if len(self.population.terms) > group_count or model.settings.dif:
            tables["Population"] = self.population.table()
        if (raters := self.raters) is not None:
            tables["Raters"] = raters
        if model.settings.difficulty:
            tables["Item predictors"] = model.inference.predictors
        if (testlets := self.testlets) is not None:
            tables["Testlets"] = testlets.dropna(axis=1, how="all")
        if model.settings.dif:
            tables["DIF"] = model.inference.dif
        if len(model.decisions):
            tables["Misfit"] = model.decisions
        return tables

    def _describe_misfit(self) -> list[str]:
        lines = [f"{self.common_share:.1%} of the item-by-group cells keep common parameters."]
        untreated_count = (self.item_fit()["rmsd"] > self._model.settings.threshold).sum()
        if untreated_count and self.converged:
            lines.append(
                f"{untreated_count:,} cells over the threshold were left as they are: they are "
                f"within sampling error, have under {MIN_RESPONSE_COUNT} responses, or are among a "
                f"group's last {MIN_COMMON_ITEM_COUNT} common items."
            )
        return lines


def get_calibrated_model(calibration: Calibration) -> CalibratedModel:
    """Return the internal record of `calibration`, for the package's own use."""
    return calibration._model
