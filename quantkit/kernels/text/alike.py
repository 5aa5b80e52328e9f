"""Copies the values out of those lines of a log that fit one template, up to the first that does not."""

from typing import Any

import numpy as np

from quantkit.jit.compiler import INTEGER, Kernel, inlined, reads, writes
from quantkit.kernels.text.byte_access import item
from quantkit.kernels.text.number import DIGIT_VALUES, is_digit
from quantkit.kernels.text.template import (
    AXIS,
    BLANKS,
    CHARACTERS,
    COPIED,
    COUNTER,
    DIGITS,
    HEX_DIGIT,
    HEX_NUMBERS,
    NUMBERS,
)

_TAB, _LF, _BLANK = b"\t\n "
# What a byte among the values is, as bits. A byte with none of them ends the values.
_IN_NUMBER, _BETWEEN, _DIGIT, _HEX_ONLY, _CLOSES = 1, 2, 4, 8, 16
_CLASSES = np.zeros(256, np.uint8)
_CLASSES[list(b"+-.eE*^")] = _IN_NUMBER
_CLASSES[list(b"0123456789")] = _IN_NUMBER | _DIGIT
_CLASSES[list(b"xabcdfABCDF")] = _IN_NUMBER | _HEX_ONLY
_CLASSES[list(b" \t,;[")] = _BETWEEN
_CLASSES[list(b"]")] = _BETWEEN | _CLOSES


@inlined
def _past_blanks(text: Any, at: int) -> int:
    while item(text, at) == _BLANK or item(text, at) == _TAB:
        at += 1
    return at


@inlined
def _counter(text: Any, at: int, radix: int) -> tuple[int, int]:
    """The number at `at`, or -1 if there is none, and its end."""
    value, end = 0, at
    while item(DIGIT_VALUES, item(text, end)) < radix and not value >> 58:
        value, end = value * radix + item(DIGIT_VALUES, item(text, end)), end + 1
    return value if end > at else -1, end


@inlined
def _copy_numbers(text: Any, at: int, out: Any, size: int) -> tuple[int, int, int, int]:
    """Copy up to a byte that no list of numbers has. Returns its place, the size, count and classes."""
    count = seen = before = 0
    while True:
        kind: Any = np.int64(item(_CLASSES, item(text, at)))
        if kind == 0:
            break
        if kind & _CLOSES and item(_CLASSES, item(text, _past_blanks(text, at + 1))) & _IN_NUMBER:
            break  # as in `[12] 0.5`, where 12 is no value
        out[np.uint64(size)] = item(text, at)
        count += kind & ~before & _IN_NUMBER
        at, size, seen, before = at + 1, size + 1, seen | kind, kind
    return at, size, count, seen


@inlined
def _line(
    text: Any, at: int, template: Any, out: Any, size: int, radix: int, index: int, count: int
) -> tuple[int, int]:
    """Where the line's LF is, or -1 if it does not fit, and the size of the output with its values."""
    flat = -1
    for step in template:
        if step >= 0:
            if item(text, at) != step % COPIED:
                break
            out[np.uint64(size)] = item(text, at)
            at, size = at + 1, size + step // COPIED
        elif step == HEX_DIGIT:
            if item(DIGIT_VALUES, item(text, at)) > 15:
                break
            out[np.uint64(size)] = item(text, at)
            at, size = at + 1, size + 1
        elif step == BLANKS:
            at = _past_blanks(text, at)
        elif step == DIGITS:
            at = _past_blanks(text, at)
            if not is_digit(text, at):
                break
            while is_digit(text, at):
                at += 1
        elif step == COUNTER:
            value, at = _counter(text, _past_blanks(text, at), radix)
            if value != index:
                break
        elif step < AXIS:
            value, at = _counter(text, _past_blanks(text, at), radix)
            if not 0 <= value < AXIS - step:
                break
            flat = max(flat, 0) * (AXIS - step) + value
        elif flat >= 0 and flat != index:
            break
        else:
            if step >= HEX_NUMBERS:
                at, size, found, seen = _copy_numbers(text, at, out, size)
                if not seen & _DIGIT or (seen & _HEX_ONLY and step == NUMBERS) or (count and found != count):
                    break
            elif step == CHARACTERS and _past_blanks(text, at) > at + 1:
                while item(text, at) != _LF:
                    at += 1
            else:
                at = _past_blanks(text, at)
            return at if item(text, at) == _LF else -1, size
    return -1, size


def alike() -> Kernel:
    """Returns where the first line that does not fit starts. `out` needs the size of `text`.

    The counter is in `radix`. It must be `index` on the first line, and grow by `stride`. Unless `count` is
    0, each line must have that many decimal values.
    """

    def function(
        text: Any,
        at: int,
        template: Any,
        out: Any,
        report: Any,
        radix: int,
        index: int,
        stride: int,
        count: int,
    ) -> int:
        stop = text.size
        while stop > at and item(text, stop - 1) != _LF:  # so that every loop ends at an LF
            stop -= 1
        size = lines = rows = 0
        while at < stop:
            if item(text, at) != _LF:
                end, longer = _line(text, at, template, out, size, radix, index, count)
                if end < 0:
                    break
                at, size, rows, index = end, longer, rows + 1, index + stride
            out[np.uint64(size)] = _LF
            at, size, lines = at + 1, size + 1, lines + 1
        report[0], report[1], report[2] = size, lines, rows
        return at

    buffers = reads("int32"), writes("uint8"), writes("int64")
    return Kernel(function, (reads("uint8"), INTEGER, *buffers, *[INTEGER] * 4))
