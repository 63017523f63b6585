"""Item families: all that depends on the name in an item table's `model` column.

Other modules read a family's attributes and call its methods, and never compare its name. To add
a family, subclass `ItemFamily` and decorate the class with `register_family`.

A family evaluates a batch of items with equally many steps. Each item is a row of `values`:

    values[SLOPE]               D * a
    values[GUESSING]            logit(c), which is -inf without guessing
    values[INTERCEPTS + k - 1]  -D * a * bk, for step k = 1..step_count

Step k has the logit `z_k = slope * theta + intercept_k`. The family defines how those logits give
the probabilities of the scores 0..step_count. A family with `has_step_slopes` has one more column
for each step, after the intercepts, which multiplies the slope of that step.
"""

from proficio.irt.families.array import FamilyArray
from proficio.irt.families.base import (
    GUESSING,
    INTERCEPTS,
    MIN_PROBABILITY,
    SLOPE,
    UNSTATED,
    ItemFamily,
    get_family,
    list_family_names,
    register_family,
)
from proficio.irt.families.builtin import (
    DEFAULT_STEP_FAMILY,
    ThreeParameterLogistic,
    TwoParameterLogistic,
    infer_families,
)

__all__ = [
    "DEFAULT_STEP_FAMILY",
    "GUESSING",
    "INTERCEPTS",
    "MIN_PROBABILITY",
    "SLOPE",
    "UNSTATED",
    "FamilyArray",
    "ItemFamily",
    "ThreeParameterLogistic",
    "TwoParameterLogistic",
    "get_family",
    "infer_families",
    "list_family_names",
    "register_family",
]
