"""Text as blocks of bytes that end between values, so that each can be scanned on its own."""

import os
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import IO, NamedTuple

from quantkit.files.source import Source, is_wide, text_stream
from quantkit.files.text.tokens import MAX_TOKEN
from quantkit.kernels.text.report import PADDING

BLOCK_BYTES = 1 << 20
_SMALLEST_BLOCK = 1 << 17
_SAMPLE_BYTES = 1 << 14
_HELD_IN_MEMORY = 32
_BLANKS = b" " * PADDING
# Where a line that is longer than a block may be cut, best first.
_CUTS = (
    rb"(?s).*[\s;](?=[^\s,;\])}])",  # before a value
    rb"(?s).*[\w.,](?=\xc2?\xa0|\xe2\x80|\xe2\x81\x9f|\xe3\x80\x80)",  # before a no-break or other wide space
    rb"(?s).*,(?=[^\s,;\])}])",  # after a comma, which is last because it may be a decimal mark
    rb"(?s).*[\])}](?=[\[({])",  # between two lists
)


class Block(NamedTuple):
    """The text is `data[start:stop]`, with padding on both sides."""

    data: bytearray
    start: int
    stop: int

    @classmethod
    def of(cls, text: bytes) -> "Block":
        return cls(bytearray().join((_BLANKS, text, _BLANKS)), PADDING, PADDING + len(text))

    def text(self) -> bytes:
        return bytes(self.data[self.start : self.stop])

    def lines_before(self, at: int) -> int:
        return count_lines(self.data[self.start : at])

    def sample(self, at: int) -> bytes:
        """Some text from the start of the line that holds `at`."""
        data, earliest = self.data, max(self.start, at - _SAMPLE_BYTES)
        start = max(earliest, data.rfind(b"\n", earliest, at) + 1, data.rfind(b"\r", earliest, at) + 1)
        if at + _SAMPLE_BYTES >= self.stop:
            return bytes(data[start : self.stop])
        return bytes(data[start : at + _SAMPLE_BYTES]).rstrip(b"+-eE,")  # do not end in half a number


class Lookahead(Iterator[Block]):
    """Blocks that can be looked at before they are taken, even from a pipe. Most of them wait on disk."""

    def __init__(self, blocks: Iterator[Block], cleanup: ExitStack) -> None:
        self._fresh, self._cleanup = blocks, cleanup
        self._held: deque[Block | tuple[int, int]] = deque()
        self._overflow: IO[bytes] | None = None

    def __next__(self) -> Block:
        return self._recall(self._held.popleft()) if self._held else next(self._fresh)

    def put_back(self, blocks: Sequence[Block]) -> None:
        self._held.extendleft(reversed(blocks))

    def ahead(self) -> Iterator[Block]:
        yield from map(self._recall, list(self._held))
        for block in self._fresh:
            self._held.append(block if len(self._held) < _HELD_IN_MEMORY else self._store(block))
            yield block

    def _store(self, block: Block) -> tuple[int, int]:
        import tempfile

        self._overflow = self._overflow or self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return self._overflow.seek(0, os.SEEK_END), self._overflow.write(block.text())

    def _recall(self, entry: Block | tuple[int, int]) -> Block:
        if isinstance(entry, Block):
            return entry
        assert self._overflow
        self._overflow.seek(entry[0])
        return Block.of(self._overflow.read(entry[1]))


def count_lines(text: bytes | bytearray) -> int:
    return text.count(b"\n") + text.count(b"\r") - text.count(b"\r\n")


def narrow_reader(source: Source) -> Callable[[memoryview], int]:
    """A function that puts the next part of the text into a buffer, and returns 0 at the end."""
    head = source.head
    # A serial port sends a few NULs as it opens. In UTF-16 there is one beside every digit.
    has_stray_nuls = b"\0" in head and (3 * head.count(0) < len(head) or re.search(rb"[-\d ,.]{6}", head))
    if has_stray_nuls and not head.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        source.refuse_container()
        return source.readinto
    if not is_wide(source):
        return source.readinto
    stream = text_stream(source, newline="")

    def transcode(buffer: memoryview) -> int:
        encoded = stream.read(len(buffer) // 4).encode(errors="replace")
        buffer[: len(encoded)] = encoded
        return len(encoded)

    return transcode


def read_blocks(source: Source) -> Iterator[Block]:
    return cut_into_blocks(narrow_reader(source), source.size)


def cut_into_blocks(read: Callable[[memoryview], int], total: int | None) -> Iterator[Block]:
    """The text that `read` puts into buffers, which is `total` bytes if that is known."""
    rest = b""
    # A small file comes in four blocks, for threads to share.
    size = min(BLOCK_BYTES, max(_SMALLEST_BLOCK, total // 4 + 1)) if total else BLOCK_BYTES
    while True:
        end = PADDING + len(rest)
        data = bytearray(end + size + PADDING)
        data[:end] = _BLANKS + rest
        count = read(memoryview(data)[end:-PADDING])
        stop, rest = _cut(data, end + count) if count else (end, b"")
        data[stop : stop + PADDING] = _BLANKS
        if stop > PADDING:
            yield Block(data, PADDING, stop)
        if not count:
            return


def _cut(data: bytearray, end: int) -> tuple[int, bytes]:
    """Where this block stops, and what the next one starts with."""
    # A CR at the very end is left for the next block, where an LF may follow it.
    stop = data.rfind(b"\n", PADDING, end) + 1 or data.rfind(b"\r", PADDING, end - 1) + 1
    if not stop:
        if end - PADDING < 4 * MAX_TOKEN:
            stop = PADDING
        elif (comment := data.find(b"#", PADDING, end)) >= 0:
            # The rest is a comment. Only its start is kept, which shows whether it is a `#DIV/0!`.
            return comment, bytes(data[comment : min(comment + 16, end - 1)] + data[end - 1 : end])
        else:
            stop = _cut_in_line(data, end)
    return stop, bytes(data[stop:end])


def _cut_in_line(data: bytearray, end: int) -> int:
    for pattern in _CUTS:
        if match := re.compile(pattern).match(data, end - 2 * MAX_TOKEN, end):
            in_quotes = data.find(b'"', PADDING, end) >= 0 and data.count(b'"', PADDING, match.end()) % 2
            quote = data.rfind(b'"', end - 3 * MAX_TOKEN, match.end()) if in_quotes else -1
            return quote if quote >= 0 else match.end()
    # What is left is a run of blanks, or a token that will be refused as too long.
    return end - data.endswith(b"\r", 0, end)
