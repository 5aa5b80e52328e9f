"""Little-endian elements with no header. That is the native order of every CPU that Numba supports."""

import math
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from quantkit.files.names import Shape
from quantkit.files.reader import CHUNK_ELEMENTS, Reader
from quantkit.files.source import Source
from quantkit.files.writer import Writer

_ELEMENTS_BY_WIDTH: dict[float, str] = {1: "8-bit", 2: "16-bit", 4: "float32 or other 32-bit", 8: "64-bit"}


def read_elements(source: Source, dtype: np.dtype[Any]) -> Generator[np.ndarray, None, int]:
    """Every whole element that is left. Returns the number of bytes that there were."""
    total = 0
    while True:
        data = np.empty(CHUNK_ELEMENTS * dtype.itemsize, np.uint8)
        size = source.readinto(data)
        total += size
        is_last = size < data.size
        if is_last:
            data.resize(size - size % dtype.itemsize, refcheck=False)
        yield data.view(dtype)
        if is_last:
            return total


def check_byte_count(source: Source, size: int, dtype: np.dtype[Any], shape: Shape | None) -> None:
    if shape is not None and size != (needed := math.prod(shape) * dtype.itemsize):
        held = _ELEMENTS_BY_WIDTH.get(size / math.prod(shape)) if needed else None
        way_out = f"it may hold {held} elements" if held else "check both"
        cause = f"it has {size} bytes, but shape {shape} of {dtype} needs {needed}; {way_out}"
        raise source.size_error(cause, size / dtype.itemsize, size)
    if spare := size % dtype.itemsize:
        raise source.error(
            f"it has {size} bytes, but {dtype} takes {dtype.itemsize} an element, so {size - spare} or "
            f"{size - spare + dtype.itemsize} would fit; check the type"
        )


def _is_numbers_as_text(head: bytes) -> bool:
    """As in the `.dat` files that MATLAB and gnuplot users save."""
    words = head.replace(b",", b" ").split()
    is_in_alphabet = not head.translate(None, b"0123456789+-.eE,; \t\r\n")
    return is_in_alphabet and len(words) > 2 and all(word.strip(b"+-.eE;") for word in words[:-1])


class RawReader(Reader):
    needs_type = True

    def _open(self) -> None:
        self._source.refuse_npy()
        if not self._source.head and self.shape is None:
            raise self._source.error("the file is empty")
        if _is_numbers_as_text(self._source.head[:4096]):
            self._note("it looks like text, but is read as raw bytes; for text, give --in-format text")

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        if self._source.size is not None:
            check_byte_count(self._source, self._source.size, dtype, self.shape)
        size = yield from read_elements(self._source, dtype)
        check_byte_count(self._source, size, dtype, self.shape)


class RawWriter(Writer):
    def _write(self, chunk: np.ndarray) -> None:
        self._stream.write(chunk.view(np.uint8).data)
