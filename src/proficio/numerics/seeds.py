"""Random generators from a user's seed."""

from collections.abc import Sequence

import numpy as np

from proficio.errors import ProficioError

type Seed = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None


def spawn_generators(seed: Seed, count: int) -> list[np.random.Generator]:
    """Return `count` independent generators from a user's `seed`."""
    try:
        return np.random.default_rng(seed).spawn(count)
    except TypeError, ValueError:
        raise ProficioError(f"The seed must be a whole number from 0; got {seed!r}.") from None
