"""Lays a broadcast out as rows that are long enough for vectors, without materialising it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]

#: A parameter in runs is read a register at a time, so this many elements must follow its last one.
RUN_PADDING = 16
_VECTOR = 64  # the widest that any CPU gets
_LONG_RUN = 5  # a vector is four registers, so it touches no more such runs than a register has lanes
_LONG_ROW = 256  # the cost of starting a row no longer shows
_TILE_IN_CACHE = 2048  # elements an operand may grow to and stay in the first-level cache
_LARGEST_TILE = 1 << 18  # no operand is ever expanded beyond this


class Access(NamedTuple):
    """How a kernel touches memory. It is the last part of every element-wise kernel's variant."""

    #: How many operands come with each call. The rest are parameters, which are bound once.
    inputs: int
    #: Whether each operand advances along a row.
    streams: tuple[bool, ...]
    #: Whether starting a row costs enough to deserve a loop of its own.
    short_rows: bool
    #: Whether the output goes straight to memory.
    bypasses_cache: bool
    #: Which parameters advance only once in each run of columns, as the scales of blocks do.
    in_runs: tuple[int, ...] = ()
    #: Whether one register of those parameters serves a whole vector.
    long_runs: bool = False


class Blocks(NamedTuple):
    """Parameters that change every `size` elements along an axis. The last block may be short."""

    axis: int
    size: int


class Rows(NamedTuple):
    """The way through an output and its operands."""

    length: int
    are_short: bool
    #: As int64: the row length, the run length and 2**64 over it. Then for each outer dimension, innermost
    #: first, its size and each operand's stride.
    geometry: bytes
    streams: tuple[bool, ...]
    #: For an operand that is repeated to lengthen the rows, the indices that repeat it.
    tiles: tuple[np.ndarray | None, ...]
    in_runs: tuple[int, ...]
    #: `column // run` as int32, for a run and a vector more. It spreads parameters over a register's lanes.
    run_indices: bytes
    long_runs: bool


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


def _parameters_in_runs(sizes: list[int], operands: list[list[int]], inputs: int) -> tuple[int, ...]:
    """The parameters with one value a row, if rows are shorter than a vector and could join but for them."""
    if len(sizes) < 2 or sizes[-1] >= _VECTOR:
        return ()
    partial = [index for index, each in enumerate(operands) if each[-2:] not in (sizes[-2:], [1, 1])]
    can_run = all(index >= inputs and operands[index][-1] == 1 for index in partial)
    return tuple(partial) if can_run else ()


@lru_cache(maxsize=256)
def lay_out(shape: Shape, operand_shapes: tuple[Shape, ...], inputs: int) -> Rows:
    """How to walk an output of `shape`, which the operands broadcast to. The first `inputs` are inputs."""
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

    run, in_runs = 1, _parameters_in_runs(sizes, operands, inputs)
    if in_runs:
        run = sizes[-1]
        for dimensions in (sizes, *operands):
            dimensions[-2:] = [prod(dimensions[-2:])]
    # One element streams too, so that it needs no kernel of its own.
    streams = tuple(
        each[-1] > 1 or given == shape != () for each, given in zip(operands, operand_shapes, strict=True)
    )
    return _rows(sizes, operands, streams, tuple(tiles), run, in_runs)


def lay_out_blocks(
    shape: Shape, blocks: Blocks, parameters: Sequence[np.ndarray]
) -> tuple[Rows, Sequence[np.ndarray]]:
    """How to walk one input of `shape`, and its parameters, each of which is 0-d or has one value a block."""
    outer, length, inner = prod(shape[: blocks.axis]), shape[blocks.axis], prod(shape[blocks.axis + 1 :])
    size = min(blocks.size, length)
    count = -(-length // size)
    # If only the tensor's very last block is short, the loop simply stops early. Otherwise:
    if length % size and outer > 1:
        if inner == 1:  # each row is a series of runs, and starts a new one
            operands = [[outer, length], *([outer, count] if each.ndim else [1, 1] for each in parameters)]
            streams = tuple(each[-1] > 1 for each in operands)
            in_runs = tuple(index for index in range(1, len(operands)) if streams[index])
            return _rows(
                [outer, length], operands, streams, (None,) * len(operands), size, in_runs
            ), parameters
        # Cut the blocks into smaller ones, of a size that leaves none short.
        owners = np.arange(0, length, gcd(length, size)) // size
        parameters = [each.take(owners, blocks.axis) if each.ndim else each for each in parameters]
        size, count = gcd(length, size), owners.size
    whole = outer, count, size, inner
    shapes = ((outer, count, 1, inner) if each.ndim else () for each in parameters)
    return lay_out(whole, (whole, *shapes), 1), parameters


def _rows(
    sizes: list[int],
    operands: list[list[int]],
    streams: tuple[bool, ...],
    tiles: tuple[np.ndarray | None, ...],
    run: int,
    in_runs: tuple[int, ...],
) -> Rows:
    geometry = [sizes[-1], run, -(-(2**64) // run) if in_runs else 0]
    for axis in reversed(range(len(sizes) - 1)):
        geometry += [sizes[axis], *(prod(each[axis + 1 :]) if each[axis] > 1 else 0 for each in operands)]
    if len(sizes) == 1:
        geometry += [1, *(0 for _ in operands)]
    are_short = len(sizes) > 1 and sizes[-1] < _LONG_ROW
    run_indices = (np.arange(run + _VECTOR, dtype=np.int32) // run).tobytes() if in_runs else b""
    packed, long_runs = np.array(geometry, np.uint64).tobytes(), bool(in_runs) and run >= _LONG_RUN
    return Rows(sizes[-1], are_short, packed, streams, tiles, in_runs, run_indices, long_runs)
