"""Senate weights: the sampling weights, scaled so that every group has the same total."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np
import pandas as pd

from proficio.errors import ProficioError, format_values
from proficio.names import as_names
lazy from proficio.data.evaluation import EvaluationSource, StudyEvaluator
lazy from proficio.data.parts import StudyChanges, StudyParts
lazy from proficio.formulas.expressions import quote_name
lazy from proficio.survey.columns import read_weight_column

SENATE_TOTAL = 5_000.0  # as in PISA's SENWT
_WEIGHT_NAME = "senate_weight"


def build_senate_weights(
    by: str | Sequence[str] | None, total: float, study: EvaluationSource, parts: StudyParts
) -> StudyChanges:
    """Return the changes to `parts`, the state of `study`, that scale all its weights."""
    design = parts.design
    texts = as_names(design.sample if by is None else by)
    if not texts:
        raise ProficioError("Name the groups that count equally, as in by='country'.")
    if not (isinstance(total, Real) and 0 < total < np.inf):
        raise ProficioError(f"total must be a positive number; got {total!r}.")
    restored = study.restore_rows()
    data = restored.data
    weights = pd.Series(design.get_weights(data), data.index)
    keys = [_evaluate_key(text, restored) for text in texts]
    totals = weights.where(data.index.isin(parts.data.index)).groupby(keys).transform("sum")
    if missing_count := int((totals.isna() & (weights > 0)).loc[parts.data.index].sum()):
        raise ProficioError(
            f"{missing_count:,} rows lack {format_values(texts)}, so they have no senate weight. "
            "Leave them out first, with study.subset."
        )
    factors = (total / totals.where(totals > 0)).fillna(1.0)

    designs = [design, *(design.groups or {}).values()]
    names = dict.fromkeys(name for each in designs for name in each.replicates or ())
    scaled = pd.DataFrame(
        {name: read_weight_column(data, name) * factors for name in names}
        | {design.weight or _WEIGHT_NAME: weights * factors}
    )

    def replace_weights(rows: pd.DataFrame) -> pd.DataFrame:
        others = rows.drop(columns=scaled.columns, errors="ignore")
        columns = rows.columns.union(scaled.columns, sort=False)
        return pd.concat([others, scaled.reindex(rows.index)], axis=1)[columns]

    all_rows = parts.definitions.all_rows
    note = f"Senate weights: they sum to {total:,g} in each {' and '.join(texts)}."
    return {
        "data": replace_weights(parts.data),
        "design": replace(design, weight=design.weight or _WEIGHT_NAME),
        "definitions": replace(
            parts.definitions, all_rows=None if all_rows is None else replace_weights(all_rows)
        ),
        "notes": (*parts.notes, note),
    }


def _evaluate_key(text: str, study: EvaluationSource) -> pd.Series:
    text = quote_name(text) if text in study.variables else text
    return StudyEvaluator(study).evaluate_column(text)[0]
