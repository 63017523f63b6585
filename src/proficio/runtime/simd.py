"""SIMD vectors of `LANE_COUNT` numbers, with arithmetic on all lanes at once.

The computation for one person is a chain of dependent steps, which a compiler cannot vectorise.
With one person in each lane, a kernel reads like scalar code and LLVM uses the widest registers.

These operations exist only inside compiled functions. Scalars are broadcast to every lane.

    load(array, i, j)               array[i, j : j + LANE_COUNT], with float32 widened to float64
    store(vector, array, i, j)      array[i, j : j + LANE_COUNT] = vector
    prefetch(array, i, j)           start to load the cache line of array[i, j], valid or not
    broadcast(scalar)               np.full(LANE_COUNT, scalar)
    where, sqrt, rint               as in NumPy
    any_lane(condition)             condition.any()
    reinterpret(vector)             vector.view(np.uint64), or the reverse
    + - * / < >                     on floats
    + - & | ^ << >>                 on unsigned integers; & | ^ also on booleans

Omitted trailing indices are 0, so `load(array, i)` is row i of an (n, LANE_COUNT) array. Arrays
must be C-contiguous, and indices are not checked.
"""

from typing import Any

from proficio.runtime.definitions import Intrinsic

LANE_COUNT = 8

type Vector = Any  # its type exists only in the compiler


def round_up_to_lanes(count: int) -> int:
    """Return the smallest multiple of `LANE_COUNT` that is at least `count`."""
    return count + -count % LANE_COUNT


load = Intrinsic("load")
store = Intrinsic("store")
prefetch = Intrinsic("prefetch")
where = Intrinsic("where")
broadcast = Intrinsic("broadcast")
any_lane = Intrinsic("any_lane")
reinterpret = Intrinsic("reinterpret")
sqrt = Intrinsic("sqrt")
rint = Intrinsic("rint")
