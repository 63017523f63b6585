"""Scales on the right of a formula, whose plausible values (PVs) are the imputations."""

from collections.abc import Iterable

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.syntax import parse_study_call
from proficio.formulas.terms import parse_terms, split_formula
from proficio.irt.scales import COMPOSITE, get_composite_weights
from proficio.names import CaseInsensitiveIndex
lazy from proficio.formulas.expressions import list_expression_variables
lazy from proficio.models.specification import ModelSpecification


def list_predictors(specification: ModelSpecification) -> list[str]:
    """Return the names that the right side of the formula and the predictor options read."""
    terms = parse_terms(split_formula(specification.formula)[1], specification.formula_version)
    slopes = parse_terms(specification.random_terms, specification.formula_version).variables
    return [*terms.variables, *slopes, *specification.cluster_predictors, *specification.shrink]


def list_leaf_variables(names: Iterable[str], study: Study) -> list[str]:
    """Replace each name that the study computes, such as `level(math)`, by what it reads."""
    definitions = {key.casefold(): each.text for key, each in study.definitions.variables.items()}
    leaves = []
    for name in names:
        if name not in study.variables and (
            name.casefold() in definitions or parse_study_call(name)
        ):
            text = definitions.get(name.casefold(), name)
            leaves += list_leaf_variables(list_expression_variables(text), study)
        else:
            leaves.append(name)
    return leaves


def find_covariate_scales(specification: ModelSpecification, study: Study) -> dict[str, str]:
    """Return the predictors that name a scale with PVs, with the study's spelling of each.

    A column wins over a scale of the same name.
    """
    if not isinstance(study, Study):
        return {}  # `build_model_data` reports it
    names = list_leaf_variables(list_predictors(specification), study)
    scales = {}
    for name in (name for name in names if name not in study.variables):
        if scale := study.find_scale(name):
            scales[name] = scale
        elif study.items is not None and name in CaseInsensitiveIndex(
            study.items["scale"], "scale"
        ):
            raise ProficioError(
                f"The covariate {name!r} is a scale without plausible values. Draw them with "
                f"pf.latent_regression('{name} ~ 1', study).draw(), or put both scales on the left "
                "for their residual correlation."
            )
    return scales


def check_scales_distinct(outcomes: tuple[str, ...], covariate: str, study: Study) -> None:
    """Reject a covariate scale that the responses of the `outcomes` also measure."""
    parts = _expand_composite(covariate, study)
    if shared := [name for name in outcomes if name.casefold() in parts]:
        relation = "is" if shared[0].casefold() == covariate.casefold() else f"is in {covariate},"
        raise ProficioError(
            f"The scale {shared[0]} {relation} on both sides of the formula. Remove it from one."
        )
    outcome_items = list_scale_items(study, outcomes)
    if shared := sorted(outcome_items & list_scale_items(study, (covariate,))):
        raise ProficioError(
            f"The items {format_values(shared, 3)} measure both the covariate {covariate} and "
            f"{format_values(outcomes)}. Put both scales on the left, or remove one."
        )


def list_scale_items(study: Study, scales: tuple[str, ...]) -> set[str]:
    """Return the columns that hold responses on `scales`."""
    if study.items is None:
        return set()
    names = {part for scale in scales for part in _expand_composite(scale, study)}
    items = study.items["item"][study.items["scale"].str.casefold().isin(names)]
    return {study.variables.find(item) for item in items if item in study.variables}


def _expand_composite(scale: str, study: Study) -> set[str]:
    """Return `scale` and, for the composite, its subscales, in folded case."""
    subscales = get_composite_weights(study.scales) if scale.casefold() == COMPOSITE else ()
    return {name.casefold() for name in (scale, *subscales)}
