"""Multiple imputation of missing covariates."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from proficio.analysis.engine.groups import validate_discrete
from proficio.analysis.engine.variables import (
    AnalysisVariable,
    VariableNames,
    resolve_grouping,
    resolve_variable,
    resolve_variables,
    validate_study,
)
from proficio.analysis.imputation.chained_equations import (
    MIN_OBSERVED_ROWS,
    ImputationSample,
    IncompleteVariable,
    impute_variables,
)
from proficio.analysis.imputation.predictors import (
    MAX_LEVEL_COUNT,
    encode_predictor,
    is_factor,
    select_auxiliary_variables,
)
from proficio.analysis.imputation.proficiencies import ProficiencySource, mark_incomplete_variables
from proficio.analysis.reconditioning.structure import list_texts
from proficio.conditioning.defaults import ConditioningDefaults, find_defaults
from proficio.data.imputed_variables import make_imputation_names
from proficio.data.study import Study
from proficio.data.subsetting import check_fixed_rows
from proficio.errors import ProficioError, format_values, warn_user
from proficio.formulas.expressions import list_expression_variables, quote_name
from proficio.formulas.terms import parse_terms, split_formula, split_random_parts
from proficio.limits import check_limit
from proficio.models.imputation.completion import remove_imputations, set_columns
from proficio.models.imputation.covariate_scales import list_leaf_variables
from proficio.numerics.arrays import Floats, Ints
from proficio.numerics.seeds import Seed, spawn_generators
from proficio.options.analysis import ImputationOptions
from proficio.runtime.parallel import limit_blas_threads
from proficio.runtime.progress import report_progress
from proficio.survey.clusters import number_clusters
from proficio.survey.columns import split_indices

DEFAULT_IMPUTATION_COUNT = 20
# A first redraw has an indicator of the missing rows, which counts the responses twice if those
# predict missingness. Each further cycle of imputing and redrawing removes most of that error.
_REDRAW_CYCLE_COUNT = 1
_MAX_CONDITIONED_COUNT = 12  # auxiliary variables that a redraw conditions on directly
_MAX_NUMERIC_CATEGORIES = 7  # a number with more distinct values is imputed as a quantity


def impute_covariates(
    variables: VariableNames,
    study: Study,
    *,
    seed: Seed = ImputationOptions.seed,
    predictors: VariableNames | None = None,
    by: VariableNames | None = None,
    n: int | None = ImputationOptions.n,
    recondition: bool = ImputationOptions.recondition,
) -> Study:
    """Impute missing values once for each plausible value (PV), by chained equations.

    A variable's model has that PV of every scale, the other variables, the weight, and the means
    of the student's school and stratum. Each country has its own models. Every analysis and
    `latent_regression` then pools over the imputations.

    Args:
        variables: The variables to impute, or the formula of the analysis, whose complete
            variables are then predictors. Labelled variables and numbers with up to 7 values get
            a multinomial logit, and other numbers a linear model with observed residuals.
        study: The data, design and plausible values.
        seed: The random seed; the same seed gives the same imputations.
        predictors: Further variables or expressions for the models, which should include those of
            the analysis. By default the background variables, or the most relevant of many.
        by: Groups that each get their own models, for an analysis of interactions with them.
        n: The number of imputations; by default that of the PVs, or 20 without any.
        recondition: Whether to impute with redrawn PVs if their model lacks a variable. The
            study keeps its stored PVs.

    Returns:
        The study with the columns `<variable>_imp1` and so on, which `imputed` lists. The
        variables' own columns keep their missing values.

    Raises:
        ProficioError: If a name is not a stored variable, a variable is an identifier or has too
            few values, or the PVs need a redraw and the study has no item responses.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(500, seed=1).assign(x="where(id % 4 == 0, None, x)")
        >>> imputed = pf.impute_covariates("x", study, n=5, seed=1)
        >>> imputed.imputed["x"][:2]
        ('x_imp1', 'x_imp2')
        >>> pf.mean("x", imputed).table()["n"].item()
        500
    """
    validate_study(study)
    check_fixed_rows(study, "impute")
    names, complete_names = _resolve_names(variables, study)
    study = remove_imputations(study, names)
    if recondition:
        study = mark_incomplete_variables(study, names)
    targets = resolve_variables(names, study, "variables")
    for target in targets:
        _validate_target(target)
    count = _count_imputations(n, study)
    score_generator, *generators = spawn_generators(seed, count + 1)
    defaults = find_defaults(study)
    if predictors is None:
        auxiliary = select_auxiliary_variables(targets, study, defaults)
    else:
        auxiliary = _resolve_predictors(predictors, names, study)
    # The models have the country and the school already.
    complete_names = [n for n in complete_names if n not in (*defaults.by, *defaults.cluster)]
    required = _resolve_predictors(list(map(quote_name, complete_names)), names, study)
    auxiliary = required + [each for each in auxiliary if each.canonical_name not in complete_names]
    source = ProficiencySource.from_study(
        study, names, imputation_count=count, recondition=recondition, generator=score_generator
    )
    covariates = [_quote_variable(each.name, study) for each in auxiliary[:_MAX_CONDITIONED_COUNT]]
    encodings = [_TargetEncoding(target, study) for target in targets]
    provisional = source.study
    for _ in range(1 + _REDRAW_CYCLE_COUNT):
        scores, is_redrawn = source.draw_scores(provisional, covariates, score_generator)
        samples = _build_samples(study, defaults, auxiliary, by)
        completed = _impute_samples(encodings, scores, samples, generators)
        if not is_redrawn:
            break
        provisional = _store_imputations(source.study, encodings, completed)

    notes = [_describe_imputation(*pair) for pair in zip(targets, completed[:, 0], strict=True)]
    listed = ["the PVs"] if source.study.plausible else []
    listed += ["the design", *(each.name for each in auxiliary)]
    notes.append(f"Imputation predictors: {', '.join(listed)}.")
    if is_redrawn:
        notes.append(f"Imputed {format_values(source.redrawn_names)} with redrawn PVs.")
    study = _store_imputations(study, encodings, completed)
    return study.replace(notes=dict.fromkeys([*study.notes, *notes]))


def _build_samples(
    study: Study,
    defaults: ConditioningDefaults,
    auxiliary: Sequence[AnalysisVariable],
    by: VariableNames | None,
) -> Iterator[tuple[Ints, ImputationSample]]:
    """Yield the rows and the predictors of each country, or of each group of `by` within it."""
    grouping = resolve_grouping(defaults.by, study) + resolve_grouping(by, study)
    for variable in grouping:
        validate_discrete(variable)
    clusters = resolve_grouping(defaults.cluster, study)
    strata = resolve_grouping(study.design.strata, study)
    weights = np.nan_to_num(study.design.get_weights(study.data))
    for rows in split_indices(_number_units(grouping, np.arange(len(study)))):
        columns = [
            np.zeros((len(rows), 0)),
            *(encode_predictor(each, study, rows) for each in auxiliary),
        ]
        yield (
            rows,
            ImputationSample(
                auxiliary=np.hstack(columns),
                weights=weights[rows],
                clusters=_number_units(clusters, rows, pool_missing=False) if clusters else None,
                strata=_number_units(strata, rows) if strata else None,
            ),
        )


@limit_blas_threads()
def _impute_samples(
    encodings: Sequence[_TargetEncoding],
    scores: Sequence[Floats],
    samples: Iterable[tuple[Ints, ImputationSample]],
    generators: Sequence[np.random.Generator],
) -> Floats:
    """Return the completed values, shape (variable_count, imputation_count, row_count)."""
    completed = np.empty((len(encodings), len(generators), len(encodings[0].values)))
    completed_count = 0
    for rows, sample in samples:
        incomplete = [
            IncompleteVariable(each.values[rows], each.is_categorical, values[:, rows])
            for each, values in zip(encodings, scores, strict=True)
        ]
        for index, values in enumerate(impute_variables(incomplete, sample, generators)):
            completed[:, index, rows] = values
            completed_count += len(rows)
            report_progress("Imputing", completed_count, completed[0].size)
    return completed


class _TargetEncoding:
    """A variable as the numbers or category indices that are imputed, and back."""

    def __init__(self, variable: AnalysisVariable, study: Study) -> None:
        self.name, self._column = variable.name, variable.columns[0]
        (codes,), self._levels = variable.categories
        self.is_categorical = (
            is_factor(variable, study) or len(self._levels) <= _MAX_NUMERIC_CATEGORIES
        )
        self.values: Floats = (
            np.where(codes < 0, np.nan, codes) if self.is_categorical else variable.to_floats()[0]
        )

    def decode_values(self, values: Floats) -> pd.Series:
        if not self.is_categorical:
            return pd.Series(values, self._column.index)
        codes = np.nan_to_num(values, nan=-1).astype(int)
        return pd.Series(self._levels.array.take(codes, allow_fill=True), self._column.index)


def _resolve_names(variables: VariableNames, study: Study) -> tuple[list[str], list[str]]:
    """Return the variables to impute and, if `variables` is a formula, its complete ones."""
    texts = list_texts(variables, study)
    if len(texts) != 1 or "~" not in texts[0] or texts[0] in study.variables:
        return list(dict.fromkeys(_find_name(text, study) for text in texts)), []
    left, right = split_formula(texts[0])
    terms = parse_terms(split_random_parts(right)[0])
    inputs = [*list_expression_variables(left), *terms.variables]
    leaves = (name for name in list_leaf_variables(inputs, study) if not study.find_scale(name))
    names = list(dict.fromkeys(map(study.find_variable, leaves)))
    incomplete = [name for name in names if study.column(name).hasnans]
    if not incomplete:
        raise ProficioError(f"No variable of {texts[0]!r} has a missing value to impute.")
    complete = [name for name in names if name not in incomplete]
    return [_find_name(name, study) for name in incomplete], complete


def _find_name(text: str, study: Study) -> str:
    name = text.strip().strip("`")
    if study.find_scale(name):
        raise ProficioError(f"{name!r} is a scale, whose plausible values are imputations already.")
    if name not in study.variables and not name.isidentifier():
        raise ProficioError(f"Only stored variables are imputed; got {text!r}. Assign it first.")
    name = study.find_variable(name)
    if definition := study.definitions.variables.get(name):
        raise ProficioError(
            f"{name!r} is recomputed as {definition.text!r}. Impute the variables in that instead."
        )
    if name in study.design.columns:
        raise ProficioError(f"{name!r} is a column of the sample design, and cannot be imputed.")
    return name


def _quote_variable(text: str, study: Study) -> str:
    return quote_name(text) if text in study.variables else text


def _validate_target(variable: AnalysisVariable) -> None:
    column = variable.columns[0]
    if column.dtype.kind in "mM":
        raise ProficioError(f"{variable.name!r} is a date or time. Turn it into a number first.")
    if column.count() < MIN_OBSERVED_ROWS:
        raise ProficioError(
            f"{variable.name!r} has {column.count()} observed values, and an imputation model "
            f"needs at least {MIN_OBSERVED_ROWS}."
        )
    _check_level_count(variable)


def _check_level_count(variable: AnalysisVariable) -> None:
    if not variable.is_numeric and (count := len(variable.categories.values)) > MAX_LEVEL_COUNT:
        raise ProficioError(
            f"{variable.name!r} has {count:,} categories, and an imputation model takes up to "
            f"{MAX_LEVEL_COUNT}. Merge them with recode, or assign its codes as a quantity."
        )


def _count_imputations(n: int | None, study: Study) -> int:
    pv_count = min(map(len, study.plausible.values()), default=None)
    if n is None:
        n = pv_count or DEFAULT_IMPUTATION_COUNT
    if not isinstance(n, Integral) or n < 2:
        raise ProficioError(
            f"Multiple imputation needs at least 2 imputations and plausible values; got n={n!r}."
        )
    if pv_count and n > pv_count:
        raise ProficioError(
            f"Each imputation has its own plausible value, so n is at most {pv_count}; got n={n}."
        )
    check_limit("plausible values per scale", n, "Ask for fewer imputations.")
    return int(n)


def _resolve_predictors(
    predictors: VariableNames, names: Sequence[str], study: Study
) -> list[AnalysisVariable]:
    """Return `predictors` without the scales and the imputed variables, which every model has."""
    variables = [resolve_variable(text, study) for text in list_texts(predictors, study)]
    variables = [
        each for each in variables if each.canonical_name not in (*names, *study.plausible)
    ]
    for variable in variables:
        if variable.scales or not set(names).isdisjoint(variable.variables):
            raise ProficioError(
                f"The predictor {variable.name!r} reads a scale or a variable that is imputed. "
                "Use by= for interactions with a group."
            )
        _check_level_count(variable)
    return [
        replace(each, columns=[study.column(each.name)])
        if each.canonical_name in study.imputed
        else each
        for each in variables
    ]


def _number_units(
    variables: Sequence[AnalysisVariable], rows: Ints, *, pool_missing: bool = True
) -> Ints:
    """Number the combinations of `variables` in `rows`. Missing rows share a unit, or not."""
    codes = np.array([np.zeros_like(rows), *(each.get_codes(0)[rows] for each in variables)])
    if not pool_missing:
        codes[0] = np.where((codes < 0).any(axis=0), rows, -1)
    return number_clusters(pd.DataFrame(codes.T))[0]


def _describe_imputation(variable: AnalysisVariable, completed: Floats) -> str:
    """Return a note on the number of imputed values, and warn of any that are still missing."""
    remaining_count = int(np.isnan(completed).sum())
    imputed_count = int(variable.find_missing_rows().sum()) - remaining_count
    note = f"Imputed {imputed_count:,} missing values of {variable.name}."
    if remaining_count:
        reason = (
            f"{remaining_count:,} values of {variable.name} stay missing, in countries or groups "
            f"with fewer than {MIN_OBSERVED_ROWS} observed values."
        )
        warn_user(reason)
        note += f" {reason}"
    return note


def _store_imputations(
    study: Study, encodings: Sequence[_TargetEncoding], completed: Floats
) -> Study:
    """Return the study with the result of `_impute_samples` as declared columns."""
    columns: dict[str, pd.Series] = {}
    imputed, codebook = dict(study.imputed), dict(study.codebook)
    for encoding, values in zip(encodings, completed, strict=True):
        names = imputed[encoding.name] = make_imputation_names(
            encoding.name, len(values), study.variables
        )
        columns |= zip(names, map(encoding.decode_values, values), strict=True)
        if entry := codebook.get(encoding.name):
            codebook |= dict.fromkeys(names, replace(entry, missing=()))
    return set_columns(study, columns).replace(imputed=imputed, codebook=codebook)
