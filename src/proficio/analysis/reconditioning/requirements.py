"""The columns, cells and clusters that the PVs' model must have for one analysis to be unbiased."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from formulaic.parser.types import Term

from proficio.analysis.engine.groups import validate_discrete
from proficio.analysis.engine.variables import AnalysisVariable, resolve_variable
from proficio.analysis.reconditioning.structure import AnalysisStructure
from proficio.data.evaluation import StudyEvaluator
from proficio.data.study import Study
from proficio.errors import ProficioError
from proficio.formulas.expressions import quote_name
from proficio.formulas.syntax import parse_study_call
from proficio.formulas.terms import Terms, get_factors, parse_terms
from proficio.numerics.arrays import Floats, Ints
lazy from proficio.analysis.reconditioning.columns import (
    build_indicators,
    build_term_columns,
    cross_codes,
    drop_terms,
    is_spanned,
    reads_any,
    select_terms,
)
lazy from proficio.data.study_functions import bind_arguments

_MIN_CLUSTERS = 20
_MAX_TEXT_VALUES = 200  # text with more values is an id, and gets no columns


@dataclass(frozen=True, kw_only=True)
class ModelRequirements:
    """Arrays with one row for each student. Codes are -1, and columns NaN, where one is missing.

    Attributes:
        cells: The groups that each need a mean, and their own coefficients of `blocks`.
        blocks: The columns. Each block has its own missing rows.
        variance_cells: The groups that each need a residual covariance, if any do.
        clusters: The clusters that need a random effect, if any do.
        slopes: The columns whose coefficients vary over `clusters`, if any do.
    """

    cells: Ints
    blocks: tuple[Floats, ...] = ()
    variance_cells: Ints | None = None
    clusters: Ints | None = None
    slopes: Floats | None = None

    def select_rows(self, rows: Ints) -> Self:
        """Return the requirements of some rows."""
        return replace(
            self,
            cells=self.cells[rows],
            blocks=tuple(block[rows] for block in self.blocks),
            variance_cells=None if self.variance_cells is None else self.variance_cells[rows],
            clusters=None if self.clusters is None else self.clusters[rows],
            slopes=None if self.slopes is None else self.slopes[rows],
        )

    def embed_rows(self, positions: Ints, row_count: int) -> Self:
        """Return these requirements at `positions` among `row_count` rows; the rest are no cell."""

        def embed_array[T: np.generic](
            values: np.ndarray[tuple[int, ...], np.dtype[T]], fill: float
        ) -> np.ndarray[tuple[int, ...], np.dtype[T]]:
            embedded = np.full((row_count, *values.shape[1:]), fill, values.dtype)
            embedded[positions] = values
            return embedded

        variance_cells = self.variance_cells
        return replace(
            self,
            cells=embed_array(self.cells, -1),
            blocks=tuple(embed_array(block, 0) for block in self.blocks),
            variance_cells=None if variance_cells is None else embed_array(variance_cells, -1),
            clusters=None if self.clusters is None else embed_array(self.clusters, -1),
            slopes=None if self.slopes is None else embed_array(self.slopes, np.nan),
        )


@dataclass(frozen=True, kw_only=True)
class AnalysisInputs:
    """An analysis's arguments, evaluated in a study."""

    structure: AnalysisStructure
    study: Study
    outcomes: Sequence[AnalysisVariable]
    by: Sequence[AnalysisVariable]
    terms: Terms
    random_terms: Terms
    predictors: dict[str, AnalysisVariable]  # by the spelling in the terms

    @classmethod
    def from_structure(cls, structure: AnalysisStructure, study: Study) -> Self:
        """Evaluate the names and expressions of `structure`."""
        terms, random_terms = parse_terms(structure.terms), parse_terms(structure.random_terms)
        names = [*terms.variables, *random_terms.variables, *filter(None, [structure.cluster])]
        inputs = cls(
            structure=structure,
            study=study,
            outcomes=[resolve_variable(text, study) for text in structure.outcomes],
            by=[resolve_variable(text, study) for text in structure.by],
            terms=terms,
            random_terms=random_terms,
            predictors={name: resolve_variable(quote_name(name), study) for name in names},
        )
        if structure.cluster is None and (cluster := inputs._find_averaged_cluster()):
            return cls.from_structure(replace(structure, cluster=cluster), study)
        return inputs

    def _find_averaged_cluster(self) -> str | None:
        """Return the school in `group_mean(scale, school)`, whose means need a random effect."""
        study, evaluator = self.study, StudyEvaluator(self.study)
        for call in (call for each in self.related_inputs for call in each.calls):
            parsed = parse_study_call(call.text)
            name = bind_arguments(parsed).get("group", "").strip("`") if parsed else ""
            is_cluster = name in study.variables and study.column(name).nunique() >= _MIN_CLUSTERS
            if is_cluster and evaluator.trace_call(call).scales:
                return study.variables.find(name)
        return None

    @property
    def has_scale_predictor(self) -> bool:
        return any(each.scales for each in (*self.by, *self.predictors.values()))

    @property
    def related_inputs(self) -> list[AnalysisVariable]:
        """The inputs that the analysis relates to a scale, and the scales themselves."""
        is_joint = self.structure.is_joint or self.has_scale_predictor
        outcomes = [each for each in self.outcomes if each.scales or is_joint]
        return [*outcomes, *self.by, *self.predictors.values()]

    @property
    def scales(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for each in self.related_inputs for name in each.scales))

    @property
    def variables(self) -> tuple[str, ...]:
        """The study's variables that the analysis relates to a scale."""
        return tuple(dict.fromkeys(name for each in self.related_inputs for name in each.variables))

    @property
    def relates_scales(self) -> bool:
        """Whether a statistic depends on the joint distribution of several scales."""
        return (
            self.structure.is_joint
            or self.has_scale_predictor
            or any(len(each.scales) > 1 and not self._is_linear(each) for each in self.outcomes)
            or any(
                len(each.scales) > 1 for each in self.outcomes if self.structure.is_distributional
            )
        )

    @property
    def shape_scale(self) -> str | None:
        """The only scale of an analysis that depends on its shape, as percentiles and cuts do."""
        if len(self.scales) != 1:
            return None
        expressions = [each for each in self.outcomes if each.canonical_name not in each.scales]
        depends_on_shape = (
            self.structure.depends_on_shape
            or any(each.scales for each in self.by)
            or any(each.scales and each.is_discrete for each in expressions)
        )
        return self.scales[0] if depends_on_shape else None

    def build_requirements(self, score_columns: Collection[str]) -> ModelRequirements:
        """Return what the model needs.

        Args:
            score_columns: The items and PV columns. Every posterior is conditional on the
                responses already, so a variable that is derived from these is left out.
        """
        study, structure = self.study, self.structure

        def is_covariate(variable: AnalysisVariable) -> bool:
            sources = study.get_source_variables(variable.variables)
            return not variable.scales and sources.isdisjoint(score_columns)

        by = list(filter(is_covariate, self.by))
        for variable in by:
            validate_discrete(variable)
        cells = cross_codes((each.get_codes(0) for each in by), len(study))
        excluded = [name for name, each in self.predictors.items() if not is_covariate(each)]
        terms, moderators, mixed_names = _split_terms(self.terms, excluded)
        random_terms = drop_terms(self.random_terms, excluded)
        slopes = build_term_columns(random_terms, study)
        blocks = [build_term_columns(terms, study), slopes]

        related = [each for each in self.outcomes if each in self.related_inputs]
        outcome_blocks = [_encode_variable(each) for each in filter(is_covariate, related)]
        moderator_columns = build_term_columns(moderators, study)
        blocks += outcome_blocks
        blocks += [
            block * column[:, None] for block in outcome_blocks for column in moderator_columns.T
        ]
        # The variables of an expression such as `math - hours` enter one by one.
        mixed_names += [
            name for each in (*related, *self.by) if each.scales for name in each.variables
        ]
        mixed_names = [name for name in mixed_names if name != structure.cluster]
        mixed = [resolve_variable(quote_name(name), study) for name in dict.fromkeys(mixed_names)]
        blocks += map(_encode_variable, filter(is_covariate, mixed))

        variance_cells = None
        has_nonlinear_outcome = not all(self._is_linear(each) for each in related if each.scales)
        if structure.is_distributional or has_nonlinear_outcome or self.has_scale_predictor:
            # A slope on a scale needs its variance only in the terms that it interacts with.
            names = (moderators if self.has_scale_predictor else terms).variables
            factors = [self.predictors[name] for name in names]
            codes = [each.get_codes(0) for each in factors if each.is_discrete]
            variance_cells = cross_codes([cells, *codes], len(study))
        return ModelRequirements(
            cells=cells,
            blocks=tuple(block for block in blocks if block.size),
            variance_cells=variance_cells,
            clusters=self.predictors[structure.cluster].get_codes(0) if structure.cluster else None,
            slopes=slopes if slopes.size else None,
        )

    def _is_linear(self, variable: AnalysisVariable) -> bool:
        """Return whether `variable` is a linear function of its scales and variables."""
        if variable.canonical_name in variable.scales:
            return True
        if not variable.is_numeric:
            return False
        names = (*variable.scales, *variable.variables)
        inputs = (resolve_variable(quote_name(name), self.study) for name in names)
        columns = np.hstack([_encode_variable(each) for each in inputs])
        is_complete = ~np.isnan(columns).any(axis=1)
        return is_spanned(_encode_variable(variable)[is_complete], columns[is_complete])


def _split_terms(terms: Terms, excluded: Collection[str]) -> tuple[Terms, Terms, list[str]]:
    """Separate the covariates in `terms` from the factors that read one of `excluded`.

    Returns:
        The terms without those factors; what those factors interact with; and the other variables
        that those factors read.
    """
    kept, moderators, mixed_names = [], [], []
    for term in terms.parsed:
        removed = [name for name in get_factors(term) if reads_any(terms, name, excluded)]
        mixed_names += [name for factor in removed for name in terms.get_variables(factor)]
        if factors := [factor for factor in term.factors if factor.expr not in removed]:
            kept.append(Term(factors))
            if removed:
                moderators.append(Term(factors))
    mixed_names = [name for name in mixed_names if name not in excluded]
    return select_terms(terms, kept), select_terms(terms, moderators), mixed_names


def _encode_variable(variable: AnalysisVariable) -> Floats:
    """Return a number as one column, and a labelled or text variable as its indicators."""
    if variable.is_numeric:
        return variable.to_floats()[0][:, None]
    codes = variable.get_codes(0)
    if codes.max() < _MAX_TEXT_VALUES:
        return np.where(codes[:, None] < 0, np.nan, build_indicators(codes))
    try:
        return variable.to_floats()[0][:, None]
    except ProficioError:
        return np.zeros((len(codes), 0))
