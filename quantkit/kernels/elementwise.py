"""The one loop behind every element-wise kernel: vectors, tails and broadcasting.

`broadcast.py` lays the output out as rows. Along a row each operand either streams or stays fixed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from quantkit.kernels.compiler import INTEGER, Kernel, inlined, reads, writes
from quantkit.kernels.lanes import Lanes, llvm_type
from quantkit.kernels.target import REGISTER_BYTES, look_up_bytes

WIDE = REGISTER_BYTES  # one register of 8-bit codes
NARROW = REGISTER_BYTES // 4  # one register of float32
_WORTH_ALIGNING = 8 * WIDE
_PREFETCH_BYTES = 2048
_CACHE_LINE = 64


class Constants:
    """A kernel's 32-bit constants, read in order, each in every lane."""

    def __init__(self, builder: Any, data: Any, count: int) -> None:
        self._builder, self._data, self._count, self._taken = builder, data, count, 0

    def take(self, count: int, dtype: str = "int32") -> list[Lanes]:
        indices = range(self._taken, self._taken + count)
        self._taken += count
        pointers = [self._builder.gep(self._data, [cgutils.intp_t(index)]) for index in indices]
        return [_load_fixed(self._builder, pointer, "int32", self._count).view(dtype) for pointer in pointers]

    def bytes_at(self, indices: Lanes) -> Lanes:
        """The constants as a table of bytes, looked up in every lane."""
        return look_up_bytes(self._builder.bitcast(self._data, cgutils.voidptr_t), indices)


def _load_fixed(builder: Any, pointer: Any, dtype: str, count: int) -> Lanes:
    scalar = builder.load(pointer, align=1)
    # Stores to the output cannot change it, which LLVM must be told before it will hoist the load.
    scalar.set_metadata("invariant.load", builder.module.add_metadata([]))
    return Lanes.splat(builder, scalar, dtype, count)


def _as_vector(builder: Any, pointer: Any, dtype: str, count: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(llvm_type(np.dtype(dtype)), count).as_pointer())


def _prefetch(builder: Any, pointer: Any, size: int) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    read, keep, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    for offset in range(_PREFETCH_BYTES, _PREFETCH_BYTES + size, _CACHE_LINE):
        ahead = builder.gep(builder.bitcast(pointer, cgutils.voidptr_t), [cgutils.intp_t(offset)])
        builder.call(prefetch, [ahead, read, keep, data])


def _step(
    formula: Callable[..., Lanes], result: str, dtypes: Sequence[str], streams: Sequence[bool], count: int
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
            if not streams[index]:
                inputs.append(_load_fixed(builder, pointer, dtype, count))
                continue
            pointer = builder.gep(pointer, [column])
            if count == WIDE and index == 0 or count == WIDE and dtype == result:
                _prefetch(builder, pointer, count * np.dtype(dtype).itemsize)
            vector = builder.load(_as_vector(builder, pointer, dtype, count), align=1)
            inputs.append(Lanes(builder, vector, dtype))
        value = formula(Constants(builder, data(signature.args[2], constants), count), *inputs)
        assert value.dtype == result
        target = builder.gep(data(signature.args[0], out), [builder.add(row_start, column)])
        if count == WIDE:
            _prefetch(builder, target, count * value.dtype.itemsize)
        builder.store(value.value, _as_vector(builder, target, result, count), align=1)

    @intrinsic
    def step(
        _: Any, out: Any, row_start: Any, constants: Any, operands: Any, offsets: Any, column: Any
    ) -> Any:
        return types.void(out, INTEGER, constants, operands, offsets, INTEGER), emit

    return step


@intrinsic
def _moved(_: Any, offsets: Any, geometry: Any, first_stride: Any, steps: Any) -> Any:
    """`offsets[i] + steps * geometry[first_stride + i]`, as a tuple."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        strides = builder.gep(
            context.make_array(geometry)(context, builder, arguments[1]).data, [arguments[2]]
        )
        moved = []
        for index, offset in enumerate(cgutils.unpack_tuple(builder, arguments[0])):
            stride = builder.load(builder.gep(strides, [cgutils.intp_t(index)]))
            moved.append(builder.add(offset, builder.mul(stride, arguments[3])))
        return context.make_tuple(builder, signature.return_type, moved)

    plain = types.UniTuple(INTEGER, len(offsets))
    return plain(plain, geometry, INTEGER, INTEGER), emit


@inlined
def _past_cache_line(array: Any, index: int) -> int:
    """How many elements lie between the start of its cache line and `array[index]`."""
    return (np.int64(array.ctypes.data) // array.itemsize + index) % (_CACHE_LINE // array.itemsize)


def elementwise(
    formula: Callable[..., Lanes], result: str, dtypes: Sequence[str], streams: Sequence[bool]
) -> Kernel:
    """The kernel that fills its output with `formula(constants, *operands)`.

    The output must not overlap an operand: a row's last vector covers again what the one before it did.
    """
    wide, narrow, single = (_step(formula, result, dtypes, streams, count) for count in (WIDE, NARROW, 1))
    origin = (0,) * len(dtypes)
    per_dimension = 1 + len(dtypes)  # its size, then each operand's stride
    align_input = streams[0] and np.dtype(dtypes[0]).itemsize > np.dtype(result).itemsize

    def loop(out: Any, start: int, stop: int, geometry: Any, constants: Any, operands: Any) -> int:
        length, rows_in_plane = geometry[0], geometry[1]
        row = start // length
        row_start, rows_left, offsets = row * length, 0, _moved(origin, geometry, 2, 0)
        column = start - row_start
        while row_start < stop:
            if rows_left == 0:
                rows_left, offsets, outer = (
                    rows_in_plane - row % rows_in_plane,
                    _moved(origin, geometry, 2, 0),
                    row,
                )
                for at in range(1, geometry.size, per_dimension):
                    offsets = _moved(offsets, geometry, at + 1, outer % geometry[at])
                    outer //= geometry[at]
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
                while end - column > WIDE // 2:
                    column = min(column, end - WIDE)
                    wide(out, row_start, constants, operands, offsets, column)
                    column += WIDE - back
                    back = 0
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
        return 0

    operands = types.Tuple([reads(dtype) for dtype in dtypes])
    return Kernel(loop, (writes(result), INTEGER, INTEGER, reads("int64"), reads("int32"), operands))
