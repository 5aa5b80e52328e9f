"""The CPython entry point of a kernel, in LLVM IR.

A call through ctypes costs more than converting a small array. This entry uses only CPython's
stable ABI, and the buffer protocol refuses arrays that are strided or wrongly read-only.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

_POINTER, _SIZE, _INT, _LONG = cgutils.voidptr_t, cgutils.intp_t, ir.IntType(32), ir.IntType(64)
_VOID = ir.VoidType()
# Py_buffer: the data, its owner and its size in bytes, then fields that a simple request leaves unused.
_BUFFER = ir.LiteralStructType([_POINTER, _POINTER, _SIZE, ir.ArrayType(_LONG, 8)])


class _Entry:
    def __init__(self, context: Any, symbol: str) -> None:
        self.context = context
        self.module = context.create_module(symbol)
        function = ir.Function(
            self.module, ir.FunctionType(_POINTER, [_POINTER, _POINTER.as_pointer(), _SIZE]), symbol
        )
        self.builder = ir.IRBuilder(function.append_basic_block())
        _, self.objects, self.count = function.args
        self.taken = 0
        self.buffers: list[Any] = []

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)

    def leave(self, result: Any) -> None:
        for buffer in self.buffers:
            self.call("PyBuffer_Release", _VOID, buffer)
        self.builder.ret(result)

    def fail_if(self, condition: Any, *, is_reported: bool = True) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            if not is_reported:
                # Numba rebinds the PyExc_* symbols, so this must be a call that names no exception.
                self.call("PyErr_BadArgument", _INT)
            self.leave(_POINTER(None))

    def take(self, kind: Any) -> Any:
        """The next argument or arguments, as a value of the Numba type `kind`."""
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            return self.context.make_tuple(builder, kind, [self.take(member) for member in kind])
        self.fail_if(builder.icmp_signed("<=", self.count, _SIZE(self.taken)), is_reported=False)
        argument = builder.load(builder.gep(self.objects, [_SIZE(self.taken)]))
        self.taken += 1
        if isinstance(kind, types.Array):
            return self._array(kind, argument)
        if kind == types.float64:
            number = self.call("PyFloat_AsDouble", ir.DoubleType(), argument)
        else:
            number = self.call("PyLong_AsLongLong", _LONG, argument)
        self.fail_if(cgutils.is_not_null(builder, self.call("PyErr_Occurred", _POINTER)))
        return number

    def _array(self, kind: Any, argument: Any) -> Any:
        builder = self.builder
        buffer = cgutils.alloca_once(builder, _BUFFER)
        status = self.call("PyObject_GetBuffer", _INT, argument, buffer, _INT(int(kind.mutable)))
        self.fail_if(cgutils.is_not_null(builder, status))
        self.buffers.append(buffer)
        data, size = (builder.load(cgutils.gep_inbounds(builder, buffer, 0, field)) for field in (0, 2))
        array = self.context.make_array(kind)(self.context, builder)
        itemsize = _SIZE(kind.dtype.bitwidth // 8)
        self.context.populate_array(
            array,
            data=builder.bitcast(data, array.data.type),
            shape=[builder.udiv(size, itemsize)],
            strides=[itemsize],
            itemsize=itemsize,
            meminfo=None,
        )
        return array._getvalue()


def build_entry(compiled: Any, symbol: str) -> Any:
    """A module that defines `symbol`, a METH_FASTCALL function which runs `compiled` without the GIL."""
    context, signature = compiled.target_context, compiled.signature
    entry = _Entry(context, symbol)
    arguments = [entry.take(kind) for kind in signature.args]
    kernel = context.declare_function(entry.module, compiled.fndesc)
    thread = entry.call("PyEval_SaveThread", _POINTER)
    status, result = context.call_conv.call_function(
        entry.builder, kernel, signature.return_type, signature.args, arguments
    )
    entry.call("PyEval_RestoreThread", _VOID, thread)
    entry.fail_if(status.is_error, is_reported=False)  # such as a failed bounds check
    entry.leave(entry.call("PyLong_FromLongLong", _POINTER, result))
    return entry.module
