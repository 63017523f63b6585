"""Options of `read_ratings`."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RatingOptions:
    """The columns of a table of ratings."""

    id: tuple[str, ...] = ("id",)
    """The columns that identify a student."""
    rater: tuple[str, ...] = ("rater",)
    """The column of raters; for several ratings in a row, columns or a pattern such as 'Rater*'."""
    scores: tuple[str, ...] = ("score",)
    """The column of scores, one for each task or criterion, or patterns like '{task}_Style*'."""
    task: str | None = None
    """The column that identifies the task; by default task, if there is one."""
    facets: tuple[str, ...] = ()
    """Further columns that describe a rating, such as the occasion."""
    rubric: tuple[str, ...] = ()
    """The possible scores, from the lowest to the highest; by default the numbers that occur."""
    missing: tuple[str, ...] = ()
    """Codes that stand for no score."""
