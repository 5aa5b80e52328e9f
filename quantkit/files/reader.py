"""What every format's reader shares: types, shapes and counting."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import FLOAT32, MAX_RANK, as_codes, as_reals
from quantkit.element_types import (
    ELEMENT_TYPES,
    POWER_OF_TWO,
    SMALL_TYPES,
    ElementType,
    element_type,
    is_integer,
)
from quantkit.errors import Hint, InvalidValueError, Message, QuantkitError, QuantkitWarning
from quantkit.files.names import Shape, shape_from_name
from quantkit.files.options import IMAGE_OPTIONS, TEXT_OPTIONS, ReadOptions
from quantkit.files.packed_codes import could_be_packed, peek_at_words, unpacked
from quantkit.files.shapes import contradiction
from quantkit.files.source import Source
from quantkit.files.text.tokens import CodeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from quantkit.encodings import Encoding

CHUNK_ELEMENTS = 1 << 20
INT64, UINT8 = np.dtype(np.int64), np.dtype(np.uint8)
#: The types that files hold as bare bits, since neither NumPy nor C has them.
PACKED_TYPES = SMALL_TYPES | {POWER_OF_TWO.name: POWER_OF_TWO}


def file_type(dtype: DTypeLike) -> np.dtype[Any]:
    """The type of an encoding or of its scales, or one of the two wider types that NumPy makes by default."""
    return element_type(dtype, (*ELEMENT_TYPES, POWER_OF_TWO.name, "int64", "float64")).dtype


class Reader:
    """An open tensor file. Look at what it says of itself, then call `chunks` or `read`, once.

    Attributes:
        name: The file, as messages call it.
        format: The format's name.
        dtype: The element type that the file declares; None for text, raw, hex and `xxd -i` bytes.
        holds_codes: True for `.qtensor` and declared integer types, False for declared float types and
            images, and None where only the caller can know.
        needs_type: Whether the file cannot be read without being told the type.
        encoding: The parameters that a model keeps beside its weights; None for every other file.
        shape: The shape that was asked for or that the file declares, or None. After the last chunk
            it is never None: it falls back on a dump's name, and then on `(count,)`.
    """

    dtype: np.dtype[Any] | None = None
    holds_codes: bool | None = None
    needs_type = False
    encoding: Encoding | None = None
    #: Whether the numbers are the bits of whatever type is given, though they can be read without one.
    holds_bits = False
    #: Whether this is an image whose values are still its pixels, from 0 to 255.
    holds_pixels = False
    #: Whether the format defines float16 as IEEE's. If not, the bits mean what the runtime makes of them.
    is_ieee = False
    #: Which of the options that only some formats use this one does: "member", "match", "mean"...
    takes: tuple[str, ...] = ()

    def __init__(self, source: Source, format: str, options: ReadOptions) -> None:
        self.name, self.format, self.shape = source.name, format, options.shape
        self._source, self._options = source, options
        self._own_shape: Shape | None = None
        self._expected = None if self.shape is None else (self.shape, False, False)
        self._refuse_unused(options)
        self._open()

    def _refuse_unused(self, options: ReadOptions) -> None:
        for name in options.given((*IMAGE_OPTIONS, *TEXT_OPTIONS, "member")):
            if name in self.takes:
                continue
            if name == "member":
                raise InvalidValueError(
                    f"{self.name}: a {self.format} file holds one tensor, so leave out ::{options.member}"
                )
            kind = "an image" if name in IMAGE_OPTIONS else "a log or a table"
            raise InvalidValueError(f"{self.name} is not {kind}, so ", Hint(name), " does not apply")

    def _open(self) -> None:
        """Read what stands before the elements."""

    def _default_type(self) -> np.dtype[Any]:
        assert self.dtype is not None
        return self.dtype

    def _chunks(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        """The elements, as `dtype` or as the type that the file declares."""
        raise NotImplementedError

    def _small_chunks(self, kind: ElementType) -> Iterator[np.ndarray]:
        """`_chunks` for a type of `PACKED_TYPES`, which a file holds packed into words, or as numbers."""
        own, is_c = self.dtype, self.format == "c"
        if self.needs_type or self.holds_bits or (is_c and own is not None and own.name == kind.name):
            return self._unpacked(self._chunks(UINT8), kind)
        chunks = self._chunks(own or (FLOAT32 if kind.is_float else INT64))
        if own is not None and own.kind in "iu" and kind.bits < 8:
            wanted, words = self._most_elements(), self._own_shape
            if words is not None:
                is_packed = math.prod(words) < wanted < math.inf
            else:  # a C array, whose length shows only as it is read
                is_packed, chunks = peek_at_words(chunks, kind, wanted, self._note)
            if is_packed:
                return self._unpacked(chunks, kind, own.itemsize)
        if self._own_shape is not None:
            self._check_count(math.prod(self._own_shape))
        return chunks

    def _unpacked(
        self, chunks: Iterator[np.ndarray], kind: ElementType, word_size: int = 1
    ) -> Iterator[np.ndarray]:
        if kind.bits == 8:
            return (chunk.view(kind.dtype) for chunk in chunks)
        if self.dtype is None or self.dtype.name != kind.name:
            self._own_shape = None  # which was that of the words
        return unpacked(self._source, chunks, kind, self.shape, self._note, word_size)

    def _declare(self, dtype: np.dtype[Any] | None, shape: Shape | None) -> None:
        """Take note of the file's own type and shape."""
        if dtype is not None:
            self.dtype, self.holds_codes = dtype, dtype.kind == "b" or is_integer(dtype)
        if shape is not None:
            self._own_shape = shape
            # Whether integers are packed codes is known only once the type has been chosen.
            if self.shape is None or not could_be_packed(dtype, math.prod(shape), math.prod(self.shape)):
                self._check_count(math.prod(shape))
            self.shape = shape if self.shape is None else self.shape

    def expect_shape(self, shape: Shape | None, *, is_models: bool, refuse: bool = False) -> None:
        """Name a shape that the file's own must not contradict. If it does, reading warns or refuses."""
        if shape is not None:
            self._expected = shape, is_models, refuse

    def _check_shape(self) -> None:
        """Check once, as soon as the file has given its own shape."""
        own = self._own_shape or shape_from_name(self._source.path)
        if own is None or self._expected is None:
            return
        (wanted, is_models, refuse), self._expected = self._expected, None
        fault = contradiction(own, wanted, is_models=is_models, is_from_name=not self._own_shape)
        if fault is not None and refuse:
            raise self._source.error(fault)
        if fault is not None:
            self._note(fault)

    def _note(self, *parts: object) -> None:
        warnings.warn(QuantkitWarning(f"{self.name}: ", *parts), stacklevel=2)

    def _check_count(self, count: int) -> None:
        if self.shape is not None and count != (needed := math.prod(self.shape)):
            raise self._source.size_error(
                f"it holds {count} values, but shape {self.shape} needs {needed}", count
            )

    def written_as_integers(self) -> bool:
        """Whether this is text in which no number has a point or an exponent. Ask before reading."""
        return False

    def progress(self) -> float | None:
        """The share of the file that has been read, from 0 to 1; None for a pipe."""
        return self._source.progress()

    def chunks(self, dtype: DTypeLike | None = None) -> Iterator[np.ndarray]:
        """The elements in C order, as flat arrays of a few megabytes, which the caller may keep.

        They have type `dtype`; by default the declared type, float32 for text, and int64 for `.qtensor`.
        An integer type takes only whole values in its range. Codes of fewer than 8 bits are unpacked.
        A count that does not fit the shape is refused as early as the format allows, and no element beyond
        the shape is ever given out.
        """
        return self._counted(self._chosen_type(dtype))

    def read(self, dtype: DTypeLike | None = None) -> np.ndarray:
        """All of `chunks` as one array, with its shape."""
        chosen = self._chosen_type(dtype)
        array, count = np.empty(0, chosen), 0
        for chunk in self._counted(chosen):
            end = count + chunk.size
            if end > array.size:
                # Room that is never written costs nothing, and saves moving the elements again.
                share = max(self.progress() or 0.5, 1e-4)
                array, earlier = np.empty(int(min(1.5 * end / share, self._most_elements())), chosen), array
                array[:count] = earlier[:count]
            array[count:end], count = chunk, end
        array.resize(count, refcheck=False)
        return array.reshape(self.shape)

    def _chosen_type(self, dtype: DTypeLike | None) -> np.dtype[Any]:
        if dtype is None and self.needs_type:
            raise self._source.error(
                Message(
                    f"a {self.format} file does not say its element type; give it, such as ",
                    Hint("dtype", "uint8"),
                )
            )
        return self._default_type() if dtype is None or dtype is self.dtype else file_type(dtype)

    def _most_elements(self) -> float:
        return math.inf if self.shape is None else math.prod(self.shape)

    def _counted(self, dtype: np.dtype[Any]) -> Iterator[np.ndarray]:
        count, limit = 0, self._most_elements()
        # A file that declares a small type is read in it, whatever it is then turned into.
        kind = PACKED_TYPES.get(getattr(self.dtype, "name", "")) or PACKED_TYPES.get(dtype.name)
        if kind is None and self._own_shape is not None:
            self._check_count(math.prod(self._own_shape))
        for chunk in self._chunks(dtype) if kind is None else self._small_chunks(kind):
            self._check_shape()
            count += chunk.size
            if chunk.size and count <= limit:
                yield self._converted(chunk, dtype, count - chunk.size)
        self._check_count(count)
        self._check_shape()
        if self.shape is None:
            named = shape_from_name(self._source.path)
            self.shape = named if named and len(named) <= MAX_RANK and math.prod(named) == count else (count,)

    def _converted(self, chunk: np.ndarray, dtype: np.dtype[Any], start: int) -> np.ndarray:
        if chunk.dtype == dtype:
            return chunk
        if dtype == FLOAT32:
            return as_reals(chunk)
        if dtype.itemsize == 8 and np.can_cast(chunk.dtype, dtype):
            return chunk.astype(dtype)
        if dtype.name == POWER_OF_TWO.name:
            return self._powers_of_two(chunk)
        if chunk.dtype.name in PACKED_TYPES and dtype.name not in PACKED_TYPES:
            chunk = chunk.astype(FLOAT32)  # which holds them all, and is checked against `dtype` next
        try:
            return as_codes(chunk, dtype)
        except TypeError:
            raise self._source.error(f"it holds {chunk.dtype} elements, not {dtype}") from None
        except QuantkitError as error:
            cause = f"counting from element {start}, {error}" if start else str(error)
            may_be_packed = dtype.name in PACKED_TYPES and getattr(self.dtype, "kind", "") in ("i", "u")
            advice = ("; if these are packed codes, give the ", Hint("shape")) if may_be_packed else ()
            raise self._source.error(CodeError(cause, *advice)) from None

    def _powers_of_two(self, chunk: np.ndarray) -> np.ndarray:
        if chunk.dtype == UINT8:
            return chunk.view(POWER_OF_TWO.dtype)
        scales = chunk.astype(POWER_OF_TWO.dtype)
        if (changed := (scales.astype(FLOAT32) != chunk) & (chunk == chunk)).any():
            raise self._source.error(
                f"{chunk[changed][0]} is no power of two, so it is no {POWER_OF_TWO.name}"
            )
        return scales
