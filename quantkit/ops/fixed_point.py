"""The fixed-point functions of gemmlowp, with which TFLite computes softmax, logistic and tanh.

Arrays are int64, and hold int32 values. "Qn" has n integer bits and 31 - n fraction bits, so Q0 is a fraction
whose largest value stands in for 1.
"""

import math
from typing import Any

import numpy as np

ONE = (1 << 31) - 1


def product(a: Any, b: Any, bits: int = 31) -> Any:
    """`a * b / 2**bits`, with ties going up. gemmlowp calls it SaturatingRoundingDoublingHighMul."""
    return np.minimum(a * b + (1 << bits - 1) >> bits, (1 << bits) - 1)


def halved(x: Any, times: Any) -> Any:
    """`x / 2**times`, with ties going away from zero. gemmlowp calls it RoundingDivideByPOT."""
    return np.sign(x) * (abs(x) + (1 << times >> 1) >> times)


def rounded(x: Any) -> Any:
    """C's `round` of floats, as int64: ties go away from zero."""
    x = np.clip(np.nan_to_num(np.asarray(x, np.float64)), -(2.0**40), 2.0**40)
    return np.trunc(x + np.copysign(0.5, x)).astype(np.int64)


def _in_q0(real: float) -> int:
    return round(real * 2**31)


def exp_of_negative(x: np.ndarray, integer_bits: int) -> np.ndarray:
    """`exp(x)` in Q0, for `x <= 0` with up to 5 integer bits."""
    quarter = 1 << 29 - integer_bits
    near = (x & quarter - 1) - quarter  # from -1/4 up to 0, and a whole number of quarters above x
    t = (near << integer_bits) + (1 << 28)  # its distance from -1/8, where the Taylor series is taken
    t2 = product(t, t)
    higher_terms = halved(product(halved(product(t2, t2), 2) + product(t2, t), _in_q0(1 / 3)) + t2, 1)
    result = _in_q0(math.exp(-1 / 8)) + product(_in_q0(math.exp(-1 / 8)), t + higher_terms)
    for bit in range(integer_bits + 2):  # each bit of the number of quarters is one more factor
        factor = _in_q0(math.exp(-(2**bit) / 4))
        result = np.where(near - x & quarter << bit, product(result, factor), result)
    return np.where(x == 0, ONE, result)


def two_over_one_plus(x: np.ndarray) -> np.ndarray:
    """`2 / (1 + x)` in Q2, for x in Q0: three steps of Newton's method from the best straight line."""
    half = x + (1 << 31) >> 1
    estimate = round(48 / 17 * 2**29) + product(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        estimate = estimate + (product(estimate, (1 << 29) - product(half, estimate)) << 2)
    return estimate


def one_over_one_plus(x: np.ndarray) -> np.ndarray:
    """`1 / (1 + x)`, with both in Q0."""
    return np.minimum(two_over_one_plus(x) << 1, ONE)
