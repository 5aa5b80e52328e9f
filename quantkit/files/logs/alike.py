"""Passes quickly over the lines that are like the last one, which is nearly all of a large log."""

import re
from functools import lru_cache

import numpy as np

from quantkit.files.logs import dumps, forms
from quantkit.files.logs.forms import Kind, Line
from quantkit.files.logs.growing import Growing
from quantkit.files.text.forms import is_binary
from quantkit.jit.cache import load_kernel
from quantkit.kernels.text import template as step

_MOST_KNOWN = 1 << 14
_VARYING = re.compile(rb"( *\d+)|([ \t]+)|(.)", re.DOTALL)


def _loosely(text: bytes) -> list[int]:
    """The steps that match this text with any other digits and padding."""
    return [
        step.DIGITS if digits else step.BLANKS if blanks else other[0]
        for digits, blanks, other in _VARYING.findall(text)
    ]


@lru_cache(maxsize=256)
def _template(
    prefix: bytes,
    label: bytes,
    after_counter: bytes | None,
    words: bytes,
    ending: int,
    sizes: tuple[int, ...],
) -> np.ndarray:
    """`label` is all before the last index. `sizes` are those of the last axes, if there are several."""
    steps = [*_loosely(prefix), *label]
    if sizes:
        label, *between = re.split(rb" *\d+(?=(?:\D+\d+){0,%d}\D+$)" % (len(sizes) - 1), label)
        steps = [*_loosely(prefix), *label, step.AXIS - step.LONGEST_AXIS]
        for text, size in zip(between, sizes, strict=True):
            steps += [*_loosely(text), step.AXIS - size]
    if after_counter is not None:
        steps += [step.COUNTER] * (not sizes) + _loosely(after_counter)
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
    if growing.records:
        data, rows = (b"", 0) if growing.records.has_ended else growing.records.run(text, at, len(line.raw))
        if rows:
            growing.add_alike(data, number, rows, rows)
        return at + rows * (len(line.raw) + 1), rows
    counter, raw, values_at = growing.counter, line.raw, line.values_at
    if counter and len({(rule.radix, rule.step(counter.count)) for rule in counter.rules}) > 1:
        return at, 0
    words, ending = b"", step.HEX_NUMBERS if b"0x" in line.values else step.NUMBERS
    if growing.words:
        if not growing.words.span or (growing.is_little_endian is None and growing.words.digits > 4):
            return at, 0
        values_at += growing.words.span[0]
        words, ending = growing.words.text, step.CHARACTERS
    elif (growing.hex_digits and growing.is_bare_hex) or line.form == dumps.DIGITS_ALONE:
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
        counter.known_sizes() if counter else (),
    )
    counting = 10, 0, 0, 0
    if counter:
        rule = counter.rules[0]
        counting = rule.radix, counter.flat_index(), rule.step(counter.count), counter.count
        if counting[1] >> 62:
            return at, 0
    report = np.empty(step.REPORT_SIZE, np.int64)
    end = load_kernel("text.alike.alike")(text, at, template, out, report, *counting)
    size, lines, rows = report.tolist()
    if not rows:
        return at, 0
    growing.add_alike(out[:size].tobytes(), number, lines, rows)
    return end, lines


class KnownText:
    """Passes over messages that differ only in their digits from ones that were found to hold no values."""

    def __init__(self) -> None:
        self._known: dict[bytes, bool] = {}
        self._text = self._zeroed = b""

    def skip(self, line: Line, text: bytes, at: int, kept: int) -> tuple[int, int]:
        """Learn `line`. Returns where to go on in `text`, `kept` lines early, and how many it passed."""
        known, key = self._known, line.raw.translate(_ALL_ZEROS)
        if key not in known and len(key) < 512:
            if len(known) > _MOST_KNOWN:
                known.clear()
            # Some forms turn on a particular digit, so both kinds must be text.
            known[key] = (
                line.raw.isascii() and not is_binary(key) and not re.search(rb"[\da-f]{2} +\||:0{4}", key)
            )
            known[key] &= all(
                forms.take_apart(each).kind is Kind.TEXT for each in (key, key.replace(b"0", b"1"))
            )
        if text is not self._text:
            self._text, self._zeroed = text, text.translate(_ALL_ZEROS)
        starts, zeroed = [at], self._zeroed
        while (end := zeroed.find(b"\n", at)) >= 0 and known.get(zeroed[at:end]):
            starts.append(at := end + 1)
        passed = max(0, len(starts) - 1 - kept)
        return starts[passed], passed
