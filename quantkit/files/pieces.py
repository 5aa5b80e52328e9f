"""Cuts a stream of elements so that each piece has parameters that fit it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from quantkit.encodings import Affine, Encoding, scale_shape
from quantkit.files.names import Shape


def in_shape_of(encoding: Encoding, shape: Shape) -> Encoding:
    """The scales of blocks come flat from a raw file or from text. This shapes them for their tensor."""
    if not isinstance(encoding, Affine) or encoding.block_size is None or encoding.axis is None:
        return encoding
    if encoding.scale.ndim > 1 or not -len(shape) <= encoding.axis < len(shape):
        return encoding
    needed = scale_shape(shape, encoding.axis, encoding.block_size)
    if encoding.scale.size != math.prod(needed):
        return encoding
    scales, zero_points = encoding.scale.reshape(needed), encoding.zero_point.reshape(needed)
    return Affine(encoding.dtype, scales, zero_points, encoding.axis, encoding.block_size)


def before_transposing(encoding: Affine, permutation: Sequence[int]) -> Affine:
    """The encoding of a transposed tensor, for its elements in the order that they had before."""
    assert encoding.axis is not None
    scales, zero_points = encoding.scale, encoding.zero_point
    if encoding.block_size is not None:
        scales, zero_points = (each.transpose(np.argsort(permutation)) for each in (scales, zero_points))
    return Affine(encoding.dtype, scales, zero_points, permutation[encoding.axis], encoding.block_size)


def runs_of_rows(
    chunks: Iterator[np.ndarray], shape: Shape, source: Encoding, target: Encoding
) -> Iterator[tuple[np.ndarray, Encoding, Encoding]]:
    """Flat chunks, cut along the first axis and never within a block, each with its own two encodings."""
    row = math.prod(shape[1:])
    period = row * math.lcm(*(_rows_per_scale(each, len(shape)) or 1 for each in (source, target)))
    start = 0
    for piece in _multiples(chunks, period):
        stop = start + piece.size // row
        own = (_of_rows(each, len(shape), start, stop) for each in (source, target))
        yield piece.reshape(-1, *shape[1:]), next(own), next(own)
        start = stop


def _rows_per_scale(encoding: Encoding, rank: int) -> int | None:
    """None if every row has the same parameters."""
    if not isinstance(encoding, Affine) or encoding.axis is None:
        return None
    if encoding.axis % rank == 0:
        return encoding.block_size or 1
    return None if encoding.block_size is None else 1


def _of_rows(encoding: Encoding, rank: int, start: int, stop: int) -> Encoding:
    if (rows := _rows_per_scale(encoding, rank)) is None:
        return encoding
    assert isinstance(encoding, Affine)
    part = slice(start // rows, -(-stop // rows))
    scales, zero_points = encoding.scale[part], encoding.zero_point[part]
    return Affine(encoding.dtype, scales, zero_points, encoding.axis, encoding.block_size)


def runs_of_channels(
    chunks: Iterator[np.ndarray], encoding: Affine, run: int
) -> Iterator[tuple[np.ndarray, Encoding]]:
    """Flat chunks, cut into pieces with one row a channel, each with the parameters of just those channels.

    `run` elements in a row belong to one channel.
    """
    scales, zero_points, position = np.ravel(encoding.scale), np.ravel(encoding.zero_point), 0
    for chunk in chunks:
        while chunk.size:
            first, width = position // run % scales.size, min(run - position % run, chunk.size)
            rows = min(chunk.size // run, scales.size - first) if width == run else 1
            channels = slice(first, first + rows)
            own = Affine(encoding.dtype, scales[channels], zero_points[channels], axis=0)
            yield chunk[: rows * width].reshape(rows, width), own
            chunk, position = chunk[rows * width :], position + rows * width


def whole_slices(chunks: Iterator[np.ndarray], shape: Shape, axis: int) -> Iterator[np.ndarray]:
    """Flat chunks, cut again into arrays of the tensor's rank that are whole from `axis` on."""
    piece_shape = (-1, *(1,) * (axis - 1), *shape[axis:]) if axis else shape
    return (piece.reshape(piece_shape) for piece in _multiples(chunks, math.prod(shape[axis:])))


def _multiples(chunks: Iterator[np.ndarray], period: int) -> Iterator[np.ndarray]:
    """The same elements, in pieces that are multiples of `period` long, and then any that are left."""
    waiting: list[np.ndarray] = []
    size = 0
    for chunk in chunks:
        waiting.append(chunk)
        size += chunk.size
        if size >= period:
            joined = np.concatenate(waiting)
            size %= period
            waiting = [joined[joined.size - size :]]
            yield joined[: joined.size - size]
    if size:
        yield np.concatenate(waiting)
