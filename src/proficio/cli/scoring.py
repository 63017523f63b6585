"""Commands that score students, describe items and link calibrations."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import pandas as pd

import proficio as pf
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import JsonFlag, split_values, to_arguments
from proficio.cli.study_options import StudyArguments
from proficio.errors import ProficioError
from proficio.options.scoring import LinkOptions, ScoreMethod, ScoreOptions
lazy from proficio.cli.model_inputs import get_only_scale, open_study_for_model
lazy from proficio.io.write import write_data
lazy from proficio.irt.scales import COMPOSITE
lazy from proficio.names import as_names
lazy from proficio.reporting.results import TableResult

_MAX_PRINTED_ROWS = 20


def score(
    file: Path,
    scale: str | None = None,
    /,
    *,
    options: Annotated[ScoreOptions, Parameter(name="*")] = ScoreOptions(),
    prior: tuple[str, ...] = (),
    out: Path | None = None,
    json: JsonFlag = False,
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio score`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale or composite; not needed if there is only one.
        prior: For eap and map: MEAN SD on theta, or a model's file from --save. By default 0 1.
        out: Write the scores, as .csv, .parquet, .xlsx, .sav or .dta.
    """
    check_outputs([file, vars(study), [Path(text) for text in prior]], data=[out])
    # A saved model may use any variable as a predictor, so all columns are read for one.
    loaded_study = open_study_for_model(file, study, variables=None if prior else ())
    scale = scale or get_only_scale(loaded_study)
    scores = pf.score(scale, loaded_study, prior=parse_prior(prior), **to_arguments(options))
    ids = loaded_study.data[list(as_names(loaded_study.id))]
    if not loaded_study.id:
        ids = ids.assign(row=range(1, len(ids) + 1))
    table = pd.concat([ids, scores], axis=1)
    if out:
        write_data(table, out, {})

    unscored_count = int(scores.filter(like="estimate").isna().all(axis=1).sum())
    heading = f"{options.method.upper()} scores on {scale} (n = {len(table) - unscored_count:,})"
    notes = []
    if unscored_count:
        reason = _describe_missing_scores(scale, options.method)
        notes.append(f"{unscored_count:,} rows have no score: {reason}.")
    if not json and len(table) > _MAX_PRINTED_ROWS:
        hint = f"Wrote them to {out}." if out else "For all of them, add --out FILE or --json."
        notes.append(f"These are the first {_MAX_PRINTED_ROWS} of {len(table):,} rows. {hint}")
        table = table.head(_MAX_PRINTED_ROWS)
    print_result(TableResult(heading, table, notes), as_json=json)


def items(
    file: Path,
    scale: str | None = None,
    /,
    *,
    item_columns: tuple[str, ...] = (),
    by: tuple[str, ...] = (),
    reliability: bool = False,
    out: Path | None = None,
    json: JsonFlag = False,
    study: StudyArguments = StudyArguments(),
) -> None:
    """Run `proficio items`.

    Args:
        file: An agency file, a study file or a plain table.
        scale: A scale; not needed if there is only one.
        item_columns: The items' columns, or a pattern such as 'item*', instead of --items.
        by: Variables that define groups, such as the booklet.
        reliability: Report the test's reliability instead of the item statistics.
        out: Also write the table, as .csv, .xlsx, .md or .tex.
    """
    check_outputs([file, vars(study)], tables=[out])
    by = split_values(by)
    loaded_study = open_study_for_model(file, study, variables=by, item_columns=item_columns)
    function = pf.reliability if reliability else pf.item_statistics
    result = function(scale or get_only_scale(loaded_study), loaded_study, by=by)
    if out:
        result.write(out)
    print_result(result, as_json=json)


def link(
    source: Path,
    target: Path,
    /,
    *,
    options: Annotated[LinkOptions, Parameter(name="*")] = LinkOptions(),
    errors: bool = False,
    unit: str | None = None,
    out: Path | None = None,
    json: JsonFlag = False,
) -> None:
    """Run `proficio link`.

    Args:
        source: The item table to transform.
        target: The item table whose scale is kept.
        errors: Report the linking errors, by a jackknife over the common items.
        unit: For those errors, a column of the source's table that groups dependent items.
        out: Write the source's items on the target's scale, as a table for --items.
    """
    check_outputs([source, target], data=[out])
    result = pf.link(source, target, **to_arguments(options))
    if out:
        write_data(result.items, out, {})
    print_result(result.compute_errors(unit) if errors or unit else result, as_json=json)


def parse_prior(texts: tuple[str, ...]) -> tuple[float, ...] | pf.Fit | pf.Calibration | None:
    """Convert the values of --prior to the argument `prior`."""
    if not texts:
        return None
    try:
        return tuple(map(float, split_values(texts)))
    except ValueError:
        if len(texts) > 1:
            raise ProficioError(
                f"--prior takes MEAN SD, or one saved model; got {' '.join(texts)}."
            ) from None
    return pf.load(texts[0])


def _describe_missing_scores(scale: str, method: ScoreMethod) -> str:
    if method in ("eap", "map"):
        return "a missing covariate"
    reason = "no responses on one of its scales" if scale.lower() == COMPOSITE else "no responses"
    return f"{reason}, or no finite maximum" if method == "mle" else reason
