"""A kernel's two entry points, in LLVM IR: one for CPython, and the direct one that it calls.

A call through ctypes costs more than converting a small array. The CPython entry uses only the stable ABI,
and the buffer protocol refuses arrays that are strided or wrongly read-only.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils

from quantkit.jit.control import Code
from quantkit.jit.target import ieee_float_mode

_POINTER, _SIZE, _INT, _LONG = cgutils.voidptr_t, cgutils.intp_t, ir.IntType(32), ir.IntType(64)
_VOID = ir.VoidType()
# Py_buffer: the data, its owner and its size in bytes, then fields that a simple request leaves unused.
_BUFFER = ir.LiteralStructType([_POINTER, _POINTER, _SIZE, ir.ArrayType(_LONG, 8)])
#: Takes the arguments as 64-bit words, a buffer as its address and its size in bytes, and a place for the
#: result. Returns whether the kernel raised, as a failed bounds check does.
DIRECT_ENTRY = ir.FunctionType(_INT, [_LONG.as_pointer(), _LONG.as_pointer()])
#: Emits the call of a kernel, from a builder and the words of its arguments. Gives the result, and whether
#: the kernel raised.
Body: TypeAlias = Callable[[Any, Iterator[Any]], tuple[Any, Any]]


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


def call_compiled(compiled: Any, builder: Any, words: Iterator[Any]) -> tuple[Any, Any]:
    """The `Body` of a kernel that Numba has compiled."""
    context, signature = compiled.target_context, compiled.signature
    arguments = [_from_words(context, builder, kind, words) for kind in signature.args]
    kernel = context.declare_function(builder.module, compiled.fndesc)
    status, result = context.call_conv.call_function(
        builder, kernel, signature.return_type, signature.args, arguments
    )
    return result, status.is_error


def call_emitted(
    context: Any, emit: Callable[..., None], kinds: Sequence[Any], builder: Any, words: Iterator[Any]
) -> tuple[Any, Any]:
    """The `Body` of an `Emitted` kernel. Numba's calling convention lets a bounds check raise."""
    given = list(islice(words, _word_count(kinds)))
    convention, word_types = context.call_conv, [types.int64] * len(given)
    function = ir.Function(builder.module, convention.get_function_type(types.int64, word_types), "emitted")
    code = Code(context, ir.IRBuilder(function.append_basic_block()))
    own_words = iter(convention.get_arguments(function))
    emit(code, *(code.argument(kind, own_words) for kind in kinds))
    if not code.builder.block.is_terminated:
        code.leave(0)
    status, result = convention.call_function(builder, function, types.int64, word_types, given)
    return result, status.is_error


def _word_count(kinds: Iterable[Any]) -> int:
    return sum(
        _word_count(kind) if isinstance(kind, types.BaseTuple) else 2 if isinstance(kind, types.Array) else 1
        for kind in kinds
    )


def _direct_entry(module: Any, body: Body, symbol: str) -> Any:
    inner, outer = (ir.Function(module, DIRECT_ENTRY, name) for name in (f"body_of_{symbol}", symbol))
    inner.attributes.add("noinline")
    builder = ir.IRBuilder(inner.append_basic_block())
    words = (builder.load(builder.gep(inner.args[0], [_SIZE(index)])) for index in count())
    result, raised = body(builder, words)
    builder.store(result, inner.args[1])
    builder.ret(builder.zext(raised, _INT))

    builder = ir.IRBuilder(outer.append_basic_block())
    with ieee_float_mode(builder):
        status = builder.call(inner, outer.args)
    builder.ret(status)
    return outer


def add_entries(module: Any, body: Body, kinds: Sequence[Any], symbol: str) -> None:
    """Adds `symbol`, a METH_FASTCALL function that runs a kernel without the GIL, and `symbol_direct`.

    `kinds` are the Numba types of the kernel's arguments.
    """
    direct, entry = _direct_entry(module, body, f"{symbol}_direct"), _PythonEntry(module, symbol)
    builder = entry.builder
    words = [word for kind in kinds for word in entry.take(kind)]
    block, result = cgutils.alloca_once(builder, _LONG, len(words)), cgutils.alloca_once(builder, _LONG)
    for index, word in enumerate(words):
        builder.store(word, builder.gep(block, [_SIZE(index)]))
    thread = entry.call("PyEval_SaveThread", _POINTER)
    raised = builder.call(direct, [block, result])
    entry.call("PyEval_RestoreThread", _VOID, thread)
    entry.fail_if(cgutils.is_not_null(builder, raised), is_reported=False)
    entry.leave(entry.call("PyLong_FromLongLong", _POINTER, builder.load(result)))
