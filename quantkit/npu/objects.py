"""Real values and files for the tensors, images, arrays and scalars of `quantkit_openvx`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import quantkit_openvx as vx
from quantkit.errors import InvalidTypeError
from quantkit.files import find_format, open_reader
from quantkit.models.values import decode, encode, stored_type
from quantkit.npu.description import describe
from quantkit.npu.transfer import read_elements, shape_to_ask, write_elements

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.encodings import Encoding
    from quantkit.files.names import FilePath
    from quantkit.models import TensorInfo


def encoding_of(data: vx.Data) -> Encoding:
    """How the object's elements stand for real values, from what the driver reports."""
    return _info(data).encoding


def write_real(data: vx.Data, values: ArrayLike, *, runtime: str = "vnn") -> None:
    """Fill a tensor with `values` quantized, or an image, array or scalar with them cast."""
    data.write(encode(_info(data), values, runtime))


def read_real(data: vx.Data, *, runtime: str = "vnn") -> np.ndarray:
    """The object's real values, as float32. The 64-bit types stay as they are."""
    info = _info(data)
    return decode(info, data.read().view(stored_type(info)), runtime)


def load(data: vx.Data, path: FilePath, *, runtime: str = "vnn", format: str | None = None) -> None:
    """Fill the object from a file, or leave it untouched if anything is wrong.

    Text holds real values, as for `write_real`. A raw or `.qtensor` file holds the elements themselves.
    """
    info = _info(data)
    shape = shape_to_ask(info, find_format(path, format, writing=False).name)
    with open_reader(path, shape=shape, format=format) as reader:
        elements = read_elements(info, reader, runtime)
    data.write(elements.reshape(data.shape))


def save(
    data: vx.Data,
    path: FilePath,
    *,
    runtime: str = "vnn",
    format: str | None = None,
    float_format: str = "fixed",
) -> None:
    """Write the object to a file that `load` reads. Text has six decimals, or is "exact" if asked."""
    info = _info(data)
    elements = data.read().view(stored_type(info))
    write_elements(info, elements, path, runtime, format=format, float_format=float_format)


def _info(data: vx.Data) -> TensorInfo:
    if not isinstance(data, vx.Data):
        raise InvalidTypeError(
            f"expected an OpenVX Tensor, Image, Array or Scalar, not {type(data).__name__}"
        )
    return describe(data.spec, data.spec.kind)
