"""Faster forms of an 8-bit operator. One is used only if it gives the reference's code for every pair."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from quantkit.element_types import code_range
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Shape

_REACH = 6  # how far from the rounded slopes the search goes
# Nearest first: where many pairs tie only some are looked at, so far candidates may seem to fit.
_STEPS = np.array(sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=lambda step: math.hypot(*step)))
_MOST_CLOSE_PAIRS = 1 << 10


class Binary(NamedTuple):
    """A kernel of two inputs with its constants, before their shapes are known."""

    kernel: tuple[Any, ...]
    dtype: np.dtype[Any]
    constants: tuple[int, ...] | np.ndarray

    def loop(self, *shapes: Shape) -> Loop:
        return Loop((*self.kernel, self.dtype.name), self.dtype, shapes, constants=self.constants)


def linear(dtype: np.dtype[Any], *constants: int) -> Binary:
    """`pairs.linear` with these constants, less the steps that they make needless."""
    *_, extra, _shift, _zero_point, lowest, highest = constants
    return Binary(
        ("elementwise.pairs.linear", extra != 0, (lowest, highest) != code_range(dtype)), dtype, constants
    )


def exact_shortcut(reference: Binary, slopes: tuple[float, float] | None, *codes: int) -> Binary:
    """A linear form if the search finds an exact one, and otherwise a table of the reference's results.

    `codes` are the zero points of a, b and the output, and the activation range.
    """
    a, b = np.indices((256, 256), np.uint8).reshape(2, -1).view(reference.dtype)
    table = reference.loop(a.shape, b.shape).run(None, a, b)
    if slopes:
        for constants in _linear_forms(a, b, table, slopes, *codes):
            candidate = linear(reference.dtype, *constants)
            if np.array_equal(candidate.loop(a.shape, b.shape).run(None, a, b), table):
                return candidate
    return Binary(("elementwise.pairs.look_up",), reference.dtype, table.view(np.int32))


def _linear_forms(
    a: np.ndarray,
    b: np.ndarray,
    table: np.ndarray,
    slopes: tuple[float, float],
    a_zero_point: int,
    b_zero_point: int,
    zero_point: int,
    lowest: int,
    highest: int,
) -> Iterator[tuple[int, ...]]:
    """Constants for `pairs.linear` that are likely to be exact. docs/add.md derives the search."""
    a, b, y = (
        np.subtract(x, z, dtype=np.int64)
        for x, z in ((a, a_zero_point), (b, b_zero_point), (table, zero_point))
    )
    low, high = code_range(table.dtype)
    largest = sum(
        abs(slope) * max(high - z, z - low)
        for slope, z in zip(slopes, (a_zero_point, b_zero_point), strict=True)
    )
    shift = 31 - int(largest + 2).bit_length()
    if shift < 1:
        return
    centre = np.rint(np.multiply(slopes, 2.0**shift)).astype(np.int64)
    factors = centre + _STEPS
    # A pair gives its code when `gap <= bias < gap + 2**shift`; one bound is void if the code was limited.
    gap = (y << shift) - a * centre[0] - b * centre[1]

    def tightest(pairs: np.ndarray, sign: int) -> np.ndarray:
        """For each candidate, the largest `sign * gap` among these pairs."""
        gaps = sign * gap[pairs]
        if not gaps.size:
            return np.full(len(factors), -np.inf)
        close = np.flatnonzero(gaps >= gaps.max() - 4 * 255 * _REACH)
        close = close[:: -(-close.size // _MOST_CLOSE_PAIRS)]
        return (gaps[close] - sign * _STEPS @ [a[pairs][close], b[pairs][close]]).max(axis=1)

    # Ties round away from zero, so the steps above the zero point may want a larger bias than those below.
    half = 1 << shift - 1
    floors = [tightest((table > lowest) & side, 1) for side in (y <= 0, y > 0)]
    ceilings = [2 * half - 1 - tightest((table < highest) & side, -1) for side in (y < 0, y >= 0)]
    common = np.clip(half, np.maximum(*floors), np.minimum(*ceilings))
    for below, above in (common, common), np.clip(half, floors, ceilings):
        fits = (floors[0] <= below) & (below <= ceilings[0]) & (floors[1] <= above) & (above <= ceilings[1])
        for index in np.flatnonzero(fits)[:3]:
            a_factor, b_factor = factors[index].tolist()
            bias = int(below[index]) - a_factor * a_zero_point - b_factor * b_zero_point
            yield (
                a_factor,
                b_factor,
                bias,
                int(above[index] - below[index]),
                shift,
                zero_point,
                lowest,
                highest,
            )
