"""Loads the machine code of kernels, from a disk cache or else from the compiler."""

import hashlib
import os
import sys
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm

from proficio.runtime.definitions import (
    ArgumentDescriptor,
    CompiledFunction,
    hash_file,
    serialize_dependencies,
)
from proficio.runtime.disk_cache import read_cache_file, write_cache_file
lazy from proficio.runtime.compiler import compile_object

_COMPILER_FILES = ("compiler.py", "entry_points.py", "intrinsics.py", "machine_code.py", "simd.py")
_KEY_DIGITS = 24


@cache
def load_kernel(kernel: CompiledFunction, signature: tuple[ArgumentDescriptor, ...]) -> int:
    """Return the address of the kernel's C function for arguments that match `signature`."""
    digest = hashlib.sha256(_describe_toolchain())
    digest.update(repr((kernel.function.__qualname__, signature)).encode())
    digest.update(serialize_dependencies(kernel))
    symbol = f"{kernel.function.__name__.lstrip('_')}_{digest.hexdigest()[:_KEY_DIGITS]}"
    if (object_code := read_cache_file(f"{symbol}.bin")) is None:
        _announce_compilation()
        object_code = compile_object(
            kernel, signature, symbol, _create_target_machine(kernel.is_tuned)
        )
        write_cache_file(f"{symbol}.bin", object_code)
    engine = _get_engine()
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


@cache
def _describe_toolchain() -> bytes:
    """Return what every kernel's machine code depends on, apart from its own definition."""
    versions = llvmlite.__version__, EXTENSION_SUFFIXES[0]
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    sources = [hash_file(Path(__file__).with_name(name)) for name in _COMPILER_FILES]
    return repr((versions, processor, sources, os.environ.get("NUMBA_BOUNDSCHECK"))).encode()


def _create_target_machine(is_tuned: bool = False) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name() if is_tuned else "",
        features=llvm.get_host_cpu_features().flatten(),
        jit=True,
    )


@cache
def _get_engine() -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _create_target_machine())


@cache
def _announce_compilation() -> None:
    print("proficio: compiling for this machine; this happens once.", file=sys.stderr)
