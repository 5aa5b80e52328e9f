"""A convolution in float32, with each sum in ONNX Runtime's order. Each lane is another filter."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from quantkit.jit.compiler import INTEGER, Kernel, reads, writes
from quantkit.jit.control import Index, Variable, loop, unpacked
from quantkit.kernels.elementwise.loop import NARROW
from quantkit.kernels.onnx.codings import Coding, along, in_every_lane
from quantkit.kernels.onnx.tiles import COLUMNS, PANEL, ROWS

_WIDTH = 2 * NARROW  # with `ROWS`, this keeps twelve registers of sums


class _Tables(NamedTuple):
    #: For each step of a sum, where its operand is in a gathered window.
    order: Any
    #: For each `COLUMNS` filters: a row that sums start from, a row for each step, and a row to add last.
    weights: Any
    codings: Any
    #: How many steps are summed before they join the total.
    block: Any


@intrinsic
def _gather(_: Any, windows: Any, to: Any, x: Any, at: Any, count: Any, codings: Any) -> Any:
    """The real values of `count` elements of x, or zeros if `at` is negative."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        windows, to, x, at, count, codings = unpacked(context, builder, signature, arguments)

        def copy(start: Index, width: int) -> None:
            (windows + to + start).store(Coding.load(codings, 0, width).real((x + at + start).load(width)))

        def clear(start: Index, width: int) -> None:
            (windows + to + start).store(in_every_lane(codings, width).like(0))

        with builder.if_else(at < 0, likely=False) as (padding, image):
            with padding:
                along(count, (NARROW, 1), clear)
            with image:
                along(count, (NARROW, 1), copy)

    return types.void(windows, INTEGER, x, INTEGER, INTEGER, codings), emit


@intrinsic
def _tile(_: Any, tables: Any, first_weight: Any, windows: Any, first_row: Any, tile: Any) -> Any:
    """Fills `tile` with `ROWS` by `_WIDTH` outputs."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        tables, first_weight, windows, first_row, tile = unpacked(context, builder, signature, arguments)
        weights, depth = tables.weights + first_weight, tables.order.size
        rows = [windows + (first_row + row) * depth for row in range(ROWS)]
        initial = weights.load(_WIDTH)
        totals = [Variable(initial) for _ in rows]
        with loop(0, (depth + tables.block - 1) // tables.block) as block:
            sums = [Variable(initial.like(0)) for _ in rows]
            with loop(block * tables.block, ((block + 1) * tables.block).at_most(depth)) as step:
                factors, at = (weights + (step + 1) * COLUMNS).load(_WIDTH), tables.order[step]
                for row, total in zip(rows, sums, strict=True):
                    total.set(in_every_lane(row + at, _WIDTH).fma(factors, total.get()))
            for total, part in zip(totals, sums, strict=True):
                total.set(total.get() + part.get())
        bias, coding = (weights + (depth + 1) * COLUMNS).load(_WIDTH), Coding.load(tables.codings, 1, _WIDTH)
        for row, total in enumerate(totals):
            (tile + row * _WIDTH).store(coding.held(total.get() + bias, tile.dtype.name))

    return types.void(tables, INTEGER, windows, INTEGER, tile), emit


@intrinsic
def _copy(_: Any, out: Any, to: Any, tile: Any, row: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, to, tile, row, count = unpacked(context, builder, signature, arguments)
        source = tile + row * _WIDTH
        along(count, (_WIDTH, 4, 1), lambda at, width: (out + to + at).store((source + at).load(width)))

    return types.void(out, INTEGER, tile, INTEGER, INTEGER), emit


def convolve(source: str, target: str) -> Kernel:
    """Units of work are `ROWS` output pixels. `taps` is as in `windows.combine`."""
    tile_floats = ROWS * COLUMNS
    held = np.dtype(target).type

    def kernel(
        start: int,
        stop: int,
        sizes: Any,
        taps: Any,
        order: Any,
        weights: Any,
        codings: Any,
        scratch: Any,
        x: Any,
        out: Any,
    ) -> int:
        channels, filters, groups, block = sizes
        tables, depth = _Tables(order, weights, codings, block), order.size
        group_channels, group_filters = channels // groups, filters // groups
        count, strips = depth // group_channels, (group_filters + COLUMNS - 1) // COLUMNS
        tile, windows = scratch[:tile_floats].view(held), scratch[tile_floats:]
        end = min(stop * ROWS, out.size // filters)
        for first in range(start * ROWS, end, PANEL):
            pixels = min(PANEL, end - first)
            for group in range(groups):
                for row in range((pixels + ROWS - 1) // ROWS * ROWS):
                    for tap in range(count):
                        pixel = taps[(first + row) * count + tap] if row < pixels else -1
                        at = pixel * channels + group * group_channels  # negative for padding
                        _gather(windows, row * depth + tap * group_channels, x, at, group_channels, codings)
                for column in range(0, group_filters, _WIDTH):
                    strip = (group * strips + column // COLUMNS) * (depth + 2) * COLUMNS
                    width = min(_WIDTH, group_filters - column)
                    for top in range(0, pixels, ROWS):
                        _tile(tables, strip + column % COLUMNS, windows, top, tile)
                        for row in range(min(ROWS, pixels - top)):
                            to = (first + top + row) * filters + group * group_filters + column
                            _copy(out, to, tile, row, width)
        return 0

    integers, floats, sizes = reads("int32"), reads("float32"), types.UniTuple(INTEGER, 4)
    buffers = integers, integers, floats, floats, writes("float32"), reads(source), writes(target)
    return Kernel(kernel, (INTEGER, INTEGER, sizes, *buffers))
