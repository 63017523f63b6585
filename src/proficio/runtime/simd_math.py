"""Elementary functions and random numbers on SIMD vectors, for use inside kernels."""

import math

import numpy as np
from numpy.typing import NDArray

from proficio.runtime.jit import compile_inline
from proficio.runtime.simd import (
    LANE_COUNT,
    Vector,
    broadcast,
    load,
    reinterpret,
    rint,
    sqrt,
    store,
    where,
)

LANE_INDICES = np.arange(LANE_COUNT, dtype=float)
RANDOM_STATE_SIZE = 4  # 64-bit words in each lane's generator state

# The IEEE 754 double format. Adding 2^52 to a small integer puts it in the low mantissa bits.
_MANTISSA_BITS = 52
_EXPONENT_BIAS = 1023
_TWO_TO_52 = 2.0**_MANTISSA_BITS
_BITS_OF_ONE = _EXPONENT_BIAS << _MANTISSA_BITS
_MAX_EXP_ARGUMENT = 708.0

_LOG_TWO = math.log(2)
# Taylor coefficients: exp(x) in x; 2 atanh(x) / x and sin(x) / x in x^2.
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(12))
_SHORT_EXP_SERIES = _EXP_SERIES[:6]
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(8))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(8))


@compile_inline
def clip_below(x: Vector, minimum: Vector | float) -> Vector:
    """Return max(x, minimum), which is `minimum` where `x` is NaN."""
    return where(x > minimum, x, minimum)


@compile_inline
def clip_above(x: Vector, maximum: Vector | float) -> Vector:
    """Return min(x, maximum), which is `maximum` where `x` is NaN."""
    return where(x < maximum, x, maximum)


@compile_inline
def _evaluate_polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Horner's rule for an even number of coefficients, lowest degree first."""
    # The even and odd terms are independent dependency chains, which halves the latency.
    square, degree = x * x, len(coefficients) - 1
    even, odd = broadcast(coefficients[degree - 1]), broadcast(coefficients[degree])
    for k in range(degree - 2, 0, -2):
        even = even * square + coefficients[k - 1]
        odd = odd * square + coefficients[k]
    return odd * x + even


@compile_inline
def exp(x: Vector) -> Vector:
    """Return e^x to 13 significant digits. It is 0 for x <= -708 and e^708 for x >= 708."""
    return where(x > -_MAX_EXP_ARGUMENT, _evaluate_exp(x, _EXP_SERIES), 0.0)


@compile_inline
def approximate_exp(x: Vector) -> Vector:
    """Return e^x to 5 significant digits, with x clipped to -708 and 708."""
    return _evaluate_exp(x, _SHORT_EXP_SERIES)


@compile_inline
def _evaluate_exp(x: Vector, series: tuple[float, ...]) -> Vector:
    # e^x = 2^n e^r, with n = rint(x / log 2) written directly into the exponent bits.
    clipped = clip_above(clip_below(x, -_MAX_EXP_ARGUMENT), _MAX_EXP_ARGUMENT)
    n = rint(clipped * (1 / _LOG_TWO))
    power_of_two = reinterpret(reinterpret(n + (_TWO_TO_52 + _EXPONENT_BIAS)) << _MANTISSA_BITS)
    return _evaluate_polynomial(clipped - n * _LOG_TWO, series) * power_of_two


@compile_inline
def log(x: Vector) -> Vector:
    """Return the natural logarithm of a positive normal number, to 13 decimals."""
    # x = 2^n m with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
    biased_exponent = reinterpret(x * math.sqrt(2)) >> _MANTISSA_BITS
    mantissa = reinterpret(reinterpret(x) - (biased_exponent << _MANTISSA_BITS) + _BITS_OF_ONE)
    shifted_exponent = reinterpret(biased_exponent | reinterpret(broadcast(_TWO_TO_52)))
    n = shifted_exponent - (_TWO_TO_52 + _EXPONENT_BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return n * _LOG_TWO + ratio * _evaluate_polynomial(ratio * ratio, _ATANH_SERIES)


@compile_inline
def draw_uniform(state: NDArray[np.uint64]) -> Vector:
    """Draw from the uniform distribution on (0, 1] by Blackman and Vigna's xoshiro256+.

    `state` has shape (RANDOM_STATE_SIZE, LANE_COUNT), and is advanced in place.
    """
    s0, s1, s2, s3 = load(state, 0), load(state, 1), load(state, 2), load(state, 3)
    bits = s0 + s3
    s2 ^= s0
    s3 ^= s1
    store(s0 ^ s3, state, 0)
    store(s1 ^ s2, state, 1)
    store(s2 ^ (s1 << 17), state, 2)
    store((s3 << 45) | (s3 >> 19), state, 3)
    # The high bits become the mantissa of a number in [1, 2).
    return 2.0 - reinterpret((bits >> (64 - _MANTISSA_BITS)) | _BITS_OF_ONE)


@compile_inline
def draw_normal_pair(state: NDArray[np.uint64]) -> tuple[Vector, Vector]:
    """Draw two independent standard normal variates by the Box-Muller method."""
    radius = sqrt(clip_below(log(draw_uniform(state)) * -2.0, 0.0))
    # The series converges quickly for half the angle; the double-angle formulas follow.
    half_angle = (draw_uniform(state) - 0.5) * math.pi
    sine = half_angle * _evaluate_polynomial(half_angle * half_angle, _SINE_SERIES)
    cosine = sqrt(clip_below(1.0 - sine * sine, 0.0))
    return radius * (2.0 * sine * cosine), radius * (1.0 - 2.0 * sine * sine)
