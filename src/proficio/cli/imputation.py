"""The command that imputes missing covariates."""

# ruff: noqa: B008 (the default arguments are frozen dataclasses)

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import pandas as pd

import proficio as pf
from proficio.cli.analysis_steps import split_expressions
from proficio.cli.outputs import check_outputs, print_result
from proficio.cli.parsing import JsonFlag
from proficio.cli.study_options import StudyArguments, open_study
from proficio.options.analysis import ImputationOptions


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ImputationArguments(ImputationOptions):
    n: Annotated[int | None, Parameter(name="--imputations")] = ImputationOptions.n
    recondition: Annotated[bool, Parameter(negative="--no-recondition")] = (
        ImputationOptions.recondition
    )


def impute(
    file: Path,
    variables: list[str],
    /,
    *,
    out: Path,
    options: ImputationArguments = ImputationArguments(),
    study: StudyArguments = StudyArguments(),
    json: JsonFlag = False,
) -> None:
    """Run `proficio impute`.

    Args:
        file: An agency file, a study file or a plain table.
        variables: The variables to impute, or the formula of the analysis.
        out: Write the study with its imputations, as .parquet, .csv, .sav, .dta, .rds or .xlsx.
    """
    check_outputs([file, vars(study)], data=[out])
    source, names = open_study(file, study), split_expressions(variables)
    imputed = pf.impute_covariates(
        names,
        source,
        seed=options.seed,
        predictors=options.predictors and split_expressions(options.predictors),
        by=options.by and split_expressions(options.by),
        n=options.n,
        recondition=options.recondition,
    )
    imputed.write(out)
    rows = []
    for name, columns in imputed.imputed.items():
        observed, completed = (imputed.column(each).count() for each in (name, columns[0]))
        rows.append((name, observed, completed - observed, len(imputed) - completed, len(columns)))
    table = pd.DataFrame(
        rows, columns=["variable", "observed", "imputed", "missing", "imputations"]
    )
    notes = [note for note in imputed.notes if note not in source.notes]
    print_result(pf.TableResult("Imputed values", table, [*notes, f"Wrote {out}."]), as_json=json)
