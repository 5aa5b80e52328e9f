"""One number at a time, exactly: the scanner's slow path, and C's literals."""

import math
import re
from typing import Any

import numpy as np

from quantkit.element_types import code_range
from quantkit.errors import FileFormatError

MAX_TOKEN = 4096

_NUMBER = (
    rb"(?i)[+-]?(?:(?P<decimal>\d+(?:\.\d*)?|\.\d+)(?:e(?P<tens>[+-]?\d+))?|inf|infinity|nan"
    rb"|0x(?P<hex>[\da-f]+(?:\.[\da-f]*)?|\.[\da-f]+)(?:p(?P<twos>[+-]?\d+))?)"
)


class TokenError(FileFormatError):
    """The cause, which a reader reports with the file and line."""


class WordError(TokenError):
    """Something that is no number at all, as a log has many of."""


class CodeError(TokenError):
    """A number that the integer type cannot hold."""


def shown(token: bytes) -> str:
    """A short, quoted and printable form for a message."""
    text = token[:160].decode(errors="replace")
    return repr(text if len(text) <= 40 else f"{text[:37]}…")


def check_length(token: bytes) -> None:
    if len(token) > MAX_TOKEN:
        raise TokenError(f"{shown(token)} is too long: the limit for one value is {MAX_TOKEN} characters")


def nearest_float64(token: bytes) -> tuple[re.Match[bytes], float]:
    check_length(token)
    match = re.fullmatch(_NUMBER, token)
    if not match:
        raise WordError(f"{shown(token)} is not a number")
    try:
        return match, float.fromhex(token.decode()) if match["hex"] else float(token)
    except OverflowError:
        return match, -math.inf if token.startswith(b"-") else math.inf


def _magnitude(match: re.Match[bytes]) -> tuple[int, int]:
    """The number's size as an exact fraction. Beyond float64's range this would take very long."""
    whole, _, fraction = (match["hex"] or match["decimal"]).partition(b".")
    if match["hex"]:
        digits, base, exponent = int(whole + fraction, 16), 2, int(match["twos"] or 0) - 4 * len(fraction)
    else:
        digits, base, exponent = int(whole + fraction), 10, int(match["tens"] or 0) - len(fraction)
    return digits * base ** max(exponent, 0), base ** max(-exponent, 0)


def _micro_real(mantissa: float, exponent: int) -> float:
    """TFLite Micro prints a float's fields as `1.25*2^-1`, with a leading 1 even for zero and subnormals."""
    if exponent == -127:
        return math.copysign(math.ldexp(abs(mantissa) - 1, -126), mantissa)
    return math.ldexp(mantissa, min(exponent, 200))


def real(token: bytes) -> float:
    """A float64 that rounds to the float32 that `strtof` gives."""
    if b"*" in token and (micro := re.fullmatch(rb"([-+]?\d\.\d{1,9})\*2\^(-?\d{1,3})", token)):
        return _micro_real(float(micro[1]), int(micro[2]))
    match, nearest = nearest_float64(token)
    if nearest and (math.frexp(nearest)[0] * 2**25).is_integer():
        # It may lie midway between two float32 values. One step toward the true value breaks the tie.
        (numerator, denominator), (top, bottom) = _magnitude(match), abs(nearest).as_integer_ratio()
        if excess := numerator * bottom - top * denominator:
            return math.nextafter(nearest, math.copysign(math.inf, nearest) if excess > 0 else 0)
    return nearest


def code(token: bytes, dtype: np.dtype[Any]) -> int:
    """The whole number within `dtype` that the token spells, in any notation."""
    match, nearest = nearest_float64(token)
    if nearest == 0:
        value, remainder = 0, len((match["hex"] or match["decimal"]).strip(b"0."))
    else:
        numerator, denominator = _magnitude(match) if math.isfinite(nearest) else (1, 2)
        value, remainder = divmod(numerator, denominator)
    value, (low, high) = -value if nearest < 0 else value, code_range(dtype)
    if low < 0 and value > high and re.fullmatch(rb"(?i)0x[\da-f]+", token):
        # The type's bits, or those of the int that C's printf widened it to.
        value = next((value - span for span in (2 * -low, 1 << 32) if low <= value - span < 0), value)
    if remainder or not low <= value <= high:
        rule = "codes are whole numbers" if remainder else f"{dtype} runs from {low} to {high}"
        raise CodeError(f"{shown(token)} is not a code: {rule}; check the type that the file is read as")
    return value


def is_integer(token: bytes) -> bool:
    return bool(re.fullmatch(rb"(?i)[+-]?(?:\d+|0x[\da-f]+)", token))
