"""Reads one C array: quantkit's own, CMSIS-NN's, or the bytes that `xxd -i` prints."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from quantkit.arrays import MAX_RANK
from quantkit.errors import FileFormatError
from quantkit.files.formats.raw import check_byte_count
from quantkit.files.names import Shape
from quantkit.files.reader import PACKED_TYPES, Reader, file_type
from quantkit.files.text import tokens
from quantkit.files.text.c_literals import LiteralError, Literals
from quantkit.files.text.c_rows import Rows
from quantkit.files.text.c_source import CSource, Declaration, declared_type

_MOST_LISTED = 20


class CReader(Reader):
    takes = ("member",)

    def _open(self) -> None:
        self._code, self._names = CSource(self._source), list[str]()
        member = self._options.member
        if member is None and self._code.is_bare_bytes():
            array = Declaration("", ["uint8_t"], [None])
        elif found := next((each for each in self._arrays() if member in (None, each.name)), None):
            array = found
        else:
            if self._names:
                raise self._choice_error("there is no such array")
            raise self._source.error("it holds no array such as `const int8_t name[] = {1, 2};`")
        self._take_declaration(array)
        self._body, start = self._code.body(), list[tuple[bytes, int]]()
        for piece in self._body:
            start.append(piece)
            if piece[0].strip():
                break
        self._body = chain(start, self._body)
        self._holds_bytes = bool(re.match(rb"\s*0[xX]", start[-1][0])) and self.dtype == np.uint8

    def _arrays(self) -> Iterator[Declaration]:
        """The arrays from here on. Each is passed over when the next is asked for."""
        while array := self._code.next_array():
            self._names.append(array.name)
            yield array
            for _ in self._code.body():
                pass

    def _choice_error(self, cause: str) -> FileFormatError:
        names, example = self._names, f"{self._source.path}::{self._names[0]}"
        more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
        listed = ", ".join(names[:_MOST_LISTED])
        return self._source.error(f"{cause}; choose one, as in {example}\nIt has {listed}{more}.")

    def _take_declaration(self, array: Declaration) -> None:
        self._array, macros, sizes = array, self._code.macros, list(filter(None, array.sizes))
        self._size: int | None = None
        shape: Shape | None = None
        if len(sizes) == len(array.sizes) <= MAX_RANK:
            self._size, shape = math.prod(sizes), tuple(sizes) if len(sizes) > 1 else None
        type_name = declared_type(array.type_words)
        bits_of = macros.get(f"{array.name.upper()}_DTYPE", "").strip('"')
        packed = PACKED_TYPES.get(bits_of) if type_name == "uint8" else None
        if listed := re.fullmatch(r"\{([\d, ]*)\}", macros.get(f"{array.name.upper()}_SHAPE", "")):
            own = tuple(map(int, re.findall(r"\d{1,18}", listed[1])[:MAX_RANK]))
            length = packed.packed_size(math.prod(own)) if packed else math.prod(own)
            shape = own if length == self._size else shape
        self._literal_type = file_type(type_name) if type_name and type_name != "uint64" else None
        self.needs_type = self._literal_type is None
        is_half = type_name == "uint16" and bits_of in ("float16", "bfloat16")
        self._declare(file_type(bits_of) if is_half or packed else self._literal_type, shape)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        literal_type = dtype if self._literal_type is None else self._literal_type
        chunks = self._elements(literal_type)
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

    def _whole_cells(self) -> Iterator[tuple[bytes, int]]:
        """The array's text in pieces that end at a comma, each with the number of its first line."""
        rest = b""
        for fresh, line in self._body:
            text, line = rest + fresh, line - rest.count(b"\n")
            cut = text.rfind(b",") + 1
            if not 0 < len(text[cut:].strip()) <= tokens.MAX_TOKEN:  # blanks, or what will be refused
                cut = len(text)
            yield text[:cut], line
            rest = text[cut:]
        yield rest, self._code.line - rest.count(b"\n")

    def _elements(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        rows, literals = Rows(self._array.sizes), Literals(dtype)
        for text, line in self._whole_cells():
            try:
                flat, gaps = rows.flattened(text)
                values = literals.values(flat)
            except LiteralError as error:
                raise self._error_at(error, text, line) from None
            except tokens.TokenError as error:
                raise self._source.error(str(error)) from None
            rows.count += values.size
            yield np.insert(values, np.repeat(*np.transpose(gaps)), 0) if gaps else values
        self._check_end(rows.count)
        if rows.zeros:
            self._note(f"its short rows are filled with zeros, as in C: {rows.zeros} in all")
        if unknown := [
            each for each in literals.unknown_casts if set(each.split()) - {*self._array.type_words}
        ]:
            self._note(f"the casts to {min(unknown)} are left out, since only the compiler knows that type")

    def _error_at(self, error: LiteralError, text: bytes, line: int) -> FileFormatError:
        cell = rb"(?:\A|[,{}])\s*(%s)\s*(?:[,{}]|\Z)" % re.escape(error.literal)
        match = re.search(cell if error.literal else rb"(?:\A|[,{])\s*(,)", text)
        return self._source.error(str(error), line + text.count(b"\n", 0, match.start(1) if match else 0))

    def _check_end(self, count: int) -> None:
        for _ in self._arrays():
            pass
        if self._array.name and self._names.count(self._array.name) > 1:
            raise self._source.error(
                f"it holds more than one array called {self._array.name}; remove those that are not compiled"
            )
        if self._options.member is None and len(self._names) > 1:
            raise self._choice_error("it holds more than one array")
        if not count:
            raise self._source.error("the array is empty: it holds no numbers")
        if self._size is not None and count != self._size:
            raise self._source.error(f"the array is declared with {self._size} elements, but lists {count}")
