"""Runs element-wise kernels: binds one to its shapes and parameters, and shares the work among threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.jit.cache import load_kernel
from quantkit.jit.steps import Call, Step, aligned_empty
from quantkit.jit.threads import ELEMENTS_PER_THREAD, run_ranges
from quantkit.kernels.elementwise.rows import RUN_PADDING, Access, Blocks, Shape, lay_out, lay_out_blocks

_HUGE_PAGE = 1 << 21
_GRAIN = 1 << 14
_BEYOND_CACHE_BYTES = 1 << 24
_SHORTEST_BYPASSING_ROW = 1 << 13  # a row's ends go through the cache, and mixing both ways is slow


def _tiled(array: np.ndarray, tile: np.ndarray | None) -> np.ndarray:
    return array if tile is None else array.ravel().take(tile)


def _stored(parameter: np.ndarray) -> memoryview:
    """A copy that starts on a cache line, and may be read a little past its end."""
    copy = aligned_empty((parameter.size + RUN_PADDING) * parameter.itemsize).view(parameter.dtype)
    copy[: parameter.size], copy[parameter.size :] = parameter.ravel(), 0
    return copy.data


def _empty_on_huge_pages(shape: Shape, dtype: np.dtype[Any]) -> np.ndarray:
    """NumPy's large arrays start and end within a huge page, and each end costs hundreds of faults."""
    size = prod(shape) * dtype.itemsize
    return aligned_empty(size + _HUGE_PAGE, _HUGE_PAGE)[:size].view(dtype).reshape(shape)


class Loop:
    """An element-wise kernel, bound to the shapes of its inputs and to its parameters.

    `kernel` names a factory and its variant. The kernel's operands are the inputs and then the
    `parameters`, which broadcast against them, or have one value for each of the `blocks`.
    `constants` are int32 or float32 bits.
    """

    def __init__(
        self,
        kernel: tuple[Any, ...],
        dtype: np.dtype[Any],
        input_shapes: Sequence[Shape],
        parameters: Sequence[np.ndarray] = (),
        constants: Sequence[int] | np.ndarray = (),
        blocks: Blocks | None = None,
    ) -> None:
        self._dtype = dtype
        self._shape = broadcast_shape(*input_shapes)
        self._size = prod(self._shape)
        # Such a result is a view. The first release's conversions give arrays that own their memory.
        is_large = blocks is not None and self._size * dtype.itemsize >= _BEYOND_CACHE_BYTES
        self._empty: Callable[..., np.ndarray] = _empty_on_huge_pages if is_large else np.empty
        count = len(input_shapes)
        if blocks is None:
            # A 0-d input is one element of a row, and a 0-d parameter is fixed along it.
            shapes = (*(shape or (1,) for shape in input_shapes), *(each.shape for each in parameters))
            rows = lay_out(self._shape or (1,), shapes, count)
        else:
            rows, parameters = lay_out_blocks(self._shape, blocks, parameters)
        self._variant, self._input_tiles = kernel, rows.tiles[:count]
        self._access = Access(
            count,
            rows.streams,
            rows.are_short,
            bypasses_cache=False,
            in_runs=rows.in_runs,
            long_runs=rows.long_runs,
        )
        self._bound = (
            rows.geometry,
            rows.run_indices,
            np.array(constants, np.int64).astype(np.int32).tobytes(),
            *(_stored(_tiled(*pair)) for pair in zip(parameters, rows.tiles[count:], strict=True)),
        )
        self._fill_new: Callable[..., int] = self._fill
        #: `fill_given(out, *inputs)` is `run` with no checks. It gives 1, and does nothing, if they overlap.
        self.fill_given = self._fill_new
        # Most calls are short enough for each line of Python to show, so those go straight to the kernel.
        if self._size < 2 * ELEMENTS_PER_THREAD and all(tile is None for tile in self._input_tiles):
            whole = partial(load_kernel(*kernel, self._access), 0, self._size, *self._bound)
            self._fill_new = self.fill_given = whole
        elif self._size * dtype.itemsize >= _BEYOND_CACHE_BYTES and rows.length >= _SHORTEST_BYPASSING_ROW:
            # Not for a new array: the system zeroes its pages on first touch, which puts them in the cache.
            self.fill_given = partial(self._fill, bypasses_cache=True)

    def _fill(self, out: np.ndarray, *inputs: np.ndarray, bypasses_cache: bool = False) -> int:
        kernel = load_kernel(*self._variant, self._access._replace(bypasses_cache=bypasses_cache))
        arguments = *self._bound, out, *map(_tiled, inputs, self._input_tiles)
        return max(run_ranges(lambda start, stop: kernel(start, stop, *arguments), self._size))

    def steps(self, out: np.ndarray, *inputs: np.ndarray) -> list[Step]:
        """`run`, bound to contiguous buffers of the planned shapes and types, which do not overlap."""
        steps: list[Step] = []
        operands = list(inputs)
        for index, (given, tile) in enumerate(zip(inputs, self._input_tiles, strict=True)):
            if tile is not None:
                operands[index] = np.empty(tile.size, given.dtype)
                steps.append(partial(given.ravel().take, tile, out=operands[index], mode="clip"))
        return [
            *steps,
            Call((*self._variant, self._access), self._size, (*self._bound, out, *operands), _GRAIN),
        ]

    def run(self, out: np.ndarray | None, *inputs: np.ndarray) -> np.ndarray:
        """The result for contiguous inputs of the planned shapes, in `out` if that is given."""
        if out is None:
            out = self._empty(self._shape, self._dtype)
            self._fill_new(out, *inputs)
            return out
        if type(out) is not np.ndarray or out.dtype is not self._dtype or out.shape != self._shape:
            check_out(out, self._dtype, self._shape)
        try:
            if not self.fill_given(out, *inputs):
                return out
        except ValueError:  # NumPy would not lend it as one writable block
            check_out(out, self._dtype, self._shape)
        out[...] = self.run(None, *inputs)  # it is strided, or overlaps an input
        return out


def broadcast_shape(*shapes: Shape) -> Shape:
    if len(set(shapes)) == 1:
        return shapes[0]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None


def check_out(out: object, dtype: np.dtype[Any], shape: Shape) -> np.ndarray:
    """Refuse an `out=` argument that cannot take the result."""
    if not isinstance(out, np.ndarray):
        raise InvalidTypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.dtype != dtype:
        raise InvalidTypeError(f"out has type {out.dtype}, but the result has type {dtype}")
    if out.shape != shape:
        raise InvalidValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise InvalidValueError("out is read-only")
    return out
