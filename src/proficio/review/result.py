"""The result of one diagnostic, and the significance level that all of them share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import override

import pandas as pd

from proficio.errors import ProficioError
from proficio.io.atomic import PathLike, write_atomically
from proficio.options.review import REPORT_EXTENSIONS
from proficio.reporting.results import TABLE_EXTENSIONS, Dropped, Result, TableResult
from proficio.review.sample import ReviewSample

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DiagnosticResult(TableResult):
    """A diagnostic's table.

    Attributes:
        dropped: The rows and items that were left out, with the reasons.
        printed: The part of the table that is printed, if that is not all of it.
    """

    dropped: Dropped
    printed: pd.DataFrame | None = None

    @override
    def get_display_table(self) -> pd.DataFrame:
        return self.table() if self.printed is None else self.printed.copy()


class ReportResult(Result):
    """A result that has an HTML report beside its table."""

    @abstractmethod
    def render_report(self) -> str:
        """Return the report, as one self-contained HTML page."""

    @override
    def write(self, path: PathLike) -> None:
        """Write the report or the table.

        Args:
            path: A name that ends in `.html` for the report, or a table's name, as for any
                result.

        Raises:
            ProficioError: If the extension is unknown, or the file cannot be written.
        """
        if Path(path).suffix.lower() not in REPORT_EXTENSIONS:
            if Path(path).suffix.lower() not in TABLE_EXTENSIONS:
                endings = ", ".join([REPORT_EXTENSIONS[0], *TABLE_EXTENSIONS])
                raise ProficioError(f"Cannot write {Path(path).name!r}. Use one of {endings}.")
            super().write(path)
            return
        html = self.render_report()
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8")


def build_result(
    title: str,
    sample: ReviewSample,
    table: pd.DataFrame,
    notes: Sequence[str],
    printed: pd.DataFrame | None = None,
) -> DiagnosticResult:
    """Return a result whose heading and notes also describe `sample`."""
    heading = f"{title} of {sample.scale} (n = {sample.person_count:,})"
    all_notes = [*notes, *sample.list_notes()]
    return DiagnosticResult(heading, table, all_notes, dropped=sample.dropped, printed=printed)
