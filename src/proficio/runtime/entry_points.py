"""The C function through which Python calls a kernel.

It receives numbers by value and other arguments as Python objects. It reads arrays and tuples by
their C layout, which needs no GIL. It returns the kernel's integer, 0 for None, or a failure code.
"""

from typing import Any, cast

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.base import BaseContext

from proficio.runtime.definitions import ALLOCATION_FAILURE, RAISED_EXCEPTION, ArgumentDescriptor

_SCALAR_TYPES: frozendict[ArgumentDescriptor, Any] = frozendict(
    {bool: types.boolean, int: types.int64, float: types.float64}
)
_POINTER = cgutils.voidptr_t
_LENGTHS = cgutils.intp_t.as_pointer()
# The fields of NumPy's PyArrayObject that follow the object header: data, nd, dimensions, strides.
_ARRAY_FIELDS = ir.LiteralStructType([_POINTER, cgutils.int32_t, _LENGTHS, _LENGTHS])


def convert_descriptor(descriptor: ArgumentDescriptor) -> types.Type:
    """Return the Numba type of an argument."""
    match descriptor:
        case (type() as tuple_type, *fields):
            return types.BaseTuple.from_types([*map(convert_descriptor, fields)], tuple_type)
        case (dtype, dimension_count, is_contiguous):
            return types.Array(from_dtype(dtype), dimension_count, "C" if is_contiguous else "A")
    return _SCALAR_TYPES[descriptor]


def emit_entry_point(kernel: Any, symbol: str) -> ir.Module:
    """Return a module that defines the entry point `symbol`, which calls a `CompileResult`."""
    context, signature = kernel.target_context, kernel.signature
    module = context.create_module(symbol)
    parameters = [
        context.get_data_type(each) if each in _SCALAR_TYPES.values() else _POINTER
        for each in signature.args
    ]
    function = ir.Function(module, ir.FunctionType(ir.IntType(64), parameters), symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    arguments = [
        _emit_argument(context, builder, value, value_type)
        for value, value_type in zip(function.args, signature.args, strict=True)
    ]
    callee = context.declare_function(module, kernel.fndesc)
    status, value = context.call_conv.call_function(
        builder, callee, signature.return_type, signature.args, arguments
    )
    if signature.return_type == types.none:
        value = context.get_constant(types.int64, 0)
    elif isinstance(signature.return_type, types.Integer):
        value = context.cast(builder, value, signature.return_type, types.int64)
    else:
        raise TypeError(f"A kernel returns None or an integer, not {signature.return_type}.")
    failure = builder.select(
        status.is_python_exc, value.type(ALLOCATION_FAILURE), value.type(RAISED_EXCEPTION)
    )
    builder.ret(builder.select(status.is_error, failure, value))
    return module


def _emit_argument(
    context: BaseContext, builder: ir.IRBuilder, value: ir.Value, value_type: types.Type
) -> ir.Value:
    if isinstance(value_type, types.BaseTuple):
        items = cgutils.pointer_add(builder, value, tuple.__basicsize__, _POINTER.as_pointer())
        fields = [
            _emit_argument(context, builder, _emit_element(builder, items, index), field_type)
            for index, field_type in enumerate(cast("Any", value_type))
        ]
        return context.make_tuple(builder, value_type, fields)
    if not isinstance(value_type, types.Array):
        return context.data_model_manager[value_type].from_data(builder, value)
    fields = builder.load(
        cgutils.pointer_add(builder, value, object.__basicsize__, _ARRAY_FIELDS.as_pointer())
    )
    data, _, shape, strides = cgutils.unpack_tuple(builder, fields, len(_ARRAY_FIELDS))
    array = context.make_array(value_type)(context, builder)
    context.populate_array(
        array,
        data=builder.bitcast(data, array.data.type),
        shape=[_emit_element(builder, shape, axis) for axis in range(value_type.ndim)],
        strides=[_emit_element(builder, strides, axis) for axis in range(value_type.ndim)],
        itemsize=context.get_abi_sizeof(context.get_data_type(value_type.dtype)),
        meminfo=None,
    )
    return array._getvalue()


def _emit_element(builder: ir.IRBuilder, pointer: ir.Value, index: int) -> ir.Value:
    return builder.load(cgutils.gep(builder, pointer, index))
