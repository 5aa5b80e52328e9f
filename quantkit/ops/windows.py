"""The windows of pools and convolutions, and the call of a kernel that walks over them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from quantkit.errors import InvalidValueError, check_choice
from quantkit.jit.steps import Call, Step

_ELEMENTS_IN_A_GRAIN = 1 << 15


def padding_sides(padding: Any, sizes: Sequence[int], spans: Sequence[int], strides: Sequence[int]) -> Any:
    """Top, bottom, left and right, from those or "same" or "valid". An odd row or column goes at the end."""
    if min(strides) < 1:
        raise InvalidValueError("its strides must be positive")
    if not isinstance(padding, str):
        return tuple(padding)
    check_choice("padding", padding, ("same", "valid"))
    axes = zip(sizes, spans, strides, strict=True)
    totals = [
        max(0, (size - 1) // step * step + span - size) * (padding == "same") for size, span, step in axes
    ]
    return tuple(side for total in totals for side in (total // 2, total - total // 2))


def window_bounds(size: int, length: int, stride: int, before: int, after: int) -> np.ndarray:
    """Along one axis, where each window starts and how long it is, without its part in the padding."""
    starts = np.arange(max(0, (size + before + after - length) // stride + 1)) * stride - before
    first, stop = np.clip([starts, starts + length], 0, size)
    return np.stack([first, stop - first], axis=1).astype(np.int32)


def window_steps(
    kernel: tuple[Any, ...],
    out: np.ndarray,
    x: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    numbers: Sequence[int],
) -> list[Step]:
    """Steps for a kernel made by `kernels.tensor.windows.over_windows`. `x` is NHWC."""
    batches, height, width, depth = x.shape
    assert out.size == batches * len(rows) * len(columns) * depth
    if not out.size:
        return []
    arguments = (
        height,
        width,
        depth,
        len(rows),
        len(columns),
        rows,
        columns,
        np.array(numbers, np.int32),
        x,
        out,
    )
    row_cost = int(rows[:, 1].max()) * int(columns[:, 1].sum()) * depth
    return [Call(kernel, batches * len(rows), arguments, 1 + _ELEMENTS_IN_A_GRAIN // (1 + row_cost))]


def check_sum_fits(count: int, dtype: np.dtype[Any]) -> None:
    """Refuse to add up so many codes that int32, which the runtimes use too, could overflow."""
    if count >= 1 << 31 - 8 * dtype.itemsize + (dtype.kind == "i"):
        raise InvalidValueError(f"a sum of {count:,} codes of {dtype} could overflow int32")
