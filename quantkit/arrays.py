"""Turns what callers pass into the contiguous arrays that kernels take."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from quantkit.element_types import (
    ELEMENT_TYPES,
    SCALE_TYPES,
    SMALL_INTEGER_TYPES,
    WIDE_TYPES,
    ElementType,
    element_type,
)
from quantkit.errors import InvalidTypeError, InvalidValueError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FLOAT32 = np.dtype(np.float32)
MAX_RANK = 64  # NumPy's limit, and so that of files, options and models

_Function = TypeVar("_Function", bound=Callable[..., Any])
_KNOWN_TYPES = ELEMENT_TYPES | SCALE_TYPES
_SUBNORMAL = 5e-324


def keeps_subnormals(function: _Function) -> _Function:
    """Decorates NumPy code whose result must not change when the thread flushes subnormals to zero.

    torch.set_flush_denormal turns that on, and so can loading a library that was built with -ffast-math.
    Kernels need no such help: their entry point sets the mode.
    """

    @wraps(function)
    def guarded(*arguments: Any, **options: Any) -> Any:
        if _SUBNORMAL * 2 or sys.platform != "linux":
            return function(*arguments, **options)
        import ctypes

        libm, saved = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        libm.fegetenv(saved)
        try:
            libm.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
            return function(*arguments, **options)
        finally:
            libm.fesetenv(saved)

    return cast(_Function, guarded)


def as_numbers(values: ArrayLike, *, small_types: bool = False) -> np.ndarray:
    """An array of real numbers, without copying. A caller that can handle `small_types` says so."""
    try:
        array = _from_torch(values) if type(values).__module__.startswith("torch") else np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidTypeError(f"cannot use this {type(values).__name__} as an array: {error}") from None
    if array is not values and isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise InvalidValueError("masked elements would count as values; pass .filled() or .compressed()")
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        if array.dtype.name not in _KNOWN_TYPES:
            raise InvalidTypeError(f"expected real numbers, not elements of type {array.dtype}")
        if not small_types:
            raise InvalidTypeError(f"{array.dtype} is not supported here; dequantize or pack the array first")
    return array


def _from_torch(tensor: Any) -> np.ndarray:
    """torch will not hand NumPy a type that only ml_dtypes has, so those cross as integers."""
    torch = sys.modules["torch"]
    if not isinstance(tensor, torch.Tensor):
        return np.asarray(tensor)
    tensor, kind = tensor.detach(), _KNOWN_TYPES.get(str(tensor.dtype).removeprefix("torch."))
    if kind is None or kind.is_in_numpy or kind.bits < 8:
        return np.asarray(tensor)
    return np.asarray(tensor.view(getattr(torch, f"int{kind.bits}"))).view(kind.dtype)


def as_reals(x: ArrayLike) -> np.ndarray:
    """A C-contiguous float32 array. Wider values are rounded, as they are on their way to any runtime."""
    if type(x) is np.ndarray and x.dtype is FLOAT32 and x.flags.c_contiguous:
        return x
    return _rounded_to_float32(x)


@keeps_subnormals
def _rounded_to_float32(x: ArrayLike) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(as_numbers(x, small_types=True), FLOAT32, order="C")


def as_codes(q: ArrayLike, dtype: np.dtype[Any]) -> np.ndarray:
    """A C-contiguous array of `dtype`, if that holds every value exactly.

    An array of another 8- or 16-bit type is refused: it belongs to a different encoding. But a narrow float
    may come as its bits, in uint16 or uint8, and 4-bit and 2-bit integers may come in int8 or uint8.
    """
    if type(q) is np.ndarray and q.dtype is dtype and q.flags.c_contiguous:
        return q
    array = as_numbers(q, small_types=True)
    if array.dtype.name == dtype.name:
        return np.asarray(array, dtype, order="C")
    kind = element_type(dtype, ELEMENT_TYPES | WIDE_TYPES)
    if kind.is_float and kind.bits <= 16 and array.dtype.name == f"uint{8 * dtype.itemsize}":
        if kind.bits < 8 and (highest := array.max(initial=0)) >> kind.bits:
            raise InvalidValueError(
                f"{highest} is not the bits of one {dtype}; packed codes need unpack first"
            )
        return np.asarray(array, array.dtype.name, order="C").view(dtype)
    is_widened = kind.name in SMALL_INTEGER_TYPES and array.dtype in (np.int8, np.uint8)
    if array.itemsize < 4 and not is_widened:
        raise InvalidTypeError(f"the array has type {array.dtype}, but the encoding has type {dtype}")
    return as_reals(array) if dtype == FLOAT32 else _converted_exactly(array, kind)


def _converted_exactly(array: np.ndarray, kind: ElementType) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        codes = array.astype(kind.dtype, order="C")
        values = codes.astype(np.float64)
        changed = (values != array) & ~(np.isnan(values) & np.isnan(array))
    if changed.any():
        expected = "" if kind.is_float else ": codes are whole, from {} to {}".format(*kind.range)
        index = int(changed.argmax())
        raise InvalidValueError(
            f"{array.flat[index]} (at index {index}) is not a value of {kind.name}{expected}"
        )
    return codes
