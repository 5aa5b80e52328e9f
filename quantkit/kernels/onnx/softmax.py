"""Softmax along rows. Units of work are rows."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Index, Variable, loop, unpacked
from quantkit.jit.lanes import Lanes
from quantkit.kernels.onnx import exponential
from quantkit.kernels.onnx.codings import Coding, along


def _exp(x: Lanes) -> Lanes:
    x = x.at_least(exponential.LOWEST_ARGUMENT)
    biased = x.fma(exponential.LOG2_E, exponential.ROUNDING_BIAS)
    for part in exponential.MINUS_LOG_2:
        x = (biased - exponential.ROUNDING_BIAS).fma(part, x)
    total = x.like(exponential.POLYNOMIAL[0])
    for coefficient in exponential.POLYNOMIAL[1:]:
        total = total.fma(x, coefficient)
    return total * ((biased.view("int32") + 127) << 23).view("float32")


def _halves(lanes: Lanes) -> list[Lanes]:
    """Two vectors whose sum is the next step toward ONNX Runtime's sum of all lanes."""
    if lanes.count > 8:
        return lanes.split(8)
    return [lanes.pick(range(first, lanes.count, 2)) for first in (0, 1)]


def in_float(lanes: int, source: str, target: str) -> Kernel:
    """It keeps `lanes` sums. The scratch buffer holds a row and one vector more."""

    @intrinsic
    def fill_row(_: Any, first: Any, length: Any, codings: Any, scratch: Any, x: Any, out: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            first, length, codings, scratch, x, out = unpacked(context, builder, signature, arguments)

            def dequantize(at: Index, width: int) -> None:
                (scratch + at).store(Coding.load(codings, 0, width).real((x + first + at).load(width)))

            lowest = Coding.load(codings, 0, lanes).scale.like(-float("inf"))
            along(length, (lanes, 1), dequantize)
            (scratch + length).store(lowest)
            largest, sums = Variable(lowest), Variable(lowest.like(0))
            with loop(0, length, lanes) as at:
                largest.set((scratch + at).load(lanes).at_least(largest.get()))
            peak = largest.get()
            while peak.count > 1:
                peak = Lanes.at_least(*_halves(peak))
            with loop(0, length, lanes) as at:
                power = _exp((scratch + at).load(lanes) - peak.pick([0] * lanes))
                (scratch + at).store(power)
                sums.set(sums.get() + power)
            total = sums.get()
            while total.count > 1:
                total = Lanes.__add__(*_halves(total))
            factor = 1 / total

            def quantize(at: Index, width: int) -> None:
                share = (scratch + at).load(width) * factor.pick([0] * width)
                (out + first + at).store(Coding.load(codings, 1, width).held(share, target))

            along(length, (lanes, 1), quantize)

        return types.void(INTEGER, INTEGER, codings, scratch, x, out), emit

    def kernel(start: int, stop: int, length: int, codings: Any, scratch: Any, x: Any, out: Any) -> int:
        for row in range(start, stop):
            fill_row(row * length, length, codings, scratch, x, out)
        return 0

    return Kernel(
        kernel, (*[INTEGER] * 3, reads("float32"), writes("float32"), reads(source), writes(target))
    )


def of_codes(source: str, target: str) -> Kernel:
    """QLinearSoftmax. `table` has a power for each distance below the largest code, and then the factor."""

    def kernel(
        start: int, stop: int, length: int, zero_point: int, highest: int, table: Any, x: Any, out: Any
    ) -> int:
        for row in range(start, stop):
            codes, results = x[row * length : (row + 1) * length], out[row * length : (row + 1) * length]
            largest, total = codes[0], np.float32(0)
            for at in range(length):
                largest = max(largest, codes[at])
            for at in range(length):
                total += table[np.uint8(largest - codes[at])]
            for at in range(length):
                steps = np.rint(table[np.uint8(largest - codes[at])] * table[256] / total)
                results[at] = min(np.int32(min(steps, np.float32(1024))) + zero_point, highest)
        return 0

    return Kernel(kernel, (*[INTEGER] * 5, reads("float32"), reads(source), writes(target)))
