"""Converts 32 plain decimals at once, such as "7", "-12.5" or "1.5e-03".

The tokens are lined up at their ends and transposed, so that one vector holds the last byte of each,
the next vector the byte before, and so on. Every step then works on all of them, with no branch.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER
from quantkit.jit.lanes import Lanes, join
from quantkit.kernels.text.byte_access import load_lanes, pointer_to
from quantkit.kernels.text.report import GROUP

DOUBT = 2.0**-49  # twice the most that the roundings in a float64 estimate can add up to
_ROW = 16
_INT64 = ir.IntType(64)


def _transposed(rows: list[Lanes]) -> list[Lanes]:
    """GROUP rows of 16 bytes as 16 columns, by shuffles that stay within 128 bits."""
    vectors = [join([rows[index], rows[index + _ROW]]) for index in range(_ROW)]
    halves = [
        [base + half + index // 2 + GROUP * (index % 2) for base in (0, _ROW) for index in range(_ROW)]
        for half in (0, _ROW // 2)
    ]
    for _ in range(4):
        pairs = zip(vectors[: _ROW // 2], vectors[_ROW // 2 :], strict=True)
        vectors = [first.pick(half, second) for first, second in pairs for half in halves]
    return vectors


def _mantissa(digits: list[Lanes]) -> Lanes:
    """The float64 of digits given from the lowest up. It is exact to 15 digits."""
    for dtype, factor in ("uint8", 10), ("uint16", 100), ("int32", 10_000):
        wide = [part.astype(dtype) for part in digits]
        digits = [low + high * factor for low, high in zip(wide[::2], wide[1::2], strict=True)]
    total = digits[-1].astype("float64")
    for part in digits[-2::-1]:
        total = total * 1e8 + part.astype("float64")
    return total


def _powers_of_ten(context: Any, builder: Any, exponents: Lanes) -> Lanes:
    table = np.array([float(f"1e{exponent}") for exponent in np.arange(256, dtype=np.uint8).view(np.int8)])
    kind = types.Array(types.float64, 1, "C")
    data = context.make_array(kind)(context, builder, context.make_constant_array(builder, kind, table)).data
    powers = exponents.vector_type("float64")(None)
    for lane in map(cgutils.int32_t, range(GROUP)):
        exponent = builder.zext(builder.extract_element(exponents.value, lane), _INT64)
        powers = builder.insert_element(powers, builder.load(builder.gep(data, [exponent])), lane)
    return Lanes(builder, powers, "float64")


def _without_exponents(columns: list[Lanes], lengths: Lanes) -> tuple[list[Lanes], Lanes, Lanes]:
    """The columns and lengths without an ending such as "e-05", the form that C prints, and its value."""
    ones, tens, sign, letter = columns[0] - ord("0"), columns[1] - ord("0"), columns[2], columns[3]
    is_negative = sign.equals(ord("-"))
    has_one = (
        (letter | 0x20).equals(ord("e")) & (is_negative | sign.equals(ord("+"))) & (ones < 10) & (tens < 10)
    )
    size = (tens * 10 + ones).view("int8")
    moved = [has_one.select(left, own) for own, left in zip(columns, columns[4:], strict=False)]
    return moved, has_one.select(lengths - 4, lengths), has_one.select(is_negative.select(-size, size), 0)


def _read(columns: list[Lanes], lengths: Lanes) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """The mantissa and its decimals, and whether each token is negative, has a point, and is plain."""
    digit_count = after_point = lengths.like(0)
    negative = has_point = lengths < 0
    values, is_past_point = [], []
    for place, column in enumerate(columns):
        byte = (lengths > place).select(column, 0)
        is_digit = byte - ord("0") < 10
        has_point |= byte.equals(ord("."))
        negative |= byte.equals(ord("-")) & lengths.equals(place + 1)
        digit_count += is_digit.astype("int8")
        after_point += has_point.astype("int8")
        values.append(is_digit.select(byte - ord("0"), 0))
        is_past_point.append(has_point)
    # From the point on, each digit comes from one column further left.
    neighbours = zip(is_past_point, values, [*values[1:], values[0].like(0)], strict=True)
    mantissa = _mantissa([past.select(left, own) for past, own, left in neighbours])
    is_plain = (digit_count + has_point.astype("int8") + negative.astype("int8")).equals(lengths)
    decimals = has_point.select(len(columns) - after_point, 0)
    return mantissa, decimals, negative, has_point, is_plain & (digit_count > 0)


def group_converter(codes: bool, long_numbers: bool) -> Any:
    """An intrinsic for the GROUP tokens whose starts and ends alternate in `edges` from `first`.

    It fills `out` from `count`, and returns two masks: the tokens whose value cannot be trusted, such as
    the very long, and those with a point or an exponent.
    """
    width = 28 if long_numbers else 16  # bytes: enough for a float64 in full and an exponent, or for %f

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        text, edges, first, out, count, low, high = arguments
        text_kind, edges_kind, _, out_kind = signature.args[:4]
        places = load_lanes(context, builder, edges_kind, edges, first, 2 * GROUP)
        starts, ends = (places.pick(range(side, 2 * GROUP, 2)) for side in (0, 1))
        data = context.make_array(edges_kind)(context, builder, edges).data
        end_pointers = [builder.gep(data, [builder.add(first, _INT64(2 * row + 1))]) for row in range(GROUP)]
        row_ends = [builder.sext(builder.load(pointer), _INT64) for pointer in end_pointers]
        columns: list[Lanes] = []
        for back in range(_ROW, width + _ROW, _ROW):
            rows = [
                load_lanes(context, builder, text_kind, text, builder.sub(end, _INT64(back)), _ROW)
                for end in row_ends
            ]
            columns += _transposed(rows)[::-1]
        lengths = (ends - starts).at_most(127).astype("int8")
        columns, shortened, exponents = (
            _without_exponents(columns[:width], lengths)
            if long_numbers
            else (columns, lengths, lengths.like(0))
        )
        mantissa, decimals, negative, has_point, sure = _read(columns, shortened)
        estimate = mantissa / _powers_of_ten(context, builder, decimals - exponents)
        not_integer = has_point | (shortened < lengths)
        if codes:
            # Within 15 digits, a fraction cannot round to a whole number.
            whole = estimate.at_most(2**31 - 1).astype("int32")
            sure &= whole.astype("float64").equals(estimate) & (mantissa < 1e15)
            value = negative.select(-whole, whole).astype("int64")
            lowest, highest = (Lanes.splat(builder, limit, "int64", GROUP) for limit in (low, high))
            sure &= (value >= lowest) & (highest >= value)
        else:
            value = (estimate * (1 - DOUBT)).astype("float32")
            sure &= value.equals((estimate * (1 + DOUBT)).astype("float32"))
            value = negative.select(-value, value)
        builder.store(
            value.value, pointer_to(context, builder, out_kind, out, count, value.value.type), align=1
        )
        masks = [
            builder.bitcast(mask, ir.IntType(GROUP)) for mask in (builder.not_(sure.value), not_integer.value)
        ]
        return context.make_tuple(
            builder, signature.return_type, [builder.zext(mask, _INT64) for mask in masks]
        )

    @intrinsic
    def convert(_: Any, text: Any, edges: Any, first: Any, out: Any, count: Any, low: Any, high: Any) -> Any:
        return types.UniTuple(INTEGER, 2)(text, edges, INTEGER, out, INTEGER, INTEGER, INTEGER), emit

    return convert
