"""Little-endian elements with no header. That is the native order of every CPU that Numba supports."""

import math
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from quantkit.element_types import ElementType
from quantkit.files.names import Shape
from quantkit.files.packed_codes import check_packed_size
from quantkit.files.reader import CHUNK_ELEMENTS, UINT8, Reader
from quantkit.files.signatures import identify
from quantkit.files.source import Source, format_hint
from quantkit.files.writer import Writer

_ELEMENTS_BY_WIDTH: dict[float, str] = {1: "8-bit", 2: "16-bit", 4: "float32 or other 32-bit", 8: "64-bit"}
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\r\n"))
_SEPARATORS_AS_SPACES = bytes.maketrans(b",;[]", b"    ")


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
    """As in the `.dat` files of MATLAB, gnuplot and `savetxt`, which may start with comments or titles."""
    if head.startswith((b"\xff\xfe", b"\xfe\xff")):
        head = head.decode("utf-16", "replace").encode()
    if len(head.translate(None, _CONTROL_BYTES)) < len(head):
        return False
    head = head.removeprefix(b"\xef\xbb\xbf")
    lines = [line.partition(b"#")[0] for line in head.splitlines()]
    first = next((index for index, line in enumerate(lines) if not _is_title(line)), len(lines))
    data = b" ".join(lines[first:])
    if not data.strip():  # a header may be longer than the head, as one that names every column is
        return head.startswith(b"#") and len(head) > 4096 and len(head.replace(b",", b" ").split()) > 100
    words = data.translate(_SEPARATORS_AS_SPACES).split()
    # The last word may have been cut.
    return len(words) > (1 if first else 2) and all(map(_is_number, words[:-1][:1000]))


def _is_title(line: bytes) -> bool:
    words = line.translate(_SEPARATORS_AS_SPACES).split(maxsplit=1)
    return not words or not _is_number(words[0])


def _is_number(word: bytes) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


class RawReader(Reader):
    needs_type = True

    def _open(self) -> None:
        source = self._source
        found = identify(source.head, source.size)
        # A model's own bytes are often wanted, to be compiled into firmware.
        self._is_model = found is not None and found.format == "model" and self._options.format is not None
        if not self._is_model:
            source.refuse_container()
        if not source.head and self.shape is None:
            raise source.error("the file is empty")
        if _is_numbers_as_text(source.head):
            self._note("it looks like text, but is read as raw bytes; for text, give ", format_hint("text"))

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        if self._is_model and dtype != np.uint8:
            self._source.refuse_container()
        if self._is_model:
            self._note("these are the bytes of a whole model; FILE::NAME reads its weights")
        if self._source.size is not None:
            check_byte_count(self._source, self._source.size, dtype, self.shape)
        size = yield from read_elements(self._source, dtype)
        check_byte_count(self._source, size, dtype, self.shape)

    def _small_chunks(self, kind: ElementType) -> Iterator[np.ndarray]:
        if kind.bits == 8:
            return self._chunks(kind.dtype)
        self._source.refuse_container()
        if self._source.size is not None:
            check_packed_size(self._source, self._source.size, kind, self.shape)
        return self._unpacked(read_elements(self._source, UINT8), kind)


class RawWriter(Writer):
    def _write(self, chunk: np.ndarray) -> None:
        self._stream.write(chunk.view(np.uint8).data)
