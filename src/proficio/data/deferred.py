"""A study whose item responses stay in their file until something needs them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, override

import pandas as pd

from proficio.data.cache import StudyCache
from proficio.data.definitions import Definitions
from proficio.data.parts import StudyParts, update_parts
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.cuts import Bounds
from proficio.survey.design import Design
lazy from proficio.data.derivation import ColumnSource

# Smaller files are read at once: that takes under a second, and reports their errors early.
MIN_DEFERRED_BYTES = 50_000_000


def defer_responses(
    preview: Study, read_complete: Callable[[], Study], paths: Sequence[Path]
) -> DeferredStudy:
    """Return a study that acts as the result of `read_complete`, and calls it only if needed.

    Args:
        preview: The same study without its items and their columns.
        read_complete: Reads the whole study.
        paths: The files that it reads, which must not change in the meantime.
    """
    source = _ResponseSource(
        read_complete,
        versions={path: _get_version(path) for path in paths},
        preview_columns=preview.data.columns,
        preview_notes=preview.notes,
    )
    return DeferredStudy(preview, source)


def _get_version(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


@dataclass(frozen=True)
class _ResponseSource:
    """What a preview lacks. All studies that derive from the preview share one read."""

    read_complete: Callable[[], Study]
    versions: Mapping[Path, tuple[int, int] | None] = field(kw_only=True)
    preview_columns: pd.Index = field(kw_only=True)
    preview_notes: tuple[str, ...] = field(kw_only=True)

    @cached_property
    def _responses(self) -> StudyParts:
        """The parts of the complete study, with only the columns that the preview lacks."""
        if changed := [path for path, old in self.versions.items() if _get_version(path) != old]:
            raise ProficioError(
                f"Cannot load the item responses: {format_values(map(str, changed))} has changed "
                "or moved since the study was opened. Read the study again."
            )
        parts = self.read_complete()._parts
        return replace(parts, data=parts.data.drop(columns=self.preview_columns, errors="ignore"))

    def attach_responses(self, preview: StudyParts) -> StudyParts:
        """Return `preview` with the items, and their columns in its rows."""
        responses = self._responses
        added = responses.data[[name for name in responses.data if name not in preview.variables]]

        def add_columns(rows: pd.DataFrame) -> pd.DataFrame:
            return pd.concat([rows, added.reindex(rows.index)], axis=1)

        definitions = preview.definitions
        if definitions.all_rows is not None:
            definitions = replace(definitions, all_rows=add_columns(definitions.all_rows))
        parts = update_parts(
            preview,
            {
                "data": add_columns(preview.data),
                "definitions": definitions,
                "codebook": {
                    **{name: entry for name, entry in responses.codebook.items() if name in added},
                    **preview.codebook,
                },
                "notes": (*responses.notes, *preview.notes[len(self.preview_notes) :]),
                "unconditioned": preview.unconditioned | responses.unconditioned,
                "answers": responses.answers,
                "parent": preview.parent and self.attach_responses(preview.parent),
            },
        )
        return replace(parts, scaling=responses.scaling)


class DeferredStudy(Study):
    """A `Study` that loads its responses at the first use of a member that is not defined here.

    An analysis that needs no responses runs on `preview`.
    """

    def __init__(self, preview: Study, source: _ResponseSource) -> None:
        self.preview, self._source, self._cache = preview, source, StudyCache()

    @cached_property
    def _parts(self) -> StudyParts:  # type: ignore[override]
        return self._source.attach_responses(self.preview._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Study._from_parts, (self._parts,)

    def apply_change(self, change: Callable[[Study], Study]) -> Study:
        """Return `change(self)`, still deferred unless `change` refers to what the preview lacks.

        `change` must leave the items, the reporting constants and the index as they are.
        """
        try:
            return DeferredStudy(change(self.preview), self._source)
        except ProficioError:
            return change(self.replace())

    @override
    def subset(self, expression: ColumnSource) -> Study:
        if callable(expression):  # it may read any column
            return super().subset(expression)
        return self.apply_change(lambda study: study.subset(expression))

    @override
    def assign(self, **columns: ColumnSource) -> Study:
        if any(map(callable, columns.values())):
            return super().assign(**columns)
        return self.apply_change(lambda study: study.assign(**columns))

    @override
    def join(self, *arguments: Any, **options: Any) -> Study:
        return self.apply_change(lambda study: study.join(*arguments, **options))

    @override
    def apply_senate_weights(self, *arguments: Any, **options: Any) -> Study:
        return self.apply_change(lambda study: study.apply_senate_weights(*arguments, **options))

    @override
    def restore_rows(self) -> Study:
        if self.definitions.all_rows is None:
            return self
        return self._cache.get_or_compute("restored", lambda: self.apply_change(Study.restore_rows))

    @override
    def __len__(self) -> int:
        return len(self.preview)

    @override
    def __repr__(self) -> str:
        if "_parts" in vars(self):
            return super().__repr__()
        return f"{self.preview!r}\nThe item responses are read when they are first needed."

    @property
    @override
    def name(self) -> str:
        return self.preview.name

    @property
    @override
    def design(self) -> Design:
        return self.preview.design

    @property
    @override
    def plausible(self) -> Mapping[str, tuple[str, ...]]:
        return self.preview.plausible

    @property
    @override
    def definitions(self) -> Definitions:
        return self.preview.definitions

    @override
    def get_cuts(self, scale: str) -> Bounds:
        return self.preview.get_cuts(scale)
