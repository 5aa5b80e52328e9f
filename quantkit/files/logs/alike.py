"""Passes quickly over the lines that are like the last one, which is nearly all of a large log."""

import re
from functools import lru_cache

import numpy as np

from quantkit.files.logs.forms import Line
from quantkit.files.logs.growing import Growing
from quantkit.jit.cache import load_kernel
from quantkit.kernels.text import template as step

_VARYING = re.compile(rb"( *\d+)|([ \t]+)|(.)", re.DOTALL)


def _loosely(text: bytes) -> list[int]:
    """The steps that match this text with any other digits and padding."""
    return [
        step.DIGITS if digits else step.BLANKS if blanks else other[0]
        for digits, blanks, other in _VARYING.findall(text)
    ]


@lru_cache(maxsize=256)
def _template(
    prefix: bytes, label: bytes, after_counter: bytes | None, words: bytes, ending: int
) -> np.ndarray:
    steps = [*_loosely(prefix), *label]
    if after_counter is not None:
        steps += [step.COUNTER, *_loosely(after_counter)]
    # Hexadecimal words must stand in the same columns, since characters that look like more may follow.
    steps += [step.HEX_DIGIT if byte == ord("0") else byte + step.COPIED for byte in words]
    return np.array([*steps, ending], np.int32)


_ALL_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_HEX_ZEROS = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)


def take_alike(
    growing: Growing, line: Line, text: bytes, at: int, number: int, out: np.ndarray
) -> tuple[int, int]:
    """Add the lines of `text` from `at` that differ from `line` only in their numbers.

    `number` is the first one's line number. Returns where they end, and how many lines they are.
    """
    counter, raw, values_at = growing.counter, line.raw, line.values_at
    if counter and len({(rule.radix, rule.step(counter.count)) for rule in counter.rules}) > 1:
        return at, 0
    words, ending = b"", step.HEX_NUMBERS if b"0x" in line.values else step.NUMBERS
    if growing.words:
        if not growing.words.span or (growing.is_little_endian is None and growing.words.digits > 4):
            return at, 0
        values_at += growing.words.span[0]
        words, ending = growing.words.text, step.CHARACTERS
    elif growing.hex_digits and growing.is_bare_hex:
        words, ending = line.values, step.END
    label_end = line.counter_at if counter else values_at
    label = raw[line.tag_at : label_end]
    template = _template(
        raw[: line.tag_at].translate(_ALL_ZEROS),
        label
        if words and not counter
        else label[: len(label.rstrip()) + (not counter)],  # values may be padded, but one blank must stay
        raw[label_end + len(line.counter) : values_at].translate(_ALL_ZEROS) if counter else None,
        words.translate(_HEX_ZEROS),
        ending,
    )
    counting = 10, 0, 0, 0
    if counter:
        rule = counter.rules[0]
        counting = rule.radix, counter.expected(rule), rule.step(counter.count), counter.count
        if counting[1] >> 62:
            return at, 0
    report = np.empty(step.REPORT_SIZE, np.int64)
    end = load_kernel("text.alike.alike")(text, at, template, out, report, *counting)
    size, lines, rows = report.tolist()
    if not rows:
        return at, 0
    growing.add_alike(out[:size].tobytes(), number, lines, rows)
    return end, lines
