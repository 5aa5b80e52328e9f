"""Which input pixels each output pixel reads, as the table that the kernels take."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from quantkit.errors import InvalidValueError
from quantkit.jit.steps import Call, Step
from quantkit.ops.onnx.coding import FLOAT, RealPlan, numbers

_MOST_TAPS = 1 << 28
_VALUES_IN_A_GRAIN = 1 << 14


class Window(NamedTuple):
    """Pairs are down and then across. Padding is top, bottom, left and right."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)

    def output_shape(self, shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The batch, height and width for an NHWC input."""
        if len(shape) != 4 or 0 in shape:
            raise InvalidValueError(f"its input has shape {shape}, which is not that of an image")
        if min(*self.size, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise InvalidValueError(
                "its window and its strides must be positive, and its padding not negative"
            )
        height, width = (
            max(
                0, (shape[1 + at] + sum(self.padding[2 * at : 2 * at + 2]) - (size - 1) * gap - 1) // step + 1
            )
            for at, (size, step, gap) in enumerate(zip(self.size, self.stride, self.dilation, strict=True))
        )
        check_tap_count(max(prod(shape[:3]), shape[0] * height * width * prod(self.size)))
        return shape[0], height, width

    def taps(self, shape: tuple[int, ...]) -> np.ndarray:
        """For each output pixel, the input's pixel under each row and column of the window, or -1."""
        rows, columns = (
            np.arange(count)[:, None] * step + np.arange(size) * gap - before
            for count, size, step, gap, before in zip(
                self.output_shape(shape)[1:],
                self.size,
                self.stride,
                self.dilation,
                self.padding[::2],
                strict=True,
            )
        )
        return grid(shape, rows, columns)


def check_tap_count(count: int) -> None:
    if count > _MOST_TAPS:
        raise InvalidValueError(f"its windows cover {count:,} pixels in all, and the most is {_MOST_TAPS:,}")


def grid(shape: tuple[int, ...], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`Window.taps` from the input's rows for each output row, and its columns for each output column."""
    batch, height, width, _ = shape
    rows, columns = rows[:, None, :, None], columns[:, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    pixels = (np.arange(batch).reshape(-1, 1, 1, 1, 1) * height + rows) * width + columns
    return np.where(is_inside, pixels, -1).astype(np.int32).reshape(-1, *pixels.shape[3:])


def under(x: np.ndarray, taps: np.ndarray, padding: float = 0) -> np.ndarray:
    """The values under the taps, as (output pixel, tap, channel)."""
    pixels = x.reshape(-1, x.shape[-1])
    pixels = np.append(pixels, np.full_like(pixels[:1], padding), axis=0)
    return pixels[taps.reshape(len(taps), prod(taps.shape[1:]))]


def window_steps(
    plan: RealPlan,
    kind: str,
    taps: np.ndarray,
    runs: Sequence[int],
    floats: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
) -> list[Step]:
    """Steps for `kernels.onnx.windows.combine`. `runs` has the length of each run of taps."""
    bounds, channels = np.cumsum([0, *runs], dtype=np.int32), x.shape[-1]
    assert taps.size == len(taps) * bounds[-1] and out.size == len(taps) * channels
    tables = np.ascontiguousarray(taps), bounds, np.ascontiguousarray(floats, FLOAT)
    kernel = "onnx.windows.combine", kind, plan.source.dtype.name, plan.result.dtype.name
    arguments = channels, *tables, numbers(plan.source, plan.result), x, out
    return [Call(kernel, len(taps), arguments, 1 + _VALUES_IN_A_GRAIN // (int(bounds[-1]) * channels))]
