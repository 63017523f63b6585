"""A study's responses on one scale, with the item parameters that apply to them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import cast

import numpy as np

from proficio.data.study import Study, has_same_model_inputs
from proficio.errors import ProficioError, format_values
from proficio.irt.families import SLOPE
from proficio.irt.item_columns import has_parameters, is_on_scales
from proficio.irt.item_groups import match_groups
from proficio.irt.item_index import ItemIndex, build_item_index, match_items_to_columns
from proficio.irt.item_rows import ItemRows, ItemTable
from proficio.irt.probabilities import ItemParameters
from proficio.irt.responses import ResponsesByItem, read_responses, validate_scores
from proficio.irt.scales import COMPOSITE, get_composite_weights
from proficio.names import CaseInsensitiveIndex
lazy from proficio.estimation.measurement.responses import (
    ResponsesByPerson,
    sort_responses_by_person,
)
lazy from proficio.models.calibration.result import Calibration
lazy from proficio.models.posteriors import StudentPosteriors

# Aliases are evaluated lazily. A dataclass evaluates its annotations, which imports the models.
type StudySource = Study | Calibration
type OptionalPosteriors = StudentPosteriors | None


@dataclass(frozen=True)
class ScaleResponses:
    """The responses of every row of a study. Unlike `ModelData`, it needs no covariates or weights.

    `items` and `by_person` require complete item parameters. `fitted` is a model of just these
    responses and items, if the study has one as its prior.
    """

    item_index: ItemIndex
    by_item: ResponsesByItem
    fitted: OptionalPosteriors = None

    @cached_property
    def items(self) -> ItemParameters:
        """The parameters of each version, with the item's loading multiplied into its slope."""
        if self.fitted is not None:
            return self.item_index.parameters
        index, items = self.item_index, self.item_index.build_parameters()
        values = items.values.copy()
        values[:, SLOPE] *= index.loadings[index.site_of_item[index.item_of_version], 0]
        return replace(items, values=values)

    @cached_property
    def has_all_parameters(self) -> bool:
        return self.fitted is not None or bool(has_parameters(self.item_index.version_table).all())

    @cached_property
    def by_person(self) -> ResponsesByPerson:
        """The validated responses, all on one site."""
        if self.fitted is not None:
            return self.fitted.model_data.responses
        index, items = self.item_index, self.items
        index.check_coverage(self.by_item)
        validate_scores(self.by_item, index.compute_max_scores(items))
        one_site = replace(
            index, site_of_item=np.zeros_like(index.site_of_item), loadings=np.eye(1)
        )
        return sort_responses_by_person(self.by_item, one_site, items.category_indptr)


def unwrap_study(source: StudySource) -> Study:
    """Return the study of a calibration, and anything else as it is."""
    return source if isinstance(source, Study) else cast(Study, getattr(source, "study", source))


def get_fitted_posteriors(study: Study) -> OptionalPosteriors:
    """Return the study's prior, if it was fitted to these very rows and items."""
    # `Study` is a layer below the models, so it knows its prior only by a protocol.
    prior = cast("OptionalPosteriors", study.prior)
    return prior if prior and has_same_model_inputs(prior.model_data.study, study) else None


def resolve_scale_weights(scale: str, study: Study) -> dict[str, float]:
    """Return the scales of the composite with their weights, or the one scale with weight 1."""
    names = CaseInsensitiveIndex(dict.fromkeys(_get_item_table(study)["scale"].tolist()), "scale")
    weights = get_composite_weights(study.scales)
    if str(scale).lower() == COMPOSITE and scale not in names and weights:
        return {names.find(name): weight for name, weight in weights.items()}
    return {names.find(scale): 1.0}


def read_scale_responses(
    scale: str, study: Study, *, allow_shared_items: bool = False
) -> ScaleResponses:
    """Read the responses to the items of `scale`.

    Args:
        scale: A scale, spelled as in the item table.
        study: The persons and the item table.
        allow_shared_items: Accept items that also measure another scale.
    """
    item_table = _get_item_table(study)
    if (posteriors := get_fitted_posteriors(study)) is not None:
        data = posteriors.model_data
        if data.scales == (scale,) and len(data.item_index.loadings) == 1 and data.row_mask.all():
            return ScaleResponses(data.item_index, data.item_responses, posteriors)
    table = item_table.select_rows(is_on_scales(item_table, [scale]))
    if not allow_shared_items and (shared_items := list_shared_items(scale, item_table)):
        raise ProficioError(
            f"Item {format_values(shared_items)} measures {scale} and another scale, so "
            f"{scale} cannot be scored separately. Use method='eap' with a model of all its "
            "scales as the prior."
        )
    table, _ = match_items_to_columns(table, study.variables, [scale], required=True)
    rows = study.shared_data
    table = match_groups(table, rows, study.codebook, is_subset=study.is_subset)
    index = build_item_index(table, [scale], study.column, len(rows))
    return ScaleResponses(index, read_responses(rows, index.item_names))


def list_shared_items(scale: str, table: ItemRows) -> list[str]:
    """Return the items of `scale` that also measure another scale."""
    names, is_on_scale = table["item"].tolist(), is_on_scales(table, [scale])
    other_names = set(compress(names, ~is_on_scale))
    return [name for name in dict.fromkeys(compress(names, is_on_scale)) if name in other_names]


def _get_item_table(study: Study) -> ItemTable:
    if not isinstance(study, Study):
        raise ProficioError(
            f"study must be a Study; got {type(study).__name__}. Wrap the data: "
            "pf.Study(data, items=...)."
        )
    if (table := study.item_table) is None:
        raise ProficioError("The study has no items. Give Study(items=...).")
    return table
