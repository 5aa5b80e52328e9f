"""Groups the lines of a log into tensors. Text between two runs of values is a heading."""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np

from quantkit.errors import Hint, Message
from quantkit.files.logs import dumps, forms, headings
from quantkit.files.logs.alike import KnownText, take_alike
from quantkit.files.logs.forms import Kind, Line
from quantkit.files.logs.growing import Growing
from quantkit.files.logs.tensor import PICK, Tensor
from quantkit.files.text import forms as text_forms
from quantkit.files.text.blocks import Block
from quantkit.files.text.tokens import shown

# Each with a byte that is in every match. The later ones are how editors and monitors show the escape.
_COLOURS = [
    (b"\x1b", re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\n]*\a|\([A-Z])")),
    (b"\x9b", re.compile(rb"\xe2\x90\x9b\[[\d;]*m")),
    (b"^", re.compile(rb"\^\[\[[\d;]*m")),
]
_STRAY_NULS = re.compile(rb"(?<![\w.+-])\0+|\0+(?![\w.\0])")
_WORTH_A_KERNEL = 1 << 14  # bytes; below this, loading the kernel takes longer than the lines do
_LINES_ABOVE = 4
_MOST_STRAY = 16  # messages in a row, after which a tensor has ended
_SAMPLE = 1 << 11


class Splitter:
    """Reads a log once. The values go to `store`, and the tensors that `split` gives say where they are."""

    def __init__(self, store: IO[bytes], *, comments_are_headings: bool = False) -> None:
        self.store, self._comments_are_headings = store, comments_are_headings
        #: What was taken off all lines, how many lines of text there were, and the first of them.
        self.dropped: dict[str, None] = {}
        self.text_lines, self.first_text = 0, (b"", 0)
        #: The bytes in lines that are not text, less those in lines that are.
        self.binary_excess = 0
        #: Takes a line apart. `match` puts its own rule here.
        self.take_apart: Callable[[bytes, forms.Form | None], Line] = forms.take_apart
        self._growing: Growing | None = None
        self._done: list[Tensor] = []
        self._above: deque[bytes] = deque(maxlen=_LINES_ABOVE)
        #: The lines of text since the last values: how many, and the last with its number.
        self._since, self._last_text = 0, (Line(b""), 0)
        self._number = 1
        #: Who wrote the growing tensor's heading.
        self._heading_writer: tuple[object, ...] = ()
        self._strays = 0
        self._known_text = KnownText()
        #: How many tensors are surely hexadecimal, by the digits in a word; under 0, those that cannot be.
        self._hex_widths = Counter[int]()

    def begin(self, number: int, titles: Iterable[bytes]) -> None:
        """Start on line `number`, within a tensor whose earlier lines were plain numbers."""
        self._number = number
        self._above.extend(title.strip() for title in titles)
        self._start(Line(b"", Kind.VALUES), b"").lines = 2

    def cleaned(self, blocks: Iterable[Block]) -> Iterator[bytes]:
        """The text with LF for every line end, and without what only a terminal understands."""
        for block in blocks:
            text = block.text()
            if b"\r" in text:
                is_crlf = text.count(b"\r") == text.count(b"\r\n")
                text = (
                    text.replace(b"\r", b"")
                    if is_crlf
                    else text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                )
            if not text.isascii():
                text = text.replace("\ufeff".encode(), b" ")
            for sign, pattern in _COLOURS:
                text = self._without("colour codes", pattern, text) if sign in text else text
            if b"\0" in text:
                self.binary_excess += text.count(0) // 2
                text = self._without("NUL bytes", _STRAY_NULS, text)
            yield text

    def _without(self, name: str, pattern: re.Pattern[bytes], text: bytes) -> bytes:
        text, count = pattern.subn(b"", text)
        self.dropped.update({name: None} if count else {})
        return text

    def split(self, blocks: Iterable[Block]) -> Iterator[Tensor]:
        unfinished: Line | None = None  # a line that its block did not hold whole
        for text in self.cleaned(blocks):
            at, out = 0, np.empty(len(text) + 1, np.uint8)
            self.binary_excess -= len(text)
            while at < len(text):
                end = text.find(b"\n", at)
                end = len(text) if end < 0 else end
                if unfinished:
                    line = unfinished
                    if line.kind is Kind.VALUES and self._growing:
                        self._growing.write(b" " + text[at:end], self._number)
                else:
                    line = self._take(text, at, end)
                unfinished = line if end == len(text) else None
                at, self._number = end + 1, self._number + (not unfinished)
                if not unfinished and len(text) >= _WORTH_A_KERNEL and self.take_apart is forms.take_apart:
                    at = self._pass_over_alike(line, text, at, out)
                if self._done:
                    yield self._counted(self._done.pop())
            if self.binary_excess > 1 << 16:
                return
        if self._growing:
            self._check_end(self._growing, unfinished)
            yield self._counted(self._growing.finish())

    def _counted(self, tensor: Tensor) -> Tensor:
        if not tensor.is_scalar and (tensor.is_bare_hex or not tensor.hex_digits):
            self._hex_widths[tensor.hex_digits] += 1
        return tensor

    def settle_radix(self, tensor: Tensor) -> None:
        """Once the log is split: a short tensor such as `68 98` is hexadecimal if most of the others are."""
        alike = self._hex_widths[tensor.hex_digits]
        if not tensor.hex_digits or tensor.is_bare_hex or tensor.is_scalar or alike <= self._hex_widths[0]:
            return
        if alike > 1:
            tensor.take_as_hexadecimal()
        else:
            doubt = f"line {tensor.line} is read as decimal, though another tensor is hexadecimal"
            tensor.doubts.append(Message(f"{doubt}; if this is too, put 0x before each word"))

    def _pass_over_alike(self, line: Line, text: bytes, at: int, out: np.ndarray) -> int:
        growing, lines = self._growing, 0
        if line.kind is Kind.VALUES and growing and growing.lines > 1 and not growing.tensor.fault:
            at, lines = take_alike(growing, line, text, at, self._number, out)
        elif line.kind is Kind.TEXT and self._since > _LINES_ABOVE:
            at, lines = self._known_text.skip(line, text, at, kept=_LINES_ABOVE)
            self.text_lines, self._since = self.text_lines + lines, self._since + lines
        self._number += lines
        return at

    def _take(self, text: bytes, at: int, end: int) -> Line:
        growing, raw = self._growing, text[at:end]
        line = self.take_apart(raw, growing.form if growing else None)
        if line.kind is Kind.BLANK:
            self.dropped.update({line.form: None} if line.form else {})
            return line
        if line.kind is not Kind.VALUES or b"|" in line.values or line.body.isalnum():
            self._look_again(line)
        if line.body == b"*" and growing and growing.form:
            growing.repeat()
        elif growing and self._is_stray(line, growing.first):
            self._take_stray(line, growing.tensor)
        elif line.kind is not Kind.VALUES:
            self._take_text(line)
        else:
            if not (growing and growing.takes(line, after_text=self._since > 0)):
                growing = self._start(line, text[at : at + _SAMPLE])
            self._since = self._strays = 0
            self._above.clear()
            if line.form == "indices" and b"[" in line.values and forms.ANOTHER_ELEMENT.search(line.values):
                self._take_elements(growing, line)
                return Line(raw)
            growing.add(line, self._number, text[end + 1 : end + 20])
        return line

    def _look_again(self, line: Line) -> None:
        """Recognise the lines of memory that have no address at their start."""
        growing = self._growing
        if dumps.INTEL_RECORD.fullmatch(line.body):
            line.kind, line.form, line.label, line.values = Kind.VALUES, dumps.INTEL_HEX, b"", line.body
        elif not line.counter and dumps.are_digits_alone(
            line.body,
            after_more=bool(growing and growing.first.form == dumps.DIGITS_ALONE and not self._since),
        ):
            line.kind, line.form, line.values = Kind.VALUES, dumps.DIGITS_ALONE, line.body
        elif not line.counter and b"|" in line.body and (values := dumps.without_characters(line.body)):
            line.kind, line.form, line.values = Kind.VALUES, "", values
        elif growing and not self._since and not line.counter:
            is_more_hex = growing.hex_digits and forms.hex_digits(line.body) == growing.hex_digits
            is_more_gdb = growing.first.label.startswith(b"$") and b"<repeats" in line.body
            if (is_more_hex and growing.is_bare_hex) or is_more_gdb:
                line.kind, line.values = Kind.VALUES, line.body

    def _is_stray(self, line: Line, first: Line) -> bool:
        """Whether a line among a tensor's values is another part of the system's, and so no heading."""
        if (
            self._since
            or self._strays == _MOST_STRAY
            or line.writer() in (first.writer(), self._heading_writer)
        ):
            return False
        return headings.is_from_system(line) and not (
            line.kind is Kind.VALUES and line.count() > forms.MOST_SIZES
        )

    def _take_stray(self, line: Line, tensor: Tensor) -> None:
        line.kind, self._strays = Kind.TEXT, self._strays + 1
        tensor.dropped["other modules' messages"], tensor.is_plain = None, False
        self._above.append(line.body[:512])
        self._check_program(line, tensor)

    def _check_program(self, line: Line, tensor: Tensor) -> None:
        """Take note of what the line after the values says of them."""
        if headings.tells_of_loss(line.body):
            tensor.refuse(self._number, _lost_lines(line))
        elif headings.tells_of_crash(line.body):
            tensor.crash = (
                Message(f"{shown(line.body)} follows the values, so they may be cut short"),
                self._number,
            )

    def _take_elements(self, growing: Growing, line: Line) -> None:
        """Add a line such as `y[0]=5, y[1]=6` an element at a time."""
        for part in forms.ANOTHER_ELEMENT.split(line.body):
            element = forms.take_apart(part)
            if (element.form, element.label) != (line.form, line.label):
                growing.tensor.refuse(self._number, f"{shown(part)} is not an element like the first", PICK)
                return
            element.prefixes, element.values = line.prefixes, element.values + b" "
            growing.add(element, self._number)

    def _start(self, line: Line, sample: bytes) -> Growing:
        before, number = self._last_text
        if self._growing:
            self._doubt_the_end(self._growing, line)
            self._done.append(earlier := self._growing.finish())
            if earlier.is_scalar:  # it was one more line of the heading
                self._above = deque(
                    [*earlier.above, self._growing.first.body, *self._above], maxlen=_LINES_ABOVE
                )
        at = self.store.tell()
        tensor = Tensor(self.store, at, at, self._number, list(self._above))
        self._heading_writer = before.writer() if self._since else ()
        if self._since and headings.tells_of_loss(before.body) and not line.counter:
            tensor.refuse(number, _lost_lines(before))
        tensor.heading_line = number if self._since and not line.label else self._number
        if self._growing and self._since == 1 and re.fullmatch(rb"\S*[^\s:]", before.body):
            tensor.lone_word = before.body
        if self._since and self._is_damaged(before, line) and not line.counter:
            tensor.refuse(number, _not_numbers(before), PICK)
        if not line.counter and (doubt := text_forms.find_wrapping(sample)):
            tensor.doubts.append(Message(doubt))
        self._growing = Growing(tensor, line)
        return self._growing

    def _doubt_the_end(self, growing: Growing, line: Line) -> None:
        """Warn if what parts a tensor from more such lines is unlike its heading, in writer or in wording."""
        first, (between, number) = growing.first, self._last_text
        is_alike = (line.writer(), line.form, line.label) == (first.writer(), first.form, first.label)
        is_unlike = self._heading_writer not in ((), between.writer()) or headings.reads_as_message(
            between.body, growing.tensor.above
        )
        if is_alike and not line.counter and self._since and is_unlike:
            doubt = (
                f"{shown(between.body)} on line {number} is taken as the next heading; if it is not, give "
            )
            growing.tensor.doubts.append(Message(doubt, Hint("match")))

    @staticmethod
    def _is_damaged(text: Line, values: Line) -> bool:
        """Whether a line of text next to a line of values is more likely a damaged one of them."""
        if forms.is_rest_of_line(text.body):
            return True
        if values.label:
            has_label = text.kind is Kind.DOUBTFUL and text.body.startswith(values.label + b":")
            return (has_label or text.label == values.label) and text.tag == values.tag
        return text.kind is Kind.DOUBTFUL and text.tag in (values.tag, b"")

    def _take_text(self, line: Line) -> None:
        growing = self._growing
        if text_forms.is_binary(line.raw):
            self.binary_excess += 2 * len(line.raw) + 1
        elif line.body.strip(b"-=*_~+# "):
            self._above.append(line.body[:512].lstrip(b"# "))
        if line.kind is Kind.COMMENT and not self._comments_are_headings:
            return
        if growing and not self._since:
            first, tensor = growing.first, growing.tensor
            is_cut = first.form == "indices" and first.label and line.body.startswith(first.label + b"[")
            is_stray = (
                line.kind is Kind.DOUBTFUL and not line.tag and (growing.lines > 1 or first.count() > 1)
            )
            if (
                self._is_damaged(line, first)
                or (is_cut and not re.search(rb"\[0\]|[a-z]{3}$", line.body))
                or (is_stray and not growing.form and not re.match(rb"\d+ [A-Za-z]{2,} [A-Za-z]", line.body))
            ):
                tensor.refuse(self._number, _not_numbers(line), PICK)
            elif _is_cut_prefix(line, first):
                tensor.doubts.append(
                    Message(f"line {self._number} stops within its prefix, so it is cut short")
                )
            else:
                self._check_program(line, tensor)
        elif growing and self._since == 1 and forms.is_rest_of_line(line.body):
            growing.tensor.refuse(self._number, f"{shown(line.body)} is the rest of a broken line", PICK)
        self.first_text = self.first_text if self.text_lines else (line.body, self._number)
        self.text_lines, self._since, self._last_text = (
            self.text_lines + 1,
            self._since + 1,
            (line, self._number),
        )

    def _check_end(self, growing: Growing, unfinished: Line | None) -> None:
        tensor, (last, number) = growing.tensor, self._last_text
        if self._since == 1 and tensor.is_plain and not last.prefixes and not headings.may_close(last.body):
            tensor.refuse(number, _not_numbers(last), PICK)
        if unfinished and not tensor.is_plain and self._since <= 1 and tensor.size is None:
            may_go_on = unfinished.raw[-1:].isalnum() or unfinished.kind is not Kind.VALUES
            if may_go_on and not (self._since and headings.may_close(last.body) and last.kind is Kind.TEXT):
                doubt = f"line {self._number}, the last, has no line end and may be cut short"
                tensor.doubts.append(Message(doubt))


def _is_cut_prefix(line: Line, values: Line) -> bool:
    start, whole = (re.sub(rb"\d+", b"0", raw) for raw in (line.raw.rstrip(), values.raw[: values.values_at]))
    return whole.startswith(start) and len(start) < len(whole.rstrip(b" :")) and bool(values.prefixes)


def _lost_lines(line: Line) -> str:
    return f"{shown(line.body)} shows that the logger left lines out; print more slowly, or with indices"


def _not_numbers(line: Line) -> str:
    if text_forms.is_binary(line.body):
        return f"{shown(line.body)} has bytes that are not text"
    if b"..." in line.body or "…".encode() in line.body:
        return "'...' marks a shortened printout, so values are missing"
    rest = line.body[len(line.label) :].lstrip(b" :=")
    word = next((word for word in forms.words(rest) if not forms.is_number(word)), rest)
    return f"{shown(word)} is not a number"
