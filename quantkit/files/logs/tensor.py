"""One tensor of a log: where its values are kept, and what was learnt while it was split off."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

from quantkit.errors import Hint, Message
from quantkit.files.logs.forms import is_fact
from quantkit.files.logs.headings import PrintedShape
from quantkit.files.text.blocks import Block, cut_into_blocks

#: The end of any message about a log that could not be read as it is.
PICK = Message("; ", Hint("match"), " or ", Hint("columns"), " can pick the numbers out")


@dataclass
class Tensor:
    """Its values are `store[start:stop]`, as plain text: one line for each line of the log from `line`."""

    store: IO[bytes]
    start: int
    stop: int
    line: int
    #: The last few lines of text before it, the nearest last.
    above: list[bytes] = field(default_factory=list)
    heading_line: int = 0
    #: The only text between it and the values before, if that is one word, which may be a damaged value.
    lone_word: bytes = b""
    tag: bytes = b""
    label: bytes = b""
    shape: PrintedShape | None = None
    #: A lone `name: 5`, which is seldom what the reader is after.
    is_scalar: bool = False
    #: Whether the values' lines held nothing else, so that the plain reader gives the same.
    is_plain: bool = True
    #: For hexadecimal memory: the bytes in each little-endian word, and the size if the dump states it.
    word_size: int = 0
    size: int | None = None
    #: The bytes in each value, where the addresses or the digits show it.
    element_size: int = 0
    #: The digits in each word, if all could be hexadecimal without `0x`, and whether some surely are.
    hex_digits: int = 0
    is_bare_hex: bool = False
    decimal: str | None = None
    #: What was taken off its lines, such as "timestamps".
    dropped: dict[str, None] = field(default_factory=dict)
    doubts: list[Message] = field(default_factory=list)
    #: Why it cannot be read, and a sign that the program stopped while printing it. Each has its line.
    fault: tuple[Message, int] | None = None
    crash: tuple[Message, int] | None = None

    def heading(self) -> str:
        nearest = ([line for line in self.above if not is_fact(line)] or self.above)[-1:]
        names = [*nearest, self.label] if nearest or self.label else [self.tag]
        return b" ".join(name.rstrip(b" :") for name in names if name).decode(errors="replace")

    def take_as_hexadecimal(self) -> None:
        self.is_bare_hex, self.is_plain, self.word_size = True, False, self.hex_digits // 2
        self.element_size = self.word_size * (self.word_size > 1)

    def refuse(self, line: int, *cause: object) -> None:
        self.fault = self.fault or (Message(*cause), line)

    def blocks(self) -> Iterator[Block]:
        at = self.start

        def read(buffer: memoryview) -> int:
            nonlocal at
            self.store.seek(at)
            text = self.store.read(min(len(buffer), self.stop - at))
            buffer[: len(text)], at = text, at + len(text)
            return len(text)

        return cut_into_blocks(read, self.stop - self.start + 1)
