"""Compiles a kernel and its helpers to one object file.

Numba translates each function to LLVM IR. LLVM then optimises the linked kernel once, where Numba's
own pipeline would optimise every function three times and emit machine code for each.
"""

from functools import cache
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core import untyped_passes
from numba.core.codegen import CodeLibrary, JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.extending import intrinsic, typeof_impl

from proficio.runtime import intrinsics
from proficio.runtime.definitions import ArgumentDescriptor, CompiledFunction, Intrinsic
from proficio.runtime.entry_points import convert_descriptor, emit_entry_point

_COMPILE_OPTIONS: frozendict[str, Any] = frozendict(
    # These flags let loops vectorise but, unlike full fastmath, keep NaN and infinity meaningful.
    fastmath={"contract", "reassoc", "nsz", "arcp"},
    error_model="numpy",
    no_cfunc_wrapper=True,
    no_cpython_wrapper=True,
    no_rewrites=True,
)
# Kernels have no closures and no `with` blocks.
_UNUSED_PASSES = (untyped_passes.InlineClosureLikes, untyped_passes.WithLifting)
_NUMBA_SYMBOL_PREFIXES = ("numba", "NRT_", "Py", "_Py", "_ZN")
_ADDRESS_PREFIX = "numba.dynamic.globals"  # of a Python object, such as a large global array


def compile_object(
    kernel: CompiledFunction,
    signature: tuple[ArgumentDescriptor, ...],
    symbol: str,
    target_machine: llvm.TargetMachine,
) -> bytes:
    """Return an object file that defines `symbol`, the kernel's entry point for `signature`."""
    with global_compiler_lock:
        dispatcher = _get_dispatcher(kernel)
        argument_types = tuple(map(convert_descriptor, signature))
        dispatcher.compile(argument_types)
        result: Any = dispatcher.overloads[argument_types]
        module = llvm.parse_assembly(str(emit_entry_point(result, symbol)))
        module.link_in(llvm.parse_assembly(intrinsics.REFERENCE_COUNTING_IR))
        for library in _list_libraries(result.library):
            module.link_in(library._get_module_for_linking(), preserve=True)
        # Otherwise LLVM optimises the kernel, inlines it, and then optimises it again.
        module.get_function(result.fndesc.mangled_name).add_function_attribute("alwaysinline")
        for value in (*module.functions, *module.global_variables):
            # An internal address would be folded into the code, where the check cannot find it.
            if not (value.is_declaration or value.name.startswith((symbol, _ADDRESS_PREFIX))):
                value.linkage = "internal"
        _optimize_module(module, target_machine)
        _check_self_contained(module, kernel.function.__name__)
        return bytes(target_machine.emit_object(module))


def _list_libraries(root: CodeLibrary) -> list[Any]:
    """Return the libraries that `root` needs, callers first, without Numba's runtime."""
    libraries = [root]
    for library in libraries:
        if isinstance(library, _IRLibrary):  # Numba's own libraries are linked already
            callees = dict.fromkeys(library._linking_libraries)
            libraries += [each for each in callees if each not in (*libraries, rtsys.library)]
    return libraries


def _optimize_module(module: llvm.ModuleRef, target_machine: llvm.TargetMachine) -> None:
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.slp_vectorization = True, False
    pass_builder = llvm.create_pass_builder(target_machine, options)
    pass_builder.getModulePassManager().run(module, pass_builder)


def _check_self_contained(module: llvm.ModuleRef, kernel_name: str) -> None:
    """Reject code that would crash in another process, which has only the C library's symbols."""
    for value in (*module.functions, *module.global_variables):
        is_external = value.is_declaration and value.name.startswith(_NUMBA_SYMBOL_PREFIXES)
        if is_external or value.name.startswith(_ADDRESS_PREFIX):
            raise TypeError(f"The kernel {kernel_name} needs {value.name} from Numba's runtime.")


@cache
def _get_dispatcher(definition: CompiledFunction) -> Dispatcher:
    options: dict[str, Any] = {"forceinline": True, "_nrt": False} if definition.is_inline else {}
    decorate = numba.njit(pipeline_class=_IRCompiler, **_COMPILE_OPTIONS, **options)
    return decorate(definition.function)


@typeof_impl.register(CompiledFunction)
def _get_function_type(definition: CompiledFunction, context: object) -> numba.types.Type:
    return numba.typeof(_get_dispatcher(definition))


@typeof_impl.register(Intrinsic)
def _get_intrinsic_type(operation: Intrinsic, context: object) -> numba.types.Type:
    return cpu_target.typing_context.resolve_value_type(_INTRINSICS[f"define_{operation.name}"])


_INTRINSICS = frozendict(
    (name, intrinsic(definition))
    for name, definition in vars(intrinsics).items()
    if name.startswith("define_")
)


class _IRLibrary(JITCodeLibrary):
    """LLVM IR that is not yet linked, optimised or compiled to machine code."""

    def add_ir_module(self, module: ir.Module) -> None:
        self._final_module.link_in(llvm.parse_assembly(str(module)))

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> llvm.ModuleRef:
        return self._final_module


class _IRCompiler(Compiler):
    """Numba's pipeline, ending in an `_IRLibrary`."""

    def define_pipelines(self) -> list[PassManager]:
        state = self.state
        state.library = _IRLibrary(state.targetctx.codegen(), state.func_id.func_qualname)
        # Numba never calls the executable. It needs a distinct built-in function, as a key.
        state.targetctx = state.targetctx.subtarget(get_executable=lambda *_: object().__sizeof__)
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in _UNUSED_PASSES]
        return [pipeline]
