"""One vector of weights without a design, for a statistic's value alone."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Self, override

import numpy as np

from proficio.numerics.arrays import Floats, Ints
from proficio.survey.support import StratifiedUnits
from proficio.survey.weighting import DomainWeights, PerturbedEstimate, SampleRows


@dataclass(eq=False, kw_only=True)
class PointWeights(DomainWeights):
    """A domain in one replicate, or without a variance. Its perturbations are all zero."""

    @classmethod
    def from_domain(cls, domain: DomainWeights) -> Self:
        """Return `domain` without its replicates or PSUs."""
        return cls(**{each.name: getattr(domain, each.name) for each in fields(DomainWeights)})

    @classmethod
    def from_weights(cls, weights: Floats, rows: Ints) -> Self:
        """Return the domain of `rows`, whose weights are `weights`."""
        units = np.zeros(len(rows), dtype=np.intp)
        return cls(
            full_weights=weights,
            parts=[SampleRows(0, slice(None), rows)],
            degenerate_reason="it is one replicate",
            dof=1,
            unit_design=StratifiedUnits(units, units[:1], units[:1] + 1),
            design_dof=1,
        )

    @override
    def estimate_means(self, values: Floats) -> PerturbedEstimate:
        means = self.full_weights @ values / self.total
        return PerturbedEstimate(means, self.perturb_totals(values))

    @override
    def perturb_totals(self, values: Floats) -> Floats:
        return np.zeros((1, values.shape[1]))

    @override
    def perturb_statistic(self, function: Callable[[Floats], Floats], value: Floats) -> Floats:
        return np.zeros((1, *value.shape))

    @override
    def apply_function(
        self, function: Callable[..., Floats], *inputs: PerturbedEstimate
    ) -> PerturbedEstimate:
        value = function(*(each.value for each in inputs))
        return PerturbedEstimate(value, np.zeros((1, *value.shape)))

    @override
    def compute_deviations(self, perturbations: Floats) -> tuple[Ints, Floats]:
        return np.zeros(1, dtype=np.intp), perturbations

    @override
    def _compute_denominators(self, total_perturbations: Floats) -> float:
        return self.total
