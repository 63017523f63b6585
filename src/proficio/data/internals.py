"""The members of `Study` that serve other packages of proficio, and are not in the manual."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, cast

import pandas as pd

from proficio.data.attributes import StudyAttributes
from proficio.errors import ProficioError
from proficio.io.stored.metadata import StudyMetadata
from proficio.irt.item_rows import ItemTable
from proficio.names import CaseInsensitiveIndex
from proficio.numerics.arrays import Floats, Ints
lazy from proficio.data.cache import StudyCache
lazy from proficio.data.definitions import Definitions
lazy from proficio.data.parts import StudyParts, update_parts
lazy from proficio.data.plausible_values import add_plausible_values, overwrite_plausible_values
lazy from proficio.data.provenance import PlausibleValueProvenance
lazy from proficio.data.raw_answers import RawAnswers
lazy from proficio.data.storage import build_metadata, restore_parts
lazy from proficio.data.subsetting import build_restoration
lazy from proficio.formulas.expressions import list_expression_variables
lazy from proficio.formulas.syntax import parse_study_call
lazy from proficio.irt.cuts import Bounds
lazy from proficio.irt.scales import COMPOSITE


class StudyInternals[S: StudyInternals[Any]](StudyAttributes, ABC):
    """The base class of `Study`, which is `S`."""

    __slots__ = ("_cache",)
    _cache: StudyCache

    @staticmethod
    @abstractmethod
    def _from_parts(parts: StudyParts) -> S:
        """Return a study with checked `parts` and an empty cache."""

    @abstractmethod
    def column(self, name: str, *, keep_missing: bool = False) -> pd.Series:
        """Return a variable."""

    @property
    def cache(self) -> StudyCache:
        """Values that were computed from this study, such as reconditioned PVs."""
        return self._cache

    @property
    def shared_data(self) -> pd.DataFrame:
        """`data` without a copy, which costs time for each column. Callers must not modify it."""
        return self._parts.masked_data

    @property
    def item_table(self) -> ItemTable | None:
        """`items` as arrays. `replace(items=...)` does not validate an `ItemTable` again."""
        return self._parts.scaling.items

    @property
    def answers(self) -> RawAnswers:
        """The options that students chose, for the items that were scored by a key."""
        return self._parts.answers

    @property
    def external_variables(self) -> frozenset[str]:
        """The stored variables that an agency cannot have conditioned its PVs on."""
        return self._parts.joined | self._parts.assigned | self._parts.unconditioned

    @property
    def definitions(self) -> Definitions:
        """The variables and subsets that each analysis recomputes."""
        return self._parts.definitions

    def restore_rows(self) -> S:
        """Return the study with the rows that `definitions` need; an analysis selects its own."""
        if self.definitions.all_rows is None:
            return cast(S, self)
        return self._cache.get_or_compute(
            "restored",
            lambda: self._from_parts(update_parts(self._parts, build_restoration(self._parts))),
        )

    def get_parent(self) -> S | None:
        """Return the study before the subsets that its PVs' model may lack. Files omit it."""
        parent = self._parts.parent
        if parent is None:
            return None
        return self._cache.get_or_compute("parent", lambda: self._from_parts(parent))

    def find_scale(self, name: str) -> str | None:
        """Return the scale with PVs that `name` spells, or None. A scale wins over a column."""
        scales = CaseInsensitiveIndex(self.plausible, "scale")
        return scales.find(name) if name in scales else None

    def find_variable(self, name: str) -> str:
        """Return the stored spelling of a variable. Errors consider the names of scales too."""
        if name in self._parts.variables:
            return self._parts.variables.find(name)
        if defined_name := self._find_definition(name):
            return defined_name
        items = self._parts.scaling.items
        if items is not None and name in CaseInsensitiveIndex(
            [*items["scale"], COMPOSITE], "scale"
        ):
            raise ProficioError(
                f"The study has no plausible values for {name!r}. Draw them with "
                f"pf.latent_regression('{name} ~ ...', study).draw()."
            )
        names = [*self.plausible, *self._parts.data.columns]
        return CaseInsensitiveIndex(names, "scale or variable").find(name)

    def _find_definition(self, name: str) -> str | None:
        names = CaseInsensitiveIndex(self.definitions.variables, "variable")
        return names.find(name) if name in names else None

    def select_columns(self, names: Iterable[str]) -> pd.DataFrame:
        """Return several variables as `column` gives them, under `names` as they are spelled."""
        columns = {name: self.column(name) for name in names}
        return pd.DataFrame(columns, index=self._parts.data.index, copy=False)

    def get_source_variables(self, names: Iterable[str]) -> frozenset[str]:
        """Return the stored variables that `names` are, or were derived from."""
        sources: set[str] = set()
        for name in names:
            if name in self._parts.variables:
                name = self._parts.variables.find(name)
                sources |= self._parts.derived.get(name, {name})
            elif scale := self.find_scale(name):
                sources.update(self.plausible[scale])
            else:
                definition = self.definitions.variables.get(self._find_definition(name) or "")
                if definition is None and not parse_study_call(name):
                    self._parts.variables.find(name)  # raises
                text = name if definition is None else definition.text
                sources |= self.get_source_variables(list_expression_variables(text))
        return frozenset(sources)

    def get_cuts(self, scale: str) -> Bounds:
        """Return the lower bound of each achievement level of `scale`, or say why there is none."""
        return self._parts.cut_scores.get_bounds(scale, self._parts.score_metrics)

    def with_plausible_values(
        self, values: Mapping[str, Floats], provenance: PlausibleValueProvenance
    ) -> S:
        """Return the study with new PVs, each of shape (row_count, draw_count), by scale."""
        return self._from_parts(add_plausible_values(self._parts, values, provenance))

    def with_redrawn_values(
        self, values: Mapping[str, Floats], conditioning: Mapping[str, PlausibleValueProvenance]
    ) -> S:
        """Return the study with `values` in its existing PV columns, on the same metrics."""
        return self._from_parts(overwrite_plausible_values(self._parts, values, conditioning))

    def with_cache(self, cache: StudyCache) -> S:
        """Return the same study with another `cache`, which similar studies can share."""
        study = self._from_parts(self._parts)
        study._cache = cache
        return study

    def with_checked_items(self, items: pd.DataFrame) -> S:
        """As `replace(items=items)`, without the time that checking the table again takes."""
        return self._from_parts(update_parts(self._parts, {"items": ItemTable.from_frame(items)}))

    def build_metadata(self) -> StudyMetadata:
        """Return every stored part of the study except its rows."""
        return build_metadata(self._parts)

    @classmethod
    def from_metadata(
        cls, data: pd.DataFrame, metadata: StudyMetadata, rows: Ints | None = None
    ) -> S:
        """Rebuild a study from the result of `build_metadata`, and all its rows or `rows`."""
        return cls._from_parts(restore_parts(data, metadata, rows))
