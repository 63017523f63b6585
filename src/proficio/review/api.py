"""`review_items`: every diagnostic of a scale, as one table of flags and an HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import pandas as pd

from proficio.errors import ProficioError
from proficio.models.calibration.result import Calibration
from proficio.names import as_names
from proficio.options.models import ItemModelName
from proficio.options.review import DiagnosticOptions
from proficio.reporting.results import Dropped
from proficio.review.dimensionality import Dimensionality
from proficio.review.evidence import collect_evidence
from proficio.review.inputs import read_sample
from proficio.review.result import ReportResult
from proficio.review.summary import ReviewSummary, summarize_evidence
from proficio.runtime.parallel import limit_blas_threads
from proficio.scoring.scale_responses import StudySource
lazy from proficio.review.report import build_scale_report, render_review

_MAX_PRINTED_ITEMS = 40


@dataclass(frozen=True, repr=False, eq=False)
class ItemReview(ReportResult):
    """The result of `review_items`.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(1000, items=12, seed=1).assign(item07="1 - item07")
        >>> review = pf.review_items("theta", study)
        >>> review.flags["flag"][:2].tolist()
        ['wrong key', 'negative slope']
    """

    _summary: ReviewSummary

    @property
    def flags(self) -> pd.DataFrame:
        """One row for each `item` and `flag`, with its `severity` from 1 to 3 and its `reason`."""
        return self._summary.flags.copy()

    @property
    def options(self) -> pd.DataFrame:
        """The table of `analyze_distractors`."""
        return self._summary.evidence.options.table.copy()

    @property
    def pairs(self) -> pd.DataFrame:
        """The table of `compute_local_dependence`."""
        return self._summary.evidence.pairs.copy()

    @property
    def dif(self) -> pd.DataFrame | None:
        """Mantel-Haenszel's table with the test of non-uniform DIF, or None without a group."""
        tables = [screening.table for screening in self._summary.evidence.screenings]
        return pd.concat(tables, ignore_index=True) if tables else None

    @property
    def dimensionality(self) -> Dimensionality:
        """The result of `assess_dimensionality`."""
        return self._summary.evidence.dimensionality

    @property
    def dropped(self) -> Dropped:
        """The rows that were left out, and the items that have no model, with the reasons."""
        return self._summary.evidence.model.sample.dropped

    @property
    def corrected_keys(self) -> pd.DataFrame:
        """The study's table of keys, with each `suggested_key` in place. `read` takes it as `keys`.

        A suggestion is statistical evidence. Read the item before you accept it.
        """
        items = self._summary.items.set_index("item")
        keys = self._summary.evidence.sample.study.answers.key_table
        if keys is None:
            keys = items["key"].dropna().sort_index().reset_index()
        if keys.empty:
            raise ProficioError(
                "The study has no answer keys. Score its raw answers with pf.read(..., keys=), "
                "--keys or pf.score_responses."
            )
        suggestions = keys["item"].map(items["suggested_key"]).astype(object)
        keys = keys.assign(key=suggestions.where(suggestions.notna(), keys["key"]))
        return keys.dropna(axis=1, how="all").reset_index(drop=True)

    @override
    def table(self) -> pd.DataFrame:
        """Return one row for each item, the worst first, with its flags and statistics."""
        return self._summary.items.copy()

    @override
    def render_report(self) -> str:
        return render_review([build_scale_report(self._summary)])

    @override
    def format_heading(self) -> str:
        sample, items = self._summary.evidence.sample, self._summary.items
        return (
            f"Review of {sample.scale}: {items['flagged'].sum():,} of {len(items):,} items flagged "
            f"(n = {sample.person_count:,})"
        )

    @override
    def get_display_table(self) -> pd.DataFrame:
        items = self._summary.items
        if items["flagged"].any():
            items = items[items["flagged"]]
        columns = ["item", "flags", "key", "suggested_key", "n", "facility", "item_rest", "a"]
        return items[columns].head(_MAX_PRINTED_ITEMS).dropna(axis=1, how="all")

    @override
    def format_footnotes(self) -> list[str]:
        pointer = "The reasons and all other items are in .table(), and in the HTML report."
        return [pointer, *self._summary.findings, *self._summary.notes]


def review_items(
    scale: str,
    study: StudySource,
    group: str | Sequence[str] | None = None,
    *,
    model: ItemModelName = DiagnosticOptions.model,
) -> ItemReview:
    """Run every item diagnostic, and flag the items that need attention.

    Args:
        scale: One scale.
        study: The students and items, or a calibration.
        group: The variables or expressions to screen for DIF. By default the student's sex, if the
            study has it; `[]` screens none.
        model: The model of items that lack parameters, which are calibrated first.

    Returns:
        The review. Its table has a row for each `item`, the worst first: whether it is `flagged`,
        its `flags` and their `reasons`, its `key` and `suggested_key`, and its statistics.
        `.write("review.html")` writes the report.

    Raises:
        ProficioError: `scale` or `group` is unknown, a response is out of range, or the items
            cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> study = pf.simulate(1000, items=12, seed=1).assign(item07="1 - item07")
        >>> review = pf.review_items("theta", study.replace(items=study.items["item"]))
        >>> review.table()[["item", "flags"]].head(1)
             item                      flags
        0  item07  wrong key; negative slope
        >>> review.write("review.html")
    """
    variables = None if group is None else as_names(group)
    calibration = study if isinstance(study, Calibration) else None
    with limit_blas_threads():
        evidence = collect_evidence(read_sample(scale, study), variables, model, calibration)
        return ItemReview(summarize_evidence(evidence))


def get_review_summary(review: ItemReview) -> ReviewSummary:
    """Return the internal record of `review`, for the package's own use."""
    return review._summary
