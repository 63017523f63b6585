"""What the compiler needs to know about a function and its arguments, without importing Numba."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import numpy as np

# An array's (dtype, ndim, is_contiguous), a scalar's type, or (tuple type, *array descriptors).
type ArgumentDescriptor = tuple[Any, ...] | type

# What a kernel's entry point returns in place of its result.
ALLOCATION_FAILURE, RAISED_EXCEPTION = -1, -2


class CompiledFunction:
    """A Python function that Numba compiles, with the settings of the decorators in `jit.py`."""

    def __init__(
        self, function: Callable[..., object], *, is_inline: bool = False, is_tuned: bool = False
    ) -> None:
        self.function, self.is_inline, self.is_tuned = function, is_inline, is_tuned
        # Hashed at import, so that an upgrade under a running process cannot store its old code
        # under the new key.
        self.source_hash = hash_file(function.__code__.co_filename)


@dataclass(frozen=True)
class Intrinsic:
    """An operation that `intrinsics.define_<name>` implements in LLVM IR."""

    name: str

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError(f"{self.name} can be called only inside a kernel.")


@cache
def hash_file(path: str | Path) -> bytes:
    """Return the SHA-256 of a file, as it was at the first call."""
    return hashlib.sha256(Path(path).read_bytes()).digest()


def serialize_dependencies(function: CompiledFunction) -> bytes:
    """Return the sources and constants that are compiled into `function`."""
    return b"".join(_iter_dependencies(function, [], set()))


def _list_names(code: CodeType) -> list[str]:
    """Return the global and attribute names in `code` and in the functions nested in it."""
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*code.co_names, *(name for inner in nested for name in _list_names(inner))]


def _iter_dependencies(
    value: object, names: list[str], visited: set[CompiledFunction]
) -> Iterator[bytes]:
    """`names` are the attributes that the function that refers to `value` can read from it."""
    if isinstance(value, CompiledFunction):
        if value in visited:
            return
        visited.add(value)
        yield value.source_hash
        names, namespace = _list_names(value.function.__code__), value.function.__globals__
        for name in names:
            if name in namespace:
                yield from _iter_dependencies(namespace[name], names, visited)
    elif isinstance(value, ModuleType) and value.__name__.startswith("proficio."):
        for name in names:
            if name in vars(value) and not isinstance(getattr(value, name), ModuleType):
                yield from _iter_dependencies(getattr(value, name), names, visited)
    elif isinstance(value, tuple):
        for element in value:
            yield from _iter_dependencies(element, names, visited)
    elif isinstance(value, int | float | complex | str | bytes | np.generic | np.ndarray):
        array = np.asarray(value)
        yield repr((array.dtype.str, array.shape, array.tolist())).encode()
