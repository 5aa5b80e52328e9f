"""The stream processor's add, in floats of 16 significant bits that are cut and never rounded."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from quantkit.ops.vivante.stages import leading_bits

_BITS, _CONSTANT_BITS = 16, 10


class _Number(NamedTuple):
    value: np.ndarray
    #: Whether any bit was cut off on the way, so that the true value is a little further from zero.
    is_inexact: np.ndarray


def _cut(exact: np.ndarray) -> _Number:
    value = leading_bits(exact, _BITS)
    return _Number(value, value != exact)


def _plus(x: _Number, y: _Number) -> _Number:
    x_is_smaller = abs(x.value) < abs(y.value)
    smaller = _Number(*(np.where(x_is_smaller, *pair) for pair in zip(x, y, strict=True)))
    cancels = x.value == -y.value
    # Taking away an inexact number borrows from its last bit.
    borrows = smaller.is_inexact & (x.value * y.value < 0) & ~cancels
    last_bit = np.copysign(np.ldexp(1.0, np.frexp(smaller.value)[1] - _BITS), smaller.value)
    total = _cut(x.value + y.value + borrows * last_bit)
    return _Number(total.value, (total.is_inexact | x.is_inexact | y.is_inexact) & ~cancels)


def add(
    a: np.ndarray, b: np.ndarray, b_zero_point: int, factors: tuple[float, float], limits: np.ndarray
) -> np.ndarray:
    """Whole steps from the output's zero point. `a` counts from its zero point, and `b` from code 0.

    So b's zero point needs a constant of its own. It has only ten significant bits, and ties go away from 0.
    The term of `a` is kept within `limits`, which its first and last code can pass by a rounding error.
    """
    a_factor, b_factor = factors
    short = _cut(a * a_factor).value
    limited = np.clip(short, *limits)
    a_term = _cut(np.where(limited == short, a * a_factor, limited))
    fraction, exponent = np.frexp(np.float32(-b_zero_point) * np.float32(b_factor))
    digits = np.trunc(np.ldexp(np.float64(fraction), _CONSTANT_BITS) + np.copysign(0.5, fraction))
    offset = np.ldexp(digits, exponent - _CONSTANT_BITS)
    total = _plus(_plus(a_term, _cut(b * b_factor)), _cut(offset))
    return np.rint(np.where(total.is_inexact, np.nextafter(total.value, 2 * total.value), total.value))
