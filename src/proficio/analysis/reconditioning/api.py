"""The step that every analysis function starts with: PVs whose model spans the analysis."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from proficio.analysis.engine.variables import validate_study
from proficio.analysis.reconditioning.structure import AnalysisStructure
from proficio.data.cache import StudyCache
from proficio.data.deferred import DeferredStudy
from proficio.data.evaluation import SUBSET_NAME
from proficio.data.provenance import PlausibleValueProvenance
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values, warn_user
from proficio.formulas.expressions import quote_name
from proficio.numerics.arrays import Floats
lazy from proficio.analysis.reconditioning.requirements import AnalysisInputs
lazy from proficio.analysis.reconditioning.scale_set import ScaleSet
lazy from proficio.models.imputation.completion import build_completed_studies
lazy from proficio.models.recovery.requests import MissingResponsesError
lazy from proficio.notes import Note

RECONDITIONED_NOTE = "reconditioned"
STORED_VALUES_NOTE = "stored plausible values"
_FREE_RESIDUALS = "a free residual distribution"
_OPT_OUT = "recondition=False (--no-recondition) analyses the stored plausible values"


class ReconditionedStudy(NamedTuple):
    """The study to analyse, and the footnotes that say how it differs from the user's."""

    study: Study
    notes: tuple[str, ...]


@dataclass
class _CacheEntry:
    study: Study | None = None  # None for the study that holds the cache
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def may_need_reconditioning(study: Study) -> bool:
    """Return whether any analysis of `study` can need a redraw."""
    return bool(study.plausible and (study.conditioning or study.external_variables))


def recondition_study(
    study: Study, structure: AnalysisStructure, *, recondition: bool
) -> ReconditionedStudy:
    """Return `study`, with redrawn PVs if `recondition` is set and their model lacks `structure`.

    Raises:
        ProficioError: If a redraw is needed, and the responses are not at hand or no model fits.
    """
    validate_study(study)
    if recondition not in (True, False):
        raise ProficioError(f"recondition must be True or False; got {recondition!r}.")
    if study.definitions.conditions and study.definitions.all_rows is None:
        # The study has the rows outside its subset too, so the subset is a group.
        structure = replace(structure, by=(*structure.by, quote_name(SUBSET_NAME)))
    if isinstance(study, DeferredStudy) and not _needs_responses(study, structure, recondition):
        return ReconditionedStudy(study.preview, ())
    if not (recondition and may_need_reconditioning(study)):
        return ReconditionedStudy(study, ())
    entry = study.cache.get_or_compute(structure, partial(_compute_entry, study, structure))
    for message in entry.warnings:
        warn_user(message)
    return ReconditionedStudy(entry.study or study, (*entry.notes, *entry.warnings))


def needs_redraw(study: Study, structure: AnalysisStructure) -> bool:
    """Return whether the model behind the PVs lacks `structure`, without redrawing them."""
    if not may_need_reconditioning(study):
        return False
    inputs = AnalysisInputs.from_structure(structure, study)
    return any(ScaleSet(each, inputs).find_uncovered_groups() for each in _partition_scales(inputs))


def _needs_responses(study: DeferredStudy, structure: AnalysisStructure, recondition: bool) -> bool:
    """Return whether the analysis may need a redraw, or a variable that the preview lacks."""
    try:
        inputs = AnalysisInputs.from_structure(structure, study.preview)
        return bool(_partition_scales(inputs)) and recondition
    except ProficioError:
        return True


def _compute_entry(study: Study, structure: AnalysisStructure) -> _CacheEntry:
    inputs, entry = AnalysisInputs.from_structure(structure, study), _CacheEntry()
    imputed_names = [name for each in inputs.related_inputs for name in each.imputed]
    if imputed_names and _partition_scales(inputs):
        return _compute_paired_entry(study, structure, imputed_names)
    values: dict[str, Floats] = {}
    conditioning: dict[str, PlausibleValueProvenance] = {}
    for scales in _partition_scales(inputs):
        scale_set = ScaleSet(scales, inputs)
        if redrawn := _redraw_scales(scale_set, entry):
            values |= redrawn
            formula = f"{' + '.join(scales)} ~ reconditioned"
            provenance = PlausibleValueProvenance(formula, scale_set.source_variables)
            conditioning |= dict.fromkeys(scales, provenance)
    if values:
        entry.study = study.with_redrawn_values(values, conditioning)
    return entry


def _compute_paired_entry(
    study: Study, structure: AnalysisStructure, imputed_names: list[str]
) -> _CacheEntry:
    """Redraw PV m given imputation m. One redraw for all would lose their dependence."""
    completed = build_completed_studies(
        study, {name: study.imputed[name] for name in imputed_names}
    )
    # The studies share any recovered parameters, and the principal components.
    cache, entry = StudyCache(), _CacheEntry()
    structure = replace(structure, imputed=tuple(imputed_names))
    values: dict[str, Floats] = {}
    conditioning: dict[str, PlausibleValueProvenance] = {}
    for index, each in enumerate(completed):
        part = _compute_entry(each.with_cache(cache), structure)
        entry.notes = part.notes
        entry.warnings += [text for text in part.warnings if text not in entry.warnings]
        if part.study is None:
            break
        for scale, model in part.study.conditioning.items():
            if model is not study.conditioning.get(scale) and index < len(study.plausible[scale]):
                conditioning[scale] = model
                values.setdefault(scale, study.values(scale))[:, index] = part.study.values(scale)[
                    :, index
                ]
    if values:
        entry.study = study.with_redrawn_values(values, conditioning)
    return entry


def _partition_scales(inputs: AnalysisInputs) -> list[tuple[str, ...]]:
    """Return the sets of scales that must come from one model, or that already do."""
    study, scales = inputs.study, inputs.scales
    if study.conditioning.keys().isdisjoint(scales):
        selected = (condition.variables for condition in study.subsets)
        sources = study.get_source_variables(inputs.variables).union(*selected)
        if sources.isdisjoint(study.external_variables):
            return []
    if len(scales) > 1 and inputs.relates_scales:
        return [scales]
    scales_by_model: dict[object, list[str]] = {}
    for scale in scales:
        scales_by_model.setdefault(study.conditioning.get(scale, scale), []).append(scale)
    return [tuple(each) for each in scales_by_model.values()]


def _redraw_scales(scale_set: ScaleSet, entry: _CacheEntry) -> dict[str, Floats]:
    """Return the new PVs by scale, or none if the stored ones serve. Add notes to `entry`."""
    groups = scale_set.find_uncovered_groups()
    if not groups:
        return {}
    scales, subject = format_values(scale_set.scales), _describe_additions(scale_set)
    problem = f"The model behind the plausible values of {scales} lacks {subject}"
    try:
        study, model_scales = scale_set.load_item_parameters()
    except ProficioError as error:
        if _allows_stored_values(scale_set):
            text = f"Uses the stored plausible values of {scales}: a redraw needs item responses."
            entry.notes.append(Note(text, STORED_VALUES_NOTE, scale_set.scales))
            return {}
        reason = error.problem if isinstance(error, MissingResponsesError) else str(error)
        raise ProficioError(
            f"{problem}, and they cannot be redrawn. {reason} Otherwise, {_OPT_OUT}, which "
            "understate such relations."
        ) from error
    redraw = scale_set.redraw_groups(study, model_scales, groups)
    if redraw.failures:
        reason = next(iter(redraw.failures.values()))
        if len(redraw.failures) == len(groups):
            raise ProficioError(
                f"{problem}, and a model with it cannot be fitted. {reason} Simplify the "
                f"analysis, or else {_OPT_OUT}, which understate such relations."
            )
        entry.warnings.append(f"Not reconditioned in {format_values(redraw.failures)}: {reason}")
    if scale_set.published_scales:
        text = f"from the responses, the questionnaire and {subject}"
    else:
        text = f"from their model extended by {subject}"
    if redraw.has_free_residuals and scale_set.incomplete_groups:
        text += f", with {_FREE_RESIDUALS}"
    if study is not scale_set.sample.study:
        text += ", with item parameters or constants recovered from the published values"
    text = f"Reconditioned: redrew the plausible values of {scales} {text}."
    entry.notes.append(Note(text, RECONDITIONED_NOTE, scale_set.scales))
    return redraw.values


def _allows_stored_values(scale_set: ScaleSet) -> bool:
    """Return whether the stored PVs may already be conditional on the analysis's variables."""
    study = scale_set.study
    if not scale_set.incomplete_groups:
        return True
    if not scale_set.are_drawn_together:
        return False
    if scale_set.published_scales and not study.joined.isdisjoint(scale_set.external_variables):
        return False
    if len(scale_set.published_scales) == len(scale_set.scales):
        return True
    # `condition` used its questionnaire through components, as an agency does.
    model = next(study.conditioning[s] for s in scale_set.scales if s in study.conditioning)
    recipe, sources = scale_set.recipe, scale_set.source_variables
    uses_background = not sources.isdisjoint([*recipe.background, *recipe.process])
    return uses_background and sources <= model.variables - model.overwritten


def _describe_additions(scale_set: ScaleSet) -> str:
    """Return what the analysis adds to the model, in the user's spelling."""
    if not scale_set.incomplete_groups:
        return _FREE_RESIDUALS
    inputs, structure = scale_set.inputs, scale_set.inputs.structure
    parts = [
        each.name for each in inputs.related_inputs if each in inputs.outcomes and each.variables
    ]
    if inputs.terms.variables and not all(each.scales for each in inputs.predictors.values()):
        parts.append(structure.terms)
    if by := [each.name for each in inputs.by if each.variables]:
        spread = " and variances" if structure.is_distributional else ""
        parts.append(f"the means{spread} by {' and '.join(by)}")
    if structure.cluster:
        parts.append(f"({structure.random_terms} | {structure.cluster})")
    parts += [f"the subset {each.text}".strip() for each in scale_set.sample.conditions]
    if not scale_set.are_drawn_together:
        parts.append("their joint distribution")
    return "; ".join(dict.fromkeys(parts)) or "this analysis"
