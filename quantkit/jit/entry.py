"""A kernel's two entry points, in LLVM IR: one for CPython, and the direct one that it calls.

A call through ctypes costs more than converting a small array. The CPython entry uses only the stable ABI,
and the buffer protocol refuses arrays that are strided or wrongly read-only.
"""

from collections.abc import Iterator
from itertools import count
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

_POINTER, _SIZE, _INT, _LONG = cgutils.voidptr_t, cgutils.intp_t, ir.IntType(32), ir.IntType(64)
_VOID = ir.VoidType()
# Py_buffer: the data, its owner and its size in bytes, then fields that a simple request leaves unused.
_BUFFER = ir.LiteralStructType([_POINTER, _POINTER, _SIZE, ir.ArrayType(_LONG, 8)])
#: Takes the arguments as 64-bit words, a buffer as its address and its size in bytes, and a place for the
#: result. Returns whether the kernel raised, as a failed bounds check does.
DIRECT_ENTRY = ir.FunctionType(_INT, [_LONG.as_pointer(), _LONG.as_pointer()])


class _PythonEntry:
    def __init__(self, module: Any, symbol: str) -> None:
        self.module = module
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

    def take(self, kind: Any) -> list[Any]:
        """The words of the next argument or arguments, which have the Numba type `kind`."""
        builder = self.builder
        if isinstance(kind, types.BaseTuple):
            return [word for member in kind for word in self.take(member)]
        self.fail_if(builder.icmp_signed("<=", self.count, _SIZE(self.taken)), is_reported=False)
        argument = builder.load(builder.gep(self.objects, [_SIZE(self.taken)]))
        self.taken += 1
        if isinstance(kind, types.Array):
            buffer = cgutils.alloca_once(builder, _BUFFER)
            status = self.call("PyObject_GetBuffer", _INT, argument, buffer, _INT(int(kind.mutable)))
            self.fail_if(cgutils.is_not_null(builder, status))
            self.buffers.append(buffer)
            data, size = (builder.load(cgutils.gep_inbounds(builder, buffer, 0, field)) for field in (0, 2))
            return [builder.ptrtoint(data, _LONG), size]
        if kind == types.float64:
            word = builder.bitcast(self.call("PyFloat_AsDouble", ir.DoubleType(), argument), _LONG)
        else:
            word = self.call("PyLong_AsLongLong", _LONG, argument)
        self.fail_if(cgutils.is_not_null(builder, self.call("PyErr_Occurred", _POINTER)))
        return [word]


def _from_words(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """A value of the Numba type `kind`, from as many words as it takes."""
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(
            builder, kind, [_from_words(context, builder, each, words) for each in kind]
        )
    if not isinstance(kind, types.Array):
        return builder.bitcast(next(words), context.get_value_type(kind))
    array, itemsize = context.make_array(kind)(context, builder), _SIZE(kind.dtype.bitwidth // 8)
    data = builder.inttoptr(next(words), array.data.type)
    shape = [builder.udiv(next(words), itemsize)]
    context.populate_array(array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None)
    return array._getvalue()


def _direct_entry(compiled: Any, module: Any, symbol: str) -> Any:
    context, signature = compiled.target_context, compiled.signature
    function = ir.Function(module, DIRECT_ENTRY, symbol)
    function.attributes.add("noinline")  # or the kernel's code would be there twice
    builder = ir.IRBuilder(function.append_basic_block())
    words = (builder.load(builder.gep(function.args[0], [_SIZE(index)])) for index in count())
    arguments = [_from_words(context, builder, kind, words) for kind in signature.args]
    kernel = context.declare_function(module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, kernel, signature.return_type, signature.args, arguments
    )
    builder.store(result, function.args[1])
    builder.ret(builder.zext(status.is_error, _INT))
    return function


def build_entry(compiled: Any, symbol: str) -> Any:
    """A module with `symbol`, a METH_FASTCALL function that runs `compiled` without the GIL, and its twin
    `symbol_direct`."""
    module = compiled.target_context.create_module(symbol)
    direct, entry = _direct_entry(compiled, module, f"{symbol}_direct"), _PythonEntry(module, symbol)
    builder = entry.builder
    words = [word for kind in compiled.signature.args for word in entry.take(kind)]
    block, result = cgutils.alloca_once(builder, _LONG, len(words)), cgutils.alloca_once(builder, _LONG)
    for index, word in enumerate(words):
        builder.store(word, builder.gep(block, [_SIZE(index)]))
    thread = entry.call("PyEval_SaveThread", _POINTER)
    raised = builder.call(direct, [block, result])
    entry.call("PyEval_RestoreThread", _VOID, thread)
    entry.fail_if(cgutils.is_not_null(builder, raised), is_reported=False)
    entry.leave(entry.call("PyLong_FromLongLong", _POINTER, builder.load(result)))
    return module
