"""The families of an item table's rows, with their attributes as arrays."""

from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from proficio.irt.families.base import UNSTATED, ItemFamily, get_family
from proficio.numerics.arrays import Floats, Ints, Mask


class FamilyArray:
    """The family of each row of an item table, with the attributes of `ItemFamily` as arrays.

    A row whose name is `UNSTATED` is False in every mask and NaN in every number.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names: NDArray[np.object_] = np.array(list(names), dtype=object)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, row: int) -> ItemFamily:
        return get_family(self.names[row])

    def select_rows(self, indices: list[int] | Ints) -> FamilyArray:
        """Return the families at `indices`, without comparing their names again."""
        selected = FamilyArray(())
        rows_by_family: dict[ItemFamily, Ints] = {}
        selected.names = self.names[indices]
        for family, rows in self.rows_by_family.items():
            is_member = np.zeros(len(self), bool)
            is_member[rows] = True
            if len(selected_rows := np.flatnonzero(is_member[indices])):
                rows_by_family[family] = selected_rows
        selected.rows_by_family = rows_by_family
        return selected

    @cached_property
    def rows_by_family(self) -> dict[ItemFamily, Ints]:
        """The row indices of each family that occurs."""
        return {
            get_family(name): np.flatnonzero(self.names == name)
            for name in dict.fromkeys(self.names.tolist())
            if name != UNSTATED
        }

    @property
    def is_stated(self) -> Mask:
        return np.asarray(self.names != UNSTATED)

    @property
    def has_unit_slope(self) -> Mask:
        return self._collect_attribute("has_unit_slope", False)

    @property
    def has_guessing(self) -> Mask:
        return self._collect_attribute("has_guessing", False)

    @property
    def is_polytomous(self) -> Mask:
        return self._collect_attribute("is_polytomous", False)

    @property
    def is_dichotomous_only(self) -> Mask:
        return self._collect_attribute("is_dichotomous_only", False)

    @property
    def has_ordered_steps(self) -> Mask:
        return self._collect_attribute("has_ordered_steps", False)

    @property
    def has_shared_steps(self) -> Mask:
        return self._collect_attribute("has_shared_steps", False)

    @property
    def has_step_slopes(self) -> Mask:
        return self._collect_attribute("has_step_slopes", False)

    @property
    def has_sufficient_score(self) -> Mask:
        return self._collect_attribute("has_sufficient_score", False)

    @property
    def needs_explicit_name(self) -> Mask:
        return self._collect_attribute("needs_explicit_name", False)

    @property
    def initial_slopes(self) -> Floats:
        return self._collect_attribute("initial_slope", np.nan)

    @property
    def initial_guessing(self) -> Floats:
        return self._collect_attribute("initial_guessing", np.nan)

    @property
    def step_definitions(self) -> NDArray[np.object_]:
        return self._collect_attribute("step_definition", None)

    def adapt_to_step_counts(self, step_counts: Ints) -> FamilyArray:
        """Return each row's variant for its number of steps, such as `gpcm` for `2pl` with two."""
        is_polytomous = step_counts > 1
        families = self.replace_with_variant("polytomous_variant", is_polytomous)
        return families.replace_with_variant("dichotomous_variant", ~is_polytomous)

    def replace_with_variant(
        self,
        variant: Literal["polytomous_variant", "dichotomous_variant", "free_slope_variant"],
        row_mask: Mask,
    ) -> FamilyArray:
        """Return a copy in which the rows in `row_mask` have that variant, if they have one."""
        names = self.names.copy()
        for family, rows in self.rows_by_family.items():
            if variant_name := getattr(family, variant):
                names[rows[row_mask[rows]]] = variant_name
        return FamilyArray(names)

    def _collect_attribute(self, name: str, default: float | None) -> np.ndarray:
        """Return an attribute of each row's family, with the dtype of `default`."""
        values = np.full(len(self), default)
        for family, rows in self.rows_by_family.items():
            values[rows] = getattr(family, name)
        return values
