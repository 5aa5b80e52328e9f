"""Hexadecimal words for Verilog's `$readmemh`: two's complement, or a float's bits."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from quantkit.element_types import ElementType
from quantkit.files.reader import Reader
from quantkit.files.text import tokens
from quantkit.files.text.blocks import read_blocks
from quantkit.files.text.commented import uncommented_blocks
from quantkit.files.writer import Writer

_HEX_DIGITS, _SPACES = b"0123456789abcdefABCDEF", b" \t\n\v\f"


class HexReader(Reader):
    needs_type = True

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        return self._intel_chunks(dtype) if self._is_intel() else self._word_chunks(dtype)

    def _is_intel(self) -> bool:
        return bool(re.match(rb"\W{0,16}:[\dA-Fa-f]{10}", self._source.head.replace(b"\0", b"")))

    def _small_chunks(self, kind: ElementType) -> Iterator[np.ndarray]:
        """A word of one digit is one code. A longer one is packed, with its first code in its lowest bits."""
        head = self._source.head.replace(b"\0", b"")
        words = re.sub(rb"//.*|(?s:/\*.*?(?:\*/|\Z))|@\w+|0[xX]|_", b"", head)
        digits = max(map(len, re.findall(rb"[\dA-Fa-f]+", words)), default=2)
        if kind.bits == 8 or self._is_intel():
            return super()._small_chunks(kind)
        if digits == 1:
            return (self._one_code_a_word(chunk, kind) for chunk in self._word_chunks(np.dtype(np.uint8)))
        if digits not in (2, 4, 8, 16):
            raise self._source.error(f"its words have {digits} digits; packed codes need 2, 4, 8 or 16")
        return self._unpacked(self._word_chunks(np.dtype(f"u{digits // 2}")), kind, digits // 2)

    def _one_code_a_word(self, words: np.ndarray, kind: ElementType) -> np.ndarray:
        if words.max(initial=0) >> kind.bits:
            raise self._source.error(f"{words.max():x} is wider than {kind.name}; check the type")
        return words.view(kind.dtype)

    def _intel_chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        """Intel HEX has the same extension, and is one of the dumps that a log may hold."""
        from quantkit.files.logs.choosing import chosen_tensor
        from quantkit.files.logs.memory import memory_chunks

        tensor = chosen_tensor(self._source, read_blocks(self._source), self._options)
        if tensor.fault:
            raise self._source.error(*tensor.fault)
        return memory_chunks(self._source, tensor, dtype, self._note)

    def _word_chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        count, widths = 0, set[int]()
        for text, line in uncommented_blocks(self._source):
            words = text.split()
            if text.translate(None, _HEX_DIGITS + _SPACES) or set(map(len, words)) - {2 * dtype.itemsize}:
                bits = np.array(self._irregular_words(text, line, count, dtype), f"u{dtype.itemsize}")
                widths |= {len(word) for word in words if not word.startswith(b"@")}
            else:
                widths |= {len(word) for word in words[:1]}
                bits = np.frombuffer(bytes.fromhex(text.decode()), f">u{dtype.itemsize}")
            count += bits.size
            yield bits.astype(f"u{dtype.itemsize}").view(dtype)
        if not count:
            raise self._source.error("it is empty: it holds no words")
        if len(widths) == 1 and (digits := widths.pop()) in (2, 4) and digits < 2 * dtype.itemsize:
            self._note(f"its words have {4 * digits} bits, and zeros widen them to {dtype}; check the type")

    def _irregular_words(self, text: bytes, line: int, count: int, dtype: np.dtype[Any]) -> list[int]:
        words: list[int] = []
        for match in re.finditer(rb"\S+", text):
            try:
                word = _word(match[0].removeprefix(b"@"))
                if match[0].startswith(b"@"):
                    if word != count + len(words):
                        cause = f"is not the next address, @{count + len(words):x}; a tensor has no gaps"
                        raise tokens.TokenError(f"{tokens.shown(match[0])} {cause}")
                elif word >> 8 * dtype.itemsize:
                    raise tokens.TokenError(f"{tokens.shown(match[0])} is wider than {dtype}; check the type")
                else:
                    words.append(word)
            except tokens.TokenError as error:
                raise self._source.error(str(error), line + text.count(b"\n", 0, match.start())) from None
        return words


def _word(token: bytes) -> int:
    tokens.check_length(token)
    if re.fullmatch(rb"(?i)(?:0x)?[\da-f][\da-f_]*", token):
        return int(token.replace(b"_", b""), 16)
    if re.fullmatch(rb"(?i)[\da-fxz_]+", token):
        raise tokens.TokenError(f"{tokens.shown(token)} has unknown bits: the simulation never set this word")
    raise tokens.TokenError(
        f"{tokens.shown(token)} is not a hexadecimal word; correct it, or remove its line"
    )


class HexWriter(Writer):
    def _write(self, chunk: np.ndarray) -> None:
        big_endian = chunk.view(f"u{chunk.itemsize}").byteswap()
        self._stream.write(f"{big_endian.data.hex(chr(10), chunk.itemsize)}\n".encode())
