"""Faults in which one side is the device's own buffer, with padded rows or with channels in blocks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

import numpy as np

from quantkit.comparison.diagnosis.case import Case, Hypothesis
from quantkit.comparison.diagnosis.order import divisors, telling_indices
from quantkit.comparison.pair import Side

# For each of some flat indices of the dense tensor, where the buffer has that element.
Placement = Callable[[np.ndarray], np.ndarray]
Key = TypeVar("Key")

_ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128)
_FINALISTS = 3


def padded_rows(case: Case) -> Iterator[Hypothesis]:
    """Each row, pixel or plane is followed by padding, so that the next one starts at a round address."""
    for dense, buffer in _dense_and_buffer(case):
        strides = []
        for length in divisors(dense.size)[1:-1].tolist():
            rows, extra = dense.size // length, buffer.size - dense.size
            # The last row may or may not have its padding.
            strides += [(length, length + extra // n) for n in (rows, rows - 1) if extra and extra % n == 0]
        # The lengths tell nothing if the dump was cut to the tensor's size, or if its end is padded too.
        for axis in range(1, len(dense.shape)):
            length = math.prod(dense.shape[axis:])
            strides += [(length, _aligned(length, to)) for to in _ALIGNMENTS if length % to and length > 1]
        placements = {each: partial(_in_rows, *each) for each in strides if each[0] < dense.size}
        for length, stride in _likeliest(case, dense, buffer, placements):
            yield Hypothesis(
                "padded-rows",
                dense,
                partial(_residual, case, dense, buffer, placements[length, stride]),
                f"{buffer.name} has padding after every {length} elements, for a row stride of {stride}",
                f"drop the padding: convert --shape {dense.size // length},{length} --layout hw{stride}:hw",
                {"side": buffer.name, "length": length, "stride": stride},
                bits=math.log2(len(placements)),
                freedom=2,
            )


def channel_blocks(case: Case) -> Iterator[Hypothesis]:
    """NC1HWC2: the channels are split into blocks of C2, and each block is stored pixel by pixel."""
    for dense, buffer in _dense_and_buffer(case):
        placements = {}
        for order, (batch, channels, rows, columns) in _image_shapes(dense, buffer):
            for block in _ALIGNMENTS:
                pixels, spare = divmod(buffer.size, batch * _aligned(channels, block))
                stride = pixels // rows
                fits = not spare and pixels % rows == 0 and stride > 0 and rows * columns > 1
                fits &= stride in (columns, *(_aligned(columns, to) for to in _ALIGNMENTS if rows > 1))
                # With a single block, the same order has a simpler name: a transposition, or padded rows.
                is_simpler = channels == block or (channels < block and order == "nhwc")
                if fits and not is_simpler:
                    shape = batch, channels, rows, columns
                    placements[order, shape, block, stride] = partial(_in_blocks, order, shape, block, stride)
        for order, shape, block, stride in _likeliest(case, dense, buffer, placements):
            width = "w" if stride == shape[3] else f"w{stride}"
            yield Hypothesis(
                "channel-blocks",
                dense,
                partial(_residual, case, dense, buffer, placements[order, shape, block, stride]),
                f"{buffer.name} has its {shape[1]} channels in blocks of {block} (NC1HWC2)"
                + ", with the last block padded" * bool(shape[1] % block)
                + f", and a row stride of {stride} pixels" * (stride != shape[3]),
                f"undo the blocks: convert --shape {','.join(map(str, shape))} "
                f"--layout nc1h{width}c2={block}:{order}",
                {"side": buffer.name, "block": block, "shape": list(shape), "order": order, "stride": stride},
                bits=2 + math.log2(len(placements)),
                freedom=2,
            )


def _dense_and_buffer(case: Case) -> Iterator[tuple[Side, Side]]:
    """The buffer is the longer side. At equal lengths it is the board's."""
    if case.expected.size <= case.actual.size:
        yield case.expected, case.actual
    elif not case.pair.partial:
        yield case.actual, case.expected


def _image_shapes(dense: Side, buffer: Side) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each order that the dense side may have, with its sizes as (batch, channels, rows, columns)."""
    if len(dense.shape) in (3, 4):
        batch, first, second, third = (1, *dense.shape)[-4:]
        yield "nchw", (batch, first, second, third)
        yield "nhwc", (batch, third, first, second)
    elif dense.size != buffer.size:  # at equal lengths and with no shape, `layout` finds the same order
        for channels in divisors(dense.size)[1:-1].tolist():
            for order in ("nchw", "nhwc"):
                yield order, (1, channels, 1, dense.size // channels)


def _aligned(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _in_rows(length: int, stride: int, indices: np.ndarray) -> np.ndarray:
    return indices // length * stride + indices % length


def _in_blocks(
    order: str, shape: tuple[int, ...], block: int, stride: int, indices: np.ndarray
) -> np.ndarray:
    sizes = dict(zip("nchw", shape, strict=True))
    at = dict(zip(order, np.unravel_index(indices, [sizes[axis] for axis in order]), strict=True))
    stored = sizes["n"], -(-sizes["c"] // block), sizes["h"], stride, block
    return np.ravel_multi_index((at["n"], at["c"] // block, at["h"], at["w"], at["c"] % block), stored)


def _residual(case: Case, dense: Side, buffer: Side, place: Placement, indices: np.ndarray) -> np.ndarray:
    places = place(indices)
    left = case.at(buffer, np.minimum(places, buffer.size - 1)) - case.at(dense, indices)
    return np.where(places < buffer.size, left, np.nan)


def _likeliest(case: Case, dense: Side, buffer: Side, placements: Mapping[Key, Placement]) -> list[Key]:
    """The few placements that fit best, of those that find at least half of the tensor in the buffer."""
    middle = np.array([dense.size // 2])
    keys = [key for key, place in placements.items() if place(middle)[0] < buffer.size]
    probes = telling_indices(case, dense) if keys else middle

    def error(key: Key) -> float:
        left = np.abs(_residual(case, dense, buffer, placements[key], probes))
        return float(np.nansum(left)) / max(int(np.count_nonzero(~np.isnan(left))), 1)

    return sorted(keys, key=error)[:_FINALISTS]
