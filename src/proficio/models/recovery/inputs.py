"""The responses, published PVs and weights that a recovery reads from a study."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from proficio.data.study import Study
from proficio.errors import ProficioError, format_values
from proficio.irt.item_columns import get_parameter, is_group_specific
from proficio.irt.item_index import format_level, match_items_to_columns
from proficio.irt.responses import ResponsesByItem, read_responses
from proficio.models.recovery.requests import (
    MissingResponsesError,
    describe_missing_plausible_values,
    describe_missing_responses,
    find_published_scale,
)
from proficio.numerics.arrays import Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class RecoveryInputs:
    """Everything that a recovery depends on.

    Attributes:
        scales: The scales, in the order of the item table.
        items: One row for each item that has responses, sorted by scale.
        responses: The responses to `items`.
        unanswered_items: The scales' other items.
        values: Each scale's published PVs, shape (person_count, draw_count).
        weights: Shape (person_count,), with 0 for a missing weight.
        country_column: The design's `sample`, if it has one.
        country_index: Each person's index in `countries`, or -1.
        countries: The levels of `country_column`.
    """

    scales: tuple[str, ...]
    items: pd.DataFrame
    responses: ResponsesByItem
    unanswered_items: tuple[str, ...]
    values: tuple[Floats, ...]
    weights: Floats
    country_column: str | None
    country_index: Ints
    countries: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        """A hash of the inputs, which is the same after `join` or `assign` of other variables."""
        names = (self.scales, self.country_column, self.countries)
        digest = hashlib.sha256(repr((names, self.items.to_dict("list"))).encode())
        responses = self.responses
        arrays = (responses.indptr, responses.person_indices, responses.scores, self.country_index)
        for array in (*arrays, self.weights, *self.values):
            digest.update(array.ravel("K").data)
        return digest.hexdigest()


def read_published_values(scale: str, study: Study) -> Floats:
    """Return the published PVs of `scale`, with NaN for missing codes."""
    name = find_published_scale(scale, study)
    if name is None:
        raise ProficioError(describe_missing_plausible_values(scale, study))
    values = study.values(name)
    is_missing = np.column_stack([study.column(column).isna() for column in study.plausible[name]])
    values[is_missing] = np.nan
    if np.isinf(values).any():
        raise ProficioError(f"The plausible values of {scale!r} include an infinite value.")
    return values


def read_weights(study: Study) -> Floats:
    """Return the full-sample weights, with 0 for a missing one."""
    return np.nan_to_num(study.design.get_weights(study.data))


def read_recovery_inputs(scales: Sequence[str], study: Study) -> RecoveryInputs:
    """Read the inputs for `scales`, which are spelled as in the item table."""
    assert study.item_table is not None
    values = tuple(read_published_values(scale, study) for scale in scales)
    table = match_items_to_columns(study.item_table, study.variables, scales, required=False)[
        0
    ].frame
    # The common row of an item precedes its group rows, which recovery replaces.
    table = table.iloc[np.argsort(is_group_specific(table), kind="stable")]
    table = table.drop_duplicates(["item", "scale"])
    is_shared = table["item"].duplicated(keep=False) | (get_parameter(table, "loading", 1) != 1)
    if len(shared_items := table["item"][is_shared & table["scale"].isin(scales)]):
        raise ProficioError(
            f"Item {format_values(shared_items.unique())} has a loading or several scales, so its "
            "parameters cannot be recovered. Give parameters, or estimate them with pf.calibrate."
        )
    table = pd.concat([table[table["scale"] == scale] for scale in scales], ignore_index=True)
    items = table[[name in study.variables for name in table["item"]]]
    if len(items):
        responses = read_responses(study.data, items["item"].tolist())
        is_answered = np.diff(responses.indptr) > 0
        items = items[is_answered].reset_index(drop=True)
    for scale in scales:
        if scale not in set(items["scale"]):
            raise MissingResponsesError(describe_missing_responses(scale, study))

    country_column = study.design.sample
    country_index, countries = np.full(len(study), -1), pd.Index([])
    if country_column is not None:
        country_index, countries = pd.factorize(study.column(country_column), sort=True)
    return RecoveryInputs(
        scales=tuple(scales),
        items=items,
        responses=ResponsesByItem(
            item_names=tuple(items["item"]),
            person_count=len(study),
            indptr=np.r_[0, responses.indptr[1:][is_answered]],
            person_indices=responses.person_indices,
            scores=responses.scores,
        ),
        unanswered_items=tuple(table["item"][~table["item"].isin(items["item"])]),
        values=values,
        weights=read_weights(study),
        country_column=country_column,
        country_index=country_index,
        countries=tuple(map(format_level, countries)),
    )
