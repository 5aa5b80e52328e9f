"""The sum or the maximum of each window of an NHWC image, for the pools and the reductions."""

from collections.abc import Callable

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.elementwise.integers import times_multiplier
from quantkit.kernels.tensor.loops import (
    covering,
    divided,
    spread,
    widths,
    written_out,
)


def over_windows(
    dtype: str, finish: Callable[[Lanes, Index, list[Lanes]], Lanes] | None, constants: int = 0
) -> Kernel:
    """Stores `finish(int32 sum, elements in the window, constants)`, or without `finish` the maximum.

    `rows` and `columns` hold the first position and the size of each window, inside the image. The int32
    `numbers` are the activation range and then `constants` more. A unit of work is one row of the output.
    """
    choices = (REGISTER_BYTES // 2, REGISTER_BYTES // 8, 1) if finish else (REGISTER_BYTES, 16, 4, 1)

    def body(
        start: Index,
        stop: Index,
        height: Index,
        width: Index,
        depth: Index,
        out_height: Index,
        out_width: Index,
        rows: Buffer,
        columns: Buffer,
        numbers: Buffer,
        x: Buffer,
        out: Buffer,
    ) -> None:
        for count in widths(depth, choices):
            lowest, highest, *others = (spread((numbers + at).load(1), count) for at in range(2 + constants))
            empty = lowest.like(0) if finish else lowest.astype(dtype)
            with loop(start, stop) as row:
                batch, line = divided(row, out_height)
                top, tall = rows[line * 2], rows[line * 2 + 1]
                band = x + (batch * height + top) * width * depth
                with loop(0, out_width) as column, covering(depth, count) as channel:
                    corner, wide = band + columns[column * 2] * depth + channel, columns[column * 2 + 1]
                    so_far = Variable(empty)
                    with loop(0, tall) as down, loop(0, wide) as across:
                        codes = (corner + (down * width + across) * depth).load(count)
                        so_far.set(
                            so_far.get() + codes.astype("int32") if finish else so_far.get().at_least(codes)
                        )
                    result = finish(so_far.get(), tall * wide, others) if finish else so_far.get()
                    result = result.at_least(lowest.astype(result.dtype)).at_most(
                        highest.astype(result.dtype)
                    )
                    (out + (row * out_width + column) * depth + channel).store(result.astype(dtype))

    return written_out(body, *[INTEGER] * 5, *[reads("int32")] * 3, reads(dtype), writes(dtype))


def maximum(dtype: str) -> Kernel:
    return over_windows(dtype, None)


def average(dtype: str) -> Kernel:
    """The sum over the count, with ties going away from zero."""

    def finish(total: Lanes, count: Index, _: list[Lanes]) -> Lanes:
        # Vectors have no integer division. The extra half keeps the float quotient well clear of whole
        # numbers, so that its own rounding cannot carry it across one.
        real, half = (
            total.astype("float64"),
            (count // 2).in_lanes("int32", total.count).astype("float64") + 0.5,
        )
        reciprocal = spread(1 / count.in_lanes("int32", 1).astype("float64"), total.count)
        return ((real + half.with_sign_of(real)) * reciprocal).astype("int32")

    return over_windows(dtype, finish)


def rescaled_sum(dtype: str, rounding: str) -> Kernel:
    """Constants: what is added to the sum, the output's zero point, the multiplier and the shift."""

    def finish(total: Lanes, _: Index, constants: list[Lanes]) -> Lanes:
        offset, zero_point, multiplier, shift = constants
        centred = total.astype("int64") + offset.astype("int64")
        return times_multiplier(centred, multiplier, shift, rounding) + zero_point.astype("int64")

    return over_windows(dtype, finish, 4)


def float_rescaled_sum(dtype: str) -> Kernel:
    """Constants: what is added to the sum, and after rounding; and the bits of a float32 factor and bias."""

    def finish(total: Lanes, _: Index, constants: list[Lanes]) -> Lanes:
        before, after, factor, bias = constants
        real = (total + before).astype("float32") * factor.view("float32") + bias.view("float32")
        return real.function("rint") + after.astype("float32")

    return over_windows(dtype, finish, 4)


def position_of_extreme(dtype: str, index_type: str, is_maximum: bool) -> Kernel:
    """The input is (blocks, length, depth). A unit of work is one block. The first of equals wins."""

    def body(start: Index, stop: Index, length: Index, depth: Index, x: Buffer, out: Buffer) -> None:
        with loop(start, stop) as block, loop(0, depth) as channel:
            first = x + block * length * depth + channel
            best, position = Variable(first.load(1)), Variable(block.in_lanes(index_type, 1).like(0))
            with loop(1, length) as at:
                value = (first + at * depth).load(1)
                is_better = value > best.get() if is_maximum else value < best.get()
                best.set(is_better.select(value, best.get()))
                position.set(is_better.select(at.in_lanes(index_type, 1), position.get()))
            (out + block * depth + channel).store(position.get())

    return written_out(body, INTEGER, INTEGER, reads(dtype), writes(index_type))
