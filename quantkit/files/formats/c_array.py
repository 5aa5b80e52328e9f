"""Reads one C array: quantkit's own, CMSIS-NN's, or the bytes that `xxd -i` prints."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32, MAX_RANK
from quantkit.files.formats.raw import check_byte_count
from quantkit.files.names import Shape
from quantkit.files.reader import Reader, file_type
from quantkit.files.text import tokens
from quantkit.files.text.commented import uncommented_blocks

_MOST_PRELUDE = 1 << 22
_ARRAY_OPENING = rb"\][^;=\[\]{}]{0,200}=\s*\{"
_DIRECTIVE = rb"(?m)^[ \t]*#(?:\\\n|.)*"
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


def _declared_type(words: list[str]) -> str | None:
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


def _literal(cell: bytes) -> bytes:
    """What stands between two commas, without braces, a cast or parentheses."""
    literal = cell.strip(b"{} \t\n\v\f")
    tokens.check_length(literal)
    return re.sub(rb"^\([A-Za-z_][\w ]*\) *(?=\S)", b"", literal).strip(b"()")


def _integer(literal: bytes, dtype: np.dtype[Any]) -> int:
    digits = literal.rstrip(b"uUlL")
    if re.fullmatch(rb"[-+]?0[0-7]+", digits):
        digits = b"%d" % int(digits, 8)
    if dtype.kind == "i" and re.fullmatch(rb"0[xX][\da-fA-F]+", digits):  # bit patterns wrap, as in C
        bits = tokens.code(digits, np.dtype(f"u{dtype.itemsize}"))
        return bits - (bits >> 8 * dtype.itemsize - 1 << 8 * dtype.itemsize)
    return tokens.code(digits, dtype)


def _real(literal: bytes) -> float:
    if re.fullmatch(rb"[-+]?0[0-7]+", literal):
        literal = b"%d" % int(literal, 8)
    is_hex_integer = b"x" in literal.lower() and b"p" not in literal.lower()
    return tokens.real(literal if is_hex_integer else re.sub(rb"(?i)(?<=[\d.])(?:f16|f|u|l)\Z", b"", literal))


class CReader(Reader):
    def _open(self) -> None:
        blocks, prelude = uncommented_blocks(self._source), b""
        self._size: int | None = None
        self._literal_type: np.dtype[Any] | None = None
        for text, _ in blocks:
            prelude += text
            code = re.sub(_DIRECTIVE, lambda directive: re.sub(rb".", b" ", directive[0]), prelude)
            if opening := re.search(_ARRAY_OPENING, code):
                start = opening.end()
                self._read_declaration(code[: opening.start() + 1], prelude[:start])
                break
            if re.match(rb"\s*0x[\da-fA-F]{2}\s*(?:,|\Z)", prelude):  # all that `xxd -i` prints for a pipe
                start, self._literal_type = 0, np.dtype(np.uint8)
                self._declare(self._literal_type, None)
                blocks = chain(blocks, [(b"}", 0)])
                break
            if len(prelude) > _MOST_PRELUDE:
                raise self._source.error(f"no array starts within the first {_MOST_PRELUDE >> 20} MiB")
        else:
            raise self._source.error("it holds no array such as `const int8_t name[] = {1, 2};`")
        self._body = chain([(prelude[start:], 1 + prelude.count(b"\n", 0, start))], blocks)
        is_hex = re.match(rb"\s*0[xX]", prelude[start : start + 256])
        self._holds_bytes = bool(is_hex) and self.dtype == np.uint8

    def _read_declaration(self, code: bytes, prelude: bytes) -> None:
        declaration = re.split(rb"[;{}]", code[-1024:])[-1].decode(errors="replace")
        *type_words, name = re.findall(r"\w+", declaration.replace("[[", "").partition("[")[0]) or [""]
        macros = dict(re.findall(r"#[ \t]*define[ \t]+(\w+)[ \t]+(.*\S)", prelude.decode(errors="replace")))
        lengths = [macros.get(length.strip(), length) for length in re.findall(r"\[(.*?)\]", declaration)]
        sizes = [
            int(match[1]) for length in lengths if (match := re.fullmatch(r"[ (]*(\d{1,18})[uU) ]*", length))
        ]
        shape: Shape | None = None
        if len(sizes) == len(lengths) <= MAX_RANK:
            self._size, shape = math.prod(sizes), tuple(sizes) if len(sizes) > 1 else None
        if listed := re.fullmatch(r"\{([\d, ]*)\}", macros.get(f"{name.upper()}_SHAPE", "")):
            own = tuple(map(int, re.findall(r"\d{1,18}", listed[1])[:MAX_RANK]))
            shape = own if math.prod(own) == self._size else shape
        type_name = _declared_type(type_words)
        self._literal_type = file_type(type_name) if type_name and type_name != "uint64" else None
        self.needs_type = self._literal_type is None
        bits_of = macros.get(f"{name.upper()}_DTYPE", "").strip('"')
        is_half = type_name == "uint16" and bits_of in ("float16", "bfloat16")
        self._declare(file_type(bits_of) if is_half else self._literal_type, shape)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        literal_type = dtype if self._literal_type is None else self._literal_type
        chunks = self._literals(literal_type)
        if not self._holds_bytes or dtype.name in ("uint8", "int64"):
            yield from (chunk if self.dtype is None else chunk.view(self.dtype) for chunk in chunks)
            return
        if dtype.itemsize > 1:
            self._note(f"its bytes are read as little-endian {dtype} elements")
        rest, total = np.empty(0, np.uint8), 0
        for chunk in chunks:
            data, total = np.concatenate([rest, chunk]), total + chunk.size
            whole, rest = np.split(data, [data.size - data.size % dtype.itemsize])
            yield whole.view(dtype)
        check_byte_count(self._source, total, dtype, self.shape)

    def _literals(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        """The elements up to the array's closing brace."""
        depth, count, rest = 1, 0, b""
        for fresh, line in self._body:
            text, line, after = rest + fresh, line - rest.count(b"\n"), b""
            for brace in re.finditer(rb"[{}]", fresh):
                depth += 1 if brace[0] == b"{" else -1
                if not depth:
                    text, after = rest + fresh[: brace.start()], fresh[brace.end() :]
                    break
            cells = text.split(b",")
            is_unfinished = depth and len(cells[-1].strip()) <= tokens.MAX_TOKEN
            rest = cells.pop() if is_unfinished or not cells[-1].strip() else b""
            chunk = self._parsed(cells, line, dtype)
            count += chunk.size
            yield chunk
            if not depth:
                self._check_end(after, count)
                return
        raise self._source.error("the array's '{' is never closed, so the file is cut short")

    def _parsed(self, cells: list[bytes], line: int, dtype: np.dtype[Any]) -> np.ndarray:
        values: dict[bytes, float] = {}
        for cell in dict.fromkeys(cells):  # codes repeat, so each spelling is converted once
            try:
                if literal := _literal(cell):
                    values[cell] = _integer(literal, dtype) if dtype.kind in "iu" else _real(literal)
                elif not cell.lstrip().startswith(b"}"):  # as after a row's last comma
                    raise tokens.TokenError("there is no value between two commas")
            except tokens.TokenError as error:
                before = b"".join(cells[: cells.index(cell)]) + cell[: len(cell) - len(cell.lstrip())]
                raise self._source.error(str(error), line + before.count(b"\n")) from None
        numbers = [values[cell] for cell in cells if cell in values]
        if dtype.kind in "iu" or dtype == np.float64:
            return np.array(numbers, dtype)
        with np.errstate(over="ignore"):
            return np.array(numbers, FLOAT32).astype(dtype)

    def _check_end(self, after: bytes, count: int) -> None:
        if not count:
            raise self._source.error("the array is empty: it holds no numbers")
        if self._size is not None and count != self._size:
            raise self._source.error(f"the array is declared with {self._size} elements, but lists {count}")
        for text, _ in self._body:
            after = after[-256:] + text if not re.search(_ARRAY_OPENING, after) else after
        if re.search(_ARRAY_OPENING, after):
            raise self._source.error("it holds more than one array; put the one to read in a file of its own")
