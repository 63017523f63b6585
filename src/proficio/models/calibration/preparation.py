"""From a study to checked model data whose items have anchors, starting values and DIF rows."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from proficio.data.rater_design import RATER, describe_rater_sets, find_rater_sets
from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.formulas.matrix import INTERCEPT
from proficio.formulas.terms import split_formula
from proficio.irt.item_checks import reject_rows
from proficio.irt.item_columns import get_families, has_item, has_parameters, is_on_scales
from proficio.irt.item_rows import ItemTable
from proficio.models.calibration.anchors import AnchorSource, apply_anchors
from proficio.models.calibration.dif import add_dif_rows
from proficio.models.calibration.identification import build_generic_values
from proficio.models.calibration.item_predictors import check_extreme_items, check_score_ranges
from proficio.models.calibration.metric import choose_metric_names
from proficio.models.calibration.nominal_starts import refine_nominal_starts
from proficio.models.calibration.response_checks import (
    check_declared_steps,
    check_empty_categories,
    count_used_categories,
    describe_truncated_items,
    find_uninformative_items,
)
from proficio.models.calibration.score_summary import summarize_scores
from proficio.models.calibration.settings import CalibrationSettings
from proficio.models.calibration.shared_steps import (
    NO_SET,
    label_step_sets,
    list_step_properties,
    pool_category_counts,
)
from proficio.models.calibration.starting_values import set_starting_values
from proficio.models.calibration.table_columns import (
    is_anchor,
    list_estimated_columns,
    select_anchor_rows,
    select_explained_rows,
)
from proficio.models.calibration.testlets import assign_testlets
from proficio.models.imputation.covariate_scales import find_covariate_scales
from proficio.models.model_data import ModelData, build_model_data
from proficio.models.model_data_checks import check_scales_measured
from proficio.models.specification import ModelSpecification
from proficio.numerics.arrays import Floats, Mask
from proficio.reporting.results import Dropped
lazy from proficio.formulas.expressions import quote_name

_SPAN_TOLERANCE = 1e-9


@dataclass(frozen=True)
class PreparedCalibration:
    """The input of the first fit.

    Attributes:
        model_data: Its item table has the anchors, the starting values and the DIF rows.
        notes: What the checks found.
        sums_to_zero: The scales whose DIF shifts sum to zero, shape (scale_count,).
    """

    model_data: ModelData
    notes: list[str]
    sums_to_zero: Mask


def prepare_calibration(
    specification: ModelSpecification,
    settings: CalibrationSettings,
    study: Study,
    fixed: AnchorSource,
) -> PreparedCalibration:
    """Check the responses, remove uninformative items, and build the starting item table."""
    if settings.misfit and not specification.group:
        raise ProficioError(
            f"misfit={settings.misfit!r} compares groups, so it needs group=, such as "
            "group='country'."
        )
    if covariate_scales := find_covariate_scales(specification, study):
        raise ProficioError(
            f"calibrate takes no scale as a covariate; got {format_values(covariate_scales)}. "
            "Calibrate without it, then pass the calibration's study to pf.latent_regression, "
            "which fits once for each plausible value."
        )
    model_data = _build_with_required_terms(specification, study, settings.dif)
    summary = summarize_scores(model_data.item_responses, model_data.sample.weights)
    max_scores = {name: len(counts) - 1 for name, counts in summary.category_counts.items()}
    table = apply_anchors(model_data.item_table, fixed, settings.model, max_scores)
    metric_names = choose_metric_names(table, model_data, summary.totals, settings)
    category_counts, uninformative, notes = _check_categories(
        model_data, table, summary.category_counts, settings
    )
    if uninformative:
        table = table.select_rows(~has_item(table, uninformative))
        model_data = _drop_items(model_data, table, uninformative)

    if (
        study.scales is not None
        and not len(select_anchor_rows(table))
        and has_parameters(table).any()
    ):
        notes.append(
            "These estimates have a new origin and unit, so results are on theta. To use the "
            "study's reporting constants, fix anchors or link with pf.link."
        )
    for names in summary.find_duplicate_items():
        notes.append(
            f"Items {format_values(names)} have identical answers, which inflates their slopes. "
            "Keep one."
        )

    if RATER in table:
        notes += describe_rater_sets(find_rater_sets(model_data.item_responses, table))

    table = set_starting_values(table, category_counts, settings, metric_names)
    _reject_nominal_items(table, settings)
    table, testlet_notes = assign_testlets(table, settings, model_data)
    notes += testlet_notes
    sums_to_zero = np.zeros(len(model_data.scales), dtype=bool)
    if settings.dif:
        table, sums_to_zero, dif_notes = add_dif_rows(table, model_data, settings.dif, settings)
        notes += dif_notes
    model_data = model_data.with_items(table)
    if (refined := refine_nominal_starts(model_data)) is not None:
        model_data = model_data.with_items(refined, responses=model_data.responses)
    check_scales_measured(model_data)
    return PreparedCalibration(model_data, notes, sums_to_zero)


def _check_categories(
    model_data: ModelData,
    table: ItemTable,
    category_counts: dict[str, Floats],
    settings: CalibrationSettings,
) -> tuple[dict[str, Floats], dict[str, str], list[str]]:
    """Check the scores of each free item, or of its set if it shares steps with other items.

    Returns:
        The counts of the scores that each item's model covers, the reason for each item that has
        no finite parameters, and notes.
    """
    declared_max = check_declared_steps(model_data.item_responses, table, category_counts)
    counts, pooled, notes = pool_category_counts(table, category_counts, settings)
    anchor_names = set(table["item"][is_anchor(table)])
    free_counts = {name: each for name, each in counts.items() if name not in anchor_names}
    uninformative = find_uninformative_items(free_counts)
    for name in [name for name in uninformative if name in pooled and counts[name].any()]:
        # One score suffices if it is not extreme, or if other items determine the location.
        is_located = settings.difficulty is not None or bool(settings.ties)
        if count_used_categories(pooled[name]) > 1 and (is_located or counts[name][1:-1].any()):
            del uninformative[name]
    check_empty_categories(
        {name: pooled.get(name, counts[name]) for name in free_counts if name not in uninformative}
    )
    if settings.difficulty is not None:
        explained = select_explained_rows(table)
        _check_explained_ranges(explained, counts | pooled, settings)
        check_extreme_items(
            settings.difficulty, explained.select_rows(~has_item(explained, uninformative)), counts
        )
    return counts, uninformative, describe_truncated_items(declared_max, free_counts) + notes


def _check_explained_ranges(
    table: ItemTable, category_counts: dict[str, Floats], settings: CalibrationSettings
) -> None:
    """Check the ranges of the items in `difficulty=`. Tasks with their own steps may differ."""
    if settings.steps is None:
        check_score_ranges(table, category_counts)
        return
    # A rater's own step for an unused score is infinite, and omitting it would bias the severity.
    is_by_rater = RATER in map(str.casefold, list_step_properties(table, settings.steps))
    is_in_step_set = label_step_sets(table, settings) != NO_SET
    if len(rows := table if is_by_rater else table.select_rows(~is_in_step_set)):
        check_score_ranges(rows, category_counts)


def _reject_nominal_items(table: ItemTable, settings: CalibrationSettings) -> None:
    """Reject the options that act on a difficulty, which a nominal item does not have."""
    if settings.difficulty is None and not settings.dif:
        return
    is_nominal = get_families(table).has_step_slopes
    if settings.difficulty is not None:
        problem = "is nominal, and has no difficulty for difficulty= to predict"
        reject_rows(table, is_nominal & ~is_anchor(table), problem, remedy="Fix it or leave it out")
    if settings.dif:
        names = {name.casefold() for name in settings.dif_items or table["item"].tolist()}
        reject_rows(
            table,
            is_nominal & [name.casefold() in names for name in table["item"].tolist()],
            "is nominal, and has no difficulty for dif= to shift",
            remedy="Name the other items in dif_items=, or use group= with misfit='free'",
        )


def _build_with_required_terms(
    specification: ModelSpecification, study: Study, dif: str | None
) -> ModelData:
    """Build model data whose formula has an intercept, and a mean for each level of `dif`."""

    def add_term(specification: ModelSpecification, term: str) -> ModelData:
        scales, predictors = split_formula(specification.formula)
        formula = f"{scales} ~ {predictors} + {term}"
        return build_model_data(replace(specification, formula=formula), study)

    model_data = build_model_data(specification, study)
    if model_data.encoding.columns[0] != INTERCEPT:
        # Free items absorb any constant, so this changes the model only if there are anchors.
        model_data = add_term(specification, "1")
    if dif and not _has_level_means(model_data, dif):
        # The formula already uses the variable, for example as a linear term.
        model_data = add_term(model_data.specification, f"C({quote_name(dif)})")
    return model_data


def _has_level_means(model_data: ModelData, variable: str) -> bool:
    """Whether the population model can give each level of `variable` its own mean."""
    sample = model_data.sample
    level_of_person, levels = pd.factorize(
        model_data.study.column(variable).array[model_data.row_mask]
    )
    # A generic value for each level lies in the column space only if every level's indicator does.
    values = build_generic_values(len(levels))[level_of_person]
    explained_squares = (sample.project_onto_basis(values[None]) ** 2).sum() / sample.weights.sum()
    return bool(explained_squares > (1 - _SPAN_TOLERANCE) * (sample.weights @ values**2))


def replace_scale_items(study: Study, table: ItemTable) -> Study:
    """Return `study` with the rows of `table` in place of its items on the same scales."""
    assert study.item_table is not None
    is_on_other_scale = ~is_on_scales(study.item_table, set(table["scale"].tolist()))
    if is_on_other_scale.any():
        other_rows = study.item_table.select_rows(is_on_other_scale)
        table = ItemTable.from_tables([table, other_rows])
    return study.replace(items=table)


def _drop_items(
    model_data: ModelData, remaining_table: ItemTable, reasons: dict[str, str]
) -> ModelData:
    """Rebuild the model data for `remaining_table`, and record why other items were dropped."""
    remaining_scales = set(remaining_table["scale"])
    for scale in model_data.scales:
        if scale not in remaining_scales:
            raise ProficioError(f"No item of {scale!r} has two different scores.")
    # Rows that fix single parameters are not yet complete items.
    remaining_table = remaining_table.with_columns(removed=list_estimated_columns(remaining_table))
    study = replace_scale_items(model_data.study, remaining_table)
    rebuilt = build_model_data(model_data.specification, study)
    dropped_columns = rebuilt.dropped.columns | model_data.dropped.columns | reasons
    return replace(rebuilt, dropped=Dropped(rebuilt.dropped, dropped_columns))
