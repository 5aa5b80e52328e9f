"""What every format's writer shares: checks, slicing, and waiting for a shape."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.arrays import FLOAT32, as_numbers
from quantkit.element_types import ELEMENT_TYPES
from quantkit.encodings import Encoding
from quantkit.errors import InvalidTypeError, InvalidValueError, check_choice
from quantkit.files.names import FilePath, is_compressed
from quantkit.files.options import checked_shape
from quantkit.files.output import atomic_output
from quantkit.files.packed_codes import Packer
from quantkit.files.reader import CHUNK_ELEMENTS, PACKED_TYPES

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FLOAT_FORMATS = ("exact", "fixed")


class WriteOptions(NamedTuple):
    """The arguments of `save`, as one value. A writer is given them with the format filled in."""

    path: FilePath
    format: str | None = None
    float_format: str = "exact"
    encoding: Encoding | None = None
    name: str | None = None
    #: Whether text spells integers as it spells real values, but with none of their digits rounded away.
    integers_as_reals: bool = False


class Writer:
    """An open output. Call `write` any number of times.

    Attributes:
        shape: What the elements must fill. If it starts as None it may be set at any time before the
            end, and is otherwise `(count,)`.
    """

    # Whether the header states the shape. Until that is known, the elements wait in a temporary file.
    needs_shape = False
    # Whether `_write` is given the packed bytes of a small type, in place of its elements.
    packs = True
    _stream: IO[bytes]

    def __init__(self, dtype: np.dtype[Any], shape: Sequence[int] | None, options: WriteOptions) -> None:
        check_choice("float format", options.float_format, FLOAT_FORMATS)
        self.shape, self._options, self._count = checked_shape(shape), options, 0
        self._given_type = dtype.newbyteorder("=") if dtype.kind != "V" else dtype
        self._dtype = self._stored_type(self._given_type)
        self._waiting: IO[bytes] | None = None
        kind = PACKED_TYPES.get(self._dtype.name)
        self._packer = Packer(kind) if kind and kind.bits < 8 and self.packs else None

    def _stored_type(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        if dtype.name in ELEMENT_TYPES or dtype.name in PACKED_TYPES:
            return dtype
        if dtype.kind == "f":
            return FLOAT32
        raise InvalidTypeError(
            f"{self._options.path}: {dtype} is not a tensor's element type; "
            "cast the array to the type that its reader expects, such as int32"
        )

    def _begin(self) -> None:
        """Write what stands before the elements."""

    def _write(self, chunk: np.ndarray) -> None:
        """Write a flat, contiguous array of the stored type."""
        raise NotImplementedError

    def _end(self) -> None:
        """Write what follows the elements."""

    def write(self, data: ArrayLike) -> None:
        """Add elements of the writer's type, in C order."""
        array = as_numbers(data, small_types=True)
        if array.dtype.name != self._given_type.name:
            raise InvalidTypeError(
                f"{self._options.path} takes {self._given_type} elements, not {array.dtype}"
            )
        self._count += array.size
        for part in _slices(array):
            with np.errstate(over="ignore"):
                chunk = np.ascontiguousarray(part, self._dtype).reshape(-1)
            if self._waiting:
                self._waiting.write(chunk.view(np.uint8).data)
            else:
                self._pack_and_write(chunk)

    def _pack_and_write(self, chunk: np.ndarray) -> None:
        if (data := chunk if self._packer is None else self._packer.add(chunk)).size:
            self._write(data)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._stream = stack.enter_context(atomic_output(self._options.path))
            if is_compressed(self._options.path):
                import gzip

                packer: Any = gzip.GzipFile("", "wb", compresslevel=6, fileobj=self._stream, mtime=0)
                self._stream = stack.enter_context(packer)
            if self.needs_shape and self.shape is None:
                import tempfile

                self._waiting = stack.enter_context(tempfile.SpooledTemporaryFile(16 * CHUNK_ELEMENTS))
            else:
                self._begin()
            yield
            self._finish()

    def _finish(self) -> None:
        shape = checked_shape(self.shape)
        self.shape = shape = (self._count,) if shape is None else shape
        if math.prod(shape) != self._count:
            raise InvalidValueError(f"{self._options.path}: {self._count} values do not fill shape {shape}")
        if self._waiting:
            self._begin()
            self._waiting.seek(0)
            while data := self._waiting.read(CHUNK_ELEMENTS * self._dtype.itemsize):
                self._pack_and_write(np.frombuffer(data, self._dtype))
        if self._packer is not None and (last := self._packer.finish()).size:
            self._write(last)
        self._end()


def _slices(array: np.ndarray) -> Iterator[np.ndarray]:
    """Views that cover `array` in C order, each small enough to copy."""
    if array.size <= CHUNK_ELEMENTS:
        yield from [array] if array.size else []
    elif rows := CHUNK_ELEMENTS // array[0].size:
        yield from (array[start : start + rows] for start in range(0, len(array), rows))
    else:
        for row in array:
            yield from _slices(row)
