"""Real values and files for the tensors, images, arrays and scalars of `quantkit_openvx`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

import quantkit_openvx as vx
from quantkit.errors import InvalidTypeError
from quantkit.files.options import ReadOptions
from quantkit.models.element_files import load_elements, write_elements
from quantkit.models.values import decode, encode, stored_type
from quantkit.npu.description import describe

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from quantkit.encodings import Encoding
    from quantkit.files.names import FilePath
    from quantkit.models import TensorInfo


def encoding_of(data: vx.Data) -> Encoding:
    """How the object's elements stand for real values, from what the driver reports.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (3,), "uint8", vx.Affine(0.5, 100))
    >>> encoding_of(tensor) == qk.Affine("uint8", 0.5, 100)
    True
    """
    return _info(data).encoding


def write_real(data: vx.Data, values: ArrayLike, *, runtime: str = "vnn") -> None:
    """Fill a tensor with `values` quantized, or an image, array or scalar with them cast.

    Args:
        data: A `Tensor`, `Image`, `Array` or `Scalar` of the bindings.
        values: Real values, in the object's shape or flat. Those beyond its range saturate.
        runtime: Whose arithmetic quantizes them.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (3,), "uint8", vx.Affine(0.5, 100))
    >>> write_real(tensor, [-1.0, 0.25, 1000.0])
    >>> tensor.read().tolist()
    [98, 101, 255]
    """
    data.write(encode(_info(data), values, runtime))


def read_real(data: vx.Data, *, runtime: str = "vnn") -> np.ndarray:
    """The object's real values, as float32. The 64-bit types stay as they are.

    `data` must have been written. `runtime` names the arithmetic that dequantizes it.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (3,), "uint8", vx.Affine(0.5, 100))
    >>> tensor.write([98, 101, 255])
    >>> read_real(tensor).tolist()
    [-1.0, 0.5, 77.5]
    """
    info = _info(data)
    return decode(info, data.read().view(stored_type(info)), runtime)


def load(data: vx.Data, path: FilePath, *, runtime: str = "vnn", format: str | None = None) -> None:
    """Fill the object from a file, or leave it untouched if anything is wrong.

    Text holds real values, as for `write_real`. A raw or `.qtensor` file holds the elements themselves.

    Args:
        data: The object to fill. The file must have exactly as many values as it has elements.
        path: The file.
        runtime: Whose arithmetic quantizes real values.
        format: The file's format, where its name does not say.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (3,), "uint8", vx.Affine(0.5, 100))
    >>> np.savetxt("values.txt", [-1.0, 0.5, 2.0])
    >>> load(tensor, "values.txt")
    >>> tensor.read().tolist()
    [98, 101, 104]
    """
    elements = load_elements(_info(data), path, runtime, ReadOptions(format=format))
    data.write(elements.reshape(data.shape))


def save(
    data: vx.Data,
    path: FilePath,
    *,
    runtime: str = "vnn",
    format: str | None = None,
    float_format: str = "fixed",
) -> None:
    """Write the object to a file that `load` reads: text gets its real values, and a raw file its elements.

    Args:
        data: An object that has been written.
        path: The file.
        runtime: Whose arithmetic dequantizes it.
        format: The file's format, where its name does not say.
        float_format: "fixed" for six decimals, or "exact" for digits that read back as the same float32.

    >>> import quantkit_openvx as vx
    >>> tensor = vx.Tensor(vx.Context(), (3,), "uint8", vx.Affine(0.5, 100))
    >>> tensor.write([98, 101, 104])
    >>> save(tensor, "values.txt")
    >>> np.loadtxt("values.txt").tolist()
    [-1.0, 0.5, 2.0]
    """
    info = _info(data)
    elements = data.read().view(stored_type(info))
    write_elements(info, elements, path, runtime, format=format, float_format=float_format)


def _info(data: vx.Data) -> TensorInfo:
    if not isinstance(data, vx.Data):
        raise InvalidTypeError(
            f"expected an OpenVX Tensor, Image, Array or Scalar, not {type(data).__name__}"
        )
    return describe(data.spec, data.spec.kind)
