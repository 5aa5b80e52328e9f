"""What the text round a tensor says of it: its shape, and whether the program finished."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from quantkit.arrays import MAX_RANK
from quantkit.files.logs.forms import Kind, Line

_SIZES = rb"(\d{1,12}(?:(?: ?[x*] ?|, *| +)\d{1,12})*)(?![.\d])"
# The first says outright what it is. The others might be anything, so they count only if they fit.
_SHAPES = (
    rb"(?i)(?:shape|dims|\bsizes?|\blen(?:gth)?|\bcount)\W{0,4}(?:torch\.Size\W+)?" + _SIZES,
    rb"(?<![\w\]])[\[(] *" + _SIZES + rb",? *[\])]",
    rb"\b([1-9]\d{0,11}(?:x\d{1,12})+)\b",
)
_CRASH = (
    rb"(?i)(?<!de)fault\b|panic|\babort|\bassert|guru meditation|backtrace|traceback|\bkilled\b|core dumped"
    rb"|watchdog|\bwdt\b|stack (?:overflow|smashing)|brownout|^rst:"
    rb"|^\W*(?:fatal|error|exception)\b(?! *[:=] *[\d.]+$)"
    rb"|(?<!\b0 )\bfailed\b(?!\W+0\b)|cannot access memory|bus error|illegal instruction|truncated"
)
_LOSS = (
    rb"(?i)\d+ (?:log )?messages? dropped|dropped \d+ (?:log )?messages|message repeated|identical \d+ line"
)
_SYSTEM_TAGS = re.compile(
    rb"(?i)(?:wifi|phy|bt|nimble|esp|heap|task_wdt|main_task|gpio|uart|i2[cs]|spi|usb|mqtt|dhcp|net_\w+|kernel"
    rb"|systemd|chatty|art|ActivityManager)(?:[-_.].*)?"
)
_CLOSING = (
    rb"(?i)done|end|eof|finish|complete|\bok|success|exit|bye|pass|ready|stop|halt|idle|sleep|^\W+$|[$#>)]$"
)
_HEADING_WORDS = set(b"layer op operator node tensor in input out output result logits scores conv".split())


class PrintedShape(NamedTuple):
    sizes: tuple[int, ...]
    #: Whether the text calls it a shape or a size, so that another count of values is worth a warning.
    is_stated: bool


def printed_shape(lines: Sequence[bytes]) -> PrintedShape | None:
    """The shape in the last of these lines that has one."""
    for place, pattern in enumerate(_SHAPES):
        for line in reversed(lines):
            matches = list(re.finditer(pattern, line))
            if match := max(reversed(matches), key=lambda each: not each[1].isdigit(), default=None):
                is_other_thing = re.search(
                    rb"(?i)(?:arena|batch|kernel|model|heap|flash)\W?_?$", line[: match.start()]
                )
                if not is_other_thing:
                    return PrintedShape(tuple(map(int, re.findall(rb"\d+", match[1])[:MAX_RANK])), not place)
    return None


def tells_of_crash(text: bytes) -> bool:
    return bool(re.search(_CRASH, text))


def tells_of_loss(text: bytes) -> bool:
    """Whether a logger says that it left lines out."""
    return bool(re.search(_LOSS, text))


def is_from_system(line: Line) -> bool:
    """Whether a line is the operating system's or a driver's, or a warning, as may turn up anywhere."""
    if not line.tag:
        return bool(re.match(rb"\[[ \d]{5}\.\d{6}\] ", line.raw)) and line.kind is not Kind.VALUES
    is_warning = re.search(rb"\b[WE](?: \([\d:.]+\) | |/)$|<(?:wrn|err)> $", line.raw[: line.tag_at])
    return bool(_SYSTEM_TAGS.fullmatch(line.tag) or (is_warning and line.kind is not Kind.VALUES))


def may_close(text: bytes) -> bool:
    """Whether a line can be a program's last words. Any other lone word may be a damaged value."""
    return len(text.split()) > 1 or bool(re.search(_CLOSING, text))


def reads_as_message(text: bytes, earlier: Sequence[bytes]) -> bool:
    """Whether a line is a phrase with no closing colon, and no word of a heading or of `earlier` lines."""
    words, known = (set(re.findall(rb"[a-z]+", each.lower())) for each in (text, b" ".join(earlier)))
    is_phrase = min(len(words), len(text.split())) > 1 and not text.rstrip().endswith(b":")
    return is_phrase and words.isdisjoint(known | _HEADING_WORDS)
