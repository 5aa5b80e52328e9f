"""Between real values and the elements that a tensor, image, array or scalar stores.

Only tensors are quantized. Everything else is cast: truncated toward zero, saturating, with NaN as 0.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

import quantkit_openvx as vx
from quantkit.arrays import as_codes, as_numbers
from quantkit.convert import dequantize, quantize
from quantkit.element_types import ELEMENT_TYPES, code_range, element_type
from quantkit.errors import InvalidValueError
from quantkit.models import TensorInfo

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def describe(spec: vx.Spec, name: str) -> TensorInfo:
    """The driver's description in quantkit's terms. Characters and truth values are their integers."""
    is_float = "float" in spec.element_type
    info = TensorInfo(name, spec.shape, spec.element_type if is_float else spec.dtype.name, spec.kind)
    match spec.quantization:
        case _ if is_float:  # parameters describe integer codes only
            return info
        case vx.Affine(scale, zero_point):
            return replace(info, quantization="affine", scale=scale, zero_point=zero_point)
        case vx.FixedPoint(position):
            return replace(info, quantization="fixed_point", position=position)
        case vx.PerChannel():
            reason = "it is quantized per channel, and the driver cannot report those scales"
            return replace(info, quantization="affine", missing_parameters=reason)
    return info


def stored_type(info: TensorInfo) -> np.dtype[Any]:
    """The NumPy type of the elements. An 8-bit float is held as its bits."""
    if info.dtype in ELEMENT_TYPES:
        return element_type(info.dtype).dtype
    return np.dtype("uint8" if info.dtype.startswith("float8") else info.dtype)


def is_wide(info: TensorInfo) -> bool:
    """Whether these are 64-bit numbers, which have no encoding and must not pass through float32."""
    return stored_type(info).itemsize == 8 and info.quantization == "none"


def check_real(info: TensorInfo) -> None:
    """Refuse an object whose real values cannot be known."""
    try:
        _ = is_wide(info) or info.encoding
    except InvalidValueError as error:
        raise InvalidValueError(f"{error}; use raw codes") from None


def step(info: TensorInfo) -> float:
    """The real distance between neighbouring codes; 1 for what is not quantized."""
    return 1.0 if info.quantization == "none" else float(np.min(info.encoding.as_affine().scale))


def encode(info: TensorInfo, values: ArrayLike, runtime: str) -> np.ndarray:
    """The elements that stand for real `values`."""
    check_real(info)
    values = fitted(info, as_numbers(values))
    if not is_wide(info):
        return quantize(values, info.encoding, runtime=runtime)
    if info.dtype == "float64":
        return values.astype(np.float64)
    low, high = code_range(info.dtype)
    numbers = np.nan_to_num(values).ravel().tolist()  # Python compares and truncates these exactly
    return np.array([int(min(max(number, low), high)) for number in numbers], info.dtype).reshape(
        values.shape
    )


def decode(info: TensorInfo, elements: np.ndarray, runtime: str) -> np.ndarray:
    """The real values of `elements`: float32, unless they are 64 bits wide."""
    return elements if is_wide(info) else dequantize(elements, info.encoding, runtime=runtime)


def as_elements(info: TensorInfo, codes: ArrayLike) -> np.ndarray:
    """`codes` as the stored type, if that holds them exactly."""
    return as_codes(fitted(info, as_numbers(codes)), stored_type(info))


def fitted(info: TensorInfo, values: np.ndarray) -> np.ndarray:
    """`values` in the object's shape. They may be flat or differ by axes of length 1, but not permuted."""
    assert info.shape is not None
    sizes = [size for size in values.shape if size != 1]
    if values.size != info.size or (len(sizes) > 1 and sizes != [size for size in info.shape if size != 1]):
        hint = "; transpose or reshape them" if values.size == info.size else ""
        raise InvalidValueError(f"the values have shape {values.shape}, and {info.shape} is needed{hint}")
    return values.reshape(info.shape)


def random_elements(info: TensorInfo, generator: np.random.Generator) -> np.ndarray:
    """Codes from the whole range of an integer type, or floats from -1 to 1."""
    dtype = stored_type(info)
    if dtype.kind in "iu":
        return generator.integers(*code_range(dtype), info.size, dtype, endpoint=True)
    return generator.uniform(-1, 1, info.size).astype(dtype)
