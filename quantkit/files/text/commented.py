"""Source text with `//` and `/* */` comments, as C and `$readmemh` files are."""

import re
from collections.abc import Iterator

from quantkit.files.source import Source, text_stream
from quantkit.files.text.tokens import MAX_TOKEN

BLOCK_CHARACTERS = 1 << 19
_COMMENT = re.compile(r"//[^\n]*|/\*(?s:.*?)(?:\*/|(?P<unclosed>\Z))")
_UP_TO_LAST_WORD = re.compile(r"(?s).*[\s,]")


def uncommented_blocks(source: Source) -> Iterator[tuple[bytes, int]]:
    """Blocks that end between words, each with the number of its first line. Line ends are kept."""
    stream = text_stream(source, newline=None)
    rest, line = "", 1
    while fresh := stream.read(BLOCK_CHARACTERS):
        text, rest = _split(rest + fresh.replace("\ufeff", " "))
        yield text.encode(errors="replace"), line
        line += text.count("\n")
    if rest.startswith("/*"):
        raise source.error("a /* comment is never closed, so the file is cut short")
    if not rest.startswith("//"):
        yield rest.encode(errors="replace"), line


def _split(text: str) -> tuple[str, str]:
    """What is complete, without comments, and the unfinished comment or word that follows."""
    unfinished = ""

    def blank(comment: re.Match[str]) -> str:
        nonlocal unfinished
        if comment["unclosed"] is not None:
            unfinished = "/* *" if comment[0][2:].endswith("*") else "/*"
        elif comment[0].startswith("//") and comment.end() == len(text):
            unfinished = "//"
        return " " + "\n" * comment[0].count("\n")

    code = _COMMENT.sub(blank, text)
    if unfinished:
        return code, unfinished
    earliest = max(0, len(code) - MAX_TOKEN - 1)
    words = _UP_TO_LAST_WORD.match(code, earliest)
    cut = words.end() if words else len(code) if earliest else 0
    return code[:cut], code[cut:]
