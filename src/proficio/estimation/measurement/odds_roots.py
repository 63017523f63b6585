"""Guessing parameters as the square roots of their odds.

Without a prior, the maximum often has a guessing parameter of 0. Its logit is then infinite, and an
optimizer approaches it by small steps. In the root, that maximum is interior and quadratic.
"""

from dataclasses import dataclass, field

import numpy as np

from proficio.numerics.arrays import Floats, Ints

# odds = (root / _ROOT_SCALE)^2 + _MIN_ODDS. With this scale, roots vary about as much as logits.
_ROOT_SCALE, _MIN_ODDS = 4.0, 1e-10
# The gradient and the Fisher information vanish at a root of 0, but not at this one.
SMALL_ROOT = 0.25


@dataclass(frozen=True)
class OddsRoots:
    """The map from a parameter vector to one with logits in place of the roots at `indices`."""

    indices: Ints = field(default_factory=lambda: np.empty(0, np.intp))

    def compute_start(self, logit_parameters: Floats) -> Floats:
        """Invert `convert_to_logits`, but return no root below `SMALL_ROOT`."""
        parameters = logit_parameters.copy()
        roots = _ROOT_SCALE * np.exp(parameters[self.indices] / 2)
        parameters[self.indices] = np.maximum(roots, SMALL_ROOT)
        return parameters

    def convert_to_logits(self, parameters: Floats) -> Floats:
        if not len(self.indices):
            return parameters
        converted = parameters.copy()
        converted[self.indices] = np.log((parameters[self.indices] / _ROOT_SCALE) ** 2 + _MIN_ODDS)
        return converted

    def convert_gradient(self, parameters: Floats, logit_gradient: Floats) -> Floats:
        """Return the gradient in `parameters`, given that in `convert_to_logits` of them."""
        if not len(self.indices):
            return logit_gradient
        return logit_gradient * self.compute_derivatives(parameters)[0]

    def compute_derivatives(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the derivative of `convert_to_logits`, and odds'' / odds or else 0, by element."""
        rates, odds_curvature = np.ones(len(parameters)), np.zeros(len(parameters))
        if len(self.indices):
            roots = parameters[self.indices]
            curvature = 2 / (roots**2 + _MIN_ODDS * _ROOT_SCALE**2)
            rates[self.indices], odds_curvature[self.indices] = curvature * roots, curvature
        return rates, odds_curvature
