"""Source text with `//` and `/* */` comments, as C and `$readmemh` files are."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

import numpy as np

from quantkit.files.source import Source
from quantkit.files.text.blocks import narrow_reader
from quantkit.files.text.tokens import MAX_TOKEN

BLOCK_CHARACTERS = 1 << 18
_BLOCK_COMMENT = rb"/\*(?s:.*?)(?:\*/|(?P<unclosed>\Z))"
_COMMENT = rb"//[^\n]*|" + _BLOCK_COMMENT
# In C, a backslash joins the next line to its own, even in a comment. Strings hold no comments.
_C_COMMENT = rb'//(?:[^\n\\]+|\\[ \t]*\n|\\)*+|"(?:[^"\n\\]|\\.){0,4096}+"|\\[ \t]*\n|' + _BLOCK_COMMENT
#: Stands for a line end that a backslash has joined to the next line, within a directive or not.
_JOINED = b"\v\n"


def count_feeds(text: bytes) -> int:
    """Several times as fast as `bytes.count`, on a long text."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def uncommented_blocks(source: Source, *, is_c: bool = False) -> Iterator[tuple[bytes, int]]:
    """Blocks that end between words, each with the number of its first line. Every line end becomes LF."""
    pattern, rest, line = _C_COMMENT if is_c else _COMMENT, b"", 1
    for fresh in _with_feeds(source):
        text = rest + fresh
        cut = _cut(text)
        code, open_comment = _uncommented(text[:cut], pattern)
        yield code, line
        rest, line = open_comment + text[cut:], line + count_feeds(code)
    code, open_comment = _uncommented(rest, pattern)
    if open_comment.startswith(b"/*"):
        raise source.error("a /* comment is never closed, so the file is cut short")
    yield code, line


def _with_feeds(source: Source) -> Iterator[bytes]:
    if not source.head.isascii():
        source.refuse_container()
    read, buffer = narrow_reader(source), memoryview(bytearray(max(BLOCK_CHARACTERS, 4)))
    after_return = False
    while count := read(buffer):
        text = bytes(buffer[after_return and buffer[0] == ord("\n") : count])
        after_return = text.endswith(b"\r")
        yield text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _cut(text: bytes) -> int:
    """After the last line or, if that is long, the last word."""
    earliest = max(0, len(text) - MAX_TOKEN - 1)
    if (cut := text.rfind(b"\n", earliest) + 1) or not earliest:
        return cut
    after_word = max(text.rfind(blank, earliest) for blank in b" \t,") + 1
    return after_word or len(text) - text.endswith((b"/", b"*", b"\\")) * (not text.endswith((b"*/", b"/*")))


def _uncommented(text: bytes, pattern: bytes) -> tuple[bytes, bytes]:
    """The text without comments, and the opening of the last if it has not ended."""
    opening = b""

    def blank(match: re.Match[bytes]) -> bytes:
        nonlocal opening
        if match[0].startswith(b'"'):
            return match[0]
        if match["unclosed"] is not None or (match[0].startswith(b"//") and match.end() == len(text)):
            opening = match[0][:2] + b" "
        return b" " + _JOINED * match[0].count(b"\n")

    code = re.sub(pattern, blank, text) if b"/" in text or b"\\" in text else text
    return code if code.isascii() else code.replace(BOM_UTF8, b" ").replace("\xa0".encode(), b" "), opening
