"""A study's item parameters together with the reporting constants that belong to them."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from proficio.errors import ProficioError
from proficio.irt.item_columns import has_parameters
from proficio.irt.item_rows import ItemTable
from proficio.irt.metrics import (
    bind_constants,
    check_item_metrics,
    find_mismatched_constants,
    get_score_metrics,
    list_reported_scales,
    select_applicable_constants,
)
from proficio.names import CaseInsensitiveIndex


@dataclass(frozen=True, eq=False)
class ScalingTables:
    """A checked item table and scale table.

    Attributes:
        items: The item table.
        constants: The scale table, including rows for another metric than the items'. A link
            back to that metric makes them applicable again.
    """

    items: ItemTable | None = None
    constants: pd.DataFrame | None = None

    @cached_property
    def applicable_constants(self) -> pd.DataFrame | None:
        return select_applicable_constants(self.constants, self.items)

    @cached_property
    def score_metrics(self) -> dict[str, str]:
        """The metric of each scale's modelled scores, where it is known."""
        return get_score_metrics(self.applicable_constants, self.items)

    def list_calibrated_reported_scales(self) -> set[str]:
        """Return the scales that have both item parameters and reporting constants."""
        if self.items is None:
            return set()
        calibrated = self.items["scale"][has_parameters(self.items)]
        return set(list_reported_scales(self.applicable_constants)).intersection(calibrated)

    def with_items(self, items: ItemTable | None) -> ScalingTables:
        """Replace the items. The constants stay with the metric of the earlier items."""
        check_item_metrics(items)
        constants = _match_scale_names(self.constants, items)
        return ScalingTables(items, bind_constants(constants, self.items, items))

    def with_constants(self, constants: pd.DataFrame | None) -> ScalingTables:
        """Replace the constants, which must be for the metric of the items."""
        constants = _match_scale_names(constants, self.items)
        if reasons := find_mismatched_constants(constants, self.items):
            raise ProficioError(
                f"Cannot use the scale table: {next(iter(reasons.values()))}. Link the items with "
                "pf.link, or make constants for them with pf.reporting_scale."
            )
        return ScalingTables(self.items, constants)


def _match_scale_names(
    constants: pd.DataFrame | None, items: ItemTable | None
) -> pd.DataFrame | None:
    """Return `constants` with its scale names in the letter case of the item table."""
    if constants is None or items is None:
        return constants
    scales = CaseInsensitiveIndex(dict.fromkeys(items["scale"]), "scale")
    names = [scales.find(name) if name in scales else name for name in constants["scale"]]
    return constants.assign(scale=names)
