"""The one loop behind every element-wise kernel: vectors, tails and broadcasting.

`rows.py` lays the output out as rows. Along a row each operand either streams or stays fixed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.jit import memory
from quantkit.jit.compiler import INTEGER, Kernel, inlined, reads, writes
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.elementwise.rows import Access

WIDE = REGISTER_BYTES  # one register of 8-bit codes
NARROW = REGISTER_BYTES // 4  # one register of float32
_WORTH_ALIGNING = 8 * WIDE


class Constants:
    """A kernel's 32-bit constants, read in order, each in every lane."""

    def __init__(self, builder: Any, data: Any, count: int) -> None:
        self._builder, self._data, self._count, self._taken = builder, data, count, 0

    def take(self, count: int, dtype: str = "int32") -> list[Lanes]:
        indices = range(self._taken, self._taken + count)
        self._taken += count
        pointers = [self._builder.gep(self._data, [cgutils.intp_t(index)]) for index in indices]
        return [memory.load_fixed(self._builder, each, "int32", self._count).view(dtype) for each in pointers]

    def bytes_at(self, indices: Lanes) -> Lanes:
        """The constants as a table of bytes, looked up in every lane."""
        return memory.gather_bytes(self._data, indices)


def _step(
    formula: Callable[..., Lanes], result: str, dtypes: Sequence[str], access: Access, count: int
) -> Any:
    """An intrinsic that applies `formula` to `count` elements, from `column` of the current row."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, row_start, constants, operands, offsets, column = arguments

        def data(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).data

        inputs = []
        for index, (kind, dtype) in enumerate(zip(signature.args[3], dtypes, strict=True)):
            start = data(kind, builder.extract_value(operands, index))
            pointer = builder.gep(start, [builder.extract_value(offsets, index)])
            if not access.streams[index]:
                inputs.append(memory.load_fixed(builder, pointer, dtype, count))
                continue
            pointer = builder.gep(pointer, [column])
            if count == WIDE and index < access.inputs:
                memory.prefetch(builder, pointer, count * np.dtype(dtype).itemsize)
            inputs.append(memory.load(builder, pointer, dtype, count))
        value = formula(Constants(builder, data(signature.args[2], constants), count), *inputs)
        assert value.dtype == result
        target = builder.gep(data(signature.args[0], out), [builder.add(row_start, column)])
        if count == WIDE and access.bypasses_cache:
            memory.store_past_cache(value, target)
            return
        if count == WIDE:
            memory.prefetch(builder, target, count * value.dtype.itemsize)
        memory.store(value, target)

    @intrinsic
    def step(_: Any, out: Any, row_start: Any, constants: Any, operands: Any, offsets: Any, at: Any) -> Any:
        return types.void(out, INTEGER, constants, operands, offsets, INTEGER), emit

    return step


@intrinsic
def _moved(_: Any, offsets: Any, geometry: Any, first_stride: Any, steps: Any) -> Any:
    """`offsets[i] + steps * geometry[first_stride + i]`, as a tuple."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(geometry)(context, builder, arguments[1]).data
        strides, moved = builder.gep(data, [arguments[2]]), []
        for index, offset in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            stride = builder.load(builder.gep(strides, [cgutils.intp_t(index)]))
            moved.append(builder.add(offset, builder.mul(stride, arguments[3])))
        return context.make_tuple(builder, signature.return_type, moved)

    plain = types.UniTuple(INTEGER, len(offsets))
    return plain(plain, geometry, INTEGER, INTEGER), emit


@intrinsic
def _overlaps(_: Any, out: Any, operands: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def bounds(kind: Any, value: Any) -> list[Any]:
            array = context.make_array(kind)(context, builder, value)
            ends = array.data, builder.gep(array.data, [array.nitems])
            return [builder.ptrtoint(end, cgutils.intp_t) for end in ends]

        (out_start, out_end), found = bounds(out, arguments[0]), cgutils.false_bit
        for kind, value in zip(operands, cgutils.unpack_tuple(builder, arguments[1]), strict=True):
            start, end = bounds(kind, value)
            meet = builder.icmp_unsigned("<", start, out_end), builder.icmp_unsigned("<", out_start, end)
            found = builder.or_(found, builder.and_(*meet))
        return found

    return types.boolean(out, operands), emit


@intrinsic
def _fence(_: Any) -> Any:
    return types.void(), lambda context, builder, signature, arguments: builder.fence("seq_cst") and None


@inlined
def _past_cache_line(array: Any, index: int) -> int:
    """How many elements lie between the start of its cache line and `array[index]`."""
    return (np.int64(array.ctypes.data) // array.itemsize + index) % (memory.CACHE_LINE // array.itemsize)


def elementwise(formula: Callable[..., Lanes], result: str, dtypes: Sequence[str], access: Access) -> Kernel:
    """The kernel that fills its output with `formula(constants, *operands)`.

    If the output overlaps an input, it does nothing and returns 1: a row's last vector covers again
    what the one before it did.
    """
    wide, narrow, single = (_step(formula, result, dtypes, access, count) for count in (WIDE, NARROW, 1))
    origin = (0,) * len(dtypes)
    per_dimension = 1 + len(dtypes)  # its size, then each operand's stride
    short_rows, bypasses_cache = access.short_rows, access.bypasses_cache
    narrows = np.dtype(dtypes[0]).itemsize > np.dtype(result).itemsize
    align_input = access.streams[0] and narrows and not bypasses_cache

    def loop(
        start: int, stop: int, geometry: Any, constants: Any, parameters: Any, out: Any, inputs: Any
    ) -> int:
        if _overlaps(out, inputs):
            return 1
        operands = inputs + parameters
        length, rows_in_plane = geometry[0], geometry[1]
        row = start // length
        row_start, rows_left, offsets = row * length, 0, _moved(origin, geometry, 2, 0)
        column = start - row_start
        while row_start < stop:
            if rows_left == 0:
                rows_left = rows_in_plane - row % rows_in_plane
                offsets, outer = _moved(origin, geometry, 2, 0), row
                for at in range(1, geometry.size, per_dimension):
                    offsets = _moved(offsets, geometry, at + 1, outer % geometry[at])
                    outer //= geometry[at]
            if short_rows and column == 0 and length >= WIDE:
                while rows_left > 1 and row_start + length < stop:
                    for at in range(0, length - WIDE, WIDE):
                        wide(out, row_start, constants, operands, offsets, at)
                    wide(out, row_start, constants, operands, offsets, length - WIDE)
                    row, row_start, rows_left = row + 1, row_start + length, rows_left - 1
                    offsets = _moved(offsets, geometry, 2, 1)
            end = min(length, stop - row_start)
            count = end - column
            if count >= WIDE:
                # The second vector steps back to a cache line, so that no later one straddles two.
                back = 0
                if count >= _WORTH_ALIGNING:
                    if align_input:
                        back = _past_cache_line(operands[0], offsets[0] + column) % WIDE
                    else:
                        back = _past_cache_line(out, row_start + column) % WIDE
                while end - column > NARROW:
                    column = min(column, end - WIDE)
                    last = column if back else end - WIDE
                    while column <= last:
                        wide(out, row_start, constants, operands, offsets, column)
                        column += WIDE
                    column, back = column - back, 0
            if count >= NARROW:
                while column < end:
                    column = min(column, end - NARROW)
                    narrow(out, row_start, constants, operands, offsets, column)
                    column += NARROW
            while column < end:
                single(out, row_start, constants, operands, offsets, column)
                column += 1
            row, row_start, rows_left, column = row + 1, row_start + length, rows_left - 1, 0
            offsets = _moved(offsets, geometry, 2, 1)
        if bypasses_cache:
            _fence()  # such stores are not ordered with those that tell another thread we are done
        return 0

    kinds = [reads(dtype) for dtype in dtypes]
    inputs, parameters = types.Tuple(kinds[: access.inputs]), types.Tuple(kinds[access.inputs :])
    return Kernel(
        loop, (INTEGER, INTEGER, reads("int64"), reads("int32"), parameters, writes(result), inputs)
    )
