"""Work arrays inside kernels.

`allocate(dtype, *shape)` is `np.zeros(shape, dtype)`, aligned to the size of a SIMD vector. NumPy's
constructors are not available in kernels, because they call Numba's runtime library.
"""

from proficio.runtime.definitions import Intrinsic

allocate = Intrinsic("allocate")
