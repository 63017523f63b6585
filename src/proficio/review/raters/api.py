"""`review_raters`: agreement, severity, fit and adjusted scores, as tables and an HTML report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, override

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from proficio.data.rater_design import CRITERION, RATER, TASK, list_facets
from proficio.errors import ProficioError
from proficio.formulas.expressions import quote_name
from proficio.models.calibration.fitting import calibrate
from proficio.models.calibration.result import Calibration, get_calibrated_model
from proficio.options.choices import parse_choice
from proficio.review.inputs import read_sample
from proficio.review.raters.agreement import get_rated_items
from proficio.review.raters.summary import RATER_RULES, RaterSummary
from proficio.review.result import DiagnosticResult, ReportResult
from proficio.review.sample import ReviewSample
from proficio.scoring.classical_statistics import reliability
from proficio.scoring.scale_responses import StudySource
lazy from proficio.models.figure_source import PosteriorFigureSource
lazy from proficio.reporting.figures.rater_plots import plot_facet_map, plot_raters, plot_scores
lazy from proficio.reporting.html import render_template
lazy from proficio.review.raters.bias import compare_groups

type RaterFigureKind = Literal["raters", "facets", "scores"]

_PRINTED_COLUMNS = [RATER, "flags", "n", "mean", "sd", "severity", "se", "infit", "outfit"]
_PRINTED_COLUMNS += ["pairs", "exact", "adjacent"]
# With fewer tasks, their variances are not identified.
_MIN_TESTLET_COUNT = 3


@dataclass(frozen=True, repr=False, eq=False)
class RaterReview(ReportResult):
    """The result of `review_raters`.

    Examples:
        >>> import proficio as pf
        >>> scores = pf.simulate(500, items=4, model="pcm", seed=1).data
        >>> study = pf.read_ratings(scores, rater=None, scores="item*")
        >>> pf.review_raters("theta", study).scores.columns.tolist()
        ['id', 'n', 'mean', 'adjusted_mean', 'adjusted_se', 'estimate', 'se']
    """

    _summary: RaterSummary

    @property
    def calibration(self) -> Calibration:
        """The many-facet model, whose `study` serves scores and plausible values."""
        return self._summary.calibration

    @property
    def facets(self) -> pd.DataFrame:
        """The difficulty and fit of every task, criterion and rater, as in `Calibration.facets`."""
        return self._summary.facets.copy()

    @property
    def agreement(self) -> pd.DataFrame:
        """The table of `compute_rater_agreement`, by task and criterion."""
        return self._summary.agreement.copy()

    @property
    def categories(self) -> pd.DataFrame:
        """Each `score` of the rubric, with its `n` and `percent` of the ratings.

        `step` is the theta at which it and the score below are equally probable, averaged over the
        tasks, criteria and raters.
        """
        return self._summary.categories.copy()

    @property
    def scores(self) -> pd.DataFrame:
        """Each student's id, number of ratings `n`, and their `mean` in the rubric's points.

        `estimate` and `se` are those of `score`. `adjusted_mean`, with `adjusted_se`, is the mean
        that the average rater would give at that estimate, over all tasks and criteria.
        """
        return self._summary.scores.copy()

    @override
    def table(self) -> pd.DataFrame:
        """Return one row for each rater, the worst first, with the flags and statistics."""
        return self._summary.raters.copy()

    def compare_groups(self, group: str, reference: object = None) -> DiagnosticResult:
        """Test whether each rater, task and criterion favors one group of students.

        It compares the groups' mean residuals from the model. A bias that all ratings share counts
        as proficiency, so that of a level with a large part of the ratings is understated.

        Args:
            group: A student variable, or an expression.
            reference: The level that the others are compared with; by default the first.

        Returns:
            For each `facet`, `level` and `group`: the number of ratings `n`; the `difference` from
            equally proficient students of the reference group, in the rubric's points; its `se`
            and `p`, given 10 students or PSUs of each group; and the false discovery rate
            `p_adjusted`.

        Raises:
            ProficioError: If `group` is unknown or has one level, or `reference` is not a level.
        """
        return compare_groups(self._summary.sample, group, reference)

    def plot(self, kind: RaterFigureKind = "raters") -> Figure:
        """Draw a figure.

        Args:
            kind: `raters` for their severity and infit; `facets` for the students, facets and steps
                on one axis; or `scores` for the adjusted against the observed mean scores.

        Returns:
            A Matplotlib figure.

        Raises:
            ProficioError: If `kind` is unknown.
        """
        summary, kind = self._summary, parse_choice("kind", kind, RaterFigureKind)
        if kind == "raters":
            return plot_raters(summary.raters)
        if kind == "scores":
            return plot_scores(summary.scores)
        posteriors = get_calibrated_model(self.calibration).fitted_model.posteriors
        theta, density = PosteriorFigureSource(posteriors).compute_average_posterior(
            summary.sample.scale
        )
        return plot_facet_map(theta, density, summary.facets, summary.categories)

    @override
    def render_report(self) -> str:
        summary = self._summary
        return render_template(
            "rater_review.html",
            review=self,
            summary=summary,
            reliability=reliability(summary.sample.scale, summary.sample.study).table().dropna(),
            rules=RATER_RULES,
        )

    @override
    def format_heading(self) -> str:
        sample, raters = self._summary.sample, self._summary.raters
        return (
            f"Raters of {sample.scale}: {raters['flagged'].sum():,} of {len(raters):,} flagged "
            f"(n = {sample.person_count:,})"
        )

    @override
    def get_display_table(self) -> pd.DataFrame:
        return self._summary.raters[_PRINTED_COLUMNS].dropna(axis=1, how="all")

    @override
    def format_footnotes(self) -> list[str]:
        model = get_calibrated_model(self.calibration)
        settings = model.settings
        arguments = ", ".join(
            f"{name}={value!r}"
            for name in ("model", "difficulty", "steps", "testlet")
            if (value := getattr(settings, name))
        )
        notes = [*self._summary.findings, f"Calibrated with {arguments}."]
        if not self.calibration.converged:
            notes.append("That calibration did not converge.")
        return [*notes, *model.notes, *self._summary.sample.list_notes()]


def review_raters(
    scale: str,
    study: StudySource,
    *,
    steps: str | Sequence[str] | None = None,
    testlet: str | bool | None = None,
) -> RaterReview:
    """Fit a many-facet model, flag the raters who need attention, and adjust the scores for them.

    Args:
        scale: One scale.
        study: The ratings, as from `read_ratings`, which are calibrated with a rating scale model
            of all their facets. For any other model, pass its calibration, with `rater` in
            `difficulty=`.
        steps: The facets whose levels have their own steps. By default all items share them,
            unless the criteria or tasks have different top scores.
        testlet: The facet whose ratings share an effect within each student, or False for none.
            By default `task`, if there are criteria and at least three tasks.

    Returns:
        The review. Its table has a row for each `rater`, the worst first: whether the rater is
        `flagged`, and the `flags`; the number `n`, `mean` and `sd` of the scores; `severity` with
        `se`; `infit` and `outfit` with their z; the share of lowest and highest scores, `extreme`,
        beside `expected_extreme`; the `set` of linked raters; and the agreement with other raters
        in `pairs` of ratings. `.write("raters.html")` writes the report.

    Raises:
        ProficioError: If the items have no property `rater`, or cannot be calibrated.

    Examples:
        >>> import proficio as pf
        >>> scores = pf.simulate(500, items=4, model="pcm", seed=1).data
        >>> review = pf.review_raters("theta", pf.read_ratings(scores, rater=None, scores="item*"))
        >>> len(review.table())
        4
        >>> review.write("raters.html")
    """
    if not isinstance(study, Calibration):
        study = _calibrate_facets(read_sample(scale, study), steps, testlet)
    elif steps is not None or testlet is not None:
        raise ProficioError("steps and testlet apply to a study; got a calibration.")
    summary = RaterSummary(read_sample(scale, study), study)
    if study.item_predictors is None or summary.severities.empty:
        raise ProficioError(
            f"The calibration has no severities. Put {RATER!r} in difficulty=, or pass its study."
        )
    return RaterReview(summary)


def _calibrate_facets(
    sample: ReviewSample, steps: str | Sequence[str] | None, testlet: str | bool | None
) -> Calibration:
    items = get_rated_items(sample)
    facets = [name for name in list_facets(items) if items[name].nunique() > 1]
    if testlet is None or testlet is True:
        testlet = {TASK, CRITERION} <= set(facets) and items[TASK].nunique() >= _MIN_TESTLET_COUNT
    assert sample.study.items is not None
    # Numbers, as from an item table in a CSV file, would be one linear term.
    table = sample.study.items.astype(dict.fromkeys([*facets, RATER], "str"))
    return calibrate(
        f"{quote_name(sample.scale)} ~ 1",
        sample.study.replace(items=table),
        model="rsm",
        difficulty=" + ".join(map(quote_name, [*facets, RATER])),
        steps=_find_range_facets(sample, items[facets]) if steps is None else steps,
        testlet=TASK if testlet is True else testlet or None,
    )


def _find_range_facets(sample: ReviewSample, facets: pd.DataFrame) -> list[str] | None:
    """Return the facets whose levels have different top scores, if there are any."""
    top_scores = np.zeros(sample.item_count, np.intp)
    np.maximum.at(top_scores, sample.items, sample.scores)
    ranges = {name: pd.Series(top_scores).groupby(facets[name]).max() for name in facets}
    return [name for name, tops in ranges.items() if tops.nunique() > 1] or None
