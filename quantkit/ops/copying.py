"""Steps that copy between NumPy views. Every operator that only moves data is made of these."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from quantkit.jit.steps import Call, Step

TILE = 16
_COLOURS = 3  # an image's planes become pixels, and the reverse, in tiles of this many rows
_BYTES_IN_A_GRAIN = 1 << 16
_BYTES_TO_START_A_RUN = 32  # what starting a run costs, as the bytes that could be copied in that time


class _Axis(NamedTuple):
    size: int
    source_stride: int
    target_stride: int


def copy_steps(target: np.ndarray, source: np.ndarray) -> list[Step]:
    """Steps that do `target[...] = source`. Both are views of one type, and `source` may broadcast."""
    assert source.dtype == target.dtype and min(target.strides, default=0) >= 0
    if not target.size:
        return []
    source = np.broadcast_to(source, target.shape)
    run, *axes = _fewest_axes(target, source)
    if run.size == 1 and axes[0].target_stride == 1:
        return _transposing(target, source, axes)
    return [_call(("runs",), target, source, axes, run.size, (run.size, 0))]


def fill_steps(target: np.ndarray, value: Any) -> list[Step]:
    """Steps that do `target[...] = value`."""
    if not target.size:
        return []
    run = next(target[(0,) * axis + (...,)] for axis in range(target.ndim + 1) if _is_dense(target, axis))
    return copy_steps(target, np.full(run.shape, value, target.dtype))


def take_steps(target: np.ndarray, source: np.ndarray, indices: np.ndarray, axis: int) -> list[Step]:
    """Steps that do `target[...] = source.take(indices, axis)`, for contiguous arrays."""
    if not target.size:
        return []
    length = prod(source.shape[axis + 1 :]) * source.itemsize
    size = prod(source.shape[:axis]) * indices.size
    assert 0 <= indices.min() <= indices.max() < source.shape[axis] and size * length == target.nbytes
    table = np.ascontiguousarray(indices, np.int64)
    arguments = table, indices.size, length, source.shape[axis] * length, source, target
    return [Call(("tensor.movement.take",), size, arguments, _grain(length))]


def _is_dense(array: np.ndarray, axis: int) -> bool:
    return array[(0,) * axis + (...,)].flags.c_contiguous


def _grain(piece: int) -> int:
    return 1 + _BYTES_IN_A_GRAIN // (piece + _BYTES_TO_START_A_RUN)


def _fewest_axes(target: np.ndarray, source: np.ndarray) -> list[_Axis]:
    """Innermost first, with neighbours merged where both sides allow. The first is a run of bytes."""
    axes = [_Axis(target.itemsize, 1, 1)]
    given = map(_Axis, target.shape, source.strides, target.strides)
    for axis in sorted((axis for axis in given if axis.size > 1), key=lambda axis: axis.target_stride):
        size, source_stride, target_stride = axes[-1]
        if axis[1:] == (size * source_stride, size * target_stride):
            axes[-1] = _Axis(size * axis.size, source_stride, target_stride)
        else:
            axes.append(axis)
    return axes if len(axes) > 1 else [*axes, _Axis(1, 0, 0)]


def _transposing(target: np.ndarray, source: np.ndarray, axes: list[_Axis]) -> list[Step]:
    """Single bytes, which go in tiles if the source too has an axis along which they are consecutive."""
    down, *outer = axes
    across = next((axis for axis in outer if axis.source_stride == 1), _Axis(0, 1, 0))
    rows = _COLOURS if down.size == across.target_stride == _COLOURS else TILE
    columns = _COLOURS if across.size == down.source_stride == _COLOURS and rows == TILE else TILE
    if down.size < rows or across.size < columns:
        return [_call(("runs",), target, source, axes, 1, (1, 0))]
    outer.remove(across)

    def parts(axis: _Axis, side: int) -> list[tuple[_Axis, int]]:
        """Whole tiles, and then one that ends with the axis. Each comes with where it starts."""
        whole = _Axis(axis.size // side, axis.source_stride * side, axis.target_stride * side)
        return [(whole, 0), (whole._replace(size=1), axis.size - side)][: 1 + bool(axis.size % side)]

    strides = down.source_stride, across.target_stride
    return [
        _call(
            ("tiles", rows, columns),
            target,
            source,
            [a, b, *outer],
            rows * columns,
            strides,
            source_start=row * down.source_stride + column,
            target_start=row + column * across.target_stride,
        )
        for a, row in parts(down, rows)
        for b, column in parts(across, columns)
    ]


def _call(
    kernel: tuple[Any, ...],
    target: np.ndarray,
    source: np.ndarray,
    axes: list[_Axis],
    piece: int,
    numbers: tuple[int, int],
    source_start: int = 0,
    target_start: int = 0,
) -> Call:
    # Starting a row takes divisions, so a very short axis should not be the innermost.
    axes = sorted(axes, key=lambda axis: axis.size < 8)
    source_bytes, first = _span(source)
    buffers = source_bytes, first + source_start, _span(target)[0][target_start:]
    arguments = np.array(axes, np.int64), len(axes), *numbers, *buffers
    size = prod(axis.size for axis in axes)
    return Call((f"tensor.movement.{kernel[0]}", *kernel[1:]), size, arguments, _grain(piece))


def _span(view: np.ndarray) -> tuple[np.ndarray, int]:
    """The bytes from a view's lowest element to its highest, and where among them its first element is."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)]
    lowest = view[(*(slice(-1, None) if reach < 0 else slice(1) for reach in reaches), np.newaxis)]
    size = sum(map(abs, reaches)) + view.itemsize
    return as_strided(lowest.view(np.uint8), (size,), (1,)), -sum(reach for reach in reaches if reach < 0)
