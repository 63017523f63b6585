"""Checking one set of jointly drawn scales against an analysis, and redrawing them if needed."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

import numpy as np

from proficio.analysis.reconditioning.columns import cross_codes, is_nested
from proficio.analysis.reconditioning.extension import (
    MIN_CELL_SIZE,
    ModelExtension,
    build_extension,
    meets_requirements,
)
from proficio.analysis.reconditioning.population import (
    PopulationColumns,
    PopulationRecipe,
    get_defaults,
)
from proficio.analysis.reconditioning.requirements import AnalysisInputs, ModelRequirements
from proficio.analysis.reconditioning.sample import FittingSample, find_fitting_sample
from proficio.conditioning.partition import partition_study, select_columns, select_group_rows
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import is_excluded
from proficio.numerics.arrays import Floats, Ints
from proficio.runtime.progress import report_progress, use_progress_listener
lazy from proficio.analysis.reconditioning.redraw import (
    GroupScores,
    compute_components,
    redraw_scores,
)
lazy from proficio.conditioning.components import PrincipalComponents
lazy from proficio.conditioning.config import find_respondents, resolve_scales, select_scale_items
lazy from proficio.models.normality import NONNORMAL_OPTION
lazy from proficio.models.recovery.api import describe_recovery, ensure_item_parameters
lazy from proficio.models.recovery.moments import compute_value_moments
lazy from proficio.models.response_times import list_time_variables

_MAX_CACHED_SCORE_COUNT = 20_000_000  # of principal components, for later analyses
_READ_RESPONSES = "Read it with its item responses."
_MIN_ROBUST_CELL_SIZE = 25  # for a second fit, after one that did not converge
# Redraws that are further than this from the stored PVs are on another metric.
_MAX_MEAN_SHIFT, _MAX_SD_RATIO = 0.5, 1.5


@dataclass(frozen=True)
class Redraw:
    """New PVs in the analysed rows, by scale, and the reason for each group that has none."""

    values: dict[str, Floats]
    failures: dict[str, str]
    has_free_residuals: bool


class ScaleSet:
    """Scales of one analysis that are drawn together, and the groups of their model."""

    def __init__(self, scales: tuple[str, ...], inputs: AnalysisInputs) -> None:
        self.scales = scales
        self.inputs = inputs
        self.study = inputs.study
        self.published_scales = [s for s in scales if s not in self.study.conditioning]

    @cached_property
    def sample(self) -> FittingSample:
        return find_fitting_sample(self.study, self.scales)

    @cached_property
    def source_variables(self) -> frozenset[str]:
        """The stored variables that the analysis and its subset conditions read."""
        selected = (condition.variables for condition in self.sample.conditions)
        return self.study.get_source_variables(self.inputs.variables).union(*selected)

    @cached_property
    def external_variables(self) -> list[str]:
        """The student-level `source_variables` that the agency cannot have used."""
        names = sorted(self.source_variables & self.study.external_variables)
        return [name for name in names if self._varies_within_schools(name)]

    @cached_property
    def are_drawn_together(self) -> bool:
        """Whether each pair of scales shares a model, or one is a covariate of the other."""
        models = self.study.conditioning
        return all(
            models.get(first) == models.get(second)
            or (first in models and second in models[first].variables)
            or (second in models and first in models[second].variables)
            for first in self.scales
            for second in self.scales
        )

    @cached_property
    def recipe(self) -> PopulationRecipe:
        study, models = self.sample.study, self.study.conditioning
        recipe = PopulationRecipe.from_union(
            [
                PopulationRecipe.from_provenance(models[scale], study)
                if scale in models
                else PopulationRecipe.from_questionnaire(scale, study)
                for scale in self.scales
            ]
        )
        imputed = self.inputs.structure.imputed
        return replace(recipe, background=tuple(n for n in recipe.background if n not in imputed))

    def find_uncovered_groups(self) -> dict[str, Ints]:
        """Return, by name, the rows of each group whose stored PVs would bias the analysis."""
        nonnormal_groups = self._find_nonnormal_groups()
        if not nonnormal_groups:
            return self.incomplete_groups
        names = nonnormal_groups | self.incomplete_groups.keys()
        return {name: rows for name, rows in self._list_groups().items() if name in names}

    @cached_property
    def incomplete_groups(self) -> dict[str, Ints]:
        """The uncovered groups whose model lacks more than a free residual distribution."""
        has_drawn_scale = len(self.published_scales) < len(self.scales)
        has_external = bool(self.published_scales and self.external_variables)
        if not (has_drawn_scale or has_external):
            return {}
        groups = self._list_groups()
        if not self.are_drawn_together or self._has_unknown_selection():
            return groups
        if has_external:
            return {name: rows for name, rows in groups.items() if self._has_external_values(rows)}
        model = self._model
        if self.published_scales:
            drawn_scales = tuple(s for s in self.scales if s not in self.published_scales)
            model = PopulationColumns(ScaleSet(drawn_scales, self.inputs).recipe, self.sample.study)
        return {
            name: rows
            for name, rows in groups.items()
            if not meets_requirements(self._requirements.select_rows(rows), model, rows)
        }

    def load_item_parameters(self) -> tuple[Study, tuple[str, ...]]:
        """Return the fitting sample with item parameters, and the scales of its model.

        Raises:
            ProficioError: If the responses, or parameters for them, are not at hand.
        """
        study = self.sample.study
        if self.published_scales:
            scales = tuple(self.published_scales)
            study = study.cache.get_or_compute(
                ("parameters", scales), partial(ensure_item_parameters, scales, study)
            )
            if study is not self.sample.study and self.sample.lacks_parent:
                raise ProficioError(
                    "Item parameters cannot be recovered from a subset on a joined variable. Read "
                    "the whole sample, and then call subset."
                )
        if study.items is None:
            raise ProficioError(f"The study has no item responses. {_READ_RESPONSES}")
        model_scales = resolve_scales(self.recipe.scales, study)
        for scale in model_scales:
            items = select_scale_items(study, [scale])
            if not find_respondents(study, items[~is_excluded(items)]).any():
                raise ProficioError(
                    f"The study has no responses to the items of {scale}. {_READ_RESPONSES}"
                )
        return study, model_scales

    def redraw_groups(
        self, study: Study, model_scales: tuple[str, ...], groups: dict[str, Ints]
    ) -> Redraw:
        """Redraw `groups`, given the result of `load_item_parameters`. Other rows keep theirs."""
        recipe = self.recipe
        items = select_scale_items(study, model_scales)
        variables = [*recipe.background, *recipe.process, *self._time_variables]
        model_study = select_columns(study, items, variables)
        values = {scale: self.sample.study.values(scale) for scale in self.scales}
        weights = study.design.get_weights(study.data)
        # Recovered constants match the published mean and SD only under the model of the recovery.
        is_recovered = bool(describe_recovery(study, model_scales))
        failures, has_free_residuals = {}, False
        for index, (name, rows) in enumerate(groups.items()):
            report_progress("Reconditioning", index, len(groups))
            try:
                with use_progress_listener(None):
                    redrawn = self._redraw_group(model_study, model_scales, rows)
            except ProficioError as error:
                failures[name] = str(error)
                continue
            scores = redrawn.values
            has_free_residuals |= redrawn.has_free_residuals
            for scale in values.keys() & scores.keys():
                stored = values[scale][rows]
                draws = scores[scale][:, : stored.shape[1]]
                if not self.sample.lacks_parent:
                    is_forced = is_recovered and scale in self.published_scales
                    draws = _match_metric(draws, stored, weights[rows], is_forced=is_forced)
                values[scale][rows] = np.where(np.isnan(stored + draws), stored, draws)
        if (positions := self.sample.positions) is not None:
            values = {scale: draws[positions] for scale, draws in values.items()}
        return Redraw(values, failures, has_free_residuals)

    @property
    def _time_variables(self) -> list[str]:
        column = self.recipe.response_times
        return [] if column is None else list_time_variables(self.sample.study, column)

    def _find_nonnormal_groups(self) -> set[str]:
        """Return the groups whose check of normality failed, if the analysis needs the shape."""
        scale = self.inputs.shape_scale
        if scale is None or scale not in self.study.conditioning:
            return set()
        failed = self.study.conditioning[scale].options.get(NONNORMAL_OPTION, {}).get(scale)
        if failed is None or (self.sample.lacks_parent and self._selects_on_scores):
            return set()
        return {name for name in self._list_groups() if name in failed or not self.recipe.by}

    @cached_property
    def _score_columns(self) -> frozenset[str]:
        """The PV columns, items and times of these scales, on which no model can be conditioned."""
        study = self.study
        columns = set(
            chain(*(study.plausible[scale] for scale in self.scales), self._time_variables)
        )
        if study.items is not None:
            items = study.items
            scales = [name for name in self.recipe.scales if name in set(items["scale"])]
            names = items["item"][items["scale"].isin(scales)] if scales else items["item"]
            columns.update(study.variables.find(n) for n in names if n in study.variables)
        return frozenset(columns)

    @cached_property
    def _selects_on_scores(self) -> bool:
        return any(each.variables & self._score_columns for each in self.sample.conditions)

    @cached_property
    def _requirements(self) -> ModelRequirements:
        """The requirements in the rows of the fitting sample."""
        sample = self.sample
        if sample.positions is not None and self._selects_on_scores:
            # Selection on the responses is ignorable, and its indicator would count them twice.
            names = self.inputs.variables
            added = {n: self.study.column(n) for n in names if n not in sample.study.variables}
            inputs = AnalysisInputs.from_structure(
                self.inputs.structure, sample.study.assign(**added)
            )
            return inputs.build_requirements(self._score_columns)
        required = self.inputs.build_requirements(self._score_columns)
        if sample.positions is None:
            return required
        return required.embed_rows(sample.positions, len(sample.study))

    @cached_property
    def _model(self) -> PopulationColumns:
        return PopulationColumns(self.recipe, self.sample.study)

    def _list_groups(self) -> dict[str, Ints]:
        """Return the rows with stored PVs, for each group of the model that has analysed rows."""
        study, positions = self.sample.study, self.sample.positions
        first_values = [study.column(study.plausible[scale][0]) for scale in self.scales]
        has_values = np.logical_or.reduce([column.notna().to_numpy() for column in first_values])
        is_analyzed = has_values
        if positions is not None:
            is_analyzed = has_values & np.isin(np.arange(len(study)), positions)
        partition = partition_study(study, self.recipe.by)
        return {
            name: rows[has_values[rows]]
            for name, rows in zip(partition.names, partition.row_indices, strict=True)
            if is_analyzed[rows].any()
        }

    def _has_unknown_selection(self) -> bool:
        """Return whether a subset whose other rows are gone may lie outside the model's span."""
        if not self.sample.lacks_parent or self._selects_on_scores:
            return False
        recipe = self.recipe
        # A set of whole groups is spanned, whatever the other rows were.
        group_variables = {name.casefold() for name in (*recipe.by, *recipe.group)}
        return not all(
            each.variables and group_variables.issuperset(map(str.casefold, each.variables))
            for each in self.sample.conditions
        )

    def _varies_within_schools(self, name: str) -> bool:
        """Agencies condition on the school, which spans every variable that is constant in it."""
        study = self.sample.study if name in self.sample.study.variables else self.study
        if name not in study.variables or self.sample.lacks_parent:
            return True
        defaults = get_defaults(self.sample.study)
        keys = [key for key in (*defaults.by, *defaults.cluster) if key in study.variables]
        schools = cross_codes((study.column(key).factorize()[0] + 1 for key in keys), len(study))
        codes = study.column(name).factorize()[0]
        is_known = codes >= 0
        if not is_known.any():
            return False
        if codes.max() == 0:  # a flag that is empty for the other students
            return not is_nested(schools, codes)
        return not is_nested(schools[is_known], codes[is_known])

    def _has_external_values(self, rows: Ints) -> bool:
        study = self.sample.study
        return any(
            name not in study.variables or study.column(name).iloc[rows].notna().any()
            for name in self.external_variables
        )

    def _redraw_group(
        self, model_study: Study, model_scales: Sequence[str], rows: Ints
    ) -> GroupScores:
        """Return the group's PVs, from the cache if another analysis needed the same model."""
        required, recipe = self._requirements.select_rows(rows), self.recipe
        draw_count = max(len(self.study.plausible[scale]) for scale in self.scales)
        stream, shape_scale = self.inputs.structure.stream, self.inputs.shape_scale
        group_key = (recipe, draw_count, stream, shape_scale, _compute_digest([rows]))
        redraws: dict[Hashable, tuple[bytes, GroupScores]]
        redraws = self.sample.study.cache.get_or_compute(("redraws", recipe), dict)

        known: dict[bytes, PrincipalComponents]
        known = self.sample.study.cache.get_or_compute(("components", recipe), dict)

        def get_components(study: Study, weights: Floats) -> PrincipalComponents:
            key = _compute_digest([rows, weights])
            components = known.get(key) or compute_components(study, recipe, weights)
            if sum(each.scores.size for each in known.values()) < _MAX_CACHED_SCORE_COUNT:
                known[key] = components
            return components

        def compute_scores(extension: ModelExtension) -> GroupScores:
            return redraw_scores(
                select_group_rows(model_study, rows),
                model_scales,
                extension,
                recipe=recipe,
                columns=self._model.build_matrix(rows),
                shape_scale=shape_scale,
                draw_count=draw_count,
                stream=stream,
                get_components=get_components,
            )

        def get_scores(min_cell_size: int) -> GroupScores:
            extension = build_extension(
                required,
                self._model,
                rows,
                scale_count=len(model_scales),
                min_cell_size=min_cell_size,
            )
            digest = _compute_digest(list(vars(extension).values()))
            # Only each group's latest redraw is kept here, to bound the memory.
            if redraws.get(group_key, (b"", None))[0] != digest:
                redraws[group_key] = digest, compute_scores(extension)
            return redraws[group_key][1]

        try:
            scores = get_scores(MIN_CELL_SIZE)
        except ProficioError:
            scores = get_scores(_MIN_ROBUST_CELL_SIZE)
        spellings = {scale.casefold(): scale for scale in self.scales}
        values = {spellings.get(name.casefold(), name): v for name, v in scores.values.items()}
        if values.keys().isdisjoint(self.scales):
            raise ProficioError(f"No student answered an item of {format_values(self.scales)}.")
        return replace(scores, values=values)


def _match_metric(draws: Floats, stored: Floats, weights: Floats, *, is_forced: bool) -> Floats:
    """Return `draws` with the mean and SD of `stored`, if forced or if they are far from those."""
    is_used = ~np.isnan(stored + draws).any(axis=1) & (weights > 0)
    if is_used.sum() < 2:
        return draws
    old_mean, old_sd = compute_value_moments(stored[is_used], weights[is_used])
    new_mean, new_sd = compute_value_moments(draws[is_used], weights[is_used])
    ratio = old_sd / new_sd
    is_near = abs(new_mean - old_mean) < _MAX_MEAN_SHIFT * old_sd
    if not is_forced and is_near and 1 / _MAX_SD_RATIO < ratio < _MAX_SD_RATIO:
        return draws
    return old_mean + ratio * (draws - new_mean)


def _compute_digest(values: Sequence[object]) -> bytes:
    digest = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            digest.update(repr(value.shape).encode() + value.tobytes())
        else:
            digest.update(repr(value).encode())
    return digest.digest()
