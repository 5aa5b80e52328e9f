"""Bilinear resizing of an NHWC image."""

from collections.abc import Callable, Sequence

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, loop
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES
from quantkit.kernels.tensor.loops import (
    covering,
    divided,
    spread,
    widths,
    written_out,
)


def blending(dtype: str, blend: Callable[[Sequence[Lanes], Lanes, Lanes], Lanes]) -> Kernel:
    """Stores `blend(corners, down, across)`, for the top left, top right, bottom left and bottom right codes.

    `rows` and `columns` hold three int32 for each position of the output: its two neighbours in the input,
    and the weight of the second, which `blend` is given. A unit of work is one row of the output.
    """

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
        x: Buffer,
        out: Buffer,
    ) -> None:
        for count in widths(depth, (REGISTER_BYTES // 4, 4, 1)):
            with loop(start, stop) as row:
                batch, line = divided(row, out_height)
                vertical = rows + line * 3
                lines = [x + (batch * height + vertical[side]) * width * depth for side in (0, 1)]
                down = spread((vertical + 2).load(1), count)
                with loop(0, out_width) as column:
                    horizontal = columns + column * 3
                    corners = [line + horizontal[side] * depth for line in lines for side in (0, 1)]
                    across = spread((horizontal + 2).load(1), count)
                    with covering(depth, count) as at:
                        result = blend([(corner + at).load(count) for corner in corners], down, across)
                        (out + (row * out_width + column) * depth + at).store(result.astype(dtype))

    return written_out(body, *[INTEGER] * 5, reads("int32"), reads("int32"), reads(dtype), writes(dtype))


def fixed_point(dtype: str, bits: int, ties: str) -> Kernel:
    """Weights have this many fraction bits. Ties go "up" or "away" from zero."""
    wide = "int64" if dtype == "int16" else "int32"

    def blend(corners: Sequence[Lanes], down: Lanes, across: Lanes) -> Lanes:
        def between(a: Lanes, b: Lanes, weight: Lanes) -> Lanes:
            return (a << bits) + (b - a) * weight

        a, b, c, d = (corner.astype("int32") for corner in corners)
        top, bottom = between(a, b, across).astype(wide), between(c, d, across).astype(wide)
        total = between(top, bottom, down.astype(wide))
        if ties == "away":
            total = (total < 0).select(total - 1, total)
        return (total + (1 << 2 * bits - 1)) >> 2 * bits

    return blending(dtype, blend)


def floating_point(dtype: str) -> Kernel:
    """Weights are the bits of a float32. The order of the steps is that of TFLite's reference."""

    def blend(corners: Sequence[Lanes], down: Lanes, across: Lanes) -> Lanes:
        a, b, c, d = (corner.astype("float32") for corner in corners)
        y, x = down.view("float32"), across.view("float32")
        return (a * (1 - y) * (1 - x) + c * y * (1 - x) + b * (1 - y) * x + d * y * x + 0.5).astype("int32")

    return blending(dtype, blend)
