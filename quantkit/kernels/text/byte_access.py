"""Bytes of text, several at a time. Every access obeys NUMBA_BOUNDSCHECK."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, inlined
from quantkit.jit.lanes import Lanes

WINDOW = 32
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


@inlined
def item(array: Any, index: int) -> Any:
    """`array[index]` without the test for a negative index."""
    return array[np.uint64(index)]


def pointer_to(context: Any, builder: Any, kind: Any, array: Any, at: Any, vector: Any) -> Any:
    """A pointer to `vector`, an LLVM vector of the array's elements, from index `at`."""
    fields = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in at, builder.add(at, at.type(vector.count - 1)):
            cgutils.do_boundscheck(context, builder, index, fields.nitems)
    return builder.bitcast(builder.gep(fields.data, [at]), vector.as_pointer())


def load_lanes(context: Any, builder: Any, kind: Any, array: Any, at: Any, count: int) -> Lanes:
    vector = ir.VectorType(context.get_data_type(kind.dtype), count)
    pointer = pointer_to(context, builder, kind, array, at, vector)
    return Lanes(builder, builder.load(pointer, align=1), kind.dtype.name)


def _digit_values(context: Any, builder: Any, kind: Any, text: Any, at: Any) -> Lanes:
    return load_lanes(context, builder, kind, text, at, WINDOW) - ord("0")


@intrinsic
def store_word(_: Any, text: Any, at: Any, word: Any) -> Any:
    """Write the eight bytes of `word`, lowest first."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        eight = builder.bitcast(arguments[2], ir.VectorType(_BYTE, 8))
        builder.store(
            eight, pointer_to(context, builder, text, arguments[0], arguments[1], eight.type), align=1
        )

    return types.void(text, INTEGER, INTEGER), emit


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """How many of the lowest bits are 0; 64 if all are."""
    return INTEGER(INTEGER), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.false_bit)


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    """How many of the highest bits are 0; 64 if all are."""
    return INTEGER(INTEGER), lambda _, builder, __, arguments: builder.ctlz(arguments[0], cgutils.false_bit)


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    return INTEGER(INTEGER), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


@intrinsic
def nearest_integer(_: Any, value: Any) -> Any:
    """Rounds half to even, in one instruction where `int(np.rint(value))` takes two."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_WORD, [ir.DoubleType()])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.llrint.i64.f64"), arguments
        )

    return INTEGER(types.float64), emit


@intrinsic
def find_all(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """Bit i is 1 if byte `at + i` equals `byte`, for 64 bytes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wanted = Lanes.splat(builder, builder.trunc(arguments[2], _BYTE), "uint8", 64)
        return builder.bitcast(
            load_lanes(context, builder, text, arguments[0], arguments[1], 64).equals(wanted).value, _WORD
        )

    return INTEGER(text, INTEGER, INTEGER), emit


@intrinsic
def non_digits(_: Any, text: Any, at: Any) -> Any:
    """Bit i is 0 if byte `at + i` is a digit and i < WINDOW."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_digit = _digit_values(context, builder, text, *arguments) < 10
        return builder.not_(builder.zext(builder.bitcast(is_digit.value, ir.IntType(WINDOW)), _WORD))

    return INTEGER(text, INTEGER), emit


@intrinsic
def digit_groups(_: Any, text: Any, end: Any, count: Any, after_mark: Any) -> Any:
    """The `count` digits before `end`, as four numbers of eight digits, the highest first.

    One byte, the decimal mark, is passed over if more than `after_mark` digits are asked for.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, end, count, after_mark = arguments
        from_end = Lanes(builder, ir.VectorType(_BYTE, WINDOW)(list(range(WINDOW))[::-1]), "int8")

        def last(number: Any) -> Lanes:
            return from_end < Lanes.splat(builder, builder.trunc(number, _BYTE), "int8", WINDOW)

        def regrouped(lanes: Lanes, bits: int) -> Lanes:
            kind = ir.VectorType(ir.IntType(bits), 8 * WINDOW // bits)
            return Lanes(builder, builder.bitcast(lanes.value, kind), f"uint{bits}")

        after, before = (
            _digit_values(context, builder, text, array, builder.sub(end, _WORD(back)))
            for back in (WINDOW, WINDOW + 1)
        )
        digits = last(count).select(last(after_mark).select(after, before), 0)
        # Each step joins neighbours: the lower half of a lane holds the higher digits.
        twos = regrouped(digits, 16) * (10 << 8 | 1) >> 8
        fours = regrouped(regrouped(twos, 32) * (100 << 16 | 1) >> 16, 64)
        eights = (fours & 0xFFFFFFFF) * 10_000 + (fours >> 32)
        groups = [builder.extract_element(eights.value, cgutils.int32_t(index)) for index in range(4)]
        return context.make_tuple(builder, signature.return_type, groups)

    return types.UniTuple(INTEGER, 4)(text, INTEGER, INTEGER, INTEGER), emit
