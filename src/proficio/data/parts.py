"""The state of a study as one frozen record, and the checks that every change passes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypedDict, cast

import pandas as pd

from proficio.codebook import Code, Variable, mask_missing
from proficio.data.column_patterns import (
    expand_column_patterns,
    expand_numbered_patterns,
    is_pattern_list,
)
from proficio.data.definitions import Definitions
from proficio.data.imputed_variables import ImputedColumns, declare_imputations
from proficio.data.provenance import PlausibleValueProvenance, ScorePrior, SubsetCondition
from proficio.data.raw_answers import RawAnswers
from proficio.data.scaling import ScalingTables
from proficio.errors import ProficioError, format_values
from proficio.io.read import TableSource, read_frame
from proficio.irt.cuts import Bounds, CutScores
from proficio.irt.item_rows import ItemTable
from proficio.irt.item_table import read_item_table
from proficio.irt.metrics import SUPPLIED, THETA, get_item_metrics
from proficio.names import CaseInsensitiveIndex, as_names, as_tuple
from proficio.survey.design import Design
lazy from proficio.irt.scales import build_scale_table

_NO_DESIGN = Design()


class StudyChanges(TypedDict, total=False):
    """The parts that `Study.replace` takes. The class `Study` documents them."""

    data: TableSource
    items: TableSource | Sequence[str] | ItemTable | None
    scales: TableSource | None
    design: Design | None
    plausible: Mapping[str, Collection[str]]
    imputed: Mapping[str, Collection[str]]
    definitions: Definitions
    metrics: Mapping[str, str]
    missing: Code | Iterable[Code]
    id: str | Sequence[str] | None
    cuts: Mapping[str, Bounds] | CutScores
    codebook: Mapping[str, Variable]
    name: str
    notes: Iterable[str]
    conditioning: Mapping[str, PlausibleValueProvenance]
    joined: frozenset[str]
    derived: Mapping[str, frozenset[str]]
    assigned: frozenset[str]
    unconditioned: frozenset[str]
    subsets: tuple[SubsetCondition, ...]
    parent: StudyParts | None
    is_subset: bool
    prior: ScorePrior | None
    answers: RawAnswers


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyParts:
    """Checked parts of a study. `data` holds every value as given, missing codes included."""

    data: pd.DataFrame
    variables: CaseInsensitiveIndex
    design: Design = _NO_DESIGN
    scaling: ScalingTables = field(default_factory=ScalingTables)
    plausible: Mapping[str, tuple[str, ...]] = frozendict()
    imputed: ImputedColumns = frozendict()
    definitions: Definitions = field(default_factory=Definitions)
    metrics: Mapping[str, str] = frozendict()
    cut_scores: CutScores = field(default_factory=CutScores)
    missing: tuple[Code, ...] = ()
    id: str | tuple[str, ...] | None = None
    codebook: Mapping[str, Variable] = frozendict()
    name: str = ""
    notes: tuple[str, ...] = ()
    conditioning: Mapping[str, PlausibleValueProvenance] = frozendict()
    joined: frozenset[str] = frozenset()
    derived: Mapping[str, frozenset[str]] = frozendict()
    assigned: frozenset[str] = frozenset()
    unconditioned: frozenset[str] = frozenset()
    subsets: tuple[SubsetCondition, ...] = ()
    parent: StudyParts | None = None
    is_subset: bool = False
    prior: ScorePrior | None = None
    answers: RawAnswers = field(default_factory=RawAnswers)

    @cached_property
    def masked_data(self) -> pd.DataFrame:
        """`data` with the missing codes emptied in the items and the main weight."""
        if not (self.missing or self.codebook):
            return self.data
        items = self.scaling.items
        names = [*(() if items is None else items["item"]), *as_names(self.design.weight)]
        masked_columns = {}
        for name in (self.variables.find(name) for name in names if name in self.variables):
            if self.missing or (name in self.codebook and self.codebook[name].missing):
                column = self.data[name]
                if (masked := self.mask_column(column)) is not column:
                    masked_columns[name] = masked
        return self.data.assign(**masked_columns) if masked_columns else self.data

    @cached_property
    def score_metrics(self) -> dict[str, str]:
        """The metric of each scale's PVs or, for a scale without PVs, of its modelled scores."""
        modelled = self.scaling.score_metrics
        modelled = {scale: name for scale, name in modelled.items() if scale not in self.plausible}
        return {**modelled, **self.metrics}

    @cached_property
    def cuts(self) -> Mapping[str, Bounds]:
        """The cut scores that apply to the study's scores."""
        if not self.cut_scores.bounds:
            return frozendict()
        return frozendict(self.cut_scores.select_applicable(self.score_metrics))

    def mask_column(self, column: pd.Series) -> pd.Series:
        """Empty the missing values of a column of `data`. Return it unchanged if it has none."""
        entry = self.codebook.get(str(column.name), Variable())
        masked = mask_missing(column, entry, self.missing)
        if masked is column or not pd.api.types.is_string_dtype(column.dtype):
            return masked
        # A column of numbers may have been text only because of a label such as "Omitted".
        try:
            return pd.to_numeric(masked)
        except ValueError, TypeError:
            return masked


def create_parts(data: TableSource, changes: StudyChanges) -> StudyParts:
    """Check the rows and the other parts of a new study."""
    rows = _validate_rows(data)
    parts = StudyParts(data=rows, variables=CaseInsensitiveIndex(rows.columns.tolist(), "variable"))
    return update_parts(parts, changes)


def update_parts(parts: StudyParts, changes: StudyChanges) -> StudyParts:
    """Check `changes`, and the parts that refer to them, and return the new state."""
    if unknown := [name for name in changes if name not in StudyChanges.__optional_keys__]:
        raise ProficioError(f"A study has no part called {format_values(unknown)}.")
    data, variables = parts.data, parts.variables
    if "data" in changes:
        data = _validate_rows(changes["data"])
        variables = CaseInsensitiveIndex(data.columns.tolist(), "variable")
    imputed = parts.imputed
    if "imputed" in changes:
        data, imputed = declare_imputations(data, variables, changes["imputed"])
        variables = CaseInsensitiveIndex(data.columns.tolist(), "variable")
    design, id_columns = parts.design, parts.id
    if "data" in changes or "design" in changes:
        design = _validate_design(changes.get("design", design)).resolve_columns(data, variables)
    if "data" in changes or "id" in changes:
        id_columns = _validate_id(changes.get("id", id_columns), data, variables)
    plausible = {
        scale: tuple(map(variables.find, expand_numbered_patterns(columns, data.columns)))
        for scale, columns in changes.get("plausible", parts.plausible).items()
    }
    scaling = _update_scaling(parts.scaling, changes, data.columns)
    updated = StudyParts(
        data=data,
        variables=variables,
        design=design,
        scaling=scaling,
        plausible=frozendict(plausible),
        imputed=imputed,
        definitions=changes.get("definitions", parts.definitions),
        metrics=frozendict(_update_metrics(parts, plausible, changes.get("metrics"))),
        missing=as_tuple(changes.get("missing", parts.missing)),
        id=id_columns,
        codebook=frozendict(changes.get("codebook", parts.codebook)),
        name=changes.get("name", parts.name),
        notes=as_tuple(changes.get("notes", parts.notes)),
        conditioning=frozendict(changes.get("conditioning", parts.conditioning)),
        joined=changes.get("joined", parts.joined),
        derived=frozendict(changes.get("derived", parts.derived)),
        assigned=changes.get("assigned", parts.assigned),
        unconditioned=changes.get("unconditioned", parts.unconditioned),
        subsets=changes.get("subsets", parts.subsets),
        parent=changes.get("parent", parts.parent),
        is_subset=changes.get("is_subset", parts.is_subset),
        prior=changes["prior"] if "prior" in changes else _update_prior(parts, scaling.items),
        answers=changes.get("answers", parts.answers),
    )
    return replace(updated, cut_scores=_update_cut_scores(parts, updated, changes.get("cuts")))


def _update_prior(parts: StudyParts, items: ItemTable | None) -> ScorePrior | None:
    """A prior holds only under the item parameters that it was estimated with."""
    old_items = parts.scaling.items
    if parts.prior is None or items is None or old_items is None:
        return None
    return parts.prior if items is old_items or items.frame.equals(old_items.frame) else None


def _update_scaling(
    scaling: ScalingTables, changes: StudyChanges, columns: pd.Index
) -> ScalingTables:
    if "items" in changes:
        items = changes["items"]
        if is_pattern_list(items):
            items = expand_column_patterns(cast(Sequence[str], items), columns)
        scaling = ScalingTables() if "scales" in changes else scaling
        # An `ItemTable` has been validated already.
        if not isinstance(items, ItemTable | None):
            items = read_item_table(items)
        scaling = scaling.with_items(items)
    if "scales" in changes:
        scales = changes["scales"]
        scaling = scaling.with_constants(None if scales is None else build_scale_table(scales))
    return scaling


def _update_metrics(
    parts: StudyParts, plausible: Mapping[str, tuple[str, ...]], metrics: Mapping[str, str] | None
) -> dict[str, str]:
    """Return `metrics`, or else the earlier metrics of the scales whose PV columns are the same."""
    if metrics is None:
        return {
            s: name for s, name in parts.metrics.items() if plausible.get(s) == parts.plausible[s]
        }
    scales = CaseInsensitiveIndex(plausible, "scale with plausible values")
    return {scales.find(scale): str(name) for scale, name in metrics.items()}


def _update_cut_scores(
    old: StudyParts, new: StudyParts, cuts: Mapping[str, Bounds] | CutScores | None
) -> CutScores:
    """Return the cut scores of `new`. Those whose scores change metric stay with the old one."""
    if isinstance(cuts, CutScores):
        return cuts
    cut_scores = old.cut_scores
    if cuts is not None:
        cut_scores = cut_scores.replace_bounds(cuts, old.score_metrics)
    if not old.cuts:
        return cut_scores
    changed_scales = [
        scale
        for scale, name in new.score_metrics.items()
        if name != old.score_metrics.get(scale)
        and scale in old.cuts
        and cut_scores.bounds.get(scale) is old.cuts[scale]
    ]
    if not changed_scales:
        return cut_scores
    reported = old.scaling.list_calibrated_reported_scales()
    # Cuts that were given beside scores on theta may be meant for a later reporting scale.
    theta_metrics = {THETA, *get_item_metrics(old.scaling.items).values()}
    return cut_scores.bind_metrics(
        {
            scale: old.score_metrics.get(scale, SUPPLIED)
            for scale in changed_scales
            if old.score_metrics.get(scale) not in theta_metrics
            and (scale in reported or (scale in old.plausible and scale in new.conditioning))
        }
    )


def _validate_rows(source: TableSource) -> pd.DataFrame:
    data = read_frame(source, "data")
    names = data.columns.tolist()
    if data.columns.dtype != "str" or not all(isinstance(name, str) for name in names):
        data.columns = names = list(map(str, names))
    if len(set(names)) < len(names):
        duplicates = format_values(data.columns[data.columns.duplicated()].unique())
        raise ProficioError(f"The data has more than one column called {duplicates}. Rename them.")
    if data.empty:
        raise ProficioError("The data is empty.")
    return data if data.index.is_unique else data.reset_index(drop=True)


def _validate_design(design: Design | None) -> Design:
    if design is None:
        return _NO_DESIGN
    if not isinstance(design, Design):
        raise ProficioError(
            f"design must be a pf.Design, such as Design(weight='totwgt'); got {design!r}."
        )
    return design


def _validate_id(
    names: str | Sequence[str] | None, data: pd.DataFrame, variables: CaseInsensitiveIndex
) -> str | tuple[str, ...] | None:
    """Return the id columns as `data` spells them. Their values must be unique."""
    keys = [variables.find(name) for name in as_names(names)]
    if not keys:
        return None
    # The ids are unique if one of their columns is, which is much faster to test.
    if not any(data[key].is_unique for key in keys) and (is_repeat := data.duplicated(keys)).any():
        duplicates = data.loc[is_repeat, keys].drop_duplicates()
        labels = format_values(
            "/".join(map(str, row)) for row in duplicates.itertuples(index=False)
        )
        raise ProficioError(
            f"Duplicate id in {' + '.join(keys)}: {labels}. Each student needs one row; if ids "
            "repeat across countries, give both columns as id."
        )
    return keys[0] if isinstance(names, str) else tuple(keys)
