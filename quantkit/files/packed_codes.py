"""Codes of 2, 4 and 6 bits on their way into and out of a stream of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from quantkit.element_types import SMALL_TYPES, ElementType
from quantkit.errors import Hint, Message
from quantkit.files.names import Shape
from quantkit.files.source import Source

_TELLING = 1 << 12  # how many words are looked at, to tell packed codes from single ones
_FEWEST_TO_TELL = 8
_SINGLE_CODES = Message("if each byte is one code, read it as int8 or uint8")
_GROUP = 3  # bytes that hold a whole number of codes of any width


def _size_in_words(kind: ElementType, count: int, word_size: int) -> int:
    return -(-kind.packed_size(count) // word_size) * word_size


def could_be_packed(dtype: np.dtype[Any] | None, words: int, count: int) -> bool:
    """Whether so many words of `dtype` hold `count` codes of some type."""
    if dtype is None or dtype.kind not in "iu":
        return False
    size = dtype.itemsize
    return any(_size_in_words(kind, count, size) == words * size for kind in SMALL_TYPES.values())


def _are_single_codes(words: np.ndarray, kind: ElementType) -> bool:
    """Whether no word needs more bits than one code has."""
    return bool(words.min(initial=0) >= -kind.sign_bit and words.max(initial=0) < 1 << kind.bits)


def peek_at_words(
    chunks: Iterator[np.ndarray], kind: ElementType, wanted: float, note: Callable[..., None]
) -> tuple[bool, Iterator[np.ndarray]]:
    """Whether integers hold packed codes, and all the chunks again. `wanted` is infinite without a shape."""
    first, count = [], 0
    for chunk in chunks:
        first.append(chunk)
        if (count := count + chunk.size) > _TELLING:
            break
    if count <= _TELLING and wanted < math.inf:
        is_packed = count < wanted
    else:
        is_packed = not all(_are_single_codes(chunk, kind) for chunk in first)
    if wanted == math.inf and not is_packed:
        note(f"read as one {kind.name} code in each element; if they are packed, give ", Hint("shape"))
    return is_packed, chain(first, chunks)


def check_packed_size(
    source: Source, size: int, kind: ElementType, shape: Shape | None, word_size: int = 1
) -> None:
    if shape is not None and size != (needed := _size_in_words(kind, math.prod(shape), word_size)):
        advice = _SINGLE_CODES if size == math.prod(shape) else Message("check the type and ", Hint("shape"))
        cause = Message(
            f"it has {size} bytes, but shape {shape} of {kind.name} is packed into {needed}; ", advice
        )
        raise source.size_error(cause, size * 8 / kind.bits, size)


def unpacked(
    source: Source,
    chunks: Iterable[np.ndarray],
    kind: ElementType,
    shape: Shape | None,
    note: Callable[..., None],
    word_size: int = 1,
) -> Iterator[np.ndarray]:
    """The codes in little-endian words. Only `shape` can tell the last word's spare bits from codes."""
    from quantkit.convert.packing import unpack

    left = math.inf if shape is None else math.prod(shape)
    rest, size, last, looks_spread = np.empty(0, np.uint8), 0, np.empty(0, kind.dtype), False
    for chunk in chunks:
        if not size and word_size == 1 and chunk.size >= _FEWEST_TO_TELL:
            head = chunk[:_TELLING].view(np.int8)
            looks_spread = bool(head.any()) and _are_single_codes(head, kind)
        data, size = np.concatenate([rest, chunk.view(np.uint8)]), size + chunk.nbytes
        whole, rest = np.split(data, [data.size - data.size % _GROUP])
        if whole.size:
            last = unpack(whole, kind.dtype)[: int(min(left, 8 * whole.size))]
            left -= last.size
            yield last
    check_packed_size(source, size, kind, shape, word_size)
    if rest.size:
        last = unpack(rest, kind.dtype)[: int(min(left, 8 * rest.size))]
        yield last
    if shape is not None or not size:
        return
    count = size * 8 // kind.bits
    if looks_spread:
        note(f"read as {count} packed values of {kind.name}, but its bytes look unpacked; ", _SINGLE_CODES)
    elif _size_in_words(kind, count - 1, word_size) == size and not last.view(np.uint8)[-1]:
        note(
            f"read as {count} values of {kind.name}, but the last is 0 and may be mere filling; ",
            *("an odd count needs ", Hint("shape")),
        )


class Packer:
    """Packs codes that come in pieces of any length."""

    def __init__(self, kind: ElementType) -> None:
        self._rest = np.empty(0, kind.dtype)

    def add(self, codes: np.ndarray) -> np.ndarray:
        """The bytes that are full by now."""
        from quantkit.convert.packing import pack

        joined = np.concatenate([self._rest, codes]) if self._rest.size else codes
        whole, rest = np.split(joined, [joined.size - joined.size % 8])
        self._rest = rest.copy()
        return pack(whole)

    def finish(self) -> np.ndarray:
        """The bytes that are left."""
        from quantkit.convert.packing import pack

        return pack(self._rest)
