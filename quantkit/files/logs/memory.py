"""A dump's hexadecimal words as the elements of any type."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from quantkit.files.logs.tensor import Tensor
from quantkit.files.source import Source


def as_elements(source: Source, chunks: Iterable[np.ndarray], dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
    """Chunks of bytes as chunks of little-endian elements."""
    rest, total = np.empty(0, np.uint8), 0
    for chunk in chunks:
        data, total = np.concatenate([rest, chunk]), total + chunk.size
        whole, rest = np.split(data, [data.size - data.size % dtype.itemsize])
        yield whole.view(dtype)
    if rest.size:
        raise source.error(f"its {total} bytes are not a whole number of {dtype} elements; check the type")


def memory_chunks(
    source: Source, tensor: Tensor, dtype: np.dtype[Any], note: Callable[[str], None]
) -> Iterator[np.ndarray]:
    if tensor.element_size not in (0, dtype.itemsize):
        raise source.error(f"its hexadecimal words have {8 * tensor.element_size} bits, and {dtype} has not")
    if tensor.word_size != dtype.itemsize > 1:
        note(f"its bytes are read as little-endian {dtype} elements")
    return as_elements(source, _bytes(source, tensor), dtype)


def _bytes(source: Source, tensor: Tensor) -> Iterator[np.ndarray]:
    done, line = 0, tensor.line
    for block in tensor.blocks():
        text = block.text()
        if b"x" in text or b"," in text:
            text = text.replace(b"0x", b"").replace(b",", b" ")
        try:
            memory = np.frombuffer(bytearray.fromhex(text.decode("latin-1")), np.uint8)
            if tensor.word_size > 1:
                memory = memory.view(f"u{tensor.word_size}").byteswap().view(np.uint8)
        except ValueError:
            raise source.error("a hexadecimal word on this line or a later one is damaged", line) from None
        yield memory if tensor.size is None else memory[: max(0, tensor.size - done)]
        done, line = done + memory.size, line + text.count(b"\n")
