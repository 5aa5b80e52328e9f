"""Output stages: from a register of sums to int32 values that count from the output's zero point.

Each function takes the numbers of a register of channels, and returns the formula for their sums. What it
computes before returning is done once a panel. `ops/output_stage.py` has the same in NumPy.
"""

from collections.abc import Callable
from typing import TypeAlias

from quantkit.jit.lanes import Lanes
from quantkit.jit.products import high_half
from quantkit.jit.target import CONVERTIBLE, to_int32

Formula: TypeAlias = Callable[[Lanes], Lanes]


def _shifting_right(multiplier: Lanes, shift: Lanes, nudge: int, if_negative: int = 0) -> Formula:
    """For shifts below 0. Both of TFLite's roundings are then one 64-bit addition before one shift."""
    wide = shift.astype("int64")
    scale, rest = high_half(multiplier, (wide.like(1) << 30 - wide) + nudge, if_negative), -1 - shift
    return lambda sums: scale(sums) >> rest


def single_rounding(multiplier: Lanes, shift: Lanes) -> Formula:
    return _shifting_right(multiplier, shift, 0)


def double_rounding(multiplier: Lanes, shift: Lanes) -> Formula:
    """Rounding to 31 bits first moves the product 2**30 away from zero."""
    return _shifting_right(multiplier, shift, 1 << 30, -(1 << 31))


def double_rounding_rectified(multiplier: Lanes, shift: Lanes) -> Formula:
    """For an activation that lets nothing below zero through, so that a sum's sign does not matter."""
    return _shifting_right(multiplier, shift, 1 << 30)


def _in_int32(values: Lanes) -> Lanes:
    return values.at_least(-CONVERTIBLE).at_most(CONVERTIBLE).astype("int32")


def any_shift(multiplier: Lanes, left: Lanes, right: Lanes, nudge: Lanes) -> Formula:
    """In 64 bits throughout. `left` applies to the sum, and wraps there as it does in TFLite."""
    multiplier, right, nudge = (each.astype("int64") for each in (multiplier, right, nudge))

    def formula(sums: Lanes) -> Lanes:
        product = (sums << left.astype(sums.dtype)).astype("int64") * multiplier
        product = product + (product < 0).select(-nudge, nudge)
        return _in_int32(((product >> right - 1) + 1) >> 1)

    return formula


def in_float32(multiplier: Lanes) -> Formula:
    factor = multiplier.view("float32")
    return lambda sums: to_int32((sums.astype("float32") * factor).at_most(CONVERTIBLE), nearest=True)


def in_float64(low_bits: Lanes, high_bits: Lanes) -> Formula:
    factor = ((high_bits.astype("int64") << 32) | low_bits.view("uint32").astype("int64")).view("float64")

    def formula(sums: Lanes) -> Lanes:
        t = sums.astype("float64") * factor
        # Adding the float64 just below one half, and truncating, rounds ties away from zero.
        return _in_int32(t + t.like(0.5 - 2.0**-54).with_sign_of(t))

    return formula


def with_zero_point_in_float32(multiplier: Lanes, zero_point: Lanes) -> Formula:
    """The zero point is added before rounding, where it moves ties and costs the sum its last bits."""
    factor, offset = multiplier.view("float32"), zero_point.astype("float32")

    def formula(sums: Lanes) -> Lanes:
        t = (sums.astype("float32") * factor + offset).at_least(-CONVERTIBLE).at_most(CONVERTIBLE)
        return to_int32(t, nearest=True) - zero_point

    return formula


# Floats from 2**23 to 2**24 are the whole numbers, in the order of their bits. So a fused multiply-add onto
# the middle of that range rounds the exact product once, with ties to even. In float64 it is 2**52 to 2**53.
_ROUNDER, _WIDE_ROUNDER = 1.5 * 2**23, 1.5 * 2**52


def exact_for_small_sums(multiplier: Lanes) -> Formula:
    """The exact product, rounded to even, for the sums that float32 holds."""
    factor = multiplier.view("float32")
    rounder = factor.like(_ROUNDER)
    return lambda sums: (
        sums.astype("float32").fma(factor, rounder).at_least(0).view("int32") - rounder.view("int32")
    )


def exact(multiplier: Lanes) -> Formula:
    """The same for every sum."""
    factor = multiplier.view("float32").astype("float64")
    return lambda sums: _in_int32(sums.astype("float64").fma(factor, _WIDE_ROUNDER) - _WIDE_ROUNDER)
