"""What a file means to a tensor, image, array or scalar: real values to encode, or its own elements."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from quantkit import files
from quantkit.convert import count_losses
from quantkit.element_types import is_integer
from quantkit.errors import InvalidValueError, warn
from quantkit.files.arithmetic import check_float16
from quantkit.files.contents import Basis, Mode, find_contents
from quantkit.files.description import TensorDescription
from quantkit.files.losses import PACKED_PIXELS, look_packed
from quantkit.files.opening import open_tensor
from quantkit.models.values import decode, encode, is_wide, stored_type

if TYPE_CHECKING:
    from quantkit.files.names import FilePath
    from quantkit.files.options import ReadOptions
    from quantkit.models import TensorInfo

#: The formats that never hold real values.
ELEMENT_FORMATS = ("raw", "qtensor", "hex", "c")


def load_elements(
    info: TensorInfo, path: FilePath, runtime: str, options: ReadOptions, *, is_default: bool = False
) -> np.ndarray:
    """A file as the object's elements. If `runtime` `is_default`, its float16 is checked against IEEE's."""
    with open_tensor(path, TensorDescription(shape=info.shape), options) as reader:
        return read_elements(info, reader, runtime, is_default=is_default)


def read_elements(
    info: TensorInfo, reader: files.Reader, runtime: str, *, is_default: bool = False
) -> np.ndarray:
    """The whole file, which was opened in the object's shape, as its elements."""
    dtype = stored_type(info)
    is_quantized = info.quantization != "none"
    tensor = TensorDescription().with_model_tensor(info)._replace(dtype=dtype.name)
    contents = find_contents(reader, tensor, Mode.INPUT)
    if contents.basis is Basis.BITS:
        return reader.read("int64" if dtype == np.uint64 else dtype).view(dtype)
    if contents.basis is Basis.DECLARED_TYPE and reader.dtype is not None and reader.dtype == dtype:
        return reader.read()
    if contents.holds_codes and is_quantized:
        return reader.read(dtype)

    all_integers = dtype.kind in "iu" and reader.written_as_integers()
    values = reader.read("int64" if all_integers and not is_quantized else None)  # float32 would lose digits
    try:
        elements = encode(info, values, runtime)
    except InvalidValueError as error:
        raise InvalidValueError(f"{reader.name}: ", error, ", from a .bin or .qtensor file") from None
    if all_integers and is_quantized and not np.array_equal(values, elements):
        advice = PACKED_PIXELS if look_packed(values) else "if they are codes, name the file .qtensor"
        warn(f"{reader.name}: its integers are taken as real values; ", advice)
    if is_default and dtype == np.float16:
        check_float16(reader.name, values.reshape(elements.shape), elements, runtime)
    if not is_wide(info):
        losses = count_losses(values, info.encoding, runtime=runtime)
        for count, fate in zip(losses, ("saturated", "were NaN"), strict=True):
            if count:
                warn(f"{reader.name}: {count} of {values.size} values {fate}")
    return elements


def write_elements(
    info: TensorInfo,
    elements: np.ndarray,
    path: FilePath,
    runtime: str,
    *,
    raw: bool = False,
    format: str | None = None,
    float_format: str = "fixed",
    is_default: bool = False,
) -> None:
    """Save the elements, or their real values where the format can hold those and `raw` is not set."""
    format = files.find_format(path, format, writing=True).name
    values = elements
    if not raw and format not in ELEMENT_FORMATS:
        real = decode(info, elements, runtime)
        if is_default and elements.dtype == np.float16:
            check_float16(path, elements, real, runtime)
        # Plain integers stay integers where float32 would change them.
        is_plain_integer = info.quantization == "none" and is_integer(stored_type(info))
        if not is_plain_integer or (real == elements).all():
            values = real
    if values.itemsize == 8 and format in ("raw", "text"):  # whose writers stop at 32 bits
        lines = (f"{number!r}\n".encode() for number in values.ravel().tolist())
        content = b"".join(lines) if format == "text" else values.tobytes()
        values, format = np.frombuffer(content, np.uint8), "raw"
    files.save(path, values, format=format, float_format=float_format)
