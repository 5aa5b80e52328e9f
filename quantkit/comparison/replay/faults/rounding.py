"""The ways in which firmware rounds when it scales an integer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from quantkit.comparison.replay.faults.subject import COMMON, PLAUSIBLE, RARE

#: Takes integers, a multiplier and a shift, and gives about `integers * multiplier * 2**(shift - 31)`.
Scale = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

MODES = {
    "down": "truncates (it rounds down, as a plain right shift does)",
    "zero": "truncates (it rounds towards zero, as a cast or a division does)",
    "up": "rounds ties up",
    "away": "rounds ties away from zero",
    "even": "rounds ties to even",
    "ceiling": "rounds every fraction up",
    "half": "adds a half and then truncates towards zero, which is wrong for negative values",
}
# The usual ways cost less evidence.
_UNUSUAL = ("ceiling", "half")


class Rounding(NamedTuple):
    detail: str
    price: float
    scale: Scale


def divided(numerator: np.ndarray, divisor: Any, mode: str) -> np.ndarray:
    """The quotient of integers, rounded in one of the `MODES`."""
    if mode in _UNUSUAL:
        return (
            -(-numerator // divisor)
            if mode == "ceiling"
            else divided(numerator + divisor // 2, divisor, "zero")
        )
    quotient, rest = np.divmod(numerator, divisor)
    if mode in ("down", "zero"):
        return quotient + ((mode == "zero") & (rest > 0) & (quotient < 0))
    tie_goes_up = {"up": True, "away": quotient >= 0, "even": quotient % 2 == 1}[mode]
    return quotient + ((2 * rest > divisor) | ((2 * rest == divisor) & tie_goes_up))


def rounded(values: np.ndarray, mode: str) -> np.ndarray:
    """Real values, rounded in one of the `MODES`."""
    values = values.astype(np.float64)
    if mode in ("up", "away"):
        return np.floor(values + 0.5) if mode == "up" else np.trunc(values + np.copysign(0.5, values))
    if mode == "half":
        return np.trunc(values + 0.5)
    return {"down": np.floor, "zero": np.trunc, "even": np.rint, "ceiling": np.ceil}[mode](values)


def in_floats(factor: np.ndarray, mode: str, integers: np.ndarray) -> np.ndarray:
    """The product in the type of the `factor`, rounded in one of the `MODES`."""
    return rounded(integers.astype(factor.dtype) * factor, mode)


def in_one_step(mode: str, integers: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    return divided(integers * np.int64(multiplier), np.int64(1) << np.clip(31 - np.int64(shift), 0, 62), mode)


def in_two_steps(
    first: str, second: str, integers: np.ndarray, multiplier: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """As gemmlowp does: the high half of the doubled product, and then a right shift."""
    shift = np.asarray(shift, np.int64)
    high = divided((integers << np.maximum(shift, 0)) * np.int64(multiplier), 1 << 31, first)
    return divided(high, np.int64(1) << np.maximum(-shift, 0), second)


def _with_a_32_bit_high_half(
    first: str, second: str, integers: np.ndarray, multiplier: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """The top word of the product, as Arm's SMMUL gives it, doubled only afterwards."""
    shift = np.asarray(shift, np.int64)
    high = divided((integers << np.maximum(shift, 0)) * np.int64(multiplier), 1 << 32, first)
    return divided(2 * high, np.int64(1) << np.maximum(-shift, 0), second)


def _shifting_first(mode: str, integers: np.ndarray, multiplier: np.ndarray, shift: np.ndarray) -> np.ndarray:
    shifted = divided(integers, np.int64(1) << np.maximum(-np.asarray(shift, np.int64), 0), mode)
    return in_two_steps("up", "up", shifted, multiplier, np.maximum(shift, 0))


def roundings() -> Iterator[Rounding]:
    """Each way to apply an integer multiplier. TFLite's double rounding is ("up", "away")."""
    for mode, detail in MODES.items():
        if mode in ("down", "zero"):
            yield Rounding(f"{detail} where it should round", COMMON, partial(in_one_step, mode))
        else:
            price = PLAUSIBLE if mode in _UNUSUAL else COMMON + (mode != "up")
            yield Rounding(f"scales in a single step, and {detail}", price, partial(in_one_step, mode))
    for second, detail in MODES.items():
        price = COMMON + 1 if second in ("down", "up", "away") else PLAUSIBLE
        yield Rounding(
            f"scales in two steps, and the last {detail}", price, partial(in_two_steps, "up", second)
        )
    for first in ("down", "zero"):
        for second in ("away", "up"):
            detail = f"does not round the high half of the product, and then {MODES[second]}"
            price = PLAUSIBLE if first == "down" else RARE
            yield Rounding(detail, price, partial(in_two_steps, first, second))
    for first, second in product(("down", "up"), ("away", "up", "down")):
        detail = f"keeps 32 bits of the product and doubles them, which loses a bit, and then {MODES[second]}"
        yield Rounding(detail, PLAUSIBLE + 2, partial(_with_a_32_bit_high_half, first, second))
    for mode in ("away", "up", "down"):
        yield Rounding(
            "shifts right before it multiplies, not after", PLAUSIBLE, partial(_shifting_first, mode)
        )
