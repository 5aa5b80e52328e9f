"""Numbers as text, one a line. Each kernel returns the length, and may write up to 16 bytes past it."""

import math
from typing import Any

import numpy as np

from quantkit.jit.compiler import Kernel, inlined, outlined, reads, writes
from quantkit.kernels.text.byte_access import item, leading_zeros, nearest_integer, store_word, trailing_zeros


def _word(text: bytes) -> int:
    return int.from_bytes(text, "little")


_LF, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n+-.0e"
_ZEROS, _NAN, _INF = _word(b"00000000"), _word(b"nan\n"), _word(b"inf\n")
_FIXED_FRACTION, _NO_FRACTION = _word(b".000000\n"), _word(b".0\n")
_POWERS = np.array([10**exponent for exponent in range(17)], np.int64)
# The four digits of each number, a byte each, in the order that they are written.
_FOUR_DIGITS = (np.arange(10_000)[:, None] // _POWERS[3::-1] % 10).astype(np.uint8).view(np.uint32).ravel()
_SHORT_NUMBERS = np.array([_word(b"%d" % number) | len(str(number)) << 32 for number in range(10_000)])

# For each float32 exponent field: the gap between neighbours, and the largest power of ten within it.
_GAPS = [2.0 ** (max(field, 1) - 150) for field in range(255)]
_PLACES = np.array([math.floor(math.log10(gap)) for gap in _GAPS])
_SCALES = np.array([float(f"1e{-place}") for place in _PLACES])
# The margin is well above the rounding errors here, and those of a reader that goes through float64.
_REACHES = np.array(_GAPS) * _SCALES / 2 - 1e-6


@inlined
def _divided(number: int, divisor: int) -> tuple[Any, Any]:
    quotient = np.int64(np.uint64(number) // np.uint64(divisor))
    return quotient, number - quotient * divisor


@inlined
def _eight_digits(number: int) -> Any:
    high, low = _divided(number, 10_000)
    return np.int64(item(_FOUR_DIGITS, high)) | np.int64(item(_FOUR_DIGITS, low)) << 32


@inlined
def _put(out: Any, at: int, byte: int) -> int:
    out[np.uint64(at)] = byte
    return at + 1


@inlined
def _put_short(out: Any, at: int, number: int) -> int:
    if number < 10_000:
        entry = item(_SHORT_NUMBERS, number)
        store_word(out, at, entry)
        return at + (entry >> 32)
    digits = _eight_digits(number)
    unused = trailing_zeros(digits) & 56
    store_word(out, at, digits >> unused | _ZEROS)
    return at + 8 - (unused >> 3)


@inlined
def _put_integer(out: Any, at: int, number: int) -> int:
    """`number` is taken as unsigned."""
    if np.uint64(number) < 10**8:
        return _put_short(out, at, number)
    high, low = _divided(number, 10**8)
    if high < 10**8:
        at = _put_short(out, at, high)
    else:
        top, middle = _divided(high, 10**8)
        at = _put_short(out, at, top) + 8
        store_word(out, at - 8, _eight_digits(middle) | _ZEROS)
    store_word(out, at, _eight_digits(low) | _ZEROS)
    return at + 8


@outlined
def _put_huge(out: Any, at: int, bits: int) -> int:
    """Every digit of a float32 beyond 2**24, by doubling its significand's digits in place."""
    end = _put_short(out, at, bits & 0x7FFFFF | 0x800000)
    doublings = (bits >> 23) - 150
    while doublings:
        step, carry = min(doublings, 3), 0
        for index in range(end - 1, at - 1, -1):
            carry, digit = _divided((np.int64(item(out, index) - _ZERO) << step) + carry, 10)
            _put(out, index, _ZERO + digit)
        if carry:
            for index in range(end, at, -1):
                _put(out, index, item(out, index - 1))
            _put(out, at, _ZERO + carry)
            end += 1
        doublings -= step
    return end


@inlined
def _put_fixed(out: Any, at: int, value: float, bits: int) -> int:
    if value >= 2.0**42:
        at = _put_huge(out, at, bits)
        store_word(out, at, _FIXED_FRACTION)
        return at + 8
    # 24 bits times 10**6 is exact in float64, so this is the only rounding, to even as in C.
    whole, millionths = _divided(nearest_integer(value * 1e6), 10**6)
    at = _put_integer(out, at, whole)
    high, low = _divided(millionths, 1000)
    digits = np.int64(item(_FOUR_DIGITS, high)) | np.int64(item(_FOUR_DIGITS, low)) << 24
    store_word(out, at, digits | _FIXED_FRACTION)
    return at + 8


@inlined
def _put_decimals(out: Any, at: int, sixteen: int) -> int:
    """A point and sixteen decimals, less their trailing zeros; nothing if all are zero."""
    first, second = _divided(sixteen, 10**8)
    high, low = _eight_digits(first), _eight_digits(second)
    _put(out, at, _POINT)
    store_word(out, at + 1, high | _ZEROS)
    store_word(out, at + 9, low | _ZEROS)
    count = 16 - (leading_zeros(low) >> 3) if low else 8 - (leading_zeros(high) >> 3)
    return at + count + (count > 0)


@inlined
def _put_exact(out: Any, at: int, value: float, bits: int) -> int:
    whole = np.int64(min(value, 1e16))
    if whole == value:
        at = _put_integer(out, at, whole)
        store_word(out, at, _NO_FRACTION)
        return at + 3
    field = (bits - 1) >> 23  # below a power of two, the gap is that of the field before
    scaled, place = value * item(_SCALES, field), item(_PLACES, field)
    # At most one multiple of ten is nearer to this float than to its neighbours, and it is shorter.
    ten, nearest = nearest_integer(scaled * 0.1) * 10, nearest_integer(scaled)
    digits = nearest + (ten - nearest) * (abs(ten - scaled) < item(_REACHES, field))
    if 1e-4 <= value < 1e16:
        decimals = (digits - whole * item(_POWERS, -place)) * item(_POWERS, 16 + place)
        return _put(out, _put_decimals(out, _put_short(out, at, whole), decimals), _LF)
    exponent = place + 8
    while digits < 10**8:
        digits, exponent = digits * 10, exponent - 1
    first, rest = _divided(digits, 10**8)
    at = _put_decimals(out, _put(out, at, _ZERO + first), rest * 10**8)
    at = _put(out, _put(out, at, _E), _MINUS if exponent < 0 else _PLUS)
    store_word(out, at, (_eight_digits(abs(exponent)) | _ZEROS) >> 48)
    return _put(out, at + 2, _LF)


def floats(style: str) -> Kernel:
    """ "fixed" is C's `%f`. "exact" is few digits that read back as the same float32.

    The kernel takes the same buffer twice, as values and as their bits.
    """
    put = {"fixed": _put_fixed, "exact": _put_exact}[style]

    def function(values: Any, patterns: Any, out: Any) -> int:
        at: Any = 0
        for index in range(values.size):
            pattern = np.int64(item(patterns, index))
            _put(out, at, _MINUS)
            at, bits = at + (pattern >> 31), pattern & 0x7FFFFFFF
            if bits < 0x7F800000:
                at = put(out, at, np.float64(abs(item(values, index))), bits)
            else:
                store_word(out, at, _INF if bits == 0x7F800000 else _NAN)
                at += 4
        return at

    return Kernel(function, (reads("float32"), reads("uint32"), writes("uint8")))


def integers() -> Kernel:
    def function(values: Any, out: Any) -> int:
        at = 0
        for value in values:
            _put(out, at, _MINUS)
            at = _put(out, _put_integer(out, at + (value < 0), abs(value)), _LF)
        return at

    return Kernel(function, (reads("int64"), writes("uint8")))
