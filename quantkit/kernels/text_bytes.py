"""Bytes of text, several at a time. Every access obeys NUMBA_BOUNDSCHECK."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.kernels.compiler import INTEGER, inlined
from quantkit.kernels.lanes import Lanes

WINDOW = 32
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)


@inlined
def item(array: Any, index: int) -> Any:
    """`array[index]` without the test for a negative index."""
    return array[np.uint64(index)]


def _pointer(context: Any, builder: Any, kind: Any, text: Any, at: Any, element: Any) -> Any:
    array = context.make_array(kind)(context, builder, text)
    if context.enable_boundscheck:
        size = element.count if isinstance(element, ir.VectorType) else element.width // 8
        for index in at, builder.add(at, at.type(size - 1)):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), element.as_pointer())


def _digit_values(context: Any, builder: Any, kind: Any, text: Any, at: Any) -> Lanes:
    pointer = _pointer(context, builder, kind, text, at, ir.VectorType(_BYTE, WINDOW))
    return Lanes(builder, builder.load(pointer, align=1), "uint8") - ord("0")


@intrinsic
def store_word(_: Any, text: Any, at: Any, word: Any) -> Any:
    """Write the eight bytes of `word`, lowest first."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, text, *arguments[:2], _WORD), align=1)

    return types.void(text, INTEGER, INTEGER), emit


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """How many of the lowest bits are 0. Some bit must be 1."""
    return INTEGER(INTEGER), lambda _, builder, __, arguments: builder.cttz(arguments[0], cgutils.true_bit)


@intrinsic
def leading_zeros(_: Any, word: Any) -> Any:
    """How many of the highest bits are 0; 64 if all are."""
    return INTEGER(INTEGER), lambda _, builder, __, arguments: builder.ctlz(arguments[0], cgutils.false_bit)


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
