"""The orders in which ONNX Runtime's matrix product adds float32, on x86 with one thread.

Each function takes `rows` as (pixel, group, step) and `filters` as (group, filter, step), and starts
from `total`, which broadcasts against the result: (pixel, group, filter).
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from quantkit.ops.onnx.coding import FLOAT, fma, in_turn

_STRIDE = 128


def block_length(columns: int) -> int:
    """How many steps make a block. A narrow product has room in its buffer for longer ones."""
    return _STRIDE << sum(columns <= width for width in (64, 32, 16))


def runs_of_four(count: int) -> list[int]:
    """Fours, and then a pair and a single as far as they are needed."""
    return [4] * (count // 4) + [length for length in (2, 1) if count & length]


def in_blocks(rows: np.ndarray, filters: np.ndarray, total: np.ndarray, block: int) -> np.ndarray:
    """The usual order: a chain of fused steps for each block."""
    for start in range(0, rows.shape[2], block):
        chain = np.zeros((), FLOAT)
        for step in range(start, min(start + block, rows.shape[2])):
            chain = fma(rows[:, :, step, None], filters[:, :, step], chain)
        total = total + chain
    return total


def in_fours(rows: np.ndarray, filters: np.ndarray, total: np.ndarray) -> np.ndarray:
    """For one row times a matrix: rounded products, which join the total in short runs."""
    for start, stop in pairwise(np.cumsum([0, *runs_of_four(rows.shape[2])])):
        total = total + sum(rows[:, :, step, None] * filters[:, :, step] for step in range(start, stop))
    return total


def in_lanes(rows: np.ndarray, filters: np.ndarray, total: np.ndarray) -> np.ndarray:
    """For a matrix times one column: eight sums, which are joined in a way that depends on the row."""
    products = np.pad(rows[:, :, None] * filters, [(0, 0)] * 3 + [(0, -rows.shape[2] % 8)])
    lanes = in_turn(products.reshape(*products.shape[:3], -1, 2, 4), 3)
    a, b, c, d = np.moveaxis(lanes, -1, 0)  # each has both halves of the register
    by_fours = (((a + b) + c) + d).sum(-1)
    by_pairs = (a + c).sum(-1) + (b + d).sum(-1)
    alone = ((a + b) + (c + d)).sum(-1)
    count = filters.shape[1]
    index = np.arange(count)
    return total + np.select([index < count & ~3, index < count & ~1], [by_fours, by_pairs], alone)
