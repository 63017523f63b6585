"""Options of `condition`."""

from dataclasses import dataclass
from numbers import Integral, Real

from proficio.errors import ProficioError
from proficio.limits import check_limit

_INTEGER_MINIMA = frozendict(n=1, seed=0, min_responses=0, min_background=0)


@dataclass(frozen=True, kw_only=True)
class ConditioningOptions:
    """The conditioning model and its draws."""

    variables: tuple[str, ...] | None = None
    """Variables or patterns to reduce to principal components; by default the questionnaire."""
    direct: tuple[str, ...] | None = None
    """Variables or formula terms to enter unshrunk; by default the main reporting groups."""
    process: tuple[str, ...] = ()
    """Response times and action counts, which enter the components as quintiles."""
    by: tuple[str, ...] | None = None
    """Variables whose groups each get a separate model; by default the country."""
    cluster: tuple[str, ...] | None = None
    """The school, for a random effect; by default the school id, unless variables are named."""
    group: tuple[str, ...] = ()
    """Variables or row expressions whose crossed levels each have a mean and a covariance."""
    explained: float = 0.8
    """The proportion of the contrasts' variance that the components should explain."""
    cap: float = 0.05
    """The maximum number of components, as a proportion of a group's fitted students."""
    shrink: bool = True
    """Shrink the components' coefficients by empirical Bayes, against overfitting."""
    promote: bool = True
    """Enter directly each contrast that a score test finds the components to miss."""
    min_responses: int = 5
    """Students with fewer responses are not fitted, but still get PVs."""
    min_background: int | None = None
    """Students with fewer background answers get no PVs; 5 if variables are named, else 0."""
    n: int = 10
    """The number of PVs for each student and scale."""
    seed: int | None = None
    """The random seed; the same seed gives the same PVs on any number of workers."""

    def __post_init__(self) -> None:
        # NumPy scalars become Python numbers, so that the options can be serialized as JSON.
        for name in ("explained", "cap"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= 1):
                raise ProficioError(f"{name} is a share, and must be from 0 to 1; got {value!r}.")
            object.__setattr__(self, name, float(value))
        for name, minimum in _INTEGER_MINIMA.items():
            value = getattr(self, name)
            if name in ("seed", "min_background") and value is None:
                continue
            if not (isinstance(value, Integral) and int(value) >= minimum):
                raise ProficioError(f"{name} must be an integer >= {minimum}; got {value!r}.")
            object.__setattr__(self, name, int(value))
        check_limit("plausible values per scale", self.n, "Reduce n.")
