"""Turns what callers pass into the contiguous arrays that kernels take."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.element_types import FLOAT_TYPES, code_range
from quantkit.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FLOAT32 = np.dtype(np.float32)
MAX_RANK = 64  # NumPy's limit, and so that of files, options and models


def as_numbers(values: ArrayLike) -> np.ndarray:
    """An array of real numbers of any type, without copying."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidTypeError(f"cannot use this {type(values).__name__} as an array: {error}") from None
    if array is not values and isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise InvalidValueError("masked elements would count as values; pass .filled() or .compressed()")
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise InvalidTypeError(f"expected real numbers, not elements of type {array.dtype}")
    return array


def as_reals(x: ArrayLike) -> np.ndarray:
    """A C-contiguous float32 array. Wider values are rounded, as they are on their way to any runtime."""
    if type(x) is np.ndarray and x.dtype is FLOAT32 and x.flags.c_contiguous:
        return x
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(as_numbers(x), FLOAT32, order="C")


def as_codes(q: ArrayLike, dtype: np.dtype[Any]) -> np.ndarray:
    """A C-contiguous array of `dtype`, if that holds every value exactly.

    An array of another 8- or 16-bit type is refused: it belongs to a different encoding. The
    16-bit float types also come as their uint16 bits.
    """
    if type(q) is np.ndarray and q.dtype is dtype and q.flags.c_contiguous:
        return q
    array = as_numbers(q)
    if array.dtype.name == dtype.name:
        return np.asarray(array, dtype, order="C")
    is_float = dtype.name in FLOAT_TYPES
    if is_float and dtype.itemsize == 2 and array.dtype.name == "uint16":
        return np.asarray(array, np.uint16, order="C").view(dtype)
    if array.itemsize < 4:
        raise InvalidTypeError(f"the array has type {array.dtype}, but the encoding has type {dtype}")
    if dtype == FLOAT32:
        return as_reals(array)
    with np.errstate(over="ignore", invalid="ignore"):
        codes = array.astype(dtype, order="C")
        changed = codes.astype(np.float64) != array
    if is_float:
        changed &= ~np.isnan(array)
    if changed.any():
        expected = "" if is_float else ": codes are whole, from {} to {}".format(*code_range(dtype))
        index = int(changed.argmax())
        raise InvalidValueError(f"{array.flat[index]} (at index {index}) is not a value of {dtype}{expected}")
    return codes
