"""A tensor file on its way from one encoding to another, a few megabytes at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

import numpy as np

from quantkit.convert import count_losses, quantize, requantize
from quantkit.element_types import code_range, is_integer, widened_type
from quantkit.encodings import Affine, Encoding, Plain, has_blocks, resolve_axis
from quantkit.errors import Hint, InvalidValueError, Message, QuantkitError, warn
from quantkit.files.arithmetic import Arithmetic
from quantkit.files.contents import REALS, is_plain_integer
from quantkit.files.description import TensorDescription
from quantkit.files.destination import create_for
from quantkit.files.losses import PACKED_PIXELS, explain_saturation, look_packed
from quantkit.files.names import Shape
from quantkit.files.pieces import (
    before_transposing,
    in_shape_of,
    runs_of_channels,
    runs_of_rows,
    whole_slices,
)
from quantkit.files.reader import CHUNK_ELEMENTS, Reader
from quantkit.files.stored_layout import LayoutChange
from quantkit.files.text.tokens import CodeError
from quantkit.files.writer import WriteOptions

_QUANTIZE_OR_CAST = Message(
    *("To quantize, give ", Hint("to", flag="--scale and --zero-point"), ", or ", Hint("like", "MODEL")),
    *("; to truncate, give ", Hint("cast", True), "."),
)


@dataclass(eq=False, repr=False)
class Conversion:
    """Iterate once for the elements of `reader`, which are in the encoding `source`, in `target`.

    `layout` transposes the tensor, and the axis of a per-channel `target` is one of the result.
    An integer `target` with no parameters takes only whole values in its range, unless `cast`.
    A layout holds the whole result in memory, and a per-channel `target` all from its axis inward.
    """

    reader: Reader
    source: Encoding
    target: Encoding
    #: What the caller said of the tensor, for its runtime.
    tensor: TensorDescription
    rounding: str = "double"
    layout: LayoutChange | None = None
    #: The source's shape without its padding, if the layout has any.
    unpadded: Shape | None = None
    cast: bool = False
    saturate: bool | None = None
    #: Give the bits of the source's elements, as a `target` of the same width.
    keeps_bits: bool = False
    #: The target was chosen to clip some of these very values, so that deserves no warning.
    clips_on_purpose: bool = False
    #: Called with each block as it is stored, its encoding, and what it became.
    observer: Callable[[np.ndarray, Encoding, np.ndarray], None] | None = None
    #: How many values have been converted, and how many of them were out of range or NaN.
    count: int = field(default=0, init=False)
    saturated: int = field(default=0, init=False)
    nan: int = field(default=0, init=False)
    #: How many 32-bit integers with no parameters lost digits in float32.
    rounded: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        self.arithmetic = Arithmetic(self.reader, self.tensor)
        self._looks_packed = False

    @property
    def shape(self) -> Shape | None:
        """The result's shape. It may be None until the last element has been read."""
        shape = self._transposed_shape()
        return shape if shape is None or self.layout is None else self.layout.target.stored_shape(shape)

    def _source_shape(self) -> Shape | None:
        return self.reader.shape if self.layout is None or self.layout.source.is_dense else self.unpadded

    def _transposed_shape(self) -> Shape | None:
        shape = self._source_shape()
        if shape is None or self.layout is None:
            return shape
        if len(shape) != len(self.layout.permutation):
            raise self._error(
                *(
                    Hint("layout"),
                    f" names {len(self.layout.permutation)} axes, but the shape is {shape}; give ",
                ),
                *(Hint("shape"), ", or one letter an axis"),
            )
        return tuple(shape[axis] for axis in self.layout.permutation)

    def __iter__(self) -> Iterator[np.ndarray]:
        converted = self._in_source_order()
        if self.layout is None:
            yield from converted
            return
        whole = bytearray()  # grows with the file, so a shape that is too large allocates nothing
        for block in converted:
            whole += block.reshape(-1).view(np.uint8).data
        assert self.shape is not None
        result = (
            np.frombuffer(whole, self.target.dtype)
            .reshape(self._source_shape())
            .transpose(self.layout.permutation)
        )
        # Padding holds real zero. Channels whose zero points differ get the first one's.
        fill = np.ravel(self.target.zero_point)[0] if isinstance(self.target, Affine) else 0
        yield result if self.layout.target.is_dense else self.layout.target.pack(result, fill)

    def _in_source_order(self) -> Iterator[np.ndarray]:
        chunks = self._chunks()
        if self.layout is not None and not self.layout.source.is_dense:
            assert self.unpadded is not None
            chunks = iter([self.layout.source.unpack(np.concatenate(list(chunks)), self.unpadded).ravel()])
        for chunk, source, target in self._pieces(chunks):
            result = chunk.view(target.dtype) if self.keeps_bits else self._converted(chunk, source, target)
            if self.observer is not None:
                self.observer(chunk, source, result)
            yield result
            self.count += chunk.size
        self.arithmetic.report()

    def _pieces(self, chunks: Iterator[np.ndarray]) -> Iterator[tuple[np.ndarray, Encoding, Encoding]]:
        """The elements, each piece with the source's and the target's parameters for it."""
        if not (_is_per_channel(self.source) or _is_per_channel(self.target)):
            return ((chunk, self.source, self.target) for chunk in chunks)
        if self.reader.shape is None:
            chunks = iter(list(chunks))  # a dump's name gives the shape only once the count is known
        before, after = self._source_shape(), self._transposed_shape()
        assert before is not None and after is not None
        source, target = in_shape_of(self.source, before), in_shape_of(self.target, after)
        axes = [self._channel_axis(source, before), self._channel_axis(target, after)]
        if isinstance(target, Affine) and axes[1] is not None and self.layout is not None:
            target = before_transposing(target, self.layout.permutation)
            axes[1] = target.axis
        if has_blocks(source) or has_blocks(target):
            return runs_of_rows(chunks, before, source, target)
        outermost = min(axis for axis in axes if axis is not None)
        if math.prod(before[outermost:]) > CHUNK_ELEMENTS and (target == REALS or self.keeps_bits):
            assert isinstance(source, Affine)
            runs = runs_of_channels(chunks, source, math.prod(before[outermost + 1 :]))
            return ((chunk, own, target) for chunk, own in runs)
        return ((chunk, source, target) for chunk in whole_slices(chunks, before, outermost))

    def _chunks(self) -> Iterator[np.ndarray]:
        reader, dtype = self.reader, self.target.dtype
        has_all_digits = reader.format == "text" if reader.dtype is None else reader.dtype.itemsize == 8
        wants_exact_32_bits = is_plain_integer(self.target) and dtype.itemsize == 4 and not self.cast
        if not (wants_exact_32_bits and has_all_digits and self.source in (REALS, Plain("int32"))):
            yield from reader.chunks(self.source.dtype)
            return
        self.source = self.target  # float32 would round a whole number beyond 2**24
        try:
            yield from reader.chunks(dtype)
        except CodeError as error:
            raise CodeError(error, "\n", _QUANTIZE_OR_CAST) from None

    def _channel_axis(self, encoding: Encoding, shape: Shape) -> int | None:
        if not isinstance(encoding, Affine) or encoding.axis is None:
            return None
        try:
            encoding.check_shape(shape)
        except QuantkitError as error:
            raise self._error(error, "; check ", Hint("axis"), " and ", Hint("shape")) from None
        return resolve_axis(encoding.axis, len(shape))

    def _converted(self, chunk: np.ndarray, source: Encoding, target: Encoding) -> np.ndarray:
        runtime = self.tensor.runtime
        if source == target:
            self._count_nan(chunk)
            return chunk
        # Plain integers stay as they are, since float32 would cost them digits.
        if source == REALS or is_plain_integer(source):
            values = chunk.astype(widened_type(chunk.dtype), copy=False)
        else:
            values = self.arithmetic.decode(chunk, source)
        if target == REALS:
            self._count_nan(values)
            reals = values.astype(np.float32, copy=False)
            if values.dtype.kind in "iu" and values.itemsize == 4:
                self.rounded += int(np.count_nonzero(reals != values))
            return reals
        if chunk.dtype == np.float16 and has_blocks(target) and runtime == "onnx":
            values = chunk  # ONNX Runtime divides float16 by a float16 scale in float16
        if isinstance(source, Plain) or isinstance(target, Plain) or self.saturate is not None:
            compute = partial(quantize, values, target, saturate=self.saturate)
        else:
            compute = partial(requantize, chunk, source, target, rounding=self.rounding)
        result = self.arithmetic.encode(lambda runtime: compute(runtime=runtime), target)

        if is_plain_integer(target) and not self.cast:
            self._refuse_changes(values, result)
        elif is_plain_integer(target) and is_plain_integer(source):
            self.saturated += int(
                np.count_nonzero(values != result.astype(widened_type(result.dtype), copy=False))
            )
        else:
            losses = count_losses(values, target, runtime=runtime)
            self.saturated += losses.saturated
            self.nan += losses.nan
            if 4 * losses.saturated > values.size and isinstance(source, Plain) and not self._looks_packed:
                self._looks_packed = look_packed(values)
        return result

    def _count_nan(self, values: np.ndarray) -> None:
        if not is_integer(values.dtype):
            with np.errstate(invalid="ignore"):
                self.nan += int(np.count_nonzero(np.isnan(values)))

    def _refuse_changes(self, values: np.ndarray, result: np.ndarray) -> None:
        changed = values != result.astype(widened_type(result.dtype), copy=False)
        if changed.any():
            index = int(changed.argmax())
            low, high = code_range(result.dtype)
            raise self._error(
                f"{values.flat[index]!s} (at index {self.count + index}) does not fit {result.dtype}: "
                f"its values are whole, from {low} to {high}",
                *(("; ", PACKED_PIXELS) if look_packed(values) else ()),
                *("\n", _QUANTIZE_OR_CAST),
            )

    def _error(self, *cause: object) -> InvalidValueError:
        return InvalidValueError(f"{self.reader.name}: ", *cause)

    def warn_of_losses(self) -> None:
        """Once all has been converted, count the values that saturated or were NaN."""
        parts: list[object] = []
        if self.saturated and not self.clips_on_purpose:
            is_much = self.saturated * 10 > self.count
            fate = "overflowed" if self.saturate is False else "saturated"
            parts += "; ", f"{self.saturated} of {self.count} values {fate}"
            parts.append(
                explain_saturation(self.reader, self.target, self.tensor.parameters, is_much=is_much)
            )
            parts += ("; ", PACKED_PIXELS) if self._looks_packed else ()
        if self.nan:
            parts += "; ", f"{self.nan} of {self.count} values {'was' if self.nan == 1 else 'were'} NaN"
        if self.rounded:
            parts += "; ", f"float32 rounded {self.rounded} of {self.count} integers"
        if parts:
            warn(f"{self.reader.name}: ", *parts[1:])


#: Passes a conversion's blocks on, as a progress bar does.
Watcher = Callable[[Conversion], Generator[np.ndarray, None, None]]


def unwatched(conversion: Conversion) -> Generator[np.ndarray, None, None]:
    yield from conversion


def write_conversion(conversion: Conversion, output: WriteOptions, watch: Watcher = unwatched) -> None:
    """Write a conversion's result as it comes."""
    with closing(watch(conversion)) as blocks:
        # A pipe cannot take back what it was sent, so a small file is checked to its end first.
        first = list(islice(blocks, 2))
        with create_for(output, conversion.target, conversion.shape) as writer:
            for block in chain(first, blocks):
                writer.write(block)
            writer.shape = conversion.shape


def real_batches(
    reals: Conversion, blocks: Iterable[np.ndarray], *, whole: bool, may_be_flat: bool = False
) -> Iterator[np.ndarray]:
    """A file's real values, for calibration: its `blocks` flat, or with `whole` one array in its shape."""
    flat = (block.ravel() for block in blocks)
    if not whole:
        yield from flat
    elif parts := list(flat):
        if reals.reader.shape == (reals.count,) and not may_be_flat:
            raise InvalidValueError(
                f"{reals.reader.name} is a flat list of values, so ", Hint("axis"), " needs ", Hint("shape")
            )
        yield np.concatenate(parts).reshape(reals.shape)


def _is_per_channel(encoding: Encoding) -> bool:
    return isinstance(encoding, Affine) and encoding.axis is not None
