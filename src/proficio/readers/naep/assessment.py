"""Which NAEP assessment a file holds, and that assessment's metrics and achievement levels."""

from dataclasses import dataclass
from pathlib import Path

from proficio.errors import ProficioError, validate_choice
from proficio.irt.metrics import AgencyMetrics
from proficio.options.study import AgencySettings
from proficio.readers.conventions import Conventions, conventions_of
from proficio.readers.filenames import NAEP_FILENAME, match_filename

_BASE_YEAR = 1969
_GRADES = (4, 8, 12)
_LONG_TERM_TREND_AGES = (9, 13, 17)
_NATIONAL_SAMPLE = "National"
_ACHIEVEMENT_LEVELS = ("Basic", "Proficient", "Advanced")


@dataclass(frozen=True)
class NaepAssessment:
    """One assessment, as NCES's parameter tables identify it.

    Attributes:
        subject: The subject in title case.
        year: The year of testing.
        level: The grade, or the age in the long-term trend.
        sample: `National` or `State`.
        accommodations: Whether accommodations were permitted.
    """

    subject: str
    year: int
    level: int
    sample: str = _NATIONAL_SAMPLE
    accommodations: bool = AgencySettings.accommodations

    def __str__(self) -> str:
        unit = "age" if self.level in _LONG_TERM_TREND_AGES else "grade"
        return f"NAEP {self.year} {unit} {self.level} {self.subject.lower()}"

    def get_metrics(self, conventions: Conventions) -> AgencyMetrics:
        """Return the metrics. A grade without an entry in `series` has its own reporting scale."""
        series_by_level = conventions["series"].get(self.subject, {})
        series = series_by_level.get(str(self.level), f"grade {self.level}")
        return AgencyMetrics(f"NAEP {series} {self.subject.lower()}", str(self))

    def get_cuts(self, conventions: Conventions) -> dict[str, float]:
        """Return the lower bound of each achievement level; empty if none is defined."""
        cuts = conventions["levels"].get(self.subject, {}).get(str(self.level), [])
        if self.level in _LONG_TERM_TREND_AGES:
            return {f"Level {cut}": cut for cut in cuts}
        return dict(zip(_ACHIEVEMENT_LEVELS, cuts, strict=False))


def identify_assessment(
    paths: list[Path],
    *,
    subject: str | None,
    year: int | None,
    grade: int | None,
    accommodations: bool,
) -> NaepAssessment:
    """Complete the arguments from the first of `paths` that has NCES's file name."""
    subjects = conventions_of("naep")["subjects"]
    sample = _NATIONAL_SAMPLE
    if match := next(filter(None, (match_filename(NAEP_FILENAME, path) for path in paths)), None):
        levels = _LONG_TERM_TREND_AGES if match["sample"] == "l" else _GRADES
        subject = subject or subjects[match["subject"].upper()]
        year = year or _BASE_YEAR + int(match["year"])
        grade = grade or levels[int(match["level"]) - 1]
        if match["sample"] == "s":
            sample = "State"
    if not (subject and year and grade):
        raise ProficioError(
            f"The name {paths[0].name} does not identify an assessment, as M36NT2PM.dat does. "
            "Pass subject=, year= and grade=."
        )
    if subject.lower() == "math":
        subject = "mathematics"
    subject = validate_choice("subject", subject, dict.fromkeys(map(str.lower, subjects.values())))
    return NaepAssessment(subject.title(), year, grade, sample, accommodations)
