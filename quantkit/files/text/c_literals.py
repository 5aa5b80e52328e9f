"""The literals of a C array, with the values that a compiler gives them."""

import math
import re
from typing import Any

import numpy as np

from quantkit.arrays import FLOAT32
from quantkit.files.reader import file_type
from quantkit.files.text import forms, tokens
from quantkit.files.text.blocks import Block
from quantkit.files.text.c_source import declared_type
from quantkit.files.text.scan import run_plain_kernel

WORTH_A_KERNEL = 1 << 16  # bytes; below this, a first call would spend longer compiling than is ever saved
_CAST = rb"(?s)\(\s*([A-Za-z_][\w\s]*)\)\s*(\S.*)|static_cast<([\w\s]+)>\s*(\(.*\))"
_OCTAL = rb"[-+]?0[0-7]+"


class LiteralError(tokens.TokenError):
    def __init__(self, literal: bytes, cause: object) -> None:
        super().__init__(cause)
        self.literal = literal


class Literals:
    """Converts lists such as `1, 0x2, (int8_t)200,` to `dtype`. A comma follows each literal."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._dtype = dtype
        self._held = dtype if dtype.kind in "iu" or dtype == np.float64 else FLOAT32
        self._is_long: bool | None = None
        #: The types of casts that were passed over, because only the compiler knows them.
        self.unknown_casts: set[str] = set()

    def values(self, text: bytes) -> np.ndarray:
        values = self._by_kernel(text) if len(text) >= WORTH_A_KERNEL and self._held != np.float64 else None
        with np.errstate(over="ignore"):
            values = self._one_by_one(text.split(b",")[:-1]) if values is None else values
            return values.astype(self._dtype, copy=False)

    def _by_kernel(self, text: bytes) -> np.ndarray | None:
        for blank in b"\t", b"\v":
            text = text.replace(blank, b" ") if blank in text else text
        block = Block.of(text)
        if self._is_long is None:
            self._is_long = forms.has_long_numbers(re.sub(rb"[fF]?,", b" ", text[:4096]))
        found = run_plain_kernel(block, self._held, len(text) // 32, long_numbers=self._is_long, in_c=True)
        if found is None:
            self._is_long = None
            return None
        values, deferred, _ = found
        cells = [bytes(block.data[start : block.data.find(b",", end)]) for _, start, end in deferred.tolist()]
        with np.errstate(over="ignore"):
            values[deferred[:, 0]] = self._one_by_one(cells)
        return values

    def _one_by_one(self, cells: list[bytes]) -> np.ndarray:
        values: dict[bytes, float] = {}
        for cell in dict.fromkeys(cells):  # codes repeat, so each spelling is converted once
            literal = cell.strip()
            try:
                tokens.check_length(literal)
                if not literal:
                    raise tokens.TokenError("there is no value between two commas")
                literal = self._cast(literal) if literal.startswith((b"(", b"static")) else literal
                values[cell] = (
                    _integer(literal, self._held) if self._held.kind in "iu" else self._real(literal)
                )
            except tokens.TokenError as error:
                raise LiteralError(cell.strip(), error) from None
        return np.array([values[cell] for cell in cells], self._held)

    def _real(self, literal: bytes) -> float:
        number = _without_suffix(literal)
        if self._held == FLOAT32:
            return tokens.real(number)
        is_single = number != literal and literal.endswith((b"f", b"F"))
        return float(np.float32(tokens.real(number))) if is_single else tokens.nearest_float64(number)[1]

    def _cast(self, literal: bytes) -> bytes:
        """The literal without parentheses, and with its casts applied, the innermost first."""
        casts = []
        while (cast := re.fullmatch(_CAST, literal)) or (literal[:1], literal[-1:]) == (b"(", b")"):
            casts += [(cast[1] or cast[3]).decode().split()] if cast else []
            literal = cast[2] or cast[4] if cast else literal[1:-1].strip()
        for words in reversed(casts):
            if name := declared_type(words):
                literal = _converted(literal, np.dtype(name) if name == "uint64" else file_type(name))
            elif words == ["char"] and self._dtype.itemsize == 1:
                literal = _converted(literal, self._dtype)
            else:
                self.unknown_casts.add(" ".join(words))
        return literal


def _without_suffix(literal: bytes) -> bytes:
    """A literal as any other text would write the number."""
    if re.fullmatch(rb"(?i)[-+]?(?:0x[\da-f]+|\d+)[ul]*", literal):
        digits = literal.rstrip(b"uUlL")
        return b"%d" % int(digits, 8) if re.fullmatch(_OCTAL, digits) else digits
    return re.sub(rb"(?i)(?<=[\d.])(?:f16|f|l)\Z", b"", literal)


def _integer(literal: bytes, dtype: np.dtype[Any]) -> int:
    return tokens.code(_without_suffix(literal), dtype)


def _converted(literal: bytes, dtype: np.dtype[Any]) -> bytes:
    """What a cast makes of a literal: integers wrap, and reals are rounded or cut towards zero."""
    number = _without_suffix(literal)
    value = tokens.nearest_float64(number)[1]
    with np.errstate(over="ignore"):
        if number != literal and literal.endswith((b"f", b"F")):
            value = float(np.float32(tokens.real(number)))
        if dtype.kind not in "iu":
            return float(np.array(value).astype(dtype)).hex().encode()
    limits = np.iinfo(dtype)
    if tokens.is_integer(number):
        whole = int(number, 16 if b"x" in number.lower() else 10)
    elif limits.min - 1 < value < limits.max + 1:
        whole = math.trunc(value)
    else:
        raise tokens.TokenError(f"{tokens.shown(literal)} does not fit the {dtype} that it is cast to")
    return b"%d" % ((whole - limits.min) % (1 << limits.bits) + limits.min)
