"""Lays a broadcast out as rows that are long enough for vectors, without materialising it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

_VECTOR = 64  # the widest that any CPU gets
_LONG_ROW = 256  # the cost of starting a row no longer shows
_TILE_IN_CACHE = 2048  # elements an operand may grow to and stay in the first-level cache
_LARGEST_TILE = 1 << 18  # no operand is ever expanded beyond this


class Access(NamedTuple):
    """How a kernel touches memory. It is the last part of every element-wise kernel's variant."""

    inputs: int  # how many operands come with each call; the rest are parameters
    streams: tuple[bool, ...]  # whether each operand advances along a row
    short_rows: bool  # whether starting a row costs enough to deserve a loop of its own
    bypasses_cache: bool  # whether the output goes straight to memory


class Rows(NamedTuple):
    length: int
    are_short: bool
    geometry: bytes  # the row length; then size and operand strides of each outer dimension, innermost first
    streams: tuple[bool, ...]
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
    if len(sizes) < 2 or sizes[-1] >= 2 * _VECTOR or sizes[-1] == _VECTOR:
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
        if joined * length < _VECTOR:
            joined = rows
    stretch_limit = _LARGEST_TILE if length < _VECTOR // 2 else 8 * _TILE_IN_CACHE if length < _VECTOR else 0
    for operand in operands:
        if operand[-2:] == [rows, 1] and prod(operand) * length > stretch_limit:
            return 1
        if operand[-2:] == [1, length] and prod(operand) * joined > _LARGEST_TILE:
            return 1
    return joined


@lru_cache(maxsize=256)
def lay_out(shape: Shape, operand_shapes: tuple[Shape, ...]) -> Rows:
    """How to walk an output of `shape`, which the operands broadcast to."""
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
    are_short = len(sizes) > 1 and sizes[-1] < _LONG_ROW
    return Rows(sizes[-1], are_short, np.array(geometry, np.int64).tobytes(), streams, tuple(tiles))
