"""One completed study for each imputation of some variables."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from proficio.data.evaluation import StudyEvaluator
from proficio.data.imputed_variables import ImputedColumns
from proficio.data.study import Study
from proficio.numerics.arrays import Floats
lazy from proficio.formulas.expressions import quote_name


def build_completed_studies(study: Study, imputed_columns: ImputedColumns) -> list[Study]:
    """Return studies in which each imputed variable is an ordinary column.

    Imputations are paired by number, up to the smallest count. A row that lacks one imputation of
    a variable lacks the variable in every study, so that all fits have the same students.
    """
    count = min(map(len, imputed_columns.values()))
    frames = {}
    for name, columns in imputed_columns.items():
        frame = study.select_columns(columns[:count])
        frames[name] = frame.where(np.broadcast_to(frame.notna().all(axis=1), frame.T.shape).T)
    evaluator, base = StudyEvaluator(study), remove_imputations(study, imputed_columns)
    # A variable such as `ntile(x, 4)` from `Study.assign` has a stored column too.
    dependent_names = [
        name
        for name in study.definitions.variables
        if name in study.variables and set(evaluator.trace_name(name).imputed) & frames.keys()
    ]
    return [
        set_columns(
            base,
            {name: frame.iloc[:, index] for name, frame in frames.items()}
            | {
                name: evaluator.evaluate_column(quote_name(name), index)[0]
                for name in dependent_names
            },
        )
        for index in range(count)
    ]


def remove_imputations(study: Study, names: Collection[str]) -> Study:
    """Return the study without the imputations of those `names` that have any."""
    columns = [column for name in names for column in study.imputed.get(name, ())]
    if not columns:
        return study
    return study.replace(
        data=study.data.drop(columns=columns),
        imputed={name: each for name, each in study.imputed.items() if name not in names},
    )


def find_imputed_columns(names: Iterable[str], study: Study) -> ImputedColumns:
    """Return the imputations of the variables that `names`, such as those of a formula, read."""
    if not study.imputed:
        return {}
    evaluator = StudyEvaluator(study)
    inputs = (each for name in names for each in evaluator.trace_name(name).imputed)
    return {name: study.imputed[name] for name in inputs}


def set_columns(study: Study, columns: Mapping[str, pd.Series | Floats]) -> Study:
    """Add or replace columns. Unlike `Study.assign`, this records no provenance."""
    data = study.data
    if replaced := [name for name in columns if name in data.columns]:
        data = data.drop(columns=replaced)
    return study.replace(data=pd.concat([data, pd.DataFrame(columns, data.index)], axis=1))
