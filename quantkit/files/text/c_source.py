"""Goes through a C file from one array to the next, and reads their declarations."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from quantkit.files.source import Source
from quantkit.files.text.commented import count_feeds, uncommented_blocks

_MOST_BETWEEN_ARRAYS = 1 << 22
_LONGEST_DECLARATION = 1024
_DIRECTIVE_OR_OPENING = re.compile(
    rb"(?m)^[ \t]*(?P<directive>#(?:[^\n\v]+|\v\n?)*+)|\][^;=\[\]{}#]{0,200}=\s*\{"
)
_DEFINITION = r"(?s)#\s*define\s+(\w+)\s+(.*\S)"
_CONSTANT = r"\bconst(?:expr)?\s+(?:\w++\s++){1,4}(\w++)\s*+=([\w\s*()]{1,200});"
_NAMED_TYPES = {
    name: dtype
    for dtype, names in {
        "int8": "q7_t",
        "int16": "q15_t",
        "int32": "q31_t",
        "int64": "q63_t",
        "float16": "float16_t _Float16 __fp16",
        "bfloat16": "bfloat16_t",
        "float32": "float float32_t",
        "float64": "double float64_t",
    }.items()
    for name in names.split()
}


def declared_type(words: list[str]) -> str | None:
    for word in words:
        if sized := re.fullmatch(r"(?i)(?:vx_)?(u?)(?:int|word)(8|16|32|64)(?:_t)?", word):
            return f"{sized[1].lower()}int{sized[2]}"
        if word in _NAMED_TYPES:
            return _NAMED_TYPES[word]
    # The width of long and the sign of plain char depend on the compiler.
    if "long" in words or ("char" in words and not {"signed", "unsigned"} & set(words)):
        return None
    bits = 8 if "char" in words else 16 if "short" in words else 32 if {"int", "unsigned"} & set(words) else 0
    return f"{'u' * ('unsigned' in words)}int{bits}" if bits else None


class Declaration(NamedTuple):
    name: str
    type_words: list[str]
    #: The length of each axis; None where it is left out, or only the compiler can work it out.
    sizes: list[int | None]


def _closed(blocks: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """The blocks, and then a closing brace."""
    text, line = b"", 1
    for text, line in blocks:
        yield text, line
    yield b"}", line + count_feeds(text)


class CSource:
    """`next_array` moves past an array's opening brace. `body` must then be read, up to the closing one."""

    def __init__(self, source: Source) -> None:
        self._source, self._blocks = source, uncommented_blocks(source, is_c=True)
        self._text, self._at, self.line = b"", 0, 1  # the line is that of `_at`
        #: The macros and named constants so far.
        self.macros: dict[str, str] = {}

    def is_bare_bytes(self) -> bool:
        """Whether this is all that `xxd -i` prints for a pipe. If so, it is the body of an array."""
        while len(self._text) < 64 and self._read_more():
            pass
        is_bare = bool(re.match(rb"\s*0x[\da-fA-F]{2}\s*(?:,|\Z)", self._text))
        self._blocks = _closed(self._blocks) if is_bare else self._blocks
        return is_bare

    def _read_more(self) -> bool:
        fresh, _ = next(self._blocks, (None, 0))
        if fresh is not None:
            self._text, self._at = self._text[self._at :] + fresh, 0
        return fresh is not None

    def _take(self, end: int) -> bytes:
        text, self._at = self._text[self._at : end], end
        self.line += count_feeds(text)
        return text

    def next_array(self) -> Declaration | None:
        code = b""
        while True:
            match = _DIRECTIVE_OR_OPENING.search(self._text, self._at)
            if match and not match["directive"]:
                code += self._take(match.start() + 1)
                self._take(match.end())
                return self._declaration(code.decode(errors="replace"))
            if len(self._text) - self._at > _MOST_BETWEEN_ARRAYS:
                raise self._source.error(
                    f"no array starts within {_MOST_BETWEEN_ARRAYS >> 20} MiB", self.line
                )
            if (not match or match.end() == len(self._text)) and self._read_more():
                continue
            if not match:
                return None
            code += self._take(match.start())
            if definition := re.match(_DEFINITION, self._take(match.end()).decode(errors="replace").strip()):
                self.macros[definition[1]] = definition[2]

    def _declaration(self, code: str) -> Declaration:
        self.macros.update(re.findall(_CONSTANT, code[-16 * _LONGEST_DECLARATION :]))
        text = re.sub(r"\[\[.*?\]\]", " ", re.split(r"[;{}]", code[-_LONGEST_DECLARATION:])[-1])
        *type_words, name = re.findall(r"\w+", text.partition("[")[0]) or [""]
        return Declaration(
            name, type_words, [self._size(each) for each in re.findall(r"(?s)\[(.*?)\]", text)]
        )

    def _size(self, length: str, depth: int = 0) -> int | None:
        """A product of numbers and of names for them."""
        factors = []
        for factor in (each.strip("() \t\v\n") for each in length.split("*", 8)):
            if number := re.fullmatch(r"([1-9]\d{0,17})[uUlL]*", factor):
                factors.append(int(number[1]))
            elif depth < 4 and (size := self._size(self.macros.get(factor, ""), depth + 1)):
                factors.append(size)
            else:
                return None
        return math.prod(factors)

    def body(self) -> Iterator[tuple[bytes, int]]:
        """The text within the array's braces, in pieces, each with the number of its first line."""
        depth = 1
        while True:
            line, at = self.line, self._at
            while (closing := self._text.find(b"}", at)) >= 0:
                depth, at = depth + self._text.count(b"{", at, closing) - 1, closing + 1
                if not depth:
                    yield self._take(at)[:-1], line
                    return
            depth += self._text.count(b"{", at) if self._text.find(b"{", at) >= 0 else 0
            yield self._text[self._at :], line
            fresh, self.line = next(self._blocks, (None, 0))
            if fresh is None:
                raise self._source.error("the array's '{' is never closed, so the file is cut short")
            self._text, self._at = fresh, 0
