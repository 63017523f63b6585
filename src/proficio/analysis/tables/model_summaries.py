"""Each kind of model result, reduced to what a table of models shows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from proficio.analysis.engine.estimates import Estimates
from proficio.analysis.engine.variables import AnalysisVariable
from proficio.analysis.regression.coefficients import MAX_EXPONENT, ModelCoefficients
from proficio.analysis.regression.families import REGRESSION_FAMILIES
from proficio.analysis.regression.result import RegressionResult
from proficio.analysis.tables.decompositions import append_factor_sums
from proficio.analysis.tables.formatting import describe_dropped, shorten_notes
from proficio.analysis.tables.minimums import CellKey, find_used_rows, format_cell_key
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.matrix import INTERCEPT
from proficio.irt.scales import COMPOSITE
from proficio.numerics.arrays import Mask
from proficio.reporting.labels import COMPONENT_TERM
from proficio.reporting.ratio_result import RatioResult
from proficio.reporting.results import Result
lazy from proficio.estimation.moments import compute_population_moments
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.models.figure_source import PosteriorFigureSource
lazy from proficio.models.fitted_model import FittedModel
lazy from proficio.models.regression.result import Fit, get_fitted_model
lazy from proficio.models.variance_methods import describe_variance

# What follows the statistic in the title of one model that has no attribute `formula`.
_SUBJECT = re.compile(r": ([^~]+~[^~]+)")
R_SQUARED_LABEL = "R\N{SUPERSCRIPT TWO}"


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    """One model.

    Attributes:
        table: The `keys`, then `term`, `estimate, se, p, ci_low, ci_high`, and `section`, which
            is `coefficient`, `threshold` or `component`.
        keys: The columns whose combinations each get a column of the table.
        by: The variables of the first `keys`, which select the rows of the study.
        study: The study that was analysed, for labels.
        is_used: The study's rows in the fit, or None if the result combines several fits.
        outcome: The left side of the formula, if it is known.
        title: The kind of model.
        statistics: The values of the rows under the coefficients, by `keys` and label.
        absorbed: The variables of absorbed fixed effects.
        ratio_name: Such as `odds ratios` if the estimates are exponentiated.
        notes: How the model was fitted.
    """

    table: pd.DataFrame
    keys: Sequence[str]
    by: Sequence[AnalysisVariable] = ()
    study: Study
    is_used: Mask | None = None
    outcome: str = ""
    title: str = "Latent regression"
    statistics: dict[CellKey, dict[str, float]] = field(default_factory=dict)
    absorbed: Sequence[str] = ()
    ratio_name: str = ""
    notes: Sequence[str] = ()


def summarize_model(name: str, result: Result, *, odds_ratios: bool) -> ModelSummary:
    """Return the summary of a result that has terms. `name` is for the error message."""
    if isinstance(result, RatioResult):
        summary = summarize_model(name, result.source, odds_ratios=False)
        return _convert_to_ratios(summary, result.ratio_name)
    if isinstance(result, Estimates):
        if "term" in result.keys:
            summary = _summarize_estimates(result)
            family = (
                REGRESSION_FAMILIES[result.family]
                if isinstance(result, ModelCoefficients)
                else None
            )
            if odds_ratios and family is not None and family.has_odds_ratios:
                return _convert_to_ratios(summary, "odds ratios")
            return summary
    elif isinstance(result, Fit | Calibration):
        return _summarize_fit(result if isinstance(result, Fit) else result.population)
    description = result.format_heading() if isinstance(result, Result) else type(result).__name__
    raise ProficioError(
        f"Model {name!r} has no terms: it is {description!r}. Give results of regress, "
        "multilevel or latent_regression, or use tabulate_groups for means."
    )


def _summarize_estimates(result: Estimates) -> ModelSummary:
    if "component" in result.statistic_keys and not result.adjustment:
        result = append_factor_sums(result)
    table, request = result.table(), result.sources[0].request
    if "p_adjusted" in table:
        table["p"] = table["p_adjusted"]
    section = np.where(table["term"].isin(getattr(result, "thresholds", ())), "threshold", "")
    is_component = table["term"].str.fullmatch(COMPONENT_TERM).to_numpy()
    table["section"] = np.select(
        [section != "", is_component], [section, "component"], "coefficient"
    )
    notes = shorten_notes(result.notes)
    if result.adjustment:
        notes.append(f"The p-values are adjusted ({result.adjustment}).")
    notes += [
        f"Some standard errors are missing: {reason}."
        for reason in table["note"].unique()
        if reason
    ]
    subject = _SUBJECT.fullmatch(result.title.removeprefix(result.statistic))
    formula = getattr(result, "formula", subject[1] if subject else "")
    is_single_fit = len(result.sources) == 1 and not result.compared_keys
    is_single_fit &= len(request.by) == len(result.by)
    return ModelSummary(
        table=table,
        keys=[key for key in result.keys if key != "term"],
        by=request.by if is_single_fit else (),
        study=request.study,
        is_used=find_used_rows(request) if is_single_fit else None,
        outcome="" if "outcome" in result.keys else formula.partition("~")[0].strip(),
        title=result.statistic,
        statistics=_collect_statistics(result, table),
        absorbed=getattr(result, "absorbed", ()),
        notes=[*notes, *describe_dropped(result.dropped)],
    )


def _collect_statistics(result: Estimates, table: pd.DataFrame) -> dict[CellKey, dict[str, float]]:
    """Return the sizes and R-squared for each combination of the keys other than `term`."""
    keys = [key for key in result.keys if key != "term"]
    # The n of a difference adds up both sides, which may be the same students.
    labels = {} if result.compared_keys else {"n": "n", "clusters": "Clusters"}
    if labels and "outer_clusters" in table:
        inner, outer = getattr(result, "levels", ("inner", "outer"))
        labels |= {"clusters": f"Clusters: {inner}", "outer_clusters": f"Clusters: {outer}"}
    r_squared: dict[CellKey, dict[str, float]] = {}
    fit_keys: list[str] = []
    if isinstance(result, RegressionResult):
        name = REGRESSION_FAMILIES[result.family].r_squared_name
        label, fit_keys = name.replace("R-squared", R_SQUARED_LABEL), result.explained.keys
        for row in result.explained.table().to_dict("records"):
            r_squared[format_cell_key([row[key] for key in fit_keys])] = {label: row["estimate"]}
    # Of a group's rows, the one with the largest n comes last.
    return {
        format_cell_key([row[key] for key in keys]): {
            label: row[name] for name, label in labels.items() if name in row
        }
        | r_squared.get(format_cell_key([row.get(key) for key in fit_keys]), {})
        for row in table.sort_values("n").to_dict("records")
    }


def _summarize_fit(fit: Fit) -> ModelSummary:
    model = get_fitted_model(fit)
    data = model.model_data
    components = fit.components()
    group = data.specification.group if len(data.group_labels) > 1 else None
    components["term"] = [
        _format_component_term(row, group) for row in components.to_dict("records")
    ]
    components = components[components["term"].notna()]
    table = pd.concat(
        [fit.table().assign(section="coefficient"), components.assign(section="component")],
        ignore_index=True,
    )
    outcome = data.specification.formula.partition("~")[0].strip()
    if outcome.casefold() == COMPOSITE:
        table = table[table["scale"] == table["scale"].unique()[-1]]
    sizes: dict[str, float] = {"n": fit.n}
    if fit.cluster_sd is not None:
        sizes["Clusters"] = len(data.cluster_ids)
    r_squared = _compute_latent_r_squared(model)
    has_several_scales = table["scale"].nunique() > 1
    return ModelSummary(
        table=table,
        keys=["scale"] * has_several_scales,
        study=fit.study,
        is_used=PosteriorFigureSource(model.posteriors).is_fitted,
        outcome="" if has_several_scales else outcome,
        statistics={
            (scale,) * has_several_scales: sizes | {R_SQUARED_LABEL: r_squared[scale]}
            for scale in table["scale"].unique()
        },
        notes=[
            "Latent regression." if fit.converged else "The latent regression did not converge.",
            describe_variance(data, model.summary.variance_method),
            *model.summary.notes,
            *describe_dropped(fit.dropped),
        ],
    )


def _format_component_term(row: dict[str, Any], group_variable: str | None) -> str | None:
    """Return a row of `Fit.components` as `multilevel` names it, or None if it is not tabulated."""
    term = row.get("term", INTERCEPT) if row["level"] == "cluster" else "Residual"
    match row["parameter"]:
        case "variance":
            name = f"var({term})"
        case "icc":
            name = "ICC"
        case "covariance" if row["scale"] == row["other"]:
            name = f"cov({term}, {row['other_term']})"
        case _:
            return None
    has_group = group_variable is not None and pd.notna(row["group"])
    return f"{name}, {group_variable} {row['group']}" if has_group else name


def _compute_latent_r_squared(model: FittedModel) -> dict[str, float]:
    """Return the predicted share of each reported scale's variance."""
    transform, shares = model.reporting_transform, []
    for member in getattr(model, "members", [model]):  # one for each imputation
        moments = compute_population_moments(member.model_data.sample, member.population)
        explained, total = (
            np.diag(transform.matrix @ covariance @ transform.matrix.T)
            for covariance in (moments.explained_covariance, moments.covariance)
        )
        shares.append(explained / total)
    return dict(zip(transform.names, np.mean(shares, axis=0), strict=True))


def _convert_to_ratios(summary: ModelSummary, ratio_name: str) -> ModelSummary:
    """Return the coefficients as ratios, with delta-method errors and unchanged p-values."""
    table = summary.table.copy()
    rows, columns = table["section"] == "coefficient", ["estimate", "ci_low", "ci_high"]
    table.loc[rows, columns] = np.exp(table.loc[rows, columns].clip(upper=MAX_EXPONENT))
    table.loc[rows, "se"] *= table.loc[rows, "estimate"]
    return replace(summary, table=table, ratio_name=ratio_name)
