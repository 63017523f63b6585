"""The LLVM IR of the operations in `simd.py` and `allocation.py`.

Each `define_*` function follows Numba's protocol for intrinsics: it receives the argument types,
and returns the signature and a `codegen` function that emits LLVM IR for the argument values.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.cpu import CPUContext
from numba.core.registry import cpu_target
from numba.core.typing import Signature
from numba.core.typing.templates import AbstractTemplate, Registry
from numba.extending import lower_builtin, models, register_model

from proficio.runtime.simd import LANE_COUNT

type Values = Sequence[ir.Value]
type _Codegen = Callable[[CPUContext, ir.IRBuilder, Signature, Values], ir.Value]
type Definition = tuple[Signature, _Codegen]

_ALIGNMENT_BYTES = 64

# Numba calls these functions when it copies and drops an array. The block is null for a kernel's
# arguments. Otherwise it is from `allocate`, belongs to one thread, and starts with its count.
REFERENCE_COUNTING_IR = """
declare void @free(ptr)

define void @NRT_incref(ptr %block) alwaysinline {
    call void @add_references(ptr %block, i64 1)
    ret void
}

define void @NRT_decref(ptr %block) alwaysinline {
    call void @add_references(ptr %block, i64 -1)
    ret void
}

define void @add_references(ptr %block, i64 %change) alwaysinline {
    %is_argument = icmp eq ptr %block, null
    br i1 %is_argument, label %done, label %update
update:
    %old_count = load i64, ptr %block
    %count = add i64 %old_count, %change
    store i64 %count, ptr %block
    %is_unused = icmp eq i64 %count, 0
    br i1 %is_unused, label %release, label %done
release:
    call void @free(ptr %block)
    br label %done
done:
    ret void
}
"""


class VectorType(types.Type):
    """The Numba type of `LANE_COUNT` floats, unsigned integers or booleans."""

    def __init__(self, element: types.Type) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


_FLOAT_VECTOR = VectorType(types.float64)
_UINT_VECTOR = VectorType(types.uint64)
_BOOL_VECTOR = VectorType(types.boolean)
_INT32 = ir.IntType(32)
_OPERATOR_TYPES = Registry()


def _make_ir_vector(element: ir.Type) -> ir.VectorType:
    return ir.VectorType(element, LANE_COUNT)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: VectorType) -> None:
        element = manager.lookup(vector_type.element).get_value_type()
        super().__init__(manager, vector_type, _make_ir_vector(element))


def _emit_broadcast(
    context: CPUContext,
    builder: ir.IRBuilder,
    value: ir.Value,
    value_type: types.Type,
    vector_type: VectorType,
) -> ir.Value:
    """Return `value` if it is a vector, or else a vector with that scalar in every lane."""
    if isinstance(value_type, VectorType):
        return value
    scalar = context.cast(builder, value, value_type, vector_type.element)
    undefined = ir.Constant(_make_ir_vector(scalar.type), ir.Undefined)
    first_lane = builder.insert_element(undefined, scalar, _INT32(0))
    return builder.shuffle_vector(first_lane, undefined, ir.Constant(_make_ir_vector(_INT32), None))


def _emit_integers(
    context: CPUContext, builder: ir.IRBuilder, values: ir.Value, tuple_type: Any
) -> list[ir.Value]:
    """Return the elements of a tuple as pointer-sized integers."""
    return [
        context.cast(builder, value, value_type, types.intp)
        for value, value_type in zip(cgutils.unpack_tuple(builder, values), tuple_type, strict=True)
    ]


def _emit_pointer(
    context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
) -> ir.Value:
    """Return a pointer to `array[indices]`, for a call that ends in `array, *indices`."""
    (array_type, index_types), (array, index_tuple) = signature.args[-2:], arguments[-2:]
    if array_type.layout != "C":
        raise TypeError(f"A SIMD operation needs a C-contiguous array, not {array_type}.")
    indices = _emit_integers(context, builder, index_tuple, index_types)
    # A third of the instructions that `cgutils.get_item_pointer` emits, which shortens compilation.
    model = context.data_model_manager[array_type]
    offset = indices[0] if indices else cgutils.intp_t(0)
    for axis in range(1, array_type.ndim):
        length = builder.extract_value(array, [model.get_field_position("shape"), axis])
        offset = builder.mul(offset, length)
        if axis < len(indices):
            offset = builder.add(offset, indices[axis])
    return builder.gep(model.get(builder, array, "data"), [offset])


def _emit_widening(builder: ir.IRBuilder, vector: ir.Value, dtype: types.Type) -> ir.Value:
    """Convert a vector of array elements to the representation that arithmetic uses."""
    if dtype == types.float32:
        return builder.fpext(vector, _make_ir_vector(ir.DoubleType()))
    if dtype == types.boolean:
        return builder.icmp_unsigned("!=", vector, ir.Constant(vector.type, None))
    return vector


def _get_vector_type(dtype: types.Type) -> VectorType:
    return _FLOAT_VECTOR if isinstance(dtype, types.Float) else VectorType(dtype)


def _register_operator(
    *functions: Callable[..., object], floats: str = "", integers: str = "", comparison: str = ""
) -> None:
    """Implement binary operators by the named `IRBuilder` methods, or by a `comparison` symbol."""

    class OperatorTemplate(AbstractTemplate):
        def generic(self, operands: Sequence[types.Type], keywords: object) -> Signature | None:
            for operand in operands:
                if isinstance(operand, VectorType):
                    return (_BOOL_VECTOR if comparison else operand)(*operands)
            return None

    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        vector_type = next(operand for operand in signature.args if isinstance(operand, VectorType))
        left, right = (
            _emit_broadcast(context, builder, value, value_type, vector_type)
            for value, value_type in zip(arguments, signature.args, strict=True)
        )
        if comparison:
            return builder.fcmp_ordered(comparison, left, right)
        if vector_type == _FLOAT_VECTOR:
            # Only fused multiply-add is allowed, so vector sums keep the order of the source.
            return getattr(builder, floats)(left, right, flags=("contract",))
        return getattr(builder, integers)(left, right)

    for function in functions:
        _OPERATOR_TYPES.register_global(function)(OperatorTemplate)
        lower_builtin(function, VectorType, VectorType)(codegen)
        lower_builtin(function, VectorType, types.Number)(codegen)
        lower_builtin(function, types.Number, VectorType)(codegen)


_register_operator(operator.add, operator.iadd, floats="fadd", integers="add")
_register_operator(operator.sub, operator.isub, floats="fsub", integers="sub")
_register_operator(operator.mul, operator.imul, floats="fmul")
_register_operator(operator.truediv, operator.itruediv, floats="fdiv")
_register_operator(operator.and_, operator.iand, integers="and_")
_register_operator(operator.or_, operator.ior, integers="or_")
_register_operator(operator.xor, operator.ixor, integers="xor")
_register_operator(operator.lshift, integers="shl")
_register_operator(operator.rshift, integers="lshr")
_register_operator(operator.lt, comparison="<")
_register_operator(operator.gt, comparison=">")
# Installed now, these precede NumPy's templates, which raise an exception for each vector operand.
cpu_target.typing_context.install_registry(_OPERATOR_TYPES)


def define_load(typing_context: object, array: types.Array, *indices: types.Type) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pointer = _emit_pointer(context, builder, signature, arguments)
        ir_type = _make_ir_vector(context.get_data_type(array.dtype))
        vector = builder.load(builder.bitcast(pointer, ir_type.as_pointer()), align=1)
        return _emit_widening(builder, vector, array.dtype)

    return _get_vector_type(array.dtype)(array, types.StarArgTuple.from_types(indices)), codegen


def define_store(
    typing_context: object, value: types.Type, array: types.Array, *indices: types.Type
) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pointer = _emit_pointer(context, builder, signature, arguments)
        vector_type = _get_vector_type(array.dtype)
        vector = _emit_broadcast(context, builder, arguments[0], value, vector_type)
        if array.dtype == types.float32:
            vector = builder.fptrunc(vector, _make_ir_vector(ir.FloatType()))
        builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)
        return context.get_dummy_value()

    return types.none(value, array, types.StarArgTuple.from_types(indices)), codegen


def define_prefetch(typing_context: object, array: types.Array, *indices: types.Type) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        pointer = _emit_pointer(context, builder, signature, arguments)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[_INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        flags = map(_INT32, (0, 3, 1))  # for reading, into all cache levels, as data
        builder.call(function, [builder.bitcast(pointer, cgutils.voidptr_t), *flags])
        return context.get_dummy_value()

    return types.none(array, types.StarArgTuple.from_types(indices)), codegen


def define_where(
    typing_context: object, condition: VectorType, if_true: types.Type, if_false: types.Type
) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.select(
            arguments[0],
            _emit_broadcast(context, builder, arguments[1], if_true, _FLOAT_VECTOR),
            _emit_broadcast(context, builder, arguments[2], if_false, _FLOAT_VECTOR),
        )

    return _FLOAT_VECTOR(condition, if_true, if_false), codegen


def define_broadcast(typing_context: object, scalar: types.Type) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return _emit_broadcast(context, builder, arguments[0], scalar, _FLOAT_VECTOR)

    return _FLOAT_VECTOR(scalar), codegen


def define_any_lane(typing_context: object, condition: VectorType) -> Definition:
    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        bits = builder.bitcast(arguments[0], ir.IntType(LANE_COUNT))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), codegen


def define_reinterpret(typing_context: object, vector: VectorType) -> Definition:
    result_type = _UINT_VECTOR if vector == _FLOAT_VECTOR else _FLOAT_VECTOR

    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        return builder.bitcast(arguments[0], context.get_value_type(result_type))

    return result_type(vector), codegen


def _define_llvm_call(name: str, vector: VectorType) -> Definition:
    """Define a call of LLVM's elementwise function `name` on a vector of floats."""

    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        function_type = ir.FunctionType(arguments[0].type, [arguments[0].type])
        symbol = f"llvm.{name}.v{LANE_COUNT}f64"
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, arguments)

    return _FLOAT_VECTOR(vector), codegen


def define_sqrt(typing_context: object, vector: VectorType) -> Definition:
    return _define_llvm_call("sqrt", vector)


def define_rint(typing_context: object, vector: VectorType) -> Definition:
    return _define_llvm_call("rint", vector)


def define_allocate(
    typing_context: object, dtype: types.NumberClass, *shape: types.Type
) -> Definition:
    array_type = types.Array(dtype.instance_type, len(shape), "C")

    def codegen(
        context: CPUContext, builder: ir.IRBuilder, signature: Signature, arguments: Values
    ) -> ir.Value:
        lengths = _emit_integers(context, builder, arguments[1], signature.args[1])
        item_size = cgutils.intp_t(array_type.dtype.bitwidth // 8)
        *strides, byte_count = accumulate(reversed(lengths), builder.mul, initial=item_size)
        # The block starts with its reference count. The data follow at an aligned address.
        function_type = ir.FunctionType(cgutils.voidptr_t, [cgutils.intp_t] * 2)
        calloc = cgutils.get_or_insert_function(builder.module, function_type, "calloc")
        block_size = builder.add(byte_count, cgutils.intp_t(_ALIGNMENT_BYTES))
        block = builder.call(calloc, [block_size, cgutils.intp_t(1)])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, block)):
            context.call_conv.return_exc(builder)  # the entry point reports ALLOCATION_FAILURE
        builder.store(cgutils.intp_t(1), builder.bitcast(block, cgutils.intp_t.as_pointer()))
        misalignment = builder.and_(
            builder.ptrtoint(block, cgutils.intp_t), cgutils.intp_t(_ALIGNMENT_BYTES - 1)
        )
        data = builder.gep(block, [builder.sub(cgutils.intp_t(_ALIGNMENT_BYTES), misalignment)])
        array = context.make_array(array_type)(context, builder)
        context.populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=lengths,
            strides=strides[::-1],
            itemsize=item_size,
            meminfo=block,
        )
        return array._getvalue()

    return array_type(dtype, types.StarArgTuple.from_types(shape)), codegen
