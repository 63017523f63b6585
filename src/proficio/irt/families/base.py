"""The interface of an item family, and the registry of families."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from proficio.errors import validate_choice
from proficio.numerics.arrays import Floats

# Columns of `values`. INTERCEPTS is the first of one column for each step.
SLOPE, GUESSING, INTERCEPTS = 0, 1, 2
# The model name of an item table row that states none.
UNSTATED = ""
# Keeps probabilities positive normal numbers, so that their logarithms are finite.
MIN_PROBABILITY = 1e-300


class ItemFamily(ABC):
    """A response function, with its parameters, constraints and starting values.

    Attributes:
        name: The value of the item table's `model` column.
        parameter_names: The parameters that a row must give, and that a calibration estimates.
            "b" stands for all the thresholds. Without "a", the items of one scale share a slope.
        step_definition: What `z_k` is the logit of. The thresholds of two families are comparable
            only if this is equal.
        is_polytomous: Whether the name itself implies items with several steps.
        polytomous_variant: For a dichotomous family, the family of its items with several steps.
        dichotomous_variant: For a polytomous family, the family of its items with one step.
        free_slope_variant: For a family without "a", the same family with it.
        is_dichotomous_only: Whether a row that states this family and has several steps is an
            error, rather than an item of `polytomous_variant`.
        has_ordered_steps: Whether the thresholds must increase.
        has_shared_steps: Whether a calibration gives the items equal distances between steps.
        has_step_slopes: Whether each step has its own slope. The item table then has the columns
            a1..ak and c1..ck in place of a and the thresholds.
        has_sufficient_score: Whether theta and the score interact in the log-likelihood only
            through the product slope * score * theta.
        needs_explicit_name: Whether a row has this family only if it states so, because its
            parameters alone imply another.
        initial_slope: The starting value of D * a, for a population with SD 1.
        initial_guessing: The starting value of c; NaN without guessing.
    """

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ("a", "b")
    step_definition: ClassVar[str]
    is_polytomous: ClassVar[bool] = True
    polytomous_variant: ClassVar[str | None] = None
    dichotomous_variant: ClassVar[str | None] = None
    free_slope_variant: ClassVar[str | None] = None
    is_dichotomous_only: ClassVar[bool] = False
    has_ordered_steps: ClassVar[bool] = False
    has_shared_steps: ClassVar[bool] = False
    has_step_slopes: ClassVar[bool] = False
    has_sufficient_score: ClassVar[bool] = False
    needs_explicit_name: ClassVar[bool] = True
    initial_slope: ClassVar[float] = 1.1
    initial_guessing: ClassVar[float] = np.nan

    @property
    def has_unit_slope(self) -> bool:
        """Whether the slope is fixed, at 1 unless the item table gives a common value."""
        return "a" not in self.parameter_names and not self.has_step_slopes

    @property
    def has_guessing(self) -> bool:
        """Whether items have a lower asymptote c."""
        return "c" in self.parameter_names

    @abstractmethod
    def compute_probabilities(self, values: Floats, theta: Floats) -> Floats:
        """Compute the probability of each score, which must be above 0.

        Args:
            values: Shape (item_count, value_count).
            theta: Shape (node_count,).

        Returns:
            Shape (item_count, step_count + 1, node_count).
        """

    @abstractmethod
    def compute_derivatives(self, values: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """Compute the probabilities, and the derivatives of their logarithms by `values`.

        Returns:
            The result of `compute_probabilities`, and the derivatives with shape
            (item_count, step_count + 1, value_count, node_count).
        """

    def sum_derivatives(
        self, values: Floats, theta: Floats, probabilities: Floats, counts: Floats
    ) -> Floats:
        """Sum the derivatives of `compute_derivatives` over `counts`, shaped as `probabilities`.

        The result has shape (item_count, value_count). A family may override this for speed.
        All arguments are C-contiguous.
        """
        return np.einsum("iyvq,iyq->iv", self.compute_derivatives(values, theta)[1], counts)

    @abstractmethod
    def compute_initial_logits(self, category_counts: Floats) -> Floats:
        """Compute the step logits that reproduce one item's counts of the scores 0..step_count."""


_registry: dict[str, ItemFamily] = {}


def register_family[Family: ItemFamily](family_class: type[Family]) -> type[Family]:
    """Make a family available under its `name` in item tables, `calibrate` and `simulate`."""
    _registry[family_class.name] = family_class()
    return family_class


def list_family_names() -> list[str]:
    """Return the names of the registered families."""
    return list(_registry)


def get_family(name: str) -> ItemFamily:
    """Return the family with this name, in any letter case.

    Raises:
        ProficioError: No family has the name.
    """
    is_exact = isinstance(name, str) and name in _registry
    return _registry[name if is_exact else validate_choice("model", name, _registry)]
