"""Operators in which each channel of a pixel comes from that channel of a few input pixels, its taps."""

from typing import Any

from numba import types
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Index, Variable, loop, unpacked
from quantkit.kernels.elementwise.loop import NARROW
from quantkit.kernels.onnx.codings import Coding, along, in_every_lane


def combine(kind: str, source: str, target: str) -> Kernel:
    """Units of work are output pixels. `taps` has a row of input pixels for each, with -1 for padding.

    Taps are summed in runs, and then the runs are: `bounds` has where each starts, and the last one's end.
    What `numbers` holds depends on the `kind`:

        "depthwise"                 a row of weights for each tap, and then the bias
        "blend"                     a weight for each tap of each pixel
        "average", "code average"   a divisor for each pixel
        "largest"                   nothing
    """

    @intrinsic
    def fill_pixel(
        _: Any,
        pixel: Any,
        channels: Any,
        taps: Any,
        bounds: Any,
        numbers: Any,
        codings: Any,
        x: Any,
        out: Any,
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            pixel, channels, taps, bounds, numbers, codings, x, out = unpacked(
                context, builder, signature, arguments
            )
            runs = bounds.size - 1
            count = bounds[runs]

            def fill(channel: Index, width: int) -> None:
                before, after = Coding.load(codings, 0, width), Coding.load(codings, 1, width)
                nothing = before.scale.like(-float("inf") if kind == "largest" else 0)
                total = Variable(nothing)
                with loop(0, runs) as run:
                    partial = Variable(nothing)
                    with loop(bounds[run], bounds[run + 1]) as tap:
                        at = taps[pixel * count + tap]
                        with builder.if_then(builder.not_(at < 0), likely=True):
                            value = before.real((x + at * channels + channel).load(width))
                            if kind == "depthwise":
                                value *= (numbers + tap * channels + channel).load(width)
                            elif kind == "blend":
                                value *= in_every_lane(numbers + pixel * count + tap, width)
                            partial.set(
                                value.at_least(partial.get()) if kind == "largest" else partial.get() + value
                            )
                    total.set(partial.get() if kind == "largest" else total.get() + partial.get())
                result = total.get()
                if kind == "depthwise":
                    result += (numbers + count * channels + channel).load(width)
                elif kind.endswith("average"):
                    result /= in_every_lane(numbers + pixel, width)
                if kind == "code average":
                    held = after.nearest_code(result / after.scale + after.zero, target)
                else:
                    held = after.held(result, target)
                (out + pixel * channels + channel).store(held)

            along(channels, (2 * NARROW, 4, 1), fill)

        return types.void(INTEGER, INTEGER, taps, bounds, numbers, codings, x, out), emit

    def kernel(
        start: int,
        stop: int,
        channels: int,
        taps: Any,
        bounds: Any,
        numbers: Any,
        codings: Any,
        x: Any,
        out: Any,
    ) -> int:
        for pixel in range(start, stop):
            fill_pixel(pixel, channels, taps, bounds, numbers, codings, x, out)
        return 0

    integers, floats = reads("int32"), reads("float32")
    return Kernel(kernel, (*[INTEGER] * 3, integers, integers, floats, floats, reads(source), writes(target)))
