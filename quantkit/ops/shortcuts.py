"""Faster forms of an 8-bit operator. One is used only if it gives the reference's code for every pair."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from quantkit.element_types import code_range, type_name
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Shape
from quantkit.ops.look_up import every_code

_REACH = 6  # how far from the rounded slopes the search goes
# The search tries the nearest slopes first. Where many pairs tie it samples only some of them, so a distant
# candidate may seem to fit, and then fail the full check.
_STEPS = np.array(sorted(product(range(-_REACH, _REACH + 1), repeat=2), key=lambda step: math.hypot(*step)))
_MOST_CLOSE_PAIRS = 1 << 10
_DIVISORS = range(2, 130, 2)


class Binary(NamedTuple):
    """A kernel of two inputs with its constants, before their shapes are known."""

    kernel: tuple[Any, ...]
    dtype: np.dtype[Any]
    constants: tuple[int, ...] | np.ndarray

    def loop(self, *shapes: Shape) -> Loop:
        return Loop((*self.kernel, type_name(self.dtype)), self.dtype, shapes, constants=self.constants)


def linear(dtype: np.dtype[Any], *constants: int) -> Binary:
    """`pairs.linear` with these constants, in the variant without the steps that they do not need."""
    *_, extra, _shift, _zero_point, lowest, highest = constants
    return Binary(
        ("elementwise.pairs.linear", extra != 0, (lowest, highest) != code_range(dtype)), dtype, constants
    )


def exact_shortcut(
    reference: Callable[[np.ndarray, np.ndarray], np.ndarray],
    dtype: np.dtype[Any],
    slopes: tuple[float, float] | None,
    *codes: int,
) -> Binary:
    """The fastest kernel that gives the `reference`'s result for every pair of codes.

    `slopes` are the output codes for each code of a and of b. `codes` are the zero points of a, b and the
    output, and the activation range. If no formula fits, the kernel looks the results up in a table.
    """
    table = reference(every_code(dtype)[:, None], every_code(dtype)).ravel()
    a, b = every_code(dtype).repeat(256), np.tile(every_code(dtype), 256)
    if slopes:
        forms = (linear(dtype, *constants) for constants in _linear_forms(a, b, table, slopes, *codes))
        for candidate in chain(forms, _small_ratio_forms(table.reshape(256, 256), slopes, *codes)):
            if np.array_equal(candidate.loop(a.shape, b.shape).run(None, a, b), table):
                return candidate
    return Binary(("elementwise.pairs.look_up",), dtype, table.view(np.int32))


def _small_ratio_forms(
    table: np.ndarray,
    slopes: tuple[float, float],
    a_zero_point: int,
    b_zero_point: int,
    zero_point: int,
    lowest: int,
    highest: int,
) -> Iterator[Binary]:
    """`pairs.small_ratio`, if the slopes are small whole numbers over one even divisor.

    Every result is then either an exact tie or far from one. TFLite rounds one input as it rescales it, and
    that rounding and the result's sign decide which way a tie goes.
    """
    exact = np.outer(_DIVISORS, slopes)
    fits = np.flatnonzero((abs(exact - np.rint(exact)).max(axis=1) < 1e-4) & (abs(exact).sum(axis=1) < 120))
    if not fits.size:
        return
    divisor, (a_factor, b_factor) = _DIVISORS[fits[0]], map(round, exact[fits[0]])
    codes = every_code(table.dtype).astype(np.int32)
    total = (codes[:, None] - a_zero_point) * a_factor + (codes - b_zero_point) * b_factor
    goes_down = table != np.clip((total + divisor // 2) // divisor + zero_point, lowest, highest)
    lift = -int(total.min()) // divisor + 1  # whole codes that keep every total above zero
    centre = lift * divisor + divisor // 2
    bias, reciprocal = centre - a_zero_point * a_factor - b_zero_point * b_factor, -(-65536 // divisor)
    numbers = a_factor, b_factor, bias, centre, reciprocal, zero_point - lift, lowest, highest
    # The input with the larger scale is only halved, which is exact.
    keyed_by_a = abs(a_factor) < abs(b_factor)
    bits = np.array([(goes_down & side).any(axis=int(keyed_by_a)) for side in (total >= 0, total < 0)])
    words = np.packbits(bits.reshape(4, 8, 16), axis=1, bitorder="little").ravel().view(np.int32)
    yield Binary(("elementwise.pairs.small_ratio", keyed_by_a), table.dtype, (*words.tolist(), *numbers))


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
        np.subtract(x, z, dtype=np.int32)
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
    centre = [round(slope * 2**shift) for slope in slopes]
    factors = centre + _STEPS
    # A pair gives the right code when `gap <= bias < gap + 2**shift`. If that is the lowest or highest code,
    # any result beyond would be limited to it too, so only one of the two bounds applies.
    gap = (y << shift) - a * centre[0] - b * centre[1]

    def tightest(pairs: np.ndarray, sign: int) -> np.ndarray:
        """For each candidate, the largest `sign * gap` among these pairs."""
        if not pairs.any():
            return np.full(len(factors), -np.inf)
        gaps = sign * gap
        close = np.flatnonzero(pairs & (gaps >= int(gaps[pairs].max()) - 4 * 255 * _REACH))
        close = close[:: -(-close.size // _MOST_CLOSE_PAIRS)]
        # These few pairs differ by little, so float32 is exact for them, and far quicker.
        base, (a_steps, b_steps) = int(gaps[close[0]]), (sign * _STEPS.T[..., None]).astype(np.float32)
        moved = (
            np.float32(gaps[close] - base) - a_steps * np.float32(a[close]) - b_steps * np.float32(b[close])
        )
        return moved.max(axis=1).astype(np.float64) + base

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
