"""How `diff` reads its two files: as codes or as real values, and in what shape."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantkit.cli._console import note
from quantkit.cli._files import ImageInputOptions
from quantkit.cli._options import TensorDescription
from quantkit.element_types import FLOAT_TYPES, INTEGER_TYPES
from quantkit.encodings import Affine, Encoding
from quantkit.errors import FileFormatError, InvalidValueError
from quantkit.files import Reader, find_format
from quantkit.files.names import is_stream

if TYPE_CHECKING:
    from quantkit.comparison.report import Comparison

_SIDES = ("expected", "actual")
_TYPES_BY_WIDTH: dict[float, str] = {1: "int8", 2: "int16", 4: "float32"}


class _File(NamedTuple):
    name: str
    side: str
    values: np.ndarray
    #: Why it was read as it was.
    reason: str
    #: Whether only the spelling of its numbers made them codes.
    guessed: bool = False
    #: Whether only --dtype or the model gave it a type.
    is_raw: bool = False

    @property
    def holds_codes(self) -> bool:
        return self.values.dtype.kind in "biu"


@dataclass(frozen=True)
class FileComparer:
    """Compares pairs of files. `dtypes` are the types typed for expected and actual alone."""

    reading: ImageInputOptions
    dtypes: tuple[str | None, str | None]
    tolerance: float
    top: int

    def compare(self, paths: tuple[str, str], tensor: TensorDescription, *, say_how: bool) -> "Comparison":
        from quantkit.comparison.tensors import compare

        files = [self._read(*each, tensor) for each in zip(paths, _SIDES, self.dtypes, strict=True)]
        encoding = self._encoding(files, tensor)
        if not tensor.has_parameters:
            files = _in_one_unit(*files)
        for file in files if say_how else ():
            holds = "codes" if file.holds_codes else "real values"
            note(f"{file.name}: read as {file.values.size} {holds}, {file.reason}")
        try:
            expected, actual = _shaped(files, tensor, encoding)
            return compare(
                expected, actual, encoding, runtime=tensor.runtime, tolerance=self.tolerance, top=self.top
            )
        except InvalidValueError as error:
            raise InvalidValueError(
                f"{files[0].name} and {files[1].name}: {error}{_type_hint(files)}"
            ) from None

    def _read(self, path: str, side: str, own_type: str | None, tensor: TensorDescription) -> _File:
        format = find_format(path, self.reading.in_format, writing=False).name
        if format == "image":
            with self.reading.open(path, tensor.shape) as reader:
                return _take(reader, side, own_type, tensor.dtype)
        if format == "text" and tensor.shape is not None and not is_stream(path):
            # The shape can settle what a comma means. A count that misses it may be a header's doing.
            try:
                with self.reading.open_one_of_several(path, tensor.shape) as reader:
                    return _take(reader, side, own_type, tensor.dtype)
            except FileFormatError:
                pass
        with self.reading.open_one_of_several(path, None) as reader:
            return _take(reader, side, own_type, tensor.dtype)

    def _encoding(self, files: list[_File], tensor: TensorDescription) -> Encoding | None:
        if tensor.dtype is None and not tensor.has_parameters:
            return None
        known = [*self.dtypes, *(file.values.dtype.name for file in files)]
        return tensor.encoding(next((name for name in known if name in INTEGER_TYPES), None))


def _take(reader: Reader, side: str, own_type: str | None, dtype: str | None) -> _File:
    if own_type is not None:
        is_text = reader.format == "text" and own_type in FLOAT_TYPES
        values = reader.read(None if is_text else own_type)
        return _File(reader.name, side, values, f"as --{side}-dtype says")
    if reader.needs_type:
        if dtype is None:
            raise InvalidValueError(
                f"{reader.name}: a {reader.format} file does not say its element type; "
                f"give it with --dtype, --{side}-dtype or --like"
            )
        return _File(reader.name, side, reader.read(dtype), f"of type {dtype}", is_raw=reader.format == "raw")
    if reader.format == "qtensor":
        return _File(reader.name, side, _text_codes(reader, side, dtype), "as its name says")
    if reader.holds_codes is not None:
        values = reader.read()
        return _File(reader.name, side, values, f"of type {values.dtype}")
    if dtype not in FLOAT_TYPES and reader.written_as_integers():
        reason = f"since all are written as integers (--{side}-dtype float32 overrides)"
        return _File(reader.name, side, _text_codes(reader, side, dtype), reason, guessed=True)
    override = "" if dtype in (None, *FLOAT_TYPES) else f" (--{side}-dtype {dtype} overrides)"
    reason = f"since the type is {dtype}" if dtype in FLOAT_TYPES else "since not all are written as integers"
    return _File(reader.name, side, reader.read(), reason + override)


def _text_codes(reader: Reader, side: str, dtype: str | None) -> np.ndarray:
    """Codes of the type or of its twin with the other signedness, which is a difference and no error."""
    codes = reader.read("int64")
    if dtype in INTEGER_TYPES:
        bits = 8 * np.dtype(dtype).itemsize
        if (foreign := np.flatnonzero((codes < -(1 << bits - 1)) | (codes >= 1 << bits))).size:
            raise FileFormatError(
                f"{reader.name}: {codes.flat[foreign[0]]} (at index {foreign[0]}) is not a code of {dtype}; "
                f"give this file's own type with --{side}-dtype, which is float32 for real values"
            )
    return codes


def _in_one_unit(*files: _File) -> list[_File]:
    """Without parameters, codes compare only with whole numbers."""
    if files[0].holds_codes == files[1].holds_codes:
        return list(files)
    codes, reals = sorted(files, key=lambda file: not file.holds_codes)
    values = reals.values.astype(np.float64)
    if ((np.abs(values) < 2**32) & (np.rint(values) == values)).all():
        changed = reals._replace(values=values.astype(np.int64), reason="since all are whole")
    elif codes.guessed:
        changed = codes._replace(
            values=codes.values.astype(np.float64), reason="since no --scale relates them to the other file"
        )
    else:
        raise InvalidValueError(
            f"{codes.name} holds codes and {reals.name} holds real values; "
            "say how they relate with --scale and --zero-point, --fixed-point or --like"
        )
    return [changed if file.side == changed.side else file for file in files]


def _shaped(files: list[_File], tensor: TensorDescription, encoding: Encoding | None) -> list[np.ndarray]:
    """Each file in the tensor's shape if it has none of its own. One that does not fit may have a header."""
    arrays, shape = [file.values for file in files], tensor.shape
    if shape is None:
        return arrays
    count = math.prod(shape)
    if all(array.size != count for array in arrays):
        way_out = "choose another tensor with --tensor" if tensor.model_tensor else "check --shape"
        raise InvalidValueError(
            f"they hold {arrays[0].size} and {arrays[1].size} values, but shape {shape} needs {count}; "
            + way_out
            + tensor.tensor_hint(arrays[0].size)
        )
    per_channel = isinstance(encoding, Affine) and encoding.axis is not None
    return [
        array.reshape(shape) if array.size == count and (array.ndim < 2 or per_channel) else array
        for array in arrays
    ]


def _type_hint(files: list[_File]) -> str:
    """A raw file that was read as the wrong type has too many or too few elements, by a telling factor."""
    longer_first = sorted(files, key=lambda file: -file.values.size)
    for file, other in (longer_first, longer_first[::-1]):
        width = file.values.nbytes / other.values.size
        if file.is_raw and width != file.values.itemsize and (dtype := _TYPES_BY_WIDTH.get(width)):
            flag = f"--{file.side}-dtype {dtype}"
            return f"\nIf {file.name} holds {width:.0f}-byte elements, give their type, such as {flag}."
    return ""
