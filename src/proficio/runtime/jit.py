"""Decorators that compile functions with Numba.

Numba is imported only to compile. A kernel's machine code is a self-contained C function, which
later processes load from a disk cache and call through ctypes.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from proficio.runtime.definitions import ALLOCATION_FAILURE, ArgumentDescriptor, CompiledFunction
lazy from proficio.runtime.machine_code import load_kernel

_SCALAR_CTYPES: frozendict[ArgumentDescriptor, Any] = frozendict(
    {bool: ctypes.c_bool, int: ctypes.c_int64, float: ctypes.c_double}
)
_LOAD_LOCK = threading.Lock()


def compile_kernel[Function: Callable[..., int | None]](function: Function) -> Function:
    """Compile a function that Python calls, at its first call with each set of argument types.

    Its arguments are arrays, numbers, and named tuples of arrays. It returns None or a
    non-negative integer, and releases the GIL.
    """
    return cast("Function", _Kernel(function, is_tuned=False))


def compile_tuned_kernel[Function: Callable[..., int | None]](function: Function) -> Function:
    """Compile a kernel with LLVM's model of this processor, which unrolls short loops further.

    That takes almost twice as long, and few kernels run faster for it.
    """
    return cast("Function", _Kernel(function, is_tuned=True))


def compile_helper[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast("Function", CompiledFunction(function))


def compile_inline[Function: Callable[..., object]](function: Function) -> Function:
    """Compile a function that is inlined into the kernels that call it. It must not allocate."""
    return cast("Function", CompiledFunction(function, is_inline=True))


class _Kernel(CompiledFunction):
    """Calls the machine code for the types of its arguments."""

    def __init__(self, function: Callable[..., object], *, is_tuned: bool) -> None:
        super().__init__(function, is_tuned=is_tuned)
        self._parameter_names = function.__code__.co_varnames[: function.__code__.co_argcount]
        self._entry_points: dict[tuple[ArgumentDescriptor, ...], Callable[..., int]] = {}

    def __call__(self, *arguments: object, **keywords: object) -> int:
        if keywords:
            names = self._parameter_names[len(arguments) :]
            if keywords.keys() != set(names):
                raise TypeError(f"{self.function.__name__} expects the keywords {names}.")
            arguments += tuple(map(keywords.get, names))
        signature = _describe_arguments(arguments)
        entry_point = self._entry_points.get(signature) or self._load_entry_point(signature)
        if (result := entry_point(*arguments)) < 0:
            error_type = MemoryError if result == ALLOCATION_FAILURE else RuntimeError
            raise error_type(f"The kernel {self.function.__name__} failed.")
        return result

    def _load_entry_point(self, signature: tuple[ArgumentDescriptor, ...]) -> Callable[..., int]:
        descriptors = tuple(map(_widen_scalar_type, signature))
        with _LOAD_LOCK:
            address = load_kernel(self, descriptors)
        c_types = (_SCALAR_CTYPES.get(each, ctypes.py_object) for each in descriptors)
        entry_point = ctypes.CFUNCTYPE(ctypes.c_int64, *c_types)(address)
        return self._entry_points.setdefault(signature, entry_point)


def _describe_arguments(arguments: tuple[Any, ...]) -> tuple[ArgumentDescriptor, ...]:
    descriptors = [
        (each.dtype, each.ndim, each.flags.c_contiguous)
        if isinstance(each, np.ndarray)
        else (type(each), *_describe_arguments(each))
        if isinstance(each, tuple)
        else type(each)
        for each in arguments
    ]
    return tuple(descriptors)


def _widen_scalar_type(descriptor: ArgumentDescriptor) -> ArgumentDescriptor:
    """Replace a NumPy scalar type by Python's, so that both use the same machine code."""
    if isinstance(descriptor, tuple):
        return descriptor
    if (kind := np.dtype(descriptor).kind) not in "biuf":
        raise TypeError(f"A kernel cannot take an argument of type {descriptor.__name__}.")
    return {"b": bool, "f": float}.get(kind, int)
