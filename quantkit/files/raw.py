"""Little-endian elements with no header. That is the native order of every CPU that Numba supports."""

import math
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from quantkit.files.names import Shape
from quantkit.files.reader import CHUNK_ELEMENTS, Reader
from quantkit.files.source import Source
from quantkit.files.writer import Writer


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
        raise source.error(f"it has {size} bytes, but shape {shape} of {dtype} needs {needed}; check both")
    if spare := size % dtype.itemsize:
        raise source.error(
            f"it has {size} bytes, but {dtype} takes {dtype.itemsize} an element, so {size - spare} or "
            f"{size - spare + dtype.itemsize} would fit; check the type"
        )


class RawReader(Reader):
    needs_type = True

    def _open(self) -> None:
        self._source.refuse_npy()
        if not self._source.head and self.shape is None:
            raise self._source.error("the file is empty")

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        if self._source.size is not None:
            check_byte_count(self._source, self._source.size, dtype, self.shape)
        size = yield from read_elements(self._source, dtype)
        check_byte_count(self._source, size, dtype, self.shape)


class RawWriter(Writer):
    def _write(self, chunk: np.ndarray) -> None:
        self._stream.write(chunk.view(np.uint8).data)
