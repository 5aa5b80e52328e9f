"""The layers that Vivante's driver computes in floating point. `ops/vivante` has the same in NumPy."""

from collections.abc import Sequence

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import Lanes
from quantkit.jit.target import REGISTER_BYTES, to_int32
from quantkit.kernels.tensor.loops import covering, divided, spread, widths, written_out
from quantkit.kernels.tensor.resize import blending
from quantkit.kernels.tensor.windows import over_windows


def real_depthwise(dtype: str) -> Kernel:
    """A depthwise convolution of padded int8 images, summed in float64. A unit of work is one output row.

    Steps and `taps` are distances in the input. `numbers` are the input's zero point and scale, the output's
    scale and zero point, and the activation range.
    """

    def body(
        start: Index,
        stop: Index,
        height: Index,
        width: Index,
        depth: Index,
        image_step: Index,
        row_step: Index,
        column_step: Index,
        tap_count: Index,
        taps: Buffer,
        numbers: Buffer,
        bias: Buffer,
        weights: Buffer,
        x: Buffer,
        out: Buffer,
    ) -> None:
        for count in widths(depth, (REGISTER_BYTES // 2, REGISTER_BYTES // 8, 1)):
            input_zero_point, input_scale, scale, zero_point, lowest, highest = (
                spread((numbers + at).load(1), count) for at in range(6)
            )
            with loop(start, stop) as row:
                image, line = divided(row, height)
                with loop(0, width) as column, covering(depth, count) as channel:
                    corner = x + image * image_step + line * row_step + column * column_step + channel
                    total = Variable((bias + channel).load(count))
                    with loop(0, tap_count) as tap:
                        codes = (corner + taps[tap]).load(count).astype("int32").astype("float32")
                        real = ((codes - input_zero_point) * input_scale).astype("float64")
                        total.set(real.fma((weights + tap * depth + channel).load(count), total.get()))
                    t = (total.get().astype("float32") / scale + zero_point).at_least(lowest).at_most(highest)
                    (out + (row * width + column) * depth + channel).store(
                        to_int32(t, nearest=True).astype(dtype)
                    )

    floats = reads("float32"), reads("float64"), reads("float64")
    return written_out(body, *[INTEGER] * 7, reads("int32"), *floats, reads("int8"), writes(dtype))


def average(dtype: str) -> Kernel:
    """Constants: the zero points of the input and the output, and the bits of their ratio of scales."""

    def finish(total: Lanes, size: Index, constants: list[Lanes]) -> Lanes:
        input_zero_point, zero_point, ratio = constants
        count = size.in_lanes("int32", total.count)
        mean = (total - input_zero_point * count).astype("float32") / count.astype("float32")
        return (mean * ratio.view("float32") + zero_point.astype("float32")).function("rint")

    return over_windows(dtype, finish, 3)


def bilinear(dtype: str) -> Kernel:
    """Weights are the bits of a float32. Ties go to the even code."""

    def blend(corners: Sequence[Lanes], down: Lanes, across: Lanes) -> Lanes:
        a, b, c, d = (corner.astype("int32").astype("float32") for corner in corners)
        top, bottom = a + (b - a) * across.view("float32"), c + (d - c) * across.view("float32")
        return to_int32(top + (bottom - top) * down.view("float32"), nearest=True)

    return blending(dtype, blend)
