"""Records of the models behind a study's plausible values and person scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class PlausibleValueProvenance:
    """The model behind PVs that proficio drew.

    Attributes:
        formula: The model's formula. That of `condition` ends in `principal components`.
        variables: The stored variables that it read.
        options: The other arguments of `latent_regression` or `condition`, as JSON values. It is
            empty in files of version 0.1.
        subset_count: How many of the study's `subset` conditions preceded the draw.
        overwritten: The variables that `assign` has replaced since the draw.
    """

    formula: str
    variables: frozenset[str]
    options: Mapping[str, Any] = field(default=frozendict(), hash=False)
    subset_count: int = 0
    overwritten: frozenset[str] = frozenset()


@dataclass(frozen=True)
class SubsetCondition:
    """One call of `Study.subset` that removed rows.

    Attributes:
        text: The expression, or an empty string for a mask or a function.
        variables: The stored variables that it is known to read.
    """

    text: str
    variables: frozenset[str]


class ScorePrior(Protocol):
    """A fitted population that is the default prior of Bayesian person scores."""

    @property
    def scales(self) -> tuple[str, ...]:
        """The scales of the population model."""
