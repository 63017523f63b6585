"""Number formats and notes that the tables of models and of groups share."""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np

from proficio.analysis.reconditioning.api import RECONDITIONED_NOTE
from proficio.errors import ProficioError, format_values
from proficio.names import as_tuple
from proficio.notes import Note
from proficio.options.choices import parse_choice
from proficio.options.publishing import ErrorPosition
from proficio.reporting.results import Dropped
from proficio.reporting.tables.layout import SMALL_SAMPLE_MARK, Cell, create_estimate_cell

_MAX_DECIMALS = 10


def validate_decimals(decimals: int | None) -> None:
    """Require None or a number of decimals."""
    if decimals is not None and not (
        isinstance(decimals, Integral) and 0 <= decimals <= _MAX_DECIMALS
    ):
        raise ProficioError(f"decimals must be from 0 to {_MAX_DECIMALS}; got {decimals!r}.")


def parse_error_position(errors: ErrorPosition | None, default: ErrorPosition) -> ErrorPosition:
    """Return the argument `errors`, or `default` for None."""
    return default if errors is None else parse_choice("errors", errors, ErrorPosition)


def parse_star_levels(stars: Sequence[float] | float | None) -> tuple[float, ...]:
    """Return the significance levels in decreasing order. None and False give none."""
    levels = () if stars is None or stars is False else as_tuple(stars)
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise ProficioError(
            f"stars must be p-values between 0 and 1, such as (0.05, 0.01); got {stars!r}."
        )
    return tuple(sorted(set(levels), reverse=True))


def choose_decimals(errors: Iterable[float], significant_digits: int, minimum: int) -> int:
    """Return the decimals that give the median standard error `significant_digits`."""
    usable = [se for se in errors if np.isfinite(se) and se > 0]
    if not usable:
        return max(minimum, significant_digits)
    magnitude = int(np.floor(np.log10(np.median(usable))))
    return int(np.clip(significant_digits - 1 - magnitude, minimum, _MAX_DECIMALS))


def create_marked_cell(
    estimate: float, se: float, decimals: int, *, stars: str = "", is_small: bool, suppress: bool
) -> Cell:
    """Return an estimate's cell. One under the minimum sample size has or is the mark."""
    if is_small and (suppress or np.isnan(estimate)):
        return Cell(SMALL_SAMPLE_MARK)
    return create_estimate_cell(estimate, se, decimals, stars + SMALL_SAMPLE_MARK * is_small)


def format_stars(p: float, levels: Sequence[float]) -> str:
    """Return one star for each level that `p` is below."""
    return "*" * sum(bool(p < level) for level in levels)


def format_star_legend(levels: Sequence[float]) -> str:
    """Return a sentence such as `* p < 0.05, ** p < 0.01.`, or nothing without levels."""
    parts = (f"{'*' * count} p < {level:g}" for count, level in enumerate(levels, 1))
    return f"{', '.join(parts)}." if levels else ""


def describe_dropped(dropped: Dropped) -> list[str]:
    """Return one sentence on all the rows that were left out, and one on each column."""
    reasons = ", ".join(f"{count:,} ({reason})" for reason, count in dropped.items())
    reasons = reasons.replace("`", "")
    return [f"Rows left out: {reasons}."] * bool(reasons) + Dropped(
        columns=dropped.columns
    ).format_lines()


def shorten_notes(notes: Iterable[str]) -> list[str]:
    """Return the distinct notes, with those on redraws in a wording that all results share."""
    redraw = (
        "Reconditioned: the plausible values of {} were redrawn from the responses, given the "
        "variables of the analysis."
    )
    shortened = dict.fromkeys(
        redraw.format(format_values(note.subjects))
        if isinstance(note, Note) and note.kind == RECONDITIONED_NOTE
        else note
        for note in notes
    )
    # A note on the PVs alone is implied by one on the PVs and imputations.
    return [
        note
        for note in shortened
        if not any(other.startswith(f"{note.removesuffix('.')} and ") for other in shortened)
    ]


def merge_notes(notes_by_source: dict[str, Sequence[str]]) -> list[str]:
    """Return one paragraph of the notes that all sources share, and one for each other set."""
    sources_by_note: dict[str, list[str]] = {}
    for source, notes in notes_by_source.items():
        for note in dict.fromkeys(notes):
            sources_by_note.setdefault(note, []).append(source)
    paragraphs: dict[str, list[str]] = {"": []}
    for note, sources in sources_by_note.items():
        prefix = "" if len(sources) == len(notes_by_source) else f"{', '.join(sources)}: "
        paragraphs.setdefault(prefix, []).append(note)
    return [prefix + " ".join(notes) for prefix, notes in paragraphs.items() if notes]
