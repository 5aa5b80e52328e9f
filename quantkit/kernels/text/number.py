"""Converts one number, in any decimal notation of up to 31 bytes before its exponent."""

from string import hexdigits
from typing import Any

import numpy as np

from quantkit.jit.compiler import inlined
from quantkit.kernels.text.byte_access import WINDOW, digit_groups, item, non_digits, trailing_zeros
from quantkit.kernels.text.columns import DOUBT

_PLUS, _COMMA, _MINUS, _ZERO, _E = b"+,-0e"
_X, _TIMES, _TWO, _CARET = b"x*2^"
_NAN, _INF = (int.from_bytes(word, "little") for word in (b"nan", b"inf"))

# Past these exponents, any mantissa that fits the window gives zero or infinity.
_LOWEST, _HIGHEST = -90, 50
_SIGNED_POWERS = np.array(
    [float(f"{sign}1e{power}") for power in range(_LOWEST, _HIGHEST + 1) for sign in "+-"]
)
_POWERS_OF_TWO = np.float32(2) ** np.arange(-99, 100, dtype=np.float32)
#: Each byte's value as a hexadecimal digit, or 99.
DIGIT_VALUES = np.array(
    [int(chr(byte), 16) if chr(byte) in hexdigits else 99 for byte in range(256)], np.uint8
)
_WHOLE_POWERS = np.array([10**exponent for exponent in range(20)], np.uint64)


@inlined
def is_digit(text: Any, at: int) -> Any:
    return np.uint8(item(text, at) - _ZERO) < 10


@inlined
def _real(groups: Any, exponent: int, negative: int, low: int, high: int) -> tuple[Any, Any]:
    """The float32, and whether every number this close to the float64 estimate rounds to it."""
    mantissa = np.float64(groups[0] * 10**8 + groups[1]) * 1e16 + np.float64(groups[2] * 10**8 + groups[3])
    estimate = mantissa * item(_SIGNED_POWERS, 2 * (exponent - _LOWEST) + negative)
    value = np.float32(estimate * (1 - DOUBT))
    return value, value == np.float32(estimate * (1 + DOUBT))


@inlined
def _code(groups: Any, exponent: int, negative: int, low: int, high: int) -> tuple[Any, Any]:
    """The integer, and whether it is exact and in range."""
    mantissa = np.uint64(groups[1]) * np.uint64(10**16) + np.uint64(groups[2] * 10**8 + groups[3])
    sure = groups[0] == 0 and groups[1] < 1000 and -19 <= exponent <= 0
    if sure and exponent:
        power = item(_WHOLE_POWERS, -exponent)
        mantissa, sure = mantissa // power, mantissa % power == 0
    value = (np.int64(mantissa) ^ -negative) + negative
    return value, sure & (np.int64(mantissa) >= 0) & (low <= value) & (value <= high)


@inlined
def _exponent(text: Any, at: int) -> tuple[int, int]:
    """The exponent after the "e" at `at`, and its end; `at` if there is none."""
    sign = item(text, at + 1)
    first = at + 1 + ((sign == _MINUS) | (sign == _PLUS))
    end, value = first, 0
    while end < first + 4 and is_digit(text, end):
        end, value = end + 1, 10 * value + item(text, end) - _ZERO
    return -value if sign == _MINUS else value, end if end > first else at


@inlined
def is_hex(text: Any, at: int) -> Any:
    return item(text, at) == _ZERO and item(text, at + 1) | 0x20 == _X


@inlined
def hex_word(text: Any, at: int, low: int, high: int) -> tuple[int, bool, int]:
    """The value of the `0x...` at `at`, whether it is from `low` to `high`, and its end.

    For a signed type it is the two's complement: of that type, or of the int that printf widened it to.
    """
    value: Any = 0
    end = at + 2
    while end < at + 17 and item(DIGIT_VALUES, item(text, end)) < 16:
        value, end = value << 4 | np.int64(item(DIGIT_VALUES, item(text, end))), end + 1
    if low < 0 and high < value < 1 << 32:
        value -= -2 * low if value < -2 * low else 1 << 32
    return value, end > at + 2 and low <= value <= high, end


@inlined
def times_power_of_two(text: Any, at: int, value: Any) -> tuple[Any, int]:
    """Applies the `*2^-3` at `at` that TFLite Micro prints, where that is exact. Returns the end too."""
    if item(text, at) == _TIMES and item(text, at + 1) == _TWO and item(text, at + 2) == _CARET:
        exponent, end = _exponent(text, at + 2)
        if end > at + 2 and abs(exponent) < 100 and 1 <= abs(value) <= 2:
            return value * item(_POWERS_OF_TWO, exponent + 99), end
    return value, at


def number_converter(codes: bool) -> Any:
    """A function for kernels, which gives an int64 from `low` to `high` for codes, or else a float32."""
    convert = _code if codes else _real

    @inlined
    def number(text: Any, at: int, mark: int, low: int, high: int) -> tuple[Any, bool, int, int]:
        """The value at `at`, whether it is sure, its end, and how much of it is not a plain integer."""
        first = item(text, at)
        negative = np.int64(first == _MINUS)
        signed = negative | np.int64(first == _PLUS)
        others = non_digits(text, at) ^ signed
        whole = length = trailing_zeros(others)
        count, decimals = whole - signed, 0
        after_mark = count
        if item(text, at + whole) == mark and (mark != _COMMA or is_digit(text, at + whole + 1)):
            length = trailing_zeros(others & (others - 1))
            decimals = after_mark = length - whole - 1
            count += decimals
        groups = digit_groups(text, at + length, count, after_mark)
        exponent, end = 0, at + length
        if item(text, end) | 0x20 == _E:
            exponent, end = _exponent(text, end)
        value, sure = convert(groups, min(max(exponent - decimals, _LOWEST), _HIGHEST), negative, low, high)
        if not codes and length == signed:
            word = (item(text, end) | item(text, end + 1) << 8 | item(text, end + 2) << 16) | 0x202020
            special = np.float32(np.nan if word == _NAN else np.inf)
            is_special = (word == _NAN) | (word == _INF)
            return np.copysign(special, np.float32(1 - 2 * negative)), is_special, end + 3, 1
        return value, sure & (count > 0) & (length < WINDOW), end, end - at - whole

    return number
