"""Names for array types, and their allocation. Docstrings give the shapes."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

type Floats = NDArray[np.floating]  # double precision, unless a docstring says otherwise
type Floats32 = NDArray[np.float32]
type Ints = NDArray[np.integer]
type UInts64 = NDArray[np.uint64]
type Mask = NDArray[np.bool_]

CACHE_LINE_BYTES = 64

# glibc returns freed memory to the system, and each later temporary array then pays for page faults
# again: a tenth of a fit. Freeing one block raises its thresholds to that size, up to 32 MiB; see
# M_MMAP_THRESHOLD in mallopt(3). This block is never touched, so it costs nothing.
np.empty(33_000_000, np.uint8)


def allocate_aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return `np.empty` that starts on a cache line, so that no SIMD vector straddles two."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))  # faster than `buffer.ctypes`
    return np.ndarray(shape, dtype, buffer, -address % CACHE_LINE_BYTES)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    array = allocate_aligned(shape, dtype)
    array.fill(0)
    return array
