"""Between real values and the elements that a model's inputs and outputs store.

Only tensors are quantized. OpenVX's other objects are cast: truncated, saturating, with NaN as 0.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import as_codes, as_numbers
from quantkit.convert import dequantize, quantize
from quantkit.element_types import ELEMENT_TYPES, code_range, element_type, is_integer, widened_type
from quantkit.errors import Hint, InvalidTypeError, InvalidValueError, QuantkitWarning
from quantkit.models import TensorInfo

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def stored_type(info: TensorInfo) -> np.dtype[Any]:
    """The NumPy type of the elements. An 8-bit float is held as its bits."""
    if info.dtype in ELEMENT_TYPES and not info.dtype.startswith("float8"):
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
        return quantize(values, info.encoding, runtime=runtime).view(stored_type(info))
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
    return as_codes(fitted(info, as_numbers(codes, small_types=True)), stored_type(info))


def fitted(info: TensorInfo, values: np.ndarray) -> np.ndarray:
    """`values` in the object's shape. They may be flat or differ by axes of length 1, but not permuted."""
    assert info.shape is not None
    if values.shape == info.shape:
        return values
    sizes = [size for size in values.shape if size != 1]
    if values.size != info.size or (len(sizes) > 1 and sizes != [size for size in info.shape if size != 1]):
        hint = "; transpose or reshape them" if values.size == info.size else ""
        if values.ndim > 1 and len(values) > 1 and values[0].size == info.size:
            hint = "; give a batch one sample at a time, or to an Interpreter's run_batch"
        raise InvalidValueError(f"the values have shape {values.shape}, and {info.shape} is needed{hint}")
    return values.reshape(info.shape)


def random_elements(info: TensorInfo, generator: np.random.Generator) -> np.ndarray:
    """Codes from the whole range of an integer type, or floats from -1 to 1."""
    dtype = stored_type(info)
    if is_integer(dtype):
        codes = generator.integers(*code_range(dtype), info.size, widened_type(dtype), endpoint=True)
        return codes.astype(dtype, copy=False)
    return generator.uniform(-1, 1, info.size).astype(dtype)


def check_input_count(model: object, needed: int, given: int) -> None:
    if given != needed:
        raise InvalidValueError(
            f"{model}: the network has {needed} input{'s' * (needed != 1)}, "
            f"but {given} {'was' if given == 1 else 'were'} given"
        )


def input_elements(
    model: object, infos: Sequence[TensorInfo], inputs: Sequence[Any], runtime: str, *, raw: bool
) -> list[np.ndarray]:
    """What a caller gave to the named model's `run`, as the elements of each input."""
    if len(inputs) == 1 != len(infos) and isinstance(inputs[0], list | tuple):
        inputs = inputs[0]
    check_input_count(model, len(infos), len(inputs))
    elements = []
    for index, (info, given) in enumerate(zip(infos, inputs, strict=True)):
        try:
            array = as_numbers(given, small_types=raw)
            elements.append(as_elements(info, array) if raw else encode(info, array, runtime))
        except (InvalidValueError, InvalidTypeError) as error:
            raise type(error)(f"{model}, input {index}: ", error) from None
        has_code_type = not raw and info.quantization != "none" and array.dtype == elements[-1].dtype
        if has_code_type and not np.array_equal(array.flat, elements[-1].flat):
            message = f"input {index} ({info.dtype}) is taken as real values; for codes, pass "
            warnings.warn(QuantkitWarning(message, Hint("raw", True)), stacklevel=4)
    return elements
