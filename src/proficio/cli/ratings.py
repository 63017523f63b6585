"""Commands that read ratings and review their raters."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import proficio as pf
from proficio.cli.model_inputs import get_only_scale, open_study_for_model
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import JsonFlag, split_values, to_arguments
from proficio.cli.study_options import StudyArguments
from proficio.errors import ProficioError
from proficio.options.ratings import RatingOptions
lazy from proficio.io.write import write_data
lazy from proficio.reporting.figures.style import save_figure


def ratings(
    file: Path,
    /,
    *,
    out: Path,
    options: Annotated[RatingOptions, Parameter(name="*")] = RatingOptions(),
    encoding: str | None = None,
) -> None:
    """Run `proficio ratings`.

    Args:
        file: A table of ratings.
        out: The study, as .parquet, which calibrate and the other commands open.
        encoding: Character encoding of the file, such as cp1252.
    """
    if out.suffix.lower() != ".parquet":
        raise ProficioError(f"--out must end in .parquet; got {out.name}.")
    check_outputs([file], data=[out])
    study = pf.read_ratings(file, **to_arguments(options), encoding=encoding)
    study.write(out)
    print(f"{study!r}\nWrote {out}.")


def review_raters(
    file: Path,
    scale: str | None = None,
    /,
    *,
    steps: tuple[str, ...] = (),
    testlet: str | None = None,
    group: str | None = None,
    out: tuple[Path, ...] = (),
    scores_out: Path | None = None,
    items_out: Path | None = None,
    plot: Path | None = None,
    json: JsonFlag = False,
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio review-raters`.

    Args:
        file: A study from proficio ratings.
        scale: A scale; not needed if there is only one.
        steps: The facets whose levels have their own steps; by default those with different ranges.
        testlet: The facet whose ratings share an effect, or none; by default the task, if there are
            criteria and three tasks.
        group: Print each rater's, task's and criterion's bias by this student variable instead.
        out: Write the report, as .html, or the table, as .csv, .xlsx, .docx, .md or .tex.
        scores_out: Write the students' observed and adjusted scores, as .csv or .xlsx.
        items_out: Write the calibrated items, as a table for --items.
        plot: Draw the raters' severity and fit, as .png, .svg or .pdf.
    """
    check_outputs([file, vars(study)], data=[scores_out, items_out], tables=out, figures=[plot])
    loaded_study = open_study_for_model(file, study, variables=None)
    review = pf.review_raters(
        scale or get_only_scale(loaded_study),
        loaded_study,
        steps=split_values(steps) or None,
        testlet=testlet and testlet.lower() != "none" and testlet,
    )
    for path in out:
        review.write(path)
    if scores_out:
        write_data(review.scores, scores_out, {})
    if items_out:
        write_data(review.calibration.items, items_out, {})
    if plot:
        save_figure(review.plot(), plot)
    print_result(review.compare_groups(group) if group else review, as_json=json)


def rater_agreement(
    file: Path,
    scale: str | None = None,
    /,
    *,
    by: tuple[str, ...] = (),
    out: Path | None = None,
    json: JsonFlag = False,
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio rater-agreement`.

    Args:
        file: A study from proficio ratings.
        scale: A scale; not needed if there is only one.
        by: Facets, student variables, rater or pair; by default the tasks and criteria.
        out: Also write the table, as .csv, .xlsx, .docx, .md or .tex.
    """
    check_outputs([file, vars(study)], tables=[out])
    loaded_study = open_study_for_model(file, study, variables=None)
    result = pf.compute_rater_agreement(
        scale or get_only_scale(loaded_study), loaded_study, by=split_values(by) or None
    )
    if out:
        result.write(out)
    print_result(result, as_json=json)
