"""NumPy's format, in any byte order and either axis order. Pickles are refused."""

import io
import math
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy

from quantkit.element_types import ElementType, element_type, is_integer, widened_type
from quantkit.errors import Hint, Message
from quantkit.files.formats.raw import RawWriter, read_elements
from quantkit.files.options import checked_shape
from quantkit.files.reader import CHUNK_ELEMENTS, PACKED_TYPES, UINT8, Reader
from quantkit.files.signatures import NPY_MAGIC
from quantkit.files.source import format_hint


class NpyReader(Reader):
    is_ieee = True

    def _open(self) -> None:
        source = self._source
        if not source.head.startswith(NPY_MAGIC):
            source.refuse_container()
            if not source.head:
                raise source.error("the file is empty")
            raise source.error(
                Message("this is not an .npy file; for raw elements, give ", format_hint("raw"))
            )
        # NumPy writes this name for float8_e5m2, and cannot read it back.
        is_e5m2 = b"'descr': '<f1'" in source.head[:64]
        head = io.BytesIO(source.head.replace(b"'<f1'", b"'|V1'", 1) if is_e5m2 else source.head)
        try:
            major, _ = npy.read_magic(head)
            read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
            self._header_shape, self._is_fortran, stored = read_header(head)
            checked_shape(self._header_shape)
        except (ValueError, TypeError, SyntaxError, TokenError):
            raise source.error("the .npy header is damaged; save the array again") from None
        native: np.dtype[Any] | None
        if is_e5m2:
            self._stored = native = element_type("float8_e5m2").dtype
        elif stored == np.dtype("V1"):  # all that NumPy records of the other small types
            self._stored, native, self.needs_type = UINT8, None, True
        elif stored == np.dtype("V2"):  # all that NumPy records of bfloat16
            self._stored = native = element_type("bfloat16").dtype
        elif stored.kind in "biuf":
            self._stored, native = stored, np.dtype(stored.name)
        else:
            held = (
                "pickled objects, which are never loaded" if stored.hasobject else f"{stored.name} elements"
            )
            raise source.error(f"it holds {held}; save an array of real numbers")
        source.read(head.tell())
        if source.size is not None:
            self._check_size(source.size - head.tell())
        self._declare(native, self._header_shape)

    def _check_size(self, size: int) -> None:
        if size != (needed := math.prod(self._header_shape) * self._stored.itemsize):
            raise self._source.error(
                f"it has {size} bytes of data, but its header's {self._header_shape} of {self._stored.name} "
                f"needs {needed}; it {'is cut short' if size < needed else 'holds more than one array'}"
            )

    def _stored_chunks(self) -> Iterator[np.ndarray]:
        self._check_size((yield from read_elements(self._source, self._stored)))

    def _small_chunks(self, kind: ElementType) -> Iterator[np.ndarray]:
        if not self.needs_type:
            yield from super()._small_chunks(kind)
            return
        for chunk in self._in_c_order():
            if kind.is_float and chunk.max(initial=0) >> kind.bits:
                raise self._source.error(f"its elements have more bits than {kind.name}; check the type")
            yield (chunk & (1 << kind.bits) - 1).view(kind.dtype)

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        if self.needs_type:
            cause = f"it holds a type of ml_dtypes, and not {dtype}; name it, as in "
            raise self._source.error(Message(cause, Hint("dtype", "float8_e4m3fn")))
        return (chunk.astype(self._default_type(), copy=False) for chunk in self._in_c_order())

    def _in_c_order(self) -> Iterator[np.ndarray]:
        chunks = self._stored_chunks()
        if self._is_fortran:  # the one case that needs the whole array in memory
            whole = np.concatenate(list(chunks)).reshape(self._header_shape, order="F").ravel()
            chunks = (whole[start : start + CHUNK_ELEMENTS] for start in range(0, whole.size, CHUNK_ELEMENTS))
        return chunks


class NpyWriter(RawWriter):
    needs_shape = True
    packs = False

    def _stored_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        return widened_type(dtype) if is_integer(dtype) else dtype

    def _begin(self) -> None:
        name = "|V1" if self._dtype.name in PACKED_TYPES else self._dtype.str
        header = {"descr": name, "fortran_order": False, "shape": self.shape}
        npy.write_array_header_1_0(self._stream, header)
