"""Priors on item parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from proficio.errors import ProficioError, validate_choice
from proficio.numerics.arrays import Floats

# The name of a distribution and its two parameters.
type Prior = tuple[str, float, float]
type PriorsOption = Priors | Mapping[str, Prior | None] | Literal["none", False] | None

PRIOR_DISTRIBUTIONS = frozendict(a=("lognormal", "normal"), c=("beta", "logitnormal"))
# The lognormal density is evaluated at no less than this, to keep its derivatives finite.
_MIN_LOGNORMAL_VALUE = 1e-100


@dataclass(frozen=True, kw_only=True)
class Priors:
    """Priors on the free slopes and guessing parameters, for `calibrate(priors=)`.

    Args:
        a: `("lognormal", meanlog, sdlog)` or `("normal", mean, sd)`, with the density taken in
            a. None puts no prior on the slopes.
        c: `("beta", alpha, beta)`, with the density taken in c, or `("logitnormal", mean, sd)`,
            with the density taken in logit(c). None puts no prior on guessing.

    Raises:
        ProficioError: A distribution is unknown, an SD is not above 0, or a beta shape is below 1.

    Examples:
        >>> import proficio as pf
        >>> print(pf.Priors(a=("lognormal", 0, 0.5), c=("beta", 5, 17)))
        a ~ lognormal(0, 0.5), c ~ beta(5, 17)
    """

    a: Prior | None = None
    c: Prior | None = None

    def __post_init__(self) -> None:
        for name in PRIOR_DISTRIBUTIONS:
            if (prior := getattr(self, name)) is not None:
                object.__setattr__(self, name, _parse_prior(name, prior))

    @classmethod
    def from_option(cls, value: PriorsOption) -> Priors:
        """Convert a value of `calibrate(priors=)`.

        Args:
            value: A `Priors`, a mapping of its arguments, or None, False or "none" for no priors.

        Returns:
            The validated priors.

        Raises:
            ProficioError: `value` has another type, or holds an invalid prior.
        """
        if isinstance(value, Priors):
            return value
        if value is None or value is False or (isinstance(value, str) and value.lower() == "none"):
            return cls()
        if not isinstance(value, Mapping) or not value.keys() <= PRIOR_DISTRIBUTIONS.keys():
            raise ProficioError(
                f"priors must be None, a pf.Priors, or a mapping with the keys 'a' and 'c'; "
                f"got {value!r}."
            )
        return cls(**value)

    def __str__(self) -> str:
        return ", ".join(
            f"{name} ~ {prior[0]}({prior[1]:g}, {prior[2]:g})"
            for name, prior in {"a": self.a, "c": self.c}.items()
            if prior is not None
        )


def _parse_prior(parameter_name: str, prior: Prior) -> Prior:
    try:
        first, second = map(float, prior[1:])
    except TypeError, ValueError, LookupError:
        raise ProficioError(
            f"A prior on {parameter_name} is a family and two numbers, such as "
            f"{getattr(DEFAULT_3PL_PRIORS, parameter_name)}; got {prior!r}."
        ) from None
    distribution = validate_choice(
        f"The prior on {parameter_name}", prior[0], PRIOR_DISTRIBUTIONS[parameter_name]
    )
    is_finite = np.isfinite([first, second]).all()
    if not is_finite or second <= 0 or (distribution == "beta" and min(first, second) < 1):
        raise ProficioError(
            f"The prior on {parameter_name} needs finite numbers, with an SD above 0 or beta "
            f"shapes of at least 1; got {prior!r}."
        )
    return distribution, first, second


DEFAULT_3PL_PRIORS = Priors(a=("lognormal", 0.0, 0.5), c=("beta", 5.0, 17.0))


def evaluate_log_prior(prior: Prior, values: Floats) -> tuple[float, Floats, Floats]:
    """Evaluate a prior at each of `values`, which are slopes or logits.

    Besides the distributions of `Priors`, `("limit", bound, sd)` is flat up to `bound` and normal
    above it.

    Returns:
        The summed log density up to a constant, its derivatives, and minus its second derivatives.
    """
    distribution, first, second = prior
    return _LOG_DENSITIES[distribution](values, first, second)


def _evaluate_normal(values: Floats, mean: float, sd: float) -> tuple[float, Floats, Floats]:
    z = (values - mean) / sd
    return -0.5 * z.dot(z), z / -sd, np.full(len(values), sd**-2)


def _evaluate_limit(values: Floats, bound: float, sd: float) -> tuple[float, Floats, Floats]:
    excess = np.maximum(values - bound, 0)
    derivative = excess * -(sd**-2)
    return 0.5 * excess.dot(derivative), derivative, np.sign(excess) * sd**-2


def _evaluate_beta(logits: Floats, alpha: float, beta: float) -> tuple[float, Floats, Floats]:
    log_c, total = -np.logaddexp(0, -logits), alpha + beta - 2
    c = np.exp(log_c)
    log_density = (total * log_c - (beta - 1) * logits).sum()  # log(1 - c) = log(c) - logit
    return log_density, (alpha - 1) - total * c, total * c * (1 - c)


def _evaluate_lognormal(
    values: Floats, meanlog: float, sdlog: float
) -> tuple[float, Floats, Floats]:
    a = np.maximum(values, _MIN_LOGNORMAL_VALUE)
    log_a = np.log(a)
    z = (log_a - meanlog) / sdlog
    log_density = -np.inf if np.count_nonzero(values <= 0) else -0.5 * z.dot(z) - log_a.sum()
    elasticity = 1 + z / sdlog  # minus the derivative of the log density by log(a)
    return log_density, -elasticity / a, (sdlog**-2 - elasticity) / a**2


_LOG_DENSITIES = frozendict(
    normal=_evaluate_normal,
    logitnormal=_evaluate_normal,
    lognormal=_evaluate_lognormal,
    beta=_evaluate_beta,
    limit=_evaluate_limit,
)
