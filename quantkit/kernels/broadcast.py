"""Runs element-wise kernels: lays a broadcast out as long rows, and shares them among threads."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import Any, NamedTuple

import numpy as np

from quantkit.errors import InvalidTypeError, InvalidValueError
from quantkit.kernels.cache import load_kernel
from quantkit.kernels.threads import ELEMENTS_PER_THREAD, run_ranges

Shape = tuple[int, ...]

_VECTOR = 64  # the widest that any CPU gets
_LONG_ROW = 256  # the cost of starting a row no longer shows
_TILE_IN_CACHE = 2048  # elements an operand may grow to and stay in the first-level cache
_LARGEST_TILE = 1 << 16  # no operand is ever expanded beyond this


class _Rows(NamedTuple):
    geometry: bytes  # the row length; then size and operand strides of each outer dimension, innermost first
    streams: tuple[bool, ...]  # whether each operand advances along a row
    tiles: tuple[np.ndarray | None, ...]  # for an operand that is repeated to lengthen rows, its indices


def _merged(shape: Shape, operand_shapes: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """The same broadcast in the fewest dimensions."""
    padded = [(1,) * (len(shape) - len(operand)) + operand for operand in operand_shapes]
    sizes: list[int] = []
    patterns: list[list[bool]] = []
    for axis, size in enumerate(shape):
        pattern = [operand[axis] != 1 for operand in padded]
        if size != 1 and patterns[-1:] == [pattern]:
            sizes[-1] *= size
        elif size != 1:
            sizes.append(size)
            patterns.append(pattern)
    return sizes, [
        [size if pattern[index] else 1 for size, pattern in zip(sizes, patterns, strict=True)]
        for index in range(len(padded))
    ]


def _rows_to_join(sizes: list[int], operands: list[list[int]]) -> int:
    """How many consecutive rows should become one, at the price of tiling the small operands."""
    if len(sizes) < 2 or sizes[-1] >= _LONG_ROW:
        return 1
    rows, length = sizes[-2:]
    joined = _TILE_IN_CACHE // length
    if joined >= rows:
        joined = rows
    elif len(sizes) == 2:  # the outermost dimension may end on a short row
        whole_vectors = _VECTOR // gcd(length, _VECTOR)
        joined = joined // whole_vectors * whole_vectors or joined
    else:
        joined = next(count for count in range(joined, 0, -1) if rows % count == 0)
    stretch_limit = _LARGEST_TILE if length < _VECTOR // 4 else _TILE_IN_CACHE if length < _VECTOR else 0
    for operand in operands:
        if operand[-2:] == [rows, 1] and prod(operand) * length > stretch_limit:
            return 1
        if operand[-2:] == [1, length] and prod(operand) * joined > _LARGEST_TILE:
            return 1
    return joined


@lru_cache(maxsize=256)
def _lay_out(shape: Shape, operand_shapes: tuple[Shape, ...]) -> _Rows:
    sizes, operands = _merged(shape, operand_shapes)
    tiles: list[np.ndarray | None] = [None] * len(operands)
    if not sizes or 0 in sizes:
        sizes, operands = [1], [[1] for _ in operands]
    while (joined := _rows_to_join(sizes, operands)) > 1:
        rows, length = sizes[-2:]
        sizes[-2:] = -(-rows // joined), joined * length
        for index, operand in enumerate(operands):
            per_row, along_row = operand[-2] > 1, operand[-1] > 1
            if per_row != along_row:
                tile = tiles[index]
                indices = (np.arange(prod(operand)) if tile is None else tile).reshape(operand)
                tiles[index] = np.broadcast_to(
                    indices, (*operand[:-2], rows if per_row else joined, length)
                ).ravel()
            operand[-2:] = sizes[-2] if per_row else 1, sizes[-1] if per_row or along_row else 1
        if joined < rows:
            break
        for dimensions in (sizes, *operands):
            del dimensions[-2]

    geometry = [sizes[-1]]
    for axis in reversed(range(len(sizes) - 1)):
        geometry += [sizes[axis], *(prod(each[axis + 1 :]) if each[axis] > 1 else 0 for each in operands)]
    if len(sizes) == 1:
        geometry += [1, *(0 for _ in operands)]
    # One element streams too, so that it needs no kernel of its own.
    streams = tuple(
        each[-1] > 1 or given == shape != () for each, given in zip(operands, operand_shapes, strict=True)
    )
    return _Rows(np.array(geometry, np.int64).tobytes(), streams, tuple(tiles))


def _tiled(array: np.ndarray, tile: np.ndarray | None) -> np.ndarray:
    return array if tile is None else array.ravel().take(tile)


class Loop:
    """An element-wise kernel, bound to the shapes of its inputs and to its parameters.

    `kernel` names a factory and its variant. The kernel's operands are the inputs and then the
    `parameters`, which broadcast against them. `constants` are int32 or float32 bits.
    """

    def __init__(
        self,
        kernel: tuple[Any, ...],
        dtype: np.dtype[Any],
        input_shapes: Sequence[Shape],
        parameters: Sequence[np.ndarray] = (),
        constants: Sequence[int] | np.ndarray = (),
    ) -> None:
        self._dtype = dtype
        self._shape = broadcast_shape(*input_shapes)
        self._size = prod(self._shape)
        # A 0-d input is one element of a row, and a 0-d parameter is fixed along it.
        shapes = (*(shape or (1,) for shape in input_shapes), *(each.shape for each in parameters))
        rows = _lay_out(self._shape or (1,), shapes)
        input_tiles, parameter_tiles = rows.tiles[: len(input_shapes)], rows.tiles[len(input_shapes) :]
        self._input_tiles = input_tiles if any(tile is not None for tile in input_tiles) else ()
        self._kernel = load_kernel(*kernel, rows.streams)
        self._header = rows.geometry, np.array(constants, np.int64).astype(np.int32).tobytes()
        self._parameters = tuple(
            _tiled(array, tile).tobytes() for array, tile in zip(parameters, parameter_tiles, strict=True)
        )

    def run(self, out: np.ndarray | None, *inputs: np.ndarray) -> np.ndarray:
        """The result for contiguous inputs of the planned shapes, in `out` if that is given."""
        if out is None:
            result = np.empty(self._shape, self._dtype)
        else:
            direct = check_out(out, self._dtype, self._shape).flags.c_contiguous
            for array in inputs:
                direct = direct and not np.may_share_memory(out, array)
            result = out if direct else np.empty(self._shape, self._dtype)
        if self._input_tiles:
            inputs = tuple(map(_tiled, inputs, self._input_tiles))
        arguments = self._header + inputs + self._parameters
        if self._size < 2 * ELEMENTS_PER_THREAD:
            self._kernel(result, 0, self._size, *arguments)
        else:
            run_ranges(lambda start, stop: self._kernel(result, start, stop, *arguments), self._size)
        if out is None or out is result:
            return result
        out[...] = result
        return out


def broadcast_shape(*shapes: Shape) -> Shape:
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
