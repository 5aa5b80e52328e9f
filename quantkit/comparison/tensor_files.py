"""`compare_files`: reading two files as one tensor, each as codes or as real values, and comparing them."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from quantkit.comparison.report import Comparison
from quantkit.comparison.tensors import compare
from quantkit.element_types import (
    INTEGER_TYPES,
    SMALL_INTEGER_TYPES,
    SMALL_TYPES,
    element_type,
    is_integer,
)
from quantkit.encodings import Affine, Encoding
from quantkit.errors import (
    FileFormatError,
    Hint,
    InvalidValueError,
    Message,
    QuantkitNote,
    QuantkitWarning,
    note,
)
from quantkit.files.arithmetic import Arithmetic
from quantkit.files.contents import Basis, Mode, find_contents
from quantkit.files.description import TensorDescription, describe
from quantkit.files.formats import find_format
from quantkit.files.names import FilePath, is_stream
from quantkit.files.opening import open_with, suited_to
from quantkit.files.options import IMAGE_OPTIONS, TEXT_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

SIDES = ("expected", "actual")
_TYPES_BY_WIDTH: dict[float, str] = {1: "int8", 2: "int16", 4: "float32"}


class _File(NamedTuple):
    name: str
    side: str
    values: np.ndarray
    basis: Basis
    #: Why it was read as it was.
    reason: Message
    #: Whose float16 it would hold: IEEE's for a NumPy file, unless the caller named a runtime.
    runtime: str

    @property
    def holds_codes(self) -> bool:
        return self.values.dtype.kind == "b" or is_integer(self.values.dtype)


class FileComparer(NamedTuple):
    """How to compare any number of pairs of files. See `compare_files` for what each field means."""

    reading: ReadOptions
    #: The types that the caller gave for expected alone, and for actual alone.
    dtypes: tuple[str | None, str | None] = (None, None)
    tolerance: float = 0
    top: int = 5
    partial: bool = False
    strict: bool = False

    @classmethod
    def of(
        cls, reading: ReadOptions, dtypes: Sequence[DTypeLike | None], *settings: Any, **named: Any
    ) -> FileComparer:
        """The same, once the options and the types are known to be usable."""
        expected, actual = (None if dtype is None else element_type(dtype).name for dtype in dtypes)
        return cls(reading.checked(), (expected, actual), *settings, **named)

    def refuse_unused_options(self, paths: Sequence[FilePath]) -> None:
        """Refuse an option of images or of text that neither file has a use for."""
        used = [suited_to(path, self.reading) for path in paths]
        for names, kind in (IMAGE_OPTIONS, "images"), (TEXT_OPTIONS, "text"):
            for name in self.reading.given(names):
                if not any(options.given([name]) for options in used):
                    raise InvalidValueError(Hint(name), f" is for {kind}, and neither file is of that kind")

    def compare(
        self, paths: Sequence[FilePath], tensor: TensorDescription, *, say_how: bool = False
    ) -> Comparison:
        """Compare expected and actual. With `say_how`, a note tells how each was read."""
        with collected_warnings() as file_warnings:
            files = [self._read(path, side, tensor) for path, side in zip(paths, SIDES, strict=True)]
        encoding = self._encoding(files, tensor)
        _refuse_wider_codes(*files)
        if not tensor.has_parameters:
            files = _in_one_unit(*files)
        for file in files if say_how else ():
            holds = "codes" if file.holds_codes or file.values.dtype.name in SMALL_TYPES else "real values"
            note(f"{file.name}: read as {file.values.size} {holds}, ", file.reason)
        try:
            expected, actual = _shaped(files, tensor, encoding, self.partial)
            settings: dict[str, Any] = {name: getattr(self, name) for name in self._fields[2:]}
            runtime = next(
                (file.runtime for file in files if file.values.dtype == np.float16), tensor.runtime
            )
            report = compare(expected, actual, encoding, runtime=runtime, **settings)
        except InvalidValueError as error:
            raise InvalidValueError(
                f"{files[0].name} and {files[1].name}: ", error, _type_hint(files)
            ) from None
        return replace(report, _file_warnings=tuple(file_warnings))

    def size_of(self, path: FilePath, side: str, tensor: TensorDescription) -> int:
        """How many elements a file has, if it is read as `tensor`."""
        with warnings.catch_warnings(action="ignore", category=QuantkitWarning):
            return self._read(path, side, tensor).values.size

    def _read(self, path: FilePath, side: str, tensor: TensorDescription) -> _File:
        format = find_format(path, self.reading.format, writing=False).name
        if format == "image":
            return self._read_in_shape(path, side, tensor, tensor.shape)
        may_be_packed = (self.dtypes[SIDES.index(side)] or tensor.dtype) in SMALL_TYPES
        if (format == "text" or may_be_packed) and tensor.shape is not None and not is_stream(path):
            # The shape can settle what a comma means, and where packed codes end. A count that misses it
            # may be a header's doing.
            try:
                return self._read_in_shape(path, side, tensor, tensor.shape)
            except FileFormatError:
                pass
        return self._read_in_shape(path, side, tensor, None)

    def _read_in_shape(
        self, path: FilePath, side: str, tensor: TensorDescription, shape: tuple[int, ...] | None
    ) -> _File:
        own_type, type_hint = self.dtypes[SIDES.index(side)], Hint(f"{side}_dtype")
        with open_with(path, suited_to(path, self.reading._replace(shape=shape))) as reader:
            contents = find_contents(reader, tensor, Mode.COMPARE, dtype=own_type, type_hint=type_hint)
            values, runtime = reader.read(contents.dtype), Arithmetic(reader, tensor).decoding_runtime
            file = _File(reader.name, side, values, contents.basis, contents.reason, runtime)
            if reader.dtype is None and own_type is None and file.holds_codes:
                _refuse_foreign_codes(file, tensor.dtype, type_hint)
        return file

    def _encoding(self, files: list[_File], tensor: TensorDescription) -> Encoding | None:
        if tensor.dtype is None and not tensor.has_parameters:
            return None
        known = [*self.dtypes, *(file.values.dtype.name for file in files)]
        dtype = next((name for name in known if name in INTEGER_TYPES or name in SMALL_TYPES), None)
        return tensor.encoding(dtype, max((file.values.shape for file in files), key=len))


def compare_files(
    expected: FilePath,
    actual: FilePath,
    encoding: DTypeLike | Encoding | None = None,
    *,
    like: FilePath | None = None,
    tensor: str | None = None,
    shape: Sequence[int] | None = None,
    runtime: str | None = None,
    expected_dtype: DTypeLike | None = None,
    actual_dtype: DTypeLike | None = None,
    tolerance: float = 0,
    top: int = 5,
    partial: bool = False,
    strict: bool = False,
    **reading: Any,
) -> Comparison:
    """`compare` for two tensor files, in any formats. Either may hold codes or real values.

    Text holds codes if its name says so, or if all its numbers are written as integers. Any warning
    about a file is among the report's `warnings`.

    Args:
        expected, actual: The host's file and the board's.
        encoding: The tensor's encoding, or only its element type, which raw files need.
        like: A model, whose tensor gives the encoding and the shape.
        tensor: Which of the model's tensors: a name, "input:N" or "output:N". By default its first output.
        shape: The tensor's shape, for files that have none of their own.
        expected_dtype, actual_dtype: The type of one file alone: an integer type for codes, or a float
            type for real values.
        runtime, tolerance, top, partial, strict: As for `compare`.
        reading: The other keywords of `load`, such as `mean` or `columns`.

    >>> qk.save("host.txt", [0.5, -1.0, 2.0])
    >>> qk.save("board.bin", np.array([1, -2, 5], np.int8))
    >>> qk.compare_files("host.txt", "board.bin", qk.Affine("int8", 0.5)).first
    Element(flat_index=2, coordinates=(2,), expected=4, actual=5)
    """
    described = describe(encoding, like=like, tensor=tensor, shape=shape, runtime=runtime)
    dtypes = expected_dtype, actual_dtype
    comparer = FileComparer.of(ReadOptions(**reading), dtypes, tolerance, top, partial, strict)
    comparer.refuse_unused_options((expected, actual))
    return comparer.compare((expected, actual), described)


@contextmanager
def collected_warnings() -> Iterator[list[QuantkitWarning]]:
    """A list that holds the block's warnings once it has ended, for a report. Notes are given as usual."""
    collected: list[QuantkitWarning] = []
    try:
        with warnings.catch_warnings(record=True, action="always", category=QuantkitWarning) as caught:
            yield collected
    finally:
        for message in {str(each.message): each.message for each in caught or ()}.values():
            if isinstance(message, QuantkitWarning) and not isinstance(message, QuantkitNote):
                collected.append(message)
            else:
                warnings.warn(message, stacklevel=3)


def _refuse_wider_codes(*files: _File) -> None:
    """A model's int8 weights and the int4 codes that were made from them have different scales."""
    for small, other in files, files[::-1]:
        kind = SMALL_INTEGER_TYPES.get(small.values.dtype.name)
        if kind and other.holds_codes and other.values.dtype.kind in "iu" and other.values.size:
            low, high = kind.range
            if other.values.min() < low or other.values.max() > high:
                raise InvalidValueError(
                    f"{other.name} holds {other.values.dtype} codes beyond {kind.name}, so they are in "
                    f"another encoding than {small.name}; convert it to float32 first"
                )


def _refuse_foreign_codes(file: _File, dtype: str | None, type_hint: Hint) -> None:
    """Codes may be of the type's twin with the other signedness, which is a difference and no error."""
    if dtype in INTEGER_TYPES | SMALL_INTEGER_TYPES and file.values.dtype == np.int64:
        bits = element_type(str(dtype)).bits
        if (foreign := np.flatnonzero((file.values < -(1 << bits - 1)) | (file.values >= 1 << bits))).size:
            raise FileFormatError(
                f"{file.name}: {file.values.flat[foreign[0]]} (at index {foreign[0]}) is not a code ",
                f"of {dtype}; ",
                *("give this file's own type with ", type_hint, ", which is float32 for real values"),
            )


def _in_one_unit(*files: _File) -> list[_File]:
    """Without parameters, codes compare only with whole numbers."""
    if files[0].holds_codes == files[1].holds_codes:
        return list(files)
    codes, reals = sorted(files, key=lambda file: not file.holds_codes)
    values = reals.values.astype(np.float64)
    if ((np.abs(values) < 2**32) & (np.rint(values) == values)).all():
        changed = reals._replace(values=values.astype(np.int64), reason=Message("since all are whole"))
    elif codes.basis is Basis.SPELLING:
        reason = Message("since no ", Hint("encoding", flag="--scale"), " relates them to the other file")
        changed = codes._replace(values=codes.values.astype(np.float64), reason=reason)
    else:
        raise InvalidValueError(
            f"{codes.name} holds codes and {reals.name} holds real values; say how they relate with ",
            *(Hint("encoding", flag="--scale and --zero-point, --fixed-point"), " or ", Hint("like")),
        )
    return [changed if file.side == changed.side else file for file in files]


def _shaped(
    files: list[_File], tensor: TensorDescription, encoding: Encoding | None, partial: bool
) -> list[np.ndarray]:
    """Each file in the tensor's shape if it has none of its own. One that does not fit may have a header."""
    arrays, shape = [file.values for file in files], tensor.shape
    if shape is None:
        return arrays
    count = math.prod(shape)
    if all(array.size != count for array in arrays) and not (partial and max(map(np.size, arrays)) < count):
        way_out = (
            ("choose another tensor with ", Hint("tensor"))
            if tensor.model_tensor
            else ("check ", Hint("shape"))
        )
        raise InvalidValueError(
            f"they hold {arrays[0].size} and {arrays[1].size} values, but shape {shape} needs {count}; ",
            *way_out,
            tensor.tensors_that_fit(arrays[0].size),
        )
    per_channel = isinstance(encoding, Affine) and encoding.axis is not None
    return [
        array.reshape(shape) if array.size == count and (array.ndim < 2 or per_channel) else array
        for array in arrays
    ]


def _type_hint(files: list[_File]) -> Message:
    """A raw file that was read as the wrong type has too many or too few elements, by a telling factor."""
    longer_first = sorted(files, key=lambda file: -file.values.size)
    for file, other in (longer_first, longer_first[::-1]):
        if kind := SMALL_TYPES.get(file.values.dtype.name):
            size = kind.packed_size(file.values.size)
            if file.values.size > other.values.size and size == kind.packed_size(other.values.size):
                return Message(f"\nThe last byte of {file.name} may not be full: give ", Hint("shape"), ".")
            continue
        width = file.values.nbytes / max(other.values.size, 1)
        if (
            file.basis is Basis.BITS
            and width != file.values.itemsize
            and (dtype := _TYPES_BY_WIDTH.get(width))
        ):
            advice = f"\nIf {file.name} holds {width:.0f}-byte elements, give their type, such as "
            return Message(advice, Hint(f"{file.side}_dtype", dtype), ".")
    return Message()
