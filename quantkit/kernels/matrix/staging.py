"""Copies a band of input rows into scratch memory, padded, and in the type that the CPU multiplies.

Every copy writes whole registers, and so runs past its end. Copies go in rising order, which mends that.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, inlined
from quantkit.jit.control import Index, loop, unpacked
from quantkit.jit.target import REGISTER_BYTES


@intrinsic
def _copy(_: Any, staged: Any, to: Any, source: Any, start: Any, count: Any, flip: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        staged, to, source, start, count, flip = unpacked(context, builder, signature, arguments)

        def copy(first: Index | int, last: Index, lanes: int) -> None:
            with loop(first, last, lanes) as at:
                bits = (source + start + at).load(lanes) ^ flip.in_lanes(source.dtype.name, lanes)
                (staged + to + at).store(bits.astype(staged.dtype))

        # Whole registers as far as the input has them, and its last few elements one at a time.
        lanes = REGISTER_BYTES // staged.dtype.itemsize
        in_registers = count.at_most((source.size - start) // lanes * lanes)
        copy(0, in_registers, lanes)
        copy(in_registers, count, 1)

    return types.void(staged, INTEGER, source, INTEGER, INTEGER, INTEGER), emit


@intrinsic
def _fill(_: Any, staged: Any, to: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        staged, to, count, value = unpacked(context, builder, signature, arguments)
        lanes = REGISTER_BYTES // staged.dtype.itemsize
        with loop(0, count, lanes) as at:
            (staged + to + at).store(value.in_lanes(staged.dtype.name, lanes))

    return types.void(staged, INTEGER, INTEGER, INTEGER), emit


@inlined
def stage_band(staged: Any, source: Any, image: int, top: int, rows: int, g: Any) -> None:
    """Stages `rows` rows of an image, from row `top`, which is negative in the padding."""
    row_size, staged_size = g.width * g.channels, g.planes * g.plane_width * g.channels
    start = (image * g.height + top) * row_size
    if g.planes == 1 and g.pad_left == 0 and staged_size == row_size and 0 <= top <= g.height - rows:
        _copy(staged, 0, source, start, rows * row_size, g.flip)
        return
    to = 0
    for y in range(top, top + rows):
        if not 0 <= y < g.height:
            _fill(staged, to, staged_size, g.padding)
        elif g.planes == 1:
            left = min(g.pad_left * g.channels, staged_size)
            inside = min(row_size, staged_size - left)
            _fill(staged, to, left, g.padding)
            _copy(staged, to + left, source, start, inside, g.flip)
            _fill(staged, to + left + inside, staged_size - left - inside, g.padding)
        else:
            at = to
            for plane in range(g.planes):
                for column in range(g.plane_width):
                    x = column * g.planes + plane - g.pad_left
                    if 0 <= x < g.width:
                        _copy(staged, at, source, start + x * g.channels, g.channels, g.flip)
                    else:
                        _fill(staged, at, g.channels, g.padding)
                    at += g.channels
        to, start = to + staged_size, start + row_size
