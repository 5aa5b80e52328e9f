"""The YOLO layer of Arm Compute Library's reference."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from quantkit.arrays import FLOAT32, as_codes, as_numbers
from quantkit.convert import dequantize, quantize
from quantkit.element_types import FLOAT_TYPES
from quantkit.encodings import Encoding, Plain, along_axis, as_integer, check_encoding, resolve_axis
from quantkit.errors import InvalidTypeError, InvalidValueError, QuantkitWarning, check_choice
from quantkit.kernels.elementwise.broadcast import Loop
from quantkit.kernels.elementwise.rows import Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

ACTIVATIONS = (
    "logistic",
    "tanh",
    "relu",
    "bounded_relu",
    "lu_bounded_relu",
    "leaky_relu",
    "soft_relu",
    "elu",
    "abs",
    "square",
    "sqrt",
    "linear",
    "identity",
    "hard_swish",
)
_BOX_CHANNELS = 5  # x, y, width, height, objectness
_COPIED_CHANNELS = 2, 3
_DEFAULT_AXIS = -3
_MOST_CLASSES = (1 << 31) - 1 - _BOX_CHANNELS


def yolo(
    x: ArrayLike,
    num_classes: int,
    *,
    activation: str = "logistic",
    a: float = 1.0,
    b: float = 1.0,
    encoding: Encoding | None = None,
    axis: int = _DEFAULT_AXIS,
    out: np.ndarray | None = None,
) -> np.ndarray:
    """Arm Compute Library's YOLO layer: activates every channel but each box's width and height.

    Along `axis`, a box has `num_classes + 5` channels: x, y, width, height, objectness and the classes. The
    default axis is the C of NCHW; give -1 for NHWC. Below rank 3 the default does not exist, and everything
    is activated.

    `x` is float32, float16, or codes of `encoding`. The result has the same type and encoding, and is written
    to `out` if that is given. `activation` is one of the library's, such as "logistic" or "leaky_relu",
    and `a` and `b` are its parameters.

    >>> qk.yolo(np.zeros(6, np.float32), num_classes=1, axis=-1)
    array([0.5, 0.5, 0. , 0. , 0.5, 0.5], dtype=float32)
    """
    check_choice("activation", activation, ACTIVATIONS)
    num_classes = as_integer("the number of classes", num_classes)
    if not 0 <= num_classes <= _MOST_CLASSES:
        raise InvalidValueError(f"the number of classes must be from 0 to {_MOST_CLASSES}, not {num_classes}")
    x = as_numbers(x)
    encoding = _encoding_of(x) if encoding is None else encoding
    check_encoding(encoding)
    x = as_codes(x, encoding.dtype)
    layer = activation, _parameter("a", a), _parameter("b", b)
    boxes = num_classes + _BOX_CHANNELS, _channel_axis(x.shape, axis, num_classes)

    is_per_tensor = getattr(encoding, "axis", None) is None
    if x.dtype.name in ("float32", "float16") or (x.itemsize == 1 and is_per_tensor):
        return _loop(encoding, x.shape, *boxes, *layer).run(out, x)
    reals = _loop(Plain(FLOAT32), x.shape, *boxes, *layer).run(None, dequantize(x, encoding))
    if x.itemsize < 4:
        return quantize(reals, encoding, runtime="acl", out=out)
    # 32-bit codes would lose digits in float32, so the copied channels are taken from the codes themselves.
    # Those are saved first, because `out` may be `x`.
    codes = x.copy()
    out = quantize(reals, encoding, runtime="acl", out=out)
    np.copyto(out, codes, where=_copied(x.shape, *boxes))
    return out


def _encoding_of(x: np.ndarray) -> Encoding:
    if x.dtype.kind in "iu" and x.itemsize < 4:
        raise InvalidTypeError(f"{x.dtype} codes need their encoding=")
    return Plain(x.dtype if x.dtype.name in FLOAT_TYPES else FLOAT32)


def _parameter(name: str, value: float) -> str:
    """The value as text. It becomes part of a cache key, where the float -0.0 would be mistaken for 0.0."""
    number = as_numbers(value)
    if number.ndim or np.isnan(number):
        raise InvalidValueError(f"the activation's {name} must be one number, not {value!r}")
    return float(number).hex()


def _channel_axis(shape: Shape, axis: int, num_classes: int) -> int | None:
    if as_integer("the axis", axis) == _DEFAULT_AXIS and len(shape) < -_DEFAULT_AXIS:
        return None
    resolved, period = resolve_axis(axis, len(shape)), num_classes + _BOX_CHANNELS
    if shape[resolved] % period:
        warnings.warn(
            f"axis {axis} of shape {shape} has {shape[resolved]} channels, which is not a multiple of "
            f"{num_classes} classes + {_BOX_CHANNELS}; check the axis and the number of classes",
            QuantkitWarning,
            stacklevel=3,
        )
    return resolved


def _float_loop(dtype: np.dtype[Any], shape: Shape, copied: np.ndarray, activation: str, *a_b: str) -> Loop:
    with np.errstate(over="ignore"):
        constants = np.array([*map(float.fromhex, a_b)], FLOAT32).astype(dtype).astype(FLOAT32)
    return Loop(
        ("elementwise.activations.yolo", activation, dtype.name),
        dtype,
        [shape],
        [copied],
        constants.view(np.int32),
    )


def _copied(shape: Shape, period: int, axis: int | None) -> np.ndarray:
    if axis is None:
        return np.array(False)
    copied = np.isin(np.arange(shape[axis]) % period, _COPIED_CHANNELS)
    return along_axis(copied, axis, shape, "channels")


@lru_cache(maxsize=64)
def _loop(encoding: Encoding, shape: Shape, period: int, axis: int | None, *layer: Any) -> Loop:
    copied = _copied(shape, period, axis)
    if encoding.dtype.itemsize > 1:
        return _float_loop(encoding.dtype, shape, copied, *layer)
    reals = dequantize(np.arange(256, dtype=np.uint8).view(encoding.dtype), encoding)
    reals = _float_loop(FLOAT32, reals.shape, np.array(False), *layer).run(None, reals)
    table = quantize(reals, encoding, runtime="acl")
    return Loop(
        ("elementwise.activations.yolo_table",), encoding.dtype, [shape], [copied], table.view(np.int32)
    )
