"""A tensor whose lines are still coming: which lines belong to it, and what they must agree on."""

import math
import re
from collections.abc import Iterator

from quantkit.errors import Hint, Message
from quantkit.files.logs import dumps, forms
from quantkit.files.logs.counting import Counter, Rule
from quantkit.files.logs.forms import Form, Line
from quantkit.files.logs.headings import PrintedShape, printed_shape
from quantkit.files.logs.tensor import PICK, Tensor
from quantkit.files.text.tokens import TokenError, shown

# `layer[1]: 5 6` is the second of several tensors, and `x[1]: 5 6` the second row of one.
_NUMBERED_THINGS = re.compile(rb"(?i)(?:layer|\bop|operator|node|tensor|input|output)s?$")
_NAMES_OF_DATA = re.compile(rb"(?i)out|result|data|value|logit|score|tensor|input|pred|prob|^[xy]$")
_TUPLE = re.compile(rb"\((?:\d+, *)+\d*\)")
_SIZES = re.compile(rb"[\[(]?[\d, ]+[\])]?,?")


class Growing:
    """Writes a tensor's values to its store, a line at a time."""

    def __init__(self, tensor: Tensor, first: Line) -> None:
        self.tensor, self.first = tensor, first
        self.second: Line | None = None
        self.lines = 0
        self.counter: Counter | None = None
        #: How the next line of a dump is recognised.
        self.form: Form | None = None
        #: The last line's words, if this is hexadecimal memory with addresses.
        self.words: dumps.Words | None = None
        self.is_little_endian: bool | None = None
        #: The digits in each word, while all lines could be hexadecimal, and whether one surely is.
        self.hex_digits, self.is_bare_hex = forms.hex_digits(first.values), False
        self._first_hex = b"", 0
        self.records = dumps.IntelRecords() if first.form == dumps.INTEL_HEX else None
        self._written_line, self._second_start, self._second_line = tensor.line, 0, 0
        self._last_values, self._repeats = b"", False
        self._has_bare_lines = self._has_ended = False
        tensor.tag, tensor.label = first.tag, first.label
        if first.form in ("addresses", "offsets"):
            mark = rb"(?= |$)" if first.form == "offsets" else rb"(?::| =|(?=  )|$)"
            # An address gains a digit when it must, as od's does at 2 MiB.
            address = rb"(?P<address>(?:[1-9a-f][\da-f]?)?[\da-fA-F]{%d})" % len(first.counter)
            self.form = Form(first.form, re.compile(address + mark))

    def takes(self, line: Line, after_text: bool) -> bool:
        """Whether a line of values is more of this tensor, and not the start of another."""
        first = self.first
        if (
            self._has_ended
            or (line.tag and line.tag != first.tag)
            or (first.form in (dumps.INTEL_HEX, dumps.DIGITS_ALONE) and line.form != first.form)
        ):
            return False
        if not line.form:
            is_shape = _TUPLE.fullmatch(line.values) and not self._last_values.startswith(b"(")
            return not after_text and not is_shape
        if (line.form, line.label) != (first.form, first.label):
            return False
        if self.counter is None:
            return not after_text and not self._has_bare_lines and not line.label.startswith(b"$")
        rules = self.counter.rules_leading_to(line)
        if (
            _NUMBERED_THINGS.search(line.label)
            and self.lines == 1
            and self.counter.count > 1
            and not line.outer
        ):
            return any(rule.width for rule in rules)
        if self.counter.is_address or self.counter.first != b"0":
            return bool(rules) or not (after_text or self.counter.starts_again(line) or line.counter == b"0")
        return not self.counter.starts_again(line)

    def add(self, line: Line, number: int, following: bytes = b"") -> None:
        """Add line `number`. `following` is the start of the next, which may tell how a dump counts."""
        tensor = self.tensor
        if line.prefixes or line.form:
            tensor.is_plain = False
            tensor.dropped.update(dict.fromkeys(line.prefixes + (line.form,) * bool(line.form)))
        if self.lines == 1:
            self.second, self._second_line = line, number
            self._second_start = tensor.stop + number - self._written_line
        try:
            values = self._values(line, number, following)
        except TokenError as error:
            tensor.refuse(number, error, PICK if line.counter and not self.form else "")
        else:
            self.write(values, number)
            self._last_values = values
        self.lines += 1
        tensor.crash = None  # the program went on

    def write(self, values: bytes, number: int, lines: int = 0) -> None:
        """Keep text that starts on line `number` and holds `lines` line ends."""
        if number > self._written_line:
            self.tensor.stop += self.tensor.store.write(b"\n" * (number - self._written_line))
        self.tensor.stop += self.tensor.store.write(values)
        self._written_line = number + lines

    def add_alike(self, values: bytes, number: int, lines: int, rows: int) -> None:
        """Add `rows` lines that are like the last one, with any empty lines between them."""
        self.write(values, number, lines)
        self.lines += rows
        self._last_values = values[-4096:].rstrip().rpartition(b"\n")[2]
        if self.counter:
            self.counter.pass_lines(rows)

    def repeat(self) -> None:
        """Take note of a `*`, which stands for copies of the last line up to the next address."""
        self._repeats = True
        self.tensor.dropped["`*` lines, which were filled in"] = None

    def _values(self, line: Line, number: int, following: bytes) -> bytes:
        if self.records:
            self.tensor.word_size, data = 1, self.records.data(line.values)
            self._has_ended = self.records.has_ended
            return data
        if line.form == dumps.DIGITS_ALONE:
            self.tensor.word_size = 1
            return line.values
        if self.form and line.counter:
            return self._dumped_values(line, following)
        if line.counter:
            self._count(line, line.count())
        elif self.counter:
            if self.form or self.lines > 1 or (self.counter.count == 1 and self.first.form == "indices"):
                raise TokenError("this line has no index or address, so it is damaged or was wrapped")
            self.counter = None
        self._has_bare_lines |= not line.form
        if self.hex_digits:
            self.hex_digits *= forms.hex_digits(line.values) == self.hex_digits
        if not self.is_bare_hex and forms.is_bare_hex(line.values):
            self.is_bare_hex, self.tensor.is_plain = True, False
            self._first_hex = line.values, number
        return dumps.expand_repeats(line.values) if self.first.label.startswith(b"$") else line.values

    def _count(self, line: Line, count: int) -> None:
        if self.counter:
            self.counter.advance(line, count)
        else:
            self.counter = Counter(line, count, is_hex=bool(self.words))

    def _dumped_values(self, line: Line, following: bytes) -> bytes:
        if self._repeats and self.counter:
            self._fill(self.counter, line, following)
        if not line.values and self.counter:
            self._end_at(self.counter, line)
            return b""
        words = dumps.hex_words(line.values, from_od=line.form == "offsets")
        if not self.lines and words and len(line.counter) < 6 and not line.body.startswith(b"0x"):
            # `0001: 12` is far more often a padded index and a decimal than a byte.
            words = words if words.size() > 3 or re.search(rb"[a-fA-F]", words.text) else None
        if self.lines and not self.words:
            words = None
        elif self.words and not (words and (words.digits == self.words.digits or not self.is_little_endian)):
            raise TokenError(f"{shown(line.values.strip())} is not hexadecimal words like those above it")
        if words:
            self._settle_byte_order(line, words)
        elif line.body.startswith(b"0x"):
            dumps.check_decimal(line.values)
        self.words = words
        self._count(line, words.size() if words else line.count())
        return words.text if words else line.values

    def _settle_byte_order(self, line: Line, words: dumps.Words) -> None:
        if not self.lines:
            self.tensor.word_size = words.digits // 2
            is_like_xxd = line.form == "addresses" and line.body[len(line.counter) :].startswith(b":")
            is_like_xxd &= b"0x" not in words.text and bool(words.characters or words.digits == 4)
            self.is_little_endian = False if words.digits == 2 else None if is_like_xxd else True
        if self.is_little_endian is None:
            self.is_little_endian = words.are_little_endian()
        if self.is_little_endian and words.size() % self.tensor.word_size:
            raise TokenError("the last word of this line is cut short")

    def _fill(self, counter: Counter, line: Line, following: bytes) -> None:
        self._repeats = False
        after = re.match(rb"[\da-f]{%d}\b" % len(line.counter), following) if line.values else None

        def copies(rule: Rule) -> int | None:
            address, step = rule.value(line.counter), rule.step(counter.count)
            if address is None or (gap := address - counter.expected(rule)) < 0:
                return None
            fits_next = not after or 0 < (rule.value(after[0]) or 0) - address <= step
            return gap // step if fits_next and not gap % step else None

        rules = [rule for rule in counter.rules if copies(rule) is not None]
        # Only hexdump counts in 7 hexadecimal digits, and it prints 16-bit words. od -Ad is the last resort.
        is_like_hexdump = self.words and self.words.digits == 4 and self.words.span
        likely = [rule for rule in rules if rule.radix == 8 or (rule.radix == 16 and is_like_hexdump)]
        rules = likely or rules
        if not rules:
            raise TokenError(counter.gap_before(line.counter))
        if len({copies(rule) for rule in rules}) > 1:
            raise TokenError("the addresses do not show how many lines the `*` stands for; dump with -v")
        count = copies(rules[0]) or 0
        if count * len(self._last_values) > dumps.MOST_REPEATED:
            raise TokenError(f"a `*` stands for more than {dumps.MOST_REPEATED >> 20} MiB; read the raw file")
        for done in range(0, count, 4096):
            self.write((b" " + self._last_values) * min(4096, count - done), self._written_line)
        counter.rules = rules
        counter.last = counter.written(
            counter.expected(rules[0]) + (count - 1) * rules[0].step(counter.count)
        ).encode()

    def _end_at(self, counter: Counter, line: Line) -> None:
        """od and hexdump end with the size alone. They pad the last word, which may then be too long."""
        self._has_ended = True
        # The only line need not have been full, so it did not show how wide the values are.
        others = [Rule(8, width) for width in (1, 2, 4, 8) if self.lines == 1 and not self.words]
        for rule in others + counter.rules:
            end, start = rule.value(line.counter), rule.value(counter.first) or 0
            if end is not None and 0 <= counter.expected(rule) - end < max(self.tensor.word_size, rule.width):
                self.tensor.size, counter.rules = end - start, [rule]
                return
        raise TokenError(counter.gap_before(line.counter))

    def finish(self) -> Tensor:
        tensor, first, last_line = self.tensor, self.first, self._written_line
        if self.second and not self.second.form and self._starts_with_heading(self.second):
            self._drop_first_line(self.second)
        elif self.lines == 1 and (first.label or first.tag) and not self.form:
            may_be_tensor = first.form == "indices" and not forms.is_fact(first.label)
            tensor.is_scalar = first.count() == 1 and b"<" not in first.values and not may_be_tensor
        if self.counter:
            self._finish_counting(self.counter)
        tensor.hex_digits = 0 if self.form else self.hex_digits
        if self.is_bare_hex:
            tensor.hex_digits = self.hex_digits
            tensor.take_as_hexadecimal()
            if not self.hex_digits:
                text, number = self._first_hex
                cause = f"{shown(text)} is not a number, and only some of the values are hexadecimal words"
                tensor.refuse(number, cause, PICK)
        elif self.words and not self.is_little_endian:
            if self.is_little_endian is None and tensor.word_size > 2:
                tensor.refuse(tensor.line, "nothing shows the order of the bytes in these words; use xxd -g1")
            tensor.word_size = 1
        if self._repeats or (self.records and not self._has_ended):
            tensor.refuse(last_line, "the dump stops before its last line, so it is cut short")
        tensor.doubts += map(Message, self._doubts())
        tensor.shape = tensor.shape or printed_shape([*tensor.above, tensor.label])
        return tensor

    def _doubts(self) -> Iterator[str]:
        first, counter = self.first, self.counter
        if self.form and counter and not first.body.startswith(b"0x"):
            is_like_hexdump = first.body.endswith(b"|") and first.body[len(first.counter) :].startswith(b"  ")
            if (first.form == "offsets" or is_like_hexdump) and not self._has_ended:
                yield "the dump lacks its last line, the size, and may be cut short"
            if 0 < int(first.counter, 16) < 0x1000 and len(first.counter) > 5:
                yield f"the dump starts at offset {first.counter.decode()}, so its first lines may be missing"
        if (
            self.second
            and self.second.prefixes
            and not first.prefixes
            and self.tensor.start < self._second_start
        ):
            yield f"line {self.tensor.line} lacks the prefix of the next, so its start may be missing"
        is_padded = self.hex_digits and re.search(rb"\b0\d", first.values) and first.values.strip(b"0, ")
        if is_padded and not self.is_bare_hex and not self.form and not self.tensor.is_plain:
            yield "its padded numbers are read as decimal; if they are hexadecimal, put 0x before each"
        has_mark = first.body[len(first.label) :].lstrip()[:1] != first.values[:1]
        is_numbered = _NUMBERED_THINGS.search(first.label) and re.match(rb"\d\d? ", first.values)
        is_port = re.search(rb"(?i)puts?$", first.label) and not first.values.startswith((b"0 ", b"1 "))
        if self.tensor.label and is_numbered and not has_mark and not is_port:
            yield f"the number after {shown(first.label)} is read as a value; if it is none, add a colon"

    def _finish_counting(self, counter: Counter) -> None:
        tensor, first = self.tensor, self.first
        if self.lines == 1 and first.label and counter.count > 1:  # the number is a size or part of a name
            tensor.label = first.body[: len(first.body) - len(first.values)].rstrip(b" :=->")
            return
        try:
            counter.check_ends()
        except TokenError as error:
            tensor.refuse(tensor.line, error, PICK)
        if counter.first == b"1" and not counter.is_address:
            tensor.doubts.append(Message("the indices start at 1; if they count from 0, a line is missing"))
        if sizes := counter.shape():
            tensor.shape = PrintedShape(sizes, is_stated=False)
        if counter.is_address and not self.words and len({rule.width for rule in counter.rules}) == 1:
            tensor.element_size = counter.rules[0].width * (len(counter.first) > 5)

    def _starts_with_heading(self, second: Line) -> bool:
        """Whether the numbers of the first line describe the lines below, as in `Input: 1 28 28`."""
        values, count, below = self.first.values, self.first.count(), second.count()
        if not count or values.count(b"[") > values.count(b"]") or values.count(b"{") > values.count(b"}"):
            return False
        are_sizes = count <= forms.MOST_SIZES and bool(_SIZES.fullmatch(values))
        if not self.first.label:
            if not are_sizes or values[:1] not in b"([":
                return False
            fills = count != below == math.prod(map(int, forms.words(values))) and self.lines == 2
            is_other_kind = values.startswith(b"(") and not second.values.startswith(b"(")
            is_other_kind |= count > 1 and not re.search(rb"[\[\]()]", second.values) and values[-1:] == b"]"
            return (is_other_kind and b"," in values) or fills or second.values.startswith(b"[[")
        is_data = bool(_NAMES_OF_DATA.search(self.first.label))
        if count == 1:
            return not (is_data and (b"." in values or values.startswith(b"-")))
        if count > forms.MOST_SIZES:
            return forms.words(values) == [b"%d" % each for each in range(count)] and b"." in second.values
        is_uneven = below > count or (below < count and self.lines > 2)
        if are_sizes:
            is_closed = values[:1] in b"([" and (
                below != count or second.values[:1] != values[:1] or self.lines == 2
            )
            return is_uneven or is_closed or b"." in second.values
        return is_uneven and not is_data

    def _drop_first_line(self, second: Line) -> None:
        tensor, first = self.tensor, self.first
        sizes = printed_shape([first.values if first.values[:1] in b"([" else b"(%s)" % first.values])
        if not first.label and sizes:
            tensor.shape, tensor.is_plain = sizes._replace(is_stated=True), False
            tensor.dropped["the printed shape"] = None
        else:
            tensor.above, tensor.label = [*tensor.above[-3:], first.body], b""
            tensor.shape = sizes if first.count() > 1 else None
            tensor.dropped.pop(first.form, None)
            tensor.is_plain = not tensor.dropped
            if _NAMES_OF_DATA.search(first.label) and first.values[:1] not in b"([":
                doubt = f"line {tensor.line}, {shown(first.body)}, is taken as a heading; "
                tensor.doubts.append(Message(doubt, "if it holds values, give ", Hint("match")))
        tensor.start, tensor.line = self._second_start, self._second_line
        self.hex_digits = self.hex_digits or forms.hex_digits(second.values)
