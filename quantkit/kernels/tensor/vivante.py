"""The layers that Vivante's driver computes in floating point. `ops/vivante` has the same in NumPy."""

from collections.abc import Callable, Sequence

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Buffer, Index, Variable, loop
from quantkit.jit.lanes import Lanes, branch
from quantkit.jit.target import REGISTER_BYTES, to_int32
from quantkit.kernels.tensor.loops import covering, divided, spread, widths, written_out
from quantkit.kernels.tensor.resize import blending
from quantkit.kernels.tensor.windows import over_windows


def real_depthwise(dtype: str) -> Kernel:
    """A depthwise convolution of padded int8 images, summed in float64. A unit of work is one output row.

    Steps and `taps` are distances in the input. `numbers` are the input's zero point and scale, the output's
    scale and zero point, and the activation range. `quick` is `RealDepthwisePlan._estimate`, which spares
    most vectors the float64 sum.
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
        quick: Buffer,
        bias: Buffer,
        weights: Buffer,
        x: Buffer,
        out: Buffer,
    ) -> None:
        def summed(corner: Buffer, first: Lanes, factors: Buffer, value: Callable[[Lanes], Lanes]) -> Lanes:
            total = Variable(first)
            with loop(0, tap_count) as tap:
                codes = (corner + taps[tap]).load(first.count).astype("int32").astype("float32")
                total.set(value(codes).fma((factors + tap * depth).load(first.count), total.get()))
            return total.get()

        def result(corner: Buffer, channel: Index, constants: Sequence[Lanes]) -> Lanes:
            input_zero_point, input_scale, scale, zero_point, lowest, highest = constants

            def real(codes: Lanes) -> Lanes:
                return ((codes - input_zero_point) * input_scale).astype("float64")

            def exact() -> Lanes:
                total = summed(corner, (bias + channel).load(scale.count), weights + channel, real)
                steps = total.astype("float32") / scale + zero_point
                return steps.at_least(lowest).at_most(highest).function("rint")

            trusted, first, factors = (quick + channel + depth * row for row in range(3))
            estimate = summed(corner, first.load(scale.count), factors, lambda codes: codes)
            estimate = estimate.at_least(lowest).at_most(highest)
            nearest = estimate.function("rint")
            is_near_a_tie = abs(estimate - nearest) >= trusted.load(scale.count)
            return branch(is_near_a_tie, if_any=exact, if_none=lambda: nearest)

        for count in widths(depth, (REGISTER_BYTES // 2, REGISTER_BYTES // 8, 1)):
            constants = [spread((numbers + at).load(1), count) for at in range(6)]
            with loop(start, stop) as row:
                image, line = divided(row, height)
                with loop(0, width) as column, covering(depth, count) as channel:
                    corner = x + image * image_step + line * row_step + column * column_step + channel
                    codes = to_int32(result(corner, channel, constants), nearest=True).astype(dtype)
                    (out + (row * width + column) * depth + channel).store(codes)

    floats = reads("float32"), reads("float32"), reads("float64"), reads("float64")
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
