"""The rows that `Study.subset` keeps, and those that an analysis needs again."""

from dataclasses import replace

import numpy as np
import pandas as pd

from proficio.data.definitions import Definitions
from proficio.data.evaluation import EvaluationSource, StudyEvaluator
from proficio.data.parts import StudyChanges, StudyParts
from proficio.data.provenance import SubsetCondition
from proficio.errors import ProficioError, format_values
from proficio.numerics.arrays import Mask
lazy from proficio.data.derivation import ColumnSource, compute_row_mask, trace_source


def build_subset(
    expression: ColumnSource, study: EvaluationSource, parts: StudyParts
) -> tuple[StudyChanges, SubsetCondition, Mask]:
    """Return the changes to `parts`, the state of `study`, with the condition and its rows.

    A condition on scales or imputed variables keeps the rows that satisfy it for any PV.
    """
    source, names = trace_source(expression, study)
    text, notes = "", parts.notes
    definitions = parts.definitions
    is_varying = any(isinstance(each, str) for each in definitions.conditions)
    if isinstance(source, str):
        text, evaluator = source, StudyEvaluator(study)
        inputs = evaluator.trace_inputs(text)
        is_varying |= bool(inputs.calls or inputs.pv_count)
        columns = (evaluator.evaluate_column(text, pv) for pv in range(inputs.pv_count or 1))
        mask = np.logical_or.reduce(
            [compute_row_mask(each, study, entry) for each, entry in columns]
        )
        if inputs.pv_count:
            notes += (
                f"The subset {text!r} differs between plausible values. The study has the rows "
                "that satisfy it for any, and an analysis selects those of each.",
            )
    else:
        mask = compute_row_mask(source, study)
    if not mask.any():
        raise ProficioError(
            f"No row satisfies {repr(text) if text else 'the subset'}. Check its values and "
            "their spelling."
        )
    rows = parts.data[mask]
    if is_varying or any(each.is_weighted for each in definitions.variables.values()):
        definitions = replace(
            definitions,
            conditions=(*definitions.conditions, text if text and is_varying else rows.index),
            all_rows=parts.data if definitions.all_rows is None else definitions.all_rows,
        )
    condition = SubsetCondition(text, study.get_source_variables(names))
    parent = parts.parent
    follows_draw = any(m.subset_count == len(parts.subsets) for m in parts.conditioning.values())
    is_external = bool(parts.plausible and condition.variables & study.external_variables)
    if follows_draw or (parent is None and is_external):
        parent = parts
    changes: StudyChanges = {
        "data": rows,
        "design": parts.design.record_full_sample(parts.data),
        "subsets": parts.subsets if mask.all() else (*parts.subsets, condition),
        "definitions": definitions,
        "notes": notes,
        "parent": parent,
        "is_subset": True,
    }
    return changes, condition, mask


def build_restoration(parts: StudyParts) -> StudyChanges:
    """Return the changes that add the rows which `Definitions.conditions` removed."""
    definitions, data = parts.definitions, parts.data
    all_rows = definitions.all_rows
    assert all_rows is not None
    if not data.index.isin(all_rows.index).all():
        raise ProficioError(
            "The rows were replaced after a subset that each analysis recomputes from the earlier "
            "rows. Keep the index of study.data, or call replace(data=...) before subset."
        )
    is_kept = all_rows.index.isin(data.index)
    is_needed = np.ones(len(all_rows), dtype=bool)
    if (sample := parts.design.sample) in all_rows and not _may_pool_samples(definitions):
        is_needed = all_rows[sample].isin(data[sample].unique()).to_numpy()
    removed = all_rows.loc[is_needed & ~is_kept, all_rows.columns.intersection(data.columns)]
    # The removed rows keep their observed values of a variable that was imputed later.
    removed = removed.assign(
        **{
            column: removed[name]
            for name, columns in parts.imputed.items()
            for column in columns
            if name in removed and column not in removed
        }
    )
    return {
        "data": pd.concat([data, removed]).loc[all_rows.index[is_needed | is_kept]],
        "definitions": replace(definitions, all_rows=None),
    }


def check_fixed_rows(study: EvaluationSource, action: str) -> None:
    """Refuse an `action` that needs one set of rows, if the study's rows differ between PVs."""
    inputs = StudyEvaluator(study).trace_conditions()
    if inputs.pv_count:
        names = format_values(inputs.scales or inputs.imputed)
        raise ProficioError(
            f"Cannot {action}: the study is a subset on {names}, whose rows differ between "
            "plausible values. Use the study before that subset."
        )


def check_writable(study: EvaluationSource) -> None:
    """Refuse a study that has variables or rows which a file could not give back."""
    check_fixed_rows(study, "write it")
    stored = study.definitions.list_storable()
    lost = [
        name
        for name in study.definitions.variables
        if name not in stored and name not in study.variables
    ]
    if lost:
        raise ProficioError(
            f"Cannot write {format_values(lost)}, which is recomputed for each plausible value "
            "from rows that a subset has removed. Write the study before that subset."
        )


def _may_pool_samples(definitions: Definitions) -> bool:
    """Return whether a call may rank over all samples, as with `within=None`."""
    texts = [each.text for each in definitions.variables.values()]
    texts += [each for each in definitions.conditions if isinstance(each, str)]
    return any("None" in text for text in texts)
