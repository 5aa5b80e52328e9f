"""Codes of 2, 4 and 6 bits on their way into and out of a stream of bytes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from quantkit.element_types import SMALL_TYPES, ElementType
from quantkit.errors import Hint, Message
from quantkit.files.names import Shape
from quantkit.files.source import Source

_GROUP = 3  # bytes that hold a whole number of codes of any width


def could_be_packed(size: int, count: int) -> bool:
    """Whether `size` bytes hold `count` codes of some type."""
    return any(kind.packed_size(count) == size for kind in SMALL_TYPES.values())


def check_packed_size(source: Source, size: int, kind: ElementType, shape: Shape | None) -> None:
    if shape is not None and size != (needed := kind.packed_size(math.prod(shape))):
        is_spread = size == math.prod(shape)
        advice = Message("if each byte is one code, read it as int8 or uint8")
        cause = Message(
            f"it has {size} bytes, but shape {shape} of {kind.name} is packed into {needed}; ",
            advice if is_spread else Message("check the type and ", Hint("shape")),
        )
        raise source.size_error(cause, size * 8 / kind.bits, size)


def unpacked(
    source: Source,
    chunks: Iterable[np.ndarray],
    kind: ElementType,
    shape: Shape | None,
    note: Callable[..., None],
) -> Iterator[np.ndarray]:
    """The codes in chunks of bytes. Only `shape` can tell the last byte's spare bits from codes."""
    from quantkit.convert.packing import unpack

    left = math.inf if shape is None else math.prod(shape)
    rest, size, last = np.empty(0, np.uint8), 0, np.empty(0, kind.dtype)
    for chunk in chunks:
        data, size = np.concatenate([rest, chunk.view(np.uint8)]), size + chunk.size
        whole, rest = np.split(data, [data.size - data.size % _GROUP])
        if whole.size:
            last = unpack(whole, kind.dtype)[: int(min(left, 8 * whole.size))]
            left -= last.size
            yield last
    check_packed_size(source, size, kind, shape)
    if rest.size:
        last = unpack(rest, kind.dtype)[: int(min(left, 8 * rest.size))]
        yield last
    count = size * 8 // kind.bits
    if shape is None and size and kind.packed_size(count - 1) == size and not last.view(np.uint8)[-1]:
        note(
            f"read as {count} values of {kind.name}, but the last is 0 and may only fill up its byte; ",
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
